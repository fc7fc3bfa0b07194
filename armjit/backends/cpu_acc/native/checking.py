"""A workload that checks its own use of memory, for tests."""

import hashlib
from collections.abc import Sequence

import numpy as np

from armjit.backends.cpu_acc.native.arena import Arena
from armjit.backends.cpu_acc.native.executable import Executable
from armjit.backends.cpu_acc.native.memory import aligned, guarded, guarded_copy
from armjit.backends.cpu_acc.native.workload import NativeWorkload
from armjit.system.randomness import new_seed
from armjit.tensors import Array


class _NoisyArena(Arena):
    def allocate(self, size: int, before: int) -> Array:
        memory = aligned(size)
        memory[:] = np.frombuffer(hashlib.shake_128().digest(size), np.uint8)
        return memory


class _GuardedArena(Arena):
    def __init__(self, at_end: bool) -> None:
        super().__init__()
        self._at_end = at_end

    def allocate(self, size: int, before: int = 0) -> Array:
        memory = guarded(size, self._at_end)
        memory[:] = 0xFF if self._at_end else 0
        return memory


class CheckedWorkload(NativeWorkload):
    """Runs three times, and insists on one answer.

    First the arena is as planned, but full of noise. Then, in the executable whose blocks lie `apart`, every
    block, constant and array has pages of its own, filled with NaN or zeros, and touches a guard page at its
    end, and at its start.
    """

    def __init__(self, executable: Executable, apart: Executable) -> None:
        super().__init__(executable, [])
        self._apart = apart

    def run(self, inputs: Sequence[Array], outputs: Sequence[Array | None] | None = None) -> list[Array]:
        seed, planned = new_seed(), NativeWorkload(self._executable, [_NoisyArena()])
        planned.new_seed = lambda: seed
        results = planned.run(inputs, outputs)
        self._latest = planned._latest
        for at_end in (True, False):
            arena, constants = _GuardedArena(at_end), [guarded_copy(x, at_end) for x in self._apart.constants]
            workload = NativeWorkload(self._apart._replace(constants=constants), [arena])
            workload.new_seed = planned.new_seed
            arrays = [arena.allocate(x.nbytes).view(x.dtype).reshape(x.shape) for x in results]
            again = workload.run([guarded_copy(x, at_end) for x in inputs], arrays)
            for number, (a, b) in enumerate(zip(results, again, strict=True)):
                if a.shape != b.shape or a.tobytes() != b.tobytes():
                    raise RuntimeError(f"output {number} depends on what its working memory held before")
        return results

    def save(self) -> None:
        return None
