"""Into how many tiles a kernel's work is cut.

With symbolic extents these are formulas, which binding evaluates. There a division by 0 gives 0.
"""

from armjit.backends.cpu_acc.rounding import ceil_div
from armjit.extents import less, maximum, minimum

_SHARED_CYCLES = 2_000
"""Below this, handing a kernel to other threads costs more than it saves."""
_TILE_CYCLES = 4_000
"""Enough work to hide the cost of claiming a tile."""
_LONG_TILE_CYCLES = 30_000
_TILES_PER_THREAD, _MOST_TILES_PER_THREAD = 4, 32
"""So that a thread that is late leaves something for the others to take."""
_UNINTERRUPTED_CYCLES = 100_000_000
"""The most work in one tile, which Ctrl-C cannot interrupt."""


def is_worth_sharing(threads: int, cycles: int, tiles: int) -> int:
    """1 or 0."""
    return less(1, minimum(_busy_threads(threads, cycles), tiles))


def _busy_threads(threads: int, cycles: int) -> int:
    return minimum(threads, maximum(2 * cycles // (_SHARED_CYCLES or 1), 1))


def tiles_for(threads: int, cycles: int) -> int:
    """Enough tiles for the threads, and for Ctrl-C to be heard between them."""
    for_threads = busy = _busy_threads(threads, cycles)
    if threads > 1:
        # A long kernel gets more tiles still, so that no thread waits long for another's last one.
        share = cycles // busy
        most = minimum(maximum(share // _LONG_TILE_CYCLES, _TILES_PER_THREAD), _MOST_TILES_PER_THREAD)
        for_threads = busy * minimum(maximum(share // _TILE_CYCLES, 1), most)
    return maximum(for_threads, ceil_div(cycles, _UNINTERRUPTED_CYCLES))


def share_out(tiles: int, planes: int, first: int) -> tuple[int, int]:
    """Into how many parts to cut two axes for about so many tiles. The first has at most `first`."""
    wanted = ceil_div(tiles, planes)
    parts = minimum(wanted, first)
    return parts, ceil_div(wanted, parts)
