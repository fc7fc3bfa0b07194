"""An expansion gives what the layer's reference gives."""

import itertools
import os

import numpy as np
import pytest

from armjit.backends.cpu_acc import CpuAcc
from armjit.backends.cpu_acc.expansions import expansion, movement, statistics, windows
from armjit.graph import Network
from armjit.graph.evaluate import evaluate
from armjit.testing import LAYER_TYPES, compare_network, random_case

CASES = 300 if os.environ.get("ARMJIT_TEST_PROFILE") == "long" else 50
EXPANDED = sorted(movement.RULES | statistics.RULES | windows.RULES)


def expanded(original):
    """A copy of a network in which every layer that has an expansion is replaced by it."""
    network = original.copy()
    for layer in network.layers:
        if expand := expansion(layer):
            for old, new in zip(layer.outputs, expand(network, layer.inputs), strict=True):
                assert new.info == old.info
                network.replace(old, new)
    network.prune()
    network.validate()
    assert not any(map(expansion, network.layers))
    return network


@pytest.mark.parametrize("layer_type", [name for name in EXPANDED if name in LAYER_TYPES])
def test_expansions_agree_with_the_reference(layer_type):
    cases = (random_case(seed, layer_type, most_layers=1) for seed in range(CASES))
    if layer_type == "TransposeConvolution2d":  # only the narrow ones have an expansion
        cases = (random_case(seed, layer_type, most_layers=1) for seed in range(12 * CASES))
    taken = [case for case in cases if expansion(case.layers[0])]
    assert len(taken) >= 2
    for case in taken:
        rebuilt = expanded(case.network)
        assert compare_network(case.network, case.inputs, evaluate(rebuilt, case.inputs)) is None, case
        # CpuAcc answers for the layer, and then relies on having a kernel for each step.
        if CpuAcc().refusal(case.layers[0]) is None:
            assert not [reason for step in rebuilt.layers if (reason := CpuAcc().refusal(step))], case


@pytest.mark.parametrize("mode", ["Reflect", "Symmetric", "Edge", "Wrap"])
def test_padding_of_any_width(mode):
    for extent, before, after in itertools.product((1, 2, 4), (0, 1, 3, 4, 9), (0, 2, 7)):
        network, x = Network(), np.arange(extent)
        network.output(network.pad(network.input("x", x.shape, x.dtype), [(before, after)], mode=mode), "y")
        assert evaluate(expanded(network), [x])[0].tolist() == evaluate(network, [x])[0].tolist()


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_fill_and_fused(dtype):
    network = Network()
    x = network.input("x", (2, 3), dtype)
    for y in network.fused(x, network.fill((2, 1), 0.3, data_type=dtype), np.arange(3, dtype=dtype), 1.5):
        network.output(y, f"y{len(network.output_layers)}")
    rebuilt, inputs = expanded(network), [np.linspace(-3, 3, 6, dtype=dtype).reshape(2, 3)]
    assert not {"Fill", "Fused"} & {layer.type for layer in rebuilt.layers}
    for found, expected in zip(evaluate(rebuilt, inputs), evaluate(network, inputs), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


def test_the_weights_of_a_3d_convolution_stay_constant():
    network = Network()
    network.output(network.convolution3d(network.input("x", (1, 3, 3, 3, 2)), np.ones((2, 2, 2, 2, 4), "f")))
    (flat,) = (layer for layer in expanded(network).layers if layer.type == "Convolution2d")
    assert flat.inputs[1].value.shape == (4, 2, 2, 4)
