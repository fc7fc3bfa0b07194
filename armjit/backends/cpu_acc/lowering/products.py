"""Fully connected layers and matrix products."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from armjit.backends.cpu_acc.kernels.contraction import BATCH_AXES
from armjit.backends.cpu_acc.kernels.product import Product
from armjit.backends.cpu_acc.lowering import operands, packing, terms
from armjit.backends.cpu_acc.lowering.context import Context
from armjit.backends.cpu_acc.lowering.contractions import (
    Multiplication,
    add_contraction,
    bind_packed,
    bind_rows,
    offsets_of,
)
from armjit.backends.cpu_acc.lowering.fusion import Group
from armjit.backends.cpu_acc.lowering.terms import Term
from armjit.backends.cpu_acc.lowering.tiles import CACHE_LINE, choose_tile, product_for
from armjit.backends.cpu_acc.lowering.views import Encoding, Space, View
from armjit.backends.cpu_acc.lowering.weights import Weights, pack
from armjit.backends.cpu_acc.rounding import ceil_div, round_up
from armjit.backends.cpu_acc.staging.multipliers import Multiplier
from armjit.backends.cpu_acc.staging.values import F32, I32
from armjit.graph import Layer, Tensor
from armjit.layers.contraction import BatchMatMul, FullyConnected, MatMulInteger
from armjit.tensors import Dims


def _identity(rank: int) -> Dims:
    return tuple(range(rank))


def _matrix_operand(
    context: Context, tensor: Tensor, encoding: Encoding, transposed: bool, slack: int
) -> View:
    """[..., rows, depth], contiguous along the depth."""
    order = list(range(len(tensor.info.dims)))
    if transposed:
        order[-2:] = order[-1], order[-2]
    return operands.prepared(context, tensor, encoding, tuple(order), slack=slack).transposed(order)


def lower_product(context: Context, group: Group) -> None:
    layer = group.first
    if _can_pack(layer):
        _with_constant_matrix(context, group, layer)
    elif isinstance(layer.operation, MatMulInteger):
        centred = map(partial(_less_zero_point, context), layer.inputs[:2], layer.inputs[2:])
        _with_any_matrices(context, group, replace(layer, inputs=list(centred)))
    else:
        _with_any_matrices(context, group, layer)


def _can_pack(layer: Layer) -> bool:
    """A constant matrix. For MatMulInteger, with one zero point, while the data has at most one a row."""
    matrix = layer.inputs[1].value
    if matrix is None or matrix.ndim != 2:
        return False
    if not isinstance(layer.operation, MatMulInteger):
        return True
    data_zero, zero = layer.inputs[2].info.dims, layer.inputs[3].value
    return zero is not None and zero.min() == zero.max() and data_zero[-1:] in ((), (1,))


def _less_zero_point(context: Context, tensor: Tensor, zero: Tensor) -> Tensor:
    """A stand-in for `tensor`, kept in the 16 bits that the difference needs."""
    view = context.plan.allocate(tensor.name, Encoding(np.dtype(np.int16)), tensor.info.dims)
    context.plan.assign(terms.encode(context.term(tensor) - context.term(zero), view.encoding), view)
    centred = Tensor(tensor.info, tensor.name, tensor.producer)
    context.views[centred] = view
    return centred


def _transposes(layer: Layer) -> tuple[bool, bool]:
    operation = layer.operation
    if isinstance(operation, BatchMatMul):
        return operation.transpose_x, operation.transpose_y
    return False, isinstance(operation, FullyConnected) and operation.transpose_weights


def _data_rows(context: Context, layer: Layer, multiplier: Multiplier, rows: int, depth: int) -> View:
    """The first operand, as [..., depth]. FullyConnected may have to flatten it."""
    x, swap = layer.inputs[0], _transposes(layer)[0]
    encoding, slack = operands.data_encoding(x.info, multiplier), _slack(multiplier, depth)
    if x.info.dims[-2 if swap else -1 :][:1] == (depth,):
        return _matrix_operand(context, x, encoding, swap, slack)
    if x.info.dims:
        data = operands.prepared(context, x, encoding, _identity(len(x.info.dims)), slack=slack)
    else:
        data = context.view(x)
    flat = data.reshaped((rows, depth))
    if flat is None or not flat.is_contiguous_along(1) or flat.encoding != encoding or slack:
        flat = context.plan.allocate(x.name, encoding, data.shape, slack=slack)
        context.plan.assign(terms.encode(terms.load(data, terms.working_kind(x.info)), encoding), flat)
    return flat.regrouped((rows, depth))


def _slack(multiplier: Multiplier, depth: int) -> int:
    """The bytes that a row's last step reads beyond it."""
    return -depth % multiplier.group * multiplier.data.size


def _constant_weights(layer: Layer) -> Weights:
    """With the bias if that is a constant, or with MatMulInteger's one zero point."""
    (x, matrix, *others), swap = layer.inputs, _transposes(layer)[1]
    weights = Weights(matrix, None, not x.info.data_type.is_float, lambda w: (w if swap else w.T)[None], swap)
    if others and (last := others[-1].value) is not None:
        if isinstance(layer.operation, MatMulInteger):
            weights.zero = int(last.flat[0])
        else:
            weights.bias = others[-1]
    return weights


def _result_of(context: Context, layer: Layer, weights: Weights, sums: Term) -> Term:
    others = layer.inputs[2:]
    if isinstance(layer.operation, MatMulInteger):  # the data's zero point comes with each run
        totals = weights.derive(
            context, "totals", lambda: packing.kept(weights.values().sum(-1).ravel(), np.int32)
        )
        return sums - context.term(others[0]) * terms.stored(context.plan.constant_view(totals))
    if others and weights.bias is None:
        sums = _with_bias(context, sums, others[0])
    return operands.rescaled(context, layer, sums)


def _with_constant_matrix(context: Context, group: Group, layer: Layer) -> None:
    plan, shape, weights = context.plan, layer.outputs[0].info.dims, _constant_weights(layer)
    matrix = weights.tensor.info.dims
    channels, depth = matrix if _transposes(layer)[1] else matrix[::-1]
    rows = math.prod(shape) // channels
    multiplier = operands.choose_multiplier(context, layer.inputs[0].info, weights, one_row=rows == 1)
    data = _data_rows(context, layer, multiplier, rows, depth)
    product = product_for(plan.isa, multiplier, 1 if rows == 1 else None, channels, depth, biased=True)
    arguments = bind_rows(plan, product, offsets_of(data.shape[:-1], data.strides[:-1]), [0], depth)
    arguments |= bind_packed(plan, product, pack(context, weights, product, 1, data.encoding.zero))

    space = Space(shape, _identity(len(shape)), (1, 1, 1, rows, channels))
    term = context.tail(group, _result_of(context, layer, weights, terms.head(multiplier.sums)))
    target = context.place(
        group.result, space.order, lambda view: view.is_contiguous_along(-1) and space.arrange(view)
    )
    work = Multiplication(product, data.address, arguments | {"group_channels": 0}, depth)
    add_contraction(plan, work, term, space, target)


def _with_bias(context: Context, sums: Term, bias: Tensor) -> Term:
    """A bias that is not packed with the weights."""
    if bias.info.dtype.kind == "f":
        return sums + context.term(bias)
    return sums + terms.stored(context.view(bias)).to(sums.kind)


def _matrices(context: Context, layer: Layer, multiplier: Multiplier) -> tuple[View, View]:
    """The operands as [..., rows, depth], ready to multiply, and [..., depth, channels], as it lies."""
    (x, y, *_), (swap_x, swap_y) = layer.inputs, _transposes(layer)
    second = context.view(y)
    if len(second.shape) == 1:
        second = second.regrouped((*second.shape, 1))
    if swap_y:
        second = second.transposed((*range(len(second.shape) - 2), -1, -2))
    depth, encoding = second.shape[-2], operands.data_encoding(x.info, multiplier)
    first = _matrix_operand(context, x, encoding, swap_x, _slack(multiplier, depth))
    if isinstance(layer.operation, FullyConnected) or len(first.shape) == 1:
        flat = (first.size // depth, depth)
        dense = first.reshaped(flat)
        first = (
            dense if dense and dense.is_contiguous_along(1) else context.plan.copied(first).regrouped(flat)
        )
    return first, second


def _with_any_matrices(context: Context, group: Group, layer: Layer) -> None:
    """The second operand is a result, or a stack of matrices, so it is laid out in each run."""
    plan, (x, y, *bias), shape = context.plan, layer.inputs, layer.outputs[0].info.dims
    wider = max(x.info, y.info, key=lambda info: info.dtype.itemsize)
    multiplier = operands.choose_multiplier(context, wider, None)
    first, second = _matrices(context, layer, multiplier)
    stack = np.broadcast_shapes(first.shape[:-2], second.shape[:-2])
    rows, (depth, channels) = first.shape[-2], second.shape[-2:]

    # Attention's channels and depth are a sequence's length, so the kernel must not depend on them.
    height, vectors = choose_tile(plan.isa, multiplier, None, 2 * plan.isa.lanes)
    product = Product(multiplier, height, vectors, unroll=4, remainder=None, packed=False)
    first, second = first.broadcast((*stack, rows, depth)), _stepwise(context, second, y, product)
    second = second.broadcast((*stack, *second.shape[-3:]))

    sums = terms.head(multiplier.sums)
    sums = _with_bias(context, sums, bias[0]) if bias else sums
    plain = isinstance(layer.operation, MatMulInteger)
    term = context.tail(group, sums if plain else operands.rescaled(context, layer, sums))
    padding = (1,) * (BATCH_AXES - len(stack))
    space = Space(shape, _identity(len(shape)), (*padding, *stack, rows, channels))
    target = context.place(
        group.result, space.order, lambda view: (v := space.arrange(view)) and v.is_contiguous_along(-1)
    )
    offsets = offsets_of((rows,), first.strides[-2:-1])
    for index in np.ndindex(stack[:-BATCH_AXES]):  # deeper stacks are rare
        a, b = first.indexed(index), second.indexed(index)
        arguments = bind_rows(plan, product, offsets, [0], depth)
        arguments.update(weights=b.address, weight_stride=b.strides[-3])
        arguments.update(channel_bytes=multiplier.group * multiplier.weights.size, group_channels=0)
        strides = [(0,) * len(padding) + view.strides[: BATCH_AXES - len(padding)] for view in (a, b)]
        work = Multiplication(product, a.address, arguments, depth, *strides)
        add_contraction(plan, work, term, space, target, partial(View.indexed, index=index))


def _stepwise(context: Context, matrices: View, tensor: Tensor, product: Product) -> View:
    """[..., depth, channel] as [..., step, channel, element of the step], with room for whole panels."""
    plan, multiplier, (*stack, depth, channels) = context.plan, product.multiplier, matrices.shape
    encoding, group = Encoding(packing.dtype_of(multiplier.weights)), multiplier.group
    steps, whole = ceil_div(depth, group), round_up(channels, product.vectors * plan.isa.lanes)
    # Rows an odd number of cache lines apart never crowd one set of the cache.
    line = CACHE_LINE // encoding.dtype.itemsize
    row = (round_up(whole * group, line) | line) // group
    copy = plan.allocate(tensor.name, encoding, (*stack, steps, row, group))
    lead = (slice(None),) * len(stack)
    kind = terms.working_kind(tensor.info) if multiplier.data.is_float else I32
    dequantized = multiplier.sums is F32
    for element in range(group):
        source = matrices.indexed((*lead, slice(element, None, group)))
        filled = source.shape[-2]
        term = terms.load(source, kind)
        term = terms.to_real(term, tensor.info) if dequantized else term
        place = copy.indexed((*lead, slice(filled), slice(channels), element))
        plan.assign(terms.encode(term, encoding), place)
        plan.fill(copy.indexed((*lead, slice(filled, None), slice(channels), element)), np.zeros(()))
    return copy.indexed((*lead, slice(None), slice(whole)))
