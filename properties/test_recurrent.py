"""Recurrent layers agree with ONNX Runtime, and their decompositions with their references."""

from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper

import armjit
from armjit.backends.cpu_acc.decompose.parts import Parts
from armjit.backends.cpu_acc.registry import decomposition_of
from armjit.graph.evaluate import evaluate, evaluate_all
from armjit.graph.specialize import specialize
from armjit.layers.recurrent import GruSequence, LstmSequence, Recurrent, RnnSequence
from tests.tflite.recipes import RECIPES
from tests.tflite.recipes.drawing import between, flip, pick, values
from tests.tflite.writer import new_graph

seeds = st.integers(0, 2**32 - 1)
KINDS = {"RNN": RnnSequence, "GRU": GruSequence, "LSTM": LstmSequence}
ACTIVATIONS = {"Tanh": "TanH", "Sigmoid": "Sigmoid", "Relu": "ReLu"}


def random_cell(name, rng):
    """A network of one layer, its input, and the same as an ONNX model."""
    kind, direction = KINDS[name], pick(rng, "Forward", "Reverse", "Bidirectional")
    (steps, batch, depth, hidden), sides = between(rng, 1, 4, 4), 1 + (direction == "Bidirectional")
    rows, state = kind.gates * hidden, (sides, batch, hidden)
    shapes = {
        "bias": (sides, 2 * rows),
        "initial_h": state,
        "initial_c": state,
        "peepholes": (sides, 3 * hidden),
    }
    arrays = {"weights": values(rng, (sides, rows, depth)), "recurrent": values(rng, (sides, rows, hidden))}
    for key in filter(lambda _: flip(rng), kind.optional):
        arrays[key] = (
            rng.integers(1, steps + 1, batch, np.int32) if key == "lengths" else values(rng, shapes[key])
        )
    shared = {"clip": 1.5} if flip(rng) else {}
    if flag := {"GRU": "linear_before_reset", "LSTM": "input_forget"}.get(name):
        shared[flag] = flip(rng)
    functions = [pick(rng, *ACTIVATIONS) for _ in range(sides * len(kind.usual_activations))]

    network, x = armjit.Network(), values(rng, (steps, batch, depth))
    activations = tuple((ACTIVATIONS[function], None, None) for function in functions)
    operation = kind(tuple(arrays)[2:], direction, activations, **shared)
    layer = network.add_layer(
        operation, [network.input("x", x.shape), *map(network.constant, arrays.values())]
    )
    outputs = [network.output(tensor, f"y{i}").name for i, tensor in enumerate(layer.outputs)]

    inputs = ["x", "weights", "recurrent", *(key if key in arrays else "" for key in kind.optional)]
    attributes = {"direction": direction.lower(), "activations": functions, "hidden_size": hidden, **shared}
    ends = [helper.make_tensor_value_info(key, TensorProto.FLOAT, None) for key in ("x", *outputs)]
    constants = [numpy_helper.from_array(array, key) for key, array in arrays.items()]
    graph = helper.make_graph(
        [helper.make_node(name, inputs, outputs, **attributes)], "cell", ends[:1], ends[1:], constants
    )
    return network, x, helper.make_model(graph, opset_imports=[helper.make_opsetid("", 14)], ir_version=8)


@pytest.mark.parametrize("name", KINDS)
@given(seed=seeds)
def test_a_cell_gives_onnx_runtime_s_results(name, seed):
    network, x, model = random_cell(name, np.random.default_rng(seed))
    wanted = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})
    for got, want in zip(evaluate(network, [x]), wanted, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-3, atol=1e-4, strict=True)


def assert_decompositions_give_the_same_bits(network, inputs):
    known = evaluate_all(network, inputs)
    (layer,) = [layer for layer in network.layers if isinstance(layer.operation, Recurrent)]
    if (decomposition := decomposition_of(layer)) is None:
        assert layer.inputs[0].info.quantization and "norm_weights" in layer.operation.given
        return
    unrolled, fed = armjit.Network(), [tensor for tensor in layer.inputs if tensor.value is None]
    twins = [
        unrolled.input("", t.info) if t in fed else unrolled.constant(t.value, t.info.quantization)
        for t in layer.inputs
    ]
    for tensor in Parts(unrolled, replace(layer, inputs=twins)).rebuild(decomposition):
        unrolled.output(tensor, "")
    for got, tensor in zip(evaluate(unrolled, [known[t] for t in fed]), layer.outputs, strict=True):
        np.testing.assert_array_equal(got, known[tensor], strict=True)
    for step in unrolled.layers:
        assert not isinstance(step.operation, Recurrent)
        assert step.type != "FullyConnected" or step.inputs[1].value is not None, "weights stay constants"


@given(name=st.sampled_from(list(KINDS)), seed=seeds)
def test_an_unrolled_cell_is_its_reference(name, seed):
    network, x, _ = random_cell(name, np.random.default_rng(seed))
    assert_decompositions_give_the_same_bits(network, [x])


@given(name=st.sampled_from([name for name in RECIPES if name.startswith("lstm")]), seed=seeds)
def test_an_unrolled_lstm_is_its_reference(name, seed):
    model = RECIPES[name](new_graph(), np.random.default_rng(seed))
    assert_decompositions_give_the_same_bits(
        specialize(armjit.read(model.bytes()), {}), list(model.feed.values())
    )
