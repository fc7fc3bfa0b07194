"""Each pass keeps a network's results, on or off, and whichever tensors are wanted."""

import numpy as np
import pytest
from hypothesis import given, settings

from armjit.backends.interface import Backend
from armjit.graph.evaluate import evaluate
from armjit.graph.specialize import specialize
from armjit.layers.boundary import Sink, Source
from armjit.optimizer.passes import Trace, default_passes
from armjit.testing import compare_network, strategies
from properties.pass_scenes import SCENES, Stage

SEEDS = range(2 * settings().max_examples)
BUILDERS = list(dict.fromkeys(SCENES.values()))


class Willing(Backend):
    """It takes every mark, but neither groups nor Winograd."""

    id = "Willing"
    supports_sub_tensors = True

    def refusal(self, layer):
        return "it has groups" if getattr(layer.operation, "groups", 1) > 1 else None

    def fuses(self, layer):
        return True

    def runs_in_place(self, layer):
        return True

    def runs_method(self, layer):
        return layer.operation.method != "Winograd"


def staged(build, seed):
    stage = Stage(seed)
    for i, tensor in enumerate(build(stage)):
        stage.net.output(tensor, f"y{i}")
    return stage


def optimized(stage, manager):
    """The passes as the runtime applies them: before and after the shapes are known, then for the backend."""
    network, trace, backends = stage.net.copy(), Trace(), [Willing()]
    manager.run("ir", network, backends, trace)
    network.validate()
    shapes = {layer.name: x.shape for layer, x in zip(network.input_layers, stage.inputs, strict=True)}
    network = specialize(network, shapes)
    manager.run("ir", network, backends, trace)
    for layer in network.layers:
        layer.backend = Willing.id
    manager.run("backend", network, backends, trace)
    network.validate()
    assert not [step for step in trace.declined if "invalid" in step.reason]
    return network, {step.rewrite for step in trace.fired}


def run_as_marked(network, inputs):
    """The results when views stay views, and each in-place layer really overwrites its input."""
    values = {layer.outputs[0]: x for layer, x in zip(network.input_layers, inputs, strict=True)}
    for layer in network.layers:
        if isinstance(layer.operation, Source | Sink):
            values.update((tensor, tensor.value) for tensor in layer.outputs if tensor.value is not None)
            continue
        results = layer.compute([values[tensor] for tensor in layer.inputs])
        if layer.in_place is not None:
            memory = values[layer.inputs[layer.in_place]]
            memory[...], results = results[0], [memory]
        values.update(zip(layer.outputs, results, strict=True))
    return [values[layer.inputs[0]] for layer in network.output_layers]


def assert_same_results(stage, network, seed):
    halves = any(t.info.dtype == np.float16 for layer in stage.net.layers for t in layer.outputs)
    results = run_as_marked(network, stage.inputs)
    for result, expected in zip(results, evaluate(stage.net, stage.inputs), strict=True):
        assert (result.shape, result.dtype) == (expected.shape, expected.dtype), seed
        if expected.dtype.kind == "f":
            # Folding rounds the weights once more: the error goes with the largest values, not with each.
            bound = (4e-3 if halves else 2e-6) * np.abs(expected[np.isfinite(expected)]).max(initial=1)
        else:
            bound = stage.steps
        np.testing.assert_allclose(result.astype(float), expected.astype(float), 0, bound, err_msg=f"{seed=}")


def test_every_pass_has_a_scene():
    # These three need an option or a backend's retry: tests/passes/test_precision.py has them.
    others = {"Fp32NetworkToFp16Converter", "SyntheticDataType", "ConvertConstants"}
    assert set(default_passes().names) == {*SCENES, *others}


@pytest.mark.parametrize("build", BUILDERS)
def test_passes_fire_and_keep_the_results_on_and_off(build):
    unseen = {name for name, builder in SCENES.items() if builder is build}
    names, manager = set(unseen), default_passes()
    for seed in SEEDS:
        stage = staged(build, seed)
        network, fired = optimized(stage, manager)
        assert_same_results(stage, network, seed)
        unseen -= fired
        if fired & names:
            name = stage.pick(*sorted(fired & names))
            network, fired = optimized(stage, default_passes([name]))
            assert name not in fired
            assert_same_results(stage, network, seed)
    assert not unseen


@pytest.mark.parametrize("build", BUILDERS)
def test_a_wanted_tensor_is_never_swallowed_and_changes_no_bits(build):
    manager = default_passes()
    for seed in SEEDS[::2]:
        stage = staged(build, seed)
        unwatched = evaluate(optimized(stage, manager)[0], stage.inputs)
        live = stage.net.copy()
        live.prune()
        stage.net = live
        wanted = stage.pick(*(tensor for layer in live.layers for tensor in layer.outputs))
        live.output(wanted, "wanted")
        network, _ = optimized(stage, manager)
        assert_same_results(stage, network, seed)
        for result, expected in zip(evaluate(network, stage.inputs), unwatched, strict=False):
            assert result.dtype.kind == "f" or np.array_equal(result, expected), seed


@settings(max_examples=4 * settings().max_examples)
@given(strategies.graph_cases(data_types=["QAsymmS8", "QAsymmU8", "QSymmS16", "Signed32", "Float32"]))
def test_any_network_keeps_its_results(case):
    network = case.network.copy()
    # Folding these changes the rounding on purpose; their scenes bound by how much.
    rounding = ["FoldQuantizedContraction", "FoldQuantizedLayer", "FoldDequantizeQuantize"]
    default_passes(rounding).run("ir", network)
    network.validate()
    assert compare_network(case.network, case.inputs, evaluate(network, case.inputs)) is None
