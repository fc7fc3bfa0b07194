"""Each pass fires on its scenes and keeps their results, and leaves each near miss alone.

Most of these apply one pass to one layer, so that no other pass can do its work or hide its faults.
"""

import inspect
import random
from collections import Counter, defaultdict
from dataclasses import fields
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings

from armjit.errors import ArmjitError
from armjit.graph.evaluate import evaluate, evaluate_all
from armjit.layers.activation import Activation, ElementwiseUnary
from armjit.layers.arithmetic import ElementwiseBinary, Select
from armjit.layers.conversion import Dequantize, Reinterpret
from armjit.layers.convolution import Convolution
from armjit.layers.operation import Operation
from armjit.layers.reshaping import Reordering, Reshaping
from armjit.optimizer.passes import default_passes
from armjit.optimizer.passes.driver import Rewrite
from armjit.testing import compare_network, strategies
from properties.pass_scenes import SCENES
from properties.pass_scenes.running import (
    ROUNDING,
    alone,
    assert_agrees,
    assert_keeps_results,
    assert_same_results,
    computing,
    find_pass,
    replaced,
    run_as_marked,
    staged,
    together,
    twin_of,
    with_open_shapes,
)

EXAMPLES = settings().max_examples
RUNS_OF_A_MISS = EXAMPLES // 5
SMALL_LAYERS = (
    Activation,
    ElementwiseUnary,
    ElementwiseBinary,
    Select,
    Dequantize,
    Reinterpret,
    Reordering,
    Reshaping,
)
# Ways to forget some of an input's shape. The runs of a near miss take them in turn.
LOOSENINGS = (
    lambda dice, shape: None,
    lambda dice, shape: (None,) * len(shape),
    lambda dice, shape: tuple(dice.choice((n, None)) for n in shape),
    lambda dice, shape: dice.choice((shape, None)),
    lambda dice, shape: dice.choice((shape, tuple(dice.choice((n, n, None)) for n in shape))),
)


@pytest.fixture(scope="module", params=SCENES, ids=str)
def scene(request):
    return request.param


@pytest.fixture(scope="module")
def hits(scene):
    """Stages on which the pass must fire. A scene with more preconditions has more to draw, and gets more."""
    stages = [staged(scene, seed) for seed in range(2 * EXAMPLES)]
    preconditions = {what for stage in stages for what, _ in stage.offered}
    more = min(len(preconditions) // 2, 4) * EXAMPLES
    return stages + [staged(scene, len(stages) + i) for i in range(more)]


@pytest.fixture(scope="module")
def near_misses(scene, hits):
    """A few stages for each near miss that the scene offers."""
    stages, counts = [], Counter()
    for hit in hits:
        for miss, share in hit.offered.items():
            if counts.setdefault(miss, 0) < share * RUNS_OF_A_MISS:
                try:
                    stage = staged(scene, hit.seed, miss)
                except ArmjitError:  # the miss does not go with the rest of this draw
                    continue
                if miss in stage.offered:
                    stages.append(stage)
                    counts[miss] += 1
    assert [miss for miss, count in counts.items() if not count] == [], "these never give a valid network"
    return stages


def methods(network):
    """What the convolutions ask of their backend, which no result shows."""
    return {layer.operation.method for layer in network.layers if isinstance(layer.operation, Convolution)}


def parameters(layers):
    """Each parameter's value, with its name in the class that first declares it."""
    for operation in (layer.operation for layer in layers):
        bases = type(operation).__mro__[::-1]
        for field in fields(operation):
            owner = next(kind for kind in bases if field.name in inspect.get_annotations(kind))
            yield f"{owner.type}.{field.name}", getattr(operation, field.name)


def vars_of(operation):
    return {field.name: getattr(operation, field.name) for field in fields(operation)}


def open_batch(shape):
    return (None, *shape[1:]) if shape else shape


def test_every_pass_has_a_scene():
    # Its results mean nothing, so tests/passes/test_precision.py looks at what else it promises.
    assert set(default_passes().names) == {*(scene.name for scene in SCENES), "SyntheticDataType"}


def test_a_pass_fires_and_keeps_the_results(scene, hits):
    step = find_pass(scene.name)
    for stage in hits:
        network, fired = alone(step, stage)
        assert fired, str(stage)
        assert_keeps_results(scene, stage, network)
        assert methods(network) <= methods(stage.net) or scene.name == "NodeExecutionMethod", str(stage)
        assert stage.left in (None, sorted(layer.type for layer in computing(network))), str(stage)
        assert all(check(network.output_layers[0].inputs[0].producer) for check in stage.checks), str(stage)


def test_a_pass_leaves_a_near_miss_alone(scene, near_misses):
    step = find_pass(scene.name)
    for stage in near_misses:
        network, fired = alone(step, stage)
        if fired:  # wrong results say more than that it fired
            assert_keeps_results(scene, stage, network)
        assert not fired, str(stage)


def test_a_scene_draws_every_parameter_of_the_layers_that_its_pass_replaces(scene, hits, near_misses):
    """A parameter that always has one value could be dropped, or misread, and no result would show it."""
    step, values, layers = find_pass(scene.name), defaultdict(set), []
    for stage in (*hits, *near_misses):
        for name, value in parameters(computing(stage.net)):
            values[name].add(value)
    for stage in hits[:EXAMPLES]:
        layers += [stage.root, *replaced(stage, alone(step, stage)[0])]
    fixed = {name for name, _ in parameters(layers) if len(values[name]) < 2}
    assert scene.ignores is None or fixed <= scene.ignores


def test_names_stay_with_what_they_named(scene, hits):
    """A tensor with an old name has its old values, and a layer that is built anew keeps its name."""
    step = find_pass(scene.name)
    for stage in hits[:EXAMPLES]:
        network, _ = alone(step, stage)
        for tensor, values in evaluate_all(network, stage.inputs).items():
            if tensor.name:
                assert_agrees(stage, stage.tensors[tensor.name], values, scene.exact, scene.name in ROUNDING)
        known = {layer.guid for layer in stage.net.layers}
        names = [(layer.type, layer.name) for layer in network.layers if layer.guid not in known]
        for old in replaced(stage, network):
            # A pass may add small layers of its own, which are no heirs of those that it takes in.
            if not isinstance(old.operation, SMALL_LAYERS):
                heirs = [name for kind, name in names if kind == old.type]
                assert not heirs or any(old.name in name for name in heirs), str(stage)


def test_a_layer_is_not_taken_in_if_others_read_it_or_it_has_a_hint_or_an_activation(scene, hits):
    step = find_pass(scene.name)
    for stage in hits[:EXAMPLES] if isinstance(step, Rewrite) else ():  # other passes take nothing in
        for layer in replaced(stage, alone(step, stage)[0]):
            tensor = layer.outputs[0]
            if layer is stage.root or len(layer.outputs) > 1:
                continue
            for watches in (False, True):
                network = stage.net.copy()
                wanted = twin_of(layer, network).outputs[0]
                network.output(wanted if watches else network.comparison(wanted, wanted), "wanted")
                goes_ahead = tensor in stage.bypassed or (watches and stage.watchable)
                assert alone(step, stage, network)[1] == goes_ahead, f"{layer} is read, with {stage}"
            network = stage.net.copy()
            twin_of(layer, network).hint, twin_of(stage.root, network).hint = "Plain", "Willing"
            assert alone(step, stage, network)[1] == (tensor in stage.bypassed), (
                f"{layer} has a hint, with {stage}"
            )
            if tensor.info.data_type.is_float or tensor.info.quantization:
                network = stage.net.copy()
                twin_of(layer, network).activation = Activation("Linear", 0.5, 0.25)
                kept = [each.guid for each in alone(step, stage, network)[0].layers]
                assert layer.guid in kept, f"{layer} has an activation, with {stage}"


def test_a_user_s_subclass_is_never_taken_for_its_base(scene, hits):
    """It may compute anything, so only passes that use its own reference may do away with it."""
    step = find_pass(scene.name)
    for stage in hits[:EXAMPLES] if isinstance(step, Rewrite) and Operation not in step.roots else ():
        for layer in replaced(stage, alone(step, stage)[0]):
            network, kind = stage.net.copy(), type(layer.operation)
            subclass = type(f"My{kind.type}", (kind,), {"__module__": __name__}, abstract=True)
            twin_of(layer, network).operation = subclass(**vars_of(layer.operation))
            kept = alone(step, stage, network)[0].layers
            assert subclass in [type(each.operation) for each in kept], f"{layer} is a user's, with {stage}"


def test_a_pass_assumes_nothing_of_unknown_extents(scene, hits, near_misses):
    step = find_pass(scene.name)
    for stage in hits[:EXAMPLES]:
        network, fired = alone(step, stage, with_open_shapes(stage, open_batch))
        assert fired or stage.needs_shapes, str(stage)
        assert_keeps_results(scene, stage, network)
    turns = Counter()
    for stage in (*hits[: 2 * EXAMPLES], *near_misses):
        if stage.knows_it_is_empty:
            continue
        turns[stage.miss] += 1
        loosen = partial(LOOSENINGS[turns[stage.miss] % len(LOOSENINGS)], random.Random(stage.seed))
        network, fired = alone(step, stage, with_open_shapes(stage, loosen))
        if fired:
            assert_keeps_results(scene, stage, network)


def test_all_passes_together_keep_the_results_whichever_tensors_are_wanted(scene, hits):
    options, seen = {"float16": scene.name == "Fp32NetworkToFp16Converter"}, set()
    manager, without = default_passes(**options), default_passes([scene.name], **options)
    for stage in hits[: EXAMPLES // 2]:
        start = with_open_shapes(stage, open_batch) if stage.seed % 3 == 2 else stage.net
        network, fired = together(manager, stage, start.copy())
        assert_same_results(stage, network, requantized=bool(fired & ROUNDING))
        seen |= fired
        unwatched, watched = run_as_marked(network, stage.inputs), start.copy()
        wanted = random.Random(stage.seed).choice(list(stage.tensors.values()))
        index = wanted.producer.outputs.index(wanted)
        watched.output(twin_of(wanted.producer, watched).outputs[index], "wanted")
        # Every other stage runs with its pass turned off.
        network, fired = together(without if stage.seed % 2 else manager, stage, watched)
        *results, values = run_as_marked(network, stage.inputs)
        assert_same_results(stage, network, requantized=bool(fired & ROUNDING))
        assert_agrees(stage, wanted, values, False, bool(fired & ROUNDING))
        if stage.seed % 2:
            assert scene.name not in fired
            continue
        for result, expected in zip(results, unwatched, strict=True):
            assert result.dtype.kind == "f" or np.array_equal(result, expected), str(stage)
    # The IR passes leave nothing for this one but the conversions that assignment adds.
    assert scene.name in seen or scene.name == "ConvertConstants"


@settings(max_examples=4 * EXAMPLES)
@given(strategies.graph_cases(data_types=["QAsymmS8", "QAsymmU8", "QSymmS16", "Signed32", "Float32"]))
def test_any_network_keeps_its_results(case):
    network = case.network.copy()
    default_passes(ROUNDING - {"ContractAsIntegers"}).run("ir", network)
    network.validate()
    assert compare_network(case.network, case.inputs, evaluate(network, case.inputs)) is None
