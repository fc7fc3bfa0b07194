"""Plans for unknown extents, for deciding values and for shapes that depend on the data."""

import numpy as np
import pytest

import armjit
from armjit.graph.control import If, While
from tests.backends.toys import Toy, chain, reference, sample

WEIGHTS = sample((3, 3), 7)


def placed(model):
    return [(entry.type, entry.backend) for entry in model.placement]


def weights_in(toy):
    layers = [layer for graph in toy.subgraphs for layer in graph.layers if layer.type == "FullyConnected"]
    return [layer.inputs[1].value for layer in layers]


def test_shape_arithmetic_folds_and_each_shape_is_planned_once():
    network, toy = armjit.Network(), Toy("A", ["FullyConnected", "Softmax", "Reshape"])
    x = network.input("x", (None, 3))
    y = network.softmax(network.fully_connected(x, WEIGHTS))
    network.output(network.reshape(y, network.reverse_v2(network.shape(x), (0,))), "y")
    network.declared_shapes["x"] = ("batch", 3)
    model = armjit.compile(network, [toy])
    assert model.inputs[0].shape == (None, 3)
    expected = [("FullyConnected", "A"), ("Softmax", "A"), ("Reshape", "A")]
    assert placed(model) == expected and not toy.subgraphs
    for rows in (2, 5, 2, 5):
        assert np.array_equal(model(sample((rows, 3))), reference(network, sample((rows, 3))))
    first, second = weights_in(toy)
    assert first is second and placed(model) == expected
    assert model.optimized.layers[0].outputs[0].shape == (5, 3)


def test_a_declared_batch_is_planned_at_once_and_others_still_work():
    network = chain("softmax", shape=(None, 3))
    network.declared_shapes["x"] = (1, 3)
    model = armjit.compile(network, [toy := Toy("A")])
    assert model.inputs[0].shape == (1, 3) and len(toy.subgraphs) == 1
    assert model(sample((4, 3))).shape == (4, 3)


def test_the_plans_that_were_used_last_are_kept(monkeypatch):
    monkeypatch.setattr(armjit.limits, "plans", 2)
    model = armjit.compile(chain("softmax", shape=(None, 3)), [toy := Toy("A")])
    for rows in (1, 2, 1, 3, 1, 2):
        model(sample((rows, 3)))
    assert [graph.layers[0].outputs[0].shape[0] for graph in toy.subgraphs] == [1, 2, 3, 2]


def test_a_batch_that_cannot_change_names_the_layer():
    network = armjit.Network()
    network.output(network.reshape(network.input("x", (None, 3)), (1, 3), name="flat"), "y")
    model = armjit.compile(network)
    with pytest.raises(armjit.ArmjitError, match=r"\(3, 3\).*'flat'"):
        model(sample((3, 3)))
    assert model(sample((1, 3))).shape == (1, 3)


def test_deciding_values_select_a_plan_until_they_keep_changing():
    network, toy = armjit.Network(), Toy("A")
    x, begin = network.input("x", (40, 3)), network.input("begin", (2,), np.int32)
    network.output(network.slice(x, begin, (2, 3)), "y")
    model, x, begin = armjit.compile(network, [toy, "CpuRef"]), sample((40, 3)), np.zeros(2, np.int32)
    for begin[0] in (0, 1, 0, 1):
        assert np.array_equal(model(x, begin), x[begin[0] :][:2])
    assert len(toy.subgraphs) == 2 and placed(model) == [("Slice", "A")]
    for begin[0] in range(38):
        assert np.array_equal(model(x, begin), x[begin[0] :][:2])
    assert len(toy.subgraphs) == 9 and placed(model) == [("Slice", "CpuRef")]


def positive_rows(network, x):
    positive = network.comparison(network.gather(x, np.int32(0), axis=1), 0.0, "Greater")
    return network.gather_nd(x, network.non_zero(positive))


@pytest.mark.parametrize("cuts", [1, 12])
def test_heavy_work_after_a_data_dependent_shape_reaches_the_first_backend(cuts):
    network, toy = armjit.Network(), Toy("A", ["FullyConnected"])
    x = network.input("x", (30, 3))
    for _ in range(cuts):
        x = network.fully_connected(positive_rows(network, x), np.abs(WEIGHTS) * np.eye(3, dtype=np.float32))
    network.output(x, "y")
    model = armjit.compile(network, [toy, "CpuRef"])
    for x in (sample((30, 3)), -np.ones((30, 3), np.float32), sample((30, 3), 1)):
        assert np.array_equal(model(x), reference(network, x))
    assert placed(model).count(("FullyConnected", "A")) == min(cuts, 8)
    rows = [(row.name, row.backend) for row in model.profile({"x": x}, runs=1).rows]
    assert rows.count(("FullyConnected", "A")) == min(cuts, 8)


def test_light_work_after_a_data_dependent_shape_stays_on_cpu_ref():
    network = armjit.Network()
    network.output(network.softmax(positive_rows(network, network.input("x", (30, 3)))), "y")
    model = armjit.compile(network, [Toy("A", ["Softmax"]), "CpuRef"])
    assert np.array_equal(model(sample((30, 3))), reference(network, sample((30, 3))))
    assert model.placement[-1][1:] == ("Softmax", "CpuRef", "A: its shapes depend on the data")


@pytest.mark.parametrize("size", [1, 100], ids=["decided", "at run time"])
def test_branches_run_on_the_models_backends(size):
    network = armjit.Network()
    x, flags = network.input("x", (2, 3)), network.input("flags", (size,), bool)
    branches = If(chain("softmax"), chain("activation"))
    network.output(network.add(branches, network.gather(flags, np.int32(0)), x), "y")
    model = armjit.compile(network, [Toy("A", ["Softmax", "Activation", "Gather"]), "CpuRef"])
    assert {("Softmax", "A"), ("Activation", "A")} <= set(placed(model))
    for flag, taken in ((True, "Softmax"), (False, "Activation")):
        inputs = sample(), np.full(size, flag)
        assert np.array_equal(model(*inputs), reference(network, *inputs))
        assert (taken, "A") in placed(model)
    assert (("If", "CpuRef") in placed(model)) == (size > 1)


def test_a_loops_body_has_its_weights_as_constants():
    def ends(network):
        return network.input("n", (), np.int32), network.input("x", (None, 3)), network.input("w", (3, 3))

    condition, body, network = armjit.Network(), armjit.Network(), armjit.Network()
    condition.output(condition.comparison(ends(condition)[0], 0, "Greater"))
    n, x, weights = ends(body)
    body.output(body.subtraction(n, 1), "n")
    body.output(body.fully_connected(x, weights), "x")
    inputs = [network.input("n", (), np.int32), network.input("x", (None, 3)), network.constant(WEIGHTS)]
    network.output(network.add_layer(While(condition, body, 2), inputs).outputs[1], "y")
    model = armjit.compile(network, [toy := Toy("A", ["FullyConnected"]), "CpuRef"])
    for turns, rows in ((3, 2), (0, 2), (2, 4)):
        inputs = np.array(turns, np.int32), sample((rows, 3))
        y = model(*inputs)
        assert np.array_equal(y, reference(network, *inputs)) and not np.shares_memory(y, inputs[1])
    first, second = weights_in(toy)
    assert first is second is not None
