"""Reductions, softmax, layer normalization, and the quantization that needs a tensor's range."""

import math
from collections.abc import Sequence

import numpy as np

from armjit.backends.cpu_acc.kernels.reduction import Reduction
from armjit.backends.cpu_acc.lowering import terms
from armjit.backends.cpu_acc.lowering.context import Context
from armjit.backends.cpu_acc.lowering.fusion import Group
from armjit.backends.cpu_acc.lowering.plan import (
    OUTER_AXES,
    Bound,
    Plan,
    as_word,
    round_up,
    traffic_of,
)
from armjit.backends.cpu_acc.lowering.terms import Term
from armjit.backends.cpu_acc.lowering.views import Encoding, Space, View, at_least, mergeable_groups
from armjit.backends.cpu_acc.staging.values import BOOL, F32, I32, I64, Kind
from armjit.graph import Layer
from armjit.layers.normalization import LayerNormalization
from armjit.layers.reduction import ArgMinMax, Reduce, Softmax
from armjit.tensors import Dims

_CYCLES_PER_VECTOR = {"Softmax": 12, "Normalize": 4, "NormalizeRms": 3}


def add_reduction(
    plan: Plan,
    function: str,
    kind: Kind,
    source: Term,
    shape: Dims,
    axes: Sequence[int],
    term: Term,
    target: View,
    arguments: Bound,
) -> None:
    """Combine `source`, of this shape, along `axes`. The target has that shape too, or lacks those axes."""
    lanes, data = plan.isa.lanes, source.views()[0]
    result_shape = (
        shape if function in _CYCLES_PER_VECTOR else tuple(1 if i in axes else n for i, n in enumerate(shape))
    )
    tail_views = [view.broadcast(target.shape).regrouped(result_shape) for view in (target, *term.views())]
    reduced = [axis for axis in data.order if axis in axes]
    kept = mergeable_groups([data, *tail_views], [axis for axis in data.order if axis not in axes])
    *outer, line_group = at_least(kept, OUTER_AXES + 1)
    outer[0] = [axis for axis, n in enumerate(shape) if n == 1 and axis not in axes] + outer[0]
    length, lines = (math.prod([shape[axis] for axis in group]) for group in (reduced, line_group))
    innermost = [axis for axis in data.order if shape[axis] > 1][-1:]
    along = lines == 1 or (innermost[0] in axes and (length >= lanes or lines < 256))
    groups = [*outer, line_group, reduced] if along else [*outer, reduced, line_group]
    space, result_space = Space.grouped(shape, groups), Space.grouped(result_shape, groups)

    reading = plan.bind(arguments, "source", source, space)
    if target.shape == result_shape:
        tail = plan.bind(arguments, "tail", terms.encode(term, target.encoding), result_space, target)
    else:
        as_given = Space(target.shape, tuple(range(len(target.shape))), result_shape)
        tail = plan.bind(
            arguments,
            "tail",
            terms.encode(term, target.encoding),
            as_given,
            target,
            lambda view: view.transposed(result_space.order).regrouped(result_space.dims),
        )
    across = (
        0
        if along
        else (4 if data.is_contiguous_along(line_group[-1]) and function not in _CYCLES_PER_VECTOR else 1)
        * lanes
    )
    planes = math.prod(space.dims[: len(outer)])
    cycles = (
        data.size / lanes * (reading.cycles + _CYCLES_PER_VECTOR.get(function, 0))
        + target.size / lanes * tail.cycles
    )
    block_lines = round_up(-(-lines * planes // max(plan.tiles_for(cycles), planes)), across or 1)
    blocks = -(-lines // block_lines)
    arguments |= {f"extent{axis}": space.dims[axis] for axis in range(len(outer))}
    arguments |= {"length": length, "lines": lines, "block_lines": block_lines, "blocks": blocks}
    scratch = 4 * length * (across or 1) if function == "Softmax" else 0
    kernel = Reduction(function, kind, reading, tail, len(outer), across)
    plan.add(kernel, arguments, planes * blocks, cycles, traffic_of([data, *tail_views]), scratch=scratch)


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
    arguments: Bound,
) -> None:
    x = group.first.inputs[0]
    view, working = context.view(x), terms.working_kind(x.info)
    source = terms.load(view, BOOL if working is BOOL else kind).to(kind)
    term = context.tail(group, result)
    target = context.place(group.result, _kept_order(view, axes, len(group.result.info.dims)))
    add_reduction(context.plan, function, kind, source, view.shape, axes, term, target, arguments)


def _whole_kind(layer: Layer) -> Kind:
    """The kind in which a layer's input is exact."""
    info = layer.inputs[0].info
    return F32 if info.data_type.is_float else I64 if terms.working_kind(info) is I64 else I32


def lower_reduce(
    context: Context, group: Group, function: str | None = None, axes: Sequence[int] | None = None
) -> None:
    """A Reduce layer, or another that amounts to this function over these axes."""
    layer = group.first
    x, y, kind = layer.inputs[0].info, layer.outputs[0].info, _whole_kind(layer)
    if isinstance(layer.operation, Reduce):
        function, axes = layer.operation.function, layer.operation.axes
    axes = range(len(x.dims)) if axes is None else [axis % len(x.dims) for axis in axes]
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
    _reduce(context, group, "Sum" if function == "Mean" else str(function), kind, axes, result, {})


def lower_arg_min_max(context: Context, group: Group) -> None:
    layer = group.first
    operation = layer.operation
    assert isinstance(operation, ArgMinMax)
    function = ("Last" if operation.last else "First") + operation.function
    axes, result = (
        [operation.axis % len(layer.inputs[0].info.dims)],
        terms.from_real(terms.head(I32), layer.outputs[0].info),
    )
    _reduce(context, group, function, _whole_kind(layer), axes, result, {})


def lower_softmax(context: Context, group: Group) -> None:
    layer, plan = group.first, context.plan
    operation = layer.operation
    assert isinstance(operation, Softmax)
    x, y = layer.inputs[0], layer.outputs[0].info
    axes = [operation.axis % len(y.dims)]
    if x.info.quantization:
        table = operation.exponentials(x.info.quantization.scale, x.info.dtype)
        arguments: Bound = {"exponentials": plan.constant(table), "scale": as_word(float(terms.scale_of(y)))}
        _reduce(
            context,
            group,
            "Softmax",
            I32,
            axes,
            terms.round_steps(terms.head(F32), *terms.step_range(y)),
            arguments,
        )
        return
    view = context.view(x)
    term = context.tail(group, terms.from_real(terms.head(F32), y))
    source, target = terms.load(view, F32) * operation.beta, context.place(group.result, view.order)
    add_reduction(plan, "Softmax", F32, source, view.shape, axes, term, target, {"scale": as_word(1)})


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
    space = Space.grouped(
        y.dims,
        [*([axis] for axis in view.order if axis not in axes), [axis for axis in view.order if axis in axes]],
    )
    term, target = (
        context.tail(group, terms.from_real(result, y)),
        context.place(group.result, space.order, space.arrange),
    )
    function = "Normalize" if operation.centred else "NormalizeRms"
    add_reduction(
        plan,
        function,
        F32,
        terms.load(view, F32),
        y.dims,
        axes,
        term,
        target,
        {"epsilon": as_word(operation.epsilon)},
    )


def lower_dynamic_quantize(context: Context, layer: Layer) -> None:
    plan, view = context.plan, context.view(layer.inputs[0])
    x, (stored, scale_tensor, zero_tensor) = terms.load(view, F32), layer.outputs
    ends = []
    for function, bound in (("Min", "at_most"), ("Max", "at_least")):
        end = plan.allocate(stored.name, Encoding(np.dtype(np.float32)), ())
        add_reduction(
            plan,
            function,
            F32,
            x,
            view.shape,
            range(len(view.shape)),
            terms.head(F32).apply(bound, 0),
            end,
            {},
        )
        ends.append(terms.stored(end))
    low, high = ends
    scale, zero = context.place(scale_tensor, ()), context.place(zero_tensor, ())
    plan.assign(high.apply("equal", low).where(high.like(1), (high - low) / 255), scale)
    plan.assign(
        terms.encode(terms.round_steps(low.apply("negate") / terms.stored(scale), 0, 255), zero.encoding),
        zero,
    )
    # The zero point is added after the rounding, which may not change the parity of a tie.
    steps = terms.round_steps(x / terms.stored(scale), -256, 256) + terms.load(zero, F32)
    target = context.place(stored, view.order)
    plan.assign(terms.encode(steps.apply("saturate", 0, 255), target.encoding), target)
