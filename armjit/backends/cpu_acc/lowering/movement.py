"""Layers that move elements. Most become views; the rest copy, gather or resample."""

import math

import numpy as np

from armjit.backends.cpu_acc.kernels.mapping import Gather as GatherKernel
from armjit.backends.cpu_acc.kernels.mapping import Resample
from armjit.backends.cpu_acc.lowering import terms
from armjit.backends.cpu_acc.lowering.context import Context, borders, interior, same_elements
from armjit.backends.cpu_acc.lowering.fusion import Group
from armjit.backends.cpu_acc.lowering.plan import Bound, numbered, traffic_of
from armjit.backends.cpu_acc.lowering.terms import Term
from armjit.backends.cpu_acc.lowering.views import Address, Space, View, at_least, order_for_reshape
from armjit.backends.cpu_acc.rounding import ceil_div
from armjit.backends.cpu_acc.staging.values import I64
from armjit.graph import Layer, Tensor
from armjit.layers.gathering import Gather, GatherNd
from armjit.layers.operation import from_real
from armjit.layers.reshaping import Reordering, Reshaping
from armjit.layers.resize import Resize
from armjit.layers.slicing import Pad, Slicing, Splitter
from armjit.tensors import TensorInfo


def _become(context: Context, source: Tensor, view: View, result: Tensor, share: bool = True) -> None:
    """Make `result` the elements that `view` picks from `source`."""
    if share and same_elements(source.info, result.info):
        context.views[result] = view
    elif view.size:
        context.copy(view, context.place(result, view.order), source.info, result.info)


def lower_view(context: Context, layer: Layer) -> None:
    operation, x = layer.operation, layer.inputs[0]
    view, shape = context.view(x), layer.outputs[0].info.dims
    if isinstance(operation, Slicing):
        share = layer.sub_tensors or not isinstance(operation, Splitter)
        for index, result in zip(operation.indices(view.shape), layer.outputs, strict=True):
            _become(context, x, view.indexed(index), result, share)
        return
    if isinstance(operation, Reordering):
        view = view.transposed(operation.order(len(shape)))
    elif isinstance(operation, Reshaping):
        if view.reshaped(shape) is None:
            view = context.plan.copied(view, order_for_reshape(view, shape))
        view = view.regrouped(shape)
    _become(context, x, view.broadcast(shape), layer.outputs[0])


def lower_concat(context: Context, layer: Layer) -> None:
    result = layer.outputs[0]
    largest = max(
        layer.inputs, key=lambda tensor: (tensor.info.size > 0, tensor.value is None, tensor.info.size)
    )
    whole = context.views[result] = context.whole(result, context.view(largest).order)
    for tensor, part in zip(layer.inputs, context.parts(layer, whole), strict=True):
        if part.size:
            context.copy(context.view(tensor), part, tensor.info, result.info)


def lower_pad(context: Context, layer: Layer) -> None:
    operation = layer.operation
    assert isinstance(operation, Pad)
    (x,), (result,) = layer.inputs, layer.outputs
    view = context.view(x)
    pairs = operation.fitted_pairs(view.shape)
    added = [(max(before, 0), max(after, 0)) for before, after in pairs]
    whole = context.views[result] = context.whole(result, view.order)
    with np.errstate(all="ignore"):
        value = from_real(operation.value, result.info)
    if shift := whole.encoding.zero - terms.natural_encoding(result.info).zero:
        value = value.astype(np.int64) + shift
    for border in borders(whole, added):
        context.plan.fill(border, np.asarray(value))
    cropped = interior(view, [(max(-before, 0), max(-after, 0)) for before, after in pairs])
    context.copy(cropped, interior(whole, added), x.info, result.info)


def lower_gather(context: Context, group: Group) -> None:
    layer, plan = group.first, context.plan
    operation = layer.operation
    assert isinstance(operation, Gather | GatherNd)
    (x, selector), y, shared = layer.inputs, layer.outputs[0].info, operation.batch_dims
    data, indices = context.view(x), context.view(selector)
    axis = operation.axis % len(data.shape) if isinstance(operation, Gather) else shared
    depth = 1 if isinstance(operation, Gather) else indices.shape[-1]
    batch, outer = math.prod(data.shape[:shared]), math.prod(data.shape[shared:axis])
    columns = math.prod(data.shape[axis + depth :])
    positions, extents = indices.size // (batch * depth), data.shape[axis : axis + depth]

    def space(shape: tuple[int, ...], *dims: int) -> Space:
        return Space(shape, tuple(range(len(shape))), dims)

    kind = terms.working_kind(x.info)
    term = context.tail(group, terms.requantize(terms.head(kind), x.info, y))
    result_space = space(y.dims, batch, outer, positions, columns)
    target = context.place(group.result, result_space.order, result_space.arrange)
    arguments: Bound = {}
    index_space = space(indices.shape, batch, positions, depth)
    source_space = space(data.shape, batch, outer, *extents, columns)
    kernel = GatherKernel(
        plan.bind(arguments, "indices", terms.load(indices, I64), index_space),
        plan.bind(arguments, "source", terms.load(data, kind), source_space),
        plan.bind_tail(arguments, term, result_space, target),
        depth,
        width=2 * plan.isa.lanes,
    )
    cycles = batch * outer * positions * (6 + columns / plan.isa.lanes * kernel.tail.cycles)
    block_positions = ceil_div(positions * batch * outer, max(plan.tiles_for(cycles), batch * outer))
    blocks = ceil_div(positions, block_positions)
    arguments.update(numbered("extent", extents), outer=outer, columns=columns)
    arguments.update(positions=positions, block_positions=block_positions, blocks=blocks)
    arguments.update(fault=Address(plan.fault), step=len(plan.steps) + 1)
    plan.add(kernel, arguments, batch * outer * blocks, cycles, traffic_of([target, target, indices]))


def _resized(value: Term, x: TensorInfo, y: TensorInfo, blended: bool) -> Term:
    if not y.quantization:
        return terms.from_real(value, y)
    if blended:
        return terms.round_steps(value * (terms.scale_of(x) / terms.scale_of(y)), *terms.step_range(y))
    return terms.requantize(value, x, y)


def lower_resize(context: Context, group: Group) -> None:
    layer, plan = group.first, context.plan
    operation = layer.operation
    assert isinstance(operation, Resize)
    x, y = layer.inputs[0].info, layer.outputs[0].info
    data, targets, kind = context.view(layer.inputs[0]), operation.targets(x.dims), terms.working_kind(x)
    # Of the other axes, the innermost in memory gives the vectors and the rest are the batch.
    others = [axis for axis in data.order if axis not in targets]
    channel = [axis for axis in others if data.shape[axis] > 1][-1:]
    sides = at_least([[axis] for axis in targets], 2)
    groups = [[axis for axis in others if axis not in channel], *sides, channel]
    space, result_space = Space.grouped(x.dims, groups), Space.grouped(y.dims, groups)

    arguments: Bound = {}
    blends = []
    for number, side in enumerate(sides):
        table = np.zeros((result_space.dims[1 + number], 3), np.int64)
        if side:
            table[:, 0], table[:, 1], shares = operation.neighbours(x.dims[side[0]], *targets[side[0]])
            table[:, 2] = shares.view(np.uint32)
        blends.append(bool(side) and operation.method == "Bilinear")
        arguments[f"table{number}"] = plan.constant(table)
    term = context.tail(group, _resized(terms.head(kind), x, y, operation.method == "Bilinear"))
    target = context.place(
        group.result,
        result_space.order,
        lambda view: (v := result_space.arrange(view)) and v.is_contiguous_along(-1),
    )
    batch, rows, columns, channels = result_space.dims
    kernel = Resample(
        plan.bind(arguments, "source", terms.load(data, kind), space),
        plan.bind_tail(arguments, term, result_space, target),
        (blends[0], blends[1]),
        2 * plan.isa.lanes,
        channels if channels < 4 * plan.isa.lanes else None,
    )
    arguments |= {"rows": rows, "columns": columns, "channels": channels}
    cycles = (
        batch * rows * columns * ceil_div(channels, plan.isa.lanes) * (kernel.tail.cycles + 2 * sum(blends))
    )
    plan.add(kernel, arguments, batch * rows, cycles, traffic_of([data, target, *term.views()]))
