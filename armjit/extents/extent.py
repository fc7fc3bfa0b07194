"""An integer that is known as an expression, and the questions that can be asked of it.

An extent is a polynomial over atoms. An atom is a symbol, or an operation that a polynomial cannot express,
such as a floor division. Equal expressions are one object, so the three kinds of question cost differently:

- `a == b` and `bool(a)` go by the form alone. False means "not known to be equal", and an expression is true.
- `a < b`, `equal(a, b)` and `int(a)` go by this call's values, and leave a guard in the scope.
- `typical(a)` is a guess that leaves no guard. It serves choices that only affect speed.
"""

import math
import operator
from collections.abc import Container, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

from armjit.extents.operations import FLOOR_DIVIDE, MAXIMUM, MINIMUM, NAMES

if TYPE_CHECKING:
    from armjit.extents.scope import Scope

    _Integer = int  # for the type checker, an extent is an integer wherever a shape goes
else:
    _Integer = object

SYMBOL, POLYNOMIAL = -1, -2
Monomial: TypeAlias = tuple["Extent", ...]
"""Atoms that are multiplied, the oldest first."""
Terms: TypeAlias = dict[Monomial, int]

_SHOWN_DEPTH = 4
_CASES_DEPTH = 3


class UnknownExtentError(Exception):
    """Planning needs a number that only a run can tell."""


class Symbolic:
    """A number that differs from call to call."""

    __slots__ = ()
    __array_ufunc__ = None  # NumPy's scalars then leave the arithmetic to the subclass


class Extent(Symbolic, _Integer):
    """Only its scope makes one."""

    __slots__ = (
        *("data", "example", "high", "low", "name", "number"),
        *("operands", "operation", "scope", "terms", "typical"),
    )

    scope: "Scope"
    number: int
    """Counts up as the scope makes extents."""
    operation: int
    operands: Sequence[int]
    terms: Terms
    name: str
    example: int
    """Its value in the call that is being planned. If it depends on the data, a guess."""
    typical: int
    low: float
    high: float
    data: frozenset["Extent"]
    """The symbols in it that get their values in the middle of a run."""

    def __repr__(self) -> str:
        return _text(self, _SHOWN_DEPTH)

    def __add__(self, other: Any) -> Any:
        return _combine(_sum, operator.add, self, other)

    def __mul__(self, other: Any) -> Any:
        return _combine(_product, operator.mul, self, other)

    def __floordiv__(self, other: Any) -> Any:
        return _combine(_quotient, operator.floordiv, self, other)

    def __rfloordiv__(self, other: Any) -> Any:
        return _combine(_quotient, operator.floordiv, other, self)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Any:
        return self * -1

    def __pos__(self) -> int:
        return self

    def __sub__(self, other: Any) -> Any:
        return self + -other

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __mod__(self, other: Any) -> Any:
        return self - self // other * other

    def __rmod__(self, other: Any) -> Any:
        return other - other // self * self

    def __abs__(self) -> int:
        return maximum(self, -self)

    def __ge__(self, other: Any) -> bool:
        return _is_nonnegative(self - other)

    def __gt__(self, other: Any) -> bool:
        return _is_nonnegative(self - other - 1)

    def __le__(self, other: Any) -> bool:
        return _is_nonnegative(other - self)

    def __lt__(self, other: Any) -> bool:
        return _is_nonnegative(other - self - 1)

    def __index__(self) -> int:
        """The plan then serves only this value."""
        return self.scope.pin(self)

    def __truediv__(self, other: Any) -> Any:
        return int(self) / other

    def __rtruediv__(self, other: Any) -> Any:
        return other / int(self)

    def __reduce__(self) -> NoReturn:
        raise TypeError("an extent belongs to one compilation, and cannot be copied or saved")


def terms_of(value: int) -> Terms:
    return value.terms if isinstance(value, Extent) else {(): value} if value else {}


def bounds_of(value: int) -> tuple[float, float]:
    return (value.low, value.high) if isinstance(value, Extent) else (value, value)


def typical(value: int) -> int:
    """The same in every call, so that results do not depend on which call came first."""
    return value.typical if isinstance(value, Extent) else value


def is_symbolic(value: object) -> bool:
    """Whether it is symbolic, or a tuple with such a number in it."""
    return isinstance(value, Symbolic) or (isinstance(value, tuple) and any(map(is_symbolic, value)))


def _scope_of(a: int, b: int) -> "Scope | None":
    return a.scope if isinstance(a, Extent) else b.scope if isinstance(b, Extent) else None


def _combine(function: Any, on_numbers: Any, a: Any, b: Any) -> Any:
    scope = a.scope if isinstance(a, Extent) else b.scope
    if not (type(a) in (int, Extent) and type(b) in (int, Extent)):
        if not all(hasattr(x, "__index__") and not getattr(x, "ndim", 0) for x in (a, b)):
            return on_numbers(*(int(x) if isinstance(x, Extent) else x for x in (a, b)))
        a, b = (x if isinstance(x, Extent) else int(x) for x in (a, b))
    if (key := (function, a, b)) not in scope.results:
        scope.results[key] = function(scope, a, b)
    return scope.results[key]


def _sum(scope: "Scope", a: int, b: int) -> int:
    terms = dict(terms_of(a))
    for monomial, coefficient in terms_of(b).items():
        terms[monomial] = terms.get(monomial, 0) + coefficient
    return scope.polynomial(terms)


def _sorted(atoms: Iterable[Extent]) -> Monomial:
    return tuple(sorted(atoms, key=operator.attrgetter("number")))


def _product(scope: "Scope", a: int, b: int) -> int:
    terms: Terms = {}
    for first, m in terms_of(a).items():
        for second, n in terms_of(b).items():
            monomial = _sorted(first + second) if first and second else first or second
            terms[monomial] = terms.get(monomial, 0) + m * n
    return scope.polynomial(terms)


def _quotient(scope: "Scope", a: int, b: int) -> int:
    """Floor division. By zero it gives zero."""
    if isinstance(b, Extent):
        # A divisor that cancels must not be zero, or the quotient would not be.
        exact = exact_quotient(a, b) if b.low > 0 or not a else None
        return scope.atom(FLOOR_DIVIDE, a, b) if exact is None else exact
    if b <= 0:
        return -a // -b if b else 0
    # Whole multiples come out of the division, so that (2n + 4) // 2 and n + 2 are one expression.
    whole = scope.polynomial(
        {monomial: n // b for monomial, n in terms_of(a).items() if n % b == 0 or not monomial}
    )
    rest = a - whole * b
    if not isinstance(rest, Extent):
        return whole
    common = math.gcd(b, *[n for monomial, n in rest.terms.items() if monomial])
    if common > 1:
        return whole + scope.polynomial({m: n // common for m, n in rest.terms.items()}) // (b // common)
    for (atom, *others), n in ((m, n) for m, n in rest.terms.items() if m):
        if atom.operation == FLOOR_DIVIDE and n == 1 and not others and type(atom.operands[1]) is int:
            inner, divisor = atom.operands
            merged: int = (inner + (rest - atom) * divisor) // (divisor * b)
            return whole + merged
    return whole + scope.atom(FLOOR_DIVIDE, rest, b)


def without(monomial: Monomial, factors: Monomial) -> Monomial | None:
    """The other factors, if the monomial has all of these."""
    rest = list(monomial)
    for atom in factors:
        if atom not in rest:
            return None
        rest.remove(atom)
    return tuple(rest)


def exact_quotient(a: int, b: int) -> int | None:
    """The polynomial that gives `a` when it is multiplied by `b`, if there is one."""
    if (scope := _scope_of(a, b)) is None or not b:
        return a // b if b and a % b == 0 else None

    def leading(value: int) -> tuple[Monomial, int]:
        return max(terms_of(value).items(), key=lambda term: [atom.number for atom in term[0][::-1]])

    quotient, (factors, divisor) = 0, leading(b)
    while a:
        monomial, coefficient = leading(a)
        if (rest := without(monomial, factors)) is None or coefficient % divisor:
            return None
        step = scope.polynomial({rest: coefficient // divisor})
        quotient, a = quotient + step, a - step * b
    return quotient


def is_never_negative(value: int, depth: int = _CASES_DEPTH) -> bool:
    """By its bounds, by a guard that says so, or by trying both operands of a minimum or a maximum in it."""
    if not isinstance(value, Extent):
        return value >= 0
    constant = value.terms.get((), 0)
    if value.low >= 0 or value.scope.facts.get(value - constant, -math.inf) + constant >= 0:
        return True
    if not depth or value.high < 0:
        return False
    extremes = [m[0] for m in value.terms if len(m) == 1 and m[0].operation in (MINIMUM, MAXIMUM)]
    if not extremes:
        return False
    atom = _sorted(extremes)[-1]
    n = value.terms[atom,]
    cases = (is_never_negative(value + (operand - atom) * n, depth - 1) for operand in atom.operands)
    return any(cases) if (n > 0) == (atom.operation == MAXIMUM) else all(cases)


def _extreme(operation: int, a: int, b: int) -> int:
    if (scope := _scope_of(a, b)) is None:
        return min(a, b) if operation == MINIMUM else max(a, b)
    if (key := (operation, a, b)) not in scope.results:
        smaller, larger = (b, a) if is_never_negative(a - b) else (a, b)
        if is_never_negative(larger - smaller):
            scope.results[key] = smaller if operation == MINIMUM else larger
        else:
            scope.results[key] = scope.atom(
                operation, *sorted((a, b), key=lambda x: getattr(x, "number", -1))
            )
    return scope.results[key]


def minimum(a: int, b: int) -> int:
    """Python's `min` would leave a guard."""
    return _extreme(MINIMUM, a, b)


def maximum(a: int, b: int) -> int:
    return _extreme(MAXIMUM, a, b)


def less(a: int, b: int) -> int:
    """1 if `a < b`, else 0, without a guard."""
    return minimum(maximum(b - a, 0), 1)


def where(flag: int, yes: int, no: int) -> int:
    """Chooses in each call, by a `flag` that is 1 or 0."""
    return no + flag * (yes - no)


def known_equal(a: int, b: int) -> bool:
    """By their forms or by earlier guards. It leaves no new one."""
    return a == b or (is_never_negative(a - b) and is_never_negative(b - a))


def data_symbols(*values: int) -> frozenset[Extent]:
    """Those in `values` that a run defines."""
    return frozenset().union(*[value.data for value in values if isinstance(value, Extent)])


def _is_nonnegative(value: int) -> bool:
    return value.scope.decide(value) if isinstance(value, Extent) else value >= 0


def ordered(*values: int) -> bool:
    """Whether none is larger than the next.

    What depends on the data is assumed so, and checked in the run.
    """
    steps = (b - a for a, b in pairwise(values))
    return all(x.scope.decide(x, assumed=True) if isinstance(x, Extent) else x >= 0 for x in steps)


def equal(a: int, b: int) -> bool:
    """Whether they are equal in this call. What depends on the data is assumed so, and checked in the run."""
    difference = 0 if a is b else a - b
    return difference.scope.decide_zero(difference) if isinstance(difference, Extent) else difference == 0


def differs(a: int, b: int) -> bool:
    """The opposite of `equal`, for where extents from the data are likely to differ."""
    return ordered(1, abs(a - b))


def same_dims(a: Sequence[int], b: Sequence[int]) -> bool:
    return len(a) == len(b) and all(map(equal, a, b))


def parts_first(value: int, known: Container[int]) -> Iterator[Extent]:
    """The extents in `value`, each after those that it is made of. The caller adds each to `known`."""
    stack = [value]
    while stack:
        extent = stack[-1]
        if not isinstance(extent, Extent) or extent in known:
            stack.pop()
        elif waiting := [x for x in extent.operands if isinstance(x, Extent) and x not in known]:
            stack += waiting
        else:
            yield extent


def _text(value: int, depth: int) -> str:
    if not isinstance(value, Extent) or value.operation == SYMBOL:
        return getattr(value, "name", None) or str(value)
    if not depth:
        return "..."
    if value.operation == FLOOR_DIVIDE:
        texts = (_text(x, depth - 1) for x in value.operands)
        return "({})".format(" // ".join(f"({text})" if " " in text else text for text in texts))
    if value.operation != POLYNOMIAL:
        return f"{NAMES[value.operation]}({', '.join(_text(x, depth - 1) for x in value.operands)})"
    text = ""
    for monomial, n in sorted(value.terms.items(), key=lambda term: (term[1] < 0, not term[0])):
        factors = [str(abs(n))] * (abs(n) != 1 or not monomial) + [_text(atom, depth) for atom in monomial]
        text += f" {'-' if n < 0 else '+'} {'*'.join(factors)}"
    return text[3:] if text[1] == "+" else f"-{text[3:]}"
