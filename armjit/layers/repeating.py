"""Layers that build a tensor from several tensors, or from one many times."""

from collections.abc import Sequence

import numpy as np

from armjit.extents import ordered, same_dims
from armjit.layers.operation import (
    MANY,
    Element,
    Infos,
    Movement,
    Operation,
    axis_of,
    from_real,
    require,
    require_storable,
)
from armjit.tensors import Array, DataType, Dims, Shape


class Stack(Movement):
    """Inputs of one shape, joined along a new `axis`."""

    arity = (1, MANY)
    data_inputs = MANY
    axis: int = 0

    def shape(self, *inputs: Dims) -> Shape:
        require(
            all(same_dims(inputs[0], shape) for shape in inputs),
            f"it takes inputs of one shape, not {inputs}",
        )
        return self.outline(*inputs)

    def outline(self, *inputs: Shape) -> Shape:
        if (x := inputs[0]) is None:
            return None
        axis = axis_of(self.axis, len(x) + 1)
        return (*x[:axis], len(inputs), *x[axis:])

    def follow(self, axis: int, *inputs: Dims) -> int | None:
        return axis + (axis >= self.axis % (len(inputs[0]) + 1))

    def evaluate(self, *inputs: Array) -> Array:
        return np.stack(inputs, self.axis)


class Tile(Movement):
    """The whole input, `multiples[i]` times along each axis i."""

    symbolic_parameters = ("multiples",)
    multiples: tuple[int, ...] = ()

    def shape(self, *inputs: Dims) -> Shape:
        return self.outline(*inputs)

    def outline(self, *inputs: Shape) -> Shape:
        x = (None,) * len(self.multiples) if inputs[0] is None else inputs[0]
        fits = len(self.multiples) == len(x) and all(ordered(0, n) for n in self.multiples)
        require(fits, f"multiples must be {len(x)} counts, none negative, not {self.multiples}")
        return tuple(None if n is None else n * times for n, times in zip(x, self.multiples, strict=True))

    def follow(self, axis: int, *inputs: Dims) -> int | None:
        return axis if self.multiples[axis] == 1 else None

    def evaluate(self, *inputs: Array) -> Array:
        return np.tile(inputs[0], self.multiples)


class Fill(Operation):
    """A tensor of shape `target` that is `value` everywhere, as Float32 unless declared otherwise."""

    arity = (0, 0)
    symbolic_parameters = ("target",)
    target: tuple[int, ...] = ()
    value: float = 0

    def elements(self, inputs: Infos) -> list[Element]:
        return [(DataType.Float32, None)]

    def check(self, inputs: Infos, outputs: Infos) -> None:
        require_storable(self.value, outputs[0])

    def shape(self, *inputs: Dims) -> Shape:
        return self.target

    def compute(self, arrays: Sequence[Array], inputs: Infos, outputs: Infos) -> list[Array]:
        return [from_real(np.full(self.target, self.value), outputs[0])]
