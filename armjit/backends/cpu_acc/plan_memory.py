"""Stage 5, plan memory: a place in the arena for each buffer.

It takes a `Configuration` and gives a `MemoryPlan`. A buffer lives from the first call that names it to the
last, and buffers that never live at the same time share memory. That keeps the arena small enough to stay in
the caches. A call that may overwrite its operand gives both buffers one block, if that operand dies with it.

    offset ▲   ┌─────────┐
           │   │    b    │
           ├───┴──┬───┬──┴────┐
           │  a   │   │   c   │
           └──────┴───┴───────┴──▶ calls

Blocks whose sizes become known at the same step form a region. Where those sizes are symbolic, only the order
of taking and giving back is planned here, and the binder finds the offsets. The first region is known from
the inputs' shapes. A further one follows each step that gets extents from the data, so that the arena can
grow in the middle of a run without moving anything.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from armjit.backends.cpu_acc import gaps
from armjit.backends.cpu_acc.ir.buffers import Address, Buffer
from armjit.backends.cpu_acc.ir.calls import Call, Configuration
from armjit.backends.cpu_acc.ir.control import Control, Read, loops_of
from armjit.backends.cpu_acc.native import abi
from armjit.backends.cpu_acc.rounding import round_up
from armjit.extents import data_symbols, is_symbolic, maximum

BEFORE_THE_RUN = -1


@dataclass(eq=False)
class PlannedBlock:
    """It is in use from step `first` to step `last`."""

    name: str
    size: int
    first: int
    last: int
    offset: int | None = None
    """In its region. None if only the binder can tell."""

    def __str__(self) -> str:
        place = "" if self.offset is None else f" at {self.offset}"
        return f"{self.name}: {self.size} bytes{place}, from call {self.first} to {self.last}"


@dataclass(eq=False)
class Region:
    """One piece of the arena: its blocks, and then each thread's scratch memory."""

    step: int
    """The one that defines the last symbol in its sizes."""
    blocks: list[PlannedBlock] = field(default_factory=list)
    top: int | None = None
    """Where its blocks end, if they have their offsets."""
    scratch: int = 0

    def events(self) -> Iterator[tuple[PlannedBlock, bool]]:
        """Each block with True as its life begins, and with False before a later one needs its memory."""
        ending, now = defaultdict[int, list[PlannedBlock]](list), 0
        for block in self.blocks:
            yield from ((ended, False) for step in range(now, block.first) for ended in ending.pop(step, ()))
            yield block, True
            ending[block.last].append(block)
            now = block.first


class MemoryPlan(NamedTuple):
    configuration: Configuration
    regions: list[Region]
    homes: dict[Buffer, PlannedBlock]
    scratch_regions: dict[Call[Any], Region]

    def __str__(self) -> str:
        return "\n".join(str(block) for region in self.regions for block in region.blocks)


def plan_memory(configuration: Configuration, apart: bool = False) -> MemoryPlan:
    """With `apart`, each block has a region of its own, which the checking mode puts between guard pages."""
    steps = configuration.steps
    defined = {x: i for i, step in enumerate(steps) if not isinstance(step, Call) for x in step.symbols}
    regions: dict[object, Region] = {}

    def region_for(size: int, owner: object = None) -> Region:
        step = max(map(defined.__getitem__, data_symbols(size)), default=BEFORE_THE_RUN)
        return regions.setdefault((step, owner), Region(step))

    homes, scratch_regions = _blocks(steps, _lives(configuration)), {}
    for block in sorted(dict.fromkeys(homes.values()), key=lambda block: block.first):
        region_for(block.size, block if apart else None).blocks.append(block)
    for call in (call for call in configuration.calls if call.scratch):
        region = scratch_regions[call] = region_for(call.scratch)
        region.scratch = maximum(region.scratch, round_up(call.scratch, abi.LINE))
    for region in regions.values():
        if apart and region.blocks:
            region.blocks[0].offset, region.top = 0, region.blocks[0].size
        elif not any(is_symbolic(block.size) for block in region.blocks):
            _place(region)
    in_order = sorted(regions.values(), key=lambda region: region.step)
    return MemoryPlan(configuration, in_order, homes, scratch_regions)


def _lives(configuration: Configuration) -> dict[Buffer, list[int]]:
    """Each buffer's first and last step. One that lives into or out of a loop lives through all of it."""
    steps, lives = configuration.steps, dict[Buffer, list[int]]()
    uses = [*map(_words, steps), [result.address for result in configuration.interface.outputs]]
    for number, words in enumerate(uses):
        for word in words:
            if isinstance(word, Address) and word.buffer.in_arena:
                lives.setdefault(word.buffer, [number, number])[1] = number
    for start, end in loops_of(steps):
        for life in lives.values():
            if (start < life[0] < end) != (start < life[1] < end):
                life[:] = min(life[0], start), max(life[1], end)
    return lives


def _words(step: Call[Any] | Control) -> Sequence[object]:
    if isinstance(step, Call):
        return step.flattened[0]
    return [step.source.address] if isinstance(step, Read) else []


def _blocks(
    steps: Sequence[Call[Any] | Control], lives: dict[Buffer, list[int]]
) -> dict[Buffer, PlannedBlock]:
    homes: dict[Buffer, PlannedBlock] = {}
    for buffer, (first, last) in lives.items():
        writer = steps[first] if first < len(steps) else None
        source, target = (isinstance(writer, Call) and writer.overwrites) or (None, None)
        block = homes.get(source) if source and target is buffer else None
        if block and block.last == first and data_symbols(buffer.size) <= data_symbols(block.size):
            block.size, block.last = maximum(block.size, buffer.size), last
            homes[buffer] = block
        else:
            homes[buffer] = PlannedBlock(buffer.name, buffer.size, first, last)
    return homes


def _place(region: Region) -> None:
    free = [0] * gaps.words_needed(len(region.blocks))
    gaps.start_empty(free, 0)
    for block, begins in region.events():
        if begins:
            block.offset = gaps.take(free, 0, block.size)
        else:
            gaps.give_back(free, 0, block.offset or 0, block.size)
    region.top = free[gaps.TOP]
