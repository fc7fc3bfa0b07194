"""A network as JSON values and arrays, and back. Names and types of parameters come from the operations."""

import itertools
import math
from typing import Any, TypeVar

import numpy as np

from armjit.errors import ArmjitError, LimitError, ModelFormatError, UnsupportedError
from armjit.graph.control import Control
from armjit.graph.layer import Layer, Tensor
from armjit.graph.network import Network
from armjit.layers.activation import Activation
from armjit.layers.boundary import Constant, Source, Variable
from armjit.layers.operation import REGISTRY, Operation
from armjit.layers.parameters import conformed, field_types, parameters
from armjit.layers.reshaping import Shape
from armjit.layers.runtime_parameters import RuntimeParameters
from armjit.operators import Operator, Operators
from armjit.operators.mediapipe import BUILT_IN
from armjit.system.limits import limits
from armjit.tensors import Array, DataType, Quantization, TensorInfo, check_size

ALIGNMENT = 64
_ENDS = {
    "inputs": "input_layers",
    "outputs": "output_layers",
    "variables": "variables",
    "assignments": "assignments",
}

T = TypeVar("T")
Record = dict[str, Any]


class Describer:
    """Describes one network. `arrays` then has what goes after the description, each on `ALIGNMENT`."""

    def __init__(self) -> None:
        self.arrays: list[Array] = []
        self.operators: dict[str, Operator] = {}
        """By the names that stand for them. Where two share one, the second gets a number."""
        self._offsets: dict[int, int] = {}
        self._size = 0
        self._networks: list[Record] = []
        self._numbers: dict[Network, int] = {}
        self._depth = 0

    def describe(self, network: Network) -> Record:
        self._network(network)
        return {"networks": self._networks}

    def _network(self, network: Network) -> int:
        """Its place in the list, which is after all networks that it holds."""
        if network in self._numbers:
            return self._numbers[network]
        if self._depth > limits.nesting:
            raise LimitError(f"networks nest over {limits.nesting} deep; raise armjit.limits.nesting")
        self._depth += 1
        places = {layer: i for i, layer in enumerate(network.layers)}
        tensors = {tensor: i for i, tensor in enumerate(t for layer in places for t in layer.outputs)}
        record: Record = {"layers": [self._layer(layer, tensors) for layer in places]}
        record |= {key: [places[layer] for layer in getattr(network, end)] for key, end in _ENDS.items()}
        record |= {"aliases": network.aliases, "declared_shapes": network.declared_shapes}
        self._depth -= 1
        self._networks.append(record)
        return self._numbers.setdefault(network, len(self._networks) - 1)

    def _layer(self, layer: Layer, tensors: dict[Tensor, int]) -> Record:
        try:
            record = self._value(layer.operation) | {"name": layer.name, "guid": layer.guid}
        except UnsupportedError as error:
            raise layer.blame(error) from None
        record["inputs"] = [tensors[tensor] for tensor in layer.inputs]
        record["outputs"] = [{"name": tensor.name} | _info_record(tensor.info) for tensor in layer.outputs]
        if isinstance(layer.operation, Constant | Variable):
            record["offset"] = self._offset(
                layer.outputs[0].value if layer.initial is None else layer.initial
            )
        if layer.hint is not None:
            record["hint"] = str(layer.hint)
        if layer.activation is not None:
            record["activation"] = self._value(layer.activation)
        return dict(record)

    def _offset(self, array: Any) -> int:
        if id(array) not in self._offsets:
            self._offsets[id(array)] = self._size
            self._size += array.nbytes + -array.nbytes % ALIGNMENT
            self.arrays.append(array)
        return self._offsets[id(array)]

    def _value(self, value: Any) -> Any:
        if isinstance(value, Operation):
            given = parameters(conformed(value))
            return {"type": value.type, "parameters": {key: self._value(x) for key, x in given.items()}}
        if isinstance(value, Operator):
            names = (value.name + f" {n}" * (n > 1) for n in itertools.count(1))
            return {
                "operator": next(name for name in names if self.operators.setdefault(name, value) is value)
            }
        if isinstance(value, Network):
            return {"network": self._network(value)}
        if isinstance(value, tuple):
            return [self._value(item) for item in value]
        if isinstance(value, float) and not math.isfinite(value):
            return {"float": str(value)}
        if isinstance(value, int | float | str | None):
            return value
        raise UnsupportedError(f"a parameter of type {type(value).__name__} cannot be saved")


def _info_record(info: TensorInfo) -> Record:
    record: Record = {"shape": info.shape, "data_type": info.data_type.name}
    if q := info.quantization:
        record["quantization"] = {"scales": q.scales, "zero_points": q.zero_points, "axis": q.axis}
    return record


def _expect(value: Any, kind: type[T]) -> T:
    if not isinstance(value, kind):
        raise ModelFormatError(f"expected {kind.__name__}, but found {type(value).__name__}")
    return value


def _entry(table: list[T], index: Any, what: str) -> T:
    if not 0 <= _expect(index, int) < len(table):
        raise ModelFormatError(f"it refers to {what} {index}, where only {len(table)} are defined")
    return table[int(index)]


def _info(record: Record) -> TensorInfo:
    quantization = Quantization(**record["quantization"]) if "quantization" in record else None
    return check_size(TensorInfo(record["shape"], DataType[record["data_type"]], quantization))


class Rebuilder:
    """Makes a network from a description that nobody vouches for. `data` holds its arrays."""

    def __init__(self, data: memoryview, operators: Operators) -> None:
        self._data = data
        self._operators = {each.name: each for each in (*BUILT_IN, *operators.values())} | dict(operators)
        self._networks: list[Network] = []

    def rebuild(self, description: Record) -> Network:
        for record in description["networks"]:
            self._networks.append(self._network(record))
        return self._networks[-1]

    def _network(self, record: Record) -> Network:
        network = Network()
        tensors: list[Tensor] = []
        for entry in record["layers"]:
            tensors += self._layer(network, entry, tensors).outputs
        layers = network.layers
        if len({layer.guid for layer in layers}) < len(layers):
            raise ModelFormatError("two layers have the same GUID")
        for key, end in _ENDS.items():
            listed = [_entry(layers, index, "layer") for index in record[key]]
            present = getattr(network, end)
            if len(listed) != len(present) or set(listed) != set(present):
                raise ModelFormatError(f"its list of {key} does not match its layers")
            names = [layer.name for layer in listed if layer.name]
            if len(set(names)) < len(names):
                raise ModelFormatError(f"two of its {key} have the same name")
            setattr(network, end, listed)
        network.aliases = {key: _expect(name, str) for key, name in record["aliases"].items()}
        for key, shape in record["declared_shapes"].items():
            if not all(isinstance(extent, int | str | None) for extent in _expect(shape, list)):
                raise ModelFormatError(f"{key!r} has the declared shape {shape}")
            network.declared_shapes[key] = tuple(shape)
        network.validate()
        return network

    def _layer(self, network: Network, record: Record, tensors: list[Tensor]) -> Layer:
        name, guid = _expect(record["name"], str), _expect(record["guid"], int)
        try:
            operation = self._operation(record)
            if isinstance(operation, RuntimeParameters) and isinstance(operation.operation, Control):
                raise ModelFormatError("a layer that holds networks cannot have run-time parameters")
            inputs = [_entry(tensors, index, "tensor") for index in record["inputs"]]
            layer = network.attach(operation, inputs, list(map(_info, record["outputs"])), name, guid)
            for tensor, entry in zip(layer.outputs, record["outputs"], strict=True):
                tensor.name = _expect(entry["name"], str)
            if isinstance(operation, Source) and len(layer.outputs) != 1:
                raise ModelFormatError(f"it has 1 output, not {len(layer.outputs)}")
            if isinstance(operation, Constant):
                layer.outputs[0].value = self._array(record["offset"], layer.outputs[0].info)
            if isinstance(operation, Variable):
                layer.initial = self._array(record["offset"], layer.outputs[0].info)
            if "hint" in record:
                layer.hint = _expect(record["hint"], str)
            if "activation" in record:
                if isinstance(operation, Source | Control | Shape):
                    raise ModelFormatError("no activation can be fused into a layer of this type")
                layer.activation = _expect(self._operation(record["activation"]), Activation)
        except ArmjitError as error:
            raise type(error)(f"layer {name or guid!r}: {error}") from None
        return layer

    def _array(self, offset: Any, info: TensorInfo) -> Array:
        raw = self._data[_expect(offset, int) : offset + info.nbytes]
        if offset < 0 or offset % ALIGNMENT or len(raw) != info.nbytes:
            raise ModelFormatError(f"the file has no {info} at offset {offset}")
        stored = np.frombuffer(raw, np.uint8)
        if info.data_type is DataType.Boolean and stored.max(initial=0) > 1:
            raise ModelFormatError("a Boolean is neither 0 nor 1")
        array = np.require(stored.view(info.dtype), requirements="A").reshape(info.dims)
        array.flags.writeable = False
        return array

    def _operation(self, record: Record) -> Operation:
        kind = REGISTRY.get(record["type"])
        if kind is None:
            raise ModelFormatError(
                f"the type {record['type']!r} is unknown; upgrade armjit, or import the package that has it"
            )
        if unknown := record["parameters"].keys() - field_types(kind).keys():
            raise ModelFormatError(f"{kind.type} has no parameter {min(unknown)!r}; upgrade armjit")
        return conformed(kind(**{key: self._value(x) for key, x in record["parameters"].items()}))

    def _value(self, value: Any) -> Any:
        if isinstance(value, list):
            return tuple(map(self._value, value))
        if not isinstance(value, dict):
            return value
        if "operator" in value:
            if (name := _expect(value["operator"], str)) not in self._operators:
                raise UnsupportedError(
                    f"it calls the operator {name!r}; supply that as operators={{{name!r}: ...}}"
                )
            return self._operators[name]
        if "network" in value:
            return _entry(self._networks, value["network"], "network")
        return float(_expect(value["float"], str)) if "float" in value else self._operation(value)
