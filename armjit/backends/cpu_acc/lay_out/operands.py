"""The numbers of a convolution or a matrix product: how its data is stored, and what its sums mean."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from armjit.backends.cpu_acc.ir import terms
from armjit.backends.cpu_acc.ir.buffers import aligned_copy
from armjit.backends.cpu_acc.ir.dispatches import GemmDispatch, GemmOperands, Rows
from armjit.backends.cpu_acc.ir.groups import Group
from armjit.backends.cpu_acc.ir.terms import Term
from armjit.backends.cpu_acc.ir.views import Encoding, View
from armjit.backends.cpu_acc.ir.weights import Weights
from armjit.backends.cpu_acc.lay_out.builder import Builder, recoded
from armjit.backends.cpu_acc.lay_out.placement import Padding
from armjit.backends.cpu_acc.staging.dot import DotInstruction
from armjit.backends.cpu_acc.staging.values import F32, I8
from armjit.graph import Layer, Tensor
from armjit.layers.contraction import Contraction
from armjit.tensors import Array, DataType, Dims, TensorInfo


def data_encoding(info: TensorInfo, dot: DotInstruction) -> Encoding:
    dtype = terms.dtype_of(dot.data) if dot.signed_data else np.dtype(np.uint8)
    return Encoding(dtype) if dot.data.is_float else recoded(info, dtype)


def prepared(
    builder: Builder,
    tensor: Tensor,
    encoding: Encoding,
    order: Dims,
    pairs: Sequence[tuple[int, int]] | None = None,
    slack: int = 0,
    producer: Group | None = None,
) -> View:
    """`tensor` in this encoding, contiguous along the last of `order`, and padded with zeros.

    It is copied only if need be, or computed into that form by its elementwise `producer`. `slack` bytes
    after it may be read, to be multiplied by zero.
    """
    padding = Padding(encoding, order, tuple(pairs or [(0, 0)] * len(order)), slack)
    if not padding.adds_anything and not producer:
        view = builder.view(tensor)
        if view.encoding == encoding and view.is_contiguous_along(order[-1]):
            return view
    image = builder.destinations.padded.get((tensor, padding))
    if producer or not (image and builder.view(tensor).coincides(image.interior(padding.pairs))):
        term, image = (
            builder.epilogue(producer) if producer else builder.term(tensor),
            padding.allocate(tensor),
        )
        builder.assign(terms.encode(term, encoding), image.interior(padding.pairs))
    for border in image.borders(padding.pairs):
        builder.fill(border, np.array(encoding.zero))
    return image


def rescaled(layer: Layer, sums: Term) -> Term:
    """The layer's result, from its sums."""
    operation, (x, weights, *_), y = layer.operation, layer.inputs, layer.outputs[0].info
    assert isinstance(operation, Contraction)
    if y.data_type is DataType.Signed32 and not y.quantization:  # a decomposition has asked for the sums
        return sums
    if x.info.quantization is None or weights.info.quantization is None:
        return terms.from_real(sums, y)
    factors = terms.scale_of(x.info) * np.array(weights.info.quantization.scales, np.float32)
    factors = factors / terms.scale_of(y) if y.quantization else factors
    if factors.size > 1:
        factor = by_channel(factors, operation.channel_axes()[1])
    else:
        factor = terms.number(factors[0], F32)
    steps = sums.to(F32) * factor
    return terms.round_steps(steps, *terms.step_range(y)) if y.quantization else terms.from_real(steps, y)


def by_channel(values: Array, axis: int) -> Term:
    """`values` along an axis that is counted from the back."""
    column = values.reshape(-1, *[1] * (-1 - axis))
    return terms.stored(View.of_constant(aligned_copy(column, values.dtype)))


def shifted(weights: Weights, dot: DotInstruction) -> Weights:
    """The weights as `dot` takes them. If that has shifted them, the sums lack `shift_correction`."""
    return (
        replace(weights, zero=weights.zero + shift)
        if dot.data is I8 and (shift := weights.shift)
        else weights
    )


def shift_correction(
    builder: Builder, weights: Weights, dot: DotInstruction, rows: Rows, shape: Dims
) -> View | None:
    """The shift times the sum of each row's data, in this shape. The sums are a product with ones."""
    if dot.data is not I8 or not (shift := weights.shift):
        return None
    ones = replace(
        weights,
        bias=None,
        key=("ones", weights.key),
        arrange=lambda x: np.ones_like(weights.arrange(x)[:, :1]),
    )
    target = View.allocate("row sums", Encoding(np.dtype(np.int32)), shape)
    epilogue = terms.store(terms.anchor(dot.sums) * shift, target.regrouped((1, 1, 1, target.size, 1)))
    builder.add(
        GemmDispatch(operands=GemmOperands(dot, rows, ones, 1, None), epilogue=epilogue, stays_cached=True)
    )
    return target
