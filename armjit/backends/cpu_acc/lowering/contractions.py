"""The step that convolutions, fully connected layers and matrix products share."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from armjit.backends.cpu_acc.kernels.contraction import BATCH_AXES, Contraction
from armjit.backends.cpu_acc.kernels.product import Product
from armjit.backends.cpu_acc.lowering.plan import Bound, Plan, numbered, traffic_of
from armjit.backends.cpu_acc.lowering.terms import Term
from armjit.backends.cpu_acc.lowering.tiles import cycles_for, prefetch_step, share_out
from armjit.backends.cpu_acc.lowering.views import Address, Space, View
from armjit.backends.cpu_acc.lowering.weights import Packed
from armjit.backends.cpu_acc.rounding import ceil_div, round_up
from armjit.tensors import Array, Dims

_CHUNK_BYTES = 96 << 10
"""Of weights. Two chunks, the one in use and the next, leave most of a second-level cache to the data."""
_CACHE_BYTES_PER_CYCLE = 32
"""How fast weights arrive at best, which bounds a product of few rows."""


class Multiplication(NamedTuple):
    """A product and what it reads."""

    product: Product
    data: Address
    arguments: Bound
    depth: int
    """The terms in each sum."""
    data_strides: Dims = (0,) * BATCH_AXES
    weight_strides: Dims = (0,) * BATCH_AXES


class _Tiling(NamedTuple):
    channels: int
    chunk_channels: int
    chunks: int
    rows: int
    block_rows: int
    blocks: int


def offsets_of(shape: Dims, strides: Dims) -> Array:
    """The offset of each element of a grid, in C order."""
    offsets = np.zeros((), np.int64)
    for extent, stride in zip(shape, strides, strict=True):
        offsets = np.add.outer(offsets, np.arange(extent, dtype=np.int64) * stride)
    return offsets.ravel()


def bind_packed(plan: Plan, product: Product, packed: Packed) -> Bound:
    channel_bytes = packed.panels[0, 0].nbytes // (product.vectors * plan.isa.lanes)
    return {
        "weights": plan.constant(packed.panels),
        "bias": plan.constant(packed.bias),
        "channel_bytes": channel_bytes,
    }


def bind_rows(plan: Plan, product: Product, offsets: Array, taps: Sequence[int], run: int) -> Bound:
    """The arguments that say where a product's rows lie. `run` counts elements."""
    filled = np.concatenate([offsets, np.full(product.rows, offsets[-1])])
    arguments: Bound = {"offsets": plan.constant(filled), "run": run * product.multiplier.data.size}
    if product.windowed:
        arguments.update(taps=plan.constant(np.array(taps, np.int64)), tap_count=len(taps))
    return arguments


def _tiling(plan: Plan, work: Multiplication, shape: Dims, cycles: float) -> _Tiling:
    *batch, rows, channels = shape
    product, planes, tiles = work.product, math.prod(batch), plan.tiles_for(cycles)
    width = product.vectors * plan.isa.lanes
    panels, row_tiles = ceil_div(channels, width), ceil_div(rows, product.rows)
    panel_bytes = width * work.depth * product.multiplier.weights.size
    chunks = ceil_div(panels, max(_CHUNK_BYTES // panel_bytes, 1))
    # Threads divide the rows, and so keep their data from layer to layer, unless the weights are far larger.
    if rows * 4 >= channels:
        blocks, more_chunks = share_out(tiles, planes * chunks, row_tiles)
        chunks *= more_chunks
    else:
        wanted, blocks = share_out(tiles, planes, panels)
        chunks = max(chunks, wanted)
    chunk_channels, block_rows = ceil_div(panels, chunks) * width, ceil_div(row_tiles, blocks) * product.rows
    chunks, blocks = ceil_div(channels, chunk_channels), ceil_div(rows, block_rows)
    return _Tiling(channels, chunk_channels, chunks, rows, block_rows, blocks)


def add_contraction(
    plan: Plan,
    work: Multiplication,
    term: Term,
    space: Space,
    target: View,
    select: Callable[[View], View] | None = None,
) -> None:
    """`space`, after `select`, has the batch axes, the rows and the channels."""
    result = target.transposed(space.order).regrouped(space.dims)
    shape = (select(result) if select else result).shape
    *batch, rows, channels = shape
    product, multiplier, lanes = work.product, work.product.multiplier, plan.isa.lanes
    arguments = work.arguments | {"data": work.data}
    tail = plan.bind_tail(arguments, term, space, target, select)

    planes, channel_bytes = math.prod(batch), work.depth * multiplier.weights.size
    tiled_rows, weight_bytes = round_up(rows, product.rows), channels * channel_bytes
    sums = planes * tiled_rows * round_up(channels, lanes)
    cycles = cycles_for(plan.isa, multiplier, sums * work.depth) + sums * tail.cycles / lanes
    cycles = max(cycles, weight_bytes / _CACHE_BYTES_PER_CYCLE)
    tiling = _tiling(plan, work, shape, cycles)

    # The next chunk is prefetched evenly over this one's work.
    arguments["prefetch_step"] = prefetch_step(plan.isa, product, tiled_rows) if product.packed else 0
    arguments["block_prefetch"] = tiling.chunk_channels * channel_bytes // tiling.blocks
    arguments.update(numbered("extent", batch), **tiling._asdict())
    arguments |= numbered("data", work.data_strides) | numbered("weights", work.weight_strides)

    terms_read = planes * rows * work.depth
    data_bytes = min(work.data.buffer.size, terms_read * multiplier.data.size)
    traffic = traffic_of([target, *term.views()]) + weight_bytes + data_bytes
    tiles = planes * tiling.chunks * tiling.blocks
    plan.add(Contraction(product, tail), arguments, tiles, cycles, traffic, macs=terms_read * channels)
