"""Convolutions as matrix products. The input lies padded in memory, so the kernel meets no edges."""

from collections.abc import Sequence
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
from armjit.backends.cpu_acc.lay_out.placement import Padding
from armjit.backends.cpu_acc.methods import Transforms, choose_dot, winograd_dot, winograd_transforms
from armjit.backends.cpu_acc.settings import Settings
from armjit.backends.cpu_acc.staging.dot import DotInstruction
from armjit.extents import is_symbolic, maximum, minimum
from armjit.graph import Layer, Tensor
from armjit.layers.convolution import Convolution, Convolution2d
from armjit.tensors import inverse


def _slack(shape: Geometry, dot: DotInstruction) -> int:
    """The elements that may be read after a run that is no whole number of steps, even of split ones."""
    return 4 * dot.group if shape.depth % dot.group else 0


def _padding(x: Tensor, shape: Geometry, dot: DotInstruction, pairs: Sequence[tuple[int, int]]) -> Padding:
    everywhere = [(0, 0)] * 4
    everywhere[shape.order[1]], everywhere[shape.order[2]] = pairs
    encoding = operands.data_encoding(x.info, dot)
    return Padding(encoding, shape.order, tuple(everywhere), _slack(shape, dot) * dot.data.size)


def _reached_padding(shape: Geometry) -> list[tuple[int, int]]:
    return [(s.before, minimum(s.after, maximum(s.reach - s.before - s.size, 0))) for s in shape.slides]


def wanted_padding(settings: Settings, layer: Layer) -> Padding | None:
    """How a layer will want its first input, if it is a direct convolution."""
    if type(layer.operation) is not Convolution2d or (shape := Geometry.of(layer)).is_depthwise:
        return None
    if winograd_transforms(settings, layer):
        return None
    weights = Weights.of_convolution(settings.weights, layer, shape.groups)
    dot = choose_dot(settings, layer.inputs[0].info, weights, may_shift=shape.groups == 1)
    return _padding(layer.inputs[0], shape, dot, _reached_padding(shape))


def padded_input(
    builder: Builder, group: Group, shape: Geometry, dot: DotInstruction, pairs: Sequence[tuple[int, int]]
) -> View:
    """As batch, row, column and channel."""
    x = group.first.inputs[0]
    return operands.prepared(builder, x, *_padding(x, shape, dot, pairs), group.producer).transposed(
        shape.order
    )


def windows_on(data: View, shape: Geometry, dot: DotInstruction, batch_axes: int) -> Rows:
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
    return Rows(start, taps, run, _slack(shape, dot))


class _Product(NamedTuple):
    """The operands of a direct convolution, and its sums as a term."""

    data: View
    weights: Weights
    dot: DotInstruction
    sums: Term


def _direct_product(
    builder: Builder, group: Group, shape: Geometry, one_row: bool, may_narrow: bool
) -> _Product:
    weights = Weights.of_convolution(builder.settings.weights, group.first, shape.groups)
    dot = choose_dot(
        builder.settings, group.first.inputs[0].info, weights, one_row, may_narrow, shape.groups == 1
    )
    data, sums = padded_input(builder, group, shape, dot, _reached_padding(shape)), terms.anchor(dot.sums)
    pixels = shape.batch, *(s.count for s in shape.slides), 1
    if correction := operands.shift_correction(
        builder, weights, dot, windows_on(data, shape, dot, 0), pixels
    ):
        sums += terms.stored(correction.transposed(inverse(shape.order)))
    return _Product(data, operands.shifted(weights, dot), dot, sums)


def if_known(rows: int) -> int | None:
    return None if is_symbolic(rows) else rows


def by_image(builder: Builder, group: Group) -> tuple[GemmOperands, Term]:
    """A convolution without groups, with the images as its first batch axis and all pixels as its rows.

    It gives the group's result too.
    """
    shape = Geometry.of(group.first)
    data, weights, dot, sums = _direct_product(builder, group, shape, one_row=False, may_narrow=False)
    work = GemmOperands(dot, windows_on(data, shape, dot, 1), weights, shape.channels, if_known(shape.pixels))
    return work, builder.epilogue(group, operands.rescaled(group.first, sums))


def by_strip(builder: Builder, group: Group) -> tuple[View, GemmOperands, Term]:
    """A pointwise convolution whose input the same kernel makes: that input, the operands and the epilogue.

    The kernel supplies the input's address.
    """
    layer, shape = group.first, Geometry.of(group.first)
    weights, (down, across) = Weights.of_convolution(builder.settings.weights, layer, 1), shape.slides
    dot = choose_dot(builder.settings, layer.inputs[0].info, weights)
    nowhere, encoding = (
        constant(np.zeros(0, np.uint8)).buffer,
        operands.data_encoding(layer.inputs[0].info, dot),
    )
    image = View.dense(nowhere, encoding, (1, down.count, across.count, shape.depth))
    start = image._replace(shape=(1, 1, 1, shape.pixels), strides=(0, 0, 0, image.strides[2]))
    work = GemmOperands(dot, Rows(start, (0,), shape.depth), weights, shape.channels, if_known(across.count))
    term, target = placed_result(builder, group, shape, terms.anchor(dot.sums))
    space = Space(target.shape, shape.order, (shape.batch, down.count, 1, across.count, shape.channels))
    return image.broadcast((shape.batch, *image.shape[1:])), work, builder.storing(term, space, target)


def placed_result(builder: Builder, group: Group, shape: Geometry, sums: Term) -> tuple[Term, View]:
    """The group's epilogue, and where its result goes. The channels are contiguous there."""
    term = builder.epilogue(group, operands.rescaled(group.first, sums))
    return term, builder.place(
        group.result, shape.order, lambda view: view.is_contiguous_along(shape.order[3])
    )


def groups_outside(epilogue: Term) -> Term:
    """Move the group's axis in front of the rows, since the GEMM takes each group as a batch entry.

    The views have the axes [batch, batch, *rows, group, channel].
    """
    *rows, group, channel = range(2, len(epilogue.payload.shape))
    return epilogue.with_views(lambda view: view.transposed((0, 1, group, *rows, channel)))


def lay_out_convolution(builder: Builder, group: Group) -> None:
    shape = Geometry.of(group.first)
    if transforms := winograd_transforms(builder.settings, group.first):
        _lay_out_winograd(builder, group, shape, transforms)
        return
    batch, height, width, _ = (group.result.info.dims[axis] for axis in shape.order)
    tile_rows = if_known(shape.pixels)
    if shape.pixels == 1 and not builder.is_one_row(batch, group.first.inputs[1]):
        tile_rows = None
    data, weights, dot, sums = _direct_product(builder, group, shape, one_row=tile_rows == 1, may_narrow=True)
    term, target = placed_result(builder, group, shape, sums)
    # The rows are as few axes as every tensor of the epilogue allows, and span the images if they can.
    choices = [(1, 1, batch * height * width), (batch, 1, height * width), (batch, 1, height, width)]
    spaces = [Space(target.shape, shape.order, (*dims, shape.groups, shape.channels)) for dims in choices]
    space = next((space for space in spaces if space.holds([target, *term.views()])), spaces[-1])
    epilogue, batch_axes = groups_outside(builder.storing(term, space, target)), int(space is not spaces[0])
    work = GemmOperands(
        dot, windows_on(data, shape, dot, batch_axes), weights, shape.channels, tile_rows, shape.pixels == 1
    )
    builder.add(GemmDispatch(operands=work, epilogue=epilogue))


def _lay_out_winograd(builder: Builder, group: Group, shape: Geometry, transforms: Transforms) -> None:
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
    term, target = placed_result(builder, group, shape, sums)
    epilogue = builder.storing(term, Space.ordered(target.shape, shape.order), target)
    builder.add(
        WinogradDispatch(
            data=data, weights=weights, dot=dot, slides=shape.slides, transforms=transforms, epilogue=epilogue
        )
    )
