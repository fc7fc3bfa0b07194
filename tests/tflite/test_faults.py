"""Faults that users of other engines hit with .tflite files: wrong results, and models that will not load."""

import io
import itertools
import zipfile

import numpy as np
import pytest

import armjit
from tests.tflite.oracle import assert_like_litert
from tests.tflite.recipes.drawing import data, result, values
from tests.tflite.recipes.indexing import detector
from tests.tflite.recipes.weighted import operands
from tests.tflite.writer import ABSENT, RELU, SAME, new_graph, options

UNIT_WINDOW = {"padding": SAME, "strideH": 1, "strideW": 1}


@pytest.fixture(params=[["CpuRef"], ["CpuAcc", "CpuRef"]], ids=lambda backends: backends[0])
def backends(request):
    return request.param


@pytest.fixture
def g():
    return new_graph()


@pytest.fixture
def rng():
    return np.random.default_rng(7)


def run(model, backends=("CpuRef",), content=None):
    return list(armjit.compile(content or model.bytes(), list(backends)).run(model.feed).values())


def assert_backends_agree(model):
    for fast, plain in zip(run(model, ["CpuAcc", "CpuRef"]), run(model), strict=True):
        np.testing.assert_array_equal(fast, plain, strict=True)


@pytest.mark.parametrize("weight", [127, -128])
def test_eight_bit_products_do_not_saturate(g, backends, weight):
    """The bias takes the exact sum off again, so that any loss shows in the 8-bit output."""
    x = g.fed(np.full((1, 64), 127, np.int8), (1.0, -128))
    weights = g.constant(np.full((1, 64), weight, np.int8), (1.0, 0))
    y = g.operator("FULLY_CONNECTED", [x, weights, [5 - 255 * weight * 64]], g.tensor((), np.int8, (1.0, 0)))
    assert run(g.output(y), backends)[0].item() == 5


def test_backends_round_a_large_convolution_alike(g, rng):
    inputs, y = operands(g, rng, "int8", [1, 50, 50, 3], [20, 3, 3, 3])
    assert_backends_agree(g.output(g.operator("CONV_2D", inputs, y, options("Conv2D", **UNIT_WINDOW))))


def test_backends_round_a_prelu_of_four_operators_alike(g, rng):
    x = data(g, rng, [1, 16, 16, 8], np.int8)
    below = g.operator("RELU", [g.operator("NEG", [x], result(g, rng, np.int8))], result(g, rng, np.int8))
    slopes = g.constant(values(rng, 8, np.int8), (0.004, 0))
    scaled = g.operator("MUL", [below, slopes], result(g, rng, np.int8))
    above = g.operator("RELU", [x], result(g, rng, np.int8))
    assert_backends_agree(g.output(g.operator("ADD", [above, scaled], result(g, rng, np.int8))))


@pytest.mark.parametrize(
    ("name", "dtype"), [("SUB", np.float32), ("DIV", np.float32), ("POW", np.float32), ("SUB", np.int8)]
)
def test_broadcasting_keeps_the_operands_in_order(g, rng, backends, name, dtype):
    def operand(dims):
        if dtype == np.int8:
            return data(g, rng, dims, dtype)
        return g.fed(np.asarray(rng.uniform(0.5, 2, dims), dtype))

    for small in ([], [1], [3]):
        pair = [operand([1, 2, 2, 3]), operand(small)]
        g.output(*[g.operator(name, inputs, result(g, rng, dtype)) for inputs in (pair, pair[::-1])])
    assert_like_litert(g.model, backends=backends)


def test_rescale_factors_above_one(g, backends):
    x = g.fed(np.array([-8, -2, 0, 2, 4, 100], np.int8).reshape(1, 1, 6, 1), (0.5, 0))
    two = g.constant(np.full((1, 1, 1, 1), 2, np.int8), (0.5, 0))
    product, filtered = (g.tensor((), np.int8, (0.1, 0)) for _ in range(2))
    g.operator("MUL", [x, two], product)
    g.operator("CONV_2D", [x, two, [0]], filtered, options("Conv2D", **UNIT_WINDOW))
    for y in run(g.output(product, filtered), backends):
        assert y.ravel().tolist() == [-40, -10, 0, 10, 20, 127]


def test_a_quantized_mean_over_every_subset_of_axes(g, rng, backends):
    x = data(g, rng, [1, 3, 3, 3], np.int8)
    for axes in itertools.chain(*(itertools.combinations(range(4), n) for n in range(1, 5))):
        g.output(g.operator("MEAN", [x, list(axes)], result(g, rng, np.int8, 2), options("Reducer")))
    assert_like_litert(g.model, backends=backends)


@pytest.mark.parametrize(
    ("flags", "start"),
    [({}, [5, 4.2]), ({"alignCorners": True}, [5, 4.5556]), ({"halfPixelCenters": True}, [5, 5, 5, 4.2])],
)
def test_resize_conventions(g, backends, flags, start):
    x = g.fed(np.array([[5, 1], [1, 5]], np.float32).reshape(1, 2, 2, 1))
    model = g.output(g.operator("RESIZE_BILINEAR", [x, [10, 10]], table=options("ResizeBilinear", **flags)))
    np.testing.assert_allclose(run(model, backends)[0][0, 0, : len(start), 0], start, atol=1e-4)


@pytest.mark.parametrize("wanted_by", ["the caller", "a second consumer"])
def test_fusion_keeps_a_wanted_tensor(g, rng, backends, wanted_by):
    inputs, y = operands(g, rng, "float", [1, 4, 4, 2], [3, 1, 1, 2])
    g.operator("CONV_2D", inputs, y, options("Conv2D", **UNIT_WINDOW))
    g.output(g.operator("RELU", [y]), y if wanted_by == "the caller" else g.operator("NEG", [y]))
    assert_like_litert(g.model, backends=backends)


@pytest.mark.parametrize(("channels", "multiplier"), [(1, 32), (3, 2)])
def test_depth_multipliers(g, rng, backends, channels, multiplier):
    inputs, y = operands(g, rng, "int8", [1, 5, 5, channels], [1, 3, 3, channels * multiplier], axis=3)
    table = options("DepthwiseConv2D", depthMultiplier=multiplier, **UNIT_WINDOW)
    assert_like_litert(g.output(g.operator("DEPTHWISE_CONV_2D", inputs, y, table)), backends=backends)


def test_crops_are_before_then_after(g, rng, backends):
    y = g.operator("BATCH_TO_SPACE_ND", [data(g, rng, [4, 33, 33, 8]), [2, 2], [[0, 1], [0, 1]]])
    assert assert_like_litert(g.output(y), backends=backends).outputs[0].shape == (1, 65, 65, 8)


@pytest.mark.parametrize(
    ("name", "unset"), [("RELU", "builtinCode"), ("RELU", "deprecatedBuiltinCode"), ("GELU", None)]
)
def test_operator_codes_in_either_field(g, rng, name, unset):
    g.output(g.operator(name, [data(g, rng, [9])]))
    if unset:
        setattr(g.model.record.operatorCodes[0], unset, 0)
    assert_like_litert(g.model)


def test_a_tensor_with_an_empty_buffer_is_no_constant(g, rng):
    x = data(g, rng, [4])
    between = g.constant(np.zeros(0, np.float32), shape=[4])
    g[x].buffer = g[between].buffer
    model = g.output(g.operator("ABS", [g.operator("NEG", [x], between)]))
    np.testing.assert_array_equal(run(model)[0], np.abs(*model.feed.values()))


def test_a_new_batch_and_image_size(g, rng, backends):
    (x, *rest), y = operands(g, rng, "float", [1, 1, 1, 2], [3, 3, 3, 2])
    g[x].shapeSignature, g[y].shape = [-1, -1, -1, 2], [1, 1, 1, 3]
    g.output(
        g.operator("CONV_2D", [x, *rest], y, options("Conv2D", fusedActivationFunction=RELU, **UNIT_WINDOW))
    )
    model = assert_like_litert(g.model, backends=backends)
    assert (model.inputs[0].shape, model.outputs[0].shape) == ((1, 1, 1, 2), (1, 1, 1, 3))
    assert_like_litert(g.model, {g[x].name: values(rng, (3, 6, 5, 2))}, backends)


def test_a_batch_that_cannot_change_names_the_layer(g, backends):
    x = g.input([1, 2, 2], shapeSignature=[-1, 2, 2])
    model = armjit.compile(
        g.output(g.operator("RESHAPE", [x, [1, 4]], g.tensor(name="flat"))).bytes(), backends
    )
    with pytest.raises(armjit.ArmjitError, match=r"Reshape layer 'flat'.*\(3, 2, 2\)"):
        model(np.zeros((3, 2, 2), np.float32))
    assert model(np.zeros((1, 2, 2), np.float32)).shape == (1, 4)


def test_where_of_all_false(g, backends):
    model = g.output(g.operator("WHERE", [g.fed(np.zeros((2, 3), bool))], g.tensor((), np.int64)))
    assert run(model, backends)[0].shape == (0, 2)


def test_a_detector_that_finds_nothing(g, rng, backends):
    results = run(detector(g, rng, quantized=True, nms_score_threshold=2.0), backends)
    assert [y.shape for y in results] == [(1, 12, 4), (1, 12), (1, 12), (1,)]
    assert not any(y.any() for y in results)


def test_a_zip_after_the_flatbuffer(g, rng):
    model, archive = g.output(g.operator("NEG", [data(g, rng, [4])])), io.BytesIO()
    with zipfile.ZipFile(archive, "w") as labels:
        labels.writestr("labels.txt", "cat\ndog\n")
    np.testing.assert_array_equal(run(model, content=model.bytes() + archive.getvalue()), run(model))


@pytest.mark.parametrize("offset", [4096, 4099])
def test_an_int64_bias_after_the_flatbuffer_aligned_or_not(g, rng, backends, offset):
    inputs, y = operands(g, rng, "int16", [2, 5], [3, 5])
    model = g.output(g.operator("FULLY_CONNECTED", inputs, y))
    wanted, buffer = run(model), model.record.buffers[g[inputs[2]].buffer]
    bias, buffer.data, buffer.offset, buffer.size = buffer.data.tobytes(), None, offset, 24
    np.testing.assert_array_equal(run(model, backends, model.bytes().ljust(offset, b"\0") + bias), wanted)


def test_quantized_dimension_three_on_a_bias(g, rng):
    inputs, y = operands(g, rng, "int8", [1, 3, 3, 2], [1, 2, 2, 2], axis=3)
    model = g.output(g.operator("DEPTHWISE_CONV_2D", inputs, y, options("DepthwiseConv2D", **UNIT_WINDOW)))
    wanted = run(model)
    g[inputs[2]].quantization.quantizedDimension = 3
    np.testing.assert_array_equal(run(model), wanted)


def test_a_channel_of_zeros_may_have_the_scale_zero(g, backends):
    weights = g.constant(np.array([[2, 3], [0, 0]], np.int8), ([1.0, 0.0], 0))
    x = g.fed(np.array([[5, 7]], np.int8), (1.0, 0))
    y = g.operator("FULLY_CONNECTED", [x, weights, ABSENT], g.tensor((), np.int8, (1.0, 4)))
    assert run(g.output(y), backends)[0].tolist() == [[35, 4]]


def test_early_hybrid_weights_are_int8_labelled_as_uint8(g, rng):
    weights = g.constant(values(rng, (3, 8), np.int8), (0.01, 0), dtype=np.uint8)
    model = g.output(g.operator("FULLY_CONNECTED", [data(g, rng, [2, 8]), weights, ABSENT]))
    assert_like_litert(model)


def test_names_may_repeat_or_be_missing(g, rng):
    a, b = g.input([2], name="x"), g.input([2], name="x")
    y = g.operator("SUB", [a, b], g.tensor(name=""))
    model = armjit.compile(g.output(y, y).bytes(), ["CpuRef"])
    results = model(np.array([3, 4], np.float32), np.ones(2, np.float32))
    assert [y.tolist() for y in results] == [[2, 3], [2, 3]]
