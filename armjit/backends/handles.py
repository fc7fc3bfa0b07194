"""Memory for the tensors that pass between subgraphs."""

from contextlib import AbstractContextManager, nullcontext
from enum import Flag
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from armjit.tensors import Array, Dims, TensorInfo

if TYPE_CHECKING:
    from armjit.graph import Layer

Handle: TypeAlias = Any
"""Whatever a factory creates and its backend's workloads take."""


class MemorySource(Flag):
    """The forms in which memory can be shared. Malloc is a C-contiguous NumPy array."""

    Malloc = 1
    DmaBuf = 2
    DmaBufProtected = 4
    Gralloc = 8


class Capability(Flag):
    """What keeps a layer's tensors from being shared with another backend."""

    PaddingRequired = 1
    FallbackImportDisabled = 2


class TensorHandleFactory:
    """One kind of memory. Backends that list factories of the same `id` use each other's handles."""

    id: str
    imports = MemorySource(0)
    exports = MemorySource(0)
    maps = True

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id}>"

    def capabilities(self, layer: "Layer") -> Capability:
        return Capability(0)

    def create(self, info: TensorInfo) -> Handle:
        raise NotImplementedError

    def create_sub_tensor(self, parent: Handle, origin: Dims, shape: Dims) -> Handle:
        """A view of part of `parent`. Only a backend with `supports_sub_tensors` needs it."""
        raise NotImplementedError

    def map(self, handle: Handle) -> AbstractContextManager[Array]:
        """The tensor as an array, to read or write until the block ends."""
        raise NotImplementedError

    def export_memory(self, handle: Handle, source: MemorySource) -> Any:
        """The handle's own memory, in one of the forms in `exports`."""
        raise NotImplementedError

    def import_memory(self, memory: Any, source: MemorySource, info: TensorInfo) -> Handle | None:
        """A handle on `memory` itself, or None if it does not suit, in which case it is copied."""
        raise NotImplementedError


class HostMemory(TensorHandleFactory):
    """Ordinary memory: a handle is a NumPy array."""

    imports = exports = MemorySource.Malloc

    def __init__(self, id: str) -> None:
        self.id = id

    def create(self, info: TensorInfo) -> Array:
        return np.empty(info.dims, info.dtype)

    def create_sub_tensor(self, parent: Array, origin: Dims, shape: Dims) -> Array:
        return parent[tuple(slice(start, start + size) for start, size in zip(origin, shape, strict=True))]

    def map(self, handle: Array) -> AbstractContextManager[Array]:
        return nullcontext(handle)

    def export_memory(self, handle: Array, source: MemorySource) -> Array:
        return handle

    def import_memory(self, memory: Array, source: MemorySource, info: TensorInfo) -> Array | None:
        return memory if memory.flags.c_contiguous and memory.flags.aligned else None


LEGACY = HostMemory("Legacy")
"""The memory of a backend that lists no factory."""
