import gc
import re
from pathlib import Path

import numpy as np
import pytest

import armjit
from armjit.backends import Workload, registry, unregister
from tests.backends.toys import BoxMemory, Toy, chain, reference, sample


def test_the_documented_backend_works():
    page = (Path(__file__).parents[2] / "docs" / "backends.md").read_text()
    blocks, names = re.findall(r"```python\n(.*?)```", page, re.DOTALL), {}
    assert max(block.count("\n") for block in blocks) < 100
    try:
        exec("\n".join(blocks), names)
        assert np.allclose(names["model"](sample()), reference(names["network"], sample()), rtol=1e-6, atol=0)
    finally:
        unregister("Columns")


def test_entry_points_are_found_and_a_broken_one_is_skipped(tmp_path, monkeypatch):
    (tmp_path / "plugged.py").write_text(
        "from armjit.backends.cpu_ref import CpuRef\nclass Plugged(CpuRef):\n    id = 'Plugged'\n"
    )
    (folder := tmp_path / "plugged-1.dist-info").mkdir()
    (folder / "METADATA").write_text("Name: plugged\nVersion: 1\n")
    (folder / "entry_points.txt").write_text(
        "[armjit.backends]\nPlugged = plugged:Plugged\nBroken = plugged:Missing\nCpuRef = plugged:Plugged\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    registry._entry_points.cache_clear()
    try:
        with pytest.warns(UserWarning, match="is skipped") as caught:
            model = armjit.compile(chain("softmax"), ["Broken", "Plugged"])
    finally:
        registry._entry_points.cache_clear()
    assert len(caught) == 2
    assert model.placement[0].backend == "Plugged"


def test_a_context_lasts_as_long_as_its_model():
    toy = Toy("A")
    armjit.optimize(chain("softmax"), [toy])
    first, second = (armjit.compile(chain("softmax"), [toy]) for _ in range(2))
    assert toy.contexts == 2
    with first:
        first(sample())
    first.close()
    with pytest.raises(armjit.ArmjitError, match="closed"):
        first(sample())
    assert toy.contexts == 1
    second(sample())
    del second
    gc.collect()
    assert toy.contexts == 0


def test_sub_tensors_and_in_place_layers_save_memory_and_copies():
    network = armjit.Network()
    left, right = network.splitter(network.input("x", (2, 6)), 2, axis=1)
    twice = network.activation(network.activation(network.softmax(right)), "Square")
    network.output(network.concat([network.log_softmax(left), twice], axis=1), "y")
    created = []
    for able in (False, True):
        memory = BoxMemory("M")
        toy = Toy("A", memories=[memory], supports_sub_tensors=able, runs_in_place=lambda _, able=able: able)
        assert np.array_equal(
            armjit.compile(network, [toy])(sample((2, 6))), reference(network, sample((2, 6)))
        )
        assert {"Splitter", "Concat"}.isdisjoint(layer.type for layer, _, _ in toy.seen) == able
        created.append(memory.calls["create"])
    assert created == [8, 3]


def test_a_wrong_result_does_not_reach_the_next_backend():
    class Short(Workload):
        def run(self, inputs, outputs=None):
            return [inputs[0][:1]]

    toy = Toy("A", ["Activation"], create_workload=lambda subgraph: Short())
    with pytest.raises(armjit.ArmjitError, match=r"backend A gave float32\[1, 3\]"):
        armjit.compile(chain("activation", "softmax"), [toy, "CpuRef"])(sample())
