"""A .tflite flatbuffer as plain records, with every index checked. Nothing else touches the flatbuffer."""

import ast
import inspect
import struct
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import tflite
from flatbuffers.number_types import Int32Flags

from armjit.errors import ArmjitError, ModelFormatError, UnsupportedError
from armjit.tensors import Array, Dims

ABSENT = -1
"""The tensor index of an optional input that is left out."""

# What the bindings raise where an offset or a length points outside the file.
DECODING_ERRORS = (struct.error, TypeError, ValueError, IndexError, OverflowError)

# Fields that the bindings lack or misread, by their place in a table's vtable.
_TENSOR_EXTERNAL_BUFFER = 24
_FULLY_CONNECTED_QUANT_SPEC = 14
_OPERATOR_CODE_BUILTIN = 10
_BLOCKWISE_SCALES, _BLOCKWISE_ZERO_POINTS, _BLOCKWISE_SIZE, _BLOCKWISE_SHAPE = 4, 6, 8, 10
_BLOCKWISE = 2  # in the union QuantizationDetails

_NEWER_TYPES = {19: "INT2", 20: "UINT4", 21: "FLOAT8_E4M3FN", 22: "FLOAT8_E5M2"}

_CUSTOM = "custom operator "
_OTHER_QUANTIZATION = "custom, multi-axis or asymmetric blockwise quantization"


@dataclass(frozen=True, slots=True)
class Sparsity:
    """A level for each traversed axis: its extent if it is dense, else its segments and indices."""

    traversal_order: Dims
    block_map: Dims
    levels: list[int | tuple[Array, Array]]


@dataclass(slots=True)
class TensorRecord:
    name: str
    type: str
    shape: Dims
    signature: Dims
    """`shape`, with -1 where an extent may change."""
    data: Array
    """A constant's bytes. It is empty for any other tensor."""
    is_variable: bool
    scales: Array
    zero_points: Array
    quantized_axis: int
    sparsity: Sparsity | None
    unsupported: str | None
    """A feature of this tensor that cannot be read."""
    blocks: "tuple[Dims, TensorRecord] | None" = None
    """With a scale for each block of elements: the blocks' shape, and the tensor of the scales."""
    has_block_shape: bool = False
    """Whether the file gives that shape, and not a size. LiteRT has other kernels for it."""


@dataclass(slots=True)
class OperatorRecord:
    name: str
    """A builtin's name in the schema, or "custom operator" and its code in quotes."""
    inputs: Dims
    outputs: Dims
    intermediates: Dims
    options: dict[str, Any]
    custom_options: bytes

    @property
    def custom_code(self) -> str | None:
        quoted = self.name.removeprefix(_CUSTOM)
        return None if quoted == self.name else str(ast.literal_eval(quoted))


@dataclass(slots=True)
class Subgraph:
    tensors: list[TensorRecord]
    inputs: Dims
    outputs: Dims
    operators: list[OperatorRecord]


@dataclass(slots=True)
class Signature:
    subgraph: int
    inputs: dict[str, int]
    outputs: dict[str, int]


@dataclass(slots=True)
class ModelFile:
    name: str
    subgraphs: list[Subgraph]
    signatures: dict[str, Signature]


def decode(data: bytes | memoryview, name: str) -> ModelFile:
    """The file's records. Their arrays are read-only views of `data`."""
    try:
        return _Decoder(memoryview(data).toreadonly()).model(name)
    except UnsupportedError as error:
        raise UnsupportedError(f"{name}: {error}") from None
    except DECODING_ERRORS as error:
        found = error if isinstance(error, ArmjitError) else "it points to data outside the file"
        raise ModelFormatError(
            f"{name} is a truncated or damaged TFLite model: {found}. Download or convert it again"
        ) from error


@cache
def enum_names(enum: str) -> dict[int, str]:
    """The members of one of the schema's enums, by value."""
    return {value: key for key, value in vars(getattr(tflite, enum)).items() if not key.startswith("_")}


@cache
def _option_getters(kind: str) -> dict[str, Callable[[Any], Any]]:
    return {
        key: getter
        for key, getter in vars(getattr(tflite, kind)).items()
        if inspect.isfunction(getter)
        and getter.__code__.co_argcount == 1
        and not key.endswith(("Length", "IsNone"))
    }


def _array(vector: Array | int) -> Array:
    """The bindings give 0 for a vector that is left out."""
    return np.empty(0, np.uint8) if isinstance(vector, int) else vector


def _int_field(table: Any, place: int) -> int:
    return int(table.GetSlot(place, 0, Int32Flags))


def _check_index(what: str, index: int, count: int, least: int = 0) -> int:
    if not least <= index < count:
        raise ModelFormatError(f"it refers to {what} {index}, but has {count}")
    return index


class _Decoder:
    def __init__(self, data: memoryview) -> None:
        self.data = data
        # Offsets can make one vector count many times over, so that a small file describes a vast model.
        self.allowance = 4 * len(data)

    def spend(self, size: int) -> None:
        self.allowance -= size
        if self.allowance < 0:
            raise ModelFormatError("its lists are longer than the file could hold")

    def tables(self, owner: Any, field: str) -> list[Any]:
        count, get = getattr(owner, f"{field}Length")(), getattr(owner, field)
        self.spend(16 * count)
        return [get(i) for i in range(count)]

    def vector(self, vector: Array | int) -> Array:
        self.spend(np.size(vector))
        return _array(vector)

    def numbers(self, vector: Array | int) -> Dims:
        return tuple(self.vector(vector).tolist())

    def text(self, string: bytes | None) -> str:
        self.spend(len(string or b""))
        return (string or b"").decode(errors="replace")

    def payload(self, inline: Array | int, offset: int, size: int) -> Array:
        """Bytes inside the flatbuffer or, as in models of over 2 GB, after it."""
        return np.frombuffer(self.data, np.uint8, size, offset) if offset > 1 else _array(inline)

    def model(self, name: str) -> ModelFile:
        root = tflite.Model.GetRootAs(self.data, 0)
        if root.Version() != 3:
            raise UnsupportedError(f"its schema has version {root.Version()}; only version 3 can be read")
        buffers = [self.payload(b.DataAsNumpy(), b.Offset(), b.Size()) for b in self.tables(root, "Buffers")]
        codes = [self.operator_name(code) for code in self.tables(root, "OperatorCodes")]
        subgraphs = [self.subgraph(table, buffers, codes) for table in self.tables(root, "Subgraphs")]
        _check_index("subgraph", 0, len(subgraphs))
        signatures = {
            self.text(table.SignatureKey()): self.signature(table, subgraphs)
            for table in self.tables(root, "SignatureDefs")
        }
        return ModelFile(name, subgraphs, signatures)

    def operator_name(self, table: Any) -> str:
        # Old files fill only the one-byte field, and some writers only the wide one. The bindings'
        # BuiltinCode() misreads the latter.
        code = max(_int_field(table._tab, _OPERATOR_CODE_BUILTIN), table.DeprecatedBuiltinCode())
        name = enum_names("BuiltinOperator").get(code, f"builtin operator {code}")
        return f"{_CUSTOM}{self.text(table.CustomCode())!r}" if name == "CUSTOM" else name

    def subgraph(self, table: Any, buffers: list[Array], codes: list[str]) -> Subgraph:
        tables = self.tables(table, "Tensors")
        tensors = [self.tensor(tensor, buffers) for tensor in tables]
        for tensor, record in zip(tables, tensors, strict=True):
            if record.unsupported == _OTHER_QUANTIZATION:
                self.link_block_scales(tensor.Quantization(), record, tensors)
        operators = [self.operator(item, codes, len(tensors)) for item in self.tables(table, "Operators")]
        inputs = self.tensor_indices(table.InputsAsNumpy(), len(tensors))
        return Subgraph(tensors, inputs, self.tensor_indices(table.OutputsAsNumpy(), len(tensors)), operators)

    def tensor_indices(self, vector: Array | int, count: int, least: int = 0) -> Dims:
        return tuple([_check_index("tensor", index, count, least) for index in self.numbers(vector)])

    def tensor(self, table: Any, buffers: list[Array]) -> TensorRecord:
        shape, buffer, kind = self.numbers(table.ShapeAsNumpy()), table.Buffer(), table.Type()
        quantization, sparsity = table.Quantization(), table.Sparsity()
        unsupported = "data in another file" if table._tab.Offset(_TENSOR_EXTERNAL_BUFFER) else None
        if quantization and quantization.DetailsType() and not unsupported:
            unsupported = _OTHER_QUANTIZATION
        return TensorRecord(
            name=self.text(table.Name()),
            type=enum_names("TensorType").get(kind) or _NEWER_TYPES.get(kind, f"number {kind}"),
            shape=shape,
            signature=self.numbers(table.ShapeSignatureAsNumpy()) or shape,
            data=buffers[_check_index("buffer", buffer, len(buffers))] if buffer else _array(0),
            is_variable=table.IsVariable(),
            scales=self.vector(quantization.ScaleAsNumpy() if quantization else 0),
            zero_points=self.vector(quantization.ZeroPointAsNumpy() if quantization else 0),
            quantized_axis=quantization.QuantizedDimension() if quantization else 0,
            sparsity=sparsity and self.sparsity(sparsity),
            unsupported=unsupported,
        )

    def link_block_scales(self, quantization: Any, record: TensorRecord, tensors: list[TensorRecord]) -> None:
        details = quantization.Details()
        if quantization.DetailsType() != _BLOCKWISE or details is None:
            return
        if _int_field(details, _BLOCKWISE_ZERO_POINTS) == ABSENT:
            scales = tensors[_check_index("tensor", _int_field(details, _BLOCKWISE_SCALES), len(tensors))]
            # A block's shape takes precedence over its size, which is a run of the last axis.
            place = details.Offset(_BLOCKWISE_SHAPE)
            shape = self.numbers(details.GetVectorAsNumpy(Int32Flags, place) if place else 0)
            run = (*[1] * (len(record.shape) - 1), _int_field(details, _BLOCKWISE_SIZE))
            record.blocks, record.unsupported = (shape or run, scales), None
            record.has_block_shape = bool(shape)

    def sparsity(self, table: Any) -> Sparsity:
        levels: list[int | tuple[Array, Array]] = []
        for level in self.tables(table, "DimMetadata"):
            if level.Format() == tflite.DimensionType.DENSE:
                levels.append(level.DenseSize())
            else:
                segments = self.member("SparseIndexVector", level.ArraySegmentsType(), level.ArraySegments())
                indices = self.member("SparseIndexVector", level.ArrayIndicesType(), level.ArrayIndices())
                if segments is None or indices is None:
                    raise ModelFormatError("a sparse tensor lacks its indices")
                levels.append((self.vector(segments.ValuesAsNumpy()), self.vector(indices.ValuesAsNumpy())))
        order, blocks = self.numbers(table.TraversalOrderAsNumpy()), self.numbers(table.BlockMapAsNumpy())
        return Sparsity(order, blocks, levels)

    def member(self, union: str, kind: int, table: Any) -> Any:
        """A union's table as its own type, or None."""
        if not kind or table is None or kind not in enum_names(union):
            return None
        member = getattr(tflite, enum_names(union)[kind])()
        member.Init(table.Bytes, table.Pos)
        return member

    def operator(self, table: Any, codes: list[str], tensors: int) -> OperatorRecord:
        options = self.member("BuiltinOptions", table.BuiltinOptionsType(), table.BuiltinOptions())
        options = options or self.member(
            "BuiltinOptions2", table.BuiltinOptions2Type(), table.BuiltinOptions2()
        )
        large = table.LargeCustomOptionsOffset(), table.LargeCustomOptionsSize()
        return OperatorRecord(
            name=codes[_check_index("operator code", table.OpcodeIndex(), len(codes))],
            inputs=self.tensor_indices(table.InputsAsNumpy(), tensors, ABSENT),
            outputs=self.tensor_indices(table.OutputsAsNumpy(), tensors),
            intermediates=self.tensor_indices(table.IntermediatesAsNumpy(), tensors),
            options=self.options(options) if options else {},
            custom_options=self.vector(self.payload(table.CustomOptionsAsNumpy(), *large)).tobytes(),
        )

    def options(self, table: Any) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key, getter in _option_getters(type(table).__name__).items():
            value = getter(table)
            if key.endswith("AsNumpy"):
                found[key.removesuffix("AsNumpy")] = self.numbers(value)
            else:
                found[key] = self.text(value) if isinstance(value, bytes) else value
        if isinstance(table, tflite.FullyConnectedOptions):
            found["QuantSpec"] = bool(table._tab.Offset(_FULLY_CONNECTED_QUANT_SPEC))
        return found

    def signature(self, table: Any, subgraphs: list[Subgraph]) -> Signature:
        index = _check_index("subgraph", table.SubgraphIndex(), len(subgraphs))
        count = len(subgraphs[index].tensors)
        inputs, outputs = (
            {
                self.text(entry.Name()): _check_index("tensor", entry.TensorIndex(), count)
                for entry in self.tables(table, field)
            }
            for field in ("Inputs", "Outputs")
        )
        return Signature(index, inputs, outputs)
