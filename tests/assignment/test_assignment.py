import sys

import numpy as np
import pytest

import armjit
from armjit.backends import SubgraphViews, register, unregister
from armjit.backends.cpu_ref import CpuRef
from armjit.backends.subgraph import extract
from armjit.errors import OptimizationError
from armjit.graph.control import PreCompiled
from tests.backends.toys import Toy, chain, reference, sample, types_and_backends


def placed(model):
    return [(entry.type, entry.backend) for entry in model.placement]


def test_absent_and_repeated_backends_drop_out():
    toy = Toy("A", ["Softmax"])
    optimized = armjit.optimize(chain("softmax", "activation"), ["Absent", toy, "GpuAcc", toy, "CpuRef"])
    assert placed(armjit.compile(optimized)) == [("Softmax", "A"), ("Activation", "CpuRef")]
    assert len(optimized.messages) == 1


def test_a_hint_comes_first_even_if_it_is_not_listed():
    network = armjit.Network()
    x = network.softmax(network.input("x", (2, 3)), backend="CpuRef")
    network.output(network.activation(x, backend="Absent"), "y")
    assert placed(armjit.compile(network, [Toy("A")])) == [("Softmax", "CpuRef"), ("Activation", "A")]


def test_a_permute_goes_to_cpu_ref_as_a_last_resort():
    network = armjit.Network()
    network.output(network.permute(network.input("x", (2, 3)), (1, 0)), "y")
    assert placed(armjit.compile(network, [Toy("A", [])])) == [("Permute", "CpuRef")]


def test_the_error_names_every_layer_that_has_no_backend():
    with pytest.raises(OptimizationError, match=r"(?s)'softmax0' \(A: not in its list\).*'softmax2'"):
        armjit.optimize(chain("softmax", "activation", "softmax"), [Toy("A", ["Activation"])])


def test_an_all_or_nothing_backend_drops_out():
    backends = [Toy("A", ["Softmax"], all_or_nothing=True), "CpuRef"]
    assert {layer.backend for layer in armjit.optimize(chain("softmax", "activation"), backends).layers} == {
        "CpuRef"
    }
    assert {layer.backend for layer in armjit.optimize(chain("softmax"), backends).layers} == {"A"}


@pytest.mark.parametrize("converts", [True, False])
def test_a_refused_float16_layer_is_retried_in_float32(converts):
    def accepts(layer):
        if layer.type.startswith("Convert"):
            return converts
        return all(tensor.info.dtype == np.float32 for tensor in layer.inputs)

    network = armjit.Network()
    x = network.input("x", (2, 3), np.float16)
    network.output(network.multiplication(x, sample(dtype=np.float16)), "y")
    model, x = armjit.compile(network, [Toy("A", accepts), "CpuRef"]), sample(seed=1, dtype=np.float16)
    where = "A" if converts else "CpuRef"
    assert placed(model) == [
        ("ConvertFp16ToFp32", where),
        ("Multiplication", "A"),
        ("ConvertFp32ToFp16", where),
    ]
    assert model(x).tobytes() == reference(network, x).tobytes()


def test_the_float16_option_needs_a_first_backend_that_has_it():
    for backend, converted in ((Toy("A"), False), ("CpuRef", True)):
        optimized = armjit.optimize(chain("softmax"), [backend], float16=True)
        assert ("ConvertFp32ToFp16" in dict(types_and_backends(optimized))) == converted


def test_a_path_around_another_backend_makes_no_cycle():
    network = armjit.Network()
    first = network.activation(network.input("x", (2, 3)))
    network.output(network.addition(first, network.softmax(first)), "y")
    optimized = armjit.optimize(network, [Toy("A", ["Activation", "Addition"]), "CpuRef"])
    assert [[layer.backend for layer in group] for group in optimized.subgraphs] == [["A"], ["CpuRef"], ["A"]]


def test_a_fallback_at_an_input_does_not_split_the_rest():
    network = armjit.Network()
    x = network.input("x", (2, 3))
    network.output(network.addition(network.activation(x), network.softmax(x)), "y")
    optimized = armjit.optimize(network, [Toy("A", ["Activation", "Addition"]), "CpuRef"])
    assert [len(group) for group in optimized.subgraphs] == [1, 2]


def test_each_subgraph_has_the_constant_itself():
    network, toy = armjit.Network(), Toy("A", ["Addition"])
    x, constant = network.input("x", (2, 3)), network.constant(sample())
    network.output(network.addition(network.division(network.addition(x, constant), constant), constant), "y")
    armjit.compile(network, [toy, "CpuRef"])
    values = [t.value for graph in toy.subgraphs for layer in graph.layers for t in layer.outputs]
    assert sum(value is constant.value for value in values) == len(toy.subgraphs) == 2


def test_a_backend_substitutes_and_deletes_layers():
    def optimize_subgraph(layers):
        first, second, debug, last = layers
        inner, outer = extract([first, second]).network, armjit.Network()
        outer.output(outer.add(PreCompiled(inner), outer.input("x", (2, 3))))
        return SubgraphViews([([second, first], outer)], deleted=[debug], untouched=[last])

    network = chain("activation", "softmax", "debug", "log_softmax")
    model = armjit.compile(network, [Toy("A", optimize_subgraph=optimize_subgraph)])
    assert placed(model) == [("PreCompiled", "A"), ("LogSoftmax", "A")]
    assert np.array_equal(model(sample()), reference(network, sample()))


def fail_first(layers):
    return SubgraphViews(failed=layers[:1], untouched=layers[1:])


def test_a_failed_subgraph_is_reassigned_as_a_whole():
    network = chain("activation", "softmax")
    failing = [Toy(id, optimize_subgraph=fail_first) for id in "AB"]
    model = armjit.compile(network, [*failing, Toy("C", ["Softmax"]), "CpuRef"])
    assert placed(model) == [("Activation", "CpuRef"), ("Softmax", "C")]
    assert "A: its subgraph failed" in model.placement[1].reason
    assert "WARNING: Sub-graph failed to optimize on B backend." in model.optimized.messages
    assert np.array_equal(model(sample()), reference(network, sample()))
    with pytest.raises(OptimizationError, match="activation0"):
        armjit.optimize(network, failing)


@pytest.mark.parametrize(
    "views",
    [
        lambda layers: SubgraphViews(),
        lambda layers: SubgraphViews(deleted=layers, untouched=layers),
        lambda layers: SubgraphViews(untouched=[*layers, *chain("softmax").layers[1:2]]),
        lambda layers: SubgraphViews([(layers, chain("softmax", shape=(3, 2)))]),
        lambda layers: SubgraphViews([(layers, armjit.Network())]),
    ],
    ids=["unlisted", "twice", "foreign", "other shape", "no slots"],
)
def test_an_inconsistent_subgraph_names_the_layer(views):
    with pytest.raises(OptimizationError, match=r"A gave an inconsistent subgraph.*'softmax0'"):
        armjit.optimize(chain("softmax"), [Toy("A", optimize_subgraph=views)])


def test_a_cycle_names_a_layer():
    network = chain("activation", "softmax")
    _, first, second, _ = network.layers
    network.connect(first, second.outputs)
    with pytest.raises(armjit.ArmjitError, match=r"'(activation0|softmax1)' is part of a cycle"):
        armjit.optimize(network, ["CpuRef"])


def test_optimizing_leaves_the_network_alone():
    network = chain("activation", "softmax")
    armjit.optimize(network, [Toy("A", ["Softmax"]), "CpuRef"])
    assert types_and_backends(network) == [(t, None) for t in ("Input", "Activation", "Softmax", "Output")]


def test_work_grows_linearly_when_backends_alternate():
    def calls(count):
        network, total = chain(*["activation", "softmax"] * (count // 2)), [0]
        sys.setprofile(lambda *event: total.append(total.pop() + 1))
        try:
            model = armjit.compile(network, [Toy("A", ["Softmax"]), "CpuRef"])
        finally:
            sys.setprofile(None)
        assert len(model.workloads) == count
        return total[0]

    calls(2)  # the imports
    assert calls(1500) < 10.5 * calls(150)


def test_a_registered_backend_is_found_by_its_id():
    @register
    class Twin(CpuRef):
        id = "Twin"

    try:
        assert "Twin" in armjit.backends.available()
        assert placed(armjit.compile(chain("softmax"), ["Twin"])) == [("Softmax", "Twin")]
        Twin.is_available = classmethod(lambda cls: False)
        assert placed(armjit.compile(chain("softmax"), ["Twin", "CpuRef"])) == [("Softmax", "CpuRef")]
    finally:
        unregister("Twin")
    with pytest.raises(armjit.ArmjitError, match="armjit's own"):
        register(CpuRef)
