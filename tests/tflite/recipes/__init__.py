"""Recipes for random models: each takes an empty Graph and a NumPy generator, and returns the Model."""

from tests.tflite.recipes import arithmetic, indexing, stateful, weighted
from tests.tflite.recipes.drawing import RECIPES

__all__ = ["RECIPES", "arithmetic", "indexing", "stateful", "weighted"]
