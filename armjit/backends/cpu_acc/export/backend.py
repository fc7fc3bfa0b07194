"""CpuAcc for a machine that need not be this one. Its workloads are only looked at, and never run."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NoReturn

from armjit.backends.cpu_acc import compiler
from armjit.backends.cpu_acc.backend import CpuAcc
from armjit.backends.cpu_acc.gaps import ALIGNMENT
from armjit.backends.cpu_acc.instruction_sets import InstructionSet
from armjit.backends.cpu_acc.ir.calls import Call
from armjit.backends.cpu_acc.ir.control import Reserve
from armjit.backends.cpu_acc.native.executable import Executable
from armjit.backends.cpu_acc.plan_memory import MemoryPlan, plan_memory
from armjit.backends.cpu_acc.rounding import round_up
from armjit.backends.interface import Backend, BackendOptions, Workload
from armjit.errors import UnsupportedError
from armjit.extents.extent import bounds_of
from armjit.graph import Network
from armjit.system.limits import limits


class Unloaded(Workload):
    def __init__(self, executable: Executable, calls: Sequence[Call[Any]], capacities: Sequence[int]) -> None:
        self.executable, self.calls, self.capacities = executable, calls, capacities
        """Those are the most bytes that each region of the arena can need."""

    def run(self, inputs: Sequence[Any], outputs: Sequence[Any] | None = None) -> NoReturn:
        raise UnsupportedError("an exported model runs from C")


class Exporter(CpuAcc):
    def __init__(self, isa: InstructionSet, options: BackendOptions) -> None:
        Backend.__init__(self, options)
        self._isa, self._arenas = isa, []
        self.settings = dataclasses.replace(super().settings, exporting=True)

    @classmethod
    def is_available(cls) -> bool:
        return True

    def create_workload(self, subgraph: Network) -> Any:
        plan = plan_memory(compiler.configured(subgraph, self, self.settings))
        return Unloaded(compiler.bind(plan, self.settings), plan.configuration.calls, _capacities(plan))


class UnboundedError(Exception):
    """It is no ArmjitError, so that the planner does not answer it with a plan that leaves the work to
    Python.
    """


def _most_bytes(name: str, size: int) -> int:
    if (most := bounds_of(size)[1]) > limits.arena_bytes:
        raise UnboundedError(
            f"the size of {name!r} depends on the data and has no bound, but the arena's is fixed"
        )
    return round_up(max(math.ceil(most), 1), ALIGNMENT)


def _capacities(plan: MemoryPlan) -> list[int]:
    """In the order of the executable's regions.

    Blocks whose sizes vary are counted as if all lived at once.
    """
    found = [
        (sum(_most_bytes(x.name, x.size) for x in region.blocks) if region.top is None else region.top)
        + _most_bytes("a kernel's scratch memory", region.scratch)
        for region in plan.regions
    ]
    growing: dict[object, int] = {}
    for step in plan.configuration.steps:
        if isinstance(step, Reserve):
            growing[step.tensor] = max(growing.get(step.tensor, 0), _most_bytes(step.name, step.size))
    return [*found, *growing.values()]
