"""Which calls a plan serves. They are plain data, so that a cached plan is found without its network."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from armjit.extents import Extent
from armjit.extents.assembler import Assembler, evaluate
from armjit.extents.operations import MAXIMUM
from armjit.extents.scope import Scope
from armjit.tensors import Dims


class Request(NamedTuple):
    """Each input's shape, and the bytes of those whose values may matter."""

    shapes: tuple[Dims, ...]
    values: tuple[tuple[int, bytes], ...] = ()
    cautious: bool = False
    """Whether the usual plan has missed in the middle of this call, on something that it assumed of the data.
    """


class Conditions(NamedTuple):
    shapes: Sequence[Sequence[int | None]]
    """With None for the extents that the guards judge."""
    values: Sequence[Sequence[int | str]] | None
    """For a static plan: the numbers of the inputs whose values it has built in, and their bytes in
    hexadecimal.
    """
    cautious: bool
    words: Sequence[int] = ()
    symbols: Sequence[tuple[int, int, int, str]] = ()
    """The register of each, and its origin."""
    instructions: Sequence[Sequence[int]] = ()
    guards: Sequence[tuple[int, str]] = ()
    """The register that must not be negative, and what that means."""
    results: Sequence[Sequence[int]] = ()
    """The registers of any shapes that were asked for."""

    @staticmethod
    def exactly(request: Request) -> "Conditions":
        return Conditions([list(shape) for shape in request.shapes], _listed(request), request.cautious)

    @staticmethod
    def of_scope(
        scope: Scope, shapes: Sequence[Dims], cautious: bool, results: Sequence[Dims] = ()
    ) -> "Conditions":
        """`shapes` are those of the traced network's inputs."""
        assembler = Assembler([])
        for symbol in scope.origins:
            assembler.define(symbol, assembler.new_register())
        margins = [margin for margin, _ in scope.guards if not margin.data]
        guards = [(assembler.register(margin), _in_words(margin)) for margin in margins]
        symbols = [(assembler.register(symbol), *origin) for symbol, origin in scope.origins.items()]
        pattern = [[None if isinstance(n, Extent) else n for n in shape] for shape in shapes]
        registers = [list(map(assembler.register, shape)) for shape in results]
        return Conditions(
            pattern, None, cautious, assembler.words, symbols, assembler.segments[0], guards, registers
        )

    def objection(self, request: Request) -> str | None:
        """Why the plan does not serve this call, or None if it does."""
        if self.cautious != request.cautious:
            return "it is for other data"
        for pattern, shape in zip(self.shapes, request.shapes, strict=False):
            if len(pattern) != len(shape) or any(
                n not in (None, m) for n, m in zip(pattern, shape, strict=True)
            ):
                return f"it takes the shape {tuple(pattern)}, not {shape}"
        if self.values is not None:
            return None if self.values == _listed(request) else "it has other values of the inputs built in"
        given = dict(request.values)
        if missing := [number for _, number, _, dtype in self.symbols if dtype and number not in given]:
            return f"it needs the values of input {missing[0]} before the run"
        words = self._evaluate(request)
        return next((f"it needs {text}" for register, text in self.guards if words[register] < 0), None)

    def result_shapes(self, request: Request) -> list[Dims]:
        words = self._evaluate(request)
        return [tuple([words[register] for register in shape]) for shape in self.results]

    def _evaluate(self, request: Request) -> list[int]:
        words, values = list(self.words), dict(request.values)
        for register, number, position, dtype in self.symbols:
            words[register] = int(
                np.frombuffer(values[number], dtype)[position] if dtype else request.shapes[number][position]
            )
        evaluate(self.instructions, words)
        return words


def _in_words(margin: Extent) -> str:
    """That two extents differ is recorded as abs(a - b) - 1 >= 0, which nobody would recognize."""
    distance, relation = margin + 1, ">="
    if distance.operation == MAXIMUM and sum(distance.operands) == 0:
        margin, relation = distance.operands[0], "!="
    right = margin.scope.polynomial({monomial: -n for monomial, n in margin.terms.items() if n < 0})
    return f"{margin + right!r} {relation} {right!r}"


def _listed(request: Request) -> list[list[int | str]]:
    return [[number, data.hex()] for number, data in request.values]
