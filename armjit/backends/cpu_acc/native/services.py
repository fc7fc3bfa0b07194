"""The native functions that every workload needs, and the pools of worker threads."""

import ctypes
import logging
import threading
from collections.abc import Callable
from functools import cache
from typing import cast

import numpy as np

from armjit.backends.cpu_acc import host
from armjit.backends.cpu_acc.native import abi, loader
from armjit.backends.cpu_acc.native.memory import address_of, immortal_zeros
from armjit.system import platform as system
from armjit.system.locks import uninterrupted
from armjit.tensors import Array

Service = Callable[[Array, tuple[object, ...]], object]
"""It takes a table and the caller's arrays. They go over as objects: asking for an address is slow."""
_METH_FASTCALL = 0x80


def _service(name: str) -> int:
    isa = host.select("portable")
    symbol = loader.symbol_of(name, isa)
    if (function := loader.find(symbol)) is None:
        with uninterrupted():
            from armjit.backends.cpu_acc.native.executor import service

        logging.getLogger("armjit").debug("compiling the %s, which the cache does not hold", name)
        function = loader.build(symbol, *service(name), isa)
    return function.address


def _call_python(name: str, *arguments: int) -> int:
    """A function of Python's C API whose arguments and result are words."""
    prototype = ctypes.PYFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * len(arguments))
    return int(prototype(system.function_address(name))(*arguments))


@cache
def _method_definition() -> int:
    """The address of a PyMethodDef: a name, the function and its flags."""
    isa = host.select("portable")
    symbol = loader.symbol_of("builtin function", isa)
    if (function := loader.find(symbol)) is None:
        with uninterrupted():
            from armjit.backends.cpu_acc.native.executor import builtin_function

        function = loader.build_module(symbol, loader.Lowered(builtin_function(symbol, isa)), isa)
    words = immortal_zeros(40).view("i8")
    words[:5] = (
        address_of(words) + 32,
        function.address,
        _METH_FASTCALL,
        0,
        int.from_bytes(b"armjit", "little"),
    )
    return address_of(words)


def _as_builtin(address: int, releases_gil: bool) -> Service:
    """Through ctypes a call would take half a microsecond longer, which is a tenth of a small model's run."""
    prototype = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_int64, ctypes.py_object, ctypes.c_int64)
    new = prototype(system.function_address("PyCFunction_NewEx"))
    return cast("Service", new(_method_definition(), np.array([address, releases_gil], np.int64), 0))


@cache
def executor(threaded: bool) -> Service:
    return _as_builtin(_service("threaded executor" if threaded else "executor"), releases_gil=True)


@cache
def binder() -> tuple[Service, int]:
    """For Python, which keeps the GIL for so short a call, and its address for the executor."""
    address = _service("binder")
    return _as_builtin(address, releases_gil=False), address


@cache
def worker() -> int:
    """The address of what a pool's threads run."""
    return _service("worker")


class Pool:
    """`threads - 1` workers, which last as long as the process. They are native threads, without the GIL."""

    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._words = immortal_zeros(abi.SHARES + threads * abi.LINE).view("i8")
        self.address = address_of(self._words)
        self._reset()
        system.at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self.started, self._starting = False, threading.Lock()
        self._words[:] = 0
        self._set(abi.THREADS, self._threads)

    def _set(self, offset: int, value: int) -> None:
        self._words[offset // 8] = value

    def start(self) -> None:
        """If the system refuses a thread, the others take its share."""
        routine = worker()
        with self._starting:
            if self.started:
                return
            self.started = True
            for number in range(1, self._threads):
                line = abi.SHARES + number * abi.LINE
                if not (lock := _call_python("PyThread_allocate_lock")):
                    return
                _call_python("PyThread_acquire_lock", lock, 1)
                self._set(line + abi.LOCK, lock)
                self._set(line + abi.POOL, self.address)
                self._set(line + abi.NUMBER, number)
                _call_python("PyThread_start_new_thread", routine, self.address + line + abi.POOL)


@cache
def pool(threads: int) -> Pool:
    """All models with the same number of threads share one."""
    return Pool(threads)
