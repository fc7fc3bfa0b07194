"""Layers that scale values by statistics."""

from typing import TYPE_CHECKING

import numpy as np

from armjit.layers.operation import (
    Infos,
    SameShape,
    axis_of,
    broadcast,
    require,
    require_choice,
    require_real,
)
from armjit.tensors import Array, Dims, Shape


class Normalizing(SameShape, abstract=True):
    def check(self, inputs: Infos, outputs: Infos) -> None:
        require_real(*inputs, *outputs)


class ByChannel(Normalizing, abstract=True):
    """The channels are axis 1 if `layout` starts with NC, else the last axis, at any rank."""

    if TYPE_CHECKING:  # a field of each subclass, where it comes after the numbers

        @property
        def layout(self) -> str: ...

    @property
    def channel_axis(self) -> int:
        return 1 if self.layout.startswith("NC") else -1

    def check(self, inputs: Infos, outputs: Infos) -> None:
        require_choice("layout", self.layout, ("NHWC", "NCHW", "NDHWC", "NCDHW", "NWC", "NCW", "NC"))
        super().check(inputs, outputs)

    def shape(self, *inputs: Dims) -> Shape:
        axis_of(self.channel_axis, len(inputs[0]))
        return inputs[0]

    def spatial(self, rank: int) -> tuple[int, ...]:
        """The axes that are neither the batch nor the channels."""
        return tuple(axis for axis in range(1, rank) if axis != self.channel_axis % rank)


class BatchNormalization(ByChannel):
    """Inputs: data, then the mean, variance, beta and gamma of each channel."""

    arity = (5, 5)
    input_names = "x mean variance beta gamma"
    epsilon: float = 1e-4
    layout: str = "NHWC"

    def shape(self, *inputs: Dims) -> Shape:
        x, *statistics = inputs
        channels = x[axis_of(self.channel_axis, len(x))]
        require(set(statistics) == {(channels,)}, f"shapes {statistics} do not fit {channels} channels")
        return x

    def evaluate(self, *inputs: Array) -> Array:
        x, mean, variance, beta, gamma = inputs
        y = (np.moveaxis(x, self.channel_axis, -1) - mean) / np.sqrt(variance + self.epsilon) * gamma + beta
        return np.asarray(np.moveaxis(y, -1, self.channel_axis))


class LayerNormalization(Normalizing):
    """Zero mean and unit variance over the axes from `axis` on, then an optional scale and shift.

    Without `centred` the mean is left in, which gives RMS normalization.
    """

    arity = (1, 3)
    input_names = "x scale shift"
    axis: int = -1
    epsilon: float = 1e-5
    centred: bool = True

    def shape(self, *inputs: Dims) -> Shape:
        axis_of(self.axis, len(inputs[0]))
        require(broadcast(*inputs) == inputs[0], f"shapes {inputs[1:]} do not broadcast to {inputs[0]}")
        return inputs[0]

    def evaluate(self, *inputs: Array) -> Array:
        x = inputs[0].astype(np.float64)
        axes = tuple(range(self.axis % x.ndim, x.ndim))
        if x.size:
            x = x - x.mean(axes, keepdims=True) if self.centred else x
            x = x / np.sqrt((x * x).mean(axes, keepdims=True) + self.epsilon)
        for apply, operand in zip((np.multiply, np.add), inputs[1:], strict=False):
            x = apply(x, operand)
        return x


class InstanceNormalization(ByChannel):
    """Zero mean and unit variance over each channel of each image, then times `gamma`, plus `beta`."""

    gamma: float = 1.0
    beta: float = 0.0
    epsilon: float = 1e-12
    layout: str = "NHWC"

    def shape(self, *inputs: Dims) -> Shape:
        require(len(inputs[0]) >= 3, f"it needs a batch, channels and a spatial axis, not shape {inputs[0]}")
        return inputs[0]

    def evaluate(self, *inputs: Array) -> Array:
        x, axes = inputs[0].astype(np.float64), self.spatial(inputs[0].ndim)
        if not x.size:
            return x
        deviation = np.sqrt(x.var(axes, keepdims=True) + self.epsilon)
        return np.asarray((x - x.mean(axes, keepdims=True)) / deviation * self.gamma + self.beta)


class L2Normalization(ByChannel):
    """x / sqrt(max(S, epsilon)), where S is the sum of the squares of a pixel's channels."""

    epsilon: float = 1e-12
    layout: str = "NHWC"

    def evaluate(self, *inputs: Array) -> Array:
        x = inputs[0].astype(np.float64)
        return np.asarray(
            x / np.sqrt(np.maximum((x * x).sum(self.channel_axis, keepdims=True), self.epsilon))
        )


class Normalization(ByChannel):
    """x * (k + alpha * S) ** -beta, where S sums the squares within `size` // 2 of x.

    The neighbours lie Across the channels, or Within one, along the spatial axes. LocalContrast takes the
    neighbours' mean off before squaring. With `exact_size`, an even window starts one element later, so
    that it holds `size` elements, as in ONNX.
    """

    size: int = 0
    alpha: float = 0.0
    beta: float = 0.0
    k: float = 0.0
    channel_type: str = "Across"
    method: str = "LocalBrightness"
    layout: str = "NHWC"
    exact_size: bool = False

    def check(self, inputs: Infos, outputs: Infos) -> None:
        require_choice("channel_type", self.channel_type, ("Across", "Within"))
        require_choice("method", self.method, ("LocalBrightness", "LocalContrast"))
        require(self.size >= self.exact_size, f"size is {self.size}, not {int(self.exact_size)} or more")
        super().check(inputs, outputs)

    def window_axes(self, rank: int) -> tuple[int, ...]:
        return (self.channel_axis % rank,) if self.channel_type == "Across" else self.spatial(rank)

    def reach(self, extent: int) -> tuple[int, int]:
        """How many neighbours count before and after an element, of those that the axis has."""
        before, furthest = (self.size - self.exact_size) // 2, max(extent - 1, 0)
        return min(before, furthest), min(self.size // 2, furthest)

    def _window_sums(self, x: Array) -> Array:
        for axis in self.window_axes(x.ndim):
            terms = np.moveaxis(x, axis, 0)
            sums, (before, after) = terms.copy(), self.reach(len(terms))
            for distance in range(1, before + 1):
                sums[distance:] += terms[:-distance]
            for distance in range(1, after + 1):
                sums[:-distance] += terms[distance:]
            x = np.moveaxis(sums, 0, axis)
        return x

    def evaluate(self, *inputs: Array) -> Array:
        x = inputs[0].astype(np.float64)
        squares = self._window_sums(x * x)
        if self.method == "LocalContrast":
            squares = np.maximum(squares - self._window_sums(x) ** 2 / self._window_sums(np.ones_like(x)), 0)
        return np.asarray(x * (self.k + self.alpha * squares) ** -self.beta)
