"""3x3 convolution by Winograd's minimal filtering: F(2x2) needs 2.25 times fewer multiplies, F(4x4) 4 times.

It takes an image, which it pads by itself, and transformed weights. The output is cut into square patches,
and a tile is a block of them, which goes through three steps in scratch memory:

    patch with its border ─ transform ─▶ points ─ one GEMM for each point ─▶ sums ─ transform back ─▶ epilogue

The transforms are scaled to whole numbers. So they serve 8-bit data too, exactly: the transformed data and
weights fit 16 bits, and the result is `divisor` times the true sum, modulo 2**32.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from armjit.backends.cpu_acc.kernels.arguments import Arguments, Integer, Pointer
from armjit.backends.cpu_acc.kernels.expression import Expression, Operands
from armjit.backends.cpu_acc.kernels.kernel import block, sweep, unravel, whole_or_rest
from armjit.backends.cpu_acc.kernels.microkernel import Microkernel, MicrokernelArguments, Panel
from armjit.backends.cpu_acc.rounding import round_up
from armjit.backends.cpu_acc.staging import POINTER, Code, Value, Variable

Values = Sequence[Value]


class Transforms(NamedTuple):
    """Each in one dimension. The weights' is a matrix, since NumPy applies it."""

    weights: tuple[tuple[int, int, int], ...]
    data: Callable[[Values], Values]
    sums: Callable[[Values], Values]
    divisor: int


def _data4(d: Values) -> Values:
    even, odd = d[4].fma(d[2], -4), d[3].fma(d[1], -4)
    near_even, near_odd = d[4] - d[2], d[3] - d[1]
    return (
        near_even.fma(d[0] - d[2], 4),
        even + odd,
        even - odd,
        near_even.fma(near_odd, 2),
        near_even.fma(near_odd, -2),
        (d[5] - d[3]).fma(near_odd, -4),
    )


def _sums4(m: Values) -> Values:
    even, odd, far_even, far_odd = m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4]
    return (
        m[0] + even + far_even,
        odd.fma(far_odd, 2),
        even.fma(far_even, 4),
        odd.fma(far_odd, 8).fma(m[5], 4),
    )


TRANSFORMS = {
    2: Transforms(
        ((2, 0, 0), (1, 1, 1), (1, -1, 1), (0, 0, 2)),
        lambda d: (d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]),
        lambda m: (m[0] + m[1] + m[2], m[1] - m[2] - m[3]),
        2**2,
    ),
    4: Transforms(
        ((6, 0, 0), (-4, -4, -4), (-4, 4, -4), (1, 2, 4), (1, -2, 4), (0, 0, 6)), _data4, _sums4, 24**2
    ),
}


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
    """A patch is `size` x `size` output pixels. A tile is a block of patches by a part of the channels.

    Scratch memory holds the block's transformed data as [point][patch][input channel], and then the sums
    of one panel as [patch][point][channel]. The epilogue's outer axes are batch, row and column.
    """

    size: int
    microkernel: Microkernel
    depth_remainder: int
    """The input channels beyond whole vectors."""
    epilogue: Expression

    @property
    def name(self) -> str:
        return f"winograd{self.size}_{self.microkernel.name}"

    @property
    def side(self) -> int:
        return self.size + 2

    def emit(
        self, code: Code, arguments: WinogradArguments, first: Value, last: Value, scratch: Value
    ) -> None:
        width, transformed = self.microkernel.width(code), code.variable(-1)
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
                        start = sums + (patch - patches[0]) * (self.side**2 * width * 4)
                        self._transform_sums(arguments, patch, channel, count, start)

                self.microkernel.for_panel(channels[1] - channel, panel)

    def _corner(self, arguments: WinogradArguments, patch: Value) -> tuple[Value, Value, Value]:
        batch, y, x = unravel(patch, [arguments.patch_rows, arguments.patch_columns])
        return batch, y * self.size, x * self.size

    def _transform_data(self, arguments: WinogradArguments, patch: Value, target: Value) -> None:
        code, side, element = patch.code, self.side, self.microkernel.dot.data
        lanes, transform = code.isa.lanes * 4 // element.size, TRANSFORMS[self.size].data
        vector = lanes * element.size
        batch, top, left = self._corner(arguments, patch)
        # Each pixel's address, column by column. Padding points at zeros.
        pixels = code.stack(side * side * 8)
        image = arguments.data + batch * arguments.image_stride
        ys = [top + i - arguments.pad_top for i in range(side)]
        with code.loop(0, side) as j:
            x = left + j - arguments.pad_left
            for i, y in enumerate(ys):
                inside = y.within(arguments.height) & x.within(arguments.width)
                address = image + y * arguments.row_stride + x * arguments.pixel_stride
                (pixels + j * (side * 8) + i * 8).store(inside.where(address, arguments.zeros))
        half_done = code.stack(side * side * vector)
        with code.loop(0, arguments.depth, lanes, never_empty=True) as channel:

            def columns(count: int) -> None:
                with code.loop(0, side) as j:
                    starts = [(pixels + j * (side * 8) + i * 8).load(POINTER) for i in range(side)]
                    column = [
                        (start + channel * element.size).load(element, count).resized(lanes)
                        for start in starts
                    ]
                    for i, value in enumerate(transform(column)):
                        (half_done + j * vector + i * side * vector).store(value)

            whole_or_rest(code, arguments.depth - channel, lanes, self.depth_remainder, columns)
            # A last vector spills zeros into the next patch's place, which is written afterwards.
            with code.loop(0, side) as r:
                row = [
                    (half_done + r * (side * vector) + j * vector).load(element, lanes) for j in range(side)
                ]
                start = target + channel * element.size + r * side * arguments.point_bytes
                for i, value in enumerate(transform(row)):
                    (start + arguments.point_bytes * i).store(value)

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
        row_bytes, points = microkernel.width(code) * 4, self.side**2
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
        code, side, element = patch.code, self.side, self.microkernel.dot.sums
        lanes, row_bytes, transforms = code.isa.lanes, self.microkernel.width(code) * 4, TRANSFORMS[self.size]
        batch, top, left = self._corner(arguments, patch)
        corner = self.epilogue.cursor(code, arguments.epilogue, [batch, top, left])
        half_done = code.stack(self.size * side * row_bytes)
        whole = round_up(count, lanes)
        with code.loop(0, side) as j:
            for lane in range(0, whole, lanes):
                offset = j * row_bytes + lane * 4
                column = [(sums + offset + i * side * row_bytes).load(element, lanes) for i in range(side)]
                for i, value in enumerate(transforms.sums(column)):
                    (half_done + offset + i * side * row_bytes).store(value)
        with code.loop(0, (arguments.rows - top).min(self.size), never_empty=True) as y:
            line = corner.moved(1, y)

            def write(lane: Value, n: int) -> None:
                start, wide = half_done + y * (side * row_bytes) + lane * 4, round_up(n, lanes)
                row = [(start + j * row_bytes).load(element, wide) for j in range(side)]
                for x, value in enumerate(transforms.sums(row)):
                    with code.when(x == 0 or arguments.columns - left > x):
                        line.moved(2, x).write(channel + lane, n, _divided(value, transforms.divisor))

            sweep(code, 0, count, (2 * lanes,), write)


def _divided(value: Value, divisor: int) -> Value:
    """Exact division of integers that have wrapped around. Float weights were divided beforehand."""
    if value.element.is_float:
        return value
    twos = (divisor & -divisor).bit_length() - 1
    inverse = pow(divisor >> twos, -1, 2**32)
    return value * (inverse - 2**32 if inverse >= 2**31 else inverse) >> twos
