"""What the scenes of the attention rewrites do not show: reasons, unknown extents and shared weights."""

import numpy as np
import pytest

import armjit
from armjit.graph.evaluate import evaluate
from tests.backends.toys import sample


def spelled_out(between, shape=(2, 3, 5, 4), dtype=np.float32):
    network = armjit.Network()
    x = network.input("x", shape, dtype)
    weights = network.softmax(between(network, network.batch_mat_mul(x, x, transpose_y=True)))
    network.output(network.batch_mat_mul(weights, x), "y")
    return network, weights


def reasons(network):
    trace = armjit.optimize(network, ["CpuRef"]).trace
    return " ".join(step.reason for step in trace.declined if step.rewrite == "RecognizeAttention")


def test_the_trace_says_why_an_attention_stays_spelled_out():
    network, weights = spelled_out(lambda n, x: x)
    network.output(weights, "weights")
    assert "Output layer 'weights' also reads Softmax" in reasons(network)
    assert "does more to the scores" in reasons(spelled_out(lambda n, x: n.activation(x, "ReLu"))[0])
    assert "do not come from a matrix product" in reasons(spelled_out(lambda n, x: n.cum_sum(x, 3))[0])


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_a_causal_mask_of_the_lowest_float_and_then_a_bias(dtype):
    def masked(n, x):
        return n.addition(n.select(np.tri(5, dtype=bool), x, np.finfo(dtype).min), sample((5,)).astype(dtype))

    (network, _), x = spelled_out(masked, (None, 3, 5, 4), dtype), sample((2, 3, 5, 4)).astype(dtype)
    model = armjit.compile(network, ["CpuRef"])
    np.testing.assert_allclose(model(x), evaluate(network, [x])[0], atol=16 * np.finfo(dtype).eps)
    assert [entry.type for entry in model.placement] == ["Attention"]


def test_layers_that_share_their_projections_share_the_joined_one():
    network = armjit.Network()
    x, weights = network.input("x", (1, 2, 5, 4)), [network.constant(sample((4, 4)) + i) for i in range(3)]
    for _ in range(3):
        x = network.attention(*(network.fully_connected(x, each, keep_dims=True) for each in weights))
    network.output(x)
    layers = armjit.optimize(network, ["CpuRef"]).layers
    joined = [layer.inputs[1] for layer in layers if layer.type == "FullyConnected"]
    assert (len(joined), len(set(joined)), joined[0].shape) == (3, 1, (4, 12))
