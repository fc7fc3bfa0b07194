"""Workloads that run a subgraph one layer at a time."""

import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from armjit.backends.handles import Handle, TensorHandleFactory
from armjit.backends.interface import Workload
from armjit.backends.work import bytes_touched, multiply_adds
from armjit.graph import Layer, Network, Tensor
from armjit.layers.boundary import Sink, Source
from armjit.layers.slicing import Concat, Splitter
from armjit.tensors import Dims

Values = dict[Tensor, Handle]


class LayerKernel(NamedTuple):
    """What a profile says of a layer, beside its time."""

    name: str
    layers: tuple[str, ...]
    macs: int
    bytes: int
    integer: bool


class SequentialWorkload(Workload):
    """Each run has values of its own, and drops each after its last use. A subclass defines `apply`."""

    def __init__(self, subgraph: Network) -> None:
        self.subgraph = subgraph
        self.layers = [layer for layer in subgraph.layers if not isinstance(layer.operation, Source | Sink)]
        self.results = [layer.inputs[0] for layer in subgraph.output_layers]
        self.constants = {
            t: t.value for layer in subgraph.layers for t in layer.outputs if t.value is not None
        }
        last_uses = {t: layer for layer in self.layers for t in (*layer.inputs, *layer.outputs)}
        for tensor in self.results:
            last_uses.pop(tensor, None)
        self._spent: dict[Layer, list[Tensor]] = {layer: [] for layer in self.layers}
        for tensor, layer in last_uses.items():
            self._spent[layer].append(tensor)

    def apply(self, layer: Layer, values: Values) -> None:
        """Add the layer's outputs to `values`."""
        raise NotImplementedError

    def evaluate(self, inputs: Sequence[Handle], values: Values) -> list[Handle]:
        for _ in self._turns(inputs, values):
            pass
        return [values[tensor] for tensor in self.results]

    def _turns(self, inputs: Sequence[Handle], values: Values) -> Iterator[None]:
        values.update(self.constants)
        values.update(zip([layer.outputs[0] for layer in self.subgraph.input_layers], inputs, strict=True))
        for layer in self.layers:
            self.apply(layer, values)
            for tensor in self._spent[layer]:
                del values[tensor]
            yield

    @property
    def kernels(self) -> list[LayerKernel]:  # type: ignore[override]
        return [
            LayerKernel(
                layer.type,
                (layer.name,),
                multiply_adds(layer),
                bytes_touched(layer),
                not layer.outputs[0].info.data_type.is_float,
            )
            for layer in self.layers
        ]

    def time_kernels(self, inputs: Sequence[Handle], runs: int) -> list[float]:
        """Each layer's median time in seconds."""
        clocks = [
            [time.perf_counter(), *(time.perf_counter() for _ in self._turns(inputs, {}))]
            for _ in range(runs)
        ]
        return [
            statistics.median(clock[i + 1] - clock[i] for clock in clocks) for i in range(len(self.layers))
        ]


class LayerWorkload(SequentialWorkload):
    """For a backend that runs single layers: `execute(layer, inputs, outputs)` fills the output handles.

    The tensors are made by `factory`. It honours the layers' `in_place` and `sub_tensors`.
    """

    def __init__(
        self,
        subgraph: Network,
        factory: TensorHandleFactory,
        execute: Callable[[Layer, list[Handle], list[Handle]], None],
    ) -> None:
        super().__init__(subgraph)
        self._factory, self._execute = factory, execute
        for tensor, value in self.constants.items():
            self.constants[tensor] = factory.create(tensor.info)
            with factory.map(self.constants[tensor]) as array:
                array[...] = value
        self._views: dict[Tensor, tuple[Tensor, Dims]] = {}
        self._needless: set[Layer] = set()
        self._inner = {tensor for layer in self.layers for tensor in layer.outputs} - set(self.results)
        for layer in self.layers:
            if layer.sub_tensors:
                self._plan_views(layer)

    def _plan_views(self, layer: Layer) -> None:
        assert isinstance(layer.operation, Concat | Splitter)
        joins = isinstance(layer.operation, Concat)
        (whole,), parts = (layer.outputs, layer.inputs) if joins else (layer.inputs, layer.outputs)
        if len(set(parts)) < len(parts) or any(t not in self._inner or t in self._views for t in parts):
            return
        origin = [0] * len(whole.info.dims)
        for part in parts:
            self._views[part] = whole, tuple(origin)
            origin[layer.operation.axis] += part.info.dims[layer.operation.axis]
        self._needless.add(layer)

    def run(self, inputs: Sequence[Handle], outputs: Sequence[Handle] | None = None) -> list[Handle]:
        return self.evaluate(inputs, {} if outputs is None else dict(zip(self.results, outputs, strict=True)))

    def apply(self, layer: Layer, values: Values) -> None:
        if layer.in_place is not None:
            spent, result = layer.inputs[layer.in_place], layer.outputs[0]
            if {spent, result} <= self._inner and result not in self._views:
                values.setdefault(result, values[spent])
        outputs = [self._handle(tensor, values) for tensor in layer.outputs]
        if layer not in self._needless:
            self._execute(layer, [values[tensor] for tensor in layer.inputs], outputs)

    def _handle(self, tensor: Tensor, values: Values) -> Handle:
        lineage = [tensor]
        while lineage[-1] not in values and lineage[-1] in self._views:
            lineage.append(self._views[lineage[-1]][0])
        if (whole := lineage.pop()) not in values:
            values[whole] = self._factory.create(whole.info)
        for part in reversed(lineage):
            parent, origin = self._views[part]
            values[part] = self._factory.create_sub_tensor(values[parent], origin, part.info.dims)
        return values[tensor]
