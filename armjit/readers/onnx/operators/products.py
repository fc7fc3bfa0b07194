"""Matrix products, and Einsum in terms of them."""

import re
from collections import Counter
from typing import NamedTuple

from armjit.errors import ModelFormatError
from armjit.graph import Tensor
from armjit.layers.contraction import BatchMatMul, FullyConnected
from armjit.layers.reduction import Reduce
from armjit.layers.reshaping import Transpose
from armjit.readers.onnx.lowering import Flag, lowers
from armjit.readers.onnx.operators.movement import is_weight
from armjit.readers.onnx.scope import Node
from armjit.tensors import TensorInfo


def multiply(node: Node, a: Tensor, b: Tensor, like: TensorInfo | None = None) -> Tensor:
    weights = is_weight(b) and b.info.rank == 2
    return node.layer(FullyConnected(keep_dims=True) if weights else BatchMatMul(), a, b, like=like)


@lowers("MatMul")
def mat_mul(node: Node, a: Tensor, b: Tensor) -> Tensor:
    blocked = node.scope.reading.blocked.get(b)
    return (blocked.product(node, a) if blocked else None) or multiply(node, a, b)


def is_bias(c: Tensor, weights: Tensor, transposed: int) -> bool:
    """Whether `c` has one value for each column of the product."""
    columns = weights.shape and weights.shape[0 if transposed else 1]
    return columns is not None and c.shape == (columns,)


@lowers("Gemm")
def gemm(
    node: Node,
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: Flag = 0,
    transB: Flag = 0,
) -> Tensor:
    if b.info.rank not in (2, None):
        raise ModelFormatError(f"its second input must be a matrix, not {b.info}")
    if node.opset < 29:
        node.expect_rank(a, 2)
    if transA and (rank := node.known_rank(a)) > 1:
        a = node.rearrange(Transpose((*range(rank - 2), rank - 1, rank - 2)), a)
    product = FullyConnected(transpose_weights=bool(transB), keep_dims=True)
    bias = c if c is not None and alpha == beta == 1 and is_bias(c, b, transB) else None
    blocked = node.scope.reading.blocked.get(b)
    y = (blocked.transposed() if transB else blocked).product(node, a, bias) if blocked else None
    if bias and (y or is_weight(b)):
        return y or node.layer(product, a, b, bias)
    y = y or node.layer(product if is_weight(b) else BatchMatMul(transpose_y=bool(transB)), a, b)
    y = scaled(node, y, alpha)
    return y if c is None or beta == 0 else node.add(y, scaled(node, c, beta))


def scaled(node: Node, x: Tensor, factor: float) -> Tensor:
    return x if factor == 1 else node.cast(node.mul(node.floating(x), factor), x.info.dtype)


class Term(NamedTuple):
    """An operand of Einsum with a label for each axis. The axes of "..." have digits, the last one 0."""

    tensor: Tensor
    labels: str


@lowers("Einsum")
def einsum(node: Node, *operands: Tensor, equation: str) -> Tensor:
    left, arrow, right = equation.replace(" ", "").partition("->")
    parts = left.split(",")
    well_formed = all(re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", part) for part in (*parts, right))
    if not well_formed or len(parts) != len(operands):
        raise ModelFormatError(f"{equation!r} is no equation for {len(operands)} operands")
    terms = [_term(node, x, part) for x, part in zip(operands, parts, strict=True)]
    counts = Counter("".join(term.labels for term in terms))
    spread = "".join(sorted(filter(str.isdigit, counts), reverse=True))
    once = "".join(sorted(label for label in counts if label.isalpha() and counts[label] == 1))
    result = right.replace("...", spread) if arrow else spread + once
    if len(set(result)) < len(result) or set(result) - set(counts):
        raise ModelFormatError(f"the result of {equation!r} repeats a label, or has an unknown one")

    total, *rest = (_diagonal(node, term) for term in terms)
    for i, term in enumerate(rest):
        total = _contract(node, total, term, result + "".join(later.labels for later in rest[i + 1 :]))
    return _arranged(node, _summed(node, total, result), result)


def _term(node: Node, x: Tensor, labels: str) -> Term:
    if "..." in labels:
        count = node.known_rank(x) - len(labels) + len("...")
        labels = labels.replace("...", "".join(map(str, reversed(range(count)))))
    if len(labels) != node.expect_rank(x, len(labels)).info.rank:
        raise ModelFormatError(f"{labels!r} does not fit {x.info}")
    return Term(x, labels)


def _diagonal(node: Node, term: Term) -> Term:
    """With each label once: of two axes with one label, the diagonal is left."""
    x, labels = term
    for second in reversed(range(len(labels))):
        if (first := labels.index(labels[second])) < second:
            places = (node.per_channel(node.range(node.extent(x, i)), x, i) for i in (first, second))
            x = node.layer(Reduce((second,)), node.select(node.compare("Equal", *places), x, 0))
            labels = labels[:second] + labels[second + 1 :]
    return Term(x, labels)


def _summed(node: Node, term: Term, kept: str) -> Term:
    axes = tuple(axis for axis, label in enumerate(term.labels) if label not in kept)
    x = node.layer(Reduce(axes), term.tensor) if axes else term.tensor
    return Term(x, "".join(label for label in term.labels if label in kept))


def _arranged(node: Node, term: Term, order: str) -> Tensor:
    axes = tuple(map(term.labels.index, order))
    return term.tensor if order == term.labels else node.layer(Transpose(axes), term.tensor)


def _stretched(node: Node, x: Tensor, own: Tensor, wanted: Tensor, after: int) -> Tensor:
    """`x` with its extents `own`, which `after` more axes follow, broadcast against `wanted`."""
    if own.value is not None and 1 not in own.value:
        return x
    return node.broadcast(x, node.integers(wanted, *[1] * after))


def _contract(node: Node, a: Term, b: Term, kept: str) -> Term:
    """One matrix product: [batch..., rows, inner] times [batch..., inner, columns]."""
    a, b = _summed(node, a, kept + b.labels), _summed(node, b, kept + a.labels)
    batch = "".join(label for label in a.labels if label in b.labels and label in kept)
    inner = "".join(label for label in a.labels if label not in kept)
    rows = "".join(label for label in a.labels if label not in b.labels)
    columns = "".join(label for label in b.labels if label not in a.labels)
    x, y, start = (
        _arranged(node, a, batch + rows + inner),
        _arranged(node, b, batch + inner + columns),
        len(batch),
    )

    if inner:
        # A label that is summed may have an extent of 1 on one side.
        depths = node.shape(x, start + len(rows)), node.shape(y, start, start + len(inner))
        x, y = (
            _stretched(node, x, depths[0], depths[1], 0),
            _stretched(node, y, depths[1], depths[0], len(columns)),
        )

    def matrices(tensor: Tensor, height: int, width: int) -> Tensor:
        if height == width == 1:
            return tensor
        sides = node.shape(tensor, start, start + height), node.shape(tensor, start + height)
        return node.reshape(tensor, node.shape(tensor, 0, start), *map(node.product, sides))

    product = multiply(node, matrices(x, len(rows), len(inner)), matrices(y, len(inner), len(columns)))
    if not len(rows) == len(columns) == 1:
        sides = node.shape(x, start, start + len(rows)), node.shape(y, start + len(inner))
        product = node.reshape(product, node.shape(product, 0, start), *sides)
    return Term(product, batch + rows + columns)
