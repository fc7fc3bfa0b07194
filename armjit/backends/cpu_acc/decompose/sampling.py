"""Layers that pick or blend elements at computed places, as gathers and elementwise parts."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial, reduce

from armjit.backends.cpu_acc.decompose.parts import Parts, floats
from armjit.backends.cpu_acc.ir.operations import ResampleTaps
from armjit.extents import is_symbolic, ordered
from armjit.extents.real import as_real
from armjit.graph import Layer, Tensor
from armjit.layers.arithmetic import Comparison, Select
from armjit.layers.counting import Range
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
    return not x.is_static or ordered(x.size, 2**31 - 1)


def _neighbours(
    parts: Parts, operation: GridSample, shares: Tensor, extent: int
) -> Iterator[tuple[Tensor, Tensor]]:
    """The indices and the weights of both neighbours along one axis."""

    def clamped(places: Tensor) -> Tensor:
        positive = parts.add(Comparison("Greater"), places, 0.0)  # which NaN is not
        return parts.binary(
            "Minimum", parts.add(Select(), positive, places, 0.0), parts.scalar(as_real(extent - 1))
        )

    span = extent - 1 if operation.align_corners else extent
    places = parts.binary("Mul", parts.binary("Add", shares, 1.0), parts.scalar(as_real(span) / 2))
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
    images, terms = parts.reshape(parts.add(Range(0, batch)), (batch, 1)), []
    for corner in itertools.product(*axes):
        rows = images
        for (indices, _), extent in zip(corner, extents, strict=True):
            rows = parts.binary(
                "Add", parts.binary("Mul", rows, parts.scalar(extent, DataType.Signed32)), indices
            )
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
        shape = new, *[1] * (len(x.info.dims) - 1 - axis)
        terms = [
            parts.binary("Mul", parts.add(Gather(axis), x, indices), parts.reshape(weights, shape))
            for indices, weights in _taps(parts, operation, x.info.dims[axis], new, scale)
        ]
        x = _total(parts, terms)
    return x


def _taps(parts: Parts, operation: Resample, old: int, new: int, scale: float) -> list[list[Tensor]]:
    """For each tap, the index and the weight that it has in each output."""
    if is_symbolic((old, new, scale)):
        taps = ResampleTaps(operation, old, new, scale)
        infos = [
            TensorInfo(shape, *element)
            for shape, element in zip(taps.shapes(), taps.elements(()), strict=True)
        ]
        tables = parts.add_all(taps, (), infos)
    else:
        indices, weights = operation.taps(operation.places(old, new, scale), old, scale)
        tables = [
            parts.network.constant(x.T.astype(dtype)) for x, dtype in ((indices, "i4"), (weights, "f4"))
        ]
    return [
        [parts.reshape(parts.take(x, 0, tap, 1), (new,)) for x in tables]
        for tap in range(tables[0].info.dims[0])
    ]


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
