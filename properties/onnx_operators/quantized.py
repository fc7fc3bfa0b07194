"""Recipes for operators on quantized integers."""

import numpy as np

from properties.onnx_operators.drawing import MICROSOFT, fixed, recipe
from properties.onnx_operators.sums import factor, product_shapes
from properties.onnx_operators.windows import batch, convolution, window


def byte_type(d):
    return d.pick(np.uint8, np.int8)


def steps(d, shape, dtype):
    return d.integers(shape, np.iinfo(dtype).min, np.iinfo(dtype).max, dtype)


def weights(d, shape, dtype):
    """Seven bits, since ONNX Runtime's own products saturate on some processors."""
    return np.asarray(steps(d, shape, dtype) // 2)


def scaling(d, dtype, size=0.05, shape=None):
    """A scale and a zero point."""
    shape = d.pick((), (), (1,)) if shape is None else shape
    return [np.asarray(d.positive(shape) * np.float32(size)), weights(d, shape, dtype)]


def _rounded(d, *inputs, **attributes):
    """An operator whose result is rescaled, which engines round differently."""
    d.case.steps = 1
    d.node(
        *([fixed(x) if i and x is not None else x for i, x in enumerate(inputs)] if d.one_in(2) else inputs),
        **attributes,
    )


@recipe("QuantizeLinear DequantizeLinear")
@recipe("QuantizeLinear DequantizeLinear", MICROSOFT)
def convert(d):
    shape, axis, block, count = d.shape(), None, None, d.pick((), (1,))
    wide = [np.int16, np.uint16] * (d.opset >= 21) + [np.int32] * (d.operator == "DequantizeLinear")
    dtype, real = (
        d.pick(np.uint8, np.int8, *wide),
        d.pick(np.float32, np.float32, np.float16 if d.opset >= 19 else np.float32),
    )
    if shape and d.opset >= 13 and d.one_in(2):
        axis = d.axis(len(shape))
        count = [shape[axis]]
        if d.opset >= 21 and d.schema and d.one_in(2):
            block, count = d.between(1, 4), list(shape)
            count[axis] = -(-shape[axis] // block)
    scale, zero = scaling(d, dtype, d.pick(0.05, 0.001, -0.05), count)
    scale = np.full_like(scale, d.pick(1, 0.5)) if d.one_in(3) else scale
    d.case.steps = int(real == np.float16)  # whose quotient may be rounded to float16 first
    x = d.values(shape, real) if d.operator == "QuantizeLinear" else steps(d, shape, dtype)
    d.node(
        x,
        scale.astype(real),
        d.maybe(np.zeros_like(zero) if dtype == np.int32 else zero),
        axis=axis,
        block_size=block,
    )


@recipe("DynamicQuantizeLinear")
def dynamic_quantize(d):
    x = d.data()
    d.node(np.asarray(d.pick(x, abs(x), -abs(x), x * 0)), outputs=3)


@recipe("QLinearConv ConvInteger")
def conv(d):
    (attributes, x, w), data = convolution(d), byte_type(d)
    kind = d.pick(data, np.int8)
    x, w = steps(d, x, data), weights(d, w, kind)
    x_scaling, w_scaling = scaling(d, data), scaling(d, kind, shape=d.pick((), [len(w)]))
    if d.operator == "ConvInteger":
        return d.node(x, w, d.maybe(x_scaling[1]), d.maybe(w_scaling[1].flat[0]), **attributes)
    w_scaling[1] = np.full_like(w_scaling[1], d.pick(0, 3))
    bias = d.maybe(d.integers([len(w)], -999, 999, np.int32))
    _rounded(d, x, *x_scaling, w, *w_scaling, *scaling(d, data, 1), bias, **attributes)


@recipe("QLinearMatMul MatMulInteger")
@recipe("MatMulIntegerToFloat DynamicQuantizeMatMul", MICROSOFT)
def mat_mul(d):
    (a, b), data = product_shapes(d), byte_type(d)
    kind, columns = d.pick(data, np.int8), b[-1:] if len(b) > 1 else [1]
    by_column = columns if len(b) < 3 else [*b[:-2], 1, b[-1]]
    (a_scale, a_zero), (b_scale, b_zero) = (
        scaling(d, data),
        scaling(d, kind, shape=d.pick((), (1,), by_column)),
    )
    a, b, bias = steps(d, a, data), weights(d, b, kind), d.maybe(d.values(columns))
    if d.operator == "QLinearMatMul":
        _rounded(d, a, a_scale, a_zero, b, b_scale, b_zero, *scaling(d, data, 1))
    elif d.operator == "MatMulInteger":
        d.node(a, b, d.maybe(a_zero), d.maybe(b_zero))
    elif d.operator == "MatMulIntegerToFloat":
        d.node(a, b, a_scale, b_scale, d.maybe(a_zero), d.maybe(b_zero), bias)
    else:
        d.node(d.values(a.shape), b, b_scale, d.maybe(b_zero), bias)


@recipe("QGemm", MICROSOFT)
def gemm(d):
    (rows, depth, columns), data, flags = d.shape(3, 3), byte_type(d), (d.flag(), d.flag())
    kind = d.pick(data, np.int8)
    a = steps(d, [rows, depth][:: -1 if flags[0] else 1], data)
    b = weights(d, [depth, columns][:: -1 if flags[1] else 1], kind)
    c = d.maybe(d.integers(d.narrowed([rows, columns]), -999, 999, np.int32))
    operands = a, *scaling(d, data), b, *scaling(d, kind, shape=d.pick((), [columns])), c
    _rounded(
        d, *operands, *d.pick(scaling(d, data, 1), []), alpha=factor(d), transA=flags[0], transB=flags[1]
    )


def _operand(d, shape, dtype):
    scale, zero = scaling(d, dtype, shape=d.pick((), (), (), (), (1,)))
    return [steps(d, shape, dtype), scale, zero]


@recipe("QLinearAdd QLinearMul", MICROSOFT)
def arithmetic(d):
    shape, dtype = d.shape(), byte_type(d)
    a, b = (_operand(d, d.narrowed(shape), dtype) for _ in range(2))
    scale, zero = scaling(d, dtype, shape=())
    _rounded(d, *a, *b, scale, d.maybe(zero))


@recipe("QLinearWhere", MICROSOFT)
def where(d):
    shape, dtype = d.shape(), byte_type(d)
    a, b, y = (_operand(d, d.narrowed(shape), dtype) for _ in range(3))
    _rounded(d, d.values(d.narrowed(shape), np.bool_), *a, *b, *y[1:])


@recipe("QLinearSigmoid QLinearLeakyRelu", MICROSOFT)
def activation(d):
    shape, dtype = d.shape(), byte_type(d)
    x, y = (_operand(d, shape, dtype) for _ in range(2))
    _rounded(d, *x, *y[1:], alpha=factor(d) if d.operator == "QLinearLeakyRelu" else None)


@recipe("QLinearSoftmax", MICROSOFT)
def softmax(d):
    shape, dtype = d.shape(1), byte_type(d)
    result = np.float32(1 / 256), dtype(np.iinfo(dtype).min)
    _rounded(d, *_operand(d, shape, dtype), *result, opset=d.pick(13, 11), axis=d.maybe(d.axis(len(shape))))


@recipe("QLinearConcat", MICROSOFT)
def concat(d):
    shape, dtype, parts = d.shape(1), byte_type(d), []
    axis = d.axis(len(shape))
    for _ in range(d.between(1, 3)):
        shape[axis] = d.extent()
        parts += _operand(d, shape, dtype)
    _rounded(d, *scaling(d, dtype), *parts, axis=axis)


@recipe("QLinearAveragePool QLinearGlobalAveragePool", MICROSOFT)
def pool(d):
    (attributes, sizes), dtype, last = window(d, pooling=True, dilated=False), byte_type(d), d.flag()
    attributes |= {"ceil_mode": d.flag(), "count_include_pad": d.flag()}
    x = _operand(d, [batch(d), *sizes, 3] if last else [batch(d), 3, *sizes], dtype)
    _rounded(
        d,
        *x,
        *scaling(d, dtype, shape=()),
        channels_last=last,
        **({} if "Global" in d.operator else attributes),
    )


@recipe("DynamicQuantizeLSTM", MICROSOFT)
def lstm(d):
    direction, (length, count, depth, hidden) = d.maybe("reverse", "bidirectional"), d.several(4, 1, 4)
    sides, kind = 1 + (direction == "bidirectional"), byte_type(d)
    w, r = (weights(d, [sides, rows, 4 * hidden], kind) for rows in (depth, hidden))
    scale = d.positive(d.pick([sides], [sides, 4 * hidden])) / 256
    bias, lengths = d.values([sides, 8 * hidden]), d.integers([count], 0, length, np.int32)
    states = d.values([2, sides, count, hidden]) / 4
    optional = [d.maybe(x) for x in (bias, lengths, *states, d.values([sides, 3 * hidden]))]
    inputs = d.values([length, count, depth]) / 4, w, r, *optional, *[scale, np.zeros(scale.shape, kind)] * 2
    if optional[1] is not None and len(set(lengths.tolist())) > 1:
        d.share = 0.03  # ONNX Runtime lines such sequences up differently, so other states share a grid
    d.node(*inputs, hidden_size=hidden, direction=direction, outputs=3)
