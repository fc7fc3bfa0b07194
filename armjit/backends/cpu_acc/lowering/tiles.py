"""How work is cut up: into the sums that registers hold, and the tiles that threads share."""

from functools import lru_cache

from armjit.backends.cpu_acc.instruction_sets import InstructionSet
from armjit.backends.cpu_acc.kernels.product import Product
from armjit.backends.cpu_acc.rounding import ceil_div
from armjit.backends.cpu_acc.staging.multipliers import Multiplier

CACHE_LINE = 64
OUTER_AXES = 3
"""Kernels over any rank have at least this many, so that a new batch size meets the same code."""
_MOST_ROWS = 10
"""Each row of a tile needs a general register for its address."""
_MOST_SEPARATE_SUMS = 20
"""Where pairs are multiplied and then added by two instructions, LLVM spills a tile with more registers."""


def share_out(tiles: int, planes: int, first: int) -> tuple[int, int]:
    """Into how many parts to cut two axes for about so many tiles. The first has at most `first`."""
    wanted = ceil_div(tiles, planes)
    parts = min(wanted, first)
    return parts, ceil_div(wanted, parts)


@lru_cache(maxsize=1024)
def choose_tile(
    isa: InstructionSet, multiplier: Multiplier, rows: int | None, channels: int
) -> tuple[int, int]:
    """The rows and vectors of sums that take the fewest cycles, on two multipliers and two load ports.

    Where the rows are not given, as they change from call to call, the choice suits many.
    """
    # With 32 registers, LLVM spills a tile that uses nearly all of them, and a smaller one loses nothing.
    spare = multiplier.spare_registers + (isa.registers == 32) * (2 if multiplier.spare_registers != 2 else 5)
    vectors, room = ceil_div(channels, isa.lanes), isa.registers * 4 // multiplier.sums.size - spare
    latency = 8 if multiplier.sums.is_float or multiplier.spare_registers == 1 else 2
    if rows == 1 and multiplier.row_multiple == 1:
        # Float weights go straight from memory into the multiply; widened ones each need a register.
        parts = ceil_div(vectors, min(8, room // 2 + 2 if multiplier.sums.is_float else room // 3))
        return 1, ceil_div(vectors, parts)

    def cycles(tile: tuple[int, int]) -> float:
        height, width = tile
        widths = [width] * (vectors // width) + [vectors % width] * (vectors % width > 0)
        tiles = ceil_div(rows, height) if rows else 1 / height
        splits_lines = 1.1 if vectors > width and width * isa.lanes % 16 else 1
        step = sum(max(height * n, height + n, latency) + 0.2 * height + 0.4 * n for n in widths)
        return splits_lines * tiles * step

    weight_registers = multiplier.row_multiple
    heights = range(multiplier.row_multiple, _MOST_ROWS + 1, multiplier.row_multiple)
    tiles = [
        (h, w) for h in heights for w in range(1, min(vectors, 4) + 1) if (h + weight_registers) * w <= room
    ]
    if multiplier.group == 2 and multiplier.spare_registers == 2:
        tiles = [(h, w) for h, w in tiles if h * w <= _MOST_SEPARATE_SUMS]
    return min(tiles, key=cycles)


def choose_unroll(steps: int) -> int:
    return next((n for n in (4, 3, 2, 5, 7) if steps % n == 0), 1)


def product_for(
    isa: InstructionSet,
    multiplier: Multiplier,
    rows: int | None,
    channels: int,
    run: int,
    taps: int = 1,
    biased: bool = False,
) -> Product:
    height, vectors = choose_tile(isa, multiplier, rows, channels)
    width, unroll = vectors * isa.lanes, choose_unroll(ceil_div(run, multiplier.group))
    return Product(multiplier, height, vectors, unroll, channels % width, channels >= width, taps > 1, biased)


def cycles_for(isa: InstructionSet, multiplier: Multiplier, macs: float) -> float:
    """On two multipliers that never wait."""
    return macs / (2 * isa.lanes * multiplier.group)


def prefetch_step(isa: InstructionSet, product: Product, rows: int, rounded_up: bool = True) -> int:
    """How far each turn of the inner loop prefetches, to have the next panel after so many rows."""
    multiplier = product.multiplier
    turn_bytes = product.unroll * multiplier.group * multiplier.weights.size * product.vectors * isa.lanes
    share = turn_bytes * product.rows
    return min(ceil_div(share, rows) if rounded_up else share // rows, CACHE_LINE)
