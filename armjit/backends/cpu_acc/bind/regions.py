"""Gives each buffer of the arena its address: by a relocation, or by the binder's instructions."""

from collections import defaultdict
from itertools import accumulate

from armjit.backends.cpu_acc import gaps
from armjit.backends.cpu_acc.bind.program import Program, level_of_step
from armjit.backends.cpu_acc.bind.table import Table
from armjit.backends.cpu_acc.ir.buffers import Address, Buffer
from armjit.backends.cpu_acc.ir.calls import Call
from armjit.backends.cpu_acc.ir.control import Reserve
from armjit.backends.cpu_acc.native import abi, binder
from armjit.backends.cpu_acc.native.executable import RegionRecord
from armjit.backends.cpu_acc.plan_memory import MemoryPlan, PlannedBlock, Region
from armjit.backends.interface import Block
from armjit.extents.operations import ADD


class Regions:
    """First come the plan's regions, then one for each tensor that `Reserve` steps name."""

    def __init__(self, plan: MemoryPlan, table: Table, program: Program | None, threads: int) -> None:
        self._table, self._program, self._threads = table, program, threads
        steps = plan.configuration.steps
        self._calls_before = [0, *accumulate(isinstance(step, Call) for step in steps)]
        self.records: list[RegionRecord] = []
        self.scratch: dict[Region, Address] = {}
        self._residents = defaultdict[PlannedBlock, list[Buffer]](list)
        for buffer, block in plan.homes.items():
            self._residents[block].append(buffer)
        for region in plan.regions:
            self._add(region)
        numbers: dict[object, int] = {}
        for place, step in enumerate(steps):
            if isinstance(step, Reserve) and program:
                if step.tensor not in numbers:
                    numbers[step.tensor] = len(self.records)
                    self._add_growing(step.name, place)
                program.reserve(place, numbers[step.tensor], self.records[numbers[step.tensor]].words)

    def _add_growing(self, name: str, step: int) -> None:
        words = self._table.room(3)
        size, life = words + abi.REGION_NEED, (self._calls_before[step], self._calls_before[-1])
        self.records.append(
            RegionRecord(words, True, size, [Block(name, self._table.register(0), size, *life)])
        )

    def _add(self, region: Region) -> None:
        table, level, number = self._table, level_of_step(region.step), len(self.records)
        words, scratch = table.room(3), Buffer("scratch", region.scratch * self._threads)
        self.scratch[region] = Address(scratch)
        offsets, top = self._offsets(region, level)
        starts = {buffer: offsets[block] for block in region.blocks for buffer in self._residents[block]}
        starts[scratch] = top
        if self._program:
            table.levels[words + abi.REGION_ADDRESS] = level
            table.emit(
                level, binder.RESERVE, words, table.result(ADD, top, table.register(scratch.size)), number
            )
            for buffer, start in starts.items():
                table.bases[buffer] = table.result(ADD, words + abi.REGION_ADDRESS, start)
        else:
            table.words[words + abi.REGION_NEED] = table.words[top] + scratch.size
            for buffer, start in starts.items():
                table.fixed_places[buffer] = table.first_region + number, table.words[start]
        calls = self._calls_before
        blocks = [
            Block(
                x.name, offsets[x], table.register(x.size), calls[x.first], min(calls[x.last], calls[-1] - 1)
            )
            for x in region.blocks
        ]
        self.records.append(RegionRecord(words, False, top, blocks))

    def _offsets(self, region: Region, level: int) -> tuple[dict[PlannedBlock, int], int]:
        """The registers with each block's offset, and with the end of them all."""
        table = self._table
        if region.top is not None:
            return {block: table.register(block.offset or 0) for block in region.blocks}, table.register(
                region.top
            )
        offsets = {block: table.new_register(level=level) for block in region.blocks}
        free = table.room(gaps.words_needed(len(region.blocks)))
        table.emit(level, binder.START_REGION, b=free)
        for block, begins in region.events():
            operation = binder.ALLOCATE if begins else binder.RELEASE
            table.emit(level, operation, offsets[block], table.register(block.size), free)
        table.levels[free + gaps.TOP] = level
        return offsets, free + gaps.TOP
