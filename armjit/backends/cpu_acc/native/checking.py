"""A workload that checks its own use of memory, for tests."""

import hashlib
import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from armjit.backends.cpu_acc.native.memory import address_of, aligned, guarded, guarded_copy
from armjit.backends.cpu_acc.native.workload import NativeWorkload
from armjit.tensors import Array


class CheckedWorkload(NativeWorkload):
    """Runs three times, and insists on one answer.

    First the arena is as planned, but full of noise. Then every block, constant and array has pages of its
    own, filled with NaN or zeros, and touches a guard page at its end, and at its start.
    """

    def run(self, inputs: Sequence[Array], outputs: Sequence[Array] | None = None) -> list[Array]:
        arena = aligned(self.arena_bytes + self._scratch_bytes)
        arena[:] = np.frombuffer(hashlib.shake_128().digest(arena.size), np.uint8)
        plain = NativeWorkload(self._executable)
        plain._idle.append(self._frame_over(arena))
        results = plain.run(inputs, outputs)
        for at_end in (True, False):
            for number, (a, b) in enumerate(zip(results, self._guarded_run(inputs, at_end), strict=True)):
                if a.tobytes() != b.tobytes():
                    raise RuntimeError(f"output {number} depends on what its working memory held before")
        return results

    def _guarded_run(self, inputs: Sequence[Array], at_end: bool) -> list[Array]:
        def poisoned(size: int) -> Array:
            memory = guarded(size, at_end)
            memory[:] = 0xFF if at_end else 0
            return memory

        copy_of = partial(guarded_copy, at_end=at_end)
        blocks, scratch = [poisoned(block.size) for block in self.blocks], poisoned(self._scratch_bytes)
        constants, plain = list(map(copy_of, self._executable.constants)), NativeWorkload(self._executable)
        memory = blocks, constants, scratch
        plain._idle.append(self._frame(list(map(address_of, blocks)), constants, address_of(scratch), memory))
        outputs = [
            poisoned(math.prod(shape) * dtype.itemsize).view(dtype).reshape(shape)
            for shape, dtype in self._outputs
        ]
        return plain.run(list(map(copy_of, inputs)), outputs)

    def save(self) -> None:
        return None
