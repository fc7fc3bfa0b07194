"""Convolutions as contractions. The input is padded by a copy, so the kernel meets no edges."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from armjit.backends.cpu_acc.kernels.product import Product
from armjit.backends.cpu_acc.lowering import operands, terms
from armjit.backends.cpu_acc.lowering.context import Context
from armjit.backends.cpu_acc.lowering.contractions import (
    Multiplication,
    add_contraction,
    bind_packed,
    bind_rows,
    offsets_of,
)
from armjit.backends.cpu_acc.lowering.fusion import Group
from armjit.backends.cpu_acc.lowering.plan import Bound, Plan
from armjit.backends.cpu_acc.lowering.terms import Term
from armjit.backends.cpu_acc.lowering.tiles import product_for
from armjit.backends.cpu_acc.lowering.views import Space, View
from armjit.backends.cpu_acc.lowering.weights import Weights, pack
from armjit.backends.cpu_acc.staging.multipliers import Multiplier
from armjit.graph import Layer
from armjit.layers.convolution import Convolution
from armjit.layers.window import Slide
from armjit.tensors import Array, Dims


def image_order(layout: str) -> Dims:
    """The axes of an image in this layout, as batch, row, column and channel."""
    return (0, 2, 3, 1) if layout == "NCHW" else (0, 1, 2, 3)


class Geometry(NamedTuple):
    order: Dims
    batch: int
    slides: Sequence[Slide]
    groups: int
    depth: int
    """Input channels in a group."""
    channels: int
    """Output channels in a group."""

    @staticmethod
    def of(layer: Layer) -> "Geometry":
        operation = layer.operation
        assert isinstance(operation, Convolution)
        order, (x, weights, *_) = image_order(operation.layout), layer.inputs
        batch, height, width, inputs = (x.info.dims[axis] for axis in order)
        filters, *kernel, depth = (weights.info.dims[axis] for axis in operation.weight_axes())
        groups = operation.group_count(inputs)
        slides = operation.slides((height, width), tuple(kernel))
        return Geometry(order, batch, slides, groups, depth, filters // groups)

    @property
    def is_depthwise(self) -> bool:
        return self.depth == 1 and self.groups > 1

    @property
    def pixels(self) -> int:
        return self.slides[0].count * self.slides[1].count

    @property
    def taps(self) -> int:
        return self.slides[0].kernel * self.slides[1].kernel


def weights_of(
    layer: Layer, groups: int, rows: Sequence[int] | None = None, columns: Sequence[int] | None = None
) -> Weights:
    """As [group, channel, row, column, depth], of all taps or of some."""
    assert isinstance(layer.operation, Convolution)
    axes = layer.operation.weight_axes()

    def arrange(values: Array) -> Array:
        values = values.transpose(axes)
        values = values if rows is None else values[:, list(rows)][:, :, list(columns or ())]
        return values.reshape(groups, -1, *values.shape[1:])

    return Weights.of(layer, arrange, (axes, groups, rows, columns))


def padded_input(
    context: Context, layer: Layer, shape: Geometry, multiplier: Multiplier, pairs: Sequence[tuple[int, int]]
) -> View:
    """As batch, row, column and channel."""
    x, everywhere = layer.inputs[0], [(0, 0)] * 4
    everywhere[shape.order[1]], everywhere[shape.order[2]] = pairs
    slack = multiplier.group * multiplier.data.size if shape.depth % multiplier.group else 0
    encoding = operands.data_encoding(x.info, multiplier)
    return operands.prepared(context, x, encoding, shape.order, everywhere, slack).transposed(shape.order)


class Filter(NamedTuple):
    """Packed weights over padded data: all of a product but where its rows start."""

    product: Product
    data: View
    arguments: Bound
    taps: Sequence[int]
    run: int
    group_bytes: int

    def over(self, plan: Plan, offsets: Array, data_strides: Dims = (0, 0, 0)) -> Multiplication:
        """For windows at these offsets. The last batch axis is the group."""
        arguments = self.arguments | bind_rows(plan, self.product, offsets, self.taps, self.run)
        depth, weight_strides = len(self.taps) * self.run, (0, 0, self.group_bytes)
        return Multiplication(self.product, self.data.address, arguments, depth, data_strides, weight_strides)


def _filter(
    context: Context, data: View, weights: Weights, multiplier: Multiplier, shape: Geometry, rows: int | None
) -> Filter:
    down, across = shape.slides
    row_step, column_step = data.strides[1] * down.dilation, data.strides[2] * across.dilation
    if column_step == shape.depth * data.itemsize:  # a row of the window is one run
        taps, run = offsets_of((down.kernel,), (row_step,)), across.kernel * shape.depth
    else:
        taps, run = offsets_of((down.kernel, across.kernel), (row_step, column_step)), shape.depth
    product = product_for(context.plan.isa, multiplier, rows, shape.channels, run, len(taps), biased=True)
    packed = pack(context, weights, product, len(taps), data.encoding.zero)
    arguments = bind_packed(context.plan, product, packed) | {"group_channels": packed.bias.shape[1]}
    return Filter(product, data, arguments, taps.tolist(), run, packed.panels[0].nbytes)


def ordinary(context: Context, layer: Layer, shape: Geometry, rows: int | None) -> tuple[Filter, Dims]:
    """A convolution's filter, and its data's steps between images, rows, columns and groups."""
    weights, (down, across) = weights_of(layer, shape.groups), shape.slides
    multiplier = operands.choose_multiplier(context, layer.inputs[0].info, weights, one_row=rows == 1)
    pairs = [(s.before, max(s.reach - s.before - s.size, 0)) for s in shape.slides]
    data = padded_input(context, layer, shape, multiplier, pairs)
    image, row, pixel, _ = data.strides
    steps = image, row * down.stride, pixel * across.stride, shape.depth * data.itemsize
    return _filter(context, data, weights, multiplier, shape, rows), steps


def _result(
    context: Context, group: Group, shape: Geometry, multiplier: Multiplier, flat: bool
) -> tuple[Term, View]:
    term = context.tail(group, operands.rescaled(context, group.first, terms.head(multiplier.sums)))
    batch, *pixel, channel = shape.order
    space = Space.grouped(group.result.info.dims, [[batch], pixel, [channel]])
    return term, context.place(
        group.result,
        shape.order,
        lambda view: view.is_contiguous_along(channel) and (not flat or space.arrange(view)),
    )


def lower_direct(context: Context, group: Group, shape: Geometry) -> None:
    batch, height, width = shape.batch, shape.slides[0].count, shape.slides[1].count
    known_rows = shape.pixels if shape.pixels > 1 or batch == 1 else None
    weights, steps = ordinary(context, group.first, shape, known_rows)
    term, target = _result(context, group, shape, weights.product.multiplier, flat=True)
    # As many axes as every tensor of the tail allows become the rows; the others are batch axes.
    for outer, inner in (
        ((1, 1), (batch, height, width)),
        ((batch, 1), (1, height, width)),
        ((batch, height), (1, 1, width)),
    ):
        rows = inner[0] * inner[1] * inner[2]
        space = Space(target.shape, shape.order, (*outer, rows, shape.groups, shape.channels))
        if space.holds([target, *term.views()]):
            break
    work = weights.over(context.plan, offsets_of(inner, steps[:3]), (*steps[:2], steps[3]))
    add_contraction(context.plan, work, term, space, target, _groups_outside)


def _groups_outside(view: View, index: tuple[slice, ...] = ()) -> View:
    """From [batch, batch, row, group, channel] to the order of a contraction's tail."""
    return (view.indexed(index) if index else view).transposed((0, 1, 3, 2, 4))


class _Phase(NamedTuple):
    """Outputs of a transposed convolution that lie a stride apart on one axis, and so share their taps."""

    outputs: slice
    pixels: int
    taps: tuple[int, ...]
    """In the order of the inputs that they meet."""
    first_input: int
    dilation: int

    @property
    def kernel(self) -> int:
        """A phase without taps gets one, which meets zeros."""
        return len(self.taps) or 1

    def window(self, slide: Slide) -> Slide:
        return replace(slide, kernel=self.kernel, dilation=self.dilation)


def _phases(slide: Slide) -> list[_Phase]:
    phases = []
    for start in range(min(slide.stride, slide.size)):
        reached = {k: start + slide.before - k * slide.dilation for k in reversed(range(slide.kernel))}
        inputs = {k: place // slide.stride for k, place in reached.items() if place % slide.stride == 0}
        first, second, *_ = *inputs.values(), 0, 0
        outputs, count = slice(start, None, slide.stride), len(range(start, slide.size, slide.stride))
        phases.append(_Phase(outputs, count, tuple(inputs), first, second - first if len(inputs) > 1 else 1))
    return phases


def _padding_for(phases: Sequence[_Phase], inputs: int) -> tuple[int, int]:
    start = min(phase.first_input for phase in phases)
    stop = max(phase.first_input + phase.pixels + (phase.kernel - 1) * phase.dilation for phase in phases)
    return max(-start, 0), max(stop - inputs, 0)


def _only_zeros(plan: Plan, data: View, multiplier: Multiplier) -> View:
    """One pixel of zeros, in place of every pixel of `data`."""
    zeros = np.full(data.shape[3] + multiplier.group, data.encoding.zero, data.encoding.dtype)
    return data._replace(address=plan.constant(zeros), strides=(0, 0, 0, data.itemsize))


def lower_transposed(context: Context, group: Group, shape: Geometry) -> None:
    """One ordinary convolution for each pair of phases."""
    layer, plan = group.first, context.plan
    phases = [_phases(slide) for slide in shape.slides]
    pairs = [_padding_for(axis, slide.count) for axis, slide in zip(phases, shape.slides, strict=True)]
    multiplier = operands.choose_multiplier(context, layer.inputs[0].info, weights_of(layer, shape.groups))
    padded = padded_input(context, layer, shape, multiplier, pairs)
    term, target = _result(context, group, shape, multiplier, flat=False)
    height, width = (slide.size for slide in shape.slides)
    space = Space(target.shape, shape.order, (shape.batch, height, width, shape.groups, shape.channels))
    for down, across in itertools.product(*phases):
        top, left = down.first_input + pairs[0][0], across.first_input + pairs[1][0]
        data = padded.indexed((slice(None), slice(top, None), slice(left, None)))
        if not (down.taps and across.taps):  # only the bias reaches these outputs
            data = _only_zeros(plan, data, multiplier)
        weights = weights_of(layer, shape.groups, down.taps or (0,), across.taps or (0,))
        window = shape._replace(slides=[down.window(shape.slides[0]), across.window(shape.slides[1])])
        offsets = offsets_of((across.pixels,), data.strides[2:3])
        strides = (*data.strides[:2], shape.depth * data.itemsize)
        work = _filter(context, data, weights, multiplier, window, across.pixels).over(plan, offsets, strides)
        select = partial(_groups_outside, index=(slice(None), down.outputs, across.outputs))
        add_contraction(plan, work, term, space, target, select)
