"""Weights in the order in which kernels read them, so that the inner loop streams through memory.

A panel holds as many channels as a microkernel's tile is wide. For 8-bit dot instructions that take 4 terms:

    | step 0: c0 k0-3, c1 k0-3, ... | step 1: c0 k4-7, c1 k4-7, ... | ... | the next tap ... | the next panel
"""

from typing import NamedTuple

import numpy as np
import xxhash

from armjit.backends.cpu_acc.ir.buffers import aligned_copy
from armjit.backends.cpu_acc.ir.terms import dtype_of
from armjit.backends.cpu_acc.ir.weights import BlockWeights, Weights, narrowest, stored_as
from armjit.backends.cpu_acc.kernels.low_bit import BlockFormat
from armjit.backends.cpu_acc.staging import BF16
from armjit.backends.cpu_acc.staging.dot import DotInstruction
from armjit.cache.twins import shared
from armjit.layers.low_bit import unpack_codes
from armjit.tensors import Array


class Packed(NamedTuple):
    panels: Array
    bias: Array


def padded(array: Array, axis: int, multiple: int) -> Array:
    missing = -array.shape[axis] % multiple
    pairs = [(0, missing if i == axis % array.ndim else 0) for i in range(array.ndim)]
    return np.pad(array, pairs) if missing else array


def panels(weights: Array, dot: DotInstruction, width: int, multiple: int = 1) -> Array:
    """From [group, channel, tap, run] to [group, panel, step, channel, element], padded with zeros.

    The steps of all taps together are a multiple of `multiple`.
    """
    weights = padded(padded(stored_as(weights, dot.weights), 1, width), 3, dot.group)
    groups, channels, taps, run = weights.shape
    split = weights.reshape(groups, channels // width, width, taps * run // dot.group, dot.group)
    return aligned_copy(padded(split, 3, multiple).transpose(0, 1, 3, 2, 4), weights.dtype)


def pack(
    weights: Weights, dot: DotInstruction, width: int, taps: int, zero: int, multiple: int = 1
) -> Packed:
    """For data that is stored with this zero. The bias takes off what that adds to each sum."""

    def make() -> Packed:
        values = weights.values()
        values = values.reshape(*values.shape[:2], taps, -1)
        if dot.data is BF16:
            values = values.astype(dtype_of(BF16)).astype(np.float32)
        given = weights.biases()
        bias = np.zeros(values.shape[:2], np.int64) if given is None else given.reshape(values.shape[:2])
        if zero:
            bias = bias - zero * values.sum((2, 3), dtype=np.int64)
        flat = aligned_copy(padded(bias, 1, width), dtype_of(dot.sums))
        return Packed(shared(panels(values, dot, width, multiple)), shared(flat))

    return weights.derive((dot, width, taps, zero, multiple), make)


def pack_blocks(
    weights: BlockWeights, width: int, halves: bool, signed: bool
) -> tuple[Packed, BlockFormat, float]:
    """As `kernels.low_bit` describes, with the zero point if there is only one.

    With `signed`, codes of 8 bits and their zero points are stored less 128.
    """
    codes, bits, piece = weights.codes.value, weights.bits, weights.piece
    assert codes is not None
    offset, repeats = 128 if signed and bits == 8 else 0, weights.block // piece
    zeros = np.asarray(weights.zeros - np.float32(offset))
    is_common = zeros.min() == zeros.max()
    format = BlockFormat(
        bits, piece, narrowest(weights.scales, halves), None if is_common else narrowest(zeros, halves)
    )

    def by_panel(values: Array) -> Array:
        """From [channel, block, item] to the bytes [panel, block, item, channel]."""
        split = padded(values, 0, width).reshape(-1, width, *values.shape[1:]).transpose(0, 2, 3, 1)
        return np.ascontiguousarray(split).reshape(*split.shape[:2], -1).view(np.uint8)

    def make() -> Packed:
        fields = unpack_codes(codes ^ np.uint8(offset), bits).reshape(-1, 8 // bits, 4)
        words = sum((fields[:, i] << i * bits for i in range(1, 8 // bits)), fields[:, 0])
        parts = [words.view(np.uint32).reshape(len(codes), -1, format.words)]
        for values, element in ((weights.scales, format.scales), (zeros, format.zeros)):
            if element:
                parts.append(stored_as(values, element).repeat(repeats, 1)[..., None])
        panels = np.concatenate(list(map(by_panel, parts)), axis=2)
        bias = np.zeros(len(codes), np.float32) if weights.bias is None else weights.bias
        return Packed(
            shared(aligned_copy(panels[None], np.uint8)),
            shared(aligned_copy(padded(bias[None], 1, width), np.float32)),
        )

    others = [
        None if x is None else xxhash.xxh3_128_digest(x.tobytes())
        for x in (weights.scales, zeros, weights.bias)
    ]
    return (
        weights.cache.get(weights.codes, (format, width, offset, *others), make),
        format,
        float(zeros.flat[0]),
    )
