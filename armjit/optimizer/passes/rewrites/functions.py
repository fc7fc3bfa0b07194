"""Functions of one element that exporters spell out."""

import math
from collections.abc import Sequence
from itertools import zip_longest

import numpy as np

from armjit.graph import Layer, Tensor
from armjit.layers.activation import Activation, ElementwiseUnary
from armjit.layers.arithmetic import ElementwiseBinary
from armjit.layers.operation import from_real, to_real
from armjit.optimizer.passes.driver import Replacement, rewrite
from armjit.optimizer.passes.edit import Edit, insist
from armjit.optimizer.passes.matching import (
    both_ways,
    is_float,
    made_by,
    operands,
    per_axis,
    same_elements,
    scalar,
)

Polynomial = list[float]
"""Coefficients, from the constant term up."""

_DEPTH = 6
"""How many layers deep a polynomial or a product may be spelled."""
_POWERS = {
    2: Activation("Square"),
    0.5: Activation("Sqrt"),
    -0.5: ElementwiseUnary("Rsqrt"),
    -1: ElementwiseUnary("Reciprocal"),
}
_GELU_TANH = [0, math.sqrt(2 / math.pi), 0, 0.044715 * math.sqrt(2 / math.pi)]
# Each function is x * outer(gate(inner(x))). By gate: the function, its inner and its outer polynomial.
_GATED: dict[str, tuple[str, Polynomial, Polynomial]] = {
    "Erf": ("Gelu", [0, math.sqrt(0.5)], [0.5, 0.5]),
    "TanH": ("GeluTanh", _GELU_TANH, [0.5, 0.5]),
    "BoundedReLu": ("HardSwish", [3, 1], [0, 1 / 6]),
    "HardSigmoid": ("HardSwish", [0.5, 1 / 6], [0, 1]),
}


@rewrite("SimplifyPower", ElementwiseBinary)
def simplify_power(edit: Edit, layer: Layer, operation: ElementwiseBinary) -> Replacement:
    """Floats to the power 2, 0.5, -0.5 or -1 get that function; the power 1 goes."""
    x, exponent = layer.inputs
    if operation.function != "Power" or not is_float(x) or (power := scalar(exponent, x)) is None:
        return None
    if power == 1:
        return x
    return edit.instead(_POWERS[power], x) if power in _POWERS else None


def _bounded(tensor: Tensor, function: str) -> tuple[Tensor, float] | None:
    """The other operand and the bound, if `tensor` is the Maximum or Minimum with one number."""
    for x, other in both_ways(operands(tensor, function)):
        if (bound := scalar(other, x)) is not None:
            return x, bound
    return None


@rewrite("MaxMinIntoBoundedRelu", ElementwiseBinary)
def bound(edit: Edit, layer: Layer, operation: ElementwiseBinary) -> Replacement:
    """A Maximum and a Minimum, each with one number, become a BoundedReLu. Quantized bounds count as real."""
    y, second = layer.outputs[0], operation.function
    if second not in ("Maximum", "Minimum") or not (is_float(y) or y.info.quantization):
        return None
    first = "Maximum" if second == "Minimum" else "Minimum"
    if not (outer := _bounded(y, second)) or not (inner := _bounded(outer[0], first)):
        return None
    (x, early), (middle, late) = inner, outer
    rescales_once = same_elements(middle.info, x.info) or same_elements(middle.info, y.info)
    insist(rescales_once and not per_axis(x, middle, y), "the quantization changes twice")
    insist(not math.isnan(early), "a bound is NaN")
    if not same_elements(middle.info, y.info):
        early = float(to_real(from_real(early, middle.info), middle.info))
    low, high = (early, late) if first == "Maximum" else (late, early)
    insist(low <= high, f"{low} does not lie below {high}")
    edit.absorb(middle.producer)
    return edit.instead(Activation("BoundedReLu", high, low), x)


def _polynomial(tensor: Tensor, x: Tensor, layers: list[Layer], depth: int = _DEPTH) -> Polynomial:
    """`tensor` as a polynomial in `x`, or an empty list. The layers that spell it are added to `layers`."""
    if tensor is x:
        return [0.0, 1.0]
    if (number := scalar(tensor, x)) is not None:
        return [number]
    inputs = operands(tensor, "Add", "Sub", "Mul", "Div", "Power", "Square", "Linear")
    terms = [_polynomial(each, x, layers, depth - 1) for each in inputs] if depth else []
    if not terms or not all(terms):
        return []
    layers.append(tensor.producer)
    a, b = terms[0], terms[-1]
    match tensor.producer.operation:
        case Activation(function="Linear") as linear:
            return _affine(a, *linear.coefficients)
        case Activation(function="Square") | ElementwiseBinary(function="Mul"):
            return _product(a, b)
        case ElementwiseBinary(function="Add" | "Sub" as function):
            return [p + q if function == "Add" else p - q for p, q in zip_longest(a, b, fillvalue=0.0)]
        case ElementwiseBinary(function="Div") if len(b) == 1 and b[0]:
            return _affine(a, 1 / b[0], 0)
        case ElementwiseBinary(function="Power") if b == [3]:
            return _product(a, _product(a, a))
    return []


def _affine(terms: Polynomial, scale: float, shift: float) -> Polynomial:
    return [terms[0] * scale + shift, *(term * scale for term in terms[1:])] if terms else []


def _product(a: Polynomial, b: Polynomial) -> Polynomial:
    return [float(term) for term in np.convolve(a, b)]


def _factors(root: Layer) -> tuple[list[Tensor], float, list[Layer]]:
    """A product, taken apart: the tensors in it, the product of its numbers, and its inner layers."""
    factors: list[Tensor] = []
    layers: list[Layer] = []
    number, ahead = 1.0, [root.outputs[0]]
    while ahead:
        tensor = ahead.pop()
        inner = tensor.producer is not root
        pair = operands(tensor, "Mul", "Div") if not inner or len(tensor.consumers) == 1 else []
        dividing = bool(operands(tensor, "Div"))
        if not pair or len(layers) == _DEPTH or (dividing and not scalar(pair[1], pair[0])):
            factors.append(tensor)
            continue
        layers += [tensor.producer] * inner
        for each, other in both_ways(pair):
            if (value := scalar(each, other)) is None:
                ahead.append(each)
            else:
                number *= 1 / value if dividing and each is pair[1] else value
    return factors, number, layers


def _gate(tensor: Tensor) -> Tensor | None:
    """The result of one of the gates that `tensor` is, up to a scale and a shift."""
    for _ in range(3):
        if operands(tensor, *_GATED):
            return tensor
        inputs = [each for each in operands(tensor, "Add", "Mul", "Div", "Linear") if each.value is None]
        if len(inputs) != 1:
            break
        tensor = inputs[0]
    return None


def _close(found: Sequence[float], expected: Sequence[float], like: Tensor) -> bool:
    """Whether the coefficients agree as far as files, which print six digits or so, can tell."""
    tolerance = {2: 1e-3, 4: 5e-6}.get(like.info.dtype.itemsize, 1e-14)
    pairs = zip_longest(found, expected, fillvalue=0.0)
    return all(math.isclose(a, b, rel_tol=tolerance) for a, b in pairs)


def _recognize(edit: Edit, layer: Layer, gates: Sequence[str]) -> Replacement:
    if not is_float(layer.outputs[0]) or not operands(layer.outputs[0], "Mul", "Div"):
        return None
    factors, number, layers = _factors(layer)
    for x, gated in both_ways(factors if len(factors) == 2 else []):
        if not (gate := _gate(gated)) or not (kinds := [kind for kind in gates if operands(gate, kind)]):
            continue
        function, expected_inner, expected_outer = _GATED[kinds[0]]
        spelled = [*layers, gate.producer]
        inner = _polynomial(gate.producer.inputs[0], x, spelled)
        outer = _affine(_polynomial(gated, gate, spelled), number, 0)
        if activation := made_by(gate, Activation):
            a, b = activation.coefficients
            if activation.function == "HardSigmoid":
                inner = _affine(inner, a, b)
            elif (a, b) != ((1, 1) if activation.function == "TanH" else (6, 0)):
                continue
        if _close(inner, expected_inner, x) and _close(outer, expected_outer, x):
            edit.absorb(*spelled)
            return edit.instead(Activation(function), x)
    return None


@rewrite("RecognizeGelu", ElementwiseBinary)
def recognize_gelu(edit: Edit, layer: Layer, operation: ElementwiseBinary) -> Replacement:
    """x / 2 * (1 + erf(x / sqrt(2))) or its form with tanh, however bracketed, becomes an Activation."""
    return _recognize(edit, layer, ("Erf", "TanH"))


@rewrite("RecognizeHardSwish", ElementwiseBinary)
def recognize_hard_swish(edit: Edit, layer: Layer, operation: ElementwiseBinary) -> Replacement:
    """x * clip(x + 3, 0, 6) / 6, or x times its hard sigmoid, becomes an Activation."""
    return _recognize(edit, layer, ("BoundedReLu", "HardSigmoid"))
