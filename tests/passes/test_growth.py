"""The passes' work grows in line with a wide graph. It is counted in calls, which no load disturbs."""

import sys

import numpy as np
import pytest

from armjit.graph import Network
from armjit.optimizer.passes import default_passes
from armjit.tensors import Quantization
from tests.passes.helpers import floats, kinds, rewritten

TENTHS = Quantization(0.1)


def quantized_parts(network, width):
    x = network.dequantize(network.input("x", (width, 2), np.int8, TENTHS))
    parts = network.splitter(network.elementwise_unary(x, "Sin"), width)
    return [network.quantize(part, quantization=TENTHS) for part in parts]


def quantized_join(network, width):
    parts = network.splitter(network.dequantize(network.input("x", (width, 2), np.int8, TENTHS)), width)
    return [network.quantize(network.concat([network.activation(x) for x in parts]), quantization=TENTHS)]


def convolutions_of_one_join(network, width):
    parts = network.splitter(network.input("x", (1, 2, 2, width)), width, 3)
    joined, weights = network.concat(parts, 3), network.constant(floats(1, 1, 1, width))
    return [network.convolution2d(joined, weights, np.float32([i])) for i in range(width)]


def transposed_branches(network, width):
    x = network.input("x", (2, 3))
    return [network.transpose(network.activation(network.transpose(x), "Elu", i)) for i in range(width)]


def network_of(build, width):
    network = Network()
    for i, tensor in enumerate(build(network, width)):
        network.output(tensor, f"y{i}")
    return network


def calls_to_rewrite(network):
    manager, calls = default_passes(), 0

    def count(frame, event, argument):
        nonlocal calls
        calls += 1

    sys.setprofile(count)
    try:
        manager.run("ir", network)
    finally:
        sys.setprofile(None)
    return calls


@pytest.mark.parametrize(
    "build", [quantized_parts, quantized_join, convolutions_of_one_join, transposed_branches]
)
def test_twice_the_width_takes_twice_the_work(build):
    narrow, wide = (calls_to_rewrite(network_of(build, width)) for width in (80, 160))
    assert wide < 2.2 * narrow


@pytest.mark.parametrize(("width", "left"), [(64, 0), (65, 65)])
def test_quantize_layers_rise_above_a_splitter_of_up_to_64_parts(width, left):
    assert kinds(rewritten(network_of(quantized_parts, width))[0]).count("Quantize") == left
