"""Normalizations and the like, as elementwise layers and reductions in float32."""

from dataclasses import replace
from functools import partial, reduce

import numpy as np

from armjit.backends.cpu_acc.decompose.parts import Parts, floats
from armjit.graph import Layer, Tensor
from armjit.layers.normalization import (
    BatchNormalization,
    InstanceNormalization,
    L2Normalization,
    Normalization,
)
from armjit.layers.reduction import LogSoftmax, Reduce
from armjit.layers.reshaping import BroadcastTo
from armjit.layers.slicing import Pad
from armjit.layers.special import Fused

_WIDEST_NORMALIZATION = 255
"""Each neighbour costs two layers."""


def batch_normalization(
    parts: Parts, operation: BatchNormalization, x: Tensor, *statistics: Tensor
) -> Tensor:
    shape = [1] * len(x.info.dims)
    shape[operation.channel_axis] = x.info.dims[operation.channel_axis]
    mean, variance, beta, gamma = (parts.reshape(parts.real(each), shape) for each in statistics)
    x, deviation = (
        parts.binary("Sub", parts.real(x), mean),
        parts.unary("Sqrt", parts.binary("Add", variance, operation.epsilon)),
    )
    if parts.result.quantization:  # in the reference's order, for its bits
        return parts.binary("Add", parts.binary("Mul", parts.binary("Div", x, deviation), gamma), beta)
    return parts.binary("Add", parts.binary("Mul", x, parts.binary("Div", gamma, deviation)), beta)


def instance_normalization(parts: Parts, operation: InstanceNormalization, x: Tensor) -> Tensor:
    """Each difference from the mean is computed inside the kernel that uses it."""
    x, mean = parts.widen(x), Reduce(operation.spatial(len(x.info.dims)), keep_dims=True, function="Mean")
    centre = parts.add(mean, x)
    variance = parts.add(mean, parts.binary("SqDiff", x, centre))
    factor = parts.unary("Rsqrt", parts.binary("Add", variance, operation.epsilon))
    factor = factor if operation.gamma == 1 else parts.binary("Mul", factor, operation.gamma)
    y = parts.binary("Mul", parts.binary("Sub", x, centre), factor)
    return parts.binary("Add", y, operation.beta) if operation.beta else y


def l2_normalization(parts: Parts, operation: L2Normalization, x: Tensor) -> Tensor:
    x = parts.widen(x)
    squares = parts.add(Reduce((operation.channel_axis,), keep_dims=True), parts.binary("Mul", x, x))
    return parts.binary("Mul", x, parts.unary("Rsqrt", parts.binary("Maximum", squares, operation.epsilon)))


def normalization(parts: Parts, operation: Normalization, x: Tensor) -> Tensor:
    x = parts.widen(x)
    sums = parts.binary("Mul", x, x)
    for axis in operation.window_axes(len(x.info.dims)):
        extent = x.info.dims[axis]
        reach = operation.reach(extent)
        padded = parts.add(Pad((reach,), axes=(axis,)), sums)
        shifted = (parts.take(padded, axis, first, extent) for first in range(sum(reach) + 1))
        sums = reduce(partial(parts.binary, "Add"), shifted)
    base = parts.binary("Add", parts.binary("Mul", sums, operation.alpha), operation.k)
    return parts.binary("Mul", x, parts.binary("Power", base, -operation.beta))


def odd_brightness(layer: Layer) -> bool:
    operation = layer.operation
    if not isinstance(operation, Normalization) or operation.method != "LocalBrightness":
        return False
    return operation.size % 2 == 1 and operation.size <= _WIDEST_NORMALIZATION and floats(layer)


def log_softmax(parts: Parts, operation: LogSoftmax, x: Tensor) -> Tensor:
    x, axes = parts.widen(x), (operation.axis,)
    # Scaling comes after the subtraction, where the values that matter are small and so lose little.
    peak = parts.add(Reduce(axes, keep_dims=True, function="Max" if operation.beta >= 0 else "Min"), x)
    x = parts.binary("Sub", x, peak)
    x = x if operation.beta == 1 else parts.binary("Mul", x, operation.beta)
    total = parts.add(Reduce(axes, keep_dims=True), parts.unary("Exp", x))
    return parts.binary("Sub", x, parts.unary("Log", total))


def add_mul_add(parts: Parts, operation: Fused, *inputs: Tensor) -> list[Tensor]:
    a, b, multiplier, addend = map(parts.widen, inputs)
    total = parts.binary("Add", a, b)
    return [total, parts.binary("Add", parts.binary("Mul", total, multiplier), addend)]


def reduces_nothing(layer: Layer) -> bool:
    return 0 in (layer.inputs[0].shape or ())


def reduce_nothing(parts: Parts, operation: Reduce, x: Tensor) -> Tensor:
    """Every result is the same: what the reference makes of an empty vector."""
    y, whole = parts.result, replace(operation, axes=None, keep_dims=False)
    with np.errstate(all="ignore"):
        (value,) = whole.compute([np.empty(0, x.info.dtype)], [x.info.with_shape((0,))], [y.with_shape(())])
    return parts.add(
        BroadcastTo(y.dims), parts.network.constant(value, y.quantization, data_type=y.data_type)
    )
