"""Puts the kernels, the constants and the entry points into one object file."""

from typing import Any

import llvmlite.binding as llvm
import numpy as np

from armjit.backends.cpu_acc.bind.stage import symbol_of
from armjit.backends.cpu_acc.export.entry_points import BINDER, Model, entry_points
from armjit.backends.cpu_acc.instruction_sets import InstructionSet
from armjit.backends.cpu_acc.ir.calls import Call
from armjit.backends.cpu_acc.native import executor, loader
from armjit.backends.cpu_acc.native.target import target_machine
from armjit.backends.cpu_acc.staging.code import byte_string
from armjit.errors import LimitError, UnsupportedError

_MOST_CONSTANT_BYTES = 2_000_000_000
"""Code reaches them by relative addresses of 32 bits."""
_STARTING_AMX = "llvm.x86.ldtilecfg"
_FREEING = "NRT_MemInfo_call_dtor"
"""Numba calls it for arrays that it has allocated. Code that allocates none may still name it."""


def _kernel_module(call: Call[Any], isa: InstructionSet) -> Any:
    symbol = symbol_of(call, isa)
    lowered = loader.lowered(call.kernel, call.arguments, isa, symbol)
    module = llvm.parse_assembly(lowered.text)
    needed = [each.name for each in (*module.functions, *module.global_variables) if each.is_declaration]
    if foreign := [
        name for name in needed if name.startswith(("NRT_", "numba_", "Py", "_Py")) and name != _FREEING
    ]:
        need = (
            "allocates memory" if any(name.startswith("NRT_") for name in foreign) else f"calls {foreign[0]}"
        )
        raise UnsupportedError(
            f"the {call.culprit} {need}, which only Python's process offers; make its working arrays "
            "further outputs"
        )
    if not lowered.may_be_cached:
        raise UnsupportedError(
            f"the {call.culprit} refers to memory of this process; pass large arrays as inputs"
        )
    return module


def _demanded(isa: InstructionSet, kernels: list[Any]) -> InstructionSet:
    """Asking for AMX changes the whole process and can fail, so only a model that uses it does that."""
    if any(function.name == _STARTING_AMX for module in kernels for function in module.functions):
        return isa
    return isa._replace(features=tuple(x for x in isa.features if not x.startswith("amx")))


def object_file(model: Model, name: str, isa: InstructionSet) -> bytes:
    calls = {symbol_of(call, isa): call for call in (model.workload.calls if model.workload else ())}
    parts = [_kernel_module(call, isa) for call in calls.values()]
    if BINDER in model.functions:
        parts.append(llvm.parse_assembly(loader.lowered(*executor.service("binder"), isa, BINDER).text))
    entries = entry_points(model, name, _demanded(isa, parts))
    content = np.concatenate([np.zeros(0, np.uint8), *model.image.parts])
    if content.nbytes > _MOST_CONSTANT_BYTES:
        raise LimitError(
            f"its weights take {content.nbytes:,} bytes, and an object holds "
            f"{_MOST_CONSTANT_BYTES:,}; quantize them"
        )
    constants = f"@constants = internal constant {byte_string(content.data)}, align 64"
    module = llvm.parse_assembly(
        f"{entries}\n{constants}\ndefine void @{_FREEING}(ptr) nounwind {{ ret void }}"
    )
    # armjit's own linker reads ELF on Windows too, but a C toolchain there wants COFF.
    machine = target_machine(isa, isa.platform.system.triple.removesuffix("-elf"))
    for each in (module, *parts):
        each.triple, each.data_layout = machine.triple, str(machine.target_data)
    for part in parts:
        module.link_in(part)
    for function in module.functions:
        if not function.is_declaration and function.name not in (f"{name}_run", f"{name}_reset"):
            function.linkage = "internal"
    module.verify()
    return bytes(machine.emit_object(module))
