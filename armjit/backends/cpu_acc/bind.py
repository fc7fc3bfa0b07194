"""Stage 6, bind: from calls and their memory to an executable.

It takes a `MemoryPlan` and gives an `Executable`. Each distinct kernel is compiled, or found in the cache.
The arguments become one table of 64-bit words, which the executor walks without coming back to Python:

    | the executor's arguments | each call's arguments | patches | entries |

An entry names a function, its arguments and a range of tiles. A patch is an argument that points into one of
the caller's arrays, and is filled in at each run. Other addresses are filled in once for each caller's arena.
"""

import math
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from armjit.backends.cpu_acc.instruction_sets import InstructionSet
from armjit.backends.cpu_acc.ir.buffers import FAULT, Address, Buffer
from armjit.backends.cpu_acc.ir.calls import Call
from armjit.backends.cpu_acc.native import abi, loader
from armjit.backends.cpu_acc.native.executable import Executable, KernelRecord
from armjit.backends.cpu_acc.plan_memory import MemoryPlan
from armjit.backends.cpu_acc.rounding import round_up
from armjit.backends.cpu_acc.settings import Settings
from armjit.errors import LimitError
from armjit.system.limits import limits
from armjit.system.locks import uninterrupted
from armjit.tensors import Array

_CYCLES_PER_PAUSE = 300_000_000
"""A longer run returns to Python in between, so that Ctrl-C is heard."""
_SHORT_RUN_CYCLES = 4_000_000
"""Up to here, whether threads help depends on how far apart the cores are, so the executor tries both ways.
"""


def _compile(calls: Sequence[Call[Any]], isa: InstructionSet) -> list[str]:
    """The symbol of each call's function."""
    symbols: dict[object, str] = {}
    missing, found = [], []
    for call in calls:
        key = call.kernel, call.flattened[1]
        if (symbol := symbols.get(key)) is None:
            symbol = symbols[key] = loader.symbol_of(key, isa)
            if loader.find(symbol) is None:
                missing.append((symbol, call))
        found.append(symbol)
    if missing:
        with uninterrupted():
            from tqdm import tqdm

            # tqdm shows itself on a terminal. A notebook's stream is none, but draws the same bar.
            hidden = False if "ipykernel" in sys.modules else None
            bar = tqdm(missing, "armjit: compiling", unit="kernel", delay=1, leave=False, disable=hidden)
        for symbol, call in bar:
            loader.build(symbol, call.kernel, call.arguments, isa)
    return found


class _Table:
    """Words, of which some still lack the address of a region.

    Region 0 is the table itself; then come each call's function, the blocks and the constants.
    """

    def __init__(self, call_count: int, block_count: int, homes: Mapping[Buffer, int]) -> None:
        self._homes, self.may_fault = homes, False
        self._first_block = 1 + call_count
        self._first_constant = self._first_block + block_count
        self._patches: list[tuple[int, int, int]] = []
        self.words = [0] * abi.HEADER_WORDS
        self.relocations: list[tuple[int, int]] = []
        self.constants: dict[int, tuple[int, Array]] = {}
        """Each array by its identity, with its number."""

    @property
    def end(self) -> int:
        return 8 * len(self.words)

    def _point(self, region: int, offset: int) -> None:
        self.relocations.append((len(self.words), region))
        self.words.append(offset)

    def set(self, name: str, value: int) -> None:
        """One of the executor's arguments."""
        self.words[abi.EXECUTOR_ARGUMENTS.index(name)] = value

    def set_address(self, name: str, offset: int) -> None:
        self.set(name, offset)
        self.relocations.append((abi.EXECUTOR_ARGUMENTS.index(name), 0))

    def add_arguments(self, call: Call[Any]) -> int:
        """Gives the offset at which they start."""
        start = self.end
        for value in call.flattened[0]:
            if not isinstance(value, Address):
                self.words.append(value)
            elif (buffer := value.buffer) is FAULT.buffer:
                self.may_fault = True
                self._point(0, 8 * abi.FAULT)
            elif buffer.position is not None:
                self._patches.append((self.end, buffer.position, value.offset))
                self.words.append(0)
            elif buffer.array is None:
                self._point(self._first_block + self._homes[buffer], value.offset)
            else:
                number, _ = self.constants.setdefault(id(buffer.array), (len(self.constants), buffer.array))
                self._point(self._first_constant + number, value.offset)
        return start

    def add_patches(self) -> None:
        """The arguments that point into the caller's arrays, which the executor fills in at each run."""
        self.set_address("patches", self.end)
        self.set("patch_count", len(self._patches))
        for slot, position, offset in self._patches:
            self._point(0, slot)
            self.words += [position, offset]

    def add_entries(self, calls: Sequence[Call[Any]], starts: Sequence[int]) -> list[int]:
        """Gives the entries at which the executor starts or goes on after a pause, and the end."""
        self.set_address("entries", self.end)
        pauses, entries, cycles = [0], 0, 0.0
        for number, (call, start) in enumerate(zip(calls, starts, strict=True)):
            pieces = _pieces(call)
            for piece in range(pieces):
                if cycles > _CYCLES_PER_PAUSE:
                    pauses.append(entries)
                    cycles = 0
                self._point(1 + number, 0)
                self._point(0, start)
                self.words += [call.tiles * piece // pieces, call.tiles * (piece + 1) // pieces, call.shared]
                entries += 1
                cycles += call.cycles / pieces
        return [*pauses, entries]


def _pieces(call: Call[Any]) -> int:
    """How many entries a call has: more than one only if it is too long to run without a pause."""
    return min(math.ceil(call.cycles / _CYCLES_PER_PAUSE), call.tiles) or 1


def _record(call: Call[Any], symbol: str, isa: InstructionSet) -> KernelRecord:
    layers = [name for name in dict.fromkeys(call.layers) if name]
    return KernelRecord(
        call.kernel.name, layers, call.macs, call.traffic, call.integer, symbol, isa.name, _pieces(call)
    )


def bind(plan: MemoryPlan, settings: Settings) -> Executable:
    (calls, outputs), blocks, homes = plan
    scratch = round_up(max((call.scratch for call in calls), default=0), abi.LINE)
    needed = max((block.offset + block.size for block in blocks), default=0) + scratch * settings.threads
    if needed > limits.arena_bytes:
        raise LimitError(
            f"a run needs {needed:,} bytes of working memory; raise armjit.limits.arena_bytes "
            f"({limits.arena_bytes:,}) if that is meant"
        )
    symbols = _compile(calls, settings.isa)

    table = _Table(len(calls), len(blocks), homes)
    starts = [table.add_arguments(call) for call in calls]
    table.add_patches()
    pauses = table.add_entries(calls, starts)
    table.set("scratch_bytes", scratch)
    if sum(call.cycles for call in calls) < _SHORT_RUN_CYCLES:
        table.set_address("trials", 8 * abi.MEMORY)
    return Executable(
        words=np.array(table.words, np.int64),
        relocations=np.array(table.relocations, np.int64),
        constants=[array for _, array in table.constants.values()],
        kernels=[_record(call, symbol, settings.isa) for call, symbol in zip(calls, symbols, strict=True)],
        blocks=blocks,
        pauses=pauses,
        outputs=[(info.dims, info.data_type.name) for info in outputs],
        threads=settings.threads if any(call.shared for call in calls) else 1,
        may_fault=table.may_fault,
    )
