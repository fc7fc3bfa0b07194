"""Bounds for functions of single elements, found by trying the ends of the inputs' ranges."""

from collections.abc import Callable, Sequence
from itertools import product

import numpy as np

from armjit.graph import Layer
from armjit.layers.activation import Activation
from armjit.tensors import Array
from armjit.testing.bounds.estimate import Estimate

# Not ConvertFp32ToFp16: as in Arm NN, the optimizer drops it together with a conversion back.
_EXACT = {
    *("ReLu", "BoundedReLu", "Abs", "Neg", "Sign", "Floor", "Ceil", "Round", "Maximum", "Minimum"),
    *("Select", "Cast", "ConvertFp16ToFp32", "Reinterpret", "FakeQuantization"),
}
_WAVY = {"Sin", "Cos", "Tan", "HardSwish", "Gelu", "GeluTanh"}


def function_of(layer: Layer) -> str:
    return str(getattr(layer.operation, "function", layer.type))


def is_exact(layer: Layer) -> bool:
    """Whether there is only one right result for given inputs."""
    return function_of(layer) in _EXACT


def inherited(layer: Layer, inputs: Sequence[Estimate], y: Estimate) -> Array:
    """How far the errors of the inputs can move the result."""
    error = np.zeros(y.value.shape)
    if all(x.is_exact for x in inputs):
        return error
    # Poles and kinks lie at zero. Twice the distance covers a smooth extreme between the probes.
    probes = [
        [x.value] if x.is_exact else [x.value, x.end(-1), x.end(1), x.nearest_to_zero()] for x in inputs
    ]
    for arrays in product(*probes):
        error = np.maximum(error, y.distance(layer.compute(arrays)[0]))
    unknown = _jumps(function_of(layer), inputs)
    for x in inputs:
        unknown = unknown | np.isinf(x.error)
    return np.where(unknown, np.inf, 2 * error)


def _jumps(function: str, inputs: Sequence[Estimate]) -> Array:
    """Where the function may do between the probes what they do not show."""
    a, b = inputs[0], inputs[-1]
    if function in _WAVY:
        return (a.error > 0.5) | ((function == "Tan") & (np.abs(np.cos(a.real)) < a.error))
    if function in ("Equal", "NotEqual"):
        return np.asarray(np.abs(a.real - b.real) < 1.5 * (a.error + b.error))
    if function in ("FloorMod", "TruncMod"):
        quotient = a.real / b.real
        gap = np.abs(quotient - np.rint(quotient)) * b.size
        return np.asarray(gap < 2 * (a.error + np.abs(quotient) * b.error))
    if function == "Power":
        return (a.real <= a.error) & (b.error > 0)
    return np.asarray((function == "Reinterpret") & (a.error > 0))


def magnitude(layer: Layer, inputs: Sequence[Estimate], y: Estimate) -> Array:
    """The size of the result and of the terms that may have cancelled in it. Rounding scales with this."""
    operation, x = layer.operation, inputs[0].size
    a, b = np.abs(operation.coefficients) if isinstance(operation, Activation) else (1, 0)
    terms: dict[tuple[str, ...], Callable[[], Array | float]] = {
        ("Add", "Sub"): lambda: x + inputs[1].size,
        ("Linear", "HardSigmoid"): lambda: a * x + b,
        ("HardSwish", "Gelu", "GeluTanh"): lambda: x,
        ("TanH", "Elu"): lambda: a,
        ("Exp", "Sigmoid", "SoftReLu", "Erf", "Sin", "Cos"): lambda: 1,
        ("Power",): lambda: y.size * np.abs(np.log(np.maximum(y.size, 1e-300))),
    }
    function = function_of(layer)
    return y.size + next((size() for functions, size in terms.items() if function in functions), 0)
