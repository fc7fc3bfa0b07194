import numpy as np
import pytest

from armjit.errors import ArmjitError
from armjit.tensors import DataType, Quantization, TensorInfo, swizzle

INFO = TensorInfo((2, 3, 4, 5), DataType.QSymmS8, Quantization((0.1, 0.2, 0.3), 0, axis=1))


def test_the_two_conventions():
    permuted, transposed = INFO.permuted((0, 2, 3, 1)), INFO.transposed((0, 2, 3, 1))
    assert (permuted.shape, permuted.quantization.axis) == ((2, 5, 3, 4), 2)
    assert (transposed.shape, transposed.quantization.axis) == ((2, 4, 5, 3), 3)


def test_swizzle_leaves_its_arguments_alone():
    array = np.arange(120, dtype=np.int8).reshape(INFO.shape)
    info, moved = swizzle(INFO, array, (0, 2, 3, 1))
    assert moved.shape == info.shape and moved.flags.c_contiguous
    assert moved[1, 4, 2, 3] == array[1, 2, 3, 4] == 119
    assert INFO.quantization.axis == 1


def test_ties_go_to_even_and_values_saturate():
    stored = Quantization(1.0, 1).quantize([0.5, 1.5, 2.5, -0.5, 1e30, -np.inf, np.nan], np.int8)
    assert stored.tolist() == [1, 3, 3, 1, 127, -128, -128]


@pytest.mark.parametrize("data_type", DataType)
def test_a_data_type_is_found_by_its_name_and_its_numpy_type(data_type):
    assert DataType.of(data_type.name) is data_type
    assert DataType.of(data_type.dtype, data_type.is_quantized).dtype == data_type.dtype


def test_one_scale_fits_a_shape_that_lacks_its_axis():
    info = TensorInfo((1, 1, 1), np.int8, Quantization(0.5, 0, axis=2))
    assert info.with_shape((1,)).quantization == Quantization(0.5)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: INFO.permuted((0, 1, 2)), "no permutation of 4"),
        (lambda: INFO.transposed((0, 1, 1, 2)), "no permutation"),
        (lambda: INFO.transposed((0.0, 1, 2, 3)), "no permutation"),
        (lambda: swizzle(INFO, np.zeros((2, 3), np.int8), (0, 1, 2, 3)), "has shape"),
        (lambda: swizzle(INFO, np.zeros(INFO.shape), (0, 1, 2, 3)), "holds float64"),
        (lambda: TensorInfo((2, -1)), "negative"),
        (lambda: TensorInfo((2.0,)), "integers"),
        (lambda: TensorInfo((1,) * 9), "at most 8"),
        (lambda: TensorInfo((1,), None), "neither"),
        (lambda: TensorInfo((1,), str), "cannot hold"),
        (lambda: TensorInfo((1,), np.float32, Quantization(1)), "cannot be quantized"),
        (lambda: TensorInfo((1,), np.uint8, Quantization(1, -1)), "zero points"),
        (lambda: INFO.with_shape((2, 4)), "3 scales do not fit"),
        (lambda: INFO.quantization.dequantize(np.zeros((2, 1), np.int8)), "3 scales do not fit"),
        (lambda: swizzle(np.zeros(2), INFO, (0,)), "TensorInfo first"),
        (lambda: Quantization(1).quantize([1.0], np.float32), "are integers"),
        (lambda: Quantization(1).quantize("a", np.int8), "real numbers"),
        (lambda: Quantization(1).quantize([[1], []], np.int8), "real numbers"),
        (lambda: Quantization(1).dequantize(None), "real numbers"),
        (lambda: Quantization(0), "positive"),
        (lambda: Quantization(1e-60), "positive"),
        (lambda: Quantization(1, 0.5), "integers"),
        (lambda: Quantization((1, 2)), "need an axis"),
        (lambda: Quantization((1, 2), (1, 2, 3), 0), "do not go with"),
    ],
)
def test_mistakes(make, message):
    with pytest.raises(ArmjitError, match=message):
        make()
