"""Recipes for functions of single elements, and for operators that make a tensor from nothing."""

import numpy as np
from onnx import TensorProto, helper

from properties.onnx_operators.drawing import MICROSOFT, Graph, recipe

_TYPES = [np.float32, np.float16, np.float64, np.bool_, np.int8, np.int16, np.int32, np.int64]
_TYPES += [np.uint8, np.uint16, np.uint32, np.uint64]


def _code(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _coefficient(d):
    return d.maybe(0.5, 0.0, 1.0, -1.5, 3.0, 0.1)


def _operands(d, count, extreme=True):
    shape, dtype = d.shape(), d.dtype()
    return [d.values(d.narrowed(shape), dtype, extreme) for _ in range(count)]


@recipe("Abs Neg Sign Ceil Floor Round Sqrt Reciprocal Exp Log IsNaN Erf Not BitwiseNot Identity")
@recipe("Sin Cos Tan Asin Acos Atan Sinh Cosh Asinh Acosh Atanh")
@recipe("Relu Sigmoid Tanh Softplus Softsign HardSwish Mish")
@recipe("Gelu", MICROSOFT)
def unary(d):
    d.node(d.data(extreme=True))


@recipe("LeakyRelu ThresholdedRelu Elu Celu Selu HardSigmoid Swish Shrink")
def activation(d):
    d.node(
        d.data(extreme=d.operator != "Shrink"),
        **{name: _coefficient(d) for name in ("alpha", "beta", "gamma", "bias", "lambd")},
    )


@recipe("Gelu")
def gelu(d):
    d.node(d.data(extreme=True), approximate=d.maybe("tanh", "none"))


@recipe("QuickGelu", MICROSOFT)
def quick_gelu(d):
    d.node(d.data(), alpha=_coefficient(d))


@recipe("BiasGelu FastGelu", MICROSOFT)
def biased_gelu(d):
    x = d.data(1)
    bias = d.values(x.shape[-1:], x.dtype)
    d.node(x, bias if d.operator == "BiasGelu" else d.maybe(bias))


@recipe("IsInf")
def is_inf(d):
    d.node(d.data(extreme=True), detect_negative=d.flag(), detect_positive=d.flag())


@recipe("Add Sub Mul BitwiseAnd BitwiseOr BitwiseXor And Or Xor")
@recipe("Equal Greater GreaterOrEqual Less LessOrEqual")
def binary(d):
    d.node(*_operands(d, 2))


@recipe("Div Mod")
def divide(d):
    a, b = _operands(d, 2)
    if b.dtype.kind != "f":  # the processor traps on these two, which ends ONNX Runtime's process
        b[(b == 0) | ((b == -1) & (a == np.iinfo(a.dtype).min).any())] = 3
    d.node(a, b, fmod=d.flag())


@recipe("Pow")
def power(d):
    shape = d.shape()
    x = d.values(d.narrowed(shape), d.dtype(), extreme=False)
    exponent = d.values(d.narrowed(shape), d.dtype(1) if d.opset >= 12 and d.one_in(2) else x.dtype)
    if d.one_in(3):
        exponent = np.array(d.pick(2, 3, 0.5, 0, 1, -1, -0.5, -2)).astype(exponent.dtype)
    d.node(x, exponent)


@recipe("BitShift")
def shift(d):
    x, bits = _operands(d, 2)
    most = 8 * x.itemsize + d.pick(-1, 2)
    d.node(x, d.integers(bits.shape, 0, most, x.dtype), direction=d.pick("LEFT", "RIGHT"))


@recipe("Max Min Sum Mean")
def combine(d):
    d.node(*_operands(d, d.between(1, 3)))


@recipe("PRelu")
def prelu(d):
    x = d.data(extreme=True)
    d.node(x, d.values(d.narrowed(list(x.shape)), x.dtype))


@recipe("Where")
def where(d):
    shape, dtype = d.shape(), d.dtype(1)
    d.node(*(d.values(d.narrowed(shape), kind, extreme=True) for kind in (np.bool_, dtype, dtype)))


@recipe("Clip")
def clip(d):
    x = d.data(extreme=True)
    low, high = (d.maybe(d.values((), x.dtype, extreme=d.opset >= 11)) for _ in range(2))
    d.node(x, min=low, max=high)


@recipe("Cast CastLike")
def cast(d):
    x, target = d.data(extreme=True), np.dtype(d.pick(*_TYPES))
    if x.dtype.kind == "f" and target.kind in "iu":  # what does not fit has no defined result
        x = np.asarray(np.clip(np.nan_to_num(x), -100 * (target.kind == "i"), 100))
    d.node(x, target_type=np.zeros(1, target), to=_code(target), saturate=d.flag())


@recipe("BitCast")
def bit_cast(d):
    x = d.data()
    d.node(x, to=_code(d.pick(*[t for t in _TYPES if np.dtype(t).itemsize == x.itemsize and t != np.bool_])))


@recipe("Dropout")
def dropout(d):
    ratio = d.maybe(0.5, 0.0)
    d.node(d.data(), ratio=ratio, training_mode=d.maybe(False), seed=d.maybe(3), outputs=d.between(1, 2))


@recipe("Constant")
def constant(d):
    options = {
        "value": Graph("float[2] {1.5, -2}"),
        "value_int": -3,
        "value_ints": d.several(d.extent(), -2, 2),
    }
    options |= {"value_float": 0.1, "value_floats": [0.5, -1.0]}
    name = d.pick(*options) if d.opset >= 12 else "value"
    d.node(**{name: options[name]})


@recipe("ConstantOfShape")
def constant_of_shape(d):
    value = d.maybe("float[1] {1.5}", "int64[1] {-7}", "bool[1] {1}", "uint8[1] {200}", "double[1] {0.1}")
    d.node(d.shape(), value=value and Graph(value))


@recipe("Shape Size")
def shape(d):
    d.node(d.data(), start=d.maybe(*range(-6, 7)), end=d.maybe(*range(-6, 7)))


@recipe("Range")
def progression(d):
    dtype = np.dtype(d.dtype())
    if dtype.kind == "f":
        start, delta = d.pick(0, 1, -0.3, 0.1, 5), d.pick(1, 0.1, 0.01, -0.1, 0.3, -2, 1 / 3, 0.7)
        limit = start + delta * d.pick(10, 3, 0, -2, 100, 7.5, 30, 5000)
    else:
        start, limit, delta = d.between(-9, 9), d.between(-9, 9), d.pick(1, -1, 2, -3, 20)
    d.node(*(np.array(n, dtype) for n in (start, limit, delta)))


@recipe("EyeLike")
def eye_like(d):
    d.node(d.data(2, 2), k=d.maybe(*range(-6, 7)), dtype=d.maybe(*map(_code, _TYPES)))


@recipe("OneHot")
def one_hot(d):
    # ONNX Runtime has kernels for some triples of types only.
    i64, i32, f32 = np.int64, np.int32, np.float32
    types = d.pick(
        (i64, i64, f32), (i64, i64, i64), (f32, f32, f32), (f32, i64, i64), (i32, f32, i32), (i64, i32, f32)
    )
    shape, depth = d.shape(), d.between(1, 5)
    indices = d.integers(shape, -depth - 2, depth + 1) + d.pick(0, 0, 0.5)
    depth = np.full(d.pick((), (1,)), depth + d.pick(0, 0.5)).astype(types[1])
    d.node(
        np.asarray(indices).astype(types[0]),
        depth,
        d.values([2], types[2]),
        axis=d.maybe(d.axis(len(shape) + 1)),
    )


@recipe("HannWindow HammingWindow BlackmanWindow")
def window(d):
    size = np.array(d.pick(8, 2, 3, 1, 0, 33), d.dtype())
    d.node(size, periodic=d.flag(), output_datatype=d.maybe(TensorProto.DOUBLE, TensorProto.FLOAT))


@recipe("MelWeightMatrix")
def mel_weights(d):
    rate = d.pick(16000, 8000, 22050, 8192)
    edges = d.pick(0.0, 20.0, 125.0, 1000.0), rate / d.pick(2, 2.5, 4)
    d.node(d.pick(8, 1, 3, 40, 80), d.pick(16, 400, 512, 33), rate, *edges, output_datatype=d.maybe(1, 11))
