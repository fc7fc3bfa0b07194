"""Compile a kernel to an object file. Numba's internals are used only here and in `users`.

Numba's own code generator serves only the host's CPU, keeps no object file and never frees code. So we take
the module that Numba lowers a function to, and give it to a target machine of our own.
"""

from collections.abc import Callable, Sequence
from functools import cache
from types import FunctionType
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir
from numba import from_dtype
from numba.core import compiler, registry, types
from numba.extending import intrinsic, overload, register_jitable

from armjit.backends.cpu_acc.instruction_sets import InstructionSet
from armjit.backends.cpu_acc.kernels.arguments import Arguments, staged
from armjit.backends.cpu_acc.kernels.kernel import Kernel
from armjit.backends.cpu_acc.native import binder
from armjit.backends.cpu_acc.native.loader import Lowered
from armjit.backends.cpu_acc.native.target import function_attributes, target_machine
from armjit.backends.cpu_acc.staging import F32, F64, I64, POINTER, Code, Value
from armjit.backends.cpu_acc.staging.code import PlainCall
from armjit.backends.cpu_acc.users.function import UserFunction
from armjit.backends.cpu_acc.users.jitting import user_module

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
        self.callees: dict[Any, None] = {}

    def create_ir_module(self, name: str) -> Any:
        return self.module

    def add_ir_module(self, module: Any) -> None:
        self.module = module

    def add_linking_library(self, library: Any) -> None:
        self.callees[library] = None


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


def _lowered(function: Callable[..., None], parameters: Sequence[Any]) -> tuple[_Library, str]:
    """Numba's module for a function, and its name there."""
    library, target = _Library(), registry.cpu_target
    contexts = target.typing_context, target.target_context
    result = compiler.compile_extra(*contexts, function, tuple(parameters), types.void, _flags(), {}, library)
    return library, result.fndesc.llvm_func_name


def _loader_of(bits: int) -> Any:
    """What compiled code has in place of a function that reads an integer at an address."""

    @intrinsic  # type: ignore[untyped-decorator]
    def load(typing: Any, address: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            value = builder.load(builder.inttoptr(values[0], ir.IntType(bits).as_pointer()), align=1)
            return builder.zext(value, ir.IntType(64))

        return types.int64(types.int64), emit

    return lambda address: lambda address: load(address)


overload(binder.word_at)(_loader_of(64))
overload(binder.byte_at)(_loader_of(8))
_callable = {binder.word_at, binder.byte_at}


def _register_callees(function: Callable[..., Any]) -> None:
    """Plain functions have no decorators, since importing Numba takes longer than a start from the cache."""
    for callee in map(function.__globals__.get, function.__code__.co_names):
        if isinstance(callee, FunctionType) and callee not in _callable:
            _callable.add(callee)
            register_jitable(_nrt=False, error_model="numpy")(callee)
            _register_callees(callee)


_NUMBER_TYPES = {I64: types.int64, F32: types.float32, F64: types.float64}


def _plain_module(call: PlainCall) -> tuple[Any, bool]:
    """The function under the name that the staged code calls, with all that it calls itself.

    It also tells whether that code may be cached.
    """
    parameters = [
        _NUMBER_TYPES[x.element]
        if isinstance(x, Value)
        else types.Array(from_dtype(x.dtype), len(x.shape), "C")
        for x in call.operands
    ]
    if isinstance(call.function, UserFunction):
        module, name, may_be_cached = user_module(call.function, parameters)
        module.get_function(name).name = call.symbol
        return module, may_be_cached
    _register_callees(call.function)
    library, name = _lowered(call.function, parameters)
    module = llvm.parse_assembly(str(library.module))
    for callee in library.callees:
        module.link_in(callee._get_module_for_linking(), preserve=True)
    module.get_function(name).name = call.symbol
    return module, True


def lower(kernel: Kernel[Any], arguments: Arguments, isa: InstructionSet, symbol: str) -> Lowered:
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

    _staging.append(stage)
    try:
        library, name = _lowered(_kernel, _SIGNATURE.args)
    finally:
        _staging.pop()
    function = library.module.get_global(name)
    function.linkage = "internal"
    function.attributes.add("alwaysinline")
    parameters = "i64 %arguments, i64 %first, i64 %last, i64 %scratch"
    wrapper = f"""
        define void @{symbol}({parameters}) nounwind {function_attributes(isa)} {{
            %unused = alloca ptr
            call i32 {function.get_reference()}(ptr %unused, ptr %unused, {parameters})
            ret void
        }}"""
    module = llvm.parse_assembly("\n".join([str(function), wrapper, *code.declarations.values()]))
    machine, plain = target_machine(isa), list(map(_plain_module, code.plain_calls))
    for each in (module, *(part for part, _ in plain)):
        each.triple, each.data_layout = machine.triple, str(machine.target_data)
    for part, _ in plain:
        module.link_in(part)
    module.verify()
    if code.plain_calls:
        _optimize(module, machine, symbol)
    else:
        _simplify(module, machine)
    has_users_code = any(isinstance(call.function, UserFunction) for call in code.plain_calls)
    return Lowered(str(module), has_users_code, all(may_be_cached for _, may_be_cached in plain))


def _optimize(module: Any, machine: Any, symbol: str) -> None:
    """Numba's code relies on LLVM's whole pipeline. Only the kernel stays visible, so the rest is inlined."""
    for value in (*module.functions, *module.global_variables):
        if value.name != symbol and not value.is_declaration:
            value.linkage = "internal"
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_unrolling = False  # it would double the time to compile
    builder = llvm.create_pass_builder(machine, options)
    builder.getModulePassManager().run(module, builder)


def _simplify(module: Any, machine: Any) -> None:
    """Variables become registers. A kernel has chosen its own loops and vectors, so little else is needed."""
    passes = llvm.create_new_module_pass_manager()
    passes.add_always_inliner_pass()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.add_dead_code_elimination_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
