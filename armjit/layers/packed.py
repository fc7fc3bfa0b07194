"""A list of tensors of any shapes, packed into two tensors.

One is a vector of all their values. The other is a Signed64 table with a row of `MAX_RANK` entries for each
tensor: its extents, and then -1 for each axis that it lacks.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from armjit.layers.gathering import require_indices
from armjit.layers.operation import Infos, Movement, require
from armjit.layers.repeating import Stack
from armjit.layers.slicing import Concat
from armjit.tensors import MAX_RANK, Array, Dims, Shape


def pack(arrays: Sequence[Array], dtype: Any) -> tuple[Array, Array]:
    shapes = np.full((len(arrays), MAX_RANK), -1, np.int64)
    for row, array in zip(shapes, arrays, strict=True):
        require(array.ndim <= MAX_RANK, f"a tensor has at most {MAX_RANK} axes, not {array.ndim}")
        row[: array.ndim] = array.shape
    return np.concatenate([np.empty(0, dtype), *arrays], axis=None), shapes


def unpack(values: Array, shapes: Array) -> list[Array]:
    arrays, start = [], 0
    rows = [[n for n in row if n >= 0] for row in shapes.tolist()]
    require(sum(map(math.prod, rows)) == values.size, f"its shapes do not account for {values.size} values")
    for row in rows:
        arrays.append(values[start : start + math.prod(row)].reshape(row))
        start += math.prod(row)
    return arrays


class ConcatPacked(Movement):
    """Inputs: a vector of several tensors' values, and a row of extents for each, filled up with -1.

    It joins those tensors along `axis`, or along a new one with `new_axis`.
    """

    arity = (2, 2)
    axis: int = 0
    new_axis: bool = False

    def check(self, inputs: Infos, outputs: Infos) -> None:
        super().check(inputs, outputs)
        require_indices(inputs[1])

    def shape(self, *inputs: Dims) -> Shape:
        values, shapes = inputs
        fits = len(values) == 1 and shapes[1:] == (MAX_RANK,)
        require(fits, f"it takes a vector and rows of {MAX_RANK} extents, not shapes {values} and {shapes}")
        return None

    def evaluate(self, *inputs: Array) -> Array:
        parts, join = unpack(*inputs), Stack(self.axis) if self.new_axis else Concat(self.axis)
        require(parts, "it cannot join a list without tensors")
        join.shape(*(part.shape for part in parts))
        return join.evaluate(*parts)
