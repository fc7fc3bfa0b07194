"""Where a tensor's elements lie. A transpose, a slice, a broadcast and most reshapes are new views."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from armjit.layers.slicing import Index
from armjit.tensors import Array, Dims


@dataclass(eq=False, slots=True)
class Buffer:
    """A constant if it has an array, an array of the caller's if it has a position, else in the arena."""

    name: str
    size: int
    array: Array | None = None
    position: int | None = None


class Address(NamedTuple):
    buffer: Buffer
    offset: int = 0

    def plus(self, offset: int) -> "Address":
        return Address(self.buffer, self.offset + offset)


class Encoding(NamedTuple):
    """An element is `stored - zero`. For a quantized tensor that is its value in steps of the scale.

    So 8-bit tensors can be kept in whichever form this CPU's multiplier reads.
    """

    dtype: np.dtype[Any]
    zero: int = 0


class View(NamedTuple):
    """Strides are in bytes. That of an axis of extent 1 means nothing."""

    address: Address
    encoding: Encoding
    shape: Dims
    strides: Dims

    @staticmethod
    def dense(buffer: Buffer, encoding: Encoding, shape: Dims, order: Sequence[int] | None = None) -> "View":
        """`order` lists the axes from the outermost to the innermost."""
        strides, stride = [0] * len(shape), encoding.dtype.itemsize
        for axis in reversed(order or range(len(shape))):
            strides[axis], stride = stride, stride * shape[axis]
        return View(Address(buffer), encoding, shape, tuple(strides))

    @property
    def itemsize(self) -> int:
        return self.encoding.dtype.itemsize

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def order(self) -> Dims:
        return tuple(sorted(range(len(self.shape)), key=lambda axis: -abs(self.strides[axis])))

    def is_contiguous_along(self, axis: int) -> bool:
        return self.shape[axis] == 1 or self.strides[axis] == self.itemsize

    def coincides(self, other: "View") -> bool:
        axes = zip(self.shape, self.strides, other.strides, strict=False)
        return self[:3] == other[:3] and all(extent == 1 or a == b for extent, a, b in axes)

    def transposed(self, axes: Sequence[int]) -> "View":
        shape, strides = tuple([self.shape[i] for i in axes]), tuple([self.strides[i] for i in axes])
        return View(self.address, self.encoding, shape, strides)

    def broadcast(self, shape: Dims) -> "View":
        if shape == self.shape:
            return self
        strides = [
            0 if extent == 1 else stride for extent, stride in zip(self.shape, self.strides, strict=True)
        ]
        return View(self.address, self.encoding, shape, (0,) * (len(shape) - len(strides)) + tuple(strides))

    def indexed(self, index: Index) -> "View":
        """Axes that the index leaves out at the end stay whole."""
        offset, axes, kept = 0, zip(self.shape, self.strides, strict=True), []
        for entry in index:
            if entry is None:
                kept.append((1, 0))
                continue
            extent, stride = next(axes)
            if isinstance(entry, slice):
                chosen = range(extent)[entry]
                kept.append((len(chosen), stride * chosen.step if len(chosen) > 1 else stride))
                offset += stride * chosen.start if chosen else 0
            else:
                offset += stride * (entry % extent)
        kept += axes
        shape, strides = tuple([n for n, _ in kept]), tuple([stride for _, stride in kept])
        return View(self.address.plus(offset), self.encoding, shape, strides)

    def sliced(self, axis: int, start: int, stop: int) -> "View":
        return self.indexed((*[slice(None)] * axis, slice(start, stop)))

    def reshaped(self, shape: Dims) -> "View | None":
        """The same elements in the same order, if strides can express that."""
        if shape == self.shape:
            return self
        runs = [(n, stride) for n, stride in zip(self.shape, self.strides, strict=True) if n != 1]
        strides, left, stride = [], 1, self.itemsize
        for extent in reversed(shape):
            if left == 1 and extent != 1:
                left, stride = runs.pop()
            while left % extent:
                more, outer_stride = runs.pop()
                if outer_stride != left * stride:
                    return None
                left *= more
            strides.append(stride)
            left, stride = left // extent, stride * extent
        return View(self.address, self.encoding, shape, tuple(reversed(strides)))

    def regrouped(self, shape: Dims) -> "View":
        """`reshaped`, where axes are only split, or those of extent 1 come and go."""
        view = self.reshaped(shape)
        assert view is not None
        return view


class Space(NamedTuple):
    """How a kernel sees tensors of one shape: their axes in `order`, merged or split into `dims`.

    The last of the dims is the vector axis.
    """

    shape: Dims
    order: Dims
    dims: Dims

    @staticmethod
    def grouped(shape: Dims, groups: Sequence[Sequence[int]]) -> "Space":
        """Each group of axes becomes one dimension."""
        order = tuple([axis for group in groups for axis in group])
        return Space(shape, order, tuple([math.prod([shape[axis] for axis in group]) for group in groups]))

    @staticmethod
    def ordered(shape: Dims, order: Dims) -> "Space":
        """Each axis stays a dimension."""
        return Space(shape, order, tuple([shape[axis] for axis in order]))

    def arrange(self, view: View) -> View | None:
        return view.broadcast(self.shape).transposed(self.order).reshaped(self.dims)

    def holds(self, views: Sequence[View]) -> bool:
        return all(self.arrange(view) for view in views)


def mergeable_groups(views: Sequence[View], axes: Sequence[int]) -> list[list[int]]:
    """`axes` in their order, without those of extent 1, in groups that every view can see as one axis."""
    shape, groups = views[0].shape, list[list[int]]()
    for axis in axes:
        if shape[axis] == 1:
            continue
        if groups and all(v.strides[groups[-1][-1]] == v.strides[axis] * shape[axis] for v in views):
            groups[-1].append(axis)
        else:
            groups.append([axis])
    return groups


def at_least(groups: list[list[int]], count: int) -> list[list[int]]:
    """So many groups, with empty ones in front: dimensions of extent 1."""
    return [[] for _ in range(count - len(groups))] + groups


def order_for_reshape(view: View, shape: Dims) -> Dims:
    """An order near `view`'s own, in which a dense copy of it can take this shape."""
    boundaries = {math.prod(shape[:i]) for i in range(len(shape))}
    groups: list[list[int]] = []
    for axis in range(len(view.shape)):
        if math.prod(view.shape[:axis]) in boundaries:
            groups.append([])
        groups[-1].append(axis)

    def least_stride(group: list[int]) -> float:
        return min(
            [abs(view.strides[axis]) or math.inf for axis in group if view.shape[axis] > 1], default=math.inf
        )

    return tuple(axis for group in sorted(groups, key=least_stride, reverse=True) for axis in group)
