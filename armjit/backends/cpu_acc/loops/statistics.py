"""Normalizations in float64, as their references compute them, so that quantized results get the same bits.

Each goes from float32 to float64, along the middle one of three axes.
"""

import math

from armjit.tensors import Array


def standardize(y: Array, x: Array, epsilon: float, centred: int) -> None:
    planes, length, columns = x.shape
    for plane in range(planes):
        for j in range(columns):
            total = squares = 0.0
            for i in range(length if centred else 0):
                total += x[plane, i, j]
            mean = total / length
            for i in range(length):
                squares += (x[plane, i, j] - mean) * (x[plane, i, j] - mean)
            deviation = math.sqrt(squares / length + epsilon)
            for i in range(length):
                y[plane, i, j] = (x[plane, i, j] - mean) / deviation


def l2_normalize(y: Array, x: Array, epsilon: float) -> None:
    planes, length, columns = x.shape
    for plane in range(planes):
        for j in range(columns):
            squares = 0.0
            for i in range(length):
                y[plane, i, j] = x[plane, i, j]
                squares += y[plane, i, j] * y[plane, i, j]
            norm = math.sqrt(epsilon if squares < epsilon else squares)
            for i in range(length):
                y[plane, i, j] /= norm


def log_softmax(y: Array, x: Array, beta: float) -> None:
    planes, length, columns = x.shape
    for plane in range(planes):
        for j in range(columns):
            peak, total = -math.inf, 0.0
            for i in range(length):
                peak = max(peak, x[plane, i, j] * beta)
            for i in range(length):
                y[plane, i, j] = x[plane, i, j] * beta - peak
                total += math.exp(y[plane, i, j])
            for i in range(length):
                y[plane, i, j] -= math.log(total)


def window_sums(y: Array, x: Array, before: int, after: int) -> None:
    """Of each element and so many neighbours. Here `x` is float64 too."""
    planes, length, columns = x.shape
    for plane in range(planes):
        for i in range(length):
            for j in range(columns):
                total = 0.0
                for neighbour in range(max(i - before, 0), min(i + after + 1, length)):
                    total += x[plane, neighbour, j]
                y[plane, i, j] = total
