"""Rounding to bytes, in two passes: a reduction finds each grid, and a map puts the data on it."""

import numpy as np

from armjit.backends.cpu_acc.ir import terms
from armjit.backends.cpu_acc.ir.groups import Group
from armjit.backends.cpu_acc.ir.operations import QuantizeRows
from armjit.backends.cpu_acc.ir.terms import Term
from armjit.backends.cpu_acc.ir.views import Encoding, View, image_order
from armjit.backends.cpu_acc.lay_out.builder import Builder
from armjit.backends.cpu_acc.lay_out.reductions import Lines, add_reduction
from armjit.backends.cpu_acc.staging.values import F32
from armjit.graph import Tensor
from armjit.layers.convolution import Convolution
from armjit.layers.dynamic_range import RoundToBytes
from armjit.layers.low_bit import BlockFullyConnected

_FLOATS = Encoding(np.dtype(np.float32))


def _quantize(builder: Builder, x: Tensor, rounding: RoundToBytes) -> tuple[Term, View, View]:
    """The signed bytes, as int32, and where the scales and the zero points lie."""
    view = builder.view(x)
    data, rank = terms.load(view, F32), len(view.shape)
    work = Lines(f"{rounding.scheme}Grid", data, view.shape, range(rounding.axis % rank, rank))
    grids = View.allocate(x.name, _FLOATS, (*work.result_shape, 3))
    factor, scale, zero = (grids.indexed((*[slice(None)] * rank, i)) for i in range(3))
    zero = zero._replace(encoding=Encoding(np.dtype(np.int32)))
    add_reduction(builder, work, terms.anchor(F32), factor)
    steps = terms.whole(
        data.apply("divide" if rounding.scheme == "Unsigned" else "multiply", terms.stored(factor))
    )
    steps = steps if rounding.scheme == "Symmetric" else steps + terms.stored(zero)
    return steps.clipped(-128, 127), scale, zero


def lay_out_rounding(builder: Builder, group: Group) -> None:
    """For readers that take floats."""
    operation, (x,) = group.first.operation, group.first.inputs
    assert isinstance(operation, RoundToBytes)
    steps, scale, zero = _quantize(builder, x, operation)
    term = builder.epilogue(group, (steps - terms.stored(zero)).to(F32) * terms.stored(scale))
    target = builder.place(group.result, builder.view(x).order)
    builder.assign(terms.encode(term, target.encoding), target)


def lay_out_quantize_rows(builder: Builder, group: Group) -> None:
    operation, (x,), (stored, *grid) = group.first.operation, group.first.inputs, group.first.outputs
    assert isinstance(operation, QuantizeRows)
    steps, scale, zero = _quantize(builder, x, operation.rounding)
    target = builder.allocate(stored, _order_for(stored))
    if any(isinstance(layer.operation, BlockFullyConnected) for layer in stored.consumers):
        target = View.allocate(stored.name, _FLOATS, stored.info.dims)  # it cuts its blocks from floats
    builder.views.update(zip((stored, *grid), (target, scale, zero), strict=True))
    for border in target.borders(operation.padding):
        builder.assign(terms.encode(terms.stored(zero), target.encoding), border)
    builder.assign(terms.encode(steps, target.encoding), target.interior(operation.padding))


def _order_for(stored: Tensor) -> tuple[int, ...] | None:
    """A convolution wants its channels innermost."""
    operation = stored.consumers[0].operation
    return image_order(operation.layout) if isinstance(operation, Convolution) else None
