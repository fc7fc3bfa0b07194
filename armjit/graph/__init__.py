"""The network, its builder and its edits."""

from armjit.graph.layer import Layer, Tensor
from armjit.graph.network import Network

__all__ = ["Layer", "Network", "Tensor"]
