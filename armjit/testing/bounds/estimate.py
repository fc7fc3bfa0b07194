"""The reference's value of a tensor, and how far from it a correct backend's may lie."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from armjit.layers.operation import to_real
from armjit.tensors import Array, TensorInfo


@dataclass(frozen=True)
class Estimate:
    value: Array
    """As stored."""
    info: TensorInfo
    error: Array
    """The largest distance of each element, in real units. Infinity admits any value, NaN included."""

    @staticmethod
    def given(value: Array, info: TensorInfo) -> "Estimate":
        """For an input or a constant, which is exact, but that a backend may read denormals as zero."""
        error = np.broadcast_to(0.0, value.shape)
        if value.dtype.name in ("float32", "float64"):
            size = np.abs(value)
            if (denormal := (size > 0) & (size < np.finfo(value.dtype).tiny)).any():
                error = np.where(denormal, size, error).astype(np.float64)
        return Estimate(value, info, error)

    @cached_property
    def is_exact(self) -> bool:
        return not self.error.any()

    @cached_property
    def real(self) -> Array:
        real = to_real(self.value, self.info)
        return real.astype(np.complex128 if real.dtype.kind == "c" else np.float64)

    @cached_property
    def finite(self) -> Array:
        """The real values, with 0 for NaN and infinity: those must come out the same, and add no error."""
        return np.where(np.isfinite(self.real), self.real, 0)

    @cached_property
    def size(self) -> Array:
        return np.asarray(np.abs(self.finite))

    def end(self, side: int) -> Array:
        """The lowest (-1) or the highest (1) stored values that a backend may have."""
        dtype, quantization = self.value.dtype, self.info.quantization
        if self.is_exact:
            return self.value
        if self.info.data_type.is_float:
            return np.where(np.isinf(self.error), side * np.inf, self.real + side * self.error).astype(dtype)
        if dtype.kind == "b":
            return np.where(self.error > 0, side > 0, self.value)
        bounds = np.iinfo(dtype)
        if quantization is None:
            return np.where(self.error > 0, dtype.type(bounds.max if side > 0 else bounds.min), self.value)
        steps = np.rint(self.error / quantization.broadcast(self.value.ndim)[0])
        return np.asarray(np.clip(self.value + side * steps, bounds.min, bounds.max)).astype(dtype)

    def nearest_to_zero(self) -> Array:
        """The stored values nearest to a real zero that a backend may have."""
        quantization = self.info.quantization
        zero = quantization.broadcast(self.value.ndim)[1] if quantization else np.zeros(())
        return np.asarray(np.clip(zero.astype(self.value.dtype), self.end(-1), self.end(1)))

    def distance(self, other: Array) -> Array:
        """From the reference's value to `other`, in real units. Unequal plain integers are infinitely far."""
        same = (other == self.value) | ((other != other) & (self.value != self.value))
        if quantization := self.info.quantization:
            steps = np.abs(other.astype(np.float64) - self.value)
            return np.asarray(steps * quantization.broadcast(other.ndim)[0])
        if self.value.dtype.kind in "iub":
            return np.where(same, 0, np.inf)
        return np.where(same, 0, unknown_if_nan(np.abs(other.astype(self.real.dtype) - self.real)))


def unknown_if_nan(error: Array) -> Array:
    return np.where(np.isnan(error), np.inf, error)
