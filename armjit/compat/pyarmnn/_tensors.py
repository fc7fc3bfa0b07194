"""Shapes, infos and tensors, and the helpers around them."""

import math
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from armjit import tensors
from armjit.compat.pyarmnn._enums import CONSTANTS, member
from armjit.compat.pyarmnn._errors import ArmnnError
from armjit.errors import DataTypeError, InvalidArgumentError
from armjit.tensors import Array, DataType, Quantization

_FLOAT32 = CONSTANTS["DataType_Float32"]
# Arm NN has no plain narrow integers. They pass as quantized ones without a scale.
_NEAREST_TYPE = {"Unsigned8": "QAsymmU8", "Signed8": "QAsymmS8", "Signed16": "QSymmS16"}


class TensorShape:
    def __init__(self, dimensions: Iterable[int] = ()) -> None:
        self._dims = list(tensors.TensorInfo(tuple(dimensions)).dims)

    def __len__(self) -> int:
        return len(self._dims)

    def __iter__(self) -> Iterator[int]:
        return iter(self._dims)

    def __getitem__(self, axis: int) -> int:
        return self._dims[axis]

    def __setitem__(self, axis: int, extent: int) -> None:
        self._dims[axis] = operator.index(extent)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TensorShape) and self._dims == other._dims

    def __repr__(self) -> str:
        shape = ", ".join(map(str, self))
        return (
            f"TensorShape{{Shape({shape}), NumDimensions: {len(self)}, NumElements: {self.GetNumElements()}}}"
        )

    def GetNumDimensions(self) -> int:
        return len(self)

    def GetNumElements(self) -> int:
        return math.prod(self)


class TensorInfo:
    def __init__(
        self,
        shape: "Iterable[int] | TensorInfo" = (),
        dataType: int = _FLOAT32,
        quantizationScale: float = 0.0,
        quantizationOffset: int = 0,
        isConstant: bool = False,
    ) -> None:
        if isinstance(shape, TensorInfo):
            vars(self).update(vars(shape))
            return
        self.SetShape(shape)
        self.SetDataType(dataType)
        self.SetQuantizationScale(quantizationScale)
        self.SetQuantizationOffset(quantizationOffset)
        self.SetConstant(isConstant)

    def __repr__(self) -> str:
        return (
            f"TensorInfo{{DataType: {self._type}, IsQuantized: {self.IsQuantized():d}, "
            f"QuantizationScale: {self._scale:f}, QuantizationOffset: {self._offset}, "
            f"NumDimensions: {self.GetNumDimensions()}, NumElements: {self.GetNumElements()}}}"
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TensorInfo) and self._shape == other._shape and self.IsTypeSpaceMatch(other)

    def GetShape(self) -> TensorShape:
        return TensorShape(self._shape)

    def SetShape(self, newShape: Iterable[int]) -> None:
        self._shape = tuple(TensorShape(newShape))

    def GetNumDimensions(self) -> int:
        return len(self._shape)

    def GetNumElements(self) -> int:
        return math.prod(self._shape)

    def GetNumBytes(self) -> int:
        return native(self).nbytes

    def GetDataType(self) -> int:
        return self._type

    def SetDataType(self, type: int) -> None:
        member("DataType", type)
        self._type = type

    def GetQuantizationScale(self) -> float:
        return self._scale

    def SetQuantizationScale(self, scale: float) -> None:
        self._scale = float(np.float32(scale))

    def GetQuantizationOffset(self) -> int:
        return self._offset

    def SetQuantizationOffset(self, offset: int) -> None:
        self._offset = operator.index(offset)

    def IsQuantized(self) -> bool:
        return member("DataType", self._type).startswith("Q")

    def IsConstant(self) -> bool:
        return self._constant

    def SetConstant(self, IsConstant: bool = True) -> None:
        self._constant = IsConstant

    def IsTypeSpaceMatch(self, other: "TensorInfo") -> bool:
        same_steps = (self._scale, self._offset) == (other._scale, other._offset)
        return self._type == other._type and (same_steps or not self.IsQuantized())


def native(info: TensorInfo) -> tensors.TensorInfo:
    """armjit's info for it. A scale that was never set counts as 1."""
    scale, offset = info.GetQuantizationScale() or 1.0, info.GetQuantizationOffset()
    quantization = Quantization(scale, offset) if info.IsQuantized() else None
    return tensors.TensorInfo(
        tuple(info.GetShape()), DataType[member("DataType", info.GetDataType())], quantization
    )


def foreign(info: tensors.TensorInfo) -> TensorInfo:
    """PyArmNN's info for a static one of armjit's."""
    name, q = info.data_type.name, info.quantization
    data_type = CONSTANTS.get(f"DataType_{_NEAREST_TYPE.get(name, name)}")
    if data_type is None or (q and q.per_axis):
        raise ArmnnError(f"PyArmNN cannot describe a tensor {info} with {q}; use armjit.compile")
    return TensorInfo(info.dims, data_type, q.scale if q else 0.0, q.zero_point if q else 0)


class _BaseTensor:
    _info: TensorInfo
    _memory: Array

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}{{DataType: {self.GetDataType()}, NumBytes: {self.GetNumBytes()}, "
            f"NumDimensions: {self.GetNumDimensions()}, NumElements: {self.GetNumElements()}}}"
        )

    def get_memory_area(self) -> Array:
        return self._memory

    def GetInfo(self) -> TensorInfo:
        return TensorInfo(self._info)

    def GetShape(self) -> TensorShape:
        return self._info.GetShape()

    def GetDataType(self) -> int:
        return self._info.GetDataType()

    def GetNumDimensions(self) -> int:
        return self._info.GetNumDimensions()

    def GetNumElements(self) -> int:
        return self._memory.size

    def GetNumBytes(self) -> int:
        return self._memory.nbytes


class Tensor(_BaseTensor):
    """Memory for an output. A tensor made from another shares its memory."""

    def __init__(self, info: "TensorInfo | Tensor") -> None:
        if isinstance(info, Tensor):
            self._info, self._memory = info._info, info._memory
        else:
            self._info, self._memory = TensorInfo(info), np.zeros(info.GetNumElements(), native(info).dtype)


class ConstTensor(_BaseTensor):
    """An input or weights. It refers to `data`, which may have any shape and strides."""

    def __init__(self, info: "TensorInfo | _BaseTensor", data: Array | None = None) -> None:
        if isinstance(info, _BaseTensor):
            self._info, self._memory = info._info, info._memory
            return
        if not isinstance(data, np.ndarray):
            raise DataTypeError(f"a ConstTensor takes a NumPy array, not {type(data).__name__}")
        expected = native(info)
        if data.dtype.newbyteorder("=") != expected.dtype:
            raise DataTypeError(f"a tensor {expected} takes an array of {expected.dtype}, not {data.dtype}")
        if data.size != expected.size:
            raise InvalidArgumentError(f"a tensor {expected} has {expected.size} elements, not {data.size}")
        self._info, self._memory = TensorInfo(info), data


def shaped(tensor: Tensor | ConstTensor) -> Array:
    return tensor.get_memory_area().reshape(tuple(tensor.GetShape()))


Binding = tuple[int, TensorInfo]


def make_input_tensors(
    inputs_binding_info: Sequence[Binding], input_data: Sequence[Array]
) -> list[tuple[int, ConstTensor]]:
    if len(inputs_binding_info) != len(input_data):
        raise InvalidArgumentError(
            f"{len(inputs_binding_info)} binding(s) need as many arrays, not {len(input_data)}"
        )
    return [(id, ConstTensor(info, x)) for (id, info), x in zip(inputs_binding_info, input_data, strict=True)]


def make_output_tensors(outputs_binding_info: Sequence[Binding]) -> list[tuple[int, Tensor]]:
    return [(id, Tensor(info)) for id, info in outputs_binding_info]


def workload_tensors_to_ndarray(workload_tensors: Sequence[tuple[int, Tensor | ConstTensor]]) -> list[Array]:
    return [shaped(tensor) for _, tensor in workload_tensors]


def _bounds(dtype: str) -> "np.iinfo[Any]":
    if dtype not in ("uint8", "int8", "int16", "int32"):
        raise InvalidArgumentError(f"the type is {dtype!r}; choose from 'uint8', 'int8', 'int16', 'int32'")
    return np.iinfo(dtype)


def quantize(value: float, scale: float, offset: int, target_dtype: str) -> int:
    """Ties go away from zero, as in Arm NN. armjit's layers take them to even."""
    bounds = _bounds(target_dtype)
    with np.errstate(all="ignore"):
        steps = float(np.float32(value) / np.float32(scale))
    if math.isnan(steps) or not scale:
        raise InvalidArgumentError(f"{value} cannot be quantized with a scale of {scale}")
    rounded = np.trunc(steps + math.copysign(0.5, steps))
    return int(np.clip(rounded + offset, bounds.min, bounds.max))


def dequantize(value: int, scale: float, offset: int, from_dtype: str) -> float:
    bounds = _bounds(from_dtype)
    if not bounds.min <= value <= bounds.max:
        raise InvalidArgumentError(f"{from_dtype} cannot hold {value}")
    return float(np.float32(int(value) - offset) * np.float32(scale))
