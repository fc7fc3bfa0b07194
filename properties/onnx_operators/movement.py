"""Recipes for operators that reshape, cut, join, pad, index and search."""

import math

import numpy as np

from properties.onnx_operators.drawing import recipe

_FAR = [2**63 - 1, -(2**63), 2**31 - 1, -(2**31), 2**63 - 2, 1 - 2**63]
_REDUCTIONS = ("none", "add", "mul", "max", "min")


def _indices(d, shape, extent, dtype=np.int64):
    return d.integers(shape, -extent, extent - 1, dtype)


@recipe("Reshape")
def reshape(d):
    x = d.data()
    target = d.pick(list(x.shape), d.shuffled(x.shape), [x.size], [*x.shape[:1], math.prod(x.shape[1:])])
    if d.one_in(3):
        target.insert(d.between(0, len(target)), 1)
    target = [0 if (n,) == x.shape[i : i + 1] and d.one_in(3) else n for i, n in enumerate(target)]
    if target and d.one_in(2):
        target[d.between(0, len(target) - 1)] = -1
    d.node(x, target, allowzero=d.flag())


@recipe("Flatten")
def flatten(d):
    x = d.data()
    d.node(x, axis=d.maybe(d.between(-x.ndim, x.ndim)))


@recipe("Squeeze")
def squeeze(d):
    shape = d.shape()
    axes = d.axes(len(shape))
    for axis in axes:
        shape[axis] = 1
    d.node(d.values(shape, d.dtype()), axes=d.pick(axes, axes, None, axes + axes[:1]))


@recipe("Unsqueeze")
def unsqueeze(d):
    rank = d.between(0, 5)
    axes = d.axes(rank)
    x = d.data(rank - len(axes), rank - len(axes))
    d.node(x, axes=axes[0] if len(axes) == 1 and d.opset >= 13 and d.one_in(3) else axes)


@recipe("Transpose")
def transpose(d):
    x = d.data(0, 5)
    d.node(x, perm=d.maybe(d.shuffled(range(x.ndim))))


@recipe("Expand")
def expand(d):
    shape = d.shape()
    d.node(d.values(d.narrowed(shape), d.dtype()), d.narrowed(shape))


@recipe("Tile")
def tile(d):
    x = d.data()
    d.node(x, [d.pick(1, 2, 3, 1, 0) for _ in x.shape])


@recipe("DepthToSpace SpaceToDepth")
def blocks(d):
    size, shape = d.between(1, 3), d.shape(4, 4)
    factors = (1, size * size, 1, 1) if d.operator == "DepthToSpace" else (1, 1, size, size)
    d.node(d.values(np.multiply(shape, factors), d.dtype()), blocksize=size, mode=d.maybe("CRD", "DCR"))


@recipe("Concat")
def concat(d):
    shape, dtype, parts = d.shape(1), d.dtype(), []
    axis = d.axis(len(shape))
    for _ in range(d.between(1, 4)):
        own, empty = list(shape), d.one_in(5)
        if empty:
            own = d.shape(len(shape), len(shape))
        own[axis] = d.extent()
        if empty:
            own[d.pick(axis, axis, d.axis(len(shape)))] = 0
        parts.append(d.values(own, dtype))
    d.node(*parts, axis=axis)


@recipe("Split")
def split(d):
    shape, count = d.shape(1), d.between(1, 4)
    axis, sizes = d.maybe(d.axis(len(shape))), d.maybe(d.several(count, 0, 3))
    shape[axis or 0] = sum(sizes) if sizes else d.pick(count * d.extent(), d.between(0, 9))
    x = d.values(shape, d.dtype())
    d.node(x, axis=axis, split=sizes, num_outputs=None if sizes else count, outputs=count)


@recipe("Slice")
def slice_out(d):
    x, dtype = d.data(1), d.pick(np.int64, np.int64, np.int32)
    axes = d.maybe(d.axes(x.ndim))
    count, bounds = d.between(1, x.ndim) if axes is None else len(axes), np.iinfo(dtype)

    def vector(values):
        return (
            None if values is None else np.array([min(max(n, bounds.min), bounds.max) for n in values], dtype)
        )

    starts, ends = (
        [d.pick(*_FAR) if d.one_in(4) else d.between(-9, 9) for _ in range(count)] for _ in range(2)
    )
    steps = [d.pick(-1, 1, 2, -2, -3, 7, -1, d.pick(*_FAR)) for _ in range(count)]
    d.node(
        x,
        starts=vector(starts),
        ends=vector(ends),
        axes=vector(axes),
        steps=vector(d.pick(steps, steps, None)),
    )


@recipe("Pad")
def pad(d):
    x = d.data(1)
    axes = d.maybe(d.axes(x.ndim)) if d.opset >= 18 else None
    pads = [
        d.pick(0, 1, 0, 2, 0, -1, 3, -2, 6, -5) for _ in range(2 * (x.ndim if axes is None else len(axes)))
    ]
    value = d.maybe(d.values(d.pick((), (1,)) if d.opset >= 11 else (), x.dtype, extreme=d.opset >= 11))
    mode = d.pick(None, "constant", "reflect", "edge", "wrap")
    d.node(x, pads=pads, value=value, constant_value=value, axes=axes, mode=mode)


@recipe("CenterCropPad")
def centre_crop(d):
    x = d.data(1)
    axes = d.maybe(d.axes(x.ndim, 1))
    d.node(x, [d.extent() for _ in axes or x.shape], axes=axes)


@recipe("Trilu")
def trilu(d):
    d.node(d.data(2, extreme=True), d.maybe(d.between(-6, 6), [1], 2**40, -(2**40)), upper=d.flag())


@recipe("Gather")
def gather(d):
    x = d.data(1)
    axis = d.maybe(d.axis(x.ndim))
    d.node(x, _indices(d, d.shape(0, 2), x.shape[axis or 0], d.dtype(1)), axis=axis)


@recipe("GatherElements Scatter ScatterElements")
def elements(d):
    x = d.data(1)
    axis = d.maybe(d.axis(x.ndim))
    shape = [d.pick(n, d.between(0, n)) for n in x.shape]
    shape[axis or 0] = d.extent()
    indices = _indices(d, shape, x.shape[axis or 0], d.dtype(1))
    d.node(x, indices, updates=d.values(shape, x.dtype), axis=axis, reduction=d.maybe(*_REDUCTIONS))


@recipe("GatherND ScatterND")
def by_positions(d):
    x = d.data(1)
    shared = d.between(0, x.ndim - 1) if d.operator == "GatherND" and d.opset >= 12 else 0
    depth, shape = d.between(d.pick(1, 1, 0), x.ndim - shared), [*x.shape[:shared], *d.shape(0, 2)]
    indices = np.zeros((*shape, depth), np.int64)
    for i in range(depth):
        indices[..., i] = _indices(d, shape, x.shape[shared + i])
    updates = d.values([*shape, *x.shape[depth:]], x.dtype)
    d.node(x, indices, updates=updates, batch_dims=shared or None, reduction=d.maybe(*_REDUCTIONS))


@recipe("TensorScatter")
def tensor_scatter(d):
    cache, mode = d.data(2), d.maybe("circular", "linear")
    axis, shape = d.between(1, cache.ndim - 1), list(cache.shape)
    shape[axis] = d.between(0, shape[axis])
    last = 9 if mode == "circular" else cache.shape[axis] - shape[axis]
    starts = d.maybe(d.integers(shape[:1], 0, last))
    d.node(cache, d.values(shape, cache.dtype), starts, axis=d.pick(axis, axis - cache.ndim), mode=mode)


@recipe("ReverseSequence")
def reverse_sequence(d):
    x, batch = d.data(2), d.between(0, 1)
    d.node(x, d.integers([x.shape[batch]], 0, x.shape[1 - batch]), batch_axis=batch, time_axis=1 - batch)


@recipe("Compress")
def compress(d):
    x = d.data(1)
    axis = d.maybe(d.axis(x.ndim))
    extent = x.size if axis is None else x.shape[axis]
    d.node(x, d.values([d.pick(extent, d.between(0, extent + 2))], np.bool_), axis=axis)


@recipe("NonZero")
def non_zero(d):
    d.node(d.data(extreme=True))


@recipe("TopK")
def top_k(d):
    x = d.data(1)
    axis = d.maybe(d.axis(x.ndim))
    k = d.between(0, x.shape[-1 if axis is None else axis])
    d.node(x, k=k, K=[k], axis=axis, largest=d.flag(), sorted=d.maybe(1), outputs=2)


@recipe("Unique")
def unique(d):
    x = d.integers(d.shape(0, 3), -1, 1).astype(d.dtype())
    d.node(x, axis=d.maybe(d.axis(x.ndim)), sorted=d.flag(), outputs=d.pick(4, 1, 2))


@recipe("NonMaxSuppression")
def suppression(d):
    images, classes, count = d.shape(3, 3)
    boxes, scores = d.values([images, count, 4]), d.values([images, classes, count])
    limits = d.pick([3], 100, None, [0], [-1], 1), d.maybe([0.5], 0.0, 1.0, 0.25), d.maybe([0.0], -1.0, 0.5)
    d.node(boxes, scores, *limits, center_point_box=d.flag())
