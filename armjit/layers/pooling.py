"""Pooling."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import ClassVar

import numpy as np

from armjit.extents import ordered
from armjit.layers.operation import (
    Infos,
    Operation,
    per_tensor,
    requantize,
    require,
    require_choice,
    require_real,
    require_same_kind,
)
from armjit.layers.window import (
    Padding,
    Slide,
    channels_last,
    check_window,
    in_layout,
    join_layout,
    slide,
    split_layout,
)
from armjit.tensors import Array, Dims, Shape


class Pooling2d(Operation):
    """The Max, Average or L2 (root mean square) of each window.

    `stride` defaults to `size`. `ceiling` keeps a last window that overhangs. With `count_padding`
    (Arm NN's IgnoreValue) the padding counts in a mean's divisor. Padding never wins a Max.
    With `overhang`, a padded image that is less than a stride too small for the window still has one, and a
    smaller one has none, as in ONNX Runtime. With `count_overhang`, every mean is over the whole window.
    With `allow_empty`, an image that is too small for one window gives an empty result, not an error.
    """

    spatial_axes: ClassVar[int] = 2
    function: str = "Max"
    size: tuple[int, ...] = (2, 2)
    stride: tuple[int, ...] | None = None
    padding: Padding = "Valid"
    dilation: tuple[int, ...] = (1, 1)
    ceiling: bool = False
    count_padding: bool = False
    layout: str = "NHWC"
    overhang: bool = False
    count_overhang: bool = False
    allow_empty: bool = False

    def check(self, inputs: Infos, outputs: Infos) -> None:
        require_choice("function", self.function, ("Max", "Average", "L2"))
        steps = {"size": self.size, "stride": self.stride or self.size, "dilation": self.dilation}
        check_window(self.spatial_axes, self.layout, self.padding, **steps)
        require_same_kind(*inputs, *outputs)
        require(inputs[0].dtype.kind not in "bc", f"it cannot take {inputs[0].data_type}")
        if self.function != "Max":
            require_real(*inputs)

    def slides(self, sizes: Dims) -> list[Slide]:
        flags = self.ceiling, self.overhang, self.allow_empty
        return list(
            map(
                self._cut,
                slide(sizes, self.size, self.stride or self.size, self.dilation, self.padding, *flags),
            )
        )

    def _cut(self, s: Slide) -> Slide:
        """No weights vouch for a pool's window, and a kernel would loop over all of it.

        Some models pool a whole image with one huge window that overhangs. That is cut to the image.
        """
        if ordered(s.kernel, 2 * s.size + 255):
            return s
        is_whole = s.dilation == 1 and not (s.before or s.after or self.count_overhang) and ordered(1, s.size)
        require(is_whole, f"a window of {s.kernel} is far wider than an extent of {s.size}")
        return replace(s, kernel=int(s.size))

    def shape(self, *inputs: Dims) -> Shape:
        return self.outline(*inputs)

    def outline(self, *inputs: Shape) -> Shape:
        x = (None,) * len(self.layout) if inputs[0] is None else inputs[0]
        batch, sizes, channels = split_layout(x, self.layout)
        known = tuple(n for n in sizes if n is not None)
        counts = [s.count for s in self.slides(known)] if known == sizes else [None] * len(sizes)
        return join_layout(batch, counts, channels, self.layout)

    def follow(self, axis: int, *inputs: Dims) -> int | None:
        return axis if self.layout[axis] in "NC" else None

    def _combine(self, x: Array, function: np.ufunc, fill: object) -> Array:
        x = channels_last(x, self.layout)
        slides = dict(enumerate(self.slides(x.shape[1:-1]), start=1))
        # One axis at a time. Those that shrink go first, so that no step outgrows both ends.
        for axis, s in sorted(slides.items(), key=lambda item: item[1].count - item[1].size):
            terms = np.moveaxis(x, axis, 0)
            totals = np.full((s.count, *terms.shape[1:]), fill, x.dtype)
            for _, windows, seen in s.taps() if x.size else ():
                totals[windows] = function(totals[windows], terms[seen])
            x = np.moveaxis(totals, 0, axis)
        return in_layout(x, self.layout)

    def counted(self, s: Slide) -> tuple[int, int]:
        """The indices, from and up to, that count in a mean."""
        if self.count_overhang:
            return -s.before, s.reach
        return (-s.before, s.size + s.after) if self.count_padding else (0, s.size)

    def divisors(self, sizes: Dims) -> Array:
        """How many elements each window's mean is over, as float32 of the output's spatial shape."""
        counts = [s.counts_within(*self.counted(s)) for s in self.slides(sizes)]
        return np.asarray(np.maximum(reduce(np.multiply.outer, counts), 1), np.float32)

    def _divisors_like(self, x: Array) -> Array:
        return in_layout(self.divisors(split_layout(x.shape, self.layout)[1])[None, ..., None], self.layout)

    def evaluate(self, *inputs: Array) -> Array:
        x = inputs[0]
        if self.function == "Max":
            return self._combine(x, np.maximum, -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min)
        terms = x.astype(np.float64) ** (2 if self.function == "L2" else 1)
        mean = self._combine(terms, np.add, 0) / self._divisors_like(x)
        return np.asarray(np.sqrt(mean) if self.function == "L2" else mean)

    def compute(self, arrays: Sequence[Array], inputs: Infos, outputs: Infos) -> list[Array]:
        quantizations = per_tensor(*inputs, *outputs)
        if not quantizations or self.function == "L2":
            return super().compute(arrays, inputs, outputs)
        if self.function == "Max":
            return [requantize(self.evaluate(*arrays), inputs[0], outputs[0])]
        old, new = quantizations
        sums = self._combine(old.centred(arrays[0]), np.add, 0).astype(np.float32)
        factors = np.float32(old.scale) / np.float32(new.scale) / self._divisors_like(arrays[0])
        return [new.store(sums * factors, outputs[0].dtype)]


class Pooling3d(Pooling2d):
    """Pooling2d with a depth axis."""

    spatial_axes = 3
    size: tuple[int, ...] = (2, 2, 2)
    dilation: tuple[int, ...] = (1, 1, 1)
    layout: str = "NDHWC"
