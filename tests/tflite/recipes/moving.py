"""Operators that reshape, cut, join and pad."""

import numpy as np

from tests.tflite.recipes.drawing import (
    INT32_MAX,
    INT32_MIN,
    NUMBERS,
    axis_in,
    between,
    broadcasting_to,
    extent,
    flip,
    movable,
    moved,
    parameter,
    pick,
    rarely,
    recipe,
    shape,
    twin,
)
from tests.tflite.writer import options


def _move(g, rng, name, dims, *parameters, table=None):
    x = movable(g, rng, dims)
    return g.output(g.operator(name, [x, *parameters], moved(g, rng, x), table))


@recipe("option", "tensor")
def reshape(g, rng, form):
    dims = shape(rng)
    target = rng.permutation([n for n in dims if n != 1] + [1] * between(rng, 0, 1)).astype(int).tolist()
    if target and flip(rng):
        target[axis_in(rng, len(target))] = -1
    if form == "option":
        return _move(g, rng, "RESHAPE", dims, table=options("Reshape", newShape=target or pick(rng, [], [0])))
    return _move(g, rng, "RESHAPE", dims, parameter(g, rng, target))


@recipe()
def reshape_by_shape_arithmetic(g, rng):
    dims = between(rng, 1, 5, between(rng, 2, 4))
    x = movable(g, rng, dims)
    extents = g.operator("SHAPE", [x], g.tensor([len(dims)], np.int32), options("Shape", outType=2))
    table = options("StridedSlice", shrinkAxisMask=1)
    first = g.operator("STRIDED_SLICE", [extents, [0], [1], [1]], g.tensor((), np.int32), table)
    target = g.operator(
        "PACK", [np.int32(-1), first], g.tensor([2], np.int32), options("Pack", valuesCount=2)
    )
    return g.output(g.operator("RESHAPE", [x, target]))


@recipe("SHAPE", "RANK")
def describe(g, rng, name):
    y = g.tensor((), pick(rng, np.int32, np.int64) if name == "SHAPE" else np.int32)
    table = options("Shape", outType=g[y].type) if name == "SHAPE" else None
    return g.output(g.operator(name, [movable(g, rng, shape(rng))], y, table))


@recipe()
def expand_dims(g, rng):
    dims = shape(rng)
    axis = axis_in(rng, len(dims) + 1)
    return _move(g, rng, "EXPAND_DIMS", dims, parameter(g, rng, pick(rng, axis, [axis]), np.int64))


@recipe()
def squeeze(g, rng):
    dims = [pick(rng, 1, n) for n in shape(rng)]
    ones = [axis for axis in range(-len(dims), len(dims)) if dims[axis] == 1 and flip(rng)]
    return _move(g, rng, "SQUEEZE", dims, table=options("Squeeze", squeezeDims=ones))


@recipe()
def transpose(g, rng):
    dims = shape(rng, 1, 6)
    order = [axis - len(dims) * rarely(rng, 4) for axis in rng.permutation(len(dims))]
    return _move(g, rng, "TRANSPOSE", dims, parameter(g, rng, order))


@recipe()
def reverse(g, rng):
    dims = shape(rng, 1)
    first = between(rng, 0, len(dims) - 1)
    axes = rng.permutation(range(first, between(rng, first, len(dims))))
    return _move(g, rng, "REVERSE_V2", dims, parameter(g, rng, [a - len(dims) * flip(rng) for a in axes]))


@recipe()
def tile(g, rng):
    dims = shape(rng, 0, 4)
    multiples = [0 if rarely(rng, 12) else between(rng, 1, 3) for _ in dims]
    return _move(g, rng, "TILE", dims, parameter(g, rng, multiples, np.int64))


@recipe()
def broadcast_to(g, rng):
    target = shape(rng, 0, 6)
    return _move(g, rng, "BROADCAST_TO", broadcasting_to(rng, target), parameter(g, rng, target, np.int64))


@recipe()
def broadcast_args(g, rng):
    dims, dtype = shape(rng), pick(rng, np.int32, np.int64)
    inputs = [pick(rng, g.fed, g.constant)(np.array(broadcasting_to(rng, dims), dtype)) for _ in range(2)]
    return g.output(g.operator("BROADCAST_ARGS", inputs, g.tensor((), dtype)))


@recipe()
def fill(g, rng):
    x = movable(g, rng, [])
    return g.output(g.operator("FILL", [parameter(g, rng, shape(rng), np.int64), x], moved(g, rng, x)))


@recipe()
def concatenation(g, rng):
    dims = shape(rng, 0 if rarely(rng) else 1)
    x, axis = movable(g, rng, dims), axis_in(rng, len(dims))
    others = [
        twin(g, rng, x, [pick(rng, 0, 1, 3) if i == axis % len(dims) else n for i, n in enumerate(dims)])
        for _ in range(between(rng, 0, 3))
    ]
    g.model.steps = int(g[x].type == 3)  # uint8 parts are rescaled
    table = options("Concatenation", axis=axis)
    return g.output(g.operator("CONCATENATION", [x, *others], moved(g, rng, x), table))


@recipe()
def pack(g, rng):
    dims, count = shape(rng, 0, 4), between(rng, 1, 3)
    x, table = movable(g, rng, dims), options("Pack", valuesCount=count, axis=axis_in(rng, len(dims) + 1))
    inputs = [x, *[twin(g, rng, x) for _ in range(count - 1)]]
    return g.output(g.operator("PACK", inputs, moved(g, rng, x), table))


@recipe("SPLIT", "SPLIT_V", "UNPACK")
def split(g, rng, name):
    dims, count = shape(rng, 1, 4), between(rng, 1, 3)
    axis, sizes = axis_in(rng, len(dims)), between(rng, 0, 3, count)
    dims[axis] = {"SPLIT": count * extent(rng), "SPLIT_V": sum(sizes), "UNPACK": count}[name]
    x = movable(g, rng, dims)
    if name == "SPLIT":
        inputs, table = [parameter(g, rng, pick(rng, axis, [axis])), x], options("Split", numSplits=count)
    elif name == "SPLIT_V":
        if flip(rng):
            sizes[axis_in(rng, count)] = -1
        inputs = [x, parameter(g, rng, sizes, np.int64), parameter(g, rng, axis)]
        table = options("SplitV", numSplits=count)
    else:
        inputs, table = [x], options("Unpack", num=count, axis=axis)
    return g.output(*g.operator(name, inputs, [moved(g, rng, x) for _ in range(count)], table))


@recipe()
def slice_(g, rng):
    dims, dtype = shape(rng), pick(rng, np.int32, np.int64)
    begin = [between(rng, 0, n if rarely(rng) else max(n - 1, 0)) for n in dims]
    size = [pick(rng, -1, between(rng, 0, n - first)) for n, first in zip(dims, begin, strict=True)]
    bounds = [pick(rng, g.constant, g.constant, g.fed)(np.array(x, dtype)) for x in (begin, size)]
    return _move(g, rng, "SLICE", dims, *bounds)


def _mask(rng, count, one_in):
    return sum(rarely(rng, one_in) << i for i in range(count))


@recipe()
def strided_slice(g, rng):
    dims = shape(rng, 0, 4)
    count = between(rng, min(len(dims), 1), len(dims))
    masks = {key: _mask(rng, count, 4) for key in ("beginMask", "endMask", "shrinkAxisMask")}
    masks["shrinkAxisMask"] *= all(dims)
    masks["newAxisMask"] = _mask(rng, count, 8)
    masks["ellipsisMask"] = rarely(rng, 4) << between(rng, 0, max(count - 1, 0)) if count else 0

    def bound():
        return pick(rng, INT32_MAX, INT32_MIN, 9, -9) if rarely(rng) else between(rng, -5, 5)

    begin, end, strides = [], [], []
    for i in range(count):
        # Past the end or backwards, LiteRT leaves the result of a single index unset.
        single = masks["shrinkAxisMask"] >> i & 1
        begin.append(between(rng, -7, max(min(dims) - 1, 0)) if single else bound())
        end.append(bound())
        strides.append(pick(rng, 1, 2) if single else pick(rng, 1, 1, 2, 7, -1, -1, -2))
    bounds = [parameter(g, rng, numbers) for numbers in (begin, end, strides)]
    return _move(g, rng, "STRIDED_SLICE", dims, *bounds, table=options("StridedSlice", **masks))


@recipe()
def strided_slice_by_offset(g, rng):
    """The end is a length. Where the slice would leave the axis, LiteRT leaves part of the result unset."""
    dims, begin, lengths, strides = between(rng, 1, 6, between(rng, 1, 3)), [], [], []
    masks = {key: _mask(rng, len(dims), 5) for key in ("beginMask", "endMask", "shrinkAxisMask")}
    for i, n in enumerate(dims):
        stride = 1 if masks["shrinkAxisMask"] >> i & 1 else pick(rng, 1, 1, 2, -1, -2)
        edge = 0 if stride > 0 else n - 1
        written = pick(rng, between(rng, -n, n - 1), -9 if stride > 0 else 9)
        first = edge if masks["beginMask"] >> i & 1 or abs(written) == 9 else written % n
        room = n - first if stride > 0 else first + 1
        if masks["endMask"] >> i & 1:
            length = room
        else:
            length = between(rng, 0, room) if stride > 0 else between(rng, 0, first)
        begin.append(written)
        lengths.append(length * np.sign(stride))
        strides.append(stride)
    bounds = [parameter(g, rng, begin), g.constant(np.array(lengths, np.int32)), parameter(g, rng, strides)]
    return _move(g, rng, "STRIDED_SLICE", dims, *bounds, table=options("StridedSlice", offset=True, **masks))


@recipe("PAD", "PADV2", "MIRROR_PAD")
def pad(g, rng, name):
    dims, mode = shape(rng), pick(rng, 0, 1)
    x = movable(g, rng, dims)
    most = [max(n - 1 + mode, 0) if name == "MIRROR_PAD" else 3 for n in dims]
    pairs = np.reshape([between(rng, 0, min(n, 3), 2) for n in most], (-1, 2))
    inputs = [x, parameter(g, rng, pairs, np.int64)]
    if name == "PADV2":
        inputs.append(twin(g, rng, x, pick(rng, [], [1])))
    table = options("MirrorPad", mode=mode) if name == "MIRROR_PAD" else None
    return g.output(g.operator(name, inputs, moved(g, rng, x), table))


@recipe("SPACE_TO_DEPTH", "DEPTH_TO_SPACE")
def space_and_depth(g, rng, name):
    block = between(rng, 1, 3)
    factors = [1, block, block, 1] if name == "SPACE_TO_DEPTH" else [1, 1, 1, block * block]
    dims = [extent(rng) * factor for factor in factors]
    return _move(g, rng, name, dims, table=options(name.title().replace("_", ""), blockSize=block))


@recipe("SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND")
def space_and_batch(g, rng, name):
    dims = shape(rng, 3, 4)
    block = between(rng, 1, 3, len(dims) - 2)
    borders = [between(rng, 0, 3, 2) for _ in block]
    if name == "SPACE_TO_BATCH_ND":
        for pair, n, b in zip(borders, dims[1:], block, strict=False):
            pair[1] += -(n + sum(pair)) % b
    else:
        dims[0] *= int(np.prod(block))
        borders = [
            [min(c, n * b // 2) for c in pair] for pair, n, b in zip(borders, dims[1:], block, strict=False)
        ]
    x = movable(g, rng, dims, *NUMBERS)
    inputs = [x, parameter(g, rng, block), parameter(g, rng, borders)]
    return g.output(g.operator(name, inputs, moved(g, rng, x)))
