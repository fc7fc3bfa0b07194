"""Depthwise convolution and pooling.

A tile is a band of output rows by some chunks of channels. For each chunk, the input rows are first laid out
in scratch memory, padded and as floats, so that the windows need no conversions and no tests for edges.
Floats hold the sums of quantized values exactly. The input may be the result of a contraction, which then
never exists as a whole tensor.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from armjit.backends.cpu_acc.kernels.expression import Cursor, Expression, evaluate, maximum
from armjit.backends.cpu_acc.kernels.kernel import block, unravel, whole_or_rest
from armjit.backends.cpu_acc.kernels.product import Product
from armjit.backends.cpu_acc.staging import I64, Arguments, Code, Kind, Value, Variable

_COMBINE: dict[str, Callable[[Value, Value], Value]] = {
    "sum": Value.__add__,
    "max": maximum,
    "max_of_numbers": Value.at_least,
}
_UNROLLED_TAPS = 9
"""A wider row of a window is a loop, which shares no loads between neighbouring windows."""


class _Chunk(NamedTuple):
    """Some rows of one image, from one channel on."""

    batch: Value
    rows: tuple[Value, Value]
    channel: Value


@dataclass(frozen=True)
class Window:
    """The tail's outer axes are batch, row and column; so are the source's.

    With a product, the source's are batch and pixel.
    """

    function: str
    """weighted, or one of `_COMBINE`."""
    kind: Kind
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
    product: Product | None
    tail: Expression

    @property
    def name(self) -> str:
        name = f"{'depthwise' if self.function == 'weighted' else 'pool'}_{self.size[0]}x{self.size[1]}"
        return f"contraction_{self.product.name}+{name}" if self.product else name

    def emit(self, code: Code, arguments: Arguments, first: Value, last: Value, scratch: Value) -> None:
        width = self.vectors * code.isa.lanes
        stage = partial(self._multiply, self.product) if self.product else self._convert
        with code.loop(first, last) as tile:
            batch, band, part = unravel(tile, [arguments.bands, arguments.parts])
            rows = block(band, arguments.band_rows, arguments.rows)
            # The input rows under this band, and those of them that are in the image.
            top = rows[0] * arguments.row_stride - arguments.pad_top
            bottom = top + (rows[1] - rows[0] - 1) * arguments.row_stride + arguments.row_span
            inside = top.at_least(0), bottom.at_most(arguments.height)
            origin = scratch + (0 - top) * arguments.pitch
            self._pad(code, arguments, origin, top, bottom)
            channels = block(part, arguments.part_channels, arguments.channels)
            with code.loop(*channels, width, never_empty=True) as channel:
                left, inputs = channels[1] - channel, _Chunk(batch, inside, channel)
                whole_or_rest(code, left, width, self.remainder, partial(stage, arguments, inputs, origin))
                self._slide_over_chunk(arguments, _Chunk(batch, rows, channel), left.at_most(width), scratch)

    def _neutral(self, code: Code, lanes: int) -> Value:
        """What padding holds, and a window starts from."""
        return code.constant(float("-inf") if "max" in self.function else 0, self.kind, lanes)

    def _pixel_bytes(self, code: Code) -> int:
        return self.vectors * code.isa.lanes * self.kind.size

    def _pad(self, code: Code, arguments: Arguments, origin: Value, top: Value, bottom: Value) -> None:
        pixel, pitch = self._pixel_bytes(code), arguments.pitch
        fill = self._neutral(code, pixel // self.kind.size)
        with code.loop(top, bottom, never_empty=True) as y:
            row, in_image = origin + y * pitch, y.within(arguments.height)
            before = in_image.where(arguments.pad_left * pixel, pitch)
            for start, stop in ((0, before), (before + arguments.width * pixel, pitch)):
                with code.loop(start, stop, pixel) as offset:
                    (row + offset).store(fill)

    def _convert(self, arguments: Arguments, chunk: _Chunk, origin: Value, count: int) -> None:
        batch, rows, channel = chunk
        code, pixel = batch.code, self._pixel_bytes(batch.code)
        image = self.source.cursor(code, arguments.within("source"), [batch])
        with code.loop(*rows) as y:
            line, target = image.moved(1, y), origin + y * arguments.pitch + arguments.pad_left * pixel
            with code.loop(0, arguments.width) as x:
                (target + x * pixel).store(line.moved(2, x).read(channel, count))

    def _multiply(
        self, product: Product, arguments: Arguments, chunk: _Chunk, origin: Value, count: int
    ) -> None:
        batch, rows, channel = chunk
        code, given = batch.code, arguments.within("product")
        data = given.address("data") + batch * given.data_stride
        panel = given.address("weights") + channel * given.channel_bytes
        image = self.source.cursor(code, arguments.within("source"), [batch])
        ahead, stop = Variable(panel + given.channel_bytes * product.width(code)), rows[1] * arguments.width
        with code.loop(rows[0] * arguments.width, stop, product.rows) as pixel:
            sums = product.sums(given, product.rows_from(given, data, pixel), panel, channel, count, ahead)
            tail = image.reloaded()

            def finish(indices: list[Value], addresses: list[Value]) -> None:
                cursors = [tail.moved(1, pixel + index) for index in indices]
                heads = [address.load(sums[0].kind, sums[0].lanes) for address in addresses]
                for index, value in zip(indices, evaluate(cursors, channel, count, heads), strict=True):
                    (origin + (arguments.address("places") + (pixel + index) * 8).load(I64)).store(value)

            product.drain(sums, stop - pixel, self.source.places_at_once(code, count, product.rows), finish)

    def _slide_over_chunk(self, arguments: Arguments, chunk: _Chunk, count: Value, band: Value) -> None:
        batch, rows, channel = chunk
        code, lanes = batch.code, batch.code.isa.lanes
        image = self.tail.cursor(code, arguments.within("tail"), [batch])
        with code.loop(*rows, never_empty=True) as y:
            line, corner = image.moved(1, y), band + (y - rows[0]) * arguments.row_stride * arguments.pitch
            with code.loop(0, count, lanes, never_empty=True) as lane:
                start = corner + lane * self.kind.size
                whole_or_rest(
                    code,
                    count - lane,
                    lanes,
                    self.remainder % lanes,
                    lambda n: self._slide_along_row(arguments, start, line, channel + lane, n),
                )

    def _slide_along_row(
        self, arguments: Arguments, corner: Value, line: Cursor, channel: Value, count: int
    ) -> None:
        code, kind = corner.code, self.kind
        lanes, pixel = code.isa.lanes, self._pixel_bytes(code)
        height, width = self.size
        weights = None
        start = self._neutral(code, lanes)
        if self.function == "weighted":  # for each vector of channels: the bias, then each tap
            weights = arguments.address("weights") + channel * ((1 + height * width) * kind.size)
        with code.loop(0, arguments.columns, self.pixels, never_empty=True) as x:
            first = start if weights is None else weights.load(kind, lanes)
            totals = [Variable(first) for _ in range(self.pixels)]
            window = corner + x * (self.stride * pixel)

            def add_taps(row: Value | int, column: Value | int, taps: int) -> None:
                inputs = window + arguments.tap_pitch * row + column * (self.dilation * pixel)
                factors = []
                if weights is not None:
                    entries = weights + (1 + row * width + column) * (lanes * kind.size)
                    factors = [(entries + j * lanes * kind.size).load(kind, lanes) for j in range(taps)]
                self._accumulate(totals, inputs, factors, taps)

            with code.loop(0, height) as i:
                if width <= _UNROLLED_TAPS:
                    add_taps(i, 0, width)
                else:
                    with code.loop(0, width) as j:
                        add_taps(i, j, 1)
            self._finish(
                line.moved(2, x), [total.value for total in totals], arguments.columns - x, channel, count
            )

    def _accumulate(self, totals: list[Variable], inputs: Value, factors: list[Value], taps: int) -> None:
        """Some taps of one row. Each input is loaded once, for all the windows that it is in."""
        lanes, pixel = inputs.code.isa.lanes, self._pixel_bytes(inputs.code)
        uses: dict[int, list[tuple[Variable, int]]] = {}
        for i, total in enumerate(totals):
            for tap in range(taps):
                uses.setdefault(i * self.stride + tap * self.dilation, []).append((total, tap))
        for offset in sorted(uses):
            value = (inputs + offset * pixel).load(self.kind, lanes)
            for total, tap in uses[offset]:
                if factors:
                    total.value = total.value.plus_product(value, factors[tap])
                else:
                    total.value = _COMBINE[self.function](total.value, value)

    def _finish(self, first: Cursor, totals: list[Value], left: Value, channel: Value, count: int) -> None:
        code, ragged = left.code, self.ragged
        together = self.tail.places_at_once(code, count, self.pixels)
        for start in range(0, self.pixels, together):
            pixels = range(start, min(start + together, self.pixels))
            # Pixels beyond the row's end read the last one's operands, and are not stored.
            cursors = [first.moved(2, (left - 1).at_most(n) if n and ragged else n) for n in pixels]
            values = evaluate(cursors, channel, count, totals[start : pixels.stop])
            for n, value in zip(pixels, values, strict=True):
                with code.when(left > n if n and ragged else True):
                    first.moved(2, n).store(channel, count, value)
