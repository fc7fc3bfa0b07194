"""The call of a depthwise convolution or a pool."""

from dataclasses import replace

from armjit.backends.cpu_acc.configure.expressions import express, traffic_of
from armjit.backends.cpu_acc.configure.gemm import prepare_gemm
from armjit.backends.cpu_acc.configure.packing import padded
from armjit.backends.cpu_acc.configure.threads import share_out, tiles_for
from armjit.backends.cpu_acc.configure.tiles import cycles_for, prefetch_step
from armjit.backends.cpu_acc.ir.buffers import constant
from armjit.backends.cpu_acc.ir.calls import Call
from armjit.backends.cpu_acc.ir.dispatches import WindowDispatch
from armjit.backends.cpu_acc.ir.terms import dtype_of
from armjit.backends.cpu_acc.ir.weights import Weights, aligned_copy
from armjit.backends.cpu_acc.kernels.rows import RowAxes
from armjit.backends.cpu_acc.kernels.window import ProducerArguments, Window, WindowArguments
from armjit.backends.cpu_acc.rounding import ceil_div, round_up, scaled
from armjit.backends.cpu_acc.settings import Settings
from armjit.backends.cpu_acc.staging import ElementType
from armjit.extents import is_symbolic, less, maximum, minimum, where
from armjit.tensors import Array

_BAND_BYTES = 192 << 10
"""Scratch memory for the input rows of one chunk of channels. It should stay in the second-level cache."""
_LONG_STRIDE = 64
_MOST_OVERLAP_PERCENT = 20
"""How much of a fused convolution may be computed twice, for the sake of dividing it by rows."""


def _packed(weights: Weights, element: ElementType, lanes: int) -> Array:
    """For each vector of channels: the bias, then each tap."""

    def make() -> Array:
        table = weights.with_bias_first()
        by_vector = padded(table, 0, lanes).reshape(-1, lanes, table.shape[1]).transpose(0, 2, 1)
        return aligned_copy(by_vector, dtype_of(element))

    return weights.derive(("depthwise", lanes, element), make)


def _pixels_at_once(columns: int, element: ElementType) -> int:
    """Eight registers of independent sums keep the multipliers busy; fewer may fit the row better."""
    most = 8 * 4 // element.size
    if is_symbolic(columns):
        return most
    return min(range(most, 0, -1), key=lambda n: ceil_div(columns, n) * (max(n, 6) + 1))


def _tile_sizes(
    settings: Settings, dispatch: WindowDispatch, chunk: int, depth: int, pitch: int, tiles: int
) -> tuple[int, int]:
    """The output rows in a band and the channels in a part.

    A producer spends `depth` multiplies on an input.
    """
    (down, across), (batch, _, _, channels), threads = (
        dispatch.slides,
        dispatch.target.shape,
        settings.threads,
    )
    cached_rows = (_BAND_BYTES * max(settings.isa.lanes // 8, 1) // pitch - down.span) // down.stride + 1
    bands = ceil_div(down.count, maximum(cached_rows, ceil_div(4 * down.span, down.stride)))
    # Bands overlap, but threads that divide the rows keep their data from layer to layer.
    repeated_rows = (down.span - down.stride) * (threads - 1)
    work = down.size * (depth + down.kernel * across.kernel)
    is_cheap = less(100 * repeated_rows * depth, _MOST_OVERLAP_PERCENT * work)
    if threads > 1:
        bands = where(less(1, tiles) * less(batch, threads) * is_cheap, round_up(bands, threads), bands)
    chunks = ceil_div(channels, chunk)
    parts, more_bands = share_out(tiles, batch * bands, chunks)
    # More bands mean more overlap, so they are only for threads that would lack work.
    bands = where(less(batch * bands * parts, 2 * threads), bands * more_bands, bands)
    band_rows = maximum(ceil_div(down.count, bands), minimum(down.span, down.count))
    return band_rows, ceil_div(chunks, parts) * chunk


def configure_window(settings: Settings, dispatch: WindowDispatch) -> Call[WindowArguments]:
    isa, element, (down, across), work = settings.isa, dispatch.element, dispatch.slides, dispatch.producer
    (batch, _, _, channels), taps = dispatch.target.shape, down.kernel * across.kernel
    (source, source_operands), (epilogue, operands) = express(dispatch.source), express(dispatch.epilogue)
    product = work and prepare_gemm(settings, work)
    channels = int(channels)  # the code depends on it
    vectors = ceil_div(channels, isa.lanes)
    vectors = product.microkernel.vectors if product else 2 if vectors > 4 else vectors
    chunk, pixels = vectors * isa.lanes, _pixels_at_once(across.count, element)
    kernel = Window(
        function=dispatch.function,
        element=element,
        size=(down.kernel, across.kernel),
        # Scratch memory has room for all `pixels` windows, so a stride that is never taken must not count.
        stride=across.stride if across.stride <= _LONG_STRIDE or across.count > 1 else _LONG_STRIDE,
        dilation=across.dilation,
        pixels=pixels,
        ragged=across.count % pixels != 0,
        vectors=vectors,
        remainder=channels % chunk,
        source=source,
        microkernel=replace(product.microkernel, prefetches=channels > chunk) if product else None,
        epilogue=epilogue,
    )
    pixel, reach = chunk * element.size, (round_up(across.count, pixels) - 1) * kernel.stride + across.span
    pitch = maximum(reach, across.before + across.size) * pixel

    inputs, outputs, depth = batch * down.size * across.size * channels, dispatch.target.size, 0
    cycles = (scaled(inputs, source.cycles) + scaled(outputs, taps / 2 + epilogue.cycles)) // isa.lanes
    traffic, producer = traffic_of([dispatch.source, dispatch.epilogue]), None
    if work and product:
        data, depth = work.data.start, product.depth
        cycles += cycles_for(isa, work.dot, inputs * depth)
        traffic += data.address.buffer.size + product.weights.buffer.size
        product.arguments.prefetch_step = prefetch_step(isa, product.microkernel, down.size * across.size)
        producer = ProducerArguments(
            data=data.address,
            data_stride=data.strides[0],
            row_axes=product.row_axes,
            place_axes=RowAxes(extents=[across.size], strides=[pitch, pixel]),
            weights=product.weights,
            channel_bytes=product.channel_bytes,
            microkernel=product.arguments,
        )
    tiles = tiles_for(settings.threads, cycles)
    band_rows, part_channels = _tile_sizes(settings, dispatch, chunk, depth, pitch, tiles)
    bands, parts = ceil_div(down.count, band_rows), ceil_div(channels, part_channels)
    arguments = WindowArguments(
        source=source_operands,
        epilogue=operands,
        weights=constant(_packed(dispatch.weights, element, isa.lanes)) if dispatch.weights else None,
        producer=producer,
        height=down.size,
        width=across.size,
        channels=channels,
        pad_top=down.before,
        pad_left=across.before,
        rows=down.count,
        columns=across.count,
        row_stride=down.stride,
        row_span=down.span,
        pitch=pitch,
        tap_pitch=pitch * down.dilation,
        bands=bands,
        band_rows=band_rows,
        parts=parts,
        part_channels=part_channels,
    )
    return Call(
        kernel,
        arguments,
        batch * bands * parts,
        cycles,
        traffic,
        macs=inputs * depth + (outputs * taps if dispatch.weights else 0),
        integer=work is not None and not work.dot.sums.is_float,
        scratch=((band_rows - 1) * down.stride + down.span) * pitch,
    )
