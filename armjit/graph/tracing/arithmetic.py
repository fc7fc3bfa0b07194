"""Layers on small tensors whose elements are extents, as a network computes its own shapes.

Such a tensor is a NumPy array of objects: integers and extents, 0 and 1 for Booleans, and float32s and
`Real`s.
"""

import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, cast

import numpy as np

from armjit.extents import (
    Extent,
    UnknownExtentError,
    exact_quotient,
    is_symbolic,
    less,
    maximum,
    minimum,
    operations,
    ordered,
    where,
)
from armjit.extents.real import as_real, real_result, truncated
from armjit.graph.layer import Layer, Tensor
from armjit.layers.activation import ElementwiseUnary
from armjit.layers.arithmetic import Comparison, ElementwiseBinary, LogicalBinary, Select
from armjit.layers.conversion import Cast
from armjit.layers.gathering import Gather
from armjit.layers.operation import Movement, distinct_axes
from armjit.layers.reduction import Reduce
from armjit.layers.repeating import Stack, Tile
from armjit.layers.reshaping import BroadcastTo, Reordering, Reshaping
from armjit.layers.slicing import Concat, Slicing
from armjit.tensors import Array, DataType

MOST_ELEMENTS = 16
"""The padding of a tensor of the highest rank has so many."""

_MOVING = (Reshaping, Reordering, Slicing, Concat, Stack, Gather, BroadcastTo, Tile)
_TYPES = (DataType.Signed32, DataType.Signed64, DataType.Boolean, DataType.Float32)
_GROWING = ("Add", "Sub", "Mul", "Sum", "Prod", "Neg", "Abs")
_LARGEST_RESULT = {DataType.Signed32: 2**31 - 1, DataType.Signed64: 3 << 61}
"""The second stays clear of where the binder saturates."""


def is_true(n: int) -> int:
    return minimum(abs(n), 1)


def _floor_divide(a: int, b: int) -> int:
    exact = exact_quotient(a, b) if isinstance(b, Extent) and not b.data else None
    return exact if exact is not None and ordered(1, b) else a // b if b else 0


def _divide(a: int, b: int) -> int:
    """Towards zero."""
    return (
        _floor_divide(maximum(a, 0), b) - _floor_divide(maximum(-a, 0), b)
        if ordered(0, b)
        else _divide(-a, -b)
    )


def _select(condition: int, yes: int, no: int) -> int:
    """A condition on the inputs' shapes is decided, which keeps the result simple."""
    if isinstance(condition, Extent) and condition.data:
        return where(condition, yes, no)
    return yes if condition > 0 else no


_ON_INTEGERS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("Add", "Sum"), operator.add),
    **dict.fromkeys(("Mul", "Prod", "LogicalAnd"), operator.mul),
    **dict.fromkeys(("Maximum", "Max", "LogicalOr"), maximum),
    **dict.fromkeys(("Minimum", "Min"), minimum),
    **dict.fromkeys(("NotEqual", "LogicalXor"), lambda a, b: is_true(a - b)),
    "Sub": operator.sub,
    "Div": _divide,
    "FloorDiv": _floor_divide,
    "FloorMod": lambda a, b: (a - _floor_divide(a, b) * b) * is_true(b),
    "TruncMod": lambda a, b: (a - _divide(a, b) * b) * is_true(b),
    "Equal": lambda a, b: 1 - is_true(a - b),
    "Less": less,
    "Greater": lambda a, b: less(b, a),
    "LessOrEqual": lambda a, b: less(a, b + 1),
    "GreaterOrEqual": lambda a, b: less(b, a + 1),
    "Neg": operator.neg,
    "Abs": abs,
    "LogicalNot": lambda a: 1 - a,
}
_ON_REALS: dict[str, Callable[..., Any]] = {
    name: partial(real_result, operation)
    for name, operation in {
        "Add": operations.REAL_ADD,
        "Sub": operations.REAL_SUBTRACT,
        "Mul": operations.REAL_MULTIPLY,
        "Div": operations.REAL_DIVIDE,
        "Floor": operations.FLOOR,
        "Ceil": operations.CEIL,
        "Sqrt": operations.SQRT,
    }.items()
}


def is_tracked(tensor: Tensor) -> bool:
    """Whether it has a size and a type that shapes are computed with."""
    info = tensor.info
    if not info.is_static or is_symbolic(info.shape) or info.quantization:
        return False
    return info.size <= MOST_ELEMENTS and info.data_type in _TYPES


def as_objects(value: Array) -> Array:
    items = value.ravel() if value.dtype.kind == "f" else map(int, value.ravel())
    return objects(list(items), value.shape)


def objects(items: Sequence[Any], shape: tuple[int, ...]) -> Array:
    return np.fromiter(items, object, len(items)).reshape(shape)


def function_of(layer: Layer) -> Callable[..., Any] | None:
    """What computes the layer on arrays of objects, if it is one that can be followed."""
    operation = layer.operation
    if not (operation.built_in and layer.inputs) or layer.activation or layer.symbolic_fields:
        return None
    if not all(map(is_tracked, (*layer.inputs, *layer.outputs))):
        return None
    if isinstance(operation, _MOVING):
        return _mover(operation, layer.inputs[operation.data_inputs :])
    takes_reals, result = (
        layer.inputs[0].info.data_type.is_float,
        layer.outputs[0].info.data_type if layer.outputs else None,
    )
    if isinstance(operation, Select) and result is not DataType.Float32:
        return _for_each(_select, 3)
    if isinstance(operation, Cast) and (convert := _conversion(takes_reals, result)):
        return _for_each(convert, 1)
    if isinstance(operation, ElementwiseBinary | ElementwiseUnary | Comparison | LogicalBinary):
        function = (_ON_REALS if takes_reals else _ON_INTEGERS).get(operation.function)
        return function and _for_each(function, len(layer.inputs))
    if isinstance(operation, Reduce) and not takes_reals and layer.inputs[0].info.size:
        function = _ON_INTEGERS.get(operation.function)
        return partial(_reduce, function, operation.axes, layer.outputs[0].info.size) if function else None
    return None


def _for_each(function: Callable[..., Any], operands: int) -> Callable[..., Any]:
    return cast("Callable[..., Any]", np.frompyfunc(function, operands, 1))


def _mover(operation: Movement, others: Sequence[Tensor]) -> Callable[..., Any] | None:
    indices = [tensor.value for tensor in others if tensor.value is not None]
    if len(indices) < len(others):
        return None
    return lambda *inputs: operation.evaluate(*inputs[: operation.data_inputs], *indices)


def _conversion(from_real: bool, target: DataType | None) -> Callable[[Any], Any] | None:
    if target is DataType.Boolean:
        return None if from_real else is_true
    if target is DataType.Float32:
        return as_real
    if target is DataType.Signed32:  # a float saturates
        return (lambda x: maximum(minimum(truncated(x), 2**31 - 1), -(2**31))) if from_real else operator.pos
    return truncated if from_real else operator.pos


def _reduce(function: Callable[..., Any], axes: Sequence[int] | None, results: int, x: Array) -> Array:
    gone = distinct_axes(axes, x.ndim)
    lines = np.moveaxis(x, gone, range(x.ndim - len(gone), x.ndim)).reshape(results, -1)
    return objects([reduce(function, line) for line in lines], (results,))


def apply(function: Callable[..., Any], layer: Layer, inputs: Sequence[Array]) -> list[Array]:
    results = function(*inputs)
    pairs = zip(results if isinstance(results, tuple) else [results], layer.outputs, strict=True)
    # NumPy gives a lone object as it is, or as an array of numbers.
    arrays = [objects(np.ravel(x).tolist(), tensor.info.dims) for x, tensor in pairs]
    if _may_wrap(layer):
        most = _LARGEST_RESULT[layer.outputs[0].info.data_type]
        if not all(ordered(-most - 1, n, most) for n in arrays[0].flat if isinstance(n, Extent)):
            raise UnknownExtentError(f"the {layer} overflows")
    return arrays


def _may_wrap(layer: Layer) -> bool:
    """A tensor's integers wrap around, and extents do not."""
    result = layer.outputs[0].info.data_type
    if isinstance(layer.operation, Cast):
        return (layer.inputs[0].info.data_type, result) == (DataType.Signed64, DataType.Signed32)
    return result in _LARGEST_RESULT and getattr(layer.operation, "function", None) in _GROWING
