"""CpuAcc's side of the backend interface. A warm start needs none of the modules that are imported late."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from armjit.backends.cpu_acc import host
from armjit.backends.cpu_acc.native import loader
from armjit.backends.cpu_acc.native.arena import Arena
from armjit.backends.cpu_acc.native.checking import CheckedWorkload
from armjit.backends.cpu_acc.native.executable import Executable
from armjit.backends.cpu_acc.native.workload import NativeWorkload
from armjit.backends.interface import Backend, BackendOptions, FusionRole
from armjit.system.locks import LateModule
from armjit.system.platform import host_platform
from armjit.tensors import Array

if TYPE_CHECKING:
    from armjit.backends.cpu_acc import compiler
    from armjit.backends.cpu_acc.settings import Settings
    from armjit.graph import Layer, Network
else:
    compiler = LateModule("armjit.backends.cpu_acc.compiler")


class CpuAcc(Backend):
    """Compiles each subgraph to native code for this CPU."""

    id = "CpuAcc"
    has_float16 = supports_sub_tensors = symbolic_shapes = takes_extents = True

    def __init__(self, options: BackendOptions | None = None) -> None:
        super().__init__(options)
        self._isa = host.select(self.options.instruction_set)
        self._arenas: list[Arena] = []
        """Those that no caller is using. All of a model's executables share them."""

    @classmethod
    def is_available(cls) -> bool:
        return host_platform() is not None

    def fingerprint(self) -> str:
        return loader.fingerprint(self._isa)

    @cached_property
    def settings(self) -> "Settings":
        options = self.options
        return compiler.Settings(
            self._isa, options.threads, options.winograd, checking=options.checking, bfloat16=options.bfloat16
        )

    def refusal(self, layer: "Layer") -> str | None:
        return compiler.registry.refusal(layer, self._isa)

    def fuses(self, layer: "Layer") -> bool:
        return compiler.registry.takes_activation(layer)

    def fusion_role(self, layer: "Layer") -> FusionRole | None:
        return compiler.registry.fusion_role(layer)

    def runs_in_place(self, layer: "Layer") -> bool:
        return self.fusion_role(layer) is FusionRole.Elementwise

    def runs_method(self, layer: "Layer") -> bool:
        return compiler.methods.runs_method(self.settings, layer)

    def choose_method(self, layer: "Layer") -> str:
        return compiler.methods.choose_method(self.settings, layer)

    def create_workload(self, subgraph: "Network") -> NativeWorkload:
        configuration = compiler.configured(subgraph, self, self.settings)
        executable = compiler.executable_of(configuration, self.settings)
        if self.options.checking:
            return CheckedWorkload(
                executable, compiler.executable_of(configuration, self.settings, apart=True)
            )
        return NativeWorkload(executable, self._arenas)

    def restore(self, record: Any, arrays: Sequence[Array]) -> NativeWorkload:
        return NativeWorkload(Executable.restore(record, arrays), self._arenas)

    def release(self) -> None:
        self._arenas.clear()
