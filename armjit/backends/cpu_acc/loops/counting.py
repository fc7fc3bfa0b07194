"""Progressions, running totals and random numbers."""

import math

import numpy as np

from armjit.tensors import Array


def count_up(y: Array, start: float, delta: float) -> None:
    for i in range(len(y)):
        y[i] = start + i * delta


def add_up(y: Array, start: float, delta: float) -> None:
    """Each element is the one before it plus `delta`, so the roundings add up."""
    for i in range(len(y)):
        y[i] = y[i - 1] + delta if i else start


def cumulate(y: Array, x: Array, multiplies: int, exclusive: int, reverse: int) -> None:
    """Along the middle one of three axes."""
    planes, length, columns = x.shape
    for plane in range(planes):
        for step in range(length):
            i = length - 1 - step if reverse else step
            before = i + 1 if reverse else i - 1
            source = before if exclusive else i
            for j in range(columns):
                if step == 0:
                    y[plane, i, j] = x[plane, i, j]
                    if exclusive:
                        y[plane, i, j] = multiplies
                elif multiplies:
                    y[plane, i, j] = y[plane, before, j] * x[plane, source, j]
                else:
                    y[plane, i, j] = y[plane, before, j] + x[plane, source, j]


def _random_bits(state: Array) -> np.uint64:
    """The next 64 of SplitMix64 (Steele, Lea and Flood, 2014)."""
    state[0] += np.uint64(0x9E3779B97F4A7C15)
    z: np.uint64 = state[0]
    z = (z ^ z >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ z >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return z ^ z >> np.uint64(31)


def _fraction(bits: np.uint64) -> np.float32:
    """From the low 24 bits: at least 0, and below 1."""
    return np.float32(bits & np.uint64(0xFFFFFF)) * np.float32(2**-24)


def uniform_noise(y: Array, state: Array) -> None:
    for i in range(len(y)):
        y[i] = _fraction(_random_bits(state))


def normal_noise(y: Array, state: Array) -> None:
    """In pairs, by the method of Box and Muller."""
    for i in range(0, len(y), 2):
        bits = _random_bits(state)
        radius = math.sqrt(np.float32(-2) * math.log(np.float32(1) - _fraction(bits)))
        angle = np.float32(2 * math.pi) * _fraction(bits >> np.uint64(32))
        y[i] = radius * math.cos(angle)
        if i + 1 < len(y):
            y[i + 1] = radius * math.sin(angle)
