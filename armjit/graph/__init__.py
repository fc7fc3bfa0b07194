"""The network, its builder and its edits."""

from armjit.graph import control  # noqa: F401 - the layer types that hold networks
from armjit.graph.builders import install_methods
from armjit.graph.layer import Layer, Tensor
from armjit.graph.network import Network

__all__ = ["Layer", "Network", "Tensor"]

install_methods(Network)
