"""The calls that gather and resize."""

from armjit.backends.cpu_acc.configure.expressions import express, traffic_of
from armjit.backends.cpu_acc.configure.threads import tiles_for
from armjit.backends.cpu_acc.ir.buffers import FAULT
from armjit.backends.cpu_acc.ir.calls import Call
from armjit.backends.cpu_acc.ir.dispatches import GatherDispatch, ResizeDispatch
from armjit.backends.cpu_acc.kernels.mapping import Gather, GatherArguments, Resize, ResizeArguments
from armjit.backends.cpu_acc.rounding import ceil_div, scaled
from armjit.backends.cpu_acc.settings import Settings
from armjit.extents import is_symbolic, maximum


def configure_gather(settings: Settings, dispatch: GatherDispatch) -> Call[GatherArguments]:
    lanes, (batch, outer, positions, columns) = settings.isa.lanes, dispatch.target.shape
    (indices, index_operands), (source, source_operands) = express(dispatch.indices), express(dispatch.source)
    (epilogue, operands), extents = express(dispatch.epilogue), dispatch.source.views()[0].shape[2:-1]
    extents, panel = ((dispatch.packed_rows,), extents[1]) if dispatch.packed_rows else (extents, 0)
    cycles = batch * outer * positions * (6 + scaled(columns, epilogue.cycles) // lanes)
    tiles = maximum(tiles_for(settings.threads, cycles), batch * outer)
    block_positions = ceil_div(positions * batch * outer, tiles)
    blocks = ceil_div(positions, block_positions)
    arguments = GatherArguments(
        indices=index_operands,
        source=source_operands,
        epilogue=operands,
        indexed_extents=extents,
        outer=outer,
        columns=columns,
        positions=positions,
        block_positions=block_positions,
        blocks=blocks,
        fault=FAULT,
    )
    kernel = Gather(indices, source, epilogue, len(extents), 2 * lanes, panel)
    traffic = traffic_of([dispatch.indices, dispatch.epilogue]) + dispatch.target.distinct_bytes
    return Call(kernel, arguments, batch * outer * blocks, cycles, traffic)


def configure_resize(settings: Settings, dispatch: ResizeDispatch) -> Call[ResizeArguments]:
    lanes, (batch, rows, columns, channels) = settings.isa.lanes, dispatch.target.shape
    (source, source_operands), (epilogue, operands) = express(dispatch.source), express(dispatch.epilogue)
    arguments = ResizeArguments(
        source=source_operands,
        epilogue=operands,
        tables=dispatch.tables,
        rows=rows,
        columns=columns,
        channels=channels,
    )
    is_narrow = not is_symbolic(channels) and channels < 4 * lanes
    kernel = Resize(source, epilogue, dispatch.blends, 2 * lanes, channels if is_narrow else None)
    cycles = scaled(
        batch * rows * columns * ceil_div(channels, lanes), epilogue.cycles + 2 * sum(dispatch.blends)
    )
    return Call(kernel, arguments, batch * rows, cycles, traffic_of([dispatch.source, dispatch.epilogue]))
