"""Functions of one element."""

import math
from collections.abc import Callable

import numpy as np

from armjit.layers.operation import Element, Infos, SameShape, require, require_choice, require_same_kind
from armjit.tensors import Array, DataType


def erf(x: Array) -> Array:
    return np.fromiter(map(math.erf, x.ravel().tolist()), x.dtype, x.size).reshape(x.shape)


def sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


def _bounded(x: Array, high: float, low: float) -> Array:
    if x.dtype.kind in "iu":  # float bounds would take 64-bit integers through float64
        bounds = np.iinfo(x.dtype)
        high, low = (int(min(max(bound, bounds.min), bounds.max)) for bound in (high, low))
    return np.asarray(np.minimum(np.maximum(x, low), high))


ACTIVATIONS: dict[str, Callable[[Array, float, float], Array]] = {
    "Sigmoid": lambda x, a, b: sigmoid(x),
    "TanH": lambda x, a, b: a * np.tanh(b * x),
    "Linear": lambda x, a, b: a * x + b,
    "ReLu": lambda x, a, b: np.maximum(x, 0),
    "BoundedReLu": _bounded,
    "SoftReLu": lambda x, a, b: np.logaddexp(x, 0),
    "LeakyReLu": lambda x, a, b: np.where(x < 0, a * x, x),
    "Abs": lambda x, a, b: np.abs(x),
    "Sqrt": lambda x, a, b: np.sqrt(x),
    "Square": lambda x, a, b: x * x,
    "Elu": lambda x, a, b: np.where(x < 0, a * np.expm1(x), x),
    "HardSwish": lambda x, a, b: x * np.clip(x + 3, 0, 6) / 6,
    "Gelu": lambda x, a, b: x / 2 * (1 + erf(x / math.sqrt(2))),
    "GeluTanh": lambda x, a, b: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))),
    "HardSigmoid": lambda x, a, b: np.clip(a * x + b, 0, 1),
}
_DEFAULTS = {
    "TanH": (1.0, 1.0),
    "Linear": (1.0, 0.0),
    "BoundedReLu": (6.0, 0.0),
    "LeakyReLu": (0.01, 0.0),
    "Elu": (1.0, 0.0),
    "HardSigmoid": (0.2, 0.5),
}


class Activation(SameShape):
    """One of `ACTIVATIONS`. `a` and `b` are Arm NN's A and B; left out, they take the usual values."""

    function: str = "Sigmoid"
    a: float | None = None
    b: float | None = None

    @property
    def coefficients(self) -> tuple[float, float]:
        a, b = _DEFAULTS.get(self.function, (0.0, 0.0))
        return a if self.a is None else float(self.a), b if self.b is None else float(self.b)

    def check(self, inputs: Infos, outputs: Infos) -> None:
        require_choice("function", self.function, ACTIVATIONS)
        require(not any(map(math.isnan, self.coefficients)), "a and b must be numbers, not NaN")
        require_same_kind(*inputs, *outputs)
        if not (inputs[0].data_type.is_float or inputs[0].quantization):
            exact = self.function in ("ReLu", "BoundedReLu", "Abs", "Square")
            require(exact and inputs[0].dtype.kind in "iu", f"it cannot take {inputs[0].data_type}")

    def evaluate(self, *inputs: Array) -> Array:
        return ACTIVATIONS[self.function](inputs[0], *self.coefficients)


UNARY: dict[str, Callable[[Array], Array]] = {
    "Abs": np.abs,
    "Exp": np.exp,
    "Sqrt": np.sqrt,
    "Rsqrt": lambda x: 1 / np.sqrt(x),
    "Neg": np.negative,
    "LogicalNot": np.logical_not,
    "Log": np.log,
    "Sin": np.sin,
    "Ceil": np.ceil,
    "Floor": np.floor,
    "Round": np.rint,
    "Sign": np.sign,
    "Reciprocal": lambda x: 1 / x,
    "Erf": erf,
    "Cos": np.cos,
    "Tan": np.tan,
    "Asin": np.arcsin,
    "Acos": np.arccos,
    "Atan": np.arctan,
    "Sinh": np.sinh,
    "Cosh": np.cosh,
    "Asinh": np.arcsinh,
    "Acosh": np.arccosh,
    "Atanh": np.arctanh,
    "IsNan": np.isnan,
    "IsInf": np.isinf,
    "BitwiseNot": np.invert,
    "Real": np.real,
    "Imag": np.imag,
}
# NumPy's kinds of type that a function takes, where it is not just floats. Quantized counts as float.
_KINDS = {
    "Abs": "fiuc",
    "Neg": "fi",
    "Sign": "fiu",
    "LogicalNot": "b",
    "BitwiseNot": "iu",
    "Real": "c",
    "Imag": "c",
}


class ElementwiseUnary(SameShape):
    """One of `UNARY`. Round takes ties to even."""

    function: str = "Abs"

    def elements(self, inputs: Infos) -> list[Element]:
        if self.function in ("IsNan", "IsInf"):
            return [(DataType.Boolean, None)]
        if inputs[0].data_type is DataType.Complex64:
            return [(DataType.Float32, None)]
        return super().elements(inputs)

    def check(self, inputs: Infos, outputs: Infos) -> None:
        require_choice("function", self.function, UNARY)
        (x,), (y,) = inputs, outputs
        kind = "f" if x.quantization or x.data_type.is_float else x.dtype.kind
        require(kind in _KINDS.get(self.function, "f"), f"{self.function} cannot take {x.data_type}")
        expected, quantization = self.elements(inputs)[0]
        fits = y.quantization if quantization else y.data_type is expected and not y.quantization
        require(fits, f"{self.function} of {x.data_type} cannot give {y.data_type}")

    def evaluate(self, *inputs: Array) -> Array:
        return UNARY[self.function](inputs[0])


class Floor(ElementwiseUnary):
    """The largest whole number not above each element."""

    function: str = "Floor"
