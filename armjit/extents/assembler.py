"""Turns extents into instructions on a table of words, so that each distinct expression is evaluated once."""

from collections import defaultdict
from collections.abc import Iterable, MutableSequence, Sequence
from functools import reduce
from typing import TypeAlias

import numpy as np

from armjit.extents.extent import POLYNOMIAL, SYMBOL, Extent, Monomial, parts_first
from armjit.extents.operations import ADD, LARGEST, MULTIPLY, calculate

Instruction: TypeAlias = tuple[int, int, int, int]
"""An operation, and the places in the table of its result and its two operands."""


class Assembler:
    """A register is a place in `words`.

    An instruction joins the first segment in which its operands are known.

    Segment 0 runs before any kernel. Later ones are numbered in the order of the run.
    """

    def __init__(self, words: list[int]) -> None:
        self.words = words
        self.segments: defaultdict[int, list[Instruction]] = defaultdict(list)
        self.levels: dict[int, int] = {}
        """The segment that writes each register. Constants have none."""
        self.earliest = 0
        """No further instruction goes into a segment before this one."""
        self._registers: dict[int, int] = {}
        self._results: dict[tuple[int, int, int], int] = {}

    def new_register(self, value: int = 0, level: int | None = None) -> int:
        self.words.append(value)
        if level is not None:
            self.levels[len(self.words) - 1] = level
        return len(self.words) - 1

    def define(self, symbol: Extent, register: int) -> None:
        self._registers[symbol] = register

    def knows(self, extent: Extent) -> bool:
        """Whether all of its symbols from the data are defined."""
        return all(symbol in self._registers for symbol in extent.data)

    def level_of(self, *registers: int) -> int:
        return max(self.earliest, *[self.levels.get(register, 0) for register in registers])

    def emit(self, level: int, operation: int, target: int = 0, a: int = 0, b: int = 0) -> None:
        self.segments[level].append((operation, target, a, b))

    def result(self, operation: int, a: int, b: int) -> int:
        """The register that holds an operation on two others."""
        if (key := (operation, a, b)) not in self._results:
            level = self.level_of(a, b)
            self._results[key] = self.new_register(level=level)
            self.emit(level, operation, self._results[key], a, b)
        return self._results[key]

    def register(self, value: int) -> int:
        known = self._registers
        if value not in known and not isinstance(value, Extent):
            known[value] = self.new_register(max(min(value, LARGEST), -LARGEST - 1))
        for extent in parts_first(value, known):
            assert extent.operation != SYMBOL, f"nothing defines {extent}"
            if extent.operation == POLYNOMIAL:
                terms = [self._term(monomial, n) for monomial, n in extent.terms.items()]
                known[extent] = self._fold(ADD, terms)
            else:
                known[extent] = self.result(extent.operation, *map(self.register, extent.operands))
        return known[value]

    def _term(self, monomial: Monomial, coefficient: int) -> int:
        factors = monomial if monomial and coefficient == 1 else (*monomial, coefficient)
        return self._fold(MULTIPLY, list(map(self.register, factors)))

    def _fold(self, operation: int, registers: list[int]) -> int:
        """What is known earliest goes first, so that a loop repeats as little as it can."""
        return reduce(lambda a, b: self.result(operation, a, b), sorted(registers, key=self.level_of))


def evaluate(instructions: Iterable[Sequence[int]], words: MutableSequence[int]) -> None:
    with np.errstate(all="ignore"):
        for operation, target, a, b in instructions:
            words[target] = calculate(operation, words[a], words[b])
