"""Constants of 2, 4 or 8 bits with a scale for each block. They are used without being widened whole."""

from dataclasses import dataclass, replace

import numpy as np

from armjit.errors import ModelFormatError
from armjit.graph import Tensor
from armjit.layers.gathering import Gather
from armjit.layers.low_bit import BLOCK_MULTIPLE, BlockFullyConnected, pack_codes
from armjit.layers.operation import axes_of, axis_of
from armjit.layers.reshaping import ExpandDims
from armjit.readers.onnx.builder import Builder
from armjit.readers.onnx.heads import first
from armjit.tensors import Array, Dims


def are_constant(*tensors: Tensor | None) -> bool:
    return all(x.value is not None for x in tensors if x)


def unpacked(node: Builder, packed: Tensor, bits: int) -> Tensor:
    """The fields of the bytes along the last axis, the lowest first."""
    if bits == 8:
        return packed
    shifts = node.constant(range(0, 8, bits), np.uint8)
    fields = node.binary("ShiftRight", node.layer(ExpandDims((-1,)), packed), shifts)
    width = node.mul(node.extent(packed, -1), 8 // bits)
    return node.reshape(node.binary("BitwiseAnd", fields, 2**bits - 1), node.shape(packed, 0, -1), width)


def widened(node: Builder, codes: Tensor, scales: Tensor, zeros: Tensor, axis: int, block: int) -> Tensor:
    """(code - zero) * scale in float32. `zeros` are shaped like `scales`, or are a scalar."""

    def spread(x: Tensor) -> Tensor:
        x = node.cast(x, np.float32)
        if block == 1 or x.shape == ():
            return x
        return node.layer(Gather(axis), x, node.div(node.range(node.extent(codes, axis)), block))

    return node.mul(node.sub(node.cast(codes, np.float32), spread(zeros)), spread(scales))


def _packed(codes: Array, bits: int, multiple: int) -> Array:
    """Unsigned codes, with the last axis filled up to a multiple."""
    padding = [(0, 0)] * (codes.ndim - 1) + [(0, -codes.shape[-1] % multiple)]
    return pack_codes(np.pad(codes, padding), bits)


@dataclass(frozen=True)
class Blocked:
    """(codes - zeros) * scales, with a scale and a zero for each `block` along `axis`. A code is a byte."""

    codes: Array
    scales: Array
    zeros: Array | None
    axis: int
    block: int
    bits: int

    def __post_init__(self) -> None:
        shape = [-(-n // self.block) if i == self.axis else n for i, n in enumerate(self.codes.shape)]
        if self.zeros is not None and self.zeros.dtype != self.codes.dtype:
            raise ModelFormatError(f"its zero points must be {self.codes.dtype}, not {self.zeros.dtype}")
        for x in (self.scales, self.zeros):
            if x is not None and list(x.shape) != shape:
                raise ModelFormatError(f"its scales and zero points must have shape {shape}, not {x.shape}")

    @classmethod
    def of(
        cls,
        node: Builder,
        codes: Tensor,
        scales: Tensor,
        zeros: Tensor | None,
        axis: int,
        block: int,
        bits: int,
    ) -> "Blocked":
        table, numbers = node.known(codes, "a table"), node.known(scales, "a scale")
        middles = node.known(zeros, "a zero point") if zeros else None
        return cls(table, numbers, middles, axis_of(axis, table.ndim), block, bits)

    def transposed(self, order: Dims | None = None) -> "Blocked":
        order = axes_of(order, self.codes.ndim) if order else tuple(reversed(range(self.codes.ndim)))
        zeros = None if self.zeros is None else self.zeros.transpose(order)
        codes, scales = self.codes.transpose(order), self.scales.transpose(order)
        return replace(self, codes=codes, scales=scales, zeros=zeros, axis=order.index(self.axis))

    def _unsigned(self) -> tuple[Array, Array]:
        """The codes and the zeros, moved up by half of their range if they are signed."""
        offset = np.uint8(2 ** (self.bits - 1) if self.codes.dtype.kind == "i" else 0)
        zeros = offset if self.zeros is None else self.zeros.view(np.uint8) + offset
        return self.codes.view(np.uint8) + offset, np.asarray(zeros)

    def product(self, node: Builder, x: Tensor, bias: Tensor | None = None) -> Tensor | None:
        """x times this matrix, if its blocks lie along the sums and a layer takes their length."""
        if self.codes.ndim != 2 or self.axis != 0 or not self.codes.size:
            return None
        depth = len(self.codes)
        block = self.block if self.block < depth else depth + -depth % BLOCK_MULTIPLE
        if block % BLOCK_MULTIPLE:
            return None
        codes, zeros = (array.T for array in self._unsigned())
        packed = _packed(codes, self.bits, block).reshape(len(codes), len(self.scales), -1)
        numbers = (node.constant(array, np.float32) for array in (self.scales.T, zeros))
        operands = node.cast(x, np.float32), node.constant(packed), *numbers
        biases = [node.cast(bias, np.float32)] if bias else []
        return node.cast(node.layer(BlockFullyConnected(self.bits), *operands, *biases), x.info.dtype)

    def gather(self, node: Builder, indices: Tensor, axis: int) -> Tensor:
        """In float32."""
        rank, (codes, zeros) = self.codes.ndim, self._unsigned()
        axis = axis_of(axis, rank)

        def take(table: Array, places: Tensor = indices) -> Tensor:
            return (
                node.layer(Gather(axis), node.constant(table), places) if table.ndim else node.constant(table)
            )

        if axis == rank - 1:  # neighbours cannot share a byte
            rows = take(codes)
        else:
            rows = unpacked(node, take(_packed(codes, self.bits, 8 // self.bits)), self.bits)
            rows = first(node, rows, -1, codes.shape[-1])
        if axis == self.axis:
            blocks = node.div(node.binary("FloorMod", indices, codes.shape[axis]), self.block)
            return widened(node, rows, take(self.scales, blocks), take(zeros, blocks), axis, 1)
        along = self.axis if self.axis < axis else self.axis - rank
        return widened(node, rows, take(self.scales), take(zeros), along, self.block)
