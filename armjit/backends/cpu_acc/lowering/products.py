"""Fully connected layers and matrix products, and the step that they share with convolutions."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from armjit.backends.cpu_acc.kernels.contraction import BATCH_AXES, Contraction
from armjit.backends.cpu_acc.kernels.product import Product
from armjit.backends.cpu_acc.lowering import operands, packing, terms
from armjit.backends.cpu_acc.lowering.context import Context
from armjit.backends.cpu_acc.lowering.fusion import Group
from armjit.backends.cpu_acc.lowering.operands import Packed, Weights
from armjit.backends.cpu_acc.lowering.plan import Bound, Plan, round_up, share_out, traffic_of
from armjit.backends.cpu_acc.lowering.terms import Term
from armjit.backends.cpu_acc.lowering.views import Address, Encoding, Space, View
from armjit.backends.cpu_acc.staging.values import I32
from armjit.graph import Layer, Tensor
from armjit.layers.contraction import BatchMatMul, FullyConnected, MatMulInteger
from armjit.tensors import Array, Dims

_CHUNK_BYTES = 96 << 10
"""Of weights. Two chunks, the one in use and the next, leave most of a second-level cache to the data."""


def bind_packed(plan: Plan, product: Product, packed: Packed) -> Bound:
    channel_bytes = packed.panels[0, 0].nbytes // (product.vectors * plan.isa.lanes)
    return {
        "weights": plan.constant(packed.panels),
        "bias": plan.constant(packed.bias),
        "channel_bytes": channel_bytes,
    }


def cycles_for(plan: Plan, product: Product, macs: float) -> float:
    return macs / (2 * plan.isa.lanes * product.multiplier.group)


def add_contraction(
    plan: Plan,
    product: Product,
    arguments: Bound,
    depth: int,
    data_strides: Sequence[int],
    weight_strides: Sequence[int],
    term: Term,
    space: Space,
    target: View,
    select: Callable[[View], View] | None = None,
) -> None:
    """`space`, after `select`, has the batch axes, the rows and the channels. `depth` terms make each sum."""
    arranged = space.arrange(target)
    assert arranged is not None
    *batch, rows, channels = (select(arranged) if select else arranged).shape
    tail = plan.bind(arguments, "tail", terms.encode(term, target.encoding), space, target, select)
    multiplier, width, planes = product.multiplier, product.vectors * plan.isa.lanes, math.prod(batch)
    macs, channel_bytes = planes * rows * channels * depth, depth * multiplier.weights.size
    worked = planes * round_up(rows, product.rows) * round_up(channels, plan.isa.lanes)
    cycles = cycles_for(plan, product, worked * depth) + worked * tail.cycles / plan.isa.lanes
    cycles = max(cycles, channels * channel_bytes / 32)

    panels, row_tiles = -(-channels // width), -(-rows // product.rows)
    chunks = -(-panels // max(_CHUNK_BYTES // (width * channel_bytes), 1))
    # Threads divide the rows, and so keep their data from layer to layer, unless the weights are far larger.
    if rows * 4 >= channels:
        blocks, more_chunks = share_out(plan.tiles_for(cycles), planes * chunks, row_tiles)
        chunks *= more_chunks
    else:
        wanted, blocks = share_out(plan.tiles_for(cycles), planes, panels)
        chunks = max(chunks, wanted)
    chunk_channels, block_rows = -(-panels // chunks) * width, -(-row_tiles // blocks) * product.rows
    chunks, blocks = -(-channels // chunk_channels), -(-rows // block_rows)

    # The next chunk is prefetched evenly over this one's work, in steps of at most a cache line.
    turn_bytes = product.unroll * multiplier.group * multiplier.weights.size * width
    step = min(-(-turn_bytes // row_tiles), 64) if product.packed else 0
    arguments |= {"prefetch_step": step, "block_prefetch": chunk_channels * channel_bytes // blocks}
    arguments |= {"channels": channels, "chunk_channels": chunk_channels, "chunks": chunks}
    arguments |= {"rows": rows, "block_rows": block_rows, "blocks": blocks}
    arguments.setdefault("group_channels", 0)
    for axis in range(BATCH_AXES):
        arguments |= {
            f"extent{axis}": batch[axis],
            f"data{axis}": data_strides[axis],
            f"weights{axis}": weight_strides[axis],
        }
    traffic = traffic_of([target, *term.views()]) + channels * channel_bytes
    traffic += (
        min(address.buffer.size, planes * rows * depth * multiplier.data.size)
        if isinstance(address := arguments["data"], Address)
        else 0
    )
    plan.add(Contraction(product, tail), arguments, planes * chunks * blocks, cycles, traffic, macs)


def offsets_of(shape: Dims, strides: Dims) -> Array:
    """The offset of each element of a grid, in C order."""
    offsets = np.zeros((), np.int64)
    for extent, stride in zip(shape, strides, strict=True):
        offsets = np.add.outer(offsets, np.arange(extent, dtype=np.int64) * stride)
    return offsets.ravel()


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
    weights = layer.inputs[1]
    if weights.value is not None and weights.value.ndim == 2:
        _with_constant_matrix(context, group, layer)
    else:
        _with_any_matrices(context, group, layer)


def _transposes(layer: Layer) -> tuple[bool, bool]:
    operation = layer.operation
    if isinstance(operation, BatchMatMul):
        return operation.transpose_x, operation.transpose_y
    return False, isinstance(operation, FullyConnected) and operation.transpose_weights


def _with_constant_matrix(context: Context, group: Group, layer: Layer) -> None:
    plan, (x, matrix, *others), shape = context.plan, layer.inputs, layer.outputs[0].info.dims
    swap_data, swap_weights = _transposes(layer)
    channels, depth = matrix.info.dims if swap_weights else matrix.info.dims[::-1]
    rows = math.prod(shape) // channels
    dynamic = isinstance(layer.operation, MatMulInteger)
    late_bias = not dynamic and others and others[0].value is None
    bias = others[0] if others and not dynamic and not late_bias else None
    weights = Weights(
        matrix,
        bias,
        not x.info.data_type.is_float,
        lambda w: (w if swap_weights else w.T)[None],
        swap_weights,
    )
    if dynamic:
        assert others[1].value is not None
        weights.zero = int(others[1].value.flat[0])

    multiplier = operands.choose_multiplier(context, x.info, weights, one_row=rows == 1)
    encoding = operands.data_encoding(x.info, multiplier)
    slack = -depth % multiplier.group * multiplier.data.size
    if x.info.dims[-2 if swap_data else -1 :][:1] == (depth,):
        data = _matrix_operand(context, x, encoding, swap_data, slack)
    else:  # FullyConnected flattens its input
        data = (
            context.view(x)
            if x.info.dims == ()
            else operands.prepared(context, x, encoding, _identity(len(x.info.dims)), slack=slack)
        )
        flat = data.reshaped((rows, depth))
        if flat is None or not flat.is_contiguous_along(1) or flat.encoding != encoding or slack:
            flat = plan.allocate(x.name, encoding, data.shape, slack=slack)
            plan.assign(terms.encode(terms.load(data, terms.working_kind(x.info)), encoding), flat)
        data = flat.regrouped((rows, depth))
    product = operands.product_for(
        plan.isa, multiplier, 1 if rows == 1 else None, channels, depth, biased=True
    )
    packed = operands.pack(context, weights, product, 1, encoding.zero)
    arguments = operands.bind_product(
        context, product, offsets_of(data.shape[:-1], data.strides[:-1]), [0], depth
    )
    arguments |= bind_packed(plan, product, packed) | {"data": data.address}

    sums = terms.head(multiplier.sums)
    if dynamic:
        totals = weights.derive(
            context, "totals", lambda: packing.kept(weights.values().sum(-1).ravel(), np.int32)
        )
        result = sums - context.term(others[0]) * terms.stored(plan.constant_view(totals))
    else:
        result = operands.rescaled(
            context, layer, _with_bias(context, sums, others[0]) if late_bias else sums
        )
    space = Space(shape, _identity(len(shape)), (1, 1, 1, rows, channels))
    term = context.tail(group, result)
    target = context.place(
        group.result, space.order, lambda view: view.is_contiguous_along(-1) and space.arrange(view)
    )
    add_contraction(plan, product, arguments, depth, (0, 0, 0), (0, 0, 0), term, space, target)


def _with_bias(context: Context, sums: Term, bias: Tensor) -> Term:
    """A bias that is not packed with the weights."""
    if bias.info.dtype.kind == "f":
        return sums + context.term(bias)
    return sums + terms.stored(context.view(bias)).to(sums.kind)


def _with_any_matrices(context: Context, group: Group, layer: Layer) -> None:
    """The second operand is a result, or a stack of matrices, so it is laid out in each run."""
    plan, (x, y, *bias), shape = context.plan, layer.inputs, layer.outputs[0].info.dims
    swap_x, swap_y = _transposes(layer)
    multiplier = operands.choose_multiplier(
        context, max(x.info, y.info, key=lambda info: info.dtype.itemsize), None
    )
    encoding = operands.data_encoding(x.info, multiplier)

    second = context.view(y)
    second = second.regrouped((*second.shape, 1)) if len(second.shape) == 1 else second
    second = second.transposed((*range(len(second.shape) - 2), -1, -2)) if swap_y else second
    *_, depth, channels = second.shape
    first = _matrix_operand(context, x, encoding, swap_x, -depth % multiplier.group * multiplier.data.size)
    if isinstance(layer.operation, FullyConnected) or len(first.shape) == 1:
        flat = (first.size // depth, depth)
        dense = first.reshaped(flat)
        first = dense if dense and dense.is_contiguous_along(1) else plan.copied(first).regrouped(flat)
    stack, rows = np.broadcast_shapes(first.shape[:-2], second.shape[:-2]), first.shape[-2]

    # Attention's channels and depth are a sequence's length, so the kernel must not depend on them.
    height, vectors = operands.choose_tile(plan.isa, multiplier, None, 2 * plan.isa.lanes)
    steps = -(-depth // multiplier.group)
    product = Product(multiplier, height, vectors, 4, None, packed=False)
    matrices = _stepwise(context, second, y, product).broadcast(
        (*stack, steps, round_up(channels, vectors * plan.isa.lanes), multiplier.group)
    )
    first = first.broadcast((*stack, rows, depth))

    sums = terms.head(multiplier.sums)
    term = context.tail(
        group, operands.rescaled(context, layer, _with_bias(context, sums, bias[0]) if bias else sums)
    )
    padding = (1,) * (BATCH_AXES - len(stack))
    space = Space(shape, _identity(len(shape)), (*padding, *stack, rows, channels))
    target = context.place(
        group.result, space.order, lambda view: (v := space.arrange(view)) and v.is_contiguous_along(-1)
    )
    for index in np.ndindex(stack[:-BATCH_AXES]):  # deeper stacks are rare
        a, b = (view.indexed(index) for view in (first, matrices))
        arguments = operands.bind_product(context, product, offsets_of((rows,), a.strides[-2:-1]), [0], depth)
        arguments |= {"data": a.address, "weights": b.address, "weight_stride": b.strides[-3]}
        arguments["channel_bytes"] = multiplier.group * multiplier.weights.size
        a_strides, b_strides = ((0,) * len(padding) + v.strides[: BATCH_AXES - len(padding)] for v in (a, b))
        select = partial(View.indexed, index=index)
        add_contraction(plan, product, arguments, depth, a_strides, b_strides, term, space, target, select)


def _stepwise(context: Context, matrices: View, tensor: Tensor, product: Product) -> View:
    """[..., depth, channel] as [..., step, channel, element of the step], with room for whole panels."""
    plan, multiplier, (*stack, depth, channels) = context.plan, product.multiplier, matrices.shape
    encoding, group = Encoding(packing.dtype_of(multiplier.weights)), multiplier.group
    steps, whole = -(-depth // group), round_up(channels, product.vectors * plan.isa.lanes)
    # Rows an odd number of cache lines apart never crowd one set of the cache.
    line = 64 // encoding.dtype.itemsize
    row = (round_up(whole * group, line) | line) // group
    copy = plan.allocate(tensor.name, encoding, (*stack, steps, row, group))
    lead = (slice(None),) * len(stack)
    kind = terms.working_kind(tensor.info) if multiplier.data.is_float else I32
    dequantized = multiplier.sums.size == 4 and multiplier.sums.is_float
    for element in range(group):
        source = matrices.indexed((*lead, slice(element, None, group)))
        filled = source.shape[-2]
        term = terms.load(source, kind)
        term = terms.to_real(term, tensor.info) if dequantized else term
        plan.assign(
            terms.encode(term, encoding), copy.indexed((*lead, slice(filled), slice(channels), element))
        )
        plan.fill(copy.indexed((*lead, slice(filled, None), slice(channels), element)), np.zeros(()))
    return copy.indexed((*lead, slice(None), slice(whole)))
