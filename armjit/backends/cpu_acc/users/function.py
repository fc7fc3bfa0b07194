"""A user's function as a kernel calls it, and the exceptions that come back from it."""

import ctypes
import pickle
import sys
from dataclasses import dataclass, field
from typing import Any

from armjit.operators import Operator


@dataclass(frozen=True)
class UserFunction:
    """It takes `inputs` arrays, then the output arrays and any numbers, and then its `constants`.

    A scalar function is called for each element of flat arrays. Its repr is a part of the cache key.
    """

    operator: Operator = field(repr=False, compare=False)
    constants: tuple[Any, ...] = field(repr=False, compare=False)
    digest: str
    """Of those two."""
    inputs: int
    checks_bounds: bool
    saturation: tuple[int, int] = (0, 0)
    """The range of an integer output, to which a scalar function's floats are limited."""

    @property
    def __name__(self) -> str:
        return self.operator.name


class CannotCompileError(Exception):
    """Numba's reason, with the line."""


class _ExceptionInfo(ctypes.Structure):
    """Numba's.

    Arguments that are only known at run time lie in `values`, from which `unwrap` makes a tuple.
    """

    _fields_ = (
        ("pickled", ctypes.c_void_p),
        ("size", ctypes.c_int32),
        ("values", ctypes.c_void_p),
        ("unwrap", ctypes.c_void_p),
        ("has_values", ctypes.c_int32),
    )


def raised_exception(address: int) -> BaseException:
    """What a function has raised, from the record that it has left."""
    if not address:
        return RuntimeError("the operator has failed; run it on CpuRef to see why")
    info = _ExceptionInfo.from_address(address)
    pickled = ctypes.string_at(info.pickled, info.size)
    if info.has_values:
        from numba.core.serialize import runtime_build_excinfo_struct

        values = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p)(info.unwrap)(info.values)
        kind, arguments, place = runtime_build_excinfo_struct(pickled, values)
    else:
        kind, arguments, place = pickle.loads(pickled)
    # A script's own class is pickled whole, so cached code would bring a twin that nobody catches.
    own: Any = sys.modules.get(kind.__module__) if kind else RuntimeError
    for name in kind.__qualname__.split(".") if kind else ():
        own = getattr(own, name, kind)
    error: BaseException = own(*arguments)
    if place:
        error.add_note('In {}, file "{}", line {}.'.format(*place))
    return error
