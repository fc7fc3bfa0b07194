"""Stage 1, decompose: from any accepted layers to those that have kernels.

It takes a subgraph and gives a network that computes the same. A layer that has no kernel of its own, such as
a Tile or an instance normalization, is rebuilt from layers that have. That keeps the kernels few, and lets
the parts fuse with their neighbours.
"""

from armjit.backends.annotations import annotate
from armjit.backends.cpu_acc import registry
from armjit.backends.cpu_acc.decompose.parts import Parts
from armjit.backends.interface import Backend
from armjit.graph import Network


def decompose(subgraph: Network, backend: Backend) -> Network:
    """The optimizer has not seen the parts, so its backend passes run again on a network that has any."""
    annotated = subgraph.disabled_passes is not None
    if annotated and not any(map(registry.decomposition_of, subgraph.layers)):
        return subgraph
    network = subgraph.copy()
    # A user's Composite may be wired from layers that have no kernel either.
    while found := [(layer, rule) for layer in network.layers if (rule := registry.decomposition_of(layer))]:
        for layer, decomposition in found:
            for old, new in zip(layer.outputs, Parts(network, layer).rebuild(decomposition), strict=True):
                network.replace(old, new)
        network.prune()
    annotate(network, backend)
    return network
