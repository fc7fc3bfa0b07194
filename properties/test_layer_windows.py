"""The references of windowed layers agree with loops that visit one element at a time."""

import itertools
import math

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from armjit.graph import Network
from armjit.graph.evaluate import evaluate

seeds = st.integers(0, 999)


def result(method, x, *arguments, **parameters):
    network = Network()
    network.output(getattr(network, method)(network.input("x", x.shape, x.dtype), *arguments, **parameters))
    return evaluate(network, [x])[0]


class Geometry:
    def __init__(self, random, axes):
        self.kernel, self.stride, self.dilation = random.integers(1, 4, (3, axes))
        self.padding = random.integers(0, 4, (axes, 2))
        self.span = (self.kernel - 1) * self.dilation + 1
        self.sizes = np.maximum(self.span - self.padding.sum(1), 1) + random.integers(0, 3, axes)
        self.counts = (self.sizes + self.padding.sum(1) - self.span) // self.stride + 1
        self.steps = {"stride": self.stride, "dilation": self.dilation, "padding": self.padding}

    def inside(self, window):
        """Each position of a window that lies in the image, and the pixel there."""
        for tap in np.ndindex(*self.kernel):
            pixel = np.array(window) * self.stride + np.array(tap) * self.dilation - self.padding[:, 0]
            if ((pixel >= 0) & (pixel < self.sizes)).all():
                yield tap, tuple(pixel)


@given(seeds, st.sampled_from([2, 3]), st.integers(1, 2))
def test_convolution(seed, axes, groups):
    random = np.random.default_rng(seed)
    g = Geometry(random, axes)
    x, weights = random.normal(size=(1, *g.sizes, 2 * groups)), random.normal(size=(4, *g.kernel, 2))
    bias = random.normal(size=4)
    expected = np.zeros((1, *g.counts, 4)) + bias
    for window in np.ndindex(*g.counts):
        for (tap, pixel), out in itertools.product(g.inside(window), range(4)):
            first = out // (4 // groups) * 2
            expected[0, *window, out] += x[0, *pixel, first : first + 2] @ weights[out, *tap]
    weights = weights if axes == 2 else np.moveaxis(weights, 0, -1)
    found = result(f"convolution{axes}d", x, weights, bias, groups=groups, **g.steps)
    np.testing.assert_allclose(found, expected, atol=1e-12)


@given(seeds, st.integers(1, 3))
def test_depthwise_convolution(seed, multiplier):
    random = np.random.default_rng(seed)
    g = Geometry(random, 2)
    x, weights = random.normal(size=(2, *g.sizes, 3)), random.normal(size=(1, *g.kernel, 3 * multiplier))
    expected = np.zeros((2, *g.counts, 3 * multiplier))
    for window in np.ndindex(*g.counts):
        for (tap, pixel), out in itertools.product(g.inside(window), range(3 * multiplier)):
            expected[:, *window, out] += x[:, *pixel, out // multiplier] * weights[0, *tap, out]
    np.testing.assert_allclose(result("depthwise_convolution2d", x, weights, **g.steps), expected, atol=1e-12)


@given(seeds)
def test_transposed_convolution(seed):
    random = np.random.default_rng(seed)
    g = Geometry(random, 2)
    x, weights = random.normal(size=(1, *g.counts, 2)), random.normal(size=(3, *g.kernel, 2))
    expected = np.zeros((1, *g.sizes, 3))
    for window in np.ndindex(*g.counts):
        for tap, pixel in g.inside(window):
            expected[0, *pixel] += weights[:, *tap] @ x[0, *window]
    extra = (g.sizes + g.padding.sum(1) - g.span) % g.stride
    found = result("transpose_convolution2d", x, weights, output_padding=extra, **g.steps)
    np.testing.assert_allclose(found, expected, atol=1e-12)


@settings(max_examples=50)
@given(seeds, st.sampled_from([2, 3]), st.sampled_from(["Max", "Average", "L2"]), st.booleans())
def test_pooling(seed, axes, function, count_padding):
    random = np.random.default_rng(seed)
    g = Geometry(random, axes)
    x, expected = random.normal(size=(1, *g.sizes, 1)), np.zeros((1, *g.counts, 1))
    for window in np.ndindex(*g.counts):
        seen = [x[0, *pixel, 0] for _, pixel in g.inside(window)]
        divisor = math.prod(g.kernel) if count_padding else max(len(seen), 1)
        expected[0, *window] = {
            "Max": max(seen, default=-math.inf),
            "Average": sum(seen) / divisor,
            "L2": math.sqrt(sum(value**2 for value in seen) / divisor),
        }[function]
    found = result(f"pooling{axes}d", x, function, g.kernel, count_padding=count_padding, **g.steps)
    np.testing.assert_allclose(found, expected, atol=1e-12)


@given(seeds, st.integers(1, 9), st.sampled_from(["Across", "Within"]), st.booleans(), st.booleans())
def test_normalization(seed, size, channel_type, contrast, exact_size):
    x = np.random.default_rng(seed).normal(size=(2, 3, 4, 5))
    expected, before = np.empty_like(x), (size - 1) // 2 if exact_size else size // 2
    for place in np.ndindex(x.shape):
        axes = (3,) if channel_type == "Across" else (1, 2)
        seen = x[
            *(slice(max(i - before, 0), i + size // 2 + 1) if a in axes else i for a, i in enumerate(place))
        ]
        expected[place] = x[place] / (2 + 0.3 * ((seen - contrast * seen.mean()) ** 2).sum()) ** 0.75
    method = "LocalContrast" if contrast else "LocalBrightness"
    found = result("normalization", x, size, 0.3, 0.75, 2, channel_type, method, exact_size=exact_size)
    np.testing.assert_allclose(found, expected, atol=1e-12)


@given(seeds, st.integers(1, 3))
def test_space_to_batch_and_back(seed, axes):
    random = np.random.default_rng(seed)
    block, sizes, before = random.integers(1, 4, (3, axes))
    padding = np.stack([before, -(sizes + before) % block], 1)
    x = random.normal(size=(2, *sizes, 2))
    expected = np.zeros((2 * block.prod(), *((sizes + padding.sum(1)) // block), 2))
    for batch, *pixel in np.ndindex(x.shape[:-1]):
        place, offset = np.divmod(pixel + before, block)
        expected[np.ravel_multi_index(offset, block) * 2 + batch, *place] = x[batch, *pixel]
    np.testing.assert_array_equal(result("space_to_batch_nd", x, block, padding), expected)
    np.testing.assert_array_equal(result("batch_to_space_nd", expected, block, padding), x)
