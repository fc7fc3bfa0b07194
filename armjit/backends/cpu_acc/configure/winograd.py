"""The call of a 3x3 convolution by Winograd's method."""

import numpy as np

from armjit.backends.cpu_acc.configure import packing
from armjit.backends.cpu_acc.configure.expressions import express, traffic_of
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
from armjit.backends.cpu_acc.kernels.winograd import TRANSFORMS, Winograd, WinogradArguments
from armjit.backends.cpu_acc.rounding import ceil_div, round_up, scaled
from armjit.backends.cpu_acc.settings import Settings
from armjit.extents import is_symbolic, less, maximum, where
from armjit.tensors import Array

_BLOCK_BYTES = 256 << 10
"""Of transformed data, which each panel of weights passes over."""
_WITH_TRANSFORMS = 1.3
"""The whole kernel's time, to that of its multiplications."""


def _transformed(values: Array, size: int) -> Array:
    """From [channel, 3, 3, depth] to [channel, point, depth]."""
    transforms = TRANSFORMS[size]
    divisor = transforms.divisor if values.dtype.kind == "f" else 1
    both_ways = np.kron(transforms.weights, transforms.weights) / divisor
    return np.asarray(both_ways.astype(np.float32) @ values.reshape(len(values), 9, -1).astype(np.float32))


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
    isa, dot, size, data, (down, across) = (
        settings.isa,
        dispatch.dot,
        dispatch.size,
        dispatch.data,
        dispatch.slides,
    )
    (batch, _, _, depth), channels, points = data.shape, dispatch.target.shape[3], (size + 2) ** 2
    patch_rows, patch_columns = ceil_div(down.count, size), ceil_div(across.count, size)
    in_image = patch_rows * patch_columns
    microkernel = microkernel_for(
        isa, dot, None if is_symbolic(in_image) else max(in_image, 2), channels, depth
    )
    patches, width = batch * in_image, microkernel.vectors * isa.lanes
    panels = dispatch.weights.derive(
        ("winograd", size, dot, width),
        lambda: packing.panels(_transformed(dispatch.weights.values()[0], size)[None], dot, width),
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
        depth=depth,
        pad_top=down.before,
        pad_left=across.before,
        zeros=constant(np.zeros(run, np.uint8)),
        weights=constant(panels),
        channel_bytes=panels[0, 0].nbytes // width,
        point_weights=panels[0, 0, 0].nbytes,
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
        Winograd(size, microkernel, depth % (4 * isa.lanes // dot.data.size), epilogue),
        arguments,
        ceil_div(patches, block_patches) * parts,
        cycles,
        traffic=traffic_of([dispatch.epilogue]) + data.distinct_bytes + panels.nbytes,
        macs=dispatch.target.size * 9 * depth,
        integer=not dot.sums.is_float,
        scratch=points * (point_bytes + block_patches * width * dot.sums.size),
    )
