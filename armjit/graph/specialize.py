"""From a network with unknown extents to the static one for a call's shapes."""

from collections.abc import Mapping

from armjit.graph.control import If
from armjit.graph.layer import Layer, Tensor, check_size
from armjit.graph.network import Network, check_assignments
from armjit.layers.boundary import Input, Sink, Source
from armjit.layers.reshaping import Shape
from armjit.layers.runtime_parameters import RuntimeParameters
from armjit.tensors import Array
from armjit.tensors import Shape as PartialShape


def specialize(
    network: Network, shapes: Mapping[str, PartialShape], values: Mapping[str, Array] | None = None
) -> Network:
    """A copy in which the named inputs have these shapes, or even these values.

    Shape arithmetic is folded, run-time parameters are bound, and decided branches are inlined. What depends
    on the data stays unknown. Inputs with values remain inputs, which nothing reads.
    """
    result = network.blank()
    tensors: dict[Tensor, Tensor] = {}
    twins: dict[Layer, Layer] = {}
    for layer in network.input_layers:
        twin = twins[layer] = result.adopt(layer, ())
        tensor = twin.outputs[0]
        tensor.info = check_size(tensor.info.with_shape(shapes.get(layer.name, tensor.shape)))
        if values and layer.name in values:
            tensor = _constant(result, values[layer.name], tensor)
        tensors[layer.outputs[0]] = tensor
    for layer in network.layers:
        if isinstance(layer.operation, Sink) or layer.initial is not None:
            twins[layer] = result.adopt(layer, [tensors[tensor] for tensor in layer.inputs])
            tensors.update(zip(layer.outputs, twins[layer].outputs, strict=True))
        elif layer not in twins:
            _carry_over(result, layer, tensors, keep_guid=True)
    result.order_ends_like(network, twins)
    result.prune()
    check_assignments(result)
    return result


def _constant(network: Network, value: Array, like: Tensor) -> Tensor:
    return network.constant(value, like.info.quantization, like.name, like.info.data_type)


def _carry_over(network: Network, layer: Layer, tensors: dict[Tensor, Tensor], keep_guid: bool) -> None:
    """Add what `layer` amounts to, now that more is known of its inputs."""
    inputs, operation = [tensors[tensor] for tensor in layer.inputs], layer.operation
    if isinstance(operation, Shape) and operation.built_in and inputs[0].info.is_static:
        value = operation.describe(inputs[0].info.dims)
        tensors[layer.outputs[0]] = _constant(network, value, layer.outputs[0])
        return
    if isinstance(operation, If) and inputs[0].value is not None and inputs[0].value.size == 1:
        branch = operation.branch(inputs[0].value)
        inner = {end.outputs[0]: tensor for end, tensor in zip(branch.input_layers, inputs[1:], strict=True)}
        for nested in branch.layers:
            if not isinstance(nested.operation, Input | Sink):
                _carry_over(network, nested, inner, keep_guid=False)
        tensors.update(
            zip(layer.outputs, (inner[end.inputs[0]] for end in branch.output_layers), strict=True)
        )
        return
    if isinstance(operation, RuntimeParameters):
        count = len(inputs) - len(operation.fields)
        known = [tensor.value for tensor in inputs[count:] if tensor.value is not None]
        if len(known) == len(operation.fields):
            operation, inputs = layer.bound(known), inputs[:count]
    twin = network.adopt(layer, inputs, keep_guid)
    twin.operation, outputs = operation, twin.outputs
    if not isinstance(operation, Source):
        infos = twin.infer([tensor.info for tensor in inputs], [tensor.info for tensor in outputs])
        for tensor, info in zip(outputs, infos, strict=True):
            tensor.info = info
        outputs = _folded(network, twin)
    tensors.update(zip(layer.outputs, outputs, strict=True))


_FOLDED_ELEMENTS = 4096
"""Shape arithmetic is small. Larger constants are left to the optimizer, which knows what to keep."""


def _folded(network: Network, layer: Layer) -> list[Tensor]:
    values = [tensor.value for tensor in layer.inputs if tensor.value is not None]
    if len(values) < len(layer.inputs) or not (layer.operation.has_reference and layer.operation.repeatable):
        return layer.outputs
    if not all(t.info.is_static and t.info.size <= _FOLDED_ELEMENTS for t in (*layer.inputs, *layer.outputs)):
        return layer.outputs
    return [_constant(network, *pair) for pair in zip(layer.compute(values), layer.outputs, strict=True)]
