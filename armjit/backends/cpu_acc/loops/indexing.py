"""Loops that read or write at indices from the data."""

import numpy as np

from armjit.backends.cpu_acc.native import abi
from armjit.tensors import Array

UPDATE, ADD, SUBTRACT, MAXIMUM, MINIMUM, MULTIPLY = range(6)
"""How a scatter combines, in the order of `layers.gathering.SCATTERS`."""


def report_bad_index(fault: Array, index: int, extent: int) -> None:
    """The run then ends with an error that names the layer."""
    fault[0], fault[1], fault[2] = abi.BAD_INDEX, index, extent


def _combine(y: Array, place: int, updates: Array, i: int, function: int) -> None:
    if function == UPDATE:
        y[place] = updates[i]
    elif function == ADD:
        y[place] += updates[i]
    elif function == SUBTRACT:
        y[place] -= updates[i]
    elif function == MAXIMUM:
        y[place] = np.maximum(y[place], updates[i])
    elif function == MINIMUM:
        y[place] = np.minimum(y[place], updates[i])
    else:
        y[place] *= updates[i]


def scatter_rows(
    y: Array, indices: Array, updates: Array, extents: Array, fault: Array, width: int, function: int
) -> None:
    """Each row of `indices` picks `width` elements of the flat `y`, whose first axes have these `extents`."""
    for i in range(indices.shape[0]):
        row = 0
        for axis in range(indices.shape[1]):
            index, extent = indices[i, axis], extents[axis]
            if not -extent <= index < extent:
                return report_bad_index(fault, index, extent)
            row = row * extent + (index + extent if index < 0 else index)
        for j in range(width):
            _combine(y, row * width + j, updates, i * width + j, function)


def locate_elements(
    places: Array, indices: Array, shape: Array, strides: Array, fault: Array, axis: int, extent: int
) -> None:
    """For GatherElements and ScatterElements: the place in the flat data that each index stands for.

    `indices` has this `shape`, with all axes but the last as one. The data has these `strides`, in elements.
    """
    last = len(shape) - 1
    for row in range(indices.shape[0]):
        start, rest = 0, row
        for outer in range(last - 1, -1, -1):
            start += 0 if outer == axis else rest % shape[outer] * strides[outer]
            rest //= shape[outer]
        for column in range(indices.shape[1]):
            index = indices[row, column]
            if not -extent <= index < extent:
                return report_bad_index(fault, index, extent)
            along = (index + extent if index < 0 else index) * strides[axis]
            places[row, column] = start + along + (0 if axis == last else column)


def gather_elements(y: Array, places: Array, x: Array) -> None:
    for i in range(len(y)):
        y[i] = x[places[i]]


def scatter_elements(y: Array, places: Array, updates: Array, function: int) -> None:
    for i in range(len(places)):
        _combine(y, places[i], updates, i, function)


def non_zero(positions: Array, mask: Array, shape: Array) -> None:
    """`mask` is flat, and `positions` has a row for each of its true elements."""
    found = 0
    for i in range(len(mask)):
        if mask[i] and found < positions.shape[0]:
            rest = i
            for axis in range(len(shape) - 1, -1, -1):
                positions[found, axis] = rest % shape[axis]
                rest //= shape[axis]
            found += 1


def update_cache(
    y: Array, cache: Array, rows: Array, starts: Array, fault: Array, filled: int, length: int, clears: int
) -> None:
    """The arrays are [entry, row, element]. So many rows of the cache are `filled`, and `y` gets `length`.

    If `y` is the cache itself, the rows that stay are not touched.
    """
    count, width, in_place = rows.shape[1], y.shape[2], y.ctypes.data == cache.ctypes.data
    for entry in range(len(y)):
        start = starts[entry]
        if not 0 <= start <= length - count:
            return report_bad_index(fault, start, length - count + 1)
        kept = min(filled, start if clears else length)
        for row in range(0 if in_place else kept):
            for i in range(width):
                y[entry, row, i] = cache[entry, row, i]
        for row in range(kept, length if in_place else y.shape[1]):
            for i in range(width):
                y[entry, row, i] = 0
        for row in range(count):
            for i in range(width):
                y[entry, start + row, i] = rows[entry, row, i]
