"""Recipes for layers that only move elements."""

import math

from armjit.graph import Layer, Tensor
from armjit.layers import gathering, reshaping, slicing
from armjit.tensors import Array, DataType, TensorInfo
from armjit.testing.recipes.table import WITH_AXES, recipe
from armjit.testing.sketch import Sketch, UnfitError, kind_of


@recipe("Reshape", weight=5)
def _reshape(s: Sketch, x: Tensor) -> Layer:
    dims = list(x.info.dims)
    if len(dims) > 1 and s.one_in(2):
        # Merging or splitting neighbouring axes can be a view even of strided data.
        axis = s.choose(len(dims) - 1)
        dims[axis : axis + 2] = [dims[axis] * dims[axis + 1]]
    elif x.info.size:
        left, dims = x.info.size, []
        for _ in range(s.pick(1, 0, 2, 3, 3, 3, 4)):
            dims.append(s.pick(*(n for n in range(1, 65) if left % n == 0)))
            left //= dims[-1]
        dims.append(s.pick(left, -1))
    return s.add(reshaping.Reshape(tuple(dims)), x)


@recipe("ExpandDims", ranks=range(5), weight=2)
def _expand_dims(s: Sketch, x: Tensor) -> Layer:
    return s.add(reshaping.ExpandDims((s.axis(len(x.info.dims) + 1),)), x)


@recipe("Squeeze")
def _squeeze(s: Sketch, x: Tensor) -> Layer:
    ones = tuple(axis for axis, n in enumerate(x.info.dims) if n == 1)
    return s.add(reshaping.Squeeze(s.pick(None, ones[:1], ones[-1:])), x)


def _order(s: Sketch, x: Tensor) -> tuple[int, ...]:
    if len(x.info.dims) == 4 and s.one_in(2):
        s.channels_first = not s.channels_first  # later layers follow the channels
        return (0, 3, 1, 2) if s.channels_first else (0, 2, 3, 1)
    return s.shuffled(len(x.info.dims))


@recipe("Transpose", weight=5)
def _transpose(s: Sketch, x: Tensor) -> Layer:
    return s.add(reshaping.Transpose(_order(s, x)), x)


@recipe("Permute")
def _permute(s: Sketch, x: Tensor) -> Layer:
    return s.add(reshaping.Permute(s.shuffled(len(x.info.dims))), x)


@recipe("BroadcastTo", ranks=range(5))
def _broadcast_to(s: Sketch, x: Tensor) -> Layer:
    target = [s.pick(2, 1, 5, 17) if n == 1 else s.pick(n, 1) for n in x.info.dims]
    return s.add(reshaping.BroadcastTo((*s.pick((), (3,)), *target)), x)


@recipe("Shape", weight=0)
def _shape(s: Sketch, x: Tensor) -> Layer:
    return s.add(reshaping.Shape(), x)


@recipe("Rank", weight=0)
def _rank(s: Sketch, x: Tensor) -> Layer:
    return s.add(reshaping.Rank(), x)


@recipe("Slice", weight=2)
def _slice(s: Sketch, x: Tensor) -> Layer:
    begin = tuple(s.choose(n) if n and s.one_in(2) else 0 for n in x.info.dims)
    rests = [n - first for n, first in zip(x.info.dims, begin, strict=True)]
    return s.add(slicing.Slice(begin, tuple(s.between(1, n) if n and s.one_in(2) else -1 for n in rests)), x)


@recipe("StridedSlice", ranks=WITH_AXES, weight=2)
def _strided_slice(s: Sketch, x: Tensor) -> Layer:
    entries = []
    for n in x.info.dims[: s.between(1, len(x.info.dims))]:
        low, high, stride = s.choose(n // 3 + 1), n - s.choose(n // 3 + 1), s.pick(1, 1, 2, 3, -1, -2)
        entries.append((low, high, stride) if stride > 0 else (high - 1, low - n - 1, stride))
    begin, end, strides = zip(*entries, strict=True)
    masks = ("begin_mask", "end_mask", "shrink_axis_mask", "new_axis_mask")
    bits = {mask: 1 << s.choose(len(entries)) for mask in masks if s.one_in(5)}
    return s.add(slicing.StridedSlice(begin, end, strides, None, **bits), x)


@recipe("Splitter", ranks=WITH_AXES, weight=4)
def _splitter(s: Sketch, x: Tensor) -> Layer:
    axis, count = s.axis(len(x.info.dims)), s.pick(2, 2, 3)
    left = x.info.dims[axis]
    if left % count == 0 and not s.one_in(3):
        return s.add(slicing.Splitter(count, axis), x)
    sizes = []
    for _ in range(count - 1):
        sizes.append(s.between(1, left - 1) if left > 1 else 0)
        left -= sizes[-1]
    return s.add(slicing.Splitter(count, axis, (*sizes, left)), x)


@recipe("ReverseV2", ranks=WITH_AXES)
def _reverse(s: Sketch, x: Tensor) -> Layer:
    return s.add(slicing.ReverseV2(s.axes(len(x.info.dims))), x)


@recipe("Concat", ranks=WITH_AXES, weight=6)
def _concat(s: Sketch, x: Tensor) -> Layer:
    dims, data_type, parts = x.info.dims, x.info.data_type, [x]
    axis = s.axis(len(dims)) if s.one_in(2) else 1 if s.channels_first and len(dims) > 2 else -1

    def with_extent(shape: tuple[int, ...], extent: int) -> tuple[int, ...]:
        return tuple(extent if i == axis % len(dims) else n for i, n in enumerate(shape))

    earlier = [t for t in s.flowing() if t is not x and t.info.data_type is data_type]
    earlier = [
        t for t in earlier if t.info.rank == len(dims) and with_extent(t.info.dims, 0) == with_extent(dims, 0)
    ]
    for _ in range(s.pick(1, 1, 1, 2, 3, 0)):
        if earlier and not s.one_in(5):
            part = s.pick(*earlier)
        else:
            shape = with_extent(dims, s.pick(dims[axis], 1, 3, 8, 17, 0))
            info = s.info(shape, data_type)
            if x.info.quantization and not x.info.quantization.per_axis and not s.one_in(3):
                info = x.info.with_shape(shape)
            part = s.pick(s.input, s.input, s.constant)(info)
        parts.insert(s.choose(len(parts) + 1), part)
    return s.add(slicing.Concat(axis), *parts)


@recipe("Pad", ranks=WITH_AXES, weight=4)
def _pad(s: Sketch, x: Tensor) -> Layer:
    dims = x.info.dims
    if len(dims) == 4 and s.one_in(2):
        # The form that an optimizer folds into a window.
        padding = tuple((s.choose(3), s.choose(3)) for _ in range(2))
        return s.add(slicing.Pad(padding, axes=(2, 3) if s.channels_first else (1, 2)), x)
    padding = tuple(
        (s.pick(0, 0, 1, 2, 5, -1), s.pick(0, 0, 1, 3, -1)) if n > 2 else (0, s.choose(2)) for n in dims
    )
    value = s.pick(0, 1, -2.5) if kind_of(x.info.data_type) in "fq" else s.pick(0, 1)
    return s.add(slicing.Pad(padding, value, s.pick("Constant", *slicing.PAD_MODES)), x)


def indices(s: Sketch, values: Array) -> Tensor:
    info = TensorInfo(values.shape, s.pick(DataType.Signed32, DataType.Signed64))
    return s.pick(s.constant, s.input)(info, values.astype(info.dtype))


@recipe("Gather", ranks=WITH_AXES, weight=2)
def _gather(s: Sketch, x: Tensor) -> Layer:
    dims = x.info.dims
    axis = s.axis(len(dims))
    if not dims[axis]:
        raise UnfitError
    shared = s.between(0, axis % len(dims)) if s.one_in(5) else 0
    shape = (*dims[:shared], *s.pick((1,), (), (5,), (19,), (2, 3)))
    chosen = s.random.integers(-dims[axis] * s.choose(2), dims[axis], shape)
    return s.add(gathering.Gather(axis, shared), x, indices(s, chosen))


@recipe("GatherNd", ranks=WITH_AXES)
def _gather_nd(s: Sketch, x: Tensor) -> Layer:
    dims = x.info.dims
    shared = s.choose(len(dims)) if s.one_in(4) else 0
    extents = dims[shared : s.between(shared + 1, len(dims))]
    if not math.prod(extents):
        raise UnfitError
    shape = (*dims[:shared], *s.pick((1,), (), (7,), (2, 3)), len(extents))
    return s.add(gathering.GatherNd(shared), x, indices(s, s.random.integers(0, extents, shape)))
