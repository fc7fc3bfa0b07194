"""Each branch of the edge strategy, by the layers that it adds and by what happens to the memory."""

import numpy as np
import pytest

import armjit
from armjit.backends import Capability, MemorySource
from armjit.errors import OptimizationError
from tests.backends.toys import BoxMemory, Toy, chain, reference, sample

MALLOC, DMA = MemorySource.Malloc, MemorySource.DmaBuf
NETWORK = chain("activation", "softmax")


def cross(sources, targets, **options):
    """The bridges from an Activation on A to a Softmax on B, and whether the two saw the same memory."""
    a, b = Toy("A", ["Activation"], sources), Toy("B", ["Softmax"], targets)
    model = armjit.compile(NETWORK, [a, b], **options)
    assert np.array_equal(model(sample()), reference(NETWORK, sample()))
    bridges = [layer for layer in model.optimized.edges.bridges if layer.inputs[0].name == "activation0"]
    assert all((b.name, b.backend) == ("[ activation0 (0) -> softmax1 (0) ]", "B") for b in bridges)
    return [layer.type for layer in bridges], np.shares_memory(a.seen[0][2][0], b.seen[0][1][0])


DIRECT, SHARED, COPIED = ([], True), (["MemImport"], True), (["MemCopy"], False)


def test_a_common_factory_is_direct():
    assert cross([BoxMemory("M")], [BoxMemory("M")]) == DIRECT


def test_a_common_form_of_memory_is_exported():
    assert cross([BoxMemory("M", exports=DMA)], [BoxMemory("N", imports=DMA | MALLOC)]) == SHARED
    assert cross(None, None) == SHARED


def test_mappable_memory_is_copied():
    assert cross([BoxMemory("M", exports=DMA)], [BoxMemory("N", imports=MALLOC)]) == COPIED
    assert cross(None, None, import_memory=False) == COPIED


@pytest.mark.parametrize("capability", list(Capability))
def test_a_capability_on_either_side_forbids_sharing(capability):
    assert (
        cross([BoxMemory("M", exports=DMA, capability=capability)], [BoxMemory("N", imports=DMA)]) == COPIED
    )
    assert (
        cross([BoxMemory("M", exports=DMA)], [BoxMemory("N", imports=DMA, capability=capability)]) == COPIED
    )


def test_a_declined_import_is_copied():
    target = BoxMemory("N", imports=DMA, declines=True)
    assert cross([BoxMemory("M", exports=DMA)], [target]) == (["MemImport"], False)


@pytest.mark.parametrize(("sources", "targets"), [([], None), (None, []), ([], []), ([], [BoxMemory("N")])])
def test_legacy_memory_is_copied_between_backends(sources, targets):
    assert cross(sources, targets) == COPIED


def test_legacy_memory_is_direct_within_a_backend():
    assert not armjit.optimize(NETWORK, [Toy("A", memories=[])]).edges.bridges


def test_an_output_on_another_backend_is_direct():
    optimized = armjit.optimize(chain("softmax"), [Toy("A", []), Toy("B", memories=[BoxMemory("N")])])
    assert [layer.backend for layer in optimized.layers] == ["A", "B", "A"]


def test_memory_that_neither_maps_nor_shares_is_undefined():
    with pytest.raises(OptimizationError, match=r"'activation0' on A to .*'softmax1' on B") as failure:
        cross([BoxMemory("M", imports=MALLOC, maps=False)], None)
    assert failure.value.messages[-1].startswith("ERROR: no edge strategy")


def test_an_edge_to_an_unknown_backend_is_an_error():
    optimized = armjit.optimize(NETWORK, ["CpuRef"])
    _, first, second, _ = optimized.layers
    second.backend = "Absent"
    with pytest.raises(armjit.ArmjitError, match="no backend Absent"):
        optimized.edges.strategy(first, optimized.edges.factories[first.outputs[0]], second)


def factories(backends, **options):
    optimized = armjit.optimize(NETWORK, backends, **options)
    return {tensor.name: factory.id for tensor, factory in optimized.edges.factories.items()}


def test_a_slot_gets_the_factory_that_needs_the_fewest_copies():
    a = Toy("A", ["Activation"], [BoxMemory("First"), BoxMemory("Exporting", exports=DMA)])
    assert factories([a, Toy("B", memories=[BoxMemory("N", imports=DMA)])])["activation0"] == "Exporting"
    assert factories([a, Toy("B", memories=[BoxMemory("N")])])["activation0"] == "First"


def test_the_ends_prefer_memory_that_the_caller_can_share():
    backends = [Toy("A", memories=[BoxMemory("Plain"), BoxMemory("Open", MALLOC, MALLOC)])]
    assert factories(backends) == {"x": "Open", "activation0": "Plain", "softmax1": "Open"}
    assert set(factories(backends, import_memory=False, export_memory=False).values()) == {"Plain"}


@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.parametrize("memories", [None, [BoxMemory("M", MALLOC, MALLOC)]], ids=["host", "own"])
def test_the_callers_arrays_are_imported_and_exported(memories, shared):
    toy, x, y = Toy("A", memories=memories), sample(), np.empty((2, 3), np.float32)
    model = armjit.compile(NETWORK, [toy], import_memory=shared, export_memory=shared)
    assert model.run({"x": x}, {"y": y})["y"] is y
    assert np.array_equal(y, reference(NETWORK, x))
    assert np.shares_memory(toy.seen[0][1][0], x) == np.shares_memory(toy.seen[1][2][0], y) == shared
