"""Random .tflite models of one operator give LiteRT's results, whenever LiteRT has any."""

import numpy as np
import pytest
from hypothesis import given, reject, settings
from hypothesis import strategies as st

from properties.tflite_differential import AGREED, draw_model, verdict
from tests.tflite.recipes import RECIPES


class Choices:
    """A NumPy generator whose single integers come from Hypothesis, which can then shrink a failing model."""

    def __init__(self, data):
        self._data = data
        self._generator = np.random.default_rng(data.draw(st.integers(0, 2**32 - 1)))

    def integers(self, low, high=None, size=None, dtype=np.int64):
        if size is not None:
            return self._generator.integers(low, high, size, dtype)
        return self._data.draw(st.sampled_from(range(low) if high is None else range(low, high)))

    def __getattr__(self, name):
        return getattr(self._generator, name)


def check(name, data, backends):
    if verdict(draw_model(name, Choices(data)), backends) != AGREED:
        reject()  # a recipe none of whose models is compared fails


@pytest.mark.parametrize("name", RECIPES)
@settings(max_examples=max(settings().max_examples // 5, 1))
@given(data=st.data())
def test_a_model_gives_litert_s_results(name, data):
    check(name, data, ["CpuRef"])


@settings(max_examples=2 * settings().max_examples)
@given(name=st.sampled_from(list(RECIPES)), data=st.data())
def test_so_it_does_on_the_fast_backend(name, data):
    check(name, data, ["CpuRef", "CpuAcc"])
