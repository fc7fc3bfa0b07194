"""A session's profile, in the form that ONNX Runtime writes and chrome://tracing opens."""

import json
import os
import threading
import time
from datetime import datetime
from typing import TYPE_CHECKING, Any

from armjit.compat.onnxruntime._process import CPU_PROVIDER
from armjit.system.files import replacing

if TYPE_CHECKING:
    from armjit.runtime.profile import Profile

_MOST_EVENTS = 1_000_000


class Profiler:
    def __init__(self, prefix: str) -> None:
        self.start_ns, self._origin = time.time_ns(), time.perf_counter()
        self._path = f"{prefix}_{datetime.now():%Y-%m-%d_%H-%M-%S_%f}.json"
        self._target, self._events = os.path.abspath(self._path), list[dict[str, Any]]()

    def record(self, name: str, start: float) -> None:
        """Something that the session began at this time of `perf_counter`, and has now done."""
        self._add("Session", name, start, time.perf_counter() - start, {})

    def record_kernels(self, profile: "Profile", start: float) -> None:
        """A kernel stands for a node. They are timed in a second run, and shown as if in the first."""
        for row in profile.rows:
            details = {"op_name": row.name, "provider": CPU_PROVIDER, "layers": list(row.layers)}
            name = row.layers[0] if row.layers else row.name
            self._add("Node", f"{name}_kernel_time", start, row.seconds, details)
            start += row.seconds

    def save(self) -> str:
        with replacing(self._target) as file:
            file.write(json.dumps(self._events).encode())
        return self._path

    def _add(self, category: str, name: str, start: float, seconds: float, details: dict[str, Any]) -> None:
        if len(self._events) < _MOST_EVENTS:
            place = {"cat": category, "pid": os.getpid(), "tid": threading.get_native_id(), "ph": "X"}
            timing = {"ts": round((start - self._origin) * 1e6), "dur": round(seconds * 1e6)}
            self._events.append({**place, **timing, "name": name, "args": details})
