"""The table of recipes."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from armjit.graph import Layer, Tensor
from armjit.testing.sketch import Sketch

Build = Callable[[Sketch, Tensor], Layer]
"""Adds a random layer that reads the tensor. It makes any other operand itself."""


@dataclass(frozen=True)
class Recipe:
    build: Build
    kinds: str
    """The kinds of data that it takes, as `kind_of` spells them."""
    ranks: Collection[int]
    weight: int
    """How often it comes up in a graph, against the others."""


RECIPES: dict[str, Recipe] = {}
WITH_AXES = range(1, 6)


def recipe(
    layer_type: str, kinds: str = "fqib", ranks: Collection[int] = range(6), weight: int = 1
) -> Callable[[Build], Build]:
    def register(build: Build) -> Build:
        RECIPES[layer_type] = Recipe(build, kinds, ranks, weight)
        return build

    return register
