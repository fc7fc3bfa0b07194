"""Operators that make a tensor from attributes or from a shape."""

import numpy as np
from onnx import SparseTensorProto, TensorProto

from armjit.errors import ModelFormatError
from armjit.graph import Tensor
from armjit.layers.counting import OneHot, Range
from armjit.layers.noise import Noise
from armjit.layers.reshaping import ExpandDims
from armjit.readers.onnx.builder import END
from armjit.readers.onnx.constants import data_type_of
from armjit.readers.onnx.lowering import Flag, lowers
from armjit.readers.onnx.scope import Node


@lowers("Constant")
def constant(
    node: Node,
    *,
    value: TensorProto | None = None,
    sparse_value: SparseTensorProto | None = None,
    value_float: Tensor | None = None,
    value_floats: Tensor | None = None,
    value_int: Tensor | None = None,
    value_ints: Tensor | None = None,
) -> Tensor:
    given = [
        x for x in (value, sparse_value, value_float, value_floats, value_int, value_ints) if x is not None
    ]
    if len(given) != 1:
        raise ModelFormatError(f"it takes one value, not {len(given)}")
    tensor = given[0] if isinstance(given[0], Tensor) else node.scope.stored(given[0], "")
    node.added.add(tensor.producer)
    return tensor


@lowers("ConstantOfShape")
def constant_of_shape(node: Node, shape: Tensor, *, value: TensorProto | None = None) -> Tensor:
    if value is None:
        return node.broadcast(node.constant(0, np.float32), shape)
    data_type_of(value.data_type)  # refuses 4-bit values, which would pass for 8-bit ones
    return node.broadcast(node.scalar(node.scope.stored(value, "")), shape)


@lowers("Shape", moves=True)
def shape_of(node: Node, x: Tensor, *, start: int = 0, end: int = END) -> Tensor:
    return node.shape(x, start, end)


@lowers("Size", moves=True)
def size(node: Node, x: Tensor) -> Tensor:
    return node.product(node.shape(x))


@lowers("Range")
def progression(
    node: Node, start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = TensorProto.FLOAT
) -> Tensor:
    """ONNX Runtime counts in 64 bits, but adds up the steps in their own type. For 16-bit floats, exact
    values serve any `stash_type`.
    """
    operation = Range(running_sum=start.info.dtype.itemsize > 2)
    start, limit, delta = map(node.scalar, (start, limit, delta))
    return node.expect_rank(node.layer(operation, like=start.info, start=start, limit=limit, delta=delta), 1)


def _noise(node: Node, distribution: str, like: Tensor | None, shape: Tensor | None, dtype: int) -> Tensor:
    """A `seed` is refused: no other generator gives ONNX Runtime's numbers."""
    target = node.shape(like) if like else shape
    if target is None or (like is None) == node.operator.endswith("Like"):
        raise ModelFormatError("it takes a shape, or an input if it is named Like")
    data_type = data_type_of(dtype) if dtype else like.info.data_type if like else np.float32
    y = node.layer(Noise(distribution=distribution), like=data_type, target=node.integers(target))
    return node.expect(y, like.shape if like else None)


@lowers("RandomNormal", "RandomNormalLike")
def random_normal(
    node: Node,
    like: Tensor | None = None,
    *,
    shape: Tensor | None = None,
    dtype: int = 0,
    mean: float = 0.0,
    scale: float = 1.0,
) -> Tensor:
    return node.activation("Linear", _noise(node, "Normal", like, shape, dtype), scale, mean)


@lowers("RandomUniform", "RandomUniformLike")
def random_uniform(
    node: Node,
    like: Tensor | None = None,
    *,
    shape: Tensor | None = None,
    dtype: int = 0,
    low: float = 0.0,
    high: float = 1.0,
) -> Tensor:
    return node.activation("Linear", _noise(node, "Uniform", like, shape, dtype), high - low, low)


def diagonals(node: Node, x: Tensor) -> Tensor:
    """For the last two axes of `x`: how far right of the main diagonal each element is."""
    rows, columns = (node.range(node.extent(x, axis)) for axis in (-2, -1))
    return node.sub(columns, node.layer(ExpandDims((1,)), rows))


@lowers("EyeLike")
def eye_like(node: Node, x: Tensor, *, dtype: int = 0, k: int = 0) -> Tensor:
    if x.info.rank not in (2, None):
        raise ModelFormatError(f"it takes a matrix, not {x.info}")
    ones = node.compare("Equal", diagonals(node, x), k)
    return node.cast(ones, data_type_of(dtype) if dtype else x.info.data_type)


@lowers("Trilu")
def trilu(node: Node, x: Tensor, k: Tensor | None = None, *, upper: Flag = 1) -> Tensor:
    side = "GreaterOrEqual" if upper else "LessOrEqual"
    return node.select(node.compare(side, diagonals(node, x), 0 if k is None else node.scalar(k)), x, 0)


@lowers("OneHot")
def one_hot(node: Node, indices: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1) -> Tensor:
    if values.shape not in ((2,), (None,), None):
        raise ModelFormatError(f"its values are [off, on], not {values.info}")
    indices, depth = node.cast(indices, np.int64), node.cast(node.scalar(depth), np.int64)
    indices = node.select(node.compare("Less", indices, 0), node.add(indices, depth), indices)
    y = node.layer(OneHot(axis=axis), indices, node.pick(values, 1), node.pick(values, 0), depth=depth)
    return node.expect_rank(y, None if indices.shape is None else len(indices.shape) + 1)
