"""LLVM's view of an instruction set."""

import ctypes
from functools import cache
from typing import Any

import llvmlite.binding as llvm

from armjit.backends.cpu_acc.instruction_sets import InstructionSet


def _new_target_machine(isa: InstructionSet, triple: str = "") -> Any:
    """A generic core with the instruction set's features: LLVM aborts on the names of some Arm cores."""
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    llvm.initialize_native_asmparser()
    features = [f"+{feature}" for feature in (isa.emulator or isa).features]
    # On Arm, atomics would otherwise become calls into the compiler's library.
    # On x86, vpdpwssd would be split in two, which needs a register that a tile does not have.
    core, extra = ("generic", ["-outline-atomics"]) if isa.platform.is_arm else ("x86-64", ["+fast-dpwssd"])
    target = llvm.Target.from_triple(f"{isa.platform.architecture}-{triple or isa.platform.system.triple}")
    return target.create_target_machine(
        core, ",".join(features + extra), opt=2, reloc="pic", codemodel="small"
    )


target_machine = cache(_new_target_machine)


def function_attributes(isa: InstructionSet) -> str:
    width = 32 * (isa.emulator or isa).lanes
    attributes: dict[str, object] = {"min-legal-vector-width": width, "prefer-vector-width": width}
    if not isa.platform.is_arm:
        attributes["tune-cpu"] = "x86-64-v4" if width == 512 else "x86-64-v3"
    return " ".join(f'"{name}"="{value}"' for name, value in attributes.items())


def object_code(module: str, isa: InstructionSet) -> bytes:
    """Threads may do this side by side.

    llvmlite makes all calls into LLVM take turns. With a context and a target machine of its own, this one
    need not, and it is most of a cold start.
    """
    library = llvm.ffi.lib
    emit = library.LLVMPY_TargetMachineEmitToMemory._cfn
    with (
        llvm.create_context() as context,
        _new_target_machine(isa) as machine,
        llvm.parse_assembly(module, context) as parsed,
        llvm.ffi.OutputString() as error,
    ):
        if not (buffer := emit(machine, parsed, True, error)):
            raise RuntimeError(str(error))
    try:
        return ctypes.string_at(library.LLVMPY_GetBufferStart(buffer), library.LLVMPY_GetBufferSize(buffer))
    finally:
        library.LLVMPY_DisposeMemoryBuffer(buffer)


def assembly(module: str, isa: InstructionSet) -> str:
    return str(target_machine(isa).emit_assembly(llvm.parse_assembly(module)))
