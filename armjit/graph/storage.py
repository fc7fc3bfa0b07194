"""The .armjit file: a header, a JSON description and aligned arrays. docs/file-format.md specifies it."""

import json
import os
import struct
import zlib

import numpy as np

from armjit.errors import ArmjitError, DataTypeError, LimitError, ModelFormatError, UnsupportedError
from armjit.graph.description import ALIGNMENT, Describer, Rebuilder
from armjit.graph.network import Network
from armjit.operators import Operator, Operators
from armjit.system.files import replacing
from armjit.tensors import Array

MAGIC = b"\x89ARMJIT\n"
VERSION = 1
_HEADER = struct.Struct("<8sIIQQ")  # magic, version, checksum, the description's size, the file's size
_CHECKED_FROM = 16

Buffer = bytes | bytearray | memoryview


def is_armjit(data: Buffer) -> bool:
    return bytes(data[: len(MAGIC)]) == MAGIC


def _parts(network: Network, describer: Describer) -> list[bytes | memoryview]:
    text = json.dumps(describer.describe(network), separators=(",", ":"), allow_nan=False).encode()
    parts: list[bytes | memoryview] = [text]
    size = _HEADER.size + len(text)
    for array in describer.arrays:
        gap = -size % ALIGNMENT
        parts += [bytes(gap), _raw(array)]
        size += gap + array.nbytes
    checksum = zlib.crc32(_HEADER.pack(MAGIC, VERSION, 0, len(text), size)[_CHECKED_FROM:])
    for part in parts:
        checksum = zlib.crc32(part, checksum)
    return [_HEADER.pack(MAGIC, VERSION, checksum, len(text), size), *parts]


def _raw(array: Array) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def dumps(network: Network, operators: dict[str, Operator] | None = None) -> bytes:
    """`operators` gets those that `loads` will need."""
    data = b"".join(_parts(network, describer := Describer()))
    if operators is not None:
        operators.update(describer.operators)
    return data


def save(network: Network, path: str | os.PathLike[str]) -> None:
    """Write beside `path`, then rename, so that a failure leaves the old file as it was."""
    if not isinstance(path, str | os.PathLike):
        raise DataTypeError(f"a network is saved to a path, not to {type(path).__name__}")
    parts = _parts(network, describer := Describer())
    if twice := [each.name for name, each in describer.operators.items() if name != each.name]:
        raise UnsupportedError(f"two different operators are named {twice[0]!r}; give one another with name=")
    with replacing(path) as file:
        file.writelines(parts)


def loads(data: Buffer, name: str = "the data", operators: Operators | None = None) -> Network:
    """The network in `data`, checked in full. Its constants are views of `data`, if that is read-only."""
    view = memoryview(data).cast("B")
    view = view if view.readonly else memoryview(bytes(view))
    if not is_armjit(view):
        raise ModelFormatError(f"{name} is not an .armjit file")
    if len(view) < _HEADER.size:
        raise ModelFormatError(f"{name} is cut short within its header; copy or save it again")
    _, version, checksum, text_size, size = _HEADER.unpack_from(view)
    if version != VERSION:
        raise ModelFormatError(
            f"{name} says that it has format version {version}, but this armjit reads version {VERSION}: "
            "upgrade armjit, unless the file is damaged"
        )
    if size != len(view):
        raise ModelFormatError(f"{name} has {len(view):,} bytes, not {size:,}; copy or save it again")
    if zlib.crc32(view[_CHECKED_FROM:]) != checksum:
        raise ModelFormatError(f"{name} is damaged: its checksum does not match; copy or save it again")
    end = _HEADER.size + text_size
    try:
        description = json.loads(bytes(view[_HEADER.size : end]))
        return Rebuilder(view[end + -end % ALIGNMENT :], operators or {}).rebuild(description)
    except (LimitError, UnsupportedError) as error:
        raise type(error)(f"{name}: {error}") from None
    except ArmjitError as error:
        raise ModelFormatError(f"{name} holds no valid network: {error}") from None
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise ModelFormatError(f"{name} has a malformed description ({error!r})") from None
