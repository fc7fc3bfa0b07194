"""A compiled subgraph, ready to run."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from armjit.backends.cpu_acc.native import abi, services
from armjit.backends.cpu_acc.native.abi import STATUS
from armjit.backends.cpu_acc.native.arena import Arena
from armjit.backends.cpu_acc.native.executable import Executable, KernelRecord
from armjit.backends.cpu_acc.native.frame import Frame
from armjit.backends.cpu_acc.native.memory import address_of
from armjit.backends.interface import Block, Peak, PlanMissed, Workload
from armjit.errors import IndexOutOfRangeError, LimitError
from armjit.extents.assembler import evaluate
from armjit.system.limits import limits
from armjit.system.locks import uninterrupted
from armjit.system.randomness import new_seed
from armjit.tensors import Array, Dims


class NativeWorkload(Workload):
    """An executable whose code is loaded. A caller borrows one of the idle `arenas`, with its frame."""

    def __init__(self, executable: Executable, arenas: list[Arena]) -> None:
        self._executable, self._arenas, self.checks_shapes = executable, arenas, executable.has_program
        self._functions = [kernel.function().address for kernel in executable.kernels]
        self._pool = services.pool(executable.threads) if executable.threads > 1 else None
        if self._pool:
            services.worker()  # its threads start in the first run, but `armjit compile` runs nothing
        self._walk = services.executor(self._pool is not None)
        self._bind: services.Service | None
        self._bind, self._binder_address = services.binder() if executable.has_program else (None, 0)
        self._has_late_outputs = any(output.address is not None for output in executable.outputs)
        self._replaced = {i: x.replaces for i, x in enumerate(executable.outputs) if x.replaces is not None}
        self._is_random, self.new_seed = executable.is_random, new_seed
        self._frames: dict[Arena, Frame] = {}
        self._latest: Frame | None = None
        self._repeats = [1] * len(executable.kernels)
        """How often each kernel ran in the last profile."""

    def run(self, inputs: Sequence[Array], outputs: Sequence[Array | None] | None = None) -> list[Array]:
        # Small models run in microseconds, so this path has no call that it can do without.
        try:
            arena = self._arenas.pop()
        except IndexError:
            arena = Arena()
        try:
            frame = self._frames.get(arena)
            if frame is None or frame.version != arena.version:
                frame = self._new_frame(arena)
            if self._bind is not None:
                self._bind_shapes(self._bind, frame, tuple(inputs))
            if self._replaced:
                outputs = self._with_caches(inputs, outputs)
            if outputs is None:
                results = []
                for shape, dtype in frame.outputs:
                    results.append(np.empty(shape, dtype))
            else:
                results = self._usable(frame, outputs)
            if self._pool is not None and not self._pool.started:
                self._pool.start()
            if self._is_random:
                frame.words[abi.SEED] = self.new_seed()
            arrays = (*inputs, *results)
            self._walk(frame.table, arrays)
            while frame.words[STATUS]:
                self._attend(frame)
                self._walk(frame.table, arrays)
            if self._has_late_outputs:
                results = frame.with_late_outputs(results)
            if arena.is_large and arena.is_overdue(self, frame.need):
                self._give_back(arena)
        except PlanMissed:
            raise
        except BaseException:
            self._frames.pop(arena, None)  # it has stopped in the middle
            raise
        finally:
            self._arenas.append(arena)
        return results

    run_into = run  # type: ignore[assignment]

    def _new_frame(self, arena: Arena) -> Frame:
        frame = self._frames[arena] = self._latest = Frame(self._executable, arena, self._functions)
        frame.words[abi.POOL_ADDRESS] = self._pool.address if self._pool else 0
        frame.words[abi.BINDER] = self._binder_address
        return frame

    def _bind_shapes(self, bind: services.Service, frame: Frame, inputs: tuple[Array, ...]) -> None:
        bind(frame.table, inputs)
        words = frame.words
        while (status := words[STATUS]) == abi.NEEDS_MEMORY:
            frame.grow()
            bind(frame.table, inputs)
        if status == abi.MISSED:
            raise PlanMissed
        if status == abi.REBOUND:
            frame.describe_outputs()
        words[abi.LOOP_TURNS], self._latest = limits.loop_turns, frame

    def _with_caches(
        self, inputs: Sequence[Array], offers: Sequence[Array | None] | None
    ) -> list[Array | None]:
        arrays = list(offers or [None] * len(self._executable.outputs))
        for output, number in self._replaced.items():
            arrays[output] = inputs[number]
        return arrays

    def _usable(self, frame: Frame, offers: Sequence[Array | None]) -> list[Array]:
        if self._has_late_outputs:
            offers = [
                x
                for x, output in zip(offers, self._executable.outputs, strict=True)
                if output.address is None
            ]
        results, i = [], 0
        for shape, dtype in frame.outputs:
            offer = offers[i]
            results.append(offer if offer is not None and offer.shape == shape else np.empty(shape, dtype))
            i += 1  # noqa: SIM113 - enumerate and zip cost as much as the rest
        return results

    def _attend(self, frame: Frame) -> None:
        """Deal with what has stopped the executor. A pause needs nothing: Python has now heard any signal."""
        status, first, second = frame.words[STATUS : STATUS + 3]
        if status == abi.MISSED:
            raise PlanMissed
        if status == abi.NEEDS_MEMORY:
            frame.grow()
        elif status == abi.BAD_INDEX:
            layer = self._executable.kernels[frame.words[abi.NEXT]].culprit
            raise IndexOutOfRangeError(f"{layer}: index {first} lies outside an extent of {second}")
        elif status == abi.RAISED:
            with uninterrupted():
                from armjit.backends.cpu_acc.users.function import raised_exception
            error = raised_exception(first)
            error.add_note(f"It was raised by the {self._executable.kernels[frame.words[abi.NEXT]].culprit}.")
            raise error
        elif status == abi.TOO_MANY_TURNS:
            raise LimitError(
                f"{self._executable.loops[first]}: it has not ended after {limits.loop_turns:,} turns; "
                "raise armjit.limits.loop_turns"
            )

    def _give_back(self, arena: Arena) -> None:
        """The idle arenas go too: they may be left from a rush of callers, and nobody else looks at them."""
        borrowed = []
        with contextlib.suppress(IndexError):
            while True:
                borrowed.append(self._arenas.pop())
        for each in (arena, *borrowed):
            each.clear()
        self._arenas += borrowed

    # What follows describes the latest run.

    def _words(self) -> list[int]:
        words: list[int] = (self._latest.table if self._latest else self._executable.words).tolist()
        return words

    def latest_shapes(self) -> Sequence[Dims] | None:
        frame = self._latest
        return (
            list(map(frame.shape, self._executable.inputs)) if frame and frame.words[abi.IS_BOUND] else None
        )

    @property
    def kernels(self) -> list[KernelRecord]:  # type: ignore[override]
        evaluate(self._executable.figures, words := self._words())
        return [
            kernel._replace(macs=words[kernel.macs] * times, bytes=words[kernel.bytes] * times)
            for kernel, times in zip(self._executable.kernels, self._repeats, strict=True)
        ]

    @property
    def arena_bytes(self) -> int:  # type: ignore[override]
        words = self._words()
        return sum(words[region.top] for region in self._executable.regions)

    @property
    def blocks(self) -> list[Block]:  # type: ignore[override]
        """With the regions one after the other."""
        words, start, found = self._words(), 0, list[Block]()
        for region in self._executable.regions:
            found += [x._replace(offset=start + words[x.offset], size=words[x.size]) for x in region.blocks]
            start += words[region.top]
        return found

    def time_kernels(self, inputs: Sequence[Array], runs: int) -> list[float]:
        """Each kernel's median seconds, measured within whole runs. In a loop, those of all turns."""
        timed, stamps = (
            NativeWorkload(self._executable, []),
            np.zeros((runs, len(self._functions), 2), np.int64),
        )
        timed.run(inputs)
        for row in stamps:
            assert timed._latest
            timed._latest.table[[abi.TRIALS, abi.STAMPS]] = 0, address_of(row)
            timed.run(inputs)
        self._repeats = stamps[-1, :, 1].tolist()
        return [float(seconds) for seconds in np.median(stamps[..., 0], axis=0) / 1e9]

    def code(self, kernel: int) -> dict[str, str]:
        record = self._executable.kernels[kernel]
        return {"LLVM IR": record.llvm_ir(), "Assembly": record.assembly()}

    def peak(self) -> Peak:
        with uninterrupted():
            from armjit.backends.cpu_acc.peak import measure_peak

        return measure_peak(self._executable.kernels[0].instruction_set)

    def save(self) -> tuple[Any, list[Array]] | None:
        return self._executable.save()
