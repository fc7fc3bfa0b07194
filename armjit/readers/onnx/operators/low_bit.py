"""Microsoft's operators on weights of 2, 4 or 8 bits that have a scale for each block."""

from typing import Literal

import numpy as np

from armjit.errors import ModelFormatError, UnsupportedError
from armjit.graph import Tensor
from armjit.layers.arithmetic import LogicalBinary
from armjit.layers.gathering import Gather
from armjit.layers.operation import axis_of
from armjit.layers.reshaping import ExpandDims
from armjit.readers.onnx.blocked import Blocked, unpacked, widened
from armjit.readers.onnx.lowering import MICROSOFT, lowers
from armjit.readers.onnx.scope import Node


@lowers("GatherBlockQuantized", domains=[MICROSOFT])
def gather_block_quantized(
    node: Node,
    table: Tensor,
    indices: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    *,
    gather_axis: int = 0,
    quantize_axis: int = 1,
    block_size: int = 128,
    bits: Literal[2, 4, 8] = 4,
) -> Tensor:
    """A table of uint8 is packed along its last axis. An index that lies outside gives zeros."""
    if block_size < 1:
        raise UnsupportedError(f"block_size={block_size}")
    rank = node.known_rank(table)
    axis, along = axis_of(gather_axis, rank), axis_of(quantize_axis, rank)
    indices, count = node.cast(indices, np.int64), node.extent(table, axis)
    bounds = node.compare("Less", indices, count), node.compare("GreaterOrEqual", node.add(indices, count), 0)
    inside = node.layer(LogicalBinary("LogicalAnd"), *bounds)
    indices = node.select(inside, indices, 0)
    if narrow := node.scope.reading.narrow.get(table):
        numbers = node.known(scales, "a scale"), node.known(zeros, "a zero point") if zeros else None
        blocked = Blocked(node.known(table, "a table"), *numbers, along, block_size, narrow)
        rows = blocked.gather(node, indices, axis)
    elif table.info.dtype == np.uint8 and axis == 0 < along == rank - 1:
        codes = unpacked(node, node.layer(Gather(), table, indices), bits)
        middles = node.constant(2 ** (bits - 1), np.uint8)
        if zeros is not None:
            middles = unpacked(node, node.layer(Gather(), zeros, indices), bits)
        rows = widened(node, codes, node.layer(Gather(), scales, indices), middles, -1, block_size)
    else:
        raise ModelFormatError(
            f"it takes 4-bit integers, or rows of uint8 with blocks along the last axis, not {table.info}"
        )
    if axis < rank - 1:
        inside = node.layer(ExpandDims(tuple(range(axis + 1 - rank, 0))), inside)
    return node.cast(node.select(inside, rows, 0), scales.info.dtype)
