"""ONNX's own Attention, and rotary embedding."""

from dataclasses import replace
from typing import Literal

import numpy as np

from armjit.errors import ModelFormatError
from armjit.graph import Tensor
from armjit.layers.attention import Attention
from armjit.layers.slicing import Concat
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


def _is_joined(x: Tensor, heads: int) -> bool:
    """Whether the heads share the last axis. Only then does an operator have to say how many there are."""
    return x.info.rank == 3 or (x.shape is None and heads > 0)


@lowers("Attention")
def attention(
    node: Node,
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    mask: Tensor | None = None,
    past_keys: Tensor | None = None,
    past_values: Tensor | None = None,
    lengths: Tensor | None = None,
    *,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    scale: float | None = None,
    softcap: float = 0.0,
    is_causal: Flag = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
    qk_matmul_output_mode: Literal[0, 1, 2, 3] = 0,
    softmax_precision: Literal[1, 10, 11, 16] = 1,
) -> list[Tensor | None]:
    """The softmax is never less exact than float32, whatever `softmax_precision` allows."""
    if joined := _is_joined(queries, q_num_heads):
        queries = split_heads(node, queries, q_num_heads)
        keys, values = (split_heads(node, x, kv_num_heads) for x in (keys, values))
    positions = lengths and node.sub(lengths, node.extent(queries, 2))
    if past_keys and past_values:
        positions = node.extent(past_keys, 2)
        keys, values = node.layer(Concat(2), past_keys, keys), node.layer(Concat(2), past_values, values)
    elif past_keys or past_values:
        raise ModelFormatError("it takes both past_key and past_value, or neither")

    # A query that sees some keys ahead is a causal one that stands so much later.
    ahead = 0 if is_causal else max(right_window_size, 0)
    if ahead:
        positions = node.add(positions or 0, ahead)
    window = left_window_size + 1 + ahead if left_window_size >= 0 else 0
    operation = Attention(
        scale=scale,
        causal=bool(is_causal) or right_window_size >= 0,
        window=window,
        soft_cap=max(softcap, 0.0),
        nan_as_zero=bool(mask or lengths or window),
    )
    whole = Attending(
        node,
        operation,
        queries,
        keys,
        node.cast(values, queries.info.dtype),
        positions=positions,
        lengths=lengths,
    )
    covered = whole
    if mask is not None and node.opset >= 24:  # a mask that is too short hides the keys after it
        seen_keys, seen_values = (
            first(node, x, 2, node.extent(mask, -1)) for x in (whole.keys, whole.values)
        )
        covered = replace(whole, keys=seen_keys, values=seen_values)
    y = _masked(covered, mask).result()
    scores = None
    if node.wants(3):
        whole = _masked(
            whole, _filled_up(node, mask, node.extent(keys, 2)) if mask and node.opset >= 24 else mask
        )
        scores = (whole.products, whole.capped, whole.scores, whole.weights)[qk_matmul_output_mode]()
    return [join_heads(node, y) if joined else y, keys, values, scores]


def _masked(attending: Attending, mask: Tensor | None) -> Attending:
    if mask is None or mask.info.dtype == np.bool_:
        return replace(attending, mask=mask)
    return replace(attending, bias=attending.node.cast(mask, attending.queries.info.dtype))


def _filled_up(node: Node, mask: Tensor, keys: Tensor) -> Tensor:
    hidden = node.constant(-np.inf if mask.info.data_type.is_float else 0, mask.info.dtype)
    shape = node.integers(node.shape(mask, 0, -1), node.sub(keys, node.extent(mask, -1)))
    return node.layer(Concat(-1), mask, node.broadcast(hidden, shape))


def _turn(
    node: Node,
    x: Tensor,
    heads: Tensor | int | None,
    tables: tuple[Tensor, Tensor],
    width: int,
    interleaved: int,
) -> Tensor:
    """`x` has its heads split, unless their number is given."""
    cosines, sines = (first(node, table, -1, width // 2) if width else table for table in tables)
    if heads is None:
        return rotate(node, x, cosines, sines, interleaved)
    return join_heads(node, rotate(node, split_heads(node, x, heads), cosines, sines, interleaved))


@lowers("RotaryEmbedding")
def rotary_embedding(
    node: Node,
    x: Tensor,
    cosines: Tensor,
    sines: Tensor,
    position_ids: Tensor | None = None,
    *,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    interleaved: Flag = 0,
) -> Tensor:
    tables = looked_up(node, position_ids, cosines, sines) if position_ids else (cosines, sines)
    return _turn(
        node, x, num_heads if _is_joined(x, num_heads) else None, tables, rotary_embedding_dim, interleaved
    )


@lowers("RotaryEmbedding", domains=[MICROSOFT])
def microsoft_rotary_embedding(
    node: Node,
    x: Tensor,
    position_ids: Tensor,
    cosines: Tensor,
    sines: Tensor,
    *,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    interleaved: Flag = 0,
    scale: float = 1.0,
    is_packed_batching: Flag = 0,
) -> Tensor:
    """A single position is that of the first token. ONNX Runtime computes nothing with the last two."""
    if node.known_rank(position_ids) < 2:
        position_ids = counted_from(node, position_ids, node.extent(x, -2))
    if pairs := rotary_embedding_dim // 2:  # ONNX Runtime cuts wider tables into rows of this length too
        rows = node.extent(cosines, 0)
        flat = (first(node, node.reshape(table, -1), 0, node.mul(rows, pairs)) for table in (cosines, sines))
        cosines, sines = (node.reshape(table, rows, pairs) for table in flat)
    heads: Tensor | int | None = None
    if node.known_rank(x) == 3:
        whole_heads = node.div(node.extent(x, 2), node.mul(node.extent(cosines, 1), 2))
        heads = num_heads if rotary_embedding_dim else whole_heads
    return _turn(
        node, x, heads, looked_up(node, position_ids, cosines, sines), rotary_embedding_dim, interleaved
    )
