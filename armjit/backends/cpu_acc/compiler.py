"""The part of CpuAcc that a warm start does not need."""

import numpy as np

from armjit.backends.cpu_acc import support
from armjit.backends.cpu_acc.instruction_sets import InstructionSet
from armjit.backends.cpu_acc.lowering.assembly import assemble
from armjit.backends.cpu_acc.lowering.fusion import is_elementwise
from armjit.backends.cpu_acc.lowering.packing import PackedWeights
from armjit.backends.cpu_acc.lowering.plan import Plan
from armjit.backends.cpu_acc.lowering.subgraph import lower
from armjit.backends.cpu_acc.lowering.winograd import could_run
from armjit.backends.cpu_acc.native.records import Image
from armjit.backends.interface import BackendOptions
from armjit.graph import Layer, Network


class Compiler:
    def __init__(self, isa: InstructionSet, options: BackendOptions) -> None:
        self._isa, self._options, self._packed = isa, options, PackedWeights()

    def refusal(self, layer: Layer) -> str | None:
        return support.refusal(layer, self._isa)

    def fuses(self, layer: Layer) -> bool:
        return support.takes_activation(layer)

    def runs_in_place(self, layer: Layer) -> bool:
        return is_elementwise(layer)

    def runs_method(self, layer: Layer) -> bool:
        return getattr(layer.operation, "method", None) != "Winograd" or could_run(layer)

    def compile(self, subgraph: Network) -> Image:
        plan = Plan(self._isa, self._options.threads)
        with np.errstate(all="ignore"):  # extreme scales overflow, just as they do in the reference
            lower(subgraph, plan, self._packed, self._options.winograd)
        return assemble(plan, [layer.inputs[0].info for layer in subgraph.output_layers])
