"""Microsoft's GroupQueryAttention, which most decoders for ONNX Runtime are made of."""

from typing import Literal

import numpy as np

from armjit.errors import ModelFormatError, UnsupportedError
from armjit.graph import Tensor
from armjit.layers.attention import Attention, UpdateCache
from armjit.layers.normalization import LayerNormalization
from armjit.layers.slicing import Splitter
from armjit.readers.onnx.heads import (
    Attending,
    counted_from,
    first,
    join_heads,
    looked_up,
    rotate,
    split_heads,
)
from armjit.readers.onnx.lowering import MICROSOFT, Flag, lowers
from armjit.readers.onnx.scope import Node


@lowers("GroupQueryAttention", domains=[MICROSOFT])
def group_query_attention(
    node: Node,
    queries: Tensor,
    keys: Tensor | None,
    values: Tensor | None,
    past_keys: Tensor | None,
    past_values: Tensor | None,
    last_keys: Tensor,
    total_length: Tensor,
    cosines: Tensor | None = None,
    sines: Tensor | None = None,
    position_ids: Tensor | None = None,
    bias: Tensor | None = None,
    sinks: Tensor | None = None,
    key_scale: Tensor | None = None,
    value_scale: Tensor | None = None,
    query_gamma: Tensor | None = None,
    key_gamma: Tensor | None = None,
    query_lengths: Tensor | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    causal: Flag = 1,
    local_window_size: int = -1,
    smooth_softmax: int = 0,
    do_rotary: Flag = 0,
    rotary_interleaved: Flag = 0,
    qk_output: Literal[0, 1, 2] = 0,
    qk_norm_epsilon: float = 1e-6,
    q_norm_epsilon: float = 0.0,
    k_norm_epsilon: float = 0.0,
    sliding_window_cache: Literal[0] = 0,
    kv_cache_bit_width: Literal[0] = 0,
    k_quant_type: Literal["NONE"] = "NONE",
    v_quant_type: Literal["NONE"] = "NONE",
) -> list[Tensor | None]:
    """`last_keys` has the index of each batch entry's last key. The past may have spare rows after that."""
    if key_scale or value_scale:
        raise UnsupportedError("a quantized cache")
    if local_window_size == 0:
        raise UnsupportedError("local_window_size=0")
    queries, keys, values = _heads(node, queries, keys, values, num_heads, kv_num_heads)
    queries = _normalized(node, queries, query_gamma, q_norm_epsilon or qk_norm_epsilon)
    keys = _normalized(node, keys, key_gamma, k_norm_epsilon or qk_norm_epsilon)

    count, new_rows = node.extent(queries, 2), node.extent(keys, 2)
    total = node.cast(node.scalar(total_length), np.int64)
    lengths = node.add(node.integers(last_keys), 1)

    def before(tokens: Tensor) -> Tensor:
        """A first prompt that is padded has more tokens than its length says, and still starts at 0."""
        return node.binary("Maximum", node.sub(lengths, node.cast(query_lengths or tokens, np.int64)), 0)

    positions, starts = before(count), before(new_rows)
    if do_rotary:
        if cosines is None or sines is None:
            raise ModelFormatError("do_rotary needs the inputs cos_cache and sin_cache")
        places = counted_from(node, positions, count)
        if position_ids is not None:
            places = position_ids if query_lengths else _given_places(node, position_ids, count, total)
        tables = looked_up(node, places, cosines, sines)
        queries = rotate(node, queries, *tables, rotary_interleaved)
        # A layer that shares another's cache brings no keys of its own.
        key_cosines, key_sines = (first(node, table, 1, new_rows) for table in tables)
        keys = rotate(node, keys, key_cosines, key_sines, rotary_interleaved)

    presents = [_present(node, *pair, starts, total) for pair in ((past_keys, keys), (past_values, values))]
    # A bias and the scores have no columns for the spare rows.
    keys, values = (first(node, x, 2, total) for x in presents) if bias or qk_output else presents
    if sinks is None and smooth_softmax == 1:
        sinks = node.constant([0], queries.info.dtype)
    operation = Attention(
        scale=scale or None, causal=bool(causal), window=max(local_window_size, 0), soft_cap=max(softcap, 0.0)
    )
    bias = bias and first(node, bias, 3, total)
    attending = Attending(node, operation, queries, keys, values, bias, None, positions, lengths, sinks)
    scores = attending.scores(hidden=0) if qk_output == 1 else attending.weights() if qk_output else None
    return [join_heads(node, attending.result()), *presents, scores]


def _heads(
    node: Node, queries: Tensor, keys: Tensor | None, values: Tensor | None, heads: int, shared: int
) -> list[Tensor]:
    """Without keys and values, their heads follow those of the queries."""
    if keys and values:
        return [split_heads(node, x, n) for x, n in ((queries, heads), (keys, shared), (values, shared))]
    if keys or values:
        raise ModelFormatError("it takes both keys and values, or neither")
    return node.layers(
        Splitter(3, 1, (heads, shared, shared)), split_heads(node, queries, heads + 2 * shared)
    )


def _normalized(node: Node, x: Tensor, gamma: Tensor | None, epsilon: float) -> Tensor:
    return x if gamma is None else node.layer(LayerNormalization(-1, epsilon, centred=False), x, gamma)


def _given_places(node: Node, position_ids: Tensor, count: Tensor, total: Tensor) -> Tensor:
    """A first prompt counts on from the first of all its `position_ids`."""
    counted = counted_from(node, node.pick(node.reshape(position_ids, -1), 0), count)
    return node.select(node.compare("Equal", count, total), counted, first(node, position_ids, 1, count))


def _present(node: Node, past: Tensor | None, rows: Tensor, starts: Tensor, total: Tensor) -> Tensor:
    past = node.expect_rank(past, 4) if past else node.slice(rows, 2, 0, 0)
    length = node.binary("Maximum", total, node.extent(past, 2))
    present = node.layer(UpdateCache(2, clears=True), past, rows, starts, length=length)
    return node.expect(present, rows.shape and (*rows.shape[:2], None, rows.shape[3]))
