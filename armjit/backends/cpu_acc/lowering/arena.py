"""Where each buffer lies in the arena. Buffers that never live at the same time share memory."""

from bisect import insort
from collections.abc import Sequence

from armjit.backends.cpu_acc.lowering.plan import Step
from armjit.backends.cpu_acc.lowering.views import Address, Buffer
from armjit.backends.cpu_acc.native.records import Block
from armjit.backends.cpu_acc.rounding import round_up

_ALIGNMENT = 64


def plan_arena(steps: Sequence[Step]) -> tuple[list[Block], dict[Buffer, int]]:
    """The blocks, and the block of each buffer. A step that works in place gives two buffers one block."""
    lives: dict[Buffer, list[int]] = {}
    for number, step in enumerate(steps):
        for value in step.arguments.values():
            if isinstance(value, Address) and value.buffer.array is None and value.buffer.position is None:
                lives.setdefault(value.buffer, [number, number])[1] = number
    blocks: list[Block] = []
    homes: dict[Buffer, int] = {}
    for buffer, (first, last) in lives.items():
        source, target = steps[first].may_overwrite or (None, None)
        if target is buffer and source in homes and blocks[homes[source]].last == first:
            block = blocks[homes[source]]
            homes[buffer] = homes[source]
            blocks[homes[source]] = block._replace(size=max(block.size, buffer.size), last=last)
        else:
            homes[buffer] = len(blocks)
            blocks.append(Block(buffer.name, 0, buffer.size, first, last))
    return _placed(blocks), homes


def _placed(blocks: list[Block]) -> list[Block]:
    """Each block, as its life begins, takes the lowest gap that fits: it is likeliest to be cached."""
    gaps: list[tuple[int, int]] = [(0, 1 << 62)]
    ending: dict[int, list[tuple[int, int]]] = {}
    placed, now = [], 0
    for block in blocks:
        for step in range(now, block.first):
            for span in ending.pop(step, ()):
                _free(gaps, span)
        now, size = block.first, round_up(block.size, _ALIGNMENT) or _ALIGNMENT
        index = next(i for i, (start, stop) in enumerate(gaps) if stop - start >= size)
        start, stop = gaps[index]
        gaps[index : index + 1] = [(start + size, stop)] if start + size < stop else []
        ending.setdefault(block.last, []).append((start, start + size))
        placed.append(block._replace(offset=start))
    return placed


def _free(gaps: list[tuple[int, int]], span: tuple[int, int]) -> None:
    insort(gaps, span)
    index = gaps.index(span)
    for left in (index, index - 1):
        if 0 <= left < len(gaps) - 1 and gaps[left][1] == gaps[left + 1][0]:
            gaps[left : left + 2] = [(gaps[left][0], gaps[left + 1][1])]
