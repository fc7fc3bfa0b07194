"""The walk over a graph: its names, its nodes in order, nested graphs and function calls."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np
from onnx import AttributeProto, GraphProto, NodeProto, SparseTensorProto, TensorProto

from armjit.errors import ArmjitError, ModelFormatError, UnsupportedError
from armjit.graph import Network, Tensor
from armjit.layers.calls import Call
from armjit.operators import Operator
from armjit.readers.onnx.blocked import Blocked
from armjit.readers.onnx.builder import Builder
from armjit.readers.onnx.constants import NARROW, Constants
from armjit.readers.onnx.functions import (
    Functions,
    check_nesting,
    check_node_count,
    domain_of,
    label,
    opsets_of,
)
from armjit.readers.onnx.lowering import Lowering, lowerings, value_of
from armjit.readers.onnx.values import TensorSequence, Value
from armjit.tensors import Array, TensorInfo

# What a lowering raises on tensors and attributes of a length or a value that ONNX does not allow.
MALFORMED = (ValueError, TypeError, LookupError, ArithmeticError)


class UndefinedError(Exception):
    """No node so far gives the tensor of this name."""


class RefusalError(Exception):
    """Names what is not implemented. It passes the enclosing nodes unchanged."""


@dataclass
class Reading:
    """What all the scopes of one model share."""

    constants: Constants
    functions: Functions
    extents: dict[Tensor, Array] = field(default_factory=dict)
    narrow: dict[Tensor, int] = field(default_factory=dict)
    """The constants that the file stores in less than a byte each, and their bits."""
    blocked: dict[Tensor, Blocked] = field(default_factory=dict)
    """Constants that are dequantized by blocks.

    If all their readers take them from here, nothing widens them.
    """
    nodes: int = 0

    def check_use(self, tensor: Value | None, operator: str = "") -> None:
        """Refuse a tensor that is not what it seems, unless it meets an operator that knows."""
        knows = operator in ("DequantizeLinear", "GatherBlockQuantized")
        if isinstance(tensor, Tensor) and tensor in self.narrow and not knows:
            raise UnsupportedError(f"a {self.narrow[tensor]}-bit tensor that is not dequantized")


@dataclass
class Scope:
    """The names of one graph, or of one call of a function."""

    reading: Reading
    network: Network
    opsets: Mapping[str, int]
    outer: "Scope | None" = None
    sees_outer_names: bool = True
    """A function does not."""
    depth: int = 0
    prefix: str = ""
    """Sets the layers of one call of a function apart from those of another."""
    arguments: Mapping[str, AttributeProto] = field(default_factory=dict)
    """The attributes that the enclosing function was called with."""
    tensors: dict[str, Value | None] = field(default_factory=dict)
    initializers: dict[str, TensorProto | SparseTensorProto] = field(default_factory=dict)
    captured: dict[Tensor, Tensor] = field(default_factory=dict)
    """For the graph of an If or a loop: the outer tensors that it reads, and the inputs for them."""

    def nested(self, network: Network) -> "Scope":
        check_nesting(self.depth + 1)
        inner = replace(self, network=network, outer=self, sees_outer_names=True, depth=self.depth + 1)
        inner.tensors, inner.initializers, inner.captured = {}, {}, {}
        return inner

    def builder(self, name: str) -> Builder:
        return Builder(self.network, self.reading.extents, name)

    def find(self, name: str) -> Value | None:
        """None stands for an optional input that is left out."""
        if not name:
            return None
        if name not in self.tensors:
            if name in self.initializers:
                self.tensors[name] = self.stored(self.initializers[name], str(name))
            elif self.outer is not None and self.sees_outer_names:
                found = self.outer.find(name)
                self.tensors[name] = self.capture(found) if isinstance(found, Tensor) else found
            else:
                raise UndefinedError(name)
        return self.tensors[name]

    def stored(self, proto: TensorProto | SparseTensorProto, name: str) -> Tensor:
        tensor = self.network.constant(self.reading.constants.array(proto), name=name)
        if isinstance(proto, TensorProto) and proto.data_type in NARROW:
            self.reading.narrow[tensor] = NARROW[proto.data_type][1]
        return tensor

    def capture(self, tensor: Tensor) -> Tensor:
        """What stands for a tensor of an enclosing graph in this one."""
        if tensor.producer not in self.network and self.outer is not None:
            tensor = self.outer.capture(tensor)
        if tensor.producer in self.network:
            return tensor
        if tensor.value is not None:
            twin = self.network.constant(tensor.value, tensor.info.quantization, tensor.name)
            if tensor in self.reading.narrow:
                self.reading.narrow[twin] = self.reading.narrow[tensor]
            return twin
        return self.input_for(tensor)

    def input_for(self, tensor: Tensor) -> Tensor:
        if tensor not in self.captured:
            self.captured[tensor] = self.network.input(
                f"outer{len(self.captured)}", without_extents(tensor.info)
            )
        return self.captured[tensor]

    def read(self, graph: GraphProto) -> list[Value]:
        """Lower a graph whose inputs are in `tensors`, and give its outputs."""
        self.initializers |= {proto.name: proto for proto in graph.initializer}
        self.initializers |= {proto.values.name: proto for proto in graph.sparse_initializer}
        self.lower_all(graph.node)
        outputs = []
        for output in graph.output:
            tensor = self.find(output.name)
            if tensor is None:
                raise ModelFormatError(f"the graph's output {output.name!r} is no tensor")
            self.reading.check_use(tensor)
            builder = self.builder(str(output.name))
            outputs.append(builder.reinterpret(tensor, None) if isinstance(tensor, Tensor) else tensor)
        return outputs

    def lower_all(self, nodes: Iterable[NodeProto]) -> None:
        """ONNX asks for nodes in order, but edited files break that. An early node waits for its input."""
        waiting: dict[str, list[NodeProto]] = defaultdict(list)
        for next_in_file in nodes:
            ready = [next_in_file]
            while ready:
                proto = ready.pop()
                try:
                    self._lower(proto)
                except UndefinedError as error:
                    waiting[error.args[0]].append(proto)
                else:
                    ready += [early for name in proto.output for early in waiting.pop(name, ())]
        if waiting:
            promised = {name for early in waiting.values() for proto in early for name in proto.output}
            raise UndefinedError(
                next((name for name in waiting if name not in promised), next(iter(waiting)))
            )

    def _lower(self, proto: NodeProto) -> None:
        self.reading.nodes += 1
        check_node_count(self.reading.nodes)
        node = Node(self, proto)
        with node.blamed():
            inputs = [self.find(name) for name in proto.input]
            while inputs and inputs[-1] is None:
                inputs.pop()
            results = node.lower(inputs)
            for i, name in enumerate(node.outputs):
                if not name:
                    continue
                if name in self.tensors or name in self.initializers:
                    raise ModelFormatError(f"tensor {name!r} is defined twice")
                if i >= len(results) or results[i] is None:
                    raise UnsupportedError(f"output {i + 1}")
                self.tensors[name] = results[i]
        node.name_results(results)


class Node(Builder):
    """One node of the file, as its lowering sees it."""

    def __init__(self, scope: Scope, proto: NodeProto) -> None:
        self.scope, self.proto = scope, proto
        self.operator: str = proto.op_type
        self.domain = domain_of(proto.domain)
        self.outputs: list[str] = list(proto.output)
        own_name = proto.name or next(filter(None, self.outputs), self.operator)
        super().__init__(scope.network, scope.reading.extents, f"{scope.prefix}{own_name}")

    @property
    def opset(self) -> int:
        """The version of ONNX's own domain."""
        return self.scope.opsets.get("", 0)

    def wants(self, output: int) -> bool:
        return output < len(self.outputs) and bool(self.outputs[output])

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Errors name this node."""
        try:
            yield
        except UnsupportedError as error:
            raise RefusalError(
                f"{label(self.proto)} with {error}" if error.args else label(self.proto)
            ) from None
        except ArmjitError as error:
            if self.scope.depth > 2:  # the outer nodes say enough
                raise
            raise type(error)(f"{label(self.proto)} node {self.name!r}: {error}") from error
        except MALFORMED as error:
            raise ModelFormatError(
                f"{label(self.proto)} node {self.name!r}: its inputs and attributes do not fit ({error})"
            ) from error

    def lower(self, inputs: list[Value | None]) -> Sequence[Value | None]:
        attributes = self._attributes()
        lowering = lowerings().get((self.domain, self.operator))
        for tensor in inputs:
            self.scope.reading.check_use(tensor, self.operator)
        if supplied := self.scope.reading.functions.supplied.get(label(self.proto)):
            return self._call_supplied(supplied, inputs, attributes)
        if lowering is None or self.scope.reading.functions.local(self.proto):
            return self._call(inputs, attributes)
        if not self.domain and not self.opset:
            raise ModelFormatError("the model does not say which opset it uses")
        return self._apply(lowering, inputs, attributes)

    def _attributes(self) -> list[AttributeProto]:
        """With references to the enclosing function's attributes filled in."""
        attributes = []
        for attribute in self.proto.attribute:
            if not attribute.ref_attr_name:
                attributes.append(attribute)
            elif (argument := self.scope.arguments.get(attribute.ref_attr_name)) is not None:
                attributes.append(AttributeProto())
                attributes[-1].CopyFrom(argument)
                attributes[-1].name = attribute.name
        return attributes

    def _apply(
        self, lowering: Lowering, inputs: list[Value | None], attributes: list[AttributeProto]
    ) -> Sequence[Value | None]:
        for refusal in lowering.refusals(attributes):
            raise UnsupportedError(refusal)
        values = {attribute.name: value_of(attribute) for attribute in attributes}
        for attribute in attributes:
            if lowering.kinds[attribute.name] is Tensor:
                whole = attribute.type in (AttributeProto.INT, AttributeProto.INTS)
                values[attribute.name] = self.constant(
                    values[attribute.name], np.int64 if whole else np.float32
                )
        lowering.check_inputs(inputs, values)
        for i, tensor in enumerate(inputs):
            if isinstance(tensor, Tensor) and not lowering.takes_as_it_is(i, tensor):
                inputs[i] = self.reinterpret(tensor, None)
        results = lowering.function(self, *inputs, **values)
        return [results] if isinstance(results, Tensor | TensorSequence) else list(results)

    def _call_supplied(
        self, operator: Operator, inputs: list[Value | None], attributes: list[AttributeProto]
    ) -> list[Tensor]:
        tensors = [self.reinterpret(x, None) for x in inputs if isinstance(x, Tensor)]
        if len(tensors) < len(inputs):
            raise UnsupportedError("a sequence, or an input that is left out before another")
        values = {
            x.name: self.scope.reading.constants.array(x.t)
            if x.type == AttributeProto.TENSOR
            else value_of(x)
            for x in attributes
        }
        return self.layers(Call.of(operator, values), *tensors)

    def _call(self, inputs: list[Value | None], attributes: list[AttributeProto]) -> list[Value | None]:
        """Expand the function that defines this operator."""
        infos = [tensor.info if isinstance(tensor, Tensor) else None for tensor in inputs]
        function, arguments = self.scope.reading.functions.find(self.proto, attributes, infos, self.opset)
        if len(inputs) > len(function.input):
            raise ModelFormatError(f"it has {len(inputs)} inputs, but takes {len(function.input)} at most")
        body = self.scope.nested(self.network)
        body.sees_outer_names, body.prefix, body.arguments = False, f"{self.name}/", arguments
        body.opsets = {**self.scope.opsets, **opsets_of(function.opset_import)}
        body.tensors = dict.fromkeys(function.input) | dict(zip(function.input, inputs, strict=False))
        try:
            body.lower_all(function.node)
            results = [body.find(name) if self.wants(i) else None for i, name in enumerate(function.output)]
        except UndefinedError as error:
            raise ModelFormatError(f"nothing in its function gives tensor {error.args[0]!r}") from None
        self.added |= {t.producer for t in results if isinstance(t, Tensor) and t not in inputs}
        return results

    def name_results(self, results: Sequence[Value | None]) -> None:
        """The new tensors get the file's names, and the layers that give them get the node's."""
        for name, tensor in zip(self.outputs, results, strict=False):
            if name and isinstance(tensor, Tensor) and tensor.producer in self.added:
                tensor.name, tensor.producer.name = f"{self.scope.prefix}{name}", self.name


def without_extents(info: TensorInfo) -> TensorInfo:
    """What a nested graph may assume: a branch that is not taken need not fit the extents."""
    return info.with_shape(None if info.shape is None else (None,) * len(info.shape))
