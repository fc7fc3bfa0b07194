"""The bound of a user's scalar function: it runs on numbers that carry their own error.

So cancellation inside the function counts, and so does a branch that rounding could send either way.
"""

import builtins
import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from types import FunctionType
from typing import Any

import numpy as np

from armjit.layers.calls import ScalarCall
from armjit.operators.dependencies import rebuilt
from armjit.operators.interpreter import lenient
from armjit.tensors import Array
from armjit.testing.bounds.estimate import Estimate

_UNIT, _FLUSHED, _LARGEST = 2.0**-24, 2.0**-126, float(np.finfo(np.float32).max)
_STRAIGHT = 2.0**-7
"""Over a wider range, the ends say too little about what a function does between them."""
_EXACT = {
    *("neg", "pos", "abs", "fabs", "absolute", "copysign", "sign", "float", "where", "clip"),
    *("min", "max", "minimum", "maximum", "floor", "ceil", "trunc", "round", "rint", "int"),
}
_UNITS = dict.fromkeys(_EXACT, 0) | dict.fromkeys(("add", "sub", "mul", "truediv"), 2)
"""Of rounding in a result. Other functions have 16."""
_ALSO_ABSOLUTE = {"tanh", "erf", "sin", "cos"}
_BUILTINS = ("min", "max", "float", "int", "round")
_IN_NUMPY: dict[Any, Any] = {
    operator.truediv: np.divide,
    operator.floordiv: np.floor_divide,
    operator.mod: np.mod,
}
_IN_NUMPY |= {operator.pow: np.float_power, np.power: np.float_power, round: np.round}
"""Python's own raise where these give infinity or NaN."""


class _UndecidedError(Exception):
    """Rounding may have any effect on this element."""


class _Inexact(float):
    error = 0.0
    __hash__ = float.__hash__
    __array_ufunc__ = None  # NumPy's scalars then leave their arithmetic with it to this class

    def __index__(self) -> int:
        return int(_apply(int, self))

    def __bool__(self) -> bool:
        return bool(_apply(operator.ne, self, 0))


def _inexact(value: float, error: float) -> _Inexact:
    number = _Inexact(value)
    number.error = error
    return number


def _probes(x: Any) -> list[Any]:
    """Its value first. Poles and kinks lie at zero."""
    if not isinstance(x, _Inexact):
        return [float(np.float32(x)) if isinstance(x, float | np.floating) else x]
    value = float(x)
    if not x.error:
        return [value]
    return [value, value - x.error, value + x.error, *[0.0] * (abs(value) < x.error)]


def _apply(function: Any, *arguments: Any, **keywords: Any) -> Any:
    name = function.__name__
    call = partial(lenient, function) if getattr(function, "__self__", None) is math else function
    if not any(isinstance(x, _Inexact) for x in arguments):
        return call(*arguments, **keywords)
    call, points = _IN_NUMPY.get(function, call), list(product(*map(_probes, arguments)))
    value, *others = (call(*point, **keywords) for point in points)
    if isinstance(value, bool | np.bool_):
        if any(other != value for other in others):
            raise _UndecidedError
        return bool(value)
    value, others = float(value), list(map(float, others))
    size = abs(value)
    if not size <= _LARGEST:
        # A loop that Numba compiles may hold in float64 what overflows in float32.
        overflows = size > _LARGEST and all(map(math.isfinite, points[0]))
        if overflows or any(repr(other) != repr(value) for other in others):
            raise _UndecidedError
        return _inexact(value, 0)
    if not all(abs(other - value) <= _STRAIGHT * max(size, 1) for other in others):
        raise _UndecidedError
    error = max((abs(other - value) for other in others), default=0)
    if units := _UNITS.get(name, 16):
        growth = 1 + abs(math.log(size)) if size and name in ("pow", "power") else 1
        error += units * _UNIT * (size * growth + (name in _ALSO_ABSOLUTE)) + _FLUSHED
    return _inexact(value, error)


def _method(function: Any, order: int = 1) -> Callable[..., Any]:
    return lambda *operands: _apply(function, *operands[::order])


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"):
    setattr(_Inexact, f"__{_name}__", _method(getattr(operator, _name)))
    setattr(_Inexact, f"__r{_name}__", _method(getattr(operator, _name), -1))
for _name in ("neg", "pos", "abs", "lt", "le", "gt", "ge", "eq", "ne"):
    setattr(_Inexact, f"__{_name}__", _method(getattr(operator, _name)))


class _Library:
    """`math` or NumPy, with functions that carry errors."""

    def __init__(self, module: Any) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        return _carrying(getattr(self._module, name))


def _carrying(value: Any) -> Any:
    if value is math or value is np:
        return _Library(value)
    is_numpy = isinstance(value, np.ufunc) or any(value is x for x in (np.where, np.clip, np.round))
    return partial(_apply, value) if is_numpy or getattr(value, "__self__", None) is math else value


def _with_builtins(original: Any, copy: FunctionType) -> FunctionType:
    for name in _BUILTINS:
        copy.__globals__.setdefault(name, partial(_apply, getattr(builtins, name)))
    return copy


def scalar_call(operation: ScalarCall, inputs: Sequence[Estimate]) -> Array | None:
    """How far each real result may be off. None if the function does something that this cannot follow."""
    function, keywords = rebuilt(operation.operator.function, _with_builtins, _carrying), operation.keywords
    shape = np.broadcast_shapes(*(x.value.shape for x in inputs))

    def column(x: Estimate) -> list[Any]:
        is_real = x.info.quantization or x.info.data_type.is_float
        values, errors = (
            np.broadcast_to(each, shape).ravel().tolist()
            for each in (x.real if is_real else x.value, x.error)
        )
        return list(map(_inexact, values, errors)) if is_real else values

    def error_of(*numbers: Any) -> float:
        try:
            result = function(*numbers, **keywords)
        except _UndecidedError:
            return math.inf
        return 2 * result.error if isinstance(result, _Inexact) else 0

    try:
        errors = np.reshape(list(map(error_of, *map(column, inputs))), shape)
    except Exception:  # the reference has taken these values, so it is these numbers that do not suit
        return None
    for x in inputs:
        errors = np.where(np.isinf(x.error), np.inf, errors)
    return errors
