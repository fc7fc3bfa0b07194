"""Find the plan for a call's shapes, and for the values that shapes or branches depend on."""

import logging
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from itertools import count
from typing import TypeVar

from armjit.backends.interface import PlanMissed
from armjit.backends.registry import BackendSet
from armjit.errors import FallbackWarning, LimitError
from armjit.optimizer.options import SMALL_ELEMENTS
from armjit.runtime.conditions import Request
from armjit.runtime.plan import Plan, Run
from armjit.system.limits import limits
from armjit.tensors import Array

_PATIENCE = 8  # plans for new values of known shapes, after which the values count as data
_REMEMBERED_REQUESTS = 64

T = TypeVar("T")
log = logging.getLogger("armjit")


class PlanSelector:
    """Keeps the plans that were used last.

    `shape_inputs` has, for each run-time parameter and condition, the inputs whose values settle it.
    """

    def __init__(
        self, shape_inputs: Sequence[Sequence[int]], make: Callable[[Request], Plan], backends: BackendSet
    ) -> None:
        self.shape_inputs, self._make, self._backends = shape_inputs, make, backends
        self.latest: Plan | None = None
        self._latest_request: Request | None = None
        self._last_uses: dict[Plan, int] = {}
        """It has every plan.

        It is replaced whole when they change, since threads read it without the lock.
        """
        self._answers: dict[Request, Plan] = {}
        self._planned_shapes: set[object] = set()
        self._clock = count()
        self._new_values = 0
        self._has_warned = False

    @property
    def latest_request(self) -> Request | None:
        """A plan that checks its shapes itself has run without a request, and is asked for them."""
        request, shapes = self._latest_request, self.latest and self.latest.latest_shapes()
        return (
            request._replace(shapes=tuple(shapes[: len(request.shapes)])) if request and shapes else request
        )

    def request(self, inputs: Sequence[Array]) -> Request:
        shapes = tuple([array.shape for array in inputs])
        if not self.shape_inputs:
            return Request(shapes)
        small = [group for group in self.shape_inputs if all(inputs[i].size <= SMALL_ELEMENTS for i in group)]
        return Request(shapes, tuple([(i, inputs[i].tobytes()) for i in sorted(set().union(*small))]))

    def select(self, request: Request) -> Plan:
        if (plan := self._answers.get(request) or self._find(request)) is None:
            with self._backends.lock:
                plan = self._find(request) or self._add(request)
        self.latest, self._latest_request = plan, request
        if plan in (last_uses := self._last_uses):
            last_uses[plan] = next(self._clock)
        return plan

    def attempt(self, inputs: Sequence[Array], action: Callable[[Plan, Request], T]) -> T:
        """`action` with the plan for these inputs and, if that misses on the data, with the cautious one."""
        request = self.request(inputs)
        for each in (request, request._replace(cautious=True)):
            try:
                return action(self.select(each), each)
            except PlanMissed:
                log.debug("the plan has missed: something that it assumed of the data does not hold")
        raise LimitError(f"inputs of shapes {request.shapes} lead to an extent that overflows")

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        return self.attempt(inputs, lambda plan, _: plan.fastest_run(inputs))

    def _find(self, request: Request) -> Plan | None:
        for plan in list(self._last_uses):
            if plan.conditions.objection(request) is None:
                if len(self._answers) >= _REMEMBERED_REQUESTS:
                    self._answers = {}
                self._answers[request] = plan
                return plan
        return None

    def _add(self, request: Request) -> Plan:
        for known in self._last_uses if log.isEnabledFor(logging.DEBUG) else ():
            log.debug(
                "a plan does not serve shapes %s: %s", request.shapes, known.conditions.objection(request)
            )
        plan = self._make(request)
        if plan.warning and not self._has_warned:
            warnings.warn(plan.warning, FallbackWarning, stacklevel=_caller_level())
            self._has_warned = True
        if request.values and request.shapes in self._planned_shapes:
            # A counter or a position would cost a plan for each call. It is then read like any other data.
            self._new_values += 1
            if self._new_values >= _PATIENCE and "CpuRef" in self._backends.requested:
                self.shape_inputs = ()
        if request.values and self.shape_inputs:
            self._planned_shapes.add(request.shapes)
        recent = sorted(self._last_uses.items(), key=lambda item: -item[1])[: max(limits.plans - 1, 0)]
        self._last_uses, self._answers = {plan: 0, **dict(recent)}, {request: plan}
        return plan


def shortcut(plan: Plan, request: Request) -> Run:
    """What runs further inputs like those of `request`.

    It raises PlanMissed if their values need another plan.
    """
    run, values = plan.fastest_run, request.values

    def run_by_values(inputs: Sequence[Array]) -> list[Array]:
        for i, data in values:
            if inputs[i].tobytes() != data:
                raise PlanMissed
        return run(inputs)

    return run_by_values if values and not plan.checks_shapes else run


def _caller_level() -> int:
    """The `stacklevel` of the first frame outside this folder."""
    frame, level = sys._getframe(1), 1
    while frame.f_back and os.path.dirname(frame.f_code.co_filename) == os.path.dirname(__file__):
        frame, level = frame.f_back, level + 1
    return level
