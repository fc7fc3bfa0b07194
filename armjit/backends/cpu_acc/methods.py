"""Which dot instruction multiplies a layer, and whether a convolution runs by Winograd's method."""

import math
from functools import partial

import numpy as np

from armjit.backends.cpu_acc.configure.tiles import cycles_for
from armjit.backends.cpu_acc.ir import terms
from armjit.backends.cpu_acc.ir.geometry import Geometry
from armjit.backends.cpu_acc.ir.weights import Weights, fit_bytes, narrowest
from armjit.backends.cpu_acc.kernels.winograd import TRANSFORMS
from armjit.backends.cpu_acc.rounding import ceil_div, round_up
from armjit.backends.cpu_acc.settings import Settings
from armjit.backends.cpu_acc.staging import F32
from armjit.backends.cpu_acc.staging.dot import (
    DOUBLES,
    FLOATS,
    DotInstruction,
    for_bfloat16,
    for_bytes,
    for_words,
)
from armjit.backends.cpu_acc.staging.vectors import converts_halves
from armjit.extents import is_symbolic, typical
from armjit.graph import Layer, Tensor
from armjit.layers.contraction import FullyConnected
from armjit.layers.convolution import Convolution2d
from armjit.tensors import DataType, TensorInfo

_MEMORY_BYTES_PER_CYCLE = 6
_NARROWED_WEIGHTS = 1 << 15
"""Fewer stay in the caches, so that widening them for many rows would only be more work."""
_CACHED_WEIGHTS = 1 << 18
"""More than so many come from memory in each run."""


def choose_dot(
    settings: Settings,
    data: TensorInfo,
    weights: Weights | None,
    one_row: bool = False,
    may_narrow: bool = False,
) -> DotInstruction:
    """The quickest instruction that is exact for these operands, unless the user has asked for bfloat16.

    Without constant weights, any may come. With `may_narrow`, weights are held in fewer bits than they are
    multiplied in, if that changes none.
    """
    # With one row, each weight is used once and its size is all that matters.
    narrows = weights and may_narrow and (one_row or weights.tensor.info.size > _NARROWED_WEIGHTS)
    if data.data_type.is_float:
        if settings.bfloat16 and weights and (dot := bfloat16_dot(settings, data, weights.depth)):
            return dot
        if not (weights and narrows):
            return FLOATS
        halves = converts_halves(settings.isa)
        return DotInstruction(
            F32, weights.derive(("narrowest", halves), lambda: narrowest(weights.values(), halves)), F32
        )
    if data.dtype.itemsize > 1 or (weights and weights.tensor.info.dtype.itemsize > 1):
        return DOUBLES
    small = weights is not None and fit_bytes(settings.weights, weights.tensor, weights.zero)
    return (small and for_bytes(settings.isa)) or for_words(settings.isa, small and bool(narrows))


def bfloat16_dot(settings: Settings, data: TensorInfo, depth: int) -> DotInstruction | None:
    """The instruction for bfloat16, if that is asked for and the rows are whole steps of it.

    A last step would otherwise read beyond its row, and a NaN there would survive a weight of 0.
    """
    wanted = settings.bfloat16 and data.data_type in (DataType.Float32, DataType.BFloat16)
    dot = for_bfloat16(settings.isa) if wanted else None
    return dot if dot and not is_symbolic(depth) and depth % dot.group == 0 else None


def is_read_as_bfloat16(settings: Settings, x: Tensor) -> bool:
    """Whether `x` is only the data of products in bfloat16 with constant weights."""
    return bool(x.consumers) and all(_reads_as_bfloat16(settings, layer, x) for layer in x.consumers)


def _reads_as_bfloat16(settings: Settings, layer: Layer, x: Tensor) -> bool:
    if type(layer.operation) not in (Convolution2d, FullyConnected) or x in layer.inputs[1:]:
        return False
    if layer.inputs[1].value is None or winograd_size(settings, layer):
        return False
    if isinstance(layer.operation, FullyConnected):
        depth = layer.inputs[1].info.dims[layer.operation.transpose_weights]
    else:
        depth = Geometry.of(layer).depth
    return bfloat16_dot(settings, x.info, depth) is not None


def winograd_dot(settings: Settings, layer: Layer) -> DotInstruction:
    """Transformed 8-bit data needs 16 bits."""
    return for_words(settings.isa) if layer.inputs[0].info.quantization else FLOATS


def suits_winograd(layer: Layer) -> bool:
    """Whether the window is one that the kernel has transforms for."""
    operation, shape = layer.operation, layer.inputs[1].shape
    if type(operation) is not Convolution2d or shape is None or len(shape) != 4:
        return False
    kernel = tuple(shape[axis] for axis in operation.weight_axes()[1:3])
    return kernel == (3, 3) and operation.stride == operation.dilation == (1, 1) and operation.groups == 1


def runs_method(settings: Settings, layer: Layer) -> bool:
    """Whether a convolution can have the method that it asks for."""
    if getattr(layer.operation, "method", None) != "Winograd":
        return True
    x = layer.inputs[0].info
    return suits_winograd(layer) and (not (x.is_static and x.size) or bool(winograd_size(settings, layer)))


def choose_method(settings: Settings, layer: Layer) -> str:
    """Winograd or Direct, for a convolution that leaves the choice to its backend."""
    x = layer.inputs[0].info
    if not (x.is_static and x.size and suits_winograd(layer) and (settings.winograd or x.quantization)):
        return "Direct"
    shape = Geometry.of(layer)
    dot = choose_dot(settings, x, Weights.of_convolution(settings.weights, layer, 1))
    size = _quickest_size(settings, layer, limit=_cycles(settings, shape, dot, 9, typical(shape.pixels)))
    return "Winograd" if size else "Direct"


def winograd_size(settings: Settings, layer: Layer) -> int | None:
    """The side of the patches, if the convolution's method is Winograd and that gives the right results."""
    wanted = isinstance(layer.operation, Convolution2d) and layer.operation.method == "Winograd"
    return _quickest_size(settings, layer, math.inf) if wanted and suits_winograd(layer) else None


def _quickest_size(settings: Settings, layer: Layer, limit: float) -> int | None:
    """Of those that take fewer cycles than `limit` for one image."""
    (x, weights, *_), shape, lanes = layer.inputs, Geometry.of(layer), settings.isa.lanes
    if x.info.quantization and not x.info.dtype.itemsize == weights.info.dtype.itemsize == 1:
        return None
    dot, costs = winograd_dot(settings, layer), {}
    for size in TRANSFORMS:
        patches, points = (
            math.prod([ceil_div(typical(slide.count), size) for slide in shape.slides]),
            (size + 2) ** 2,
        )
        vectors = ceil_div(shape.depth * dot.data.size, 4 * lanes) + ceil_div(shape.channels, lanes)
        transforms = patches * points * (3.5 * vectors + 3)
        costs[size] = _cycles(settings, shape, dot, points, round_up(patches, 2)) + transforms
    quick = [size for size in sorted(costs, key=costs.__getitem__) if costs[size] < limit]
    return next(filter(partial(_is_exact, settings, layer), quick), None)


def _cycles(settings: Settings, shape: Geometry, dot: DotInstruction, points: int, uses: int) -> float:
    """For so many matrices of weights, each of which is used so often."""
    count = points * shape.depth * round_up(shape.channels, settings.isa.lanes)
    streaming = count * dot.weights.size / _MEMORY_BYTES_PER_CYCLE if count > _CACHED_WEIGHTS else 0
    return max(cycles_for(settings.isa, dot, count * uses), streaming) + streaming / 4


def _is_exact(settings: Settings, layer: Layer, size: int) -> bool:
    """For integers: whether the transformed weights fit int16, and no scaled sum overflows."""
    if not layer.inputs[0].info.quantization:
        return True
    weights, divisor = Weights.of_convolution(settings.weights, layer, 1), TRANSFORMS[size].divisor
    gain = max(sum(map(abs, row)) for row in TRANSFORMS[size].weights) ** 2

    def measure() -> tuple[int, int, int]:
        (filters,) = weights.values()
        values = filters.reshape(len(filters), -1)
        above, below = values.clip(0).sum(1).max(), values.clip(None, 0).sum(1).min()
        return int(np.abs(values).max()), int(above), -int(below)

    largest, positive, negative = weights.derive("magnitudes", measure)
    low, high = terms.step_range(layer.inputs[0].info)
    worst = max(positive * high - negative * low, negative * high - positive * low)
    return largest * gain < 2**15 and worst * (divisor & -divisor) < 2**31
