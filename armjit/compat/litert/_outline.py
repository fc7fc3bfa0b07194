"""What the interpreter knows of a subgraph before it runs: its inputs, its outputs and their shapes."""

import contextlib
import json
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

from armjit.cache import entries
from armjit.errors import ArmjitError
from armjit.extents import UnknownExtentError
from armjit.extents.scope import Scope
from armjit.readers.tflite.state import Slot
from armjit.runtime.conditions import Conditions, Request
from armjit.system.limits import limits
from armjit.system.locks import LateModule
from armjit.tensors import Array, Dims

if TYPE_CHECKING:
    from armjit.graph import Network, specialize
    from armjit.graph.tracing import inputs as tracing
    from armjit.readers.tflite.stateless import Stateless
else:  # an outline from the cache needs neither
    specialize, tracing = LateModule("armjit.graph.specialize"), LateModule("armjit.graph.tracing.inputs")


class Outline:
    """With a `cache_key`, it is kept in the cache folder, so that a warm start converts no operator.

    As a model's plans do, it traces the network once for all shapes that pass the same guards.
    """

    def __init__(self, convert: Callable[[], "Stateless"], cache_key: str | None = None) -> None:
        self._convert, self._cache_key = convert, cache_key
        self.inputs: dict[str, Slot]
        self.outputs: dict[str, Slot]
        self.initial: dict[Slot, Array] = {}
        self._traces: list[tuple[Conditions, list[str]]] = []
        if entry := cache_key and entries.load("models", cache_key):
            self.inputs, self.outputs, traces = json.loads(bytes(entry))
            self._traces = [(Conditions(*fields), names) for fields, names in traces]
        else:
            self.network, self.inputs, self.outputs, self.initial = convert()

    @cached_property
    def network(self) -> "Network":
        return self._convert().network

    def output_shapes(self, shapes: dict[str, Dims]) -> dict[str, Dims]:
        """By name: those that do not depend on the data. LiteRT tells them before anything has run."""
        given = shapes
        if not self.inputs.keys() <= shapes.keys():  # the others are resource variables
            given = _static_inputs(self.network) | shapes
        if self.inputs.keys() <= given.keys():
            request = Request(tuple([given[name] for name in self.inputs]))
            known = next((trace for trace in self._traces if trace[0].objection(request) is None), None)
            # If tracing fails, the static attempt below explains the mistake.
            with contextlib.suppress(ArmjitError, UnknownExtentError):
                conditions, names = known or self._trace(given)
                return dict(zip(names, conditions.result_shapes(request), strict=True))
        return _static_outputs(specialize.specialize(self.network, shapes))

    def _trace(self, shapes: dict[str, Dims]) -> tuple[Conditions, list[str]]:
        scope = Scope()
        traced = tracing.trace_network(self.network, scope, shapes, {}, optimistic=False)
        inputs = {layer.name: layer.outputs[0].info.dims for layer in traced.input_layers}
        outputs = _static_outputs(traced)
        in_order = [inputs[name] for name in self.inputs]
        trace = Conditions.of_scope(scope, in_order, False, list(outputs.values())), list(outputs)
        self._traces = [trace, *self._traces][: limits.plans]
        has_state = self.initial or not all(isinstance(slot, int) for slot in self.outputs.values())
        if self._cache_key and not has_state:
            record = json.dumps([self.inputs, self.outputs, self._traces])
            entries.store("models", self._cache_key, [record.encode()])
        return trace


def _static_inputs(network: "Network") -> dict[str, Dims]:
    infos = {layer.name: layer.outputs[0].info for layer in network.input_layers}
    return {name: info.dims for name, info in infos.items() if info.is_static}


def _static_outputs(network: "Network") -> dict[str, Dims]:
    infos = {layer.name: layer.inputs[0].info for layer in network.output_layers}
    return {name: info.dims for name, info in infos.items() if info.is_static}
