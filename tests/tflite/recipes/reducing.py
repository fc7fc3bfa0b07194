"""Reductions, normalizations, pooling, resizing and spectra."""

import struct

import numpy as np

from tests.tflite.recipes.drawing import (
    NUMBERS,
    QUANTIZED,
    REAL,
    TABLE_STEPS,
    activation,
    axis_in,
    between,
    data,
    data_type,
    edgy_data,
    extent,
    flip,
    movable,
    moved,
    parameter,
    pick,
    rarely,
    recipe,
    result,
    shape,
)
from tests.tflite.writer import SAME, VALID, options


@recipe("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD", "REDUCE_ANY", "REDUCE_ALL")
def reduction(g, rng, name):
    dims = shape(rng, 0, 2 if name == "REDUCE_PROD" else 5)
    dtype = bool if "_A" in name else data_type(rng, *NUMBERS)
    axes, quantized = (
        [axis_in(rng, len(dims)) for _ in range(between(rng, 0, 3))],
        dtype in (*QUANTIZED, np.uint16),
    )
    if quantized and name == "SUM":
        dims = [n or 1 for n in dims]  # LiteRT leaves a sum of no elements unset
    elif quantized and name == "REDUCE_PROD":
        dims, axes = [*dims, 2], [-1]  # it rounds after each factor, and does not rescale a single one
        g.model.steps = 3  # the first rounding is multiplied by the second factor, of up to 4
    x = edgy_data(g, rng, dims, dtype)
    y = moved(g, rng, x) if "_M" in name or flip(rng) else result(g, rng, dtype, pick(rng, 3, 12))
    axes = parameter(g, rng, axes[0] if len(axes) == 1 and flip(rng) else axes)
    return g.output(g.operator(name, [x, axes], y, options("Reducer", keepDims=flip(rng))))


@recipe("ARG_MAX", "ARG_MIN")
def arg(g, rng, name):
    dims, y = shape(rng, 1), g.tensor((), pick(rng, np.int32, np.int64))
    axis = axis_in(rng, len(dims))
    inputs = [movable(g, rng, dims), parameter(g, rng, pick(rng, axis, [axis]), np.int64)]
    return g.output(g.operator(name, inputs, y, options(name.title().replace("_", ""), outputType=g[y].type)))


@recipe()
def cumsum(g, rng):
    dims, table = shape(rng, 1), options("Cumsum", exclusive=flip(rng), reverse=flip(rng))
    x = data(g, rng, dims, data_type(rng, np.float32, np.int32, np.int64))
    return g.output(g.operator("CUMSUM", [x, parameter(g, rng, axis_in(rng, len(dims)))], table=table))


def _usual_result(g, rng, dtype, scale, zero):
    """The quantization that the specification fixes for an int8 output, or now and then another."""
    if dtype not in QUANTIZED or rarely(rng):
        return result(g, rng, dtype)
    wide = dtype == np.int16
    return g.tensor((), dtype, (2.0**-15, 0) if wide else (scale, zero + 128 * (dtype == np.uint8)))


@recipe()
def softmax(g, rng):
    dtype, table = data_type(rng, *REAL), options("Softmax", beta=pick(rng, 1.0, 0.5, 3.0, 0.0))
    y = _usual_result(g, rng, np.int16 if dtype in QUANTIZED and rarely(rng) else dtype, 1 / 256, -128)
    g.model.steps = TABLE_STEPS if dtype == np.int16 else 1
    return g.output(g.operator("SOFTMAX", [edgy_data(g, rng, shape(rng, 1), dtype)], y, table))


@recipe()
def log_softmax(g, rng):
    dtype = data_type(rng, *REAL)
    y = _usual_result(g, rng, dtype, 1 / 16, 127)
    return g.output(g.operator("LOG_SOFTMAX", [edgy_data(g, rng, shape(rng, 1), dtype)], y))


@recipe()
def l2_normalization(g, rng):
    dtype, table = data_type(rng, *REAL), options("L2Norm", fusedActivationFunction=pick(rng, 0, 0, 0, 1))
    x = edgy_data(g, rng, shape(rng, 1, 4), dtype)
    if dtype == np.float32:
        g.model.feed[g[x].name] *= pick(rng, 1, 1e-4, 1e-7)  # around the least norm that it divides by
    return g.output(g.operator("L2_NORMALIZATION", [x], _usual_result(g, rng, dtype, 1 / 128, 0), table))


@recipe()
def local_response_normalization(g, rng):
    table = options(
        "LocalResponseNormalization",
        radius=pick(rng, 2, 0, 1, 5, 40),
        bias=pick(rng, 1.5, 1.0, 0.1),
        alpha=pick(rng, 0.3, 0.0, 4.0),
        beta=pick(rng, 0.7, 0.5, 1.0, 0.0, -1.0),
    )
    return g.output(g.operator("LOCAL_RESPONSE_NORMALIZATION", [data(g, rng, shape(rng, 4, 4))], table=table))


def image(rng, channels, axes=2):
    """Some are empty, and many are smaller than a window."""
    sizes = [0 if rarely(rng, 40) else between(rng, 1, 9) for _ in range(axes)]
    return [0 if rarely(rng, 30) else between(rng, 1, 2), *sizes, channels]


@recipe("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D")
def pool(g, rng, name):
    dtype = np.float32 if name == "L2_POOL_2D" else data_type(rng, *REAL)
    keys = ("filterHeight", "filterWidth", "strideH", "strideW")
    sizes = {key: pick(rng, 7, 12, 200) if rarely(rng) else between(rng, 1, 4) for key in keys}
    table = options(
        "Pool2D", padding=pick(rng, SAME, VALID), fusedActivationFunction=activation(rng), **sizes
    )
    dims = image(rng, extent(rng))
    if table.padding == VALID:  # a wider window makes a negative extent, of which LiteRT takes no proper note
        table.filterHeight = min(table.filterHeight, dims[1] + 2 * table.strideH - 1)
        table.filterWidth = min(table.filterWidth, dims[2] + 2 * table.strideW - 1)
    x = edgy_data(g, rng, dims, dtype)
    return g.output(g.operator(name, [x], moved(g, rng, x), table))


@recipe("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
def resize(g, rng, name):
    table = options(
        name.title().replace("_", ""), alignCorners=rarely(rng, 3), halfPixelCenters=rarely(rng, 3)
    )
    most = pick(rng, 6, 50)
    dims = [between(rng, 1, 2), *between(rng, 1, most, 2), extent(rng)]
    dtype, size = data_type(rng, *REAL), between(rng, 1, 2 * most, 2)
    if rarely(rng, 3):  # many of the places are whole numbers, where float32 picks the pixel
        dims[1:3], size[1], common = [1, between(rng, 1, 30)], between(rng, 1, 50), pick(rng, 2, 3, 7, 20)
        dims[2], size = dims[2] * common, [1, size[1] * common]
    if name == "RESIZE_BILINEAR" and dtype in (np.int8, np.int16):
        # LiteRT rounds the distance between two pixels to 10 bits, which holds it for these sizes.
        size = [2 ** between(rng, 0, 5) + table.alignCorners for _ in size]
    x = edgy_data(g, rng, dims, dtype)
    return g.output(g.operator(name, [x, parameter(g, rng, size)], moved(g, rng, x), table))


@recipe()
def spectrum(g, rng):
    lengths = parameter(g, rng, [pick(rng, 1, 1, 2, 4), pick(rng, 2, 4, 8, 16)])
    x = data(g, rng, [*shape(rng, 1, 3), between(rng, 1, 20)])
    return g.output(g.operator("RFFT2D", [x, lengths], g.tensor((), np.complex64)))


@recipe()
def pooled_and_unpooled(g, rng):
    """XNNPACK alone has these, for windows that do not overlap.

    Its indices are its own, so they stay inside.
    """
    window, steps, channels = between(rng, 2, 3, 2), between(rng, 1, 4, 2), pick(rng, 1, 3, 8, 17)
    size = [n * k for n, k in zip(steps, window, strict=True)]
    x = g.fed(rng.standard_normal((1, *size, channels), np.float32))
    encoded = list(struct.pack("<10i", 2, *window[::-1], *window[::-1], 0, 0, 0, 0, 0))
    pooled = [g.tensor([1, *steps, channels]) for _ in range(2)]
    g.operator("MaxPoolingWithArgmax2D", [x], pooled, customOptions=[1, *encoded[1:]])  # it must be "same"
    g.model.kernels = "AUTO"
    return g.output(pooled[0], g.operator("MaxUnpooling2D", pooled, g.like(x), customOptions=encoded))
