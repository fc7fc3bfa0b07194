"""Runs a scalar function in Python, on numbers that behave as they do in a kernel."""

import math
from collections.abc import Callable
from functools import cache, partial
from types import FunctionType, SimpleNamespace
from typing import Any

import numpy as np

from armjit.operators.dependencies import rebuilt

NUMPY_NAMES = {
    "pow": "power",
    **{f"a{x}": f"arc{x}" for x in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
}
"""For the functions of `math` that NumPy calls otherwise."""


def _arithmetic(name: str) -> Callable[..., Any]:
    def apply(self: "Float32", *others: Any) -> Any:
        if not all(isinstance(other, int | float | np.number) for other in others):
            return NotImplemented
        result = getattr(np.float32(self), name)(*map(np.float32, others))
        return bool(result) if isinstance(result, np.bool_) else Float32(result)

    return apply


class Float32(float):
    """A Python float whose arithmetic rounds to float32, and gives infinity or NaN where a float's raises.

    NumPy's scalar would do, but that its comparisons give Booleans which add up as a logical or.
    """

    __hash__ = float.__hash__


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"):
    for _method in (f"__{_name}__", f"__r{_name}__"):
        setattr(Float32, _method, _arithmetic(_method))
for _name in ("neg", "abs", "lt", "le", "gt", "ge", "eq", "ne"):
    setattr(Float32, f"__{_name}__", _arithmetic(f"__{_name}__"))


def _lenient(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        result = function(*arguments)
    except (OverflowError, ValueError):
        if (twin := getattr(np, NUMPY_NAMES.get(function.__name__, function.__name__), None)) is None:
            raise
        numbers = list(map(float, arguments))
        result = np.log(numbers[0]) / np.log(numbers[1]) if twin is np.log and numbers[1:] else twin(*numbers)
    return Float32(result) if isinstance(result, float) else result


def _with_lenient_math(value: Any) -> Any:
    if value is math:
        return SimpleNamespace(**{name: _with_lenient_math(x) for name, x in vars(math).items()})
    return partial(_lenient, value) if getattr(value, "__self__", None) is math else value


def interpreted(function: FunctionType) -> Callable[..., Any]:
    """`function`. Where Python's `math` raises and C's gives infinity or NaN, it runs again with that."""
    second_try = cache(lambda: rebuilt(function, lambda original, copy: copy, _with_lenient_math))

    def call(*arguments: Any, **attributes: Any) -> Any:
        try:
            return function(*arguments, **attributes)
        except (ArithmeticError, ValueError):
            pass
        return second_try()(*arguments, **attributes)

    return call
