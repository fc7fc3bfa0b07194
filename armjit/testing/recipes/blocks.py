"""Recipes for layers that shuffle blocks, or repeat and scatter them."""

import math

import numpy as np

from armjit.graph import Layer, Tensor
from armjit.layers import blocks, gathering, repeating
from armjit.layers.window import split_layout
from armjit.testing.recipes.movement import indices
from armjit.testing.recipes.table import WITH_AXES, recipe
from armjit.testing.sketch import Sketch, UnfitError


@recipe("ChannelShuffle", ranks=WITH_AXES)
def _channel_shuffle(s: Sketch, x: Tensor) -> Layer:
    axis = s.axis(len(x.info.dims))
    return s.add(blocks.ChannelShuffle(s.divisor(x.info.dims[axis]), axis), x)


@recipe("SpaceToDepth", ranks=[4])
def _space_to_depth(s: Sketch, x: Tensor) -> Layer:
    block = s.divisor(math.gcd(*split_layout(x.info.dims, s.layout(4))[1]))
    return s.add(blocks.SpaceToDepth(block, s.pick("DCR", "CRD"), s.layout(4)), x)


@recipe("DepthToSpace", ranks=[4])
def _depth_to_space(s: Sketch, x: Tensor) -> Layer:
    return s.add(blocks.DepthToSpace(s.pick(2, 2, 3, 4), s.pick("DCR", "CRD"), s.layout(4)), x)


@recipe("SpaceToBatchNd", ranks=[4])
def _space_to_batch(s: Sketch, x: Tensor) -> Layer:
    block, padding = (s.between(1, 3), s.between(1, 3)), []
    for extent, size in zip(split_layout(x.info.dims, s.layout(4))[1], block, strict=True):
        before = s.choose(3)
        padding.append((before, -(extent + before) % size))
    return s.add(blocks.SpaceToBatchNd(block, tuple(padding), s.layout(4)), x)


@recipe("BatchToSpaceNd", ranks=[4])
def _batch_to_space(s: Sketch, x: Tensor) -> Layer:
    rows = s.divisor(x.info.dims[0])
    block, crops = (rows, s.divisor(x.info.dims[0] // rows)), tuple((s.choose(2), s.choose(2)) for _ in "HW")
    return s.add(blocks.BatchToSpaceNd(block, crops, s.layout(4)), x)


@recipe("Stack", ranks=range(5))
def _stack(s: Sketch, x: Tensor) -> Layer:
    others = [s.operand(x.info.dims, x.info.data_type) for _ in range(s.pick(1, 1, 2, 0))]
    return s.add(repeating.Stack(s.axis(len(x.info.dims) + 1)), x, *others)


@recipe("Tile", ranks=range(5))
def _tile(s: Sketch, x: Tensor) -> Layer:
    return s.add(repeating.Tile(tuple(s.pick(1, 1, 2, 3) for _ in x.info.dims)), x)


@recipe("ScatterNd", "fqi", WITH_AXES)
def _scatter_nd(s: Sketch, x: Tensor) -> Layer:
    dims = x.info.dims
    depth = s.between(1, len(dims))
    if not (rows := math.prod(dims[:depth])):
        raise UnfitError
    # Distinct places, as the order of several updates to one place is not worth a rule of its own.
    chosen = s.random.permutation(rows)[: s.between(1, 6)]
    places = indices(s, np.stack(np.unravel_index(chosen, dims[:depth]), -1))
    updates = s.operand((len(chosen), *dims[depth:]), x.info.data_type)
    return s.add(gathering.ScatterNd(s.pick(*gathering.SCATTERS)), x, places, updates)
