"""From a plan to a program: compile its kernels, and lay its arguments out as a table of words."""

import math
import sys
from collections.abc import Sequence

import numpy as np

from armjit._limits import limits
from armjit.backends.cpu_acc.instruction_sets import InstructionSet
from armjit.backends.cpu_acc.lowering.arena import plan_arena
from armjit.backends.cpu_acc.lowering.plan import Plan, Step, round_up
from armjit.backends.cpu_acc.lowering.views import Address, Buffer
from armjit.backends.cpu_acc.native import layout, linker
from armjit.backends.cpu_acc.native.records import Image, KernelRecord
from armjit.errors import LimitError
from armjit.tensors import TensorInfo

_CYCLES_PER_CALL = 300_000_000
"""A longer run returns to Python in between, so that Ctrl-C is heard."""
_SHORT_RUN_CYCLES = 4_000_000
"""Up to here, whether threads help depends on how far apart the cores are, so the walker tries both ways."""


def _compile(steps: Sequence[Step], isa: InstructionSet) -> list[str]:
    """The symbol of each step's function."""
    keys = [(step.kernel, tuple(step.arguments)) for step in steps]
    symbols = {key: linker.symbol_of(key, isa) for key in dict.fromkeys(keys)}
    if missing := [key for key, symbol in symbols.items() if linker.find(symbol) is None]:
        from tqdm import tqdm

        # tqdm shows itself on a terminal. A notebook's stream is none, but draws the same bar.
        hidden = False if "ipykernel" in sys.modules else None
        for key in tqdm(missing, "armjit: compiling", unit="kernel", delay=1, leave=False, disable=hidden):
            linker.build(symbols[key], *key, isa)
    return [symbols[key] for key in keys]


def assemble(plan: Plan, outputs: Sequence[TensorInfo]) -> Image:
    steps = plan.steps
    blocks, homes = plan_arena(steps)
    scratch = round_up(max((step.scratch for step in steps), default=0), 128)
    needed = max((block.offset + block.size for block in blocks), default=0) + scratch * plan.threads
    if needed > limits.arena_bytes:
        raise LimitError(
            f"a run needs {needed:,} bytes of working memory; raise armjit.limits.arena_bytes "
            f"({limits.arena_bytes:,}) if that is meant"
        )
    symbols = _compile(steps, plan.isa)

    # A relocation adds the address of a region to a word. Region 0 is the table; then come each step's
    # function, the blocks and the constants.
    words = [0] * layout.HEADER_WORDS
    relocations: list[tuple[int, int]] = []
    constants: dict[Buffer, int] = {}
    patches: list[tuple[int, int, int]] = []
    starts = []

    def point(region: int, offset: int) -> None:
        relocations.append((len(words), region))
        words.append(offset)

    for step in steps:
        starts.append(8 * len(words))
        for value in step.arguments.values():
            if not isinstance(value, Address):
                words.append(value)
            elif (buffer := value.buffer) is plan.fault:
                point(0, 8 * layout.FAULT)
            elif buffer.position is not None:
                patches.append((8 * len(words), buffer.position, value.offset))
                words.append(0)
            elif buffer.array is None:
                point(1 + len(steps) + homes[buffer], value.offset)
            else:
                point(
                    1 + len(steps) + len(blocks) + constants.setdefault(buffer, len(constants)), value.offset
                )

    header = {"patches": 8 * len(words), "patch_count": len(patches), "scratch_bytes": scratch}
    for slot, position, offset in patches:
        point(0, slot)
        words += [position, offset]
    header["entries"] = 8 * len(words)
    records, calls, entries, cycles = [], [0], 0, 0.0
    for number, step in enumerate(steps):
        pieces = min(math.ceil(step.cycles / _CYCLES_PER_CALL), step.tiles) or 1
        name, layers = step.kernel.name, [name for name in dict.fromkeys(step.layers) if name]
        records.append(
            KernelRecord(name, layers, step.macs, step.traffic, symbols[number], plan.isa.name, pieces)
        )
        for piece in range(pieces):
            if cycles > _CYCLES_PER_CALL:
                calls, cycles = [*calls, entries], 0
            point(1 + number, 0)
            point(0, starts[number])
            words += [step.tiles * piece // pieces, step.tiles * (piece + 1) // pieces, step.shared]
            entries, cycles = entries + 1, cycles + step.cycles / pieces
    if sum(step.cycles for step in steps) < _SHORT_RUN_CYCLES:
        header["trials"] = 8 * layout.MEMORY
    for name, value in header.items():
        words[layout.WALKER_ARGUMENTS.index(name)] = value
    relocations += [
        (layout.WALKER_ARGUMENTS.index(name), 0)
        for name in ("patches", "entries", "trials")
        if name in header
    ]
    return Image(
        np.array(words, np.int64),
        np.array(relocations, np.int64),
        [buffer.array for buffer in constants if buffer.array is not None],
        records,
        blocks,
        [*calls, entries],
        [(info.dims, info.data_type.name) for info in outputs],
        plan.threads if any(step.shared for step in steps) else 1,
    )
