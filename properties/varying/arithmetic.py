"""Recipes for layers whose parameters the network computes from its own shapes."""

import numpy as np

from armjit.layers import (
    arithmetic,
    conversion,
    counting,
    gathering,
    reduction,
    repeating,
    reshaping,
    resize,
    searching,
    slicing,
)
from armjit.tensors import DataType, TensorInfo
from armjit.testing.sketch import UnfitError, require_small


class Numbers:
    """Adds layers to a sketch. A number is an int, or a Signed32 tensor of one element."""

    def __init__(self, sketch):
        self.s = sketch

    def tensor(self, n):
        return self.s.constant(TensorInfo((1,), DataType.Signed32), [n]) if isinstance(n, int) else n

    def extent(self, x, axis):
        shape = self.s.add(reshaping.Shape(), x).outputs[0]
        return self.s.add(gathering.Gather(), shape, self.tensor(axis)).outputs[0]

    def extents(self, x):
        return [self.extent(x, axis) for axis in range(x.info.rank)]

    def apply(self, function, a, b):
        return self.s.add(arithmetic.ElementwiseBinary(function), self.tensor(a), self.tensor(b)).outputs[0]

    def joined(self, numbers, shape=(-1,)):
        row = self.s.add(slicing.Concat(), *map(self.tensor, numbers)).outputs[0]
        return self.s.add(reshaping.Reshape(shape), row).outputs[0]

    def cast(self, x, data_type):
        return self.s.add(conversion.Cast(), x, element=(data_type, None)).outputs[0]

    def varied(self, n):
        """About as large as `n`."""
        s = self.s
        if s.one_in(4):
            factor = s.constant(TensorInfo((), DataType.Float32), s.pick(0.5, 0.7, 1.5))
            scaled = s.add(arithmetic.Multiplication(), self.cast(n, DataType.Float32), factor).outputs[0]
            return self.cast(scaled, DataType.Signed32)
        function = s.pick("FloorDiv", "Div", "Sub", "Add", "Minimum", "Maximum", "FloorMod", "TruncMod")
        n = self.apply(function, n, s.pick(2, 1, 3, 8))
        return self.varied(n) if s.one_in(4) else n

    def add(self, operation, *inputs, **late):
        layer = self.s.network.add_layer(
            operation, inputs, name=f"{operation.type}_{len(self.s.values)}", late=late
        )
        if any(x.info.quantization and x.info.quantization.per_axis for x in inputs):
            raise UnfitError
        self.s.compute(layer)
        for tensor in layer.outputs:
            require_small(self.s.values[tensor].shape)
            tensor.info = tensor.info.with_shape(self.s.values[tensor].shape)
        return layer


def _reshape(s, n, x):
    dims, axis = n.extents(x), s.choose(x.info.rank)
    form = s.pick("merge", "split", "swap", "keep")
    if form == "merge" and axis:
        dims[axis - 1 : axis + 1] = [n.apply("Mul", dims[axis - 1], dims[axis])]
    elif form == "split" and x.info.rank < 5:
        parts = s.divisor(x.info.dims[axis])
        dims[axis : axis + 1] = [parts, n.apply("Div", dims[axis], parts)][:: s.pick(1, -1)]
    elif form == "swap":
        dims[0], dims[axis] = dims[axis], dims[0]
    if s.one_in(2):
        dims[s.choose(len(dims))] = -1
    return n.add(reshaping.Reshape(zero_keeps=s.one_in(3)), x, target=n.joined(dims))


def _slice(s, n, x):
    axis = s.choose(x.info.rank)
    extent = n.extent(x, axis)
    ends = [0, 1, -1, -3, 2**31 - 1, n.varied(extent), n.varied(extent), n.apply("Sub", 1, n.varied(extent))]
    operation = slicing.StridedSlice(stride=(s.pick(1, 1, 2, -1, -3),), axes=(axis,))
    return n.add(operation, x, begin=n.joined([s.pick(*ends)]), end=n.joined([s.pick(*ends[2:])]))


def _pad(s, n, x):
    axis, multiple = s.choose(x.info.rank), s.pick(2, 4, 7)
    missing = n.apply("FloorMod", n.apply("Sub", 0, n.extent(x, axis)), multiple)
    operation = slicing.Pad(mode=s.pick("Constant", *slicing.PAD_MODES), axes=(axis,))
    return n.add(operation, x, padding=n.joined([s.pick(0, 1, -1), missing][:: s.pick(1, -1)], (1, 2)))


def _resize(s, n, x):
    if x.info.rank != 4:
        raise UnfitError
    other, axes = (
        s.pick(*(t for t in s.flowing() if t.info.rank == 4)),
        (2, 3) if s.channels_first else (1, 2),
    )
    size = [n.varied(n.extent(other, axis)) if s.one_in(2) else n.extent(other, axis) for axis in axes]
    operation = resize.Resize(
        method=s.pick("NearestNeighbor", "Bilinear"),
        coordinates=s.pick(*resize.COORDINATES),
        rounding=s.pick(*resize.ROUNDINGS),
        layout=s.layout(4),
        arithmetic=s.pick(*resize.ARITHMETICS),
    )
    return n.add(operation, x, size=n.joined(size))


def _broadcast_back(s, n, x):
    largest = s.add(reduction.Reduce(s.axes(x.info.rank), True, "Max"), x).outputs[0]
    return n.add(reshaping.BroadcastTo(), largest, target=n.joined(n.extents(x)))


def _tile(s, n, x):
    multiples = [1] * x.info.rank
    multiples[s.choose(x.info.rank)] = n.apply("FloorMod", n.extent(x, s.choose(x.info.rank)), 4)
    return n.add(repeating.Tile(), x, multiples=n.joined(multiples))


def _gather_range(s, n, x):
    axis = s.choose(x.info.rank)
    limit = n.joined([n.extent(x, axis)], ())
    positions = n.add(counting.Range(s.choose(2), delta=s.pick(1, 2, 3)), limit=limit).outputs[0]
    return s.add(gathering.Gather(axis), x, positions)


def _scale_by_extent(s, n, x):
    if x.info.quantization or x.info.dtype == np.bool_:
        raise UnfitError
    factor = n.cast(n.varied(n.extent(x, s.choose(x.info.rank))), x.info.data_type)
    return s.add(arithmetic.ElementwiseBinary(s.pick("Mul", "Add")), x, factor)


def add_selection(s, x):
    """As many slices of `x` as a mask has true elements, so that an extent comes from the data."""
    if not (x.info.rank and x.info.size):
        raise UnfitError
    n, axis = Numbers(s), s.choose(x.info.rank)
    mask = s.input(TensorInfo((x.info.dims[axis] + 2,), DataType.Boolean))
    places = n.cast(n.add(searching.NonZero(), mask).outputs[0], DataType.Signed32)
    places = n.apply("FloorMod", s.add(reshaping.Reshape((-1,)), places).outputs[0], n.extent(x, axis))
    return s.add(gathering.Gather(axis), x, places)


def add_shape_arithmetic(sketch, x):
    if not x.info.rank:
        raise UnfitError
    recipes = _reshape, _reshape, _slice, _slice, _pad, _resize, _broadcast_back, _tile, _gather_range
    return sketch.pick(*recipes, _scale_by_extent)(sketch, Numbers(sketch), x)
