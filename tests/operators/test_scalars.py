"""`armjit.elementwise` on each kind of tensor, in a table, in vector form and in a loop."""

import math

import numpy as np
import pytest

import armjit
from armjit import Quantization, TensorInfo
from armjit.backends.cpu_acc.users.lay_out import is_elementwise
from armjit.errors import ArmjitError
from armjit.testing import check_operator
from tests.operators.examples import calling, long_only, mish, noise, on_both

INT8 = TensorInfo((None,), np.int8, Quantization(0.05, -7))
UINT8 = TensorInfo((None,), np.uint8, Quantization(0.02, 100))
LEVELS = np.float32([0.5, -1, 3, 8])


def is_fused(network):
    return is_elementwise(network.output_layers[0].inputs[0].producer)


def test_a_table_gives_the_bits_of_the_reference():
    x, wanted = np.arange(-128, 128, dtype=np.int8), Quantization(0.03, -100)
    y = on_both(calling(mish, INT8, quantization=wanted), x)
    real = INT8.quantization.dequantize(x)
    assert abs(y - wanted.quantize(real * np.tanh(np.log1p(np.exp(real))), np.int8).astype(int)).max() <= 1


@pytest.mark.parametrize(
    "infos",
    [
        pytest.param([INT8, UINT8], id="a table of pairs"),
        pytest.param([INT8, TensorInfo((None,))], id="with floats"),
        pytest.param([TensorInfo((None,), np.float16)] * 2, id="float16"),
        pytest.param([TensorInfo((None,), "BFloat16"), TensorInfo((), np.int32)], id="bfloat16"),
        pytest.param([TensorInfo((None, 1), bool), TensorInfo((None,))], id="a mask"),
    ],
)
def test_kinds_of_inputs(infos):
    check_operator(armjit.elementwise(lambda x, y: x * y if x > 0 else y - 0.3), *infos)


@pytest.mark.parametrize("dtype", [np.int32, np.uint8, *(pytest.param(x, marks=long_only) for x in "bhq")])
def test_integers_are_pythons_until_they_are_stored(dtype):
    def function(a, b):
        return a * 100 // 7 + a % (abs(b) + 1) - (a > b) + (a & b) - max(a, -b)

    bounds = np.iinfo(np.int32 if dtype == "q" else dtype)
    a, b = np.random.default_rng(0).integers(bounds.min, bounds.max, (2, 99), dtype, endpoint=True)
    network = calling(armjit.elementwise(function), *[TensorInfo((99,), dtype)] * 2)
    assert is_fused(network)
    wanted = np.array(list(map(function, a.tolist(), b.tolist()))).astype(dtype)
    np.testing.assert_array_equal(on_both(network, a, b), wanted, strict=True)


def test_floats_made_of_integers_keep_their_digits_and_saturate():
    network = calling(armjit.elementwise(lambda a: a * 1.5), TensorInfo((4,), np.int32))
    assert on_both(network, np.int32([2**24 + 3, -3, 2**31 - 1, -(2**31)])).tolist() == [
        *(25165828, -4, 2**31 - 1, -(2**31))
    ]


def test_booleans_in_and_out():
    a, b, info = np.bool_([0, 0, 1, 1]), np.bool_([0, 1, 0, 1]), TensorInfo((4,), bool)
    assert on_both(calling(armjit.elementwise(lambda a, b: a and not b), info, info), a, b).tolist() == [
        0,
        0,
        1,
        0,
    ]
    counted = calling(armjit.elementwise(lambda a, b: a + b), info, info, data_type=np.int32)
    assert on_both(counted, a, b).tolist() == [0, 1, 1, 2]
    inside = calling(armjit.elementwise(lambda x: -1 < x < 1), (3,), data_type=bool)
    assert on_both(inside, np.float32([0, 2, np.nan])).tolist() == [True, False, False]


def test_the_interpreter_overflows_where_a_kernel_does():
    for function in (lambda x: math.log(1 + math.exp(x)), lambda x: np.log(1 + np.exp(x))):
        assert on_both(calling(armjit.elementwise(function), (1,)), np.float32([100])) == np.inf


def test_float64_stays_wide_in_the_interpreter():
    function = armjit.elementwise(lambda x: math.exp(x) + 1e-12 if x else math.log(x))
    y = armjit.compile(calling(function, TensorInfo((2,), np.float64)), ["CpuRef"])(np.float64([1, 0]))
    assert y.tolist() == [math.e + 1e-12, -math.inf]


def halved(x):
    while abs(x) > 0.5:
        x /= 2
    return x


def looked_up(x):
    return LEVELS[int(abs(x)) % 4] * x


def recursive(x):
    return x if x < 1 else recursive(x - 1)


@pytest.mark.parametrize("function", [halved, pytest.param(looked_up, marks=long_only)])
def test_what_cannot_be_vectorized_runs_natively(function):
    operator = armjit.elementwise(function)
    assert not is_fused(calling(operator, (3,)))
    check_operator(operator, TensorInfo((None, None)))


@long_only
def test_recursion_falls_back_with_advice():
    model = armjit.compile(calling(armjit.elementwise(recursive), (1,)))
    assert model(np.float32([3.5])) == 0.5 and "it is recursive" in model.placement[0].reason


@long_only
def test_a_function_that_rejects_some_stored_values_needs_no_table():
    @armjit.elementwise
    def root(x):
        if x < 0:
            raise ValueError("it is negative")
        return math.sqrt(x)

    assert on_both(calling(root, INT8), np.int8([73])) == 33
    with pytest.raises(ValueError, match="it is negative"):
        armjit.compile(calling(root, INT8), ["CpuAcc"])(np.int8([-100]))


def test_attributes_and_defaults_are_constants_of_the_vector_form():
    @armjit.elementwise
    def polynomial(x, factors, mode, *, scale=2, table=None):
        total = 0
        for factor in factors:
            total = total * x + factor
        return scale * total + table[1] if mode == "scaled" and table is not None else total

    network, x = (
        calling(polynomial, (3,), factors=[1, 0.5, 2], mode="scaled", table=LEVELS),
        np.float32([0, 1, 2]),
    )
    assert is_fused(network) and on_both(network, x).tolist() == [3, 6, 13]


def test_mistakes_are_named():
    with pytest.raises(ArmjitError, match=r"mish\(x\) cannot take 2 argument"):
        calling(mish, (3,), (3,))
    with pytest.raises(ArmjitError, match="decorate it with"):
        calling(halved, (3,))
    with pytest.raises(ArmjitError, match="must return a real number"):
        armjit.compile(calling(armjit.elementwise(lambda x: None), (3,)), ["CpuRef"])(noise(3))
