"""Layers that move elements, as reshapes, transposes, slices and concatenations."""

import math

import numpy as np

from armjit.backends.cpu_acc.decompose.parts import Parts, movable
from armjit.extents import maximum, ordered
from armjit.graph import Layer, Tensor
from armjit.layers.blocks import BatchToSpaceNd, Shuffling, SpaceToBatchNd
from armjit.layers.operation import from_real
from armjit.layers.repeating import Fill, Stack, Tile
from armjit.layers.reshaping import BroadcastTo, ExpandDims, Transpose
from armjit.layers.slicing import Concat, Pad, ReverseV2


def shuffle(parts: Parts, operation: Shuffling, x: Tensor) -> Tensor:
    split, order, result = operation.shuffle(x.info.dims)
    return parts.reshape(parts.add(Transpose(order), parts.reshape(x, split)), result)


def _bordered(parts: Parts, border: Pad, x: Tensor) -> Tensor:
    """Constant padding, with its cropping as slices."""
    pairs = border.pairs(len(x.info.dims))
    for axis, pair in enumerate(pairs):
        before, after = (maximum(-n, 0) for n in pair)
        if before or after:
            x = parts.take(x, axis, before, x.info.dims[axis] - before - after)
    grown = tuple((maximum(before, 0), maximum(after, 0)) for before, after in pairs)
    return parts.add(Pad(grown), x) if border.mode == "Constant" and any(map(any, grown)) else x


def space_to_batch(parts: Parts, operation: SpaceToBatchNd, x: Tensor) -> Tensor:
    return shuffle(parts, operation, _bordered(parts, operation.border, x))


def batch_to_space(parts: Parts, operation: BatchToSpaceNd, x: Tensor) -> Tensor:
    return _bordered(parts, operation.border, shuffle(parts, operation, x))


def stack(parts: Parts, operation: Stack, *inputs: Tensor) -> Tensor:
    raised = [parts.add(ExpandDims((operation.axis,)), x) for x in inputs]
    return parts.add(Concat(operation.axis), *raised, like=parts.result)


def tile(parts: Parts, operation: Tile, x: Tensor) -> Tensor:
    shape = list(x.info.dims)
    for axis, times in reversed(list(enumerate(operation.multiples))):
        if times != 1:
            outer, inner = math.prod(shape[:axis]), math.prod(shape[axis:])
            x = parts.add(BroadcastTo((outer, times, inner)), parts.reshape(x, (outer, 1, inner)))
            shape[axis] *= times
    return parts.reshape(x, shape)


def fill(parts: Parts, operation: Fill) -> Tensor:
    y = parts.result
    with np.errstate(all="ignore"):
        value = parts.network.constant(from_real(operation.value, y), y.quantization, data_type=y.data_type)
    return parts.add(BroadcastTo(operation.target), value)


def _margin(parts: Parts, mode: str, x: Tensor, axis: int, width: int, after: bool) -> Tensor:
    """The `width` elements that lie before or after `x` along `axis`."""
    shape, extent = x.info.dims, x.info.dims[axis]
    if mode == "Edge" or (mode == "Reflect" and not ordered(2, extent)):
        edge = parts.take(x, axis, extent - 1 if after else 0, 1)
        return parts.add(BroadcastTo((*shape[:axis], width, *shape[axis + 1 :])), edge)
    # The other modes repeat a period. Here it is the one that touches `x` on this side.
    period = x
    if mode != "Wrap":
        mirror = parts.add(ReverseV2((axis,)), x)
        if mode == "Reflect":
            mirror = parts.take(mirror, axis, int(after), extent - 1)
            x = parts.take(x, axis, int(after), extent - 1)
        short = ordered(width, mirror.info.dims[axis])
        period = mirror if short else parts.add(Concat(axis), *((mirror, x) if after else (x, mirror)))
    times = 1 if ordered(width, period.info.dims[axis]) else -(-width // period.info.dims[axis])
    run = tile(parts, Tile(tuple(times if i == axis else 1 for i in range(len(shape)))), period)
    return parts.take(run, axis, 0 if after else run.info.dims[axis] - width, width)


def pad(parts: Parts, operation: Pad, x: Tensor) -> Tensor:
    if not all(ordered(1, extent) for extent in parts.result.dims):  # there may be no element to repeat
        return fill(parts, Fill(parts.result.dims))
    x = _bordered(parts, operation, x)
    for axis, (before, after) in enumerate(operation.pairs(len(x.info.dims))):
        head = [_margin(parts, operation.mode, x, axis, before, after=False)] if before > 0 else []
        tail = [_margin(parts, operation.mode, x, axis, after, after=True)] if after > 0 else []
        x = parts.add(Concat(axis), *head, x, *tail) if head or tail else x
    return x


def repeats_its_input(layer: Layer) -> bool:
    return isinstance(layer.operation, Pad) and layer.operation.mode != "Constant" and movable(layer)
