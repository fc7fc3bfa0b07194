"""Weights in the order in which kernels read them."""

import weakref
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np

from armjit._mapped import twin_of
from armjit.backends.cpu_acc.native.memory import aligned
from armjit.backends.cpu_acc.staging.multipliers import Multiplier
from armjit.backends.cpu_acc.staging.values import Kind
from armjit.graph import Tensor
from armjit.tensors import Array

T = TypeVar("T")


class PackedWeights:
    """What has been derived from each constant, for as long as its array lives. A model's shapes share it."""

    def __init__(self) -> None:
        self._derived: dict[int, tuple[weakref.ref[Array], dict[Hashable, Any]]] = {}

    def get(self, constant: Tensor, key: Hashable, make: Callable[[], T]) -> T:
        assert constant.value is not None
        derived, identity = self._derived, id(constant.value)
        if identity not in derived:
            derived[identity] = weakref.ref(constant.value, lambda _: derived.pop(identity, None)), {}
        entries, key = derived[identity][1], (key, constant.info.quantization)
        if key not in entries:
            entries[key] = twin_of(make())
        found: T = entries[key]
        return found


def dtype_of(kind: Kind) -> np.dtype[Any]:
    return np.dtype(f"{'f' if kind.is_float else 'i'}{kind.size}")


def centred(constant: Tensor) -> Array:
    """A constant's integers less their zero points."""
    assert constant.value is not None
    quantization, value = constant.info.quantization, constant.value
    kind = np.int16 if value.itemsize == 1 else np.int64
    zeros = quantization.broadcast(value.ndim)[1] if quantization else 0
    return np.asarray(np.subtract(value, zeros, dtype=kind, casting="unsafe"))


def real(constant: Tensor) -> Array:
    assert constant.value is not None
    quantization = constant.info.quantization
    return (
        quantization.dequantize(constant.value)
        if quantization
        else constant.value.astype(np.float32, copy=False)
    )


def padded(array: Array, axis: int, multiple: int) -> Array:
    missing = -array.shape[axis] % multiple
    pairs = [(0, missing if i == axis % array.ndim else 0) for i in range(array.ndim)]
    return np.pad(array, pairs) if missing else array


def kept(array: Array, dtype: Any) -> Array:
    """A copy that starts on a cache line."""
    copy: Array = aligned(array.size * np.dtype(dtype).itemsize).view(dtype).reshape(array.shape)
    np.copyto(copy, array, casting="unsafe")
    return copy


def panels(weights: Array, multiplier: Multiplier, width: int) -> Array:
    """From [group, channel, tap, run] to [group, panel, tap, step, channel, element], padded with zeros."""
    weights = padded(padded(weights, 1, width), 3, multiplier.group)
    groups, _, taps, run = weights.shape
    split = weights.reshape(groups, -1, width, taps, run // multiplier.group, multiplier.group)
    return kept(split.transpose(0, 1, 3, 4, 2, 5), dtype_of(multiplier.weights))
