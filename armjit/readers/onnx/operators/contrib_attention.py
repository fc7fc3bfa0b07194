"""Microsoft's Attention, QAttention and MultiHeadAttention."""

from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np

from armjit.errors import ModelFormatError
from armjit.graph import Network, Tensor
from armjit.graph.control import If
from armjit.layers.arithmetic import LogicalBinary
from armjit.layers.attention import Attention, UpdateCache
from armjit.layers.elements import GatherElements
from armjit.layers.gathering import Gather
from armjit.layers.reshaping import ExpandDims
from armjit.layers.slicing import Concat, Splitter
from armjit.readers.onnx.builder import Builder
from armjit.readers.onnx.float16 import compute_in_float32
from armjit.readers.onnx.heads import (
    SWAP_TOKENS_AND_HEADS,
    Attending,
    counted_from,
    first,
    join_heads,
    lowest,
    rotate,
    split_heads,
)
from armjit.readers.onnx.lowering import MICROSOFT, Flag, lowers
from armjit.readers.onnx.operators.contrib_quantized import mat_mul_integer_to_float
from armjit.readers.onnx.operators.products import multiply
from armjit.readers.onnx.scope import Node, without_extents
from armjit.tensors import Dims

fused = partial(lowers, domains=[MICROSOFT])
_ROTARY_BASE = 10000.0


def _allowed(attending: Attending, mask: Tensor) -> Tensor:
    """Which keys the mask lets through, shaped to broadcast against the scores."""
    node, queries = attending.node, attending.queries
    batch, keys = node.extent(queries, 0), node.extent(attending.keys, 2)
    if (rank := node.known_rank(mask)) == 1:
        # Where each sequence ends and then, if there are twice as many entries, where each starts.
        has_starts = node.cast(node.compare("Equal", node.extent(mask, 0), node.mul(batch, 2)), np.int64)
        bounds, entries = node.cast(mask, np.int64), node.layer(ExpandDims((1, 2, 3)), node.range(batch))
        ends = node.layer(Gather(), bounds, entries)
        starts = node.layer(Gather(), bounds, node.add(entries, node.mul(batch, has_starts)))
        places = node.range(keys)
        started = node.compare("GreaterOrEqual", places, node.mul(starts, has_starts))
        return node.layer(LogicalBinary("LogicalAnd"), started, node.compare("Less", places, ends))
    if rank == 4:  # a square for the longest sequence, of which these tokens take their rows
        rows = node.range(keys, node.sub(keys, node.extent(queries, 2)))
        return node.compare("Greater", node.layer(Gather(2), first(node, mask, 3, keys), rows), 0)
    # A single column for several keys stands for no mask.
    least = node.select(node.compare("Less", node.extent(mask, -1), keys), -(2**31), 1)
    flags = node.layer(ExpandDims((1, 2)[: 4 - rank]), mask)
    return node.compare("GreaterOrEqual", flags, node.cast(least, mask.info.dtype))


def _with_mask(attending: Attending, mask: Tensor | None, penalty: float) -> Attending:
    """A mask only lowers the scores, by a finite amount. So it is a bias, which is mostly one row."""
    if mask is None:
        return attending
    node = attending.node
    bias = node.select(_allowed(attending, mask), node.constant(0, attending.queries.info.dtype), penalty)
    return replace(attending, bias=node.add(attending.bias, bias) if attending.bias else bias)


def _extended(node: Node, past: Tensor | None, rows: Tensor, filled: Tensor | None) -> tuple[Tensor, ...]:
    """The present state, its rows that count, and the length of the past. Rows after `filled` are spare."""
    if past is None:
        return rows, rows, node.constant(0)
    if filled is None:
        present = node.layer(Concat(-2), past, rows)
        return present, present, node.extent(past, -2)
    filled = node.cast(node.scalar(filled), np.int64)
    present = node.layer(UpdateCache(), past, rows, filled)
    return present, first(node, present, -2, node.add(filled, node.extent(rows, -2))), filled


def _self_attention(
    node: Node,
    operation: Attention,
    parts: list[Tensor],
    past: Tensor | None,
    filled: Tensor | None,
    rotary_width: int | None,
) -> tuple[Attending, Tensor | None]:
    """With the present state, which has the keys and the values along its first axis."""
    queries, keys, values = parts
    start = node.constant(0) if past is None else node.scalar(filled) if filled else node.extent(past, -2)
    if rotary_width is not None:
        pairs = node.div(rotary_width or node.extent(queries, 3), 2)
        exponents = node.div(node.cast(node.range(pairs), np.float32), node.cast(pairs, np.float32))
        places = node.layer(ExpandDims((2,)), counted_from(node, start, node.extent(queries, 2)))
        angles = node.div(node.cast(places, np.float32), node.binary("Power", _ROTARY_BASE, exponents))
        cosines, sines = (node.cast(node.unary(name, angles), queries.info.dtype) for name in ("Cos", "Sin"))
        queries, keys = (rotate(node, x, cosines, sines, interleaved=0) for x in (queries, keys))
    present = None
    if past or node.wants(1):
        both = node.layer(Concat(), *(node.layer(ExpandDims((0,)), x) for x in (keys, values)))
        present, rows, _ = _extended(node, past, both, filled)
        keys, values = node.pick(rows, 0), node.pick(rows, 1)
    return Attending(node, operation, queries, keys, values, positions=start), present


@fused("Attention")
def attention(
    node: Node,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    past: Tensor | None = None,
    score_bias: Tensor | None = None,
    past_length: Tensor | None = None,
    *,
    num_heads: int,
    scale: float = 0.0,
    unidirectional: Flag = 0,
    mask_filter_value: float = -10000.0,
    qkv_hidden_sizes: Dims | None = None,
    do_rotary: Flag = 0,
    rotary_embedding_dim: int = 0,
    past_present_share_buffer: Flag = 0,
) -> list[Tensor | None]:
    if past_present_share_buffer and past and not past_length:
        raise ModelFormatError("past_present_share_buffer needs the input past_sequence_length")
    projected = multiply(node, x, weights)
    parts = node.layers(Splitter(3, -1, qkv_hidden_sizes), node.add(projected, bias) if bias else projected)
    attending, present = _self_attention(
        node,
        Attention(scale=scale or None, causal=bool(unidirectional)),
        [split_heads(node, part, num_heads) for part in parts],
        past,
        past_length if past_present_share_buffer else None,
        rotary_embedding_dim if do_rotary else None,
    )
    attending = _with_mask(replace(attending, bias=score_bias), mask, mask_filter_value)
    return [join_heads(node, attending.result()), present]


@fused("QAttention")
def quantized_attention(
    node: Node,
    x: Tensor,
    weights: Tensor,
    bias: Tensor,
    x_scale: Tensor,
    weight_scale: Tensor,
    mask: Tensor | None = None,
    x_zero: Tensor | None = None,
    weight_zero: Tensor | None = None,
    past: Tensor | None = None,
    *,
    num_heads: int,
    scale: float = 0.0,
    unidirectional: Flag = 0,
    mask_filter_value: float = -10000.0,
    do_rotary: Flag = 0,
    past_present_share_buffer: Literal[0] = 0,
) -> list[Tensor | None]:
    """ONNX Runtime turns nothing here, whatever `do_rotary` says."""
    projected = mat_mul_integer_to_float(node, x, weights, x_scale, weight_scale, x_zero, weight_zero, bias)
    parts = [split_heads(node, part, num_heads) for part in node.layers(Splitter(3, -1), projected)]
    operation = Attention(scale=scale or None, causal=bool(unidirectional))
    attending, present = _self_attention(node, operation, parts, past, None, None)
    return [join_heads(node, _with_mask(attending, mask, mask_filter_value).result()), present]


@fused("MultiHeadAttention")
def multi_head_attention(
    node: Node,
    queries: Tensor,
    keys: Tensor | None = None,
    values: Tensor | None = None,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    score_bias: Tensor | None = None,
    past_keys: Tensor | None = None,
    past_values: Tensor | None = None,
    past_length: Tensor | None = None,
    beams: Tensor | None = None,
    *,
    num_heads: int,
    scale: float = 0.0,
    unidirectional: Flag = 0,
    mask_filter_value: float = -10000.0,
) -> list[Tensor | None]:
    if (past_keys is None) != (past_values is None):
        raise ModelFormatError("it takes both past_key and past_value, or neither")
    queries, keys, values = _heads(node, queries, keys, values, bias, num_heads)
    more_keys = node.compare("Greater", node.extent(keys, 2), node.extent(queries, 2))
    present_keys, keys, start = _extended(node, past_keys, keys, past_length)
    present_values, values, _ = _extended(node, past_values, values, past_length)
    if beams is not None and past_keys is not None:
        keys, values = (_of_beams(node, x, beams, start) for x in (keys, values))
    operation = Attention(scale=scale or None, causal=bool(unidirectional))
    attending = Attending(node, operation, queries, keys, values, score_bias, positions=start)
    attending = _with_mask(attending, mask, mask_filter_value)
    y = _unidirectional(attending, more_keys) if unidirectional else attending.result()
    scores = None
    if node.wants(3):
        scores = (_last_sees_all(attending) if unidirectional else attending).scores(lowest(queries))
    return [join_heads(node, y), present_keys, present_values, scores]


def _heads(
    node: Node, queries: Tensor, keys: Tensor | None, values: Tensor | None, bias: Tensor | None, heads: int
) -> list[Tensor]:
    """Keys and values may be packed into the input before them. Those that come split have their bias."""

    def unpack(x: Tensor, count: int) -> list[Tensor]:
        if node.expect_rank(x, 5).info.rank != 5:
            raise ModelFormatError(f"without the next input, {x.info} must have five axes")
        return [node.layer(SWAP_TOKENS_AND_HEADS, node.pick(x, i, 3)) for i in range(count)]

    come_split = keys is not None and keys.info.rank == 4
    if keys is None:
        parts = unpack(queries, 3)
    elif values is None:
        parts = [split_heads(node, queries, heads), *unpack(keys, 2)]
    elif come_split:
        parts = [split_heads(node, queries, heads), keys, values]
    else:
        parts = [split_heads(node, x, heads) for x in (queries, keys, values)]
    if bias is not None:
        sizes = node.integers(*(node.mul(node.extent(x, 3), heads) for x in parts))
        for i, term in enumerate(node.layers(Splitter(3), bias, sizes=sizes)[: 1 if come_split else 3]):
            parts[i] = node.add(parts[i], node.reshape(term, heads, 1, -1))
    return parts


def _of_beams(node: Node, rows: Tensor, beams: Tensor, filled: Tensor) -> Tensor:
    """`beams` [inputs, beams, tokens] says in which of an input's beams each row of the past lies."""
    batch, count, width = node.extent(rows, 0), node.extent(rows, 2), node.extent(beams, 1)
    own = node.reshape(node.range(batch), -1, 1)
    within = node.cast(node.reshape(first(node, beams, 2, count), batch, count), np.int64)
    sources = node.add(node.mul(node.div(own, width), width), within)
    sources = node.select(node.compare("Less", node.range(count), filled), sources, own)
    sources = node.broadcast(node.layer(ExpandDims((1, 3)), sources), node.shape(rows))
    return node.layer(GatherElements(0), rows, sources)


def _last_sees_all(attending: Attending) -> Attending:
    """ONNX Runtime's causal mask has no row for the last query."""
    node = attending.node
    count = node.extent(attending.queries, 2)
    is_last = node.compare("Equal", node.reshape(node.range(count), -1, 1), node.sub(count, 1))
    mask = node.layer(
        LogicalBinary("LogicalOr"), node.compare("LessOrEqual", attending.distances(), 0), is_last
    )
    return replace(attending, operation=replace(attending.operation, causal=False), mask=mask)


def _unidirectional(attending: Attending, more_keys: Tensor) -> Tensor:
    """Only with more new keys than queries does that differ from causal attention. The shapes decide."""
    node = attending.node
    if more_keys.value is not None:
        return (_last_sees_all(attending) if more_keys.value else attending).result()
    tensors = {name: x for name, x in vars(attending).items() if isinstance(x, Tensor)}

    def branch(last_sees_all: bool) -> Network:
        network = Network()
        inputs: dict[str, Any] = {
            name: network.input(name, without_extents(x.info)) for name, x in tensors.items()
        }
        inner = replace(attending, node=Builder(network, node.extents, node.name), **inputs)
        network.output((_last_sees_all(inner) if last_sees_all else inner).result(), "result")
        compute_in_float32(network)
        return network

    return node.expect_rank(node.layer(If(branch(True), branch(False)), more_keys, *tensors.values()), 4)
