"""Layers and their connections, and the edits that keep the two consistent."""

from collections.abc import Iterable, Sequence
from typing import Self

from armjit.errors import LayerValidationError, LimitError
from armjit.graph.layer import Layer, Tensor
from armjit.layers.boundary import Assign, Input, Output, Sink, Variable
from armjit.layers.operation import Operation
from armjit.system.limits import limits
from armjit.tensors import TensorInfo


class Graph:
    """A set of layers. `Network` adds the checked way to build one."""

    def __init__(self) -> None:
        self._layers: dict[Layer, None] = {}
        self._in_order = True
        self._next_guid = 0
        self._slots: dict[Layer, dict[Tensor, list[int]]] = {}
        """Where layers read each tensor, so that replacing all of a wide Concat's inputs is linear."""
        self.input_layers: list[Layer] = []
        self.output_layers: list[Layer] = []
        self.variables: list[Layer] = []
        self.assignments: list[Layer] = []

    def __len__(self) -> int:
        return len(self._layers)

    def __contains__(self, layer: object) -> bool:
        return layer in self._layers

    @property
    def layers(self) -> list[Layer]:
        """Every layer, each after those that feed it."""
        if not self._in_order:
            self._layers, self._in_order = dict.fromkeys(_sorted(self._layers)), True
        return list(self._layers)

    def attach(
        self,
        operation: Operation,
        inputs: Sequence[Tensor],
        outputs: Sequence[TensorInfo],
        name: str = "",
        guid: int | None = None,
    ) -> Layer:
        """Add a layer as it is described, without checks."""
        if len(self._layers) >= limits.layers:
            raise LimitError(f"the network has over {limits.layers:,} layers; raise armjit.limits.layers")
        layer = Layer(operation, name, self._next_guid if guid is None else guid, list(inputs))
        self._next_guid = max(self._next_guid, layer.guid + 1)
        layer.outputs = [Tensor(info, f"{name}:{i}" if i else name, layer) for i, info in enumerate(outputs)]
        for tensor in inputs:
            tensor.consumers.append(layer)
        self._layers[layer] = None
        if (ends := self._ends(operation)) is not None:
            ends.append(layer)
        return layer

    def adopt(self, layer: Layer, inputs: Sequence[Tensor], keep_guid: bool = True) -> Layer:
        """Add a twin of another graph's layer, fed by `inputs`."""
        infos = [tensor.info for tensor in layer.outputs]
        twin = self.attach(layer.operation, inputs, infos, layer.name, layer.guid if keep_guid else None)
        twin.hint, twin.backend, twin.initial = layer.hint, layer.backend, layer.initial
        twin.activation, twin.kernel_group = layer.activation, layer.kernel_group
        twin.in_place, twin.sub_tensors = layer.in_place, layer.sub_tensors
        for old, new in zip(layer.outputs, twin.outputs, strict=True):
            new.name, new.value = old.name, old.value
        return twin

    def _ends(self, operation: Operation) -> list[Layer] | None:
        if isinstance(operation, Input | Variable):
            return self.input_layers if isinstance(operation, Input) else self.variables
        if isinstance(operation, Output | Assign):
            return self.output_layers if isinstance(operation, Output) else self.assignments
        return None

    def connect(self, layer: Layer, inputs: Sequence[Tensor]) -> None:
        """Feed `layer` from other tensors."""
        for tensor in layer.inputs:
            tensor.consumers.remove(layer)
        layer.inputs = list(inputs)
        self._slots.pop(layer, None)
        for tensor in inputs:
            tensor.consumers.append(layer)
        self._in_order = False

    def replace(self, old: Tensor, new: Tensor, keep: Iterable[Layer] = ()) -> None:
        """Feed every consumer of `old` from `new`, but for those in `keep`."""
        kept = set(keep)
        moved = [layer for layer in old.consumers if layer not in kept]
        old.consumers = [layer for layer in old.consumers if layer in kept]
        new.consumers += moved
        for layer in dict.fromkeys(moved):
            slots = self._slots_of(layer)
            for slot in slots.pop(old):
                layer.inputs[slot] = new
                slots.setdefault(new, []).append(slot)
        self._in_order = False

    def _slots_of(self, layer: Layer) -> dict[Tensor, list[int]]:
        if layer not in self._slots:
            slots = self._slots[layer] = {}
            for slot, tensor in enumerate(layer.inputs):
                slots.setdefault(tensor, []).append(slot)
        return self._slots[layer]

    def remove(self, layer: Layer) -> None:
        """Drop a layer that nothing reads."""
        for tensor in layer.inputs:
            tensor.consumers.remove(layer)
        del self._layers[layer]
        self._slots.pop(layer, None)
        if (ends := self._ends(layer.operation)) is not None:
            ends.remove(layer)

    def prune(self, suspects: Iterable[Layer] | None = None) -> None:
        """Drop the `suspects` (any layer, by default) that nothing reads, and what only they read."""
        stack = list(self._layers if suspects is None else suspects)
        while stack:
            layer = stack.pop()
            if layer not in self._layers or isinstance(layer.operation, Input | Variable | Sink):
                continue
            if not (layer.operation.defines_extents or any(tensor.consumers for tensor in layer.outputs)):
                self.remove(layer)
                stack += [tensor.producer for tensor in layer.inputs]

    def blank(self) -> Self:
        """An empty graph that can take this one's layers with their GUIDs."""
        empty = type(self)()
        empty._next_guid = self._next_guid
        return empty

    def copy(self) -> Self:
        """An independent graph with the same GUIDs. The constants' arrays are shared."""
        clone = self.blank()
        twins: dict[Layer, Layer] = {}
        tensors: dict[Tensor, Tensor] = {}
        for layer in self.layers:
            twins[layer] = clone.adopt(layer, [tensors[tensor] for tensor in layer.inputs])
            tensors.update(zip(layer.outputs, twins[layer].outputs, strict=True))
        clone.order_ends_like(self, twins)
        return clone

    def order_ends_like(self, original: "Graph", twins: dict[Layer, Layer]) -> None:
        """Give the twins of `original`'s inputs, outputs and state the order that they have there."""
        self.input_layers = [twins[layer] for layer in original.input_layers]
        self.output_layers = [twins[layer] for layer in original.output_layers]
        self.variables = [twins[layer] for layer in original.variables]
        self.assignments = [twins[layer] for layer in original.assignments]


def _sorted(layers: dict[Layer, None]) -> list[Layer]:
    """Depth first without recursion. Layers keep their order where they can."""
    done: dict[Layer, None] = {}
    open_layers: set[Layer] = set()
    for root in layers:
        stack = [root]
        while stack:
            layer = stack[-1]
            if layer in done:
                stack.pop()
            elif layer in open_layers:
                done[stack.pop()] = None
            else:
                open_layers.add(layer)
                for tensor in reversed(layer.inputs):
                    source = tensor.producer
                    if source not in layers:
                        raise LayerValidationError(f"{layer} reads {source}, which is not in this network")
                    if source not in done:
                        if source in open_layers:
                            raise LayerValidationError(f"{layer} is part of a cycle, through {source}")
                        stack.append(source)
    return list(done)
