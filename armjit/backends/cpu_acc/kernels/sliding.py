"""The inner loops of depthwise convolution and pooling: windows that slide over rows in scratch memory.

The rows are padded and converted already, so there are no tests for edges. They lie in a ring, where each new
row takes the place of the oldest:

    ring:  | pad | pixel | pixel | ... | pad |   one row, `pitch` bytes
           | pad | pixel | pixel | ... | pad |   a pixel is one chunk of channels

A lane is usually a float, which holds the sums of quantized values exactly. For a dot instruction, it holds
its own value in the low bits and, above that, those of the rows before it. One instruction then takes up to
four taps of a window's column.
"""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from armjit.backends.cpu_acc.kernels.arguments import Arguments, Integer, Number, Pointer
from armjit.backends.cpu_acc.kernels.expression import (
    Cursor,
    Expression,
    Operands,
    evaluate,
    maximum,
    store_each,
)
from armjit.backends.cpu_acc.kernels.kernel import whole_or_rest
from armjit.backends.cpu_acc.rounding import ceil_div
from armjit.backends.cpu_acc.staging import ElementType, Value, Variable
from armjit.backends.cpu_acc.staging.dot import DotInstruction

_COMBINE: dict[str, Callable[[Value, Value], Value]] = {
    "sum": Value.__add__,
    "max": maximum,
    "max_of_numbers": Value.max,
}
_UNROLLED_TAPS = 9
"""A wider row of a window is a loop, which shares no loads between neighbouring windows."""


class SlidingArguments(Arguments):
    epilogue: Operands
    weights: Pointer
    """For each vector of channels: the bias, then each tap."""
    padding: Number
    """What lies around the image, and what a pool starts from."""
    columns: Integer
    """Of the output."""
    pitch: Integer
    window_pitch: Integer
    tap_pitch: Integer
    """The bytes between two rows of the ring, between two rows of windows, and between two rows of one."""
    ring_bytes: Integer

    def wrapped(self, offset: Value) -> Value:
        """For an offset in the ring that may have gone beyond its end once."""
        return (offset < self.ring_bytes).where(offset, offset - self.ring_bytes)


class _Windows(NamedTuple):
    """Neighbouring windows of one row, for one vector of channels."""

    column: Value
    """The address of their first input in the ring's first row."""
    top: Value
    """The offset of their own first row."""
    results: Cursor
    left: Value
    """How many windows the row still has."""
    channel: Value


@dataclass(frozen=True)
class Sliding:
    """The epilogue's outer axes are batch, row and column."""

    function: str
    """weighted, or one of `_COMBINE`."""
    element: ElementType
    dot: DotInstruction | None
    size: tuple[int, int]
    stride: int
    dilation: int
    """Along a row. Those between rows are arguments."""
    pixels: int
    """Output pixels that are computed together."""
    ragged: bool
    """Whether a row ends in fewer."""
    lanes: int
    """The channels in a vector."""
    pixels_in_vector: int
    vectors: int
    """In a chunk of channels."""
    remainder: int
    """The channels in a last, narrower chunk."""
    has_whole_chunks: bool
    epilogue: Expression

    @property
    def name(self) -> str:
        return f"{'depthwise' if self.function == 'weighted' else 'pool'}_{self.size[0]}x{self.size[1]}"

    @property
    def chunk(self) -> int:
        return self.vectors * self.lanes

    @property
    def pixel_bytes(self) -> int:
        return self.chunk * self.element.size

    def slide(
        self,
        arguments: SlidingArguments,
        ring: Value,
        top: Value,
        results: Cursor,
        rows: Value,
        channels: tuple[Value, Value],
    ) -> None:
        """So many rows of windows, the first at the offset `top`. `channels` are a start and a count."""
        code, (channel, count), offset = ring.code, channels, Variable(top)
        with code.loop(0, rows, never_empty=True) as y:
            line = results.moved(1, y)
            # The lanes are innermost, so that loads and stores go through memory in order.
            with code.loop(0, arguments.columns, self.pixels, never_empty=True) as x:
                column, first = ring + x * (self.stride * self.pixel_bytes), line.moved(2, x)
                with code.loop(0, count if self.vectors > 1 else 1, self.lanes, never_empty=True) as lane:
                    start, left = column + lane * self.element.size, arguments.columns - x
                    reduce = partial(
                        self._reduce, arguments, _Windows(start, offset.value, first, left, channel + lane)
                    )
                    if self.vectors == 1 and not self.has_whole_chunks:
                        reduce(self.remainder)
                    else:
                        whole_or_rest(code, count - lane, self.lanes, self.remainder % self.lanes, reduce)
            offset.value = arguments.wrapped(offset.value + arguments.window_pitch)

    def _reduce(self, arguments: SlidingArguments, windows: _Windows, count: int) -> None:
        code, element, width = windows.top.code, self.element, self.size[1]
        lanes, stacked = self.lanes * self.pixels_in_vector, self.dot.terms if self.dot else 1
        rows, vector = ceil_div(self.size[0], stacked), lanes * element.size
        weights, start = None, arguments.padding.load(element).splat(lanes)
        if self.function == "weighted":
            weights = arguments.weights + windows.channel * ((1 + rows * width) * element.size)
            start = weights.load(element, lanes)
        totals = [Variable(start) for _ in range(0, self.pixels, self.pixels_in_vector)]
        # A lane of a row has the rows before it too, so the window is read at the last row of each stack.
        lead = (self.size[0] - 1) % stacked
        offset = Variable(
            arguments.wrapped(windows.top + arguments.tap_pitch * lead) if lead else windows.top
        )

        def add_taps(row: Value, column: Value | int, taps: int) -> None:
            inputs, factors = windows.column + offset.value + column * (self.dilation * self.pixel_bytes), []
            if weights is not None:
                entries = weights + (1 + row * width + column) * vector
                factors = [(entries + j * vector).load(element, lanes) for j in range(taps)]
            self._accumulate(totals, inputs, factors, taps)

        with code.loop(0, rows) as i:
            if width <= _UNROLLED_TAPS:
                add_taps(i, 0, width)
            else:
                with code.loop(0, width) as j:
                    add_taps(i, j, 1)
            offset.value = arguments.wrapped(offset.value + arguments.tap_pitch * stacked)
        pixels = [total.value for total in totals]
        if self.pixels_in_vector > 1:
            pixels = [
                x.shuffle(range(i, i + self.lanes)) for x in pixels for i in range(0, lanes, self.lanes)
            ]
        self._finish(windows, pixels, count)

    def _accumulate(self, totals: list[Variable], inputs: Value, factors: list[Value], taps: int) -> None:
        """Some taps of one row. Each input is loaded once, for all the windows that it is in."""
        uses: dict[int, list[tuple[Variable, int]]] = {}
        for i, total in enumerate(totals):
            for tap in range(taps):
                pixel = i * self.pixels_in_vector * self.stride + tap * self.dilation
                uses.setdefault(pixel, []).append((total, tap))
        for pixel in sorted(uses):
            value = (inputs + pixel * self.pixel_bytes).load(self.element, self.lanes * self.pixels_in_vector)
            for total, tap in uses[pixel]:
                if dot := self.dot:
                    total.value = dot.accumulate(
                        total.value, value.bits_as(dot.data), factors[tap].bits_as(dot.data)
                    )
                elif factors:
                    total.value = total.value.fma(value, factors[tap])
                else:
                    total.value = _COMBINE[self.function](total.value, value)

    def _finish(self, windows: _Windows, totals: list[Value], count: int) -> None:
        (_, _, first, left, channel), code = windows, windows.top.code
        together = self.epilogue.places_at_once(code, count, self.pixels)
        with ExitStack() as branches:
            for start in range(0, self.pixels, together):
                pixels = range(start, min(start + together, self.pixels))
                branches.enter_context(code.when(left > start if start and self.ragged else True))
                # Pixels beyond the row's end stand for its last one, which is stored after them.
                cursors = [
                    first.moved(2, (left - 1).min(n) if n > start and self.ragged else n) for n in pixels
                ]
                values = evaluate(cursors, channel, count, totals[start : pixels.stop])
                store_each(cursors, channel, count, values)
