"""Winograd's minimal filtering along one axis, by Toom and Cook's construction.

A window's weights and a run of inputs are taken as polynomials. The transforms give their values at a few
points, one multiply at each point gives the product's, and the last transform gives the outputs from those.
The points are 0, then 1, 2 and 1/2 with both signs as far as needed, and infinity.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from armjit.backends.cpu_acc.rounding import ceil_div
from armjit.backends.cpu_acc.staging import Value
from armjit.tensors import Array

_PAIRS = (1, 2, 0.5)
_WHOLE = {1: (1, 1), 4: (2, 1), 6: (24, 4)}
"""For each side that integers can have: what makes the weights whole, and the part of that which the point at
infinity leaves to the sums, so that its weights are no larger than the others'."""
_LONGEST_WINDOW = 16
_MOST_OVERHANG = 5
"""The inputs beyond its window that an output may depend on through rounding, as the stated bound says."""


class Transform(NamedTuple):
    """F(outputs, taps). A longer window is cut into segments of `taps`, whose products are summed."""

    outputs: int
    taps: int
    segments: int = 1

    @property
    def side(self) -> int:
        """The inputs, and the points."""
        return self.outputs + self.taps - 1

    @property
    def divisor(self) -> int | None:
        """The sums are so many times too large, with whole `weights`. None if those cannot be whole."""
        return _WHOLE[self.side][0] if self.side in _WHOLE else None

    @property
    def _pairs(self) -> Sequence[float]:
        return _PAIRS[: (self.side - 2) // 2]

    @property
    def _last_factor(self) -> int:
        return _WHOLE.get(self.side, (1, 1))[1]

    def weights(self, whole: bool) -> Array:
        """The matrix from taps to points."""
        if self.side == 1:
            return np.ones((1, 1))
        points = [0, *(sign * p for p in self._pairs for sign in (1, -1))]
        rows = [p ** np.arange(self.taps) / math.prod(p - q for q in points if q != p) for p in points]
        matrix = np.array([*rows, np.eye(self.taps)[-1] / self._last_factor])
        return np.rint(matrix * (self.divisor or 1)) if whole else matrix

    def data(self, inputs: Sequence[Value]) -> Sequence[Value]:
        """For each point, by the polynomial that is zero at all other points.

        Opposite points share its parts.
        """
        if self.side == 1:
            return inputs
        points = []
        for p in self._pairs:
            others = _zero_at([q for q in self._pairs if q != p])
            even, odd = _weighted(inputs[2::2], others), _weighted(inputs[1:-1:2], others)
            points += [_plus(even, odd, p), _plus(even, odd, -p)]
        first, last = (_weighted(inputs[i::2], _zero_at(self._pairs)) for i in (0, 1))
        return [first, *points, last]

    def sums(self, points: Sequence[Value]) -> Sequence[Value]:
        if self.side == 1:
            return points
        pairs = list(zip(points[1:-1:2], points[2::2], strict=True))
        even, odd = [a + b for a, b in pairs], [a - b for a, b in pairs]
        outputs = [
            _weighted((odd if i % 2 else even)[::-1], [p**i for p in self._pairs[::-1]])
            for i in range(self.outputs)
        ]
        outputs[0] += points[0]
        outputs[-1] = _plus(outputs[-1], points[-1], self._last_factor)
        return outputs


def transforms_for(window: int) -> list[Transform]:
    """All that serve a window of this length."""
    if window == 1:
        return [Transform(1, 1)]
    found = [
        Transform(side + 1 - taps, taps, ceil_div(window, taps)) for side in (4, 6, 8) for taps in (3, 4, 5)
    ]
    return [
        x
        for x in found
        if x.taps <= window <= _LONGEST_WINDOW
        and x.outputs > 1
        and x.outputs - 1 + x.segments * x.taps - window <= _MOST_OVERHANG
    ]


def _zero_at(pairs: Sequence[float]) -> list[float]:
    """The even powers' coefficients, lowest first, of the polynomial that is zero at both signs of each."""
    return list(np.atleast_1d(np.poly([p * p for p in pairs]))[::-1].tolist())


def _weighted(values: Sequence[Value], factors: Sequence[float]) -> Value:
    """The last factor is 1."""
    total = values[-1]
    for value, factor in zip(values[:-1], factors[:-1], strict=True):
        total = _plus(total, value, factor)
    return total


def _plus(total: Value, value: Value, factor: float) -> Value:
    return total + value if factor == 1 else total - value if factor == -1 else total.fma(value, factor)
