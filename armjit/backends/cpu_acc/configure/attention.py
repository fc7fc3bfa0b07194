"""The calls of attention."""

import math

from armjit.backends.cpu_acc.configure.expressions import express, traffic_of
from armjit.backends.cpu_acc.ir import dispatches
from armjit.backends.cpu_acc.ir.calls import Call
from armjit.backends.cpu_acc.ir.views import View
from armjit.backends.cpu_acc.kernels.arguments import Scalar
from armjit.backends.cpu_acc.kernels.attention import (
    FARTHEST,
    Attention,
    AttentionArguments,
    Matrices,
    ScoreArguments,
    Scoring,
)
from armjit.backends.cpu_acc.kernels.decoding import (
    PARTIAL_HEADER,
    AttendToChunk,
    ChunkArguments,
    MergeArguments,
    MergeChunks,
)
from armjit.backends.cpu_acc.rounding import ceil_div
from armjit.backends.cpu_acc.settings import Settings
from armjit.backends.cpu_acc.staging import F32
from armjit.extents import maximum, minimum

_MOST_SHARING_HEADS = 4
"""Each has a register for the sums of each key that is in flight."""
_BYTES_PER_CYCLE = 8
"""From memory, where a long past lies."""


def _matrices(view: View) -> Matrices:
    return Matrices(address=view.address, strides=view.strides[:-1])


def _scoring(work: dispatches.Scoring) -> tuple[Scoring, ScoreArguments]:
    expressions, (score, position, length) = zip(
        *map(express, (work.score, work.position, work.length)), strict=True
    )
    arguments = ScoreArguments(
        queries=_matrices(work.queries),
        keys=_matrices(work.keys),
        values=_matrices(work.values),
        score=score,
        position=position,
        length=length,
        scale=Scalar(work.scale, F32),
        window=min(work.window, FARTHEST),
        heads=work.keys.shape[1],
        query_count=work.queries.shape[3],
        key_count=work.keys.shape[2],
    )
    features = int(work.keys.shape[3]), int(work.values.shape[3])
    return Scoring(
        expressions[0], expressions[1], expressions[2], work.causal, work.window > 0, *features
    ), arguments


def _macs(work: dispatches.Scoring) -> int:
    """What a causal mask hides is skipped: about a triangle as wide as the queries."""
    (*outer, queries, features), (*_, keys, value_features) = work.queries.shape, work.values.shape
    pairs = queries * keys - (queries * minimum(queries, keys) // 2 if work.causal else 0)
    return math.prod(outer) * pairs * (features + value_features)


def _traffic(work: dispatches.Scoring) -> int:
    read = sum(view.distinct_bytes for view in (work.queries, work.keys, work.values)) + traffic_of(
        [work.score]
    )
    return read * minimum(work.queries.shape[3], 1)


def configure_attention(
    settings: Settings, dispatch: dispatches.AttentionDispatch
) -> Call[AttentionArguments]:
    isa, work, (scoring, given) = settings.isa, dispatch.scoring, _scoring(dispatch.scoring)
    (sink, sink_operands), (epilogue, operands) = express(dispatch.sink), express(dispatch.epilogue)
    rows, vectors = (8, 3) if isa.registers == 32 else (6, 2)
    kernel = Attention(scoring, sink, epilogue, dispatch.nan_as_zero, rows, vectors)
    batch, heads, group, queries, _ = work.queries.shape
    blocks = ceil_div(queries, vectors * isa.lanes)
    arguments = AttentionArguments(
        scoring=given, sink=sink_operands, epilogue=operands, group=group, blocks=blocks
    )
    scratch = sum(kernel.scratch_rows(isa.lanes)) * vectors * isa.lanes * F32.size
    traffic, macs = _traffic(work) + traffic_of([dispatch.epilogue]), _macs(work)
    return Call(
        kernel, arguments, batch * heads * group * blocks, macs // isa.lanes, traffic, macs, scratch=scratch
    )


def configure_chunks(settings: Settings, dispatch: dispatches.ChunksDispatch) -> Call[ChunkArguments]:
    work, (scoring, given) = dispatch.scoring, _scoring(dispatch.scoring)
    batch, heads, group, queries, chunks, _ = dispatch.target.shape
    most = _MOST_SHARING_HEADS if settings.isa.registers == 32 else _MOST_SHARING_HEADS - 1
    sharing = max(n for n in range(1, most + 1) if group % n == 0)
    arguments = ChunkArguments(
        scoring=given, partials=_matrices(dispatch.target), subgroups=group // sharing, chunks=chunks
    )
    tiles, traffic, macs = batch * heads * group // sharing * queries * chunks, _traffic(work), _macs(work)
    cycles = maximum(macs // settings.isa.lanes, traffic // _BYTES_PER_CYCLE)
    return Call(AttendToChunk(scoring, sharing), arguments, tiles, cycles, traffic, macs)


def configure_merge(settings: Settings, dispatch: dispatches.MergeDispatch) -> Call[MergeArguments]:
    partials = dispatch.partials
    batch, heads, group, queries, chunks, width = partials.shape
    (sink, sink_operands), (epilogue, operands) = express(dispatch.sink), express(dispatch.epilogue)
    arguments = MergeArguments(
        partials=_matrices(partials),
        sink=sink_operands,
        epilogue=operands,
        heads=heads,
        group=group,
        query_count=queries,
        chunks=chunks,
    )
    return Call(
        MergeChunks(sink, epilogue, dispatch.nan_as_zero, width - PARTIAL_HEADER),
        arguments,
        tiles=batch * heads * group * queries,
        cycles=partials.size // settings.isa.lanes,
        traffic=partials.distinct_bytes + traffic_of([dispatch.epilogue]),
        scratch=chunks * F32.size,
    )
