"""Operators that combine the elements along some axes."""

import math

import numpy as np

from armjit.graph import Tensor
from armjit.layers.counting import CumProd, CumSum, OneHot
from armjit.layers.operation import axis_of
from armjit.layers.reduction import ArgMinMax, LogSoftmax, Mean, Reduce, Softmax
from armjit.layers.slicing import Pad
from armjit.readers.onnx.lowering import Flag, lowers
from armjit.readers.onnx.scope import Node


def reduce(node: Node, function: str, x: Tensor, axes: Tensor | None, keep_dims: int) -> Tensor:
    keep = bool(keep_dims)
    operation = Mean(None, keep, zero_if_empty=True) if function == "Mean" else Reduce(None, keep, function)
    y = node.layer(operation, x, axes=axes)
    return node.expect_rank(y, x.info.rank if keep_dims else None)


def _chosen(node: Node, x: Tensor, axes: Tensor | None, noop_with_empty_axes: int) -> Tensor | None:
    """The axes as the layer takes them: None for all, and an empty vector for none."""
    axes = node.integers(node.constant((), np.int64) if axes is None else axes)
    if noop_with_empty_axes:
        return axes
    if axes.info.is_static:
        return axes if axes.info.size else None
    none_given = node.compare("Equal", node.extent(axes, 0), 0)
    return node.integers(axes, node.range(node.select(none_given, node.rank(x), 0)))


@lowers("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd")
def reduce_plainly(
    node: Node, x: Tensor, axes: Tensor | None = None, *, keepdims: Flag = 1, noop_with_empty_axes: Flag = 0
) -> Tensor:
    function = node.operator.removeprefix("Reduce")
    return reduce(node, function, x, _chosen(node, x, axes, noop_with_empty_axes), keepdims)


@lowers("ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceLogSum", "ReduceLogSumExp")
def reduce_terms(
    node: Node, x: Tensor, axes: Tensor | None = None, *, keepdims: Flag = 1, noop_with_empty_axes: Flag = 0
) -> Tensor:
    dtype, axes = x.info.dtype, _chosen(node, x, axes, noop_with_empty_axes)
    if node.operator == "ReduceL1":
        return reduce(node, "Sum", node.unary("Abs", x), axes, keepdims)
    if node.operator == "ReduceSumSquare":
        return reduce(node, "Sum", node.mul(x, x), axes, keepdims)
    x = node.widened(x)
    if node.operator == "ReduceL2":
        y = node.unary("Sqrt", reduce(node, "Sum", node.mul(x, x), axes, keepdims))
    elif node.operator == "ReduceLogSum":
        y = node.unary("Log", reduce(node, "Sum", x, axes, keepdims))
    else:
        # Taking the largest value out keeps the exponentials finite.
        peak = reduce(node, "Max", x, axes, 1)
        peak = node.select(node.unary("IsInf", peak), 0, peak)
        total = reduce(node, "Sum", node.unary("Exp", node.sub(x, peak)), axes, keepdims)
        y = node.add(node.unary("Log", total), peak if keepdims else reduce(node, "Sum", peak, axes, 0))
    return node.cast(y, dtype)


@lowers("ArgMax", "ArgMin", moves=True)
def arg_min_max(
    node: Node, x: Tensor, *, axis: int = 0, keepdims: Flag = 1, select_last_index: Flag = 0
) -> Tensor:
    operation = ArgMinMax(node.operator.removeprefix("Arg"), axis, bool(keepdims), bool(select_last_index))
    return node.layer(operation, x, like=np.int64)


@lowers("CumSum", "CumProd")
def cumulate(node: Node, x: Tensor, axis: Tensor, *, exclusive: Flag = 0, reverse: Flag = 0) -> Tensor:
    kind = CumSum if node.operator == "CumSum" else CumProd
    return node.layer(kind(exclusive=bool(exclusive), reverse=bool(reverse)), x, axis=node.scalar(axis))


@lowers("Softmax", "LogSoftmax", "Hardmax")
def softmax(node: Node, x: Tensor, *, axis: int | None = None) -> Tensor:
    return along_rows(node, node.operator, x, axis, node.opset)


def along_rows(
    node: Node, operator: str, x: Tensor, axis: int | None, opset: int, like: object = None
) -> Tensor:
    """Before opset 13, a row is all the axes from `axis` on, and `axis` defaults to 1."""
    axis = axis if axis is not None else -1 if opset >= 13 else 1
    if opset < 13 and axis != -1:
        trailing = (None,) if x.shape is None else x.shape[axis_of(axis, len(x.shape)) + 1 :]
        if None in trailing or math.prod(n or 0 for n in trailing) != 1:
            rows = node.reshape(x, node.shape(x, 0, axis), node.product(node.shape(x, axis)))
            return node.reshape(along_rows(node, operator, rows, -1, opset, like), node.shape(x))
    if operator == "Hardmax":
        # One more element, which never wins, lets the axis be empty.
        winners = node.layer(ArgMinMax("Max", axis), node.layer(Pad(((0, 1),), -math.inf, axes=(axis,)), x))
        on, off = (node.constant(value, x.info.dtype) for value in (1, 0))
        return node.expect(
            node.layer(OneHot(axis=axis), winners, on, off, depth=node.extent(x, axis)), x.shape
        )
    return node.layer((Softmax if operator == "Softmax" else LogSoftmax)(axis), x, like=like)
