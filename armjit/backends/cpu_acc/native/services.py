"""The native functions that every program needs, and the pools of worker threads."""

import ctypes
import os
import threading
from collections.abc import Callable
from functools import cache

from armjit.backends.cpu_acc.instruction_sets import select
from armjit.backends.cpu_acc.native import layout, linker

Walk = Callable[[ctypes.c_int64, ctypes.c_int64, ctypes.c_int64, tuple[object, ...]], None]


def _service(name: str) -> int:
    isa = select("portable")
    symbol = linker.symbol_of(name, isa)
    if (function := linker.find(symbol)) is None:
        from armjit.backends.cpu_acc.native.walker import Walker, Worker

        if name == "worker":
            function = linker.build(symbol, Worker(), Worker.ARGUMENTS, isa)
        else:
            function = linker.build(symbol, Walker(name == "threaded walker"), layout.WALKER_ARGUMENTS, isa)
    return function.address


@cache
def walker(threaded: bool) -> Walk:
    """ctypes releases the GIL for the call. Arrays go over as objects: asking for an address is slow."""
    signature = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64, ctypes.c_int64, ctypes.py_object)
    return signature(_service("threaded walker" if threaded else "walker"))


class Pool:
    """`threads - 1` workers, which last as long as the process. They are native threads, without the GIL."""

    def __init__(self, threads: int) -> None:
        self._libc = ctypes.CDLL(None)
        self._libc.aligned_alloc.restype = ctypes.c_void_p
        self._threads, self._size = threads, layout.SHARES + threads * layout.LINE
        self.address: int = self._libc.aligned_alloc(
            ctypes.c_size_t(layout.LINE), ctypes.c_size_t(self._size)
        )
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self.started, self._starting = False, threading.Lock()
        ctypes.memset(self.address, 0, self._size)
        self._set(layout.THREADS, self._threads)
        self._libc.pthread_mutex_init(ctypes.c_void_p(self.address + layout.MUTEX), None)
        self._libc.pthread_cond_init(ctypes.c_void_p(self.address + layout.CONDITION), None)

    def _set(self, offset: int, value: int) -> None:
        ctypes.c_int64.from_address(self.address + offset).value = value

    def start(self) -> None:
        """If the system refuses a thread, the others take its share."""
        routine = ctypes.c_void_p(_service("worker"))
        with self._starting:
            if self.started:
                return
            self.started = True
            for number in range(1, self._threads):
                line = layout.SHARES + number * layout.LINE
                self._set(line + layout.POOL, self.address)
                self._set(line + layout.NUMBER, number)
                argument = ctypes.c_void_p(self.address + line + layout.POOL)
                self._libc.pthread_create(ctypes.byref(ctypes.c_void_p()), None, routine, argument)


@cache
def pool(threads: int) -> Pool:
    """All models with the same number of threads share one."""
    return Pool(threads)
