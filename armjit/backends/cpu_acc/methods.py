"""Which dot instruction multiplies a layer, and whether a convolution runs by Winograd's method."""

import math
from functools import partial
from itertools import product
from typing import TypeAlias

import numpy as np

from armjit.backends.cpu_acc.configure.tiles import cycles_for, suits_amx
from armjit.backends.cpu_acc.ir import terms
from armjit.backends.cpu_acc.ir.geometry import Geometry
from armjit.backends.cpu_acc.ir.weights import Weights, narrowest
from armjit.backends.cpu_acc.kernels.transforms import Transform, transforms_for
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
from armjit.layers.convolution import Convolution2d, Convolution3d
from armjit.layers.window import Slide
from armjit.tensors import DataType, TensorInfo

Transforms: TypeAlias = tuple[Transform, Transform]

_DEEP = 16
"""The largest transform rounds most, and the stated bound grows with the input channels. It needs so many."""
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
    may_shift: bool = False,
) -> DotInstruction:
    """The quickest instruction that is exact for these operands, unless the user has asked for bfloat16.

    Without constant weights, any may come. With `may_narrow`, weights are held in fewer bits than they are
    multiplied in, if that changes none. With `may_shift`, the caller makes up for a shift of the weights into
    the range of signed bytes.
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
    if weights and weights.tensor.info.dtype.itemsize > 1:
        return DOUBLES
    shift = weights.shift if weights else None
    words = for_words(settings.isa, shift == 0 and bool(narrows))
    if data.dtype.itemsize > 1:
        return words if weights and _sums_fit_int32(data, weights) else DOUBLES
    return ((shift == 0 or (may_shift and shift is not None)) and for_bytes(settings.isa)) or words


def _sums_fit_int32(data: TensorInfo, weights: Weights) -> bool:
    """Those of 16-bit data, whose reference sums in 64 bits."""
    return data.dtype.itemsize == 2 and weights.largest_sum(max(map(abs, terms.step_range(data)))) < 2**31


def depthwise_dot(settings: Settings, layer: Layer, weights: Weights) -> DotInstruction | None:
    """The integer instruction for a depthwise convolution, if that is exact and quicker than floats.

    Stacking each input with those above it takes two instructions, which the windows must make up for.
    """
    x, (down, across) = layer.inputs[0].info, Geometry.of(layer).slides
    if not weights.integers or weights.tensor.info.dtype.itemsize > 1 or down.kernel == 1:
        return None
    if x.dtype.itemsize > 1:  # float64 is far slower
        words = for_words(settings.isa)
        return words if words.group > 1 and _sums_fit_int32(x, weights) else None
    dot = for_bytes(settings.isa, matrices=False)
    saved = (down.kernel - ceil_div(down.kernel, 4)) * across.kernel
    return dot if weights.shift == 0 and saved > 2 * down.stride * across.stride else None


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
    if layer.inputs[1].value is None or winograd_transforms(settings, layer):
        return False
    if isinstance(layer.operation, FullyConnected):
        depth = layer.inputs[1].info.dims[layer.operation.transpose_weights]
    else:
        depth = Geometry.of(layer).depth
    return bfloat16_dot(settings, x.info, depth) is not None


def runs_on_amx(settings: Settings, layer: Layer) -> bool:
    """Whether a convolution would, as a kernel of its own."""
    if not settings.isa.has("amx-tile"):
        return False
    shape, weights = Geometry.of(layer), Weights.of_convolution(settings.weights, layer, 1)
    dot = choose_dot(settings, layer.inputs[0].info, weights, may_shift=True)
    return suits_amx(settings.isa, dot, typical(shape.pixels), shape.taps * shape.depth, shape.channels)


def winograd_dot(settings: Settings, layer: Layer) -> DotInstruction:
    """Transformed 8-bit data needs 16 bits."""
    return for_words(settings.isa) if layer.inputs[0].info.quantization else FLOATS


def suits_winograd(layer: Layer) -> bool:
    """Whether the window is one that the kernel has transforms for."""
    operation, shape = layer.operation, layer.inputs[1].shape
    if type(operation) is not Convolution2d or shape is None or len(shape) != 4:
        return False
    short, long = sorted(shape[axis] or 0 for axis in operation.weight_axes()[1:3])
    is_known = (short == 1 < long and bool(transforms_for(long))) or short == long in (3, 5)
    return is_known and operation.stride == (1, 1) and operation.groups == 1


def runs_method(settings: Settings, layer: Layer) -> bool:
    """Whether a convolution can have the method that it asks for."""
    if getattr(layer.operation, "method", None) != "Winograd":
        return True
    x = layer.inputs[0].info
    return suits_winograd(layer) and (
        not (x.is_static and x.size) or bool(winograd_transforms(settings, layer))
    )


def choose_method(settings: Settings, layer: Layer) -> str:
    """Winograd or Direct, for a convolution that leaves the choice to its backend."""
    if isinstance(layer.operation, Convolution3d):
        return "Default"  # the choice is made for the 2-D convolution that it becomes
    x = layer.inputs[0].info
    if not (x.is_static and x.size and suits_winograd(layer) and (settings.winograd or x.quantization)):
        return "Direct"
    if runs_on_amx(settings, layer):
        return "Direct"
    shape = Geometry.of(layer)
    dot = choose_dot(settings, x, Weights.of_convolution(settings.weights, layer, 1), may_shift=True)
    size = _quickest_transforms(
        settings, layer, limit=_cycles(settings, shape, dot, shape.taps, typical(shape.pixels))
    )
    return "Winograd" if size else "Direct"


def winograd_transforms(settings: Settings, layer: Layer) -> Transforms | None:
    """Those down and across, if the convolution's method is Winograd and that gives the right results."""
    wanted = isinstance(layer.operation, Convolution2d) and layer.operation.method == "Winograd"
    return _quickest_transforms(settings, layer, math.inf) if wanted and suits_winograd(layer) else None


def _quickest_transforms(settings: Settings, layer: Layer, limit: float) -> Transforms | None:
    """Of those that take fewer cycles than `limit` for one image."""
    (x, weights, *_), shape, lanes = layer.inputs, Geometry.of(layer), settings.isa.lanes
    if x.info.quantization and not x.info.dtype.itemsize == weights.info.dtype.itemsize == 1:
        return None
    dot, costs = winograd_dot(settings, layer), {}
    for down, across in product(*(transforms_for(int(slide.kernel)) for slide in shape.slides)):
        sides = {down.side, across.side} - {1}
        if len(sides) > 1 or (sides == {8} and shape.depth < _DEEP):
            continue
        patches = math.prod(map(typical, map(patches_along, shape.slides, (down, across))))
        points, segments = down.side * across.side, down.segments * across.segments
        vectors = segments * ceil_div(shape.depth * dot.data.size, 4 * lanes) + ceil_div(
            shape.channels, lanes
        )
        per_vector = 4.5 if sides == {8} else 3.5  # the cycles of transforming it
        transforms = patches * points * (per_vector * vectors + 3)
        costs[down, across] = (
            _cycles(settings, shape, dot, points * segments, round_up(patches, 2)) + transforms
        )
    quick = [size for size in sorted(costs, key=costs.__getitem__) if costs[size] < limit]
    return next(filter(partial(_is_exact, settings, layer), quick), None)


def patches_along(slide: Slide, transform: Transform) -> int:
    return ceil_div(slide.count, transform.outputs * slide.dilation) * slide.dilation


def _cycles(settings: Settings, shape: Geometry, dot: DotInstruction, points: int, uses: int) -> float:
    """For so many matrices of weights, each of which is used so often."""
    count = points * shape.depth * round_up(shape.channels, settings.isa.lanes)
    speed = _MEMORY_BYTES_PER_CYCLE / (2 if settings.isa.has("amx-tile") else 1)  # on a server's long mesh
    streaming = count * dot.weights.size / speed if count > _CACHED_WEIGHTS else 0
    return max(cycles_for(settings.isa, dot, count * uses), streaming) + streaming / 4


def _is_exact(settings: Settings, layer: Layer, transforms: Transforms) -> bool:
    """For integers: whether the transformed weights fit int16, and no scaled sum overflows."""
    if not layer.inputs[0].info.quantization:
        return True
    weights, divisor = (
        Weights.of_convolution(settings.weights, layer, 1),
        math.prod(x.divisor or 0 for x in transforms),
    )
    if not divisor:
        return False
    gain = math.prod(int(np.abs(x.weights(whole=True)).sum(1).max()) for x in transforms)

    def measure() -> tuple[int, int, int]:
        (filters,) = weights.values()
        values = filters.reshape(len(filters), -1)
        above, below = values.clip(0).sum(1).max(), values.clip(None, 0).sum(1).min()
        return int(np.abs(values).max()), int(above), -int(below)

    largest, positive, negative = weights.derive("magnitudes", measure)
    low, high = terms.step_range(layer.inputs[0].info)
    worst = max(positive * high - negative * low, negative * high - positive * low)
    return largest * gain < 2**15 and worst * (divisor & -divisor) < 2**31
