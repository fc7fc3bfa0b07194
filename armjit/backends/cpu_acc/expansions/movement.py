"""Layers that move elements, as reshapes, transposes, slices and concatenations."""

import math

import numpy as np

from armjit.backends.cpu_acc.expansions.steps import Rule, Steps, movable
from armjit.graph import Layer, Tensor
from armjit.layers.blocks import BatchToSpaceNd, Shuffling, SpaceToBatchNd
from armjit.layers.gathering import Gather
from armjit.layers.operation import from_real
from armjit.layers.repeating import Fill, Stack, Tile
from armjit.layers.reshaping import BroadcastTo, ExpandDims, Transpose
from armjit.layers.slicing import Concat, Pad, ReverseV2


def shuffle(steps: Steps, operation: Shuffling, x: Tensor) -> Tensor:
    split, order, result = operation.shuffle(x.info.dims)
    return steps.reshape(steps.add(Transpose(order), steps.reshape(x, split)), result)


def _bordered(steps: Steps, border: Pad, x: Tensor) -> Tensor:
    """Constant padding, with its cropping as slices."""
    pairs = border.pairs(len(x.info.dims))
    for axis, pair in enumerate(pairs):
        before, after = (max(-n, 0) for n in pair)
        if before or after:
            x = steps.take(x, axis, before, x.info.dims[axis] - before - after)
    grown = tuple((max(before, 0), max(after, 0)) for before, after in pairs)
    return steps.add(Pad(grown), x) if border.mode == "Constant" and any(map(any, grown)) else x


def space_to_batch(steps: Steps, operation: SpaceToBatchNd, x: Tensor) -> Tensor:
    return shuffle(steps, operation, _bordered(steps, operation.border, x))


def batch_to_space(steps: Steps, operation: BatchToSpaceNd, x: Tensor) -> Tensor:
    return _bordered(steps, operation.border, shuffle(steps, operation, x))


def stack(steps: Steps, operation: Stack, *inputs: Tensor) -> Tensor:
    parts = [steps.add(ExpandDims((operation.axis,)), x) for x in inputs]
    return steps.add(Concat(operation.axis), *parts, like=steps.result)


def tile(steps: Steps, operation: Tile, x: Tensor) -> Tensor:
    shape = list(x.info.dims)
    for axis, times in reversed(list(enumerate(operation.multiples))):
        if times != 1:
            outer, inner = math.prod(shape[:axis]), math.prod(shape[axis:])
            x = steps.add(BroadcastTo((outer, times, inner)), steps.reshape(x, (outer, 1, inner)))
            shape[axis] *= times
    return steps.reshape(x, shape)


def fill(steps: Steps, operation: Fill) -> Tensor:
    y = steps.result
    with np.errstate(all="ignore"):
        value = steps.network.constant(from_real(operation.value, y), y.quantization, data_type=y.data_type)
    return steps.add(BroadcastTo(operation.target), value)


def _margin(steps: Steps, mode: str, x: Tensor, axis: int, width: int, after: bool) -> Tensor:
    """What lies on one side of `x`, for a width below its extent."""
    shape = x.info.dims
    if mode == "Edge":
        edge = steps.take(x, axis, shape[axis] - 1 if after else 0, 1)
        return steps.add(BroadcastTo((*shape[:axis], width, *shape[axis + 1 :])), edge)
    if mode == "Wrap":
        return steps.take(x, axis, 0 if after else shape[axis] - width, width)
    skipped = int(mode == "Reflect")
    mirrored = steps.take(x, axis, shape[axis] - width - skipped if after else skipped, width)
    return steps.add(ReverseV2((axis,)), mirrored)


def pad(steps: Steps, operation: Pad, x: Tensor) -> Tensor:
    x = _bordered(steps, operation, x)
    for axis, pair in enumerate(operation.pairs(len(x.info.dims))):
        (before, after), extent = (max(n, 0) for n in pair), x.info.dims[axis]
        if max(before, after) >= max(extent, 1):  # the pattern repeats
            indices = Pad(((before, after),), mode=operation.mode).evaluate(np.arange(extent, dtype=np.int32))
            x = steps.add(Gather(axis), x, steps.network.constant(indices))
        elif before or after:
            head = [_margin(steps, operation.mode, x, axis, before, after=False)] if before else []
            tail = [_margin(steps, operation.mode, x, axis, after, after=True)] if after else []
            x = steps.add(Concat(axis), *head, x, *tail)
    return x


def _repeats_its_input(layer: Layer) -> bool:
    return isinstance(layer.operation, Pad) and layer.operation.mode != "Constant" and movable(layer)


RULES = {
    "BatchToSpaceNd": Rule(movable, batch_to_space),
    "ChannelShuffle": Rule(movable, shuffle),
    "DepthToSpace": Rule(movable, shuffle),
    "Fill": Rule(movable, fill),
    "Pad": Rule(_repeats_its_input, pad),
    "SpaceToBatchNd": Rule(movable, space_to_batch),
    "SpaceToDepth": Rule(movable, shuffle),
    "Stack": Rule(movable, stack),
    "Tile": Rule(movable, tile),
}
