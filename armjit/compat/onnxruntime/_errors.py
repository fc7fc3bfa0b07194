"""ONNX Runtime's exceptions. armjit raises errors of its own that are also instances of these."""

from armjit.compat._errors import also
from armjit.errors import (
    ArmjitError,
    FileAccessError,
    LayerValidationError,
    MissingFileError,
    ModelFormatError,
    UnsupportedError,
)


class Fail(Exception):
    """What fits no other class."""


class InvalidArgument(Exception):
    """An input, or the name of an output, does not fit the model."""


class NoSuchFile(Exception):
    """The model's file does not exist."""


class InvalidProtobuf(Exception):
    """The file is no ONNX model."""


class InvalidGraph(Exception):
    """The model contradicts itself, or has an unknown operator."""


class NotImplemented(Exception):
    """The model is valid, but has something that the engine lacks."""


class RuntimeException(Exception):
    """An operator has failed on the tensors that reached it."""


class ModelLoadCanceled(Exception):
    """The session's options have the flag for that."""


# Scripts name the others in their `except` clauses, but nothing on a CPU raises them.


class DeviceReset(Exception):
    pass


class EngineError(Exception):
    pass


class EPFail(Exception):
    pass


class ModelLoaded(Exception):
    pass


class ModelRequiresCompilation(Exception):
    pass


class NoModel(Exception):
    pass


class NotFound(Exception):
    pass


def loading_error(error: ArmjitError) -> Exception:
    """Where ONNX Runtime tells apart what armjit does not, the error is of each class that it might be."""
    if isinstance(error, TypeError):
        return error
    if isinstance(error, MissingFileError):
        return also(error, NoSuchFile, Fail)
    if isinstance(error, ModelFormatError | FileAccessError):
        return also(error, InvalidProtobuf, InvalidGraph, InvalidArgument, Fail)
    if isinstance(error, UnsupportedError):
        return also(error, NotImplemented, InvalidGraph, Fail)
    return also(error, InvalidGraph, Fail)


def running_error(error: ArmjitError) -> Exception:
    if isinstance(error, LayerValidationError):
        return also(error, Fail, RuntimeException, InvalidArgument)
    if isinstance(error, UnsupportedError):
        return also(error, NotImplemented, Fail)
    return also(error, InvalidArgument if isinstance(error, ValueError) else Fail)
