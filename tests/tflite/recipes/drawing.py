"""Random shapes, values and tensors."""

from functools import partial

import numpy as np

RECIPES = {}


def recipe(*variants):
    """Register a recipe: as it is, or once for each variant, which it gets as its last argument."""

    def register(function):
        for variant in variants:
            RECIPES[f"{function.__name__}-{variant}"] = partial(_with_variant, function, variant)
        if not variants:
            RECIPES[function.__name__] = function
        return function

    return register


def _with_variant(function, variant, graph, rng):
    return function(graph, rng, variant)


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def flip(rng):
    return pick(rng, False, True)


def between(rng, low, high, count=None):
    """Python ints, both ends included."""
    return np.asarray(rng.integers(low, high + 1, count)).tolist()


def shape(rng, least=1, most=4):
    return between(rng, 1, 5, between(rng, least, most))


def values(rng, dims, dtype=np.float32):
    dtype = np.dtype(dtype)
    if dtype.kind == "f":
        return np.asarray(rng.normal(size=dims), dtype)
    low, high = (0, 1) if dtype.kind == "b" else (-9, 9) if dtype.itemsize > 2 else _bounds(dtype)
    return np.asarray(rng.integers(low, high + 1, dims)).astype(dtype)


def _bounds(dtype):
    return np.iinfo(dtype).min + (dtype.kind == "i"), np.iinfo(dtype).max


def quantization(rng, dtype, reach=3.0):
    """One that spans about -reach..reach, for the narrow integers; else None."""
    dtype = np.dtype(dtype)
    if dtype.kind not in "iu" or dtype.itemsize > 2:
        return None
    zero = 0 if dtype.itemsize == 2 else between(rng, -20, 20) + 128 * (dtype.kind == "u")
    return reach * rng.uniform(0.7, 1.4) / 2 ** (8 * dtype.itemsize - 1), zero


def data(graph, rng, dims, dtype=np.float32):
    """An input with random values, quantized if its type is a narrow integer."""
    return graph.fed(values(rng, dims, dtype), quantization(rng, dtype))


def result(graph, rng, dtype, reach=3.0):
    return graph.tensor((), dtype, quantization(rng, dtype, reach))


def movable(graph, rng, dims):
    """An input of any of the types that operators move."""
    return data(graph, rng, dims, pick(rng, np.float32, np.int8, np.uint8, np.int32))


def twin(graph, rng, index, dims=None):
    """A further input with the type and quantization of another."""
    first = graph.model.feed[graph[index].name]
    other = graph.fed(values(rng, first.shape if dims is None else dims, first.dtype))
    graph[other].quantization = graph[index].quantization
    return other
