"""However a graph is split between backends and their kinds of memory, the answer is CpuRef's."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import armjit
from armjit.backends import Capability, MemorySource
from armjit.optimizer.passes import default_passes
from armjit.testing import compare_network, strategies
from tests.backends.toys import BoxMemory, Toy

# These have properties of their own, and some change the last bits of floats.
REWRITES = [step.name for step in default_passes().passes if step.stage == "ir"]

forms = st.sampled_from([MemorySource(0), MemorySource.Malloc, MemorySource.DmaBuf, MemorySource(3)])
memories = st.one_of(
    st.none(),
    st.builds(list),
    st.lists(
        st.builds(
            BoxMemory,
            st.uuids().map(str),
            forms,
            forms,
            capability=st.sampled_from([None, None, *Capability]),
            declines=st.booleans(),
        ),
        min_size=1,
        max_size=1,
    ),
)


def hint_at_random(network, ids, data):
    for layer in network.layers:
        layer.hint = data.draw(st.sampled_from(ids), label=str(layer))


@settings(max_examples=4 * settings().max_examples)
@given(strategies.graph_cases(), memories, memories, st.booleans(), st.booleans(), st.data())
def test_any_split_over_three_backends_gives_the_same_bits(case, first, second, importing, exporting, data):
    expected = armjit.compile(case.network, ["CpuRef"], disabled_passes=REWRITES).run(case.feeds)
    eager = {"supports_sub_tensors": True, "runs_in_place": lambda _: True, "fuses": lambda _: True}
    backends = [Toy("A", memories=first, **eager), Toy("B", memories=second), "CpuRef"]
    hint_at_random(case.network, ["A", "B", "CpuRef"], data)
    options = {"import_memory": importing, "export_memory": exporting, "disabled_passes": REWRITES}
    model = armjit.compile(case.network, backends, **options)
    buffers = {name: np.zeros_like(array, order="C") for name, array in expected.items()}
    for results in (model.run(case.feeds), model.run(case.feeds, buffers)):
        for name, array in expected.items():
            np.testing.assert_array_equal(results[name], array, strict=True)


@given(strategies.graph_cases(), memories, st.data())
def test_any_split_with_cpu_acc_agrees_with_the_reference(case, memory, data):
    hint_at_random(case.network, ["CpuAcc", "A", "CpuRef"], data)
    model = armjit.compile(case.network, ["CpuAcc", Toy("A", memories=memory), "CpuRef"], threads=1)
    assert compare_network(case.network, case.inputs, list(model.run(case.feeds).values())) is None
