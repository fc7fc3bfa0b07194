"""What is known of a tensor without its values."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, cast

import numpy as np

from armjit.errors import DataTypeError, InvalidArgumentError, LimitError
from armjit.extents import Extent, maximum, ordered
from armjit.extents.guarded import Guarded, unguarded
from armjit.system.limits import limits
from armjit.tensors.data_type import Array, DataType
from armjit.tensors.permutation import check_permutation, inverse
from armjit.tensors.quantization import Quantization

MAX_RANK = 8
_SYMBOLIC = (Extent, Guarded)

Dims: TypeAlias = tuple[int, ...]
Shape: TypeAlias = tuple[int | None, ...] | None
"""None stands for an unknown extent or, in place of the tuple, for an unknown rank."""


@dataclass(frozen=True, init=False, slots=True)
class TensorInfo:
    """A shape, a data type (or a NumPy type) and, for quantized values, their quantization."""

    shape: Shape
    data_type: DataType
    quantization: Quantization | None

    def __init__(
        self,
        shape: Sequence[int | None] | None,
        data_type: Any = DataType.Float32,
        quantization: Quantization | None = None,
    ) -> None:
        checked = None if shape is None else _check_shape(shape)
        if not isinstance(data_type, DataType):
            data_type = DataType.of(data_type, quantization is not None)
        if quantization is not None:
            quantization = _fit_quantization(quantization, checked, data_type)
        elif data_type.is_quantized:
            quantization = Quantization(1.0)
        object.__setattr__(self, "shape", checked)
        object.__setattr__(self, "data_type", data_type)
        object.__setattr__(self, "quantization", quantization)

    def __str__(self) -> str:
        if self.shape is None:
            return f"{self.data_type}[...]"
        return f"{self.data_type}[{','.join('?' if n is None else str(n) for n in self.shape)}]"

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.data_type.dtype

    @property
    def is_static(self) -> bool:
        return self.shape is not None and None not in self.shape

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    @property
    def dims(self) -> Dims:
        """The shape, which must be fully known."""
        if self.shape is None or None in self.shape:
            raise InvalidArgumentError(f"the shape of {self} is not known yet")
        return cast("Dims", self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.dims)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def admits(self, dims: Dims) -> bool:
        """Whether an array of this shape fits what is known of the tensor's."""
        if self.shape is None or self.shape == dims:
            return True
        return len(self.shape) == len(dims) and all(
            known in (None, extent) for known, extent in zip(self.shape, dims, strict=True)
        )

    def with_shape(self, shape: Sequence[int | None] | None) -> "TensorInfo":
        # A user's shape rule sees extents whose == leaves a guard, so only plain integers are compared.
        extents = (*(() if shape is None else shape), *(self.shape or ()))
        is_plain = all(type(n) is int or n is None for n in extents)
        if shape is self.shape or (is_plain and shape == self.shape):
            return self
        quantization = self.quantization
        if quantization and quantization.axis is not None and not quantization.per_axis and shape is not None:
            # One scale holds for every shape, even for one that lacks its axis.
            quantization = quantization if quantization.axis < len(shape) else quantization.along(None)
        return TensorInfo(shape, self.data_type, quantization)

    def transposed(self, axes: Sequence[int]) -> "TensorInfo":
        """NumPy's convention: axis i of the result is axis `axes[i]` of this tensor."""
        shape = (None,) * len(axes) if self.shape is None else self.shape
        axes = check_permutation(axes, len(shape))
        quantization = self.quantization
        if quantization is not None and quantization.axis is not None:
            quantization = quantization.along(axes.index(quantization.axis % len(shape)))
        return TensorInfo([shape[axis] for axis in axes], self.data_type, quantization)

    def permuted(self, mappings: Sequence[int]) -> "TensorInfo":
        """Arm NN's convention: axis i of this tensor becomes axis `mappings[i]` of the result."""
        rank = len(mappings) if self.shape is None else len(self.shape)
        return self.transposed(inverse(check_permutation(mappings, rank)))


def swizzle(info: TensorInfo, array: Array, mappings: Sequence[int]) -> tuple[TensorInfo, Array]:
    """`info` and a copy of `array`, both permuted in Arm NN's convention."""
    if not isinstance(info, TensorInfo):
        raise DataTypeError(f"swizzle takes an armjit.TensorInfo first, not {type(info).__name__}")
    array = np.asarray(array)
    if array.shape != info.shape:
        raise InvalidArgumentError(f"the array has shape {array.shape}, but its info says {info.shape}")
    if array.dtype.newbyteorder("=") != info.dtype:
        raise DataTypeError(f"the array holds {array.dtype}, but its info says {info.dtype}")
    return info.permuted(mappings), array.transpose(inverse(mappings)).copy()


def _check_shape(shape: Sequence[int | None]) -> tuple[int | None, ...]:
    try:
        checked = tuple([n if n is None or type(n) in _SYMBOLIC else operator.index(n) for n in shape])
    except TypeError:
        raise DataTypeError(f"a shape holds integers, or None where unknown, not {shape!r}") from None
    if len(checked) > MAX_RANK:
        raise InvalidArgumentError(f"a tensor has at most {MAX_RANK} axes, not {len(checked)}")
    for extent in checked:
        if extent is not None and (extent < 0 if type(extent) is int else not ordered(0, unguarded(extent))):
            raise InvalidArgumentError(f"shape {checked} has a negative extent; use None where unknown")
    return checked


def _fit_quantization(quantization: Quantization, shape: Shape, data_type: DataType) -> Quantization:
    """`quantization` with its axis counted from the front, if it suits the shape and the type."""
    if not isinstance(quantization, Quantization):
        raise DataTypeError(f"expected an armjit.Quantization, not {quantization!r}")
    if data_type.dtype.kind not in "iu":
        raise InvalidArgumentError(f"{data_type} cannot be quantized; use a type such as QAsymmS8")
    bounds, zeros = np.iinfo(data_type.dtype), quantization.zero_points
    if min(zeros) < bounds.min or max(zeros) > bounds.max:
        raise InvalidArgumentError(
            f"zero points of {data_type} lie in {bounds.min}..{bounds.max}, not {min(zeros)}..{max(zeros)}"
        )
    axis, count = quantization.axis, len(quantization.scales)
    if axis is None or shape is None:
        return quantization
    if not -len(shape) <= axis < len(shape):
        raise InvalidArgumentError(f"shape {shape} has no axis {axis} for its quantization")
    if count > 1 and shape[axis] not in (None, count):
        raise InvalidArgumentError(f"{count} scales do not fit axis {axis} of shape {shape}")
    return quantization if axis >= 0 else quantization.along(axis + len(shape))


def check_size(info: TensorInfo) -> TensorInfo:
    """Refuse a tensor that is too large. An empty one counts by its other extents, which loops run over."""
    size = info.dtype.itemsize
    for extent in info.shape or ():
        size *= maximum(extent or 1, 1)
    if not ordered(size, limits.tensor_bytes):
        raise LimitError(
            f"a tensor {info} takes {int(size):,} bytes; raise armjit.limits.tensor_bytes "
            f"({limits.tensor_bytes:,}) if that is meant"
        )
    return info
