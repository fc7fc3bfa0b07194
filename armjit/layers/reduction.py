"""Layers that combine the elements along some axes."""

import math
from collections.abc import Sequence

import numpy as np

from armjit.extents import ordered
from armjit.layers.operation import (
    Element,
    Infos,
    Operation,
    SameShape,
    axis_of,
    distinct_axes,
    per_tensor,
    requantize,
    require,
    require_choice,
    require_real,
    require_same_kind,
)
from armjit.tensors import Array, DataType, Dims, Shape, TensorInfo

REDUCTIONS = ("Sum", "Max", "Mean", "Min", "Prod")


def _reduced(shape: Shape, axes: Sequence[int] | None, keep_dims: bool) -> Shape:
    if shape is None:
        return None
    gone = distinct_axes(axes, len(shape))
    return tuple(1 if i in gone else n for i, n in enumerate(shape) if keep_dims or i not in gone)


class Reduce(Operation):
    """One of `REDUCTIONS` over `axes` (all, by default). On Booleans, Max is any and Min is all.

    An axis may be named twice. The mean of no elements is NaN, or 0 with `zero_if_empty`.
    """

    axes: tuple[int, ...] | None = None
    keep_dims: bool = False
    function: str = "Sum"
    zero_if_empty: bool = False

    def check(self, inputs: Infos, outputs: Infos) -> None:
        require_choice("function", self.function, REDUCTIONS)
        require_same_kind(*inputs, *outputs)
        kind = inputs[0].dtype.kind
        fits = kind != "c" and (kind != "b" or self.function in ("Max", "Min"))
        require(fits, f"{self.function} cannot take {inputs[0].data_type}")

    def shape(self, *inputs: Dims) -> Shape:
        return self.outline(*inputs)

    def outline(self, *inputs: Shape) -> Shape:
        return _reduced(inputs[0], self.axes, self.keep_dims)

    def follow(self, axis: int, *inputs: Dims) -> int | None:
        gone = distinct_axes(self.axes, len(inputs[0]))
        return None if axis in gone else axis if self.keep_dims else axis - sum(i < axis for i in gone)

    def count(self, shape: Dims) -> int:
        """How many elements each result combines."""
        return math.prod(shape[axis] for axis in distinct_axes(self.axes, len(shape)))

    def evaluate(self, *inputs: Array) -> Array:
        x, axes = inputs[0], distinct_axes(self.axes, inputs[0].ndim)
        if self.function in ("Max", "Min"):
            if x.dtype.kind in "iu":
                low, high = np.iinfo(x.dtype).min, np.iinfo(x.dtype).max
            else:
                low, high = np.array([-np.inf, np.inf] if x.dtype.kind == "f" else [0, 1], x.dtype)
            combine, start = (np.max, low) if self.function == "Max" else (np.min, high)
            return np.asarray(combine(x, axes, keepdims=self.keep_dims, initial=start))
        x = x.astype(np.float64) if x.dtype.kind == "f" else x
        total = (np.prod if self.function == "Prod" else np.sum)(x, axes, keepdims=self.keep_dims)
        if self.function != "Mean":
            return np.asarray(total)
        return np.asarray(total / np.float64(max(self.count(x.shape), self.zero_if_empty)))

    def compute(self, arrays: Sequence[Array], inputs: Infos, outputs: Infos) -> list[Array]:
        quantizations = per_tensor(*inputs, *outputs)
        if not quantizations or self.function == "Prod" or (self.zero_if_empty and not arrays[0].size):
            return super().compute(arrays, inputs, outputs)
        if self.function in ("Max", "Min"):
            return [requantize(self.evaluate(*arrays), inputs[0], outputs[0])]
        old, new = quantizations
        axes = distinct_axes(self.axes, arrays[0].ndim)
        sums = np.sum(old.centred(arrays[0]), axes, keepdims=self.keep_dims).astype(np.float32)
        divisor = np.float32(self.count(arrays[0].shape) if self.function == "Mean" else 1)
        return [new.store(sums * (np.float32(old.scale) / np.float32(new.scale) / divisor), outputs[0].dtype)]


class Mean(Reduce):
    """The mean over `axes`."""

    function: str = "Mean"


class ArgMinMax(Operation):
    """The first (or `last`) index of the Min or Max along `axis`, as Signed32 unless declared Signed64."""

    function: str = "Min"
    axis: int = -1
    keep_dims: bool = False
    last: bool = False

    def elements(self, inputs: Infos) -> list[Element]:
        return [(DataType.Signed32, None)]

    def check(self, inputs: Infos, outputs: Infos) -> None:
        require_choice("function", self.function, ("Min", "Max"))
        require(inputs[0].dtype.kind != "c", "Complex64 has no order")
        index = outputs[0].data_type in (DataType.Signed32, DataType.Signed64)
        require(index and not outputs[0].quantization, "its output must be Signed32 or Signed64")

    def shape(self, *inputs: Dims) -> Shape:
        result = self.outline(*inputs)
        require(ordered(1, inputs[0][self.axis]) or 0 in (result or ()), f"axis {self.axis} is empty")
        return result

    def outline(self, *inputs: Shape) -> Shape:
        return _reduced(inputs[0], (self.axis,), self.keep_dims)

    def evaluate(self, *inputs: Array) -> Array:
        if not inputs[0].size:
            return np.empty(TensorInfo(self.shape(inputs[0].shape)).dims, np.int64)
        x = np.flip(inputs[0], self.axis) if self.last else inputs[0]
        found = (np.argmax if self.function == "Max" else np.argmin)(x, self.axis, keepdims=self.keep_dims)
        return np.asarray(x.shape[self.axis] - 1 - found if self.last else found)


class AlongAxis(SameShape, abstract=True):
    axis: int = -1
    beta: float = 1.0

    def check(self, inputs: Infos, outputs: Infos) -> None:
        require(math.isfinite(self.beta), f"beta must be finite, not {self.beta}")
        require_real(*inputs)
        require_same_kind(*inputs, *outputs)

    def shape(self, *inputs: Dims) -> Shape:
        axis_of(self.axis, len(inputs[0]))
        return inputs[0]

    def shifted(self, x: Array) -> Array:
        x = x.astype(np.float64) * self.beta
        return np.asarray(x - x.max(self.axis, keepdims=True, initial=-np.inf))


class Softmax(AlongAxis):
    """exp(beta * x), over its sum along `axis`."""

    def evaluate(self, *inputs: Array) -> Array:
        powers = np.exp(self.shifted(inputs[0]))
        return np.asarray(powers / powers.sum(self.axis, keepdims=True))

    def exponentials(self, scale: float, dtype: np.dtype[np.integer]) -> Array:
        """exp of each distance below the largest stored value. They are integers, so sums are exact."""
        distances = np.arange(1 << 8 * dtype.itemsize)
        return np.asarray(np.rint(np.exp(-self.beta * scale * distances) * 2**30), np.int32)

    def compute(self, arrays: Sequence[Array], inputs: Infos, outputs: Infos) -> list[Array]:
        quantizations, x = per_tensor(*inputs, *outputs), arrays[0]
        if not quantizations or self.beta < 0 or x.itemsize > 2 or not x.size:
            return super().compute(arrays, inputs, outputs)
        old, new = quantizations
        distances = x.max(self.axis, keepdims=True).astype(np.int32) - x
        powers = self.exponentials(old.scale, x.dtype)[distances]
        totals = powers.sum(self.axis, np.int64, keepdims=True).astype(np.float32)
        return [
            new.store(powers.astype(np.float32) * (1 / (totals * np.float32(new.scale))), outputs[0].dtype)
        ]


class LogSoftmax(AlongAxis):
    """The logarithm of Softmax."""

    def evaluate(self, *inputs: Array) -> Array:
        x = self.shifted(inputs[0])
        return np.asarray(x - np.log(np.exp(x).sum(self.axis, keepdims=True)))
