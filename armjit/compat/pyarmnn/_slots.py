"""Layers that are connected slot by slot, in any order, and how they become a Network."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

from armjit import graph, tensors
from armjit.compat.pyarmnn._errors import ArmnnError
from armjit.compat.pyarmnn._tensors import ConstTensor, TensorInfo, native, shaped
from armjit.layers import Operation
from armjit.layers.reshaping import Reshape


@dataclass
class Site:
    """Where a layer goes in the Network. `declared` has None for a slot whose info was never set."""

    network: graph.Network
    name: str
    inputs: list[graph.Tensor]
    declared: list[tensors.TensorInfo | None]

    def constant(self, tensor: ConstTensor) -> graph.Tensor:
        info = native(tensor.GetInfo())
        return self.network.constant(shaped(tensor), info.quantization, data_type=info.data_type)

    def add(self, operation: Operation, *constants: ConstTensor) -> list[graph.Tensor]:
        elements = [(info.data_type, info.quantization) if info else None for info in self.declared]
        inputs = [*self.inputs, *map(self.constant, constants)]
        return self.network.add_layer(operation, inputs, elements, self.name).outputs


Lowering = Callable[[Site], Sequence[graph.Tensor]]


class IInputSlot:
    def __init__(self) -> None:
        self._source: IOutputSlot | None = None

    def GetConnection(self) -> "IOutputSlot | None":
        return self._source


class IOutputSlot:
    def __init__(self, owner: "IConnectableLayer", index: int) -> None:
        self._owner, self._index = owner, index
        self._targets: list[IInputSlot] = []
        self._info: TensorInfo | None = None

    def __len__(self) -> int:
        return len(self._targets)

    def __getitem__(self, index: int) -> IInputSlot:
        return self._targets[index]

    GetNumConnections, GetConnection = __len__, __getitem__

    def Connect(self, destination: IInputSlot) -> int:
        if destination._source is not None:
            raise ArmnnError(f"{self._owner} cannot feed a slot that {destination._source._owner} feeds")
        destination._source = self
        self._targets.append(destination)
        return len(self._targets) - 1

    def Disconnect(self, slot: IInputSlot) -> None:
        if slot._source is self:
            slot._source = None
            self._targets.remove(slot)

    def SetTensorInfo(self, tensorInfo: TensorInfo) -> None:
        self._info = TensorInfo(tensorInfo)

    def GetTensorInfo(self) -> TensorInfo:
        return TensorInfo(self._info or ())

    def IsTensorInfoSet(self) -> bool:
        return self._info is not None

    def CalculateIndexOnOwner(self) -> int:
        return self._index

    def GetOwningLayerGuid(self) -> int:
        return self._owner.GetGuid()


class IConnectableLayer:
    def __init__(self, lowering: Lowering, name: str, guid: int, inputs: int, outputs: int) -> None:
        self._lowering, self._name, self._guid = lowering, name, guid
        self._inputs = [IInputSlot() for _ in range(inputs)]
        self._outputs = [IOutputSlot(self, index) for index in range(outputs)]

    def __str__(self) -> str:
        return f"layer {self._name!r}" if self._name else f"layer #{self._guid}"

    def GetName(self) -> str:
        return self._name

    def GetGuid(self) -> int:
        return self._guid

    def GetNumInputSlots(self) -> int:
        return len(self._inputs)

    def GetNumOutputSlots(self) -> int:
        return len(self._outputs)

    def GetInputSlot(self, index: int) -> IInputSlot:
        return self._inputs[self._checked(index, len(self._inputs), "input")]

    def GetOutputSlot(self, index: int) -> IOutputSlot:
        return self._outputs[self._checked(index, len(self._outputs), "output")]

    def _checked(self, index: int, count: int, side: str) -> int:
        if not 0 <= index < count:
            raise ArmnnError(f"{self} has {count} {side} slot(s), so none at index {index}")
        return index


def lower(layers: Sequence[IConnectableLayer]) -> tuple[graph.Network, dict[IConnectableLayer, graph.Layer]]:
    """The Network, and the layer there that stands for each of `layers`, with the same GUID."""
    sources = {layer: _sources(layer) for layer in layers}
    try:
        order = list(
            TopologicalSorter({k: [slot._owner for slot in v] for k, v in sources.items()}).static_order()
        )
    except CycleError as error:
        raise ArmnnError(f"{error.args[1][0]} is part of a cycle") from None
    network = graph.Network()
    lowered: dict[IOutputSlot, graph.Tensor] = {}
    twins = {}
    for layer in order:
        if layer not in sources:
            raise ArmnnError(f"{layer} belongs to another network")
        declared = [native(slot._info) if slot._info else None for slot in layer._outputs]
        site = Site(network, layer._name, [lowered[slot] for slot in sources[layer]], declared)
        results = layer._lowering(site)
        twins[layer] = results[-1].producer if results else network.output_layers[-1]
        for slot, y, info in zip(layer._outputs, results, declared, strict=True):
            lowered[slot] = y if info is None else _as_declared(network, layer, y, info.dims)
    ours = {twin: layer._guid for layer, twin in twins.items()}
    spare = iter(range(len(layers), len(network)))
    for twin in network.layers:
        twin.guid = ours[twin] if twin in ours else next(spare)
    return network, twins


def _sources(layer: IConnectableLayer) -> list[IOutputSlot]:
    found = [slot._source for slot in layer._inputs]
    if None in found:
        raise ArmnnError(f"input slot {found.index(None)} of {layer} is not connected")
    return [slot for slot in found if slot is not None]


def _as_declared(
    network: graph.Network, layer: IConnectableLayer, y: graph.Tensor, dims: tensors.Dims
) -> graph.Tensor:
    """Arm NN has no rank 0, and so keeps axes of extent 1 in places where armjit drops them."""
    if y.shape == dims or not y.info.is_static:
        return y
    if [n for n in y.info.dims if n != 1] != [n for n in dims if n != 1]:
        raise ArmnnError(f"{layer} gives shape {y.shape}, but its output slot is set to {dims}")
    return network.add(Reshape(dims), y, name=layer._name)
