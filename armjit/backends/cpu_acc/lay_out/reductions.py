"""Reductions, softmax, layer normalization, and the quantization that needs a tensor's range."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from armjit.backends.cpu_acc.ir import terms
from armjit.backends.cpu_acc.ir.dispatches import ReductionDispatch
from armjit.backends.cpu_acc.ir.groups import Group
from armjit.backends.cpu_acc.ir.terms import Term
from armjit.backends.cpu_acc.ir.views import (
    OUTER_AXES,
    Encoding,
    Space,
    View,
    mergeable_groups,
    padded_groups,
)
from armjit.backends.cpu_acc.lay_out.builder import Builder
from armjit.backends.cpu_acc.settings import Settings
from armjit.backends.cpu_acc.staging.values import BOOL, F32, I32, I64, ElementType
from armjit.extents import maximum, ordered, typical
from armjit.extents.real import as_real
from armjit.graph import Layer
from armjit.layers.normalization import LayerNormalization
from armjit.layers.reduction import ArgMinMax, Reduce, Softmax
from armjit.tensors import DataType, Dims

_KEEPING_SHAPE = ("Softmax", "Normalize", "NormalizeRms")
"""These functions have a result for each element. The others have one for each line."""
_LONG_LINE = 2048
"""From here on, a float sum over an image is taken row by row, so that threads can divide it."""
_MANY_LINES = 256
"""From here on, lines shorter than a vector are better taken side by side, even by strided loads."""


class Lines(NamedTuple):
    """What a reduction does: `function` of `source`, which has this shape, along `axes`."""

    function: str
    source: Term
    shape: Dims
    axes: Sequence[int]

    @property
    def views(self) -> list[View]:
        """Those that the source loads, in the whole shape. The largest comes first."""
        views = sorted(self.source.views(), key=lambda view: -typical(view.size))
        return [view.broadcast(self.shape) for view in views]

    @property
    def result_shape(self) -> Dims:
        """With the reduced axes kept."""
        gone = () if self.function in _KEEPING_SHAPE else self.axes
        return tuple(1 if i in gone else n for i, n in enumerate(self.shape))


def _axis_groups(work: Lines, views: Sequence[View], lanes: int) -> tuple[list[list[int]], int]:
    """The kernel's axes, and how many lines a vector holds, or 0. The data's view is the first."""
    data, shape, axes = views[0], work.shape, work.axes
    reduced = [axis for axis in data.order if axis in axes]
    kept = mergeable_groups(views, [axis for axis in data.order if axis not in axes])
    *outer, line_group = padded_groups(kept, OUTER_AXES + 1)
    outer[0] = [axis for axis, n in enumerate(shape) if n == 1 and axis not in axes] + outer[0]
    length, lines = (math.prod([shape[axis] for axis in group]) for group in (reduced, line_group))
    innermost = [axis for axis in data.order if shape[axis] != 1][-1:]
    if lines == 1 or (innermost[0] in axes and (typical(length) >= lanes or typical(lines) < _MANY_LINES)):
        return [*outer, line_group, reduced], 0
    return [*outer, reduced, line_group], 4 * lanes if data.is_contiguous_along(line_group[-1]) else lanes


def add_reduction(builder: Builder, work: Lines, term: Term, target: View) -> ReductionDispatch:
    shape = work.result_shape
    # The kernel sees the result, and the epilogue's operands, with the reduced axes kept.
    epilogue = terms.store(terms.encode(term, target.encoding), target)
    epilogue = epilogue.with_views(lambda view: view.broadcast(target.shape).regrouped(shape))
    groups, across = _axis_groups(work, [*work.views, epilogue.payload, *epilogue.views()], builder.isa.lanes)
    dispatch = ReductionDispatch(
        function=work.function,
        source=builder.arranged(work.source, Space.grouped(work.shape, groups)),
        across=across,
        epilogue=builder.arranged(epilogue, Space.grouped(shape, groups)),
    )
    builder.add(dispatch)
    return dispatch


def _kept_order(view: View, axes: Sequence[int], rank: int) -> Dims:
    """`view`'s order of axes, for a result of this rank."""
    if rank == len(view.shape):
        return view.order
    return tuple(axis - sum(gone < axis for gone in axes) for axis in view.order if axis not in axes)


def _reduce(
    builder: Builder, group: Group, function: str, element: ElementType, axes: Sequence[int], result: Term
) -> ReductionDispatch:
    x = group.first.inputs[0]
    if group.producer:
        source = builder.epilogue(group.producer)
    else:
        source = terms.load(builder.view(x), BOOL if terms.working_type(x.info) is BOOL else element).to(
            element
        )
    work, term = Lines(function, source, x.info.dims, axes), builder.epilogue(group, result)
    view = work.views[0]
    target = builder.place(group.result, _kept_order(view, axes, len(group.result.info.dims)))
    long = [axis for axis in view.order if axis in axes and view.shape[axis] != 1]
    is_long = typical(math.prod([view.shape[axis] for axis in axes])) >= _LONG_LINE
    if (
        function == "Sum"
        and element is F32
        and len(long) > 1
        and is_long
        and typical(view.shape[long[-1]]) >= 32
    ):
        rows = work._replace(axes=long[1:])
        sums = View.allocate(x.name, Encoding(np.dtype(np.float32)), rows.result_shape, view.order)
        add_reduction(builder, rows, terms.anchor(F32), sums)
        work = Lines(function, terms.stored(sums), sums.shape, axes)
    return add_reduction(builder, work, term, target)


def reduce_takes(settings: Settings, layer: Layer, producer: Group) -> bool:
    """A float reduction computes the elementwise layers before it, if they read a tensor of its shape."""
    x, inner = layer.inputs[0].info, {member.outputs[0] for member in producer.epilogue}
    sources = [each for member in producer.epilogue for each in member.inputs if each not in inner]
    has_whole = any(each.shape == x.shape and each.value is None for each in sources)
    return producer.anchor is None and x.data_type is DataType.Float32 and has_whole


def _exact_type(layer: Layer) -> ElementType:
    """The type in which a layer's input is exact."""
    info = layer.inputs[0].info
    return F32 if info.data_type.is_float else I64 if terms.working_type(info) is I64 else I32


def lay_out_reduce(builder: Builder, group: Group) -> None:
    operation = group.first.operation
    assert isinstance(operation, Reduce)
    lay_out_as_reduce(builder, group, operation.function, operation.axes, operation.zero_if_empty)


def lay_out_as_reduce(
    builder: Builder, group: Group, function: str, axes: Sequence[int] | None, zero_if_empty: bool = False
) -> None:
    """A layer that amounts to this function of Reduce's, over these axes or all."""
    layer = group.first
    x, y, element = layer.inputs[0].info, layer.outputs[0].info, _exact_type(layer)
    axes = range(len(x.dims)) if axes is None else list(dict.fromkeys(axis % len(x.dims) for axis in axes))
    count = math.prod([x.dims[axis] for axis in axes])
    divisor = as_real(maximum(count, int(zero_if_empty)) if function == "Mean" else 1)
    if x.quantization and function in ("Max", "Min"):
        result = terms.requantize(terms.anchor(element).to(F32), x, y)
    elif x.quantization:
        element = I32 if ordered(count * max(map(abs, terms.step_range(x))), 2**31 - 1) else I64
        steps = terms.anchor(element).to(F32) * (terms.scale_of(x) / terms.scale_of(y) / divisor)
        result = terms.round_steps(steps, *terms.step_range(y))
    else:
        result = terms.from_real(
            terms.anchor(element) / divisor if function == "Mean" else terms.anchor(element), y
        )
    _reduce(builder, group, "Sum" if function == "Mean" else function, element, axes, result)


def lay_out_arg_min_max(builder: Builder, group: Group) -> None:
    layer = group.first
    operation = layer.operation
    assert isinstance(operation, ArgMinMax)
    function = ("Last" if operation.last else "First") + operation.function
    axes = [operation.axis % len(layer.inputs[0].info.dims)]
    result = terms.from_real(terms.anchor(I32), layer.outputs[0].info)
    _reduce(builder, group, function, _exact_type(layer), axes, result)


def lay_out_softmax(builder: Builder, group: Group) -> None:
    layer = group.first
    operation = layer.operation
    assert isinstance(operation, Softmax)
    x, y = layer.inputs[0], layer.outputs[0].info
    axes = [operation.axis % len(y.dims)]
    if x.info.quantization:
        result = terms.round_steps(terms.anchor(F32), *terms.step_range(y))
        dispatch = _reduce(builder, group, "Softmax", I32, axes, result)
        dispatch.exponentials = operation.exponentials(x.info.quantization.scale, x.info.dtype)
        dispatch.scale = float(terms.scale_of(y))
        return
    view = builder.view(x)
    term = builder.epilogue(group, terms.from_real(terms.anchor(F32), y))
    source, target = terms.load(view, F32) * operation.beta, builder.place(group.result, view.order)
    add_reduction(builder, Lines("Softmax", source, view.shape, axes), term, target).scale = 1.0


def lay_out_layer_normalization(builder: Builder, group: Group) -> None:
    layer = group.first
    operation = layer.operation
    assert isinstance(operation, LayerNormalization)
    (x, *others), y = layer.inputs, layer.outputs[0].info
    result = terms.anchor(F32)
    for apply, operand in zip((Term.__mul__, Term.__add__), others, strict=False):
        result = apply(result, builder.term(operand))
    view, rank = builder.view(x), len(y.dims)
    axes = range(operation.axis % rank, rank)
    outer = [[axis] for axis in view.order if axis not in axes]
    space = Space.grouped(y.dims, [*outer, [axis for axis in view.order if axis in axes]])
    term = builder.epilogue(group, terms.from_real(result, y))
    target = builder.place(group.result, space.order, space.arrange)
    work = Lines("Normalize" if operation.centred else "NormalizeRms", terms.load(view, F32), y.dims, axes)
    add_reduction(builder, work, term, target).epsilon = operation.epsilon


def lay_out_dynamic_quantize(builder: Builder, group: Group) -> None:
    layer = group.first
    view = builder.view(layer.inputs[0])
    x, (stored, scale_tensor, zero_tensor) = terms.load(view, F32), layer.outputs
    ends = []
    for function, bound in (("Min", "min"), ("Max", "max")):
        end = View.allocate(stored.name, Encoding(np.dtype(np.float32)), ())
        work = Lines(function, x, view.shape, range(len(view.shape)))
        add_reduction(builder, work, terms.anchor(F32).apply(bound, 0), end)
        ends.append(terms.stored(end))
    low, high = ends
    scale, zero = builder.place(scale_tensor, ()), builder.place(zero_tensor, ())
    builder.assign(high.apply("equal", low).where(high.like(1), (high - low) / 255), scale)
    zero_point = terms.round_steps(low.apply("negate") / terms.stored(scale), 0, 255)
    builder.assign(terms.encode(zero_point, zero.encoding), zero)
    # The zero point is added after the rounding, which may not change the parity of a tie.
    steps = terms.round_steps(x / terms.stored(scale), -256, 256) + terms.load(zero, F32)
    target = builder.place(stored, view.order)
    builder.assign(terms.encode(steps.apply("saturate", 0, 255), target.encoding), target)
