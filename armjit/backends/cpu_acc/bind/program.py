"""The binder's program for a configuration with symbolic extents, loops or branches.

The program has a segment for each step that is no call. A segment defines that step's symbols, checks the
guards on them, places the blocks and writes the words that they decide, and runs the calls that follow:

    | shapes: watch, guards, arena, words | arrays: addresses, run | read: guards, arena, words, run | jump |
    ...

Each value is computed in the earliest segment that can. So what is the same in all turns of a loop stays
outside it, and the first segment is skipped while the shapes stay the same.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from armjit.backends.cpu_acc.bind.table import WITH_ARRAYS, WITH_SHAPES, Table
from armjit.backends.cpu_acc.ir.calls import Call, Configuration
from armjit.backends.cpu_acc.ir.control import Jump, Label, Read, Reserve
from armjit.backends.cpu_acc.native import abi, binder
from armjit.backends.cpu_acc.plan_memory import BEFORE_THE_RUN
from armjit.extents import Extent
from armjit.extents.assembler import Instruction
from armjit.tensors import Array


def level_of_step(step: int) -> int:
    return WITH_SHAPES if step == BEFORE_THE_RUN else WITH_ARRAYS + 1 + step


def needs_binder(configuration: Configuration) -> bool:
    """A symbol that was pinned only during this attempt still stands in its extents."""
    scope = configuration.interface.scope
    varies = any(isinstance(scope.resolved(symbol), Extent) for symbol in scope.origins)
    return varies or not scope.is_settled or len(configuration.calls) < len(configuration.steps)


def _width(dtype: np.dtype[np.generic]) -> int:
    """As the binder reads it. A float32 is read as its bits."""
    return dtype.itemsize * (1 if dtype.kind in "ub" else -1)


class Program:
    """Making it defines every symbol and checks every guard. `finish` follows when the table is complete."""

    def __init__(self, table: Table, configuration: Configuration, checks_inputs: bool) -> None:
        self._checks_inputs = checks_inputs
        self._table, (self._steps, self._interface) = table, configuration
        self._heads = defaultdict[int, list[Instruction]](list)
        self._incoming: dict[Label, list[int]] = {}
        self.loops: list[str] = []
        """The layers of those whose turns are counted."""
        scope = self._interface.scope
        for symbol in scope.origins:
            table.define(symbol, table.new_register())
        for number, step in enumerate(self._steps):
            for symbol in () if isinstance(step, Call) else step.symbols:
                table.define(symbol, table.new_register(level=level_of_step(number)))
            if isinstance(step, Label):
                self._incoming[step] = [table.new_register() for _ in step.symbols]
        # The scope also has guards on the symbols of abandoned attempts, and of parts that were dropped.
        for margin, block in scope.guards:
            if table.knows(margin) and (block is None or table.knows(block)):
                registers = [table.register(x) for x in (margin, block) if x is not None]
                table.emit(table.level_of(*registers), binder.REQUIRE, a=registers[0])

    def reserve(self, step: int, region: int, words: int) -> None:
        """Carry out a `Reserve` step in this region, which has its three words there."""
        wanted, table = self._steps[step], self._table
        assert isinstance(wanted, Reserve)
        self._heads[step] += [
            (binder.RESERVE, words, table.register(wanted.size), region),
            (binder.COPY, table.register(wanted.base), words + abi.REGION_ADDRESS, 0),
        ]

    def finish(self) -> Array:
        table, steps = self._table, self._steps
        watches = self._watch_inputs() if self._checks_inputs else []
        for number, step in enumerate(steps):
            if isinstance(step, Label | Read | Jump):
                self._heads[number] = self._instructions_of(step)

        program = [
            *watches,
            (binder.JUMP_IF_BOUND, 0, 0, 0),
            *table.segments[WITH_SHAPES],
            (binder.BOUND, 0, 0, 0),
        ]
        program[len(watches)] = binder.JUMP_IF_BOUND, len(program), 0, 0
        program += table.segments[WITH_ARRAYS]
        places, jumps = dict[Label, int](), list[tuple[int, Label]]()
        calls_before, started = [0, *accumulate(isinstance(step, Call) for step in steps)], 0
        for number, step in enumerate([*steps, Label("finish", ())]):
            if isinstance(step, Call):
                continue
            if started < calls_before[number]:
                program.append((binder.RUN, 0, started, started := calls_before[number]))
            if isinstance(step, Label):
                places[step] = len(program)
            program += self._heads[number]
            if isinstance(step, Jump):
                jumps.append((len(program) - 1, step.label))
            program += table.segments[level_of_step(number)]
        instructions = np.array([*program, (binder.RUN, 0, 0, 0)], np.uint32)
        for place, label in jumps:
            instructions[place, 1] = places[label]
        return instructions

    def _watch_inputs(self) -> list[Instruction]:
        """The ranks come first, since they say which extents there are, and the extents before any values."""
        table, inputs = self._table, self._interface.inputs
        found = [(binder.EXPECT_RANK, 0, number, len(info.dims)) for number, info in enumerate(inputs)]
        for number, info in enumerate(inputs):
            known = [(axis, n) for axis, n in enumerate(info.dims) if not isinstance(n, Extent)]
            found += [(binder.EXPECT_EXTENT, table.register(n), number, axis) for axis, n in known]
        for symbol, (number, position, dtype) in self._interface.scope.origins.items():
            if dtype:
                element = table.add([position * np.dtype(dtype).itemsize, _width(np.dtype(dtype))])
                found.append((binder.WATCH_VALUE, table.register(symbol), number, element))
            else:
                found.append((binder.WATCH_EXTENT, table.register(symbol), number, position))
        return found

    def _instructions_of(self, step: Label | Read | Jump) -> list[Instruction]:
        table = self._table
        if isinstance(step, Label):
            return _copies([table.register(symbol) for symbol in step.symbols], self._incoming[step])
        if isinstance(step, Read):
            view, width = step.source, table.register(_width(step.source.encoding.dtype))
            places = [view.address.plus(i * view.itemsize) for i in range(len(step.symbols))]
            pairs = zip(map(table.register, step.symbols), map(table.address_register, places), strict=True)
            return [(binder.READ, symbol, place, width) for symbol, place in pairs]
        # The values wait in registers of the label's own, since one may be a symbol that another replaces.
        values = [table.register(value) for value in step.values]
        found = _copies(self._incoming[step.label], values)
        if step.counted:
            found.append((binder.COUNT_TURN, 0, values[0], len(self.loops)))
            self.loops.append(step.counted)
        return [*found, (binder.JUMP_UNLESS, 0, table.register(step.unless), 0)]


def _copies(targets: Sequence[int], sources: Sequence[int]) -> list[Instruction]:
    return [(binder.COPY, target, source, 0) for target, source in zip(targets, sources, strict=False)]
