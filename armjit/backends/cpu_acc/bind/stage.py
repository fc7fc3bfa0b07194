"""Stage 6, bind: from calls and their memory to an executable.

It takes a `MemoryPlan` and gives an `Executable`. Each distinct kernel is compiled, or found in the cache.
The arguments become one table of 64-bit words, which the executor walks without coming back to Python:

    | header | registers | each call's arguments | entries | patches |

An entry names a function, its arguments and its tiles. `table` says how each word gets its value. With
symbolic extents, the last part of binding happens in each call: `program` makes the instructions for that.
"""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from armjit.backends.cpu_acc.bind.program import Program, needs_binder
from armjit.backends.cpu_acc.bind.regions import Regions
from armjit.backends.cpu_acc.bind.table import TABLE, WITH_SHAPES, Table
from armjit.backends.cpu_acc.instruction_sets import InstructionSet
from armjit.backends.cpu_acc.ir.buffers import SEED, constant
from armjit.backends.cpu_acc.ir.calls import Call
from armjit.backends.cpu_acc.ir.control import Reserve
from armjit.backends.cpu_acc.kernels.arguments import Word
from armjit.backends.cpu_acc.native import abi, loader
from armjit.backends.cpu_acc.native.arena import check_arena
from armjit.backends.cpu_acc.native.executable import Executable, KernelRecord, OutputRecord
from armjit.backends.cpu_acc.plan_memory import MemoryPlan
from armjit.backends.cpu_acc.settings import Settings
from armjit.cache.twins import shared
from armjit.extents import Extent, data_symbols, less
from armjit.extents.operations import MULTIPLY
from armjit.system.locks import uninterrupted
from armjit.tensors import Array

_SHORT_RUN_CYCLES = 12_000_000
"""Up to here, whether threads help depends on how far apart the cores are, so the executor tries both."""
_NEVER = 1 << 62
"""The segment of the figures for profiles, which Python evaluates when it is asked for them."""


def symbol_of(call: Call[Any], isa: InstructionSet) -> str:
    return _symbol_of((call.kernel, call.flattened[1]), isa)


_symbol_of: Callable[[object, InstructionSet], str] = lru_cache(maxsize=1024)(loader.symbol_of)


def compile_calls(calls: Sequence[Call[Any]], isa: InstructionSet) -> None:
    """Load each call's function, from the cache if it is there."""
    distinct = {symbol_of(call, isa): call for call in reversed(calls)}
    missing = [(symbol, call) for symbol, call in reversed(distinct.items()) if loader.find(symbol) is None]
    if missing:
        with uninterrupted():
            from armjit.display.progress import progress

            bar = progress(missing, "armjit: compiling", "kernel")
        loader.build_modules(((symbol, _lowered(symbol, call, isa)) for symbol, call in bar), isa)


def _lowered(symbol: str, call: Call[Any], isa: InstructionSet) -> loader.Lowered:
    logging.getLogger("armjit").debug(
        "compiling %s for the %s: not in the cache", call.kernel.name, call.culprit
    )
    return loader.lowered(call.kernel, call.arguments, isa, symbol)


def bind(plan: MemoryPlan, settings: Settings) -> Executable:
    configuration, calls = plan.configuration, plan.configuration.calls
    growing = {step.tensor for step in configuration.steps if isinstance(step, Reserve)}
    threads = settings.threads if any(call.shared for call in calls) else 1
    table = Table(len(calls), len(plan.regions) + len(growing))
    program = Program(table, configuration, not settings.exporting) if needs_binder(configuration) else None
    regions = Regions(plan, table, program, threads)
    check_arena(sum(table.words[record.words + abi.REGION_NEED] for record in regions.records))
    if not settings.exporting:
        compile_calls(calls, settings.isa)

    scratch = [
        (regions.scratch[x], x.scratch) if (x := plan.scratch_regions.get(call)) else (0, 0) for call in calls
    ]
    _add_entries(table, calls, scratch)
    if threads > 1:
        _add_trials(table, calls)
    outputs = [
        OutputRecord(
            list(map(table.register, info.dims)),
            info.data_type.name,
            address and table.address_register(address),
            replaces,
        )
        for info, address, replaces in configuration.interface.outputs
    ]
    inputs = [list(map(table.register, info.dims)) for info in configuration.interface.inputs]
    if program:
        table.set(abi.INSTRUCTIONS, constant(program.finish()))
    else:
        table.words[abi.STOP] = len(calls)
    table.add_patches()

    table.earliest = _NEVER
    kernels = [_record(table, call, settings.isa) for call in calls]
    return Executable(
        words=np.array(table.words, np.int64),
        relocations=np.array(table.relocations, np.int64),
        constants=[_detached(array) for _, array in table.constants.values()],
        kernels=kernels,
        regions=regions.records,
        outputs=outputs,
        inputs=inputs,
        figures=table.segments[_NEVER],
        loops=program.loops if program else [],
        threads=threads,
        has_program=program is not None,
        is_random=any(SEED in call.flattened[0] for call in calls),
    )


def _detached(array: Array) -> Array:
    """A constant that is a small part of a file's bytes is copied, so that it does not keep them all."""
    owner: Any = array
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    return shared(array.copy()) if isinstance(owner, bytes) and len(owner) > 2 * array.nbytes else array


def _add_entries(table: Table, calls: Sequence[Call[Any]], scratch: Sequence[tuple[Word, int]]) -> None:
    """`scratch` has the address of each call's, and its bytes for each thread."""
    starts, fields = [table.add(call.flattened[0]) for call in calls], len(abi.ENTRY_FIELDS)
    first = table.room(fields * len(calls))
    table.relocate(abi.ENTRIES, TABLE, 8 * first)
    for number, (call, start) in enumerate(zip(calls, starts, strict=True)):
        entry = first + fields * number
        table.relocate(entry, 1 + number)
        table.relocate(entry + 1, TABLE, 8 * start)
        for index, value in enumerate((call.tiles, call.shared, call.cycles, *scratch[number]), entry + 2):
            table.set(index, value)


def _add_trials(table: Table, calls: Sequence[Call[Any]]) -> None:
    """They start again with each new shape."""
    repeats = Counter(call.cycles for call in calls if not data_symbols(call.cycles))
    is_short = less(sum(cycles * count for cycles, count in repeats.items()), _SHORT_RUN_CYCLES)
    if isinstance(is_short, Extent):
        memory = table.new_register()
        table.relocate(memory, TABLE, 8 * abi.MEMORY)
        table.emit(WITH_SHAPES, MULTIPLY, abi.TRIALS, memory, table.register(is_short))
        for index in (abi.MEMORY, abi.MEMORY + 1):
            table.copy(index, table.register(0))
    elif is_short:
        table.relocate(abi.TRIALS, TABLE, 8 * abi.MEMORY)


def _record(table: Table, call: Call[Any], isa: InstructionSet) -> KernelRecord:
    layers, figures = [name for name in dict.fromkeys(call.layers) if name], (call.macs, call.traffic)
    macs, traffic = map(table.register, figures)
    return KernelRecord(
        call.kernel.name, layers, macs, traffic, call.integer, symbol_of(call, isa), isa.name, call.culprit
    )
