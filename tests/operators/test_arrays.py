"""`armjit.operator`: shape rules, attributes, threads and exceptions, and `check_operator` itself."""

import numba
import numpy as np
import pytest
from numba.extending import overload

import armjit
from armjit import TensorInfo
from armjit.errors import ArmjitError
from armjit.testing import OperatorError, check_operator
from tests.graph.test_control import function
from tests.operators.examples import calling, long_only, mish, noise, on_both, roll

like_its_input = armjit.operator(outputs=lambda x, **attributes: x)


class TooLargeError(Exception):
    pass


def test_threads_share_the_split_axis_at_any_extent():
    check_operator(roll, TensorInfo((None, None)), shift=2)
    model = armjit.compile(calling(roll, (None, None), shift=1), ["CpuAcc"], threads=3)
    for shape in [(1, 3), (301, 200), (0, 4), (4, 0), (2, 9000)]:
        np.testing.assert_array_equal(model(noise(*shape)), np.roll(noise(*shape), 1, 1))


def test_the_check_finds_a_wrong_use_of_start_and_stop():
    @armjit.operator(outputs=lambda x: x, split=-1)
    def copy(x, out, start, stop):
        for i in range(start, stop):
            out[i] = x[i - start]

    with pytest.raises(OperatorError, match="threads give other results") as failure:
        check_operator(copy, TensorInfo((None,)))
    assert failure.value.inputs[0].ndim == 1


def test_the_check_finds_another_result_and_an_index_out_of_bounds():
    def offset():
        return 0

    overload(offset)(lambda: lambda: 1)

    @like_its_input
    def shifted(x, out):
        for i in range(3):
            out[i] = x[i + offset()]

    with pytest.raises(OperatorError, match=r"shifted\(.*wrong in 3 of 4 elements"):
        check_operator(shifted, noise(4))
    with pytest.raises(OperatorError, match=r"IndexError.* in CpuAcc"):
        check_operator(shifted, noise(3))
    with pytest.raises(OperatorError, match=r"IndexError.* in the interpreter"):
        check_operator(shifted, noise(2))
    with pytest.raises(ArmjitError, match="an array or a TensorInfo"):
        check_operator(shifted, (3,))


def test_the_check_gives_numba_s_reason_and_the_line():
    @like_its_input
    def by_python(x, out):
        out[0] = len(repr(object()))

    with pytest.raises(OperatorError, match=r"(?s)CpuAcc refuses it.*Numba cannot.*test_arrays.py\", line"):
        check_operator(by_python, noise(3))


def test_exceptions_keep_their_class_and_their_values():
    @like_its_input
    def strict(x, out):
        if x[0] == 1:
            raise ValueError("static")
        if x[0] == 2:
            raise TooLargeError("length", len(x))
        out[0] = 7

    model = armjit.compile(calling(strict, (None,)), ["CpuAcc"])
    with pytest.raises(ValueError, match=r"(?s)static.*strict"):
        model(np.float32([1]))
    with pytest.raises(TooLargeError) as raised:
        model(np.float32([2, 0, 0]))
    assert raised.value.args == ("length", 3)
    assert model(np.float32([0, 0])).tolist() == [7, 0]


@long_only
def test_exceptions_from_numba_s_library_and_with_an_array():
    @armjit.operator(lambda x: x.with_shape((3,)))
    def copy(x, out):
        if len(x) == 2:
            raise ValueError(x * 2)
        out[:] = x

    model = armjit.compile(calling(copy, (None,)), ["CpuAcc"])
    with pytest.raises(ValueError, match="cannot assign slice"):
        model(noise(4))
    with pytest.raises(ValueError, match=r"\[2\. 4\.\]"):
        model(np.float32([1, 2]))


@long_only
def test_a_formatted_exception_from_any_thread():
    @armjit.operator(outputs=lambda x: x, split=0)
    def positive(x, out, start, stop):
        for i in range(start, stop):
            if x[i] < 0:
                raise ValueError(f"element {i} is negative")

    model, x = armjit.compile(calling(positive, (None,)), ["CpuAcc"], threads=3), np.ones(10**5, np.float32)
    for place in range(0, len(x), 4999):
        x[place] = -1
        with pytest.raises(ValueError, match=f"element {place} is"):
            model(x)
        x[place] = 1
        assert not model(x).any()


@long_only
def test_allocation_numpy_calls_and_several_outputs():
    @armjit.operator(outputs=lambda x, k: [x.with_shape((k,)), TensorInfo((k,), np.int64), TensorInfo(())])
    @numba.njit(fastmath=False)
    def largest(x, values, places, mean, k):
        order = np.argsort(-x)[:k]
        values[:], places[:], mean[()] = x[order], order, np.mean(np.exp(x))

    check_operator(largest, noise(50), k=3)


@long_only
def test_random_numbers_are_drawn_anew_in_each_run():
    @like_its_input
    def jitter(x, out):
        for i in range(len(x)):
            out[i] = np.random.random()

    network = armjit.Network()
    network.output(network.call(jitter, np.zeros(999, np.float32)))
    model = armjit.compile(network, ["CpuAcc"])
    first, second = model(), model()
    assert 0.4 < first.mean() < 0.6 and (first != second).mean() > 0.9


@long_only
def test_attributes_of_each_kind_reach_the_function_and_a_file(tmp_path):
    @like_its_input
    def probe(x, out, count, gain, flag, mode, sizes, table, data, nothing=None, *, last=9):
        out[0], out[1], out[2], out[3], out[4] = count, gain, flag, mode == "same", sizes[len(x) % 2]
        out[5], out[6], out[7], out[8] = table[1, 0], data[1], nothing is None, last

    attributes = {"count": np.int32(3), "gain": -np.inf, "flag": True, "mode": "same", "sizes": [1, 2.5]}
    attributes |= {"table": np.int16([[1, 2], [6, 4]]).T, "data": b"\0\xff"}
    calling(probe, (9,), **attributes).save(tmp_path / "m.armjit")
    network = armjit.read(tmp_path / "m.armjit", operators={"probe": probe})
    assert on_both(network, noise(9)).tolist() == [3, -np.inf, 1, 1, 2.5, 2, 255, 1, 9]


@long_only
@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int8, np.int64, np.float64])
def test_arrays_come_as_they_are_stored(dtype):
    @like_its_input
    def flip(x, out):
        for i in range(len(x)):
            out[i] = x[-1 - i]

    quantization = armjit.Quantization(0.1, 3) if np.dtype(dtype).kind in "iu" and dtype != np.int64 else None
    check_operator(flip, TensorInfo((None,), dtype, quantization))


def test_float16_arrays_are_converted_around_the_call():
    x = noise(2, 4).astype(np.float16)
    model = armjit.compile(calling(roll, TensorInfo((2, 4), np.float16), shift=1))
    np.testing.assert_array_equal(model(x), np.roll(x, 1, 1))
    assert {each.backend for each in model.placement} == {"CpuAcc"}
    model = armjit.compile(calling(roll, (2, 4), shift=1), float16=True)
    np.testing.assert_array_equal(model(x.astype(np.float32)), np.roll(x, 1, 1))
    assert {each.backend for each in model.placement} == {"CpuAcc"}


def lengths(x, first, second):
    first[0], second[0] = len(first), len(second)


@pytest.mark.parametrize(
    ("rule", "most_plans"),
    [
        (lambda n: (3 * n + 1) // 2, 1),
        (lambda n: 7 if n == 3 else n, 2),
        pytest.param(lambda n: 7 if n != 96 else n, 2, marks=long_only),
        pytest.param(lambda n: min(n, 4), 2, marks=long_only),
        pytest.param(lambda n: {3: 1, 5: 2}.get(n, 9), 4, marks=long_only),
        pytest.param(lambda n: int(np.ceil(n / 2)), 4, marks=long_only),
        pytest.param(lambda n: n**2, 4, marks=long_only),
    ],
)
def test_shape_rules_take_unknown_extents_for_integers(rule, most_plans):
    operator = armjit.operator(lambda x: [x.with_shape((rule(x.shape[0]),)), TensorInfo((2,), np.int32)])(
        lengths
    )
    model, plans = armjit.compile(calling(operator, (None,)), ["CpuAcc"]), set()
    for n in (5, 3, 96, 6):
        first, second = model(noise(n))
        assert (len(first), first[0], second.tolist()) == (rule(n), rule(n), [2, 0])
        plans.update(model.workloads)
    assert len(plans) <= most_plans


@pytest.mark.parametrize(
    ("rule", "keywords", "message"),
    [
        (lambda x: x.shape, {}, "must give TensorInfos"),
        (lambda x: [], {}, "must give TensorInfos"),
        (lambda x: x.shape[5], {}, "the shape rule of lengths raised IndexError"),
        (lambda x: x.with_shape((None,)), {}, "leaves an extent open"),
        (lambda x: x, {}, "cannot take 2 argument"),
        (lambda x: [x, x], {"size": 1}, "unexpected keyword argument 'size'"),
        (lambda x: [x, x], {"size": {}}, "the attribute size is dict"),
    ],
)
def test_bad_rules_and_attributes(rule, keywords, message):
    with pytest.raises(ArmjitError, match=message):
        calling(armjit.operator(rule)(lengths), (3,), **keywords)


def test_operators_inside_a_loop(tmp_path):
    condition = function(lambda n, i, x: n.comparison(i, 3, "Less"), (), (None, 5))
    body = function(lambda n, i, x: [n.addition(i, 1), n.call(mish, n.call(roll, x, shift=1))], (), (None, 5))
    function(lambda n, i, x: n.while_([i, x], condition, body, 2), (), (None, 5)).save(tmp_path / "m.armjit")
    x = wanted = noise(2, 5)
    for _ in range(3):
        wanted = np.vectorize(mish)(np.roll(wanted, 1, 1))
    for backend in ("CpuAcc", "CpuAcc", "CpuRef", "CpuRef"):  # the second of each starts warm
        model = armjit.compile(tmp_path / "m.armjit", [backend], operators={"mish": mish, "roll": roll})
        np.testing.assert_allclose(model(np.float32(0), x)[1], wanted, rtol=1e-5)


def test_a_shape_rule_waits_for_ranks_that_are_not_known_yet():
    def one_for_each_row(x, mask):
        (rows, _, _), (_, _) = x.shape, mask.shape
        return mask.with_shape((rows,))

    @armjit.operator(outputs=one_for_each_row)
    def count(x, mask, counts):
        counts[:] = mask.sum(1)

    network = armjit.Network()
    y = network.call(count, network.input("x", None), network.input("mask", None, np.int32))
    assert (y.info.shape, y.info.dtype) == (None, np.int32)
    network.output(y, "y")
    inputs = {"x": np.ones((2, 3, 4), np.float32), "mask": np.ones((2, 3), np.int32)}
    assert armjit.compile(network, ["CpuRef"]).run(inputs)["y"].tolist() == [3, 3]


@pytest.mark.parametrize("declared", [(None, None, None), (None, 5, 3), None])
def test_a_shape_rule_may_insist_on_an_extent_that_is_not_known_yet(declared):
    def one_row_of_colours(x, gain):
        (rows, _, channels), () = x.shape, gain.shape
        if rows != 1 or channels != 3:
            raise ValueError("it takes one row of three channels")
        return x

    @armjit.operator(outputs=one_row_of_colours)
    def brighten(x, gain, y):
        y[...] = x * gain

    network = armjit.Network()
    network.output(network.call(brighten, network.input("x", declared), network.input("gain", None)), "y")
    model, x = armjit.compile(network, ["CpuRef"]), np.ones((2, 5, 3), np.float32)
    np.testing.assert_array_equal(model(x[:1], np.float32(2)), 2 * x[:1])
    with pytest.raises(armjit.ArmjitError, match="one row of three channels"):
        model(x, np.float32(2))
    with pytest.raises(armjit.ArmjitError, match="one row of three channels"):
        network.call(brighten, network.input("grey", (None, None, 1)), network.constant(2.0))
