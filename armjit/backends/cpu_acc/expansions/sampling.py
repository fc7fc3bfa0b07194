"""Layers that pick or blend elements at computed places, as gathers and elementwise steps."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from armjit.backends.cpu_acc.expansions.steps import Rule, Steps, floats, movable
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


def _total(steps: Steps, terms: list[Tensor]) -> Tensor:
    return reduce(partial(steps.binary, "Add"), terms)


def _countable(layer: Layer) -> bool:
    """Whether 32 bits can index the elements of the first input."""
    x = layer.inputs[0].info
    return not x.is_static or x.size < 2**31


def gather_elements(steps: Steps, operation: GatherElements, x: Tensor, indices: Tensor) -> Tensor:
    shape, constant = x.info.dims, steps.network.constant
    axis, strides = operation.axis % len(shape), [math.prod(shape[i + 1 :]) for i in range(len(shape))]
    # Looking the offsets up checks each index, and counts the negative ones from the end.
    along = steps.add(Gather(), constant(np.arange(shape[axis], dtype=np.int32) * strides[axis]), indices)
    strides[axis] = 0
    places = np.indices(indices.info.dims, np.int32, sparse=True)
    across = [constant(place * stride) for place, stride in zip(places, strides, strict=True) if stride]
    return steps.add(Gather(), steps.reshape(x, (x.info.size,)), _total(steps, [along, *across]))


def _neighbours(
    steps: Steps, operation: GridSample, shares: Tensor, extent: int
) -> Iterator[tuple[Tensor, Tensor]]:
    """The indices and the weights of both neighbours along one axis."""

    def clamped(places: Tensor) -> Tensor:
        positive = steps.add(Comparison("Greater"), places, 0.0)  # which NaN is not
        return steps.binary("Minimum", steps.add(Select(), positive, places, 0.0), extent - 1.0)

    span = extent - 1 if operation.align_corners else extent
    places = steps.binary("Mul", steps.binary("Add", shares, 1.0), span / 2)
    places = places if operation.align_corners else steps.binary("Sub", places, 0.5)
    places = clamped(places) if operation.padding == "Border" else places
    first = steps.unary("Floor", places)
    second = steps.binary("Add", first, 1.0)
    for wanted, ends in ((first, (second, places)), (second, (places, first))):
        found = clamped(wanted)
        inside = steps.add(Comparison("Equal"), found, wanted)
        yield steps.convert(found, _INDICES), steps.add(Select(), inside, steps.binary("Sub", *ends), 0.0)


def grid_sample(steps: Steps, operation: GridSample, x: Tensor, grid: Tensor) -> Tensor:
    """Each corner is a gather of whole pixels from the images, channels last."""
    (batch, channels, *extents), rank = x.info.dims, len(x.info.dims)
    pixels = steps.add(Transpose((0, *range(2, rank), 1)), steps.widen(x))
    pixels = steps.reshape(pixels, (batch * math.prod(extents), channels))
    count = math.prod(grid.info.dims[1:-1])
    grid = steps.reshape(steps.widen(grid), (batch, count, len(extents)))
    axes = [
        _neighbours(steps, operation, steps.reshape(steps.take(grid, 2, rank - 3 - i, 1), (batch, count)), n)
        for i, n in enumerate(extents)
    ]
    images, terms = steps.network.constant(np.arange(batch, dtype=np.int32)[:, None]), []
    for corner in itertools.product(*axes):
        rows = images
        for (indices, _), extent in zip(corner, extents, strict=True):
            rows = steps.binary("Add", steps.binary("Mul", rows, extent), indices)
        weights = reduce(partial(steps.binary, "Mul"), [weight for _, weight in corner])
        seen = steps.add(Gather(), pixels, rows)
        terms.append(steps.binary("Mul", seen, steps.reshape(weights, (batch, count, 1))))
    return steps.reshape(steps.add(Transpose((0, 2, 1)), _total(steps, terms)), steps.result.dims)


def _is_bilinear(layer: Layer) -> bool:
    operation = layer.operation
    assert isinstance(operation, GridSample)
    plain = operation.method == "Bilinear" and operation.padding != "Reflection"
    return plain and floats(layer) and _countable(layer)


def resample(steps: Steps, operation: Resample, x: Tensor) -> Tensor:
    """One axis at a time, the last first: picking single elements costs most, so it sees the least."""
    x = steps.widen(x)
    for axis, (new, scale) in sorted(operation.targets(x.info.dims).items(), reverse=True):
        old, after = x.info.dims[axis], [1] * (len(x.info.dims) - 1 - axis)
        indices, weights = operation.taps(operation.places(old, new, scale), old, scale)
        terms = []
        for tap, weight in zip(indices.T, weights.T, strict=True):
            seen = steps.add(Gather(axis), x, steps.network.constant(tap.astype(np.int32)))
            shares = steps.network.constant(weight.astype(np.float32).reshape(new, *after))
            terms.append(steps.binary("Mul", seen, shares))
        x = _total(steps, terms)
    return x


def _has_few_taps(layer: Layer) -> bool:
    """A filter against aliasing is as wide as the image shrinks."""
    operation = layer.operation
    assert isinstance(operation, Resample)
    return not operation.antialias and operation.coordinates != "Crop" and floats(layer)


def resize(steps: Steps, operation: Resize, x: Tensor) -> Tensor:
    """Two axes at a time, in the reference's order."""
    x, targets = steps.widen(x), operation.targets(x.info.dims)
    axes = list(targets)
    for end in range(len(axes), 0, -2):
        pair = tuple(axes[max(end - 2, 0) : end])
        extents, scales = zip(*(targets[axis] for axis in pair), strict=True)
        part = replace(operation, size=extents) if operation.size else replace(operation, scales=scales)
        x = steps.add(replace(part, axes=pair), x)
    return x


def _resizes_a_volume(layer: Layer) -> bool:
    operation, x, y = layer.operation, layer.inputs[0].info, layer.outputs[0].info
    assert isinstance(operation, Resize)
    if not (x.is_static and y.is_static and floats(layer)):
        return False
    # A pair of axes that keep their extents might be left as it is.
    targets = operation.targets(x.dims)
    return len(targets) > 2 and all(x.dims[axis] != y.dims[axis] for axis in targets)


RULES = {
    "GatherElements": Rule(lambda layer: movable(layer) and _countable(layer), gather_elements),
    "GridSample": Rule(_is_bilinear, grid_sample),
    "Resample": Rule(_has_few_taps, resample),
    "Resize": Rule(_resizes_a_volume, resize),
}
