"""CpuRef runs each layer's NumPy reference. It defines the right answer."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from armjit.backends.interface import Backend, Workload
from armjit.system.locks import uninterrupted
from armjit.tensors import Array

if TYPE_CHECKING:
    from armjit.graph import Layer, Network


class CpuRef(Backend):
    """It imports the layers only once it has one to run: most models list it, and few need it."""

    id = "CpuRef"
    has_float16 = symbolic_shapes = True

    def refusal(self, layer: "Layer") -> str | None:
        return None if layer.operation.has_reference else "it only holds a place for another backend's layer"

    def create_workload(self, subgraph: "Network") -> Workload:
        with uninterrupted():
            from armjit.backends.cpu_ref.workload import ReferenceWorkload

        return ReferenceWorkload(subgraph)

    def fingerprint(self) -> str:
        return f"NumPy {np.__version__}"

    def restore(self, record: Any, arrays: Sequence[Array]) -> Workload:
        with uninterrupted():
            from armjit.graph.storage import loads

        return self.create_workload(loads(arrays[0].data, "a cached plan"))
