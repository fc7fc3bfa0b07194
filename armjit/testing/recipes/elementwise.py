"""Recipes for functions of single elements, and for changes of type."""

from functools import partial

import numpy as np

from armjit.graph import Layer, Tensor
from armjit.layers import activation, arithmetic, conversion
from armjit.layers.operation import Operation
from armjit.tensors import DataType, TensorInfo
from armjit.testing.recipes.table import recipe
from armjit.testing.sketch import QUANTIZED, Sketch, kind_of

_PLAIN = [t for t in DataType if not t.is_quantized and t not in (DataType.BFloat16, DataType.Complex64)]


def any_activation(s: Sketch) -> activation.Activation:
    function = s.pick(*["ReLu", "BoundedReLu"] * 4, "HardSwish", "Sigmoid", *activation.ACTIVATIONS)
    a, b = s.pick((None, None), (None, None), (1.0, -1.0), (0.3, 0.125), (2.5, -0.7))
    return activation.Activation(function, a, b)


@recipe("Activation", "fqi", weight=12)
def _activation(s: Sketch, x: Tensor) -> Layer:
    if kind_of(x.info.data_type) == "i":
        return s.add(activation.Activation(s.pick("ReLu", "BoundedReLu", "Abs", "Square")), x)
    return s.add(any_activation(s), x)


@recipe("ElementwiseUnary", weight=3)
def _unary(s: Sketch, x: Tensor) -> Layer:
    others = ("LogicalNot", "BitwiseNot", "Real", "Imag")
    real = [name for name in activation.UNARY if name not in others]
    functions = {"b": ["LogicalNot"], "i": ["Abs", "Neg", "Sign", "BitwiseNot"]}
    return s.add(activation.ElementwiseUnary(s.pick(*functions.get(kind_of(x.info.data_type), real))), x)


@recipe("Floor", "fq")
def _floor(s: Sketch, x: Tensor) -> Layer:
    return s.add(activation.Floor(), x)


def _pair(s: Sketch, x: Tensor) -> tuple[Tensor, Tensor]:
    """`x` and a tensor that broadcasts with it, in either order."""
    shape = s.broadcastable(x.info.dims)
    if s.one_in(8):
        shape = tuple(3 if n == 1 else n for n in x.info.dims)  # `x` is the one that is broadcast
    other = s.operand(shape, x.info.data_type, besides=x)
    return (other, x) if s.one_in(3) else (x, other)


@recipe("ElementwiseBinary", "fqi", weight=12)
def _binary(s: Sketch, x: Tensor) -> Layer:
    integers = kind_of(x.info.data_type) == "i"
    unfit = ("Atan2",) if integers else ("Bitwise", "Shift")
    functions = [name for name in arithmetic.BINARY if not name.startswith(unfit)]
    function = s.pick(*functions) if s.one_in(2) else s.pick("Add", "Add", "Mul", "Sub")
    return s.add(arithmetic.ElementwiseBinary(function), *_pair(s, x))


def _on_pair(operation: Operation, s: Sketch, x: Tensor) -> Layer:
    return s.add(operation, *_pair(s, x))


for _operation in (
    arithmetic.Addition(),
    arithmetic.Subtraction(),
    arithmetic.Multiplication(),
    arithmetic.Division(),
    arithmetic.Maximum(),
    arithmetic.Minimum(),
):
    recipe(_operation.type, "fqi")(partial(_on_pair, _operation))


@recipe("Prelu", "fq", weight=2)
def _prelu(s: Sketch, x: Tensor) -> Layer:
    return s.add(arithmetic.Prelu(), x, s.operand(s.broadcastable(x.info.dims), x.info.data_type, besides=x))


@recipe("Comparison")
def _comparison(s: Sketch, x: Tensor) -> Layer:
    return s.add(arithmetic.Comparison(s.pick(*arithmetic.COMPARISONS)), *_pair(s, x))


@recipe("LogicalBinary", "b", weight=4)
def _logical(s: Sketch, x: Tensor) -> Layer:
    return s.add(arithmetic.LogicalBinary(s.pick(*arithmetic.LOGICAL)), *_pair(s, x))


@recipe("Select")
def _select(s: Sketch, x: Tensor) -> Layer:
    return s.add(arithmetic.Select(), s.operand(s.broadcastable(x.info.dims), DataType.Boolean), *_pair(s, x))


@recipe("Quantize", "fq", weight=3)
def _quantize(s: Sketch, x: Tensor) -> Layer:
    data_type = s.pick(*QUANTIZED)
    info = TensorInfo(x.shape, data_type, s.quantization(data_type, s.real(x)))
    if x.shape and s.one_in(8):
        info = s.per_axis(info, s.axis(len(x.shape)))
    if x.info.data_type.is_float and not (x.producer.inputs or x.consumers) and info.quantization:
        # Halfway between two steps, the rounding mode shows, and so does multiplying instead of dividing.
        values, scales = s.values[x], info.quantization.broadcast(len(x.info.dims))[0]
        ties = (np.floor(values / scales) + 0.5) * scales
        np.copyto(values, ties, where=s.random.random(values.shape) < 0.3)
    return s.add(conversion.Quantize(), x, element=(data_type, info.quantization))


@recipe("Dequantize", "q", weight=3)
def _dequantize(s: Sketch, x: Tensor) -> Layer:
    data_type = DataType.Float16 if s.one_in(5) else DataType.Float32
    return s.add(conversion.Dequantize(), x, element=(data_type, None))


@recipe("Cast", weight=2)
def _cast(s: Sketch, x: Tensor) -> Layer:
    return s.add(conversion.Cast(), x, element=(s.pick(*[DataType.Float32] * 4, *_PLAIN), None))


@recipe("ConvertFp32ToFp16", "f")
def _to_half(s: Sketch, x: Tensor) -> Layer:
    return s.add(conversion.ConvertFp32ToFp16(), x)


@recipe("ConvertFp16ToFp32", "f")
def _from_half(s: Sketch, x: Tensor) -> Layer:
    return s.add(conversion.ConvertFp16ToFp32(), x)


@recipe("Reinterpret", "qi")
def _reinterpret(s: Sketch, x: Tensor) -> Layer:
    alike = [
        t for t in (*QUANTIZED, *_PLAIN) if t.dtype.kind in "iu" and t.dtype.itemsize == x.info.dtype.itemsize
    ]
    info = s.info(x.info.dims, s.pick(*alike))
    return s.add(conversion.Reinterpret(), x, element=(info.data_type, info.quantization))


@recipe("DynamicQuantize", "f")
def _dynamic_quantize(s: Sketch, x: Tensor) -> Layer:
    return s.add(conversion.DynamicQuantize(), x)
