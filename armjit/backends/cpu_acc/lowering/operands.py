"""The numbers of a contraction: what is multiplied, by which instruction, and what the sums mean."""

from collections.abc import Sequence

import numpy as np

from armjit.backends.cpu_acc.lowering import packing, terms
from armjit.backends.cpu_acc.lowering.context import Context, borders, interior, recoded
from armjit.backends.cpu_acc.lowering.terms import Term
from armjit.backends.cpu_acc.lowering.views import Encoding, View
from armjit.backends.cpu_acc.lowering.weights import Weights
from armjit.backends.cpu_acc.staging import multipliers
from armjit.backends.cpu_acc.staging.multipliers import Multiplier
from armjit.backends.cpu_acc.staging.values import F32
from armjit.graph import Layer, Tensor
from armjit.layers.contraction import Contraction
from armjit.tensors import Array, Dims, TensorInfo


def choose_multiplier(
    context: Context, data: TensorInfo, weights: Weights | None, one_row: bool = False
) -> Multiplier:
    """For weights that are None, any 8-bit values may come."""
    if data.data_type.is_float:
        return multipliers.FLOATS
    if data.dtype.itemsize > 1 or (weights and weights.tensor.info.dtype.itemsize > 1):
        return multipliers.DOUBLES
    small, isa = weights is not None and weights.fit_bytes(context), context.plan.isa
    # With one row, each weight is used once and its size is all that matters.
    return (small and multipliers.for_bytes(isa)) or multipliers.for_words(isa, small and one_row)


def data_encoding(info: TensorInfo, multiplier: Multiplier) -> Encoding:
    dtype = packing.dtype_of(multiplier.data) if multiplier.signed_data else np.dtype(np.uint8)
    return Encoding(dtype) if dtype.kind == "f" else recoded(info, dtype)


def prepared(
    context: Context,
    tensor: Tensor,
    encoding: Encoding,
    order: Dims,
    pairs: Sequence[tuple[int, int]] | None = None,
    slack: int = 0,
) -> View:
    """`tensor` in this encoding, contiguous along the last of `order`, and padded with zeros.

    It is copied only if need be. `slack` bytes after it may be read, to be multiplied by zero.
    """
    plan, shape = context.plan, tensor.info.dims
    pairs = pairs or [(0, 0)] * len(shape)
    waiting = context.waiting.get(tensor)
    if not slack and not any(map(any, pairs)) and not waiting:
        view = context.view(tensor)
        if view.encoding == encoding and view.is_contiguous_along(order[-1]):
            return view
    group = context.absorb(tensor) if waiting and not waiting.head else None
    term = context.tail(group) if group else context.term(tensor)
    outer = tuple(n + sum(pair) for n, pair in zip(shape, pairs, strict=True))
    copy = plan.allocate(tensor.name, encoding, outer, order, slack)
    for border in borders(copy, pairs):
        plan.fill(border, np.array(encoding.zero))
    plan.assign(terms.encode(term, encoding), interior(copy, pairs))
    return copy


def rescaled(context: Context, layer: Layer, sums: Term) -> Term:
    """The layer's result, from its sums."""
    operation, (x, weights, *_), y = layer.operation, layer.inputs, layer.outputs[0].info
    assert isinstance(operation, Contraction)
    if x.info.quantization is None or weights.info.quantization is None:
        return terms.from_real(sums, y)
    factors = terms.scale_of(x.info) * np.array(weights.info.quantization.scales, np.float32)
    factors = factors / terms.scale_of(y) if y.quantization else factors
    if factors.size > 1:
        factor = by_channel(context, factors, operation.channel_axes()[1])
    else:
        factor = terms.number(factors[0], F32)
    steps = sums.to(F32) * factor
    return terms.round_steps(steps, *terms.step_range(y)) if y.quantization else terms.from_real(steps, y)


def by_channel(context: Context, values: Array, axis: int) -> Term:
    """`values` along an axis that is counted from the back."""
    column = values.reshape(-1, *[1] * (-1 - axis))
    return terms.stored(context.plan.constant_view(packing.kept(column, values.dtype)))
