"""Layers that move elements, as reshapes, transposes, slices and concatenations."""

import math

import numpy as np

from armjit.backends.cpu_acc.expansions.steps import Rule, Steps, movable
from armjit.graph import Layer, Tensor
from armjit.layers.blocks import BatchToSpaceNd, Shuffling, SpaceToBatchNd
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
    """The `width` elements that lie before or after `x` along `axis`."""
    shape, extent = x.info.dims, x.info.dims[axis]
    if mode == "Edge" or extent == 1:
        edge = steps.take(x, axis, extent - 1 if after else 0, 1)
        return steps.add(BroadcastTo((*shape[:axis], width, *shape[axis + 1 :])), edge)
    # The other modes repeat a period. Here it is the one that touches `x` on this side.
    period = x
    if mode != "Wrap":
        mirror = steps.add(ReverseV2((axis,)), x)
        if mode == "Reflect":
            mirror = steps.take(mirror, axis, int(after), extent - 1)
            x = steps.take(x, axis, int(after), extent - 1)
        short = width <= mirror.info.dims[axis]
        period = mirror if short else steps.add(Concat(axis), *((mirror, x) if after else (x, mirror)))
    times = -(-width // period.info.dims[axis])
    run = tile(steps, Tile(tuple(times if i == axis else 1 for i in range(len(shape)))), period)
    return steps.take(run, axis, 0 if after else run.info.dims[axis] - width, width)


def pad(steps: Steps, operation: Pad, x: Tensor) -> Tensor:
    x = _bordered(steps, operation, x)
    for axis, (before, after) in enumerate(operation.pairs(len(x.info.dims))):
        head = [_margin(steps, operation.mode, x, axis, before, after=False)] if before > 0 else []
        tail = [_margin(steps, operation.mode, x, axis, after, after=True)] if after > 0 else []
        x = steps.add(Concat(axis), *head, x, *tail) if head or tail else x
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
