"""Elementwise operators, reductions, pooling and resizing."""

import numpy as np

from tests.tflite.recipes.drawing import between, data, flip, pick, recipe, result, shape, twin, values
from tests.tflite.writer import RELU, RELU6, RELU_N1_TO_1, SAME, VALID, options


def broadcasting_pair(rng):
    dims = shape(rng)
    other = [pick(rng, n, 1) for n in dims[between(rng, 0, len(dims)) :]]
    return (dims, other) if flip(rng) else (other, dims)


@recipe("ABS", "CEIL", "COS", "ELU", "EXP", "FLOOR", "HARD_SWISH", "LOGISTIC", "NEG", "RELU", "RELU6")
@recipe("RELU_0_TO_1", "RELU_N1_TO_1", "ROUND", "SIGN", "SIN", "SQUARE", "TANH", "ZEROS_LIKE", "LOG_SOFTMAX")
@recipe("LOG", "SQRT", "RSQRT")
def unary(g, rng, name):
    x = 3 * values(rng, shape(rng))
    return g.output(g.operator(name, [g.fed(np.abs(x) if name in ("LOG", "SQRT", "RSQRT") else x)]))


@recipe("ABS", "GELU", "HARD_SWISH", "LEAKY_RELU", "LOGISTIC", "QUANTIZE", "RELU", "RELU6", "SOFTMAX", "TANH")
def quantized_unary(g, rng, name):
    fixed = {"LOGISTIC": (1 / 256, -128), "SOFTMAX": (1 / 256, -128), "TANH": (1 / 128, 0)}
    tables = {
        "GELU": options("Gelu", approximate=flip(rng)),
        "LEAKY_RELU": options("LeakyRelu", alpha=0.3),
        "SOFTMAX": options("Softmax", beta=pick(rng, 1.0, 0.5)),
    }
    y = g.tensor((), np.int8, fixed[name]) if name in fixed else result(g, rng, np.int8)
    return g.output(g.operator(name, [data(g, rng, shape(rng), np.int8)], y, tables.get(name)))


@recipe("ADD", "SUB", "MUL")
def binary_with_activation(g, rng, name):
    dtype = pick(rng, np.float32, np.int8, np.uint8, np.int32)
    table = options(name.title(), fusedActivationFunction=pick(rng, 0, RELU, RELU6, RELU_N1_TO_1))
    inputs = [data(g, rng, dims, dtype) for dims in broadcasting_pair(rng)]
    return g.output(g.operator(name, inputs, result(g, rng, dtype), table))


@recipe("DIV", "FLOOR_DIV", "FLOOR_MOD", "POW", "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE")
def binary(g, rng, name):
    dtype = pick(rng, np.float32, np.int32)
    a, b = (values(rng, dims, dtype) for dims in broadcasting_pair(rng))
    if name == "POW":
        a, b = np.abs(a), np.abs(b)
    return g.output(g.operator(name, [g.fed(a), g.fed(np.where(b == 0, dtype(2), b))]))


@recipe("STABLEHLO_ADD", "STABLEHLO_MULTIPLY", "STABLEHLO_MAXIMUM", "STABLEHLO_MINIMUM")
@recipe("ATAN2", "BITWISE_XOR", "RIGHT_SHIFT", "ADD_N", "LOGICAL_AND", "LOGICAL_OR")
def same_shapes(g, rng, name):
    dtype, dims = bool if "LOGICAL" in name else np.float32 if name[0] in "AS" else np.int32, shape(rng)
    others = [g.fed(np.abs(values(rng, dims, dtype))) for _ in range(3 if name == "ADD_N" else 1)]
    return g.output(g.operator(name, [data(g, rng, dims, dtype), *others]))


@recipe("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL")
def comparison(g, rng, name):
    inputs = [data(g, rng, dims, np.int32) for dims in broadcasting_pair(rng)]
    return g.output(g.operator("LOGICAL_NOT", [g.operator(name, inputs, g.tensor((), bool))]))


@recipe()
def prelu(g, rng):
    dims, dtype = shape(rng, 4), pick(rng, np.float32, np.int8)
    inputs = [data(g, rng, dims, dtype), data(g, rng, [1, 1, dims[3]], dtype)]
    return g.output(g.operator("PRELU", inputs, result(g, rng, dtype)))


@recipe("SELECT", "SELECT_V2")
def select(g, rng, name):
    dims = shape(rng)
    condition = data(g, rng, pick(rng, dims, dims[:1] if name == "SELECT" else dims[-1:]), bool)
    x = data(g, rng, dims)
    return g.output(g.operator(name, [condition, x, twin(g, rng, x)], g.like(x)))


@recipe()
def conversions(g, rng):
    dtype = pick(rng, np.int8, np.uint8, np.int16)
    stored = g.operator("QUANTIZE", [data(g, rng, shape(rng))], result(g, rng, dtype))
    cast = g.operator("CAST", [stored], g.tensor((), pick(rng, np.int32, np.float32, bool)))
    bits = g.operator("BITCAST", [data(g, rng, [3], np.int32)], g.tensor((), np.uint32))
    return g.output(cast, g.operator("DEQUANTIZE", [stored], g.tensor()), bits)


@recipe()
def fake_quant_and_buckets(g, rng):
    x = data(g, rng, shape(rng))
    table = options(
        "FakeQuant", min=-rng.uniform(0.1, 2), max=rng.uniform(0.1, 2), numBits=between(rng, 2, 8)
    )
    buckets = options("Bucketize", boundaries=sorted(values(rng, 3).tolist()))
    counted = g.operator("BUCKETIZE", [x], g.tensor((), np.int32), buckets)
    return g.output(g.operator("FAKE_QUANT", [x], table=table), counted)


@recipe("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD", "REDUCE_ANY", "REDUCE_ALL")
def reduction(g, rng, name):
    dims = shape(rng)
    dtype = bool if "_A" in name else np.float32 if "PROD" in name else pick(rng, np.float32, np.int8)
    x, axes = data(g, rng, dims, dtype), between(rng, -len(dims), len(dims) - 1, between(rng, 1, 3))
    y = result(g, rng, dtype) if name in ("MEAN", "SUM") else None
    return g.output(g.operator(name, [x, axes], y, options("Reducer", keepDims=flip(rng))))


@recipe("ARG_MAX", "ARG_MIN")
def arg(g, rng, name):
    dims, y = shape(rng), g.tensor((), pick(rng, np.int32, np.int64))
    inputs = [data(g, rng, dims, pick(rng, np.float32, np.int8)), [between(rng, -1, len(dims) - 1)]]
    return g.output(g.operator(name, inputs, y, options(name.title().replace("_", ""), outputType=g[y].type)))


@recipe()
def normalizations(g, rng):
    x = data(g, rng, shape(rng, 4))
    table = options("LocalResponseNormalization", radius=between(rng, 0, 3), bias=1.5, alpha=0.3, beta=0.7)
    local = g.operator("LOCAL_RESPONSE_NORMALIZATION", [x], table=table)
    return g.output(
        local, g.operator("L2_NORMALIZATION", [data(g, rng, shape(rng))], table=options("L2Norm"))
    )


@recipe("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D")
def pool(g, rng, name):
    dtype = np.float32 if name == "L2_POOL_2D" else pick(rng, np.float32, np.int8, np.uint8, np.int16)
    sizes = dict(
        zip(("filterHeight", "filterWidth", "strideH", "strideW"), between(rng, 1, 3, 4), strict=True)
    )
    table = options(
        "Pool2D", padding=pick(rng, SAME, VALID), fusedActivationFunction=pick(rng, 0, RELU), **sizes
    )
    return g.output(g.operator(name, [data(g, rng, [2, *between(rng, 3, 7, 3)], dtype)], table=table))


@recipe("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
def resize(g, rng, name):
    flags = pick(rng, {}, {"alignCorners": True}, {"halfPixelCenters": True})
    table = options(name.title().replace("_", ""), **flags)
    x = data(g, rng, shape(rng, 4), pick(rng, np.float32, np.uint8))
    return g.output(g.operator(name, [x, between(rng, 1, 12, 2)], table=table))


@recipe("rows", "planes")
def spectrum(g, rng, kind):
    lengths = [1 if kind == "rows" else pick(rng, 2, 4), pick(rng, 2, 8, 16)]
    x = data(g, rng, [2, between(rng, 1, 4), between(rng, 2, 12)])
    terms = g.operator("RFFT2D", [x, lengths], g.tensor((), np.complex64))
    return g.output(*[g.operator(name, [terms], g.tensor()) for name in ("REAL", "IMAG", "COMPLEX_ABS")])
