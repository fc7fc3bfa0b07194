"""An ordered list of passes."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from typing import TypeAlias

from armjit.backends.interface import Backend
from armjit.errors import InvalidArgumentError, UnknownNameError
from armjit.graph import Network
from armjit.optimizer.passes.driver import Context, GraphPass, Rewrite, apply
from armjit.optimizer.passes.trace import Trace

STAGES = ("ir", "backend")
"""Before backends are assigned, and after."""

Pass: TypeAlias = Rewrite | GraphPass


class PassManager:
    """Runs passes in order. It keeps nothing from a run, so threads and shapes can share one."""

    def __init__(self) -> None:
        self._rounds: list[GraphPass | list[Rewrite]] = []
        self._known: dict[str, Pass] = {}
        self._disabled: set[str] = set()

    @property
    def passes(self) -> list[Pass]:
        """Each pass once, enabled or not, in the order of its first turn."""
        return list(self._known.values())

    @property
    def names(self) -> list[str]:
        return list(self._known)

    def append(self, step: Pass | Sequence[Rewrite], enabled: bool = True) -> None:
        """Add a pass, or a round of rewrites that feed each other until none applies."""
        passes: Sequence[Pass] = [step] if isinstance(step, Rewrite | GraphPass) else step
        for each in passes:
            _require_stage(each.stage)
            if self._known.setdefault(each.name, each) != each:
                raise InvalidArgumentError(f"another pass is named {each.name!r} already")
        if enabled:
            rewrites = [each for each in passes if isinstance(each, Rewrite)]
            self._rounds.append(step if isinstance(step, GraphPass) else rewrites)

    @property
    def groups(self) -> dict[str, list[str]]:
        """The passes' names by their group, which is named after the module that defines them."""
        found: dict[str, list[str]] = {}
        for name, each in self._known.items():
            package, _, module = str(each.function.__module__).rpartition(".")
            found.setdefault(module if package.startswith(__package__) else "user", []).append(name)
        return found

    def disable(self, names: Iterable[str]) -> None:
        """Turn off the passes, and the groups, of these names."""
        for name in [names] if isinstance(names, str) else names:
            if name not in self._known and name not in self.groups:
                nearest = get_close_matches(name, self._known, cutoff=0)
                raise UnknownNameError(
                    f"no pass is named {name!r}; the nearest are {nearest}, the groups {list(self.groups)}"
                )
            self._disabled.update([name], self.groups.get(name, ()))

    def run(
        self, stage: str, network: Network, backends: Sequence[Backend] = (), trace: Trace | None = None
    ) -> None:
        """Edit `network` in place with the passes of one of `STAGES`. `backends` go by preference."""
        _require_stage(stage)
        context = Context(backends, trace or Trace())
        context.trace.begin(network)
        network.disabled_passes = frozenset(self._disabled)
        for step in self._rounds:
            if isinstance(step, GraphPass):
                if self._is_due(step, stage):
                    step.function(network, context)
            elif rewrites := [each for each in step if self._is_due(each, stage)]:
                apply(rewrites, network, context)

    def _is_due(self, step: Pass, stage: str) -> bool:
        return step.stage == stage and step.name not in self._disabled


def _require_stage(stage: str) -> None:
    if stage not in STAGES:
        raise InvalidArgumentError(f"the stage is {stage!r}; choose from {', '.join(STAGES)}")
