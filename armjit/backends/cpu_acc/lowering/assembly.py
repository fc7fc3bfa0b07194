"""From a plan to a program: compile its kernels, and lay its arguments out as a table of words."""

import math
import sys
from collections.abc import Mapping, Sequence

import numpy as np

from armjit._limits import limits
from armjit._locks import uninterrupted
from armjit.backends.cpu_acc.instruction_sets import InstructionSet
from armjit.backends.cpu_acc.kernels.kernel import Kernel
from armjit.backends.cpu_acc.lowering.arena import plan_arena
from armjit.backends.cpu_acc.lowering.plan import Plan, Step
from armjit.backends.cpu_acc.lowering.views import Address, Buffer
from armjit.backends.cpu_acc.native import layout, loader
from armjit.backends.cpu_acc.native.records import Image, KernelRecord
from armjit.backends.cpu_acc.rounding import round_up
from armjit.errors import LimitError
from armjit.tensors import TensorInfo

_CYCLES_PER_CALL = 300_000_000
"""A longer run returns to Python in between, so that Ctrl-C is heard."""
_SHORT_RUN_CYCLES = 4_000_000
"""Up to here, whether threads help depends on how far apart the cores are, so the walker tries both ways."""


def _compile(steps: Sequence[Step], isa: InstructionSet) -> list[str]:
    """The symbol of each step's function."""
    numbers: dict[tuple[Kernel, tuple[str, ...]], int] = {}  # hashing a kernel is slow, so it is done once
    uses = [numbers.setdefault((step.kernel, tuple(step.arguments)), len(numbers)) for step in steps]
    functions = [(loader.symbol_of(key, isa), *key) for key in numbers]
    if missing := [function for function in functions if loader.find(function[0]) is None]:
        with uninterrupted():
            from tqdm import tqdm

            # tqdm shows itself on a terminal. A notebook's stream is none, but draws the same bar.
            hidden = False if "ipykernel" in sys.modules else None
            bar = tqdm(missing, "armjit: compiling", unit="kernel", delay=1, leave=False, disable=hidden)
        for symbol, kernel, names in bar:
            loader.build(symbol, kernel, names, isa)
    return [functions[number][0] for number in uses]


class _Table:
    """Words, of which some still lack the address of a region.

    Region 0 is the table itself; then come each step's function, the blocks and the constants.
    """

    def __init__(self, plan: Plan, block_count: int, homes: Mapping[Buffer, int]) -> None:
        self._fault, self._homes = plan.fault, homes
        self._first_block = 1 + len(plan.steps)
        self._first_constant = self._first_block + block_count
        self._patches: list[tuple[int, int, int]] = []
        self.words = [0] * layout.HEADER_WORDS
        self.relocations: list[tuple[int, int]] = []
        self.constants: dict[Buffer, int] = {}

    @property
    def end(self) -> int:
        return 8 * len(self.words)

    def _point(self, region: int, offset: int) -> None:
        self.relocations.append((len(self.words), region))
        self.words.append(offset)

    def set(self, name: str, value: int) -> None:
        """One of the walker's arguments."""
        self.words[layout.WALKER_ARGUMENTS.index(name)] = value

    def set_address(self, name: str, offset: int) -> None:
        self.set(name, offset)
        self.relocations.append((layout.WALKER_ARGUMENTS.index(name), 0))

    def add_arguments(self, step: Step) -> int:
        """Gives the offset at which they start."""
        start = self.end
        for value in step.arguments.values():
            if not isinstance(value, Address):
                self.words.append(value)
            elif (buffer := value.buffer) is self._fault:
                self._point(0, 8 * layout.FAULT)
            elif buffer.position is not None:
                self._patches.append((self.end, buffer.position, value.offset))
                self.words.append(0)
            elif buffer.array is None:
                self._point(self._first_block + self._homes[buffer], value.offset)
            else:
                number = self.constants.setdefault(buffer, len(self.constants))
                self._point(self._first_constant + number, value.offset)
        return start

    def add_patches(self) -> None:
        """The arguments that point into the caller's arrays, which the walker fills in at each run."""
        self.set_address("patches", self.end)
        self.set("patch_count", len(self._patches))
        for slot, position, offset in self._patches:
            self._point(0, slot)
            self.words += [position, offset]

    def add_entries(self, steps: Sequence[Step], starts: Sequence[int]) -> list[int]:
        """Gives the entries at which native calls begin, and the end."""
        self.set_address("entries", self.end)
        calls, entries, cycles = [0], 0, 0.0
        for number, (step, start) in enumerate(zip(steps, starts, strict=True)):
            pieces = _pieces(step)
            for piece in range(pieces):
                if cycles > _CYCLES_PER_CALL:
                    calls.append(entries)
                    cycles = 0
                self._point(1 + number, 0)
                self._point(0, start)
                self.words += [step.tiles * piece // pieces, step.tiles * (piece + 1) // pieces, step.shared]
                entries += 1
                cycles += step.cycles / pieces
        return [*calls, entries]


def _pieces(step: Step) -> int:
    """How many entries a step has: more than one only if it is too long for one call."""
    return min(math.ceil(step.cycles / _CYCLES_PER_CALL), step.tiles) or 1


def _record(step: Step, symbol: str, isa: InstructionSet) -> KernelRecord:
    layers = [name for name in dict.fromkeys(step.layers) if name]
    return KernelRecord(step.kernel.name, layers, step.macs, step.traffic, symbol, isa.name, _pieces(step))


def assemble(plan: Plan, outputs: Sequence[TensorInfo]) -> Image:
    steps = plan.steps
    blocks, homes = plan_arena(steps)
    scratch = round_up(max((step.scratch for step in steps), default=0), layout.LINE)
    needed = max((block.offset + block.size for block in blocks), default=0) + scratch * plan.threads
    if needed > limits.arena_bytes:
        raise LimitError(
            f"a run needs {needed:,} bytes of working memory; raise armjit.limits.arena_bytes "
            f"({limits.arena_bytes:,}) if that is meant"
        )
    symbols = _compile(steps, plan.isa)

    table = _Table(plan, len(blocks), homes)
    starts = [table.add_arguments(step) for step in steps]
    table.add_patches()
    calls = table.add_entries(steps, starts)
    table.set("scratch_bytes", scratch)
    if sum(step.cycles for step in steps) < _SHORT_RUN_CYCLES:
        table.set_address("trials", 8 * layout.MEMORY)
    return Image(
        words=np.array(table.words, np.int64),
        relocations=np.array(table.relocations, np.int64),
        constants=[buffer.array for buffer in table.constants if buffer.array is not None],
        kernels=[_record(step, symbol, plan.isa) for step, symbol in zip(steps, symbols, strict=True)],
        blocks=blocks,
        calls=calls,
        outputs=[(info.dims, info.data_type.name) for info in outputs],
        threads=plan.threads if any(step.shared for step in steps) else 1,
    )
