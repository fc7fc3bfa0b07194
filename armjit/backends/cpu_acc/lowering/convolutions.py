"""Convolutions as contractions. The input is padded by a copy, so the kernel meets no edges."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from armjit.backends.cpu_acc.kernels.product import Product
from armjit.backends.cpu_acc.lowering import operands, terms
from armjit.backends.cpu_acc.lowering.context import Context
from armjit.backends.cpu_acc.lowering.fusion import Group
from armjit.backends.cpu_acc.lowering.operands import Weights
from armjit.backends.cpu_acc.lowering.plan import Bound
from armjit.backends.cpu_acc.lowering.products import add_contraction, bind_packed, offsets_of
from armjit.backends.cpu_acc.lowering.terms import Term
from armjit.backends.cpu_acc.lowering.views import Space, View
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
        return Geometry(
            order, batch, operation.slides((height, width), tuple(kernel)), groups, depth, filters // groups
        )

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


class Multiplication(NamedTuple):
    """A product with all of its arguments but the rows' offsets."""

    product: Product
    arguments: Bound
    taps: Sequence[int]
    run: int
    group_bytes: int


def multiplication(
    context: Context,
    data: View,
    weights: Weights,
    multiplier: Multiplier,
    shape: Geometry,
    kernel: Dims,
    dilation: Dims,
    rows: int | None,
) -> Multiplication:
    row_step, column_step = data.strides[1] * dilation[0], data.strides[2] * dilation[1]
    if column_step == shape.depth * data.itemsize:  # a row of the window is one run
        taps, run = offsets_of(kernel[:1], (row_step,)).tolist(), kernel[1] * shape.depth
    else:
        taps, run = offsets_of(kernel, (row_step, column_step)).tolist(), shape.depth
    product = operands.product_for(
        context.plan.isa, multiplier, rows, shape.channels, run, len(taps), biased=True
    )
    packed = operands.pack(context, weights, product, len(taps), data.encoding.zero)
    arguments = bind_packed(context.plan, product, packed) | {
        "data": data.address,
        "group_channels": packed.bias.shape[1],
    }
    return Multiplication(product, arguments, taps, run, packed.panels[0].nbytes)


def ordinary(
    context: Context, layer: Layer, shape: Geometry, rows: int | None
) -> tuple[Multiplication, Dims]:
    """The product of a convolution, and its data's steps between images, rows, columns and groups."""
    weights, (down, across) = weights_of(layer, shape.groups), shape.slides
    multiplier = operands.choose_multiplier(context, layer.inputs[0].info, weights, one_row=rows == 1)
    pairs = [(s.before, max(s.reach - s.before - s.size, 0)) for s in shape.slides]
    data = padded_input(context, layer, shape, multiplier, pairs)
    steps = (
        data.strides[0],
        data.strides[1] * down.stride,
        data.strides[2] * across.stride,
        shape.depth * data.itemsize,
    )
    kernel, dilation = (down.kernel, across.kernel), (down.dilation, across.dilation)
    return multiplication(context, data, weights, multiplier, shape, kernel, dilation, rows), steps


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
    work, steps = ordinary(
        context, group.first, shape, shape.pixels if shape.pixels > 1 or batch == 1 else None
    )
    term, target = _result(context, group, shape, work.product.multiplier, flat=True)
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
    arguments = work.arguments | operands.bind_product(
        context, work.product, offsets_of(inner, steps[:3]), work.taps, work.run
    )
    strides = (*steps[:2], steps[3]), (0, 0, work.group_bytes)
    depth = len(work.taps) * work.run
    add_contraction(
        context.plan, work.product, arguments, depth, *strides, term, space, target, _groups_outside
    )


def _groups_outside(view: View) -> View:
    return view.transposed((0, 1, 3, 2, 4))


class _Phase(NamedTuple):
    """Outputs of a transposed convolution that lie a stride apart on one axis, and so share their taps."""

    outputs: slice
    pixels: int
    taps: tuple[int, ...]
    """In the order of the inputs that they meet."""
    first_input: int
    dilation: int


def _phases(slide: Slide) -> list[_Phase]:
    phases = []
    for start in range(min(slide.stride, slide.size)):
        reached = {k: start + slide.before - k * slide.dilation for k in reversed(range(slide.kernel))}
        inputs = {k: place // slide.stride for k, place in reached.items() if place % slide.stride == 0}
        first, second, *_ = *inputs.values(), 0, 0
        count = len(range(start, slide.size, slide.stride))
        phases.append(
            _Phase(
                slice(start, None, slide.stride),
                count,
                tuple(inputs),
                first,
                second - first if len(inputs) > 1 else 1,
            )
        )
    return phases


def lower_transposed(context: Context, group: Group, shape: Geometry) -> None:
    """One ordinary convolution for each pair of phases."""
    layer, plan = group.first, context.plan
    phases = [_phases(slide) for slide in shape.slides]
    pairs = [
        (
            max(0, *(-p.first_input for p in axis)),
            max(
                0,
                *(
                    p.first_input + p.pixels + (max(len(p.taps), 1) - 1) * p.dilation - slide.count
                    for p in axis
                ),
            ),
        )
        for axis, slide in zip(phases, shape.slides, strict=True)
    ]
    multiplier = operands.choose_multiplier(context, layer.inputs[0].info, weights_of(layer, shape.groups))
    padded = padded_input(context, layer, shape, multiplier, pairs)
    term, target = _result(context, group, shape, multiplier, flat=False)
    height, width = (slide.size for slide in shape.slides)
    space = Space(target.shape, shape.order, (shape.batch, height, width, shape.groups, shape.channels))
    for down in phases[0]:
        for across in phases[1]:
            weights = weights_of(layer, shape.groups, down.taps or (0,), across.taps or (0,))
            data = padded.indexed(
                (
                    slice(None),
                    slice(down.first_input + pairs[0][0], None),
                    slice(across.first_input + pairs[1][0], None),
                )
            )
            if not (down.taps and across.taps):  # only the bias reaches these outputs
                zeros = np.full(data.shape[3] + multiplier.group, data.encoding.zero, data.encoding.dtype)
                data = data._replace(address=plan.constant(zeros), strides=(0, 0, 0, data.itemsize))
            kernel, dilation = (len(down.taps) or 1, len(across.taps) or 1), (down.dilation, across.dilation)
            work = multiplication(context, data, weights, multiplier, shape, kernel, dilation, across.pixels)
            offsets = offsets_of((across.pixels,), data.strides[2:3])
            arguments = work.arguments | operands.bind_product(
                context, work.product, offsets, work.taps, work.run
            )
            strides = (*data.strides[:2], shape.depth * data.itemsize), (0, 0, work.group_bytes)

            def select(
                view: View, index: tuple[slice, ...] = (slice(None), down.outputs, across.outputs)
            ) -> View:
                return _groups_outside(view.indexed(index))

            add_contraction(
                plan,
                work.product,
                arguments,
                len(work.taps) * work.run,
                *strides,
                term,
                space,
                target,
                select,
            )
