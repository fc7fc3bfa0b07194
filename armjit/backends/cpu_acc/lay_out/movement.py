"""Layers that move elements. Most become views; the rest copy, gather or resample."""

import math
from functools import partial

import numpy as np

from armjit.backends.cpu_acc.ir import terms
from armjit.backends.cpu_acc.ir.buffers import Address, constant, words_of
from armjit.backends.cpu_acc.ir.dispatches import GatherDispatch, PlainDispatch, ResizeDispatch
from armjit.backends.cpu_acc.ir.groups import Group
from armjit.backends.cpu_acc.ir.operations import ResampleTaps
from armjit.backends.cpu_acc.ir.terms import Term
from armjit.backends.cpu_acc.ir.views import Encoding, Space, View, order_for_reshape, padded_groups
from armjit.backends.cpu_acc.kernels.arguments import Scalar
from armjit.backends.cpu_acc.lay_out.builder import Builder
from armjit.backends.cpu_acc.lay_out.placement import same_elements
from armjit.backends.cpu_acc.lay_out.tying import packed_table
from armjit.backends.cpu_acc.loops import tables as loops
from armjit.backends.cpu_acc.staging.values import F32, F64, I64
from armjit.extents import is_symbolic, maximum, typical
from armjit.graph import Tensor
from armjit.layers.gathering import Gather, GatherNd
from armjit.layers.operation import from_real
from armjit.layers.resampling import Resample
from armjit.layers.reshaping import Reordering, Reshaping, Shape
from armjit.layers.resize import ARITHMETICS, COORDINATES, ROUNDINGS, Resize
from armjit.layers.slicing import Pad, Slicing, Splitter
from armjit.layers.symbolic import ExtentValues
from armjit.tensors import Dims, TensorInfo


def _become(builder: Builder, source: Tensor, view: View, result: Tensor, share: bool = True) -> None:
    """Make `result` the elements that `view` picks from `source`."""
    view = view._replace(shape=result.info.dims)  # they are equal, but may be written differently
    if share and same_elements(source.info, result.info):
        builder.views[result] = view
    elif view.size:
        builder.copy(view, builder.place(result, view.order), source.info, result.info)


def lay_out_view(builder: Builder, group: Group) -> None:
    layer = group.first
    operation, x = layer.operation, layer.inputs[0]
    view, shape = builder.view(x), layer.outputs[0].info.dims
    if isinstance(operation, Slicing):
        share = layer.sub_tensors or not isinstance(operation, Splitter)
        for index, result in zip(operation.indices(view.shape), layer.outputs, strict=True):
            _become(builder, x, view.indexed(index), result, share)
        return
    if isinstance(operation, Reordering):
        view = view.transposed(operation.order(len(shape)))
    elif isinstance(operation, Reshaping):
        if view.reshaped(shape) is None:
            view = builder.copied(view, order_for_reshape(view, shape))
        view = view.regrouped(shape)
    _become(builder, x, view.broadcast(shape), layer.outputs[0])


def lay_out_shape(builder: Builder, group: Group) -> None:
    operation, (x,), (y,) = group.first.operation, group.first.inputs, group.first.outputs
    assert isinstance(operation, Shape)
    builder.views[y] = View.of_constant(operation.describe(x.info.dims).astype(y.info.dtype))


def lay_out_extent_values(builder: Builder, group: Group) -> None:
    """They lie in the table. A narrower type is the low part of each word."""
    operation, info = group.first.operation, group.result.info
    assert isinstance(operation, ExtentValues)
    words = View.of_words(operation.values, info.dims)
    builder.views[group.result] = words._replace(encoding=terms.natural_encoding(info))


def lay_out_output(builder: Builder, group: Group) -> None:
    """Most results have been computed in the caller's array already."""
    (tensor,) = group.first.inputs
    if tensor.info.size and (target := builder.destinations.outputs.get(group.first)):
        builder.copy(builder.view(tensor), target, tensor.info, tensor.info)


def lay_out_concat(builder: Builder, group: Group) -> None:
    layer = group.first
    result = layer.outputs[0]
    largest = max(
        layer.inputs,
        key=lambda tensor: (bool(tensor.info.size), tensor.value is None, typical(tensor.info.size)),
    )
    whole = builder.views[result] = builder.destinations.whole(result, builder.view(largest).order)
    for tensor, part in zip(layer.inputs, builder.destinations.parts(layer, whole), strict=True):
        if part.size:
            builder.copy(builder.view(tensor), part, tensor.info, result.info)


def lay_out_pad(builder: Builder, group: Group) -> None:
    layer = group.first
    operation = layer.operation
    assert isinstance(operation, Pad)
    (x,), (result,) = layer.inputs, layer.outputs
    view = builder.view(x)
    pairs = operation.fitted_pairs(view.shape)
    added = [(maximum(before, 0), maximum(after, 0)) for before, after in pairs]
    whole = builder.views[result] = builder.destinations.whole(result, view.order)
    with np.errstate(all="ignore"):
        value = from_real(operation.value, result.info)
    if shift := whole.encoding.zero - terms.natural_encoding(result.info).zero:
        value = value.astype(np.int64) + shift
    for border in whole.borders(added):
        builder.fill(border, np.asarray(value))
    cropped = view.interior([(maximum(-before, 0), maximum(-after, 0)) for before, after in pairs])
    builder.copy(cropped, whole.interior(added), x.info, result.info)


def _order_for_picking(data: View, shared: int, axis: int, picks: int, lanes: int) -> Dims | None:
    """One with another axis innermost, if a gather would otherwise pick much of `data` element by element."""
    others = [i for i in data.order if i >= shared and i != axis]
    longest = max(others, key=lambda i: typical(data.shape[i]), default=axis)
    picks_singly = data.shape[axis] != 1 and data.is_contiguous_along(axis) and longest != axis
    if (
        picks_singly
        and typical(data.shape[longest]) >= lanes
        and typical(data.shape[axis]) <= typical(4 * picks)
    ):
        return (*(i for i in data.order if i != longest), longest)
    return None


def _around(data: View, shared: range, indexed: range) -> tuple[list[int], list[int]]:
    """The other axes of a gather's data: those outside the indexed ones, and those that each index copies.

    That goes by memory, so an image whose channels lie innermost is gathered pixel by pixel.
    """
    others = [axis for axis in range(len(data.shape)) if axis not in shared and axis not in indexed]
    order = [axis for axis in data.order if data.shape[axis] != 1]
    if len(data.shape) > 2 and len(indexed) == 1 and indexed[0] in order[:-1] and all(data.strides):
        inner = [axis for axis in order[order.index(indexed[0]) :] if axis in others]
        return [axis for axis in data.order if axis in others and axis not in inner], inner
    return [axis for axis in others if axis < indexed.start], [
        axis for axis in others if axis >= indexed.stop
    ]


def lay_out_gather(builder: Builder, group: Group) -> None:
    layer = group.first
    operation = layer.operation
    assert isinstance(operation, Gather | GatherNd)
    (x, selector), y, shared = layer.inputs, layer.outputs[0].info, operation.batch_dims
    data, indices = builder.view(x), builder.view(selector)
    axis = operation.axis % len(data.shape) if isinstance(operation, Gather) else shared
    depth = 1 if isinstance(operation, Gather) else int(indices.shape[-1])
    if depth == 1 and (order := _order_for_picking(data, shared, axis, indices.size, builder.isa.lanes)):
        data = builder.once((x, order), partial(builder.copied, data, order))
    before, after = _around(data, range(shared), range(axis, axis + depth))
    batch, outer, columns = (
        math.prod([data.shape[i] for i in axes]) for axes in (range(shared), before, after)
    )
    positions = math.prod(indices.shape[shared : None if isinstance(operation, Gather) else -1])
    extents = data.shape[axis : axis + depth]

    def space(shape: Dims, *middle: int) -> Space:
        """Of the data or the result, whose axes from `axis` on differ in number."""
        added = len(shape) - len(data.shape)
        first, last = ([i + added * (i >= axis + depth) for i in axes] for axes in (before, after))
        order = (*range(shared), *first, *range(axis, axis + depth + added), *last)
        return Space(shape, order, (batch, outer, *middle, columns))

    element = terms.working_type(x.info)
    term = builder.epilogue(group, terms.requantize(terms.anchor(element), x.info, y))
    result_space = space(y.dims, positions)
    target = builder.place(group.result, result_space.order, result_space.arrange)
    index_space = Space(indices.shape, tuple(range(len(indices.shape))), (batch, positions, depth))
    index_term = builder.arranged(terms.load(indices, I64), index_space)
    packed = packed_table(builder, x) if len(data.shape) == 2 and (axis, depth) == (0, 1) else None
    source = packed or builder.arranged(terms.load(data, element), space(data.shape, *extents))
    epilogue = builder.storing(term, result_space, target)
    builder.add(
        GatherDispatch(
            indices=index_term, source=source, packed_rows=data.shape[0] if packed else 0, epilogue=epilogue
        )
    )


def _resized(value: Term, x: TensorInfo, y: TensorInfo, blended: bool) -> Term:
    if not y.quantization:
        return terms.from_real(value, y)
    if blended:
        return terms.round_steps(value * (terms.scale_of(x) / terms.scale_of(y)), *terms.step_range(y))
    return terms.requantize(value, x, y)


def _neighbours(builder: Builder, operation: Resize, old: int, new: int, scale: float) -> Address:
    """For each output index of one axis: its two neighbours, and the bits of the second one's share."""
    if is_symbolic((old, new, scale)):
        view = View.allocate("neighbours", Encoding(np.dtype(np.int64)), (new, 3))
        operands = [view, int(operation.method == "Bilinear"), *_place_rule(operation, old, scale)]
        builder.add(PlainDispatch(loops.resize_neighbours, operands, 30 * new))
        return view.address
    low, high, shares = operation.neighbours(old, new, scale)
    return constant(np.column_stack([low, high, shares.view(np.uint32)]).astype(np.int64))


def lay_out_resample_taps(builder: Builder, group: Group) -> None:
    taps = group.first.operation
    assert isinstance(taps, ResampleTaps)
    operation, tables = taps.resample, [builder.place_dense(y) for y in group.first.outputs]
    filtering = Scalar(operation.coefficient, F64), int(operation.exclude_outside)
    operands = [*tables, *filtering, *_place_rule(operation, taps.old, taps.scale)]
    builder.add(PlainDispatch(loops.resample_taps, operands, 30 * tables[0].size))


def _place_rule(operation: Resize | Resample, old: int, scale: float) -> list[Scalar | int]:
    """The operands with which the kernels of tables find where an output index lies in the input."""
    by_sizes = isinstance(operation, Resize) and bool(operation.size)
    return [
        old,
        Scalar(scale, F32 if is_symbolic(scale) else F64),
        COORDINATES.index(operation.coordinates),
        ROUNDINGS.index(operation.rounding),
        ARITHMETICS.index(operation.arithmetic),
        int(by_sizes),
    ]


def lay_out_resize(builder: Builder, group: Group) -> None:
    layer = group.first
    operation = layer.operation
    assert isinstance(operation, Resize)
    x, y = layer.inputs[0].info, layer.outputs[0].info
    data, targets, element = builder.view(layer.inputs[0]), operation.targets(x.dims), terms.working_type(x)
    # Of the other axes, the innermost in memory gives the vectors and the rest are the batch.
    others = [axis for axis in data.order if axis not in targets]
    channel = [axis for axis in others if data.shape[axis] != 1][-1:]
    sides = padded_groups([[axis] for axis in targets], 2)
    groups = [[axis for axis in others if axis not in channel], *sides, channel]
    space, result_space = Space.grouped(x.dims, groups), Space.grouped(y.dims, groups)

    tables = [
        _neighbours(builder, operation, x.dims[side[0]], *targets[side[0]]) if side else words_of([0, 0, 0])
        for side in sides
    ]
    blends = [bool(side) and operation.method == "Bilinear" for side in sides]
    term = builder.epilogue(group, _resized(terms.anchor(element), x, y, operation.method == "Bilinear"))
    target = builder.place(
        group.result,
        result_space.order,
        lambda view: (v := result_space.arrange(view)) and v.is_contiguous_along(-1),
    )
    source = builder.arranged(terms.load(data, element), space)
    epilogue = builder.storing(term, result_space, target)
    builder.add(
        ResizeDispatch(source=source, tables=tables, blends=(blends[0], blends[1]), epilogue=epilogue)
    )
