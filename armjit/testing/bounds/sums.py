"""Bounds for layers that add up many terms.

Each rule takes the operation, its inputs and the unit roundoff. It gives the result's error before it is
stored: what the inputs' errors cause, and the rounding of a sum in any order.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from armjit.layers import normalization
from armjit.layers.contraction import Contraction
from armjit.layers.convolution import Convolution, Convolution2d, Convolution3d
from armjit.layers.counting import CumSum
from armjit.layers.operation import Operation
from armjit.layers.pooling import Pooling2d
from armjit.layers.reduction import AlongAxis, LogSoftmax, Reduce
from armjit.layers.resize import Resize
from armjit.layers.window import channels_last, in_layout
from armjit.tensors import Array
from armjit.testing.bounds.estimate import Estimate

Inputs = Sequence[Estimate]

SLACK = 8
"""Roundings allowed beside the one for each term: a few for the backend, and the reference's own."""
_WINOGRAD_SLACK = 64
_WINOGRAD_REACH = 5
"""How far a tile of up to 8 by 8 pixels extends beyond a window in it."""


def contraction(operation: Contraction, inputs: Inputs, unit: float) -> Array:
    x, weights, *bias = inputs
    error = np.zeros(())
    if not x.is_exact:
        error = error + operation.evaluate(x.error, weights.size + weights.error)
    if not weights.is_exact:
        error = error + operation.evaluate(np.abs(x.real), weights.error)
    if bias and not bias[0].is_exact:
        error = error + bias[0].error.max()
    if x.info.quantization and operation.sums_exactly([i.info for i in inputs]):
        terms = 0
    elif isinstance(operation, Convolution):
        terms = weights.value.size // max(weights.value.shape[operation.channel_axes()[0]], 1)
    else:
        terms = _depth(operation, weights)
    return np.asarray(error + (terms + SLACK) * unit * operation.evaluate(*(i.size for i in inputs)))


def in_bfloat16(operation: Contraction, inputs: Inputs, unit: float) -> Array:
    """Both factors are rounded to 8 bits. Arm rounds the sums to odd, which doubles their error."""
    sizes = [x.size + x.error for x in inputs[:2]]
    exact = [Estimate(x.value, x.info, np.zeros(())) for x in inputs]
    return np.asarray((2.0**-7 + 2.0**-16) * operation.evaluate(*sizes) + contraction(operation, exact, unit))


def _depth(operation: Contraction, weights: Estimate) -> int:
    """How many products each result of a matrix product has."""
    matrix = weights.value.shape[-2:]
    return int(matrix[0] if len(matrix) == 1 else matrix[operation.channel_axes()[0] % 2 - 1])


def may_use_winograd(operation: Operation, inputs: Inputs) -> bool:
    if (
        not isinstance(operation, Convolution2d | Convolution3d)
        or operation.method == "Direct"
        or inputs[0].info.quantization
    ):
        return False
    short, long = sorted(inputs[1].value.transpose(operation.weight_axes()).shape[-3:-1])
    return operation.stride[-2:] == (1, 1) and (short == long in (3, 5) or (short == 1 and 3 <= long <= 16))


def winograd(operation: Convolution2d | Convolution3d, inputs: Inputs, unit: float) -> Array:
    """Any pixel of the tile may meet any weight of the window, and a non-finite one spoils the tile."""
    x = channels_last(np.where(np.isfinite(inputs[0].real), inputs[0].size, np.inf), operation.layout)
    x = np.where(channels_last(np.isinf(inputs[0].error), operation.layout), np.inf, x)
    slides = operation.slides(x.shape[1:-1], inputs[1].value.transpose(operation.weight_axes()).shape[1:-1])
    for axis, slide in enumerate(slides, 1):
        is_tiled = slide.kernel > 1 and axis >= x.ndim - 3  # the depth is summed directly
        pads, reach = [(0, 0)] * x.ndim, _WINOGRAD_REACH * slide.dilation * is_tiled
        pads[axis] = (slide.before + reach, slide.after + reach + slide.span)
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, pads), slide.span + 2 * reach, axis)
        x = windows[..., :: slide.dilation].max(-1).take(np.arange(slide.count) * slide.stride, axis)
    weights = inputs[1].size.transpose(operation.weight_axes()).sum(tuple(range(1, x.ndim - 1)))
    magnitude = in_layout(operation.mix(x, weights), operation.layout)
    return np.asarray((weights.shape[1] + _WINOGRAD_SLACK) * unit * magnitude)


def pooling(operation: Pooling2d, inputs: Inputs, unit: float) -> Array:
    (x,) = inputs
    error = operation.evaluate(x.error + (math.prod(operation.size) + SLACK) * unit * x.size)
    # The squares of tiny values vanish.
    return error + (1e-18 if unit and operation.function == "L2" else 0)


def reduction(operation: Reduce, inputs: Inputs, unit: float) -> Array:
    (x,) = inputs
    roundoff = (operation.count(x.value.shape) + SLACK) * unit
    if operation.function != "Prod":
        return operation.evaluate(x.error + roundoff * x.size)
    # In some order of the factors, a partial product overflows or is flushed to zero.
    largest = operation.evaluate(np.maximum(x.size + x.error, 1))
    smallest = operation.evaluate(np.where(np.isfinite(x.real), np.minimum(x.size, 1), 1))
    error = operation.evaluate(x.size + x.error) * (1 + roundoff) - operation.evaluate(x.size)
    vanishes = (smallest < 1e-36) & ~np.isfinite(operation.evaluate(np.abs(x.real)))
    return np.where((largest > 1e38) | vanishes, np.inf, error + largest * 1e-37 * bool(unit))


def cumulative_sum(operation: CumSum, inputs: Inputs, unit: float) -> Array:
    (x,) = inputs
    return operation.evaluate(x.error + (x.value.shape[operation.axis] + SLACK) * unit * x.size)


def bilinear(operation: Resize, inputs: Inputs, unit: float) -> Array:
    (x,) = inputs
    return operation.evaluate(x.error) + 2 * SLACK * unit * float(x.size.max(initial=0))


def softmax(operation: AlongAxis, inputs: Inputs, unit: float) -> Array:
    (x,), axis = inputs, operation.axis
    shift = abs(operation.beta) * (x.error + 2 * unit * x.size)
    exponent = shift + shift.max(axis, keepdims=True) + (x.value.shape[axis] + 2 * SLACK) * unit
    if isinstance(operation, LogSoftmax):
        return np.asarray(exponent)
    return np.asarray(np.nan_to_num(operation.evaluate(x.real)) * np.expm1(exponent) + 4 * unit)


def _standardized(
    x: Estimate, axes: tuple[int, ...], epsilon: float, centred: bool, unit: float
) -> tuple[Array, Array]:
    """The size and the error of (x - mean) / deviation."""

    def mean(values: Array) -> Array:
        return np.asarray(values.mean(axes, keepdims=True))

    roundoff = (math.prod(x.value.shape[axis] for axis in axes) + SLACK) * unit
    values, error = x.finite, x.error
    if centred:
        values, error = values - mean(values), error + mean(error + roundoff * x.size)
    deviation, deviation_error = np.sqrt(mean(values**2) + epsilon), np.sqrt(mean(error**2))
    size = np.abs(values) / deviation
    return size, (error + size * deviation_error) / np.maximum(
        deviation - deviation_error, 0
    ) + roundoff * size


def layer_normalization(operation: normalization.LayerNormalization, inputs: Inputs, unit: float) -> Array:
    x, *operands = inputs
    axes = tuple(range(operation.axis % x.value.ndim, x.value.ndim))
    size, error = _standardized(x, axes, operation.epsilon, operation.centred, unit)
    for scale in operands[:1]:
        error = error * (np.abs(scale.real) + scale.error) + size * scale.error
    for shift in operands[1:]:
        error = error + shift.error + SLACK * unit * shift.size
    return error


def instance_normalization(
    operation: normalization.InstanceNormalization, inputs: Inputs, unit: float
) -> Array:
    (x,) = inputs
    error = _standardized(x, operation.spatial(x.value.ndim), operation.epsilon, True, unit)[1]
    return error * abs(operation.gamma) + SLACK * unit * abs(operation.beta)


def l2_normalization(operation: normalization.L2Normalization, inputs: Inputs, unit: float) -> Array:
    (x,), axis = inputs, operation.channel_axis
    length, length_error = (np.linalg.norm(v, axis=axis, keepdims=True) for v in (x.size, x.error))
    length = np.maximum(length, math.sqrt(operation.epsilon))
    error = (x.error + x.size / length * length_error) / np.maximum(length - length_error, 0)
    return np.asarray(error + (x.value.shape[axis] + SLACK) * unit * x.size / length)


def batch_normalization(operation: normalization.BatchNormalization, inputs: Inputs, unit: float) -> Array:
    x, mean, variance, beta, gamma = inputs
    if not all(statistic.is_exact for statistic in inputs[1:]):
        return np.array(np.inf)
    roundoff = SLACK * unit
    terms = (
        x.error + roundoff * x.size,
        -roundoff * mean.size,
        variance.real,
        roundoff * beta.size,
        gamma.size,
    )
    return operation.evaluate(*terms)


def local_normalization(operation: normalization.Normalization, inputs: Inputs, unit: float) -> Array:
    (x,) = inputs
    axes = operation.window_axes(x.value.ndim)
    count = math.prod(sum(operation.reach(x.value.shape[axis])) + 1 for axis in axes)
    roundoff = (count + SLACK) * unit
    squares_error = (
        x.error * (2 * x.size + x.error) + (operation.method == "LocalContrast") * roundoff * x.size**2
    )
    base_error = 4 * count * abs(operation.alpha) * squares_error.max(axes, keepdims=True)
    relative = np.where(base_error > 0, base_error / np.maximum(operation.k - base_error, 0), 0) + roundoff
    growth = np.expm1((1 + abs(operation.beta)) * relative)
    # The factor on x, which the result does not show where x is zero.
    nudged = np.where(x.size < 1e-30, 1e-30, x.finite)
    factor = np.abs(operation.evaluate(nudged) / nudged)
    return np.asarray(factor * (x.size * growth + x.error * (1 + growth)))


RULES: dict[type[Operation], Callable[[Any, Inputs, float], Array]] = {
    Contraction: contraction,
    Pooling2d: pooling,
    Reduce: reduction,
    CumSum: cumulative_sum,
    Resize: bilinear,
    AlongAxis: softmax,
    normalization.LayerNormalization: layer_normalization,
    normalization.InstanceNormalization: instance_normalization,
    normalization.L2Normalization: l2_normalization,
    normalization.BatchNormalization: batch_normalization,
    normalization.Normalization: local_normalization,
}
