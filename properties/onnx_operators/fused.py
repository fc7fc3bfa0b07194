"""Recipes for attention, and the other fused operators of transformers."""

import numpy as np

from properties.onnx_operators.drawing import MICROSOFT, recipe
from properties.onnx_operators.quantized import scaling, steps, weights
from properties.onnx_operators.sums import epsilon


def _length(d):
    return d.pick(3, 1, 2, 5, 1, 4)


def _mask(d, batch, queries, keys):
    """Lengths, ends and starts, or flags for each key or for each pair."""
    shape = d.pick(
        [batch], [2 * batch], [batch, keys], [batch, queries, keys], [batch, 1], [1, 1], [3 * batch + 2]
    )
    return d.maybe(d.integers(shape, 0, keys + d.pick(0, 1) if len(shape) == 1 else 1, np.int32))


def _attention_attributes(d, heads):
    filter_value = d.maybe(-100.0, -3.0)
    return {
        "num_heads": heads,
        "unidirectional": d.flag(),
        "scale": d.maybe(0.3, 0.0),
        "mask_filter_value": filter_value,
    }


def _score_bias(d, batch, heads, queries, keys):
    return d.values([d.pick(batch, 1), d.pick(heads, 1), queries, keys]) if d.one_in(3) else None


@recipe("Attention QAttention", MICROSOFT)
def projected_attention(d):
    batch, length, heads, depth = d.between(1, 3), _length(d), d.between(1, 3), d.between(1, 5)
    sizes = [heads * d.between(1, 3)] * 3
    mask, attributes = _mask(d, batch, length, length), _attention_attributes(d, heads)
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
            **attributes,
        )
    if d.one_in(3):
        sizes[2] = heads * d.between(1, 3)
        attributes["qkv_hidden_sizes"] = sizes
    x, w = d.values([batch, length, depth]) / 2, d.values([depth, sum(sizes)]) / 4
    d.node(
        x, w, d.values([sum(sizes)]), mask, None, _score_bias(d, batch, heads, length, length), **attributes
    )


@recipe("MultiHeadAttention", MICROSOFT)
def multi_head_attention(d):
    batch, heads, queries = d.between(1, 3), d.between(1, 3), _length(d)
    keys, depth, width = d.pick(queries, _length(d)), heads * d.between(1, 3), heads * d.between(1, 3)
    operands = [d.values([batch, *shape]) / 2 for shape in ((queries, depth), (keys, depth), (keys, width))]
    bias, mask = d.maybe(d.values([2 * depth + width])), _mask(d, batch, queries, keys)
    d.node(
        *operands, bias, mask, _score_bias(d, batch, heads, queries, keys), **_attention_attributes(d, heads)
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
    shape = [*d.narrowed([batch, heads]), queries, keys + (past or 0)]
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
        outputs=1 + len(states),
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


@recipe("SkipLayerNormalization SkipSimplifiedLayerNormalization", MICROSOFT)
def skip_normalization(d):
    x = d.data(2, 3)
    skip = d.values(d.pick(x.shape, x.shape[-2:], (1, *x.shape[-2:])), x.dtype)
    gamma, beta, bias = d.values([3, x.shape[-1]], x.dtype)
    terms = [d.maybe(bias)] if "Simplified" in d.operator else [d.maybe(beta), d.maybe(bias)]
    d.node(x, skip, gamma, *terms, epsilon=epsilon(d), outputs=d.pick(1, ["y0", '""', '""', "y3"]))


@recipe("EmbedLayerNormalization", MICROSOFT)
def embedding(d):
    shape, width, segmented = [d.extent(), _length(d)], d.pick(4, 3, 17), d.one_in(2)
    ids, segment_ids, mask = (d.integers(shape, 0, high, np.int32) for high in (6, 1, 1))
    words, positions, segments = (d.values([rows, width]) for rows in (7, 5, 2))
    position_ids = d.maybe(d.integers([d.pick(shape[0], 1), shape[1]], 0, 4, np.int32))
    tables = ids, segment_ids if segmented else None, words, positions, segments if segmented else None
    d.node(
        *tables,
        *d.values([2, width]),
        d.maybe(mask),
        position_ids,
        epsilon=epsilon(d),
        outputs=d.between(2, 3),
    )
