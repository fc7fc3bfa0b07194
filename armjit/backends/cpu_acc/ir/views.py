"""Where a tensor's elements lie. A transpose, a slice, a broadcast and most reshapes are only new views.

A view gives each axis a stride in bytes, as a NumPy array does. An NCHW tensor of float32 with shape
[1, 3, 2, 2] whose channels lie innermost has the strides (48, 4, 24, 12):

    | c0 c1 c2 | c0 c1 c2 | c0 c1 c2 | c0 c1 c2 |
      y0 x0      y0 x1      y1 x0      y1 x1
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from armjit.backends.cpu_acc.ir.buffers import Address, Buffer, constant
from armjit.layers.slicing import Index
from armjit.tensors import Array, Dims


class Encoding(NamedTuple):
    """An element is `stored - zero`. For a quantized tensor that is its value in steps of the scale.

    So 8-bit tensors can be kept in whichever form this CPU's dot instruction reads.
    """

    dtype: np.dtype[Any]
    zero: int = 0


class View(NamedTuple):
    """Strides are in bytes. That of an axis of extent 1 means nothing."""

    address: Address
    encoding: Encoding
    shape: Dims
    strides: Dims

    def __str__(self) -> str:
        axes = ", ".join(
            f"{extent}:{stride}" for extent, stride in zip(self.shape, self.strides, strict=True)
        )
        return f"{self.address}[{axes}]"

    @staticmethod
    def of_constant(array: Array, zero: int = 0) -> "View":
        return View.dense(constant(array).buffer, Encoding(array.dtype, zero), array.shape)

    @staticmethod
    def allocate(
        name: str, encoding: Encoding, shape: Dims, order: Sequence[int] | None = None, slack: int = 0
    ) -> "View":
        """A dense view of a new buffer in the arena, which has `slack` more bytes at its end."""
        buffer = Buffer(name, math.prod(shape) * encoding.dtype.itemsize + slack)
        return View.dense(buffer, encoding, shape, order)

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
    def distinct_bytes(self) -> int:
        """Those of its elements, with a broadcast one counted once."""
        return self.itemsize * math.prod(
            [n for n, step in zip(self.shape, self.strides, strict=True) if step]
        )

    @property
    def order(self) -> Dims:
        """The axes from the outermost in memory to the innermost."""
        return tuple(sorted(range(len(self.shape)), key=lambda axis: -abs(self.strides[axis])))

    def is_contiguous_along(self, axis: int) -> bool:
        return self.shape[axis] == 1 or self.strides[axis] == self.itemsize

    def coincides(self, other: "View") -> bool:
        """Whether both have each element at the same address."""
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

    def interior(self, margins: Sequence[tuple[int, int]]) -> "View":
        """Without so many elements before and after, on each axis."""
        return self.indexed(tuple(slice(a, n - b) for n, (a, b) in zip(self.shape, margins, strict=True)))

    def borders(self, margins: Sequence[tuple[int, int]]) -> list["View"]:
        """Views that together cover all but the interior."""
        found, rest = [], self
        for axis in self.order:
            (before, after), extent = margins[axis], self.shape[axis]
            found += [rest.sliced(axis, 0, before), rest.sliced(axis, extent - after, extent)]
            rest = rest.sliced(axis, before, extent - after)
        return found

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
        """`view` with the space's dims as its axes, if its strides allow that."""
        return view.broadcast(self.shape).transposed(self.order).reshaped(self.dims)

    def holds(self, views: Sequence[View]) -> bool:
        return all(self.arrange(view) for view in views)


def image_order(layout: str) -> Dims:
    """The axes of an image in this layout, as batch, row, column and channel."""
    return (0, 2, 3, 1) if layout == "NCHW" else (0, 1, 2, 3)


def offsets_of(shape: Dims, strides: Dims) -> Array:
    """The offset of each element of a grid, in C order."""
    offsets = np.zeros((), np.int64)
    for extent, stride in zip(shape, strides, strict=True):
        offsets = np.add.outer(offsets, np.arange(extent, dtype=np.int64) * stride)
    return offsets.ravel()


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


def padded_groups(groups: list[list[int]], count: int) -> list[list[int]]:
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


OUTER_AXES = 3
"""Kernels over any rank have at least this many, so that a new batch size meets the same code."""
