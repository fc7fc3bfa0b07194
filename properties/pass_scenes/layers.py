"""Layers that several scenes need, with every parameter drawn unless the scene fixes it."""

import math

import numpy as np

from armjit.layers.activation import ACTIVATIONS, UNARY
from armjit.layers.arithmetic import BINARY
from armjit.layers.convolution import METHODS
from armjit.layers.resize import ARITHMETICS, COORDINATES, ROUNDINGS
from armjit.layers.window import join_layout, split_layout
from armjit.tensors import DataType, inverse

# The functions of floats, from the layers' own tables, so that a new one is a near miss at once.
BINARIES = [name for name in BINARY if not name.startswith(("Bitwise", "Shift"))]
UNARIES = [name for name in UNARY if not name.startswith(("Is", "Logical", "Bitwise", "Real", "Imag"))]
CONVOLUTIONS = ("convolution2d", "depthwise_convolution2d", "transpose_convolution2d", "convolution3d")
CONTRACTIONS = (*CONVOLUTIONS, "fully_connected", "batch_mat_mul")


def activation(s, x, function=None, **keywords):
    real = x.info.data_type.is_float or x.info.quantization
    function = function or s.pick(*(ACTIVATIONS if real else ("ReLu", "BoundedReLu", "Abs", "Square")))
    a, b = s.pick(None, s.dice.uniform(0.3, 2)), s.pick(None, s.dice.uniform(-1, -0.2))
    return s.net.activation(x, function, a, b, **keywords)


def layout_for(s, kind):
    if kind in ("fully_connected", "batch_mat_mul"):
        return s.pick("NC", "NWC", "NHWC")
    return s.pick("NDHWC", "NCDHW") if kind.endswith("3d") else s.pick("NHWC", "NCHW")


def image_shape(s, layout, channels=None, sizes=None):
    sizes = sizes or s.dice.sample(range(3, 8 if len(layout) < 5 else 6), len(layout) - 2)
    return join_layout(s.between(1, 2), sizes, channels or s.pick(1, 2, 3, 4, 6), layout)


def window(s, sizes, most_padding=2):
    """A window's extents, and a stride, a dilation and a padding with which it fits `sizes`."""
    dilation = tuple(s.pick(1, 1, 2, 3) for _ in sizes)
    kernel = tuple(s.between(1, min(3, (n - 1) // d + 1)) for n, d in zip(sizes, dilation, strict=True))
    pairs = tuple((s.between(0, most_padding), s.between(0, most_padding)) for _ in sizes)
    padding = s.pick("Valid", "Same", "SameLower", pairs, pairs)
    return kernel, {
        "stride": tuple(s.pick(1, 1, 2, 3) for _ in sizes),
        "dilation": dilation,
        "padding": padding,
    }


def _convolution_parameters(s, x, kind, layout, kernel, filters, fixed):
    _, sizes, channels = split_layout(x.shape, layout)
    transposed = kind == "transpose_convolution2d"
    drawn_kernel, parameters = window(s, sizes, 1 if transposed else 2)
    parameters |= {"layout": layout, "method": s.pick(*METHODS)}
    parameters["groups"] = s.pick(1, *(n for n in range(1, channels + 1) if channels % n == 0))
    if transposed:
        parameters["output_padding"] = s.between(0, 1), s.between(0, 1)
        parameters["output_size"] = s.pick(None, None, tuple(n + s.between(1, 4) for n in sizes))
    else:
        parameters["allow_empty"] = s.flip()
    parameters |= fixed
    kernel, groups = kernel or drawn_kernel, parameters["groups"]
    if kind == "depthwise_convolution2d":
        return (1, *kernel, channels * s.between(1, 2)), 3, parameters
    filters, depth = filters or groups * s.between(1, 3), channels // groups
    if kind == "convolution3d":
        return (*kernel, depth, filters), 4, parameters
    return join_layout(filters, kernel, depth, layout), 0, parameters


def _product_parameters(s, x, kind, filters, fixed):
    if kind == "fully_connected":
        parameters = {"transpose_weights": s.flip(), "keep_dims": s.flip()} | fixed
        transposed, depth = parameters["transpose_weights"], x.shape[-1]
    else:
        parameters = {"transpose_x": s.flip(), "transpose_y": s.flip()} | fixed
        transposed, depth = parameters["transpose_y"], x.shape[-2 if parameters["transpose_x"] else -1]
    filters = filters or s.between(1, 5)
    return ((filters, depth), 0, parameters) if transposed else ((depth, filters), 1, parameters)


def contraction(s, x, kind, layout, weights=None, bias=None, kernel=None, filters=None, **fixed):
    """`weights(shape, channel_axis)` and `bias(channels)` make those operands, if constants will not do."""
    data_type = x.info.data_type
    if kind in CONVOLUTIONS:
        shape, axis, parameters = _convolution_parameters(s, x, kind, layout, kernel, filters, fixed)
    else:
        shape, axis, parameters = _product_parameters(s, x, kind, filters, fixed)
    stored = DataType.QAsymmS8 if data_type.is_quantized else data_type
    operands = [weights(shape, axis) if weights else s.constant(shape, stored, s.pick(None, axis), 0.1)]
    if kind != "batch_mat_mul" and s.pick(False, True, True):
        plain = DataType.Signed32 if data_type.is_quantized else data_type
        operands.append(bias(shape[axis]) if bias else s.constant((shape[axis],), plain))
    return getattr(s.net, kind)(x, *operands, **s.scales(data_type) | parameters)


def any_contraction(s, data_type, kinds=CONTRACTIONS, **keywords):
    """A contraction of a new input."""
    layout = layout_for(s, kind := s.pick(*kinds))
    return contraction(s, s.input(image_shape(s, layout), data_type), kind, layout, **keywords)


def pool(s, x, layout, **fixed):
    """Unless the scene says otherwise, each of its windows sees some of the image."""
    size, parameters = window(s, split_layout(x.shape, layout)[1])
    pairs = tuple((s.between(0, n - 1), s.between(0, n - 1)) for n in size)
    parameters |= {
        "function": s.pick("Max", "Average", "L2"),
        "size": size,
        "stride": s.pick(None, parameters["stride"], parameters["stride"]),
        "padding": s.pick("Valid", "Same", "SameLower", pairs, pairs),
        "dilation": (1,) * len(size),
        "ceiling": s.flip(),
        "count_padding": s.flip(),
        "overhang": s.flip(),
        "count_overhang": s.flip(),
        "allow_empty": s.flip(),
    }
    return (s.net.pooling2d if len(size) == 2 else s.net.pooling3d)(x, layout=layout, **parameters | fixed)


def resize(s, x, layout, sizes, **fixed):
    """The image at these `sizes`, in any of the ways to ask for that."""
    batch, old, channels = split_layout(x.shape, layout)
    # Part of a pixel more leaves the extent as it is, but not the places that are sampled.
    scales = [1.0 if new == n else (new + s.pick(0.01, 0.5)) / n for new, n in zip(sizes, old, strict=True)]
    key, values, rest = s.pick(("size", sizes, (batch, channels)), ("scales", scales, (1.0, 1.0)))
    axes = [s.axis(layout.index(letter), 4) for letter in "HW"]
    parameters = s.pick(
        {key: values, "layout": layout},
        {key: join_layout(rest[0], values, rest[1], layout)},
        {key: values[::-1], "axes": axes[::-1]},
    )
    parameters |= {"method": s.pick("NearestNeighbor", "Bilinear"), "arithmetic": s.pick(*ARITHMETICS)}
    parameters |= {"coordinates": s.pick(*COORDINATES), "rounding": s.pick(*ROUNDINGS)}
    return s.net.resize(x, **parameters | fixed)


def order(s, rank):
    return tuple(s.shuffled(range(rank)))


def reorder(s, x, axes, kind=None, **keywords):
    """A Permute or a Transpose that is numpy.transpose with these axes."""
    if (kind or s.pick("Permute", "Transpose")) == "Permute":
        return s.net.permute(x, inverse(axes), **keywords)
    reverses = list(axes) == sorted(axes, reverse=True)
    return s.net.transpose(x, None if reverses and s.flip() else axes, **keywords)


def reshape(s, x, **keywords):
    """A Reshape, an ExpandDims or a Squeeze."""
    shape, ones = x.shape, [s.axis(i, len(x.shape)) for i, n in enumerate(x.shape) if n == 1]
    if ones and s.flip():
        return s.net.squeeze(x, s.pick(None, ones, ones[:1]), **keywords)
    if not shape or s.pick(False, False, True):
        return s.net.expand_dims(x, (s.axis(s.between(0, len(shape)), len(shape) + 1),), **keywords)
    target = s.pick(shape[::-1], (-1,), (-1, shape[0]), (1, math.prod(shape), 1), (0, -1), (0, 1, -1))
    return s.net.reshape(x, target, 0 in target or s.flip(), **keywords)


def indices(s, shape, extent):
    values = np.asarray(s.numbers.integers(-extent, extent, shape), s.pick(np.int32, np.int64))
    return s.pick(s.given, s.net.constant)(values)


def late(s, value):
    """A parameter that the network gets as an input."""
    return s.given(np.asarray(value, np.float32 if isinstance(value, float) else np.int32))


def rearranged(s, make):
    """The outputs of a layer that moves or picks each element at most a few times, of `make(shape)`."""
    layout = s.pick("NHWC", "NCHW")
    shape, axis = image_shape(s, layout, 4, s.shuffled((4, 6))), s.between(-3, -1)
    batches = (4, *shape[1:])
    result = s.pick(
        lambda: reshape(s, make(shape)),
        lambda: s.net.reshape(make(shape), target=late(s, (2, -1))),
        lambda: reorder(s, make(shape), order(s, 4)),
        lambda: s.net.channel_shuffle(make(shape), 2, axis),
        lambda: s.pick(s.net.space_to_depth, s.net.depth_to_space)(
            make(shape), 2, s.pick("DCR", "CRD"), layout
        ),
        lambda: s.net.batch_to_space_nd(make(batches), (2, 2), ((0, 1), (2, 0)), layout),
        lambda: s.net.splitter(make(shape), 2, axis, s.pick(None, (1, -1))),
        lambda: resize(s, make(shape), layout, (5, 3), method="NearestNeighbor"),
        lambda: pool(s, make(shape), layout, function="Max"),
    )()
    return result if isinstance(result, list) else [result]


def selected(s, make):
    """The output of a layer that may leave out or repeat any elements of `make(shape)`."""
    shape, axis = s.shape(3), s.between(0, 2)
    return s.pick(
        lambda: s.net.slice(make(shape), (0, 1, 0), (1, -1, 2)),
        lambda: s.net.slice(make(shape), begin=late(s, (0, 1, 0)), size=late(s, (1, -1, 2))),
        lambda: s.net.strided_slice(make(shape), (-1,), (0,), (s.pick(-1, -2),), (axis,)),
        lambda: s.net.reverse_v2(make(shape), (axis,)),
        lambda: s.net.tile(make(shape), (1, 2, 3)),
        lambda: s.net.broadcast_to(make(shape), (2, *shape)),
        lambda: s.net.gather(make(shape), indices(s, (2, 3), shape[axis]), axis),
        lambda: s.net.gather_nd(make(shape), indices(s, (3, 2), 2)),
        lambda: s.net.gather_elements(make(shape), indices(s, (2, 2, 2), shape[axis]), axis),
    )()


def passed_on(s, x, what):
    """As near misses, the layers that move elements for another reason than to compute. Else None."""
    kind = s.unless(what, None, "debug", "map", "mem_copy", "mem_import", "switch", "merge")
    if kind == "switch":
        return s.net.switch(x(), s.given(np.array(False)))[0]
    if kind == "merge":
        return s.net.merge(*[x()] * 2)
    return kind and getattr(s.net, kind)(x())
