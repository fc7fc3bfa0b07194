"""Elementwise operators and changes of type."""

import numpy as np

from tests.tflite.recipes.drawing import (
    NUMBERS,
    QUANTIZED,
    RARE,
    REAL,
    TABLE_STEPS,
    activation,
    between,
    broadcasting_to,
    data,
    data_type,
    edgy_data,
    edgy_values,
    fed_array,
    flip,
    movable,
    moved,
    pick,
    quantization,
    rarely,
    recipe,
    result,
    shape,
    twin,
    values,
)
from tests.tflite.writer import options, packed


def broadcasting_shapes(rng, count=2):
    dims = shape(rng, 0, 6 if rarely(rng) else 4)
    return [broadcasting_to(rng, dims) for _ in range(count)]


@recipe("ABS", "CEIL", "COS", "ELU", "EXP", "FLOOR", "HARD_SWISH", "NEG", "RELU", "RELU6", "RELU_0_TO_1")
@recipe("RELU_N1_TO_1", "ROUND", "SIGN", "SIN", "SQUARE", "GELU", "LEAKY_RELU", "LOGISTIC", "TANH")
def unary(g, rng, name):
    dtype = data_type(rng, np.float32, *REAL)
    y = result(g, rng, dtype, pick(rng, 3, 1, 8))
    if dtype == np.int16 and name in ("EXP", "GELU", "LOGISTIC", "TANH"):
        # The table would cut the corner where the result saturates.
        y, g.model.steps = result(g, rng, dtype, 100), TABLE_STEPS
    if dtype in QUANTIZED and name in ("LOGISTIC", "TANH") and not rarely(rng):
        zero = {"LOGISTIC": -128, "TANH": 0}[name] + 128 * (dtype == np.uint8)
        scale = 1 / 256 if name == "LOGISTIC" else 1 / 128
        y = g.tensor((), dtype, (2.0**-15, 0) if dtype == np.int16 else (scale, zero))
    tables = {
        "GELU": options("Gelu", approximate=flip(rng)),
        "LEAKY_RELU": options("LeakyRelu", alpha=pick(rng, 0.3, 0.0, 1.0, 2.5, -0.5)),
    }
    return g.output(g.operator(name, [edgy_data(g, rng, shape(rng), dtype)], y, tables.get(name)))


@recipe("LOG", "SQRT", "RSQRT")
def unary_of_positive_values(g, rng, name):
    dtype = data_type(rng, np.float32, *REAL)
    x, scale = edgy_values(rng, shape(rng), dtype), quantization(rng, dtype)
    if dtype == np.int16:  # the table is too coarse for the steep part
        x, g.model.steps = np.maximum(x, 4000), TABLE_STEPS
    elif scale:
        x = np.maximum(x, scale[1])
    return g.output(g.operator(name, [g.fed(x, scale)], result(g, rng, dtype, 4)))


@recipe("ABS", "NEG", "SIGN", "ZEROS_LIKE", "LOGICAL_NOT")
def unary_of_stored_values(g, rng, name):
    dtype = bool if name == "LOGICAL_NOT" else data_type(rng, np.int32, np.int64, np.float32)
    x = g.fed(values(rng, shape(rng), dtype), quantization(rng, dtype) if name == "ZEROS_LIKE" else None)
    return g.output(g.operator(name, [x], moved(g, rng, x)))


def _keep_from_zero(g, index):
    """LiteRT's fixed point overflows on quotients far below one step, and far outside the range."""
    array, scale = fed_array(g, index), g[index].quantization
    zero, least = (scale.zeroPoint[0], 16 << 8 * (array.itemsize - 1)) if scale else (0, 1)
    array[np.abs(array.astype(float) - zero) < least] = zero + (least if zero < 99 else -least)


@recipe("ADD", "SUB", "MUL", "DIV", "SQUARED_DIFFERENCE", "PRELU")
def binary(g, rng, name):
    dtype, table = data_type(rng, *NUMBERS), None
    if name not in ("SQUARED_DIFFERENCE", "PRELU"):
        table = options(name.title(), fusedActivationFunction=activation(rng))
    if name in ("ADD", "SUB"):
        table.potScaleInt16 = flip(rng)
    first, second = broadcasting_shapes(rng)
    a = edgy_data(g, rng, first, dtype)
    b = edgy_data(g, rng, second, np.int8 if name == "PRELU" and dtype == np.int16 else dtype)
    if name == "DIV":
        for operand in (a, b) if g[b].quantization else (b,):
            _keep_from_zero(g, operand)
    return g.output(g.operator(name, [a, b], result(g, rng, dtype, pick(rng, 3, 9)), table))


@recipe("ADD", "SUB")
def sum_with_scales_that_are_powers_of_two(g, rng, name):
    scales = rng.permutation([2.0**-12, 2.0 ** -pick(rng, 12, 13, 15)])
    shapes = broadcasting_shapes(rng)
    inputs = [g.fed(values(rng, dims, np.int16), (s, 0)) for dims, s in zip(shapes, scales, strict=True)]
    table = options(name.title(), fusedActivationFunction=activation(rng), potScaleInt16=True)
    return g.output(g.operator(name, inputs, g.tensor((), np.int16, (2.0**-12, 0)), table))


@recipe("FLOOR_DIV", "FLOOR_MOD", "POW", "BITWISE_XOR", "RIGHT_SHIFT", "LOGICAL_AND", "LOGICAL_OR")
def binary_of_stored_values(g, rng, name):
    usual = (np.int32, *QUANTIZED) if name[0] in "BR" else (np.float32, np.int32)
    dtype = bool if "LOGICAL" in name else data_type(rng, *usual)
    a, b = (edgy_values(rng, dims, dtype) for dims in broadcasting_shapes(rng))
    if name == "POW" and b.dtype.kind == "i":
        b = np.abs(b)
    elif name == "RIGHT_SHIFT":
        b = rng.integers(-2, 40, b.shape).astype(dtype)
    elif name.startswith("FLOOR"):
        b = np.where(b == 0, dtype(2), b)
    scale = quantization(rng, dtype) if rarely(rng, 4) else None
    x = g.fed(a, scale)
    return g.output(g.operator(name, [x, g.fed(b, scale)], g.like(x, ())))


@recipe("MAXIMUM", "MINIMUM")
def extremum(g, rng, name):
    first, second = broadcasting_shapes(rng)
    x = movable(g, rng, first)
    return g.output(g.operator(name, [x, twin(g, rng, x, second)], moved(g, rng, x)))


@recipe("STABLEHLO_ADD", "STABLEHLO_MULTIPLY", "STABLEHLO_MAXIMUM", "STABLEHLO_MINIMUM", "ATAN2", "ADD_N")
def same_shapes(g, rng, name):
    x = edgy_data(g, rng, shape(rng), data_type(rng, np.float32, np.float32, np.int32))
    others = [twin(g, rng, x) for _ in range(between(rng, 1, 4) if name == "ADD_N" else 1)]
    return g.output(g.operator(name, [x, *others], moved(g, rng, x)))


@recipe("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL")
def comparison(g, rng, name):
    first, second = broadcasting_shapes(rng)
    x = movable(g, rng, first)
    if name == "NOT_EQUAL" and fed_array(g, x).dtype == np.int16:
        g[x].quantization = g[result(g, rng, np.int16)].quantization  # LiteRT multiplies by a missing scale
    other = twin(g, rng, x, second)
    if g[other].quantization is not g[x].quantization:
        # LiteRT rescales in fixed point, where values that are nearly equal may become so.
        g[other].quantization.scale = [g[x].quantization.scale[0] * pick(rng, 2, 0.5)]
    return g.output(g.operator(name, [x, other], g.tensor((), bool)))


@recipe("SELECT", "SELECT_V2")
def select(g, rng, name):
    chooser, first, second = broadcasting_shapes(rng, 3)
    if name == "SELECT":
        chooser, second = pick(rng, first, first[:1], [], [1]), first
    condition, x = data(g, rng, chooser, bool), movable(g, rng, first)
    y = moved(g, rng, x)
    # If all have one element, LiteRT keeps the shape that the file stores.
    g[y].shape = first if name == "SELECT" else list(np.broadcast_shapes(chooser, first, second))
    return g.output(g.operator(name, [condition, x, twin(g, rng, x, second)], y))


def _scales(rng, dims, dtype):
    """For the tensor, or for each index of an axis."""
    if np.dtype(dtype) == np.int32:
        return rng.uniform(0.01, 0.1), between(rng, -3, 3)
    axis = between(rng, 0, max(len(dims) - 1, 0))
    if quantization(rng, dtype) and dims and dims[axis] > 1 and rarely(rng, 3):
        return *zip(*[quantization(rng, dtype) for _ in range(dims[axis])], strict=True), axis
    return quantization(rng, dtype)


@recipe()
def quantize(g, rng):
    dims, source, target = shape(rng), pick(rng, *REAL, np.int32), pick(rng, *QUANTIZED, np.int32)
    x = g.fed(edgy_values(rng, dims, source), _scales(rng, [], source))
    y = g.tensor(dims, target, _scales(rng, dims if source == np.float32 else [], target))
    return g.output(g.operator("QUANTIZE", [x], y))


@recipe()
def dequantize(g, rng):
    dims, dtype = shape(rng), data_type(rng, *QUANTIZED, np.float16)
    x = g.fed(edgy_values(rng, dims, dtype), _scales(rng, dims, dtype))
    return g.output(g.operator("DEQUANTIZE", [x], g.tensor()))


@recipe("DEQUANTIZE", "CAST")
def unpacking(g, rng, name):
    dims, (kind, bits) = shape(rng), pick(rng, ("INT4", 4), ("UINT4", 4), ("INT2", 2))
    x = g.constant(
        packed(values(rng, dims, np.int8), bits), (0.5, between(rng, 0, 1)), shape=dims, dtype=kind
    )
    return g.output(g.operator(name, [x], g.tensor()))


@recipe()
def cast(g, rng):
    source, target = (np.dtype(pick(rng, np.float32, np.float32, np.complex64, *RARE)) for _ in range(2))
    x = edgy_values(rng, shape(rng), source)
    if source.kind in "fc" and target.kind == "u":
        x = np.abs(x).astype(source)  # C++ leaves it open what becomes of a float that does not fit
    return g.output(g.operator("CAST", [g.fed(x, quantization(rng, source))], result(g, rng, target)))


@recipe()
def bitcast(g, rng):
    g.model.steps = 0
    family = pick(rng, (np.int32, np.uint32), (np.int8, np.uint8), (np.int16, np.uint16))
    x = data(g, rng, shape(rng), np.float32 if np.int32 in family and flip(rng) else pick(rng, *family))
    return g.output(g.operator("BITCAST", [x], result(g, rng, pick(rng, *family))))


@recipe()
def fake_quant(g, rng):
    low = pick(rng, -rng.uniform(0.1, 2), 0.0, -1.0, 0.5, -6.0)
    high = low + pick(rng, rng.uniform(0.1, 4), 2.0, 6.0)
    table = options("FakeQuant", min=low, max=high, numBits=pick(rng, 8, 2, 4, 7, 16))
    return g.output(g.operator("FAKE_QUANT", [edgy_data(g, rng, shape(rng))], table=table))


@recipe()
def bucketize(g, rng):
    table = options("Bucketize", boundaries=sorted(edgy_values(rng, between(rng, 0, 4)).tolist()))
    x = edgy_data(g, rng, shape(rng), pick(rng, np.float32, np.float64, np.int32, np.int64))
    return g.output(g.operator("BUCKETIZE", [x], g.tensor((), np.int32), table))


@recipe("REAL", "IMAG", "COMPLEX_ABS")
def complex_part(g, rng, name):
    return g.output(g.operator(name, [data(g, rng, shape(rng), np.complex64)], g.tensor()))
