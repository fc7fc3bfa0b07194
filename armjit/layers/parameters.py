"""Holds an operation's parameters to the types that its fields declare."""

import dataclasses
import reprlib
import types
import typing
from functools import cache
from typing import Any, TypeVar

import numpy as np

from armjit.errors import DataTypeError
from armjit.extents.extent import Extent, Symbolic
from armjit.layers.operation import Operation

AnyOperation = TypeVar("AnyOperation", bound=Operation)

_MOST_VALUES = 1 << 20
_MISFIT = object()
_WORDS = {int: "integer", float: "number", bool: "bool", str: "string", types.NoneType: "None"}


@cache
def _declared(kind: Any) -> dict[str, Any]:
    hints = typing.get_type_hints(kind)
    return {field.name: hints[field.name] for field in dataclasses.fields(kind)}


def field_types(kind: type[Operation]) -> dict[str, Any]:
    """Each parameter's annotation, in the order in which the builder takes them."""
    return _declared(typing.cast("Any", kind))


def parameters(operation: Operation) -> dict[str, Any]:
    return {name: getattr(operation, name) for name in field_types(type(operation))}


def conformed(operation: AnyOperation, **changes: Any) -> AnyOperation:
    """`operation` with `changes`, and with plain Python values of the declared types throughout.

    Lists and arrays become tuples. One number stands for a tuple of it: one for each spatial axis, if
    the type has those.
    """
    kind, old = type(operation), parameters(operation)
    if unknown := changes.keys() - old.keys():
        raise DataTypeError(f"it has no parameter {min(unknown)!r}, only: {', '.join(old) or 'none'}")
    new = old | changes
    for name, hint in field_types(kind).items():
        given = new[name]
        new[name] = _conform(given, hint, 0 if name == "axes" else getattr(kind, "spatial_axes", 0))
        if new[name] is _MISFIT:
            raise DataTypeError(f"{name} is {reprlib.repr(given)}; expected {_describe(hint)}")
    return operation if all(new[name] is old[name] for name in old) else kind(**new)


def _conform(value: Any, hint: Any, spatial_axes: int) -> Any:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (types.UnionType, typing.Union):
        tried = (_conform(value, option, spatial_axes) for option in arguments)
        return next((found for found in tried if found is not _MISFIT), _MISFIT)
    if isinstance(value, np.ndarray | np.generic) and (origin is tuple or hint in _WORDS):
        if value.size > _MOST_VALUES or max(value.shape, default=0) > _MOST_VALUES:
            return _MISFIT
        value = value.tolist()
    if origin is tuple:
        return _conform_tuple(value, arguments, spatial_axes)
    if hint in (int, float, bool):
        return _conform_number(value, hint)
    return value if hint is Any or origin or isinstance(value, hint) else _MISFIT


def _conform_number(value: Any, hint: type) -> Any:
    while isinstance(value, list | tuple) and len(value) == 1:
        value = value[0]  # model files often hold a scalar as a tensor of one element
    if isinstance(value, Symbolic):
        return value if hint is float or (hint is int and isinstance(value, Extent)) else _MISFIT
    if isinstance(value, float):
        return value if hint is float else _MISFIT
    if not isinstance(value, int) or not -(2**63) <= value < 2**64:
        return _MISFIT
    if hint is bool:
        return bool(value) if value in (0, 1) else _MISFIT
    return int(value)


def _conform_tuple(value: Any, hints: tuple[Any, ...], spatial_axes: int) -> Any:
    any_length = hints[-1] is ...
    if isinstance(value, int | float | Symbolic) and (any_length or spatial_axes):
        value = (value,) * (spatial_axes or 1 if any_length else len(hints))
    if not isinstance(value, list | tuple | range) or not (any_length or len(value) == len(hints)):
        return _MISFIT
    items = [_conform(item, hints[0 if any_length else i], spatial_axes) for i, item in enumerate(value)]
    if any(item is _MISFIT for item in items):
        return _MISFIT
    unchanged = type(value) is tuple and all(new is old for new, old in zip(items, value, strict=True))
    return value if unchanged else tuple(items)


def _describe(hint: Any) -> str:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is tuple:
        return f"({', '.join('...' if item is ... else _describe(item) for item in arguments)})"
    return " or ".join(map(_describe, arguments)) if origin else _WORDS.get(hint, hint.__name__)
