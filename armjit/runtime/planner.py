"""Make the plans of a network, and of the networks nested in it."""

import dataclasses
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from armjit.backends.interface import Placement, Workload
from armjit.backends.registry import BackendSet
from armjit.backends.subgraph import extract
from armjit.errors import ArmjitError, LayerValidationError
from armjit.extents import UnknownExtentError
from armjit.extents.scope import Scope
from armjit.graph import Layer, Network, Tensor, storage
from armjit.graph.control import Control, If, PreCompiled, While
from armjit.graph.tracing.erasing import erase_extents
from armjit.optimizer.dependence import Dependence
from armjit.optimizer.feedback import ROOM_FOR, without_measures
from armjit.optimizer.optimize import OptimizedNetwork, Optimizer
from armjit.optimizer.options import Options
from armjit.runtime.conditions import Conditions, Request
from armjit.runtime.loading import Loader, is_nested
from armjit.runtime.placement import computing_layers, fallback_warning, placement_of
from armjit.runtime.plan import Plan
from armjit.runtime.plan_store import NESTED, PlanStore
from armjit.runtime.selection import PlanSelector, log
from armjit.tensors import Array, Dims


class Planner:
    def __init__(
        self,
        network: Network,
        options: Options,
        backends: BackendSet,
        store: PlanStore | None = None,
        depth: int = 0,
    ) -> None:
        """The plans of nested networks go into `store`."""
        self._backends, self._depth, self._state = backends, depth, options.state
        self.optimizer = Optimizer(network, options, backends, depth)
        controls = ControlLoader(options, backends, store, depth + 1)
        self._load_control, self.restore_control = controls.load, controls.restore

    def selector(self) -> PlanSelector:
        return PlanSelector(self.optimizer.shape_inputs, self.plan, self._backends)

    def _by_name(self, request: Request) -> tuple[dict[str, Dims], dict[str, Array]]:
        inputs = self.optimizer.prepared.input_layers
        shapes = {layer.name: shape for layer, shape in zip(inputs, request.shapes, strict=False)}
        values = {
            inputs[i].name: np.frombuffer(data, inputs[i].outputs[0].info.dtype).reshape(request.shapes[i])
            for i, data in request.values
        }
        return shapes, values

    def optimize(self, request: Request) -> OptimizedNetwork:
        """The static network for exactly this call."""
        shapes, values = self._by_name(request)
        try:
            return self.optimizer.specialized(shapes, values)
        except LayerValidationError as error:
            if self._depth:
                raise
            shapes = without_measures(self.optimizer.prepared, self._state, shapes)
            named = _named_extents(self.optimizer.prepared, shapes)
            raise LayerValidationError(
                f"the model cannot take inputs of shapes {_listed(shapes)}{named}: {error}"
            ) from None

    def plan(self, request: Request) -> Plan:
        """The most general plan that can be made.

        If the call has a mistake, the static attempt explains it.
        """
        log.debug("planning for shapes %s", request.shapes)
        scope = Scope()
        for optimistic in (True, False)[request.cautious :] if self.optimizer.can_trace else ():
            try:
                return self._symbolic_plan(request, scope, optimistic)
            except (ArmjitError, UnknownExtentError) as error:
                outcome = (
                    "extents from the data stay unknown"
                    if optimistic
                    else "the plan serves only these shapes"
                )
                log.debug("%s, since %s", outcome, error)
                scope.forget_data()
        return self._load(self.optimize(request), lambda: Conditions.exactly(request))

    def _symbolic_plan(self, request: Request, scope: Scope, optimistic: bool) -> Plan:
        """It starts again whenever a later stage finds two extents to be equal, so that all stages agree."""

        def conditions() -> Conditions:
            shapes = [layer.outputs[0].info.dims for layer in optimized.graph.input_layers]
            return Conditions.of_scope(scope, shapes, request.cautious)

        while True:
            try:
                optimized = self.optimizer.traced(scope, *self._by_name(request), optimistic)
                plan = self._load(optimized, conditions) if scope.is_settled else None
            except (ArmjitError, UnknownExtentError):
                if scope.is_settled:
                    raise
            else:
                if plan and scope.is_settled:
                    return plan

    def _load(self, optimized: OptimizedNetwork, conditions: Callable[[], Conditions]) -> Plan:
        """The `conditions` are asked for last, since backends add guards."""
        wiring = Loader(optimized, self._backends, self._load_control).load()
        layers = [layer for layer in computing_layers(optimized) if not _only_wraps(layer)]
        return Plan(wiring, conditions(), placement_of(optimized, layers), fallback_warning(optimized))

    def expected_placement(self) -> list[Placement]:
        """Before shapes are known: without the layers that they will fold away, and with every branch."""
        optimized = self.optimizer.outline()
        folding, found = Dependence(optimized.graph).folding_layers(), []
        for layer in computing_layers(optimized):
            if layer not in folding and not _only_wraps(layer):
                found += placement_of(optimized, [layer])
            if is_nested(layer) or isinstance(layer.operation, If | While):
                for nested in self._load_control(layer).networks.values():
                    found += nested.planner.expected_placement()
        return found


class ControlLoader:
    """Makes the workloads of the If and While layers that no backend has compiled, and of deferred parts."""

    def __init__(self, options: Options, backends: BackendSet, store: PlanStore | None, depth: int) -> None:
        self._options, self._backends, self._store, self._depth = options, backends, store, depth
        self._nested = weakref.WeakValueDictionary[tuple[object, ...], NestedNetwork]()

    def restore(self, data: Array) -> "ControlWorkload":
        layers = storage.loads(data.data, "a cached plan").layers
        return self.load(next(layer for layer in layers if isinstance(layer.operation, Control)))

    def load(self, layer: Layer) -> "ControlWorkload":
        operation = layer.operation
        assert isinstance(operation, Control)
        arguments = layer.inputs[1:] if isinstance(operation, If) else layer.inputs
        first_fixed = operation.carried if isinstance(operation, While) else 0
        constants = {i: t for i, t in enumerate(arguments) if t.value is not None and i >= first_fixed}
        networks = {}
        for field in dataclasses.fields(operation):
            if isinstance(network := getattr(operation, field.name), Network):
                key = (id(network), *[(i, id(tensor.value)) for i, tensor in constants.items()])
                if (nested := self._nested.get(key)) is None:
                    identity = network, [tensor.value for tensor in constants.values()]
                    nested = self._nested[key] = self._nest(_bound(network, constants), identity)
                networks[network] = nested
        return ControlWorkload(layer, networks)

    def _nest(self, network: Network, identity: object) -> "NestedNetwork":
        store = self._store and self._store.nested(storage.dumps(network))
        planner = Planner(network, self._options, self._backends, store, self._depth)

        def plan(request: Request) -> Plan:
            if not (store and (found := store.load_plan(request, planner.restore_control))):
                found = planner.plan(request)
                if store:
                    store.save_plan(found)
            return found

        return NestedNetwork(
            planner, PlanSelector(planner.optimizer.shape_inputs, plan, self._backends), identity
        )


@dataclasses.dataclass
class NestedNetwork:
    """It outlives a plan as long as another has it."""

    planner: Planner
    selector: PlanSelector
    identity: object
    """The objects whose ids it is found by."""


class ControlWorkload(Workload):
    """An If, a While or a deferred part, whose networks run on the model's own backends."""

    def __init__(self, layer: Layer, networks: dict[Network, NestedNetwork]) -> None:
        self.layer, self.networks = layer, networks

    @property
    def placement(self) -> list[Placement]:  # type: ignore[override]
        """That of the networks which have run."""
        plans = [nested.selector.latest for nested in self.networks.values()]
        return [entry for plan in plans if plan for entry in plan.placement]

    def run(self, inputs: Sequence[Array], outputs: Sequence[Array] | None = None) -> list[Array]:
        assert isinstance(self.layer.operation, Control)
        try:
            results = self.layer.operation.run(inputs, self._run_nested)
        except ArmjitError as error:
            raise error if _only_wraps(self.layer) else self.layer.blame(error) from None
        if outputs is None:
            return [result.copy() for result in results]  # a loop of no turns gives back its inputs
        for output, result in zip(outputs, results, strict=True):
            output[...] = result
        return list(outputs)

    def save(self) -> tuple[Any, list[Array]] | None:
        """The layer itself. Its networks' plans are entries of their own."""
        network = extract([self.layer]).network
        erase_extents(network)
        operators: dict[str, Any] = {}
        data = storage.dumps(network, operators)
        return None if operators else (NESTED, [np.frombuffer(data, np.uint8)])

    def _run_nested(self, network: Network, inputs: Sequence[Array]) -> list[Array]:
        return self.networks[network].selector.run(inputs)


def _bound(network: Network, constants: dict[int, Tensor]) -> Network:
    """A copy that has the weights which it is passed as its own constants, so that they can be packed."""
    copy = network.copy()
    for i, layer in enumerate(copy.input_layers):
        layer.name = f"input{i}"
        if i in constants:
            info = layer.outputs[0].info
            fixed = copy.constant(constants[i].value, info.quantization, constants[i].name, info.data_type)
            copy.replace(layer.outputs[0], fixed)
    return copy


def _listed(shapes: Mapping[str, Dims]) -> str:
    """A decoder has dozens of inputs of one shape, which would bury the reason."""
    if len(shapes) <= 8:
        return str(shapes)
    first_with: dict[Dims, str] = {}
    for name, shape in shapes.items():
        first_with.setdefault(shape, name)
    shown, others = {name: shape for shape, name in first_with.items()}, len(shapes) - len(first_with)
    return f"{shown} and {others} more like these" if others else str(shown)


def _named_extents(network: Network, shapes: Mapping[str, Dims]) -> str:
    pairs = (
        zip(network.declared_shapes.get(name, ()), shape, strict=False) for name, shape in shapes.items()
    )
    named = {
        f"{name.removeprefix(ROOM_FOR)}={extent}": None
        for each in pairs
        for name, extent in each
        if isinstance(name, str)
    }
    return f" ({', '.join(named)})" if named else ""


def _only_wraps(layer: Layer) -> bool:
    return is_nested(layer) and isinstance(layer.operation, PreCompiled)
