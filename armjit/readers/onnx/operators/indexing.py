"""Operators that read, write or find elements by index."""

import math
from typing import Literal

import numpy as np

from armjit.graph import Tensor
from armjit.layers.attention import UpdateCache
from armjit.layers.elements import GatherElements, ScatterElements
from armjit.layers.gathering import Gather, GatherNd, ScatterNd
from armjit.layers.reshaping import BroadcastTo, Reshape, Transpose
from armjit.layers.searching import NonMaxSuppression, NonZero, TopK, Unique
from armjit.layers.slicing import StridedSlice
from armjit.readers.onnx.lowering import Flag, lowers
from armjit.readers.onnx.scope import Node

Reduction = Literal["none", "add", "mul", "max", "min"]
_SCATTERS = {"none": "Update", "add": "Add", "mul": "Mul", "max": "Max", "min": "Min"}


@lowers("Gather", moves=True)
def gather(node: Node, x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    if blocked := node.scope.reading.blocked.get(x):
        return node.cast(blocked.gather(node, indices, axis), x.info.dtype)
    return node.layer(Gather(axis), x, indices)


@lowers("GatherND", moves=True)
def gather_nd(node: Node, x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    y = node.layer(GatherNd(batch_dims), x, indices)
    if x.shape is not None and indices.shape and indices.shape[-1] is not None:
        node.expect(y, (*indices.shape[:-1], *x.shape[batch_dims + indices.shape[-1] :]))
    return y


@lowers("GatherElements", moves=True)
def gather_elements(node: Node, x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return node.layer(GatherElements(axis), x, indices)


@lowers("Scatter", "ScatterElements")
def scatter_elements(
    node: Node, x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: Reduction = "none"
) -> Tensor:
    return node.layer(ScatterElements(axis, _SCATTERS[reduction]), x, indices, updates)


@lowers("ScatterND")
def scatter_nd(
    node: Node, x: Tensor, indices: Tensor, updates: Tensor, *, reduction: Reduction = "none"
) -> Tensor:
    return node.layer(ScatterNd(_SCATTERS[reduction]), x, indices, updates)


@lowers("TensorScatter")
def tensor_scatter(
    node: Node,
    cache: Tensor,
    update: Tensor,
    write_indices: Tensor | None = None,
    *,
    axis: int = -2,
    mode: Literal["linear", "circular"] = "linear",
) -> Tensor:
    if mode == "linear":
        return node.layer(UpdateCache(axis), cache, update, write_indices or node.constant(0))
    places = node.per_channel(node.range(node.extent(update, axis)), update, axis)
    if write_indices is not None:
        places = node.add(places, node.per_channel(write_indices, update, 0))
    places = node.binary("FloorMod", places, node.extent(cache, axis))
    return node.layer(ScatterElements(axis), cache, node.broadcast(places, node.shape(update)), update)


@lowers("ReverseSequence", moves=True)
def reverse_sequence(
    node: Node, x: Tensor, sequence_lens: Tensor, *, batch_axis: Flag = 1, time_axis: Flag = 0
) -> Tensor:
    steps = node.per_channel(node.range(node.extent(x, time_axis)), x, time_axis)
    lengths = node.per_channel(node.cast(sequence_lens, np.int64), x, batch_axis)
    mirrored = node.sub(node.sub(lengths, 1), steps)
    places = node.select(node.compare("Less", steps, lengths), mirrored, steps)
    return node.layer(GatherElements(time_axis), x, node.broadcast(places, node.shape(x)))


@lowers("Compress", moves=True)
def compress(node: Node, x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    """What a condition says beyond the end of the axis is ignored."""
    x = node.layer(Reshape((-1,)), x) if axis is None else x
    condition = node.layer(StridedSlice((0,)), condition, end=node.integers(node.extent(x, axis or 0)))
    return node.layer(Gather(axis or 0), x, node.pick(node.layer(NonZero(), condition), 0, axis=1))


@lowers("NonZero")
def non_zero(node: Node, x: Tensor) -> Tensor:
    """ONNX Runtime takes a scalar for a vector of one."""
    x = x if x.shape else node.layer(BroadcastTo((1,)), x)
    return node.layer(Transpose((1, 0)), node.layer(NonZero(), x))


@lowers("TopK", moves=True)
def top_k(
    node: Node, x: Tensor, k: Tensor, *, axis: int = -1, largest: Flag = 1, sorted: Flag = 1
) -> list[Tensor]:
    """Without `sorted` any order will do, and so will ours."""
    return node.layers(TopK(axis=axis, largest=bool(largest)), x, like=[None, np.int64], k=node.scalar(k))


@lowers("Unique")
def unique(node: Node, x: Tensor, *, axis: int | None = None, sorted: Flag = 1) -> list[Tensor]:
    return node.layers(Unique(axis, bool(sorted)), x)


@lowers("NonMaxSuppression")
def non_max_suppression(
    node: Node,
    boxes: Tensor,
    scores: Tensor,
    most: Tensor | None = None,
    iou_threshold: Tensor | None = None,
    score_threshold: Tensor | None = None,
    *,
    center_point_box: Flag = 0,
) -> Tensor:
    return node.layer(
        NonMaxSuppression(bool(center_point_box)),
        boxes,
        scores,
        most or node.constant(0),
        iou_threshold or node.constant(0.0),
        score_threshold or node.constant(-math.inf),
    )
