"""The GEMM microkernel: the inner loop of every convolution and matrix product.

It multiplies some rows of data by one panel of weights, and keeps the sums in registers throughout. Each step
loads one vector of weights for each vector of channels, and broadcasts one group of each row's data:

                        panel: | 16 channels | 16 channels |  step 0
                               | 16 channels | 16 channels |  step 1 ...
    row 0: | s0 | s1 | ... |   |  register   |  register   |
    row 1: | s0 | s1 | ... |   |  register   |  register   |

A row is a pixel of a convolution's output. Its data is not copied into a matrix first: the row has an address
in the image, and a list of offsets from there to the window's taps.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import NamedTuple

from armjit.backends.cpu_acc.instruction_sets import InstructionSet
from armjit.backends.cpu_acc.kernels.arguments import UNUSED, Arguments, Integer, Number, Pointer
from armjit.backends.cpu_acc.kernels.expression import Expression
from armjit.backends.cpu_acc.kernels.kernel import sweep, whole_or_rest
from armjit.backends.cpu_acc.rounding import ceil_div
from armjit.backends.cpu_acc.staging import I64, Value, Variable
from armjit.backends.cpu_acc.staging.dot import DotInstruction
from armjit.backends.cpu_acc.staging.values import joined
from armjit.backends.cpu_acc.staging.vectors import prefetch

_STREAM_AHEAD = 2048


class MicrokernelArguments(Arguments):
    run: Integer
    """The bytes of data at each tap."""
    taps: Pointer = UNUSED
    tap_count: Integer = UNUSED
    bias: Pointer = UNUSED
    weight_stride: Integer = UNUSED
    """Between the steps of weights that are not packed."""
    prefetches: Integer = UNUSED
    prefetch_step: Integer = UNUSED
    zero: Number = UNUSED
    """Of low-bit weights."""


class Panel(NamedTuple):
    weights: Value
    channel: Value
    """That of its first bias."""


@dataclass(frozen=True)
class Microkernel:
    """A row of data is one run of `run` bytes or, in a window, one run at each offset in `taps`.

    A panel holds the weights of `vectors` vectors of channels, in the order in which they are used.
    """

    dot: DotInstruction
    rows: int
    vectors: int
    unroll: int
    remainder: int | None
    """The channels in a last, narrower panel. None if only the arguments tell."""
    has_whole_panels: bool = True
    windowed: bool = False
    biased: bool = False
    packed: bool = True
    """Otherwise the weights are a plain matrix, whose rows are `weight_stride` apart, of any depth."""

    prefetches: bool = True
    """Whether it fetches the next weights meanwhile. That takes two general registers."""
    streams: bool = False
    """Whether few rows may meet weights that are far away, so that each turn must prefetch several lines."""
    finishes_in_registers: bool = False
    """Otherwise the sums go through the stack, so that the epilogue is one small loop with all registers."""

    @property
    def name(self) -> str:
        return f"{self.dot.data}_{self.rows}x{self.vectors}" + (
            f"c{self.dot.ways}" if self.dot.ways > 1 else ""
        )

    @property
    def widened(self) -> "Microkernel | None":
        """For weights that take work to widen: the microkernel for a copy of them that many rows share."""
        is_narrow = self.dot.weights.size < self.dot.data.size
        return replace(self, dot=replace(self.dot, weights=self.dot.data)) if is_narrow else None

    def widen(self, arguments: MicrokernelArguments, source: Value, size: Value, target: Value) -> None:
        """Make that copy, of whole panels that take `size` bytes."""
        narrow, wide, count = self.dot.weights, self.dot.data, self.width(source.code.isa) * self.dot.group
        with source.code.loop(0, size // narrow.size, count, never_empty=True) as i:
            (target + i * wide.size).store((source + i * narrow.size).load(narrow, count).to(wide))

    def width(self, isa: InstructionSet) -> int:
        return self.vectors * self.dot.channels(isa)

    def for_panel(self, left: Value, body: Callable[[int], None]) -> None:
        """`body(channels)` for the panel that starts `left` channels before the end."""
        if self.remainder and not self.has_whole_panels:
            body(self.remainder)
        else:
            whole_or_rest(left.code, left, self.width(left.code.isa), self.remainder, body)

    def sums(
        self,
        arguments: MicrokernelArguments,
        rows: Sequence[Value],
        panels: Sequence[Panel],
        count: int,
        ahead: Variable,
    ) -> list[Value]:
        """One wide vector for each panel and row. Meanwhile the weights at `ahead` are fetched, bit by bit.

        A tile of one row takes several panels at once, to have enough independent sums.
        """
        code, dot = rows[0].code, self.dot
        tiles = [dot.start(self.rows, self._biases(arguments, panel.channel, count)) for panel in panels]
        cursors = [Variable(panel.weights) for panel in panels]
        data_step = dot.group * dot.data.size
        packed_step = self.width(code.isa) * dot.group * dot.weights.size
        weight_step = packed_step if self.packed else arguments.weight_stride

        with code.loop(0, arguments.tap_count if self.windowed else 1, never_empty=True) as tap:
            start = (arguments.taps + tap * 8).load(I64) if self.windowed else code.constant(0)

            def multiply(offset: Value, size: int) -> None:
                here, steps = [row + offset for row in rows], size // data_step
                together = math.gcd(dot.steps_per_load(code.isa), steps)
                for first in range(0, steps, together):
                    for tile, weights in zip(tiles, cursors, strict=True):
                        addresses = [weights.value + weight_step * (first + i) for i in range(together)]
                        dot.steps(tile, [row + first * data_step for row in here], addresses)
                for weights in cursors:
                    weights.value += weight_step * steps

            if self.packed:
                with code.loop(
                    start, start + arguments.run, self.unroll * data_step, never_empty=True
                ) as offset:
                    multiply(offset, self.unroll * data_step)
                    for weights in cursors:
                        self._prefetch(arguments, ahead, weights.value, self.unroll * packed_step)
            else:
                whole_steps = (arguments.run + (data_step - 1)) & -data_step
                sweep(code, 0, whole_steps, (self.unroll * data_step, data_step), multiply)
        return [joined(row) for tile in tiles for row in dot.finish(tile)]

    def _biases(self, arguments: MicrokernelArguments, channel: Value, count: int) -> list[Value]:
        element, lanes = self.dot.sums, self.dot.channels(channel.code.isa)
        if not self.biased:
            return [channel.code.constant(0, element, lanes)] * ceil_div(count, lanes)
        bias = arguments.bias + channel * element.size
        return [(bias + lane * element.size).load(element, lanes) for lane in range(0, count, lanes)]

    def _prefetch(self, arguments: MicrokernelArguments, ahead: Variable, weights: Value, used: int) -> None:
        if self.rows == 1:  # it reads each weight once, so all of them must stream in
            for offset in range(0, used if self.streams else 0, 64):
                prefetch(weights + (_STREAM_AHEAD + offset), nearest=True)
            return

        def one_line() -> None:
            prefetch(ahead.value)
            ahead.value += arguments.prefetch_step

        if self.prefetches:
            one_line()
        if self.streams:
            with weights.code.loop(1, arguments.prefetches):
                one_line()

    def drain(
        self,
        sums: Sequence[Value],
        rows_left: Value,
        epilogue: Expression,
        count: int,
        finish: Callable[[list[Value], list[Value]], None],
    ) -> None:
        """`finish(rows, their sums)` for the rows that exist, as many together as suits the epilogue.

        The last row may repeat, with the wrong sums. So `finish` must store the rows from last to first.
        """
        code, together = rows_left.code, epilogue.places_at_once(rows_left.code, count, self.rows)
        last = rows_left.min(self.rows) - 1

        def indices(first: Value, rows: int) -> list[Value]:
            return [first, *((first + i).min(last) for i in range(1, rows))]

        if self.finishes_in_registers:
            kept = [Variable(value) for value in sums]  # so that they enter the branches as whole registers
            with ExitStack() as branches:
                for first in range(0, self.rows, together):
                    branches.enter_context(code.when(first == 0 or rows_left > first))
                    own = [value.value for value in kept[first : first + together]]
                    finish(indices(code.constant(first), len(own)), own)
            return
        element, lanes = sums[0].element, sums[0].lanes
        stack = code.stack(self.rows * lanes * element.size)
        for row, value in enumerate(sums):
            (stack + row * lanes * element.size).store(value)
        with code.loop(0, last + 1 if together < self.rows else 1, together, never_empty=True) as start:
            rows = indices(start, together)
            finish(rows, [(stack + row * (lanes * element.size)).load(element, lanes) for row in rows])
