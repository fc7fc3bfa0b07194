"""Into how many tiles a kernel's work is cut."""

import math

from armjit.backends.cpu_acc.rounding import ceil_div

_SHARED_CYCLES = 2_000
"""Below this, handing a kernel to other threads costs more than it saves."""
_TILE_CYCLES = 4_000
"""Enough work to hide the cost of claiming a tile."""
_LONG_TILE_CYCLES = 30_000
_TILES_PER_THREAD, _MOST_TILES_PER_THREAD = 4, 32
"""So that a thread that is late leaves something for the others to take."""
_UNINTERRUPTED_CYCLES = 100_000_000
"""The most work in one tile, which Ctrl-C cannot interrupt."""


def is_worth_sharing(threads: int, cycles: float) -> bool:
    return threads > 1 and cycles >= _SHARED_CYCLES


def tiles_for(threads: int, cycles: float) -> int:
    """Enough tiles for the threads, and for Ctrl-C to be heard between them."""
    threads = (
        min(threads, int(2 * cycles / (_SHARED_CYCLES or 1))) if is_worth_sharing(threads, cycles) else 1
    )
    for_threads = 1
    if threads > 1:
        # A long kernel gets more tiles still, so that no thread waits long for another's last one.
        most = min(max(int(cycles / threads / _LONG_TILE_CYCLES), _TILES_PER_THREAD), _MOST_TILES_PER_THREAD)
        for_threads = threads * min(int(cycles / _TILE_CYCLES / threads) or 1, most)
    return max(for_threads, math.ceil(cycles / _UNINTERRUPTED_CYCLES), 1)


def share_out(tiles: int, planes: int, first: int) -> tuple[int, int]:
    """Into how many parts to cut two axes for about so many tiles. The first has at most `first`."""
    wanted = ceil_div(tiles, planes)
    parts = min(wanted, first)
    return parts, ceil_div(wanted, parts)
