"""The geometry of a window that slides over an image."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, TypeAlias, TypeVar

import numpy as np

from armjit.extents import maximum, minimum, ordered
from armjit.layers.operation import require, require_choice, require_within_limit
from armjit.tensors import Array, Dims

T = TypeVar("T")
Padding: TypeAlias = str | tuple[tuple[int, int], ...]
"""(before, after) for each spatial axis, or "Valid", "Same" (the odd one after) or "SameLower"."""

LAYOUTS = {2: ("NHWC", "NCHW"), 3: ("NDHWC", "NCDHW")}


@dataclass(frozen=True, slots=True)
class Slide:
    """How a window moves along one axis."""

    size: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int
    count: int

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def reach(self) -> int:
        """The padded extent that the windows touch."""
        return (self.count - 1) * self.stride + self.span if self.count else 0

    def counts_within(self, low: int, high: int) -> Array:
        """For each window, how many of its positions lie from index `low` up to `high`."""
        starts = np.arange(self.count) * self.stride - self.before
        first, end = (np.clip(-((starts - edge) // self.dilation), 0, self.kernel) for edge in (low, high))
        return np.asarray(end - first)

    def taps(self) -> Iterator[tuple[int, slice, slice]]:
        """Each position in the window, the windows that see the image there, and the elements they see."""
        for tap in range(self.kernel):
            offset = tap * self.dilation - self.before
            first, end = (
                max(-(offset // self.stride), 0),
                min(-((offset - self.size) // self.stride), self.count),
            )
            if first < end:
                seen = slice(offset + first * self.stride, offset + (end - 1) * self.stride + 1, self.stride)
                yield tap, slice(first, end), seen


def check_window(axes: int, layout: str, padding: Padding, **steps: Sequence[int]) -> None:
    require_choice("layout", layout, LAYOUTS[axes])
    for name, values in steps.items():
        positive = len(values) == axes and all(isinstance(n, int) and 0 < n < 2**31 for n in values)
        require(positive, f"{name} must be {axes} positive integers, not {values}")
    if isinstance(padding, str):
        require_choice("padding", padding, ("Valid", "Same", "SameLower"))
    else:
        pairs = len(padding) == axes and all(len(pair) == 2 for pair in padding)
        fits = pairs and all(isinstance(n, int) and 0 <= n < 2**31 for pair in padding for n in pair)
        require(fits, f"padding must be {axes} pairs (before, after), none negative, not {padding}")


def pad_pair(padding: Padding, axis: int, total: int) -> tuple[int, int]:
    """The padding of one axis, where "Same" would need `total`."""
    if not isinstance(padding, str):
        return padding[axis]
    total = 0 if padding == "Valid" else maximum(total, 0)
    before = total - total // 2 if padding == "SameLower" else total // 2
    return before, total - before


def slide(
    sizes: Dims,
    kernel: Dims,
    stride: Dims,
    dilation: Dims,
    padding: Padding,
    ceiling: bool = False,
    overhang: bool = False,
    allow_empty: bool = False,
) -> list[Slide]:
    """The flags are as for Pooling2d."""
    slides = []
    for axis, (size, k, s, d) in enumerate(zip(sizes, kernel, stride, dilation, strict=True)):
        span = (k - 1) * d + 1
        before, after = pad_pair(padding, axis, (-(-size // s) - 1) * s + span - size)
        room = size + before + after - span
        count = (-(-room // s) if ceiling else room // s) + 1
        if padding in ("Same", "SameLower") and not ceiling:
            count = -(-size // s)  # the same number, in the form in which later layers will meet it
        if overhang and not ordered(0, room):
            count = maximum(count, -(-room // s) + 1)
        if ceiling:  # the last window must start inside the image
            count -= minimum(maximum(count + (size + before) // -s, 0), 1)
        fits = ordered(1, count) or size == 0 or allow_empty or (overhang and count == 0)
        require(k > 0 and fits, f"a window of {span} does not fit an extent of {size}")
        slides.append(Slide(size, k, s, d, before, after, count if ordered(1, count) else 0))
    require_within_limit("its padded image", [s.before + s.size + s.after for s in slides])
    return slides


def split_layout(shape: Sequence[T], layout: str) -> tuple[T, tuple[T, ...], T]:
    """The batch, the spatial extents and the channels."""
    require(len(shape) == len(layout), f"{layout} needs {len(layout)} axes, not shape {tuple(shape)}")
    if layout[1] == "C":
        return shape[0], tuple(shape[2:]), shape[1]
    return shape[0], tuple(shape[1:-1]), shape[-1]


def join_layout(batch: T, spatial: Sequence[T], channels: T, layout: str) -> tuple[T, ...]:
    return (batch, channels, *spatial) if layout[1] == "C" else (batch, *spatial, channels)


def channels_last(x: Array, layout: str) -> Array:
    return np.moveaxis(x, layout.index("C"), -1)


def in_layout(x: Array, layout: str) -> Array:
    return np.moveaxis(x, -1, layout.index("C"))


def taps(slides: Sequence[Slide]) -> Iterator[tuple[tuple[Any, ...], ...]]:
    """`Slide.taps` over all axes at once, as three NumPy indices. The padding is never built."""
    return (tuple(zip(*axes, strict=True)) for axes in product(*(s.taps() for s in slides)))
