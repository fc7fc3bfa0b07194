"""The checked way to build a graph."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from armjit.display import Displayed
from armjit.errors import ArmjitError, DataTypeError, InvalidArgumentError, LayerValidationError
from armjit.extents.scope import Scope
from armjit.graph.builders import BuilderMethods, build
from armjit.graph.graph import Graph
from armjit.graph.layer import Layer, Tensor, compatible
from armjit.layers.boundary import Assign, Constant, Input, Output, Source, Variable
from armjit.layers.calls import Call
from armjit.layers.gathering import Gathering
from armjit.layers.operation import Element, Infos, Operation, SameShape, require
from armjit.layers.parameters import conformed, parameters
from armjit.layers.runtime_parameters import RuntimeParameters
from armjit.operators import Operator
from armjit.system.locks import uninterrupted
from armjit.tensors import Array, DataType, Quantization, TensorInfo, check_size


class Network(Graph, BuilderMethods, Displayed):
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

        self.scope: Scope | None = None
        """If it is traced: what its symbolic extents belong to."""
        self.disabled_passes: frozenset[str] | None = None
        """Set by the optimizer, for a backend that annotates layers of its own making. None before that."""

    def blank(self) -> "Network":
        empty = super().blank()
        empty.aliases, empty.declared_shapes = dict(self.aliases), dict(self.declared_shapes)
        empty.scope, empty.disabled_passes = self.scope, self.disabled_passes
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
        _require_new(name, ())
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
        _require_assignable(owner, tensor)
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
        _require_new(name, ())
        inputs = [self._own(tensor) for tensor in inputs]
        draft = Layer(operation, name, self._next_guid)
        _require_arity(draft, len(inputs))
        known = {field: t.value for field, t in (late or {}).items() if t.value is not None}
        unknown = {field: self._own(t) for field, t in (late or {}).items() if field not in known}
        inputs += unknown.values()
        infos = [tensor.info for tensor in inputs]
        try:
            operation = conformed(operation, **known)
            operation = draft.operation = (
                RuntimeParameters(operation, tuple(unknown)) if unknown else operation
            )
            usual = operation.elements(infos)
            require(len(elements) <= len(usual), f"it has {len(usual)} output(s), not {len(elements)}")
            declared = [*elements, *[None] * (len(usual) - len(elements))]
            chosen = [
                mine or _inherited(element, draft, infos)
                for mine, element in zip(declared, usual, strict=True)
            ]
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
        return self.add_layer(
            operation, self._tensors(type(operation), inputs), elements, name, late
        ).outputs[0]

    def call(
        self,
        operator: Operator,
        /,
        *inputs: Tensor | Array | float,
        name: str = "",
        backend: str | None = None,
        data_type: Any = None,
        quantization: Quantization | None = None,
        **attributes: Any,
    ) -> Any:
        """Add a layer that calls a function of `armjit.elementwise` or `armjit.operator`.

        It gives the output tensor, or a list of several. The other keywords are the function's attributes.
        """
        operation = Call.of(operator, attributes)
        chosen: dict[str, Any] = {"backend": backend, "data_type": data_type, "quantization": quantization}
        return build(
            self, type(operation), *inputs, name=name or operator.name, **chosen, **parameters(operation)
        )

    def validate(self) -> None:
        """Check every layer against its present inputs, as is needed after edits."""
        for layer in self.layers:
            _require_arity(layer, len(layer.inputs))
            if isinstance(layer.operation, Source):
                continue
            inputs, declared = ([tensor.info for tensor in end] for end in (layer.inputs, layer.outputs))
            try:
                count = len(layer.operation.elements(inputs))
                require(count == len(declared), f"it has {count} output(s), not {len(declared)}")
            except (ArmjitError, TypeError, IndexError) as error:
                raise layer.blame(error) from error
            for old, new in zip(declared, layer.infer(inputs, declared), strict=True):
                layer.require_shape(new.shape, old.shape)
        check_assignments(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write an .armjit file for `armjit.read` or `armjit.compile`. It appears whole or not at all."""
        with uninterrupted():
            from armjit.graph import storage

        storage.save(self, path)

    def __repr__(self) -> str:
        return f"<Network of {len(self)} layers>"

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickle's own way would recurse along the layers.
        with uninterrupted():
            from armjit.graph import storage

        operators: dict[str, Operator] = {}
        return storage.loads, (storage.dumps(self, operators), "a pickled network", operators)

    def _own(self, tensor: Tensor) -> Tensor:
        if not isinstance(tensor, Tensor):
            raise DataTypeError(f"expected a tensor of this network, not {type(tensor).__name__}")
        if tensor.producer not in self:
            raise InvalidArgumentError(f"the output of {tensor.producer} belongs to another network")
        return tensor

    def _tensors(self, kind: type[Operation], operands: Sequence[Any]) -> list[Tensor]:
        """Arrays become constants. A Python number that is no index takes the last plain tensor's type."""
        infos = [x.info for x in operands if isinstance(x, Tensor) and not issubclass(kind, Gathering)]
        plain = [info.dtype for info in infos if not info.quantization and info.dtype.kind != "b"]
        return [
            x
            if isinstance(x, Tensor)
            else self.constant(x, data_type=plain[-1] if plain and type(x) in (int, float) else None)
            for x in operands
        ]


def _require_arity(layer: Layer, count: int) -> None:
    least, most = layer.operation.arity
    if not least <= count <= most:
        expected = f"{least}" if least == most else f"at least {least}" if most > 99 else f"{least} to {most}"
        raise LayerValidationError(f"{layer} takes {expected} input(s), but {count} are connected")


def check_assignments(network: Network) -> None:
    """Each Assign layer has a variable that can hold its input."""
    variables = {layer.name: layer for layer in network.variables}
    for layer in network.assignments:
        name = getattr(layer.operation, "variable", None)
        if name not in variables:
            raise LayerValidationError(f"{layer} assigns to {name!r}, which is no variable")
        _require_assignable(variables[name], layer.inputs[0])


def _require_assignable(variable: Layer, tensor: Tensor) -> None:
    held = variable.outputs[0].info
    if tensor.info.dtype != held.dtype or not compatible(tensor.shape, held.shape):
        raise LayerValidationError(f"{variable} holds {held}, so it cannot take {tensor.info}")


def _inherited(element: Element, layer: Layer, inputs: Infos) -> Element:
    """An undeclared output's element. Scales that it has from an input go where their axis goes."""
    (data_type, quantization), operation = element, layer.operation
    if quantization is None or quantization.axis is None or not quantization.per_axis:
        return element
    if not any(quantization is info.quantization for info in inputs):
        return element
    axis = quantization.axis if isinstance(operation, SameShape) else None
    if axis is None and all(info.is_static for info in inputs):
        shapes = [info.dims for info in inputs]
        operation.check(inputs, [TensorInfo(None, *each) for each in operation.elements(inputs)])
        operation.shapes(*shapes)
        axis = operation.follow(quantization.axis, *shapes)
    require(
        axis is not None,
        f"the scales along axis {quantization.axis} of its input have no certain place in its output; "
        "declare the output's quantization, or dequantize first",
    )
    return data_type, quantization.along(axis)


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
    DataType.of(array.dtype)
    if data_type is None:
        python_floats = array.dtype == np.float64 and not isinstance(value, np.ndarray | np.generic)
        data_type = np.float32 if python_floats else array.dtype
    info = check_size(TensorInfo(array.shape, data_type, quantization))
    if array.flags.writeable or not array.flags.aligned or array.dtype != info.dtype:
        given = array
        with np.errstate(all="ignore"):
            array = array.astype(info.dtype)
        if array.dtype.kind in "iu" and given.dtype != array.dtype and not np.array_equal(given, array):
            raise InvalidArgumentError(f"{info.data_type} cannot hold the constant {given}")
        array.flags.writeable = False
    return array, info
