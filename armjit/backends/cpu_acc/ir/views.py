"""Where a tensor's elements lie. A transpose, a slice, a broadcast and most reshapes are only new views.

A view gives each axis a stride in bytes, as a NumPy array does. An NCHW tensor of float32 with shape
[1, 3, 2, 2] whose channels lie innermost has the strides (48, 4, 24, 12):

    | c0 c1 c2 | c0 c1 c2 | c0 c1 c2 | c0 c1 c2 |
      y0 x0      y0 x1      y1 x0      y1 x1

Extents, strides and offsets may be symbolic. Nothing here leaves a guard: `==` compares their forms, so a
view that is only sometimes contiguous counts as one that is not.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from armjit.backends.cpu_acc.ir.buffers import Address, Buffer, constant, words_of
from armjit.extents import Extent, exact_quotient, known_equal, less, minimum, typical
from armjit.layers.slicing import Index, slice_range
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
    def of_words(values: Sequence[int], shape: Dims | None = None) -> "View":
        """Numbers or extents, as int64."""
        encoding = Encoding(np.dtype(np.int64))
        return View.dense(words_of(values).buffer, encoding, (len(values),) if shape is None else shape)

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
        return tuple(sorted(range(len(self.shape)), key=lambda axis: -abs(typical(self.strides[axis]))))

    def is_contiguous_along(self, axis: int) -> bool:
        return self.shape[axis] == 1 or self.strides[axis] == self.itemsize

    @property
    def is_dense(self) -> bool:
        """Whether it lies in C order, without gaps."""
        flat = self.reshaped((self.size,))
        return flat is not None and flat.is_contiguous_along(0)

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
        added = len(shape) - len(self.shape)
        strides = map(_broadcast_stride, self.shape, shape[added:], self.strides)
        return View(self.address, self.encoding, shape, (0,) * added + tuple(strides))

    def indexed(self, index: Index) -> "View":
        """Axes that the index leaves out at the end stay whole."""
        offset, axes, kept = 0, zip(self.shape, self.strides, strict=True), []
        for entry in index:
            if entry is None:
                kept.append((1, 0))
                continue
            extent, stride = next(axes)
            if isinstance(entry, slice):
                start, count, step = slice_range(entry, extent)
                kept.append((count, stride if count in (0, 1) else stride * step))
                offset += stride * start if count else 0
            else:
                offset += stride * (entry + extent * less(entry, 0))
        kept += axes
        shape, strides = tuple([n for n, _ in kept]), tuple([stride for _, stride in kept])
        return View(self.address.plus(offset), self.encoding, shape, strides)

    def interior(self, margins: Sequence[tuple[int, int]]) -> "View":
        """Without so many elements before and after, on each axis."""
        view = self
        for axis, (before, after) in enumerate(margins):
            view = view.sliced(axis, before, self.shape[axis] - after) if before or after else view
        return view

    def borders(self, margins: Sequence[tuple[int, int]]) -> list["View"]:
        """Views that together cover all but the interior."""
        found, rest = [], self
        for axis in self.order:
            (before, after), extent = margins[axis], self.shape[axis]
            found += [rest.sliced(axis, 0, before), rest.sliced(axis, extent - after, extent)]
            rest = rest.sliced(axis, before, extent - after)
        return found

    def sliced(self, axis: int, start: int, stop: int) -> "View":
        return self.taken(axis, start, stop - start)

    def taken(self, axis: int, start: int, count: int, step: int = 1) -> "View":
        """So many elements along one axis, which has them all."""
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = count, strides[axis] * (1 if count == 1 else step)
        return View(
            self.address.plus(self.strides[axis] * start), self.encoding, tuple(shape), tuple(strides)
        )

    def reshaped(self, shape: Dims) -> "View | None":
        """The same elements in the same order, if strides can express that."""
        if shape == self.shape:
            return self
        groups = mergeable_groups([self], range(len(self.shape)))
        runs = [
            (math.prod([self.shape[axis] for axis in group]), self.strides[group[-1]]) for group in groups
        ]
        strides, left, stride = [], 1, self.itemsize
        for extent in reversed(shape):
            if left == 1 and extent != 1 and runs:
                left, stride = runs.pop()
            # The outermost run holds all that is left, however the two products are written.
            if runs and extent != 1:
                if (rest := exact_quotient(left, extent)) is None:
                    return None
                left = rest
            strides.append(stride)
            stride *= extent
        return View(self.address, self.encoding, shape, tuple(reversed(strides)))

    def regrouped(self, shape: Dims) -> "View":
        """`reshaped`, where axes are only split, or those of extent 1 come and go."""
        view = self.reshaped(shape)
        assert view is not None
        return view


def _broadcast_stride(extent: int, wanted: int, stride: int) -> int:
    if isinstance(extent, Extent) and not known_equal(extent, wanted):
        return stride * minimum(extent - 1, 1)
    return 0 if extent == 1 else stride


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
        strides = [abs(typical(view.strides[axis])) or math.inf for axis in group if view.shape[axis] != 1]
        return min(strides, default=math.inf)

    order = tuple(axis for group in sorted(groups, key=least_stride, reverse=True) for axis in group)
    fits = View.dense(view.address.buffer, view.encoding, view.shape, order).reshaped(shape)
    return order if fits else tuple(range(len(order)))


OUTER_AXES = 3
"""Kernels over any rank have at least this many, so that a new batch size meets the same code."""
