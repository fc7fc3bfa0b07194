"""Normalizations and the like, as elementwise steps and reductions in float32."""

from functools import partial, reduce

from armjit.backends.cpu_acc.expansions.steps import Rule, Steps, floats
from armjit.graph import Layer, Tensor
from armjit.layers.normalization import (
    BatchNormalization,
    InstanceNormalization,
    L2Normalization,
    LayerNormalization,
    Normalization,
)
from armjit.layers.reduction import LogSoftmax, Reduce
from armjit.layers.slicing import Pad
from armjit.layers.special import Fused

_WIDEST_NORMALIZATION = 255
"""Each neighbour costs two layers."""


def batch_normalization(
    steps: Steps, operation: BatchNormalization, x: Tensor, *statistics: Tensor
) -> Tensor:
    shape = [1] * len(x.info.dims)
    shape[operation.channel_axis] = x.info.dims[operation.channel_axis]
    mean, variance, beta, gamma = (steps.reshape(steps.widen(each), shape) for each in statistics)
    scale = steps.binary("Div", gamma, steps.unary("Sqrt", steps.binary("Add", variance, operation.epsilon)))
    return steps.binary("Add", steps.binary("Mul", steps.binary("Sub", steps.widen(x), mean), scale), beta)


def instance_normalization(steps: Steps, operation: InstanceNormalization, x: Tensor) -> Tensor:
    x = steps.widen(x)
    if operation.channel_axis == 1:
        y = steps.add(LayerNormalization(2, operation.epsilon), x)
    else:
        mean = Reduce(operation.spatial(len(x.info.dims)), keep_dims=True, function="Mean")
        x = steps.binary("Sub", x, steps.add(mean, x))
        variance = steps.add(mean, steps.binary("Mul", x, x))
        y = steps.binary("Mul", x, steps.unary("Rsqrt", steps.binary("Add", variance, operation.epsilon)))
    return steps.binary("Add", steps.binary("Mul", y, operation.gamma), operation.beta)


def l2_normalization(steps: Steps, operation: L2Normalization, x: Tensor) -> Tensor:
    x = steps.widen(x)
    squares = steps.add(Reduce((operation.channel_axis,), keep_dims=True), steps.binary("Mul", x, x))
    return steps.binary("Mul", x, steps.unary("Rsqrt", steps.binary("Maximum", squares, operation.epsilon)))


def normalization(steps: Steps, operation: Normalization, x: Tensor) -> Tensor:
    x = steps.widen(x)
    sums = steps.binary("Mul", x, x)
    for axis in operation.window_axes(len(x.info.dims)):
        extent = x.info.dims[axis]
        reach = operation.reach(extent)
        padded = steps.add(Pad((reach,), axes=(axis,)), sums)
        shifted = (steps.take(padded, axis, first, extent) for first in range(sum(reach) + 1))
        sums = reduce(partial(steps.binary, "Add"), shifted)
    base = steps.binary("Add", steps.binary("Mul", sums, operation.alpha), operation.k)
    return steps.binary("Mul", x, steps.binary("Power", base, -operation.beta))


def _odd_brightness(layer: Layer) -> bool:
    operation = layer.operation
    if not isinstance(operation, Normalization) or operation.method != "LocalBrightness":
        return False
    return operation.size % 2 == 1 and operation.size <= _WIDEST_NORMALIZATION and floats(layer)


def log_softmax(steps: Steps, operation: LogSoftmax, x: Tensor) -> Tensor:
    x, axes = steps.widen(x), (operation.axis,)
    # Scaling comes after the subtraction, where the values that matter are small and so lose little.
    peak = steps.add(Reduce(axes, keep_dims=True, function="Max" if operation.beta >= 0 else "Min"), x)
    x = steps.binary("Sub", x, peak)
    x = x if operation.beta == 1 else steps.binary("Mul", x, operation.beta)
    total = steps.add(Reduce(axes, keep_dims=True), steps.unary("Exp", x))
    return steps.binary("Sub", x, steps.unary("Log", total))


def add_mul_add(steps: Steps, operation: Fused, *inputs: Tensor) -> list[Tensor]:
    a, b, multiplier, addend = map(steps.widen, inputs)
    total = steps.binary("Add", a, b)
    return [total, steps.binary("Add", steps.binary("Mul", total, multiplier), addend)]


RULES = {
    "BatchNormalization": Rule(floats, batch_normalization),
    "Fused": Rule(floats, add_mul_add),
    "InstanceNormalization": Rule(floats, instance_normalization),
    "L2Normalization": Rule(floats, l2_normalization),
    "LogSoftmax": Rule(floats, log_softmax),
    "Normalization": Rule(_odd_brightness, normalization),
}
