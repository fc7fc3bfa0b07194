"""Some of a graph's layers as a network of their own."""

from collections.abc import Sequence
from typing import NamedTuple

from armjit.graph import Layer, Network, Tensor
from armjit.layers.boundary import Input, Output


class Subgraph(NamedTuple):
    """`inputs` and `outputs` are the tensors of the whole graph that the network's ends stand for."""

    network: Network
    inputs: list[Tensor]
    outputs: list[Tensor]


def extract(layers: Sequence[Layer]) -> Subgraph:
    """`layers`, which are in order, with their own Constant layers.

    The inputs are in the order of first use. The outputs are the tensors that other layers read.
    """
    network, inside = Network(), set(layers)
    read = dict.fromkeys(t for layer in layers for t in layer.inputs if t.producer not in inside)
    twins: dict[Tensor, Tensor] = {}
    for tensor in read:
        if tensor.value is not None:
            twins[tensor] = network.adopt(tensor.producer, ()).outputs[0]
    inputs = [tensor for tensor in read if tensor.value is None]
    # The new ends take GUIDs that no adopted layer has.
    guid = max(layer.guid for layer in [*layers, *network.layers]) + 1
    for i, tensor in enumerate(inputs):
        twins[tensor] = network.attach(Input(), (), [tensor.info], f"input{i}", guid + i).outputs[0]
        twins[tensor].name = tensor.name
    for layer in layers:
        twin = network.adopt(layer, [twins[tensor] for tensor in layer.inputs])
        twins.update(zip(layer.outputs, twin.outputs, strict=True))
    outputs = [t for layer in layers for t in layer.outputs if not inside.issuperset(t.consumers)]
    for i, tensor in enumerate(outputs):
        network.attach(Output(), [twins[tensor]], (), f"output{i}")
    return Subgraph(network, inputs, outputs)
