"""The call of a depthwise convolution or a pool."""

import math
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from armjit.backends.cpu_acc.configure.expressions import express, traffic_of
from armjit.backends.cpu_acc.configure.gemm import PreparedGemm, configure_gemm, prepare_gemm, with_finish
from armjit.backends.cpu_acc.configure.packing import padded
from armjit.backends.cpu_acc.configure.threads import share_out, tiles_for
from armjit.backends.cpu_acc.configure.tiles import (
    CACHE_LINE,
    FAR_BYTES,
    MOST_ROWS,
    cycles_for,
    prefetch_step,
)
from armjit.backends.cpu_acc.instruction_sets import InstructionSet
from armjit.backends.cpu_acc.ir.buffers import aligned_copy, constant
from armjit.backends.cpu_acc.ir.calls import Call
from armjit.backends.cpu_acc.ir.dispatches import GemmDispatch, SeparableDispatch, WindowDispatch
from armjit.backends.cpu_acc.ir.terms import dtype_of
from armjit.backends.cpu_acc.ir.views import View, mergeable_groups
from armjit.backends.cpu_acc.ir.weights import Weights
from armjit.backends.cpu_acc.kernels.arguments import Scalar
from armjit.backends.cpu_acc.kernels.expression import Expression
from armjit.backends.cpu_acc.kernels.gemm import Gemm
from armjit.backends.cpu_acc.kernels.rows import RowAxes
from armjit.backends.cpu_acc.kernels.sliding import Sliding, SlidingArguments
from armjit.backends.cpu_acc.kernels.window import (
    ConsumerArguments,
    ProducerArguments,
    Window,
    WindowArguments,
)
from armjit.backends.cpu_acc.rounding import ceil_div, round_up, scaled
from armjit.backends.cpu_acc.settings import Settings
from armjit.backends.cpu_acc.staging import ElementType
from armjit.backends.cpu_acc.staging.values import I32
from armjit.extents import is_symbolic, less, maximum, minimum, where
from armjit.tensors import Array

_WHOLE_IMAGE_BYTES = 96 << 10
"""Up to here, a chunk's rows all lie in scratch memory at once."""
_RINGS_BYTES = 256 << 10
"""Of a tile's chunks together. They should stay in the second-level cache."""
_STRIP_PIXELS = 96
"""The least that a strip adds to the ring, so that starting and ending it cost little."""
_LONG_STRIDE = 64
_MOST_OVERLAP_PERCENT = 20
"""How much of a fused convolution may be computed twice, for the sake of dividing it by rows."""


def _packed(dispatch: WindowDispatch, weights: Weights, sliding: Sliding) -> Array:
    """For each vector of channels: the bias, then each tap, or each stack of taps for a dot instruction."""
    dot, lanes, (height, width) = dispatch.dot, sliding.lanes, sliding.size

    def make() -> Array:
        table = weights.with_bias_first()
        if dot:
            bias, taps = table[:, :1].astype(np.int64), table[:, 1:].astype(np.int64)
            bias = bias - int(dispatch.padding) * taps.sum(1, keepdims=True)
            # The first stack may be short. In a lane, the last row comes first.
            rows = np.pad(taps.reshape(-1, height, width), [(0, 0), (-height % dot.terms, 0), (0, 0)])
            stacks = rows.reshape(len(rows), -1, dot.terms, width)[:, :, ::-1].transpose(0, 1, 3, 2)
            words = stacks.astype(dtype_of(dot.data), order="C").view(np.int32)
            table = np.column_stack([bias, words.reshape(len(rows), -1)])
        by_vector = padded(table, 0, lanes).reshape(-1, lanes, table.shape[1]).transpose(0, 2, 1)
        return aligned_copy(np.tile(by_vector, sliding.pixels_in_vector), dtype_of(sliding.element))

    form = lanes, sliding.pixels_in_vector, sliding.element, dot, dispatch.padding
    return weights.derive(("depthwise", form), make)


def _padding(dispatch: WindowDispatch) -> Scalar:
    if dot := dispatch.dot:
        word = np.full(dot.terms, dispatch.padding).astype(dtype_of(dot.data)).view(np.int32)
        return Scalar(word.item(), I32)
    return Scalar(dispatch.padding, dispatch.element)


def _vectors_at_once(columns: int, element: ElementType) -> int:
    """Eight registers of independent sums keep the multipliers busy; fewer may fit the row better."""
    most = 8 * 4 // element.size
    if is_symbolic(columns):
        return most
    return min(range(most, 0, -1), key=lambda n: ceil_div(columns, n) * (max(n, 6) + 1))


def _sliding(
    isa: InstructionSet, dispatch: WindowDispatch, epilogue: Expression, panel: int | None
) -> Sliding:
    """A chunk is as wide as a producer's `panel`."""
    (down, across), channels = dispatch.slides, int(dispatch.target.shape[3])  # the code depends on them
    lanes, pixels_in_vector = isa.lanes, 1
    if 2 * channels <= isa.lanes and (across.stride == 1 or not dispatch.dot):
        lanes = 1 << (channels - 1).bit_length()
        pixels_in_vector = isa.lanes // lanes if across.stride == 1 else 1
    vectors = ceil_div(min(panel or channels, channels), lanes)
    vectors = 2 if vectors > 4 and not panel else vectors
    pixels = pixels_in_vector * min(
        _vectors_at_once(ceil_div(across.count, pixels_in_vector), dispatch.element),
        ceil_div(16, pixels_in_vector),
    )
    return Sliding(
        function=dispatch.function,
        element=dispatch.element,
        dot=dispatch.dot,
        size=(down.kernel, across.kernel),
        # Scratch memory has room for all `pixels` windows, so a stride that is never taken must not count.
        stride=across.stride if across.stride <= _LONG_STRIDE or across.count > 1 else _LONG_STRIDE,
        dilation=across.dilation,
        pixels=pixels,
        ragged=across.count % pixels != 0,
        lanes=lanes,
        pixels_in_vector=pixels_in_vector,
        vectors=vectors,
        remainder=channels % (vectors * lanes),
        has_whole_chunks=channels >= vectors * lanes or not channels % (vectors * lanes),
        epilogue=epilogue,
    )


class _Tiling(NamedTuple):
    """In output rows, and in chunks of channels."""

    strip_rows: int
    band_rows: int
    part_chunks: int


def _tiling(
    threads: int,
    dispatch: WindowDispatch,
    chunks: int,
    depth: int,
    pitch: int,
    tiles: int,
    whole_pixels: bool,
) -> _Tiling:
    """A producer spends `depth` multiplies on an input. With `whole_pixels`, a tile has all the channels."""
    (down, across), batch = dispatch.slides, dispatch.target.shape[0]
    strip_rows = ceil_div(_STRIP_PIXELS, across.size * down.stride)
    # Bands overlap, but threads that divide the rows keep their data from layer to layer.
    work = down.size * (depth + down.kernel * across.kernel)
    cheap_bands = 1 + _MOST_OVERLAP_PERCENT * work // (100 * max(down.span - down.stride, 1) * max(depth, 1))
    if whole_pixels:
        bands = minimum(ceil_div(tiles, batch), maximum(cheap_bands // (2 * threads), 1) * threads)
        bands = maximum(bands, tiles // (32 * threads))
        band_rows = ceil_div(down.count, bands)
        return _Tiling(minimum(strip_rows, band_rows), band_rows, chunks)
    bands = where(less(1, tiles) * less(batch, threads) * less(threads - 1, cheap_bands), threads, 1)
    parts, more_bands = share_out(tiles, batch * bands, chunks)
    # More bands mean more overlap, so they are only for threads that would lack work.
    bands = where(less(batch * bands * parts, 2 * threads), bands * more_bands, bands)
    band_rows = maximum(ceil_div(down.count, bands), minimum(down.span, down.count))
    is_small = less(((band_rows - 1) * down.stride + down.span) * pitch, _WHOLE_IMAGE_BYTES)
    strip_rows = where(is_small, band_rows, minimum(strip_rows, band_rows))
    cached_rings = maximum(_RINGS_BYTES // (((strip_rows - 1) * down.stride + down.span) * pitch), 1)
    return _Tiling(
        strip_rows,
        band_rows,
        ceil_div(chunks, where(is_small, parts, maximum(parts, ceil_div(chunks, cached_rings)))),
    )


def _producer(
    settings: Settings,
    dispatch: WindowDispatch,
    product: PreparedGemm,
    place_axes: RowAxes,
    chunks: int,
    result: View,
) -> ProducerArguments:
    assert dispatch.producer
    data, (down, across) = dispatch.producer.data.start, dispatch.slides
    pixels, pitch = down.size * across.size, data.strides[-2]
    product.arguments.prefetch_step = prefetch_step(settings.isa, product.microkernel, pixels)
    sizes = pitch * down.size, math.prod(result.shape[1:]) * result.itemsize
    tiles, is_far = ceil_div(pixels, product.microkernel.rows) * chunks, less(FAR_BYTES, sum(sizes))
    data_lines, result_lines = (is_far * ceil_div(size, tiles * CACHE_LINE) for size in sizes)
    return ProducerArguments(
        data_pitch=pitch,
        data_lines=data_lines,
        result_lines=result_lines,
        data=data.address,
        data_stride=data.strides[0],
        row_axes=product.row_axes,
        place_axes=place_axes,
        weights=product.weights,
        channel_bytes=product.channel_bytes,
        microkernel=product.arguments,
    )


def configure_window(
    settings: Settings,
    dispatch: WindowDispatch,
    consumer_cycles: int | None = None,
    result: View | None = None,
) -> Call[WindowArguments]:
    """With a consumer, these are its cycles and its `result`."""
    isa, (down, across), work = settings.isa, dispatch.slides, dispatch.producer
    (batch, _, _, channels), taps = dispatch.target.shape, down.kernel * across.kernel
    (source, source_operands), (epilogue, operands) = express(dispatch.source), express(dispatch.epilogue)
    product = work and prepare_gemm(settings, work)
    sliding = _sliding(isa, dispatch, epilogue, product and product.microkernel.width(isa))
    reach = (round_up(across.count, sliding.pixels) - 1) * sliding.stride + across.span
    pitch, chunks = (
        maximum(reach, across.before + across.size) * sliding.pixel_bytes,
        ceil_div(int(channels), sliding.chunk),
    )
    inputs, outputs, depth = batch * down.size * across.size * channels, dispatch.target.size, 0
    cycles = (scaled(inputs, source.cycles) + scaled(outputs, taps / 2 + epilogue.cycles)) // sliding.lanes
    traffic, microkernel = traffic_of([dispatch.source, dispatch.epilogue]), None
    if work and product:
        depth = product.depth
        cycles += cycles_for(isa, work.dot, inputs * depth) + (consumer_cycles or 0)
        traffic += work.data.start.address.buffer.size + product.weights.buffer.size
        microkernel = with_finish(
            replace(product.microkernel, prefetches=chunks > 1 and consumer_cycles is None), source, depth
        )
    else:
        cycles += consumer_cycles or 0
    tiles = tiles_for(settings.threads, cycles)
    strip_rows, band_rows, part_chunks = _tiling(
        settings.threads, dispatch, chunks, depth, pitch, tiles, consumer_cycles is not None
    )
    ring_rows = (strip_rows - 1) * down.stride + down.span
    ring_stride = ring_rows * pitch * less(strip_rows, band_rows)
    place_axes = RowAxes(extents=[ring_rows, across.size], strides=[0, pitch, sliding.pixel_bytes])
    bands, parts = ceil_div(down.count, band_rows), ceil_div(chunks, part_chunks)
    all_rings = ring_rows * pitch + ring_stride * (part_chunks - 1)
    arguments = WindowArguments(
        source=source_operands,
        sliding=SlidingArguments(
            epilogue=operands,
            weights=constant(_packed(dispatch, dispatch.weights, sliding)) if dispatch.weights else None,
            padding=_padding(dispatch),
            columns=across.count,
            pitch=pitch,
            window_pitch=pitch * down.stride,
            tap_pitch=pitch * down.dilation,
            ring_bytes=ring_rows * pitch,
        ),
        producer=product
        and _producer(settings, dispatch, product, place_axes, chunks, result or dispatch.target),
        height=down.size,
        width=across.size,
        channels=channels,
        pad_top=down.before,
        pad_left=across.before,
        rows=down.count,
        row_stride=down.stride,
        row_span=down.span,
        ring_rows=ring_rows,
        ring_stride=ring_stride,
        all_rings=all_rings,
        strip_rows=strip_rows,
        bands=bands,
        band_rows=band_rows,
        parts=parts,
        part_channels=part_chunks * sliding.chunk,
    )
    return Call(
        Window(source, microkernel, sliding),
        arguments,
        batch * bands * parts,
        cycles,
        traffic,
        macs=inputs * depth + (outputs * taps if dispatch.weights else 0),
        integer=work is not None and not work.dot.sums.is_float,
        scratch=all_rings,
    )


def configure_separable(settings: Settings, dispatch: SeparableDispatch) -> Call[WindowArguments]:
    window, strip = dispatch.window, dispatch.window.target
    product = configure_gemm(
        settings,
        GemmDispatch(operands=dispatch.operands, epilogue=dispatch.epilogue, stays_cached=True),
        is_alone=False,
    )
    call = configure_window(settings, window, product.cycles, dispatch.target)
    assert isinstance(call.kernel, Window) and isinstance(product.kernel, Gemm)
    pixel_bytes = strip.shape[3] * strip.itemsize  # the view's stride means nothing where an extent is 1
    strip_rows, row_bytes = cast("int", call.arguments.strip_rows), strip.shape[2] * pixel_bytes
    is_flat = (
        len(mergeable_groups([dispatch.target, *dispatch.epilogue.views()], (1, 3))) < 2
        and strip.shape[2] != 1
    )
    offset = round_up(call.scratch, CACHE_LINE)
    overrun = MOST_ROWS * pixel_bytes + CACHE_LINE  # a ragged tile reads on
    call.arguments.consumer = ConsumerArguments(
        gemm=product.arguments,
        strip_offset=offset,
        row_bytes=row_bytes,
        rows_at_once=strip_rows if is_flat else 1,
    )
    return replace(
        call,
        kernel=replace(call.kernel, consumer=product.kernel),
        traffic=call.traffic - strip.distinct_bytes + traffic_of([dispatch.epilogue]),
        macs=call.macs + product.macs,
        integer=product.integer,
        scratch=offset + strip_rows * row_bytes + overrun,
    )
