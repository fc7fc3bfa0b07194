"""CpuAcc's side of the backend interface. A warm start needs none of the modules that are imported late."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from armjit._locks import uninterrupted
from armjit._system import host_platform
from armjit.backends.cpu_acc import host
from armjit.backends.cpu_acc.native import loader
from armjit.backends.cpu_acc.native.checking import CheckedProgram
from armjit.backends.cpu_acc.native.program import Program
from armjit.backends.cpu_acc.native.records import Image
from armjit.backends.interface import Backend, BackendOptions
from armjit.tensors import Array

if TYPE_CHECKING:
    from armjit.backends.cpu_acc.compiler import Compiler
    from armjit.graph import Layer, Network


class CpuAcc(Backend):
    """Compiles each subgraph to native code for this CPU."""

    id = "CpuAcc"
    has_float16 = True
    supports_sub_tensors = True

    def __init__(self, options: BackendOptions | None = None) -> None:
        super().__init__(options)
        self._isa = host.select(self.options.instruction_set)

    @classmethod
    def is_available(cls) -> bool:
        return host_platform() is not None

    def fingerprint(self) -> str:
        return loader.fingerprint(self._isa)

    @cached_property
    def _compiler(self) -> "Compiler":
        with uninterrupted():
            from armjit.backends.cpu_acc.compiler import Compiler

        return Compiler(self._isa, self.options)

    def refusal(self, layer: "Layer") -> str | None:
        return self._compiler.refusal(layer)

    def fuses(self, layer: "Layer") -> bool:
        return self._compiler.fuses(layer)

    def runs_in_place(self, layer: "Layer") -> bool:
        return self._compiler.runs_in_place(layer)

    def runs_method(self, layer: "Layer") -> bool:
        return self._compiler.runs_method(layer)

    def create_workload(self, subgraph: "Network") -> Program:
        image = self._compiler.compile(subgraph)
        return CheckedProgram(image) if self.options.checking else Program(image)

    def restore(self, record: Any, arrays: Sequence[Array]) -> Program:
        return Program(Image.restore(record, arrays))
