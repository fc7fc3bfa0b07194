"""Attention for many queries, by tiles with a running softmax, so that the scores never exist as a whole.

The queries lie in the lanes of the vectors. Keys and values are then only broadcast, element by element, and
need no packing; and a softmax runs down the lanes, with no sums across them. For each block of keys:

    scores[key][query]      = sum of keys[key][feature] * queries[feature][query]
    scores                  = exp(scores - largest so far)
    results[feature][query] = results * correction + sum of values[key][feature] * scores[key][query]

The correction makes up for a largest score that has grown since the block before.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from armjit.backends.cpu_acc.kernels.arguments import Arguments, Field, Integer, Integers, Number, Pointer
from armjit.backends.cpu_acc.kernels.expression import Cursor, Expression, Operand, Operands
from armjit.backends.cpu_acc.kernels.kernel import block, pieces, unravel
from armjit.backends.cpu_acc.rounding import round_up
from armjit.backends.cpu_acc.staging import F32, I32, Code, Int, Value, Variable
from armjit.backends.cpu_acc.staging.functions import exp_of_negative
from armjit.backends.cpu_acc.staging.values import joined, transposed
from armjit.backends.cpu_acc.staging.vectors import any_lane, lane_numbers, load_first, pinned

KEYS_PER_BLOCK = 64
LOWEST = -3.4028234663852886e38
"""The largest score starts here and not at minus infinity, whose difference from itself is NaN."""
FARTHEST = 1 << 30
"""Positions are cut to this, so that they compare in 32 bits."""
_HIDING, _ORDINARY = -1e38, -1e30
"""A mask below the first leaves a key no weight, beside another whose score is above the second."""


class Matrices(Arguments):
    """A matrix for each index of some outer axes. The last stride is that of its rows."""

    address: Pointer
    strides: Integers

    def at(self, *indices: Int) -> Value:
        return sum(
            (stride * index for stride, index in zip(self.strides, indices, strict=False)), self.address
        )


class ScoreArguments(Arguments):
    """Of both kernels that score keys. The outer axes are batch and the keys' head, and then the group."""

    queries: Field[Matrices, Matrices]
    keys: Field[Matrices, Matrices]
    values: Field[Matrices, Matrices]
    score: Operands
    position: Operands
    length: Operands
    scale: Number
    window: Integer
    heads: Integer
    query_count: Integer
    key_count: Integer


@dataclass(frozen=True)
class Scoring:
    """What the two kernels share of their form."""

    score: Expression
    """From a scaled product to its score."""
    position: Expression
    length: Expression
    """Those two have the batch as their one outer axis."""
    causal: bool
    windowed: bool
    features: int
    value_features: int

    def position_of(self, arguments: ScoreArguments, batch: Value, query: Value) -> Value:
        return read_number(self.position, arguments.position, [batch]).max(-FARTHEST).min(FARTHEST) + query

    def seen_keys(
        self, arguments: ScoreArguments, batch: Value, first: Value, last: Value
    ) -> tuple[Value, Value]:
        """The range of keys that the queries from position `first` to `last` can see."""
        stop = read_number(self.length, arguments.length, [batch]).min(arguments.key_count)
        start = (first + 1 - arguments.window).max(0) if self.windowed else batch.code.constant(0)
        return start, stop.min(last + 1) if self.causal else stop


def read_number(expression: Expression, operands: Sequence[Operand], indices: Sequence[Value]) -> Value:
    code = indices[0].code
    return expression.cursor(code, operands, indices).read(code.constant(0), 1).lane(0)


def normalizer(total: Value, nan_as_zero: bool) -> Callable[[Value], Value]:
    """Divides weighted sums by the `total` of their weights."""
    factor = 1.0 / total
    return lambda sums: (total > 0.0).where(sums * factor, 0.0) if nan_as_zero else sums * factor


class AttentionArguments(Arguments):
    scoring: Field[ScoreArguments, ScoreArguments]
    sink: Operands
    epilogue: Operands
    group: Integer
    blocks: Integer


class _Scratch(NamedTuple):
    """Each has rows as wide as a tile's queries."""

    queries: Value
    results: Value
    scores: Value
    largest: Value
    total: Value


class _Queries(NamedTuple):
    """Some vectors of queries, which meet all keys together."""

    outer: Sequence[Value]
    start: Value
    stop: Value
    vectors: int
    scratch: _Scratch


@dataclass(frozen=True)
class Attention:
    """A tile is `vectors` vectors of one head's queries. `rows` keys, or features, are multiplied together.

    The score's outer axes are batch, head, group and key, the epilogue's batch, head, group and query.
    """

    scoring: Scoring
    sink: Expression
    epilogue: Expression
    nan_as_zero: bool
    rows: int
    vectors: int
    name = "attention"

    def scratch_rows(self, lanes: int) -> tuple[int, ...]:
        """Those of each part of the scratch memory."""
        features = self.scoring.features, self.scoring.value_features
        return *(round_up(n, lanes) for n in features), round_up(KEYS_PER_BLOCK, self.rows), 1, 1

    def _pitch(self, code: Code) -> int:
        return self.vectors * code.isa.lanes * F32.size

    def emit(
        self, code: Code, arguments: AttentionArguments, first: Value, last: Value, scratch: Value
    ) -> None:
        lanes, given, rows = code.isa.lanes, arguments.scoring, self.scratch_rows(code.isa.lanes)
        parts = [scratch + sum(rows[:i]) * self._pitch(code) for i in range(len(rows))]
        with code.loop(first, last) as tile:
            *outer, number = unravel(tile, [given.heads, arguments.group, arguments.blocks])
            start, stop = block(number, code.constant(self.vectors * lanes), given.query_count)

            def queries(query: Value, vectors: int) -> _Queries:
                own = _Scratch(*(part + (query - start) * F32.size for part in parts))
                return _Queries(outer, query, stop.min(query + vectors * lanes), vectors, own)

            def each_vector(step: Callable[[AttentionArguments, _Queries], None]) -> None:
                with code.loop(start, stop, lanes, never_empty=True) as query:
                    step(arguments, queries(query, 1))

            each_vector(self._begin)
            code.either(
                stop - start > (self.vectors - 1) * lanes,
                lambda: self._attend(arguments, queries(start, self.vectors)),
                lambda: each_vector(self._attend),
            )
            each_vector(self._finish)

    def _begin(self, arguments: AttentionArguments, queries: _Queries) -> None:
        """Transposes one vector of queries. Lanes beyond the last query repeat it."""
        code, given, scratch = queries.start.code, arguments.scoring, queries.scratch
        lanes, pitch = code.isa.lanes, self._pitch(code)
        square, scale = code.stack(lanes * lanes * F32.size), given.scale.load(F32)

        def transpose(feature: Value, count: int) -> None:
            with code.loop(0, lanes) as i:
                row = given.queries.at(*queries.outer, (queries.start + i).min(queries.stop - 1))
                values = load_first(row + feature * F32.size, F32, count, lanes) * scale
                (square + i * (lanes * F32.size)).store(values)
            _transpose(square, lanes * F32.size, scratch.queries + feature * pitch, pitch)

        pieces(code, self.scoring.features, lanes, transpose)
        with code.loop(0, self.scratch_rows(lanes)[1]) as feature:
            (scratch.results + feature * pitch).store(code.constant(0, F32, lanes))
        sink = read_number(self.sink, arguments.sink, queries.outer[1:]).splat(lanes)
        scratch.largest.store(largest := sink.like(LOWEST).max(sink))
        scratch.total.store(exp_of_negative(sink - largest))

    def _attend(self, arguments: AttentionArguments, queries: _Queries) -> None:
        code, given, (batch, head, _) = queries.start.code, arguments.scoring, queries.outer
        position = self.scoring.position_of(given, batch, queries.start)
        seen = self.scoring.seen_keys(given, batch, position, position + (queries.stop - 1 - queries.start))
        score = self.scoring.score.cursor(code, given.score, queries.outer)
        with code.loop(*seen, KEYS_PER_BLOCK) as key:
            count = (seen[1] - key).min(KEYS_PER_BLOCK)
            with code.when(self._matters(queries, score.moved(3, key), count)):
                self._multiply_keys(queries, given.keys.at(batch, head, key), given.keys.strides[2], count)
                hide = partial(self._hide, given, position - key)
                correction = self._exponentiate(queries, score.moved(3, key), hide, count)
                values = given.values.at(batch, head, key)
                self._add_values(queries, values, given.values.strides[2], count, correction)

    def _matters(self, queries: _Queries, score: Cursor, keys: Value) -> Value | bool:
        """False if a mask hides a whole block from these queries, as a causal one does with half of them."""
        code, width = keys.code, queries.vectors * keys.code.isa.lanes
        if not score.addresses:
            return True
        key, zeros = code.variable(0), code.constant(0, F32, width)
        with code.repeat() as leave_if:
            is_real = lane_numbers(code, width) < (queries.stop - queries.start).to(I32)
            has_others = queries.scratch.largest.load(F32, width) > _ORDINARY
            bound = has_others.where(zeros.like(_HIDING), -math.inf)
            is_hidden = score.moved(3, key.value).read(queries.start, width, zeros) <= bound
            leave_if(any_lane(is_real & ~is_hidden))
            key.value += 1
            leave_if(key.value >= keys)
        return key.value < keys

    def _multiply_keys(self, queries: _Queries, keys: Value, stride: Value, count: Value) -> None:
        code, scratch, pitch = keys.code, queries.scratch, self._pitch(keys.code)
        zeros = code.constant(0, F32, code.isa.lanes)
        with code.loop(0, count, self.rows, never_empty=True) as key:
            rows = [keys + (key + i).min(count - 1) * stride for i in range(self.rows)]
            sums = [[Variable(zeros) for _ in range(queries.vectors)] for _ in rows]
            unroll = 2 - self.scoring.features % 2
            with code.loop(0, self.scoring.features, unroll) as feature:
                here, vectors = [row + feature * F32.size for row in rows], scratch.queries + feature * pitch
                for i in range(unroll):
                    _multiply_add(sums, [row + i * F32.size for row in here], vectors + i * pitch)
            _store(sums, scratch.scores + key * pitch, pitch)

    def _hide(self, given: ScoreArguments, position: Value, key: Value, scores: Value) -> Value:
        """`position` is the first query's. It and `key` count from the block's first key."""
        if not (self.scoring.causal or self.scoring.windowed):
            return scores
        distances = lane_numbers(key.code, scores.lanes) + (position - key).to(I32)
        if self.scoring.causal:
            scores = (distances >= 0).where(scores, -math.inf)
        return (
            (distances < given.window.to(I32)).where(scores, -math.inf) if self.scoring.windowed else scores
        )

    def _exponentiate(
        self, queries: _Queries, score: Cursor, hide: Callable[[Value, Value], Value], count: Value
    ) -> Variable:
        """Turns a block's products into weights, and gives the correction for the earlier blocks."""
        code, scratch, pitch = count.code, queries.scratch, self._pitch(count.code)
        width, score = queries.vectors * code.isa.lanes, score.reloaded()
        largest = Variable(scratch.largest.load(F32, width))
        with code.loop(0, count, never_empty=True) as key:
            row = scratch.scores + key * pitch
            row.store(
                scores := hide(key, score.moved(3, key).read(queries.start, width, row.load(F32, width)))
            )
            largest.value = largest.value.max(scores)
        total = Variable(code.constant(0, F32, width))
        with code.loop(0, count, never_empty=True) as key:
            row = scratch.scores + key * pitch
            row.store(weights := exp_of_negative(row.load(F32, width) - largest.value))
            total.value += weights
        correction = exp_of_negative(scratch.largest.load(F32, width) - largest.value)
        scratch.largest.store(largest.value)
        scratch.total.store(total.value.fma(scratch.total.load(F32, width), correction))
        return Variable(correction)

    def _add_values(
        self, queries: _Queries, values: Value, stride: Value, count: Value, correction: Variable
    ) -> None:
        code, scratch, pitch, lanes = (
            count.code,
            queries.scratch,
            self._pitch(count.code),
            count.code.isa.lanes,
        )

        def add(feature: Value, rows: int) -> None:
            results, factors = scratch.results + feature * pitch, correction.value
            earlier = [(results + i * pitch).load(F32, factors.lanes) * factors for i in range(rows)]
            sums = [
                [Variable(x.shuffle(range(i, i + lanes))) for i in range(0, x.lanes, lanes)] for x in earlier
            ]
            row = Variable(values + feature * F32.size)
            with code.loop(0, count * pitch, pitch, never_empty=True) as offset:
                _multiply_add(sums, [row.value + i * F32.size for i in range(rows)], scratch.scores + offset)
                row.value += stride
            _store(sums, results, pitch)

        pieces(code, self.scoring.value_features, self.rows, add)

    def _finish(self, arguments: AttentionArguments, queries: _Queries) -> None:
        code, scratch = queries.start.code, queries.scratch
        lanes, pitch = code.isa.lanes, self._pitch(code)
        square = code.stack(lanes * lanes * F32.size)
        normalize = normalizer(scratch.total.load(F32, lanes), self.nan_as_zero)
        plane = self.epilogue.cursor(code, arguments.epilogue, queries.outer)

        def write(feature: Value, count: int) -> None:
            _transpose(scratch.results + feature * pitch, pitch, square, lanes * F32.size, normalize)
            with code.loop(queries.start, queries.stop, never_empty=True) as query:
                row = square + (query - queries.start) * (lanes * F32.size)
                plane.moved(3, query).write(feature, count, row.load(F32, lanes))

        pieces(code, self.scoring.value_features, lanes, write)


def _multiply_add(sums: Sequence[Sequence[Variable]], numbers: Sequence[Value], vectors: Value) -> None:
    """Each row of sums gets the vectors at one address, times its own number."""
    code, lanes = vectors.code, vectors.code.isa.lanes
    loaded = [(vectors + i * lanes * F32.size).load(F32, lanes) for i in range(len(sums[0]))]
    for row, number in zip(sums, numbers, strict=True):
        factor = number.load(F32).splat(lanes)
        for total, vector in zip(row, loaded, strict=True):
            result = total.value.fma(vector, factor)
            total.value = pinned(result) if code.isa.has("neon") else result


def _store(sums: Sequence[Sequence[Variable]], target: Value, pitch: int) -> None:
    for i, row in enumerate(sums):
        (target + i * pitch).store(joined([total.value for total in row]))


def _transpose(
    source: Value,
    source_pitch: int,
    target: Value,
    pitch: int,
    change: Callable[[Value], Value] = lambda x: x,
) -> None:
    lanes = source.code.isa.lanes
    rows = [change((source + i * source_pitch).load(F32, lanes)) for i in range(lanes)]
    for i, column in enumerate(transposed(rows)):
        (target + i * pitch).store(column)
