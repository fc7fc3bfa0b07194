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
from armjit.layers.reshaping import ExpandDims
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
        for function in "Abs Ceil Cos Exp Imag Log Neg Real Round Rsqrt Sign Sin Sqrt".split()  # noqa: SIM905
    },
    "COMPLEX_ABS": ElementwiseUnary("Abs"),
    "LOGICAL_NOT": ElementwiseUnary("LogicalNot"),
    **{
        function.upper(): ElementwiseBinary(function)
        for function in ("Add", "Atan2", "Div", "Maximum", "Minimum", "Mul", "Sub")
    },
    "POW": ElementwiseBinary("Power"),
    "SQUARED_DIFFERENCE": ElementwiseBinary("SqDiff"),
    "FLOOR_DIV": ElementwiseBinary("FloorDiv"),
    "FLOOR_MOD": ElementwiseBinary("FloorMod"),
    "BITWISE_XOR": ElementwiseBinary("BitwiseXor"),
    "RIGHT_SHIFT": ElementwiseBinary("ShiftRight"),
    "EQUAL": Comparison("Equal"),
    "NOT_EQUAL": Comparison("NotEqual"),
    "GREATER": Comparison("Greater"),
    "GREATER_EQUAL": Comparison("GreaterOrEqual"),
    "LESS": Comparison("Less"),
    "LESS_EQUAL": Comparison("LessOrEqual"),
    "LOGICAL_AND": LogicalBinary("LogicalAnd"),
    "LOGICAL_OR": LogicalBinary("LogicalOr"),
    "PRELU": Prelu(),
    "SELECT_V2": Select(),
    "QUANTIZE": Quantize(),
    **{
        f"STABLEHLO_{name}": ElementwiseBinary(function)
        for name, function in {
            "ADD": "Add",
            "MULTIPLY": "Mul",
            "MAXIMUM": "Maximum",
            "MINIMUM": "Minimum",
        }.items()
    },
}


@converts(*ONE_LAYER)
def one_layer(node: Node) -> Tensor:
    return node.finish(ONE_LAYER[node.record.name], *node.inputs())


@converts("LEAKY_RELU")
def leaky_relu(node: Node) -> Tensor:
    return node.finish(Activation("LeakyReLu", float(node.option("Alpha"))), node[0])


@converts("GELU")
def gelu(node: Node) -> Tensor:
    return node.finish(Activation("GeluTanh" if node.option("Approximate") else "Gelu"), node[0])


@converts("ADD_N")
def add_n(node: Node) -> Tensor:
    return reduce(lambda a, b: node.finish(ElementwiseBinary("Add"), a, b), node.inputs()[1:], node[0])


@converts("SELECT")
def select(node: Node) -> Tensor:
    """A condition with one axis chooses along the first axis of the values, not the last."""
    condition = node[0]
    if node.rank(0) == 1 and node.rank(1) > 1:
        condition = node.add(ExpandDims(tuple(range(1, node.rank(1)))), condition)
    return node.finish(Select(), condition, node[1], node[2])


@converts("DEQUANTIZE")
def dequantize(node: Node) -> Tensor:
    return node.dequantized(node[0])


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
