"""Run a network on the layers' references, one after the other."""

from collections.abc import Sequence

import numpy as np

from armjit.graph.graph import Graph
from armjit.graph.layer import Tensor
from armjit.layers.boundary import Sink, Source
from armjit.tensors import Array


def evaluate_all(graph: Graph, inputs: Sequence[Array]) -> dict[Tensor, Array]:
    """Every tensor's value, for arrays in the order of the inputs. Variables have their initial values."""
    values = {layer.outputs[0]: np.asarray(x) for layer, x in zip(graph.input_layers, inputs, strict=True)}
    for layer in graph.layers:
        if not isinstance(layer.operation, Source | Sink):
            values.update(zip(layer.outputs, layer.compute([values[t] for t in layer.inputs]), strict=True))
        for tensor in layer.outputs:
            if (fixed := layer.initial if tensor.value is None else tensor.value) is not None:
                values[tensor] = fixed
    return values


def evaluate(graph: Graph, inputs: Sequence[Array]) -> list[Array]:
    """The outputs, in their order. They may be views of the inputs or of constants."""
    values = evaluate_all(graph, inputs)
    return [values[layer.inputs[0]] for layer in graph.output_layers]
