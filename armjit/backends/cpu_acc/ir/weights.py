"""The constant operands of convolutions and matrix products, and what is derived from them only once."""

import weakref
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from armjit.backends.cpu_acc.ir.terms import dtype_of
from armjit.backends.cpu_acc.staging import BF16, F16, F32, ElementType
from armjit.cache.twins import shared
from armjit.graph import Layer, Tensor
from armjit.layers.convolution import Convolution
from armjit.tensors import Array, Dims

T = TypeVar("T")


class WeightCache:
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
            entries[key] = shared(make())
        found: T = entries[key]
        return found


@dataclass
class Weights:
    """Constant weights and their bias. `arrange` brings them to [group, channel, ...], as `key` describes."""

    cache: WeightCache
    tensor: Tensor
    bias: Tensor | None
    integers: bool
    arrange: Callable[[Array], Array]
    key: Hashable
    zero: int = 0
    """A zero point that the tensor's quantization does not tell."""

    def __str__(self) -> str:
        return f"weights{list(self.tensor.info.dims)}"

    @staticmethod
    def of_convolution(
        cache: WeightCache, layer: Layer, groups: int, taps: tuple[Dims, Dims] | None = None
    ) -> "Weights":
        """As [group, channel, row, column, depth]. `taps` picks some rows and columns of the window."""
        assert isinstance(layer.operation, Convolution)
        (x, weights, *bias), axes = layer.inputs, layer.operation.weight_axes()

        def arrange(values: Array) -> Array:
            values = values.transpose(axes)
            values = values if taps is None else values[:, list(taps[0])][:, :, list(taps[1])]
            return values.reshape(groups, -1, *values.shape[1:])

        integers = x.info.quantization is not None
        return Weights(cache, weights, bias[0] if bias else None, integers, arrange, (axes, groups, taps))

    @property
    def depth(self) -> int:
        """The terms of a sum at each tap."""
        assert self.tensor.value is not None
        return int(self.arrange(self.tensor.value).shape[-1])

    def values(self) -> Array:
        return self.arrange(_centred(self.tensor) - self.zero if self.integers else _real(self.tensor))

    def biases(self) -> Array | None:
        if self.bias is None:
            return None
        return self.bias.value if self.integers else _real(self.bias)

    def with_bias_first(self) -> Array:
        """A row for each channel of a single group: its bias, then its weights."""
        (filters,), bias = self.values(), self.biases()
        return np.column_stack(
            [np.zeros(len(filters)) if bias is None else bias, filters.reshape(len(filters), -1)]
        )

    @property
    def shift(self) -> int | None:
        return byte_shift(self.cache, self.tensor, self.zero)

    def largest_sum(self, data: int) -> float:
        """Of integers, with the bias, for data of at most this size."""

        def find() -> float:
            values, bias = self.values(), self.biases()
            sums = np.abs(values).reshape(*values.shape[:2], -1).sum(-1, np.float64).ravel() * data
            return float((sums if bias is None else sums + np.abs(bias.astype(np.float64))).max(initial=0))

        return self.derive(("largest sum", data), find)

    def derive(self, what: Hashable, make: Callable[[], T]) -> T:
        """`make()`, or what it gave when `what` was asked of these weights before."""
        bias = None
        if self.bias is not None and self.bias.value is not None:
            bias = self.bias.value.tobytes(), self.bias.info
        return self.cache.get(self.tensor, (self.key, self.zero, self.integers, bias, what), make)


def byte_shift(cache: WeightCache, weights: Tensor, zero: int = 0) -> int | None:
    """The least to take off constant weights, beside their zero points, to make them all signed bytes."""

    def find() -> int | None:
        values = _centred(weights)
        low, high = (int(values.min()) - zero, int(values.max()) - zero) if values.size else (0, 0)
        return max(high - 127, min(low + 128, 0)) if high - low <= 255 else None

    return cache.get(weights, ("byte shift", zero), find)


def _centred(constant: Tensor) -> Array:
    """A constant's integers less their zero points."""
    assert constant.value is not None
    quantization, value = constant.info.quantization, constant.value
    kind = np.int16 if value.itemsize == 1 else np.int64
    zeros = quantization.broadcast(value.ndim)[1] if quantization else 0
    return np.asarray(np.subtract(value, zeros, dtype=kind, casting="unsafe"))


def _real(constant: Tensor) -> Array:
    assert constant.value is not None
    quantization = constant.info.quantization
    return (
        quantization.dequantize(constant.value)
        if quantization
        else constant.value.astype(np.float32, copy=False)
    )


@dataclass
class BlockWeights:
    """The constant inputs of a BlockFullyConnected."""

    cache: WeightCache
    bits: int
    codes: Tensor
    scales: Array
    zeros: Array
    bias: Array | None

    def __str__(self) -> str:
        return f"{self.bits}-bit weights{list(self.codes.info.dims)}"

    @property
    def block(self) -> int:
        return self.codes.info.dims[2] * 8 // self.bits

    @property
    def piece(self) -> int:
        """The length of the kernel's blocks, into which these are cut."""
        return 16 if self.block % 32 else 32

    @property
    def has_whole_zeros(self) -> bool:
        return bool(np.array_equal(self.zeros, np.rint(self.zeros).clip(0, 2**self.bits)))


def narrowest(values: Array, halves: bool) -> ElementType:
    """The type of fewest bits that holds these float32 values exactly. Float16 needs `halves`."""

    def holds(element: ElementType, part: Array) -> bool:
        bits = np.ascontiguousarray(part).view(np.uint32)
        if element is BF16:
            return not (bits & 0xFFFF).any()
        return np.array_equal(part.astype(np.float16).astype(np.float32).view(np.uint32), bits)

    # In parts, so that ordinary weights are told at once, and large ones need no large copy.
    flat = values.ravel("K")
    parts = np.split(flat, range(1 << 10, flat.size, 1 << 18))
    return next((x for x in (BF16, F16)[: 1 + halves] if all(holds(x, part) for part in parts)), F32)


def stored_as(values: Array, element: ElementType) -> Array:
    """In a type that holds them exactly. A bfloat16 is the upper half of its float32."""
    return (
        (values.view(np.uint32) >> 16).astype(np.uint16)
        if element is BF16
        else values.astype(dtype_of(element), copy=False)
    )
