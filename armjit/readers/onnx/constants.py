"""ONNX's element types and declared shapes, and its stored tensors as read-only arrays."""

import math
from typing import Any

import numpy as np
from onnx import SparseTensorProto, TensorProto, ValueInfoProto, helper, numpy_helper

from armjit.errors import FileAccessError, ModelFormatError, UnsupportedError
from armjit.sources import Source
from armjit.tensors import Array, DataType, Shape, TensorInfo, check_size

_TYPES: dict[int, DataType] = {
    TensorProto.FLOAT: DataType.Float32,
    TensorProto.FLOAT16: DataType.Float16,
    TensorProto.BFLOAT16: DataType.BFloat16,
    TensorProto.DOUBLE: DataType.Float64,
    TensorProto.COMPLEX64: DataType.Complex64,
    TensorProto.BOOL: DataType.Boolean,
    TensorProto.INT8: DataType.Signed8,
    TensorProto.INT16: DataType.Signed16,
    TensorProto.INT32: DataType.Signed32,
    TensorProto.INT64: DataType.Signed64,
    TensorProto.UINT8: DataType.Unsigned8,
    TensorProto.UINT16: DataType.Unsigned16,
    TensorProto.UINT32: DataType.Unsigned32,
    TensorProto.UINT64: DataType.Unsigned64,
}
NARROW: dict[int, tuple[DataType, int]] = {
    code: (DataType.Unsigned8 if name.startswith("U") else DataType.Signed8, int(name[-1]))
    for name, code in TensorProto.DataType.items()
    if name in ("INT4", "UINT4", "INT2", "UINT2")  # an older onnx lacks the last two
}
"""The integers of less than a byte, with what their constants are widened to, and their bits."""


def data_type_of(code: int) -> DataType:
    if code in _TYPES:
        return _TYPES[code]
    if not code or code not in TensorProto.DataType.values():
        raise ModelFormatError(f"{code} is no element type of ONNX")
    raise UnsupportedError(f"tensors of {TensorProto.DataType.Name(code)}")


def code_of(dtype: np.dtype[Any]) -> int:
    return int(helper.np_dtype_to_tensor_dtype(dtype))


def declared_shape(value: ValueInfoProto) -> tuple[int | str | None, ...] | None:
    """Some exporters write -1 for an extent that is not fixed."""
    tensor = value.type.tensor_type
    if not tensor.HasField("shape"):
        return None
    return tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else str(dim.dim_param) or None
        for dim in tensor.shape.dim
    )


def known_extents(value: ValueInfoProto) -> Shape:
    declared = declared_shape(value)
    return None if declared is None else tuple(n if isinstance(n, int) else None for n in declared)


class Constants:
    """Decodes a model's tensors, from the model itself or from its external files."""

    def __init__(self, source: Source) -> None:
        self._source = source

    def array(self, proto: TensorProto | SparseTensorProto) -> Array:
        array = self._sparse(proto) if isinstance(proto, SparseTensorProto) else self._dense(proto)
        array.flags.writeable = False
        return array

    def _dense(self, proto: TensorProto) -> Array:
        widened, bits = NARROW.get(proto.data_type, (None, 0))
        info = check_size(TensorInfo(proto.dims, widened or data_type_of(proto.data_type)))
        try:
            if proto.data_location != TensorProto.EXTERNAL:
                array = numpy_helper.to_array(proto)
            elif bits:
                packed = self._external(proto, (info.size * bits + 7) // 8).tobytes()
                whole = TensorProto(dims=proto.dims, data_type=proto.data_type, raw_data=packed)
                array = numpy_helper.to_array(whole)
            else:
                array = self._external(proto, info.nbytes).view(info.dtype).reshape(info.dims)
        except ModelFormatError:
            raise
        except ValueError as error:
            raise ModelFormatError(f"the data of tensor {proto.name!r} is no {info} ({error})") from None
        if info.data_type is DataType.Boolean:
            return np.asarray(array.view(np.uint8) != 0)  # kernels count on the bytes being 0 or 1
        return np.asarray(array, info.dtype)

    def _sparse(self, proto: SparseTensorProto) -> Array:
        values, indices = self._dense(proto.values), self._dense(proto.indices)
        info = check_size(TensorInfo(proto.dims, values.dtype))
        if indices.ndim == 2:
            indices = np.asarray(np.ravel_multi_index(tuple(indices.T), info.dims))
        if indices.shape != values.shape or ((indices < 0) | (indices >= info.size)).any():
            raise ModelFormatError(f"the indices of sparse tensor {proto.values.name!r} do not fit {info}")
        dense = np.zeros(math.prod(info.dims), values.dtype)
        dense[indices] = values
        return dense.reshape(info.dims)

    def _external(self, proto: TensorProto, size: int) -> Array:
        entries = {entry.key: entry.value for entry in proto.external_data}
        offset, length = int(entries.get("offset", 0)), int(entries.get("length", 0)) or size
        location = entries.get("location", "")
        file = self._source.external_file(location)
        if length != size or not 0 <= offset <= file.size - size:
            raise ModelFormatError(
                f"tensor {proto.name!r} takes {size:,} bytes, but is said to be the {length:,} "
                f"from {offset:,} on in {location}, which has {file.size:,}"
            )
        try:
            return file.read_array(offset, size)
        except OSError as error:
            raise FileAccessError(f"its external data cannot be read: {error}") from None
