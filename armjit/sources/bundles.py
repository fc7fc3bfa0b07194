"""Models inside zip archives, such as MediaPipe's .task bundles. A bundle may hold further bundles."""

import encodings.cp437  # noqa: F401 (zipfile would import it later, where a fork could land)
import io
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from armjit.errors import LimitError, MissingFileError, ModelFormatError
from armjit.system.limits import limits

MODEL_SUFFIXES = (".tflite", ".onnx", ".armjit")
_BUNDLE_SUFFIXES = (".task", ".zip")
_DEEPEST = 4
_MOST_LISTED = 20


def models_in(data: bytes, name: str, depth: int = 0) -> list[str]:
    """The paths of the models in the archive `name`, with those of inner bundles."""
    found = []
    with _opened(data, name) as archive:
        for member in archive.namelist():
            if member.lower().endswith(MODEL_SUFFIXES):
                found.append(member)
            elif member.lower().endswith(_BUNDLE_SUFFIXES) and depth < _DEEPEST:
                with suppress(ModelFormatError):  # a damaged inner bundle must not hide the other models
                    inner = models_in(_unpacked(archive, member, name), f"{name}/{member}", depth + 1)
                    found += [f"{member}/{path}" for path in inner]
            if len(found) >= _MOST_LISTED:
                break
    return found


def extract(data: bytes, name: str, path: str) -> bytes:
    """The file at `path` in the archive `name`."""
    with _opened(data, name) as archive:
        for member in archive.namelist():
            if path == member:
                return _unpacked(archive, member, name)
            if path.startswith(f"{member}/"):
                return extract(_unpacked(archive, member, name), f"{name}/{member}", path[len(member) + 1 :])
    raise MissingFileError(
        f"{name} holds no {path}; its models are: {', '.join(models_in(data, name)) or 'none'}"
    )


def _unpacked(archive: zipfile.ZipFile, member: str, name: str) -> bytes:
    if (size := archive.getinfo(member).file_size) > limits.tensor_bytes:
        raise LimitError(f"{name}/{member} unpacks to {size:,} bytes; raise armjit.limits.tensor_bytes")
    with _explained(name):
        return archive.read(member)


def _opened(data: bytes, name: str) -> zipfile.ZipFile:
    with _explained(name):
        return zipfile.ZipFile(io.BytesIO(data))


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # zipfile passes on each decompressor's errors, which share no base
        raise ModelFormatError(f"{name} cannot be read as a zip archive of models: {error}") from None
