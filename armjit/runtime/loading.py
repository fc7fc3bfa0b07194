"""From an optimized network to a plan: a workload for each subgraph, and transfers between them."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import count, groupby

import numpy as np

from armjit.backends.handles import HostMemory, TensorHandleFactory
from armjit.backends.interface import Workload
from armjit.backends.registry import BackendSet
from armjit.backends.subgraph import extract
from armjit.errors import LayerValidationError
from armjit.graph import Layer, Network, Tensor
from armjit.graph.control import Control
from armjit.graph.tracing.erasing import erase_extents, erased
from armjit.layers.boundary import Input
from armjit.optimizer.edges import EdgeStrategy
from armjit.optimizer.optimize import OptimizedNetwork
from armjit.runtime.plan import Result, Slot, Task, Transfer, Wiring
from armjit.tensors import Array

_CALLER = HostMemory("Caller")


def is_nested(layer: Layer) -> bool:
    """Whether the runtime itself runs the networks that this layer holds."""
    return isinstance(layer.operation, Control) and layer.backend == "CpuRef"


class Loader:
    def __init__(
        self, optimized: OptimizedNetwork, backends: BackendSet, load_nested: Callable[[Layer], Workload]
    ) -> None:
        self._optimized, self._backends, self._load_nested = optimized, backends, load_nested
        self._factories, self._bridges = optimized.edges.factories, optimized.edges.bridges
        graph = optimized.graph
        self._sources = [layer.outputs[0] for layer in (*graph.input_layers, *graph.variables)]
        # A variable that nothing is assigned to keeps its value.
        assigned = {layer.name: layer.inputs[0] for layer in graph.assignments}
        self._results = [layer.inputs[0] for layer in graph.output_layers]
        self._results += [assigned.get(layer.name, layer.outputs[0]) for layer in graph.variables]
        self._ranks = {t: i for ends in (self._results, self._sources) for i, t in enumerate(ends)}
        self._numbers = count(len(self._sources))
        self._slots: dict[Tensor, int] = {}
        self._constants: dict[int, Array] = {}
        self._tasks: list[Task] = []

    def load(self) -> Wiring:
        share = self._optimized.options.import_memory
        for number, tensor in enumerate(self._sources):
            self._slots[tensor] = self._transfer(number, tensor, _CALLER, self._factories[tensor], share)
        for group in self._optimized.subgraphs:
            for nested, run in groupby(group, is_nested):
                for layers in [[layer] for layer in run] if nested else [list(run)]:
                    self._add_task(layers)
        results = list(self._hand_over())
        variables = self._optimized.graph.variables
        for variable, tensor, result in zip(
            variables[::-1], self._results[::-1], results[::-1], strict=False
        ):
            if tensor.shape != variable.outputs[0].shape:
                self._tasks.append(Task(str(variable.backend), _StateCheck(variable), [result.slot], []))
        return Wiring(len(self._sources), self._constants, self._tasks, results)

    def _add_task(self, layers: Sequence[Layer]) -> None:
        backend = self._backends[layers[0].backend]
        if is_nested(layers[0]):
            workload, inputs, outputs = self._load_nested(layers[0]), layers[0].inputs, layers[0].outputs
        else:
            network, inputs, outputs = extract(layers)
            graph = self._optimized.graph
            network.scope, network.disabled_passes = graph.scope, graph.disabled_passes
            if not backend.takes_extents:
                erase_extents(network)
            elif graph.scope and graph.scope.origins:
                self._add_model_inputs(network, inputs)
            # With its ends in the model's order, a lone workload can be called with no plan in between.
            inputs, network.input_layers = _reordered(inputs, network.input_layers, self._ranks)
            outputs, network.output_layers = _reordered(outputs, network.output_layers, self._ranks)
            workload = backend.create_workload(network)
        arguments = [self._slot(tensor) for tensor in inputs]
        slots = [
            Slot(next(self._numbers), erased(tensor.info), self._factories[tensor]) for tensor in outputs
        ]
        self._slots.update((tensor, slot.number) for tensor, slot in zip(outputs, slots, strict=True))
        self._tasks.append(Task(backend.id, workload, arguments, slots))

    def _add_model_inputs(self, network: Network, inputs: list[Tensor]) -> None:
        """Symbols come from the model's inputs, so a subgraph that uses them takes all of those, first."""
        for layer in self._optimized.graph.input_layers:
            if (tensor := layer.outputs[0]) not in inputs:
                network.attach(Input(), (), [tensor.info], layer.name)
                inputs.append(tensor)

    def _slot(self, tensor: Tensor) -> int:
        """A constant gets its slot, and a bridge its task, when the tensor is first needed."""
        if tensor not in self._slots:
            if tensor.value is not None:
                self._slots[tensor] = next(self._numbers)
                self._constants[self._slots[tensor]] = np.asarray(tensor.value, order="C")
            else:
                (source,) = tensor.producer.inputs
                share = self._bridges[tensor.producer] is EdgeStrategy.ExportToTarget
                factories = self._factories[source], self._factories[tensor]
                self._slots[tensor] = self._transfer(self._slots[source], tensor, *factories, share)
        return self._slots[tensor]

    def _transfer(
        self, slot: int, tensor: Tensor, source: TensorHandleFactory, target: TensorHandleFactory, share: bool
    ) -> int:
        if share and type(source) is type(target) is HostMemory:
            return slot
        result = Slot(next(self._numbers), erased(tensor.info), target)
        backend = str(tensor.producer.backend)
        self._tasks.append(Task(backend, Transfer(source, target, result.info, share), [slot], [result]))
        return result.number

    def _hand_over(self) -> Iterator[Result]:
        seen, share = set(self._sources), self._optimized.options.export_memory
        for tensor in self._results:
            slot = origin = self._slot(tensor)
            if tensor.value is None:
                factory = self._factories[tensor]
                slot = self._transfer(origin, tensor, factory, _CALLER, share or not factory.maps)
            yield Result(slot, origin, tensor in seen or tensor.value is not None)
            seen.add(tensor)


class _StateCheck(Workload):
    """The next run will trust a variable's shape, which here is not certain to stay."""

    def __init__(self, variable: Layer) -> None:
        self._name, self._shape = str(variable), variable.outputs[0].shape

    def run(self, inputs: Sequence[Array], outputs: Sequence[Array] | None = None) -> list[Array]:
        if inputs[0].shape != self._shape:
            raise LayerValidationError(f"{self._name} holds shape {self._shape}, not {inputs[0].shape}")
        return []


def _reordered(
    tensors: list[Tensor], ends: list[Layer], rank: dict[Tensor, int]
) -> tuple[list[Tensor], list[Layer]]:
    """Both lists by the tensors' ranks. Those without one come last."""
    pairs = sorted(zip(tensors, ends, strict=True), key=lambda pair: rank.get(pair[0], math.inf))
    return [tensor for tensor, _ in pairs], [end for _, end in pairs]
