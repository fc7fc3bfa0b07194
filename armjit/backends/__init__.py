"""The backend interface, and the backends that come with armjit. docs/backends.md shows how to add one."""

from armjit.backends.handles import Capability, HostMemory, MemorySource, TensorHandleFactory
from armjit.backends.interface import Backend, BackendOptions, SubgraphViews, Workload
from armjit.backends.registry import available, register, unregister

__all__ = [
    "Backend",
    "BackendOptions",
    "Capability",
    "HostMemory",
    "MemorySource",
    "SubgraphViews",
    "TensorHandleFactory",
    "Workload",
    "available",
    "register",
    "unregister",
]
