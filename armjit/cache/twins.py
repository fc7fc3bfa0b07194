"""Weights that are in memory already, found again by their content.

A model reads and packs its weights once more when it needs another plan. Exchanging each result for its twin
keeps them in memory once and, where that is mapped from the cache, shared between processes.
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
    """For an array, a remembered one with the same type, shape and bytes. Without one, `value` itself."""
    if _arrays and isinstance(value, np.ndarray) and value.flags.c_contiguous:
        twin = _arrays.get(_key(value))
        if twin is not None and np.array_equal(_bits(twin), _bits(value)):
            return cast(T, twin)
    return value


def shared(value: T) -> T:
    """`twin_of`, where an array without a twin is offered as one from now on. Nobody may write to it."""
    twin = twin_of(value)
    if twin is value and isinstance(value, np.ndarray) and value.flags.c_contiguous:
        remember(value)
    return twin


def _key(array: Array) -> tuple[object, ...]:
    return array.dtype, array.shape, _bits(array)[:: array.size // _SAMPLES | 1].tobytes()


def _bits(array: Array) -> Array:
    return array.reshape(-1).view(f"u{min(array.itemsize, 8)}")
