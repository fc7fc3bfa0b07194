"""The call of a convolution by Winograd's method."""

import numpy as np

from armjit.backends.cpu_acc.configure import packing
from armjit.backends.cpu_acc.configure.expressions import express, traffic_of
from armjit.backends.cpu_acc.configure.packing import padded
from armjit.backends.cpu_acc.configure.threads import share_out, tiles_for
from armjit.backends.cpu_acc.configure.tiles import (
    cycles_for,
    in_odd_lines,
    microkernel_for,
    prefetch_step,
)
from armjit.backends.cpu_acc.ir.buffers import constant
from armjit.backends.cpu_acc.ir.calls import Call
from armjit.backends.cpu_acc.ir.dispatches import WinogradDispatch
from armjit.backends.cpu_acc.kernels.microkernel import MicrokernelArguments
from armjit.backends.cpu_acc.kernels.transforms import Transform
from armjit.backends.cpu_acc.kernels.winograd import Winograd, WinogradArguments
from armjit.backends.cpu_acc.methods import patches_along
from armjit.backends.cpu_acc.rounding import ceil_div, round_up, scaled
from armjit.backends.cpu_acc.settings import Settings
from armjit.extents import is_symbolic, less, maximum, where
from armjit.tensors import Array

_BLOCK_BYTES = 256 << 10
"""Of transformed data, which each panel of weights passes over."""
_WITH_TRANSFORMS = 1.3
"""The whole kernel's time, to that of its multiplications."""


def _transformed(values: Array, down: Transform, across: Transform) -> Array:
    """From [channel, row, column, depth] to [channel, point, segment and depth]."""
    filled = padded(padded(values, 1, down.taps), 2, across.taps)
    segments = filled.reshape(len(values), down.segments, down.taps, across.segments, across.taps, -1)
    taps = segments.transpose(0, 2, 4, 1, 3, 5).reshape(len(values), down.taps * across.taps, -1)
    both_ways = np.kron(*(x.weights(whole=values.dtype.kind != "f") for x in (down, across)))
    return np.asarray(both_ways.astype(np.float32) @ taps.astype(np.float32))


def _blocks_and_parts(
    threads: int, panels: Array, row_tiles: int, tile_bytes: int, data_bytes: int, cycles: int
) -> tuple[int, int]:
    """Into how many blocks the patches are cut, and into how many parts the channels."""
    # Each block passes over all the weights, so large weights call for large blocks.
    budget = max(_BLOCK_BYTES if panels.nbytes > _BLOCK_BYTES // 2 else _BLOCK_BYTES // 8, panels.nbytes // 2)
    blocks, tiles = ceil_div(row_tiles, max(budget // tile_bytes, 1)), tiles_for(threads, cycles)
    channel_parts = share_out(tiles, blocks, min(panels.shape[1], threads))[0]
    wanted, parts = share_out(tiles, 1, row_tiles)
    by_channels = less(data_bytes, panels.nbytes)
    return where(by_channels, blocks, maximum(blocks, wanted)), where(by_channels, channel_parts, parts)


def configure_winograd(settings: Settings, dispatch: WinogradDispatch) -> Call[WinogradArguments]:
    isa, dot, data, (down, across) = settings.isa, dispatch.dot, dispatch.data, dispatch.slides
    transforms, channels, pixel = dispatch.transforms, dispatch.target.shape[3], data.shape[3]
    batch, points = data.shape[0], transforms[0].side * transforms[1].side
    depth = pixel * transforms[0].segments * transforms[1].segments
    patch_rows, patch_columns = map(patches_along, dispatch.slides, transforms)
    in_image = patch_rows * patch_columns
    microkernel = microkernel_for(
        isa, dot, None if is_symbolic(in_image) else max(in_image, 2), channels, depth
    )
    patches, width = batch * in_image, microkernel.vectors * isa.lanes
    panels = dispatch.weights.derive(
        ("winograd", transforms, dot, width),
        lambda: packing.panels(_transformed(dispatch.weights.values()[0], *transforms)[None], dot, width),
    )

    cycles = scaled(
        cycles_for(isa, dot, patches * points * depth * round_up(channels, width)), _WITH_TRANSFORMS
    )
    run, row_tiles = round_up(depth, dot.group) * dot.data.size, ceil_div(patches, microkernel.rows)
    blocks, parts = _blocks_and_parts(
        settings.threads, panels, row_tiles, points * run * microkernel.rows, points * run * patches, cycles
    )
    block_patches = ceil_div(row_tiles, blocks) * microkernel.rows
    part_channels = ceil_div(panels.shape[1], parts) * width
    parts = ceil_div(channels, part_channels)
    # With room for a last vector to spill.
    point_bytes = in_odd_lines(block_patches * run + 4 * isa.lanes)

    epilogue, operands = express(dispatch.epilogue)
    prefetch = prefetch_step(isa, microkernel, block_patches, rounded_up=False)
    arguments = WinogradArguments(
        data=data.address,
        image_stride=data.strides[0],
        row_stride=data.strides[1],
        pixel_stride=data.strides[2],
        height=down.size,
        width=across.size,
        depth=pixel,
        pad_top=down.before,
        pad_left=across.before,
        dilations=[down.dilation, across.dilation],
        zeros=constant(np.zeros(run, np.uint8)),
        weights=constant(panels),
        channel_bytes=panels[0, 0].nbytes // width,
        point_weights=panels[0, 0].nbytes // points,
        microkernel=MicrokernelArguments(run=run, prefetch_step=prefetch),
        epilogue=operands,
        rows=down.count,
        columns=across.count,
        channels=channels,
        patch_rows=patch_rows,
        patch_columns=patch_columns,
        patches=patches,
        block_patches=block_patches,
        parts=parts,
        part_channels=part_channels,
        point_bytes=point_bytes,
        data_bytes=points * point_bytes,
    )
    return Call(
        Winograd(
            *transforms,
            down.dilation * across.dilation > 1,
            microkernel,
            pixel % (4 * isa.lanes // dot.data.size),
            epilogue,
        ),
        arguments,
        ceil_div(patches, block_patches) * parts,
        cycles,
        traffic=traffic_of([dispatch.epilogue]) + data.distinct_bytes + panels.nbytes,
        macs=dispatch.target.size * down.kernel * across.kernel * pixel,
        integer=not dot.sums.is_float,
        scratch=points * (point_bytes + block_patches * width * dot.sums.size),
    )
