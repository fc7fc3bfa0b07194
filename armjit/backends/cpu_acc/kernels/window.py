"""Depthwise convolution and pooling.

A tile is a band of output rows by some chunks of channels. For each chunk, the input rows are first laid out
in scratch memory, padded and as floats, so that the windows need no conversions and no tests for edges.
Floats hold the sums of quantized values exactly. The input may be the result of a convolution, which then
never exists as a whole tensor.

    scratch:  | pad | pixel | pixel | ... | pad |   one row, `pitch` bytes
              | pad | pixel | pixel | ... | pad |   a pixel is one chunk of channels
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from armjit.backends.cpu_acc.kernels.arguments import Arguments, Field, Integer, Pointer
from armjit.backends.cpu_acc.kernels.expression import Cursor, Expression, Operands, evaluate, maximum
from armjit.backends.cpu_acc.kernels.kernel import block, unravel, whole_or_rest
from armjit.backends.cpu_acc.kernels.microkernel import Microkernel, MicrokernelArguments, Panel
from armjit.backends.cpu_acc.kernels.rows import RowAxes, RowWalker
from armjit.backends.cpu_acc.staging import POINTER, Code, ElementType, Value, Variable

_COMBINE: dict[str, Callable[[Value, Value], Value]] = {
    "sum": Value.__add__,
    "max": maximum,
    "max_of_numbers": Value.max,
}
_UNROLLED_TAPS = 9
"""A wider row of a window is a loop, which shares no loads between neighbouring windows."""


class ProducerArguments(Arguments):
    """Of the convolution whose results go straight into scratch memory."""

    data: Pointer
    data_stride: Integer
    """Between images."""
    row_axes: RowAxes
    place_axes: RowAxes
    """Along which its pixels lie in scratch memory."""
    weights: Pointer
    channel_bytes: Integer
    microkernel: MicrokernelArguments


class WindowArguments(Arguments):
    source: Operands
    epilogue: Operands
    weights: Pointer
    producer: Field[ProducerArguments | None, ProducerArguments]
    height: Integer
    width: Integer
    channels: Integer
    pad_top: Integer
    pad_left: Integer
    rows: Integer
    columns: Integer
    """Those two are the output's."""
    row_stride: Integer
    row_span: Integer
    """The input rows between two windows, and under one."""
    pitch: Integer
    tap_pitch: Integer
    """The bytes between two rows in scratch memory, and between two rows of a window."""
    bands: Integer
    band_rows: Integer
    parts: Integer
    part_channels: Integer


class _Chunk(NamedTuple):
    """Some rows of one image, from one channel on."""

    batch: Value
    rows: tuple[Value, Value]
    channel: Value


@dataclass(frozen=True)
class Window:
    """The epilogue's outer axes are batch, row and column; so are the source's.

    With a microkernel, which computes the input, the source's are batch and pixel.
    """

    function: str
    """weighted, or one of `_COMBINE`."""
    element: ElementType
    size: tuple[int, int]
    stride: int
    dilation: int
    """Along a row. Those between rows are arguments."""
    pixels: int
    """Output pixels that are computed together."""
    ragged: bool
    """Whether a row ends in fewer."""
    vectors: int
    """In a chunk of channels."""
    remainder: int
    """The channels in a last, narrower chunk."""
    source: Expression
    microkernel: Microkernel | None
    epilogue: Expression

    @property
    def name(self) -> str:
        name = f"{'depthwise' if self.function == 'weighted' else 'pool'}_{self.size[0]}x{self.size[1]}"
        return f"gemm_{self.microkernel.name}+{name}" if self.microkernel else name

    def emit(self, code: Code, arguments: WindowArguments, first: Value, last: Value, scratch: Value) -> None:
        width = self.vectors * code.isa.lanes
        stage = partial(self._multiply, self.microkernel) if self.microkernel else self._convert
        with code.loop(first, last) as tile:
            batch, band, part = unravel(tile, [arguments.bands, arguments.parts])
            rows = block(band, arguments.band_rows, arguments.rows)
            # The input rows under this band, and those of them that are in the image.
            top = rows[0] * arguments.row_stride - arguments.pad_top
            bottom = top + (rows[1] - rows[0] - 1) * arguments.row_stride + arguments.row_span
            inside = top.max(0), bottom.min(arguments.height)
            origin = scratch + (0 - top) * arguments.pitch
            self._pad(code, arguments, origin, top, bottom)
            channels = block(part, arguments.part_channels, arguments.channels)
            with code.loop(*channels, width, never_empty=True) as channel:
                left, inputs = channels[1] - channel, _Chunk(batch, inside, channel)
                whole_or_rest(code, left, width, self.remainder, partial(stage, arguments, inputs, origin))
                self._slide_over_chunk(arguments, _Chunk(batch, rows, channel), left.min(width), scratch)

    def _neutral(self, code: Code, lanes: int) -> Value:
        """What padding holds, and a window starts from."""
        return code.constant(float("-inf") if "max" in self.function else 0, self.element, lanes)

    def _pixel_bytes(self, code: Code) -> int:
        return self.vectors * code.isa.lanes * self.element.size

    def _pad(self, code: Code, arguments: WindowArguments, origin: Value, top: Value, bottom: Value) -> None:
        pixel, pitch = self._pixel_bytes(code), arguments.pitch
        fill = self._neutral(code, pixel // self.element.size)
        with code.loop(top, bottom, never_empty=True) as y:
            row, in_image = origin + y * pitch, y.within(arguments.height)
            before = in_image.where(arguments.pad_left * pixel, pitch)
            for start, stop in ((0, before), (before + arguments.width * pixel, pitch)):
                with code.loop(start, stop, pixel) as offset:
                    (row + offset).store(fill)

    def _convert(self, arguments: WindowArguments, chunk: _Chunk, origin: Value, count: int) -> None:
        batch, rows, channel = chunk
        code, pixel = batch.code, self._pixel_bytes(batch.code)
        image = self.source.cursor(code, arguments.source, [batch])
        with code.loop(*rows) as y:
            line, target = image.moved(1, y), origin + y * arguments.pitch + arguments.pad_left * pixel
            with code.loop(0, arguments.width) as x:
                (target + x * pixel).store(line.moved(2, x).read(channel, count))

    def _multiply(
        self, microkernel: Microkernel, arguments: WindowArguments, chunk: _Chunk, origin: Value, count: int
    ) -> None:
        batch, rows, channel = chunk
        code, given = batch.code, arguments.producer
        data = given.data + batch * given.data_stride
        panel = given.weights + channel * given.channel_bytes
        image = self.source.cursor(code, arguments.source, [batch])
        ahead = Variable(panel + given.channel_bytes * microkernel.width(code))
        start, stop = (row * arguments.width for row in rows)
        walker = RowWalker(given.row_axes, data, start)
        places = RowWalker(given.place_axes, origin + arguments.pad_left * self._pixel_bytes(code), start)
        with code.loop(start, stop, microkernel.rows) as pixel:
            targets = places.table(microkernel.rows, stop - pixel)
            addresses = walker.addresses(microkernel.rows, stop - pixel)
            sums = microkernel.sums(given.microkernel, addresses, [Panel(panel, channel)], count, ahead)
            epilogue = image.reloaded()

            def finish(indices: list[Value], addresses: list[Value]) -> None:
                cursors = [epilogue.moved(1, pixel + index) for index in indices]
                anchors = [address.load(sums[0].element, sums[0].lanes) for address in addresses]
                for index, value in zip(indices, evaluate(cursors, channel, count, anchors), strict=True):
                    (targets + index * 8).load(POINTER).store(value)

            microkernel.drain(
                sums, stop - pixel, self.source.places_at_once(code, count, microkernel.rows), finish
            )

    def _slide_over_chunk(self, arguments: WindowArguments, chunk: _Chunk, count: Value, band: Value) -> None:
        batch, rows, channel = chunk
        code, lanes = batch.code, batch.code.isa.lanes
        image = self.epilogue.cursor(code, arguments.epilogue, [batch])
        with code.loop(*rows, never_empty=True) as y:
            line, corner = image.moved(1, y), band + (y - rows[0]) * arguments.row_stride * arguments.pitch
            # The lanes are innermost, so that loads and stores go through memory in order.
            with code.loop(0, arguments.columns, self.pixels, never_empty=True) as x:
                window, first = corner + x * (self.stride * self._pixel_bytes(code)), line.moved(2, x)
                with code.loop(0, count if self.vectors > 1 else 1, lanes, never_empty=True) as lane:
                    start, left = window + lane * self.element.size, arguments.columns - x
                    reduce = partial(self._reduce_windows, arguments, start, first, left, channel + lane)
                    whole_or_rest(code, count - lane, lanes, self.remainder % lanes, reduce)

    def _reduce_windows(
        self,
        arguments: WindowArguments,
        window: Value,
        first: Cursor,
        left: Value,
        channel: Value,
        count: int,
    ) -> None:
        """One vector of channels of `pixels` neighbouring windows, of which `left` may exist."""
        code, element = window.code, self.element
        lanes, pixel = code.isa.lanes, self._pixel_bytes(code)
        height, width = self.size
        weights = None
        if self.function == "weighted":  # for each vector of channels: the bias, then each tap
            weights = arguments.weights + channel * ((1 + height * width) * element.size)
        start = self._neutral(code, lanes) if weights is None else weights.load(element, lanes)
        totals = [Variable(start) for _ in range(self.pixels)]

        def add_taps(row: Value | int, column: Value | int, taps: int) -> None:
            inputs = window + arguments.tap_pitch * row + column * (self.dilation * pixel)
            factors = []
            if weights is not None:
                entries = weights + (1 + row * width + column) * (lanes * element.size)
                factors = [(entries + j * lanes * element.size).load(element, lanes) for j in range(taps)]
            self._accumulate(totals, inputs, factors, taps)

        with code.loop(0, height) as i:
            if width <= _UNROLLED_TAPS:
                add_taps(i, 0, width)
            else:
                with code.loop(0, width) as j:
                    add_taps(i, j, 1)
        self._finish(first, [total.value for total in totals], left, channel, count)

    def _accumulate(self, totals: list[Variable], inputs: Value, factors: list[Value], taps: int) -> None:
        """Some taps of one row. Each input is loaded once, for all the windows that it is in."""
        lanes, pixel = inputs.code.isa.lanes, self._pixel_bytes(inputs.code)
        uses: dict[int, list[tuple[Variable, int]]] = {}
        for i, total in enumerate(totals):
            for tap in range(taps):
                uses.setdefault(i * self.stride + tap * self.dilation, []).append((total, tap))
        for offset in sorted(uses):
            value = (inputs + offset * pixel).load(self.element, lanes)
            for total, tap in uses[offset]:
                if factors:
                    total.value = total.value.fma(value, factors[tap])
                else:
                    total.value = _COMBINE[self.function](total.value, value)

    def _finish(self, first: Cursor, totals: list[Value], left: Value, channel: Value, count: int) -> None:
        code, ragged = left.code, self.ragged
        together = self.epilogue.places_at_once(code, count, self.pixels)
        for start in range(0, self.pixels, together):
            pixels = range(start, min(start + together, self.pixels))
            # Pixels beyond the row's end read the last one's operands, and are not stored.
            cursors = [first.moved(2, (left - 1).min(n) if n and ragged else n) for n in pixels]
            values = evaluate(cursors, channel, count, totals[start : pixels.stop])
            for n, value in zip(pixels, values, strict=True):
                with code.when(left > n if n and ragged else True):
                    first.moved(2, n).store(channel, count, value)
