"""Compile a kernel to an object file. Numba's internals are used only here and in `users`.

Numba's own code generator serves only the host's CPU, keeps no object file and never frees code. So we take
the module that Numba lowers a function to, and give it to a target machine of our own.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from types import FunctionType
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir
from numba import from_dtype
from numba.core import compiler, cpu, registry, types, typing
from numba.core.types.misc import VarArg, unliteral
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, type_callable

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
_PROLOGUE, _BODY = "; the prologue", "; the body"


def _staged(arguments: int, first: int, last: int, scratch: int) -> None:
    """An intrinsic that leaves room for any kernel's code, so that Numba compiles `_kernel` only once."""


def _leave_room(context: Any, builder: Any, signature: Any, values: Any) -> None:
    entry = builder.function.entry_basic_block
    entry.instructions.insert(0, _Mark(entry, _PROLOGUE))
    builder.block.instructions.append(_Mark(builder.block, _BODY))
    builder.position_at_end(builder.block)


type_callable(_staged)(lambda context: lambda arguments, first, last, scratch: types.void)
lower_builtin(_staged, *_SIGNATURE.args)(_leave_room)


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

    def all_callees(self) -> dict[Any, None]:
        """Numba's own libraries contain theirs."""
        found = dict(self.callees)
        for callee in self.callees:
            found |= callee.all_callees() if isinstance(callee, _Library) else {}
        return found


class _Mark(ir.Instruction):  # type: ignore[misc]
    """A comment that stands in a block of Numba's."""

    def __init__(self, block: Any, text: str) -> None:
        super().__init__(block, ir.VoidType(), "mark", ())
        self.text = text

    def descr(self, buffer: list[str]) -> None:
        buffer.append(self.text)


@cache
def _flags() -> Any:
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = flags.no_rewrites = True
    flags.nrt, flags.error_model = False, "numpy"
    return flags


def _lowered(
    function: Callable[..., Any], parameters: Sequence[Any], result: Any, contexts: tuple[Any, Any]
) -> tuple[_Library, Any]:
    """Numba's module for a function, and its description. Without a `result`, that type is inferred."""
    library = _Library()
    compiled = compiler.compile_extra(*contexts, function, tuple(parameters), result, _flags(), {}, library)
    return library, compiled.fndesc


class _BareTyping(typing.Context):  # type: ignore[misc]
    def load_additional_registries(self) -> None:
        """A staged kernel needs none of Numba's NumPy, whose import takes longer than compiling it."""


class _BareTarget(cpu.CPUContext):  # type: ignore[misc]
    def load_additional_registries(self) -> None:
        pass

    def post_lowering(self, module: Any, library: Any) -> None:
        """Numba's would link in its allocator, which is not loaded."""


@cache
def _shell() -> Any:
    """Numba's function for all kernels, with marks where the staged code goes."""
    typing_context = _BareTyping()
    library, description = _lowered(
        _kernel, _SIGNATURE.args, types.void, (typing_context, _BareTarget(typing_context))
    )
    function = library.module.get_global(description.llvm_func_name)
    function.linkage = "internal"
    function.attributes.add("alwaysinline")
    return function


def _load_integer(bits: int, context: Any, builder: Any, signature: Any, values: Any) -> Any:
    value = builder.load(builder.inttoptr(values[0], ir.IntType(bits).as_pointer()), align=1)
    return builder.zext(value, ir.IntType(64))


for _reader, _bits in ((binder.word_at, 64), (binder.byte_at, 8)):
    type_callable(_reader)(lambda context: lambda address: types.int64)
    lower_builtin(_reader, types.int64)(partial(_load_integer, _bits))
_callable: set[Callable[..., Any]] = {binder.word_at, binder.byte_at}


@cache
def _lowered_plain(function: Callable[..., Any], parameters: tuple[Any, ...]) -> tuple[_Library, Any]:
    """Plain functions have no decorators, since importing Numba takes longer than a start from the cache.

    So Numba learns of its callees here. They too are only lowered, not compiled for the host.
    """
    for callee in map(function.__globals__.get, function.__code__.co_names):
        if isinstance(callee, FunctionType) and callee not in _callable:
            _callable.add(callee)
            _make_callable(callee)
    target = registry.cpu_target
    return _lowered(function, parameters, None, (target.typing_context, target.target_context))


def _make_callable(function: Callable[..., Any]) -> None:
    class Typing(AbstractTemplate):  # type: ignore[misc]
        def generic(self, given: Sequence[Any], keywords: Any) -> Any:
            parameters = tuple(map(unliteral, given))
            return _lowered_plain(function, parameters)[1].restype(*parameters)

    def call(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        library, description = _lowered_plain(function, signature.args)
        context.active_code_library.add_linking_library(library)
        return context.call_internal(builder, description, signature, values)

    infer_global(function)(Typing)
    lower_builtin(function, VarArg(types.Any))(call)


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
    library, description = _lowered_plain(call.function, tuple(parameters))
    module = llvm.parse_assembly(str(library.module))
    for callee in library.all_callees():
        is_ours = isinstance(callee, _Library)
        module.link_in(
            llvm.parse_assembly(str(callee.module)) if is_ours else callee._get_module_for_linking(),
            preserve=True,
        )
    module.get_function(description.llvm_func_name).name = call.symbol
    return module, True


def lower(kernel: Kernel[Any], arguments: Arguments, isa: InstructionSet, symbol: str) -> Lowered:
    """A module of LLVM IR in which `symbol` is the kernel, in C's calling convention."""
    code, function = Code(isa), _shell()
    table, first, last, scratch = (Value(code, x.get_reference(), I64) for x in function.args[-4:])
    with code.at_entry():
        table, scratch = (code.emit(f"inttoptr {address} to ptr", POINTER) for address in (table, scratch))
    kernel.emit(code, staged(arguments, table), first, last, scratch)
    text = str(function).replace(_PROLOGUE, "\n".join(code.prologue)).replace(_BODY, "\n".join(code.lines))
    parameters = "i64 %arguments, i64 %first, i64 %last, i64 %scratch"
    wrapper = f"""
        define void @{symbol}({parameters}) nounwind {function_attributes(isa)} {{
            %unused = alloca ptr
            call i32 {function.get_reference()}(ptr %unused, ptr %unused, {parameters})
            ret void
        }}"""
    module = llvm.parse_assembly("\n".join([text, wrapper, *code.declarations.values()]))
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
