"""The symbols of one compilation, and what it has come to rely on."""

import math
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from armjit.extents import operations
from armjit.extents.extent import (
    POLYNOMIAL,
    SYMBOL,
    Extent,
    Terms,
    UnknownExtentError,
    bounds_of,
    equal,
    is_never_negative,
    maximum,
    minimum,
    ordered,
    parts_first,
    typical,
    without,
)
from armjit.extents.operations import EXACT_IN_FLOAT32, FLOOR_DIVIDE, MAXIMUM, MINIMUM, calculate

LONGEST = 2**62
"""No array has a longer axis, so a slice that ends at the largest integer ends with its axis."""


class Origin(NamedTuple):
    """Where a call's inputs give a symbol: an axis's extent or, with a `dtype`, an element's value."""

    input: int
    position: int
    dtype: str = ""


class Guard(NamedTuple):
    margin: Extent
    """It must not be negative."""
    block: Extent | None = None
    """The symbol that stands for the branch or the loop's body in which alone it has to hold."""


class Scope:
    """Makes extents, and collects the guards that decisions about them leave.

    Both outcomes of a decision leave a guard. So no two plans of a model serve the same call, and a result
    never depends on which plan was made first. An equality also replaces one atom from then on; what was
    planned before that is planned again, until the scope `is_settled`.
    """

    def __init__(self) -> None:
        self.origins: dict[Extent, Origin] = {}
        self.guards: dict[Guard, None] = {}
        self.facts: dict[int, int] = {}
        """The least value of some expressions, by guards that hold wherever their symbols are known."""
        self.replacements: dict[Extent, int] = {}
        self.settled = 0
        """How many of the replacements the network that is being planned has had from its start."""
        self.results: dict[Hashable, int] = {}
        """Of arithmetic. A network repeats a few expressions many times."""
        self._extents: dict[Hashable, Extent] = {}
        self._resolved: dict[Extent, int] = {}
        self._block: Extent | None = None
        self._fresh: set[Extent] = set()

    @property
    def is_settled(self) -> bool:
        return self.settled == len(self.replacements)

    def _new(self, key: Hashable, operation: int, operands: Sequence[int]) -> Extent:
        extent = self._extents[key] = Extent()
        extent.scope, extent.number, extent.name = self, len(self._extents), ""
        extent.operation, extent.operands, extent.terms = operation, operands, {(extent,): 1}
        extent.data = frozenset().union(*[x.data for x in operands if isinstance(x, Extent)])
        return extent

    def symbol(
        self,
        key: Hashable,
        name: str,
        guess: int,
        example: int | None = None,
        origin: Origin | None = None,
        bounds: tuple[float, float] = (0, LONGEST),
    ) -> Extent:
        """The same for the same `key`. Without an origin, a run defines it."""
        if (extent := self._extents.get(key := (SYMBOL, key))) is None:
            extent = self._new(key, SYMBOL, ())
            extent.name, (extent.low, extent.high) = name, bounds
            extent.typical = int(min(guess, extent.high))
            extent.example = extent.typical if example is None else example
            if origin is None:
                extent.data = frozenset([extent])
            else:
                self.origins[extent] = origin
        return extent

    def fresh_symbol(self, name: str) -> Extent:
        """One that a backend defines. It is new in each attempt, so no equality may start another for it."""
        symbol = self.symbol(object(), name, 0)
        self._fresh.add(symbol)
        return symbol

    def polynomial(self, terms: Terms) -> int:
        terms = {monomial: n for monomial, n in terms.items() if n}
        if len(terms) < 2:
            monomial, n = next(iter(terms.items()), ((), 0))
            if not monomial or (n == 1 and len(monomial) == 1):
                return monomial[0] if monomial else n
        if (extent := self._extents.get(key := frozenset(terms.items()))) is None:
            extent = self._new(key, POLYNOMIAL, list({atom: None for atoms in terms for atom in atoms}))
            extent.terms = terms
            extent.example = sum(math.prod([x.example for x in atoms], start=n) for atoms, n in terms.items())
            extent.typical = sum(math.prod([x.typical for x in atoms], start=n) for atoms, n in terms.items())
            ranges = [reduce(_times, map(bounds_of, atoms), bounds_of(n)) for atoms, n in terms.items()]
            extent.low, extent.high = map(sum, zip(*ranges, strict=True))
        return extent

    def atom(self, operation: int, a: int, b: int = 0) -> int:
        """One of `operations`, as it stands."""
        if (extent := self._extents.get(key := (operation, a, b))) is None:
            extent = self._new(key, operation, (a, b))
            with np.errstate(all="ignore"):
                extent.example = calculate(operation, getattr(a, "example", a), getattr(b, "example", b))
                extent.typical = calculate(operation, typical(a), typical(b))
            extent.low, extent.high = _bounds(operation, bounds_of(a), bounds_of(b))
        return int(extent.low) if extent.low == extent.high else self.replacements.get(extent, extent)

    def resolved(self, value: Any) -> Any:
        """An extent, or a tuple of them, with the replacements that have been found so far."""
        if isinstance(value, tuple):
            return tuple(map(self.resolved, value))
        if not (isinstance(value, Extent) and self.replacements):
            return value
        known = self._resolved
        for extent in parts_first(value, known):
            if extent in self.replacements:
                known[extent] = self.resolved(self.replacements[extent])
            elif all(known.get(x, x) is x for x in extent.operands):  # type: ignore[call-overload]
                known[extent] = extent
            elif extent.operation == POLYNOMIAL:
                known[extent] = sum(
                    math.prod(map(known.__getitem__, m), start=n) for m, n in extent.terms.items()
                )
            else:
                known[extent] = applied(extent.operation, *map(self.resolved, extent.operands))
        return known[value]

    def _require(self, margin: int) -> None:
        if isinstance(margin, Extent) and not is_never_negative(margin):
            self.guards[Guard(margin, self._block if margin.data else None)] = None
            if self._is_local(margin):
                varying = margin - margin.terms.get((), 0)
                self.facts[varying] = max(self.facts.get(varying, varying - margin), varying - margin)

    def _is_local(self, extent: Extent) -> bool:
        """What a branch finds out about data from outside it holds only in that branch."""
        return not extent.data or self._block is None or _newest_symbol(extent) > self._block.number

    def decide(self, value: Extent, assumed: bool = False) -> bool:
        """Whether it is not negative."""
        if is_never_negative(value) or is_never_negative(-1 - value):
            return is_never_negative(value)
        holds = value.example >= 0 or (assumed and bool(value.data))
        self._require(value if holds else -1 - value)
        return holds

    def decide_zero(self, value: int) -> bool:
        value = self.resolved(value)
        if not isinstance(value, Extent) or value.low > 0 or value.high < 0:
            return not value
        # Of 8 * batch * (m - n), what a network means to be zero is m - n.
        reduced = self._without_common_factors(value)
        if isinstance(reduced, Extent) and reduced is not value and equal(reduced, 0):
            return True
        if value.example and not value.data:
            self._require(abs(value) - 1)
            return False
        self._require(value)
        self._require(-value)
        self._solve(value)
        return True

    def _without_common_factors(self, value: Extent) -> int:
        terms, divisor = value.terms, math.gcd(*value.terms.values())
        for atom in next(iter(terms)) if len(terms) > 1 else ():
            rests = [without(monomial, (atom,)) for monomial in terms]
            if None not in rests:
                terms = {rest or (): n for rest, n in zip(rests, terms.values(), strict=True)}
        return self.polynomial({monomial: n // divisor for monomial, n in terms.items()})

    def _solve(self, zero: Extent) -> None:
        """Replace the newest atom, if the others give it. They are older, so no atom is defined by itself."""
        atoms = [
            x for x in (zero.operands if zero.operation == POLYNOMIAL else [zero]) if isinstance(x, Extent)
        ]
        atom = max(atoms, key=lambda x: (_newest_symbol(x), x.number))
        n = zero.terms.get((atom,))
        alone = n in (1, -1) and sum(atom in monomial for monomial in zero.terms) == 1
        if n and alone and self._is_local(atom) and self._fresh.isdisjoint(zero.data):
            self.replacements[atom] = atom - zero * n
            self._resolved.clear()

    def pin(self, value: Extent) -> int:
        """Its value in this call, which the plan then insists on."""
        if value.data and isinstance(self.resolved(value), Extent):
            raise UnknownExtentError(f"{value} depends on the data")
        number: int = self.resolved(value) if value.data else value.example
        equal(value, number)
        return number

    @contextmanager
    def inside(self, block: Extent) -> Iterator[None]:
        """While a branch or a loop's body is planned. `block` is a symbol that is defined where it starts."""
        outer, self._block = self._block, block
        try:
            yield
        finally:
            self._block = outer

    def forget_data(self) -> None:
        """Keep only what is known of the inputs."""
        self.guards = {guard: None for guard in self.guards if not guard.margin.data}


def applied(operation: int, a: int, b: int = 0) -> int:
    """One of `operations`, on extents or numbers, in its simplest form."""
    extent = a if isinstance(a, Extent) else b
    if not isinstance(extent, Extent):
        with np.errstate(all="ignore"):
            return calculate(operation, a, b)
    if operation == FLOOR_DIVIDE:
        return a // b
    if operation in (MINIMUM, MAXIMUM):
        return (minimum if operation == MINIMUM else maximum)(a, b)
    if extent.operation == operations.TO_REAL:
        whole = extent.operands[0]
        if operation in (operations.FLOOR, operations.CEIL):
            return extent
        if operation == operations.TO_INTEGER and ordered(-EXACT_IN_FLOAT32, whole, EXACT_IN_FLOAT32):
            return whole
    return extent.scope.atom(operation, a, b)


def _newest_symbol(extent: Extent) -> int:
    return max((symbol.number for symbol in extent.data), default=0)


def _times(a: tuple[float, float], b: tuple[float, float]) -> tuple[float, float]:
    corners = [x * y for x in a for y in b]
    return min(corners), max(corners)


def _bounds(operation: int, a: tuple[float, float], b: tuple[float, float]) -> tuple[float, float]:
    if operation in (MINIMUM, MAXIMUM):
        choose = min if operation == MINIMUM else max
        return choose(a[0], b[0]), choose(a[1], b[1])
    if operation == FLOOR_DIVIDE and b == (0, 0):
        return 0, 0
    if operation == FLOOR_DIVIDE and b[0] == b[1] > 0:
        return a[0] // b[0], a[1] // b[0]
    if operation == FLOOR_DIVIDE and b[0] >= 0:
        return min(a[0], 0), max(a[1], 0)
    return -operations.LARGEST, operations.LARGEST
