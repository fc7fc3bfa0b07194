"""A lock that survives `fork`."""

import os
import threading
import weakref


class ForkSafeLock:
    """Reentrant, and free in a forked child, where a thread that held it no longer exists."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        _every_lock.add(self)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *error: object) -> None:
        self._lock.release()

    def _free_if_orphaned(self) -> None:
        if self._lock.acquire(blocking=False):
            self._lock.release()
        else:
            self._lock = threading.RLock()


def _after_fork() -> None:
    for lock in _every_lock:
        lock._free_if_orphaned()


_every_lock: weakref.WeakSet[ForkSafeLock] = weakref.WeakSet()
os.register_at_fork(after_in_child=_after_fork)
