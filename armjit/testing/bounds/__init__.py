"""How far a correct backend's results may lie from the reference's, layer after layer."""

from armjit.testing.bounds.estimate import Estimate
from armjit.testing.bounds.propagation import estimate_layer, estimate_network

__all__ = ["Estimate", "estimate_layer", "estimate_network"]
