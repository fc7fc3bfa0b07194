"""Stage 1, decompose: from any accepted layers to those that have kernels.

It takes a subgraph and gives a network that computes the same. A layer that has no kernel of its own, such as
a Tile or an instance normalization, is rebuilt from layers that have. That keeps the kernels few, and lets
the parts fuse with their neighbours.
"""

from dataclasses import replace

from armjit.backends.annotations import annotate
from armjit.backends.cpu_acc import registry
from armjit.backends.cpu_acc.decompose import unit_axes
from armjit.backends.cpu_acc.decompose.parts import Parts
from armjit.backends.interface import Backend
from armjit.graph import Network
from armjit.graph.flow import Flow


def decompose(subgraph: Network, backend: Backend) -> Network:
    """The optimizer has not seen the parts, so its backend passes run again on a network that has any."""
    annotated = subgraph.disabled_passes is not None
    has_parts = any(registry.decomposition_of(x) or isinstance(x.operation, Flow) for x in subgraph.layers)
    if annotated and not has_parts and not unit_axes.has_any(subgraph):
        return subgraph
    return _rebuilt(subgraph.copy(), backend)


def _rebuilt(network: Network, backend: Backend) -> Network:
    # A user's Composite may be wired from layers that have no kernel either.
    while found := [(layer, rule) for layer in network.layers if (rule := registry.decomposition_of(layer))]:
        for layer, decomposition in found:
            for old, new in zip(layer.outputs, Parts(network, layer).rebuild(decomposition), strict=True):
                network.replace(old, new)
        network.prune()
    unit_axes.keep_unit_axes(network)
    for layer in network.layers:
        if isinstance(flow := layer.operation, Flow):
            first, second = (block._replace(network=block.network.copy()) for block in flow.blocks)
            for nested in (first.network, second.network):
                nested.disabled_passes = network.disabled_passes
                _rebuilt(nested, backend)
            layer.operation = replace(flow, blocks=(first, second))
    annotate(network, backend)
    return network
