"""The checked way to build a graph."""

import dataclasses
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from armjit.errors import ArmjitError, DataTypeError, InvalidArgumentError, LayerValidationError
from armjit.graph.graph import Graph
from armjit.graph.layer import Layer, Tensor, check_size
from armjit.layers import layer_types
from armjit.layers.boundary import Assign, Constant, Input, Output, Source, Variable
from armjit.layers.late import Late, as_parameter
from armjit.layers.operation import Element, Operation
from armjit.tensors import Array, DataType, Quantization, TensorInfo


class Network(Graph):
    """A graph of layers, with one method for each layer type: its name in snake case.

    Such a method takes the inputs (tensors, or arrays as constants), then the type's parameters, then
    `name`, `backend` (a hint), and the output's `data_type` and `quantization`. It returns the output
    tensor, or a list of several.

        network = Network()
        x = network.input("image", (1, 32, 32, 3))
        y = network.convolution2d(x, weights, bias, stride=(2, 2), padding="Same")
        network.output(network.activation(y, "ReLu"), "features")
    """

    def __init__(self) -> None:
        super().__init__()
        self.aliases: dict[str, str] = {}
        """Other names of inputs and outputs, such as those in a TFLite signature."""
        self.declared_shapes: dict[str, tuple[int | str | None, ...]] = {}
        """What the file says of an input's or output's shape, with the names of symbolic extents."""
        self.source_files: list[str] = []
        """The files of external data that the network was read from."""

    def blank(self) -> "Network":
        empty = super().blank()
        empty.aliases, empty.declared_shapes = dict(self.aliases), dict(self.declared_shapes)
        empty.source_files = list(self.source_files)
        return empty

    def input(
        self,
        name: str,
        shape: TensorInfo | Sequence[int | None] | None,
        data_type: Any = DataType.Float32,
        quantization: Quantization | None = None,
    ) -> Tensor:
        """A tensor that the caller supplies. None marks an extent that each call chooses."""
        _require_new(name, self.input_layers)
        info = shape if isinstance(shape, TensorInfo) else TensorInfo(shape, data_type, quantization)
        return self.attach(Input(), (), [check_size(info)], name).outputs[0]

    def output(self, tensor: Tensor, name: str | None = None) -> Layer:
        """Hand `tensor` to the caller, under its own name unless another is given."""
        tensor = self._own(tensor)
        name = (tensor.name or f"output{len(self.output_layers)}") if name is None else name
        _require_new(name, self.output_layers)
        return self.attach(Output(), [tensor], (), name)

    def constant(
        self, value: Any, quantization: Quantization | None = None, name: str = "", data_type: Any = None
    ) -> Tensor:
        """A tensor of fixed values. An array is copied unless it is read-only. Python floats are float32."""
        array, info = _frozen(value, data_type, quantization)
        tensor = self.attach(Constant(), (), [info], name).outputs[0]
        tensor.value = array
        return tensor

    def variable(self, name: str, initial: Any, quantization: Quantization | None = None) -> Tensor:
        """State that lasts between runs. The tensor is its value at the start of a run."""
        _require_new(name, self.variables)
        array, info = _frozen(initial, None, quantization)
        layer = self.attach(Variable(), (), [info], name)
        layer.initial = array
        return layer.outputs[0]

    def assign(self, variable: Tensor, tensor: Tensor) -> Layer:
        """Make `tensor` the value that `variable` has in the next run."""
        owner, tensor = self._own(variable).producer, self._own(tensor)
        if not isinstance(owner.operation, Variable):
            raise InvalidArgumentError(f"only a variable can be assigned to, not the output of {owner}")
        if tensor.info.dtype != variable.info.dtype or (
            tensor.info.is_static and tensor.shape != variable.shape
        ):
            raise LayerValidationError(f"{owner} holds {variable.info}, so it cannot take {tensor.info}")
        _require_new(owner.name, self.assignments)
        return self.attach(Assign(owner.name), [tensor], (), owner.name)

    def add_layer(
        self,
        operation: Operation,
        inputs: Sequence[Tensor],
        elements: Sequence[Element | None] = (),
        name: str = "",
        late: dict[str, Tensor] | None = None,
    ) -> Layer:
        """Check a layer, infer its shapes and add it.

        `elements` declares the outputs' types and quantizations. `late` gives parameters as tensors.
        """
        inputs = [self._own(tensor) for tensor in inputs]
        draft = Layer(operation, name, self._next_guid)
        least, most = operation.arity
        if not least <= len(inputs) <= most:
            expected = (
                f"{least}" if least == most else f"at least {least}" if most > 99 else f"{least} to {most}"
            )
            raise LayerValidationError(f"{draft} takes {expected} input(s), but {len(inputs)} are connected")
        if late:
            known = {field: t.value for field, t in late.items() if t.value is not None}
            operation = Late(operation, tuple(known)).bound(list(known.values()))
            if unknown := {field: self._own(t) for field, t in late.items() if field not in known}:
                operation, inputs = Late(operation, tuple(unknown)), [*inputs, *unknown.values()]
        draft.operation, infos = operation, [tensor.info for tensor in inputs]
        try:
            chosen = operation.elements(infos)
            for i, element in enumerate(elements):
                chosen[i] = element or chosen[i]
            outputs = [TensorInfo(None, *element) for element in chosen]
        except (ArmjitError, TypeError, IndexError) as error:
            raise draft.blame(error) from error
        return self.attach(operation, inputs, draft.infer(infos, outputs), name)

    def add(
        self,
        operation: Operation,
        *inputs: Tensor | Array | float,
        like: TensorInfo | None = None,
        name: str = "",
        late: dict[str, Tensor] | None = None,
    ) -> Tensor:
        """`add_layer` for one output, which gets the type and quantization of `like`."""
        elements = [(like.data_type, like.quantization)] if like else []
        return self.add_layer(operation, self._tensors(inputs), elements, name, late).outputs[0]

    def validate(self) -> None:
        """Check every layer against its present inputs, as is needed after edits."""
        for layer in self.layers:
            least, most = layer.operation.arity
            if not least <= len(layer.inputs) <= most:
                raise LayerValidationError(f"{layer} has an unconnected or surplus input: connect {least}")
            if isinstance(layer.operation, Source):
                continue
            declared = [tensor.info for tensor in layer.outputs]
            inferred = layer.infer([tensor.info for tensor in layer.inputs], declared)
            for old, new in zip(declared, inferred, strict=True):
                if old.is_static and new.is_static and old.shape != new.shape:
                    raise LayerValidationError(
                        f"{layer} gives shape {new.shape}, not the declared {old.shape}"
                    )

    def _own(self, tensor: Tensor) -> Tensor:
        if not isinstance(tensor, Tensor):
            raise DataTypeError(f"expected a tensor of this network, not {type(tensor).__name__}")
        if tensor.producer not in self:
            raise InvalidArgumentError(f"the output of {tensor.producer} belongs to another network")
        return tensor

    def _tensors(self, operands: Sequence[Any]) -> list[Tensor]:
        """Arrays become constants. A Python number takes the type of the last plain tensor."""
        plain = [x.info.dtype for x in operands if isinstance(x, Tensor) and not x.info.quantization]
        return [
            x
            if isinstance(x, Tensor)
            else self.constant(x, data_type=plain[-1] if plain and type(x) in (int, float) else None)
            for x in operands
        ]

    def _build(
        self,
        kind: type[Operation],
        /,
        *arguments: Any,
        name: str = "",
        backend: str | None = None,
        data_type: Any = None,
        quantization: Quantization | None = None,
        **parameters: Any,
    ) -> Tensor | list[Tensor]:
        if arguments and kind.arity[1] > 99 and isinstance(arguments[0], list | tuple):
            operands, rest = list(arguments[0]), arguments[1:]
        else:
            operands, rest = list(arguments[: kind.arity[1]]), arguments[kind.arity[1] :]
        fields = [field.name for field in dataclasses.fields(kind)]  # type: ignore[arg-type]
        if len(rest) > len(fields) or set(parameters) - set(fields[len(rest) :]):
            raise DataTypeError(f"{kind.type} takes its inputs, then: {', '.join(fields) or 'nothing'}")
        parameters |= dict(zip(fields, rest, strict=False))
        late = {field: value for field, value in parameters.items() if isinstance(value, Tensor)}
        operation = kind(**{key: as_parameter(value) for key, value in parameters.items() if key not in late})
        inputs = self._tensors([x for x in operands if x is not None])
        elements = []
        if data_type is not None or quantization is not None:
            if data_type is None:
                data_type = inputs[0].info.data_type if inputs and inputs[0].info.quantization else np.int8
            elements = [(DataType.of(data_type, quantization is not None), quantization)]
        layer = self.add_layer(operation, inputs, elements, name, late)
        layer.hint = backend
        return layer.outputs[0] if len(layer.outputs) == 1 else list(layer.outputs)

    def __getattr__(self, method: str) -> Callable[..., Any]:
        kind = None if method.startswith("_") else builder_methods().get(method)
        if kind is None:
            raise AttributeError(f"a Network has no method or layer type {method!r}", name=method, obj=self)
        build = partial(self._build, kind)
        build.__doc__ = kind.__doc__
        return build

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *builder_methods()})


@cache
def builder_methods() -> dict[str, type[Operation]]:
    """Each layer type by the name of its method."""
    import re

    import armjit.graph.control  # noqa: F401 - the types that hold networks

    return {
        re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name).lower(): kind for name, kind in layer_types().items()
    }


def _require_new(name: str, layers: Sequence[Layer]) -> None:
    if not isinstance(name, str):
        raise DataTypeError(f"a name is a string, not {name!r}")
    for layer in layers:
        if name and layer.name == name:
            raise InvalidArgumentError(f"there is a {layer} already; choose another name")


def _frozen(value: Any, data_type: Any, quantization: Quantization | None) -> tuple[Array, TensorInfo]:
    """`value` as a read-only, aligned array in the machine's byte order."""
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise InvalidArgumentError(f"a constant must be an array of numbers: {error}") from None
    if data_type is None:
        python_floats = array.dtype == np.float64 and not isinstance(value, np.ndarray | np.generic)
        data_type = np.float32 if python_floats else array.dtype
    info = check_size(TensorInfo(array.shape, data_type, quantization))
    if array.flags.writeable or not array.flags.aligned or array.dtype != info.dtype:
        array = array.astype(info.dtype)
        array.flags.writeable = False
    return array, info
