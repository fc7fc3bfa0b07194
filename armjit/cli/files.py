"""Arrays, from and to the user's files."""

import io
import os
import zipfile
from collections.abc import Iterable, Mapping

import numpy as np

from armjit.errors import FileAccessError, InvalidArgumentError, LimitError, MissingFileError
from armjit.system.files import replacing
from armjit.system.limits import limits
from armjit.tensors import Array

MEDIA_SUFFIXES = (
    *(".jpg", ".jpeg", ".png", ".bmp", ".gif", ".webp", ".avif", ".tif", ".tiff", ".ppm", ".pgm"),
    *(".wav", ".flac", ".ogg", ".opus", ".mp3", ".aif", ".aiff"),
)
MASK_FORMATS = {".png": "PNG", ".tif": "TIFF", ".tiff": "TIFF"}
"""Pillow's names. A lossy format would change a mask's classes."""
DRAWING_FORMATS = MASK_FORMATS | {".jpg": "JPEG", ".jpeg": "JPEG", ".bmp": "BMP", ".webp": "WEBP"}
_INPUT_SUFFIXES = (*MEDIA_SUFFIXES, ".npy", ".npz")
_CHUNK_BYTES = 1 << 24


def read_bytes(path: str, most: int) -> bytes:
    """In pieces, since a pipe tells no size and a device may have no end."""
    data = io.BytesIO()
    try:
        with open(os.path.expanduser(path), "rb") as file:
            while data.tell() <= most and (chunk := file.read(_CHUNK_BYTES)):
                data.write(chunk)
    except FileNotFoundError:
        raise MissingFileError(f"{path} does not exist") from None
    except OSError as error:
        raise FileAccessError(f"{path} cannot be read: {error.strerror}") from None
    if not 0 < data.tell() <= most:
        raise InvalidArgumentError(f"{path} " + (f"has over {most:,} bytes" if data.tell() else "is empty"))
    return data.getvalue()


def holds_arrays(data: bytes) -> bool:
    return data.startswith((b"\x93NUMPY", b"PK"))


def parse_arrays(data: bytes, path: str) -> dict[str | None, Array]:
    """An .npz file's arrays by name, or an .npy file's under None."""
    if not holds_arrays(data):
        raise InvalidArgumentError(f"{path} is no .npy or .npz file; write one with numpy.save")
    try:
        loaded = np.load(io.BytesIO(data), allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            arrays: dict[str | None, Array] = {None: loaded}
        elif sum(member.file_size for member in loaded.zip.infolist()) > limits.tensor_bytes:
            raise LimitError(f"it unpacks to over {limits.tensor_bytes:,} bytes")
        else:
            arrays = dict(loaded)
    except Exception as error:  # NumPy passes on those of zipfile, zlib and Python's parser
        raise InvalidArgumentError(f"{path} cannot be read as arrays: {error}") from None
    if not arrays or not all(isinstance(a, np.ndarray) and a.dtype.kind in "biufc" for a in arrays.values()):
        raise InvalidArgumentError(f"{path} must hold arrays of numbers, and nothing else")
    return arrays


def check_array_file(path: str, count: int) -> None:
    if not path.lower().endswith((".npy", ".npz")):
        raise InvalidArgumentError(f"{path} should end in .npy, for one array, or in .npz")
    if count != 1 and path.lower().endswith(".npy"):
        raise InvalidArgumentError(
            f"{path} cannot hold {count} arrays; use .npz, or choose one with --tensor"
        )


def write_arrays(path: str, arrays: Mapping[str, Array]) -> None:
    check_array_file(path, len(arrays))
    arrays = {name: as_native(array) for name, array in arrays.items()}
    with replacing(path) as file:
        if path.lower().endswith(".npy"):
            np.save(file, next(iter(arrays.values())))
            return
        with zipfile.ZipFile(file, "w") as archive:  # np.savez would take a tensor "file" for its argument
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)


def as_native(array: Array) -> Array:
    """NumPy can neither save nor print bfloat16 as numbers, and float32 holds each of its values."""
    return array.astype(np.float32) if array.dtype.name == "bfloat16" else array


def with_folders_opened(paths: Iterable[str]) -> list[str]:
    """The paths, with each folder's files in its place."""
    return [file for path in paths for file in (_files_in(path) if is_folder(path) else [path])]


def _files_in(folder: str) -> list[str]:
    """In the order of their names, without hidden files and without what lies in further folders."""
    try:
        with os.scandir(os.path.expanduser(folder)) as entries:
            names = [x.name for x in entries if x.name.lower().endswith(_INPUT_SUFFIXES) and not x.is_dir()]
    except OSError as error:
        raise FileAccessError(f"{folder} cannot be read: {error.strerror}") from None
    if not (paths := [os.path.join(folder, name) for name in sorted(names) if name[0] != "."]):
        raise InvalidArgumentError(f"the folder {folder} has no images, sounds, .npy or .npz files")
    return paths


def is_folder(path: str) -> bool:
    return os.path.isdir(os.path.expanduser(path))
