"""Layers that call a user's function. The function is its own reference."""

import contextlib
import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from armjit.errors import ArmjitError, DataTypeError, LayerValidationError
from armjit.extents import Extent, UnknownExtentError, is_symbolic
from armjit.extents.extent import parts_first
from armjit.extents.guarded import guarded, unguarded
from armjit.extents.scope import Origin, Scope
from armjit.layers.operation import (
    MANY,
    Element,
    Infos,
    Operation,
    axis_of,
    broadcast,
    from_real,
    require,
    to_real,
)
from armjit.operators import ArrayOperator, Operator, ScalarOperator
from armjit.operators.interpreter import Float32, interpreted
from armjit.tensors import Array, DataType, Dims, Shape, TensorInfo

_STAND_INS = (96, 1, 2, 3, 4)
"""For an extent that is not known yet, when a shape rule is first asked. Many block sizes divide the first.

The others are for a rule that insists on one image, say, or on three channels.
"""
_TABLE_BYTES = 2
_LIKELY_RANKS = (4, 3, 2, 1, 5, 0, 6)
_MOST_GUESSES = len(_LIKELY_RANKS) ** 4
_SCALARS = (bool, int, float, str)


def _frozen(key: str, value: Any) -> Any:
    """As a plain value, which compares and can be saved. Those with a tag begin with None."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, np.ndarray):
        array = value.astype(DataType.of(value.dtype).dtype)
        return None, DataType.of(array.dtype).name, array.shape, array.tobytes().hex()
    if isinstance(value, bytes | bytearray):
        return None, "bytes", (), value.hex()
    if isinstance(value, list | tuple) and not any(item is None for item in value):
        mixed = {type(item) for item in value} == {int, float}  # Numba indexes only tuples of one type
        return tuple(_frozen(key, float(item) if mixed else item) for item in value)
    if value is None or type(value) in _SCALARS:
        return value
    raise DataTypeError(
        f"the attribute {key} is {type(value).__name__}; give numbers, text, bytes, lists or arrays"
    )


def _thawed(value: Any) -> Any:
    if not isinstance(value, tuple) or value[:1] != (None,):
        return tuple(map(_thawed, value)) if isinstance(value, tuple) else value
    _, kind, shape, digits = value
    data = bytes.fromhex(digits)
    return data if kind == "bytes" else np.frombuffer(data, DataType.of(kind).dtype).reshape(shape)


class Call(Operation, abstract=True):
    """`network.call` adds these. A saved network has only the operator's name."""

    arity = (1, MANY)
    operator: Operator
    attributes: tuple[tuple[str, Any], ...] = ()

    @staticmethod
    def of(operator: Operator, attributes: Mapping[str, Any]) -> "Call":
        frozen = tuple((key, _frozen(key, value)) for key, value in sorted(attributes.items()))
        if isinstance(operator, ScalarOperator):
            return ScalarCall(operator, frozen)
        if isinstance(operator, ArrayOperator):
            return ArrayCall(operator, frozen)
        raise DataTypeError(
            f"{operator!r} is no operator; decorate it with armjit.elementwise or armjit.operator"
        )

    @property
    def keywords(self) -> dict[str, Any]:
        return {key: _thawed(value) for key, value in self.attributes}

    @contextlib.contextmanager
    def _blamed(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            error.add_note(f"It was raised by the operator {self.operator.name}.")
            raise


class ScalarCall(Call):
    """A function of `armjit.elementwise`.

    It gets real values, and its result is stored in the output's type.
    """

    operator: ScalarOperator

    def elements(self, inputs: Infos) -> list[Element]:
        like = next((x for x in inputs if x.quantization or x.data_type.is_float), inputs[0])
        return [(like.data_type, like.quantization)]

    @staticmethod
    def has_few_inputs(inputs: Infos, output: TensorInfo) -> bool:
        """Whether a table can hold all its results, which gives any backend the reference's own bits."""
        are_quantized = all(info.quantization for info in (*inputs, output))
        return are_quantized and sum(info.dtype.itemsize for info in inputs) <= _TABLE_BYTES

    def check(self, inputs: Infos, outputs: Infos) -> None:
        require(all(x.dtype.kind != "c" for x in (*inputs, *outputs)), "it takes no complex numbers")
        self.operator.constants(len(inputs), self.keywords)

    def outline(self, *inputs: Shape) -> Shape:
        return broadcast(*inputs)

    def shape(self, *inputs: Dims) -> Shape:
        return broadcast(*inputs)

    def compute(self, arrays: Sequence[Array], inputs: Infos, outputs: Infos) -> list[Array]:
        reals, (y,) = np.broadcast_arrays(*map(to_real, arrays, inputs)), outputs
        function, keywords = interpreted(self.operator.function), self.keywords
        columns = [map(Float32, x.flat) if x.dtype == np.float32 else x.ravel().tolist() for x in reals]
        with self._blamed():
            results = [function(*numbers, **keywords) for numbers in zip(*columns, strict=True)]
        results = [x[()] if isinstance(x, np.ndarray) else x for x in results]  # as from np.where
        wrong = [x for x in results if not isinstance(x, int | float | np.number | np.bool_)]
        require(not wrong, f"{self.operator.name} must return a real number, not {wrong[:1]}")
        if y.quantization or y.dtype.kind not in "iu":
            values = np.array(results, np.float64).astype(np.float32 if y.quantization else np.float64)
        else:
            values = np.array([_stored_integer(x, y.dtype) for x in results], np.uint64)
        return [from_real(values.reshape(reals[0].shape), y)]


def _stored_integer(value: Any, dtype: np.dtype[Any]) -> int:
    """As a Cast would have it: floats are cut towards zero and saturate, and integers wrap."""
    if isinstance(value, float | np.floating):
        bounds = np.iinfo(dtype)
        value = 0 if value != value else min(max(float(value), bounds.min), bounds.max)
    return int(value) % 2**64


def _with_symbols(inputs: Infos, scope: Scope, attempts: Counter[Origin]) -> list[TensorInfo]:
    """Each unknown extent becomes a symbol, whose example is the stand-in that has its turn."""

    def symbol(origin: Origin) -> Extent:
        return scope.symbol(origin, "?", _STAND_INS[attempts[origin]], origin=origin)

    return [
        x.with_shape(
            x.shape and [n if type(n) is int else symbol(Origin(i, axis)) for axis, n in enumerate(x.shape)]
        )
        for i, x in enumerate(inputs)
    ]


def _origins_in(value: int, scope: Scope) -> list[Origin]:
    parts: set[int] = set()
    for part in parts_first(value, parts):
        parts.add(part)
    return [origin for symbol, origin in scope.origins.items() if symbol in parts]


class ArrayCall(Call):
    """A function of `armjit.operator`. It gets the stored values, and outputs that are zeros at first."""

    repeatable = False  # it may draw random numbers
    operator: ArrayOperator

    def _rule(self, inputs: Infos) -> list[TensorInfo]:
        given = [x.with_shape(x.shape and tuple(map(guarded, x.shape))) for x in inputs]
        try:
            found = self.operator.outputs(*given, **self.keywords)
        except (ArmjitError, UnknownExtentError):
            raise
        except Exception as error:
            raise LayerValidationError(f"the shape rule of {self.operator.name} raised {error!r}") from error
        results: list[Any] = list(found) if isinstance(found, list | tuple) else [found]
        are_infos = results and all(isinstance(y, TensorInfo) for y in results)
        require(are_infos, f"the shape rule of {self.operator.name} must give TensorInfos, not {found!r}")
        return [y.with_shape(y.shape and tuple(map(unguarded, y.shape))) for y in results]

    def _results(self, inputs: Infos) -> list[TensorInfo]:
        """Unknown extents become symbols, and only what holds for all their values counts."""
        if all(x.is_static for x in inputs):
            results = self._rule(inputs)
            require(
                all(y.is_static for y in results),
                f"the shape rule of {self.operator.name} leaves an extent open",
            )
            return results
        if any(x.shape is None for x in inputs):
            return self._types_alone(inputs)
        attempts: Counter[Origin] = Counter()
        while True:
            scope = Scope()
            try:
                results = self._rule(_with_symbols(inputs, scope, attempts))
                break
            except LayerValidationError:
                if not scope.guards:
                    return self._rule(inputs)
                # What it asked about last is what it objects to. Only a call can tell if that is wrong.
                origins = _origins_in(next(reversed(scope.guards)).margin, scope)
                untried = [origin for origin in origins if attempts[origin] + 1 < len(_STAND_INS)]
                if not untried:
                    return [y.with_shape(None) for y in self._rule(inputs)]
                attempts[max(untried)] += 1
        if scope.guards:
            return [y.with_shape(y.shape and [None] * len(y.shape)) for y in results]
        return [y.with_shape(y.shape and [None if is_symbolic(n) else n for n in y.shape]) for y in results]

    def _types_alone(self, inputs: Infos) -> list[TensorInfo]:
        """Files often leave an inner tensor's rank open. Any ranks that the rule takes tell the types."""
        choices = [
            [x] if x.shape is not None else [x.with_shape((None,) * rank) for rank in _LIKELY_RANKS]
            for x in inputs
        ]
        first, *others = itertools.islice(itertools.product(*choices), _MOST_GUESSES)
        for guess in others:
            with contextlib.suppress(LayerValidationError):
                return [y.with_shape(None) for y in self._results(guess)]
        return [y.with_shape(None) for y in self._results(first)]

    def elements(self, inputs: Infos) -> list[Element]:
        return [(y.data_type, y.quantization) for y in self._results(inputs)]

    def infer_shapes(self, inputs: Infos, outputs: Infos) -> list[Shape]:
        results, split = self._results(inputs), self.operator.split
        wanted, declared = ([(y.data_type, y.quantization) for y in each] for each in (results, outputs))
        require(
            wanted == declared,
            f"its shape rule gives {', '.join(map(str, results))}, not {', '.join(map(str, outputs))}",
        )
        self.operator.constants(len(inputs) + len(results) + 2 * (split is not None), self.keywords)
        if split is not None and results[0].shape is not None:
            axis_of(split, len(results[0].shape))
        return [y.shape for y in results]

    def compute(self, arrays: Sequence[Array], inputs: Infos, outputs: Infos) -> list[Array]:
        given, results = (
            [np.asarray(x, order="C").view() for x in arrays],
            [np.zeros(y.dims, y.dtype) for y in outputs],
        )
        for x in given:
            x.flags.writeable = False
        span = () if self.operator.split is None else (0, results[0].shape[self.operator.split])
        if any(y.size for y in results):
            with self._blamed():
                returned = self.operator.function(*given, *results, *span, **self.keywords)
            require(
                returned is None,
                f"{self.operator.name} must write into its output arrays, and return nothing",
            )
        return results
