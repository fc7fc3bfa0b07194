"""Arm NN's layer types that have little or no computation of their own."""

import math
from collections.abc import Sequence

import numpy as np

from armjit.errors import InvalidArgumentError, UnsupportedError
from armjit.extents import ordered
from armjit.layers.operation import (
    MANY,
    Element,
    Infos,
    Movement,
    Operation,
    SameShape,
    broadcast,
    require,
    require_choice,
    require_real,
    require_same_kind,
)
from armjit.tensors import Array, Dims, Shape, TensorInfo


class Passing(Movement, SameShape, abstract=True):
    def evaluate(self, *inputs: Array) -> Array:
        return inputs[0]


class Debug(Passing):
    """Passes its input on. It marks a tensor to look at."""


class Map(Passing):
    """Passes its input on: a CPU's memory is always mapped."""


class Unmap(Passing):
    """Passes its input on: a CPU's memory stays mapped."""


class StandIn(Operation):
    """Holds the place of an operator that only another package's backend knows. It has no reference."""

    arity = (0, MANY)
    has_reference = False
    output_shapes: tuple[tuple[int, ...], ...] = ((),)

    def elements(self, inputs: Infos) -> list[Element]:
        return super().elements(inputs or [TensorInfo(None)]) * len(self.output_shapes)

    def shapes(self, *inputs: Dims) -> Sequence[Shape]:
        return self.output_shapes

    def compute(self, arrays: Sequence[Array], inputs: Infos, outputs: Infos) -> list[Array]:
        raise UnsupportedError("it only holds a place; add a backend that runs it")


def truth(array: Array) -> bool:
    if array.size != 1:
        raise InvalidArgumentError(f"a condition is a single value, not of shape {array.shape}")
    return bool(array.item())


class Switch(Movement):
    """Sends data to output 0 if a condition is false, else to output 1. The other gets an empty batch."""

    arity = (2, 2)
    input_names = "x condition"

    def elements(self, inputs: Infos) -> list[Element]:
        return super().elements(inputs) * 2

    def shapes(self, *inputs: Dims) -> Sequence[Shape]:
        x, condition = inputs
        require(x, "its data needs a batch axis")
        require(math.prod(condition) == 1, f"a condition is a single value, not of shape {condition}")
        return [(None, *x[1:])] * 2

    def follow(self, axis: int, *inputs: Dims) -> int | None:
        return axis or None

    def evaluate(self, *inputs: Array) -> tuple[Array, Array]:
        x, condition = inputs
        return (x[:0], x) if truth(condition) else (x, x[:0])


class Merge(Movement):
    """Joins the paths of a Switch: the first of its two inputs that is not empty."""

    arity = (2, 2)
    input_names = "first second"
    data_inputs = 2

    def shape(self, *inputs: Dims) -> Shape:
        return inputs[0] if ordered(1, math.prod(inputs[0])) else inputs[1]

    def evaluate(self, *inputs: Array) -> Array:
        return inputs[0] if inputs[0].size else inputs[1]


class Fused(Operation):
    """The one fused kernel, AddMulAdd: for a, b, m and c it gives a + b, then (a + b) * m + c."""

    arity = (4, 4)
    input_names = "a b multiplier addend"
    kernel: str = "AddMulAdd"

    def elements(self, inputs: Infos) -> list[Element]:
        return super().elements(inputs) * 2

    def check(self, inputs: Infos, outputs: Infos) -> None:
        require_choice("kernel", self.kernel, ("AddMulAdd",))
        require_real(*inputs)
        require_same_kind(*inputs, *outputs)

    def shapes(self, *inputs: Dims) -> Sequence[Shape]:
        return [broadcast(*inputs[:2]), broadcast(*inputs)]

    def evaluate(self, *inputs: Array) -> tuple[Array, Array]:
        a, b, multiplier, addend = inputs
        return a + b, (a + b) * multiplier + addend


class FakeQuantization(SameShape):
    """The level, 0 to 255, that each value has when `min` to `max` is quantized to 8 bits, as a float."""

    min: float = -6.0
    max: float = 6.0

    def check(self, inputs: Infos, outputs: Infos) -> None:
        fits = -math.inf < self.min < self.max < math.inf
        require(fits, f"min {self.min} must lie below max {self.max}, both finite")
        require(inputs[0].data_type.is_float, f"it takes floats, not {inputs[0].data_type}")
        require_same_kind(*inputs, *outputs)

    def evaluate(self, *inputs: Array) -> Array:
        width = self.max - self.min
        return np.asarray(
            np.clip(np.rint(inputs[0] / (width / 255)) + np.trunc(-self.min * 255 / width), 0, 255)
        )
