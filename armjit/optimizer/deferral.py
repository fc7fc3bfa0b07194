"""Put off the layers after a data-dependent shape until that shape is known."""

from armjit.backends.subgraph import extract
from armjit.graph import Layer, Network
from armjit.graph.control import Control, PreCompiled
from armjit.graph.tracing.erasing import erase_extents, erased, pass_parameters_as_tensors
from armjit.layers.boundary import Sink
from armjit.layers.contraction import Contraction, MatMulInteger

_WEIGHT_ELEMENTS = 1024


def defer_unknown_shapes(graph: Network) -> None:
    """Wrap those layers in a nested network, which the runtime specializes as the shapes arrive.

    Light layers, such as those that sort a detector's boxes, stay: CpuRef is done with them sooner
    than a new shape is planned.
    """
    tail: dict[Layer, None] = {}
    for layer in graph.layers:
        unknown = any(not tensor.info.is_static or tensor.producer in tail for tensor in layer.inputs)
        if unknown and not isinstance(layer.operation, Sink):
            tail[layer] = None
    if not any(map(_is_heavy, tail)):
        return
    pass_parameters_as_tensors(graph, tail)
    network, inputs, outputs = extract(list(tail))
    erase_extents(network)
    deferred = graph.attach(PreCompiled(network), inputs, [tensor.info for tensor in outputs], "deferred")
    deferred.hint = "CpuRef"
    for old, new in zip(outputs, deferred.outputs, strict=True):
        new.name, new.info = old.name, erased(new.info)
        graph.replace(old, new)
    graph.prune(tail)


def _is_heavy(layer: Layer) -> bool:
    """Matrix products are, and so is whatever else has weights, such as a recurrent layer."""
    if isinstance(layer.operation, Contraction | MatMulInteger):
        return True
    weights = [t for t in layer.inputs[1:] if t.value is not None and t.value.size >= _WEIGHT_ELEMENTS]
    return len(weights) > 1 and not isinstance(layer.operation, Control)
