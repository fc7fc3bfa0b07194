"""Layers that pick or blend elements at computed places, as gathers and elementwise parts."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from armjit.backends.cpu_acc.decompose.parts import Parts, floats
from armjit.graph import Layer, Tensor
from armjit.layers.arithmetic import Comparison, Select
from armjit.layers.elements import GatherElements
from armjit.layers.gathering import Gather
from armjit.layers.resampling import Resample
from armjit.layers.reshaping import Transpose
from armjit.layers.resize import Resize
from armjit.layers.sampling import GridSample
from armjit.tensors import DataType, TensorInfo

_INDICES = TensorInfo(None, DataType.Signed32)


def _total(parts: Parts, terms: list[Tensor]) -> Tensor:
    return reduce(partial(parts.binary, "Add"), terms)


def countable(layer: Layer) -> bool:
    """Whether 32 bits can index the elements of the first input."""
    x = layer.inputs[0].info
    return not x.is_static or x.size < 2**31


def gather_elements(parts: Parts, operation: GatherElements, x: Tensor, indices: Tensor) -> Tensor:
    shape, constant = x.info.dims, parts.network.constant
    axis, strides = operation.axis % len(shape), [math.prod(shape[i + 1 :]) for i in range(len(shape))]
    # Looking the offsets up checks each index, and counts the negative ones from the end.
    along = parts.add(Gather(), constant(np.arange(shape[axis], dtype=np.int32) * strides[axis]), indices)
    strides[axis] = 0
    places = np.indices(indices.info.dims, np.int32, sparse=True)
    across = [constant(place * stride) for place, stride in zip(places, strides, strict=True) if stride]
    return parts.add(Gather(), parts.reshape(x, (x.info.size,)), _total(parts, [along, *across]))


def _neighbours(
    parts: Parts, operation: GridSample, shares: Tensor, extent: int
) -> Iterator[tuple[Tensor, Tensor]]:
    """The indices and the weights of both neighbours along one axis."""

    def clamped(places: Tensor) -> Tensor:
        positive = parts.add(Comparison("Greater"), places, 0.0)  # which NaN is not
        return parts.binary("Minimum", parts.add(Select(), positive, places, 0.0), extent - 1.0)

    span = extent - 1 if operation.align_corners else extent
    places = parts.binary("Mul", parts.binary("Add", shares, 1.0), span / 2)
    places = places if operation.align_corners else parts.binary("Sub", places, 0.5)
    places = clamped(places) if operation.padding == "Border" else places
    first = parts.unary("Floor", places)
    second = parts.binary("Add", first, 1.0)
    for wanted, ends in ((first, (second, places)), (second, (places, first))):
        found = clamped(wanted)
        inside = parts.add(Comparison("Equal"), found, wanted)
        yield parts.convert(found, _INDICES), parts.add(Select(), inside, parts.binary("Sub", *ends), 0.0)


def grid_sample(parts: Parts, operation: GridSample, x: Tensor, grid: Tensor) -> Tensor:
    """Each corner is a gather of whole pixels from the images, channels last."""
    (batch, channels, *extents), rank = x.info.dims, len(x.info.dims)
    pixels = parts.add(Transpose((0, *range(2, rank), 1)), parts.widen(x))
    pixels = parts.reshape(pixels, (batch * math.prod(extents), channels))
    count = math.prod(grid.info.dims[1:-1])
    grid = parts.reshape(parts.widen(grid), (batch, count, len(extents)))
    axes = [
        _neighbours(parts, operation, parts.reshape(parts.take(grid, 2, rank - 3 - i, 1), (batch, count)), n)
        for i, n in enumerate(extents)
    ]
    images, terms = parts.network.constant(np.arange(batch, dtype=np.int32)[:, None]), []
    for corner in itertools.product(*axes):
        rows = images
        for (indices, _), extent in zip(corner, extents, strict=True):
            rows = parts.binary("Add", parts.binary("Mul", rows, extent), indices)
        weights = reduce(partial(parts.binary, "Mul"), [weight for _, weight in corner])
        seen = parts.add(Gather(), pixels, rows)
        terms.append(parts.binary("Mul", seen, parts.reshape(weights, (batch, count, 1))))
    return parts.reshape(parts.add(Transpose((0, 2, 1)), _total(parts, terms)), parts.result.dims)


def is_bilinear(layer: Layer) -> bool:
    operation = layer.operation
    assert isinstance(operation, GridSample)
    plain = operation.method == "Bilinear" and operation.padding != "Reflection"
    return plain and floats(layer) and countable(layer)


def resample(parts: Parts, operation: Resample, x: Tensor) -> Tensor:
    """One axis at a time, the last first: picking single elements costs most, so it sees the least."""
    x = parts.widen(x)
    for axis, (new, scale) in sorted(operation.targets(x.info.dims).items(), reverse=True):
        old, after = x.info.dims[axis], [1] * (len(x.info.dims) - 1 - axis)
        indices, weights = operation.taps(operation.places(old, new, scale), old, scale)
        terms = []
        for tap, weight in zip(indices.T, weights.T, strict=True):
            seen = parts.add(Gather(axis), x, parts.network.constant(tap.astype(np.int32)))
            shares = parts.network.constant(weight.astype(np.float32).reshape(new, *after))
            terms.append(parts.binary("Mul", seen, shares))
        x = _total(parts, terms)
    return x


def has_few_taps(layer: Layer) -> bool:
    """A filter against aliasing is as wide as the image shrinks."""
    operation = layer.operation
    assert isinstance(operation, Resample)
    return not operation.antialias and operation.coordinates != "Crop" and floats(layer)


def resize(parts: Parts, operation: Resize, x: Tensor) -> Tensor:
    """Two axes at a time, in the reference's order."""
    x, targets = parts.widen(x), operation.targets(x.info.dims)
    axes = list(targets)
    for end in range(len(axes), 0, -2):
        pair = tuple(axes[max(end - 2, 0) : end])
        extents, scales = zip(*(targets[axis] for axis in pair), strict=True)
        part = replace(operation, size=extents) if operation.size else replace(operation, scales=scales)
        x = parts.add(replace(part, axes=pair), x)
    return x


def resizes_a_volume(layer: Layer) -> bool:
    operation, x, y = layer.operation, layer.inputs[0].info, layer.outputs[0].info
    assert isinstance(operation, Resize)
    if not (x.is_static and y.is_static and floats(layer)):
        return False
    # A pair of axes that keep their extents might be left as it is.
    targets = operation.targets(x.dims)
    return len(targets) > 2 and all(x.dims[axis] != y.dims[axis] for axis in targets)
