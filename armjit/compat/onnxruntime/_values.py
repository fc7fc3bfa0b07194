"""OrtValue, which here is a NumPy array or a list of them."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, Self

import numpy as np

from armjit.compat._errors import also, refused_function
from armjit.compat.onnxruntime._devices import OrtMemoryInfo, require_cpu
from armjit.errors import DataTypeError, InvalidArgumentError
from armjit.system.locks import LateModule
from armjit.tensors import Array

_onnx_helper: Any = LateModule("onnx.helper")
_TYPE_NAMES = {"float32": "float", "float64": "double"}


def type_name(dtype: np.dtype[Any]) -> str:
    return f"tensor({_TYPE_NAMES.get(dtype.name, dtype.name)})"


def dtype_of(element_type: Any) -> np.dtype[Any]:
    """From a NumPy type, or from ONNX's number for one."""
    try:
        is_code = isinstance(element_type, int)
        dtype: np.dtype[Any] = np.dtype(
            _onnx_helper.tensor_dtype_to_np_dtype(element_type) if is_code else element_type
        )
        return dtype
    except (KeyError, TypeError):
        raise DataTypeError(f"{element_type!r} is neither a NumPy type nor one of onnx.TensorProto") from None


def array_at(address: int, shape: Sequence[int], element_type: Any) -> Array:
    """Memory that the caller owns, and keeps alive."""
    dtype = dtype_of(element_type)
    if not (size := int(np.prod(shape))):
        return np.empty(shape, dtype)
    if not address or min(shape, default=0) < 0:
        raise also(
            InvalidArgumentError(f"there is no tensor {list(shape)} at address {address}"), RuntimeError
        )
    interface = {"version": 3, "data": (address, False), "shape": (size * dtype.itemsize,), "typestr": "|u1"}
    return np.asarray(SimpleNamespace(__array_interface__=interface)).view(dtype).reshape(shape)


class OrtValue:
    def __init__(self, ortvalue: "Array | list[Array] | OrtValue", numpy_obj: object = None) -> None:
        self._content: Array | list[Array] = ortvalue._content if isinstance(ortvalue, OrtValue) else ortvalue

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, /, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> Self:
        """It shares the array's memory."""
        require_cpu(device_type)
        if not isinstance(numpy_obj, np.ndarray):
            raise DataTypeError(f"an OrtValue is made of a NumPy array, not of {type(numpy_obj).__name__}")
        return cls(np.require(numpy_obj, requirements="C"))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, /, onnx_element_type: int) -> Self:
        return cls.ortvalue_from_numpy(data.view(dtype_of(onnx_element_type)))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
        memory_info: OrtMemoryInfo | None = None,
    ) -> Self:
        return cls.ortvalue_from_numpy(np.zeros(shape, dtype_of(element_type)), device_type)

    @classmethod
    def from_dlpack(cls, data: Any, /) -> Self:
        """From a tensor of another library, or from the capsule that its `__dlpack__` gave."""
        holder: Any = SimpleNamespace(__dlpack__=lambda **_: data)
        return cls.ortvalue_from_numpy(np.from_dlpack(data if hasattr(data, "__dlpack__") else holder))

    @property
    def _ortvalue(self) -> Self:
        """The original's native value, which has the same methods."""
        return self

    def numpy(self) -> Array:
        if isinstance(self._content, list):
            raise also(DataTypeError("this OrtValue is a sequence, not a tensor"), RuntimeError)
        return self._content

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **keywords: Any) -> Any:
        return self.numpy().__dlpack__(**keywords)

    def __dlpack_device__(self) -> Any:
        return self.numpy().__dlpack_device__()

    def update_inplace(self, data: "Array | OrtValue") -> None:
        source, target = np.asarray(data), self.numpy()
        if source.size != target.size or source.dtype != target.dtype:
            problem = (
                f"the OrtValue holds {target.dtype}{self.shape()}, not {source.dtype}{list(source.shape)}"
            )
            raise also(InvalidArgumentError(problem), RuntimeError)
        target[...] = source.reshape(target.shape)

    def data_ptr(self) -> int:
        return self.numpy().ctypes.data

    def device_name(self) -> str:
        return "cpu"

    def shape(self) -> list[int]:
        return list(self.numpy().shape)

    def data_type(self) -> str:
        if isinstance(self._content, list) and self._content:
            return f"seq({type_name(self._content[0].dtype)})"
        return type_name(self.numpy().dtype)

    def element_type(self) -> int:
        return int(_onnx_helper.np_dtype_to_tensor_dtype(self.numpy().dtype))

    def tensor_size_in_bytes(self) -> int:
        return self.numpy().nbytes

    def has_value(self) -> bool:
        return True

    def is_tensor(self) -> bool:
        return not self.is_tensor_sequence()

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._content, list)

    def is_sparse_tensor(self) -> bool:
        return False

    as_sparse_tensor = refused_function("as_sparse_tensor", "tensors are dense")
    ort_value_from_sparse_tensor = refused_function("ort_value_from_sparse_tensor", "tensors are dense")


def copy_tensors(src: Sequence[OrtValue], dst: Sequence[OrtValue], stream: object = None) -> None:
    for source, target in zip(src, dst, strict=True):
        target.update_inplace(source)
