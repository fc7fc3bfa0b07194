"""The record of what the passes did."""

from typing import NamedTuple

from armjit.graph import Layer, Network


class Step(NamedTuple):
    """A pass that changed a layer, or nearly did."""

    rewrite: str
    layer: str
    reason: str | None = None
    """Why it declined; None if it fired."""
    graph: Network | None = None
    """The network just after it fired, if the trace takes snapshots."""

    def __str__(self) -> str:
        if self.reason is None:
            return f"{self.rewrite} rewrote {self.layer}"
        return f"{self.rewrite} declined {self.layer}: {self.reason}"


class Trace:
    """The steps of one or more runs. With `snapshots`, each change costs a copy of the graph."""

    def __init__(self, snapshots: bool = False) -> None:
        self.snapshots = snapshots
        self.steps: list[Step] = []
        self.start: Network | None = None
        """The network before the first step, if the trace takes snapshots."""
        self._declined: set[Step] = set()

    def __str__(self) -> str:
        return "\n".join(map(str, self.steps))

    @property
    def fired(self) -> list[Step]:
        return [step for step in self.steps if step.reason is None]

    @property
    def declined(self) -> list[Step]:
        return [step for step in self.steps if step.reason is not None]

    def begin(self, network: Network) -> None:
        if self.snapshots and self.start is None:
            self.start = network.copy()

    def fire(self, name: str, layer: Layer, network: Network) -> None:
        self.steps.append(Step(name, str(layer), None, network.copy() if self.snapshots else None))

    def decline(self, name: str, layer: Layer, reason: str) -> None:
        # A layer is looked at again whenever a neighbour changes.
        if (step := Step(name, str(layer), reason)) not in self._declined:
            self._declined.add(step)
            self.steps.append(step)
