"""The call that convolutions, fully connected layers and matrix products share."""

import math
from typing import NamedTuple

import numpy as np

from armjit.backends.cpu_acc.configure.expressions import express, traffic_of
from armjit.backends.cpu_acc.configure.packing import pack
from armjit.backends.cpu_acc.configure.threads import share_out, tiles_for
from armjit.backends.cpu_acc.configure.tiles import (
    cycles_for,
    microkernel_for,
    prefetch_step,
    unpacked_microkernel,
)
from armjit.backends.cpu_acc.ir.buffers import Address, constant
from armjit.backends.cpu_acc.ir.calls import Call
from armjit.backends.cpu_acc.ir.dispatches import GemmDispatch, GemmOperands
from armjit.backends.cpu_acc.ir.views import View, offsets_of
from armjit.backends.cpu_acc.kernels.gemm import BATCH_AXES, Gemm, GemmArguments
from armjit.backends.cpu_acc.kernels.microkernel import Microkernel, MicrokernelArguments
from armjit.backends.cpu_acc.rounding import ceil_div, round_up
from armjit.backends.cpu_acc.settings import Settings
from armjit.tensors import Dims

_CHUNK_BYTES = 96 << 10
"""Of weights. Two chunks, the one in use and the next, leave most of a second-level cache to the data."""
_CACHE_BYTES_PER_CYCLE = 32
"""How fast weights arrive at best, which bounds a product of few rows."""


class PreparedGemm(NamedTuple):
    """A multiplication's microkernel, and its weights as that reads them."""

    microkernel: Microkernel
    arguments: MicrokernelArguments
    weights: Address
    weight_strides: Dims
    """Along the batch axes."""
    channel_bytes: int
    group_channels: int
    depth: int
    """The terms in each sum."""


def prepare_gemm(settings: Settings, work: GemmOperands) -> PreparedGemm:
    isa, dot, (start, taps, run), weights = settings.isa, work.dot, work.data, work.weights
    arguments, depth = MicrokernelArguments(run=run * dot.data.size), len(taps) * run
    if isinstance(weights, View):
        microkernel, arguments.weight_stride = unpacked_microkernel(isa, dot), weights.strides[BATCH_AXES]
        where = weights.address, weights.strides[:BATCH_AXES], dot.group * dot.weights.size, 0
    else:
        microkernel = microkernel_for(isa, dot, work.tile_rows, work.channels, run, len(taps), biased=True)
        width = microkernel.vectors * isa.lanes
        panels, bias = pack(weights, dot, width, len(taps), start.encoding.zero)
        arguments.bias = constant(bias)
        where = constant(panels), (0, 0, panels[0].nbytes), panels[0, 0].nbytes // width, bias.shape[1]
    offsets = offsets_of(start.shape[BATCH_AXES:], start.strides[BATCH_AXES:])
    arguments.row_offsets = constant(np.concatenate([offsets, np.full(microkernel.rows, offsets[-1])]))
    if microkernel.windowed:
        arguments.taps, arguments.tap_count = constant(np.array(taps, np.int64)), len(taps)
    return PreparedGemm(microkernel, arguments, *where, depth)


def _block_sizes(settings: Settings, product: PreparedGemm, shape: Dims, cycles: float) -> tuple[int, int]:
    """The rows in a block and the channels in a chunk."""
    *batch, rows, channels = shape
    microkernel, planes, tiles = product.microkernel, math.prod(batch), tiles_for(settings.threads, cycles)
    width = microkernel.vectors * settings.isa.lanes
    panels, row_tiles = ceil_div(channels, width), ceil_div(rows, microkernel.rows)
    panel_bytes = width * product.depth * microkernel.dot.weights.size
    chunks = ceil_div(panels, max(_CHUNK_BYTES // panel_bytes, 1))
    # Threads divide the rows, and so keep their data from layer to layer, unless the weights are far larger.
    if rows * 4 >= channels:
        blocks, more_chunks = share_out(tiles, planes * chunks, row_tiles)
        chunks *= more_chunks
    else:
        wanted, blocks = share_out(tiles, planes, panels)
        chunks = max(chunks, wanted)
    return ceil_div(row_tiles, blocks) * microkernel.rows, ceil_div(panels, chunks) * width


def configure_gemm(settings: Settings, dispatch: GemmDispatch) -> Call[GemmArguments]:
    isa, dot, data = settings.isa, dispatch.operands.dot, dispatch.operands.data.start
    product = prepare_gemm(settings, dispatch.operands)
    microkernel, (epilogue, operands) = product.microkernel, express(dispatch.epilogue)
    *batch, rows, channels = dispatch.target.shape

    planes, bytes_per_channel = math.prod(batch), product.depth * dot.weights.size
    tiled_rows, weight_bytes = round_up(rows, microkernel.rows), channels * bytes_per_channel
    sums = planes * tiled_rows * round_up(channels, isa.lanes)
    cycles = cycles_for(isa, dot, sums * product.depth) + sums * epilogue.cycles / isa.lanes
    cycles = max(cycles, weight_bytes / _CACHE_BYTES_PER_CYCLE)
    block_rows, chunk_channels = _block_sizes(settings, product, dispatch.target.shape, cycles)
    blocks, chunks = ceil_div(rows, block_rows), ceil_div(channels, chunk_channels)

    if microkernel.packed:  # the next chunk is prefetched evenly over this one's work
        product.arguments.prefetch_step = prefetch_step(isa, microkernel, tiled_rows)
    arguments = GemmArguments(
        data=data.address,
        weights=product.weights,
        channel_bytes=product.channel_bytes,
        microkernel=product.arguments,
        epilogue=operands,
        outer_extents=batch,
        data_strides=data.strides[:BATCH_AXES],
        weight_strides=product.weight_strides,
        group_channels=product.group_channels,
        rows=rows,
        block_rows=block_rows,
        blocks=blocks,
        channels=channels,
        chunk_channels=chunk_channels,
        chunks=chunks,
        block_prefetch=chunk_channels * bytes_per_channel // blocks,
    )
    terms = planes * rows * product.depth
    traffic = (
        traffic_of([dispatch.epilogue]) + weight_bytes + min(data.address.buffer.size, terms * dot.data.size)
    )
    kernel, tiles = Gemm(microkernel, epilogue), planes * chunks * blocks
    return Call(kernel, arguments, tiles, cycles, traffic, terms * channels, integer=not dot.sums.is_float)
