"""What a backend has generated for a model."""

from armjit.backends.interface import KernelInfo, Workload
from armjit.display.text import own_name
from armjit.errors import IndexOutOfRangeError, InvalidArgumentError, UnknownNameError
from armjit.runtime.model import Model
from armjit.views.view import Code, Folded, View, require


def compiled_workloads(model: Model, or_with_blocks: bool = False) -> list[Workload]:
    """Those of the latest plan that show their code, as CpuAcc's do, or at least their memory."""
    require(model, Model)
    if found := [each for each in model.workloads if each.has_code or (or_with_blocks and each.blocks)]:
        return found
    if model.workloads:
        raise InvalidArgumentError(
            "the model has no kernels of its own: CpuAcc runs none of its outer layers"
        )
    raise InvalidArgumentError("the model has no kernels until it knows its inputs' shapes; run it first")


def find_kernel(model: Model, which: int | str) -> tuple[Workload, int]:
    """The workload that has the kernel, and its number there."""
    kernels = [(each, i) for each in compiled_workloads(model) for i in range(len(each.kernels))]
    if isinstance(which, str):
        infos = {(each, i): each.kernels[i] for each, i in kernels}
        if named := [key for key, info in infos.items() if which in _names(info)]:
            return max(named, key=lambda key: infos[key].macs)  # others may only pad or reorder for it
        raise UnknownNameError(f"no kernel has the name or the layer {which!r}; model.profile lists them")
    if which not in range(-len(kernels), len(kernels)):
        raise IndexOutOfRangeError(f"the model has the kernels 0 to {len(kernels) - 1}, not {which!r}")
    return kernels[which]


def _names(kernel: KernelInfo) -> list[str]:
    return [kernel.name, *kernel.layers, *map(own_name, kernel.layers)]


def kernel(model: Model, which: int | str) -> View:
    """The LLVM IR and the assembly of a kernel, found by its number, its name or a layer's name."""
    workload, number = find_kernel(model, which)
    info = workload.kernels[number]
    work = f"{info.macs:,} multiply-adds and {info.bytes:,} bytes, for: {', '.join(info.layers)}"
    code = [Folded(form, Code(text)) for form, text in workload.code(number).items()]
    return View(f"Kernel {info.name}", [work, *code])
