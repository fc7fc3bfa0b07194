"""Compile a kernel to an object file. Every use of Numba's internals is in this module.

Numba's own code generator serves only the host's CPU, keeps no object file and never frees code. So we take
the module that Numba lowers a function to, and give it to a target machine of our own.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir
from numba.core import compiler, registry, types
from numba.extending import intrinsic

from armjit.backends.cpu_acc.instruction_sets import InstructionSet
from armjit.backends.cpu_acc.kernels.arguments import Arguments, staged
from armjit.backends.cpu_acc.kernels.kernel import Kernel
from armjit.backends.cpu_acc.native.target import function_attributes, target_machine
from armjit.backends.cpu_acc.staging import I64, POINTER, Code, Value

_SIGNATURE = types.void(*[types.int64] * 4)
_staging: list[Callable[[Any, Sequence[Any]], None]] = []
"""What `_staged` emits next. One intrinsic serves all kernels, since Numba keeps each for ever."""


@intrinsic  # type: ignore[untyped-decorator]
def _staged(typing: Any, arguments: Any, first: Any, last: Any, scratch: Any) -> Any:
    return _SIGNATURE, lambda context, builder, signature, values: _staging[-1](builder, values)


def _kernel(arguments: int, first: int, last: int, scratch: int) -> None:
    _staged(arguments, first, last, scratch)


class _Library:
    """Stands in for Numba's code library, and keeps the module instead of compiling it."""

    name = "armjit"
    recorded_timings = None

    def __init__(self) -> None:
        self.codegen = registry.cpu_target.target_context.codegen()
        self._reload_init: set[Any] = set()
        self.module = ir.Module()

    def create_ir_module(self, name: str) -> Any:
        return self.module

    def add_ir_module(self, module: Any) -> None:
        self.module = module

    def add_linking_library(self, library: Any) -> None:
        pass


class _Lines(ir.Instruction):  # type: ignore[misc]
    """Staged code, standing in a block of Numba's as if it were one instruction."""

    def __init__(self, block: Any, lines: Sequence[str]) -> None:
        super().__init__(block, ir.VoidType(), "staged", ())
        self.text = "\n".join(lines)

    def descr(self, buffer: list[str]) -> None:
        buffer.append(self.text)


@cache
def _flags() -> Any:
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = flags.no_rewrites = True
    flags.nrt, flags.error_model = False, "numpy"
    return flags


def lower(kernel: Kernel[Any], arguments: Arguments, isa: InstructionSet, symbol: str) -> str:
    """A module of LLVM IR in which `symbol` is the kernel, in C's calling convention."""
    code = Code(isa)

    def stage(builder: Any, values: Sequence[Any]) -> None:
        table, first, last, scratch = (Value(code, value.get_reference(), I64) for value in values)
        with code.at_entry():
            table, scratch = (
                code.emit(f"inttoptr {address} to ptr", POINTER) for address in (table, scratch)
            )
        kernel.emit(code, staged(arguments, table), first, last, scratch)
        for block, lines in (
            (builder.function.entry_basic_block, code.prologue),
            (builder.block, code.lines),
        ):
            place = 0 if block.is_terminated else len(block.instructions)
            block.instructions.insert(place, _Lines(block, lines))
        builder.position_at_end(builder.block)

    library, target = _Library(), registry.cpu_target
    _staging.append(stage)
    try:
        contexts = target.typing_context, target.target_context
        result = compiler.compile_extra(
            *contexts, _kernel, _SIGNATURE.args, types.void, _flags(), {}, library
        )
    finally:
        _staging.pop()
    function = library.module.get_global(result.fndesc.llvm_func_name)
    function.linkage = "internal"
    function.attributes.add("alwaysinline")
    parameters = "i64 %arguments, i64 %first, i64 %last, i64 %scratch"
    wrapper = f"""
        define void @{symbol}({parameters}) nounwind {function_attributes(isa)} {{
            %unused = alloca ptr
            call i32 {function.get_reference()}(ptr %unused, ptr %unused, {parameters})
            ret void
        }}"""
    return _simplified("\n".join([str(function), wrapper, *code.declarations.values()]), isa)


def _simplified(text: str, isa: InstructionSet) -> str:
    """Variables become registers. A kernel has chosen its own loops and vectors, so little else is needed."""
    machine, module = target_machine(isa), llvm.parse_assembly(text)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    passes = llvm.create_new_module_pass_manager()
    passes.add_always_inliner_pass()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.add_dead_code_elimination_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return str(module)
