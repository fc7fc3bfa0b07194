"""Attention for a few queries and a long past, as in a decoder's step. Reading the past bounds its speed.

The features lie in the lanes, and the heads of a group share each load. The keys are cut into chunks, which
any thread may take. Each chunk leaves a partial result: its largest score, the total of its weights and its
weighted sum of values. A second kernel merges those. The chunks' length is fixed, so the result does not
depend on the number of threads.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from armjit.backends.cpu_acc.kernels.arguments import Arguments, Field, Integer
from armjit.backends.cpu_acc.kernels.attention import (
    LOWEST,
    Matrices,
    ScoreArguments,
    Scoring,
    normalizer,
    read_number,
)
from armjit.backends.cpu_acc.kernels.expression import Cursor, Expression, Operands
from armjit.backends.cpu_acc.kernels.kernel import pieces, sweep, unravel
from armjit.backends.cpu_acc.rounding import round_up
from armjit.backends.cpu_acc.staging import F32, Code, Value, Variable
from armjit.backends.cpu_acc.staging.functions import exp_of_negative
from armjit.backends.cpu_acc.staging.values import across_lanes, lane_sums
from armjit.backends.cpu_acc.staging.vectors import load_first, prefetch, store_first

KEYS_PER_CHUNK = 256
PARTIAL_HEADER = 2
"""The largest score and the total, before a partial result's sums."""
_KEYS_AT_ONCE = 4
_KEYS_AHEAD = 16


class ChunkArguments(Arguments):
    scoring: Field[ScoreArguments, ScoreArguments]
    partials: Field[Matrices, Matrices]
    """On batch, head, group, query and chunk."""
    subgroups: Integer
    chunks: Integer


@dataclass(frozen=True)
class AttendToChunk:
    """A tile is one chunk of keys, for one query in `heads` heads of a group.

    The score's outer axes are batch, head, group and query.
    """

    scoring: Scoring
    heads: int
    name = "attention_chunks"

    def emit(self, code: Code, arguments: ChunkArguments, first: Value, last: Value, scratch: Value) -> None:
        given, lanes = arguments.scoring, code.isa.lanes
        scores = [
            code.stack((KEYS_PER_CHUNK + max(lanes, _KEYS_AT_ONCE)) * F32.size) for _ in range(self.heads)
        ]
        with code.loop(first, last) as tile:
            batch, head, chunk, subgroup, query = unravel(
                tile, [given.heads, arguments.chunks, arguments.subgroups, given.query_count]
            )
            position = self.scoring.position_of(given, batch, query)
            start, stop = self.scoring.seen_keys(given, batch, position, position)
            start = start.max(chunk * KEYS_PER_CHUNK)
            count = (stop.min((chunk + 1) * KEYS_PER_CHUNK) - start).max(0)
            rows = [(batch, head, subgroup * self.heads + i, query) for i in range(self.heads)]
            partials = [arguments.partials.at(*row, chunk) for row in rows]
            queries = [given.queries.at(*row) for row in rows]
            self._multiply_keys(given, queries, [batch, head, start], count, scores)
            for row, own, partial in zip(rows, scores, partials, strict=True):
                score = self.scoring.score.cursor(code, given.score, row)
                _exponentiate(own, score, given.scale.load(F32), start, count, partial)
            self._add_values(
                given.values.at(batch, head, start), given.values.strides[2], count, scores, partials
            )

    def _multiply_keys(
        self,
        given: ScoreArguments,
        queries: Sequence[Value],
        place: Sequence[Value],
        count: Value,
        scores: Sequence[Value],
    ) -> None:
        """Meanwhile the values are fetched, since memory serves two streams sooner than one."""
        code, lanes, stride = count.code, count.code.isa.lanes, given.keys.strides[2]
        keys, values = given.keys.at(*place), given.values.at(*place)
        with code.loop(0, count, _KEYS_AT_ONCE) as key:
            rows = [keys + (key + i).min(count - 1) * stride for i in range(_KEYS_AT_ONCE)]
            sums = [[Variable(code.constant(0, F32, lanes)) for _ in rows] for _ in queries]

            def multiply(feature: Value, width: int) -> None:
                factors = [load_first(query + feature * F32.size, F32, width, lanes) for query in queries]
                for i, row in enumerate(rows):
                    vector = load_first(row + feature * F32.size, F32, width, lanes)
                    for totals, factor in zip(sums, factors, strict=True):
                        totals[i].value = totals[i].value.fma(vector, factor)

            pieces(code, self.scoring.features, lanes, multiply)
            with code.loop(0, self.scoring.features * F32.size, 64) as offset:
                for i, row in enumerate(rows):
                    prefetch(row + offset + stride * _KEYS_AHEAD)
                    prefetch(values + offset + (key + i) * given.values.strides[2])
            for own, totals in zip(scores, sums, strict=True):
                (own + key * F32.size).store(lane_sums([total.value for total in totals]))

    def _add_values(
        self, values: Value, stride: Value, count: Value, weights: Sequence[Value], partials: Sequence[Value]
    ) -> None:
        code, lanes = count.code, count.code.isa.lanes
        vectors = 1 << ((code.isa.registers - 2) // (self.heads + 1)).bit_length() - 1

        def add(feature: Value, width: int) -> None:
            whole = round_up(width, lanes)
            sums = [Variable(code.constant(0, F32, whole)) for _ in weights]
            with code.loop(0, count) as key:
                row = load_first(values + key * stride + feature * F32.size, F32, width, whole)
                for total, own in zip(sums, weights, strict=True):
                    total.value = total.value.fma(row, (own + key * F32.size).load(F32))
            for total, partial in zip(sums, partials, strict=True):
                store_first(partial + (feature + PARTIAL_HEADER) * F32.size, total.value, width)

        pieces(code, self.scoring.value_features, vectors * lanes, add)


def _exponentiate(
    scores: Value, score: Cursor, scale: Value, start: Value, count: Value, partial: Value
) -> None:
    """Turns one head's products into weights, and writes the header of its partial result."""
    code, lanes = count.code, count.code.isa.lanes

    def finish(key: Value, width: int) -> None:
        place = scores + key * F32.size
        place.store(score.read(start + key, width, place.load(F32, width) * scale))

    sweep(code, 0, count, (lanes, 1), finish)
    (scores + count * F32.size).store(code.constant(-math.inf, F32, lanes))
    largest, total = Variable(code.constant(LOWEST, F32, lanes)), Variable(code.constant(0, F32, lanes))
    with code.loop(0, count * F32.size, lanes * F32.size) as offset:
        largest.value = largest.value.max((scores + offset).load(F32, lanes))
    top = across_lanes(largest.value, Value.max)
    with code.loop(0, count * F32.size, lanes * F32.size) as offset:
        (scores + offset).store(weights := exp_of_negative((scores + offset).load(F32, lanes) - top))
        total.value += weights
    partial.store(top)
    (partial + F32.size).store(across_lanes(total.value, Value.__add__))


class MergeArguments(Arguments):
    partials: Field[Matrices, Matrices]
    sink: Operands
    epilogue: Operands
    heads: Integer
    group: Integer
    query_count: Integer
    chunks: Integer


@dataclass(frozen=True)
class MergeChunks:
    """A tile is one query of one head. The epilogue's outer axes are batch, head, group and query."""

    sink: Expression
    epilogue: Expression
    nan_as_zero: bool
    features: int
    name = "attention_merge"

    def emit(self, code: Code, arguments: MergeArguments, first: Value, last: Value, scratch: Value) -> None:
        """`scratch` takes each chunk's correction."""
        lanes, chunks = code.isa.lanes, arguments.chunks
        with code.loop(first, last) as tile:
            row = unravel(tile, [arguments.heads, arguments.group, arguments.query_count])
            partials, stride = arguments.partials.at(*row), arguments.partials.strides[-1]
            sink = read_number(self.sink, arguments.sink, row[1:3]).splat(1)
            largest = Variable(sink.like(LOWEST).max(sink))
            with code.loop(0, chunks) as chunk:
                largest.value = largest.value.max((partials + chunk * stride).load(F32))
            total = Variable(exp_of_negative(sink - largest.value))
            with code.loop(0, chunks) as chunk:
                partial = partials + chunk * stride
                (scratch + chunk * F32.size).store(
                    correction := exp_of_negative(partial.load(F32) - largest.value)
                )
                total.value = total.value.fma(correction, (partial + F32.size).load(F32))
            normalize = normalizer(total.value.lane(0), self.nan_as_zero)
            line = self.epilogue.cursor(code, arguments.epilogue, row)

            def write(feature: Value, width: int) -> None:
                sums = Variable(code.constant(0, F32, whole := round_up(width, lanes)))
                with code.loop(0, chunks) as chunk:
                    start = partials + chunk * stride + (feature + PARTIAL_HEADER) * F32.size
                    factor = (scratch + chunk * F32.size).load(F32)
                    sums.value = sums.value.fma(load_first(start, F32, width, whole), factor)
                line.write(feature, width, normalize(sums.value))

            pieces(code, self.features, 4 * lanes, write)
