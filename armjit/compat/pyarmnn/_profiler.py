"""The profiler's reports, in Arm NN's structure."""

import itertools
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from armjit.compat.pyarmnn._errors import ArmnnError
from armjit.runtime.profile import Profile
from armjit.system.locks import uninterrupted


@dataclass
class _Event:
    """It has a start and a duration, in microseconds, for each inference."""

    name: str
    backend: str = "Unknown"
    layers: tuple[str, ...] = ()
    starts: list[float] = field(default_factory=list)
    durations: list[float] = field(default_factory=list)
    children: list["_Event"] = field(default_factory=list)

    def record(self, start: float, stop: float) -> None:
        self.starts.append(round(start * 1e6, 3))
        self.durations.append(round((stop - start) * 1e6, 3))

    def numbered(self, numbers: Iterator[int]) -> dict[str, Any]:
        number, stops = next(numbers), [a + b for a, b in zip(self.starts, self.durations, strict=True)]
        entry: dict[str, Any] = {"type": "Event"} | ({"layers": self.layers} if self.layers else {})
        for what, raw in (("", self.durations), (" (Start)", self.starts), (" (Stop)", stops)):
            entry[f"Wall clock time{what}_#{number}"] = {"type": "Measurement", "raw": raw, "unit": "us"}
        for child in self.children:
            entry |= child.numbered(numbers)
        return {f"{self.name}_#{number}": entry}


class IProfiler:
    def __init__(self) -> None:
        self._enabled = False
        self._steps = [_Event(name) for name in ("PrepareInputs", "PrepareOutputs", "Execute")]
        self._whole = _Event("inference_measurements", children=self._steps)

    def EnableProfiling(self, enableProfiling: bool) -> None:
        self._enabled = enableProfiling

    def IsProfilingEnabled(self) -> bool:
        return self._enabled

    def _record(self, times: list[float], profile: Profile) -> None:
        """`times` has the start of each step, then the end. `profile` comes from a run of its own."""
        self._whole.record(times[0], times[-1])
        for step, span in zip(self._steps, itertools.pairwise(times), strict=True):
            step.record(*span)
        workloads, start = self._steps[-1].children, times[-2]
        for i, row in enumerate(profile.rows):
            if i == len(workloads):
                name = f"{row.backend.removeprefix('Cpu')}{row.name}Workload_Execute"
                workloads.append(_Event(name, row.backend, row.layers))
            workloads[i].record(start, start + row.seconds)
            start += row.seconds

    def as_json(self) -> str:
        measurements = self._whole.numbered(itertools.count(1)) if self._whole.starts else {}
        return json.dumps({"ArmNN": measurements}, indent="\t") + "\n"

    def event_log(self) -> str:
        with uninterrupted():
            from tabulate import tabulate

        rows = []
        for event in (self._whole, *self._steps, *self._steps[-1].children):
            if ms := [duration / 1000 for duration in event.durations]:
                name = "EnqueueWorkload" if event is self._whole else event.name
                figures = sum(ms) / len(ms), min(ms), max(ms), sum(ms), len(ms)
                rows.append([name, *figures, event.backend, ", ".join(event.layers)])
        headers = ["Name", "Avg (ms)", "Min (ms)", "Max (ms)", "Total (ms)", "Count", "Device", "Layers"]
        return tabulate(rows, headers, floatfmt=".6f") + "\n"


class ProfilerData(NamedTuple):
    inference_data: dict[str, Any]
    per_workload_execution_data: dict[str, dict[str, Any]]


def get_profiling_data(profiler: IProfiler) -> ProfilerData:
    """The times of each inference, and of each workload under its name in `as_json`."""
    execute = profiler._steps[-1]
    if not execute.durations:
        raise ArmnnError("nothing has been profiled; call EnableProfiling(True), then EnqueueWorkload")

    def times(event: _Event) -> dict[str, Any]:
        return {"time_unit": "us", "execution_time": list(event.durations)}

    workloads = enumerate(execute.children, start=len(profiler._steps) + 2)
    return ProfilerData(
        times(execute), {f"{e.name}_#{n}": times(e) | {"backend": e.backend} for n, e in workloads}
    )
