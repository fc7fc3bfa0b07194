"""Weights in the order in which kernels read them, so that the inner loop streams through memory.

A panel holds as many channels as a microkernel's tile is wide. For 8-bit dot instructions that take 4 terms:

    | step 0: c0 k0-3, c1 k0-3, ... | step 1: c0 k4-7, c1 k4-7, ... | ... | the next tap ... | the next panel
"""

from typing import NamedTuple

import numpy as np

from armjit.backends.cpu_acc.ir.terms import dtype_of
from armjit.backends.cpu_acc.ir.weights import Weights, aligned_copy
from armjit.backends.cpu_acc.staging.dot import DotInstruction
from armjit.cache.twins import shared
from armjit.tensors import Array


class Packed(NamedTuple):
    panels: Array
    bias: Array


def padded(array: Array, axis: int, multiple: int) -> Array:
    missing = -array.shape[axis] % multiple
    pairs = [(0, missing if i == axis % array.ndim else 0) for i in range(array.ndim)]
    return np.pad(array, pairs) if missing else array


def panels(weights: Array, dot: DotInstruction, width: int) -> Array:
    """From [group, channel, tap, run] to [group, panel, tap, step, channel, element], padded with zeros."""
    weights = padded(padded(weights, 1, width), 3, dot.group)
    groups, _, taps, run = weights.shape
    split = weights.reshape(groups, -1, width, taps, run // dot.group, dot.group)
    return aligned_copy(split.transpose(0, 1, 3, 4, 2, 5), dtype_of(dot.weights))


def pack(weights: Weights, dot: DotInstruction, width: int, taps: int, zero: int) -> Packed:
    """For data that is stored with this zero. The bias takes off what that adds to each sum."""

    def make() -> Packed:
        values = weights.values()
        values = values.reshape(*values.shape[:2], taps, -1)
        given = weights.biases()
        bias = np.zeros(values.shape[:2], np.int64) if given is None else given.reshape(values.shape[:2])
        if zero:
            bias = bias - zero * values.sum((2, 3), dtype=np.int64)
        flat = aligned_copy(padded(bias, 1, width), dtype_of(dot.sums))
        return Packed(shared(panels(values, dot, width)), shared(flat))

    return weights.derive((dot, width, taps, zero), make)
