"""Recipes for random models: each takes an empty Graph and a NumPy generator, and returns the Model.

They draw edge values, so LiteRT refuses some of their models.
"""

from contextlib import suppress

import numpy as np

import armjit
from tests.tflite.recipes import arithmetic, indexing, moving, reducing, stateful, transformers, weighted
from tests.tflite.recipes.drawing import RECIPES
from tests.tflite.writer import new_graph

__all__ = [
    "RECIPES",
    "arithmetic",
    "indexing",
    "moving",
    "readable_model",
    "reducing",
    "stateful",
    "transformers",
    "weighted",
]


def readable_model(name):
    """The first of a recipe's models that armjit reads."""
    for seed in range(50):
        model = RECIPES[name](new_graph(), np.random.default_rng(seed))
        with suppress(armjit.ArmjitError):
            armjit.read(model.bytes())
            return model
    raise AssertionError(f"armjit reads no model of the recipe {name}")
