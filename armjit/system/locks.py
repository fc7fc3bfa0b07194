"""What keeps `fork` and Ctrl-C from leaving the process in the middle of something."""

import importlib

# Fork hooks run last registered first. Ours must wait before logging's takes a lock that imports need.
import logging  # noqa: F401
import signal
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager

from armjit.system.platform import at_fork


class ForkSafeLock:
    """Reentrant, and free in a forked child, where a thread that held it no longer exists."""

    def __init__(self) -> None:
        self.native = threading.RLock()
        """Quicker to take than this object, where microseconds count. A fork may replace it."""
        _every_lock.add(self)

    def __enter__(self) -> None:
        self.native.acquire()

    def __exit__(self, *error: object) -> None:
        self.native.release()

    def _free_if_orphaned(self) -> None:
        if self.native.acquire(blocking=False):
            self.native.release()
        else:
            self.native = threading.RLock()


_every_lock: weakref.WeakSet[ForkSafeLock] = weakref.WeakSet()
_uninterrupted_threads: list[int] = []
"""A thread is listed once for each `uninterrupted` block that it is in."""
_blocks_changed = threading.Condition()
_FORK_PATIENCE = 30
"""In seconds. Another package's fork hook may hold a lock that the block needs, and the parent must go on."""


@contextmanager
def uninterrupted() -> Iterator[None]:
    """A block that Ctrl-C and another thread's `fork` wait for. It should take a second or two at most.

    A package whose import is cut short cannot be imported again, and a child that is forked during an
    import waits for it for ever. So armjit's late imports, and its calls into Numba, stand in such blocks.
    """
    thread = threading.get_ident()
    with _deferred_interrupt():
        with _blocks_changed:
            _uninterrupted_threads.append(thread)
        try:
            yield
        finally:
            with _blocks_changed:
                _uninterrupted_threads.remove(thread)
                _blocks_changed.notify_all()


class LateModule:
    """Stands for a module that is imported, uninterrupted, when one of its names is first used."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, name: str) -> object:
        with uninterrupted():
            value = getattr(importlib.import_module(self._name), name)
        setattr(self, name, value)
        return value


@contextmanager
def _deferred_interrupt() -> Iterator[None]:
    handler = signal.getsignal(signal.SIGINT)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return
    received = []
    signal.signal(signal.SIGINT, lambda number, frame: received.append(frame))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if received:
            handler(signal.SIGINT, received[0])


def _before_fork() -> None:
    _blocks_changed.acquire()
    _blocks_changed.wait_for(lambda: set(_uninterrupted_threads) <= {threading.get_ident()}, _FORK_PATIENCE)


def _after_fork_in_child() -> None:
    global _blocks_changed
    _blocks_changed = threading.Condition()
    _uninterrupted_threads[:] = [each for each in _uninterrupted_threads if each == threading.get_ident()]
    for lock in _every_lock:
        lock._free_if_orphaned()


at_fork(
    before=_before_fork,
    after_in_parent=lambda: _blocks_changed.release(),
    after_in_child=_after_fork_in_child,
)
