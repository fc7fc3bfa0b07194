"""A file's bytes, kept within reach for as long as a model may need them."""

import hashlib
import os
import stat
from collections.abc import Iterator
from functools import cached_property
from typing import BinaryIO

import numpy as np

from armjit.system.platform import OPEN_FILES_ARE_LOCKED, map_file
from armjit.tensors import Array

_COPIED_BYTES = 1 << 20
_DIGEST_CHUNK_BYTES = 1 << 18
_PIPE_BYTES = 1 << 12
"""So much fits into any pipe, with nobody reading yet."""


class HeldFile:
    """The file may be renamed, replaced or deleted meanwhile, and no descriptor stays open for it.

    A small file is copied to memory. A large one is mapped but not touched: that takes no memory, and keeps
    the system from dropping the content. Reads go by the path for as long as it leads to the same file.
    """

    def __init__(self, content: bytes | str) -> None:
        """From bytes, or from a path."""
        self._copy = content if isinstance(content, bytes) else None
        if isinstance(content, str):
            with open(content, "rb") as file:
                self._path, self._status = content, os.fstat(file.fileno())
                if stat.S_ISCHR(self._status.st_mode):
                    raise OSError("it is a device")
                # A pipe has no size, and can be read only once.
                if self._status.st_size < _COPIED_BYTES or OPEN_FILES_ARE_LOCKED:
                    self._copy = file.read()
                else:
                    self._mapping = map_file(file, self._status.st_size)
        self.size = self._status.st_size if self._copy is None else len(self._copy)

    @property
    def in_memory(self) -> bool:
        return self._copy is not None

    def read(self) -> bytes:
        if self._copy is not None:
            return self._copy
        if (file := self._reopen()) is None:
            return self.read_array(0, self.size).tobytes()
        with file:
            return file.read()

    def read_array(self, offset: int, size: int) -> Array:
        """Some of the bytes, in memory of their own."""
        if self._copy is not None:
            return np.frombuffer(self._copy, np.uint8, size, offset)
        array = np.empty(size, np.uint8)
        if (file := self._reopen()) is None:
            _copy_from_mapping(self._mapping[offset : offset + size], array.data)
            return array
        with file:
            file.seek(offset)
            if file.readinto(array.data) != size:  # type: ignore[attr-defined]
                raise OSError("it has been cut short")
        return array

    @cached_property
    def digest(self) -> str:
        """Of the content, when first asked."""
        return self._current_digest()

    def has_changed(self) -> bool:
        """Whether somebody has written into the file since its digest was taken."""
        try:
            return self._copy is None and "digest" in vars(self) and self._current_digest() != self.digest
        except OSError:
            return True

    def _current_digest(self) -> str:
        digest = hashlib.sha256()  # not a faster hash, with which one file could pass for another
        for chunk in self._chunks():
            digest.update(chunk)
        return digest.hexdigest()

    def _chunks(self) -> Iterator[bytes]:
        if self._copy is not None or (file := self._reopen()) is None:
            yield self.read()
            return
        with file:
            yield from iter(lambda: file.read(_DIGEST_CHUNK_BYTES), b"")

    def _reopen(self) -> BinaryIO | None:
        try:
            return open(self._path, "rb") if os.path.samestat(os.stat(self._path), self._status) else None
        except OSError:
            return None


def _copy_from_mapping(source: memoryview, target: memoryview) -> None:
    """Through a pipe. If the file has shrunk, the system then reports what would kill us on a direct read."""
    reader, writer = os.pipe()
    try:
        done = 0
        while done < len(source):
            count = os.write(writer, source[done : done + _PIPE_BYTES])
            target[done : done + count] = os.read(reader, count)
            done += count
    finally:
        os.close(reader)
        os.close(writer)
