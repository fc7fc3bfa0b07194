"""Tell the user where the layers run, and warn when much of the work is on the slow backend."""

from collections.abc import Iterable

from armjit.backends.interface import Placement
from armjit.backends.work import bytes_touched, multiply_adds
from armjit.graph import Layer
from armjit.graph.flow import Flow, nested_networks
from armjit.layers.boundary import Sink, Source
from armjit.layers.symbolic import ExtentValues, ReadExtents
from armjit.optimizer.optimize import OptimizedNetwork

_HIDDEN = Source | Sink | ExtentValues | ReadExtents
_NOTICEABLE_SHARE = 0.05
_NOTICEABLE_WORK = 500_000
_MACS_PER_BYTE = 2  # roughly what a core multiplies in the time that NumPy takes to pass over a byte


def computing_layers(optimized: OptimizedNetwork) -> list[Layer]:
    return [layer for subgraph in optimized.subgraphs for layer in subgraph]


def placement_of(optimized: OptimizedNetwork, layers: Iterable[Layer]) -> list[Placement]:
    """A branch or a loop that a backend has compiled is followed by the layers in it."""
    found = []
    for layer in layers:
        backend, reason = str(layer.backend), "; ".join(optimized.reasons.get(layer.guid, ()))
        blocks = layer.operation.blocks if isinstance(layer.operation, Flow) else ()
        inner = [
            each for block in blocks for network in nested_networks(block.network) for each in network.layers
        ]
        shown = [each for each in (layer, *inner) if not isinstance(each.operation, _HIDDEN)]
        found += [Placement(each.name, each.type, backend, reason) for each in shown]
    return found


def fallback_warning(optimized: OptimizedNetwork) -> str:
    work = {
        layer: multiply_adds(layer) + _MACS_PER_BYTE * bytes_touched(layer)
        for layer in computing_layers(optimized)
    }
    fallen = [layer for layer in work if layer.backend == "CpuRef" and optimized.reasons.get(layer.guid)]
    slow, total = sum(map(work.__getitem__, fallen)), sum(work.values())
    if slow < max(_NOTICEABLE_WORK, _NOTICEABLE_SHARE * total):
        return ""
    largest = max(fallen, key=work.__getitem__)
    return (
        f"{len(fallen)} layer(s), with about {slow / total:.0%} of the work, run on the slow CpuRef. "
        f"The largest is the {largest} ({'; '.join(optimized.reasons[largest.guid])}); "
        "model.placement lists them all"
    )
