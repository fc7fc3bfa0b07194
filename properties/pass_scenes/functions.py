"""Functions of one element that exporters spell out."""

import math

from armjit.layers.activation import ACTIVATIONS
from armjit.tensors import DataType
from properties.pass_scenes import layers
from properties.pass_scenes.stage import FLOATS, QUANTIZED, scene


def _float_type(s):
    return s.unless("it is not of floats", s.pick(*FLOATS), DataType.QAsymmS8, DataType.Signed32)


def _lone_number(s, what, value, x):
    """A constant of one element, which leaves the shape of `x` alone."""
    number = s.number(value, x, s.unless(f"{what} adds axes or elements", None, (1,) * 5, (x.shape[-1],)))
    if s.misses(f"{what} is no constant"):
        return s.given(number.value, number.info.data_type, number.info.quantization)
    return number


@scene("SimplifyPower", exact=False)
def power(s):
    x = s.input(s.shape(), _float_type(s))
    value = s.unless("the exponent is another", s.pick(1, 2, 0.5, -0.5, -1), 0, 3, -2, 1.5, 0.25, -0.25, 2.01)
    operands = [x, _lone_number(s, "the exponent", value, x)]
    function = s.only("the function is another", "Power", layers.BINARIES)
    s.leaves(*{1: [], 2: ["Activation"], 0.5: ["Activation"]}.get(value, ["ElementwiseUnary"]))
    return s.binary(function, *s.unless("the number is the base", operands, operands[::-1]))


@scene("MaxMinIntoBoundedRelu")
def bounds(s):
    data_type = s.unless(
        "it is of plain integers", s.pick(*FLOATS, *QUANTIZED, *QUANTIZED), DataType.Signed32
    )
    shape = s.shape(2)
    if s.unless_per_axis("the input has several scales", data_type) is None:
        y = x = s.wild_input(shape, data_type)
    else:
        y = x = s.input(shape, data_type, 0)
    low = s.dice.uniform(-2, 0.5)
    high = low + s.unless("the bounds cross", s.dice.uniform(0.3, 2), -0.5)
    limits = {"Maximum": low, "Minimum": high}
    if data_type.is_float:
        limits = s.pick(*[limits] * 3, limits | {"Minimum": low}, limits | {"Maximum": -math.inf})
        limits = s.unless("the bounds cross", limits, {"Maximum": 1.0, "Minimum": 0.5})
        limits |= s.unless("a bound is NaN", {}, {"Maximum": math.nan}, {"Minimum": math.nan})
    first, second = s.shuffled(limits)
    functions = [
        s.only(f"step {i} is no {name}", name, layers.BINARIES) for i, name in enumerate((first, second))
    ]
    changes = s.pick((False, False), (True, False), (False, True))
    if data_type.is_quantized:
        changes = s.unless("both change the quantization", changes, (True, True))
        changes = (True, False) if x.info.quantization.per_axis else changes
    own = [None, s.unless_per_axis("the result has several scales", data_type)]
    changes = changes if own[1] is None else (False, True)
    for i, function in enumerate(functions):
        bound = _lone_number(s, f"bound {i}", limits[(first, second)[i]], y)
        keywords = s.scales(data_type, shape, own[i]) if changes[i] else {}
        y = s.binary(
            function, y, bound, **{"quantization": y.info.quantization} | keywords | {"data_type": data_type}
        )
    s.leaves("Activation")
    return y


class _Spelling:
    """The ways to write a formula's steps."""

    def __init__(self, s):
        self.s, data_type = s, s.unless("it is quantized", s.pick(*FLOATS), DataType.QAsymmS8)
        self.x = s.input(s.shape(), data_type, size=2)
        if s.flip():  # a product that is no part of the formula
            self.x = s.binary("Mul", self.x, s.number(1.5, self.x))
        self.before = [] if self.x.producer.type == "Input" else ["ElementwiseBinary"]
        self.digits = 6 if data_type is DataType.Float32 and s.flip() and not s.miss else 17
        self.nearly = {DataType.Float16: 3e-3, DataType.Float32: 7e-6}.get(data_type, 1e-12)
        s.single_error = 5e-6
        s.leaves("Activation", *self.before)

    def coefficient(self, what, value):
        """As a file prints it, or just too far from that."""
        return self.s.unless(f"{what} is off", float(f"{value:.{self.digits}}"), value * (1 + self.nearly))

    def variable(self, where):
        return self.s.input_like(self.x) if self.s.misses(f"{where} reads another tensor") else self.x

    def times(self, y, factor, linear=True):
        s = self.s
        way = s.pick("Mul", "Div", *["Linear"] * linear)
        if way == "Linear":
            return s.net.activation(y, way, factor, 0.0)
        return s.binary(way, y, s.number(factor if way == "Mul" else 1 / factor, y))

    def plus(self, y, term, subtracts=True):
        s = self.s
        way = s.pick("Add", "Linear", *["Sub"] * subtracts)
        if way == "Linear":
            return s.net.activation(y, way, 1.0, term)
        return s.binary(way, y, s.number(term if way == "Add" else -term, y))

    def product(self, gated, factor=None):
        """x times `gated`, and times `factor`, in any order."""
        s, operands = self.s, self.s.shuffled([self.variable("the product"), gated])
        if (function := s.only("it is no product", "Mul", layers.BINARIES)) != "Mul":
            return s.binary(function, self.times(self.x, factor, False) if factor else self.x, gated)
        if s.misses("there is a third factor"):
            operands[0] = s.binary("Mul", operands[0], s.input_like(self.x))
        for _ in range(s.unless("the product is too long to follow", 0, 10)):
            operands[0] = self.times(operands[0], 1.0, False)
        if factor and s.misses("the factor is divided by the product"):
            return s.binary("Div", s.number(1 / factor, self.x), s.binary("Mul", *operands))
        if factor and s.flip():
            return self.times(s.binary("Mul", *operands), factor, False)
        return s.binary("Mul", self.times(operands[0], factor, False) if factor else operands[0], operands[1])


def _tanh_argument(spell):
    s, x = spell.s, spell.variable("the gate")
    scale, cubic = (
        spell.coefficient("the scale", (2 / math.pi) ** 0.5),
        spell.coefficient("the cubic term", 0.044715),
    )
    square = s.pick(lambda: s.binary("Mul", x, x), lambda: s.net.activation(x, "Square"))
    if s.pick(False, False, True):
        return s.binary("Mul", spell.times(x, scale), spell.plus(spell.times(square(), cubic), 1.0))
    if s.flip():
        cube = s.binary("Power", x, s.number(s.unless("the power is another", 3, 2, 4), x))
    else:
        cube = s.binary("Mul", square(), x)
    function = s.unless("the cube has the wrong sign", "Add", "Sub")
    if s.flip():
        return spell.times(s.binary(function, x, spell.times(cube, cubic)), scale)
    return spell.times(s.binary({"Add": "Sub", "Sub": "Add"}[function], x, spell.times(cube, -cubic)), scale)


@scene("RecognizeGelu", exact=False)
def gelu(s):
    spell = _Spelling(s)
    if s.flip():
        inner = spell.times(spell.variable("the gate"), spell.coefficient("the slope", 0.5**0.5))
        inner = spell.plus(inner, 0.25) if s.misses("the argument is shifted") else inner
        if s.misses("the argument has a square in it"):
            inner = s.binary("Add", inner, s.binary("Mul", spell.x, spell.x))
        for _ in range(s.unless("the argument is too long to follow", 0, 6)):
            inner = spell.plus(inner, 0.0)
        if s.misses("the argument divides by the tensor"):
            inner = s.binary("Div", spell.x, spell.plus(spell.x, 2**0.5))
        if s.misses("the argument divides by zero"):
            inner = s.binary("Div", spell.x, s.number(0.0, spell.x))
        gate = s.net.elementwise_unary(inner, s.only("the gate is no Erf", "Erf", layers.UNARIES))
    else:
        coefficients = s.unless("the tanh is scaled", s.pick((), (1.0, 1.0)), (2.0, 1.0), (1.0, 0.5))
        gate = s.net.activation(
            _tanh_argument(spell), s.only("the gate is no TanH", "TanH", ACTIVATIONS), *coefficients
        )
    half, one = spell.coefficient("the half", 0.5), spell.coefficient("the one", 1.0)
    return s.pick(
        lambda: spell.product(spell.plus(gate, one, False), half),
        lambda: spell.product(spell.plus(spell.times(gate, half), one / 2, False)),
        lambda: spell.product(s.net.activation(gate, "Linear", half, one / 2)),
        lambda: spell.product(s.net.activation(gate, "Linear", 2.0, 2 * one), half / 2),
    )()


@scene("RecognizeHardSwish", exact=False)
def hard_swish(s):
    spell = _Spelling(s)
    x, sixth, three = (
        spell.variable("the gate"),
        spell.coefficient("the sixth", 1 / 6),
        spell.coefficient("the three", 3.0),
    )
    if s.flip():
        limits = s.unless("the clip is another", s.pick((), (6.0, 0.0)), (5.0, 0.0), (6.0, 1.0), (1.0, 1.0))
        gate = s.net.activation(
            spell.plus(x, three), s.only("the gate is no clip", "BoundedReLu", ACTIVATIONS), *limits
        )
        return spell.product(gate, sixth)
    # A hard sigmoid's own slope and offset come on top of those of its argument.
    scale, shift = s.pick((1.0, 0.0), (2.0, 0.0), (1.0, 1.0))
    inner = x if (scale, shift) == (1, 0) else s.net.activation(x, "Linear", scale, shift)
    offset = three / 6 - shift * sixth / scale
    return spell.product(s.net.activation(inner, "HardSigmoid", sixth / scale, offset))
