"""What Python's operators, and the functions of `math` and NumPy, do to terms.

A value is a term or, if it is known at compile time, a Python number. All floats are float32.
"""

import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from armjit.backends.cpu_acc.ir import terms
from armjit.backends.cpu_acc.ir.terms import Term
from armjit.backends.cpu_acc.staging import F32, I32, I64, ElementType
from armjit.backends.cpu_acc.staging.values import BOOL, F64
from armjit.operators.interpreter import NUMPY_NAMES

_MULTIPLIED_POWERS = 16


class NotVectorizableError(Exception):
    """The function does something that lanes cannot do side by side."""


def _magnitude(x: Any, depth: int = 8) -> float:
    """A bound on an integer, so that the small ones which come of comparisons can have 32 bits."""
    if not isinstance(x, Term):
        return abs(int(x))
    if x.element is BOOL or x.operation == "number":
        return 1 if x.element is BOOL else abs(x.payload)
    if depth and x.operation in ("convert", "where", "add", "subtract", "negate", "multiply"):
        bounds = [_magnitude(operand, depth - 1) for operand in x.operands]
        return math.prod(bounds) if x.operation == "multiply" else sum(bounds)
    return math.inf


def _element(x: Any) -> ElementType:
    if isinstance(x, Term):
        return x.element
    if isinstance(x, bool | np.bool_):
        return BOOL
    if isinstance(x, float | np.floating):
        return F32
    if isinstance(x, int | np.integer) and abs(int(x)) < 2**63:
        return I64
    raise NotVectorizableError(f"{x!r} is no number")


def as_term(x: Any, element: ElementType | None = None) -> Term:
    element = element or _element(x)
    if isinstance(x, Term):
        return x.apply("not_equal", 0) if element is BOOL and x.element is not BOOL else x.to(element)
    _element(x)
    if element is BOOL:
        return terms.number(int(bool(x)), I32).apply("not_equal", 0)
    return terms.number(float(x) if element.is_float else int(x), element)


def _alike(*values: Any, keeps_booleans: bool = False) -> list[Term]:
    elements = set(map(_element, values))
    if elements == {BOOL} and keeps_booleans:
        element = BOOL
    elif any(each.is_float for each in elements):
        element = F32
    else:
        element = I32 if all(_magnitude(x) < 2**15 for x in values) else I64
    return [as_term(x, element) for x in values]


def truth(x: Any) -> Term:
    return as_term(x, BOOL)


def select(condition: Any, yes: Any, no: Any) -> Term:
    return truth(condition).where(*_alike(yes, no, keeps_booleans=True))


def _binary(operation: str, reflected: bool = False) -> Callable[[Any, Any], Term]:
    return lambda a, b: reduce(lambda x, y: x.apply(operation, y), _alike(*((b, a) if reflected else (a, b))))


def _bitwise(operation: str, a: Any, b: Any) -> Term:
    x, y = _alike(a, b, keeps_booleans=True)
    if x.element.is_float:
        raise NotVectorizableError("floats have no bitwise operators")
    return x.apply(operation, y)


def _real(operation: str) -> Callable[..., Term]:
    return lambda x, *others: as_term(x, F32).apply(operation, *(as_term(y, F32) for y in others))


def _libm(name: str) -> Callable[..., Term]:
    """One lane at a time, but still inside the kernel."""
    return lambda *xs: Term("libm", F32, tuple(as_term(x, F32) for x in xs), (f"{name}f",))


def _is_infinite(x: Any) -> Term:
    return _real("fabs")(x).apply("equal", math.inf)


def _floor_divide(a: Any, b: Any) -> Term:
    x, y = _alike(a, b)
    if not x.element.is_float:
        return x.apply("floor_divide", y)
    whole = (x.to(F64) / y.to(F64)).apply("floor").to(F32)
    # As in Python, -1 // inf is -1 and inf // 1 is NaN.
    whole = whole.apply("equal", 0).apply("and", x * y < 0).where(x.like(-1), whole)
    return _is_infinite(x).apply("and", y.apply("not_equal", 0)).where(x.like(math.nan), whole)


def _modulo(a: Any, b: Any) -> Term:
    x, y = _alike(a, b)
    if not x.element.is_float:
        return x.apply("floor_remainder", y)
    rest = _libm("fmod")(x, y)
    return (rest.apply("not_equal", 0).apply("and", (rest < 0).apply("xor", y < 0))).where(rest + y, rest)


def _power(base: Any, exponent: Any) -> Term:
    is_real = _element(base).is_float or _element(exponent).is_float
    if (
        not isinstance(exponent, Term)
        and abs(exponent) <= _MULTIPLIED_POWERS
        and exponent == int(exponent) != 0
    ):
        x = as_term(base, F32 if is_real or exponent < 0 else I64)
        product = reduce(Term.__mul__, [x] * abs(int(exponent)))
        return product if exponent > 0 else x.like(1) / product
    if not is_real:
        raise NotVectorizableError("it raises an integer to a power")
    if not isinstance(exponent, Term) and exponent == 0.5:
        return select(_is_infinite(base), math.inf, _real("sqrt")(base))
    return _real("pow")(base, exponent)


def _absolute(value: Any) -> Term:
    (x,) = _alike(value)
    return x.apply("fabs") if x.element.is_float else (x < 0).where(x.apply("negate"), x)


def _whole(operation: str) -> Callable[[Any], Term]:
    """The result stays a float, where Python's is an integer of the same value."""
    return lambda x: x.apply(operation) if x.element.is_float else x


def _integer(x: Term) -> Term:
    return Term("truncate", I64, (x,), (I64,)) if x.element.is_float else _alike(x)[0]


def _with_sign(size: Any, sign: Any) -> Term:
    return _real("copysign")(size, sign)


def _log(x: Any, base: Any = None) -> Term:
    if base is None:
        return _real("log")(x)
    return _log(x) / _log(base) if isinstance(base, Term) else _log(x) * (1 / math.log(base))


def _log1p(value: Any) -> Term:
    """The factor makes up for the rounding of 1 + x."""
    x = as_term(value, F32)
    total = x + 1
    return (
        total.apply("equal", 1)
        .apply("or", total.apply("equal", math.inf))
        .where(x, _log(total) * (x / (total - 1)))
    )


def _expm1(value: Any) -> Term:
    x = as_term(value, F32)
    mirrored = x.apply("fabs").apply("negate").apply("expm1_of_negative")
    return (x < 0).where(mirrored, mirrored.apply("negate") * x.apply("exp"))


def _hyperbolic(value: Any, is_sine: bool) -> Term:
    """e**|x| / 2 times 1 -+ e**(-2|x|). The first is a square, since it may be finite where e**|x| is not."""
    size = _real("fabs")(value)
    root, less_one = (size * 0.5).apply("exp"), (size * -2).apply("expm1_of_negative")
    result = root * 0.5 * (root * (less_one.apply("negate") if is_sine else less_one + 2))
    return _with_sign(result, value) if is_sine else result


def _hypot(a: Any, b: Any) -> Term:
    x, y = (as_term(each, F32).to(F64) for each in (a, b))
    length = (x * x + y * y).apply("sqrt").to(F32)
    return _is_infinite(a).apply("or", _is_infinite(b)).where(length.like(math.inf), length)


def _sign(value: Any) -> Term:
    (x,) = _alike(value)
    return (x < 0).where(x.like(-1), (x.like(0) < x).where(x.like(1), x))


_less, _maximum, _minimum = _binary("less"), _binary("maximum"), _binary("minimum")

_MATH: dict[str, Callable[..., Term]] = {
    **{name: _real(name) for name in ("exp", "sqrt", "tanh", "sin", "cos", "erf", "fabs", "copysign")},
    **{name: _libm(name) for name in ("tan", "asin", "acos", "atan", "atan2", "asinh", "acosh", "atanh")},
    **{name: _libm(name) for name in ("erfc", "lgamma", "fmod", "cbrt", "exp2")},
    **{name: _whole(name) for name in ("floor", "ceil")},
    "gamma": _libm("tgamma"),
    "trunc": lambda x: _with_sign(_real("fabs")(x).apply("floor"), x) if x.element.is_float else x,
    "log": _log,
    "log2": partial(_log, base=2),
    "log10": partial(_log, base=10),
    "log1p": _log1p,
    "expm1": _expm1,
    "sinh": partial(_hyperbolic, is_sine=True),
    "cosh": partial(_hyperbolic, is_sine=False),
    "hypot": _hypot,
    "pow": lambda a, b: _power(as_term(a, F32), b),
    "isnan": lambda x: x.apply("not_equal", x),
    "isinf": _is_infinite,
    "isfinite": lambda x: _real("fabs")(x) < math.inf,
    "degrees": lambda x: as_term(x, F32) * (180 / math.pi),
    "radians": lambda x: as_term(x, F32) * (math.pi / 180),
}

FUNCTIONS: dict[Any, Callable[..., Term]] = {
    **{getattr(math, name): form for name, form in _MATH.items()},
    **{
        twin: form for name, form in _MATH.items() if (twin := getattr(np, NUMPY_NAMES.get(name, name), None))
    },
    operator.add: _binary("add"),
    operator.sub: _binary("subtract"),
    operator.mul: _binary("multiply"),
    operator.truediv: _real("divide"),
    operator.floordiv: _floor_divide,
    operator.mod: _modulo,
    **dict.fromkeys((operator.pow, pow, np.power), _power),
    operator.neg: lambda x: _alike(x)[0].apply("negate"),
    operator.pos: lambda x: _alike(x)[0],
    operator.lt: _less,
    operator.le: _binary("less_equal"),
    operator.gt: _binary("less", reflected=True),
    operator.ge: _binary("less_equal", reflected=True),
    operator.eq: _binary("equal"),
    operator.ne: _binary("not_equal"),
    **{getattr(operator, f"__{name}__"): partial(_bitwise, name) for name in ("and", "or", "xor")},
    **dict.fromkeys((operator.not_, np.logical_not), lambda x: truth(x).apply("not")),
    np.logical_and: lambda a, b: truth(a).apply("and", truth(b)),
    np.logical_or: lambda a, b: truth(a).apply("or", truth(b)),
    **dict.fromkeys((abs, np.abs), _absolute),
    **dict.fromkeys((round, np.rint, np.round), _whole("rint")),
    **dict.fromkeys((float, np.float32, np.float64), partial(as_term, element=F32)),
    **dict.fromkeys((int, np.int64), _integer),
    bool: truth,
    # Python's keep the first of two unless the second beats it, while NumPy's let any NaN win.
    max: lambda *xs: reduce(lambda a, b: select(_less(a, b), b, a), xs),
    min: lambda *xs: reduce(lambda a, b: select(_less(b, a), b, a), xs),
    np.maximum: _maximum,
    np.minimum: _minimum,
    np.clip: lambda x, low, high: _minimum(_maximum(x, low), high),
    np.where: select,
    np.sign: _sign,
    np.square: partial(_power, exponent=2),
}
