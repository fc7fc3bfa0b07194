"""One operator of the file, as its converter sees it."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from armjit.errors import ModelFormatError, UnsupportedError
from armjit.graph import Tensor
from armjit.layers.activation import Activation
from armjit.layers.arithmetic import Comparison, ElementwiseBinary, Select
from armjit.layers.conversion import Cast, Dequantize, Reinterpret
from armjit.layers.gathering import Gather
from armjit.layers.operation import Element, Operation
from armjit.layers.reshaping import Reshape, Shape
from armjit.readers.tflite.file import ABSENT, OperatorRecord, TensorRecord, enum_names
from armjit.readers.tflite.tensors import scaled_info, tensor_info
from armjit.tensors import Array, Dims, TensorInfo

if TYPE_CHECKING:
    from armjit.readers.tflite.scope import Scope, Value

T = TypeVar("T")
Operand = Tensor | Array | float
Converter = Callable[["Node"], "Value | Sequence[Value]"]

CONVERTERS: dict[str, Converter] = {}

ACTIVATIONS = {
    "NONE": None,
    "RELU": Activation("ReLu"),
    "RELU_N1_TO_1": Activation("BoundedReLu", 1.0, -1.0),
    "RELU6": Activation("BoundedReLu", 6.0, 0.0),
    "TANH": Activation("TanH"),
}

# Most kernels know their fused activation only as a range to clamp to, and so ignore the others.
_CLAMPS = ACTIVATIONS | {"TANH": None, "SIGN_BIT": None}

_SHAPE_ELEMENTS = 4096
"""The most elements of a tensor that holds parameters."""

# These repeat what the tensors say, or choose between LiteRT's own ways to round, which not all types have.
_REDUNDANT_OPTIONS = {
    "AsymmetricQuantizeInputs",
    "DepthMultiplier",
    "IdxOutType",
    "InDataType",
    "OutDataType",
    "OutType",
    "OutputType",
    "PotScaleInt16",
    "QuantizedBiasType",
}


def converts(*names: str) -> Callable[[Converter], Converter]:
    """Register a function that adds an operator's layers and returns its outputs."""

    def register(converter: Converter) -> Converter:
        CONVERTERS.update(dict.fromkeys(names, converter))
        return converter

    return register


def require(condition: object, problem: str) -> None:
    """Refuse an operator that breaks the format's rules."""
    if not condition:
        raise ModelFormatError(problem)


class Node:
    """An operator's inputs and options, and the way to add layers for it."""

    def __init__(self, scope: "Scope", record: OperatorRecord) -> None:
        self.scope, self.record, self.network = scope, record, scope.network
        self.label = scope.subgraph.tensors[record.outputs[0]].name if record.outputs else ""
        self.added: set[Tensor] = set()
        self._unread = {key for key, value in record.options.items() if value} - _REDUNDANT_OPTIONS

    def has(self, position: int) -> bool:
        return position < len(self.record.inputs) and self.record.inputs[position] != ABSENT

    def index(self, position: int) -> int:
        """Which of the subgraph's tensors an input is."""
        require(self.has(position), f"it lacks input {position}")
        return self.record.inputs[position]

    def declared(self, position: int) -> TensorRecord:
        return self.scope.subgraph.tensors[self.index(position)]

    def __getitem__(self, position: int) -> Tensor:
        return self.scope.tensor(self.index(position))

    def inputs(self) -> list[Tensor]:
        return [self[position] for position in range(len(self.record.inputs))]

    def dims(self, position: int, rank: int | None = None) -> Dims:
        """An input's shape. The file's stored shape stands in for whatever is not known yet."""
        info = self[position].info
        dims = info.dims if info.is_static else self.declared(position).shape
        if info.shape is None and rank and not dims:
            return (1,) * rank  # the file does not know the rank either
        if info.shape is not None:
            stored = dims if len(dims) == len(info.shape) else (1,) * len(info.shape)
            dims = tuple(old if new is None else new for old, new in zip(stored, info.shape, strict=True))
        require(rank in (None, len(dims)), f"input {position} must have {rank} axes, not shape {dims}")
        return dims

    def rank(self, position: int) -> int:
        return len(self.dims(position))

    def value(self, position: int) -> Array:
        """An input that has to be constant."""
        value = self[position].value
        if value is None:
            raise UnsupportedError(f"an input {position} that is not constant")
        return value

    def integers(self, position: int, shape: Dims = (-1,)) -> Tensor:
        """An input that holds parameters, in the shape that the layer takes them in."""
        tensor = self.plain(self[position])
        require(tensor.info.dtype.kind == "i", f"input {position} must hold integers, not {tensor.info}")
        small = not tensor.info.is_static or tensor.info.size <= _SHAPE_ELEMENTS
        require(small, f"input {position} is too long for a list of parameters: {tensor.info}")
        return self.add(Reshape(shape), tensor)

    def declared_result(self, position: int = 0) -> TensorRecord:
        require(position < len(self.record.outputs), f"it lacks output {position}")
        return self.scope.subgraph.tensors[self.record.outputs[position]]

    def result(self, position: int = 0) -> TensorInfo:
        """What the file declares an output to be."""
        return tensor_info(self.declared_result(position))

    def option(self, key: str) -> Any:
        """An option by its name in the bindings. Without a table of options all are zero, as in LiteRT."""
        self._unread.discard(key)
        return self.record.options.get(key, 0)

    def choice(self, key: str, enum: str, meanings: Mapping[str, T]) -> T:
        """What an option stands for, whose values are those of one of the schema's enums."""
        number = self.option(key)
        member = enum_names(enum).get(number, number)
        if member not in meanings:
            raise UnsupportedError(f"{key} = {member}")
        return meanings[member]

    def refuse_unread_options(self) -> None:
        """An option that is set, and that the converter never looked at, would be silently ignored."""
        if self._unread:
            found = [f"{key} = {self.record.options[key]}" for key in sorted(self._unread)]
            raise UnsupportedError(", ".join(found))

    def add_layer(
        self,
        operation: Operation,
        inputs: Sequence[Tensor],
        like: Sequence[TensorInfo] = (),
        late: dict[str, Tensor] | None = None,
    ) -> list[Tensor]:
        """A layer's outputs. Shape arithmetic on constants is done at once, so that it can set parameters."""
        elements: list[Element | None] = [(info.data_type, info.quantization) for info in like]
        step = f"{self.label}/{operation.type}"
        layer = self.network.add_layer(operation, inputs, elements, step if self.added else self.label, late)
        outputs, values = layer.outputs, [t.value for t in layer.inputs if t.value is not None]
        if len(values) == len(layer.inputs) and all(map(_could_be_parameters, (*layer.inputs, *outputs))):
            return [self.network.constant(value) for value in layer.compute(values)]
        for i, tensor in enumerate(outputs):
            tensor.name = f"{step}:{i}" if i else step
        self.added.update(outputs)
        return outputs

    def add(
        self, operation: Operation, *operands: Operand, like: TensorInfo | None = None, **late: Tensor
    ) -> Tensor:
        """`add_layer` for one output. Arrays become constants, and numbers take the tensors' type."""
        dtypes = [x.info.dtype for x in operands if isinstance(x, Tensor)]
        inputs = [
            x
            if isinstance(x, Tensor)
            else self.network.constant(x, data_type=None if isinstance(x, np.ndarray) else dtypes[-1])
            for x in operands
        ]
        return self.add_layer(operation, inputs, [like] if like else [], late)[0]

    def binary(self, function: str, a: Operand, b: Operand) -> Tensor:
        return self.add(ElementwiseBinary(function), a, b)

    def clamped(self, x: Operand, lowest: Operand, highest: Operand) -> Tensor:
        """`lowest` wins if the bounds cross."""
        return self.binary("Maximum", self.binary("Minimum", x, highest), lowest)

    def where_negative(self, x: Tensor, replacement: Operand) -> Tensor:
        return self.add(Select(), self.add(Comparison("Less"), x, 0), replacement, x)

    def finish(self, operation: Operation, *operands: Operand, **late: Tensor) -> Tensor:
        """Add the layer that computes the first output, and then the operator's fused activation."""
        return self.activated(self.add(operation, *operands, like=self.result(), **late))

    def activated(self, tensor: Tensor) -> Tensor:
        known = ACTIVATIONS if self.record.name in ("FULLY_CONNECTED", "SVDF") else _CLAMPS
        activation = self.choice("FusedActivationFunction", "ActivationFunctionType", known)
        if activation and activation.function == "TanH" and tensor.info.quantization:
            raise UnsupportedError("FusedActivationFunction = TANH on quantized values")
        return self.add(activation, tensor) if activation else tensor

    def plain(self, tensor: Tensor) -> Tensor:
        """The stored values, without their quantization."""
        return self.reinterpreted(tensor, TensorInfo(None, tensor.info.dtype))

    def weights(self, position: int) -> Tensor:
        """An input that is meant to have a scale, so that one of 0 does not mark plain integers."""
        tensor, record = self[position], self.declared(position)
        if tensor.info.quantization or not (like := scaled_info(record)).quantization:
            return tensor
        if tensor.value is None:
            return self.reinterpreted(tensor, like)
        return self.network.constant(tensor.value, like.quantization, tensor.name)

    def unscaled(self, position: int) -> Tensor:
        """An input under the output's quantization, for the kernels that pay no heed to scales."""
        tensor, result = self[position], self.result()
        return self.reinterpreted(tensor, result) if tensor.info.dtype == result.dtype else tensor

    def reinterpreted(self, tensor: Tensor, like: TensorInfo) -> Tensor:
        same = (tensor.info.data_type, tensor.info.quantization) == (like.data_type, like.quantization)
        return tensor if same else self.add(Reinterpret(), tensor, like=like)

    def cast(self, tensor: Tensor, like: TensorInfo) -> Tensor:
        """The stored values in the plain type of `like`."""
        tensor = self.plain(tensor)
        same = tensor.info.dtype == like.dtype
        return tensor if same else self.add(Cast(), tensor, like=TensorInfo(None, like.dtype))

    def dequantized(self, tensor: Tensor) -> Tensor:
        """float32 values. Constants are converted now, so that float16 weights stay weights."""
        result = self.add(Dequantize(), tensor)
        if tensor.value is None:
            return result
        (values,) = result.producer.compute([tensor.value])
        values.flags.writeable = False
        return self.network.constant(values)

    def shape_of(self, tensor: Tensor, dtype: Any = np.int32) -> Tensor:
        if tensor.info.is_static:
            return self.network.constant(np.array(tensor.info.dims, np.int64).astype(dtype))
        return self.add(Shape(), tensor, like=TensorInfo(None, dtype))

    def extent_of(self, tensor: Tensor, axis: int) -> Tensor:
        return self.add(Gather(), self.shape_of(tensor), np.array(axis, np.int32))


def _could_be_parameters(tensor: Tensor) -> bool:
    info = tensor.info
    return (
        info.dtype.kind in "ib" and not info.quantization and info.is_static and info.size <= _SHAPE_ELEMENTS
    )
