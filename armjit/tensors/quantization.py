"""The map between stored integers and the real numbers that they stand for."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from armjit.errors import DataTypeError, InvalidArgumentError
from armjit.tensors.data_type import Array, DataType


@dataclass(frozen=True, init=False)
class Quantization:
    """real = (stored - zero_point) * scale, for a whole tensor or for each index along `axis`.

    Scales are kept as float32 values, as model files store them.
    """

    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int | None

    def __init__(
        self,
        scales: float | Sequence[float] | Array,
        zero_points: int | Sequence[int] | Array = 0,
        axis: int | None = None,
    ) -> None:
        try:
            with np.errstate(over="ignore"):
                steps = np.asarray(scales, np.float32).ravel()
            zeros = tuple(map(operator.index, np.ravel(zero_points).tolist()))
            axis = None if axis is None else operator.index(axis)
        except (TypeError, ValueError, OverflowError):
            raise InvalidArgumentError(
                "a quantization takes numbers as scales, and integers as zero points and axis"
            ) from None
        if not steps.size or not (np.isfinite(steps) & (steps > 0)).all():
            raise InvalidArgumentError(f"scales must be positive and finite in float32, not {steps}")
        count = max(steps.size, len(zeros))
        if steps.size not in (1, count) or len(zeros) not in (1, count):
            raise InvalidArgumentError(f"{steps.size} scales do not go with {len(zeros)} zero points")
        if count > 1 and axis is None:
            raise InvalidArgumentError(f"{count} scales need an axis to lie along: pass axis=")
        object.__setattr__(self, "scales", tuple(steps.tolist()) * (count // steps.size))
        object.__setattr__(self, "zero_points", zeros * (count // len(zeros)))
        object.__setattr__(self, "axis", axis)

    @property
    def per_axis(self) -> bool:
        """Whether there are several scales. One scale holds for the whole tensor, whatever `axis` is."""
        return len(self.scales) > 1

    @property
    def scale(self) -> float:
        """The one scale of a per-tensor quantization."""
        self._require_per_tensor()
        return self.scales[0]

    @property
    def zero_point(self) -> int:
        """The one zero point of a per-tensor quantization."""
        self._require_per_tensor()
        return self.zero_points[0]

    def _require_per_tensor(self) -> None:
        if self.per_axis:
            raise InvalidArgumentError("this quantization is per axis: use .scales and .zero_points")

    def _require_fit(self, shape: tuple[int, ...]) -> None:
        axis, count = self.axis or 0, len(self.scales)
        if self.per_axis and not (-len(shape) <= axis < len(shape) and shape[axis] == count):
            raise InvalidArgumentError(f"{count} scales do not fit axis {axis} of shape {shape}")

    def along(self, axis: int | None) -> "Quantization":
        """The same scales and zero points on another axis."""
        return Quantization(self.scales, self.zero_points, axis)

    def broadcast(self, rank: int) -> tuple[Array, Array]:
        """float32 scales and int64 zero points, shaped to broadcast against a tensor of this rank."""
        shape = [1] * rank
        if self.axis is not None and self.per_axis:
            shape[self.axis] = -1
        scales, zeros = np.array(self.scales, np.float32), np.array(self.zero_points, np.int64)
        return scales.reshape(shape), zeros.reshape(shape)

    def centred(self, stored: Array) -> Array:
        """Stored values less their zero points, as int64."""
        return np.asarray(stored.astype(np.int64) - self.broadcast(stored.ndim)[1])

    def dequantize(self, stored: Array) -> Array:
        """The float32 values that `stored` stands for."""
        stored = _numbers(stored)
        self._require_fit(stored.shape)
        return np.asarray(self.centred(stored).astype(np.float32) * self.broadcast(stored.ndim)[0])

    def quantize(self, real: Array, dtype: Any) -> Array:
        """The nearest stored values: one float32 division, then `store`."""
        dtype = DataType.of(dtype).dtype
        if dtype.kind not in "iu":
            raise DataTypeError(f"quantized values are integers such as np.int8, not {dtype}")
        with np.errstate(over="ignore"):
            real = np.asarray(_numbers(real), np.float32)
            self._require_fit(real.shape)
            return self.store(real / self.broadcast(real.ndim)[0], dtype)

    def store(self, steps: Array, dtype: Any) -> Array:
        """Round half to even, add the zero point and saturate. NaN becomes the lowest value."""
        bounds = np.iinfo(dtype)
        shifted = np.rint(steps).astype(np.float64) + self.broadcast(np.ndim(steps))[1]
        return np.asarray(np.minimum(np.fmax(shifted, bounds.min), bounds.max)).astype(dtype)


def _numbers(values: Any) -> Array:
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise DataTypeError(f"expected an array of real numbers: {error}") from None
    if not np.can_cast(array.dtype, np.float64, "same_kind"):
        raise DataTypeError(f"expected an array of real numbers, not of {array.dtype}")
    return array
