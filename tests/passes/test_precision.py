"""The passes that change a network's types."""

import numpy as np
import pytest

from armjit.graph import Network
from armjit.graph.evaluate import evaluate
from armjit.optimizer.passes import default_passes
from armjit.tensors import DataType, Quantization
from armjit.testing import random_case
from tests.passes.helpers import floats, kinds, reasons, rewritten


def classifier():
    network = Network()
    y = network.convolution2d(network.input("x", (None, 4, 4, 2)), floats(3, 3, 3, 2))
    y = network.activation(y, "TanH", name="tanh")
    y = network.batch_normalization(y, *[np.ones(3, np.float32)] * 4)
    network.output(network.softmax(network.fully_connected(y, floats(12, 5), floats(5))), "y")
    return network


def test_float16_converts_only_at_the_ends():
    network, x = classifier(), floats(2, 4, 4, 2)
    narrow, _ = rewritten(network, float16=True)
    assert kinds(narrow) == ["ConvertFp32ToFp16", *kinds(network), "ConvertFp16ToFp32"]
    (result,), (expected,) = evaluate(narrow, [x]), evaluate(network, [x])
    assert result.dtype == np.float32
    assert 0 < np.abs(result - expected).max() < 5e-3
    assert rewritten(narrow, float16=True)[1].fired == []


def test_float16_spares_shapes_and_huge_constants():
    network = Network()
    x = network.input("x", (None,))
    extent = network.multiplication(network.cast(network.shape(x), data_type=np.float32), 3.0)
    network.output(
        network.broadcast_to(network.mean(x), target=network.cast(extent, data_type=np.int32)), "wide"
    )
    network.output(network.multiplication(x, -3e38), "mask")
    wide, mask = evaluate(rewritten(network, float16=True)[0], [np.zeros(2049, np.float32)])
    assert wide.shape == (6147,)
    assert not mask.any()


def test_constants_follow_conversions_that_assignment_adds():
    network = Network()
    weights = network.convert_fp16_to_fp32(network.constant(floats(3).astype(np.float16)))
    network.output(network.addition(network.input("x", (3,)), weights))
    default_passes().run("backend", network)
    assert kinds(network) == ["Addition"]


def test_synthetic_uint8_has_compute_librarys_quantizations():
    network, _ = rewritten(classifier(), synthetic_uint8=True)
    layers = {layer.type: layer for layer in network.layers}
    assert kinds(network) == ["Convolution2d", "Activation", "FullyConnected", "Softmax"]
    assert [layers[kind].outputs[0].info.quantization for kind in ("Input", "Activation", "Softmax")] == [
        Quantization(0.125, 10),
        Quantization(1 / 128, 128),
        Quantization(1 / 256, 0),
    ]
    assert layers["Convolution2d"].inputs[2].info.data_type is DataType.Signed32
    assert all(layer.outputs[0].consumers for layer in network.layers if layer.outputs)
    assert evaluate(network, [np.ones((2, 4, 4, 2), np.uint8)])[0].dtype == np.uint8


def test_synthetic_uint8_converts_constants_and_leaves_other_types_alone():
    network = Network()
    x, ids = network.input("x", (2, 3)), network.input("ids", (2, 3), np.int32)
    y = network.activation(network.addition(x, np.float32([-1, 0, 2])), "Sigmoid")
    network.output(network.batch_mat_mul(y, network.input("matrix", (3, 4))), "product")
    network.output(network.fully_connected(y, network.input("weights", None)), "open")
    network.output(network.fully_connected(ids, np.ones((3, 2), np.int32), np.int32([5, 6])), "counts")
    network, trace = rewritten(network, synthetic_uint8=True)
    product, open_ended, counts = (end.inputs[0].producer for end in network.output_layers)
    sigmoid = product.inputs[0]
    term = sigmoid.producer.inputs[0].producer.inputs[1].value
    assert (term.dtype, term.tolist(), term.flags.writeable) == (np.uint8, [2, 10, 26], False)
    assert sigmoid.info.quantization == Quantization(1 / 256, 0)
    assert (len(product.inputs), len(open_ended.inputs), counts.inputs[2].value.tolist()) == (2, 2, [5, 6])
    assert [step.rewrite for step in trace.fired] == ["SyntheticDataType"]
    assert rewritten(network, synthetic_uint8=True)[1].steps == []


def test_synthetic_uint8_spares_shapes():
    network = Network()
    target = network.cast(network.activation(network.input("extent", (1,)), "Abs"), data_type=np.int32)
    network.output(network.broadcast_to(network.input("x", ()), target=target))
    (y,) = evaluate(rewritten(network, synthetic_uint8=True)[0], [np.float32([300]), np.uint8(7)])
    assert (y.shape, y.dtype) == ((300,), np.uint8)


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda network, x: network.normalization(x, 3), "it has no synthetic form"),
        (
            lambda network, x: network.addition(x, network.variable("state", floats(3))),
            "it has no synthetic form",
        ),
        (lambda network, x: network.fake_quantization(x), "it has no uint8 form"),
    ],
)
def test_synthetic_uint8_skips_a_network_with_a_layer_that_it_cannot_convert(build, reason):
    network = Network()
    network.output(build(network, network.input("x", (1, 2, 2, 3))))
    network, trace = rewritten(network, synthetic_uint8=True)
    assert network.input_layers[0].outputs[0].info.data_type is DataType.Float32
    assert [found.partition(" (")[0] for found in reasons(trace, "SyntheticDataType")] == [reason]


@pytest.mark.parametrize("option", ["float16", "synthetic_uint8"])
def test_any_float_network_stays_valid_and_keeps_its_shapes(option):
    for seed in range(60):
        case = random_case(seed, data_types="Float32")
        network, _ = rewritten(case.network, **{option: True})
        shapes = [[end.inputs[0].shape for end in each.output_layers] for each in (network, case.network)]
        assert shapes[0] == shapes[1], seed
