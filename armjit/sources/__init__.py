"""Where a model's bytes come from: a path, memory, a bundle or the Hugging Face hub."""

import os
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeAlias

from armjit.errors import ArmjitError, DataTypeError, FileAccessError, MissingFileError, ModelFormatError
from armjit.sources import hub
from armjit.sources.held import HeldFile
from armjit.system.locks import uninterrupted

ModelSource: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview


class Source:
    """A model file, and the files of external data that have been asked of it. All may go meanwhile."""

    def __init__(self, source: ModelSource) -> None:
        self.path: str | None = None
        """Where the model lies, if it is a file of its own."""
        self.external_files: dict[str, HeldFile] = {}
        self.is_bytes = False
        if isinstance(source, bytes | bytearray | memoryview):
            self.is_bytes = True
            self.name, self.file = "the model in memory", HeldFile(bytes(source))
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
        with self._explained():
            if self.name.startswith(hub.SCHEME):
                outer, inner = hub.split_bundle(self.name)
                path = hub.download(outer)
            else:
                outer, inner = _split_bundle(os.path.expanduser(self.name))
                path = outer
            self.file = HeldFile(path := os.path.join(os.getcwd(), path) if not os.path.isabs(path) else path)
            if inner:
                with uninterrupted():
                    from armjit.sources.bundles import extract

                self.file = HeldFile(extract(self.file.read(), outer, inner))
            else:
                self.path = path

    def read(self) -> bytes:
        with self._explained():
            return self.file.read()

    @property
    def digest(self) -> str:
        with self._explained():
            return self.file.digest

    def require_unchanged(self, external: bool = True) -> None:
        """A file that is overwritten in place is the one thing that cannot be held."""
        files = self.file, *(self.external_files.values() if external else ())
        if any(file.has_changed() for file in files):
            raise FileAccessError(f"{self.name} has changed since it was compiled; compile it again")

    def external_file(self, location: str) -> HeldFile:
        """The file that the model names for its weights. It must lie in the model's folder, or below."""
        if location not in self.external_files:
            if self.path is None:
                raise FileAccessError(
                    f"it keeps weights in the file {location!r}; pass the model's path instead of its bytes"
                )
            folder = os.path.dirname(self.path)
            path = os.path.join(folder, location)
            below = not os.path.isabs(location) and posixpath.normpath(location).split("/")[0] != ".."
            if below and self.name.startswith(hub.SCHEME):
                path = hub.download(self.name, posixpath.normpath(location))
            if not below or not _is_within(os.path.realpath(path), os.path.realpath(folder)):
                raise ModelFormatError(f"its external data {location!r} lies outside the model's folder")
            if not os.path.isfile(path):
                raise MissingFileError(
                    f"its external data {path} is missing; keep that file beside the model"
                )
            try:
                self.external_files[location] = HeldFile(path)
            except OSError as error:
                raise FileAccessError(f"its external data cannot be read: {error}") from None
        return self.external_files[location]

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except ArmjitError:
            raise
        except FileNotFoundError:
            raise MissingFileError(f"{self.name} does not exist; give a .tflite or .onnx file") from None
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", None) or error
            raise FileAccessError(f"{self.name} cannot be read as a model file: {reason}") from None


def _split_bundle(path: str) -> tuple[str, str]:
    """If the path leads through a file: that file, and the rest. Else the path itself."""
    outer, inner = path, list[str]()
    while not os.path.exists(outer) and all(parts := os.path.split(outer)):
        outer, inner = parts[0], [parts[1], *inner]
    return (outer, "/".join(inner)) if os.path.isfile(outer) else (path, "")


def _is_within(path: str, folder: str) -> bool:
    """Whether `path` is in `folder` or, if that is a snapshot in the hub's cache, among its blobs."""
    allowed = [folder]
    repository, is_snapshot, _ = folder.rpartition(f"{os.sep}snapshots{os.sep}")
    if is_snapshot:
        # A repository has blobs of its own, and the cache has those that several repositories share.
        allowed += [os.path.join(repository, "blobs"), os.path.join(os.path.dirname(repository), "blobs")]
    return any(path.startswith(os.path.join(each, "")) for each in allowed)
