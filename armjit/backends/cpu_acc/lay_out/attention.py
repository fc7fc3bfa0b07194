"""Attention, and the update of its cache.

Few queries and many have different kernels. Where their number varies, both get their dispatches, and in each
call one of the two has no queries.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from armjit.backends.cpu_acc.ir import terms
from armjit.backends.cpu_acc.ir.dispatches import (
    AttentionDispatch,
    ChunksDispatch,
    MergeDispatch,
    PlainDispatch,
    Scoring,
)
from armjit.backends.cpu_acc.ir.groups import Group
from armjit.backends.cpu_acc.ir.terms import Term
from armjit.backends.cpu_acc.ir.views import Encoding, Space, View
from armjit.backends.cpu_acc.kernels.decoding import KEYS_PER_CHUNK, PARTIAL_HEADER
from armjit.backends.cpu_acc.lay_out import operands, plain
from armjit.backends.cpu_acc.lay_out.builder import Builder
from armjit.backends.cpu_acc.loops import indexing
from armjit.backends.cpu_acc.rounding import ceil_div
from armjit.backends.cpu_acc.staging import F32, I64
from armjit.extents import less
from armjit.graph import Layer, Tensor
from armjit.layers.attention import Attention, UpdateCache
from armjit.layers.symbolic import GrowCache
from armjit.tensors import Dims

_FLOATS = Encoding(np.dtype(np.float32))


def _of_queries(view: View, count: int) -> View:
    return view.taken(3, 0, count)


def _score(layer: Layer, scores: Dims, view_of: Callable[[Tensor], View]) -> Term:
    """On `scores`, which are batch, head, group, query and key."""
    operation = layer.operation
    assert isinstance(operation, Attention)
    batch, heads, group, *sides = scores

    def load(tensor: Tensor) -> Term:
        view = view_of(tensor).broadcast((batch, heads * group, *sides)).regrouped(scores)
        return terms.load(view, terms.working_type(tensor.info))

    named, score = operation.named(layer.inputs), terms.anchor(F32)
    if operation.soft_cap:
        score = (score * (1 / operation.soft_cap)).apply("tanh") * operation.soft_cap
    if "bias" in named:
        score += load(named["bias"])
    return load(named["mask"]).where(score, operation.masked_score) if "mask" in named else score


def _along_queries(builder: Builder, count: int, tensor: Tensor) -> View:
    """A bias or a mask that is contiguous along its first `count` queries, with room for a last vector.

    A model's layers mostly share one, and then share this copy too.
    """
    view = builder.view(tensor)
    if len(view.shape) < 2 or view.shape[-2] == 1 or not view.strides[-2]:
        return view

    def copy() -> View:
        source, rank = view.taken(-2, 0, count), len(view.shape)
        order, slack = (*range(rank - 2), rank - 1, rank - 2), builder.isa.lanes * view.itemsize
        target = View.allocate(tensor.name, view.encoding, source.shape, order, slack)
        builder.assign(terms.stored(source), target)
        return target._replace(shape=view.shape)

    return builder.once((tensor, "along queries"), copy)


def _for_each(builder: Builder, tensor: Tensor | None, extents: Dims, default: Term) -> Term:
    """A number for each index of these outer axes."""
    if tensor is None:
        return default
    view = builder.view(tensor).broadcast((math.prod(extents),)).regrouped((*extents, 1))
    return terms.load(view, default.element)


def lay_out_attention(builder: Builder, group: Group) -> None:
    layer, operation = group.first, group.first.operation
    assert isinstance(operation, Attention)
    queries, keys, values = (operands.prepared(builder, x, _FLOATS, (0, 1, 2, 3)) for x in layer.inputs[:3])
    (batch, all_heads, count, features), (_, heads, key_count, value_features) = queries.shape, values.shape
    outer, named = (batch, int(heads), int(all_heads) // int(heads)), operation.named(layer.inputs)
    queries, scores = queries.regrouped((*outer, count, features)), (*outer, count, key_count)
    space = Space(group.result.info.dims, (0, 1, 2, 3), (*outer, count, value_features))
    term = builder.epilogue(group, terms.anchor(F32))
    target = builder.place(group.result, (0, 2, 1, 3), lambda view: view.is_contiguous_along(3))
    epilogue = builder.storing(term, space, target)
    sink = _for_each(builder, named.get("sinks"), outer[1:], terms.number(-math.inf, F32))
    position = _for_each(builder, named.get("positions"), (batch,), terms.number(0, I64))
    length = _for_each(builder, named.get("lengths"), (batch,), terms.number(key_count, I64))
    rules = operation.factor(int(features)), operation.causal, operation.window

    few = count * less(count, builder.isa.lanes // 4 + 1)
    if few != 0:
        score = _score(layer, scores, builder.view)
        scoring = Scoring(_of_queries(queries, few), keys, values, score, position, length, *rules)
        shape = (*outer, few, ceil_div(key_count, KEYS_PER_CHUNK), PARTIAL_HEADER + int(value_features))
        partials = View.allocate(layer.name, _FLOATS, shape)
        builder.add(ChunksDispatch(scoring=scoring, epilogue=terms.store(terms.anchor(F32), partials)))
        rows = epilogue.with_views(partial(_of_queries, count=few))
        builder.add(
            MergeDispatch(partials=partials, sink=sink, nan_as_zero=operation.nan_as_zero, epilogue=rows)
        )
    if (many := count - few) != 0:
        score = _score(layer, scores, partial(_along_queries, builder, many))
        score = score.with_views(lambda view: view.transposed((0, 1, 2, 4, 3)))
        scoring = Scoring(_of_queries(queries, many), keys, values, score, position, length, *rules)
        rows = epilogue.with_views(partial(_of_queries, count=many))
        builder.add(
            AttentionDispatch(scoring=scoring, sink=sink, nan_as_zero=operation.nan_as_zero, epilogue=rows)
        )


def lay_out_cache_update(builder: Builder, group: Group) -> None:
    layer, operation = group.first, group.first.operation
    assert isinstance(operation, UpdateCache)
    axis = operation.axis % len(group.result.info.dims)
    views = builder.place_dense(group.result), *map(builder.dense, layer.inputs[:2])
    result, cache, rows = (plain.as_bits(plain.around(view, axis, axis + 1)) for view in views)
    shape = views[0].shape
    starts = builder.once(
        (layer.inputs[2], "starts", shape[:axis]), partial(_starts, builder, layer.inputs[2], shape[:axis])
    )
    filled = operation.filled if isinstance(operation, GrowCache) else cache.shape[1]
    numbers = filled, cache.shape[1] if operation.length is None else operation.length, int(operation.clears)
    written = rows if isinstance(operation, GrowCache) else result
    arguments = (result, cache, rows, starts, plain.FAULT_WORDS, *numbers)
    builder.add(
        PlainDispatch(
            indexing.update_cache,
            arguments,
            written.distinct_bytes // 8,
            divided=4,
            traffic=2 * written.distinct_bytes,
        )
    )


def _starts(builder: Builder, tensor: Tensor, outer: Dims) -> View:
    """As int64, for each index of the axes before the rows."""
    starts = plain.working_array(np.int64, outer[0], math.prod(outer[1:]))
    builder.assign(
        terms.load(builder.view(tensor).broadcast(outer[:1]).regrouped((outer[0], 1)), I64), starts
    )
    return starts.regrouped((starts.size,))
