"""When and how a 3x3 convolution runs by Winograd's method."""

import math
from typing import NamedTuple

import numpy as np

from armjit.backends.cpu_acc.kernels.product import Product
from armjit.backends.cpu_acc.kernels.winograd import TRANSFORMS, Winograd
from armjit.backends.cpu_acc.lowering import operands, packing, terms
from armjit.backends.cpu_acc.lowering.context import Context
from armjit.backends.cpu_acc.lowering.convolutions import Geometry, weights_of
from armjit.backends.cpu_acc.lowering.fusion import Group
from armjit.backends.cpu_acc.lowering.plan import Bound, Plan, traffic_of
from armjit.backends.cpu_acc.lowering.terms import Term
from armjit.backends.cpu_acc.lowering.tiles import (
    CACHE_LINE,
    cycles_for,
    prefetch_step,
    product_for,
    share_out,
)
from armjit.backends.cpu_acc.lowering.views import Space, View
from armjit.backends.cpu_acc.rounding import ceil_div, round_up
from armjit.backends.cpu_acc.staging import multipliers
from armjit.backends.cpu_acc.staging.multipliers import Multiplier
from armjit.graph import Layer
from armjit.layers.convolution import Convolution2d
from armjit.tensors import Array

_BLOCK_BYTES = 256 << 10
"""Of transformed data, which each panel of weights passes over."""
_MEMORY_BYTES_PER_CYCLE = 6
_CACHED_WEIGHTS = 1 << 18
"""More than so many come from memory in each run."""
_WITH_TRANSFORMS = 1.3
"""The whole kernel's time, to that of its multiplications."""


def could_run(layer: Layer) -> bool:
    operation, shape = layer.operation, layer.inputs[1].shape
    if not isinstance(operation, Convolution2d) or shape is None or len(shape) != 4:
        return False
    kernel = tuple(shape[axis] for axis in operation.weight_axes()[1:3])
    return kernel == (3, 3) and operation.stride == operation.dilation == (1, 1) and operation.groups == 1


def _patches(shape: Geometry, size: int) -> tuple[int, int]:
    return ceil_div(shape.slides[0].count, size), ceil_div(shape.slides[1].count, size)


def _multiplier(context: Context, layer: Layer) -> Multiplier:
    integers = layer.inputs[0].info.quantization
    return multipliers.for_words(context.plan.isa) if integers else multipliers.FLOATS


def choose_size(context: Context, layer: Layer, shape: Geometry) -> int | None:
    """The patch size that is quickest for one image, or None for the direct method."""
    assert isinstance(layer.operation, Convolution2d)
    method, (x, weights, *_), lanes = layer.operation.method, layer.inputs, context.plan.isa.lanes
    integers = x.info.quantization is not None
    if integers:
        allowed = x.info.dtype.itemsize == weights.info.dtype.itemsize == 1
    else:
        allowed = context.winograd or method == "Winograd"
    if not allowed or method == "Direct" or not could_run(layer):
        return None
    ours = _multiplier(context, layer)
    theirs = operands.choose_multiplier(context, x.info, weights_of(layer, 1))
    channels = round_up(shape.channels, lanes)

    def cycles(multiplier: Multiplier, points: int, uses: int) -> float:
        count = points * shape.depth * channels
        streaming = (
            count * multiplier.weights.size / _MEMORY_BYTES_PER_CYCLE if count > _CACHED_WEIGHTS else 0
        )
        return max(cycles_for(context.plan.isa, multiplier, count * uses), streaming) + streaming / 4

    costs: dict[int | None, float] = {} if method == "Winograd" else {None: cycles(theirs, 9, shape.pixels)}
    for size in TRANSFORMS:
        patches, points = math.prod(_patches(shape, size)), (size + 2) ** 2
        vectors = ceil_div(shape.depth * ours.data.size, 4 * lanes) + channels // lanes
        costs[size] = cycles(ours, points, round_up(patches, 2)) + patches * points * (3.5 * vectors + 3)
    for size_or_none in sorted(costs, key=costs.__getitem__):
        if size_or_none is None or not integers or _is_exact(context, layer, size_or_none):
            return size_or_none
    return None


def _is_exact(context: Context, layer: Layer, size: int) -> bool:
    """Whether the transformed weights fit int16, and every sum survives its multiplication by the divisor."""
    weights, divisor = weights_of(layer, 1), TRANSFORMS[size].divisor
    gain = max(sum(map(abs, row)) for row in TRANSFORMS[size].weights) ** 2

    def measure() -> tuple[int, int, int]:
        (filters,) = weights.values()
        values = filters.reshape(len(filters), -1)
        above, below = values.clip(0).sum(1).max(), values.clip(None, 0).sum(1).min()
        return int(np.abs(values).max()), int(above), -int(below)

    largest, positive, negative = weights.derive(context, "magnitudes", measure)
    low, high = terms.step_range(layer.inputs[0].info)
    worst = max(positive * high - negative * low, negative * high - positive * low)
    return largest * gain < 2**15 and worst * (divisor & -divisor) < 2**31


def _transformed(values: Array, size: int) -> Array:
    """From [channel, 3, 3, depth] to [channel, point, depth]."""
    transforms = TRANSFORMS[size]
    divisor = transforms.divisor if values.dtype.kind == "f" else 1
    both_ways = np.kron(transforms.weights, transforms.weights) / divisor
    return np.asarray(both_ways.astype(np.float32) @ values.reshape(len(values), 9, -1).astype(np.float32))


class _Tiling(NamedTuple):
    patches: int
    block_patches: int
    parts: int
    part_channels: int
    run: int
    """The bytes of one patch's transformed data at one point."""
    point_bytes: int


def _tiling(
    plan: Plan, product: Product, shape: Geometry, panels: Array, patches: int, tiles: int
) -> _Tiling:
    multiplier, (_, panel_count, points, *_) = product.multiplier, panels.shape
    run = round_up(shape.depth, multiplier.group) * multiplier.data.size
    row_tiles = ceil_div(patches, product.rows)
    # Each block passes over all the weights, so large weights call for large blocks.
    budget = max(_BLOCK_BYTES if panels.nbytes > _BLOCK_BYTES // 2 else _BLOCK_BYTES // 8, panels.nbytes // 2)
    blocks = ceil_div(row_tiles, max(budget // (points * run * product.rows), 1))
    if panels.nbytes > patches * points * run:
        parts = share_out(tiles, blocks, min(panel_count, plan.threads))[0]
    else:
        wanted, parts = share_out(tiles, 1, row_tiles)
        blocks = max(blocks, wanted)
    block_patches = ceil_div(row_tiles, blocks) * product.rows
    part_channels = ceil_div(panel_count, parts) * product.vectors * plan.isa.lanes
    # Room for a last vector to spill, and an odd number of lines, so that points share no set of the cache.
    point_bytes = round_up(block_patches * run + 4 * plan.isa.lanes, CACHE_LINE) | CACHE_LINE
    return _Tiling(
        patches, block_patches, ceil_div(shape.channels, part_channels), part_channels, run, point_bytes
    )


def _bind_image(data: View, shape: Geometry, size: int) -> Bound:
    (down, across), (patch_rows, patch_columns) = shape.slides, _patches(shape, size)
    arguments: Bound = {"data": data.address, "depth": shape.depth, "channels": shape.channels}
    arguments.update(zip(("image_stride", "row_stride", "pixel_stride"), data.strides[:3], strict=True))
    arguments.update(height=down.size, pad_top=down.before, rows=down.count, patch_rows=patch_rows)
    arguments.update(width=across.size, pad_left=across.before, columns=across.count)
    return arguments | {"patch_columns": patch_columns}


def _result(context: Context, layer: Layer, multiplier: Multiplier) -> Term:
    """The bias joins in the tail, after the sums have been transformed back."""
    assert isinstance(layer.operation, Convolution2d)
    sums, bias = terms.head(multiplier.sums), weights_of(layer, 1).biases()
    if bias is not None:
        axis = layer.operation.channel_axes()[1]
        sums += operands.by_channel(context, bias.astype(packing.dtype_of(multiplier.sums)), axis)
    return operands.rescaled(context, layer, sums)


def lower_winograd(context: Context, group: Group, shape: Geometry, size: int) -> None:
    layer, plan, isa = group.first, context.plan, context.plan.isa
    x, weights, multiplier = layer.inputs[0], weights_of(layer, 1), _multiplier(context, layer)
    encoding = operands.data_encoding(x.info, multiplier)
    data = operands.prepared(context, x, encoding, shape.order).transposed(shape.order)
    per_image, points = math.prod(_patches(shape, size)), (size + 2) ** 2
    product = product_for(isa, multiplier, max(per_image, 2), shape.channels, shape.depth)
    patches, width = shape.batch * per_image, product.vectors * isa.lanes
    panels = weights.derive(
        context,
        ("winograd", size, multiplier, width),
        lambda: packing.panels(_transformed(weights.values()[0], size)[None], multiplier, width),
    )

    term = context.tail(group, _result(context, layer, multiplier))
    target = context.place(group.result, shape.order, lambda view: view.is_contiguous_along(shape.order[3]))
    arguments = _bind_image(data, shape, size)
    tail = plan.bind_tail(arguments, term, Space.ordered(target.shape, shape.order), target)

    multiplies = patches * points * shape.depth * round_up(shape.channels, width)
    cycles = _WITH_TRANSFORMS * cycles_for(isa, multiplier, multiplies)
    tiling = _tiling(plan, product, shape, panels, patches, plan.tiles_for(cycles))
    arguments.update(
        tiling._asdict(),
        zeros=plan.constant(np.zeros(tiling.run, np.uint8)),
        data_bytes=points * tiling.point_bytes,
        weights=plan.constant(panels),
        channel_bytes=panels[0, 0].nbytes // width,
        point_weights=panels[0, 0, 0].nbytes,
        prefetch_distance=panels[0, 0, 0].nbytes,
        prefetch_step=prefetch_step(isa, product, tiling.block_patches, rounded_up=False),
    )
    kernel = Winograd(size, product, shape.depth % (4 * isa.lanes // multiplier.data.size), tail)
    tiles = ceil_div(patches, tiling.block_patches) * tiling.parts
    traffic = traffic_of([data, target, *term.views()]) + panels.nbytes
    macs = shape.batch * shape.pixels * shape.taps * shape.depth * shape.channels
    scratch = points * (tiling.point_bytes + tiling.block_patches * width * multiplier.sums.size)
    plan.add(kernel, arguments, tiles, cycles, traffic, macs, scratch)
