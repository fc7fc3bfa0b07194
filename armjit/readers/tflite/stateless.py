"""A subgraph as a network whose variables are inputs and outputs, for a caller that keeps them itself."""

from collections.abc import Mapping
from typing import NamedTuple

from armjit.graph import Network, Tensor
from armjit.operators import Operators
from armjit.readers.tflite.entry import end_names, explained, walk
from armjit.readers.tflite.file import ModelFile
from armjit.readers.tflite.scope import Reading, Scope
from armjit.readers.tflite.state import Handle, Slot, State, unique_name
from armjit.tensors import Array, Shape, TensorInfo


class Stateless(NamedTuple):
    network: Network
    inputs: dict[str, Slot]
    """By their names in the network, as are the outputs."""
    outputs: dict[str, Slot]
    initial: dict[Slot, Array]
    """What the variables start as."""


def to_stateless(
    file: ModelFile, index: int, shapes: Mapping[Slot, Shape], keep_all: bool, operators: Operators
) -> Stateless:
    """`shapes` overrides those of inputs and variables. With `keep_all`, every result is an output."""
    subgraph, network = file.subgraphs[index], Network()
    inputs = dict[str, Slot](zip(end_names(subgraph, subgraph.inputs, "input"), subgraph.inputs, strict=True))
    outputs = dict[str, Slot](
        zip(end_names(subgraph, subgraph.outputs, "output"), subgraph.outputs, strict=True)
    )
    state = _ExposedState(network, index, inputs, shapes)
    scope = Scope(Reading(file, operators), index, network, state)
    with explained(scope.reading):
        walk(scope, {slot: shape for slot, shape in shapes.items() if isinstance(slot, int)})
        kept = {state.slot(handle): value for handle, value in state.changes().items()}
        if keep_all:
            kept.update(scope.computed().items())
        taken = set(outputs)
        for slot, tensor in kept.items():
            name = unique_name(f"kept {len(outputs)}", taken)
            outputs[name] = slot
            network.output(tensor, name)
    network.prune()
    return Stateless(network, inputs, outputs, {state.slot(h): x for h, (x, _) in state.initial.items()})


class _ExposedState(State):
    """Each variable that is read joins `inputs`."""

    def __init__(
        self, network: Network, subgraph: int, inputs: dict[str, Slot], shapes: Mapping[Slot, Shape]
    ) -> None:
        super().__init__(network)
        self.subgraph, self.inputs, self.shapes = subgraph, inputs, shapes

    def slot(self, handle: Handle) -> Slot:
        is_own_tensor = isinstance(handle.owner, tuple) and handle.owner[0] == self.subgraph
        return int(handle.owner[1]) if is_own_tensor else handle

    def _before_the_run(self, handle: Handle) -> Tensor:
        (initial, quantization), slot = self.initial[handle], self.slot(handle)
        name = unique_name(handle.name or "variable", set(self.inputs))
        self.inputs[name] = slot
        shape = self.shapes.get(slot, initial.shape)
        return self.network.input(name, TensorInfo(shape, initial.dtype, quantization))
