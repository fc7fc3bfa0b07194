"""What CpuAcc has generated for a model."""

from typing import TYPE_CHECKING

from armjit.errors import IndexOutOfRangeError, InvalidArgumentError, UnknownNameError
from armjit.runtime.model import Model
from armjit.views.view import Code, Folded, View, require

if TYPE_CHECKING:
    from armjit.backends.cpu_acc.native.program import Program
    from armjit.backends.cpu_acc.native.records import KernelRecord


def programs(model: Model) -> list["Program"]:
    """CpuAcc's workloads in the latest plan."""
    from armjit.backends.cpu_acc.native.program import Program

    require(model, Model)
    if found := [workload for workload in model.workloads if isinstance(workload, Program)]:
        return found
    if model.workloads:
        raise InvalidArgumentError(
            "the model has no kernels of its own: CpuAcc runs none of its outer layers"
        )
    raise InvalidArgumentError("the model has no kernels until it knows its inputs' shapes; run it first")


def find_kernel(model: Model, which: int | str) -> "KernelRecord":
    kernels = [record for program in programs(model) for record in program.kernels]
    if isinstance(which, str):
        if named := [record for record in kernels if which == record.name or which in record.layers]:
            return max(named, key=lambda record: record.macs)  # others may only pad or reorder for it
        raise UnknownNameError(f"no kernel has the name or the layer {which!r}; model.profile lists them")
    if which not in range(-len(kernels), len(kernels)):
        raise IndexOutOfRangeError(f"the model has the kernels 0 to {len(kernels) - 1}, not {which!r}")
    return kernels[which]


def kernel(model: Model, which: int | str) -> View:
    """The LLVM IR and the assembly of a kernel, found by its number, its name or a layer's name."""
    record = find_kernel(model, which)
    work = f"{record.macs:,} multiply-adds and {record.bytes:,} bytes, for: {', '.join(record.layers)}"
    code = [Folded("LLVM IR", Code(record.llvm_ir())), Folded("Assembly", Code(record.assembly()))]
    return View(f"Kernel {record.name} on {record.instruction_set}", [work, *code])
