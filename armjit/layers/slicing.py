"""Layers that cut tensors apart, join them and pad them."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from armjit.extents import data_symbols, equal, is_never_negative, less, maximum, minimum, ordered
from armjit.layers.operation import (
    MANY,
    Element,
    Infos,
    Movement,
    axes_of,
    axis_of,
    from_real,
    per_tensor,
    requantize,
    require,
    require_choice,
    require_storable,
)
from armjit.tensors import Array, Dims, Shape

Index = tuple[slice | int | None, ...]
"""A NumPy index with an entry for each axis of the input, and None for each new axis."""


def slice_range(entry: slice, extent: int) -> tuple[int, int, int]:
    """The first index, the count and the step that a slice picks, by Python's rules."""
    step = entry.step or 1
    lowest, highest = (0, extent) if step > 0 else (-1, extent - 1)

    def bound(index: int | None, default: int) -> int:
        if index is None:
            return default
        if data_symbols(index) and not is_never_negative(index):  # a guard on its sign could fail in mid-run
            return minimum(maximum(index + extent * less(index, 0), lowest), highest)
        return minimum(index, highest) if index >= 0 else maximum(index + extent, lowest)

    first, last = (lowest, highest) if step > 0 else (highest, lowest)
    start, stop = bound(entry.start, first), bound(entry.stop, last)
    return start, maximum(-((start - stop) // step), 0), step


def _indexed_shape(shape: Dims, index: Index) -> Dims:
    extents, result = iter(shape), []
    for entry in index:
        extent = 1 if entry is None else next(extents)
        if entry is None or isinstance(entry, slice):
            result.append(slice_range(entry or slice(None), extent)[1])
    return tuple(result)


class Slicing(Movement, abstract=True):
    """Each output is the input under a NumPy index."""

    def indices(self, shape: Dims) -> list[Index]:
        raise NotImplementedError

    def shapes(self, *inputs: Dims) -> Sequence[Shape]:
        return [_indexed_shape(inputs[0], index) for index in self.indices(inputs[0])]

    def follow(self, axis: int, *inputs: Dims) -> int | None:
        indices, extent = self.indices(inputs[0]), inputs[0][axis]
        place = [i for i, entry in enumerate(indices[0]) if entry is not None][axis]
        ranges = [slice_range(entry, extent) for index in indices if isinstance(entry := index[place], slice)]
        if ranges and all(count == extent and (step == 1 or count in (0, 1)) for _, count, step in ranges):
            return sum(entry is None or isinstance(entry, slice) for entry in indices[0][:place])
        return None

    def evaluate(self, *inputs: Array) -> tuple[Array, ...]:
        return tuple(np.asarray(inputs[0][index]) for index in self.indices(inputs[0].shape))


class Slice(Slicing):
    """`size` elements from `begin` on each axis; a size of -1 takes the rest."""

    symbolic_parameters = ("begin", "size")
    begin: tuple[int, ...] = ()
    size: tuple[int, ...] = ()

    def indices(self, shape: Dims) -> list[Index]:
        problem = f"begin {self.begin} and size {self.size} do not fit shape {shape}"
        require(len(self.begin) == len(self.size) == len(shape), problem)
        index = []
        for begin, size, extent in zip(self.begin, self.size, shape, strict=True):
            end = extent if size == -1 else begin + size
            require(ordered(0, begin, end, extent), problem)
            index.append(slice(begin, end))
        return [tuple(index)]


class StridedSlice(Slicing):
    """Python's begin:end:stride on each of `axes` (the first ones, by default).

    Bit i of a mask changes entry i as in TensorFlow: it leaves out the begin or the end, takes a single
    index, stands for all axes not named, or adds an axis. Masks and `axes` do not go together.
    """

    symbolic_parameters = ("begin", "end")
    begin: tuple[int, ...] = ()
    end: tuple[int, ...] = ()
    stride: tuple[int, ...] | None = None
    axes: tuple[int, ...] | None = None
    begin_mask: int = 0
    end_mask: int = 0
    shrink_axis_mask: int = 0
    ellipsis_mask: int = 0
    new_axis_mask: int = 0

    def _entries(self) -> list[Any]:
        strides = self.stride or (1,) * len(self.begin)
        require(len(self.begin) == len(self.end) == len(strides), "begin, end and stride differ in length")
        entries: list[Any] = []
        for i, (begin, end, stride) in enumerate(zip(self.begin, self.end, strides, strict=True)):
            require(stride != 0, "a stride of 0 goes nowhere")
            first = None if self.begin_mask >> i & 1 else begin
            if self.ellipsis_mask >> i & 1:
                entries.append(...)
            elif self.new_axis_mask >> i & 1:
                entries.append(None)
            elif self.shrink_axis_mask >> i & 1:
                entries.append(first or 0)
            else:
                entries.append(slice(first, None if self.end_mask >> i & 1 else end, stride))
        return entries

    def indices(self, shape: Dims) -> list[Index]:
        entries = self._entries()
        if self.axes is not None:
            require(len(self.axes) == len(entries), "begin and axes differ in length")
            require(all(isinstance(entry, slice) for entry in entries), "masks and axes do not go together")
            chosen = dict(zip(axes_of(self.axes, len(shape)), entries, strict=True))
            return [tuple(chosen.get(axis, slice(None)) for axis in range(len(shape)))]
        rest = len(shape) - sum(entry is not None and entry is not ... for entry in entries)
        require(rest >= 0 and entries.count(...) < 2, f"the slice does not fit shape {shape}")
        gap = entries.index(...) if ... in entries else len(entries)
        entries[gap : gap + 1] = [slice(None)] * rest
        for entry, extent in zip((e for e in entries if e is not None), shape, strict=True):
            inside = isinstance(entry, slice) or ordered(-extent, entry, extent - 1)
            require(inside, f"index {entry} lies outside an extent of {extent}")
        return [tuple(entries)]


class Splitter(Slicing):
    """`count` parts along `axis`: equal ones, or of `sizes`, of which one may be -1 for the rest."""

    symbolic_parameters = ("sizes",)
    count: int = 2
    axis: int = 0
    sizes: tuple[int, ...] | None = None

    def elements(self, inputs: Infos) -> list[Element]:
        require(0 < self.count < 1 << 16, f"it cannot make {self.count} parts")
        return super().elements(inputs) * self.count

    def infer_shapes(self, inputs: Infos, outputs: Infos) -> list[Shape]:
        if (shape := inputs[0].shape) is None or inputs[0].is_static:
            return super().infer_shapes(inputs, outputs)
        axis = axis_of(self.axis, len(shape))
        return [(*shape[:axis], None, *shape[axis + 1 :])] * self.count

    def indices(self, shape: Dims) -> list[Index]:
        axis = axis_of(self.axis, len(shape))
        extent = shape[axis]
        sizes = self.sizes or (extent // self.count,) * self.count
        rest = extent - sum(sizes) - 1
        sizes = tuple(rest if n == -1 else n for n in sizes)
        fits = len(sizes) == self.count and all(ordered(0, n) for n in sizes) and equal(sum(sizes), extent)
        require(fits, f"an extent of {extent} does not split into {self.count} parts of {sizes}")
        whole = (slice(None),) * len(shape)
        parts = [slice(end - size, end) for size, end in zip(sizes, accumulate(sizes), strict=True)]
        return [(*whole[:axis], part, *whole[axis + 1 :]) for part in parts]


class ReverseV2(Slicing):
    """The input, backwards along `axes`."""

    axes: tuple[int, ...] = (0,)

    def indices(self, shape: Dims) -> list[Index]:
        axes = axes_of(self.axes, len(shape))
        return [tuple(slice(None, None, -1 if axis in axes else 1) for axis in range(len(shape)))]


def _agree(shapes: Sequence[tuple[int | None, ...]], axis: int) -> bool:
    """Whether their known extents are equal on all other axes."""
    columns = (
        [n for n in each if n is not None] for i, each in enumerate(zip(*shapes, strict=True)) if i != axis
    )
    return all(equal(column[0], n) for column in columns for n in column)


class Concat(Movement):
    """The inputs, joined along `axis`. One that has nothing along it may have any other extents."""

    arity = (1, MANY)
    data_inputs = MANY
    axis: int = 0

    def shape(self, *inputs: Dims) -> Shape:
        return self.outline(*inputs)

    def outline(self, *inputs: Shape) -> Shape:
        known = [shape for shape in inputs if shape is not None]
        if not known:
            return None
        axis, result = axis_of(self.axis, len(known[0])), []
        require(len(set(map(len, known))) == 1, f"shapes {inputs} differ in rank")
        filled = [shape for shape in known if shape[axis]]
        # A symbolic extent is asked whether it is 0 only where that may matter.
        if any(shape is None or None in shape for shape in inputs) or not _agree(filled, axis):
            filled = [shape for shape in filled if not equal(shape[axis] or 0, 0)]
            require(_agree(filled, axis), f"shapes {inputs} differ outside axis {axis}")
        elif filled and not known[0][axis]:  # the very first decides, if the others turn out empty too
            is_alike = all(known[0][i] == n for i, n in enumerate(filled[0]) if i != axis)
            filled = filled if is_alike or ordered(1, sum(shape[axis] or 0 for shape in filled)) else []
        undecided = [shape for shape in inputs if shape is None or shape[axis] is None]
        for i in range(len(known[0])):
            if i == axis:
                result.append(None if undecided else sum(shape[axis] or 0 for shape in known))
            elif filled:
                result.append(next((n for shape in filled if (n := shape[i]) is not None), None))
            else:  # the first that turns out to have something decides, or else the very first
                extents = {None if shape is None else shape[i] for shape in (inputs[0], *undecided)}
                result.append(extents.pop() if len(extents) == 1 else None)
        return tuple(result)

    def follow(self, axis: int, *inputs: Dims) -> int | None:
        return None if axis == self.axis % len(inputs[0]) else axis

    def evaluate(self, *inputs: Array) -> Array:
        return np.concatenate([x for x in inputs if x.shape[self.axis]] or inputs[:1], self.axis)


PAD_MODES = {
    "Constant": "constant",
    "Reflect": "reflect",
    "Symmetric": "symmetric",
    "Edge": "edge",
    "Wrap": "wrap",
}


class Pad(Movement):
    """(before, after) elements on each of `axes` (all, by default). A negative number crops: in
    the Constant mode, even into the padding at the other end.

    `value` is a real value: 0 pads a quantized tensor with its zero point.
    """

    symbolic_parameters = ("padding",)
    padding: tuple[tuple[int, int], ...] = ()
    value: float = 0
    mode: str = "Constant"
    axes: tuple[int, ...] | None = None

    def check(self, inputs: Infos, outputs: Infos) -> None:
        require_choice("mode", self.mode, PAD_MODES)
        require_storable(self.value, outputs[0])
        super().check(inputs, outputs)

    def pairs(self, rank: int) -> list[tuple[int, int]]:
        """The padding of every axis."""
        axes = range(rank) if self.axes is None else axes_of(self.axes, rank)
        fits = len(self.padding) == len(axes) and all(len(pair) == 2 for pair in self.padding)
        require(fits, f"padding must be {len(axes)} pairs (before, after), not {self.padding}")
        given = dict(zip(axes, self.padding, strict=True))
        return [given.get(axis, (0, 0)) for axis in range(rank)]

    def fitted_pairs(self, shape: Dims) -> list[tuple[int, int]]:
        """`pairs`, where a crop that reaches through the tensor takes its rest from the other end."""
        pairs = self.pairs(len(shape))
        for axis, (extent, (before, after)) in enumerate(zip(shape, pairs, strict=True)):
            if not ordered(-extent, minimum(before, after)) and extent + before + after >= 0:
                pairs[axis] = (-extent, extent + before + after)
        return pairs

    def padded(self, shape: Dims) -> Dims:
        pairs = self.fitted_pairs(shape)
        result = tuple(extent + sum(pair) for extent, pair in zip(shape, pairs, strict=True))
        for extent, pair in zip(shape, pairs, strict=True):
            kept = extent + sum(minimum(n, 0) for n in pair)
            least = int(self.mode != "Constant" and maximum(*pair) > 0 and all(result))
            require(ordered(least, kept), f"padding {pair} does not fit an extent of {extent}")
        return result

    def shape(self, *inputs: Dims) -> Shape:
        return self.padded(inputs[0])

    def follow(self, axis: int, *inputs: Dims) -> int | None:
        return None if any(self.pairs(len(inputs[0]))[axis]) else axis

    def outline(self, *inputs: Shape) -> Shape:
        if (x := inputs[0]) is None:
            return None
        return tuple(None if n is None else n + sum(p) for n, p in zip(x, self.pairs(len(x)), strict=True))

    def _pad(self, x: Array, value: object) -> Array:
        pairs = self.fitted_pairs(x.shape)
        if not pairs:
            return x
        if not all(shape := self.padded(x.shape)):
            return np.empty(shape, x.dtype)
        x = x[*(slice(max(-a, 0), n + min(b, 0)) for n, (a, b) in zip(x.shape, pairs, strict=True))]
        options: dict[str, Any] = {"mode": PAD_MODES[self.mode]}
        if self.mode == "Constant":
            options["constant_values"] = np.asarray(value).astype(x.dtype)
        return np.asarray(np.pad(x, np.maximum(pairs, 0), **options))

    def evaluate(self, *inputs: Array) -> Array:
        return self._pad(inputs[0], self.value)

    def compute(self, arrays: Sequence[Array], inputs: Infos, outputs: Infos) -> list[Array]:
        if not per_tensor(*inputs, *outputs):
            return super().compute(arrays, inputs, outputs)
        return [self._pad(requantize(arrays[0], inputs[0], outputs[0]), from_real(self.value, outputs[0]))]
