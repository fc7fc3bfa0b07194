"""Kernels that combine the elements of a line: sums and extremes, softmax and layer normalization.

Each is written once over a `Line`. Vectors lie along the line if its elements are neighbours in memory, and
otherwise across several lines.
"""

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from armjit.backends.cpu_acc.kernels.arguments import Arguments, Integer, Integers, Number, Pointer
from armjit.backends.cpu_acc.kernels.expression import Cursor, Expression, Operands, maximum, minimum
from armjit.backends.cpu_acc.kernels.kernel import block, sweep, unravel
from armjit.backends.cpu_acc.staging import F32, I32, I64, Code, ElementType, Value, Variable
from armjit.backends.cpu_acc.staging.functions import exp_of_negative
from armjit.backends.cpu_acc.staging.vectors import lane_numbers, look_up, nearest_integer
from armjit.layers.dynamic_range import SMALLEST_RANGE

Combine = Callable[[Value, Value], Value]
_FOLDS: dict[str, Combine] = {"Sum": operator.add, "Prod": operator.mul, "Max": maximum, "Min": minimum}


class ReductionArguments(Arguments):
    source: Operands
    epilogue: Operands
    outer_extents: Integers
    length: Integer
    lines: Integer
    block_lines: Integer
    blocks: Integer
    exponentials: Pointer
    """For a quantized softmax: exp of each distance below the largest value."""
    scale: Number
    """What a softmax's results are divided by."""
    epsilon: Number


@dataclass(frozen=True)
class Piece:
    """One vector's worth of a line, or one element of several lines."""

    source: Cursor
    epilogue: Cursor
    lane: Value
    count: int
    position: Value
    step: int
    """How far along the line the next lane is."""
    note: Value
    """Scratch memory for a float32 of each lane."""

    def read(self) -> Value:
        return self.source.read(self.lane, self.count)

    def write(self, anchor: Value) -> None:
        self.epilogue.write(self.lane, self.count, anchor)

    def positions(self) -> Value:
        return lane_numbers(self.lane.code, self.count, self.step) + self.position.to(I32)


@dataclass(frozen=True)
class Line:
    """`lanes` lines from `lane` on, side by side. With 0 lanes it is one line, with the vectors along it."""

    source: Cursor
    epilogue: Cursor
    length: Value
    axis: int
    lane: Value
    lanes: int
    scratch: Value

    @property
    def widths(self) -> tuple[int, ...]:
        register = self.lane.code.isa.lanes
        return (self.lanes,) if self.lanes else (4 * register, register, 1)

    def each(self, body: Callable[[Piece], None]) -> None:
        code, scratch = self.lane.code, self.scratch
        if not self.lanes:
            sweep(
                code,
                0,
                self.length,
                self.widths,
                lambda i, n: body(Piece(self.source, self.epilogue, i, n, i, 1, scratch + i * 4)),
            )
            return
        with code.loop(0, self.length) as i:
            cursors = self.source.moved(self.axis, i), self.epilogue.moved(self.axis, i)
            body(Piece(*cursors, self.lane, self.lanes, i, 0, scratch + i * (4 * self.lanes)))

    def fold(
        self,
        function: str,
        element: ElementType,
        term: Callable[[Piece], Value] = Piece.read,
        combine: Combine | None = None,
    ) -> Value:
        """The Sum, Prod, Max or Min of the terms: a scalar for one line, a vector for several."""
        return self.folds(function, element, term, [combine or _FOLDS[function]])[0]

    def folds(
        self, function: str, element: ElementType, term: Callable[[Piece], Value], combines: Sequence[Combine]
    ) -> list[Value]:
        """Several in one pass. Each starts where `function` does."""
        code, huge = self.lane.code, math.inf if element.is_float else 2 ** (8 * element.size - 1)
        start = {"Sum": 0, "Prod": 1, "Max": -huge, "Min": huge - 1}[function]
        totals = {
            apply: {width: Variable(code.constant(start, element, width)) for width in self.widths}
            for apply in combines
        }

        def add(piece: Piece) -> None:
            value = term(piece).to(element)
            for apply, own in totals.items():
                own[piece.count].value = apply(own[piece.count].value, value)

        self.each(add)
        return [self._gathered(own.values(), apply) for apply, own in totals.items()]

    def _gathered(self, totals: Iterable[Variable], apply: Combine) -> Value:
        total, *narrower = (variable.value for variable in totals)
        for other in narrower:
            while total.lanes > other.lanes:
                half = total.lanes // 2
                total = apply(total.resized(half), total.shuffle(range(half, total.lanes)))
            total = apply(total, other)
        return total if self.lanes else total.lane(0)

    def write(self, result: Value, offset: int = 0) -> None:
        """`offset` bytes after the place of the line's result."""
        self.epilogue.shifted(offset).write(self.lane, self.lanes or 1, result)


def _softmax(line: Line, arguments: ReductionArguments, element: ElementType) -> None:
    top = line.fold("Max", element, combine=Value.max)  # NaN spreads through the sum instead

    def power(piece: Piece) -> Value:
        if element.is_float:
            value = exp_of_negative(piece.read() - top)
        else:
            value = look_up(arguments.exponentials, I32, top - piece.read())
        piece.note.store(value.to(F32))
        return value

    total = line.fold("Sum", F32 if element.is_float else I64, power).to(F32)
    factor = 1.0 / (total * arguments.scale.load(F32))
    line.each(lambda piece: piece.write(piece.note.load(F32, piece.count) * factor))


def _normalize(line: Line, arguments: ReductionArguments, centred: bool) -> None:
    length = line.length.to(F32)
    mean = line.fold("Sum", F32) / length if centred else length.like(0.0)

    def square(piece: Piece) -> Value:
        deviation = piece.read() - mean
        return deviation * deviation

    variance = line.fold("Sum", F32, square) / length
    factor = 1.0 / (variance + arguments.epsilon.load(F32)).intrinsic("sqrt")
    line.each(lambda piece: piece.write((piece.read() - mean) * factor))


def _grid(line: Line, scheme: str) -> None:
    """Three words for RoundToBytes: the data's factor or divisor, the scale, and the zero point as int32."""
    # As signed integers the greatest float has the greatest bits, and as unsigned ones the most negative has.
    # Both start at -0.0. That is quicker than comparing floats, and a NaN wins on one side.
    extremes: list[Combine] = [lambda a, b: a.intrinsic("umax", b), lambda a, b: a.intrinsic("smax", b)]
    ends = line.folds("Max", I32, lambda piece: piece.read().bits_as(I32), extremes)
    low, high = ends[0].splat(1).bits_as(F32), ends[1].splat(1).max(0).bits_as(F32)
    span, count = (maximum(high, -low), 127.0) if scheme == "Symmetric" else (high - low, 255.0)
    divisor = (span > SMALLEST_RANGE).where(span, math.inf)
    if scheme == "Unsigned":
        factor = divisor / count
        zero = nearest_integer(-low / factor) - 128
    else:
        factor = count / divisor
        below, above = low * factor, high * factor
        zero = nearest_integer(((below - 128.0) + (above + 127.0) > 0.0).where(-128.0 - below, 127.0 - above))
    zero = zero.like(0) if scheme == "Symmetric" else zero
    scale = (span < math.inf).where(span / count, math.nan)
    for i, word in enumerate((factor, scale, zero.bits_as(F32))):
        line.write(word, 4 * i)


def _locate(line: Line, element: ElementType, extreme: str, last: bool) -> None:
    best = line.fold(extreme, element)

    def position(piece: Piece) -> Value:
        value = piece.read()
        return (value.equals(best) | value.differs(value)).where(piece.positions(), -1 if last else 2**31 - 1)

    line.write(line.fold("Max" if last else "Min", I32, position))


@dataclass(frozen=True)
class Reduction:
    """A tile is a block of lines, at one index of `outer_axes`.

    Then come the lines and, as the vector axis, their elements; with `across`, the other way round.
    """

    function: str
    """One of `_FOLDS`, the same after First or Last for its position, Softmax, Normalize, NormalizeRms,
    or a scheme of RoundToBytes and then Grid.
    """
    element: ElementType
    source: Expression
    epilogue: Expression
    outer_axes: int
    across: tuple[int, ...]
    """How many lines a vector holds, and the fewer that the last ones may. Or nothing."""

    @property
    def name(self) -> str:
        return f"{self.function.lower()}_{'across' if self.across else 'along'}"

    def emit(
        self, code: Code, arguments: ReductionArguments, first: Value, last: Value, scratch: Value
    ) -> None:
        extents = arguments.outer_extents[1:]
        axis, length = self.outer_axes, arguments.length
        with code.loop(first, last) as tile:
            *outer, part = unravel(tile, [*extents, arguments.blocks])
            source = self.source.cursor(code, arguments.source, outer)
            epilogue = self.epilogue.cursor(code, arguments.epilogue, outer)
            lines = block(part, arguments.block_lines, arguments.lines)
            if self.across:
                sweep(
                    code,
                    *lines,
                    self.across,
                    lambda i, n: self._reduce(Line(source, epilogue, length, axis, i, n, scratch), arguments),
                )
            else:
                with code.loop(*lines, never_empty=True) as i:
                    cursors = source.moved(axis, i), epilogue.moved(axis, i)
                    self._reduce(Line(*cursors, length, axis, code.constant(0), 0, scratch), arguments)

    def _reduce(self, line: Line, arguments: ReductionArguments) -> None:
        if self.function in _FOLDS:
            line.write(line.fold(self.function, self.element))
        elif self.function == "Softmax":
            _softmax(line, arguments, self.element)
        elif self.function.endswith("Grid"):
            _grid(line, self.function.removesuffix("Grid"))
        elif self.function.startswith("Normalize"):
            _normalize(line, arguments, centred=self.function == "Normalize")
        else:
            _locate(line, self.element, self.function[-3:], last=self.function.startswith("Last"))
