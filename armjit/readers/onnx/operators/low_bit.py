"""Microsoft's operators on weights of 2, 4 or 8 bits that have a scale for each block."""

from typing import Literal

import numpy as np

from armjit.errors import ModelFormatError, UnsupportedError
from armjit.graph import Tensor
from armjit.layers.arithmetic import LogicalBinary
from armjit.layers.contraction import BatchMatMul
from armjit.layers.gathering import Gather
from armjit.layers.low_bit import BLOCK_MULTIPLE, BlockFullyConnected, pack_codes, unpack_codes
from armjit.layers.operation import axis_of
from armjit.layers.reshaping import ExpandDims
from armjit.readers.onnx.blocked import Blocked, are_constant, unpacked, widened
from armjit.readers.onnx.heads import first
from armjit.readers.onnx.lowering import MICROSOFT, lowers
from armjit.readers.onnx.scope import Node
from armjit.tensors import Array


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
        blocked = Blocked.of(node, table, scales, zeros, along, block_size, narrow)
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


@lowers("MatMulNBits", domains=[MICROSOFT])
def mat_mul_n_bits(
    node: Node,
    a: Tensor,
    b: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    groups: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: Literal[2, 4, 8] = 4,
    accuracy_level: int = 0,
    weight_prepacked: Literal[0] = 0,
) -> Tensor:
    """`groups` names the block whose scale each column takes, where that is not the block that holds it."""
    if block_size < 1 or block_size % BLOCK_MULTIPLE:
        raise ModelFormatError(f"its block_size of {block_size} is no multiple of {BLOCK_MULTIPLE}")
    blocks, x = -(-K // block_size), node.cast(a, np.float32)
    b, scales = node.reshape(b, N, blocks, block_size * bits // 8), node.reshape(scales, N, blocks)
    has_float_zeros = zeros is not None and zeros.info.data_type.is_float
    if zeros is None:
        zeros = node.constant(2 ** (bits - 1), np.float32)
    else:
        zeros = node.reshape(zeros, N, blocks if has_float_zeros else -(-blocks * bits // 8))
    in_bytes = zeros.info.dtype == np.uint8
    order = _by_groups(groups, K, block_size)

    if not (K and N and are_constant(b, scales, zeros) and (groups is None or order is not None)):
        codes = first(node, unpacked(node, node.reshape(b, N, blocks * block_size * bits // 8), bits), 1, K)
        terms = [scales, unpacked(node, zeros, bits) if in_bytes else zeros]
        if groups is not None:
            terms = [
                node.layer(Gather(1), t, first(node, groups, 0, K)) if t.shape != () else t for t in terms
            ]
        weights = widened(node, codes, terms[0], terms[1], 1, 1 if groups else block_size)
        y = node.cast(node.layer(BatchMatMul(transpose_y=True), x, weights), a.info.dtype)
        return node.add(y, bias) if bias else y

    if order is not None:
        columns = unpack_codes(node.known(b, "a weight"), bits).reshape(N, -1).copy()
        columns[:, :K] = columns[:, order]
        b = node.constant(pack_codes(columns.reshape(N, blocks, block_size), bits))
        x = node.layer(Gather(-1), x, node.constant(order))
    middles = node.known(zeros, "a zero point")
    numbers = node.known(scales, "a scale"), unpack_codes(middles, bits)[:, :blocks] if in_bytes else middles
    # An accuracy_level of 4 allows 8-bit data. In these cases, ONNX Runtime stays with floats.
    quantizes = (
        accuracy_level == 4
        and not has_float_zeros
        and groups is None
        and (bits > 2 or 32 <= block_size <= 128)
    )
    y = node.layer(
        BlockFullyConnected(bits, quantize_data=quantizes),
        x,
        b,
        *(node.constant(array, np.float32) for array in numbers),
        *([node.cast(bias, np.float32)] if bias else []),
    )
    return node.cast(y, a.info.dtype)


def _by_groups(groups: Tensor | None, depth: int, block: int) -> Array | None:
    """The order of the columns in which each group fills its own block, if there is one."""
    if groups is None or groups.value is None:
        return None
    numbers = groups.value.ravel()[:depth]
    order = np.argsort(numbers, kind="stable")
    return order if np.array_equal(numbers[order], np.arange(depth) // block) else None
