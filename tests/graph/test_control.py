"""Specializing, nested networks and state."""

import numpy as np
import pytest

from armjit.errors import ArmjitError, LayerValidationError, LimitError
from armjit.graph import Network
from armjit.graph.evaluate import evaluate
from armjit.graph.specialize import specialize
from armjit.system.limits import limits


def function(build, *shapes):
    """A network of float32 inputs, with the outputs that `build` gives."""
    network = Network()
    results = build(network, *(network.input(f"x{i}", shape) for i, shape in enumerate(shapes)))
    for i, y in enumerate(results if isinstance(results, list) else [results]):
        network.output(y, f"y{i}")
    return network


def types(network):
    return [layer.type for layer in network.layers if layer.inputs and layer.outputs]


def branching(shape=(None,)):
    double = function(lambda n, x: n.multiplication(x, 2), shape)
    twice = function(lambda n, x: n.concat([x, x]), shape)
    return function(lambda n, c, x: n.if_([c, x], double, twice, name="it"), (), (None,))


def counting():
    """Doubles x0 while it is below x1, and stacks what it was."""
    condition = function(lambda n, x, end: n.comparison(x, end, "Less"), (), ())
    body = function(lambda n, x, end: [n.addition(x, x), x], (), ())
    return function(lambda n, x, end: n.while_([x, end], condition, body, 1, name="it"), (), ())


def test_shape_arithmetic_folds_away():
    def flatten(n, x):
        batch = n.slice(n.shape(x), 0, 1)
        return n.reshape(x, n.concat([batch, np.int32([-1])]))

    network = function(flatten, (None, 2, 3))
    static = specialize(network, {"x0": (5, 2, 3)})
    assert types(static) == ["Reshape"]
    assert static.output_layers[0].inputs[0].shape == (5, 6)
    assert network.output_layers[0].inputs[0].shape is None
    assert evaluate(network, [np.ones((4, 2, 3), "f")])[0].shape == (4, 6)


def test_a_batch_that_cannot_change():
    network = function(lambda n, x: n.reshape(x, (1, 6), name="flat"), (None, 6))
    with pytest.raises(LayerValidationError, match=r"'flat'.*\(3, 6\)"):
        specialize(network, {"x0": (3, 6)})


def test_a_late_parameter_of_the_wrong_type():
    network = function(lambda n, x, target: n.reshape(x, target, name="it"), (6,), (2,))
    with pytest.raises(ArmjitError, match="'it': target is"):
        evaluate(network, [np.ones(6, "f"), np.float32([2, 3])])


@pytest.mark.parametrize(
    ("condition", "kept", "expected"), [(1, "Multiplication", [6]), (0, "Concat", [3, 3])]
)
def test_a_branch_is_taken_or_inlined(condition, kept, expected):
    inputs = [np.float32(condition), np.float32([3])]
    static = specialize(branching(), {"x1": (1,)}, {"x0": inputs[0]})
    assert types(static) == [kept]
    assert evaluate(static, inputs)[0].tolist() == evaluate(branching(), inputs)[0].tolist() == expected


def test_a_branch_goes_by_the_shapes_that_it_gets():
    assert evaluate(branching((1,)), [np.float32(0), np.ones(3, "f")])[0].shape == (6,)


def test_branches_must_agree():
    same, cast = function(lambda n, x: x, ()), function(lambda n, x: n.cast(x, data_type=np.int8), ())
    with pytest.raises(LayerValidationError, match="'it': a branch's outputs"):
        function(lambda n, x: n.if_([x, x], same, cast, name="it"), ())


@pytest.mark.parametrize(("end", "last", "seen"), [(9, 16, [1, 2, 4, 8]), (0, 1, [])])
def test_a_loop_carries_and_stacks(end, last, seen):
    assert [y.tolist() for y in evaluate(counting(), np.float32([1, end]))] == [last, seen]


def test_an_endless_loop(monkeypatch):
    monkeypatch.setattr(limits, "loop_turns", 20)
    with pytest.raises(LimitError, match="'it': it has not ended after 20 turns"):
        evaluate(counting(), np.float32([0, 1]))


def test_the_limit_on_nesting():
    def wrapped(inner):
        return function(lambda n, x: n.if_([x, x], inner, inner), ())

    network = function(lambda n, x: n.floor(x), ())
    for _ in range(limits.nesting):
        network = wrapped(network)
    assert evaluate(network, [np.float32(1.5)]) == [1]
    with pytest.raises(LimitError, match=r"limits\.nesting"):
        wrapped(network)


def test_a_precompiled_layer_runs_its_network():
    inner = function(lambda n, x: n.mean(x, 0), (2, 3))
    outer = function(lambda n, x: n.pre_compiled([x], inner), (2, 3))
    assert outer.output_layers[0].inputs[0].shape == (3,)
    assert evaluate(outer, [np.float32([[0] * 3, [4] * 3])])[0].tolist() == [2, 2, 2]
    with pytest.raises(LayerValidationError, match="cannot take"):
        function(lambda n, x: n.pre_compiled([x], inner), (2, 4))


def test_a_variable_keeps_its_shape():
    network = Network()
    network.assign(network.variable("state", np.zeros(2, "f")), network.input("x", (None,)))
    assert specialize(network, {"x": (2,)}).variables[0].initial.tolist() == [0, 0]
    with pytest.raises(LayerValidationError, match=r"'state' holds Float32\[2\]"):
        specialize(network, {"x": (3,)})
