"""The metadata of the model that the command line names."""

import warnings
from functools import lru_cache
from typing import TYPE_CHECKING

from armjit.errors import ModelFormatError
from armjit.readers import is_tflite
from armjit.runtime.model import Model
from armjit.sources import Source

if TYPE_CHECKING:
    from armjit.readers.tflite.metadata import InputMetadata, Metadata


@lru_cache(maxsize=1)
def metadata_of(source: Source | None) -> "Metadata | None":
    # Most files have none, and for those the reader is not worth its import.
    if not source or not is_tflite(source.file.read_array(0, min(8, source.file.size)).tobytes()):
        return None
    if b"TFLITE_METADATA" not in (data := source.read()):
        return None
    from armjit.readers.tflite.metadata import read_metadata

    try:
        return read_metadata(data, source.name)
    except ModelFormatError as error:
        warnings.warn(f"{error}; going on without its labels, mean and deviation", stacklevel=1)
        return None


def input_metadata(source: Source | None, model: Model, name: str) -> "InputMetadata | None":
    found = metadata_of(source)
    names = [port.name for port in model.inputs]
    return found.inputs[names.index(name)] if found and len(found.inputs) == len(names) else None
