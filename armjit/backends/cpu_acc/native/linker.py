"""Where all object code enters the process. A function is named by its cache key, and loaded once."""

import ctypes
import hashlib
import os
import struct
import threading
import zlib
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

import llvmlite.binding as llvm

from armjit import _cache
from armjit.backends.cpu_acc.instruction_sets import InstructionSet, host_features, select
from armjit.backends.cpu_acc.native import target

if TYPE_CHECKING:
    from armjit.backends.cpu_acc.kernels.kernel import Kernel

_CACHE_KIND = "objects"
_OBJECT_SIZE = struct.Struct("<Q")
_SYSTEM_FUNCTIONS = frozenset(
    {"memcpy", "memmove", "memset", "floorf", "ceilf", "rintf", "powf", "sinf", "cosf", "sincosf"}
    | {"clock_gettime", "sched_yield", "pthread_mutex_lock", "pthread_mutex_unlock"}
    | {"sched_getcpu", "sched_getaffinity", "sched_setaffinity"}
    | {"pthread_cond_wait", "pthread_cond_broadcast", "_GLOBAL_OFFSET_TABLE_"}
)
"""All that generated code may call. llvmlite would link any other name to address 0, silently."""


class Function(NamedTuple):
    address: int
    entry: bytes
    """As in the cache: the object's size, the object, and its compressed IR."""

    def llvm_ir(self) -> str:
        return zlib.decompress(
            self.entry[_OBJECT_SIZE.size + _OBJECT_SIZE.unpack_from(self.entry)[0] :]
        ).decode()


_functions: dict[str, Function] = {}
_lock = threading.RLock()
# A child of fork must not inherit LLVM or Numba in the middle of another thread's work.
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


@cache
def fingerprint(isa: InstructionSet) -> str:
    """All that object code depends on, beside its kernel."""
    emulator = sorted(host_features()) if isa.emulated else ""
    return f"{isa} {emulator} {llvm.get_process_triple()} {llvm.llvm_version_info} {_cache.source_digest()}"


def symbol_of(description: object, isa: InstructionSet) -> str:
    return "armjit_" + hashlib.sha256(f"{description} {fingerprint(isa)}".encode()).hexdigest()[:32]


def find(symbol: str) -> Function | None:
    """A function that is loaded or in the cache."""
    with _lock:
        if symbol not in _functions and (entry := _cache.load(_CACHE_KIND, symbol)) is not None:
            _load(symbol, bytes(entry))
        return _functions.get(symbol)


def build(symbol: str, kernel: "Kernel", names: Sequence[str], isa: InstructionSet) -> Function:
    """Compile, keep and load `kernel`, whose arguments have these names."""
    with _lock:
        if symbol not in _functions:
            from armjit.backends.cpu_acc.native.compiler import lower

            module = lower(kernel, names, isa, symbol)
            code = target.object_code(module, isa)
            entry = _OBJECT_SIZE.pack(len(code)) + code + zlib.compress(module.encode(), 1)
            _load(symbol, entry)
            _cache.store(_CACHE_KIND, symbol, [entry])
        return _functions[symbol]


@cache
def _engine() -> Any:
    engine = llvm.create_mcjit_compiler(
        llvm.parse_assembly(""), target.new_target_machine(select("portable"))
    )
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(engine))  # workers may still be in its code when Python exits
    return engine


def _load(symbol: str, entry: bytes) -> None:
    code = entry[_OBJECT_SIZE.size :][: _OBJECT_SIZE.unpack_from(entry)[0]]
    engine = _engine()
    if foreign := undefined_symbols(code) - _SYSTEM_FUNCTIONS:
        raise RuntimeError(f"generated code calls {', '.join(sorted(foreign))}, outside libc and libm")
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    _functions[symbol] = Function(engine.get_function_address(symbol), entry)


def undefined_symbols(code: bytes) -> set[str]:
    """The names that an ELF object needs from elsewhere. A Mach-O object lacks these sections: it passes."""
    sections = {
        s.name(): s.data()
        for s in llvm.ObjectFileRef.from_data(code).sections()
        if s.name() in (b".symtab", b".strtab")
    }
    names = sections.get(b".strtab", b"")
    symbols = struct.iter_unpack("<I2xH16x", sections.get(b".symtab", b""))  # the name and the section
    return {names[at : names.index(0, at)].decode() for at, section in symbols if at and not section}
