"""Recurrent layers agree with ONNX Runtime, and run as native loops at any length."""

import re

import numpy as np
import onnxruntime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper

import armjit
from armjit import Quantization
from armjit.graph.evaluate import evaluate
from armjit.layers.lstm import UnidirectionalSequenceLstm
from armjit.layers.recurrent import GruSequence, LstmSequence, RnnSequence
from properties.native import IS_LONG, assert_same, check_calls, checked, network_for, run_natively, variants
from tests.onnx.models import Case, run_peer
from tests.tflite.litert_process import litert_runs
from tests.tflite.oracle import assert_same_runs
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


MOST_KERNELS = 100
"""Of one layer in both directions. A loop that was unrolled would have some for each step."""


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize("seed", range(settings().max_examples // 25))
def test_a_cell_is_a_native_loop(name, seed):
    network, x, _ = random_cell(name, np.random.default_rng(seed))
    model = check_calls(network, [[x]], 1e-4)
    assert len(model.workloads[0].kernels) < MOST_KERNELS


@pytest.mark.parametrize(
    ("name", "direction"),
    variants(
        [("LSTM", "bidirectional"), ("GRU", "reverse")],
        *[("LSTM", "reverse"), ("GRU", "bidirectional"), ("RNN", "reverse"), ("RNN", "bidirectional")],
    ),
)
def test_one_loop_serves_every_length(name, direction):
    has_lengths = direction == "bidirectional"
    rng, sides, rows = np.random.default_rng(0), 1 + (direction == "bidirectional"), KINDS[name].gates * 9

    def feeds(steps, batch):
        lengths = {"n": rng.integers(0, steps + 1, batch, np.int32)} if has_lengths else {}
        return {"x": values(rng, (steps, batch, 5)), "h": values(rng, (sides, batch, 9))} | lengths

    shapes = {"w": (sides, rows, 5), "r": (sides, rows, 9), "b": (sides, 2 * rows)}
    lengths = "n" if has_lengths else '""'
    node = f'y, z = {name}<hidden_size=9, direction="{direction}">(x, w, r, b, {lengths}, h)'
    constants = {key: values(rng, shape) / 8 for key, shape in shapes.items()}
    data = Case(node, feeds(1, 1), constants, outputs="y z").data("symbolic")
    model, plans = checked(data), set()
    for size in [(0, 2), (3, 2), (1, 1), (3000, 3), (2, 0), (17, 9), (0, 1)]:
        given = feeds(*size)
        # ONNX Runtime aborts on some empty inputs.
        wanted = run_peer(data, given) if all(size) else evaluate(armjit.read(data), list(given.values()))
        assert_same(run_natively(model, given.values()), wanted, 1e-4)
        assert len(model.workloads[0].kernels) < MOST_KERNELS
        plans.update(model.workloads)
    assert len(plans) <= 2
    for given in (feeds(0, 2), feeds(2, 0)):
        check_calls(Case(node, given, constants, outputs="y z").data(), [list(given.values())])


@pytest.mark.parametrize(
    "name", [name for name in RECIPES if re.search("lstm|rnn" if IS_LONG else "^lstm-", name)]
)
@pytest.mark.parametrize("seed", range(settings().max_examples // 25))
def test_a_tflite_cell_is_a_native_loop(name, seed):
    """The second run starts from the state that the first has left."""
    written = RECIPES[name](new_graph(), np.random.default_rng([seed, *name.encode()]))
    reference, model = armjit.compile(written.bytes(), ["CpuRef"]), checked(written.bytes())
    runs = []
    for _ in range(2):
        results = run_natively(model, written.feed.values())
        assert_same(results, reference.run(written.feed).values(), 1e-4)
        runs.append(dict(zip([port.name for port in model.outputs], results, strict=True)))
    assert_same_runs(written, runs, litert_runs(written.bytes(), [written.feed] * 2, written.kernels))


@pytest.mark.parametrize("time_major", variants([False], True))
def test_an_integer_lstm_has_the_same_bits_at_every_length(time_major):
    rng, cells = np.random.default_rng(0), 9

    def integers(*shape, dtype=np.int8):
        return rng.integers(-127, 128, shape, dtype)

    def build(n, *inputs):
        weights = [n.constant(integers(4 * cells, width), Quantization(0.004)) for width in (5, cells)]
        operands = [*inputs, *weights, n.constant(integers(4 * cells, dtype=np.int32))]
        return n.add_layer(UnidirectionalSequenceLstm(time_major=time_major), operands).outputs

    def call(steps, batch):
        x = integers(steps, batch, 5) if time_major else integers(batch, steps, 5)
        return [x, integers(batch, cells), integers(batch, cells, dtype=np.int16)]

    calls = [call(*size) for size in [(3, 2), (1, 1), (300, 3), (0, 2), (2, 0), (17, 9)]]
    quantizations = Quantization(0.02, -3), Quantization(1 / 128, 2), Quantization(2.0**-11)
    model = check_calls(network_for(build, calls, quantizations), calls, plans=2)
    assert len(model.workloads[0].kernels) < MOST_KERNELS
