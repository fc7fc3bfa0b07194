"""Permuting a tensor moves its data and its quantization together."""

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from armjit.tensors import DataType, Quantization, TensorInfo, inverse, swizzle


@st.composite
def permuted_tensors(draw):
    """Extents are often equal, so that scales on the wrong axis still fit."""
    shape = draw(st.lists(st.sampled_from([3, 3, 3, 2, 1, 0]), max_size=6))
    random = np.random.default_rng(draw(st.integers(0, 99)))
    axis = draw(st.sampled_from([*(i for i, n in enumerate(shape) if n), None]))
    count = 1 if axis is None else shape[axis]
    quantization = Quantization(random.uniform(0.1, 2, count), random.integers(-9, 9, count), axis)
    array = np.asarray(random.integers(-128, 128, shape), np.int8)
    return TensorInfo(shape, DataType.QAsymmS8, quantization), array, draw(st.permutations(range(len(shape))))


def assert_commutes(info, array, mappings):
    moved_info, moved = swizzle(info, array, mappings)
    expected = np.moveaxis(info.quantization.dequantize(array), range(array.ndim), mappings)
    np.testing.assert_array_equal(moved_info.quantization.dequantize(moved), expected, strict=True)


@settings(max_examples=100)
@given(permuted_tensors())
def test_permutations_round_trip(drawn):
    info, array, mappings = drawn
    back_info, back = swizzle(*swizzle(info, array, mappings), inverse(mappings))
    assert back_info == info
    np.testing.assert_array_equal(back, array, strict=True)
    assert not np.shares_memory(back, array)
    assert info.permuted(mappings).transposed(mappings) == info
    assert info.transposed(mappings).shape == array.transpose(mappings).shape


@settings(max_examples=100)
@given(permuted_tensors())
def test_dequantizing_commutes_with_permuting(drawn):
    assert_commutes(*drawn)


@pytest.mark.parametrize(
    "wrong_axis", [lambda axis, axes: axis, lambda axis, axes: axes[axis]], ids=["stays", "other convention"]
)
def test_the_property_notices_scales_on_the_wrong_axis(monkeypatch, wrong_axis):
    def transposed(info, axes):
        shape, q = [info.shape[axis] for axis in axes], info.quantization
        if q.axis is not None:
            # Only where the scales still fit, so that the values have to give it away.
            wrong = wrong_axis(q.axis, axes)
            q = q.along(wrong if shape[wrong] == len(q.scales) else axes.index(q.axis))
        return TensorInfo(shape, info.data_type, q)

    monkeypatch.setattr(TensorInfo, "transposed", transposed)

    @settings(max_examples=100, phases=[Phase.generate])
    @given(permuted_tensors())
    def commutes(drawn):
        assert_commutes(*drawn)

    with pytest.raises(AssertionError, match="not equal"):
        commutes()


@given(st.floats(1e-6, 1e3), st.integers(0, 100), st.sampled_from([np.int8, np.uint8, np.int16]))
def test_quantizing_undoes_dequantizing(scale, zero, dtype):
    stored = np.arange(np.iinfo(dtype).min, np.iinfo(dtype).max + 1).astype(dtype)
    quantization = Quantization(scale, zero)
    np.testing.assert_array_equal(quantization.quantize(quantization.dequantize(stored), dtype), stored)
