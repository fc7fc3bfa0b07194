"""Convolutions and matrix products, with every way to store their weights."""

import struct

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tests.tflite.recipes.drawing import between, data, flip, pick, recipe, result, shape, values
from tests.tflite.writer import ABSENT, RELU, RELU6, SAME, VALID, options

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
        scales = rng.uniform(0.005, 0.01, channels)
        weights = g.constant(values(rng, weight_dims, np.int8), (scales, 0, axis))
    if kind == "hybrid":
        g.model.error = 0.03  # LiteRT rounds the data to 8 bits, and armjit does not
    elif dtype != np.float32:
        steps = rng.integers(-3000, 3000, channels).astype(np.int64 if kind == "int16" else np.int32)
        bias = g.constant(steps, (scales * np.float32(g[x].quantization.scale[0]), 0))
    return [x, weights, bias], result(g, rng, dtype, reach=9)


def window(rng, kind, axes="HW", dilated=True, **more):
    fields = {f"stride{axis}": between(rng, 1, 3) for axis in axes}
    if dilated:
        fields |= {f"dilation{axis}Factor": between(rng, 1, 2) for axis in axes}
    activation = pick(rng, 0, RELU, RELU6)
    return options(kind, padding=pick(rng, SAME, VALID), fusedActivationFunction=activation, **fields, **more)


@recipe(*KINDS)
def convolution(g, rng, kind):
    groups = pick(rng, 1, 2) if kind in ("float", "int8") else 1
    depth, filters = between(rng, 1, 4), groups * between(rng, 2, 4)
    dims = [between(rng, 1, 2), *between(rng, 5, 8, 2), depth * groups]
    inputs, y = operands(g, rng, kind, dims, [filters, *between(rng, 1, 3, 2), depth])
    return g.output(g.operator("CONV_2D", inputs, y, window(rng, "Conv2D")))


@recipe(*KINDS)
def depthwise(g, rng, kind):
    channels, multiplier = between(rng, 2, 4), between(rng, 1, 3)
    weight_dims = [1, *between(rng, 1, 3, 2), channels * multiplier]
    inputs, y = operands(g, rng, kind, [1, *between(rng, 5, 8, 2), channels], weight_dims, axis=3)
    table = window(rng, "DepthwiseConv2D", depthMultiplier=multiplier)
    return g.output(g.operator("DEPTHWISE_CONV_2D", inputs, y, table))


@recipe()
def convolution_3d(g, rng):
    inputs, y = operands(
        g, rng, "float", [1, *between(rng, 5, 6, 3), 2], [*between(rng, 1, 3, 3), 2, 3], axis=4
    )
    return g.output(g.operator("CONV_3D", inputs, y, window(rng, "Conv3D", "DHW")))


@recipe("float", "int8", "uint8")
def transposed(g, rng, kind):
    table, kernel, size = (
        window(rng, "TransposeConv", dilated=False),
        between(rng, 1, 4, 2),
        between(rng, 4, 9, 2),
    )
    spans = (1, 1) if table.padding == SAME else kernel
    counts = [(n - k) // s + 1 for n, k, s in zip(size, spans, (table.strideH, table.strideW), strict=True)]
    (x, weights, bias), y = operands(g, rng, kind, [1, *counts, 2], [3, *kernel, 2])
    return g.output(
        g.operator("TRANSPOSE_CONV", [[1, *size, 3], weights, x, bias][: pick(rng, 3, 4)], y, table)
    )


@recipe()
def transposed_with_bias(g, rng):
    (height, width), kernel, same = between(rng, 2, 5, 2), between(rng, 2, 4), flip(rng)
    inputs, y = operands(g, rng, "float", [1, height, width, 2], [3, kernel, kernel, 2])
    g[y].shape = [1, *(2 * n + (0 if same else kernel - 2) for n in (height, width)), 3]
    g.model.kernels = "AUTO"  # only XNNPACK has this operator
    packed = list(struct.pack("<3i", 1 if same else 2, 2, 2))
    return g.output(g.operator("Convolution2DTransposeBias", inputs, y, customOptions=packed))


@recipe(*KINDS)
def fully_connected(g, rng, kind):
    dims = shape(rng, 2, 3)
    inputs, y = operands(g, rng, kind, dims, [between(rng, 2, 6), dims[-1]])
    table = options("FullyConnected", keepNumDims=flip(rng), fusedActivationFunction=pick(rng, 0, RELU))
    return g.output(g.operator("FULLY_CONNECTED", [*inputs[:2], pick(rng, inputs[2], ABSENT)], y, table))


@recipe()
def four_bit_weights(g, rng):
    nibbles = rng.integers(-7, 8, 3 * 6).astype(np.uint8) & 15
    weights = g.constant(nibbles[::2] | nibbles[1::2] << 4, (0.2, 0), shape=(3, 6), dtype="INT4")
    inputs = [data(g, rng, [2, 6], np.int8), weights, ABSENT]
    return g.output(
        g.operator("FULLY_CONNECTED", inputs, result(g, rng, np.int8, 9), options("FullyConnected"))
    )


@recipe()
def blockwise_weights(g, rng):
    nibbles = rng.integers(-7, 8, 4 * 64).astype(np.uint8) & 15
    weights = g.constant(nibbles[::2] | nibbles[1::2] << 4, shape=(4, 64), dtype="INT4")
    details = schema.BlockwiseQuantizationT()
    details.scales, details.zeroPoints = g.constant(rng.uniform(0.1, 1, (4, 2)).astype(np.float16)), ABSENT
    details.blockSize = 32
    g[weights].quantization = quantization = schema.QuantizationParametersT()
    quantization.detailsType, quantization.details = schema.QuantizationDetails.BlockwiseQuantization, details
    g.model.error = 0.03
    inputs = [data(g, rng, [2, 64]), weights, values(rng, 4)]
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


@recipe("float", "int8")
def batch_matmul(g, rng, kind):
    (rows, depth, columns), swap_x, swap_y = between(rng, 1, 5, 3), flip(rng), flip(rng)
    x = data(g, rng, [2, 1, *((depth, rows) if swap_x else (rows, depth))], DATA_TYPES[kind])
    y = data(
        g, rng, [*pick(rng, [], [3]), *((columns, depth) if swap_y else (depth, columns))], DATA_TYPES[kind]
    )
    table = options("BatchMatMul", adjX=swap_x, adjY=swap_y)
    return g.output(g.operator("BATCH_MATMUL", [x, y], result(g, rng, DATA_TYPES[kind], 9), table))
