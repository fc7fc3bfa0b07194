"""Random small .tflite models give LiteRT's results."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.tflite.oracle import assert_like_litert
from tests.tflite.recipes import RECIPES
from tests.tflite.writer import new_graph

seeds = st.integers(0, 2**32 - 1)
few = settings(max_examples=max(settings().max_examples // 4, 1))


@pytest.mark.parametrize("name", RECIPES)
@few
@given(seed=seeds)
def test_a_model_gives_litert_s_results(name, seed):
    assert_like_litert(RECIPES[name](new_graph(), np.random.default_rng(seed)))


@pytest.mark.filterwarnings("ignore::armjit.errors.FallbackWarning")
@given(name=st.sampled_from(list(RECIPES)), seed=seeds)
def test_so_it_does_on_the_fast_backend(name, seed):
    assert_like_litert(RECIPES[name](new_graph(), np.random.default_rng(seed)), backends=["CpuAcc", "CpuRef"])


@pytest.mark.parametrize("name", RECIPES)
def test_so_it_does_with_every_extent_left_open(name):
    model = RECIPES[name](graph := new_graph(), np.random.default_rng(1))
    for index in graph.record.inputs:
        graph[index].shapeSignature = [-1] * len(graph[index].shape)
    assert_like_litert(model)
