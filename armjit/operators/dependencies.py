"""All that a function's behaviour depends on: its code, its callees and the values that they capture.

Numba takes those values as constants. So they go into the cache's keys, and a compiler that wants other
versions of the callees gets a copy of the function that refers to those.
"""

import enum
import hashlib
import os
import sys
from collections.abc import Callable, Iterator
from functools import partial
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

_LIBRARIES = frozenset({"numpy", "numba", *sys.stdlib_module_names})
"""Their versions are in the keys already, and Numba has its own forms of their functions."""
_PROCESS = os.urandom(16)


def python_function(value: Any) -> Any:
    """What was written, for a function that Numba or armjit has decorated. Anything else stays as it is."""
    kind = type(value)
    if kind.__module__.startswith("armjit.operators"):
        return value.function
    return getattr(value, "py_func", value) if kind.__module__.startswith("numba.") else value


def is_library(module: str | None) -> bool:
    return (module or "").partition(".")[0] in _LIBRARIES


def _names(code: CodeType) -> Iterator[str]:
    """Of the globals and attributes that it uses."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _members(namespace: dict[str, Any], names: list[str]) -> dict[str, Any]:
    return {name: namespace[name] for name in names if name in namespace}


def _contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # not assigned yet
        return None


def digest_of(root: Any) -> str:
    """An object that cannot be looked into counts by its identity, so its digest holds for one process."""
    digest, seen = hashlib.sha256(), dict[object, int]()

    def add(value: Any, names: list[str]) -> None:
        digest.update(f"<{type(value).__qualname__}>".encode())
        if isinstance(value, FunctionType | ModuleType):
            key = (value, *names) if isinstance(value, ModuleType) else value
            if key in seen:
                digest.update(b"%d" % seen[key])
                return
            seen[key] = len(seen)
        if isinstance(value, FunctionType):
            names = list(dict.fromkeys(_names(value.__code__)))
        own, parts = _parts(value, names)
        digest.update(b"%d %d " % (len(own), len(parts)) + own)
        for part in parts:
            add(part, names)

    add(root, [])
    return digest.hexdigest()


def _parts(value: Any, names: list[str]) -> tuple[bytes, list[Any]]:
    """What it is by itself, and what it refers to. A module counts by its members that have these names."""
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        return f"{value.dtype}{value.shape}{value.flags.f_contiguous}".encode() + value.tobytes(), []
    if isinstance(value, enum.Enum):
        return value.name.encode(), [value.value]
    if (
        isinstance(value, int | float | complex | str | bytes | range | slice | np.dtype | None)
        or value is ...
    ):
        return repr(value).encode(), []
    if isinstance(value, tuple | list):
        return b"", [getattr(value, "_fields", None), *value]
    if isinstance(value, dict):
        return b"", [*value, *value.values()]
    if isinstance(value, set | frozenset):
        return b"", sorted(value, key=repr)
    if isinstance(value, CodeType):
        counts = value.co_argcount, value.co_kwonlyargcount, value.co_flags, value.co_firstlineno
        return value.co_code + value.co_exceptiontable, [
            counts,
            value.co_names,
            value.co_varnames,
            value.co_consts,
        ]
    if isinstance(value, ModuleType):
        is_known = is_library(value.__name__) or value.__name__ == "armjit"
        return value.__name__.encode(), [] if is_known else [_members(vars(value), names)]
    if isinstance(value, FunctionType) and not is_library(value.__module__):
        cells = [_contents(cell) for cell in value.__closure__ or ()]
        return b"", [
            value.__code__,
            value.__defaults__,
            value.__kwdefaults__,
            cells,
            _members(value.__globals__, names),
        ]
    if (plain := python_function(value)) is not value:
        return repr(getattr(value, "locals", None)).encode(), [plain, getattr(value, "targetoptions", None)]
    if isinstance(value, type) and issubclass(value, enum.Enum):
        return value.__qualname__.encode(), list(value)
    module = getattr(value, "__module__", None) or ""
    if isinstance(value, type) and (issubclass(value, BaseException | tuple) or module.startswith("armjit.")):
        return f"{module}.{value.__qualname__}{getattr(value, '_fields', '')}".encode(), []
    is_named = isinstance(value, FunctionType | BuiltinFunctionType | type) or type(
        value
    ).__module__.startswith("numpy")
    if is_named and is_library(module or "numpy") and hasattr(value, "__name__"):
        return f"{module}.{value.__name__}".encode(), []
    if type(value).__module__.startswith(("numba.core.types", "armjit.tensors")):
        return repr(value).encode(), []
    return _PROCESS + b"%d" % id(value), []


def rebuilt(
    function: FunctionType, wrap: Callable[[Any, FunctionType], Any], swap: Callable[[Any], Any] = lambda x: x
) -> Any:
    """`wrap(original, copy)` of `function`, whose copy calls such wrapped copies of the user's functions.

    `swap` may put something else in the place of any other value that they refer to.
    """
    made: dict[object, Any] = {}

    def changed(value: Any, names: list[str]) -> Any:
        plain = python_function(value)
        if isinstance(plain, FunctionType) and not is_library(plain.__module__):
            return made[plain] if plain in made else copied(value, plain)
        if isinstance(value, ModuleType) and not is_library(value.__name__):
            if (key := (value, *names)) not in made:
                made[key] = ModuleType(value.__name__)
                vars(made[key])["__getattr__"] = partial(getattr, value)  # it may load members late
                vars(made[key]).update(
                    {name: changed(x, names) for name, x in _members(vars(value), names).items()}
                )
            return made[key]
        return swap(value)

    def copied(original: Any, plain: FunctionType) -> Any:
        names, namespace = list(dict.fromkeys(_names(plain.__code__))), dict(plain.__globals__)
        cells = tuple(CellType() for _ in plain.__closure__ or ())
        copy = FunctionType(plain.__code__, namespace, plain.__name__, plain.__defaults__, cells)
        copy.__kwdefaults__, copy.__qualname__ = plain.__kwdefaults__, plain.__qualname__
        made[plain] = wrap(original, copy)  # before its callees, which may call it
        namespace.update({name: changed(x, names) for name, x in _members(plain.__globals__, names).items()})
        for cell, old in zip(cells, plain.__closure__ or (), strict=True):
            cell.cell_contents = changed(_contents(old), names)
        return made[plain]

    return copied(function, function)
