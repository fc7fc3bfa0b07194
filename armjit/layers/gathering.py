"""Layers that read or write elements by index. Negative indices count from the end."""

import math

import numpy as np

from armjit.errors import IndexOutOfRangeError
from armjit.extents import same_dims
from armjit.layers.operation import (
    Infos,
    Movement,
    SameShape,
    axis_of,
    require,
    require_choice,
    require_same_kind,
)
from armjit.tensors import Array, Dims, Shape, TensorInfo


def check_indices(indices: Array, extent: int) -> None:
    outside = indices[(indices < -extent) | (indices >= extent)]
    if outside.size:
        raise IndexOutOfRangeError(f"index {outside.flat[0]} lies outside an extent of {extent}")


def require_indices(info: TensorInfo) -> None:
    plain = info.dtype.kind in "iu" and not info.quantization
    require(plain, f"indices must be plain integers, not {info.data_type}")


class Gathering(Movement, abstract=True):
    """Inputs: data and indices."""

    arity = (2, 2)
    input_names = "x indices"

    def check(self, inputs: Infos, outputs: Infos) -> None:
        super().check(inputs, outputs)
        require_indices(inputs[1])


class Gather(Gathering):
    """numpy.take along `axis`. The first `batch_dims` axes of the data and the indices go together."""

    axis: int = 0
    batch_dims: int = 0

    def shape(self, *inputs: Dims) -> Shape:
        (x, indices), shared = inputs, self.batch_dims
        fits = 0 <= shared <= axis_of(self.axis, len(x)) and same_dims(x[:shared], indices[:shared])
        require(fits, f"shapes {x} and {indices} do not share {shared} batch axes before axis {self.axis}")
        return self.outline(*inputs)

    def outline(self, *inputs: Shape) -> Shape:
        x, indices = inputs
        if x is None or indices is None:
            return None
        axis = axis_of(self.axis, len(x))
        return (*x[:axis], *indices[self.batch_dims :], *x[axis + 1 :])

    def follow(self, axis: int, *inputs: Dims) -> int | None:
        gathered = self.axis % len(inputs[0])
        if axis == gathered:
            return None
        return axis if axis < gathered else axis + len(inputs[1]) - self.batch_dims - 1

    def evaluate(self, *inputs: Array) -> Array:
        (x, indices), shared = inputs, self.batch_dims
        axis = self.axis % x.ndim
        check_indices(indices, x.shape[axis])
        if not shared:
            return np.asarray(np.take(x, indices.astype(np.int64), axis))
        result = np.empty((*x.shape[:axis], *indices.shape[shared:], *x.shape[axis + 1 :]), x.dtype)
        for batch in np.ndindex(x.shape[:shared]) if result.size else ():
            result[batch] = np.take(x[batch], indices[batch].astype(np.int64), axis - shared)
        return result


class GatherNd(Gathering):
    """The last axis of the indices holds positions in the data's first axes, after `batch_dims`."""

    batch_dims: int = 0

    def shape(self, *inputs: Dims) -> Shape:
        (x, indices), shared = inputs, self.batch_dims
        fits = 0 <= shared < len(indices) and shared + indices[-1] <= len(x)
        require(
            fits and same_dims(x[:shared], indices[:shared]),
            f"indices of shape {indices} do not fit shape {x}",
        )
        return (*indices[:-1], *x[shared + indices[-1] :])

    def follow(self, axis: int, *inputs: Dims) -> int | None:
        first_whole = self.batch_dims + inputs[1][-1]
        if axis < first_whole:
            return axis if axis < self.batch_dims else None
        return axis - first_whole + len(inputs[1]) - 1

    def evaluate(self, *inputs: Array) -> Array:
        (x, indices), shared = inputs, self.batch_dims
        columns = list(np.moveaxis(indices, -1, 0))
        for column, extent in zip(columns, x.shape[shared:], strict=False):
            check_indices(np.asarray(column), extent)
        batches = np.indices(indices.shape[:-1], sparse=True)[:shared]
        shape = (*indices.shape[:-1], *x.shape[shared + len(columns) :])
        return np.broadcast_to(x[*batches, *columns], shape) if math.prod(shape) else np.empty(shape, x.dtype)


SCATTERS: dict[str, np.ufunc | None] = {
    "Update": None,
    "Add": np.add,
    "Sub": np.subtract,
    "Max": np.maximum,
    "Min": np.minimum,
    "Mul": np.multiply,
}


def check_scatter(function: str, inputs: Infos, outputs: Infos) -> None:
    x, indices, updates = inputs
    require_choice("function", function, SCATTERS)
    require_indices(indices)
    require_same_kind(x, updates, *outputs)
    require(x.dtype.kind != "b" or function != "Sub", "Sub cannot take Boolean")


class ScatterNd(SameShape):
    """Inputs: data, indices as for GatherNd, and updates, which one of `SCATTERS` applies in their order."""

    arity = (3, 3)
    input_names = "x indices updates"
    function: str = "Update"

    def check(self, inputs: Infos, outputs: Infos) -> None:
        check_scatter(self.function, inputs, outputs)

    def shape(self, *inputs: Dims) -> Shape:
        x, indices, updates = inputs
        expected = TensorInfo(GatherNd().shape(x, indices)).dims
        require(same_dims(updates, expected), f"the updates have shape {updates}; expected {expected}")
        return x

    def evaluate(self, *inputs: Array) -> Array:
        x, indices, updates = inputs
        depth, count = indices.shape[-1], math.prod(indices.shape[:-1])
        rows = np.zeros(count, np.int64)
        for column, extent in zip(indices.reshape(count, depth).T, x.shape, strict=False):
            check_indices(column, extent)
            rows = rows * extent + column.astype(np.int64) % max(extent, 1)
        result = x.reshape(math.prod(x.shape[:depth]), *x.shape[depth:]).copy()
        updates = updates.reshape(count, *x.shape[depth:])
        if (combine := SCATTERS[self.function]) is None:
            result[rows] = updates
        else:
            combine.at(result, rows, updates)
        return result.reshape(x.shape)
