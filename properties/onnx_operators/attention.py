"""Recipes for attention and rotary embedding."""

import numpy as np

from properties.onnx_operators.drawing import MICROSOFT, recipe
from properties.onnx_operators.quantized import scaling, steps, weights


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


def _mask(d, batch, queries, keys):
    """Lengths, ends and starts, or flags for each key or for each pair."""
    shape = d.pick(
        [batch], [2 * batch], [batch, keys], [batch, queries, keys], [batch, 1], [1, 1], [3 * batch + 2]
    )
    return d.maybe(d.integers(shape, 0, keys + d.pick(0, 1) if len(shape) == 1 else 1, np.int32))


def _attention_attributes(d, heads, mask, batch):
    """The default filter value of -10,000 leaves three digits of a score. So it must spare the first key."""
    if mask is None or mask.ndim > 1:
        spares = mask is None or mask[..., 0].all()
    else:
        spares = mask[:batch].all() and not (len(mask) == 2 * batch and mask[batch:].any())
    filter_value = d.pick(*[None] * 2 * bool(spares), -3.0, -20.0)
    return {
        "num_heads": heads,
        "unidirectional": d.flag(),
        "scale": d.maybe(0.3, 0.0),
        "mask_filter_value": filter_value,
    }


@recipe("Attention QAttention", MICROSOFT)
def projected_attention(d):
    batch, length, heads, depth = d.between(1, 3), _length(d), d.between(1, 3), d.between(1, 5)
    sizes = [heads * d.between(1, 3)] * 3
    before = d.maybe(2, 0, 5)
    total, past = length + (before or 0), None
    if before is not None:
        past = d.values([2, batch, heads, before, sizes[0] // heads]) / 2
    mask = _mask(d, batch, length, total)
    attributes = _attention_attributes(d, heads, mask, batch)
    attributes["outputs"] = d.between(1, 2) if past is None else 2
    if d.operator == "QAttention":
        x, w = steps(d, [batch, length, depth], np.uint8), weights(d, [depth, sum(sizes)], np.int8)
        x_scale, x_zero = scaling(d, np.uint8, 0.01)
        w_scale, w_zero = scaling(d, np.int8, 0.005, d.pick((), [sum(sizes)]))
        return d.node(
            x,
            w,
            d.values([sum(sizes)]),
            x_scale,
            w_scale,
            mask,
            d.maybe(x_zero),
            d.maybe(w_zero),
            past,
            do_rotary=d.flag(),
            **attributes,
        )
    if attributes["outputs"] == 1 and d.one_in(2):
        sizes[2] = heads * d.between(1, 3)
        attributes["qkv_hidden_sizes"] = sizes
    x, w = d.values([batch, length, depth]) / 2, d.values([depth, sum(sizes)]) / 4
    d.node(
        x, w, d.values([sum(sizes)]), mask, past, _score_bias(d, batch, heads, length, total), **attributes
    )


@recipe("MultiHeadAttention", MICROSOFT)
def multi_head_attention(d):
    batch, heads, queries = d.between(1, 3), d.between(1, 3), _length(d)
    keys, depth, width = d.pick(queries, _length(d)), heads * d.between(1, 3), heads * d.between(1, 3)
    form, before, states = d.pick("past", "plain", "split", "plain", "spare rows", "beams"), 0, []
    width = width if form == "plain" else depth
    operands = [d.values([batch, *shape]) / 2 for shape in ((queries, depth), (keys, depth), (keys, width))]
    if form == "split":
        operands[1:] = [x.reshape(batch, keys, heads, -1).swapaxes(1, 2).copy() for x in operands[1:]]
    elif form != "plain":
        before = d.pick(2, 0, 5)
        if form != "past":
            queries = keys = 1
            operands = list(d.values([3, batch, 1, depth]) / 2)
        room = before if form == "past" else before + 3
        states = [d.values([batch, heads, room, n // heads]) / 2 for n in (depth, width)]
        states += [np.array([before], np.int32)] * (form != "past")
        states += [d.integers([1, batch, room], 0, batch - 1, np.int32)] * (form == "beams")
    mask, d.case.float_outputs = _mask(d, batch, queries, before + keys), ("y3",)
    d.node(
        *operands,
        d.maybe(d.values([2 * depth + width])),
        mask,
        _score_bias(d, batch, heads, queries, before + keys),
        *states,
        outputs=d.pick(3, 4) if states else d.pick(1, 3, 4),
        **_attention_attributes(d, heads, mask, batch),
    )


@recipe("Attention")
def attention(d):
    batch, shared, queries, keys = d.between(1, 2), d.between(1, 2), _length(d), _length(d)
    heads, depth, width, dtype = shared * d.between(1, 2), d.between(1, 4), d.between(1, 4), d.dtype()
    shapes = (heads, queries, depth), (shared, keys, depth), (shared, keys, width)
    operands, flat, past = (
        [d.values([batch, *shape], dtype) / 2 for shape in shapes],
        d.one_in(2),
        d.maybe(2, 0),
    )
    if flat:
        operands = [x.swapaxes(1, 2).reshape(batch, x.shape[2], -1) for x in operands]
    shape = [*d.narrowed([batch, heads]), queries, keys + (past or 0) - (d.opset > 23 and d.one_in(5))]
    mask = d.maybe(d.values(shape, dtype), d.values(shape, np.bool_))
    states = [] if past is None else [d.values([batch, shared, past, n], dtype) for n in (depth, width)]
    d.node(
        *operands,
        mask,
        *states,
        nonpad_kv_seqlen=None if states else d.maybe(d.integers([batch], 1, keys)),
        q_num_heads=heads if flat else None,
        kv_num_heads=shared if flat else None,
        is_causal=d.flag(),
        scale=d.maybe(0.3, 1.0),
        softcap=d.maybe(2.0),
        left_window_size=d.maybe(1, 0, 3, -1),
        right_window_size=d.maybe(0, 2, -1),
        softmax_precision=d.maybe(1),
        qk_matmul_output_mode=d.maybe(3, 0, 1, 2),
        outputs=d.pick(3, 4) if states else d.pick(1, 1, 3, ["y0", '""', '""', "y3"]),
    )


@recipe("RotaryEmbedding")
def rotary_embedding(d):
    batch, heads, length, half, dtype = (
        d.between(1, 2),
        d.between(1, 3),
        d.extent(),
        d.between(1, 3),
        d.dtype(),
    )
    turned, flat = d.between(1, half), d.one_in(2)
    x = d.values([batch, length, heads * 2 * half] if flat else [batch, heads, length, 2 * half], dtype)
    positions = d.maybe(d.integers([batch, length], 0, 19))
    cos, sin = d.values([2, batch, length, turned] if positions is None else [2, 20, turned], dtype)
    attributes = {
        "num_heads": heads if flat else None,
        "rotary_embedding_dim": 2 * turned if turned < half else None,
    }
    d.node(x, cos, sin, positions, interleaved=d.flag(), **attributes)


@recipe("RotaryEmbedding", MICROSOFT)
def microsoft_rotary_embedding(d):
    batch, heads, length, half = d.between(1, 2), d.between(1, 3), _length(d), d.between(1, 4)
    turned, dtype = d.between(1, half), d.dtype()
    x = d.values(d.pick([batch, length, heads * 2 * half], [batch, heads, length, 2 * half]), dtype)
    partial = turned < half or d.one_in(3)
    d.node(
        x,
        d.integers(d.pick([batch, length], [1], []), 0, 9),
        *_angles(d, [20, d.pick(turned, half)], dtype),
        interleaved=d.flag(),
        num_heads=heads if partial else d.maybe(heads),
        rotary_embedding_dim=2 * turned if partial else None,
        scale=d.maybe(2.0),
        is_packed_batching=d.flag(),
    )
