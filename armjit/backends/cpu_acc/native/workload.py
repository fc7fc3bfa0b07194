"""A compiled subgraph, ready to run."""

import ctypes
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from armjit.backends.cpu_acc.native import abi, services
from armjit.backends.cpu_acc.native.executable import Executable, KernelRecord
from armjit.backends.cpu_acc.native.memory import address_of, aligned
from armjit.backends.cpu_acc.rounding import round_up
from armjit.backends.interface import Peak, Workload
from armjit.errors import IndexOutOfRangeError
from armjit.system.locks import uninterrupted
from armjit.tensors import Array, DataType

_SCRATCH, _SCRATCH_BYTES, _POOL, _STAMPS, _TRIALS = map(
    abi.EXECUTOR_ARGUMENTS.index, ("scratch", "scratch_bytes", "pool", "stamps", "trials")
)


class _Frame:
    """What one caller needs to itself: a table whose addresses point into its own memory."""

    __slots__ = ("address", "memory", "table")

    def __init__(
        self, executable: Executable, regions: Sequence[int], scratch: int, pool: int, memory: object
    ) -> None:
        self.table, self.memory = executable.words.copy(), memory
        self.address = ctypes.c_int64(address_of(self.table))
        words, targets = executable.relocations.T
        self.table[words] += np.array([self.address.value, *regions])[targets]
        self.table[[_SCRATCH, _POOL]] = scratch, pool


class NativeWorkload(Workload):
    """An executable whose code is loaded. Each caller gets a frame: a table and an arena of its own."""

    kernels: Sequence[KernelRecord]

    def __init__(self, executable: Executable) -> None:
        self._executable, self.kernels, self.blocks = executable, executable.kernels, executable.blocks
        self._functions = [kernel.function().address for kernel in executable.kernels]
        self._pool = services.pool(executable.threads) if executable.threads > 1 else None
        self._walk = services.executor(self._pool is not None)
        self._stretches = [
            (ctypes.c_int64(first), ctypes.c_int64(last)) for first, last in pairwise(executable.pauses)
        ]
        self._outputs = [(shape, DataType[name].dtype) for shape, name in executable.outputs]
        self._may_fault = executable.may_fault
        self._scratch_bytes = int(executable.words[_SCRATCH_BYTES]) * executable.threads
        self.arena_bytes = round_up(max((block.offset + block.size for block in self.blocks), default=0), 64)
        self._idle: list[_Frame] = []

    def _frame(
        self, blocks: Sequence[int], constants: Sequence[Array], scratch: int, memory: object
    ) -> _Frame:
        """A frame for these addresses, which keeps `memory` alive."""
        regions = [*self._functions, *blocks, *map(address_of, constants)]
        return _Frame(self._executable, regions, scratch, self._pool.address if self._pool else 0, memory)

    def _new_frame(self) -> _Frame:
        return self._frame_over(aligned(self.arena_bytes + self._scratch_bytes))

    def _frame_over(self, arena: Array) -> _Frame:
        start = address_of(arena)
        blocks = [start + block.offset for block in self.blocks]
        return self._frame(blocks, self._executable.constants, start + self.arena_bytes, arena)

    def run(self, inputs: Sequence[Array], outputs: Sequence[Array] | None = None) -> list[Array]:
        # Small models run in microseconds, so this path has no call that it can do without.
        if outputs is None:
            results = []
            for shape, dtype in self._outputs:
                results.append(np.empty(shape, dtype))
        else:
            results = list(outputs)
        try:
            frame = self._idle.pop()
        except IndexError:
            frame = self._new_frame()
        if self._pool is not None and not self._pool.started:
            self._pool.start()
        arrays = (*inputs, *results)
        for first, last in self._stretches:
            self._walk(frame.address, first, last, arrays)
        if self._may_fault and frame.table[abi.FAULT]:
            raise self._fault(frame)
        self._idle.append(frame)
        return results

    def _fault(self, frame: _Frame) -> IndexOutOfRangeError:
        number, index, extent = frame.table[abi.FAULT :][:3]
        names = self.kernels[number - 1].layers
        layer = f"Gather layer {names[0]!r}" if names else "a Gather layer"
        return IndexOutOfRangeError(f"{layer}: index {index} lies outside an extent of {extent}")

    def time_kernels(self, inputs: Sequence[Array], runs: int) -> list[float]:
        """Each kernel's median seconds, measured within whole runs."""
        timed = NativeWorkload(self._executable)
        frame, stamps = timed._new_frame(), np.zeros((runs + 1, self._executable.pauses[-1] + 1), np.int64)
        frame.table[_TRIALS] = 0
        timed._idle.append(frame)
        for row in stamps:
            frame.table[_STAMPS] = address_of(row)
            timed.run(inputs)
        edges = [0, *accumulate(kernel.entries for kernel in self.kernels)]
        return [float(seconds) for seconds in np.median(np.diff(stamps[1:, edges]), axis=0) / 1e9]

    def code(self, kernel: int) -> dict[str, str]:
        return {"LLVM IR": self.kernels[kernel].llvm_ir(), "Assembly": self.kernels[kernel].assembly()}

    def peak(self) -> Peak:
        with uninterrupted():
            from armjit.backends.cpu_acc.peak import measure_peak

        return measure_peak(self.kernels[0].instruction_set)

    def save(self) -> tuple[Any, list[Array]] | None:
        return self._executable.save()
