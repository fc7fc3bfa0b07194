"""Tables that depend on symbolic extents. For static ones, the layers' references make the same tables."""

import math

import numpy as np

from armjit.extents.operations import bits_of
from armjit.layers.resize import ARITHMETICS, COORDINATES, NEARLY_HALF, ROUNDINGS
from armjit.tensors import Array

_ASYMMETRIC, _ALIGN_CORNERS, _HALF_PIXEL, _PYTORCH, _SYMMETRIC, _TENSORFLOW = range(len(COORDINATES))
_FLOOR, _CEIL, _HALF_UP, _HALF_DOWN, _CEIL_IF_SHRINKING = range(len(ROUNDINGS))
_EXACT, _ONNX_RUNTIME, _LITERT, _FIXED_POINT = range(len(ARITHMETICS))


def _taps_within(
    index: int, kernel: int, stride: int, dilation: int, before: int, low: int, high: int
) -> int:
    start = index * stride - before
    first, end = -((start - low) // dilation), -((start - high) // dilation)
    return min(max(end, 0), kernel) - min(max(first, 0), kernel)


def mean_factors(factors: Array, slides: Array, ratio: float) -> None:
    """`ratio` over each window's number of elements. A row of `slides` has the arguments for one axis."""
    for y in range(factors.shape[0]):
        rows = _taps_within(
            y, slides[0, 0], slides[0, 1], slides[0, 2], slides[0, 3], slides[0, 4], slides[0, 5]
        )
        for x in range(factors.shape[1]):
            columns = _taps_within(
                x, slides[1, 0], slides[1, 1], slides[1, 2], slides[1, 3], slides[1, 4], slides[1, 5]
            )
            factors[y, x] = ratio / np.float32(max(rows * columns, 1))


def _real(x: float, arithmetic: int) -> float:
    """Rounding after each operation gives just what float32 arithmetic does."""
    return float(np.float64(np.float32(x))) if _ONNX_RUNTIME <= arithmetic <= _LITERT else x


def _place(
    index: int, old: int, new: int, scale: float, coordinates: int, arithmetic: int, by_sizes: int
) -> float:
    """As `Resize.places`."""
    if coordinates == _ALIGN_CORNERS:
        top, bottom = float(old - 1), float(max(new - 1, 1))
    elif by_sizes and arithmetic != _ONNX_RUNTIME:
        top, bottom = float(old), float(new)
    else:
        top, bottom = 1.0, scale
    top, bottom, at = _real(top, arithmetic), _real(bottom, arithmetic), _real(float(index), arithmetic)
    if arithmetic == _LITERT:
        top, bottom = _real(top / bottom, arithmetic), 1.0
    elif arithmetic == _FIXED_POINT:
        top, bottom = math.floor(top * 65536 / bottom) + 1.0, 65536.0
    if coordinates <= _ALIGN_CORNERS or (coordinates == _PYTORCH and new == 1):
        return _real(_real(at * top, arithmetic) / bottom, arithmetic)
    if coordinates == _SYMMETRIC:
        exact_extent = _real(_real(float(old), arithmetic) * _real(scale, arithmetic), arithmetic)
        excess = _real(1 - _real(_real(float(new), arithmetic) / exact_extent, arithmetic), arithmetic)
        offset = _real(_real(old / 2, arithmetic) * excess, arithmetic)
        return _real(offset + (index + 0.5) * top / bottom - 0.5, arithmetic)
    centre = _real(_real(_real(at + 0.5, arithmetic) * top, arithmetic) / bottom, arithmetic)
    return centre if coordinates == _TENSORFLOW else _real(centre - 0.5, arithmetic)


def _nearest(place: float, scale: float, rounding: int, arithmetic: int) -> int:
    half = 0.5 + (NEARLY_HALF if arithmetic == _ONNX_RUNTIME else 0.0)
    if rounding == _HALF_UP:
        return math.floor(place + half)
    if rounding == _HALF_DOWN:
        return math.ceil(place - half)
    return (
        math.ceil(place)
        if rounding == _CEIL or (rounding == _CEIL_IF_SHRINKING and scale < 1)
        else math.floor(place)
    )


def resize_neighbours(
    table: Array,
    blends: int,
    old: int,
    scale: float,
    coordinates: int,
    rounding: int,
    arithmetic: int,
    by_sizes: int,
) -> None:
    """As `Resize.neighbours`, with the shares as bits. A scale of NaN stands for the ratio of the extents."""
    new = table.shape[0]
    ratio = new / old if scale != scale else scale
    for i in range(new):
        place = min(max(_place(i, old, new, ratio, coordinates, arithmetic, by_sizes), 0.0), old - 1.0)
        low = math.floor(place) if blends else _nearest(place, ratio, rounding, arithmetic)
        table[i, 0], table[i, 1], table[i, 2] = low, min(low + 1, old - 1), bits_of(np.float32(place - low))


def _filter(distance: float, taps: int, coefficient: float) -> float:
    """Linear for two taps, and Keys' cubic for four."""
    d, a = abs(distance), coefficient
    if taps == 2:
        return max(1 - d, 0.0)
    return (
        ((a + 2) * d - (a + 3)) * d * d + 1 if d <= 1 else (((d - 5) * d + 8) * d - 4) * a if d < 2 else 0.0
    )


def resample_taps(
    indices: Array,
    weights: Array,
    coefficient: float,
    exclude_outside: int,
    old: int,
    scale: float,
    coordinates: int,
    rounding: int,
    arithmetic: int,
    by_sizes: int,
) -> None:
    """As `Resample.taps`, with a row for each tap."""
    taps, new = indices.shape
    ratio = new / old if scale != scale else scale
    for i in range(new):
        place, total = _place(i, old, new, ratio, coordinates, arithmetic, by_sizes), 0.0
        first = (
            math.floor(place) + 1 - taps // 2 if taps > 1 else _nearest(place, ratio, rounding, arithmetic)
        )
        for tap in range(taps):
            index = first + tap
            weight = 1.0 if taps == 1 else _filter(index - place, taps, coefficient)
            weight = 0.0 if taps > 1 and exclude_outside and not 0 <= index < old else weight
            indices[tap, i], weights[tap, i], total = min(max(index, 0), old - 1), weight, total + weight
        for tap in range(taps if total else 0):
            weights[tap, i] /= total
