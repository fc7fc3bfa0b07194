"""The pass manager, the driver's guards and the trace."""

from pathlib import Path

import numpy as np
import pytest

from armjit.errors import InvalidArgumentError, OptimizationError, UnknownNameError
from armjit.graph import Network
from armjit.graph.evaluate import evaluate
from armjit.layers.activation import Activation
from armjit.layers.reshaping import Reshape
from armjit.optimizer.passes import PassManager, Trace, default_passes
from armjit.optimizer.passes.driver import graph_pass, rewrite
from tests.passes.helpers import floats, kinds, reasons, rewritten


def scaled_convolution(convolution_hint=None, scale_hint=None):
    network = Network()
    x = network.input("x", (1, 4, 4, 2))
    y = network.convolution2d(x, floats(3, 1, 1, 2), name="conv", backend=convolution_hint)
    z = network.multiplication(y, floats(3), name="scale", backend=scale_hint)
    network.output(network.addition(z, floats(3) + 1, name="shift"), "out")
    return network, y


def run_alone(step, network, enabled=True):
    manager, trace = PassManager(), Trace()
    manager.append(step, enabled)
    manager.run("ir", network, trace=trace)
    return trace


def lone_activation():
    network = Network()
    network.output(network.activation(network.input("x", (2, 3)), "ReLu", name="relu"))
    return network


def test_a_folded_layer_keeps_its_name_and_gives_the_last_tensor():
    network, _ = rewritten(scaled_convolution()[0])
    result = network.output_layers[0].inputs[0]
    assert (kinds(network), result.producer.name, result.name) == (["Convolution2d"], "conv", "shift")


def test_another_reader_makes_a_fold_decline_by_name():
    network, y = scaled_convolution()
    network.output(y, "raw")
    network, trace = rewritten(network)
    assert kinds(network) == ["Convolution2d", "Multiplication", "Addition"]
    assert reasons(trace, "FoldArithmeticIntoWeights") == [
        "Output layer 'raw' also reads Convolution2d layer 'conv'"
    ]


def test_a_fold_goes_ahead_once_the_other_reader_is_gone():
    network, y = scaled_convolution()
    network.output(network.multiplication(y, y.consumers[0].inputs[1]), "again")
    assert kinds(rewritten(network)[0]) == ["Convolution2d", "Addition"]


def test_hints_survive_and_different_ones_keep_layers_apart():
    network, _ = rewritten(scaled_convolution("A")[0])
    assert network.output_layers[0].inputs[0].producer.hint == "A"
    network, trace = rewritten(scaled_convolution("A", "B")[0])
    assert "another backend" in reasons(trace, "FoldArithmeticIntoWeights")[0]


def test_snapshots_step_through_graphs_that_all_give_the_result():
    (network, _), trace, x = scaled_convolution(), Trace(snapshots=True), floats(1, 4, 4, 2)
    default_passes().run("ir", network, trace=trace)
    graphs = [trace.start, *(step.graph for step in trace.fired)]
    assert [len(kinds(graph)) for graph in graphs] == [3, 2, 1]
    for graph in graphs[1:]:
        np.testing.assert_allclose(evaluate(graph, [x])[0], evaluate(trace.start, [x])[0], atol=1e-6)
    assert str(trace).splitlines()[0] == "FoldArithmeticIntoWeights rewrote Multiplication layer 'scale'"


def test_no_graph_is_copied_unless_asked():
    _, trace = rewritten(scaled_convolution()[0])
    assert trace.start is None
    assert [step.graph for step in trace.fired] == [None, None]


def test_bad_names_and_stages_are_refused():
    with pytest.raises(UnknownNameError, match=r"'Fold'.*ConstantFolding"):
        default_passes(["Fold"])
    with pytest.raises(InvalidArgumentError, match="ir, backend"):
        default_passes().run("late", Network())
    with pytest.raises(InvalidArgumentError, match="already"):
        default_passes().append(graph_pass("NodeFusion")(lambda network, context: None))


@pytest.mark.parametrize("enabled", [False, True])
def test_a_conditional_pass_runs_only_when_enabled(enabled):
    seen = []
    run_alone(graph_pass("Look")(lambda network, context: seen.append(network)), Network(), enabled)
    assert len(seen) == enabled


@pytest.mark.parametrize("target", [(3, 2), (7,)])
def test_an_invalid_replacement_is_taken_back(target):
    network = lone_activation()
    wrong = rewrite("Wrong", Activation)(lambda edit, layer, _: edit.instead(Reshape(target), *layer.inputs))
    assert "invalid" in reasons(run_alone(wrong, network), "Wrong")[0]
    assert kinds(network) == ["Activation"]


def test_rewrites_that_never_settle_are_an_error():
    restless = rewrite("Restless", Activation)(lambda edit, layer, same: edit.instead(same, *layer.inputs))
    with pytest.raises(OptimizationError, match=r"'relu'.*Restless"):
        run_alone(restless, lone_activation())


def test_a_deep_chain_takes_a_step_a_layer():
    network = Network()
    y = network.input("x", (2, 3))
    for _ in range(2000):
        y = network.transpose(y)
    network.output(y)
    network, trace = rewritten(network)
    assert (kinds(network), len(trace.steps)) == ([], 1000)


def test_the_manual_lists_every_pass():
    page = (Path(__file__).parents[2] / "docs" / "optimizer.md").read_text()
    assert [each.name for each in default_passes().passes if f"`{each.name}`" not in page] == []


def test_the_manual_lists_each_pass_under_its_stage():
    page = (Path(__file__).parents[2] / "docs" / "optimizer.md").read_text()
    section = page.partition("## Backend passes")[2].partition("\n## ")[0]
    for each in default_passes().passes:
        assert (f"`{each.name}`" in section) == (each.stage == "backend"), each.name
