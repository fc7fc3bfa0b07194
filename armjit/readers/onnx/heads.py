"""What the attention operators share: their heads, rotary embedding, and the scores spelled out."""

from dataclasses import dataclass, replace
from functools import partial, reduce

import ml_dtypes
import numpy as np

from armjit.errors import ModelFormatError
from armjit.graph import Tensor
from armjit.layers.arithmetic import LogicalBinary
from armjit.layers.attention import Attention, RotaryEmbedding
from armjit.layers.contraction import BatchMatMul
from armjit.layers.gathering import Gather
from armjit.layers.reduction import Softmax
from armjit.layers.reshaping import ExpandDims, Transpose
from armjit.layers.slicing import Concat, StridedSlice
from armjit.readers.onnx.builder import Builder

SWAP_TOKENS_AND_HEADS = Transpose((0, 2, 1, 3))


def split_heads(node: Builder, x: Tensor, heads: Tensor | int) -> Tensor:
    """From [batch, tokens, heads * features] to [batch, heads, tokens, features]."""
    if node.expect_rank(x, 3).info.rank != 3 or (isinstance(heads, int) and heads < 1):
        raise ModelFormatError(f"it cannot split {x.info} into {heads} heads")
    features = node.div(node.extent(x, 2), heads)
    return node.layer(SWAP_TOKENS_AND_HEADS, node.reshape(x, node.shape(x, 0, 2), heads, features))


def join_heads(node: Builder, x: Tensor) -> Tensor:
    """The inverse of `split_heads`."""
    x = node.layer(SWAP_TOKENS_AND_HEADS, x)
    return node.reshape(x, node.shape(x, 0, 2), node.mul(node.extent(x, 2), node.extent(x, 3)))


def first(node: Builder, x: Tensor, axis: int, count: Tensor | int) -> Tensor:
    return node.layer(StridedSlice((0,), axes=(axis,)), x, end=node.integers(count))


def counted_from(node: Builder, starts: Tensor, count: Tensor) -> Tensor:
    """[batch or 1, count]: the positions of tokens that follow one another."""
    return node.add(node.reshape(node.cast(starts, np.int64), -1, 1), node.range(count))


def rotate(node: Builder, x: Tensor, cosines: Tensor, sines: Tensor, interleaved: int) -> Tensor:
    """Turn split heads by tables [batch, tokens, pairs]. Features beyond those pairs stay."""
    tables = (node.layer(ExpandDims((1,)), table) for table in (cosines, sines))
    width = node.mul(node.extent(cosines, -1), 2)
    return node.layer(RotaryEmbedding(bool(interleaved)), x, *tables, width=width)


def looked_up(node: Builder, positions: Tensor, cosines: Tensor, sines: Tensor) -> tuple[Tensor, Tensor]:
    return node.layer(Gather(), cosines, positions), node.layer(Gather(), sines, positions)


def lowest(x: Tensor) -> float:
    """What ONNX Runtime shows for a hidden score."""
    return float(ml_dtypes.finfo(x.info.dtype).min)  # type: ignore[no-untyped-call]


@dataclass
class Attending:
    """An Attention layer with its inputs, whose heads are split. The steps to its weights can be had too."""

    node: Builder
    operation: Attention
    queries: Tensor
    keys: Tensor
    values: Tensor
    bias: Tensor | None = None
    mask: Tensor | None = None
    positions: Tensor | None = None
    lengths: Tensor | None = None
    sinks: Tensor | None = None

    def result(self) -> Tensor:
        given = {name: x for name in Attention.optional if (x := getattr(self, name)) is not None}
        operation = replace(self.operation, given=tuple(given))
        return self.node.layer(operation, self.queries, self.keys, self.values, *given.values())

    def products(self) -> Tensor:
        """Of each query with each key, scaled."""
        node, queries, scale = self.node, self.queries, self.operation.scale
        heads = node.extent(queries, 1)
        shared = node.div(node.mul(node.range(heads), node.extent(self.keys, 1)), heads)
        products = node.layer(
            BatchMatMul(transpose_y=True), queries, node.layer(Gather(1), self.keys, shared)
        )
        if scale is not None:
            return node.mul(products, scale)
        return node.mul(products, node.unary("Rsqrt", node.cast(node.extent(queries, 3), queries.info.dtype)))

    def capped(self) -> Tensor:
        cap = self.operation.soft_cap
        return self.node.activation("TanH", self.products(), cap, 1 / cap) if cap else self.products()

    def distances(self) -> Tensor:
        """By how much each key lies after each query's own."""
        node = self.node
        own = counted_from(node, self.positions or node.constant(0), node.extent(self.queries, 2))
        return node.sub(node.range(node.extent(self.keys, 2)), node.layer(ExpandDims((1, 3)), own))

    def scores(self, hidden: float = -np.inf) -> Tensor:
        """What the softmax takes, with `hidden` for the keys that a query does not see."""
        node, operation, scores, seen = self.node, self.operation, self.capped(), []
        if self.bias is not None:
            scores = node.add(scores, self.bias)
        if self.mask is not None:
            scores = node.select(self.mask, scores, hidden if operation.fill is None else operation.fill)
        if operation.causal:
            seen.append(node.compare("LessOrEqual", self.distances(), 0))
        if operation.window:
            seen.append(node.compare("Greater", self.distances(), -operation.window))
        if self.lengths is not None:
            lengths = node.reshape(node.cast(self.lengths, np.int64), -1, 1, 1, 1)
            seen.append(node.compare("Less", node.range(node.extent(self.keys, 2)), lengths))
        both = partial(node.layer, LogicalBinary("LogicalAnd"))
        return node.select(reduce(both, seen), scores, hidden) if seen else scores

    def weights(self) -> Tensor:
        node, scores = self.node, self.scores()
        if self.sinks is None:
            weights = node.layer(Softmax(), scores)
        else:
            column = node.integers(node.shape(scores, 0, 3), 1)
            sinks = node.broadcast(node.reshape(self.sinks, -1, 1, 1), column)
            weights = node.slice(node.layer(Softmax(), node.layer(Concat(3), scores, sinks)), 3, 0, -1)
        if self.operation.nan_as_zero:
            return node.select(node.compare("Equal", weights, weights), weights, 0)
        return weights
