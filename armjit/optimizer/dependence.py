"""Which inputs' values a tensor depends on. Reading a shape is not reading values."""

from collections.abc import Sequence
from functools import reduce
from operator import or_

from armjit.graph import Layer, Network, Tensor
from armjit.graph.control import If
from armjit.layers.reshaping import Shape
from armjit.layers.runtime_parameters import RuntimeParameters
from armjit.optimizer.options import SMALL_ELEMENTS


class Dependence:
    """Sets of inputs are bit masks. The bit after the last input's stands for state."""

    def __init__(self, network: Network) -> None:
        self._masks: dict[Tensor, int] = {}
        self._wanted: set[int] = set()
        self._network, self._count = network, len(network.input_layers)
        self._masks.update((layer.outputs[0], 1 << self._count) for layer in network.variables)
        self._follow(network, [1 << i for i in range(self._count)])

    @property
    def shape_inputs(self) -> list[list[int]]:
        """For each run-time parameter and condition that inputs alone settle, those inputs."""
        masks = sorted(mask for mask in self._wanted if 0 < mask < 1 << self._count)
        return [[i for i in range(self._count) if mask >> i & 1] for mask in masks]

    def folding_layers(self) -> set[Layer]:
        """Those that a call's shapes and small inputs will do away with: shape arithmetic and decided Ifs."""
        infos = [layer.outputs[0].info for layer in self._network.input_layers]
        small = sum(1 << i for i, info in enumerate(infos) if info.is_static and info.size <= SMALL_ELEMENTS)
        return {
            layer
            for layer in self._network.layers
            if not any(self._masks[tensor] for tensor in layer.outputs)
            or (isinstance(layer.operation, If) and not self._masks[layer.inputs[0]] & ~small)
        }

    def _follow(self, network: Network, inputs: Sequence[int]) -> list[int]:
        masks = dict(self._masks) if network.variables else {}
        masks.update(zip([layer.outputs[0] for layer in network.input_layers], inputs, strict=True))
        for layer in network.layers:
            operation, read = layer.operation, [masks[tensor] for tensor in layer.inputs]
            reads_no_values = isinstance(operation, Shape) and operation.built_in
            given = [0 if reads_no_values else reduce(or_, read, 0)] * len(layer.outputs)
            if isinstance(operation, RuntimeParameters):
                self._wanted.add(reduce(or_, read[-len(operation.fields) :]))
            elif isinstance(operation, If):
                self._wanted.add(read[0])
                branches = [self._follow(b, read[1:]) for b in (operation.then_branch, operation.else_branch)]
                given = [read[0] | first | second for first, second in zip(*branches, strict=True)]
            for tensor, mask in zip(layer.outputs, given, strict=True):
                masks.setdefault(tensor, mask)
        self._masks.update(masks)
        return [masks[layer.inputs[0]] for layer in network.output_layers]
