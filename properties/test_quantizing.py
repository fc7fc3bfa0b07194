"""Drawn float networks stay close to themselves in fewer bits, and keep their names and open extents."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import armjit
from armjit.graph.evaluate import evaluate
from armjit.layers.contraction import Contraction
from armjit.layers.low_bit import BlockFullyConnected
from armjit.quantizing.calibration import MeanInput

SEEDS = st.integers(0, 2**32 - 1)
COMPILING = settings(max_examples=settings().max_examples // 8)


def weights(rng, *shape):
    return rng.normal(0, np.prod(shape[1:]) ** -0.5, shape).astype(np.float32)


def mobile_network(rng):
    """Blocks of the usual kinds in a drawn order, for images of any batch."""
    net = armjit.Network()

    def convolved(x, size=1, depth=8):
        return net.convolution2d(x, weights(rng, 8, size, size, depth), weights(rng, 8) / 4, padding="Same")

    def depthwise(x):
        y = net.depthwise_convolution2d(x, weights(rng, 8, 3, 3, 1).transpose(3, 1, 2, 0), padding="Same")
        return net.activation(y, "HardSwish")

    def excited(x):
        gate = convolved(net.mean(x, axes=(1, 2), keep_dims=True))
        return net.multiplication(x, net.activation(gate, "Sigmoid"))

    def residual(x):
        return net.activation(net.addition(x, convolved(x, 3)), "ReLu")

    def joined(x):
        pooled = net.pooling2d(x, "Max", size=(3, 3), stride=(1, 1), padding="Same")
        return convolved(net.concat([convolved(x), pooled], axis=3), depth=16)

    x = convolved(net.input("x", (None, 4, 4, 3)), 3, depth=3)
    for block in rng.permutation([depthwise, excited, residual, joined])[:3]:
        x = block(x)
    net.output(net.fully_connected(x, weights(rng, 24, 128), transpose_weights=True, name="head"), "y")
    return net


def images(rng, batch):
    return rng.uniform(-1, 1, (batch, 4, 4, 3)).astype(np.float32)


def relative_error(got, want):
    return np.linalg.norm(got - want) / np.linalg.norm(want)


@COMPILING
@given(SEEDS, st.sampled_from(["least-error", "min-max"]), st.booleans())
def test_int8_networks_stay_close(seed, ranges, bias_correction):
    rng = np.random.default_rng(seed)
    network = mobile_network(rng)
    # Other images may go beyond a range and be clipped, and that error has no bound.
    batches = [images(rng, 32) for _ in range(3)]
    samples = ({"x": batch} for batch in batches)
    small = armjit.quantize(network, samples, ranges=ranges, bias_correction=bias_correction)
    products = [layer for layer in small.layers if isinstance(layer.operation, Contraction)]
    assert {x.info.dtype for layer in products for x in layer.inputs[:2]} == {np.dtype(np.int8)}
    assert "head" in [layer.name for layer in products]

    x, model = batches[0][:5], armjit.compile(pickle.loads(pickle.dumps(small)), ["CpuAcc"])
    assert 0 < relative_error(model.run({"x": x})["y"], evaluate(network, [x])[0]) < 0.05


@given(SEEDS, st.sampled_from([(8, 0.02), (4, 0.13)]))
def test_small_weights_stay_close(seed, choice):
    (bits, bound), rng = choice, np.random.default_rng(seed)
    network, x = mobile_network(rng), images(rng, 5)
    small = armjit.quantize(network, weights=bits)
    (head,) = [layer for layer in small.layers if layer.name == "head"]
    assert head.operation == BlockFullyConnected(bits)
    assert 0 < relative_error(evaluate(small, [x])[0], evaluate(network, [x])[0]) < bound


@pytest.mark.parametrize("kind", ["convolution2d", "depthwise_convolution2d", "transpose_convolution2d"])
@given(SEEDS, st.sampled_from(["NHWC", "NCHW"]), st.integers(1, 2), st.sampled_from(["Same", "Valid"]))
def test_the_mean_input_gives_the_mean_output(kind, seed, layout, stride, padding):
    """Bias correction rests on this, for images of several sizes."""
    rng, net = np.random.default_rng(seed), armjit.Network()
    order = ["NHWC".index(axis) for axis in layout]
    w = (
        weights(rng, 1, 3, 2, 8)
        if kind.startswith("depthwise")
        else weights(rng, 6, 3, 2, 4).transpose(order)
    )
    x = net.input("x", [(None, None, None, 4)[axis] for axis in order])
    layer = getattr(net, kind)(x, w, stride=(stride, 1), padding=padding, layout=layout).producer
    mean, rows = MeanInput(layer), []
    for _ in range(2):
        image = rng.random((2, *rng.integers(3, 7, 2), 4), np.float32).transpose(order)
        mean.add(image)
        y = np.moveaxis(layer.compute([image, w])[0], layout.index("C"), -1)
        rows.append(y.reshape(-1, y.shape[-1]))
    np.testing.assert_allclose(mean.response(w), np.concatenate(rows).mean(0), atol=1e-5)
