"""The call that convolutions, fully connected layers and matrix products share."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

from armjit.backends.cpu_acc.configure.expressions import express, traffic_of
from armjit.backends.cpu_acc.configure.packing import pack, pack_blocks
from armjit.backends.cpu_acc.configure.threads import share_out, tiles_for
from armjit.backends.cpu_acc.configure.tiles import (
    CACHE_LINE,
    amx_microkernel,
    cycles_for,
    in_odd_lines,
    microkernel_for,
    row_panels,
    split_for,
    suits_amx,
    unpacked_microkernel,
)
from armjit.backends.cpu_acc.instruction_sets import InstructionSet
from armjit.backends.cpu_acc.ir.buffers import Address, constant, words_of
from armjit.backends.cpu_acc.ir.calls import Call
from armjit.backends.cpu_acc.ir.dispatches import GemmDispatch, GemmOperands, QuantizeDispatch, Step
from armjit.backends.cpu_acc.ir.views import View, mergeable_groups, padded_groups
from armjit.backends.cpu_acc.ir.weights import BlockWeights, Weights
from armjit.backends.cpu_acc.kernels.amx import SIDE, AmxGemm
from armjit.backends.cpu_acc.kernels.arguments import UNUSED, Scalar
from armjit.backends.cpu_acc.kernels.expression import Expression
from armjit.backends.cpu_acc.kernels.gemm import BATCH_AXES, AmxArguments, Gemm, GemmArguments
from armjit.backends.cpu_acc.kernels.low_bit import BlockMicrokernel, QuantizeArguments, QuantizeBlocks
from armjit.backends.cpu_acc.kernels.microkernel import Microkernel, MicrokernelArguments
from armjit.backends.cpu_acc.kernels.rows import RowAxes
from armjit.backends.cpu_acc.rounding import ceil_div, round_up, scaled
from armjit.backends.cpu_acc.settings import Settings
from armjit.backends.cpu_acc.staging import F32, amx
from armjit.backends.cpu_acc.staging.dot import CodeInstruction, has_signed_codes
from armjit.backends.cpu_acc.staging.vectors import converts_halves
from armjit.extents import is_symbolic, less, maximum, minimum, typical, where
from armjit.tensors import Dims

_CHUNK_BYTES = 96 << 10
"""Of weights. Two chunks, the one in use and the next, leave most of a second-level cache to the data."""
_AMX_CHUNK_BYTES = 512 << 10
"""Each chunk gathers the rows again, and all CPUs with the matrix unit have 2 MB."""
_CACHED_BYTES = 2 << 20
"""Weights of up to this size stay mostly in a second-level cache."""
_AMX_GAIN = 4
"""Over the dot instruction, with the loads."""
_FEW_WEIGHTS = 1 << 12
"""Many pixels share so few, and their first use hardly counts."""
_FEW_ROWS = 2
"""So many are taken singly."""
_SHALLOW = 128
"""The most steps of a sum beside which its trip through the stack counts."""
_ROW_AXES = 3
"""At least so many, so that matrices, images and batches of images meet the same code."""
_CACHE_BYTES_PER_CYCLE = 32
"""How fast weights arrive at best, which bounds a product of few rows."""


class PreparedGemm(NamedTuple):
    """A multiplication's microkernel, and its weights as that reads them."""

    microkernel: Microkernel
    arguments: MicrokernelArguments
    row_axes: RowAxes
    weights: Address
    weight_strides: Dims
    """Along the batch axes."""
    channel_bytes: int
    group_channels: int
    depth: int
    """The terms in each sum."""
    weight_bytes: int
    wide_bytes: int
    """What a channel's weights take in all, and once they are widened."""


def _row_axes(start: View) -> RowAxes:
    groups = padded_groups(mergeable_groups([start], range(BATCH_AXES, len(start.shape))), _ROW_AXES)
    extents = [math.prod([start.shape[axis] for axis in group]) for group in groups]
    return RowAxes(
        extents=extents[1:], strides=[start.strides[group[-1]] if group else 0 for group in groups]
    )


def _prepare_blocks(isa: InstructionSet, work: GemmOperands, weights: BlockWeights) -> PreparedGemm:
    dot, (start, _, run, _), is_quantized = work.dot, work.data, isinstance(work.dot, CodeInstruction)
    plain = microkernel_for(isa, dot, work.tile_rows, work.channels, run, biased=True)
    width, depth = plain.vectors * isa.lanes, weights.codes.info.dims[1] * weights.block
    (panels, bias), format, zero = pack_blocks(
        weights, width, converts_halves(isa), is_quantized and has_signed_codes(isa)
    )
    microkernel = BlockMicrokernel(**vars(replace(plain, unroll=format.block // dot.group)), format=format)
    arguments = MicrokernelArguments(run=run * dot.data.size, bias=constant(bias), zero=Scalar(zero, F32))
    size = depth // format.block * format.size
    wide = depth // format.block * format._replace(bits=8).size if is_quantized else depth * F32.size
    return PreparedGemm(
        microkernel, arguments, _row_axes(start), constant(panels), (0, 0, 0), size, 0, depth, size, wide
    )


def prepare_gemm(settings: Settings, work: GemmOperands, on_amx: bool = False) -> PreparedGemm:
    isa, dot, (start, taps, run, _), weights = settings.isa, work.dot, work.data, work.weights
    if isinstance(weights, BlockWeights):
        return _prepare_blocks(isa, work, weights)
    arguments, depth = MicrokernelArguments(run=run * dot.data.size), len(taps) * run
    if isinstance(weights, View):
        microkernel, arguments.weight_stride = unpacked_microkernel(isa, dot), weights.strides[BATCH_AXES]
        placed = weights.address, weights.strides[:BATCH_AXES], dot.group * dot.weights.size, 0
    else:
        if on_amx:
            microkernel = amx_microkernel(dot, work.channels, run, len(taps))
        else:
            dot = split_for(isa, dot, work)
            microkernel = microkernel_for(
                isa, dot, work.tile_rows, work.channels, run, len(taps), biased=True
            )
        width = microkernel.width(isa)
        panels, bias = pack(weights, dot, width, len(taps), start.encoding.zero, amx.ROWS if on_amx else 1)
        arguments.bias = constant(bias)
        placed = constant(panels), (0, 0, panels[0].nbytes), panels[0, 0].nbytes // width, bias.shape[1]
    if microkernel.windowed:
        arguments.taps, arguments.tap_count = words_of(taps), len(taps)
    padded = len(taps) * round_up(run, dot.group)
    sizes = padded * dot.weights.size, padded * (microkernel.widened or microkernel).dot.weights.size
    return PreparedGemm(microkernel, arguments, _row_axes(start), *placed, depth, *sizes)


def _block_sizes(
    settings: Settings, product: PreparedGemm, shape: Dims, cycles: int, row_panels: int, chunk_bytes: int
) -> tuple[int, int]:
    """The rows in a block and the channels in a chunk. For single rows, that has groups of `row_panels`."""
    *batch, rows, channels = shape
    microkernel, planes, tiles = product.microkernel, math.prod(batch), tiles_for(settings.threads, cycles)
    together = where(less(_FEW_ROWS, rows), 1, row_panels) if row_panels else 1
    width = microkernel.width(settings.isa) * together
    panels, row_tiles = ceil_div(channels, width), ceil_div(rows, microkernel.rows)
    panel_bytes = width * product.wide_bytes
    chunks = ceil_div(panels, maximum(chunk_bytes // panel_bytes, 1))
    # Threads divide the rows, and so keep their data from layer to layer, unless the weights are far larger.
    row_parts, more_chunks = share_out(tiles, planes * chunks, row_tiles)
    channel_parts, more_blocks = share_out(tiles, planes, panels)
    # Each block of rows would widen the weights again.
    by_channels = less(rows * 4, channels) if microkernel.widened is None else less(settings.threads, panels)
    blocks = where(by_channels, more_blocks, row_parts)
    chunks = where(by_channels, maximum(chunks, channel_parts), chunks * more_chunks)
    return ceil_div(row_tiles, blocks) * microkernel.rows, ceil_div(panels, chunks) * width


def note_cached_weights(steps: Sequence[Step]) -> None:
    """For steps that run again and again: a whole executable, or a loop."""
    products = [step for step in steps if isinstance(step, GemmDispatch)]
    weights = [product.operands.weights for product in products]
    tensors = {
        x.codes if isinstance(x, BlockWeights) else x.tensor for x in weights if not isinstance(x, View)
    }
    all_fit = sum(tensor.info.nbytes for tensor in tensors) <= _CACHED_BYTES
    for product, own in zip(products, weights, strict=True):
        product.stays_cached |= all_fit or (
            isinstance(own, Weights)
            and own.tensor.info.size <= _FEW_WEIGHTS
            and not product.operands.counts_items
        )


def chain_prefetches(calls: Sequence[Call[Any]]) -> None:
    """Each product ends by prefetching the first weights of the next, if those are constants."""
    following = None
    for call in reversed(calls):
        if isinstance(call.arguments, GemmArguments):
            own = cast("Address", call.arguments.weights)
            call.arguments.next_weights = following or own
            following = own if own.buffer.array is not None else following


def _with_prefetches(
    isa: InstructionSet, product: PreparedGemm, rows: int, stays_cached: bool
) -> Microkernel:
    """Sets the arguments so that the next chunk is prefetched evenly over this one's work."""
    microkernel, arguments = product.microkernel, product.arguments
    wide = microkernel.widened or microkernel
    turn_bytes = (
        wide.unroll * wide.dot.terms * wide.vectors * isa.lanes * product.weight_bytes // product.depth
    )
    share, lines = ceil_div(turn_bytes * microkernel.rows, rows), 1
    if streams := not stays_cached and (is_symbolic(share) or share > CACHE_LINE):
        lines = arguments.prefetches = minimum(
            maximum(ceil_div(share, CACHE_LINE), 1), ceil_div(turn_bytes, CACHE_LINE)
        )
    arguments.prefetch_step = minimum(ceil_div(share, lines), CACHE_LINE)
    return replace(microkernel, prefetches=not stays_cached, streams=streams)


def with_finish(microkernel: Microkernel, epilogue: Expression, depth: int) -> Microkernel:
    """A short epilogue after a short sum is worth the longer code that takes it from the registers."""
    is_plain = type(microkernel) is Microkernel and microkernel.packed and not epilogue.is_long
    # Separate multiplies and additions leave AVX2 no register, and LLVM would spill in the inner loop.
    is_plain = is_plain and microkernel.dot.spare_registers != 2
    return replace(microkernel, finishes_in_registers=is_plain and depth <= _SHALLOW * microkernel.dot.group)


def _amx_arguments(work: GemmOperands, product: PreparedGemm, rows: int, stays_cached: bool) -> AmxArguments:
    """It also sets the microkernel's arguments so that the next chunk is prefetched over this one's work."""
    start, taps, run, _ = work.data
    lines_in_step = amx.ROWS * SIDE * 4 // CACHE_LINE
    product.arguments.prefetches = 0 if stays_cached else ceil_div(lines_in_step * SIDE, rows)
    groups = mergeable_groups([start], range(BATCH_AXES, len(start.shape)))
    is_whole = len(taps) == 1 and run * work.dot.data.size == product.channel_bytes
    return AmxArguments(
        pitch=start.strides[groups[0][-1]] if len(groups) == 1 and is_whole else 0,
        gathered_pitch=in_odd_lines(product.channel_bytes + amx.ROW_BYTES),  # the last store goes beyond
        rows_per_step=ceil_div(SIDE, product.channel_bytes // amx.ROW_BYTES),
    )


def configure_gemm(settings: Settings, dispatch: GemmDispatch, is_alone: bool = True) -> Call[GemmArguments]:
    """One that is not alone runs inside another kernel."""
    isa, work = settings.isa, dispatch.operands
    dot, data = work.dot, work.data.start
    on_amx = is_alone and isinstance(work.weights, Weights)
    on_amx = on_amx and suits_amx(
        isa, dot, work.tile_rows, len(work.data.taps) * work.data.run, work.channels
    )
    product = prepare_gemm(settings, work, on_amx)
    microkernel, (epilogue, operands) = product.microkernel, express(dispatch.epilogue)
    shape = dispatch.target.shape
    batch, (*lines, line_rows), channels = shape[:BATCH_AXES], shape[BATCH_AXES:-1], shape[-1]
    rows = math.prod(lines) * line_rows

    planes, bytes_per_channel = math.prod(batch), product.weight_bytes
    tiled_rows, weight_bytes = round_up(rows, microkernel.rows), channels * bytes_per_channel
    panels_for_a_row = 0
    if work.counts_items and microkernel.rows > 1 and (rows == 1 or is_symbolic(rows)):
        panels_for_a_row = row_panels(isa, microkernel, max(typical(channels), 1))
        tiled_rows = where(less(1, rows), tiled_rows, 1)
    sums = planes * tiled_rows * round_up(channels, isa.lanes)
    cycles = cycles_for(isa, dot, sums * product.depth) // (_AMX_GAIN if on_amx else 1)
    cycles += scaled(sums // isa.lanes, epilogue.cycles)
    cycles = maximum(cycles, weight_bytes // _CACHE_BYTES_PER_CYCLE)
    block_rows, chunk_channels = _block_sizes(
        settings,
        product,
        (*batch, rows, channels),
        cycles,
        panels_for_a_row,
        _AMX_CHUNK_BYTES if on_amx else _CHUNK_BYTES,
    )
    blocks, chunks = ceil_div(rows, block_rows), ceil_div(channels, chunk_channels)

    on_matrices = None
    if on_amx:
        on_matrices = _amx_arguments(work, product, tiled_rows, dispatch.stays_cached)
        microkernel = replace(microkernel, streams=not dispatch.stays_cached)
    elif microkernel.packed:
        microkernel = _with_prefetches(isa, product, tiled_rows, dispatch.stays_cached)
        microkernel = with_finish(microkernel, epilogue, product.depth)
    arguments = GemmArguments(
        data=data.address,
        row_axes=product.row_axes,
        weights=product.weights,
        channel_bytes=product.channel_bytes,
        wide_channel_bytes=product.wide_bytes,
        microkernel=product.arguments,
        epilogue=operands,
        outer_extents=batch,
        data_strides=data.strides[:BATCH_AXES],
        weight_strides=product.weight_strides,
        group_channels=product.group_channels,
        rows=rows,
        line_rows=line_rows if lines else UNUSED,
        block_rows=block_rows,
        blocks=blocks,
        channels=channels,
        chunk_channels=chunk_channels,
        chunks=chunks,
        block_prefetch=chunk_channels * bytes_per_channel // blocks,
        next_weights=product.weights,
        amx=on_matrices,
    )
    terms = planes * rows * product.depth
    traffic = (
        traffic_of([dispatch.epilogue])
        + weight_bytes
        + minimum(data.address.buffer.size, terms * dot.data.size)
    )
    kernel = (AmxGemm if on_amx else Gemm)(
        microkernel,
        epilogue,
        panels_for_a_row,
        only_single_rows=rows == 1 and panels_for_a_row > 0,
        has_lines=bool(lines),
    )
    tiles = planes * chunks * blocks
    scratch = chunk_channels * product.wide_bytes if kernel.widens else 0
    if on_matrices:
        scratch = SIDE * cast("int", on_matrices.gathered_pitch)
    return Call(kernel, arguments, tiles, cycles, traffic, terms * channels, not dot.data.is_float, scratch)


def configure_quantize(settings: Settings, dispatch: QuantizeDispatch) -> Call[QuantizeArguments]:
    (source, operands), (rows, columns) = express(dispatch.source), dispatch.source.views()[0].shape
    blocks, cycles = rows * (columns // dispatch.block), rows * columns
    tile_blocks = ceil_div(blocks, tiles_for(settings.threads, cycles))
    arguments = QuantizeArguments(
        source=operands,
        target=dispatch.target.address,
        blocks=blocks,
        tile_blocks=tile_blocks,
        row_blocks=columns // dispatch.block,
    )
    kernel = QuantizeBlocks(source, dispatch.block, dispatch.piece, dispatch.rescales)
    return Call(
        kernel,
        arguments,
        ceil_div(blocks, tile_blocks),
        cycles,
        traffic_of([dispatch.source, dispatch.epilogue]),
    )
