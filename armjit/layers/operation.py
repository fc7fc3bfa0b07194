"""What every layer type defines."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, dataclass_transform

import numpy as np

from armjit.errors import LayerValidationError, LimitError
from armjit.extents import Extent, data_symbols, equal, maximum, ordered
from armjit.system.limits import limits
from armjit.tensors import Array, DataType, Dims, Quantization, Shape, TensorInfo

REGISTRY: dict[str, type["Operation"]] = {}
MANY = 1 << 20

Infos = Sequence[TensorInfo]
Element = tuple[DataType, Quantization | None]


@dataclass_transform(frozen_default=True)
class Operation:
    """A layer type, and an instance's parameters. A subclass is a frozen dataclass named after the type.

    Parameters are plain values (numbers, strings, None, tuples), so that they compare and can be saved.
    Weights are inputs. Most types define only `shape` and `evaluate`.
    """

    type: ClassVar[str]
    """The class's name. A user's class that is named like one of armjit's has its module in front."""
    built_in: ClassVar[bool] = True
    """Whether the class is armjit's. A user's subclass may compute anything, whatever it inherits from."""
    arity: ClassVar[tuple[int, int]] = (1, 1)
    """The least and the most inputs."""
    input_names: ClassVar[str] = "x"
    """For the builder method's signature, with spaces between them."""
    symbolic_parameters: ClassVar[tuple[str, ...]] = ()
    """Those that may hold extents which differ from call to call.

    Each value of the others needs its own plan.
    """
    defines_extents: ClassVar[bool] = False
    """Whether it gives symbols their values in a run.

    Later shapes need it then, whoever reads its outputs.
    """
    has_reference: ClassVar[bool] = True
    repeatable: ClassVar[bool] = True
    """Whether equal inputs give equal results, so that it may be folded or merged."""

    def __init_subclass__(cls, abstract: bool = False, eq: bool = True, type_name: str = "") -> None:
        """`type_name` is what files and messages call the class, if not by its own name."""
        dataclass(frozen=True, eq=eq)(cls)
        cls.type, cls.built_in = type_name or cls.__name__, cls.__module__.startswith("armjit.")
        if not abstract:
            _register(cls)

    def elements(self, inputs: Infos) -> list[Element]:
        """Each output's data type and quantization, unless the network declares others."""
        return [(inputs[0].data_type, inputs[0].quantization)]

    def check(self, inputs: Infos, outputs: Infos) -> None:
        """Refuse parameters and types that make no sense. Shapes may still be unknown."""

    def shape(self, *inputs: Dims) -> Shape:
        """The one output's shape. It refuses every input shape that `evaluate` could not take."""
        return inputs[0]

    def shapes(self, *inputs: Dims) -> Sequence[Shape]:
        """Each output's shape; None marks what depends on the data."""
        return [self.shape(*inputs)]

    def outline(self, *inputs: Shape) -> Shape:
        """What is certain of the first output's shape while some input's is unknown."""
        return None

    def infer_shapes(self, inputs: Infos, outputs: Infos) -> list[Shape]:
        """What is certain of the first outputs' shapes, for inputs that are known or not."""
        if all(info.is_static for info in inputs):
            return list(self.shapes(*[info.dims for info in inputs]))
        return [self.outline(*[info.shape for info in inputs])]

    def follow(self, axis: int, *inputs: Dims) -> int | None:
        """Where `axis` of the first input lies in the outputs, if it keeps its indices, and so its scales."""
        return None

    def evaluate(self, *inputs: Array) -> Any:
        """The result, or a tuple of them, on real values. Narrow floats arrive as float32."""
        raise NotImplementedError(self.type)

    def compute(self, arrays: Sequence[Array], inputs: Infos, outputs: Infos) -> list[Array]:
        """The results on stored values. It may return views of its inputs, and never writes to them."""
        results = self.evaluate(*map(to_real, arrays, inputs))
        return list(map(from_real, results if isinstance(results, tuple) else (results,), outputs))


def _register(kind: type[Operation]) -> None:
    """armjit's own class keeps its name, whichever of the two is defined first."""
    known = REGISTRY.get(kind.type, kind)
    if known.built_in != kind.built_in:
        kind, foreign = (kind, known) if kind.built_in else (known, kind)
        foreign.type = f"{foreign.__module__}.{foreign.__name__}"
        REGISTRY[foreign.type] = foreign
    REGISTRY[kind.type] = kind


class SameShape(Operation, abstract=True):
    """A layer whose output has the shape of its first input."""

    def outline(self, *inputs: Shape) -> Shape:
        return inputs[0]


class Movement(Operation, abstract=True):
    """A layer that only moves elements. It rescales them where the quantizations differ."""

    data_inputs: ClassVar[int] = 1
    """How many of the inputs hold the elements; the others are indices."""

    def check(self, inputs: Infos, outputs: Infos) -> None:
        require_same_kind(*inputs[: self.data_inputs], *outputs)

    def compute(self, arrays: Sequence[Array], inputs: Infos, outputs: Infos) -> list[Array]:
        data = inputs[: self.data_inputs]
        if any(info.quantization and info.quantization.per_axis for info in (*data, *outputs)):
            return super().compute(arrays, inputs, outputs)
        if len(data) > 1:
            rescaled = [requantize(x, info, outputs[0]) for x, info in zip(arrays, data, strict=False)]
            return [np.asarray(self.evaluate(*rescaled, *arrays[len(data) :]))]
        moved = self.evaluate(*arrays)
        parts = moved if isinstance(moved, tuple) else (moved,)
        return [requantize(np.asarray(x), data[0], info) for x, info in zip(parts, outputs, strict=True)]


def to_real(array: Array, info: TensorInfo) -> Array:
    if info.quantization is not None:
        return info.quantization.dequantize(array)
    return array.astype(np.float32) if info.data_type.is_float and array.itemsize == 2 else array


def from_real(values: Any, info: TensorInfo) -> Array:
    if info.quantization is not None:
        return info.quantization.quantize(values, info.dtype)
    return np.asarray(values).astype(info.dtype, copy=False)


def requantize(array: Array, source: TensorInfo, target: TensorInfo) -> Array:
    """Stored values in another quantization: one float32 multiply by the ratio of the scales."""
    old, new = source.quantization, target.quantization
    if old is None or new is None or (old == new and source.dtype == target.dtype):
        return array
    ratio = old.broadcast(array.ndim)[0] / new.broadcast(array.ndim)[0]
    return new.store(old.centred(array).astype(np.float32) * ratio, target.dtype)


def per_tensor(*infos: TensorInfo) -> list[Quantization]:
    """The tensors' quantizations if each has a single scale, else an empty list."""
    found = [info.quantization for info in infos if info.quantization and not info.quantization.per_axis]
    return found if len(found) == len(infos) else []


def require(condition: object, problem: str) -> None:
    """The network adds the layer's name to `problem`."""
    if not condition:
        raise LayerValidationError(problem)


def require_choice(parameter: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise LayerValidationError(f"{parameter} is {value!r}; choose from {', '.join(choices)}")


def require_same_kind(*infos: TensorInfo) -> None:
    """All are quantized, or all have one plain type."""
    kinds = {"quantized" if info.quantization else info.data_type for info in infos}
    if len(kinds) > 1:
        found = ", ".join(str(info.data_type) for info in infos)
        raise LayerValidationError(f"it mixes the types {found}; convert them with Cast or Quantize")


def require_real(*infos: TensorInfo) -> None:
    for info in infos:
        if not (info.data_type.is_float or info.quantization):
            raise LayerValidationError(f"it takes float or quantized tensors, not {info.data_type}")


def require_storable(value: float, info: TensorInfo) -> None:
    """A plain integer type holds `value`. Floats round it, and quantized types saturate."""
    if info.dtype.kind in "iu" and not info.quantization:
        bounds = np.iinfo(info.dtype)
        require(bounds.min <= value <= bounds.max, f"{info.data_type} cannot hold the value {value}")


def require_within_limit(what: str, shape: Sequence[int]) -> None:
    """For what a layer needs on the way to its output, which may be far larger than that."""
    if not ordered(math.prod(maximum(extent, 1) for extent in shape), limits.tensor_bytes):
        raise LimitError(
            f"{what} has shape {tuple(shape)}; raise armjit.limits.tensor_bytes if that is meant"
        )


def axis_of(axis: int, rank: int) -> int:
    """`axis` counted from the front."""
    if not -rank <= axis < rank:
        raise LayerValidationError(f"axis {axis} does not exist in a tensor of rank {rank}")
    return axis % rank


def axes_of(axes: Sequence[int], rank: int) -> tuple[int, ...]:
    """Distinct `axes`, counted from the front."""
    found = tuple([axis_of(axis, rank) for axis in axes])
    require(len(set(found)) == len(found), f"axes {axes} name one axis twice")
    return found


def distinct_axes(axes: Sequence[int] | None, rank: int) -> tuple[int, ...]:
    """`axes` from the front, in order and each once. None stands for all."""
    return tuple(range(rank) if axes is None else sorted({axis_of(axis, rank) for axis in axes}))


def broadcast(*shapes: Shape) -> Shape:
    """NumPy's broadcasting rule, with unknown extents."""
    known = [shape for shape in shapes if shape is not None]
    if len(known) < len(shapes):
        return None
    result: list[int | None] = []
    for axis in range(-max(map(len, known)), 0):
        extents = list(
            dict.fromkeys(shape[axis] for shape in known if len(shape) >= -axis and shape[axis] != 1)
        )
        if len(extents) > 1 and any(map(_comes_later, extents)):
            # Any other extent would be taken for the result, so one that is 1 in this call has to go.
            extents = [n for n in extents if n is None or _comes_later(n) or not equal(n, 1)]
        if len(extents) > 1:
            extents = _without_ones([extent for extent in extents if extent is not None])
        if len(extents) > 1:
            raise LayerValidationError(f"shapes {' and '.join(map(str, shapes))} do not broadcast")
        result.append(extents[0] if extents else 1)
    return tuple(result)


def _comes_later(extent: int | None) -> bool:
    """Whether only the run tells it."""
    return extent is None or bool(data_symbols(extent))


def _without_ones(extents: list[int]) -> list[int | None]:
    """Extents of different forms may be equal in this call, or be 1 in it. Numbers go first."""
    first, *others = sorted(extents, key=lambda extent: isinstance(extent, Extent))
    kept = [first]
    for extent in others:
        if not (equal(kept[-1], extent) or equal(extent, 1)):
            kept = [extent] if equal(kept[-1], 1) else [*kept, extent]
    return [*kept]
