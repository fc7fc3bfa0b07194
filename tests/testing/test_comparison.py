import numpy as np
import pytest

from armjit.graph import Network
from armjit.graph.evaluate import evaluate
from armjit.tensors import Quantization
from armjit.testing import compare_layer, compare_network, random_case


def convolution(channels=32):
    random = np.random.default_rng(0)
    x, weights = (
        random.standard_normal(shape, np.float32) for shape in [(1, 20, 20, channels), (8, 3, 3, channels)]
    )
    network = Network()
    return network.convolution2d(network.input("x", x.shape), weights, name="y").producer, x, weights


@pytest.mark.parametrize("winograd", [False, True])
def test_one_missing_term_shows(winograd):
    layer, x, weights = convolution()
    assert compare_layer(layer, [x, weights], layer.compute([x, weights]), winograd) is None
    short = x.copy()
    short[0, 0, 0, 5] = 0
    difference = compare_layer(layer, [x, weights], layer.compute([short, weights]), winograd)
    assert "all in [0:1, 0:1, 0:1, " in str(difference)


def test_half_precision_does_not_pass_for_single():
    layer, x, weights = convolution(4)
    assert compare_layer(
        layer, [x, weights], layer.compute([x.astype(np.float16).astype(np.float32), weights])
    )


def test_a_nan_may_spread_only_within_a_winograd_tile():
    layer, x, weights = convolution(2)
    x[0, 0, 0, 0] = np.nan
    (y,) = layer.compute([x, weights])
    assert compare_layer(layer, [x, weights], [np.nan_to_num(y)], winograd=False)
    y[0, :4, :4] = np.nan
    assert compare_layer(layer, [x, weights], [y]) is None
    assert compare_layer(layer, [x, weights], [y], winograd=False)
    y[0, 12, 12] = np.nan
    assert compare_layer(layer, [x, weights], [y])


def test_a_quantized_graph_is_held_to_the_bit():
    case = random_case(3, ["Convolution2d", "Activation", "Addition"], "QAsymmS8", most_layers=5)
    results = [np.array(y) for y in evaluate(case.network, case.inputs)]
    assert compare_network(case.network, case.inputs, results) is None
    results[-1].flat[-1] ^= 1
    assert "wrong in 1 of" in str(compare_network(case.network, case.inputs, results))


def test_a_tie_after_inexact_floats_may_fall_either_way_but_nothing_else():
    network = Network()
    total = network.reduce(network.input("x", (2, 2)), (1,))
    network.output(network.quantize(total, quantization=Quantization(1.0)))
    x = np.array([[0.25, 0.25], [0.25, 0.125]], np.float32)
    verdicts = {
        y: compare_network(network, [x], [np.int8(y)]) is None for y in [(0, 0), (1, 0), (0, 1), (3, 0)]
    }
    assert verdicts == {(0, 0): True, (1, 0): True, (0, 1): False, (3, 0): False}


def test_denormals_may_be_flushed():
    network = Network()
    layer = network.activation(network.input("x", (2,)), "Sqrt").producer
    x = np.array([1e-40, 1e-30], np.float32)
    assert compare_layer(layer, [x], [np.float32([0, 1e-15])]) is None
    assert compare_layer(layer, [x], [np.float32([0, 0])])
