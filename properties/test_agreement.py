"""CpuAcc agrees with CpuRef."""

import zlib

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from armjit.backends.cpu_acc import CpuAcc
from armjit.testing import LAYER_TYPES, check_backend, random_case, strategies
from armjit.testing.recipes import RECIPES
from properties import endurance
from properties.agreement import check_model, check_workload, cpu_acc, overlapping, split

EXAMPLES = settings().max_examples


def seed_for(*names):
    """Each instruction set gets cases of its own: most faults are common to all, and more cases find more."""
    return zlib.crc32(" ".join(names).encode())


@pytest.mark.parametrize("layer_type", LAYER_TYPES)
def test_each_layer_type(layer_type, instruction_set):
    # Plain seeds, as Hypothesis would spend so few examples on the very smallest cases.
    first = seed_for(layer_type, instruction_set)
    for number in range(first, first + (1 + RECIPES[layer_type].weight) * EXAMPLES // 25):
        case = random_case(number, layer_type, most_layers=1)
        refused = cpu_acc(instruction_set).refusal(case.layers[0])
        (check_model if refused else check_workload)(case, instruction_set)


def test_random_graphs(instruction_set):
    @seed(seed_for(instruction_set))
    @given(strategies.graph_cases(backend=cpu_acc(instruction_set)))
    def holds(case):
        check_workload(case, instruction_set)

    holds()


def test_random_graphs_split_between_the_backends(instruction_set):
    @seed(seed_for(instruction_set, "split"))
    @given(strategies.graph_cases(), st.randoms(use_true_random=False))
    def holds(case, generator):
        check_model(split(case, generator), instruction_set)

    holds()


@given(strategies.graph_cases(data_types=["Float32", "QAsymmS8"], backend=CpuAcc(), most_layers=14))
def test_no_two_live_blocks_of_the_arena_overlap(case):
    workload = CpuAcc().create_workload(case.network.copy())
    assert overlapping(workload.blocks) == []
    assert all(0 <= block.offset <= workload.arena_bytes - block.size for block in workload.blocks)


def test_check_backend_passes_cpu_acc():
    counts = check_backend(CpuAcc, examples=max(EXAMPLES // 8, 2))
    assert {"Convolution2d", "DepthwiseConvolution2d", "FullyConnected", "Softmax"} <= set(counts)


def test_eight_threads_on_one_model_get_the_serial_answers():
    wrong, _ = endurance.endure(endurance.network(), runs=16 * EXAMPLES, callers=8, threads=2)
    assert wrong == 0
