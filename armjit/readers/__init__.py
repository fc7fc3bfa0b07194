"""From a model file to a Network. Every quirk of a format ends in its reader."""

from typing import TYPE_CHECKING

from armjit.errors import InvalidArgumentError, ModelFormatError
from armjit.operators.definitions import Operators, check_operators
from armjit.sources import ModelSource, Source
from armjit.system.locks import LateModule, uninterrupted

if TYPE_CHECKING:
    from armjit.graph import Network, storage
else:  # telling a file's format needs no layers
    storage = LateModule("armjit.graph.storage")

__all__ = ["read"]

# ONNX has no magic number. A file starts with the tag of one of ModelProto's fields.
_ONNX_TAGS = b"\x08\x12\x1a\x22\x28\x32\x3a\x42\x72"

# How the files start that are most often mistaken for a model.
_MISTAKES = {
    b"version https://git-lfs": "a Git LFS pointer; fetch the model itself with `git lfs pull`",
    b"PK\x03\x04": "a zip archive without one; export a PyTorch or Keras model as ONNX or TFLite",
    b"\x1f\x8b": "a gzip archive; unpack it first",
    b"\x89HDF": "an HDF5 file; convert the Keras model to TFLite",
    b"GGUF": "a GGUF file; export the model as ONNX or TFLite",
    b"<": "a web page or XML; download the raw model file",
}


def read(
    source: ModelSource | Source, signature: str | None = None, operators: Operators | None = None
) -> "Network":
    """The network in a .tflite, .onnx or .armjit model: a path, bytes or hf://owner/repository/file.

    The content tells the format. `signature` picks one of a TFLite model's entry points. `operators` supplies
    those that armjit lacks.
    """
    source = source if isinstance(source, Source) else Source(source)
    name, data, operators = source.name, source.read(), check_operators(operators or {})
    if is_tflite(data):
        with uninterrupted():
            from armjit.readers.tflite.reader import read_tflite

        return read_tflite(data, name, signature, operators)
    if not data:
        raise ModelFormatError(f"{name} is empty; download or export the model again")
    if signature is not None:
        raise InvalidArgumentError(f"{name} is no TFLite model, so it has no signature {signature!r}")
    if data[4:8] == b"ORTM":
        raise ModelFormatError(
            f"{name} is in ONNX Runtime's own .ort format; give the .onnx file that it was converted from"
        )
    if data[4:8] == b"ARMN" or (name.endswith(".armnn") and not storage.is_armjit(data)):
        raise ModelFormatError(
            f"{name} is in Arm NN's own format; give the .tflite or .onnx file that it was converted from"
        )
    if data[0] in _ONNX_TAGS:
        with uninterrupted():
            from armjit.readers.onnx import read_onnx

        return read_onnx(data, source, operators)
    if storage.is_armjit(data):
        return storage.loads(data, name, operators)
    refuse_bundle(data, source)
    known = [what for magic, what in _MISTAKES.items() if _start(data).startswith(magic)]
    found = f"it is {known[0]}" if known else f"it starts with {data[:12]!r}"
    raise ModelFormatError(f"{name} is no .tflite, .onnx or .armjit model: {found}")


def _start(data: bytes) -> bytes:
    return data[:64].lstrip().lstrip(b"\0")  # MediaPipe pads the start of a bundle


def refuse_bundle(data: bytes, source: Source) -> None:
    """If `data` is an archive that has models, raise an error that names them."""
    if not _start(data).startswith(b"PK"):
        return
    with uninterrupted():
        from armjit.sources.bundles import models_in

    if models := models_in(data, source.name):
        path = "the/path/of/bundle.task" if source.is_bytes else source.name
        raise ModelFormatError(
            f"{source.name} is a bundle of models: {', '.join(models)}. "
            f"Give one of them, as in {path}/{models[0]}"
        )


def is_tflite(data: bytes) -> bool:
    return data[4:8] == b"TFL3"
