"""CpuAcc's side of the backend interface. A warm start needs none of the modules that are imported late."""

import os
import sys
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from armjit.backends.cpu_acc import instruction_sets
from armjit.backends.cpu_acc.native import linker
from armjit.backends.cpu_acc.native.checking import CheckedProgram
from armjit.backends.cpu_acc.native.program import Program
from armjit.backends.cpu_acc.native.records import Image
from armjit.backends.interface import Backend, BackendOptions
from armjit.tensors import Array

if TYPE_CHECKING:
    from armjit.backends.cpu_acc.lowering.packing import PackedWeights
    from armjit.graph import Layer, Network


class CpuAcc(Backend):
    """Compiles each subgraph to native code for this CPU."""

    id = "CpuAcc"
    has_float16 = True
    supports_sub_tensors = True

    def __init__(self, options: BackendOptions | None = None) -> None:
        super().__init__(options)
        self._isa = instruction_sets.select(self.options.instruction_set)

    @classmethod
    def is_available(cls) -> bool:
        # Elsewhere, generated code would lack POSIX threads or a way to learn an Arm core's features.
        return sys.platform in ("linux", "darwin") and os.uname().machine in ("x86_64", "aarch64", "arm64")

    def fingerprint(self) -> str:
        return linker.fingerprint(self._isa)

    def refusal(self, layer: "Layer") -> str | None:
        from armjit.backends.cpu_acc.support import refusal

        return refusal(layer, self._isa)

    def fuses(self, layer: "Layer") -> bool:
        from armjit.backends.cpu_acc.support import takes_activation

        return takes_activation(layer)

    def runs_in_place(self, layer: "Layer") -> bool:
        from armjit.backends.cpu_acc.lowering.fusion import is_elementwise

        return is_elementwise(layer)

    def runs_method(self, layer: "Layer") -> bool:
        from armjit.backends.cpu_acc.lowering.winograd import could_run

        return getattr(layer.operation, "method", None) != "Winograd" or could_run(layer)

    @cached_property
    def _packed(self) -> "PackedWeights":
        from armjit.backends.cpu_acc.lowering.packing import PackedWeights

        return PackedWeights()

    def create_workload(self, subgraph: "Network") -> Program:
        from armjit.backends.cpu_acc.lowering.assembly import assemble
        from armjit.backends.cpu_acc.lowering.plan import Plan
        from armjit.backends.cpu_acc.lowering.subgraph import lower

        plan = Plan(self._isa, self.options.threads)
        with np.errstate(all="ignore"):  # extreme scales overflow, just as they do in the reference
            lower(subgraph, plan, self._packed, self.options.winograd)
        image = assemble(plan, [layer.inputs[0].info for layer in subgraph.output_layers])
        return CheckedProgram(image) if self.options.checking else Program(image)

    def restore(self, record: Any, arrays: Sequence[Array]) -> Program:
        return Program(Image.restore(record, arrays))
