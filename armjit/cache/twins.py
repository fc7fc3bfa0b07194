"""Weights that are mapped from the cache, found again by their content.

A model that starts warm reads and packs its weights once more when it meets a new shape. Exchanging each
result for its mapped twin keeps them in memory once, and shared between processes.
"""

import weakref
from typing import TypeVar, cast

import numpy as np

from armjit.tensors import Array

T = TypeVar("T")

_SAMPLES = 128

_arrays: weakref.WeakValueDictionary[tuple[object, ...], Array] = weakref.WeakValueDictionary()


def remember(array: Array) -> None:
    """Offer this read-only array as a twin, for as long as it lives."""
    _arrays[_key(array)] = array


def twin_of(value: T) -> T:
    """For an array, a mapped one with the same type, shape and bytes. Without one, `value` itself."""
    if _arrays and isinstance(value, np.ndarray) and value.flags.c_contiguous:
        twin = _arrays.get(_key(value))
        if twin is not None and np.array_equal(_bits(twin), _bits(value)):
            return cast(T, twin)
    return value


def _key(array: Array) -> tuple[object, ...]:
    return array.dtype, array.shape, _bits(array)[:: array.size // _SAMPLES | 1].tobytes()


def _bits(array: Array) -> Array:
    return array.reshape(-1).view(f"u{min(array.itemsize, 8)}")
