"""Layers that count: progressions, running totals and one-hot codes."""

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from armjit.extents import Extent, is_symbolic, maximum
from armjit.extents.operations import CEIL, FLOOR
from armjit.extents.real import Real, as_real, pinned, real_result, truncated
from armjit.layers.operation import (
    Element,
    Infos,
    Operation,
    SameShape,
    axis_of,
    require,
    require_choice,
    require_same_kind,
)
from armjit.tensors import Array, DataType, Dims, Shape


def _is_whole(number: float) -> bool:
    return not is_symbolic(number) and number == int(number)


class Range(Operation):
    """start, start + delta, ... short of `limit`, as Signed32 unless the output is declared otherwise.

    Floats are counted in the arithmetic of `count_type`. With `running_sum`, each is the one before it plus
    `delta`, rounded to the output's type, so that the roundings add up as they do in the formats' runtimes.
    """

    arity = (0, 0)
    symbolic_parameters = ("start", "limit")
    start: float = 0
    limit: float = 0
    delta: float = 1
    running_sum: bool = False
    count_type: str = "Float64"

    def elements(self, inputs: Infos) -> list[Element]:
        return [(DataType.Signed32, None)]

    def check(self, inputs: Infos, outputs: Infos) -> None:
        finite = all(is_symbolic(n) or math.isfinite(n) for n in (self.start, self.limit, self.delta))
        require(finite and self.delta, f"it cannot count from {self.start} to {self.limit} by {self.delta}")
        require(outputs[0].dtype.kind not in "bc", f"it cannot give {outputs[0].data_type}")
        require_choice("count_type", self.count_type, [kind.name for kind in DataType if kind.is_float])

    def count(self) -> int:
        first, last, step = self.start, self.limit, self.delta
        if isinstance(first, int | Extent) and isinstance(last, int | Extent) and isinstance(step, int):
            return maximum(-((first - last) // step), 0)
        if isinstance(last, Real) and self.count_type == "Float64" and _is_whole(first) and _is_whole(step):
            end = truncated(real_result(CEIL if step > 0 else FLOOR, last))
            return maximum(-((int(first) - end) // int(step)), 0)
        if is_symbolic((first, last)) and self.count_type == "Float32":
            return maximum(truncated(real_result(CEIL, (as_real(last) - as_real(first)) / step)), 0)
        with np.errstate(all="ignore"):
            start, limit, delta = np.array(pinned((first, last, step)), DataType[self.count_type].dtype)
            steps = float((limit - start) / delta)
        require(math.isfinite(steps), f"{self.count_type} cannot count its steps of {self.delta}")
        return max(math.ceil(steps), 0)

    def shape(self, *inputs: Dims) -> Shape:
        return (self.count(),)

    def evaluate(self, *inputs: Array) -> Array:
        return np.asarray(self.start + np.arange(self.count()) * self.delta)

    def compute(self, arrays: Sequence[Array], inputs: Infos, outputs: Infos) -> list[Array]:
        if not (self.running_sum and outputs[0].data_type.is_float):
            return super().compute(arrays, inputs, outputs)
        terms = np.full(self.count(), self.delta, outputs[0].dtype)
        terms[:1] = self.start
        return [np.add.accumulate(terms, dtype=terms.dtype)]


class Cumulative(SameShape, abstract=True):
    """`exclusive` leaves each element out of its own result, and `reverse` starts from the end."""

    combine: ClassVar[np.ufunc]
    axis: int = 0
    exclusive: bool = False
    reverse: bool = False

    def check(self, inputs: Infos, outputs: Infos) -> None:
        require_same_kind(*inputs, *outputs)
        require(inputs[0].dtype.kind not in "bc", f"it cannot take {inputs[0].data_type}")

    def shape(self, *inputs: Dims) -> Shape:
        axis_of(self.axis, len(inputs[0]))
        return inputs[0]

    def evaluate(self, *inputs: Array) -> Array:
        order = slice(None, None, -1 if self.reverse else 1)
        x = np.moveaxis(inputs[0], self.axis, 0)[order]
        if self.exclusive:
            x = np.concatenate([np.full_like(x[:1], self.combine.identity), x[:-1]])
        return np.moveaxis(self.combine.accumulate(x, 0, x.dtype)[order], 0, self.axis)


class CumSum(Cumulative):
    """Running sums along `axis`: without the element itself if `exclusive`, from the end if `reverse`."""

    combine = np.add


class CumProd(Cumulative):
    """Running products, with CumSum's parameters."""

    combine = np.multiply


class OneHot(Operation):
    """Inputs: indices, then the scalars `on` and `off`. A new `axis` of extent `depth` is on at the index.

    An index outside 0..depth - 1 gives only `off`.
    """

    arity = (3, 3)
    input_names = "indices on off"
    symbolic_parameters = ("depth",)
    depth: int = 1
    axis: int = -1

    def elements(self, inputs: Infos) -> list[Element]:
        return super().elements(inputs[1:])

    def check(self, inputs: Infos, outputs: Infos) -> None:
        require(inputs[0].dtype.kind in "iu", f"indices must be integers, not {inputs[0].data_type}")
        require_same_kind(*inputs[1:], *outputs)

    def shape(self, *inputs: Dims) -> Shape:
        require(inputs[1:] == ((), ()), f"on and off must be scalars, not of shapes {inputs[1:]}")
        return self.outline(*inputs)

    def outline(self, *inputs: Shape) -> Shape:
        if (indices := inputs[0]) is None:
            return None
        axis = axis_of(self.axis, len(indices) + 1)
        return (*indices[:axis], self.depth, *indices[axis:])

    def evaluate(self, *inputs: Array) -> Array:
        indices, on, off = inputs
        return np.moveaxis(np.where(indices[..., None] == np.arange(self.depth), on, off), -1, self.axis)
