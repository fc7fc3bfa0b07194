"""From a network with unknown extents to the static one for a call's shapes."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

from armjit.extents import is_symbolic
from armjit.graph.control import If
from armjit.graph.layer import Layer, Tensor
from armjit.graph.network import Network, check_assignments
from armjit.layers.boundary import Input, Sink, Source
from armjit.layers.operation import Operation
from armjit.layers.reshaping import Shape
from armjit.layers.runtime_parameters import RuntimeParameters
from armjit.tensors import Array, Dims, check_size
from armjit.tensors import Shape as PartialShape

Path: TypeAlias = tuple[object, ...]
"""Tells a layer from all others: the GUIDs of the layers whose networks it lies in, and its own."""

_FOLDED_ELEMENTS = 4096
"""Shape arithmetic is small. Larger constants are left to the optimizer, which knows what to keep."""


def specialize(
    network: Network, shapes: Mapping[str, PartialShape], values: Mapping[str, Array] | None = None
) -> Network:
    """A copy in which the named inputs have these shapes, or even these values.

    Shape arithmetic is folded, run-time parameters are bound, and decided branches are inlined. What depends
    on the data stays unknown. Inputs with values remain inputs, which nothing reads.
    """
    return Specializer(network.blank()).copy(network, shapes, values or {})


class Specializer:
    """Adds to `network` what another's layers amount to, now that more is known of their inputs."""

    def __init__(self, network: Network) -> None:
        self.network = network

    def copy(
        self, original: Network, shapes: Mapping[str, PartialShape], values: Mapping[str, Array]
    ) -> Network:
        network = self.network
        tensors: dict[Tensor, Tensor] = {}
        twins: dict[Layer, Layer] = {}
        for layer in original.input_layers:
            twin = twins[layer] = network.adopt(layer, ())
            tensor = twin.outputs[0]
            tensor.info = check_size(tensor.info.with_shape(shapes.get(layer.name, tensor.shape)))
            tensors[layer.outputs[0]] = (
                self.given(tensor, values[layer.name]) if layer.name in values else tensor
            )
        for layer in original.layers:
            if layer in twins:
                continue
            inputs = [tensors[tensor] for tensor in layer.inputs]
            if isinstance(layer.operation, Sink) or layer.initial is not None:
                twins[layer] = network.adopt(layer, inputs)
                outputs = twins[layer].outputs
            else:
                outputs = self.carry_over(layer, inputs, (layer.guid,))
            tensors.update(zip(layer.outputs, outputs, strict=True))
        network.order_ends_like(original, twins)
        network.prune()
        check_assignments(network)
        return network

    def inline(self, nested: Network, inputs: Sequence[Tensor], path: Path) -> list[Tensor]:
        tensors = {end.outputs[0]: tensor for end, tensor in zip(nested.input_layers, inputs, strict=True)}
        for layer in nested.layers:
            if not isinstance(layer.operation, Input | Sink):
                outputs = self.carry_over(layer, [tensors[x] for x in layer.inputs], (*path, layer.guid))
                tensors.update(zip(layer.outputs, outputs, strict=True))
        return [tensors[end.inputs[0]] for end in nested.output_layers]

    def carry_over(self, layer: Layer, inputs: list[Tensor], path: Path) -> list[Tensor]:
        """The tensors that stand for the layer's outputs."""
        operation = layer.operation
        if isinstance(operation, Shape) and operation.built_in and inputs[0].info.is_static:
            return [self.shape(operation, inputs[0].info.dims, layer.outputs[0])]
        if isinstance(operation, If) and inputs[0].value is not None and inputs[0].value.size == 1:
            return self.inline(operation.branch(inputs[0].value), inputs[1:], path)
        if isinstance(operation, RuntimeParameters):
            count = len(inputs) - len(operation.fields)
            known = [tensor.value for tensor in inputs[count:] if tensor.value is not None]
            if len(known) == len(operation.fields):
                operation, inputs = layer.bound(known), inputs[:count]
        return self.add(layer, operation, inputs, path)

    def add(self, layer: Layer, operation: Operation, inputs: list[Tensor], path: Path) -> list[Tensor]:
        """A twin of `layer` with this operation, or its results if they are small constants."""
        twin = self.network.adopt(layer, inputs, keep_guid=len(path) == 1)
        twin.operation = operation
        if isinstance(operation, Source):
            return twin.outputs
        self.infer(twin)
        values = [tensor.value for tensor in inputs if tensor.value is not None]
        if len(values) < len(inputs) or not (operation.has_reference and operation.repeatable):
            return twin.outputs
        if twin.symbolic_fields or not all(map(_is_small, (*inputs, *twin.outputs))):
            return twin.outputs
        return [self.constant(*pair) for pair in zip(twin.compute(values), twin.outputs, strict=True)]

    def infer(self, layer: Layer) -> None:
        infos = layer.infer([x.info for x in layer.inputs], [y.info for y in layer.outputs])
        for tensor, info in zip(layer.outputs, infos, strict=True):
            tensor.info = info

    def given(self, tensor: Tensor, value: Array) -> Tensor:
        """What stands for an input whose value is known."""
        return self.constant(value, tensor)

    def shape(self, operation: Shape, dims: Dims, like: Tensor) -> Tensor:
        return self.constant(operation.describe(dims), like)

    def constant(self, value: Array, like: Tensor) -> Tensor:
        return self.network.constant(value, like.info.quantization, like.name, like.info.data_type)


def _is_small(tensor: Tensor) -> bool:
    info = tensor.info
    return info.is_static and not is_symbolic(info.shape) and info.size <= _FOLDED_ELEMENTS
