"""Attention and small weights: what they are read into, and the forms that ONNX Runtime lacks."""

import ml_dtypes
import numpy as np
import pytest

import armjit
from tests.onnx.models import Case, assert_agree, floats, integers, run, run_peer

HEADS = "com.microsoft.MultiHeadAttention<num_heads=2, unidirectional=1>"
GROUPED = "com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=1>"
PROJECTED = "com.microsoft.Attention<num_heads=2"
PROJECTION = {"w": floats(8, 24) / 4, "b": floats(24)}


def agree(case, equivalent):
    assert_agree(run(case.data("symbolic"), case.feeds), run_peer(equivalent.data(), equivalent.feeds))


def test_a_hidden_key_has_a_score_of_minus_infinity():
    case = Case(
        'y, "", "", s = Attention<is_causal=1, qk_matmul_output_mode=2>(x, x, x)',
        {"x": floats(1, 1, 3, 4)},
        opset=23,
        outputs="y s",
    )
    _, scores = run(case.data(), case.feeds)
    np.testing.assert_array_equal(np.isneginf(scores[0, 0]), ~np.tri(3, dtype=bool))


def test_packed_heads_are_like_separate_ones():
    packed, bias = floats(2, 3, 2, 3, 4), {"b": floats(24)}
    parts = {name: packed[:, :, :, i].reshape(2, 3, 8) for i, name in enumerate("qkv")}
    separate = Case(f"y = {HEADS}(q, k, v, b)", parts, bias)
    agree(Case(f'y = {HEADS}(x, "", "", b)', {"x": packed}, bias), separate)
    agree(Case(f'y = {HEADS}(q, x, "", b)', {"q": parts["q"], "x": packed[:, :, :, 1:]}, bias), separate)


def test_a_square_mask_and_a_shared_buffer_are_like_their_used_parts():
    x, past, mask = floats(1, 3, 8), floats(2, 1, 2, 7, 4), integers(np.int32, 1, 1, 7, 7, low=0, high=1)
    mask[..., 0] = 1
    shared = f'y, z = {PROJECTED}, past_present_share_buffer=1>(x, w, b, m, p, "", n)'
    agree(
        Case(shared, {"x": x, "m": mask, "p": past, "n": np.array([2], np.int32)}, PROJECTION),
        Case(
            f"y, z = {PROJECTED}>(x, w, b, m, p)",
            {"x": x, "m": mask[0, :, 2:5, :5], "p": past[..., :2, :]},
            PROJECTION,
        ),
    )


def test_do_rotary_is_like_a_rotary_embedding():
    angles, feeds = np.arange(3)[:, None] / [1, 100], {"x": floats(2, 3, 8)}
    tables = {"c": np.cos(angles).astype("f4"), "s": np.sin(angles).astype("f4"), "at": [0]}
    spelled = f"""
        m = MatMul(x, w) a = Add(m, b) q, k, v = Split<axis=2, num_outputs=3>(a)
        tq = com.microsoft.RotaryEmbedding(q, at, c, s) tk = com.microsoft.RotaryEmbedding(k, at, c, s)
        y = {HEADS}(tq, tk, v)"""
    fused = Case(f"y = {PROJECTED}, unidirectional=1, do_rotary=1>(x, w, b)", feeds, PROJECTION)
    agree(fused, Case(spelled, feeds, PROJECTION | tables))


def test_the_weights_of_grouped_attention_normalize_each_head():
    q, k, gammas = floats(1, 3, 2, 8), floats(1, 3, 1, 8), {"g": floats(8), "h": floats(8, seed=1)}
    rest = {"v": floats(1, 3, 8), "n": np.array([2], np.int32), "t": np.array(3, np.int32)}
    normal = [
        x / np.sqrt((x * x).mean(3, keepdims=True) + 1e-6) * g
        for x, g in ((q, gammas["g"]), (k, gammas["h"]))
    ]
    raw, done = ({"q": a.reshape(1, 3, 16), "k": b.reshape(1, 3, 8)} | rest for a, b in ((q, k), normal))
    start, absent = f'y, a, b = {GROUPED}(q, k, v, "", "", n, t', ', ""' * 7
    agree(Case(f"{start}{absent}, g, h)", raw, gammas), Case(f"{start})", done))


@pytest.mark.parametrize(
    "nodes",
    [
        f"""l = Shape<start=2, end=3>(pk) s = Shape<start=1, end=2>(x) sum = Add(l, s) t = Cast<to=6>(sum)
        n = Sub(t, one) h = Slice(x, at, eight, last) y, k, v = {GROUPED}(x, h, h, pk, pv, n, t)""",
        f'y, k, v = {HEADS}(x, x, x, "", "", "", pk, pv)',
        'y, k, v = Attention<q_num_heads=2, kv_num_heads=2, is_causal=1>(x, x, x, "", pk, pv)',
    ],
    ids=["grouped", "multi-head", "ONNX"],
)
def test_a_decoder_has_one_plan_without_a_mask(nodes):
    past = floats(1, 1 if "Group" in nodes else 2, 0, 8)
    numbers = {"one": np.int32(1), "at": [0], "eight": [8], "last": [2]}
    case = Case(nodes, {"x": floats(1, 1, 16), "pk": past, "pv": past}, numbers, 23, "y k v")
    proto = case.proto()
    for value, axis, name in zip(proto.graph.input, (1, 2, 2), ("tokens", "past", "past"), strict=True):
        value.type.tensor_type.shape.dim[axis].dim_param = name
    data, state, workloads = proto.SerializeToString(), {"pk": past, "pv": past}, set()
    model = armjit.compile(data, ["CpuAcc"], threads=1, cache=False)
    for count in (7, 1, 1):
        feeds = {"x": floats(1, count, 16), **state}
        expected = run_peer(data, feeds)
        assert_agree(model.run(feeds).values(), expected)
        state, workloads = {"pk": expected[1], "pv": expected[2]}, workloads | set(model.workloads)
    assert len(workloads) == 1


@pytest.mark.parametrize(
    "reader", ["t = Transpose(w) y = MatMul(x, t)", "y = Gemm<transB=1>(x, w)", "y = Gather(w, i)"]
)
def test_blocked_weights_stay_small(reader):
    codes = integers(np.int8, 96, 128, low=-8, high=7).astype(ml_dtypes.int4)
    feeds = {"i": np.array([5, -1])} if "Gather" in reader else {"x": floats(2, 128)}
    case = Case(
        f"w = DequantizeLinear<block_size=32>(c, s) {reader}", feeds, {"c": codes, "s": floats(96, 4)}
    )
    sizes = [
        y.info.nbytes for layer in armjit.read(case.data()).layers for y in layer.outputs if y.info.is_static
    ]
    assert max(sizes) == codes.size // 2
    assert_agree(run(case.data(), feeds), run_peer(case.data(), feeds))
