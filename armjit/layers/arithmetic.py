"""Functions of several elements, with NumPy's broadcasting."""

from collections.abc import Callable, Sequence

import numpy as np

from armjit.layers.operation import (
    Element,
    Infos,
    Operation,
    broadcast,
    per_tensor,
    require,
    require_choice,
    require_same_kind,
)
from armjit.tensors import Array, DataType, Dims, Shape


def _divide(a: Array, b: Array) -> Array:
    """Integers divide towards zero, and give zero for a divisor of zero."""
    return np.asarray((a - np.fmod(a, b)) // b if a.dtype.kind in "iu" else a / b)


def _floor_divide(a: Array, b: Array) -> Array:
    return np.asarray(a // b if a.dtype.kind in "iu" else np.floor(a / b))


def _power(a: Array, b: Array) -> Array:
    if a.dtype.kind != "i":
        return np.asarray(a**b)
    return np.where((b < 0) & (np.abs(a) != 1), 0, a ** np.where(b < 0, b & 1, b))


Binary = Callable[[Array, Array], Array]
BINARY: dict[str, Binary] = {
    "Add": np.add,
    "Div": _divide,
    "Maximum": np.maximum,
    "Minimum": np.minimum,
    "Mul": np.multiply,
    "Sub": np.subtract,
    "SqDiff": lambda a, b: (a - b) * (a - b),
    "Power": _power,
    "FloorDiv": _floor_divide,
    "FloorMod": np.mod,
    "TruncMod": np.fmod,
    "Atan2": np.arctan2,
    "BitwiseAnd": np.bitwise_and,
    "BitwiseOr": np.bitwise_or,
    "BitwiseXor": np.bitwise_xor,
    "ShiftLeft": np.left_shift,
    "ShiftRight": np.right_shift,
}
COMPARISONS: dict[str, Binary] = {
    "Equal": np.equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "NotEqual": np.not_equal,
}
LOGICAL: dict[str, Binary] = {
    "LogicalAnd": np.logical_and,
    "LogicalOr": np.logical_or,
    "LogicalXor": np.logical_xor,
}


class Broadcasting(Operation, abstract=True):
    arity = (2, 2)
    input_names = "a b"

    def shape(self, *inputs: Dims) -> Shape:
        return broadcast(*inputs)

    def outline(self, *inputs: Shape) -> Shape:
        return broadcast(*inputs)

    def follow(self, axis: int, *inputs: Dims) -> int | None:
        return axis + max(map(len, inputs)) - len(inputs[0])


class ElementwiseBinary(Broadcasting):
    """One of `BINARY`. FloorMod has the divisor's sign, TruncMod the dividend's."""

    function: str = "Add"

    def check(self, inputs: Infos, outputs: Infos) -> None:
        require_choice("function", self.function, BINARY)
        require_same_kind(*inputs, *outputs)
        x = inputs[0]
        kind = "f" if x.quantization or x.data_type.is_float else x.dtype.kind
        kinds = "iu" if self.function.startswith(("Bitwise", "Shift")) else "fiu"
        kinds = {"Atan2": "f", "Add": "fiuc", "Sub": "fiuc", "Mul": "fiuc"}.get(self.function, kinds)
        require(kind in kinds, f"{self.function} cannot take {x.data_type}")

    def evaluate(self, *inputs: Array) -> Array:
        return BINARY[self.function](*inputs)

    def compute(self, arrays: Sequence[Array], inputs: Infos, outputs: Infos) -> list[Array]:
        quantizations = per_tensor(*inputs, *outputs)
        if not quantizations or self.function not in ("Add", "Sub", "Mul"):
            return super().compute(arrays, inputs, outputs)
        a, b = (q.centred(x).astype(np.float32) for q, x in zip(quantizations, arrays, strict=False))
        scale_a, scale_b, scale = (np.float32(q.scale) for q in quantizations)
        if self.function == "Mul":
            steps = a * b * (scale_a * scale_b / scale)
        else:
            steps = self.evaluate(a * (scale_a / scale), b * (scale_b / scale))
        return [quantizations[2].store(steps, outputs[0].dtype)]


class Addition(ElementwiseBinary):
    """Arm NN's older name for ElementwiseBinary Add."""

    function: str = "Add"


class Subtraction(ElementwiseBinary):
    """Arm NN's older name for ElementwiseBinary Sub."""

    function: str = "Sub"


class Multiplication(ElementwiseBinary):
    """Arm NN's older name for ElementwiseBinary Mul."""

    function: str = "Mul"


class Division(ElementwiseBinary):
    """Arm NN's older name for ElementwiseBinary Div."""

    function: str = "Div"


class Maximum(ElementwiseBinary):
    """Arm NN's older name for ElementwiseBinary Maximum."""

    function: str = "Maximum"


class Minimum(ElementwiseBinary):
    """Arm NN's older name for ElementwiseBinary Minimum."""

    function: str = "Minimum"


class Prelu(Broadcasting):
    """The first input, times the second where it is negative."""

    input_names = "x slope"

    def check(self, inputs: Infos, outputs: Infos) -> None:
        require_same_kind(*inputs, *outputs)
        require(inputs[0].dtype.kind not in "bc", f"it cannot take {inputs[0].data_type}")

    def evaluate(self, *inputs: Array) -> Array:
        x, slope = inputs
        return np.where(x < 0, x * slope, x)


class Comparison(Broadcasting):
    """One of `COMPARISONS`, on real values."""

    function: str = "Equal"

    def elements(self, inputs: Infos) -> list[Element]:
        return [(DataType.Boolean, None)]

    def check(self, inputs: Infos, outputs: Infos) -> None:
        require_choice("function", self.function, COMPARISONS)
        require_same_kind(*inputs)
        require(
            inputs[0].dtype.kind != "c" or self.function in ("Equal", "NotEqual"), "Complex64 has no order"
        )
        require(outputs[0].data_type is DataType.Boolean, "its output must be Boolean")

    def evaluate(self, *inputs: Array) -> Array:
        return COMPARISONS[self.function](*inputs)


class LogicalBinary(Broadcasting):
    """One of `LOGICAL`."""

    function: str = "LogicalAnd"

    def check(self, inputs: Infos, outputs: Infos) -> None:
        require_choice("function", self.function, LOGICAL)
        booleans = all(info.data_type is DataType.Boolean for info in (*inputs, *outputs))
        require(booleans, "its inputs and its output must be Boolean")

    def evaluate(self, *inputs: Array) -> Array:
        return LOGICAL[self.function](*inputs)


class Select(Broadcasting):
    """The second input where the first is true, else the third."""

    arity = (3, 3)
    input_names = "condition if_true if_false"

    def elements(self, inputs: Infos) -> list[Element]:
        return super().elements(inputs[1:])

    def follow(self, axis: int, *inputs: Dims) -> int | None:
        return axis + max(map(len, inputs)) - len(inputs[1])

    def check(self, inputs: Infos, outputs: Infos) -> None:
        require(inputs[0].data_type is DataType.Boolean, "its condition must be Boolean")
        require_same_kind(*inputs[1:], *outputs)

    def evaluate(self, *inputs: Array) -> Array:
        return np.where(inputs[0], inputs[1], inputs[2])
