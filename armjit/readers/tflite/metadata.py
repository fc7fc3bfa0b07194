"""What a TFLite file says of its own use: how to scale its input, and what its classes are called.

The tables and their field numbers are those of TensorFlow Lite Support's metadata_schema.fbs. The files that
they name lie in a zip archive at the model's end.
"""

import struct
from collections.abc import Iterator
from typing import NamedTuple

import flatbuffers
import tflite
from flatbuffers import number_types

from armjit.errors import ArmjitError, ModelFormatError
from armjit.sources.bundles import extract

_NORMALIZATION, _AUDIO = 1, 4
"""Members of the unions ProcessUnitOptions and ContentProperties."""
_LABEL_FILES = (2, 3)
"""TENSOR_AXIS_LABELS and TENSOR_VALUE_LABELS."""


class InputMetadata(NamedTuple):
    mean: list[float]
    std: list[float]
    """Both are empty if the file has none."""
    sample_rate: int
    """0 if it has none."""


class Metadata(NamedTuple):
    inputs: list[InputMetadata]
    """In the order of the model's inputs."""
    label_files: dict[int, tuple[str, bytes]]
    """The name and the content of each, by the number of its output."""


def read_metadata(data: bytes, name: str) -> Metadata | None:
    try:
        model = tflite.Model.GetRootAs(data)
        for entry in map(model.Metadata, range(model.MetadataLength())):
            if entry.Name() == b"TFLITE_METADATA":
                content = model.Buffers(entry.Buffer()).DataAsNumpy().tobytes()
                subgraph = next(_Table(content, int.from_bytes(content[:4], "little")).tables(3), None)
                if subgraph is None:
                    return None
                files = enumerate(map(_labels, subgraph.tables(3)))
                return Metadata(
                    [_input(tensor) for tensor in subgraph.tables(2)],
                    {number: (file, extract(data, name, file)) for number, file in files if file},
                )
    except (ArmjitError, AttributeError, IndexError, TypeError, ValueError, struct.error) as error:
        raise ModelFormatError(f"the metadata of {name} is damaged ({error})") from None
    return None


def _input(tensor: "_Table") -> InputMetadata:
    scaling = next((unit.table(1) for unit in tensor.tables(4) if unit.byte(0) == _NORMALIZATION), None)
    content = tensor.table(3)
    audio = content.table(1) if content and content.byte(0) == _AUDIO else None
    mean, std = (scaling.floats(0), scaling.floats(1)) if scaling else ([], [])
    return InputMetadata(mean, std, audio.number(0) if audio else 0)


def _labels(tensor: "_Table") -> str | None:
    """Of several files, the first often has codes, and the others have names in each language."""
    files = [file for file in tensor.tables(6) if file.byte(2) in _LABEL_FILES]
    english = [file for file in files if file.text(3).partition("-")[0] == "en"]
    return (english or files)[0].text(0) if files else None


class _Table:
    """A table of a flatbuffer, whose fields are read by their numbers."""

    def __init__(self, data: bytes, position: int) -> None:
        self._table = flatbuffers.Table(data, position)

    def _offset(self, field: int) -> int:
        return int(self._table.Offset(4 + 2 * field))

    def byte(self, field: int) -> int:
        return int(self._table.GetSlot(4 + 2 * field, 0, number_types.Uint8Flags))

    def number(self, field: int) -> int:
        return int(self._table.GetSlot(4 + 2 * field, 0, number_types.Uint32Flags))

    def text(self, field: int) -> str:
        offset = self._offset(field)
        return str(self._table.String(self._table.Pos + offset).decode()) if offset else ""

    def floats(self, field: int) -> list[float]:
        offset = self._offset(field)
        return (
            list(self._table.GetVectorAsNumpy(number_types.Float32Flags, offset).tolist()) if offset else []
        )

    def table(self, field: int) -> "_Table | None":
        offset = self._offset(field)
        return self._at(self._table.Pos + offset) if offset else None

    def tables(self, field: int) -> Iterator["_Table"]:
        if offset := self._offset(field):
            start = self._table.Vector(offset)
            yield from (self._at(start + 4 * i) for i in range(self._table.VectorLen(offset)))

    def _at(self, pointer: int) -> "_Table":
        return _Table(self._table.Bytes, self._table.Indirect(pointer))
