"""Convolutions and matrix products, with every way to store their weights."""

import struct

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tests.tflite.recipes.drawing import (
    activation,
    between,
    broadcasting_to,
    data,
    extent,
    flip,
    parameter,
    pick,
    rarely,
    recipe,
    result,
    shape,
    values,
)
from tests.tflite.recipes.reducing import image
from tests.tflite.writer import ABSENT, SAME, VALID, options, packed

DATA_TYPES = {"float": np.float32, "half": np.float32, "int8": np.int8, "uint8": np.uint8, "int16": np.int16}
KINDS = (*DATA_TYPES, "hybrid")


def operands(g, rng, kind, dims, weight_dims, axis=0):
    """The data, the weights and the bias, then a tensor for the output."""
    dtype, channels = DATA_TYPES.get(kind, np.float32), weight_dims[axis]
    x, bias = data(g, rng, dims, dtype), g.constant(values(rng, channels))
    if kind == "float":
        weights = g.constant(values(rng, weight_dims))
    elif kind == "half":
        weights = g.operator("DEQUANTIZE", [values(rng, weight_dims, np.float16)], g.tensor(weight_dims))
    elif kind == "uint8":
        scales = np.array([0.01])
        weights = g.constant(values(rng, weight_dims, np.uint8), (scales, between(rng, 100, 150)))
    else:
        scales = rng.uniform(0.005, 0.01, 1 if rarely(rng, 4) or not channels else channels)
        weights = g.constant(values(rng, weight_dims, np.int8), (scales, 0, axis))
    if kind == "hybrid":
        # With a scale for each channel and a window, the built-in convolutions round the data as XNNPACK
        # does.
        if len(scales) == 1 or weight_dims[1:3] == [1, 1] or flip(rng):
            g.model.kernels = "AUTO"
    elif dtype != np.float32:
        steps = rng.integers(-3000, 3000, channels).astype(np.int64 if kind == "int16" else np.int32)
        bias = g.constant(steps, (scales * np.float32(g[x].quantization.scale[0]), 0))
    y = result(g, rng, dtype, reach=9)
    if g.model.kernels == "AUTO":
        g[y].shape = [1] * len(dims)  # XNNPACK looks at the rank that the file declares
    return [x, weights, bias], y


def window(rng, kind, axes="HW", dilated=True, **more):
    fields = {f"stride{axis}": pick(rng, 1, 1, 2, 3, 7) for axis in axes}
    if dilated:
        fields |= {f"dilation{axis}Factor": pick(rng, 1, 1, 1, 2, 5) for axis in axes}
    padding = pick(rng, SAME, VALID)
    return options(kind, padding=padding, fusedActivationFunction=activation(rng), **fields, **more)


def _asymmetric(g, rng):
    """The option of a product. Only with it do the built-in kernels round as XNNPACK does."""
    return flip(rng) or g.model.kernels != "AUTO"


def _maybe_without_bias(rng, inputs):
    return inputs[:2] + pick(rng, [], [ABSENT]) if rarely(rng, 5) else inputs


@recipe(*KINDS)
def convolution(g, rng, kind):
    groups, depth = pick(rng, 1, 1, 2, 3), pick(rng, 1, 2, 3, 9)
    weight_dims = [groups * pick(rng, 1, 2, 3, 9), *between(rng, 1, 4, 2), depth]
    inputs, y = operands(g, rng, kind, image(rng, depth * groups), weight_dims)
    return g.output(g.operator("CONV_2D", _maybe_without_bias(rng, inputs), y, window(rng, "Conv2D")))


@recipe(*KINDS)
def depthwise(g, rng, kind):
    channels, multiplier = pick(rng, 1, 2, 3, 17), between(rng, 1, 3)
    weight_dims = [1, *between(rng, 1, 4, 2), channels * multiplier]
    inputs, y = operands(g, rng, kind, image(rng, channels), weight_dims, axis=3)
    table = window(rng, "DepthwiseConv2D", depthMultiplier=pick(rng, multiplier, 0))
    return g.output(g.operator("DEPTHWISE_CONV_2D", _maybe_without_bias(rng, inputs), y, table))


@recipe()
def convolution_3d(g, rng):
    weight_dims = between(rng, 1, 3, 5)
    inputs, y = operands(g, rng, "float", image(rng, weight_dims[3], axes=3), weight_dims, axis=4)
    return g.output(g.operator("CONV_3D", _maybe_without_bias(rng, inputs), y, window(rng, "Conv3D", "DHW")))


@recipe("float", "int8", "uint8", "int16", "hybrid")
def transposed(g, rng, kind):
    table, kernel = window(rng, "TransposeConv", dilated=False), between(rng, 1, 4, 2)
    (batch, *size, filters), depth = image(rng, between(rng, 1, 3)), between(rng, 1, 3)
    spans = (1, 1) if table.padding == SAME else kernel
    strides = table.strideH, table.strideW
    counts = [max((n - k) // s + 1, 0) for n, k, s in zip(size, spans, strides, strict=True)]
    (x, weights, bias), y = operands(g, rng, kind, [batch, *counts, depth], [filters, *kernel, depth])
    inputs = [parameter(g, rng, [batch, *size, filters]), weights, x, bias]
    return g.output(g.operator("TRANSPOSE_CONV", inputs[: pick(rng, 3, 4)], y, table))


@recipe()
def transposed_with_bias(g, rng):
    sizes, kernel, same = between(rng, 1, 5, 2), between(rng, 2, 4), flip(rng)
    strides = between(rng, 1, kernel, 2)
    inputs, y = operands(g, rng, "float", [1, *sizes, 2], [3, kernel, kernel, 2])
    g[y].shape = [1, *(s * n + (0 if same else kernel - s) for n, s in zip(sizes, strides, strict=True)), 3]
    g.model.kernels = "AUTO"  # only XNNPACK has this operator
    encoded = list(struct.pack("<3i", 1 if same else 2, *strides[::-1]))
    return g.output(g.operator("Convolution2DTransposeBias", inputs, y, customOptions=encoded))


@recipe(*KINDS)
def fully_connected(g, rng, kind):
    dims, keep = shape(rng, 1, 4), flip(rng)
    depth = dims[-1] if keep else int(np.prod(dims[between(rng, 0, len(dims) - 1) :]))
    if not depth:  # LiteRT then gives stored zeros, without the bias
        depth = dims[-1] = 3
    inputs, y = operands(g, rng, kind, dims, [extent(rng), depth])
    table = options("FullyConnected", keepNumDims=keep, fusedActivationFunction=activation(rng))
    table.asymmetricQuantizeInputs = _asymmetric(g, rng)
    return g.output(g.operator("FULLY_CONNECTED", _maybe_without_bias(rng, inputs), y, table))


@recipe("INT4", "INT2")
def narrow_weights(g, rng, kind):
    dims, dtype = [between(rng, 1, 5), pick(rng, 4, 8, 32, 3, 6)], pick(rng, np.int8, np.int16, np.float32)
    scales = rng.uniform(0.1, 0.2, pick(rng, 1, dims[0])), 0
    weights = g.constant(packed(values(rng, dims, np.int8), int(kind[3])), scales, shape=dims, dtype=kind)
    inputs = [data(g, rng, [2, dims[1]], dtype), weights, ABSENT]
    if dtype == np.float32:
        g.model.kernels = "AUTO"
    return g.output(
        g.operator("FULLY_CONNECTED", inputs, result(g, rng, dtype, 9), options("FullyConnected"))
    )


def blockwise(g, stored, scales, size=0, block_shape=None):
    """A constant of 4-bit integers, with a tensor of scales for its blocks."""
    weights = g.constant(packed(stored, 4), shape=stored.shape, dtype="INT4")
    details = schema.BlockwiseQuantizationT(g.constant(scales), ABSENT, size, block_shape)
    g[weights].quantization = quantization = schema.QuantizationParametersT()
    quantization.detailsType, quantization.details = schema.QuantizationDetails.BlockwiseQuantization, details
    return weights


@recipe()
def blockwise_weights(g, rng):
    rows, blocks, size = between(rng, 1, 5), between(rng, 1, 3), pick(rng, 32, 64)
    scales = rng.uniform(0.1, 1, (rows, blocks)).astype(np.float16)
    stored = values(rng, (rows, blocks * size), np.int8)
    weights = blockwise(g, stored, scales, size, pick(rng, None, [1, size]))
    inputs = [data(g, rng, [2, blocks * size]), weights, values(rng, rows)]
    return g.output(g.operator("FULLY_CONNECTED", inputs, table=options("FullyConnected")))


def _level(dense_size=0, segments=None, indices=None):
    level = schema.DimensionMetadataT()
    level.denseSize = dense_size
    if segments is not None:
        level.format = schema.DimensionType.SPARSE_CSR
        level.arraySegmentsType, level.arraySegments = (
            schema.SparseIndexVector.Int32Vector,
            schema.Int32VectorT(),
        )
        level.arrayIndicesType, level.arrayIndices = (
            schema.SparseIndexVector.Uint8Vector,
            schema.Uint8VectorT(),
        )
        level.arraySegments.values, level.arrayIndices.values = segments, indices
    return level


@recipe("elements", "blocks")
def sparse_weights(g, rng, kind):
    height, width = (1, 1) if kind == "elements" else (2, 3)
    present = rng.random((3, 4)) < 0.5
    present[0, 0] = True
    sparsity = schema.SparsityParametersT()
    segments = [0, *np.cumsum(present.sum(1)).tolist()]
    sparsity.dimMetadata = [_level(3), _level(0, segments, np.nonzero(present)[1].tolist())]
    if kind == "blocks":
        sparsity.blockMap = [0, 1]
        sparsity.dimMetadata += [_level(height), _level(width)]
    sparsity.traversalOrder = list(range(len(sparsity.dimMetadata)))
    dims = [3 * height, 4 * width]
    stored = g.constant(values(rng, (present.sum(), height, width)), shape=dims, sparsity=sparsity)
    inputs = [data(g, rng, [2, dims[1]]), g.operator("DENSIFY", [stored]), ABSENT]
    return g.output(g.operator("FULLY_CONNECTED", inputs, table=options("FullyConnected")))


@recipe("float", "int8", "int16", "hybrid")
def batch_matmul(g, rng, kind):
    (rows, depth, columns), swap_x, swap_y = shape(rng, 3, 3), flip(rng), flip(rng)
    # With quantized weights and two batch axes, LiteRT takes the scales of the wrong rows.
    batch, dtype = shape(rng, 0, 1 if kind == "hybrid" else 3), DATA_TYPES.get(kind, np.float32)
    x = data(g, rng, [*broadcasting_to(rng, batch), *((depth, rows) if swap_x else (rows, depth))], dtype)
    dims = [*broadcasting_to(rng, batch), *((columns, depth) if swap_y else (depth, columns))]
    if kind == "hybrid":
        y, g.model.kernels = (
            g.constant(values(rng, dims, np.int8), (0.01, 0)),
            pick(rng, g.model.kernels, "AUTO"),
        )
    else:
        y = data(g, rng, dims, dtype)
    sums = g.tensor((), np.int32) if kind == "int8" and rarely(rng) else result(g, rng, dtype, 9)
    table = options("BatchMatMul", adjX=swap_x, adjY=swap_y, asymmetricQuantizeInputs=_asymmetric(g, rng))
    return g.output(g.operator("BATCH_MATMUL", [x, y], sums, table))
