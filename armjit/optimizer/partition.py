"""Group the computing layers into subgraphs: one backend each, and no cycles between them."""

from collections.abc import Sequence

from armjit.graph import Layer, Network
from armjit.layers.boundary import Sink, Source


def partition(graph: Network, preference: Sequence[str]) -> list[list[Layer]]:
    """The subgraphs in an order in which they can run, each with its layers in the graph's order.

    One backend takes every layer that it can reach without another's help, then the next has its turn.
    The least preferred goes first, which leaves the most preferred the fewest and largest subgraphs.
    """
    layers = [layer for layer in graph.layers if not isinstance(layer.operation, Source | Sink)]
    waiting = {
        layer: sum(not isinstance(t.producer.operation, Source) for t in layer.inputs) for layer in layers
    }
    ready: dict[str | None, list[Layer]] = {id: [] for id in reversed(preference)}
    for layer in layers:
        if not waiting[layer]:
            ready[layer.backend].append(layer)
    turn_of: dict[Layer, int] = {}
    owners: list[str | None] = []
    while len(turn_of) < len(layers):
        owner, stack = next(item for item in ready.items() if item[1])
        while stack:
            turn_of[layer := stack.pop()] = len(owners)
            for reader in _readers(layer):
                if reader in waiting:
                    waiting[reader] -= 1
                    if not waiting[reader]:
                        ready[reader.backend].append(reader)
        owners.append(owner)
    # What is computed from constants alone, such as dequantized weights, belongs with its first reader.
    for layer in reversed(_fed_by_constants(layers)):
        turn = min(
            (turn_of[reader] for reader in _readers(layer) if reader in turn_of), default=turn_of[layer]
        )
        if owners[turn] == layer.backend:
            turn_of[layer] = turn
    groups: list[list[Layer]] = [[] for _ in owners]
    for layer in layers:
        groups[turn_of[layer]].append(layer)
    return [group for group in groups if group]


def _readers(layer: Layer) -> list[Layer]:
    return [reader for tensor in layer.outputs for reader in tensor.consumers]


def _fed_by_constants(layers: Sequence[Layer]) -> list[Layer]:
    found: dict[Layer, None] = {}
    for layer in layers:
        if all(tensor.value is not None or tensor.producer in found for tensor in layer.inputs):
            found[layer] = None
    return list(found)
