"""Every error that a caller can cause. Each is also the built-in that they would expect."""

from collections.abc import Iterable
from typing import Self


class ArmjitError(Exception):
    """The base of all of armjit's errors."""


class InvalidArgumentError(ArmjitError, ValueError):
    """An argument has a value or a shape that does not fit."""


class DataTypeError(InvalidArgumentError, TypeError):
    """An argument or an array has the wrong type."""


class UnknownNameError(InvalidArgumentError, KeyError):
    """No input, output, tensor or pass has this name."""

    __str__ = Exception.__str__  # KeyError's would put the message in quotes


class IndexOutOfRangeError(InvalidArgumentError, IndexError):
    """An index in a tensor points outside the tensor that it selects from."""


class LayerValidationError(InvalidArgumentError):
    """A layer's parameters, inputs and outputs contradict each other."""


class LimitError(InvalidArgumentError):
    """A model or an input exceeds one of `armjit.limits`."""


class ModelFormatError(ArmjitError, ValueError):
    """A file is empty, damaged or no model."""


class FileAccessError(ArmjitError, OSError):
    """A file cannot be read or written."""


class MissingFileError(FileAccessError, FileNotFoundError):
    """A file does not exist."""


class MissingDependencyError(ArmjitError, ImportError):
    """An optional feature needs a package or a program that is not installed."""

    @classmethod
    def for_extra(cls, need: str, extra: str) -> Self:
        return cls(f"{need}; in armjit's source folder, run: pip install '.[{extra}]'")


class UnsupportedError(ArmjitError, NotImplementedError):
    """A valid model uses something that armjit does not implement."""


class OptimizationError(InvalidArgumentError):
    """A network cannot be placed on the backends. `messages` has every warning and error."""

    def __init__(self, summary: str, messages: Iterable[str] = ()) -> None:
        super().__init__(summary)
        self.messages = list(messages)


class FallbackWarning(UserWarning):
    """A noticeable share of a model's work runs on CpuRef."""
