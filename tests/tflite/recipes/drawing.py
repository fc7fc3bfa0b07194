"""Random shapes, values and tensors, with the edge cases among them."""

from functools import partial

import numpy as np

RECIPES = {}

QUANTIZED = (np.int8, np.uint8, np.int16)
REAL = (np.float32, np.float32, *QUANTIZED)
NUMBERS = (*REAL, np.int32, np.int64)
RARE = (np.float16, np.float64, np.uint16, np.uint32, np.int64, np.int32, bool, *QUANTIZED)
TABLE_STEPS = 8
"""How far an int16 function may be from LiteRT's, which interpolates in a table."""
INT32_MIN, INT32_MAX = -(2**31), 2**31 - 1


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


def rarely(rng, one_in=8):
    return bool(rng.integers(one_in) == one_in - 1)


def between(rng, low, high, count=None):
    """Python ints, both ends included."""
    return np.asarray(rng.integers(low, high + 1, count)).tolist()


def extent(rng):
    """Mostly small. Some are empty, and some cross a vector's width."""
    return pick(rng, 0, 0, 8, 17) if rarely(rng, 12) else between(rng, 1, 5)


def shape(rng, least=0, most=5):
    return [extent(rng) for _ in range(between(rng, least, most))]


def axis_in(rng, rank):
    """An axis, counted from either end."""
    return between(rng, -rank, rank - 1) if rank else pick(rng, 0, -1)


def broadcasting_to(rng, dims):
    return [1 if rarely(rng, 3) else n for n in dims[between(rng, 0, len(dims)) if flip(rng) else 0 :]]


def data_type(rng, *usual):
    """Now and then another type than the usual ones, in case LiteRT takes it."""
    return pick(rng, *RARE) if rarely(rng) else pick(rng, *usual)


def values(rng, dims, dtype=np.float32):
    dtype = np.dtype(dtype)
    if dtype.kind in "fc":
        real = rng.normal(size=dims)
        return np.asarray(real + 1j * rng.normal(size=dims) if dtype.kind == "c" else real, dtype)
    low, high = (0, 1) if dtype.kind == "b" else _bounds(dtype)
    return np.asarray(rng.integers(low, high + 1, dims)).astype(dtype)


def _bounds(dtype):
    if dtype.itemsize > 2:
        return -9 * (dtype.kind == "i"), 9
    return np.iinfo(dtype).min + (dtype.kind == "i"), np.iinfo(dtype).max


def edgy_values(rng, dims, dtype=np.float32):
    """With zeros, ties and equal values among floats, and both ends of a narrow integer's range."""
    x = values(rng, dims, dtype)
    if x.dtype.kind == "f":
        return np.asarray(np.round(4 * x) / 2 if flip(rng) else 3 * x, dtype)
    if x.dtype.kind in "iu" and x.itemsize <= 2:
        ends = rng.choice([np.iinfo(dtype).min, np.iinfo(dtype).max], dims)
        return np.where(rng.random(dims) < 0.1, ends, x).astype(dtype)
    return x


def quantization(rng, dtype, reach=3.0):
    """One that spans about -reach..reach, for the narrow integers; else None."""
    dtype = np.dtype(dtype)
    if dtype.kind not in "iu" or dtype.itemsize > 2:
        return None
    middle = 2 ** (8 * dtype.itemsize - 1)
    offset = 0 if dtype.itemsize == 2 else pick(rng, -128, 127) if rarely(rng) else between(rng, -20, 20)
    return reach * rng.uniform(0.7, 1.4) / middle, offset + middle * (dtype.kind == "u")


def data(graph, rng, dims, dtype=np.float32):
    """An input with random values, quantized if its type is a narrow integer."""
    return graph.fed(values(rng, dims, dtype), quantization(rng, dtype))


def edgy_data(graph, rng, dims, dtype=np.float32):
    return graph.fed(edgy_values(rng, dims, dtype), quantization(rng, dtype))


def result(graph, rng, dtype, reach=3.0):
    return graph.tensor((), dtype, quantization(rng, dtype, reach))


def fed_array(graph, index):
    return graph.model.feed[graph[index].name]


def movable(graph, rng, dims, *dtypes):
    """An input for an operator that only moves elements, whose results must then be exact."""
    dtype = pick(rng, *dtypes) if dtypes else data_type(rng, *NUMBERS)
    graph.model.steps = graph.model.error = 0
    return graph.fed(edgy_values(rng, dims, dtype), None if rarely(rng) else quantization(rng, dtype))


def moved(graph, rng, index):
    """An output that should have an input's quantization. Some files give it another."""
    y = graph.like(index, ())
    if graph[index].quantization and rarely(rng, 3):
        graph[y].quantization = graph[result(graph, rng, fed_array(graph, index).dtype, 5)].quantization
    return y


def twin(graph, rng, index, dims=None):
    """A further input with the type of another, and as a rule its quantization."""
    first = fed_array(graph, index)
    other = edgy_data(graph, rng, first.shape if dims is None else dims, first.dtype)
    if not (graph[index].quantization and rarely(rng, 4)):
        graph[other].quantization = graph[index].quantization
    return other


def parameter(graph, rng, numbers, *dtypes):
    """Integers that steer an operator: a constant, or now and then an input."""
    array = np.array(numbers, pick(rng, np.int32, np.int32, *dtypes))
    return graph.fed(array) if rarely(rng, 4) else graph.constant(array)


def activation(rng):
    """A fused one. The last two of the schema, TANH and SIGN_BIT, are no clamps."""
    return pick(rng, 4, 5) if rarely(rng, 12) else pick(rng, 0, 0, 1, 2, 3)
