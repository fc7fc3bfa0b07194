"""PyArmNN raises RuntimeError for whatever goes wrong in the library, and scripts catch that."""

from collections.abc import Iterator
from contextlib import contextmanager

from armjit.errors import ArmjitError


class ArmnnError(ArmjitError, RuntimeError):
    """Its `__cause__` is armjit's own error, if there is one."""


@contextmanager
def as_runtime_error() -> Iterator[None]:
    try:
        yield
    except ArmjitError as error:
        if isinstance(error, RuntimeError):
            raise
        raise ArmnnError("\n".join([str(error), *getattr(error, "messages", ())])) from error
