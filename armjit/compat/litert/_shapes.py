"""The outputs' shapes after a resize, which LiteRT tells before anything has run."""

import contextlib

from armjit.errors import ArmjitError
from armjit.extents import UnknownExtentError
from armjit.extents.scope import Scope
from armjit.graph import Network
from armjit.graph.specialize import specialize
from armjit.graph.tracing.inputs import trace_network
from armjit.runtime.conditions import Conditions, Request
from armjit.system.limits import limits
from armjit.tensors import Dims


class OutputShapes:
    """It traces the network once for all shapes that pass the same guards, as a model's plans do."""

    def __init__(self, network: Network) -> None:
        self._network, self._traces = network, list[tuple[Conditions, list[str]]]()

    def infer(self, shapes: dict[str, Dims]) -> dict[str, Dims]:
        """By name: those that do not depend on the data."""
        infos = {layer.name: layer.outputs[0].info for layer in self._network.input_layers}
        given = {name: info.dims for name, info in infos.items() if info.is_static} | shapes
        if infos.keys() <= given.keys():
            request = Request(tuple([given[name] for name in infos]))
            known = next((trace for trace in self._traces if trace[0].objection(request) is None), None)
            with contextlib.suppress(
                ArmjitError, UnknownExtentError
            ):  # the static attempt explains a mistake
                conditions, names = known or self._trace(given)
                return dict(zip(names, conditions.result_shapes(request), strict=True))
        return _known_outputs(specialize(self._network, shapes))

    def _trace(self, shapes: dict[str, Dims]) -> tuple[Conditions, list[str]]:
        scope = Scope()
        traced = trace_network(self._network, scope, shapes, {}, optimistic=False)
        inputs, outputs = (
            [layer.outputs[0].info.dims for layer in traced.input_layers],
            _known_outputs(traced),
        )
        trace = Conditions.of_scope(scope, inputs, False, list(outputs.values())), list(outputs)
        self._traces = [trace, *self._traces][: limits.plans]
        return trace


def _known_outputs(network: Network) -> dict[str, Dims]:
    return {
        layer.name: layer.inputs[0].info.dims
        for layer in network.output_layers
        if layer.inputs[0].info.is_static
    }
