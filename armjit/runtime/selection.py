"""Find the plan for a call's shapes, and for the values that shapes or branches depend on."""

import os
import sys
import warnings
from collections.abc import Callable, Sequence
from itertools import count
from typing import NamedTuple

from armjit.backends.registry import BackendSet
from armjit.errors import FallbackWarning
from armjit.optimizer.options import SMALL_ELEMENTS
from armjit.runtime.plan import Plan, Run
from armjit.system.limits import limits
from armjit.tensors import Array, Dims

_PATIENCE = 8  # plans for new values of known shapes, after which the values count as data
_KEPT_ARENA_BYTES = 1 << 30


class Request(NamedTuple):
    """Each input's shape, and the bytes of those whose values matter."""

    shapes: tuple[Dims, ...]
    values: tuple[tuple[int, bytes], ...] = ()


class PlanSelector:
    """Keeps the plans that were used last.

    `shape_inputs` has, for each run-time parameter and condition, the inputs whose values settle it.
    """

    def __init__(
        self, shape_inputs: Sequence[Sequence[int]], make: Callable[[Request], Plan], backends: BackendSet
    ) -> None:
        self.shape_inputs, self._make, self._backends = shape_inputs, make, backends
        self.latest: Plan | None = None
        self.latest_request: Request | None = None
        self._plans: dict[Request, Plan] = {}
        self._last_uses: dict[Plan, int] = {}
        self._clock = count()
        self._new_values = 0
        self._has_warned = False

    def request(self, inputs: Sequence[Array]) -> Request:
        shapes = tuple([array.shape for array in inputs])
        if not self.shape_inputs:
            return Request(shapes)
        small = [group for group in self.shape_inputs if all(inputs[i].size <= SMALL_ELEMENTS for i in group)]
        return Request(shapes, tuple([(i, inputs[i].tobytes()) for i in sorted(set().union(*small))]))

    def select(self, request: Request) -> Plan:
        if (plan := self._plans.get(request)) is None:
            with self._backends.lock:
                plan = self._plans.get(request) or self._add(request)
        self._last_uses[plan], self.latest, self.latest_request = next(self._clock), plan, request
        return plan

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        return self.select(self.request(inputs)).fastest_run(inputs)

    def shortcut(self, request: Request) -> Run:
        """What runs further inputs of these shapes. Their deciding values are likely the same too."""
        plan = self.select(request)
        run, values = plan.fastest_run, request.values

        def run_by_values(inputs: Sequence[Array]) -> list[Array]:
            for i, data in values:
                if inputs[i].tobytes() != data:
                    return self.run(inputs)
            self.latest, self.latest_request = plan, request
            return run(inputs)

        return run_by_values if values else run

    def _add(self, request: Request) -> Plan:
        plan = self._make(request)
        if plan.warning and not self._has_warned:
            warnings.warn(plan.warning, FallbackWarning, stacklevel=_caller_level())
            self._has_warned = True
        if any(known.shapes == request.shapes for known in self._plans):
            # A counter or a position would cost a plan for each call. CpuRef takes it as it comes.
            self._new_values += 1
            if self._new_values >= _PATIENCE and "CpuRef" in self._backends.requested:
                self.shape_inputs = ()
        kept, room = {request: plan}, _KEPT_ARENA_BYTES
        for known, other in sorted(self._plans.items(), key=lambda item: -self._last_uses.get(item[1], 0)):
            room -= other.arena_bytes
            if len(kept) < limits.plans and room >= 0:
                kept[known] = other
        # Both are replaced whole, since other threads read them without the lock.
        self._last_uses = {other: self._last_uses.get(other, 0) for other in kept.values()}
        self._plans = kept
        return plan


def _caller_level() -> int:
    """The `stacklevel` of the first frame outside this folder."""
    frame, level = sys._getframe(1), 1
    while frame.f_back and os.path.dirname(frame.f_code.co_filename) == os.path.dirname(__file__):
        frame, level = frame.f_back, level + 1
    return level
