"""Convolution by Winograd's minimal filtering. For 3x3, F(4x4) needs 4 times fewer multiplies, and F(6x6) 5.

It takes an image, which it pads by itself, and transformed weights. The output is cut into patches, and a
tile is a block of them, which goes through three steps in scratch memory:

    patch with its border ─ transform ─▶ points ─ one GEMM for each point ─▶ sums ─ transform back ─▶ epilogue

With a dilation, a patch's pixels lie that far apart, and so many patches are interleaved.

The smaller transforms are scaled to whole numbers. So they serve 8-bit data too, exactly: the transformed
data and weights fit 16 bits, and the result is `divisor` times the true sum, modulo 2**32.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from armjit.backends.cpu_acc.kernels.arguments import Arguments, Integer, Integers, Pointer
from armjit.backends.cpu_acc.kernels.expression import Expression, Operands
from armjit.backends.cpu_acc.kernels.kernel import block, pieces, unravel, whole_or_rest
from armjit.backends.cpu_acc.kernels.microkernel import Microkernel, MicrokernelArguments, Panel
from armjit.backends.cpu_acc.kernels.transforms import Transform
from armjit.backends.cpu_acc.rounding import round_up
from armjit.backends.cpu_acc.staging import POINTER, Code, Value, Variable
from armjit.backends.cpu_acc.staging.values import Int


class WinogradArguments(Arguments):
    data: Pointer
    image_stride: Integer
    row_stride: Integer
    pixel_stride: Integer
    height: Integer
    width: Integer
    depth: Integer
    pad_top: Integer
    pad_left: Integer
    dilations: Integers
    zeros: Pointer
    """One pixel of them, for the padding."""
    weights: Pointer
    channel_bytes: Integer
    point_weights: Integer
    """The bytes of one panel at one point of the transform."""
    microkernel: MicrokernelArguments
    epilogue: Operands
    rows: Integer
    columns: Integer
    channels: Integer
    patch_rows: Integer
    patch_columns: Integer
    patches: Integer
    block_patches: Integer
    parts: Integer
    part_channels: Integer
    point_bytes: Integer
    data_bytes: Integer
    """Of transformed data in scratch memory, at one point and at all."""


@dataclass(frozen=True)
class Winograd:
    """A patch has the outputs of the two transforms. A tile is a block of patches by a part of the channels.

    Scratch memory holds the block's transformed data as [point][patch][segment][input channel], and then the
    sums of one panel as [patch][point][channel]. The epilogue's outer axes are batch, row and column.
    """

    down: Transform
    across: Transform
    dilated: bool
    microkernel: Microkernel
    depth_remainder: int
    """The input channels beyond whole vectors."""
    epilogue: Expression

    @property
    def name(self) -> str:
        return f"winograd{self.down.outputs}x{self.across.outputs}_{self.microkernel.name}"

    @property
    def points(self) -> int:
        return self.down.side * self.across.side

    def emit(
        self, code: Code, arguments: WinogradArguments, first: Value, last: Value, scratch: Value
    ) -> None:
        width, transformed = self.microkernel.width(code.isa), code.variable(-1)
        with code.loop(first, last) as tile:
            number, part = unravel(tile, [arguments.parts])
            patches = block(number, arguments.block_patches, arguments.patches)
            with code.when(transformed.value.differs(number)), code.loop(*patches) as patch:
                self._transform_data(
                    arguments, patch, scratch + (patch - patches[0]) * arguments.microkernel.run
                )
            transformed.value = number
            channels = block(part, arguments.part_channels, arguments.channels)
            sums = scratch + arguments.data_bytes
            with code.loop(*channels, width, never_empty=True) as channel:

                def panel(count: int) -> None:
                    self._multiply(arguments, patches[1] - patches[0], channel, count, scratch, sums)
                    with code.loop(*patches, never_empty=True) as patch:
                        start = sums + (patch - patches[0]) * (self.points * width * 4)
                        self._transform_sums(arguments, patch, channel, count, start)

                self.microkernel.for_panel(channels[1] - channel, panel)

    def _steps(self, arguments: WinogradArguments) -> Sequence[Int]:
        """Between a patch's rows, and its columns."""
        return arguments.dilations if self.dilated else (1, 1)

    def _corner(self, arguments: WinogradArguments, patch: Value) -> list[Value]:
        """The batch, row and column of its first output. An interleaved patch may lie beyond the image."""
        batch, *indices = unravel(patch, [arguments.patch_rows, arguments.patch_columns])
        axes = zip(indices, (self.down.outputs, self.across.outputs), arguments.dilations, strict=True)
        return [batch, *(i * n - i % step * (n - 1) if self.dilated else i * n for i, n, step in axes)]

    def _transform_data(self, arguments: WinogradArguments, patch: Value, target: Value) -> None:
        code, (batch, top, left), steps = patch.code, self._corner(arguments, patch), self._steps(arguments)
        with code.loop(0, self.down.segments) as i, code.loop(0, self.across.segments) as j:
            y = top - arguments.pad_top + i * self.down.taps * steps[0]
            x = left - arguments.pad_left + j * self.across.taps * steps[1]
            segment = (i * self.across.segments + j) * arguments.depth * self.microkernel.dot.data.size
            self._transform_pixels(arguments, self._addresses(arguments, batch, y, x), target + segment)

    def _addresses(self, arguments: WinogradArguments, batch: Value, top: Value, left: Value) -> Value:
        """A table of each input pixel's, column by column. Padding points at zeros."""
        code, (height, width), (down, across) = (
            batch.code,
            (self.down.side, self.across.side),
            self._steps(arguments),
        )
        table, image = code.stack(self.points * 8), arguments.data + batch * arguments.image_stride

        def fill(has_padding: bool) -> None:
            with code.loop(0, width) as j:
                x = left + j * across
                address = image + top * arguments.row_stride + x * arguments.pixel_stride
                for i in range(height):
                    inside = (top + down * i).within(arguments.height) & x.within(arguments.width)
                    (table + j * (height * 8) + i * 8).store(
                        inside.where(address, arguments.zeros) if has_padding else address
                    )
                    address += arguments.row_stride * down

        ends_inside = (top + down * (height - 1) < arguments.height) & (
            left + across * (width - 1) < arguments.width
        )
        code.either(((top | left) >= 0) & ends_inside, lambda: fill(False), lambda: fill(True))
        return table

    def _transform_pixels(self, arguments: WinogradArguments, pixels: Value, target: Value) -> None:
        code, element, (height, width) = (
            pixels.code,
            self.microkernel.dot.data,
            (self.down.side, self.across.side),
        )
        lanes = code.isa.lanes * 4 // element.size
        vector = lanes * element.size
        half_done = code.stack(self.points * vector)
        with code.loop(0, arguments.depth, lanes, never_empty=True) as channel:

            def read(table: Value, pixel_count: int, count: int) -> list[Value]:
                starts = [(table + i * 8).load(POINTER) for i in range(pixel_count)]
                return [
                    (start + channel * element.size).load(element, count).resized(lanes) for start in starts
                ]

            def write(r: Value, row: list[Value]) -> None:
                """A last vector spills zeros into the next place, which is written afterwards."""
                start = target + channel * element.size + r * width * arguments.point_bytes
                for value in self.across.data(row):
                    start.store(value)
                    start += arguments.point_bytes

            def columns(count: int) -> None:
                if height == 1:
                    write(code.constant(0), read(pixels, width, count))
                    return
                with code.loop(0, width) as j:
                    for i, value in enumerate(self.down.data(read(pixels + j * (height * 8), height, count))):
                        (half_done + j * vector + i * width * vector).store(value)

            whole_or_rest(code, arguments.depth - channel, lanes, self.depth_remainder, columns)
            if height > 1:
                with code.loop(0, height) as r:
                    write(
                        r,
                        [
                            (half_done + r * (width * vector) + j * vector).load(element, lanes)
                            for j in range(width)
                        ],
                    )

    def _multiply(
        self,
        arguments: WinogradArguments,
        patches: Value,
        channel: Value,
        count: int,
        data: Value,
        sums: Value,
    ) -> None:
        code, microkernel = patches.code, self.microkernel
        row_bytes, points = microkernel.width(code.isa) * 4, self.points
        panel = arguments.weights + channel * arguments.channel_bytes
        with code.loop(0, points) as point:
            weights = panel + point * arguments.point_weights
            ahead = Variable(weights + arguments.point_weights)
            with code.loop(0, patches, microkernel.rows, never_empty=True) as patch:
                start = data + point * arguments.point_bytes + patch * arguments.microkernel.run
                rows = [start + arguments.microkernel.run * i for i in range(microkernel.rows)]
                target = sums + (patch * points + point) * row_bytes
                for i, value in enumerate(
                    microkernel.sums(arguments.microkernel, rows, [Panel(weights, channel)], count, ahead)
                ):
                    (target + i * points * row_bytes).store(value)

    def _transform_sums(
        self, arguments: WinogradArguments, patch: Value, channel: Value, count: int, sums: Value
    ) -> None:
        code, element, (height, width) = (
            patch.code,
            self.microkernel.dot.sums,
            (self.down.side, self.across.side),
        )
        lanes, row_bytes, (down, across) = (
            code.isa.lanes,
            self.microkernel.width(code.isa) * 4,
            self._steps(arguments),
        )
        batch, top, left = self._corner(arguments, patch)
        corner = self.epilogue.cursor(code, arguments.epilogue, [batch, top, left])
        half_done = code.stack(self.down.outputs * width * row_bytes) if height > 1 else sums
        if height > 1:
            with code.loop(0, width) as j, code.loop(0, count * 4, lanes * 4) as lane:
                offset = j * row_bytes + lane
                column = [(sums + offset + i * width * row_bytes).load(element, lanes) for i in range(height)]
                for i, value in enumerate(self.down.sums(column)):
                    (half_done + offset + i * width * row_bytes).store(value)
        divisor = (self.down.divisor or 1) * (self.across.divisor or 1)
        with code.loop(0, self.down.outputs) as y, code.when(top + y * down < arguments.rows):

            def write(lane: Value, n: int) -> None:
                start, line = half_done + y * (width * row_bytes) + lane * 4, corner.moved(1, y * down)
                row = [(start + j * row_bytes).load(element, round_up(n, lanes)) for j in range(width)]
                with ExitStack() as branches:
                    for x, value in enumerate(self.across.sums(row)):
                        branches.enter_context(code.when(left + across * x < arguments.columns))
                        line.write(channel + lane, n, _divided(value, divisor))
                        line = line.moved(2, across)

            pieces(code, count, 2 * lanes, write)


def _divided(value: Value, divisor: int) -> Value:
    """Exact division of integers that have wrapped around. Float weights were divided beforehand."""
    if value.element.is_float:
        return value
    twos = (divisor & -divisor).bit_length() - 1
    inverse = pow(divisor >> twos, -1, 2**32)
    return value * (inverse - 2**32 if inverse >= 2**31 else inverse) >> twos
