"""Runs a scalar function in Python, on numbers that behave as they do in a kernel."""

import math
from collections.abc import Callable
from functools import partial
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
        if not all(isinstance(other, int | float | np.number | np.bool_) for other in others):
            return NotImplemented
        return _narrowed(getattr(np.float32(self), name)(*map(np.float32, others)))

    return apply


def _narrowed(result: Any) -> Any:
    if isinstance(result, float | np.floating):
        return Float32(np.float32(result))
    return bool(result) if isinstance(result, np.bool_) else result


class Float32(float):
    """A Python float whose arithmetic rounds to float32, and gives infinity or NaN where a float's raises.

    NumPy's scalar would do, but that its comparisons give Booleans which add up as a logical or.
    """

    __hash__ = float.__hash__

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        plain = [float(x) if isinstance(x, Float32) else x for x in inputs]
        ufunc = np.float_power if ufunc is np.power else ufunc  # which takes no short cut for roots
        return _narrowed(getattr(ufunc, method)(*plain, **keywords))


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"):
    for _method in (f"__{_name}__", f"__r{_name}__"):
        setattr(Float32, _method, _arithmetic(_method))
for _name in ("neg", "pos", "abs", "lt", "le", "gt", "ge", "eq", "ne"):
    setattr(Float32, f"__{_name}__", _arithmetic(f"__{_name}__"))


def lenient(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """Calls a function of `math`. Where Python's raises, this gives infinity or NaN, as C's does."""
    try:
        result = function(*arguments, **keywords)
    except (OverflowError, ValueError):
        name, numbers = function.__name__, list(map(float, arguments))
        if name == "lgamma":
            result = math.inf
        elif name == "gamma":
            result = math.nan if numbers[0] <= -1 else math.copysign(math.inf, numbers[0])
        elif (twin := getattr(np, NUMPY_NAMES.get(name, name), None)) is None:
            raise
        else:
            has_base = twin is np.log and numbers[1:]
            result = float(np.log(numbers[0]) / np.log(numbers[1]) if has_base else twin(*numbers))
    return _narrowed(result) if any(isinstance(x, Float32) for x in arguments) else result


def _with_lenient_math(value: Any) -> Any:
    if value is math:
        return SimpleNamespace(**{name: _with_lenient_math(x) for name, x in vars(math).items()})
    return partial(lenient, value) if getattr(value, "__self__", None) is math else value


def interpreted(function: FunctionType) -> Any:
    """A copy of `function` and its callees in which `math` keeps float32 narrow, and does not raise."""
    return rebuilt(function, lambda original, copy: copy, _with_lenient_math)
