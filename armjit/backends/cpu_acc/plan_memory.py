"""Stage 5, plan memory: a place in the arena for each buffer.

It takes a `Configuration` and gives a `MemoryPlan`. A buffer lives from the first call that names it to the
last, and buffers that never live at the same time share memory. That keeps the arena small enough to stay in
the caches. A call that may overwrite its operand gives both buffers one block, if that operand dies with it.

    offset ▲   ┌─────────┐
           │   │    b    │
           ├───┴──┬───┬──┴────┐
           │  a   │   │   c   │
           └──────┴───┴───────┴──▶ calls
"""

from bisect import insort
from typing import NamedTuple

from armjit.backends.cpu_acc.ir.buffers import Address, Buffer
from armjit.backends.cpu_acc.ir.calls import Configuration
from armjit.backends.cpu_acc.rounding import round_up
from armjit.backends.interface import Block

_ALIGNMENT = 64


class MemoryPlan(NamedTuple):
    configuration: Configuration
    blocks: list[Block]
    homes: dict[Buffer, int]
    """The block of each buffer."""

    def __str__(self) -> str:
        return "\n".join(
            f"{name}: {size} bytes at {offset}, from call {first} to {last}"
            for name, offset, size, first, last in self.blocks
        )


def plan_memory(configuration: Configuration) -> MemoryPlan:
    calls, lives = configuration.calls, dict[Buffer, list[int]]()
    for number, call in enumerate(calls):
        for word in call.flattened[0]:
            if isinstance(word, Address) and word.buffer.in_arena:
                lives.setdefault(word.buffer, [number, number])[1] = number
    blocks: list[Block] = []
    homes: dict[Buffer, int] = {}
    for buffer, (first, last) in lives.items():
        source, target = calls[first].overwrites or (None, None)
        if target is buffer and source in homes and blocks[homes[source]].last == first:
            block = blocks[homes[source]]
            homes[buffer] = homes[source]
            blocks[homes[source]] = block._replace(size=max(block.size, buffer.size), last=last)
        else:
            homes[buffer] = len(blocks)
            blocks.append(Block(buffer.name, 0, buffer.size, first, last))
    return MemoryPlan(configuration, _placed(blocks), homes)


def _placed(blocks: list[Block]) -> list[Block]:
    """Each block, as its life begins, takes the lowest gap that fits: it is likeliest to be cached."""
    gaps: list[tuple[int, int]] = [(0, 1 << 62)]
    ending: dict[int, list[tuple[int, int]]] = {}
    placed, now = [], 0
    for block in blocks:
        for call in range(now, block.first):
            for span in ending.pop(call, ()):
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
