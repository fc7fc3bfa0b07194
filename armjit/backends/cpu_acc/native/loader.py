"""Where all generated code enters the process. A function is named by its cache key, and loaded once."""

import contextlib
import hashlib
import json
import os
import struct
import sys
import threading
import zlib
from collections import deque
from collections.abc import Iterable, Sequence
from functools import cache
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from armjit.backends.cpu_acc.instruction_sets import InstructionSet
from armjit.backends.cpu_acc.native.memory import address_of, immortal_zeros
from armjit.cache import entries
from armjit.system import platform as system
from armjit.system.cpus import usable_cpus
from armjit.system.locks import uninterrupted

if TYPE_CHECKING:
    from armjit.backends.cpu_acc.kernels.arguments import Arguments
    from armjit.backends.cpu_acc.kernels.kernel import Kernel

_CACHE_KIND = "objects"
_MOST_WORKERS = 3
"""One thread cannot make modules for more."""


class LinkedCode(NamedTuple):
    """What the linker gives: code that is complete but for a few absolute addresses."""

    image: bytes
    entry: int
    addresses: Sequence[tuple[int, str, int]]
    """The place of each, the function that it counts from ("" for the image's start), and the offset."""


class Lowered(NamedTuple):
    """A module of LLVM IR."""

    text: str
    has_users_code: bool = False
    """That may call Numba's library, Python and all of libc."""
    may_be_cached: bool = True
    """Not if it has an address of this process built in."""


class Function(NamedTuple):
    address: int
    compressed_ir: bytes

    def llvm_ir(self) -> str:
        return zlib.decompress(self.compressed_ir).decode()


_functions: dict[str, Function] = {}
_lowering, _loading = threading.RLock(), threading.RLock()


@cache
def fingerprint(isa: InstructionSet) -> str:
    """All that generated code depends on, beside its kernel. It bakes in the layout of Python's objects."""
    python = sys.implementation.cache_tag, object.__basicsize__, tuple.__basicsize__
    compilers = _version_digest("numba"), _version_digest("llvmlite")
    return repr((isa, python, np.__version__, compilers, entries.source_digest()))


def _version_digest(package: str) -> str:
    """Tells a package's versions apart without importing it, which would take longer than a warm start."""
    spec = find_spec(package)
    assert spec and spec.origin
    with open(os.path.join(os.path.dirname(spec.origin), "_version.py"), "rb") as file:
        return hashlib.sha256(file.read()).hexdigest()[:16]


def symbol_of(description: object, isa: InstructionSet) -> str:
    return "armjit_" + hashlib.sha256(f"{description} {fingerprint(isa)}".encode()).hexdigest()[:32]


def find(symbol: str) -> Function | None:
    """A function that is loaded or in the cache."""
    if symbol not in _functions and (entry := entries.load(_CACHE_KIND, symbol)) is not None:
        header, _, rest = bytes(entry).partition(b"\n")
        size, start, addresses = json.loads(header)
        _functions.setdefault(symbol, load(LinkedCode(rest[:size], start, addresses), rest[size:]))
    return _functions.get(symbol)


def build(symbol: str, kernel: "Kernel[Any]", arguments: "Arguments", isa: InstructionSet) -> Function:
    """Compile, keep and load `kernel`, for arguments that have the structure of these."""
    return build_module(symbol, lowered(kernel, arguments, isa, symbol), isa)


def build_modules(modules: Iterable[tuple[str, Lowered]], isa: InstructionSet) -> None:
    """Other cores generate the machine code, while this thread makes the next modules."""
    try:
        with uninterrupted():
            from concurrent.futures import Future, ThreadPoolExecutor
    except RuntimeError:  # the first import fails once the main thread has ended
        for symbol, module in modules:
            build_module(symbol, module, isa)
        return
    workers, pending = min(usable_cpus(), _MOST_WORKERS), deque[Future[Function]]()
    with ThreadPoolExecutor(workers, "armjit-compiler") as pool:
        for symbol, module in modules:
            try:
                pending.append(pool.submit(build_module, symbol, module, isa))
            except RuntimeError:  # Python is shutting down, or the system refuses a thread
                build_module(symbol, module, isa)
            if len(pending) > workers:  # so that Ctrl-C has little to wait for
                pending.popleft().result()
        for each in pending:
            each.result()


def lowered(kernel: "Kernel[Any]", arguments: "Arguments", isa: InstructionSet, symbol: str) -> Lowered:
    with uninterrupted(), _lowering:
        from armjit.backends.cpu_acc.native.compiler import lower

        return lower(kernel, arguments, isa, symbol)


def build_module(symbol: str, module: Lowered, isa: InstructionSet) -> Function:
    """Compile, keep and load the function `symbol` of a module of LLVM IR."""
    with uninterrupted():
        from armjit.backends.cpu_acc.native import linker, target

        code = linker.link(target.object_code(module.text, isa), symbol, isa.platform, module.has_users_code)
        compressed_ir = zlib.compress(module.text.encode(), 1)
        header = json.dumps([len(code.image), code.entry, code.addresses]).encode()
        with _loading:
            if symbol not in _functions:
                _functions[symbol] = load(code, compressed_ir)
        if module.may_be_cached:
            entries.store(_CACHE_KIND, symbol, [header, b"\n", code.image, compressed_ir])
        return _functions[symbol]


def _address_of_import(name: str) -> int:
    """Only users' functions need Numba's library, for which a warm start then has to import Numba."""
    if not name.startswith(("NRT_", "numba_")):
        with contextlib.suppress(LookupError):
            return system.function_address(name)
    with uninterrupted():
        from armjit.backends.cpu_acc.users.function import CannotCompileError
        from armjit.backends.cpu_acc.users.jitting import runtime_address

        if not (address := runtime_address(name)):
            raise CannotCompileError(f"it calls {name}, which this process lacks")
    return address


def load(code: LinkedCode, compressed_ir: bytes = b"") -> Function:
    """Copy `code` to pages of its own, fill in its addresses, and make it executable."""
    pages = immortal_zeros(len(code.image))
    pages.data[:] = code.image
    start = address_of(pages)
    for place, function, offset in code.addresses:
        struct.pack_into(
            "<Q", pages.data, place, (_address_of_import(function) if function else start) + offset
        )
    system.make_executable(start, len(pages))
    return Function(start + code.entry, compressed_ir)
