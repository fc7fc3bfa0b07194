"""The walk over a subgraph's operators."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from armjit.errors import ArmjitError, LimitError, ModelFormatError, UnsupportedError
from armjit.graph import Network, Tensor
from armjit.layers.boundary import Constant
from armjit.operators import Operators
from armjit.readers.tflite.custom import call_operator
from armjit.readers.tflite.file import ModelFile, OperatorRecord
from armjit.readers.tflite.node import CONVERTERS, Node, require
from armjit.readers.tflite.state import Handle, State, unique_name
from armjit.readers.tflite.tensors import tensor_info, tensor_value
from armjit.system.limits import limits
from armjit.tensors import TensorInfo

Value: TypeAlias = Tensor | Handle


@dataclass
class Reading:
    """What the subgraphs of one file share while it is read."""

    file: ModelFile
    operators: Operators
    unsupported: dict[str, None] = field(default_factory=dict)
    """Reading goes on past these, so that one error can list them all."""
    steps: int = 0
    names: set[str] = field(default_factory=set)
    """Those that tensors have been given."""

    def step(self, count: int) -> None:
        """Subgraphs that call each other can multiply the work without adding a layer to any one network."""
        self.steps += count
        if self.steps > 8 * limits.layers:
            raise LimitError(f"it unfolds into over {limits.layers:,} layers; raise armjit.limits.layers")


class Scope:
    """One use of a subgraph: the network that its layers go into, and what each of its tensors became."""

    def __init__(
        self, reading: Reading, index: int, network: Network, state: State, callers: tuple[int, ...] = ()
    ) -> None:
        count = len(reading.file.subgraphs)
        require(0 <= index < count, f"it refers to subgraph {index}, but the file has {count}")
        require(index not in callers, f"subgraph {index} calls itself")
        if len(callers) > limits.nesting:
            raise LimitError(f"subgraphs nest over {limits.nesting} deep; raise armjit.limits.nesting")
        self.reading, self.index, self.network, self.state = reading, index, network, state
        self.subgraph = reading.file.subgraphs[index]
        self._callers, self._outputs = callers, set(self.subgraph.outputs)
        self._values: dict[int, Value] = {}

    def callee(self, index: int, network: Network, state: State) -> "Scope":
        return Scope(self.reading, index, network, state, (*self._callers, self.index))

    def run(self, arguments: Sequence[Value]) -> list[Value]:
        """Add the subgraph's layers, and return its outputs."""
        inputs = self.subgraph.inputs
        require(len(inputs) == len(arguments), f"subgraph {self.index} takes {len(inputs)} input(s)")
        self.reading.step(1 + len(inputs) + len(self.subgraph.outputs))
        self._values.update(zip(inputs, arguments, strict=True))
        for position, record in enumerate(self.subgraph.operators):
            self.reading.step(1 + len(record.inputs) + len(record.outputs))
            node = Node(self, record)
            try:
                self._convert(node)
            except UnsupportedError as error:
                known = record.name in CONVERTERS
                self.reading.unsupported[f"{record.name} with {error}" if known else record.name] = None
                self._stand_in(record)
            except ArmjitError as error:
                if self.reading.unsupported and not isinstance(error, LimitError):
                    self._stand_in(record)  # an earlier stand-in may be to blame
                    continue
                kind = LimitError if isinstance(error, LimitError) else ModelFormatError
                raise kind(f"operator {position} ({record.name} {node.label!r}): {error}") from error
        return [self.value(index) for index in self.subgraph.outputs]

    def _convert(self, node: Node) -> None:
        record = node.record
        if supplied := self.reading.operators.get(record.custom_code or ""):
            results = call_operator(node, supplied)
        elif record.name in CONVERTERS:
            results = CONVERTERS[record.name](node)
        else:
            raise UnsupportedError
        node.refuse_unread_options()
        results = [results] if isinstance(results, Tensor | Handle) else results
        require(len(results) == len(record.outputs), f"it gives {len(results)} output(s), not as declared")
        for position, (index, result) in enumerate(zip(record.outputs, results, strict=True)):
            if isinstance(result, Tensor):
                declared = node.result(position)
                fits = result.info.dtype == declared.dtype
                require(fits, f"it gives {result.info.data_type}, but the file declares {declared.data_type}")
                # Operators that only move elements copy them as they are, whatever the scales say.
                result = node.reinterpreted(result, declared)
                if result in node.added or (
                    isinstance(result.producer.operation, Constant) and not result.name
                ):
                    result.name = self._name(index)
                if self.subgraph.tensors[index].is_variable:
                    self.state.current[self.handle(index)] = result
            self._values[index] = result

    def _name(self, index: int) -> str:
        """The file's name for a tensor. Its outputs keep theirs; any other that repeats gets a number."""
        name = self.subgraph.tensors[index].name
        is_output = not self._callers and index in self._outputs
        return unique_name(name, self.reading.names) if name and not is_output else name

    def computed(self) -> dict[int, Tensor]:
        """The outputs of the operators so far."""
        indices = [index for record in self.subgraph.operators for index in record.outputs]
        return {i: value for i in indices if isinstance(value := self._values.get(i), Tensor)}

    def _stand_in(self, record: OperatorRecord) -> None:
        """Tensors without values, in a network that will be thrown away."""
        for index in record.outputs:
            try:
                info = tensor_info(self.subgraph.tensors[index])
            except ArmjitError:
                info = TensorInfo(None)
            self._values[index] = self.network.attach(Constant(), (), [info]).outputs[0]

    def value(self, index: int) -> Value:
        """What a tensor holds at this point of the walk."""
        if index in self._values:
            return self._values[index]
        record = self.subgraph.tensors[index]
        info = tensor_info(record)
        if record.is_variable:
            initial = tensor_value(record, info) if record.data.size else None
            return self.state.read(self.handle(index), info, initial)
        constant = record.data.size or record.sparsity or not info.size
        require(constant, f"tensor {record.name!r} is read, but has no data and nothing has computed it")
        values = tensor_value(record, info)
        self._values[index] = self.network.constant(
            values, info.quantization, self._name(index), info.data_type
        )
        return self._values[index]

    def tensor(self, index: int) -> Tensor:
        value = self.value(index)
        if isinstance(value, Handle):
            raise ModelFormatError(f"the resource {value.name!r} is used as a tensor")
        return value

    def handle(self, index: int) -> Handle:
        """The variable that a tensor marked as one stands for."""
        return Handle(self.subgraph.tensors[index].name, (self.index, index))
