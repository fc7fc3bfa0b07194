"""Convolutions. Tuples of spatial parameters are in the order (depth,) height, width."""

from typing import ClassVar

import numpy as np

from armjit.extents import equal, maximum, ordered
from armjit.layers.contraction import Contraction
from armjit.layers.operation import Infos, require, require_choice, require_within_limit
from armjit.layers.window import (
    Padding,
    Slide,
    channels_last,
    check_window,
    in_layout,
    join_layout,
    pad_pair,
    slide,
    split_layout,
    taps,
)
from armjit.tensors import Array, Dims, Shape

METHODS = ("Default", "Direct", "Winograd")


class Convolution(Contraction, abstract=True):
    """`method` is a request to the backend: one of `METHODS`."""

    spatial_axes: ClassVar[int] = 2
    stride: tuple[int, ...] = (1, 1)
    padding: Padding = "Valid"
    dilation: tuple[int, ...] = (1, 1)
    groups: int = 1
    layout: str = "NHWC"
    method: str = "Default"

    def weight_axes(self) -> tuple[int, ...]:
        """The transposition that brings the weights to [out, *window, in / groups]."""
        return (0, 2, 3, 1) if self.layout == "NCHW" else (0, 1, 2, 3)

    def group_count(self, channels: int) -> int:
        return self.groups

    def channel_axes(self) -> tuple[int, int]:
        return self.weight_axes()[0], self.layout.index("C") - len(self.layout)

    def check(self, inputs: Infos, outputs: Infos) -> None:
        check_window(self.spatial_axes, self.layout, self.padding, stride=self.stride, dilation=self.dilation)
        require_choice("method", self.method, METHODS)
        require(isinstance(self.groups, int) and self.groups > 0, f"groups is {self.groups}, not 1 or more")
        super().check(inputs, outputs)

    def slides(self, sizes: Dims, kernel: Dims) -> list[Slide]:
        raise NotImplementedError

    def output_sizes(self, sizes: Dims, kernel: Dims) -> Dims:
        return tuple(s.count for s in self.slides(sizes, kernel))

    def shape(self, *inputs: Dims) -> Shape:
        batch, sizes, channels = split_layout(inputs[0], self.layout)
        require(len(inputs[1]) == len(self.layout), f"weights of shape {inputs[1]} have the wrong rank")
        filters, *kernel, depth = (inputs[1][axis] for axis in self.weight_axes())
        groups = self.group_count(channels)
        require(
            equal(depth * groups, channels)
            and 0 < groups <= maximum(channels, 1)
            and filters % groups == 0
            and all(kernel),
            f"weights of shape {inputs[1]} do not fit {channels} input channels in {groups} group(s)",
        )
        self.check_bias(inputs, filters)
        return join_layout(batch, self.output_sizes(sizes, tuple(kernel)), filters, self.layout)

    def outline(self, *inputs: Shape) -> Shape:
        unknown = (None,) * len(self.layout)
        x, weights = (unknown if shape is None else shape for shape in inputs[:2])
        batch, sizes, _ = split_layout(x, self.layout)
        require(len(weights) == len(self.layout), f"weights of shape {weights} have the wrong rank")
        filters, *kernel, _ = (weights[axis] for axis in self.weight_axes())
        known = [tuple(n for n in extents if n is not None) for extents in (sizes, kernel)]
        static = all(len(extents) == self.spatial_axes for extents in known)
        return join_layout(batch, self.output_sizes(*known) if static else unknown[2:], filters, self.layout)

    def mix(self, pixels: Array, filters: Array) -> Array:
        """Pixels [..., in] through the filters [out, in / groups] of one position in the window."""
        groups, depth = self.group_count(pixels.shape[-1]), filters.shape[1]
        if depth == 1:
            return np.asarray(np.repeat(pixels, len(filters) // groups, -1) * filters[:, 0])
        parts = zip(np.split(pixels, groups, -1), np.split(filters, groups), strict=True)
        return np.concatenate([np.tensordot(x, w, (-1, 1)) for x, w in parts], -1)

    def contract(self, x: Array, weights: Array) -> Array:
        x, weights = channels_last(x, self.layout), weights.transpose(self.weight_axes())
        slides = self.slides(x.shape[1:-1], weights.shape[1:-1])
        sums = np.zeros((len(x), *(s.count for s in slides), len(weights)), np.result_type(x, weights))
        for tap, windows, seen in taps(slides) if x.size and sums.size else ():
            sums[:, *windows] += self.mix(x[:, *seen], weights[:, *tap])
        return in_layout(sums, self.layout)


class ForwardConvolution(Convolution, abstract=True):
    """With `allow_empty`, an image that is too small for one window gives an empty result, not an error."""

    allow_empty: bool = False

    def slides(self, sizes: Dims, kernel: Dims) -> list[Slide]:
        return slide(sizes, kernel, self.stride, self.dilation, self.padding, allow_empty=self.allow_empty)


class Convolution2d(ForwardConvolution):
    """Weights are [out, height, width, in / groups] in NHWC, [out, in / groups, height, width] in NCHW."""


class DepthwiseConvolution2d(ForwardConvolution):
    """Weights are [1, height, width, in * multiplier]; output channel c reads channel c // multiplier."""

    def weight_axes(self) -> tuple[int, ...]:
        return (3, 1, 2, 0)

    def group_count(self, channels: int) -> int:
        return channels


class Convolution3d(ForwardConvolution):
    """Weights are [depth, height, width, in / groups, out] in both layouts."""

    spatial_axes = 3
    stride: tuple[int, ...] = (1, 1, 1)
    dilation: tuple[int, ...] = (1, 1, 1)
    layout: str = "NDHWC"

    def weight_axes(self) -> tuple[int, ...]:
        return (4, 0, 1, 2, 3)


class TransposeConvolution2d(Convolution):
    """Each pixel spreads over a window; `padding` crops the result. Weights are as for Convolution2d.

    An extent becomes (size - 1) * stride + window - padding + output_padding, or size * stride with
    "Same". `output_size` overrides that, and "Same" then crops the surplus evenly.
    """

    symbolic_parameters = ("output_size",)
    output_padding: tuple[int, ...] = (0, 0)
    output_size: tuple[int, ...] | None = None

    def check(self, inputs: Infos, outputs: Infos) -> None:
        super().check(inputs, outputs)
        for pair in (self.output_padding, self.output_size or self.output_padding):
            fits = len(pair) == self.spatial_axes and all(ordered(0, n) for n in pair)
            require(fits, f"output_padding and output_size take one extent an axis, not {pair}")

    def slides(self, sizes: Dims, kernel: Dims) -> list[Slide]:
        """Those of the convolution that this one transposes: `size` is our output, `count` our input."""
        slides = []
        for axis, (count, k) in enumerate(zip(sizes, kernel, strict=True)):
            stride, dilation = self.stride[axis], self.dilation[axis]
            full = (count - 1) * stride + (k - 1) * dilation + 1 + self.output_padding[axis]
            if self.output_size:
                size = self.output_size[axis]
            elif self.padding in ("Same", "SameLower"):
                size = count * stride
            else:
                size = full - sum(pad_pair(self.padding, axis, 0))
            require(ordered(1, count) and ordered(1, size), f"an extent of {count} would become {size}")
            slides.append(Slide(size, k, stride, dilation, *pad_pair(self.padding, axis, full - size), count))
        require_within_limit("its uncropped image", [maximum(s.reach, s.before + s.size) for s in slides])
        return slides

    def output_sizes(self, sizes: Dims, kernel: Dims) -> Dims:
        return tuple(s.size for s in self.slides(sizes, kernel))

    def contract(self, x: Array, weights: Array) -> Array:
        x, weights = channels_last(x, self.layout), weights.transpose(self.weight_axes())
        slides = self.slides(x.shape[1:-1], weights.shape[1:-1])
        sums = np.zeros((len(x), *(s.size for s in slides), len(weights)), np.result_type(x, weights))
        for tap, pixels, hit in taps(slides) if x.size and sums.size else ():
            sums[:, *hit] += self.mix(x[:, *pixels], weights[:, *tap])
        return in_layout(sums, self.layout)
