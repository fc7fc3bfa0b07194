"""Operators that reshape, cut, join and pad."""

from typing import Literal

import numpy as np

from armjit.errors import ModelFormatError
from armjit.graph import Tensor
from armjit.layers.arithmetic import LogicalBinary
from armjit.layers.blocks import DepthToSpace, SpaceToDepth
from armjit.layers.conversion import Dequantize
from armjit.layers.gathering import Gather
from armjit.layers.repeating import Tile
from armjit.layers.reshaping import ExpandDims, Reshape, Squeeze, Transpose
from armjit.layers.slicing import Concat, Pad, Splitter, StridedSlice
from armjit.readers.onnx.builder import END
from armjit.readers.onnx.lowering import Flag, lowers
from armjit.readers.onnx.scope import Node
from armjit.tensors import Dims


@lowers("Reshape", moves=True)
def reshape(node: Node, x: Tensor, shape: Tensor, *, allowzero: Flag = 0) -> Tensor:
    return node.reshape(x, shape, zero_keeps=not allowzero)


@lowers("Flatten", moves=True)
def flatten(node: Node, x: Tensor, *, axis: int = 1) -> Tensor:
    if x.shape is not None and abs(axis) > len(x.shape):
        raise ModelFormatError(f"{x.info} cannot be flattened at axis {axis}")
    columns = node.product(node.shape(x, axis))
    # A -1 needs no shape arithmetic, but says nothing beside an extent of 0.
    return node.reshape(x, -1 if columns.value else node.product(node.shape(x, 0, axis)), columns)


@lowers("Squeeze", moves=True)
def squeeze(node: Node, x: Tensor, axes: Tensor | None = None) -> Tensor:
    if axes is None or axes.shape == (0,):
        return node.layer(Squeeze(), x)
    return node.layer(Squeeze(), x, axes=node.integers(axes))


@lowers("Unsqueeze", moves=True)
def unsqueeze(node: Node, x: Tensor, axes: Tensor) -> Tensor:
    return node.layer(ExpandDims(), x, axes=node.integers(axes))


@lowers("Transpose", moves=True)
def transpose(node: Node, x: Tensor, *, perm: Dims | None = None) -> Tensor:
    y = node.rearrange(Transpose(perm), x) if is_weight(x) else node.layer(Transpose(perm), x)
    if blocked := node.scope.reading.blocked.get(x):
        node.scope.reading.blocked[y] = blocked.transposed(perm)
    return node.expect_rank(y, None if perm is None else len(perm))


def is_weight(x: Tensor) -> bool:
    """Whether it is a constant, or a dequantized one."""
    return (x.producer.inputs[0] if isinstance(x.producer.operation, Dequantize) else x).value is not None


@lowers("Expand", moves=True)
def expand(node: Node, x: Tensor, shape: Tensor) -> Tensor:
    return node.broadcast(x, shape)


@lowers("Tile", moves=True)
def tile(node: Node, x: Tensor, repeats: Tensor) -> Tensor:
    return node.expect_rank(node.layer(Tile(), x, multiples=node.integers(repeats)), x.info.rank)


@lowers("DepthToSpace", "SpaceToDepth", moves=True)
def blocks(node: Node, x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    kind = DepthToSpace if node.operator == "DepthToSpace" else SpaceToDepth
    return node.expect_rank(node.layer(kind(blocksize, mode, "NCHW"), x), 4)


@lowers("Concat", quantized=True)
def concat(node: Node, *parts: Tensor, axis: int) -> Tensor:
    quantization, *others = {part.info.quantization for part in parts}
    if others or (quantization and quantization.per_axis) or len({part.info.dtype for part in parts}) > 1:
        parts = tuple(node.reinterpret(part, None) for part in parts)
    return parts[0] if len(parts) == 1 else node.layer(Concat(axis), *parts)


@lowers("Split", moves=True)
def split_up(
    node: Node, x: Tensor, split: Tensor | None = None, *, axis: int = 0, num_outputs: int | None = None
) -> list[Tensor]:
    count = len(node.outputs)
    if num_outputs not in (None, count):
        raise ModelFormatError(f"num_outputs is {num_outputs}, but it has {count} outputs")
    sizes = None if split is None or split.shape == (0,) else node.integers(split)
    if sizes is None and node.opset >= 18:
        # The last part is smaller if the extent does not divide.
        part = node.div(node.add(node.extent(x, axis), count - 1), count)
        sizes = node.integers(*[part] * (count - 1), -1)
    return node.layers(Splitter(count, axis), x, sizes=sizes)


@lowers("Slice", moves=True)
def slice_out(
    node: Node,
    x: Tensor,
    starts: Tensor,
    ends: Tensor,
    axes: Tensor | None = None,
    steps: Tensor | None = None,
) -> Tensor:
    begin, end = node.integers(starts), node.integers(ends)
    axes, stride = axes and node.integers(axes), steps and node.integers(steps)
    if stride is not None and (stride.value is None or (stride.value < 0).any()):
        # Going backwards, Python's slice would be empty if it began before the first element.
        if begin.value is None or (begin.value < -1).any():
            extents = node.layer(Gather(), node.shape(x), axes or node.range(node.extent(begin, 0)))
            begin = node.binary("Maximum", begin, node.unary("Neg", extents))
        # ONNX Runtime takes the largest int32 or int64 for "all the way", in either direction.
        endless = node.layer(
            LogicalBinary("LogicalOr"), *(node.compare("Equal", end, n) for n in (2**31 - 1, END))
        )
        end = node.select(endless, node.mul(node.unary("Sign", stride), END), end)
    return node.layer(StridedSlice(), x, begin=begin, end=end, stride=stride, axes=axes)


@lowers("Pad", moves=True)
def pad(
    node: Node,
    x: Tensor,
    pads: Tensor,
    value: Tensor | None = None,
    axes: Tensor | None = None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
) -> Tensor:
    pairs = node.layer(Transpose(), node.layer(Reshape((2, -1)), node.integers(pads)))
    if mode != "constant" or value is None or value.shape == (0,):
        value = node.constant(0, x.info.dtype)
    value = node.scalar(value)
    if x.info.quantization:
        # The layer takes the real value that the integer stands for.
        value = node.reinterpret(value, x.info.quantization)
    if value.info.quantization or value.info.dtype.kind not in "iuf":
        value = node.cast(value, np.float32)
    return node.layer(
        Pad(mode=mode.title()), x, padding=pairs, value=value, axes=axes and node.integers(axes)
    )
