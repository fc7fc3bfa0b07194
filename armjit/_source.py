"""Where a model's bytes come from: a path, memory or the Hugging Face hub."""

import hashlib
import os
import re
import stat
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, TypeAlias

from armjit.errors import (
    DataTypeError,
    FileAccessError,
    InvalidArgumentError,
    MissingDependencyError,
    MissingFileError,
)

if TYPE_CHECKING:
    from pathlib import Path

ModelSource: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview

_HELD_BYTES = 1 << 20
_CHUNK_BYTES = 1 << 18


class Source:
    """A model file. A large one stays on disk, and open, so that it may be renamed or deleted meanwhile."""

    def __init__(self, source: ModelSource) -> None:
        self._data: bytes | None = None
        self.path: str | None = None
        if isinstance(source, bytes | bytearray | memoryview):
            self.name, self._data = "the model in memory", bytes(source)
            return
        if not isinstance(source, str | os.PathLike):
            methods = [name for name in ("read", "SerializeToString", "tobytes") if hasattr(source, name)]
            raise DataTypeError(
                f"a model is a path, bytes or an hf:// address, not {type(source).__name__}"
                + (f"; pass what its {methods[0]}() gives" if methods else "")
            )
        self.name = os.fsdecode(source)
        if not self.name:
            raise MissingFileError("the model's path is empty; give a .tflite or .onnx file")
        path = _download(self.name) if self.name.startswith("hf://") else os.path.expanduser(self.name)
        with self._explained(), open(path, "rb") as file:
            self.path, status = os.path.abspath(path), os.fstat(file.fileno())
            if stat.S_ISCHR(status.st_mode):
                raise OSError("it is a device")
            if status.st_size < _HELD_BYTES:  # as is a pipe, which can be read only once
                self._data = file.read()
            else:
                self._descriptor = os.dup(file.fileno())
                weakref.finalize(self, os.close, self._descriptor)

    @property
    def in_memory(self) -> bool:
        return self._data is not None

    @property
    def folder(self) -> "Path | None":
        """Where its external data lies."""
        from pathlib import Path

        return None if self.path is None else Path(self.path).parent

    def read(self) -> bytes:
        if self._data is not None:
            return self._data
        return b"".join(self._chunks(min(os.fstat(self._descriptor).st_size, 1 << 30)))

    def digest(self) -> str:
        digest = hashlib.sha256()  # not a faster hash, with which one file could pass for another
        for chunk in self._chunks(_CHUNK_BYTES) if self._data is None else [self._data]:
            digest.update(chunk)
        return digest.hexdigest()

    def _chunks(self, size: int) -> Iterator[bytes]:
        offset = 0  # not the descriptor's own, which threads and forked processes share
        with self._explained():
            while chunk := os.pread(self._descriptor, size, offset):
                offset += len(chunk)
                yield chunk

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            raise MissingFileError(f"{self.name} does not exist; give a .tflite or .onnx file") from None
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", None) or error
            raise FileAccessError(f"{self.name} cannot be read as a model file: {reason}") from None


def resolve(source: "ModelSource | Source") -> tuple[str, bytes, "Path | None"]:
    """A model's name for messages, its bytes, and the folder of its external data."""
    source = source if isinstance(source, Source) else Source(source)
    return source.name, source.read(), source.folder


def external_names(data: bytes) -> list[str]:
    """The files below a model's folder that its tensors may lie in.

    ONNX names each in a ("location", name) pair of strings. Searching for those spares a second parse
    of the whole model, and a pair that is no tensor's does no harm.
    """
    names = set()
    for match in re.finditer(rb"\n\x08location\x12([\x01-\x7f]|[\x80-\xff][\x01-\x7f])", data):
        size = sum((byte & 127) << 7 * i for i, byte in enumerate(match[1]))
        names.add(os.path.normpath(os.fsdecode(data[match.end() : match.end() + size])))
    return sorted(name for name in names if not os.path.isabs(name) and name.split(os.sep)[0] != "..")


def _download(address: str) -> str:
    match = re.fullmatch(r"hf://([^/@]+/[^/@]+)(?:@([^/]+))?/(.*[^/])", address)
    if match is None:
        raise InvalidArgumentError(f"{address} should read hf://owner/repository[@revision]/file")
    try:
        from huggingface_hub import errors, hf_hub_download
    except ImportError:
        raise MissingDependencyError.for_extra(f"{address} needs the hub's client", "hub") from None
    repository, revision, name = match.groups()
    try:
        path: str = hf_hub_download(repository, name, revision=revision)
        for sibling in external_names(Source(path).read()):
            with suppress(errors.EntryNotFoundError):  # the reader says so, if a tensor needs it
                hf_hub_download(repository, os.path.join(os.path.dirname(name), sibling), revision=revision)
    except errors.LocalEntryNotFoundError as error:
        raise FileAccessError(f"{address} is not downloaded yet, and the hub is out of reach") from error
    except (errors.EntryNotFoundError, errors.RepositoryNotFoundError, errors.RevisionNotFoundError) as error:
        raise MissingFileError(f"{address} is not on the hub, or needs a login: {error}") from error
    except Exception as error:  # the client passes on its HTTP library's errors, which share no base
        raise FileAccessError(f"{address} cannot be downloaded: {error}") from error
    return path
