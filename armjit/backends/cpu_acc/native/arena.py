"""One caller's working memory. It grows to the largest need, and is given back when that need has passed."""

from collections import Counter

from armjit.backends.cpu_acc.native.memory import returnable
from armjit.errors import LimitError
from armjit.system.limits import limits
from armjit.tensors import Array

_KEPT_BYTES = 8 << 20
"""An arena of less is never given back."""
_LEAST_PATIENCE, _MOST_PATIENCE = 8, 64
"""An arena is given back after so many runs that need under half of it. Each time doubles the number."""


def check_arena(needed: int) -> None:
    if needed > limits.arena_bytes:
        raise LimitError(
            f"a run needs {needed:,} bytes of working memory; raise armjit.limits.arena_bytes "
            f"({limits.arena_bytes:,}) if that is meant"
        )


class Arena:
    """Numbered regions. Every executable's first region is the same memory, and so on."""

    def __init__(self) -> None:
        self.regions: dict[int, Array] = {}
        self.version = 0
        """It changes whenever a region moves."""
        self.is_large = False
        self._bytes, self._patience, self._small_runs = 0, _LEAST_PATIENCE, Counter[int]()

    def allocate(self, size: int, before: int) -> Array:
        """A region that is outgrown once will be again, so it gets room to spare."""
        return returnable(max(size, min(before + before // 2, limits.arena_bytes)))

    def reserve(self, number: int, size: int, keeps_contents: bool = False) -> Array:
        old = self.regions.get(number)
        if old is None or len(old) < size:
            try:
                new = self.regions[number] = self.allocate(size, 0 if old is None else len(old))
            except (MemoryError, OSError):
                raise LimitError(f"the system refuses {size:,} bytes of working memory") from None
            if keeps_contents and old is not None:
                new[: len(old)] = old
            self._note_change()
        return self.regions[number]

    def clear(self) -> None:
        self.regions = {}
        self._note_change()

    def _note_change(self) -> None:
        self.version, self._bytes = self.version + 1, sum(map(len, self.regions.values()))
        self.is_large = self._bytes > _KEPT_BYTES
        self._small_runs.clear()

    def is_overdue(self, workload: object, need: int) -> bool:
        """After a run: whether to give it back. Each workload counts for itself, as a model may have many."""
        if 2 * need >= self._bytes:
            self._small_runs.clear()
            return False
        self._small_runs[id(workload)] += 1
        if self._small_runs[id(workload)] < self._patience:
            return False
        self._patience = min(2 * self._patience, _MOST_PATIENCE)
        return True
