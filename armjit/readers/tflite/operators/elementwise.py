"""Operators on single elements, and changes of type."""

from functools import reduce

import numpy as np

from armjit.errors import UnsupportedError
from armjit.graph import Tensor
from armjit.layers.activation import Activation, ElementwiseUnary, Floor
from armjit.layers.arithmetic import Comparison, ElementwiseBinary, LogicalBinary, Prelu, Select
from armjit.layers.conversion import Cast, Quantize
from armjit.layers.operation import Operation
from armjit.layers.reduction import Reduce
from armjit.layers.reshaping import ExpandDims, Reshape
from armjit.readers.tflite.file import TensorRecord
from armjit.readers.tflite.node import ACTIVATIONS, Node, converts, require
from armjit.tensors import DataType, TensorInfo

# The operators that are one layer, with the same inputs and no options but a fused activation.
ONE_LAYER: dict[str, Operation] = {
    **{name: activation for name, activation in ACTIVATIONS.items() if activation},
    "RELU_0_TO_1": Activation("BoundedReLu", 1.0, 0.0),
    "LOGISTIC": Activation("Sigmoid"),
    "ELU": Activation("Elu"),
    "HARD_SWISH": Activation("HardSwish"),
    "SQUARE": Activation("Square"),
    "FLOOR": Floor(),
    **{
        function.upper(): ElementwiseUnary(function)
        for function in "Abs Ceil Cos Exp Imag Log Real Round Rsqrt Sign Sin Sqrt".split()  # noqa: SIM905
    },
    "COMPLEX_ABS": ElementwiseUnary("Abs"),
    "LOGICAL_NOT": ElementwiseUnary("LogicalNot"),
    **{function.upper(): ElementwiseBinary(function) for function in ("Add", "Atan2", "Div", "Mul", "Sub")},
    "POW": ElementwiseBinary("Power"),
    "SQUARED_DIFFERENCE": ElementwiseBinary("SqDiff"),
    "EQUAL": Comparison("Equal"),
    "NOT_EQUAL": Comparison("NotEqual"),
    "LOGICAL_AND": LogicalBinary("LogicalAnd"),
    "LOGICAL_OR": LogicalBinary("LogicalOr"),
    "PRELU": Prelu(),
}

# The same, but they compute on the stored values, whatever the scales say.
ON_STORED_VALUES: dict[str, Operation] = {
    "NEG": ElementwiseUnary("Neg"),
    "FLOOR_DIV": ElementwiseBinary("FloorDiv"),
    "FLOOR_MOD": ElementwiseBinary("FloorMod"),
    "BITWISE_XOR": ElementwiseBinary("BitwiseXor"),
}

_ORDERINGS = {
    "GREATER": "Greater",
    "GREATER_EQUAL": "GreaterOrEqual",
    "LESS": "Less",
    "LESS_EQUAL": "LessOrEqual",
}
_STABLEHLO = {
    "ADD": ("Add", "LogicalOr"),
    "MULTIPLY": ("Mul", "LogicalAnd"),
    "MAXIMUM": ("Maximum", "LogicalOr"),
    "MINIMUM": ("Minimum", "LogicalAnd"),
}


@converts(*ONE_LAYER)
def one_layer(node: Node) -> Tensor:
    return node.finish(ONE_LAYER[node.record.name], *node.inputs())


@converts(*ON_STORED_VALUES)
def on_stored_values(node: Node) -> Tensor:
    return node.add(ON_STORED_VALUES[node.record.name], *map(node.plain, node.inputs()))


@converts(*_ORDERINGS)
def ordering(node: Node) -> Tensor:
    """Unlike 8-bit values, 16-bit ones are compared as they are stored."""
    operands = [node.plain(x) if x.info.dtype == np.int16 else x for x in node.inputs()]
    return node.finish(Comparison(_ORDERINGS[node.record.name]), *operands)


@converts("MAXIMUM", "MINIMUM")
def extremum(node: Node) -> Tensor:
    return node.binary(node.record.name.title(), node.unscaled(0), node.unscaled(1))


@converts(*(f"STABLEHLO_{name}" for name in _STABLEHLO))
def stablehlo_binary(node: Node) -> Tensor:
    of_numbers, of_booleans = _STABLEHLO[node.record.name.removeprefix("STABLEHLO_")]
    booleans = node[0].info.data_type is DataType.Boolean
    operation = LogicalBinary(of_booleans) if booleans else ElementwiseBinary(of_numbers)
    return node.add(operation, *map(node.plain, node.inputs()))


@converts("RIGHT_SHIFT")
def right_shift(node: Node) -> Tensor:
    """A count is clamped to the bits that there are."""
    x, count = node.plain(node[0]), node.plain(node[1])
    return node.binary("ShiftRight", x, node.clamped(count, 0, 8 * x.info.dtype.itemsize - 1))


@converts("LEAKY_RELU")
def leaky_relu(node: Node) -> Tensor:
    return node.finish(Activation("LeakyReLu", float(node.option("Alpha"))), node[0])


@converts("GELU")
def gelu(node: Node) -> Tensor:
    return node.finish(Activation("GeluTanh" if node.option("Approximate") else "Gelu"), node[0])


@converts("ADD_N")
def add_n(node: Node) -> Tensor:
    return reduce(lambda a, b: node.finish(ElementwiseBinary("Add"), a, b), node.inputs()[1:], node[0])


@converts("SELECT", "SELECT_V2")
def select(node: Node) -> Tensor:
    """In SELECT, a condition with one axis chooses along the first axis of the values, not the last."""
    condition = node[0]
    if node.record.name == "SELECT" and node.rank(0) == 1:
        if node[1].shape == ():
            condition = node.add(Reshape(()), condition)
        elif node.rank(1) > 1:
            condition = node.add(ExpandDims(tuple(range(1, node.rank(1)))), condition)
    return node.add(Select(), condition, node.unscaled(1), node.unscaled(2))


@converts("QUANTIZE")
def quantize(node: Node) -> Tensor:
    """Only here do the scales of int32 tensors count. float32 could not hold all their values."""
    x, result = node[0], node.result()
    if x.info.data_type.is_float or DataType.Signed32 not in (x.info.data_type, result.data_type):
        return node.finish(Quantize(), x)
    (old_scale, old_zero), (new_scale, new_zero) = map(_one_scale, (node.declared(0), node.declared_result()))
    centred = node.binary("Sub", node.cast(x, TensorInfo(None, DataType.Float64)), old_zero)
    steps = node.add(ElementwiseUnary("Round"), node.binary("Mul", centred, old_scale / new_scale))
    return node.cast(node.binary("Add", steps, new_zero), result)


def _one_scale(record: TensorRecord) -> tuple[float, int]:
    fits = record.scales.size == 1 and record.zero_points.size <= 1 and 0 < record.scales[0] < np.inf
    require(fits, f"tensor {record.name!r} needs one positive scale, not {record.scales}")
    return record.scales.item(), int(record.zero_points.sum())


@converts("DEQUANTIZE")
def dequantize(node: Node) -> Tensor:
    return node.dequantized(node.weights(0))


@converts("DENSIFY")
def densify(node: Node) -> Tensor:
    """Sparse constants are made dense as they are read."""
    return node[0]


@converts("CAST")
def cast(node: Node) -> Tensor:
    """It converts the stored values, and pays no heed to scales."""
    return node.cast(node[0], node.result())


@converts("BITCAST")
def bitcast(node: Node) -> Tensor:
    if node[0].info.dtype.itemsize != node.result().dtype.itemsize:
        raise UnsupportedError("types of different widths")
    return node.reinterpreted(node[0], node.result())


@converts("FAKE_QUANT")
def fake_quant(node: Node) -> Tensor:
    """Rounds to 2**bits steps over a range that is nudged so that zero is one of them."""
    low, high, bits = node.option("Min"), node.option("Max"), node.option("NumBits")
    require(2 <= bits <= 16 and 1e-30 < high - low < 1e30, f"it cannot cut {low}..{high} into {bits} bits")
    top = np.float32(2**bits - 1)
    scale = (np.float32(high) - np.float32(low)) / top
    zero = np.floor(np.clip(-np.float32(low) / scale, 0, top) + np.float32(0.5))
    low, high = float(-zero * scale), float((top - zero) * scale)
    x = node.add(ElementwiseBinary("Sub"), node.add(Activation("BoundedReLu", high, low), node[0]), low)
    steps = node.add(Floor(), node.add(Activation("Linear", float(1 / scale), 0.5), x))
    return node.add(Activation("Linear", float(scale), low), steps)


@converts("BUCKETIZE")
def bucketize(node: Node) -> Tensor:
    """How many of the boundaries each element has reached."""
    boundaries = np.array(node.option("Boundaries") or (), np.float32)
    x = node.add(Cast(), node.add(ExpandDims((-1,)), node[0]), like=TensorInfo(None, DataType.Float64))
    reached = node.add(Comparison("GreaterOrEqual"), x, boundaries.astype(np.float64))
    return node.add(Reduce((-1,)), node.add(Cast(), reached, like=node.result()))
