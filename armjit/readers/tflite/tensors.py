"""What a tensor's record means: its type, its quantization and its values."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from armjit.errors import InvalidArgumentError, ModelFormatError, UnsupportedError
from armjit.readers.tflite.file import Sparsity, TensorRecord
from armjit.tensors import Array, DataType, Dims, Quantization, Shape, TensorInfo, check_size

DATA_TYPES = {
    "BOOL": DataType.Boolean,
    "BFLOAT16": DataType.BFloat16,
    "COMPLEX64": DataType.Complex64,
    "INT2": DataType.Signed8,
    "INT4": DataType.Signed8,
    "UINT4": DataType.Unsigned8,
    **{f"FLOAT{bits}": DataType[f"Float{bits}"] for bits in (16, 32, 64)},
    **{f"INT{bits}": DataType[f"Signed{bits}"] for bits in (8, 16, 32, 64)},
    **{f"UINT{bits}": DataType[f"Unsigned{bits}"] for bits in (8, 16, 32, 64)},
}

_PACKED_BITS = {"INT2": 2, "INT4": 4, "UINT4": 4}

# Converters give a channel of all-zero weights the scale 0. This one has the same effect, and is valid.
_VANISHING_SCALE = 2.0**-64


def tensor_info(record: TensorRecord) -> TensorInfo:
    """The tensor at its stored shape. Some converters give plain integers the one scale 0."""
    plain = record.scales.size == 1 and not record.scales.any()
    return scaled_info(replace(record, scales=record.scales[:0]) if plain else record)


def scaled_info(record: TensorRecord) -> TensorInfo:
    """`tensor_info`, with a scale of 0 taken at its word. Blockwise weights count as floats."""
    if record.unsupported or record.type not in DATA_TYPES:
        raise UnsupportedError(f"tensors with {record.unsupported or f'the type {record.type}'}")
    if (record.type in _PACKED_BITS or record.blocks) and not record.data.size and all(record.shape):
        raise UnsupportedError(
            f"{'blockwise' if record.blocks else record.type} tensors that are not constant"
        )
    data_type = DataType.Float32 if record.blocks else DATA_TYPES[record.type]
    try:
        with np.errstate(invalid="ignore"):  # a damaged scale may be a signalling NaN
            quantization = _quantization(record, data_type)
        if quantization:
            data_type = DataType.of(data_type.dtype, quantized=True)
        return TensorInfo(stored_shape(record), data_type, quantization)
    except InvalidArgumentError as error:
        raise ModelFormatError(f"tensor {record.name!r}: {error}") from None


def stored_shape(record: TensorRecord) -> Dims:
    """Some converters leave -1 in it, which counts as 1."""
    return record.shape if record.data.size else tuple(1 if n == -1 else n for n in record.shape)


def admitted_shape(record: TensorRecord) -> Shape:
    """The stored shape, with None where the signature leaves an extent open."""
    dims = tensor_info(record).dims
    if len(record.signature) != len(dims):
        return dims
    return tuple(None if s == -1 else n for s, n in zip(record.signature, dims, strict=True))


def _quantization(record: TensorRecord, data_type: DataType) -> Quantization | None:
    """Wide integers with a scale are biases, whose scale follows from their operator's other inputs."""
    scales, zero_points = record.scales, record.zero_points
    if data_type.dtype.kind not in "iu" or data_type.dtype.itemsize > 2 or not scales.size:
        return None
    axis = None if scales.size == 1 else 0 if len(record.shape) == 1 else record.quantized_axis
    scales = np.where(scales == 0, _VANISHING_SCALE, scales)
    return Quantization(scales, zero_points if zero_points.size else 0, axis)


def tensor_value(record: TensorRecord, info: TensorInfo) -> Array:
    """A constant's values: a view of the file wherever the file stores them plainly."""
    check_size(info)
    if record.blocks:
        return _from_blocks(record, *record.blocks)
    places = None if record.sparsity is None else _sparse_places(record, record.sparsity)
    count = info.size if places is None else len(places)
    needed = -(-count * _PACKED_BITS.get(record.type, 8 * info.dtype.itemsize) // 8)
    if record.data.size < needed or (record.data.size > needed and places is not None):
        raise ModelFormatError(
            f"tensor {record.name!r} is {info} and needs {needed:,} bytes, but has {record.data.size:,}"
        )
    data = record.data[:needed]  # as in LiteRT, a dense tensor's buffer may be padded
    if bits := _PACKED_BITS.get(record.type):
        # Each value goes to the top of a byte and back, which extends its sign.
        raised = np.stack([data << shift for shift in range(8 - bits, -1, -bits)], -1)
        values = (raised.view(info.dtype) >> 8 - bits).ravel()[:count]
    else:
        values = data != 0 if record.type == "BOOL" else data.view(info.dtype)
    if places is not None:
        stored, values = values, np.zeros(info.size, info.dtype)
        values[places] = stored
    values.flags.writeable = False
    return np.reshape(values, info.dims)


def _block_scales(record: TensorRecord, block: Dims, scales: TensorRecord) -> Array:
    """The last block of an axis may be short."""
    fits = len(block) == len(record.shape) and min(block) > 0 and not scales.blocks
    fits = fits and record.type in ("INT2", "INT4", "INT8") and scales.type in ("FLOAT16", "FLOAT32")
    counts = [-(-n // size) for n, size in zip(record.shape, block, strict=True)] if fits else []
    if not fits or math.prod(scales.shape) != math.prod(counts):
        raise ModelFormatError(f"the block scales of tensor {record.name!r} do not fit {record.shape}")
    return np.asarray(tensor_value(scales, tensor_info(scales)), np.float32).reshape(counts)


class PackedRows(NamedTuple):
    """A matrix of signed integers as the file packs it, with a scale for each block of a row."""

    data: Array
    """[rows, bytes]"""
    bits: int
    scales: Array
    """[rows, blocks]"""

    @property
    def block(self) -> int:
        return int(self.data.shape[1] * 8 // self.bits // self.scales.shape[1])


def packed_rows(record: TensorRecord) -> PackedRows | None:
    """For a constant of 4 or 2 bits, or with blocks, if its rows are whole blocks of whole bytes."""
    bits = {"INT2": 2, "INT4": 4, "INT8": 8 if record.blocks else 0}.get(record.type)
    if not bits or record.sparsity or not record.data.size or len(record.shape) != 2 or not all(record.shape):
        return None
    (rows, depth), info = record.shape, scaled_info(record)
    check_size(info)
    if record.blocks:
        scales, (height, block) = _block_scales(record, *record.blocks), record.blocks[0]
    elif (quantization := info.quantization) and not (quantization.axis or any(quantization.zero_points)):
        scales, height, block = np.resize(np.array(quantization.scales, np.float32), (rows, 1)), 1, depth
    else:
        return None
    size = rows * depth * bits // 8
    if height > 1 or depth % block or block * bits % 8 or record.data.size < size:
        return None
    return PackedRows(record.data[:size].reshape(rows, -1), bits, scales)


def _from_blocks(record: TensorRecord, block: Dims, scales: TensorRecord) -> Array:
    values = _block_scales(record, block, scales)
    for axis, (extent, size) in enumerate(zip(record.shape, block, strict=True)):
        values = values.take(np.arange(extent) // size, axis)
    with np.errstate(all="ignore"):
        values *= tensor_value(replace(record, blocks=None), TensorInfo(record.shape, np.int8))
    values.flags.writeable = False
    return values


def _sparse_places(record: TensorRecord, sparsity: Sparsity) -> Array:
    """Where each stored value lies in the flat, dense tensor."""

    def require(condition: object) -> None:
        if not condition:
            raise ModelFormatError(f"the sparse indices of tensor {record.name!r} do not fit {record.shape}")

    rank, order, blocked = len(record.shape), sparsity.traversal_order, sparsity.block_map
    require(sorted(order) == list(range(rank + len(blocked))) and len(sparsity.levels) == len(order))
    require(len(set(blocked)) == len(blocked) and set(blocked) <= set(range(rank)))

    # A blocked axis counts blocks, and gains a further axis that runs inside one.
    extents, strides = list(record.shape), list(_strides(record.shape))
    for i, axis in enumerate(blocked):
        block = sparsity.levels[order.index(rank + i)]
        size = block if isinstance(block, int) else 0
        require(size > 0 and extents[axis] % size == 0)
        extents.append(size)
        strides.append(strides[axis])
        extents[axis] //= size
        strides[axis] *= size

    places = np.zeros(1, np.int64)
    for depth, (axis, level) in enumerate(zip(order, sparsity.levels, strict=True)):
        if isinstance(level, int):
            # The file holds something for each of these places: a value, or a later level's segment.
            later = [len(rest[0]) for rest in sparsity.levels[depth:] if not isinstance(rest, int)]
            require(level == extents[axis] and len(places) * level <= max([2 * record.data.size, *later]))
            places = np.add.outer(places, np.arange(level) * strides[axis]).ravel()
        else:
            segments, indices = (vector.astype(np.int64) for vector in level)
            require(len(segments) == len(places) + 1 and segments[0] == 0 and segments[-1] == len(indices))
            require((np.diff(segments) >= 0).all() and ((indices >= 0) & (indices < extents[axis])).all())
            places = np.repeat(places, np.diff(segments)) + indices * strides[axis]
    return places


def _strides(shape: Dims) -> Dims:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
