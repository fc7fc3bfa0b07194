"""The plain kernels give their references' results, for static and unknown extents, and for empty tensors."""

import zlib
from unittest import mock

import numpy as np
import pytest

from armjit import Quantization
from armjit.backends.cpu_acc.configure import threads as sharing
from armjit.errors import IndexOutOfRangeError
from armjit.layers.gathering import SCATTERS
from armjit.layers.resize import ARITHMETICS, COORDINATES, ROUNDINGS
from properties.native import IS_LONG, check, check_calls, checked, network_for, run_natively, variants

SHAPES = [(3, 5), (1, 1), (9, 33), (0, 4), (2, 17), (4, 0)]
STEPS = Quantization(0.05, 3)


@pytest.fixture(params=range(20 if IS_LONG else 1))
def rng(request):
    return np.random.default_rng(zlib.crc32(request.node.name.encode()))


def values(rng, shape, dtype=np.float32, extreme=True):
    """With many ties, and some of the type's extremes."""
    kind = np.dtype(dtype).kind
    if kind == "b":
        return rng.random(shape) < 0.4
    x = (rng.integers(0 if kind == "u" else -6, 7, shape) / (2 if kind == "f" else 1)).astype(dtype)
    rare = [np.nan, np.inf, -np.inf, -0.0] if kind == "f" else [np.iinfo(dtype).min, np.iinfo(dtype).max]
    return np.where(rng.random(shape) < 0.1 * extreme, rng.choice(np.array(rare, dtype), shape), x)


def indices(rng, extent, shape, dtype=np.int64):
    return rng.integers(-extent, max(extent, 1), shape, dtype)


def steps_of(dtype):
    return [STEPS] if dtype == np.int8 else []


@pytest.mark.parametrize("dtype", variants([np.float32, np.int8], np.float16, np.int64, np.uint8))
def test_running_totals(rng, dtype):
    def build(n, x):
        flags = [(axis, exclusive, reverse) for axis in (0, -1) for exclusive in (0, 1) for reverse in (0, 1)]
        return [add(x, axis, bool(a), bool(b)) for add in (n.cum_sum, n.cum_prod) for axis, a, b in flags]

    check(build, [[values(rng, shape, dtype)] for shape in SHAPES], quantizations=steps_of(dtype), plans=1)


@pytest.mark.parametrize(("dtype", "delta"), variants([(np.int64, -2), (np.float32, 0.3)], (np.int32, 3)))
@pytest.mark.parametrize("from_data", [False, True])
def test_range(dtype, delta, from_data):
    def build(n, x):
        limit = n.reduce(x, function="Sum") if from_data else n.cast(n.gather(n.shape(x), 0), data_type=dtype)
        start = 1 if delta > 0 else 20
        return [
            n.range(start, limit, delta, running_sum, "Float32", data_type=dtype)
            for running_sum in (False, True)
        ]

    calls = [[np.ones(count, dtype)] for count in (7, 2, 100, 0, 21, 20)]
    check_calls(network_for(build, calls), calls, plans=1)


@pytest.mark.parametrize("dtype", variants([np.float32], np.int64, np.bool_, np.int8))
def test_non_zero_and_masks(rng, dtype):
    def build(n, x, data):
        positions = n.non_zero(x)
        picked = n.gather_nd(data, positions)
        return positions, picked, n.scatter_nd(data, positions, n.multiplication(picked, 2))

    masks = [values(rng, shape, dtype) for shape in SHAPES]
    masks[2:2] = [np.full((2, 3), value, dtype) for value in (0, 1, STEPS.zero_point)]
    check(build, [[x, values(rng, x.shape)] for x in masks], quantizations=steps_of(dtype))


@pytest.mark.parametrize("dtype", variants([np.float32, np.int8], np.float16, np.int64, np.uint8))
def test_top_k(rng, dtype):
    def build(n, x):
        whole = n.gather(n.shape(x), 1)
        choices = [(2, -1, True), (2, 0, False), (whole, 1, True), (whole, 1, False), (0, 1, True)]
        return [y for k, axis, largest in choices for y in n.top_k(x, k, axis, largest)]

    shapes = [(3, 5, 2), (2, 1, 2), (9, 33, 7), (2, 0, 3)]
    check(build, [[values(rng, shape, dtype)] for shape in shapes], quantizations=steps_of(dtype))


def test_a_count_from_the_data_may_be_zero(rng):
    def build(n, x, counts):
        k = n.reduce(counts, function="Sum")
        return [
            *n.top_k(x, k),
            n.one_hot(counts, np.float32(1), np.float32(0), k),
            n.tile(x, n.reshape(k, [1])),
        ]

    calls = [[values(rng, 9), np.full(100, 0, np.int32)] for _ in range(4)]
    for (_, counts), k in zip(calls, (3, 0, 9, 1), strict=True):
        counts[:k] = 1
    check_calls(network_for(build, calls), calls, plans=1)


@pytest.mark.parametrize("centred", [False, True])
def test_non_max_suppression(rng, centred):
    def call(images, classes, count, most):
        limits = np.int64(most), np.float32(rng.choice([0, 0.2, 0.5])), np.float32(rng.choice([-9, 0, 1]))
        return [values(rng, (images, count, 4)), values(rng, (images, classes, count)), *limits]

    sizes = [
        (2, 3, 40, 5),
        (1, 1, 1, 1),
        (1, 2, 200, 2**62),
        (1, 2, 9, 0),
        (1, 1, 9, -1),
        (0, 2, 3, 1),
        (1, 2, 0, 3),
    ]
    check(lambda n, *inputs: n.non_max_suppression(*inputs, centred), [call(*x) for x in sizes], plans=1)


@pytest.mark.parametrize("dtype", variants([np.uint8], np.float32))
@pytest.mark.parametrize(("regular", "slots"), [(False, 1), (False, 2), (False, 5), (True, 1), (True, 2)])
def test_detection_post_process(rng, dtype, regular, slots):
    def build(n, *inputs):
        return n.detection_post_process(*inputs, 6, 3, slots, 2, 0.2, 0.4, regular, (10, 10, 5, 5))

    def call(count):
        anchors = rng.uniform(0.2, 1, (count, 4)).astype(np.float32)
        return [
            values(rng, (1, count, 4), dtype, False),
            values(rng, (1, count, 3 + slots % 2), dtype),
            anchors,
        ]

    quantizations = [Quantization(0.25, 2)] * 2 if dtype == np.uint8 else []
    check(build, [call(count) for count in (50, 1, 300, 4, 0)], 1e-6, quantizations, plans=2)


@pytest.mark.parametrize("dtype", variants([np.float32, np.int8], np.float16, np.int32, np.bool_))
def test_scatters(rng, dtype):
    def build(n, x, rows, lines, places, updates):
        functions = [name for name in SCATTERS if (name, dtype) != ("Sub", np.bool_)]
        return [
            *(n.scatter_nd(x, rows, lines, function) for function in functions),
            *(n.scatter_elements(x, places, updates, 1, function) for function in functions),
        ]

    def call(a, b, c, count):
        rows = np.stack([indices(rng, a, count), indices(rng, b, count)], -1)
        places = indices(rng, b, (max(a - 1, 0), count, c), np.int32)
        x, lines, updates = (values(rng, shape, dtype) for shape in ((a, b, c), (count, c), places.shape))
        return [x, rows, lines, places, updates]

    sizes = [(3, 4, 2, 9), (1, 1, 1, 1), (5, 17, 9, 40), (2, 3, 0, 2), (0, 0, 2, 0), (2, 3, 4, 0)]
    quantizations = [STEPS, None, Quantization(0.03, -2), None, STEPS] if dtype == np.int8 else []
    check(build, [call(*x) for x in sizes], quantizations=quantizations)


@pytest.mark.parametrize("dtype", variants([np.float32], np.float16, np.bool_, np.int8))
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_gather_elements(rng, dtype, axis):
    def build(n, x, places):
        rescaled = {"quantization": Quantization(0.08, -1)} if dtype == np.int8 else {}
        return n.gather_elements(x, places, axis, **rescaled)

    shapes = [
        ((3, 4, 5), (2, 4, 3)),
        ((1, 1, 1), (1, 1, 1)),
        ((9, 8, 17), (9, 7, 17)),
        ((2, 2, 2), (2, 0, 1)),
    ]
    calls = [[values(rng, x, dtype), indices(rng, x[axis], y)] for x, y in shapes]
    check(build, calls, quantizations=steps_of(dtype), plans=1)


@pytest.mark.parametrize(
    "build",
    [
        lambda n, x, i: n.gather_elements(x, i, 1, name="it"),
        lambda n, x, i: n.scatter_elements(x, i, n.cast(i, data_type=np.float32), 1, name="it"),
        lambda n, x, i: n.scatter_nd(n.transpose(x, (1, 0)), i, np.ones((2, 2), "f"), name="it"),
    ],
)
def test_a_bad_index_is_an_error_that_the_model_survives(rng, build):
    calls = [[values(rng, (2, width)), np.array([[-width], [width - 1]])] for width in (3, 5)]
    for some in (calls, calls[:1]):
        model = check_calls(network_for(build, some), some)
        for width, bad in [(3, 3), (3, -4), (3, 2**63 - 1), (3, -(2**63)), *[(0, 0)] * (len(some) - 1)]:
            with pytest.raises(IndexOutOfRangeError, match=f"'it'.*index {bad} .* extent of {width}"):
                model(values(rng, (2, width)), np.array([[0], [bad]]))
        np.testing.assert_array_equal(run_natively(model, calls[0])[0], checked(model.network)(*calls[0]))


@pytest.mark.parametrize("dtype", variants([np.float32], np.int64, np.bool_, np.int8))
def test_one_hot(rng, dtype):
    def build(n, on, off, x):
        return [n.one_hot(x, on, off, depth, axis) for depth, axis in ((5, -1), (1, 0), (3, 1), (0, 1))]

    calls = [[np.ones((), dtype), np.zeros((), dtype), values(rng, shape, np.int32)] for shape in SHAPES]
    check(build, calls, quantizations=steps_of(dtype) * 2, plans=1)


@pytest.mark.parametrize("dtype", variants([np.float32], np.float16))
def test_random_numbers(dtype):
    def build(n, x):
        return [n.noise(n.shape(x), kind, data_type=dtype) for kind in ("Normal", "Normal", "Uniform")]

    calls = [[np.zeros(shape, "f")] for shape in [*SHAPES, (301, 333)]]
    model = checked(network_for(build, calls))
    for (x,) in calls:
        results = run_natively(model, [x])
        assert {(y.shape, y.dtype) for y in results} == {(x.shape, np.dtype(dtype))}
    first, second, uniform, again = (y.astype(float).ravel() for y in (*results, model(x)[0]))
    # Each limit is more than six standard errors wide.
    moments = [first.mean(), first.std(), np.mean(abs(first) < 1), uniform.mean(), uniform.var()]
    np.testing.assert_allclose(moments, [0, 1, 0.6827, 1 / 2, 1 / 12], atol=0.02)
    assert 0 <= uniform.min() < 0.001 < 0.999 < uniform.max() <= 1
    series = [first, np.roll(first, 1), second, uniform, again]
    np.testing.assert_allclose(np.corrcoef(series), np.eye(len(series)), atol=0.02)


@pytest.mark.parametrize("dtype", variants([np.int8], np.uint8, np.int16))
def test_quantized_normalizations(rng, dtype):
    bounds, scale = np.iinfo(dtype), 4 / np.iinfo(dtype).max
    steps = Quantization(scale, {np.int8: -3, np.uint8: 120, np.int16: 0}[dtype])

    def build(n, x):
        gamma, beta = (n.constant(rng.integers(0, 99, 6, dtype), steps) for _ in range(2))
        return [
            n.layer_normalization(x, gamma, beta),
            n.layer_normalization(x, axis=1, centred=False),
            *(n.instance_normalization(x, 1.5, 0.2, layout=layout) for layout in ("NHWC", "NCHW")),
            *(n.l2_normalization(x, layout=layout) for layout in ("NHWC", "NCHW")),
            *(n.log_softmax(x, axis=axis, beta=0.7) for axis in (1, -1)),
            *(n.normalization(x, 3, 0.3, 0.75, 1.0, kind) for kind in ("Across", "Within")),
        ]

    shapes = [(2, 3, 5, 6), (1, 1, 1, 6), (3, 9, 17, 6), (0, 2, 2, 6), (2, 0, 3, 6)]
    calls = [[rng.integers(bounds.min, bounds.max, shape, dtype, endpoint=True)] for shape in shapes]
    calls.insert(1, [np.full(shapes[0], steps.zero_point, dtype)])
    check(build, calls, quantizations=[steps])


@pytest.mark.parametrize("arithmetic", variants(ARITHMETICS[1:3], ARITHMETICS[0], *ARITHMETICS[3:]))
def test_tables_for_resizing(rng, arithmetic):
    def build(n, x):
        size, results = n.addition(n.shape(x), np.int32([0, 3, 0])), []
        for coordinates in COORDINATES:
            rule = {"coordinates": coordinates, "arithmetic": arithmetic}
            for target in ({"size": size}, {"scales": (1, float(rng.choice([0.6, 1.7, 2])), 1)}):
                results.append(n.resize(x, method="Bilinear", **rule, **target))
                results.append(n.resize(x, rounding=str(rng.choice(ROUNDINGS)), **rule, **target))
            outside = bool(rng.integers(2))
            if not arithmetic.startswith("LiteRT"):
                results.append(n.resample(x, size=size, method="Bicubic", exclude_outside=outside, **rule))
        return results

    calls = [[rng.random((1, extent, 2), np.float32)] for extent in (5, 2, 3, 10, 49, 7)]
    check_calls(network_for(build, calls), calls, 1e-5)


def test_the_factors_of_a_mean_with_padding(rng):
    def build(n, x):
        return n.pooling2d(x, "Average", (3, 2), (2, 1), padding="Same")

    calls = [[values(rng, (1, *shape, 3), np.int8)] for shape in [(5, 4), (1, 1), (8, 17)]]
    check(build, calls, quantizations=[STEPS])


@pytest.mark.parametrize(
    ("dtype", "functions"),
    [
        *((dtype, "Power ShiftLeft ShiftRight") for dtype in variants([np.int64], np.int32, np.uint8)),
        *((dtype, "FloorMod TruncMod") for dtype in variants([np.float32], np.float16, np.int8)),
        (np.float32, "Atan2"),
    ],
)
def test_arithmetic_without_vector_instructions(rng, dtype, functions):
    def build(n, a, b):
        return [n.elementwise_binary(a, b, function) for function in functions.split()]

    calls = [[values(rng, shape, dtype), values(rng, shape[1:], dtype)] for shape in SHAPES]
    check(build, calls, 1e-6 * (functions == "Atan2"), steps_of(dtype) * 2)


@pytest.mark.parametrize("dtype", variants([np.float32], np.float16))
def test_arctangent(rng, dtype):
    calls = [[values(rng, shape, dtype)] for shape in SHAPES]
    calls.append([np.resize(np.array([0, np.inf, -np.inf, 1e-4, -6e4], dtype), SHAPES[0])])
    check(lambda n, x: [n.elementwise_unary(x, "Atan")], calls, 8 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", variants([np.int32], np.float32, np.int8))
def test_reductions_of_a_tensor_that_is_always_empty(dtype):
    def build(n, x):
        return [n.reduce(x, (1,), function=function) for function in ("Sum", "Prod", "Mean", "Max", "Min")]

    check(build, [[np.zeros((rows, 0), dtype)] for rows in (3, 0, 9)], quantizations=steps_of(dtype))


@pytest.mark.parametrize("dtype", variants([np.bool_], np.uint8, np.uint16, np.uint32, np.int32, np.int64))
def test_the_extremes_of_no_elements(rng, dtype):
    def build(n, x):
        return [n.reduce(x, (axis,), function=function) for function in ("Max", "Min") for axis in (0, 1)]

    check(build, [[values(rng, shape, dtype)] for shape in SHAPES], plans=1)


@mock.patch.multiple(sharing, _SHARED_CYCLES=0, _TILE_CYCLES=10)
def test_threads_share_the_rows(rng, instruction_sets):
    def build(n, x, places):
        quantized = n.quantize(x, data_type="QAsymmS8", quantization=STEPS)
        return [
            *n.top_k(x, 1),
            n.cum_sum(x, 1),
            n.gather_elements(x, places, 1),
            n.l2_normalization(quantized),
        ]

    shapes = [(37, 5), (1, 1), (2, 9), (0, 3)]
    calls = [[values(rng, shape), indices(rng, shape[1], shape)] for shape in shapes]
    for instruction_set in variants(instruction_sets[:1], *instruction_sets[1:]):
        check(build, calls, threads=2, instruction_set=instruction_set)
