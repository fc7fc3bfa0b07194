"""Layers in which each index stands for one element. Negative indices count from the end."""

import numpy as np

from armjit.extents import ordered, same_dims
from armjit.layers.gathering import SCATTERS, Gathering, check_indices, check_scatter
from armjit.layers.operation import Infos, SameShape, axis_of, require
from armjit.tensors import Array, Dims, Shape


def _check_shapes(x: Dims, indices: Dims, axis: int) -> None:
    axis = axis_of(axis, len(x))
    fits = len(x) == len(indices) and all(ordered(n, x[i]) for i, n in enumerate(indices) if i != axis)
    require(fits, f"indices of shape {indices} do not fit shape {x}")


def _positions(x: Array, indices: Array, axis: int) -> tuple[Array, ...]:
    """Each index's own position, but with the index in place of its coordinate on `axis`."""
    check_indices(indices, x.shape[axis])
    positions: list[Array] = list(np.indices(indices.shape, sparse=True))
    positions[axis] = indices.astype(np.int64)
    return tuple(positions)


class GatherElements(Gathering):
    """Inputs: data and indices of the same rank. For axis 0, y[i, j] = data[indices[i, j], j]."""

    axis: int = 0

    def shape(self, *inputs: Dims) -> Shape:
        _check_shapes(inputs[0], inputs[1], self.axis)
        return inputs[1]

    def outline(self, *inputs: Shape) -> Shape:
        return inputs[1]

    def evaluate(self, *inputs: Array) -> Array:
        x, indices = inputs
        return np.asarray(x[_positions(x, indices, self.axis)])


class ScatterElements(SameShape):
    """Inputs: data, indices as for GatherElements, and updates, which `function` applies as in ScatterNd."""

    arity = (3, 3)
    input_names = "x indices updates"
    axis: int = 0
    function: str = "Update"

    def check(self, inputs: Infos, outputs: Infos) -> None:
        check_scatter(self.function, inputs, outputs)

    def shape(self, *inputs: Dims) -> Shape:
        x, indices, updates = inputs
        _check_shapes(x, indices, self.axis)
        require(same_dims(updates, indices), f"the updates have shape {updates}; expected {indices}")
        return x

    def evaluate(self, *inputs: Array) -> Array:
        x, indices, updates = inputs
        result, positions = x.copy(), _positions(x, indices, self.axis)
        if (combine := SCATTERS[self.function]) is None:
            result[positions] = updates
        else:
            combine.at(result, positions, updates)
        return result
