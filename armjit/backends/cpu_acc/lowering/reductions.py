"""Reductions, softmax, layer normalization, and the quantization that needs a tensor's range."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from armjit.backends.cpu_acc.kernels.expression import Expression
from armjit.backends.cpu_acc.kernels.reduction import Reduction
from armjit.backends.cpu_acc.lowering import terms
from armjit.backends.cpu_acc.lowering.context import Context
from armjit.backends.cpu_acc.lowering.fusion import Group
from armjit.backends.cpu_acc.lowering.plan import Bound, Plan, as_word, numbered, traffic_of
from armjit.backends.cpu_acc.lowering.terms import Term
from armjit.backends.cpu_acc.lowering.tiles import OUTER_AXES
from armjit.backends.cpu_acc.lowering.views import Address, Encoding, Space, View, at_least, mergeable_groups
from armjit.backends.cpu_acc.rounding import ceil_div, round_up
from armjit.backends.cpu_acc.staging.values import BOOL, F32, I32, I64, Kind
from armjit.graph import Layer
from armjit.layers.normalization import LayerNormalization
from armjit.layers.reduction import ArgMinMax, Reduce, Softmax
from armjit.tensors import Dims

_CYCLES_PER_VECTOR = {"Softmax": 12, "Normalize": 4, "NormalizeRms": 3}
"""Of the functions that have a result for each element. The others have one for each line."""
_MANY_LINES = 256
"""From here on, lines shorter than a vector are better taken side by side, even by strided loads."""


class _Lines(NamedTuple):
    """What a reduction does: `function` of `source`, which has this shape, along `axes`."""

    function: str
    source: Term
    shape: Dims
    axes: Sequence[int]

    @property
    def keeps_shape(self) -> bool:
        return self.function in _CYCLES_PER_VECTOR

    @property
    def result_shape(self) -> Dims:
        """With the reduced axes kept."""
        return tuple(1 if i in self.axes and not self.keeps_shape else n for i, n in enumerate(self.shape))


def _axis_groups(work: _Lines, views: Sequence[View], lanes: int) -> tuple[list[list[int]], int]:
    """The kernel's axes, and how many lines a vector holds, or 0. The data's view is the first."""
    data, shape, axes = views[0], work.shape, work.axes
    reduced = [axis for axis in data.order if axis in axes]
    kept = mergeable_groups(views, [axis for axis in data.order if axis not in axes])
    *outer, line_group = at_least(kept, OUTER_AXES + 1)
    outer[0] = [axis for axis, n in enumerate(shape) if n == 1 and axis not in axes] + outer[0]
    length, lines = (math.prod([shape[axis] for axis in group]) for group in (reduced, line_group))
    innermost = [axis for axis in data.order if shape[axis] > 1][-1:]
    if lines == 1 or (innermost[0] in axes and (length >= lanes or lines < _MANY_LINES)):
        return [*outer, line_group, reduced], 0
    return [*outer, reduced, line_group], 4 * lanes if data.is_contiguous_along(line_group[-1]) else lanes


def _bind_tail(plan: Plan, arguments: Bound, term: Term, space: Space, target: View) -> Expression:
    """`space` keeps the reduced axes, which `target` may lack."""
    if target.shape == space.shape:
        return plan.bind_tail(arguments, term, space, target)
    as_given = Space(target.shape, tuple(range(len(target.shape))), space.shape)
    return plan.bind_tail(
        arguments, term, as_given, target, lambda view: view.transposed(space.order).regrouped(space.dims)
    )


def _add_reduction(plan: Plan, work: _Lines, term: Term, target: View, **arguments: int | Address) -> None:
    lanes, data, result_shape = plan.isa.lanes, work.source.views()[0], work.result_shape
    views = [
        data,
        *(view.broadcast(target.shape).regrouped(result_shape) for view in (target, *term.views())),
    ]
    groups, across = _axis_groups(work, views, lanes)
    space = Space.grouped(work.shape, groups)
    source = plan.bind(arguments, "source", work.source, space)
    tail = _bind_tail(plan, arguments, term, Space.grouped(result_shape, groups), target)

    *outer, lines, length = space.dims
    if across:
        lines, length = length, lines
    planes, per_vector = math.prod(outer), source.cycles + _CYCLES_PER_VECTOR.get(work.function, 0)
    cycles = data.size / lanes * per_vector + target.size / lanes * tail.cycles
    block_lines = round_up(ceil_div(lines * planes, max(plan.tiles_for(cycles), planes)), across or 1)
    blocks = ceil_div(lines, block_lines)
    arguments |= numbered("extent", outer)
    arguments.update(length=length, lines=lines, block_lines=block_lines, blocks=blocks)
    scratch = F32.size * length * (across or 1) if work.function == "Softmax" else 0
    kernel = Reduction(work.function, work.source.kind, source, tail, len(outer), across)
    plan.add(kernel, arguments, planes * blocks, cycles, traffic_of(views), scratch=scratch)


def _kept_order(view: View, axes: Sequence[int], rank: int) -> Dims:
    """`view`'s order of axes, for a result of this rank."""
    if rank == len(view.shape):
        return view.order
    return tuple(axis - sum(gone < axis for gone in axes) for axis in view.order if axis not in axes)


def _reduce(
    context: Context,
    group: Group,
    function: str,
    kind: Kind,
    axes: Sequence[int],
    result: Term,
    **arguments: int | Address,
) -> None:
    x = group.first.inputs[0]
    view, working = context.view(x), terms.working_kind(x.info)
    source = terms.load(view, BOOL if working is BOOL else kind).to(kind)
    term = context.tail(group, result)
    target = context.place(group.result, _kept_order(view, axes, len(group.result.info.dims)))
    _add_reduction(context.plan, _Lines(function, source, view.shape, axes), term, target, **arguments)


def _whole_kind(layer: Layer) -> Kind:
    """The kind in which a layer's input is exact."""
    info = layer.inputs[0].info
    return F32 if info.data_type.is_float else I64 if terms.working_kind(info) is I64 else I32


def lower_reduce(context: Context, group: Group) -> None:
    operation = group.first.operation
    assert isinstance(operation, Reduce)
    lower_as_reduce(context, group, operation.function, operation.axes)


def lower_as_reduce(context: Context, group: Group, function: str, axes: Sequence[int] | None) -> None:
    """A layer that amounts to this function of Reduce's, over these axes or all."""
    layer = group.first
    x, y, kind = layer.inputs[0].info, layer.outputs[0].info, _whole_kind(layer)
    axes = range(len(x.dims)) if axes is None else list(dict.fromkeys(axis % len(x.dims) for axis in axes))
    count = math.prod([x.dims[axis] for axis in axes])
    divisor = np.float32(count if function == "Mean" else 1)
    if x.quantization and function in ("Max", "Min"):
        result = terms.requantize(terms.head(kind).to(F32), x, y)
    elif x.quantization:
        kind = I32 if count * max(map(abs, terms.step_range(x))) < 2**31 else I64
        steps = terms.head(kind).to(F32) * (terms.scale_of(x) / terms.scale_of(y) / divisor)
        result = terms.round_steps(steps, *terms.step_range(y))
    else:
        result = terms.from_real(terms.head(kind) / divisor if function == "Mean" else terms.head(kind), y)
    _reduce(context, group, "Sum" if function == "Mean" else function, kind, axes, result)


def lower_arg_min_max(context: Context, group: Group) -> None:
    layer = group.first
    operation = layer.operation
    assert isinstance(operation, ArgMinMax)
    function = ("Last" if operation.last else "First") + operation.function
    axes = [operation.axis % len(layer.inputs[0].info.dims)]
    result = terms.from_real(terms.head(I32), layer.outputs[0].info)
    _reduce(context, group, function, _whole_kind(layer), axes, result)


def lower_softmax(context: Context, group: Group) -> None:
    layer, plan = group.first, context.plan
    operation = layer.operation
    assert isinstance(operation, Softmax)
    x, y = layer.inputs[0], layer.outputs[0].info
    axes = [operation.axis % len(y.dims)]
    if x.info.quantization:
        table = plan.constant(operation.exponentials(x.info.quantization.scale, x.info.dtype))
        result, scale = terms.round_steps(terms.head(F32), *terms.step_range(y)), float(terms.scale_of(y))
        _reduce(context, group, "Softmax", I32, axes, result, exponentials=table, scale=as_word(scale))
        return
    view = context.view(x)
    term = context.tail(group, terms.from_real(terms.head(F32), y))
    source, target = terms.load(view, F32) * operation.beta, context.place(group.result, view.order)
    _add_reduction(plan, _Lines("Softmax", source, view.shape, axes), term, target, scale=as_word(1))


def lower_layer_normalization(context: Context, group: Group) -> None:
    layer, plan = group.first, context.plan
    operation = layer.operation
    assert isinstance(operation, LayerNormalization)
    (x, *others), y = layer.inputs, layer.outputs[0].info
    result = terms.head(F32)
    for apply, operand in zip((Term.__mul__, Term.__add__), others, strict=False):
        result = apply(result, context.term(operand))
    view, rank = context.view(x), len(y.dims)
    axes = range(operation.axis % rank, rank)
    outer = [[axis] for axis in view.order if axis not in axes]
    space = Space.grouped(y.dims, [*outer, [axis for axis in view.order if axis in axes]])
    term = context.tail(group, terms.from_real(result, y))
    target = context.place(group.result, space.order, space.arrange)
    work = _Lines("Normalize" if operation.centred else "NormalizeRms", terms.load(view, F32), y.dims, axes)
    _add_reduction(plan, work, term, target, epsilon=as_word(operation.epsilon))


def lower_dynamic_quantize(context: Context, layer: Layer) -> None:
    plan, view = context.plan, context.view(layer.inputs[0])
    x, (stored, scale_tensor, zero_tensor) = terms.load(view, F32), layer.outputs
    ends = []
    for function, bound in (("Min", "at_most"), ("Max", "at_least")):
        end = plan.allocate(stored.name, Encoding(np.dtype(np.float32)), ())
        work = _Lines(function, x, view.shape, range(len(view.shape)))
        _add_reduction(plan, work, terms.head(F32).apply(bound, 0), end)
        ends.append(terms.stored(end))
    low, high = ends
    scale, zero = context.place(scale_tensor, ()), context.place(zero_tensor, ())
    plan.assign(high.apply("equal", low).where(high.like(1), (high - low) / 255), scale)
    zero_point = terms.round_steps(low.apply("negate") / terms.stored(scale), 0, 255)
    plan.assign(terms.encode(zero_point, zero.encoding), zero)
    # The zero point is added after the rounding, which may not change the parity of a tie.
    steps = terms.round_steps(x / terms.stored(scale), -256, 256) + terms.load(zero, F32)
    target = context.place(stored, view.order)
    plan.assign(terms.encode(steps.apply("saturate", 0, 255), target.encoding), target)
