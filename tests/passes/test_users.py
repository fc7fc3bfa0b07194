"""Users' rewrites and layer classes, and the groups of passes."""

import pickle
import re
from pathlib import Path

import numpy as np
import pytest

import armjit
from armjit.backends.cpu_acc import CpuAcc
from armjit.errors import DataTypeError, InvalidArgumentError, OptimizationError, UnknownNameError
from armjit.layers import layer_types, repeating
from armjit.layers.activation import Activation
from armjit.layers.arithmetic import ElementwiseBinary
from armjit.layers.composite import Composite
from armjit.layers.normalization import L2Normalization
from armjit.layers.operation import REGISTRY, Operation
from armjit.layers.reduction import Softmax
from armjit.layers.reshaping import Reshape, Shape
from armjit.optimizer.passes import default_passes

X = np.linspace(-1, 1, 6, dtype=np.float32).reshape(2, 3)


@pytest.fixture(autouse=True)
def forget_new_types():
    known = dict(layer_types())
    yield
    REGISTRY.clear()
    REGISTRY.update(known)


def network_of(*operations, shape=X.shape):
    network = armjit.Network()
    x = network.input("x", shape)
    for operation in operations:
        x = network.add(operation, x, name=operation.type)
    network.output(x, "y")
    return network


def relu_for_tanh(edit, layer, operation):
    if operation == Activation("TanH"):
        return edit.instead(Activation("ReLu"), *layer.inputs)
    return None


@pytest.mark.parametrize("shape", [X.shape, (None, 3)])
def test_a_rewrite_reaches_the_model_and_its_trace(shape):
    model = armjit.compile(network_of(Activation("TanH"), shape=shape), passes=[relu_for_tanh])
    for each in (model, pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(each(X), X.clip(0))
    assert "relu_for_tanh" in [step.rewrite for step in model.optimized.trace.fired]


def test_the_cache_does_not_hide_a_rewrite_that_has_changed(tmp_path):
    network_of(Activation("TanH")).save(path := tmp_path / "m.armjit")
    function = "ReLu"

    def swap(edit, layer, operation):
        return edit.instead(Activation(function), *layer.inputs) if operation == Activation("TanH") else None

    np.testing.assert_array_equal(armjit.compile(path, passes=[swap])(X), X.clip(0))
    function = "Abs"
    np.testing.assert_array_equal(armjit.compile(path, passes=[swap])(X), abs(X))


@pytest.mark.parametrize(
    ("replace", "problem"),
    [
        (lambda edit, layer: True, "gave True; return None, or a tensor"),
        (lambda edit, layer: layer.outputs[0], "computed from that layer"),
        (lambda edit, layer: edit.add(Activation("Abs"), *layer.outputs), "computed from that layer"),
        (lambda edit, layer: network_of().input_layers[0].outputs[0], "another network's"),
        (lambda edit, layer: edit.instead(layer.operation, *layer.inputs), "do not settle"),
    ],
)
def test_a_faulty_rewrite_is_named(replace, problem):
    def faulty(edit, layer, operation):
        return replace(edit, layer) if layer.inputs else None

    with pytest.raises(OptimizationError, match=problem) as caught:
        armjit.optimize(network_of(Softmax()), passes=[faulty])
    assert "faulty" in str(caught.value)


def test_a_replacement_of_another_shape_is_declined():
    def flatten(edit, layer, operation):
        return edit.add(Reshape((6,)), *layer.inputs) if layer.inputs else None

    (step,) = armjit.optimize(network_of(Softmax()), passes=[flatten]).trace.declined
    assert "invalid" in step.reason


@pytest.mark.parametrize("wrong", ["ConstantFolding", lambda network: None])
def test_a_pass_must_be_a_rewrite(wrong):
    with pytest.raises(DataTypeError, match=r"function of \(edit, layer, operation\)"):
        armjit.optimize(network_of(), passes=[wrong])


@pytest.mark.parametrize(
    "edit",
    [
        lambda graph, layer: setattr(layer, "operation", Softmax(2.0)),
        lambda graph, layer: setattr(layer, "backend", "CpuRef"),
        lambda graph, layer: graph.replace(layer.outputs[0], layer.inputs[0]),
        lambda graph, layer: graph.output(layer.inputs[0], "more"),
    ],
)
def test_an_edited_optimized_network_is_refused(edit):
    optimized = armjit.optimize(network_of(Softmax()))
    armjit.compile(optimized)
    edit(optimized.graph, optimized.layers[1])
    for use in (armjit.compile, pickle.dumps):
        with pytest.raises(InvalidArgumentError, match="was edited"):
            use(optimized)


def test_a_group_turns_its_passes_off():
    network = network_of(Reshape((6,)), Reshape((3, 2)))
    assert armjit.optimize(network).trace.fired
    assert not armjit.optimize(network, disabled_passes=["movement"]).trace.fired
    with pytest.raises(UnknownNameError, match=r"nearest are \['ConstantFolding'.*groups.*movement"):
        armjit.optimize(network, disabled_passes=["ConstantFold"])


def test_the_manual_lists_the_groups():
    page = (Path(__file__).parents[2] / "docs" / "optimizer.md").read_text("utf-8")
    cells = re.findall(r"^\| (`.*?) \|", page.partition("## Groups")[2].partition("\n## ")[0], re.MULTILINE)
    assert set(re.findall(r"\w+", " ".join(cells))) == set(default_passes(users=[relu_for_tanh]).groups)


def test_a_subclass_runs_its_own_reference():
    class Doubled(Softmax):
        def evaluate(self, x):
            return 2 * super().evaluate(x)

    model = armjit.compile(network_of(Doubled()))
    np.testing.assert_allclose(model(X).sum(-1), 2, rtol=1e-6)
    assert model.placement[0].backend == "CpuRef"


def test_a_class_named_like_one_of_ours_replaces_nothing(tmp_path):
    class Tile(Operation):
        def evaluate(self, x):
            return -x

    assert layer_types()["Tile"] is repeating.Tile
    network = network_of(Tile())
    network.output(network.tile(network.input_layers[0].outputs[0], (2, 1)), "tiled")
    network.save(path := tmp_path / "m.armjit")
    negated, tiled = armjit.compile(path)(X)
    assert np.array_equal(negated, -X) and np.array_equal(tiled, np.tile(X, (2, 1)))


def test_a_new_type_has_a_builder_method():
    class MyScale(Operation):
        factor: float = 2.0

        def evaluate(self, x):
            return x * self.factor

    network = armjit.Network()
    network.output(network.my_scale(network.input("x", X.shape), factor=3), "y")
    np.testing.assert_array_equal(armjit.compile(network)(X), X * 3)


def test_a_composite_runs_on_cpu_acc():
    class Swish(Composite):
        def wire(self, apply, inputs):
            return [apply(ElementwiseBinary("Mul"), *inputs, apply(Activation("Sigmoid"), *inputs))]

    model = armjit.compile(network_of(Swish()), ["CpuAcc"])
    np.testing.assert_allclose(model(X), X / (1 + np.exp(-X)), rtol=1e-6)
    assert len(model.workloads[0].kernels) == 1


def test_a_subclass_of_shape_is_not_folded():
    class Doubled(Shape):
        def compute(self, arrays, inputs, outputs):
            return [2 * super().compute(arrays, inputs, outputs)[0]]

    assert armjit.compile(network_of(Doubled(), shape=(None, 3)))(X).tolist() == [4, 6]


def test_a_composite_whose_parts_are_invalid_in_float16_still_runs():
    class Shifted(Composite):
        def wire(self, apply, inputs):
            return [apply(ElementwiseBinary("Add"), *inputs, np.float32([1, 2, 3]))]

    found = armjit.compile(network_of(Shifted()), float16=True)(X)
    np.testing.assert_allclose(found, X + np.float32([1, 2, 3]), atol=1e-2)


def test_lambdas_are_told_apart_and_see_only_layers_that_compute():
    seen = []
    passes = [lambda edit, layer, _: seen.append(layer.type), lambda edit, layer, _: edit.decline("no")]
    trace = armjit.optimize(network_of(Softmax()), passes=passes).trace
    assert set(seen) == {"Softmax"} and [step.rewrite for step in trace.declined] == ["<lambda> 2"]


def test_passes_are_off_for_a_backend_that_is_given_as_an_instance():
    network = network_of(Activation("TanH"), Activation("Abs"), repeating.Tile((1, 1)), L2Normalization())
    counts = [
        len(armjit.compile(network, [backend], disabled_passes=["NodeFusion"]).workloads[0].kernels)
        for backend in ("CpuAcc", CpuAcc())
    ]
    assert counts[0] == counts[1] > len(armjit.compile(network).workloads[0].kernels)
