"""Compute Library's passes that depend on a backend, and its utilities."""

import numpy as np
import pytest

from armjit.errors import InvalidArgumentError
from armjit.graph import Network
from armjit.optimizer import utilities
from armjit.optimizer.passes import Trace, default_passes
from armjit.tensors import Quantization, TensorInfo
from properties.pass_scenes.stage import Plain, Willing
from tests.passes.helpers import floats, kinds, reasons, rewritten


def marked(network, backend=Willing):
    """The layers by name after the backend passes, and the trace. Layers with a hint are on that backend."""
    for layer in network.layers:
        layer.backend = layer.hint or backend.id
    trace = Trace()
    default_passes().run("backend", network, [Willing(), Plain()], trace)
    return {layer.name: layer for layer in network.layers}, trace


def branches(quantization=None, hint=None):
    """A split of the channels, a convolution and a ReLu on each part, and a concat."""
    network, same = Network(), Quantization(0.1)
    parts = network.splitter(network.input("x", (1, 3, 3, 4), np.int8, same), 2, 3, name="split")
    weights = network.constant(np.ones((2, 1, 1, 2), np.int8), same)
    a = network.convolution2d(parts[0], weights, name="a", method="Winograd", backend=hint)
    b = network.convolution2d(parts[1], weights, name="b", method="Direct")
    results = [network.activation(a, "ReLu"), network.activation(b, "ReLu", quantization=quantization)]
    network.output(network.concat(results, 3, name="join"), "y")
    return network


def test_a_willing_backend_gets_every_mark():
    layers, _ = marked(network := branches())
    assert kinds(network) == ["Splitter", "Convolution2d", "Convolution2d", "Concat"]
    assert [layers[name].activation.function for name in "ab"] == ["ReLu", "ReLu"]
    assert [layers[name].operation.method for name in "ab"] == ["Default", "Direct"]
    assert layers["split"].sub_tensors and layers["join"].sub_tensors


def test_a_plain_backend_gets_none():
    marked(network := branches(), Plain)
    assert not any(
        each.activation or each.sub_tensors or each.in_place is not None for each in network.layers
    )


def test_another_quantization_stops_fusion_views_and_overwriting():
    layers, trace = marked(branches(Quantization(0.2)))
    assert layers["b"].activation is None and not layers["join"].sub_tensors
    for name in ("NodeFusion", "InPlaceOperation", "DepthConcatSubTensor"):
        assert "quantization" in reasons(trace, name)[0]


def test_another_backend_stops_fusion_and_views():
    layers, trace = marked(branches(hint="Plain"))
    assert layers["a"].activation is None and not layers["split"].sub_tensors
    assert reasons(trace, "SplitLayerSubTensor") == ["Convolution2d layer 'a' is on another backend"]


@pytest.mark.parametrize(("wanted", "expected"), [("", 0), ("a", 1), ("ab", None)])
def test_in_place_checks_the_readers_of_both_inputs(wanted, expected):
    network = Network()
    x = network.input("x", (3,))
    operands = {"a": network.activation(x, "Abs", name="first"), "b": network.activation(x, "TanH")}
    network.output(network.subtraction(*operands.values(), name="sub"), "y")
    for name in wanted:
        network.output(operands[name], name)
    layers, _ = marked(network)
    assert (layers["sub"].in_place, layers["first"].in_place) == (expected, None)


@pytest.mark.parametrize(("size", "multiplier", "expected"), [(1, 1, 0), (3, 1, None), (1, 2, None)])
def test_only_a_pointwise_depthwise_runs_in_place(size, multiplier, expected):
    network = Network()
    x, weights = network.activation(network.input("x", (1, 4, 4, 2))), floats(1, size, size, 2 * multiplier)
    network.output(network.depthwise_convolution2d(x, weights, padding="Same", name="depthwise"), "y")
    assert marked(network)[0]["depthwise"].in_place == expected


@pytest.mark.parametrize(
    ("backends", "hint", "names"),
    [
        ([Willing(), Plain()], None, ["conv_g0", "conv_g1"]),
        ([Plain(), Willing()], None, ["conv"]),
        ([Willing(), Plain()], "Plain", ["conv"]),
    ],
)
def test_groups_are_split_for_the_preferred_backend_only(backends, hint, names):
    network = Network()
    x = network.input("x", (1, 3, 3, 4))
    network.output(network.convolution2d(x, floats(6, 1, 1, 2), groups=2, name="conv", backend=hint))
    assert [
        layer.name for layer in rewritten(network, backends)[0].layers if layer.type == "Convolution2d"
    ] == names


def test_an_unavailable_backend_gives_way_to_the_default():
    network = branches()
    assert utilities.force_backend(network, "GpuAcc") == utilities.default_backend()
    assert utilities.force_backend(network, "CpuRef") == "CpuRef"
    assert {(layer.backend, layer.hint) for layer in network.layers} == {("CpuRef", "CpuRef")}


def test_dimensions_count_from_the_innermost_axis():
    assert [utilities.dimension_index("NCHW", letter) for letter in "WHCN"] == [0, 1, 2, 3]
    assert [utilities.dimension_index("NHWC", letter) for letter in "CWHN"] == [0, 1, 2, 3]
    assert [utilities.dimension_size(TensorInfo((5, None, 7)), "NHWC", n) for n in "NHWC"] == [1, 5, None, 7]
    for layout, dimension in (("Unknown", "N"), ("NHWC", "D"), ("NHWC", "HW")):
        with pytest.raises(InvalidArgumentError, match="choose from"):
            utilities.dimension_index(layout, dimension)


def test_consumers_come_with_their_input_index():
    network = Network()
    x = network.input("x", (3,))
    square = network.multiplication(x, x)
    total = network.addition(square, x)
    assert utilities.consumers(x.producer) == [
        (square.producer, 0),
        (square.producer, 1),
        (total.producer, 1),
    ]
