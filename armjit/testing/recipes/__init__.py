"""One small function for each layer type, which adds a random layer of that type to a sketch."""

from armjit.testing.recipes import blocks, elementwise, movement, recurrent, reductions, transformers, windows  # noqa: F401
from armjit.testing.recipes.table import RECIPES

__all__ = ["RECIPES"]
