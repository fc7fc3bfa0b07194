"""Element types: Arm NN's, with its numbering, then those that ONNX and TFLite add."""

from enum import Enum
from functools import cached_property
from typing import Any, TypeAlias, cast

import numpy as np

from armjit.errors import DataTypeError
from armjit.system.locks import uninterrupted

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]


class DataType(Enum):
    """The type of a tensor's elements. Those that start with Q carry a quantization."""

    Float16 = 0
    Float32 = 1
    QAsymmU8 = 2
    Signed32 = 3
    Boolean = 4
    QSymmS16 = 5
    QSymmS8 = 6
    QAsymmS8 = 7
    BFloat16 = 8
    Signed64 = 9
    Signed8 = 10
    Signed16 = 11
    Unsigned8 = 12
    Unsigned16 = 13
    Unsigned32 = 14
    Unsigned64 = 15
    Float64 = 16
    Complex64 = 17
    QAsymmU16 = 18

    def __str__(self) -> str:
        return self.name

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        """The NumPy type that stores it."""
        if self is not DataType.BFloat16:
            return np.dtype(_STORAGE[self.name])
        with uninterrupted():
            import ml_dtypes

        return cast("np.dtype[Any]", np.dtype(ml_dtypes.bfloat16))

    @cached_property
    def is_quantized(self) -> bool:
        return self.name.startswith("Q")

    @cached_property
    def is_float(self) -> bool:
        return "Float" in self.name

    @staticmethod
    def of(dtype: Any, quantized: bool = False) -> "DataType":
        """The data type for a NumPy type; with `quantized`, its quantized twin if it has one."""
        if isinstance(dtype, DataType):
            return dtype
        if isinstance(dtype, str) and dtype in DataType.__members__:
            return DataType[dtype]
        try:
            found = np.dtype("nothing" if dtype is None else dtype)  # NumPy would read None as float64
        except (TypeError, ValueError, SyntaxError):
            raise DataTypeError(f"{dtype!r} is neither an armjit.DataType nor a NumPy type") from None
        code = f"{found.kind}{found.itemsize}"
        name = (quantized and _QUANTIZED.get(code)) or _PLAIN.get(code)
        if name is None and found.name != "bfloat16":
            raise DataTypeError(f"tensors cannot hold {found}; use a number type or bool")
        return DataType[name or "BFloat16"]


_QUANTIZED = {"u1": "QAsymmU8", "i1": "QAsymmS8", "i2": "QSymmS16", "u2": "QAsymmU16"}
_PLAIN = {
    "b1": "Boolean",
    "c8": "Complex64",
    **{f"f{size}": f"Float{8 * size}" for size in (2, 4, 8)},
    **{f"i{size}": f"Signed{8 * size}" for size in (1, 2, 4, 8)},
    **{f"u{size}": f"Unsigned{8 * size}" for size in (1, 2, 4, 8)},
}
_STORAGE = {name: code for code, name in (*_PLAIN.items(), *_QUANTIZED.items(), ("i1", "QSymmS8"))}
