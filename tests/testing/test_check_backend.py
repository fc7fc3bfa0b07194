import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from armjit.backends.interface import SubgraphViews
from armjit.errors import InvalidArgumentError, UnknownNameError
from armjit.testing import BackendError, check_backend, check_case, random_case
from armjit.testing.checking import check_in_models
from tests.testing import planted

ROOT = Path(__file__).resolve().parents[2]


def python(source):
    return subprocess.run([sys.executable, "-"], input=source, cwd=ROOT, capture_output=True, text=True)


def test_a_sound_backend_passes_on_just_what_it_claims():
    counts = check_backend(planted.Sound, examples=10)
    assert sorted(counts) == sorted(planted.Sound.types)
    assert min(counts.values()) >= 10


@pytest.mark.parametrize(
    ("backend", "layer_type"),
    [
        (planted.DropsTheTail, "FullyConnected"),
        (planted.RoundsTiesUp, "Quantize"),
        (planted.AveragesThePadding, "Pooling2d"),
    ],
)
def test_a_planted_bug_is_found_and_shrunk_to_a_script(backend, layer_type):
    with pytest.raises(BackendError) as caught:
        check_backend(backend, layer_types=layer_type)
    failure = pickle.loads(pickle.dumps(caught.value))
    assert [layer.type for layer in failure.case.layers] == [layer_type]
    assert failure.case.inputs[0].size <= 64
    assert failure.problem in python(failure.script).stderr
    assert python(failure.script.replace(backend.__name__, "Sound")).returncode == 0


def test_a_bug_that_needs_a_graph_is_found():
    with pytest.raises(BackendError) as caught:
        check_backend(planted.ClobbersAnInput, layer_types=["Activation", "Addition"])
    assert 2 <= len(caught.value.case.layers) <= 3


@pytest.mark.parametrize(
    ("backend", "situation"),
    [(planted.KeepsItsFirstShape, "at other extents"), (planted.GoesStale, "with state, in run 3")],
)
def test_a_bug_that_needs_a_larger_model_is_found(backend, situation):
    with pytest.raises(BackendError, match=situation) as caught:
        check_backend(backend, examples=15, layer_types="Activation", data_types="Float32")
    assert situation in python(caught.value.script).stderr


@pytest.mark.parametrize(
    ("backend", "layer_type", "situation"),
    [
        (planted.KeepsItsFirstWidth, "Activation", "at other extents"),
        (planted.KeepsItsOperands, "Addition", "with other values"),
        (planted.KeepsItsOperands, "RnnSequence", "with state"),
        (planted.PacksByName, "FullyConnected", "in a branch"),
    ],
)
def test_each_situation_changes_what_a_backend_might_keep(backend, layer_type, situation):
    problems = []
    for seed in range(10):
        case = random_case(seed, layer_type, "Float32", most_layers=1)
        check_case(backend(), case)
        try:
            check_in_models(backend(), case)
        except BackendError as failure:
            problems.append(failure.problem)
    assert any(situation in problem for problem in problems), problems


def test_a_recurrent_layer_among_other_types_gets_into_larger_models():
    backend = planted.RepeatsARecurrentLayer
    with pytest.raises(BackendError) as caught:
        check_backend(backend, examples=8, layer_types=backend.types, data_types="Float32")
    assert [layer.type for layer in caught.value.case.layers] == ["RnnSequence"]


def test_recurrent_layers_are_drawn():
    class Recurrent(planted.Sound):
        types = ("GruSequence", "Lstm", "LstmSequence", "RnnSequence", "UnidirectionalSequenceLstm")

    assert sorted(check_backend(Recurrent, examples=2, layer_types=Recurrent.types)) == list(Recurrent.types)


class DeletesActivations(planted.Sound):
    def optimize_subgraph(self, layers):
        idle = [x for x in layers if x.type == "Activation" and x.inputs[0].info == x.outputs[0].info]
        return SubgraphViews(deleted=idle, untouched=[layer for layer in layers if layer not in idle])


def test_a_backends_own_rewrites_are_checked_too():
    with pytest.raises(BackendError, match="is wrong in"):
        check_backend(DeletesActivations, layer_types="Activation")


class Misbehaving(planted.Sound):
    def __init__(self, run):
        super().__init__()
        self.run = run

    def create_workload(self, subgraph):
        workload = super().create_workload(subgraph)
        proper = workload.run
        workload.run = lambda inputs, outputs=None: self.run(proper, inputs, outputs)
        return workload


@pytest.mark.parametrize(
    ("run", "problem"),
    [
        (lambda run, inputs, outputs: 1 / 0, "raised ZeroDivisionError"),
        (lambda run, inputs, outputs: run(inputs), "into the caller's arrays"),
        (lambda run, inputs, outputs: (run(inputs, outputs), inputs[0].fill(7))[0], "wrote to an input"),
        (lambda run, inputs, outputs: [run(inputs)[0].astype(np.float64)], "is float64"),
        (lambda run, inputs, outputs: [], "came as 0 arrays"),
    ],
)
def test_breaches_of_the_workload_contract(run, problem):
    with pytest.raises(BackendError, match=problem):
        check_case(Misbehaving(run), random_case(1, "Activation", "Float32", most_layers=1))


def test_nothing_to_check_is_no_pass():
    with pytest.raises(InvalidArgumentError, match="nothing was checked"):
        check_backend(planted.Sound, layer_types="Softmax")
    with pytest.raises(UnknownNameError, match="cannot draw Conv; choose from"):
        check_backend(planted.Sound, layer_types="Conv")


@pytest.mark.parametrize(("at_end", "offset"), [(True, 12), (False, -1)])
def test_a_read_beyond_a_guarded_array_ends_the_process(at_end, offset):
    finished = python(
        "import ctypes, resource, numpy\n"
        "from armjit.backends.cpu_acc.native.memory import guarded_copy\n"
        "resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
        f"x = guarded_copy(numpy.ones(3, 'float32'), {at_end})\n"
        "print(x.sum(), flush=True)\n"
        f"ctypes.string_at(x.ctypes.data + {offset}, 1)\n"
    )
    assert finished.stdout == "3.0\n"
    assert finished.returncode < 0


def test_only_the_strategies_need_hypothesis():
    finished = python(
        "import sys; sys.modules['hypothesis'] = None\n"
        "import armjit.testing; print(len(armjit.testing.random_case(0).inputs) > 0)\n"
        "import armjit.testing.strategies\n"
    )
    assert finished.stdout == "True\n"
    assert "MissingDependencyError: property tests need Hypothesis" in finished.stderr
