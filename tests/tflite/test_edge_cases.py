"""Where LiteRT does something other than the obvious. Each value holds on LiteRT and on both backends."""

import numpy as np
import pytest

import armjit
from tests.tflite.litert_process import litert_runs
from tests.tflite.recipes.weighted import blockwise
from tests.tflite.writer import ABSENT, RELU, TANH, VALID, new_graph, options, packed

pytestmark = pytest.mark.filterwarnings("ignore::armjit.errors.FallbackWarning")
F = np.float32
LARGEST = float(np.finfo(F).max)


@pytest.fixture
def g():
    return new_graph()


def assert_gives(g, output, wanted, atol=0):
    model = g.output(output)
    data = model.bytes()
    runs = [armjit.compile(data, backends).run(model.feed) for backends in (["CpuRef"], ["CpuAcc", "CpuRef"])]
    for run in (*litert_runs(data, [model.feed], model.kernels), *runs):
        (found,) = run.values()
        assert found.shape == np.shape(wanted)
        np.testing.assert_allclose(found.astype(float), wanted, rtol=0, atol=atol)


def opened(g, array, quantization=None):
    """An input whose extents the file leaves open."""
    x = g.fed(array, quantization, shapeSignature=[-1] * array.ndim)
    g[x].shape = [1] * array.ndim
    return x


@pytest.mark.parametrize(("limit", "delta", "count"), [(1, 0.01, 100), (0.6, 0.2, 3), (-2.1, -0.7, 3)])
def test_a_range_counts_and_adds_in_float32(g, limit, delta, count):
    wanted = [F(0)]
    while len(wanted) < count:
        wanted.append(wanted[-1] + F(delta))
    assert_gives(g, g.operator("RANGE", [g.fed(F(n)) for n in (0, limit, delta)]), wanted)


@pytest.mark.parametrize(("dtype", "zeros"), [(F, 42), (np.int16, 42), (np.uint8, 41), (np.int8, 41)])
def test_the_nearest_pixel_is_found_in_float32_but_for_bytes(g, dtype, zeros):
    inputs = [g.fed(np.arange(2, dtype=dtype).reshape(1, 1, 2, 1)), [1, 82]]
    y = g.operator("RESIZE_NEAREST_NEIGHBOR", inputs, table=options("ResizeNearestNeighbor"))
    assert_gives(g, y, np.arange(82).reshape(1, 1, 82, 1) >= zeros)


@pytest.mark.parametrize(
    ("bounds", "flags", "wanted"),
    [
        ((-3, 3, 1), {"offset": True}, [3, 4, 5]),
        ((-9, 2, 1), {"offset": True}, [0, 1]),
        ((9, -4, -2), {"offset": True}, [5, 3]),
        ((4, 2, 1), {"offset": True, "beginMask": 1}, [0, 1]),
        ((-9, 0, 1), {"shrinkAxisMask": 1}, 0),
    ],
)
def test_a_slice_s_begin_is_wrapped_and_clamped_first(g, bounds, flags, wanted):
    inputs = [opened(g, np.arange(6, dtype=F)), *[[bound] for bound in bounds]]
    assert_gives(g, g.operator("STRIDED_SLICE", inputs, table=options("StridedSlice", **flags)), wanted)


def test_an_update_s_start_is_clamped_before_it_is_narrowed(g):
    inputs = [g.fed(np.zeros(3, F)), g.fed(np.ones(1, F)), g.fed(np.array([2**40]))]
    assert_gives(g, g.operator("DYNAMIC_UPDATE_SLICE", inputs), [0, 0, 1])


def test_a_shift_s_count_is_clamped(g):
    inputs = [g.fed(np.array([229, 229], np.uint8)), g.fed(np.array([1, 28], np.uint8))]
    assert_gives(g, g.operator("RIGHT_SHIFT", inputs), [114, 1])


WINDOW = {"padding": VALID, "strideW": 2, "strideH": 2, "filterWidth": 2, "filterHeight": 2}


@pytest.mark.parametrize(
    ("name", "others", "table", "wanted"),
    [
        ("MAX_POOL_2D", [], options("Pool2D", **WINDOW), [[[[40]]]]),
        ("AVERAGE_POOL_2D", [], options("Pool2D", **WINDOW), [[[[25]]]]),
        ("AVERAGE_POOL_2D", [], options("Pool2D", fusedActivationFunction=RELU, **WINDOW), [[[[30]]]]),
        ("RESIZE_NEAREST_NEIGHBOR", [[1, 1]], options("ResizeNearestNeighbor"), [[[[10]]]]),
        ("RESIZE_BILINEAR", [[1, 1]], options("ResizeBilinear"), [[[[10]]]]),
        ("PAD", [[[0, 0], [0, 0], [1, 0], [0, 0]]], None, [[[[30], [10], [20]], [[30], [30], [40]]]]),
        ("NEG", [], None, [[[[-10], [-20]], [[-30], [-40]]]]),
    ],
)
def test_an_operator_ignores_its_output_s_scale(g, name, others, table, wanted):
    x = g.fed(np.array([10, 20, 30, 40], np.int8).reshape(1, 2, 2, 1), (0.1, 0))
    assert_gives(g, g.operator(name, [x, *others], g.tensor((), np.int8, (0.2, 30)), table), wanted)


@pytest.mark.parametrize(
    ("name", "wanted"), [("MAXIMUM", [15, 20]), ("MINIMUM", [10, 15]), ("CONCATENATION", [10, 20, 15, 15])]
)
def test_an_operator_ignores_its_inputs_scales(g, name, wanted):
    inputs = [g.fed(np.array([10, 20], np.int16), (1.0, 0)), g.fed(np.array([15, 15], np.int16), (0.1, 0))]
    assert_gives(g, g.operator(name, inputs, g.tensor((), np.int16, (0.5, 0))), wanted)


@pytest.mark.parametrize(("dtype", "wanted"), [(np.int8, False), (np.int16, True)])
def test_only_8_bit_values_are_rescaled_to_be_ordered(g, dtype, wanted):
    inputs = [g.fed(dtype(10), (0.5, 0)), g.fed(dtype(15), (0.1, 0))]
    assert_gives(g, g.operator("LESS", inputs, g.tensor((), bool)), wanted)


def test_a_uint8_softmax_ignores_its_output_s_zero_point(g):
    x, y = g.fed(np.zeros(2, np.uint8), (0.1, 0)), g.tensor((), np.uint8, (0.01, 100))
    assert_gives(g, g.operator("SOFTMAX", [x], y, options("Softmax", beta=1.0)), [50, 50])


def test_a_fused_activation_that_is_no_clamp_is_ignored(g):
    x = g.fed(F(2))
    assert_gives(g, g.operator("ADD", [x, x], table=options("Add", fusedActivationFunction=TANH)), 4)


@pytest.mark.parametrize(
    ("name", "dtype", "wanted"),
    [("REDUCE_MAX", F, -LARGEST), ("REDUCE_MIN", F, LARGEST), ("MEAN", np.int32, 0), ("MEAN", np.int8, 0)],
)
def test_a_reduction_of_nothing(g, name, dtype, wanted):
    x = opened(g, np.zeros((2, 0), dtype), (0.1, 5) if dtype == np.int8 else None)
    assert_gives(g, g.operator(name, [x, [1]], table=options("Reducer")), [wanted] * 2)


@pytest.mark.parametrize("name", ["MAX_POOL_2D", "CONV_2D", "DEPTHWISE_CONV_2D"])
def test_a_window_that_does_not_fit_gives_nothing(g, name):
    inputs, table = [opened(g, np.ones((1, 1, 4, 1), F))], options("Pool2D", **WINDOW)
    if "CONV" in name:
        inputs += [np.ones((1, 2, 2, 1), F), np.ones(1, F)]
        table = options(name.title().replace("_", ""), padding=VALID, strideH=2, strideW=2)
    assert_gives(g, g.operator(name, inputs, table=table), np.zeros((1, 0, 2, 1)))


def test_an_empty_batch_can_be_flattened(g):
    assert_gives(g, g.operator("RESHAPE", [opened(g, np.zeros((0, 2, 3), F)), [0, -1]]), np.zeros((0, 6)))


def test_an_empty_update_changes_nothing(g):
    inputs = [g.fed(np.ones(2, F)), opened(g, np.zeros(0, F)), [1]]
    assert_gives(g, g.operator("DYNAMIC_UPDATE_SLICE", inputs), [1, 1])


def test_a_sequence_without_steps_leaves_the_state(g):
    unit, total = np.eye(2, dtype=F), g.tensor([1, 2], isVariable=True)
    for x in (g.fed(np.ones((1, 3, 2), F)), opened(g, np.ones((1, 0, 2), F)), g.fed(np.ones((1, 1, 2), F))):
        inputs = [x, unit, unit, np.zeros(2, F), total]
        y = g.operator("UNIDIRECTIONAL_SEQUENCE_RNN", inputs, table=options("SequenceRNN"))
    assert_gives(g, y, [[[4, 4]]])


def test_no_rows_make_no_segments(g):
    inputs = [opened(g, np.zeros((0, 3), F)), opened(g, np.zeros(0, np.int32))]
    assert_gives(g, g.operator("SEGMENT_SUM", inputs), np.zeros((0, 3)))


def test_the_stored_stand_in_for_an_open_extent_need_not_fit(g):
    y = g.operator("RESHAPE", [opened(g, np.arange(4, dtype=F)), [2, -1]])
    assert_gives(g, y, [[0, 1], [2, 3]])


def test_groups_follow_from_the_channels_that_come(g):
    inputs = [opened(g, np.array([1, 2], F).reshape(1, 1, 1, 2)), np.full((2, 1, 1, 1), 3, F), np.zeros(2, F)]
    assert_gives(
        g, g.operator("CONV_2D", inputs, table=options("Conv2D", strideH=1, strideW=1)), [[[[3, 6]]]]
    )


@pytest.mark.parametrize(
    ("x", "dtype", "wanted"), [(np.int16(-30001), np.int32, -30001 * 1024), (np.int32(9), np.int16, 9216)]
)
def test_quantize_heeds_the_scale_of_int32(g, x, dtype, wanted):
    assert_gives(g, g.operator("QUANTIZE", [g.fed(x, (1.0, 0))], g.tensor((), dtype, (2.0**-10, 0))), wanted)


@pytest.mark.parametrize("scales", [[0.0], [0.0, 0.0]])
def test_weights_whose_scales_are_all_zero_are_zeros(g, scales):
    inputs = [g.fed(np.ones((1, 4), F)), g.constant(np.ones((2, 4), np.int8), (scales, 0)), np.ones(2, F)]
    assert_gives(g, g.operator("FULLY_CONNECTED", inputs, table=options("FullyConnected")), [[1, 1]], 1e-9)


def test_two_bit_weights(g):
    weights = g.constant(packed(np.array([1, -2, -1, 0]), 2), (0.5, 0), shape=(1, 4), dtype="INT2")
    inputs = [g.fed(np.array([[1, 0, 0, 0], [0, 1, 1, 0]], F)), weights, ABSENT]
    assert_gives(
        g, g.operator("FULLY_CONNECTED", inputs, table=options("FullyConnected")), [[0.5], [-1.5]], 1e-6
    )


def test_blocks_may_span_rows_and_end_short(g):
    weights = blockwise(g, np.ones((3, 3), np.int8), np.array([[1, 2], [3, 4]], F), block_shape=[2, 2])
    model = armjit.compile(g.output(weights).bytes(), ["CpuRef"])
    assert model().tolist() == [[1, 1, 2], [1, 1, 2], [3, 3, 4]]
