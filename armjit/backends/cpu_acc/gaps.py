"""First fit, on a list of the gaps in a region of memory.

Python runs this where sizes are numbers, and the binder where they are symbolic. So the list is a part of a
table of words: from `at` on, the number of gaps, the highest end so far, and each gap's start and stop, in
their order. The last gap never ends.
"""

from typing import Any

ALIGNMENT = 64
TOP = 1
"""Where in the list the highest end is."""
_LARGEST_BLOCK = 1 << 44
"""Far beyond any machine's memory, and small enough that no sum of blocks overflows."""


def words_needed(blocks: int) -> int:
    return 2 + 2 * (blocks + 1)


def start_empty(words: Any, at: int) -> None:
    words[at], words[at + 1], words[at + 2], words[at + 3] = 1, 0, 0, 2**63 - 1


def _rounded(size: int) -> int:
    return (min(max(size, 1), _LARGEST_BLOCK) + ALIGNMENT - 1) // ALIGNMENT * ALIGNMENT


def take(words: Any, at: int, size: int) -> int:
    """The offset of a new block. The lowest gap that fits is the likeliest to be cached."""
    size, gap = _rounded(size), at + 2
    while words[gap + 1] - words[gap] < size:
        gap += 2
    offset: int = words[gap]
    words[gap] += size
    words[at + TOP] = max(words[at + TOP], offset + size)
    if words[gap] == words[gap + 1]:
        _remove(words, at, gap)
    return offset


def give_back(words: Any, at: int, offset: int, size: int) -> None:
    end, gap = offset + _rounded(size), at + 2
    while words[gap + 1] < offset:
        gap += 2
    if words[gap + 1] == offset:
        words[gap + 1] = end
        if words[gap + 2] == end:
            words[gap + 1] = words[gap + 3]
            _remove(words, at, gap + 2)
    elif words[gap] == end:
        words[gap] = offset
    else:
        words[at] += 1
        for i in range(at + 1 + 2 * words[at], gap + 1, -1):
            words[i] = words[i - 2]
        words[gap], words[gap + 1] = offset, end


def _remove(words: Any, at: int, gap: int) -> None:
    words[at] -= 1
    for i in range(gap, at + 2 + 2 * words[at]):
        words[i] = words[i + 2]
