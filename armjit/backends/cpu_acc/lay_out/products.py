"""Fully connected layers and matrix products."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from armjit.backends.cpu_acc.configure.tiles import in_odd_lines, unpacked_microkernel
from armjit.backends.cpu_acc.ir import terms
from armjit.backends.cpu_acc.ir.buffers import aligned_copy
from armjit.backends.cpu_acc.ir.dispatches import GemmDispatch, GemmOperands, QuantizeDispatch, Rows
from armjit.backends.cpu_acc.ir.groups import Group
from armjit.backends.cpu_acc.ir.terms import Term
from armjit.backends.cpu_acc.ir.views import Encoding, Space, View
from armjit.backends.cpu_acc.ir.weights import BlockWeights, Weights
from armjit.backends.cpu_acc.kernels.gemm import BATCH_AXES
from armjit.backends.cpu_acc.kernels.low_bit import DATA_TRAILER
from armjit.backends.cpu_acc.lay_out import operands
from armjit.backends.cpu_acc.lay_out.builder import Builder
from armjit.backends.cpu_acc.methods import bfloat16_dot, choose_dot
from armjit.backends.cpu_acc.rounding import ceil_div, round_up
from armjit.backends.cpu_acc.staging.dot import FLOATS, DotInstruction, for_codes
from armjit.backends.cpu_acc.staging.values import F32, F64, I32
from armjit.graph import Layer, Tensor
from armjit.layers.contraction import BatchMatMul, FullyConnected, MatMulInteger
from armjit.layers.low_bit import BlockFullyConnected
from armjit.layers.operation import broadcast
from armjit.tensors import Dims, TensorInfo


def _identity(rank: int) -> Dims:
    return tuple(range(rank))


def _matrix_operand(
    builder: Builder, tensor: Tensor, encoding: Encoding, transposed: bool, slack: int
) -> View:
    """[..., rows, depth], contiguous along the depth."""
    order = list(range(len(tensor.info.dims)))
    if transposed:
        order[-2:] = order[-1], order[-2]
    return operands.prepared(builder, tensor, encoding, tuple(order), slack=slack).transposed(order)


def lay_out_product(builder: Builder, group: Group) -> None:
    layer = group.first
    if _can_pack(layer):
        _with_constant_matrix(builder, group, layer)
    elif isinstance(layer.operation, MatMulInteger):
        centred = map(partial(_less_zero_point, builder), layer.inputs[:2], layer.inputs[2:])
        _with_any_matrices(builder, group, replace(layer, inputs=list(centred)))
    else:
        _with_any_matrices(builder, group, layer)


def _can_pack(layer: Layer) -> bool:
    """A constant matrix. For MatMulInteger, with one zero point, while the data has at most one a row."""
    matrix = layer.inputs[1].value
    if matrix is None or matrix.ndim != 2:
        return False
    if not isinstance(layer.operation, MatMulInteger):
        return True
    data_zero, zero = layer.inputs[2].info.dims, layer.inputs[3].value
    return zero is not None and zero.min() == zero.max() and data_zero[-1:] in ((), (1,))


def _less_zero_point(builder: Builder, tensor: Tensor, zero: Tensor) -> Tensor:
    """A stand-in for `tensor`, kept in the 16 bits that the difference needs."""
    view = View.allocate(tensor.name, Encoding(np.dtype(np.int16)), tensor.info.dims)
    builder.assign(terms.encode(builder.term(tensor) - builder.term(zero), view.encoding), view)
    centred = Tensor(tensor.info, tensor.name, tensor.producer)
    builder.views[centred] = view
    return centred


def _transposes(layer: Layer) -> tuple[bool, bool]:
    operation = layer.operation
    if isinstance(operation, BatchMatMul):
        return operation.transpose_x, operation.transpose_y
    return False, isinstance(operation, FullyConnected) and operation.transpose_weights


def _data_rows(builder: Builder, layer: Layer, dot: DotInstruction, rows: int, depth: int) -> View:
    """The first operand, as [..., depth]. FullyConnected may have to flatten it."""
    x, swap = layer.inputs[0], _transposes(layer)[0]
    encoding, slack = operands.data_encoding(x.info, dot), _slack(dot, depth)
    if x.info.dims[-2 if swap else -1 :][:1] == (depth,):
        return _matrix_operand(builder, x, encoding, swap, slack)
    if x.info.dims:
        data = operands.prepared(builder, x, encoding, _identity(len(x.info.dims)), slack=slack)
    else:
        data = builder.view(x)
    flat = data.reshaped((rows, depth))
    if flat is None or not flat.is_contiguous_along(1) or flat.encoding != encoding or slack:
        flat = View.allocate(x.name, encoding, data.shape, slack=slack)
        builder.assign(terms.encode(terms.load(data, terms.working_type(x.info)), encoding), flat)
    return flat.regrouped((rows, depth))


def _slack(dot: DotInstruction, depth: int) -> int:
    """The bytes that a row's last step reads beyond it."""
    return -depth % dot.group * dot.data.size


def _constant_weights(builder: Builder, layer: Layer) -> Weights:
    """With the bias if that is a constant, or with MatMulInteger's one zero point."""
    (x, matrix, *others), swap = layer.inputs, _transposes(layer)[1]
    cache, integers = builder.settings.weights, not x.info.data_type.is_float
    weights = Weights(cache, matrix, None, integers, lambda w: (w if swap else w.T)[None], swap)
    if others and (last := others[-1].value) is not None:
        if isinstance(layer.operation, MatMulInteger):
            weights.zero = int(last.flat[0])
        else:
            weights.bias = others[-1]
    return weights


def _result_of(builder: Builder, layer: Layer, weights: Weights, sums: Term) -> Term:
    others = layer.inputs[2:]
    if isinstance(layer.operation, MatMulInteger):  # the data's zero point comes with each run
        totals = weights.derive("totals", lambda: aligned_copy(weights.values().sum(-1).ravel(), np.int32))
        return sums - builder.term(others[0]) * terms.stored(View.of_constant(totals))
    if others and weights.bias is None:
        is_wide = weights.integers and layer.inputs[0].info.dtype.itemsize > 1  # its bias may outgrow int32
        sums = _with_bias(builder, sums.to(F64) if is_wide else sums, others[0])
    return operands.rescaled(layer, sums)


def constant_matrix(builder: Builder, layer: Layer) -> tuple[Weights, DotInstruction, bool]:
    """The layer's weights, what multiplies them, and whether they are packed for a single row."""
    weights, result = _constant_weights(builder, layer), layer.outputs[0].info
    one_row = builder.is_one_row(math.prod(result.dims[:-1]), weights.tensor)
    return (
        weights,
        choose_dot(builder.settings, layer.inputs[0].info, weights, one_row, may_narrow=True, may_shift=True),
        one_row,
    )


def _with_constant_matrix(builder: Builder, group: Group, layer: Layer) -> None:
    weights, dot, one_row = constant_matrix(builder, layer)
    rows, depth = math.prod(layer.outputs[0].info.dims[:-1]), weights.tensor.info.dims[_transposes(layer)[1]]
    data, sums = _data_rows(builder, layer, dot, rows, depth), terms.anchor(dot.sums)
    shape = layer.outputs[0].info.dims
    if correction := operands.shift_correction(builder, weights, dot, _rows(data), (*shape[:-1], 1)):
        sums += terms.stored(correction)
    result = _result_of(builder, layer, weights, sums)
    _multiply(builder, group, data, operands.shifted(weights, dot), dot, result, one_row)


def _rows(data: View) -> Rows:
    start = data.indexed((None,) * BATCH_AXES + (slice(None),) * (len(data.shape) - 1) + (0,))
    return Rows(start, (0,), data.shape[-1])


def _multiply(
    builder: Builder,
    group: Group,
    data: View,
    weights: Weights | BlockWeights,
    dot: DotInstruction,
    result: Term,
    one_row: bool,
) -> None:
    shape, rows = group.result.info.dims, math.prod(data.shape[:-1])
    space = Space(shape, _identity(len(shape)), (1, 1, 1, rows, shape[-1]))
    term = builder.epilogue(group, result)
    target = builder.place(
        group.result, space.order, lambda view: view.is_contiguous_along(-1) and space.arrange(view)
    )
    work = GemmOperands(dot, _rows(data), weights, shape[-1], 1 if one_row else None, counts_items=True)
    builder.add(GemmDispatch(operands=work, epilogue=builder.storing(term, space, target)))


def lay_out_low_bit(builder: Builder, group: Group) -> None:
    operation, (x, codes, *others) = group.first.operation, group.first.inputs
    assert isinstance(operation, BlockFullyConnected)
    scales, zeros, *bias = (np.asarray(tensor.value) for tensor in others)
    weights = BlockWeights(
        builder.settings.weights, operation.bits, codes, scales, zeros, bias[0] if bias else None
    )
    takes_bytes = (operation.quantize_data or not x.info.data_type.is_float) and weights.has_whole_zeros
    dot = (takes_bytes and for_codes(builder.isa, operation.bits)) or FLOATS
    form = weights.block, 0 if dot is FLOATS else weights.piece, operation.quantize_data
    data = builder.once((x, form), partial(_in_blocks, builder, x, *form))
    one_row = builder.is_one_row(math.prod(data.shape[:-1]), codes)
    _multiply(builder, group, data, weights, dot, terms.anchor(F32), one_row)


def _in_blocks(builder: Builder, x: Tensor, block: int, piece: int, rescales: bool) -> View:
    """The data as rows of whole blocks: quantized in pieces of this length, or with 0 as floats."""
    (*outer, depth), floats = x.info.dims, Encoding(np.dtype(np.float32))
    pairs = [*[(0, 0)] * len(outer), (0, -depth % block)]
    data = operands.prepared(builder, x, floats, _identity(len(pairs)), pairs)
    if not (piece or rescales):
        return data
    rows, depth = math.prod(outer), data.shape[-1]
    source = builder.arranged(terms.stored(data), Space(data.shape, _identity(len(pairs)), (rows, depth)))
    encoding, width = (
        (Encoding(np.dtype(np.int8)), depth // piece * (piece + DATA_TRAILER)) if piece else (floats, depth)
    )
    target = View.allocate(x.name, encoding, (rows, width))
    stored = terms.store(terms.anchor(F32), target)
    builder.add(QuantizeDispatch(source=source, block=block, piece=piece, rescales=rescales, epilogue=stored))
    return target


def _with_bias(builder: Builder, sums: Term, bias: Tensor) -> Term:
    """A bias that is not packed with the weights."""
    if bias.info.data_type.is_float:
        return sums + builder.term(bias)
    return sums + terms.stored(builder.view(bias)).to(sums.element)


def _matrices(builder: Builder, layer: Layer, dot: DotInstruction) -> tuple[View, View]:
    """The operands as [..., rows, depth], ready to multiply, and [..., depth, channels], as it lies."""
    (x, y, *_), (swap_x, swap_y) = layer.inputs, _transposes(layer)
    second = builder.view(y)
    if len(second.shape) == 1:
        second = second.regrouped((*second.shape, 1))
    if swap_y:
        second = second.transposed((*range(len(second.shape) - 2), -1, -2))
    depth, encoding = second.shape[-2], operands.data_encoding(x.info, dot)
    first = _matrix_operand(builder, x, encoding, swap_x, _slack(dot, depth))
    if isinstance(layer.operation, FullyConnected) or len(first.shape) == 1:
        flat = (math.prod(first.shape[:-1]) if first.shape[-1:] == (depth,) else first.size // depth, depth)
        dense = first.reshaped(flat)
        first = dense if dense and dense.is_contiguous_along(1) else builder.copied(first).regrouped(flat)
    return first, second


def _with_any_matrices(builder: Builder, group: Group, layer: Layer) -> None:
    """The second operand is a result, or a stack of matrices, so it is laid out in each run."""
    (x, y, *bias), shape = layer.inputs, layer.outputs[0].info.dims
    wider = max(x.info, y.info, key=lambda info: info.dtype.itemsize)
    depth = y.info.dims[-1 if _transposes(layer)[1] or len(y.info.dims) == 1 else -2]
    dot = bfloat16_dot(builder.settings, x.info, depth) or choose_dot(builder.settings, wider, None)
    first, second = _matrices(builder, layer, dot)
    stack = TensorInfo(broadcast(first.shape[:-2], second.shape[:-2])).dims
    rows, (depth, channels) = first.shape[-2], second.shape[-2:]

    first, second = first.broadcast((*stack, rows, depth)), _stepwise(builder, second, y, dot)
    second = second.broadcast((*stack, *second.shape[-3:]))

    sums = terms.anchor(dot.sums)
    sums = _with_bias(builder, sums, bias[0]) if bias else sums
    plain = isinstance(layer.operation, MatMulInteger)
    term = builder.epilogue(group, sums if plain else operands.rescaled(layer, sums))
    padding = (1,) * (BATCH_AXES - len(stack))
    space = Space(shape, _identity(len(shape)), (*padding, *stack, rows, channels))
    target = builder.place(
        group.result, space.order, lambda view: (v := space.arrange(view)) and v.is_contiguous_along(-1)
    )
    epilogue, new_axes = builder.storing(term, space, target), (None,) * len(padding)
    for index in np.ndindex(*map(int, stack[:-BATCH_AXES])):  # deeper stacks are rare
        start = first.indexed((*index, *new_axes)).indexed((*[slice(None)] * (BATCH_AXES + 1), 0))
        work = GemmOperands(
            dot,
            Rows(start, (0,), depth),
            second.indexed((*index, *new_axes)),
            channels,
            None,
            counts_items=True,
        )
        builder.add(
            GemmDispatch(operands=work, epilogue=epilogue.with_views(partial(View.indexed, index=index)))
        )


def _stepwise(builder: Builder, matrices: View, tensor: Tensor, dot: DotInstruction) -> View:
    """[..., depth, channel] as [..., step, channel, element of the step], with room for whole panels."""
    (*stack, depth, channels), vectors = matrices.shape, unpacked_microkernel(builder.isa, dot).vectors
    encoding, group = Encoding(terms.dtype_of(dot.weights)), dot.group
    steps, whole = ceil_div(depth, group), round_up(channels, vectors * builder.isa.lanes)
    row = in_odd_lines(whole * group * dot.weights.size) // (group * dot.weights.size)
    copy = View.allocate(tensor.name, encoding, (*stack, steps, row, group))
    lead = (slice(None),) * len(stack)
    element = terms.working_type(tensor.info) if dot.data.is_float else I32
    dequantized = dot.sums is F32
    for place in range(group):
        filled, plane = ceil_div(depth - place, group), copy.indexed((*lead, slice(None), slice(None), place))
        term = terms.load(matrices.taken(-2, place, filled, group), element)
        term = terms.to_real(term, tensor.info) if dequantized else term
        builder.assign(terms.encode(term, encoding), plane.taken(-1, 0, channels).taken(-2, 0, filled))
        builder.fill(plane.taken(-1, 0, channels).sliced(-2, filled, steps), np.zeros(()))
    return copy.taken(-2, 0, whole)
