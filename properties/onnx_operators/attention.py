"""Recipes for attention and rotary embedding."""

import numpy as np

from properties.onnx_operators.drawing import MICROSOFT, recipe


def _length(d):
    return d.pick(3, 1, 2, 5, 1, 4, 9)


def _score_bias(d, batch, heads, queries, keys, dtype=np.float32):
    return d.values([d.pick(batch, 1), d.pick(heads, 1), queries, keys], dtype) if d.one_in(3) else None


def _angles(d, shape, dtype):
    """Cosines and sines."""
    angles = d.random.uniform(0, 7, shape)
    return [np.cos(angles).astype(dtype), np.sin(angles).astype(dtype)]


@recipe("GroupQueryAttention", MICROSOFT)
def group_query_attention(d):
    step = d.pick("token", "prompt", "token", "chunk", "padded chunk", "shared cache")
    batch, shared, dtype = 1 if step == "chunk" else d.between(1, 3), d.between(1, 2), d.dtype()
    heads, count = shared * d.between(1, 3), 1 if step in ("token", "shared cache") else _length(d)
    rotary, depth = d.flag(), d.pick(16, 32)
    before = 0 if step == "prompt" else _length(d)
    total, rows = before + count, 0 if step == "shared cache" else count
    # Batch entries may be shorter than the longest, and the past may have room for more.
    lengths = d.integers([batch], d.pick(total, 1 if step == "prompt" else count), total, np.int32)
    room = total if step == "shared cache" else d.pick(before, total + 3)
    operands = [
        d.values([batch, n, h * depth], dtype) / 4 for n, h in [(count, heads), *[(rows, shared)] * 2]
    ]
    if rows and d.one_in(3):
        operands = [np.concatenate(operands, 2), None, None]
    pasts = d.values([2, batch, shared, room, depth], dtype) / 4
    tables = _angles(d, [24, d.pick(depth // 2, 8)], dtype) if rotary else [None, None]
    scores, causal = d.pick(None, None, 1, 2), 0 if step != "padded chunk" and d.one_in(6) else None
    d.node(
        *operands,
        *([None, None] if step == "prompt" and d.one_in(2) else pasts),
        lengths - 1,
        np.full(d.pick((), (1,)), total, np.int32),
        *tables,
        d.maybe(d.integers([batch, count], 0, 9)) if rotary else None,
        _score_bias(d, batch, heads, count, total, dtype),
        d.maybe(d.values([heads], dtype)),
        *[None] * 4,
        np.full(batch, count, np.int32) if step == "padded chunk" else None,
        num_heads=heads,
        kv_num_heads=shared,
        scale=d.maybe(0.3, 0.0),
        softcap=d.maybe(2.0, 0.0),
        causal=causal,
        local_window_size=None if causal == 0 else d.maybe(2, 1, 4, -1),
        smooth_softmax=d.flag(),
        do_rotary=rotary,
        rotary_interleaved=d.flag(),
        qk_output=scores,
        outputs=4 if scores else 3,
    )
