"""A compiled subgraph, ready to run."""

import ctypes
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from armjit.backends.cpu_acc.native import layout, services
from armjit.backends.cpu_acc.native.memory import address_of, aligned
from armjit.backends.cpu_acc.native.records import Image
from armjit.backends.cpu_acc.rounding import round_up
from armjit.backends.interface import Workload
from armjit.errors import IndexOutOfRangeError
from armjit.tensors import Array, DataType

_SCRATCH, _SCRATCH_BYTES, _POOL, _STAMPS, _TRIALS = map(
    layout.WALKER_ARGUMENTS.index, ("scratch", "scratch_bytes", "pool", "stamps", "trials")
)


class _Frame:
    """What one caller needs to itself: a table whose addresses point into its own memory."""

    __slots__ = ("address", "memory", "table")

    def __init__(self, image: Image, regions: Sequence[int], scratch: int, pool: int, memory: object) -> None:
        self.table, self.memory = image.words.copy(), memory
        self.address = ctypes.c_int64(address_of(self.table))
        words, targets = image.relocations.T
        self.table[words] += np.array([self.address.value, *regions])[targets]
        self.table[[_SCRATCH, _POOL]] = scratch, pool


class Program(Workload):
    def __init__(self, image: Image) -> None:
        self._image, self.kernels, self.blocks = image, image.kernels, image.blocks
        self._functions = [kernel.function().address for kernel in image.kernels]
        self._pool = services.pool(image.threads) if image.threads > 1 else None
        self._walk = services.walker(self._pool is not None)
        self._calls = [(ctypes.c_int64(first), ctypes.c_int64(last)) for first, last in pairwise(image.calls)]
        self._outputs = [(shape, DataType[name].dtype) for shape, name in image.outputs]
        self._may_fault = any(kernel.name == "gather" for kernel in image.kernels)
        self._scratch_bytes = int(image.words[_SCRATCH_BYTES]) * image.threads
        self.arena_bytes = round_up(max((block.offset + block.size for block in self.blocks), default=0), 64)
        self._idle: list[_Frame] = []

    def _frame(
        self, blocks: Sequence[int], constants: Sequence[Array], scratch: int, memory: object
    ) -> _Frame:
        """A frame for these addresses, which keeps `memory` alive."""
        regions = [*self._functions, *blocks, *map(address_of, constants)]
        return _Frame(self._image, regions, scratch, self._pool.address if self._pool else 0, memory)

    def _new_frame(self) -> _Frame:
        return self._frame_over(aligned(self.arena_bytes + self._scratch_bytes))

    def _frame_over(self, arena: Array) -> _Frame:
        start = address_of(arena)
        blocks = [start + block.offset for block in self.blocks]
        return self._frame(blocks, self._image.constants, start + self.arena_bytes, arena)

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
        for first, last in self._calls:
            self._walk(frame.address, first, last, arrays)
        if self._may_fault and frame.table[layout.FAULT]:
            raise self._fault(frame)
        self._idle.append(frame)
        return results

    def _fault(self, frame: _Frame) -> IndexOutOfRangeError:
        step, index, extent = frame.table[layout.FAULT :][:3]
        names = self.kernels[step - 1].layers
        layer = f"Gather layer {names[0]!r}" if names else "a Gather layer"
        return IndexOutOfRangeError(f"{layer}: index {index} lies outside an extent of {extent}")

    def time_kernels(self, inputs: Sequence[Array], runs: int) -> list[float]:
        """Each kernel's median seconds, measured within whole runs."""
        timed = Program(self._image)
        frame, stamps = timed._new_frame(), np.zeros((runs + 1, self._image.calls[-1] + 1), np.int64)
        frame.table[_TRIALS] = 0
        timed._idle.append(frame)
        for row in stamps:
            frame.table[_STAMPS] = address_of(row)
            timed.run(inputs)
        edges = [0, *accumulate(kernel.entries for kernel in self.kernels)]
        return [float(seconds) for seconds in np.median(np.diff(stamps[1:, edges]), axis=0) / 1e9]

    def save(self) -> tuple[Any, list[Array]] | None:
        return self._image.save()
