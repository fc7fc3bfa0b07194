"""Layers that scale values by statistics."""

import numpy as np

from armjit.layers.operation import Infos, SameShape, axis_of, broadcast, require, require_real
from armjit.tensors import Array, Dims, Shape


class Normalizing(SameShape, abstract=True):
    def check(self, inputs: Infos, outputs: Infos) -> None:
        require_real(*inputs, *outputs)


class BatchNormalization(Normalizing):
    """Inputs: data, then the mean, variance, beta and gamma of each channel.

    The channels are axis 1 if `layout` starts with NC, else the last axis, at any rank.
    """

    arity = (5, 5)
    epsilon: float = 1e-4
    layout: str = "NHWC"

    @property
    def channel_axis(self) -> int:
        return 1 if self.layout.startswith("NC") else -1

    def shape(self, *inputs: Dims) -> Shape:
        x, *statistics = inputs
        channels = x[axis_of(self.channel_axis, len(x))]
        require(set(statistics) == {(channels,)}, f"shapes {statistics} do not fit {channels} channels")
        return x

    def evaluate(self, *inputs: Array) -> Array:
        x, mean, variance, beta, gamma = inputs
        y = (np.moveaxis(x, self.channel_axis, -1) - mean) / np.sqrt(variance + self.epsilon) * gamma + beta
        return np.moveaxis(y, -1, self.channel_axis)


class LayerNormalization(Normalizing):
    """Zero mean and unit variance over the axes from `axis` on, then an optional scale and shift.

    Without `centred` the mean is left in, which gives RMS normalization.
    """

    arity = (1, 3)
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
