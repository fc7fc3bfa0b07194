"""The call of a reduction, a softmax or a layer normalization."""

import math

from armjit.backends.cpu_acc.configure.expressions import express, traffic_of
from armjit.backends.cpu_acc.configure.threads import tiles_for
from armjit.backends.cpu_acc.ir.buffers import constant
from armjit.backends.cpu_acc.ir.calls import Call
from armjit.backends.cpu_acc.ir.dispatches import ReductionDispatch
from armjit.backends.cpu_acc.kernels.arguments import Scalar
from armjit.backends.cpu_acc.kernels.reduction import Reduction, ReductionArguments
from armjit.backends.cpu_acc.rounding import ceil_div, round_up, scaled
from armjit.backends.cpu_acc.settings import Settings
from armjit.backends.cpu_acc.staging import F32
from armjit.extents import is_symbolic, maximum

_CYCLES_PER_VECTOR = {"Softmax": 12, "Normalize": 4, "NormalizeRms": 3}


def _widths(across: int, lines: int) -> tuple[int, ...]:
    """The falling powers of two that cover so many lines."""
    widths = [across >> n for n in range(across.bit_length())]
    if is_symbolic(lines):
        return tuple(dict.fromkeys([*widths[::2], *widths[-1:]]))
    return tuple(n for n in widths if (lines >= n if n == across else lines & n)) or tuple(widths[-1:])


def configure_reduction(settings: Settings, dispatch: ReductionDispatch) -> Call[ReductionArguments]:
    lanes, across, data = settings.isa.lanes, dispatch.across, dispatch.source.views()[0]
    (source, source_operands), (epilogue, operands) = express(dispatch.source), express(dispatch.epilogue)
    *outer, lines, length = data.shape
    if across:
        lines, length = length, lines
    planes, per_vector = math.prod(outer), source.cycles + _CYCLES_PER_VECTOR.get(dispatch.function, 0)
    cycles = (scaled(data.size, per_vector) + scaled(dispatch.target.size, epilogue.cycles)) // lanes
    tiles = maximum(tiles_for(settings.threads, cycles), planes)
    block_lines = round_up(ceil_div(lines * planes, tiles), across or 1)
    blocks = ceil_div(lines, block_lines)
    arguments = ReductionArguments(
        source=source_operands,
        epilogue=operands,
        outer_extents=outer,
        length=length,
        lines=lines,
        block_lines=block_lines,
        blocks=blocks,
        exponentials=None if dispatch.exponentials is None else constant(dispatch.exponentials),
        scale=None if dispatch.scale is None else Scalar(dispatch.scale, F32),
        epsilon=None if dispatch.epsilon is None else Scalar(dispatch.epsilon, F32),
    )
    kernel = Reduction(
        dispatch.function, dispatch.source.element, source, epilogue, len(outer), _widths(across, lines)
    )
    scratch = F32.size * length * (across or 1) if dispatch.function == "Softmax" else 0
    traffic = traffic_of([dispatch.source, dispatch.epilogue])
    return Call(kernel, arguments, planes * blocks, cycles, traffic, scratch=scratch)
