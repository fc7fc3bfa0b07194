"""A folder of entries that can be made again: object code, plans and packed weights.

Nothing here fails. An entry that is missing, damaged or another user's is a miss, and one that cannot
be written is left out.
"""

import contextlib
import glob
import hashlib
import os
import struct
import time
from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import xxhash

from armjit.system.limits import limits
from armjit.system.locks import uninterrupted
from armjit.system.platform import is_private, map_file

ALIGNMENT = 64

_HEADER = struct.Struct("<8sQ16s32x")  # the mark, the payload's size and its checksum, in ALIGNMENT bytes
_MARK = b"armjit\0\1"
_ENTRY, _DRAFT = ".armjit-entry", ".armjit-draft"
_MAPPED_BYTES = 1 << 20  # smaller entries are quicker to read than to map
_ABANDONED_SECONDS = 3600

_unswept_bytes: dict[str, int] = {}


def folder() -> str:
    """For a user without a home, it is the null device, below which every access fails."""
    if chosen := os.environ.get("ARMJIT_CACHE_DIR"):
        return os.path.abspath(os.path.expanduser(chosen))
    with uninterrupted():
        import platformdirs

    try:
        path = platformdirs.user_cache_dir("armjit", appauthor=False)
    except RuntimeError:
        return os.devnull
    return path if os.path.isabs(path) else os.devnull  # older versions leave the "~" in


@cache
def source_digest() -> str:
    """Changes with any of armjit's source, so that no entry outlives the code that made it."""
    digest, package = xxhash.xxh3_128(), os.path.dirname(os.path.dirname(__file__))
    for parent, folders, names in os.walk(package):
        folders[:] = sorted(set(folders) - {"__pycache__"})
        for name in sorted(names):
            if name.endswith((".py", ".pyc")):
                with open(os.path.join(parent, name), "rb", buffering=0) as file:
                    digest.update(os.fsencode(parent[len(package) :] + name) + file.read())
    return digest.hexdigest()


def load(kind: str, key: str) -> memoryview | None:
    """What `store` was given, joined: read-only, and aligned to 64 bytes."""
    path = _path(kind, key)
    try:
        with open(path, "rb") as file:
            status = os.fstat(file.fileno())
            # Entries hold machine code, so one that another user could have written is never trusted.
            if not is_private(status) or status.st_size < _HEADER.size:
                return None
            if status.st_size >= _MAPPED_BYTES:
                entry = map_file(file, status.st_size)
            else:
                room = np.zeros(status.st_size + ALIGNMENT, np.uint8)
                entry = room[-room.ctypes.data % ALIGNMENT :][: status.st_size].data
                file.readinto(entry)
    except OSError:
        return None
    payload = entry[_HEADER.size :].toreadonly()
    if entry[: _HEADER.size] != _header(path, [payload]):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # the time of its last use decides when it is evicted
    return payload


def store(kind: str, key: str, parts: Sequence[Any]) -> None:
    """Keep these contiguous bytes-like parts, one after the other. Readers see all of them or none."""
    path, size = _path(kind, key), sum(memoryview(part).nbytes for part in parts)
    root = os.path.dirname(os.path.dirname(path))
    if size > limits.cache_bytes:
        return
    draft = f"{path}.{os.urandom(8).hex()}{_DRAFT}"
    try:
        for parent in (root, os.path.dirname(path)):
            os.makedirs(parent, mode=0o700, exist_ok=True)
        with open(draft, "xb", opener=partial(os.open, mode=0o600)) as file:
            file.writelines([_header(path, parts), *parts])
        os.replace(draft, path)
    except OSError:
        return
    finally:
        _remove(draft)
    # Listing the folder costs more than a small entry does, so most writes skip it.
    _unswept_bytes[root] = _unswept_bytes.get(root, limits.cache_bytes) + size
    if _unswept_bytes[root] > limits.cache_bytes // 16:
        _unswept_bytes[root] = 0
        evict(limits.cache_bytes)


def usage() -> dict[str, tuple[int, int]]:
    """The number of entries of each kind, and their bytes."""
    found: dict[str, tuple[int, int]] = {}
    for path, status in _files():
        kind = os.path.basename(os.path.dirname(path))
        count, size = found.get(kind, (0, 0))
        found[kind] = count + 1, size + status.st_size
    return found


def evict(keep_bytes: int = 0) -> None:
    """Remove the entries that were used longest ago, until the rest fit. Other files are left alone."""
    total = 0
    for path, status in sorted(_files(), key=lambda file: -file[1].st_mtime_ns):
        if path.endswith(_ENTRY):
            total += status.st_size
            if total > keep_bytes:
                _remove(path)
        elif time.time() - status.st_mtime > _ABANDONED_SECONDS:
            _remove(path)


def _path(kind: str, key: str) -> str:
    return os.path.join(folder(), kind, hashlib.sha256(key.encode()).hexdigest()[:40] + _ENTRY)


def _header(path: str, parts: Sequence[Any]) -> bytes:
    checksum = xxhash.xxh3_128(os.path.basename(path).encode())  # one under another's name is damaged too
    for part in parts:
        checksum.update(part)
    return _HEADER.pack(_MARK, sum(memoryview(part).nbytes for part in parts), checksum.digest())


def _files() -> Iterator[tuple[str, os.stat_result]]:
    for suffix in (_ENTRY, _DRAFT):
        for path in glob.iglob(os.path.join(glob.escape(folder()), "*", f"*{suffix}")):
            with contextlib.suppress(OSError):  # another process may be evicting too
                yield path, os.stat(path)


def _remove(path: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(path)
