"""Normalizations with quantized results. They compute in float64, to round as their references do."""

from collections.abc import Callable

import numpy as np

from armjit.backends.cpu_acc.ir import terms
from armjit.backends.cpu_acc.ir.dispatches import PlainDispatch
from armjit.backends.cpu_acc.ir.groups import Group
from armjit.backends.cpu_acc.ir.terms import Term
from armjit.backends.cpu_acc.ir.views import View
from armjit.backends.cpu_acc.kernels.arguments import Scalar
from armjit.backends.cpu_acc.lay_out import reductions
from armjit.backends.cpu_acc.lay_out.builder import Builder
from armjit.backends.cpu_acc.lay_out.plain import around, real_values, working_array
from armjit.backends.cpu_acc.loops import statistics
from armjit.backends.cpu_acc.staging import F32, F64
from armjit.graph import Tensor
from armjit.layers.normalization import (
    InstanceNormalization,
    L2Normalization,
    LayerNormalization,
    Normalization,
)
from armjit.layers.reduction import LogSoftmax


def _along(
    builder: Builder, function: Callable[..., None], x: View, axes: range, *numbers: Scalar | int
) -> View:
    y = working_array(np.float64, *x.shape)
    arrays = [around(view, axes.start, axes.stop) for view in (y, x)]
    builder.add(PlainDispatch(function, [*arrays, *numbers], 20 * x.size, divided=2))
    return y


def _axis(axis: int, x: View) -> range:
    return range(axis % len(x.shape), axis % len(x.shape) + 1)


def _wide(builder: Builder, tensor: Tensor) -> Term:
    return terms.to_real(builder.term(tensor), tensor.info).to(F64)


def _finish(builder: Builder, group: Group, result: Term) -> None:
    term = builder.epilogue(group, terms.from_real(result.to(F32), group.first.outputs[0].info))
    target = builder.place(group.result, range(len(group.result.info.dims)))
    builder.assign(terms.encode(term, target.encoding), target)


def lay_out_layer_normalization(builder: Builder, group: Group) -> None:
    layer, operation = group.first, group.first.operation
    assert isinstance(operation, LayerNormalization)
    is_quantized = any(tensor.info.quantization for tensor in (*layer.inputs, *layer.outputs))
    if type(operation) is LayerNormalization and not is_quantized:
        reductions.lay_out_layer_normalization(builder, group)
        return
    x, numbers = (
        real_values(builder, layer.inputs[0]),
        (Scalar(operation.epsilon, F64), int(operation.centred)),
    )
    axes = range(operation.axis % len(x.shape), len(x.shape))
    result = terms.stored(_along(builder, statistics.standardize, x, axes, *numbers))
    for apply, operand in zip((Term.__mul__, Term.__add__), layer.inputs[1:], strict=False):
        result = apply(result, _wide(builder, operand))
    _finish(builder, group, result)


def lay_out_instance_normalization(builder: Builder, group: Group) -> None:
    operation, x = group.first.operation, real_values(builder, group.first.inputs[0])
    assert isinstance(operation, InstanceNormalization)
    axes = operation.spatial(len(x.shape))
    y = _along(
        builder, statistics.standardize, x, range(axes[0], axes[-1] + 1), Scalar(operation.epsilon, F64), 1
    )
    _finish(builder, group, terms.stored(y) * operation.gamma + operation.beta)


def lay_out_l2_normalization(builder: Builder, group: Group) -> None:
    operation, x = group.first.operation, real_values(builder, group.first.inputs[0])
    assert isinstance(operation, L2Normalization)
    y = _along(
        builder, statistics.l2_normalize, x, _axis(operation.channel_axis, x), Scalar(operation.epsilon, F64)
    )
    _finish(builder, group, terms.stored(y))


def lay_out_log_softmax(builder: Builder, group: Group) -> None:
    operation, x = group.first.operation, real_values(builder, group.first.inputs[0])
    assert isinstance(operation, LogSoftmax)
    y = _along(builder, statistics.log_softmax, x, _axis(operation.axis, x), Scalar(operation.beta, F64))
    _finish(builder, group, terms.stored(y))


def lay_out_local_normalization(builder: Builder, group: Group) -> None:
    operation, tensor = group.first.operation, group.first.inputs[0]
    assert isinstance(operation, Normalization)
    x, sums = _wide(builder, tensor), working_array(np.float64, *tensor.info.dims)
    builder.assign(x * x, sums)
    reach = (operation.size - operation.exact_size) // 2, operation.size // 2
    for axis in operation.window_axes(len(sums.shape)):
        sums = _along(builder, statistics.window_sums, sums, _axis(axis, sums), *reach)
    _finish(
        builder, group, x * (terms.stored(sums) * operation.alpha + operation.k).apply("pow", -operation.beta)
    )
