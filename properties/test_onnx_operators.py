"""Both backends answer a one-operator model as ONNX Runtime does, or the manual says why not."""

from collections import defaultdict
from pathlib import Path

import pytest
from hypothesis import assume, given, settings

from armjit.readers.onnx.lowering import lowerings
from properties.onnx_operators.differences import DIFFERENCES, REFUSALS, listed
from properties.onnx_operators.drawing import RECIPES, models
from properties.onnx_operators.verdict import BACKENDS, Peer, fault

BY_RECIPE = defaultdict(list)
for operator, function in RECIPES.items():
    BY_RECIPE[f"{function.__module__.rpartition('.')[2]}.{function.__name__}"].append(operator)


@pytest.fixture(scope="module")
def peer():
    pytest.importorskip("onnxruntime")
    started = Peer()
    yield started
    started.close()


@pytest.mark.parametrize("recipe", BY_RECIPE)
def test_both_backends_answer_as_onnx_runtime(peer, recipe):
    @settings(max_examples=settings().max_examples // 4)
    @given(models(BY_RECIPE[recipe]))
    def check(draft):
        expected = peer.answer(draft)
        assume(expected is not None)
        for backend in BACKENDS:
            problem = fault(draft, expected, backend)
            assert problem is None or listed(draft, problem), f"{backend}: {problem}"

    check()


def test_every_operator_has_a_recipe():
    random = {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
    too_new = {"Expm1", "Log1p"}
    read = {f"{domain}.{operator}" if domain else operator for domain, operator in lowerings()}
    assert read - RECIPES.keys() == random | too_new


def test_the_manual_lists_every_difference():
    manual = " ".join((Path(__file__).parents[1] / "docs" / "onnx.md").read_text().split())
    assert [words for words in (*DIFFERENCES, *REFUSALS.values()) if words not in manual] == []
