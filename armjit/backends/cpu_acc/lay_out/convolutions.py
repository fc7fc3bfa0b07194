"""Convolutions as matrix products. The input is padded by a copy, so the kernel meets no edges."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from armjit.backends.cpu_acc.ir import terms
from armjit.backends.cpu_acc.ir.buffers import constant
from armjit.backends.cpu_acc.ir.dispatches import GemmDispatch, GemmOperands, Rows, WinogradDispatch
from armjit.backends.cpu_acc.ir.geometry import Geometry
from armjit.backends.cpu_acc.ir.groups import Group
from armjit.backends.cpu_acc.ir.terms import Term
from armjit.backends.cpu_acc.ir.views import Space, View
from armjit.backends.cpu_acc.ir.weights import Weights
from armjit.backends.cpu_acc.lay_out import operands
from armjit.backends.cpu_acc.lay_out.builder import Builder
from armjit.backends.cpu_acc.methods import choose_dot, winograd_dot, winograd_size
from armjit.backends.cpu_acc.rounding import ceil_div
from armjit.backends.cpu_acc.staging.dot import DotInstruction
from armjit.extents import is_symbolic, maximum, minimum, ordered
from armjit.layers.convolution import Convolution
from armjit.layers.window import Slide


def _padded_input(
    builder: Builder, group: Group, shape: Geometry, dot: DotInstruction, pairs: Sequence[tuple[int, int]]
) -> View:
    """As batch, row, column and channel."""
    x, everywhere = group.first.inputs[0], [(0, 0)] * 4
    everywhere[shape.order[1]], everywhere[shape.order[2]] = pairs
    slack = dot.group * dot.data.size if shape.depth % dot.group else 0
    encoding = operands.data_encoding(x.info, dot)
    padded = operands.prepared(builder, x, encoding, shape.order, everywhere, slack, group.producer)
    return padded.transposed(shape.order)


def _windows(data: View, shape: Geometry, batch_axes: int) -> Rows:
    """The GEMM's left matrix: one row for each position of the window on the padded `data`.

    The positions span image, row and column. The first `batch_axes` of those become batch axes of the GEMM,
    and the rest its rows. The GEMM's third batch axis is always the convolution's group.
    """
    (down, across), (image, row, pixel, _) = shape.slides, data.strides
    row_step, column_step = row * down.dilation, pixel * across.dilation
    taps, run = tuple(row_step * i for i in range(down.kernel)), across.kernel * shape.depth
    if column_step != shape.depth * data.itemsize:  # else a row of the window is one run
        taps, run = tuple(tap + column_step * i for tap in taps for i in range(across.kernel)), shape.depth
    extents, strides = (
        (shape.batch, down.count, across.count),
        (image, row * down.stride, pixel * across.stride),
    )
    start = data._replace(
        shape=(*(*extents[:batch_axes], 1, 1)[:2], shape.groups, *extents[batch_axes:]),
        strides=(*strides[:2], shape.depth * data.itemsize, *strides[batch_axes:]),
    )
    return Rows(start, taps, run)


def _direct_operands(
    builder: Builder, group: Group, shape: Geometry, one_row: bool, may_narrow: bool
) -> tuple[View, Weights, DotInstruction]:
    weights = Weights.of_convolution(builder.settings.weights, group.first, shape.groups)
    dot = choose_dot(builder.settings, group.first.inputs[0].info, weights, one_row, may_narrow)
    pairs = [(s.before, minimum(s.after, maximum(s.reach - s.before - s.size, 0))) for s in shape.slides]
    return _padded_input(builder, group, shape, dot, pairs), weights, dot


def _known(rows: int) -> int | None:
    return None if is_symbolic(rows) else rows


def by_image(builder: Builder, group: Group) -> GemmOperands:
    """A convolution without groups, with the images as its first batch axis and all pixels as its rows."""
    shape = Geometry.of(group.first)
    data, weights, dot = _direct_operands(builder, group, shape, one_row=False, may_narrow=False)
    return GemmOperands(dot, _windows(data, shape, 1), weights, shape.channels, _known(shape.pixels))


def _result(builder: Builder, group: Group, shape: Geometry, sums: Term, flat: bool) -> tuple[Term, View]:
    """The group's epilogue, and where its result goes.

    The channels must be contiguous there. With `flat`, rows and columns must also merge into one axis.
    """
    term = builder.epilogue(group, operands.rescaled(group.first, sums))
    batch, *pixel, channel = shape.order
    space = Space.grouped(group.result.info.dims, [[batch], pixel, [channel]])
    return term, builder.place(
        group.result,
        shape.order,
        lambda view: view.is_contiguous_along(channel) and (not flat or space.arrange(view)),
    )


def _groups_outside(epilogue: Term) -> Term:
    """Move the group's axis in front of the rows, since the GEMM takes each group as a batch entry.

    The views have the axes [batch, batch, row, group, channel].
    """
    return epilogue.with_views(lambda view: view.transposed((0, 1, 3, 2, 4)))


def lay_out_convolution(builder: Builder, group: Group) -> None:
    shape = Geometry.of(group.first)
    if size := winograd_size(builder.settings, group.first):
        _lay_out_winograd(builder, group, shape, size)
        return
    batch, height, width, _ = (group.result.info.dims[axis] for axis in shape.order)
    tile_rows = _known(shape.pixels)
    if shape.pixels == 1 and not builder.is_one_row(batch, group.first.inputs[1]):
        tile_rows = None
    data, weights, dot = _direct_operands(builder, group, shape, one_row=tile_rows == 1, may_narrow=True)
    term, target = _result(builder, group, shape, terms.anchor(dot.sums), flat=True)
    # As many axes as every tensor of the epilogue allows become the rows; the others are batch axes.
    choices = [(1, 1, batch * height * width), (batch, 1, height * width), (batch, height, width)]
    spaces = [Space(target.shape, shape.order, (*dims, shape.groups, shape.channels)) for dims in choices]
    batch_axes = next((n for n, space in enumerate(spaces) if space.holds([target, *term.views()])), 2)
    epilogue = _groups_outside(builder.storing(term, spaces[batch_axes], target))
    work = GemmOperands(
        dot, _windows(data, shape, batch_axes), weights, shape.channels, tile_rows, shape.pixels == 1
    )
    builder.add(GemmDispatch(operands=work, epilogue=epilogue))


def _lay_out_winograd(builder: Builder, group: Group, shape: Geometry, size: int) -> None:
    """The kernel pads by itself.

    The bias joins in the epilogue, after the sums have been transformed back.
    """
    layer, dot = group.first, winograd_dot(builder.settings, group.first)
    assert isinstance(layer.operation, Convolution)
    x, weights = layer.inputs[0], Weights.of_convolution(builder.settings.weights, layer, 1)
    encoding = operands.data_encoding(x.info, dot)
    data = operands.prepared(builder, x, encoding, shape.order, producer=group.producer).transposed(
        shape.order
    )
    sums, bias = terms.anchor(dot.sums), weights.biases()
    if bias is not None:
        sums += operands.by_channel(bias.astype(terms.dtype_of(dot.sums)), layer.operation.channel_axes()[1])
    term, target = _result(builder, group, shape, sums, flat=False)
    epilogue = builder.storing(term, Space.ordered(target.shape, shape.order), target)
    builder.add(
        WinogradDispatch(
            data=data, weights=weights, dot=dot, slides=shape.slides, size=size, epilogue=epilogue
        )
    )


class _Phase(NamedTuple):
    """Outputs of a transposed convolution that lie a stride apart on one axis, and so share their taps."""

    first_output: int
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
        return replace(slide, kernel=self.kernel, stride=1, dilation=self.dilation, count=self.pixels)


def _phases(slide: Slide) -> list[_Phase]:
    phases, before = [], int(slide.before)
    for start in range(slide.stride if ordered(slide.stride, slide.size) else slide.size):
        reached = {k: start + before - k * slide.dilation for k in reversed(range(slide.kernel))}
        inputs = {k: place // slide.stride for k, place in reached.items() if place % slide.stride == 0}
        first, second, *_ = *inputs.values(), 0, 0
        count = ceil_div(slide.size - start, slide.stride)
        phases.append(_Phase(start, count, tuple(inputs), first, second - first if len(inputs) > 1 else 1))
    return phases


def _padding_for(phases: Sequence[_Phase], inputs: int) -> tuple[int, int]:
    start = min(phase.first_input for phase in phases)
    stop = reduce(maximum, [x.first_input + x.pixels + (x.kernel - 1) * x.dilation for x in phases])
    return max(-start, 0), maximum(stop - inputs, 0)


def _only_zeros(data: View, dot: DotInstruction) -> View:
    """One pixel of zeros, in place of every pixel of `data`."""
    zeros = np.full(data.shape[3] + dot.group, data.encoding.zero, data.encoding.dtype)
    return data._replace(address=constant(zeros), strides=(0, 0, 0, data.itemsize))


def _of_phases(view: View, phases: Sequence[_Phase], slides: Sequence[Slide]) -> View:
    for axis, (phase, slide) in enumerate(zip(phases, slides, strict=True), 1):
        view = view.taken(axis, phase.first_output, phase.pixels, slide.stride)
    return view


def lay_out_transposed(builder: Builder, group: Group) -> None:
    """One ordinary convolution for each pair of phases."""
    layer, shape, cache = group.first, Geometry.of(group.first), builder.settings.weights
    phases = [_phases(slide) for slide in shape.slides]
    pairs = [_padding_for(axis, slide.count) for axis, slide in zip(phases, shape.slides, strict=True)]
    dot = choose_dot(
        builder.settings, layer.inputs[0].info, Weights.of_convolution(cache, layer, shape.groups)
    )
    padded = _padded_input(builder, group, shape, dot, pairs)
    term, target = _result(builder, group, shape, terms.anchor(dot.sums), flat=False)
    batch, height, width, _ = (target.shape[axis] for axis in shape.order)
    space = Space(target.shape, shape.order, (batch, height, width, shape.groups, shape.channels))
    epilogue = builder.storing(term, space, target)
    for down, across in itertools.product(*phases):
        top, left = down.first_input + pairs[0][0], across.first_input + pairs[1][0]
        data = padded.taken(1, top, down.pixels).taken(2, left, across.pixels)
        if not (down.taps and across.taps):  # only the bias reaches these outputs
            data = _only_zeros(data, dot)
        weights = Weights.of_convolution(cache, layer, shape.groups, (down.taps or (0,), across.taps or (0,)))
        window = shape._replace(slides=[down.window(shape.slides[0]), across.window(shape.slides[1])])
        work = GemmOperands(dot, _windows(data, window, 2), weights, shape.channels, _known(across.pixels))
        outputs = epilogue.with_views(partial(_of_phases, phases=(down, across), slides=shape.slides))
        builder.add(GemmDispatch(operands=work, epilogue=_groups_outside(outputs)))
