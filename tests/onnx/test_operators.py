"""Operators, and the meanings that they have had, against ONNX Runtime."""

from collections import Counter

import numpy as np
import pytest

import armjit
from tests.onnx.models import Case, assert_agree, check, floats, run, run_peer, tensor
from tests.onnx.samples import CASES, NETWORKS, QUANTIZED

NEED_RANKS = {"spectrogram", "FusedMatMul<transBatchA=1, transBatchB=1, transA=1>"}


@pytest.mark.parametrize("shapes", ["static", "symbolic"])
@pytest.mark.parametrize("name", CASES)
def test_agrees_with_onnx_runtime(name, shapes):
    check(CASES[name], shapes)


@pytest.mark.parametrize("name", sorted(CASES.keys() - NEED_RANKS))
def test_inputs_need_no_rank(name):
    check(CASES[name], "missing")


@pytest.mark.parametrize("name", NETWORKS | QUANTIZED)
def test_a_read_network_can_be_saved(name, tmp_path):
    case = CASES[name]
    armjit.read(case.data("symbolic")).save(tmp_path / "saved.armjit")
    assert_agree(run(tmp_path / "saved.armjit", case.feeds), run_peer(case.data(), case.feeds), case.steps)


def test_weights_may_be_inputs():
    case = QUANTIZED["operators"]
    feeds = case.feeds | {name: tensor(value) for name, value in case.constants.items()}
    check(Case(case.nodes, feeds, steps=1))


def layer_types(case, shapes="static"):
    return Counter(layer.type for layer in armjit.read(case.data(shapes)).layers)


def test_integers_stay_quantized_between_quantized_operators():
    types = layer_types(QUANTIZED["operators"])
    assert (types["Quantize"], types["Dequantize"]) == (1, 0)
    assert types["Reinterpret"] == 1  # the output, which ONNX declares as plain integers


def test_a_reshape_by_its_own_extents_needs_no_shape_arithmetic():
    types = layer_types(NETWORKS["self-attention"], "symbolic")
    assert (types["Reshape"], types["Concat"]) == (1, 0)


def test_a_reshape_by_swapped_extents_is_not_taken_for_one_by_its_own():
    nodes = "s = Shape(x) t = Gather(s, order) y = Reshape(x, t)"
    check(Case(nodes, {"x": floats(2, 3, 4)}, {"order": [1, 0, 2]}), "symbolic")


def test_a_branch_that_is_not_taken_need_not_fit_the_shapes():
    nodes = """y = If(c) <then_branch = a () => (float[] p) { p = Relu(x) },
                          else_branch = b () => (float[] q) { q = MatMul(x, x) }>"""
    feeds = {"x": floats(2, 3), "c": np.array(True)}
    assert_agree(run(Case(nodes, feeds).data(), feeds), [np.maximum(feeds["x"], 0)])


def test_a_loop_of_no_turns_keeps_its_values():
    case = NETWORKS["loop"]
    y, trace = run(
        Case(case.nodes, case.feeds, case.constants | {"turns": 0}, 21, "y trace").data(), case.feeds
    )
    assert np.array_equal(y, case.feeds["x"])
    assert trace.shape == (0,)


def test_batch_first_recurrence_is_the_transposed_one():
    case = NETWORKS["lstm"]
    y, h, c = run_peer(case.data(), case.feeds)
    feeds = {"x": case.feeds["x"].transpose(1, 0, 2)}
    swapped = Case(case.nodes.replace("<", "<layout=1, "), feeds, case.constants, outputs="y h c")
    assert_agree(run(swapped.data(), feeds), [y.transpose(2, 0, 1, 3), h.swapaxes(0, 1), c.swapaxes(0, 1)])


@pytest.mark.parametrize(
    ("nodes", "mean", "deviation"),
    [
        ("RandomNormalLike<mean=3.0, scale=0.5>(x)", 3, 0.5),
        ("RandomUniform<shape=[60,60], low=-1.0, high=2.0>()", 0.5, 3 / 12**0.5),
    ],
)
def test_random_numbers_are_new_for_each_node_and_run(nodes, mean, deviation):
    x = floats(60, 60)
    model = armjit.compile(Case(f"y = {nodes} z = {nodes}", {"x": x}, outputs="y z").data("symbolic"))
    draws = [*model(x), *model(x)]
    assert len({draw.tobytes() for draw in draws}) == 4
    assert (np.mean(draws), np.std(draws)) == pytest.approx((mean, deviation), abs=0.1)  # over 10 sigma


def test_a_carried_value_may_change_its_rank():
    nodes = """y = Loop(turns, go, x) <body = b (int64 i, bool c, float[] v) => (bool d, float[] w) {
        d = Identity(c) s = Shape(v) t = Concat<axis=0>(one, s) w = Reshape(v, t) }>"""
    check(Case(nodes, {"x": floats(2)}, {"turns": 3, "go": True, "one": [1]}))


@pytest.mark.parametrize("axes", [[], [1]])
def test_any_number_of_axes_as_an_input(axes):
    check(Case("y = ReduceSum(x, axes)", {"x": floats(2, 3), "axes": np.int64(axes)}), "symbolic")


@pytest.mark.parametrize(("length", "onesided"), [(7, 1), (16, 0), (512, 1), (1024, 1)])
def test_short_time_transform(length, onesided):
    x, window = floats(2, length + 7, 1), floats(length)
    case = Case(f"y = STFT<onesided={onesided}>(x, step, w)", {"x": x}, {"step": 3, "w": window})
    frames = np.lib.stride_tricks.sliding_window_view(x[..., 0], length, 1)[:, ::3] * window
    spectrum = (np.fft.rfft if onesided else np.fft.fft)(frames)
    assert_agree(run(case.data(), case.feeds), [np.stack([spectrum.real, spectrum.imag], -1)])
