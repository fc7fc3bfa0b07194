"""Bounds on what a model may ask for, so that a damaged file is refused before it does harm."""

from dataclasses import dataclass


@dataclass(slots=True)
class Limits:
    """Assign to a field of `armjit.limits` to change it for the whole process."""

    tensor_bytes: int = 4 << 30
    arena_bytes: int = 16 << 30
    layers: int = 200_000
    nesting: int = 32
    loop_turns: int = 1_000_000
    plans: int = 32
    """How many sets of input shapes a model stays compiled for."""
    cache_bytes: int = 4 << 30
    """The size of the cache folder; 0 stops all writing to it."""


limits = Limits()
