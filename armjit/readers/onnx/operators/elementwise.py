"""Arithmetic, logic, activations and casts."""

import math
from functools import reduce
from typing import Literal

import numpy as np

from armjit.errors import UnsupportedError
from armjit.graph import Tensor
from armjit.layers.arithmetic import LogicalBinary, Prelu
from armjit.layers.conversion import Cast, Reinterpret
from armjit.readers.onnx.builder import Operand
from armjit.readers.onnx.constants import data_type_of
from armjit.readers.onnx.lowering import MICROSOFT, Flag, lowers
from armjit.readers.onnx.scope import Node
from armjit.readers.onnx.values import Value
from armjit.tensors import DataType

_ACTIVATIONS = {
    "Relu": "ReLu",
    "Sigmoid": "Sigmoid",
    "Tanh": "TanH",
    "Softplus": "SoftReLu",
    "HardSwish": "HardSwish",
}
_RENAMED = {"IsNaN": "IsNan", "Not": "LogicalNot", "Max": "Maximum", "Min": "Minimum", "Sum": "Add"}
RoundMode = Literal["up", "down", "nearest"]


@lowers(*_ACTIVATIONS)
def activation(node: Node, x: Tensor) -> Tensor:
    return node.activation(_ACTIVATIONS[node.operator], x)


@lowers("Abs", "Neg", "Sign", "Ceil", "Floor", "Round", "Sqrt", "Reciprocal", "Exp", "Log", "IsNaN")
@lowers("Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh")
@lowers("Not", "BitwiseNot")
def unary(node: Node, x: Tensor) -> Tensor:
    return node.unary(_RENAMED.get(node.operator, node.operator), x)


@lowers("Erf")
def erf(node: Node, x: Tensor) -> Tensor:
    return node.cast(node.unary("Erf", node.floating(x)), x.info.dtype)


@lowers("Expm1")
def expm1(node: Node, x: Tensor) -> Tensor:
    """Elu is this function below zero, and exp(x) - 1 = exp(x) * (1 - exp(-x))."""
    real = node.widened(x)
    below = node.activation("Elu", node.unary("Neg", node.unary("Abs", real)))
    above = node.mul(node.unary("Exp", real), node.unary("Neg", below))
    return node.cast(node.select(node.compare("Less", real, 0), below, above), x.info.dtype)


@lowers("Log1p")
def log1p(node: Node, x: Tensor) -> Tensor:
    """The logarithm of the rounded 1 + x, corrected by what the rounding left of x."""
    real = node.widened(x)
    total = node.add(real, 1)
    left = node.sub(total, 1)
    y = node.mul(
        node.unary("Log", total), node.select(node.compare("Equal", left, real), 1, node.div(real, left))
    )
    return node.cast(node.select(node.compare("Equal", left, 0), real, y), x.info.dtype)


@lowers("IsInf")
def is_inf(node: Node, x: Tensor, *, detect_negative: Flag = 1, detect_positive: Flag = 1) -> Tensor:
    if detect_negative and detect_positive:
        return node.unary("IsInf", x)
    return node.compare(
        "Equal", x, math.inf if detect_positive else -math.inf if detect_negative else math.nan
    )


@lowers("Add", "Sub", "Mul", "Div", "BitwiseAnd", "BitwiseOr", "BitwiseXor")
def binary(node: Node, a: Tensor, b: Tensor) -> Tensor:
    return node.binary(node.operator, a, b)


@lowers("Max", "Min", "Sum")
def combine(node: Node, first: Tensor, *rest: Tensor) -> Tensor:
    return reduce(lambda a, b: node.binary(_RENAMED[node.operator], a, b), rest, first)


@lowers("Mean")
def mean(node: Node, first: Tensor, *rest: Tensor) -> Tensor:
    return node.div(reduce(node.add, rest, first), 1 + len(rest))


@lowers("Pow")
def power(node: Node, x: Tensor, exponent: Tensor) -> Tensor:
    """The exponent may have another type than the base, and the result has the base's."""
    dtype = x.info.dtype
    if not x.info.data_type.is_float and exponent.info.data_type.is_float:
        x = node.widened(x)
    return node.cast(node.binary("Power", x, node.cast(exponent, x.info.dtype)), dtype)


@lowers("Mod")
def mod(node: Node, a: Tensor, b: Tensor, *, fmod: Flag = 0) -> Tensor:
    return node.binary("TruncMod" if fmod else "FloorMod", a, b)


@lowers("BitShift")
def bit_shift(node: Node, x: Tensor, bits: Tensor, *, direction: Literal["LEFT", "RIGHT"]) -> Tensor:
    return node.binary(f"Shift{direction.title()}", x, bits)


@lowers("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
def compare(node: Node, a: Tensor, b: Tensor) -> Tensor:
    return node.compare(node.operator, a, b)


@lowers("And", "Or", "Xor")
def logical(node: Node, a: Tensor, b: Tensor) -> Tensor:
    return node.layer(LogicalBinary(f"Logical{node.operator}"), a, b)


@lowers("Where")
def where(node: Node, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return node.select(condition, a, b)


@lowers("Clip")
def clip(node: Node, x: Tensor, min: Tensor | None = None, max: Tensor | None = None) -> Tensor:
    """A missing bound is the type's finite limit, so infinities do not pass. Float16 has float32's."""
    bounds: list[Operand | None] = [bound and node.scalar(bound) for bound in (min, max)]
    if x.info.data_type.is_float and x.info.data_type is not DataType.BFloat16:
        wide = x.info.data_type is DataType.Float64 and node.opset >= 11
        limit = float(np.finfo(np.float64 if wide else np.float32).max)
        low, high = -limit if min is None else min.value, limit if max is None else max.value
        if low is not None and high is not None:
            # A bound that is NaN limits nothing, in ONNX Runtime.
            low, high = np.fmax(low, -np.inf).item(), np.fmin(high, np.inf).item()
            return node.activation("BoundedReLu", x, high, low)
        bounds = [bounds[0] or -limit, bounds[1] or limit]
    for function, bound in zip(("Maximum", "Minimum"), bounds, strict=True):
        if bound is not None:
            x = node.binary(
                function, x, node.cast(bound, x.info.dtype) if isinstance(bound, Tensor) else bound
            )
    return x


@lowers("LeakyRelu")
def leaky_relu(node: Node, x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return node.activation("LeakyReLu", x, alpha)


@lowers("PRelu")
def prelu(node: Node, x: Tensor, slope: Tensor) -> Tensor:
    return node.layer(Prelu(), x, slope)


@lowers("ThresholdedRelu")
def thresholded_relu(node: Node, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return node.select(node.compare("Greater", x, alpha), x, 0)


@lowers("Elu")
def elu(node: Node, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return node.activation("Elu", x, alpha)


@lowers("Celu")
def celu(node: Node, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    if alpha > 0:
        return node.mul(node.activation("Elu", node.div(x, alpha)), alpha)
    below = node.mul(expm1(node, node.div(x, alpha)), alpha)
    return node.select(node.compare("Less", x, 0), below, x)


@lowers("Selu")
def selu(node: Node, x: Tensor, *, alpha: float = 1.67326319, gamma: float = 1.05070102) -> Tensor:
    return node.mul(node.activation("Elu", x, alpha), gamma)


@lowers("HardSigmoid")
def hard_sigmoid(node: Node, x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return node.activation("HardSigmoid", x, alpha, beta)


@lowers("Softsign")
def softsign(node: Node, x: Tensor) -> Tensor:
    return node.div(x, node.add(node.unary("Abs", x), 1))


@lowers("Shrink")
def shrink(node: Node, x: Tensor, *, bias: float = 0.0, lambd: float = 0.5) -> Tensor:
    real = node.widened(x)
    upper = node.select(node.compare("Greater", real, lambd), node.sub(real, bias), 0)
    y = node.select(node.compare("Less", real, -lambd), node.add(real, bias), upper)
    # An integer that leaves its type's range wraps, in ONNX Runtime.
    return node.cast(y if x.info.data_type.is_float else node.cast(y, np.int64), x.info.dtype)


@lowers("Gelu", domains=("", MICROSOFT))
def gelu(node: Node, x: Tensor, *, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    return node.activation("GeluTanh" if approximate == "tanh" else "Gelu", x)


@lowers("Cast")
def cast(node: Node, x: Tensor, *, to: int, saturate: Flag = 1, round_mode: RoundMode = "up") -> Tensor:
    """`saturate` and `round_mode` concern only the 8-bit floats, which are refused."""
    return _converted(node, x, data_type_of(to))


def _converted(node: Node, x: Tensor, data_type: DataType) -> Tensor:
    """Unlike `node.cast`, it rounds to float16 even if the next node is a Cast back."""
    return x if x.info.data_type is data_type else node.layer(Cast(), x, like=data_type)


@lowers("CastLike")
def cast_like(
    node: Node, x: Tensor, like: Tensor, *, saturate: Flag = 1, round_mode: RoundMode = "up"
) -> Tensor:
    return _converted(node, x, like.info.data_type)


@lowers("BitCast")
def bit_cast(node: Node, x: Tensor, *, to: int) -> Tensor:
    if data_type_of(to) is DataType.Boolean:
        return node.cast(node.layer(Reinterpret(), x, like=np.uint8), np.bool_)
    return node.layer(Reinterpret(), x, like=data_type_of(to))


@lowers("Identity", moves=True)
def identity(node: Node, x: Value) -> Value:
    return x


@lowers("Dropout", moves=True)
def dropout(
    node: Node, x: Tensor, ratio: Tensor | None = None, training_mode: Tensor | None = None, *, seed: int = 0
) -> list[Tensor]:
    if training_mode is not None and node.known(training_mode, "a training_mode").any():
        raise UnsupportedError("training_mode=True")
    if not node.wants(1):
        return [x]
    # Before opset 12 the mask has no meaning outside training, and ONNX Runtime fills it with zeros.
    kept = node.constant(node.opset >= 12, np.bool_ if node.opset >= 10 else x.info.dtype)
    return [x, node.broadcast(kept, node.shape(x))]
