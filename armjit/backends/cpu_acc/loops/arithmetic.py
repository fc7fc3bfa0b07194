"""Functions of two elements that have no vector instruction. They mostly work on shapes and indices."""

import math

import numpy as np

from armjit.tensors import Array


def integer_power(y: Array, a: Array, b: Array) -> None:
    """By squaring, and wrapping around. A negative power is cut towards zero."""
    for i in range(len(y)):
        base, exponent, power = np.uint64(np.int64(a[i])), np.int64(b[i]), np.uint64(1)
        if exponent < 0:
            exponent, power = exponent & 1, np.uint64(a[i] == 1 or a[i] == -1)
        while exponent:
            if exponent & 1:
                power *= base
            base, exponent = base * base, exponent >> 1
        y[i] = power


def shift_left(y: Array, a: Array, b: Array) -> None:
    for i in range(len(y)):
        y[i] = np.int64(a[i]) << np.int64(b[i]) if 0 <= b[i] < 64 else 0


def shift_right(y: Array, a: Array, b: Array) -> None:
    for i in range(len(y)):
        y[i] = np.int64(a[i]) >> (np.int64(b[i]) if 0 <= b[i] < 64 else 63)


def truncated_remainder(y: Array, a: Array, b: Array) -> None:
    for i in range(len(y)):
        y[i] = np.fmod(a[i], b[i])


def floored_remainder(y: Array, a: Array, b: Array) -> None:
    for i in range(len(y)):
        rest = np.fmod(a[i], b[i])
        y[i] = math.copysign(rest + b[i] if rest != 0 and (rest < 0) != (b[i] < 0) else rest, b[i])


def angle(y: Array, a: Array, b: Array) -> None:
    for i in range(len(y)):
        y[i] = math.atan2(a[i], b[i])


OF_INTEGERS = {"Power": integer_power, "ShiftLeft": shift_left, "ShiftRight": shift_right}
OF_REALS = {"TruncMod": truncated_remainder, "FloorMod": floored_remainder, "Atan2": angle}
"""By their names in `layers.arithmetic.BINARY`."""
