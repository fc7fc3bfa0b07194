"""Give each layer the first backend that accepts it."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from armjit.backends.interface import Backend
from armjit.backends.registry import BackendSet, listed
from armjit.errors import OptimizationError
from armjit.graph import Layer, Network, Tensor
from armjit.graph.control import If, While
from armjit.layers.boundary import Constant, Sink, Source
from armjit.layers.searching import NonMaxSuppression, NonZero
from armjit.layers.symbolic import Traced
from armjit.optimizer.dependence import Dependence
from armjit.optimizer.widening import Widener

_ON_CPU_REF_AS_LAST_RESORT = ("MemCopy", "Permute")
_ERRORS_SHOWN = 10
_TRACED_LATER = (If, While, NonZero, NonMaxSuppression)
"""Tracing turns these into layers for a backend that takes extents."""


class _Choice(NamedTuple):
    backend: Backend | None
    refusals: list[tuple[Backend, str]]
    widened: bool = False


class Assignment:
    """The state of one graph's assignment.

    While it is `provisional`, unknown shapes and run-time parameters are expected to be known in time.
    """

    def __init__(self, graph: Network, backends: BackendSet, widener: Widener, provisional: bool) -> None:
        self.graph, self.backends = graph, backends
        self.messages: list[str] = []
        self.reasons: defaultdict[int, list[str]] = defaultdict(list)
        """By GUID: why a layer is not on a backend that comes earlier."""
        self._widener, self._provisional = widener, provisional
        self._folding = Dependence(graph).folding_layers() if provisional else set()
        self._preferred = list(backends.preferred)
        self._excluded: defaultdict[Layer, set[str]] = defaultdict(set)

    def assign(self, layers: Sequence[Layer]) -> None:
        while (choices := self._choose_all(layers)) is None:
            pass
        conversions, failures = [], []
        for layer, choice in choices.items():
            self._report(layer, choice)
            if choice.backend is None:
                failures.append(layer)
                continue
            layer.backend = choice.backend.id
            if choice.widened:
                conversions += self._widener.widen(self.graph, layer)
        if failures:
            raise self._failure(failures)
        if conversions:
            self.assign(conversions)

    def reassign(self, layers: Sequence[Layer], failed: Backend) -> None:
        """Place the layers of a subgraph that `failed` took, and then could not optimize."""
        self.messages += [
            f"WARNING: Sub-graph failed to optimize on {failed.id} backend.",
            f"WARNING: Re-assigning backends to {len(layers)} layers inside sub-graph",
        ]
        for layer in layers:
            self._excluded[layer].add(failed.id)
            self.reasons[layer.guid].append(f"{failed.id}: its subgraph failed to optimize")
        self.assign(layers)

    def place_constants(self) -> None:
        """Every subgraph gets its own Constant layers, so one simply follows its first reader."""
        for layer in self.graph.layers:
            if isinstance(layer.operation, Constant) and (readers := layer.outputs[0].consumers):
                layer.backend = readers[0].backend

    def _choose_all(self, layers: Sequence[Layer]) -> dict[Layer, _Choice] | None:
        """None if a backend has dropped out, so that the choices have to be made again."""
        choices = {}
        for layer in layers:
            choices[layer] = self._choose(layer)
            for backend, reason in choices[layer].refusals:
                if backend.all_or_nothing and backend in self._preferred:
                    self._preferred.remove(backend)
                    self.messages.append(f"WARNING: {backend.id} takes all or nothing. {layer}: {reason}")
                    for other in layers:
                        self._excluded[other].add(backend.id)
                        self.reasons[other.guid].append(f"{backend.id}: it refuses the {layer}")
                    return None
        return choices

    def _choose(self, layer: Layer) -> _Choice:
        candidates = [self.backends.find(layer.hint)] if layer.hint else []
        candidates += self._preferred
        refusals: list[tuple[Backend, str]] = []
        for backend in dict.fromkeys(candidates):
            if backend is None or backend.id in self._excluded.get(layer, ()):
                continue
            if (reason := self._refusal(backend, layer)) is None:
                return _Choice(backend, refusals)
            if (wide := self._widener.preview(layer)) and self._refusal(backend, wide) is None:
                return _Choice(backend, refusals, widened=True)
            refusals.append((backend, reason))
        last_resort = layer.type in _ON_CPU_REF_AS_LAST_RESORT
        return _Choice(self.backends.find("CpuRef") if last_resort else None, refusals)

    def _refusal(self, backend: Backend, layer: Layer) -> str | None:
        operation = layer.operation
        if isinstance(operation, Source | Sink) or layer in self._folding:
            return None  # no workload will have it
        if isinstance(operation, Traced) and not backend.takes_extents:
            return "it takes no symbolic extents"
        if self._provisional and backend.takes_extents and type(operation) in _TRACED_LATER:
            return None
        if backend.id != "CpuRef" and not self._provisional:
            if not all(tensor.info.is_static for tensor in (*layer.inputs, *layer.outputs)):
                return "its shapes depend on the data"
        else:
            layer = layer.unbound()
        return backend.refusal(layer)

    def _report(self, layer: Layer, choice: _Choice) -> None:
        for backend, reason in choice.refusals:
            self.reasons[layer.guid].append(f"{backend.id}: {reason}")
            self.messages.append(
                f"WARNING: Layer of type {layer.type} is not supported on requested backend {backend.id} "
                f"for input data type {_type_of(layer.inputs or layer.outputs)} "
                f"and output data type {_type_of(layer.outputs)} "
                f"(reason: {reason}), falling back to the next backend."
            )
        if choice.backend is None:
            self.messages.append(
                f"ERROR: Layer of type {layer.type} is not supported on any preferred backend "
                + listed([backend.id for backend in self._preferred])
            )

    def _failure(self, layers: Sequence[Layer]) -> OptimizationError:
        lines = [f"{layer} ({'; '.join(self.reasons[layer.guid])})" for layer in layers[:_ERRORS_SHOWN]]
        if len(layers) > _ERRORS_SHOWN:
            lines.append(f"and {len(layers) - _ERRORS_SHOWN} more, which .messages lists")
        advice = "" if "CpuRef" in self.backends.requested else "; add 'CpuRef' to the backends"
        summary = f"Failed to assign a backend to each layer{advice}:\n  " + "\n  ".join(lines)
        return OptimizationError(summary, self.messages)


def _type_of(tensors: Sequence[Tensor]) -> str:
    return str(tensors[0].info.data_type)
