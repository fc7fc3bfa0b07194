"""Extents for code that takes them for plain integers, such as a user's shape rule."""

import operator
from collections.abc import Callable
from typing import Any

from armjit.extents.extent import Extent, Symbolic, equal


class Guarded(Symbolic):
    """Like its extent, but `==` asks about this call and leaves a guard, where an extent's compares forms."""

    __slots__ = ("extent",)

    def __init__(self, extent: Extent) -> None:
        self.extent = extent

    def __repr__(self) -> str:
        return repr(self.extent)

    def __eq__(self, other: Any) -> bool:
        if isinstance(other, Guarded | Extent | int):
            return equal(self.extent, unguarded(other))
        return other is not None and bool(int(self.extent) == other)

    def __bool__(self) -> bool:
        return not self == 0  # noqa: SIM201

    def __hash__(self) -> int:
        return hash(int(self.extent))

    def __index__(self) -> int:
        return int(self.extent)


def guarded(value: Any) -> Any:
    return Guarded(value) if isinstance(value, Extent) else value


def unguarded(value: Any) -> Any:
    return value.extent if isinstance(value, Guarded) else value


def _forwarded(function: Callable[..., Any], reflected: bool = False) -> Callable[..., Any]:
    return lambda *operands: guarded(function(*map(unguarded, operands[:: -1 if reflected else 1])))


for _name in ("add", "sub", "mul", "floordiv", "mod", "truediv"):
    setattr(Guarded, f"__{_name}__", _forwarded(getattr(operator, _name)))
    setattr(Guarded, f"__r{_name}__", _forwarded(getattr(operator, _name), reflected=True))
for _name in ("neg", "abs", "lt", "le", "gt", "ge"):
    setattr(Guarded, f"__{_name}__", _forwarded(getattr(operator, _name)))


def _on_integers(name: str) -> Callable[..., Any]:
    def apply(*operands: Any) -> Any:
        first, other = (int(x) if isinstance(x, Guarded) else x for x in operands)
        return getattr(type(other)(first), name)(other)

    return apply


# Extents have no expression for these, so a plan holds only for this call's value.
for _name in ("pow", "lshift", "rshift", "and", "or", "xor", "divmod"):
    for _method in (f"__{_name}__", f"__r{_name}__"):
        setattr(Guarded, _method, _on_integers(_method))
