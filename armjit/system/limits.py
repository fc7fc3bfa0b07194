"""Bounds on what a model may ask for, so that a damaged file is refused before it does harm."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

from armjit.errors import InvalidArgumentError


@dataclass(slots=True)
class Limits:
    """Assign to a field of `armjit.limits` to change it for the whole process."""

    tensor_bytes: int = 4 << 30
    arena_bytes: int = 16 << 30
    layers: int = 200_000
    nesting: int = 32
    loop_turns: int = 1_000_000
    plans: int = 32
    """How many plans a model keeps. Each serves all shapes that pass its guards."""
    cache_bytes: int = 4 << 30
    """The size of the cache folder; 0 stops all writing to it."""

    def __setattr__(self, name: str, value: Any) -> None:
        if not (isinstance(value, Real) and 0 <= float(value) < 2**63):
            raise InvalidArgumentError(f"armjit.limits.{name} is a number from 0 to 2**63, not {value!r}")
        object.__setattr__(self, name, int(float(value)))


limits = Limits()
