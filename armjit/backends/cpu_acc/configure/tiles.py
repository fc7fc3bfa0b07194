"""The microkernel's tile: how many rows and vectors of sums it keeps in registers."""

import math
from functools import lru_cache

from armjit.backends.cpu_acc.instruction_sets import InstructionSet
from armjit.backends.cpu_acc.ir.dispatches import GemmOperands
from armjit.backends.cpu_acc.kernels.microkernel import Microkernel
from armjit.backends.cpu_acc.rounding import ceil_div, round_up
from armjit.backends.cpu_acc.staging import F32, F64, amx
from armjit.backends.cpu_acc.staging.dot import CodeInstruction, DotInstruction
from armjit.backends.cpu_acc.staging.values import BF16, I8
from armjit.extents import minimum

CACHE_LINE = 64
FAR_BYTES = 1 << 20
"""Tensors of more are unlikely to be in the second-level cache."""
MOST_ROWS = 10
"""Each row of a tile needs a general register for its address."""
_SUMS_OF_A_ROW = 4
"""With so many, a single row keeps up with the second-level cache."""
_STREAMS = 2
"""A core reads memory a fifth faster from two places at once than from one."""
_LATENCY = 8
"""So many independent multiply-adds keep two multipliers busy."""
_MOST_SEPARATE_SUMS = 20
"""Where pairs are multiplied and then added by two instructions, LLVM spills a tile with more registers."""
_LEAST_AMX_ROWS = 12
_LEAST_AMX_DEPTH = 96
"""In bytes. With fewer, the sums' way through the stack costs more than the matrix unit saves."""
_MANY_CHANNELS = 128
"""With so many, one step is enough."""


@lru_cache(maxsize=1024)
def choose_tile(isa: InstructionSet, dot: DotInstruction, rows: int | None, channels: int) -> tuple[int, int]:
    """The rows and vectors of sums that take the fewest cycles, on two multipliers and two load ports.

    Where the rows are not given, as they change from call to call, the choice suits many.
    """
    # With 32 registers, LLVM spills a tile that uses nearly all of them, and a smaller one loses nothing.
    spare = dot.spare_registers + (isa.registers == 32) * (2 if dot.spare_registers != 2 else 5)
    vectors, room = ceil_div(channels, dot.channels(isa)), isa.registers * 4 // dot.sums.size - spare
    latency = _LATENCY if dot.sums.is_float or dot.spare_registers == 1 else 2
    if rows == 1 and dot.row_multiple == 1:
        # Float weights go straight from memory into the multiply; widened ones each need a register.
        parts = ceil_div(
            vectors, min(8, room // 2 + 2 if dot.weights is F32 or dot.weights is F64 else room // 3)
        )
        return 1, vectors if dot.ways > 1 else ceil_div(vectors, parts)

    def cycles(tile: tuple[int, int]) -> float:
        height, width = tile
        widths = [width] * (vectors // width) + [vectors % width] * (vectors % width > 0)
        tiles = ceil_div(rows, height) if rows else 1 / height
        splits_lines = 1.1 if vectors > width and width * isa.lanes % 16 else 1
        loads = height / dot.steps_per_load(isa)
        step = sum(
            max(height * n, loads + n, latency) + 0.2 * loads + 0.4 * n * dot.row_multiple for n in widths
        )
        return splits_lines * tiles * step

    def registers(height: int, width: int) -> int:
        """Those of the sums and of one step's weights, and of the rows where a load serves several steps."""
        return (height + 1) * width + height * (dot.steps_per_load(isa) > 1)

    heights, widths = range(dot.row_multiple, MOST_ROWS + 1, dot.row_multiple), range(1, min(vectors, 4) + 1)
    tiles = [(h, w) for h in heights for w in widths if registers(h, w) <= room]
    if dot.ways > 1:  # its sums are put together in one piece
        tiles = [(h, w) for h, w in tiles if w == vectors]
    if dot.terms > 1 and dot.spare_registers == 2:
        tiles = [(h, w) for h, w in tiles if h * w <= _MOST_SEPARATE_SUMS]
    return min(tiles, key=cycles)


def suits_amx(isa: InstructionSet, dot: DotInstruction, rows: int | None, depth: int, channels: int) -> bool:
    """Whether a product with constant weights is large enough to gain by the matrix unit."""
    if not isa.has("amx-tile") or dot.data not in (I8, BF16) or isinstance(dot, CodeInstruction):
        return False
    has_rows = rows is None or rows >= _LEAST_AMX_ROWS
    least = amx.ROW_BYTES if channels >= _MANY_CHANNELS else _LEAST_AMX_DEPTH
    return has_rows and channels > amx.ROWS and depth * dot.data.size >= least


def amx_microkernel(dot: DotInstruction, channels: int, run: int, taps: int) -> Microkernel:
    unroll, side = choose_unroll(ceil_div(run, dot.group)), 2 * amx.ROWS
    return Microkernel(dot, side, 2, unroll, channels % side, channels >= side, taps > 1, biased=True)


def split_for(isa: InstructionSet, dot: DotInstruction, work: GemmOperands) -> DotInstruction:
    """`dot`, split if the channels would leave enough lanes idle, or a single row would have too few sums."""
    if dot.row_multiple > 1 or dot.terms * dot.data.size != 4 or dot.data is BF16:
        return dot
    (_, taps, run, slack), is_single = work.data, work.tile_rows == 1
    readable = max(round_up(run, dot.group), run + slack * (not dot.sums.is_float))

    def instructions(split: DotInstruction) -> float:
        vectors, steps = ceil_div(work.channels, split.channels(isa)), len(taps) * ceil_div(run, split.group)
        if vectors > _most_split_vectors(isa) or round_up(run, split.group) > readable:
            return math.inf
        step = max(vectors * dot.spare_registers + 0.5, _LATENCY * is_single)
        return steps * step + (3 * vectors * (1 - 1 / split.ways) + 0.1 * steps * step) * (split.ways > 1)

    return min([dot.split(1 << n) for n in range(isa.lanes.bit_length())], key=instructions)


def _most_split_vectors(isa: InstructionSet) -> int:
    return 4 if isa.registers == 32 else 3


def unpacked_microkernel(isa: InstructionSet, dot: DotInstruction) -> Microkernel:
    """For two results. Attention's channels and depth are a sequence's length, so it depends on neither."""
    height, vectors = choose_tile(isa, dot, None, 2 * isa.lanes)
    return Microkernel(dot, height, vectors, unroll=4, remainder=None, packed=False)


def row_panels(isa: InstructionSet, microkernel: Microkernel, channels: int) -> int:
    """How many of a taller tile's panels one row takes at once, so that it has enough independent sums."""
    sums = max(_SUMS_OF_A_ROW, _STREAMS * microkernel.vectors)
    return ceil_div(min(sums, ceil_div(channels, microkernel.dot.channels(isa))), microkernel.vectors)


def choose_unroll(steps: int) -> int:
    return next((n for n in (4, 3, 2, 5, 7) if steps % n == 0), 1)


def microkernel_for(
    isa: InstructionSet,
    dot: DotInstruction,
    rows: int | None,
    channels: int,
    run: int,
    taps: int = 1,
    biased: bool = False,
) -> Microkernel:
    height, vectors = choose_tile(isa, dot, rows, channels)
    width, unroll = vectors * dot.channels(isa), choose_unroll(ceil_div(run, dot.group))
    return Microkernel(dot, height, vectors, unroll, channels % width, channels >= width, taps > 1, biased)


def in_odd_lines(size: int) -> int:
    """At least so many bytes. Rows that lie an odd number of lines apart never crowd one set of the cache."""
    return (ceil_div(size, CACHE_LINE) // 2 * 2 + 1) * CACHE_LINE


def cycles_for(isa: InstructionSet, dot: DotInstruction, macs: int) -> int:
    """On two multipliers that never wait."""
    return macs // (2 * isa.lanes * dot.terms)


def prefetch_step(isa: InstructionSet, microkernel: Microkernel, rows: int, rounded_up: bool = True) -> int:
    """How far each turn of the inner loop prefetches, to have the next panel after so many rows."""
    dot = microkernel.dot
    turn_bytes = microkernel.unroll * dot.terms * dot.weights.size * microkernel.vectors * isa.lanes
    share = turn_bytes * microkernel.rows
    return minimum(ceil_div(share, rows) if rounded_up else share // rows, CACHE_LINE)
