"""Edges of operators, each with the value that ONNX Runtime gives, on both backends."""

import numpy as np
import pytest

import armjit
from tests.onnx.models import Case, assert_agree, floats, run, run_peer

f16, f32, i32, u8 = np.float16, np.float32, np.int32, np.uint8
FLOOR = 'coordinate_transformation_mode="asymmetric", nearest_mode="floor"'
LARGE = {"x": np.full(2, 300, f16)}
"""Their squares do not fit float16."""
KEYS = {"k": np.zeros((1, 4, 1), f32), "v": f32([[[0], [2], [4], [6]]])}
BODY = "b (int64 i, bool c, float[{}] v) => (bool d, float[{}] w, float[{}] o)"
BODY += " {{ d = Identity(c) w = Neg(v) o = Abs(v) }}"


def ramp(*shape):
    return np.arange(np.prod(shape), dtype=f32).reshape(shape)


def ones(*shape, dtype=f32):
    return np.ones(shape, dtype)


def sliced(start, end, step):
    return Case("y = Slice(x, b, e, a, s)", {"x": ramp(3)}, {"b": [start], "e": [end], "a": [0], "s": [step]})


def no_turns(*extents):
    nodes = f"z, y = Loop<body = {BODY.format(*extents)}>(n, go, x)"
    return Case(nodes, {"x": ones(2), "n": np.array(0)}, {"go": True})


def idle_state(operator, gates):
    feeds = {"x": ones(2, 1, 1), "n": i32([0]), "h": ones(1, 1, 1)}
    return Case(f'"", y = {operator}<hidden_size=1>(x, w, w, "", n, h)', feeds, {"w": ones(1, gates, 1)})


INDICES = {
    "a range adds up its steps in float32": (
        Case(
            "r = Range(x, e, d) g = Gather(r, i) y = Sub(g, x)",
            {"x": np.array(2**24, f32)},
            {"e": f32(2**24 + 8), "d": f32(1), "i": 7},
        ),
        0,
    ),
    "nearest pixels by sizes": (
        Case(f'r = Resize<{FLOOR}>(x, "", "", n) y = Gather(r, i)', {"x": ramp(14)}, {"n": [32], "i": 16}),
        6,
    ),
    "nearest pixels by a third": (
        Case(f'y = Resize<{FLOOR}>(x, "", s)', {"x": ramp(9)}, {"s": [1 / 3]}),
        [0, 3, 6],
    ),
    "a scale that changes no extent": (
        Case('y = Resize<mode="linear">(x, "", s)', {"x": ramp(1, 3)}, {"s": [1, 1.2]}),
        [[0, 1, 2]],
    ),
    "blended bytes are cut": (
        Case('y = Resize<mode="linear">(x, "", s)', {"x": u8([[0, 5]])}, {"s": [1, 2.0]}),
        [[0, 1, 3, 5]],
    ),
    "antialiased bytes are rounded": (
        Case(
            'y = Resize<mode="linear", antialias=1>(x, "", s)',
            {"x": u8([[0, 0, 0, 10, 0, 0]])},
            {"s": [1, 0.5]},
        ),
        [[0, 4, 1]],
    ),
    "cubic bytes are rounded": (
        Case(
            'y = Resize<mode="cubic">(x, "", s)', {"x": u8([0, 9]).reshape(1, 2, 1, 1)}, {"s": [1, 2, 1, 1.0]}
        ),
        u8([0, 2, 7, 10]).reshape(1, 4, 1, 1),
    ),
    "a grid of one column": (
        Case("y = AffineGrid(x, n)", {"x": np.eye(2, 3, dtype=f32)[None]}, {"n": [1, 1, 2, 1]}),
        [[[[0, -0.5]], [[0, 0.5]]]],
    ),
    "a backward slice from before the first": (sliced(-9, -(2**63), -1), [0]),
    "a backward slice to the largest end": (sliced(1, 2**63 - 1, -1), [1, 0]),
    "a crop through to the other padding": (Case("y = Pad(x, p)", {"x": ones(3)}, {"p": [3, -4]}), [0, 0]),
    "a condition that is too long": (Case("y = Compress(x, c)", {"x": ramp(2), "c": ones(3) > 0}), [0, 1]),
    "an axis reduced twice": (Case("y = ReduceMean(x, a)", {"x": ramp(1, 3)}, {"a": [1, -1]}), [[1]]),
    "an axis squeezed twice": (Case("y = Squeeze(x, a)", {"x": ramp(1, 2)}, {"a": [0, -2]}), [0, 1]),
    "the place of a scalar": (Case("y = NonZero(x)", {"x": ones()}), [[0]]),
}

WINDOWS = {
    "a window that overhangs the image": (
        Case("y = AveragePool<kernel_shape=[3, 2], strides=[3, 2]>(x)", {"x": ramp(1, 1, 2, 4)}),
        [[[[2.5, 4.5]]]],
    ),
    **{
        f"what overhangs counts only before opset 19: {opset}": (
            Case(
                "y = AveragePool<kernel_shape=[4], strides=[3], count_include_pad=1>(x)",
                {"x": ones(1, 1, 3)},
                opset=opset,
            ),
            [[[mean]]],
        )
        for opset, mean in ((18, 0.75), (19, 1))
    },
    "no window fits": (Case("y = MaxPool<kernel_shape=[4]>(x)", {"x": ones(1, 1, 3)}), [[[]]]),
    "a norm of what overhangs": (
        Case("y = LpPool<kernel_shape=[2], strides=[2], ceil_mode=1>(x)", {"x": f32([[[3, 4, 2]]])}),
        [[[5, 2]]],
    ),
    "a quantized mean counts what overhangs": (
        Case(
            """y = com.microsoft.QLinearAveragePool<kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1,
            count_include_pad=1>(x, s, z, s, z)""",
            {"x": np.full((1, 1, 3, 3), 100, u8)},
            {"s": 1.0, "z": u8(0)},
        ),
        [[[[100, 50], [50, 25]]]],
    ),
    "same padding that is negative": (
        Case(
            'y = Conv<strides=[4], auto_pad="SAME_UPPER">(x, w)', {"x": ramp(1, 1, 8)}, {"w": ones(1, 1, 1)}
        ),
        [[[1, 5]]],
    ),
    "same padding that is only just negative": (
        Case(
            'y = Conv<strides=[3], auto_pad="SAME_UPPER">(x, w)', {"x": ramp(1, 1, 6)}, {"w": ones(1, 1, 1)}
        ),
        [[[0, 3]]],
    ),
    "a transposed window within its stride": (
        Case(
            'y = ConvTranspose<strides=[3], auto_pad="SAME_UPPER">(x, w)',
            {"x": ones(1, 1, 2)},
            {"w": ones(1, 1, 1)},
        ),
        [[[1, 0, 0, 1]]],
    ),
}

EMPTY = {
    "an empty part of other extents": (
        Case("y = Concat<axis=1>(p, x)", {"p": ones(1, 0), "x": ones(2, 1)}),
        [[1], [1]],
    ),
    "the mean of nothing": (Case("y = ReduceMean(x, a)", {"x": ones(0, 2)}, {"a": [0]}), [[0, 0]]),
    "no row to take a maximum of": (Case("y = Hardmax(x)", {"x": ones(2, 0)}), [[], []]),
    "a -1 beside an empty axis that is kept": (
        Case("y = RotaryEmbedding<num_heads=2>(x, c, c)", {"x": ones(1, 0, 4), "c": ones(1, 0, 1)}, opset=23),
        ones(1, 0, 4),
    ),
    "no turns, with a declared stack": (no_turns("n", "n", 2), ones(0, 2)),
    "no turns, with a stack that follows": (no_turns(2, 2, ""), ones(0, 2)),
    "no turns, with a symbolic stack": (no_turns("n", "n", "n"), ones(0, 0)),
    **{
        f"{name} without steps": (idle_state(name, gates), [[[0]]])
        for name, gates in (("RNN", 1), ("GRU", 3), ("LSTM", 4))
    },
}

HALVES = {
    "no overflow between operators": (Case("s = Mul(x, x) m = ReduceMean(s) y = Sqrt(m)", LARGE), [300]),
    "nor through a reshape": (Case("s = Mul(x, x) t = Flatten(s) y = Sqrt(t)", LARGE), [[300], [300]]),
    "nor through a clip": (
        Case("s = Mul(x, x) c = Clip(s, z) y = Sqrt(c)", LARGE, {"z": f16(0)}),
        [300, 300],
    ),
    "nor before a cast": (Case("s = Mul(x, x) y = Cast<to=1>(s)", LARGE), [90000, 90000]),
    "nor after a cast": (Case("h = Cast<to=10>(x) y = Sqrt(h)", {"x": f32([90000])}), [300]),
    "nor within a branch": (
        Case(
            """y = If(c)<then_branch = a () => (float16[] p) { s = Mul(x, x) p = Sqrt(s) },
            else_branch = b () => (float16[] q) { q = Neg(x) }>""",
            LARGE | {"c": np.array(True)},
        ),
        [300, 300],
    ),
    "two casts round": (Case("h = Cast<to=10>(x) y = Cast<to=1>(h)", {"x": f32([2049])}), [2048]),
    "an attribute is not rounded": (
        Case("t = ThresholdedRelu<alpha=0.2>(x) y = Cast<to=1>(t)", {"x": f16([0.2001, 1])}),
        f16([0.2001, 1]),
    ),
}

OTHERS = {
    "a summed label broadcasts": (
        Case('y = Einsum<equation="ij,ij->i">(a, b)', {"a": ones(2, 1), "b": ones(2, 3)}),
        [3, 3],
    ),
    "the last causal query sees every key": (
        Case(
            "y = com.microsoft.MultiHeadAttention<num_heads=1, unidirectional=1>(q, k, v)",
            {"q": ones(1, 2, 1), **KEYS},
        ),
        [[[0], [3]]],
    ),
    "a mask of ends and starts": (
        Case(
            "y = com.microsoft.Attention<num_heads=1>(x, w, b, m)",
            {"x": ramp(1, 3, 1), "m": i32([3, 1])},
            {"w": f32([[0, 0, 1]]), "b": np.zeros(3, f32)},
        ),
        [[[1.5]] * 3],
    ),
    "a fused elu": (
        Case(
            'y = com.microsoft.FusedGemm<activation="Elu", activation_alpha=2.0>(x, w)',
            {"x": -ones(1, 1)},
            {"w": ones(1, 1)},
        ),
        [[2 * np.expm1(-1)]],
    ),
    "a small variance": (
        Case("y = MeanVarianceNormalization<axes=[0]>(x)", {"x": f32([64, 64.015625])}),
        [-1, 1],
    ),
}

EDGES = INDICES | WINDOWS | EMPTY | HALVES | OTHERS


@pytest.mark.parametrize("name", EDGES)
def test_edge(name):
    case, wanted = EDGES[name]
    data = case.data("symbolic")
    results = [run(data, case.feeds, backends)[0] for backends in (["CpuRef"], ["CpuAcc", "CpuRef"])]
    assert_agree(results, [np.asarray(wanted, results[0].dtype)] * 2)
    assert_agree(results, run_peer(data, case.feeds) * 2)


def test_float16_weights_stay_small_in_the_network():
    constants = {"table": floats(9, 4).astype(f16), "w": floats(4, 4).astype(f16)}
    network = armjit.read(Case("e = Gather(table, x) y = MatMul(e, w)", {"x": i32([1])}, constants).data())
    layers = {layer.type: layer for layer in network.layers}
    assert {layer.outputs[0].info.dtype for layer in network.layers if layer.type == "Constant"} == {
        np.dtype(f16)
    }
    assert [layers[kind].outputs[0].info.dtype for kind in ("Gather", "FullyConnected")] == [f16, f32]
