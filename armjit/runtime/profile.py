"""Where a run's time goes."""

import json
import os
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from armjit.backends.handles import Handle
from armjit.backends.interface import BackendOptions, KernelInfo, Workload
from armjit.display import Displayed
from armjit.runtime.plan import Plan, Task
from armjit.runtime.planner import ControlWorkload
from armjit.system.files import replacing
from armjit.tensors import Array


class Row(NamedTuple):
    """A kernel of CpuAcc, or a layer or a whole workload of another backend."""

    name: str
    layers: tuple[str, ...]
    backend: str
    seconds: float
    macs: int = 0
    bytes: int = 0
    share_of_peak: float | None = None
    """If the backend tells them: the larger of its shares of the measured peaks of arithmetic and of memory.
    """

    @property
    def gmacs(self) -> float:
        """Billions of multiply-adds a second."""
        return self.macs / self.seconds / 1e9 if self.seconds else 0.0


@dataclass(frozen=True, repr=False)
class Profile(Displayed):
    """The rows are in the order in which they run."""

    rows: Sequence[Row]
    runs: int
    threads: int = 1
    instruction_set: str | None = None

    @property
    def seconds(self) -> float:
        return sum(row.seconds for row in self.rows)

    def __repr__(self) -> str:
        return repr(Displayed._view(self))

    def chrome_trace(self) -> dict[str, Any]:
        """One typical run, in the JSON format that Perfetto and chrome://tracing open."""
        events, start = [], 0.0
        for row in self.rows:
            details = {"layers": list(row.layers), "macs": row.macs, "bytes": row.bytes}
            timing = {"ph": "X", "ts": start, "dur": row.seconds * 1e6, "pid": 0, "tid": 0}
            events.append({"name": row.name, "cat": row.backend, **timing, "args": details})
            start += row.seconds * 1e6
        return {"traceEvents": events}

    def save_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        with replacing(path) as file:
            file.write(json.dumps(self.chrome_trace()).encode())


def measure(plan: Plan, inputs: Sequence[Array], runs: int, options: BackendOptions) -> Profile:
    rows: list[Row] = []
    tasks = [_Stopwatch(task, runs, options, rows).task() for task in plan.wiring.tasks]
    Plan(plan.wiring._replace(tasks=tasks), plan.conditions, ()).run(inputs)
    return Profile(rows, runs, options.threads, options.instruction_set)


class _Stopwatch(Workload):
    """Stands in for a task's workload, to time it on the inputs that really reach it."""

    def __init__(self, task: Task, runs: int, options: BackendOptions, rows: list[Row]) -> None:
        self._task, self._runs, self._options, self._rows = task, runs, options, rows

    def task(self) -> Task:
        return self._task._replace(workload=self)

    def run(self, inputs: Sequence[Handle], outputs: Sequence[Handle] | None = None) -> list[Handle]:
        workload = self._task.workload
        results = workload.run(inputs, outputs)
        if (seconds := workload.time_kernels(inputs, self._runs)) is not None:
            self._rows += map(self._kernel_row, workload.kernels, seconds)
            return results
        layer = workload.layer if isinstance(workload, ControlWorkload) else None
        if isinstance(workload, ControlWorkload) and workload.layer.type == "PreCompiled":
            (nested,) = workload.networks.values()
            assert nested.selector.latest
            self._rows += measure(nested.selector.latest, inputs, self._runs, self._options).rows
            return results
        times = []
        for _ in range(self._runs):
            start = time.perf_counter()
            workload.run(inputs, outputs)
            times.append(time.perf_counter() - start)
        name, layers = (layer.type, (layer.name,)) if layer else (type(workload).__name__, ())
        self._rows.append(Row(name, layers, self._task.backend, statistics.median(times)))
        return results

    def _kernel_row(self, kernel: KernelInfo, seconds: float) -> Row:
        share = None
        if seconds and (peak := self._task.workload.peak()):
            macs = peak.int8_macs if kernel.integer else peak.float32_macs
            share = max(kernel.macs / macs, kernel.bytes / peak.bytes) / self._options.threads / seconds
        return Row(
            kernel.name, tuple(kernel.layers), self._task.backend, seconds, kernel.macs, kernel.bytes, share
        )
