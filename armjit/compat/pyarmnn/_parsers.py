"""The parsers, on armjit's readers."""

import os
from dataclasses import dataclass

from armjit.compat.pyarmnn._errors import ArmnnError, as_runtime_error
from armjit.compat.pyarmnn._network import Bound, INetwork
from armjit.compat.pyarmnn._tensors import Binding, foreign
from armjit.graph import Layer, Network
from armjit.graph.specialize import specialize
from armjit.readers import read


@dataclass(slots=True)
class TfLiteParserOptions:
    """Accepted and without effect: shapes are always inferred, and unsupported operators are an error."""

    m_InferAndValidate: bool = False
    m_StandInLayerForUnsupported: bool = False


class _ParsedNetwork(INetwork):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def _bound(self) -> Bound:
        if self._layers:
            raise ArmnnError("layers cannot be added to a parsed network; edit armjit.read's Network instead")
        return Bound(
            self.network, range(len(self.network.input_layers)), range(len(self.network.output_layers))
        )


def _pinned(network: Network) -> Network:
    """Arm NN's shapes are static: an unknown extent is the one stored in the file, or else 1."""
    shapes = {}
    for layer in network.input_layers:
        shape = network.declared_shapes.get(layer.name, layer.outputs[0].shape)
        if shape is None:
            raise ArmnnError(f"the file gives input {layer.name!r} no shape; use armjit.compile")
        shapes[layer.name] = tuple(n if isinstance(n, int) else 1 for n in shape)
    return specialize(network, shapes)


class _Parser:
    _network: Network | None = None

    @as_runtime_error()
    def CreateNetworkFromBinaryFile(self, graphFile: str | os.PathLike[str]) -> INetwork:
        self._network = _pinned(read(graphFile))
        return _ParsedNetwork(self._network)

    def _parsed(self, subgraph: int = 0) -> Network:
        if self._network is None or subgraph != 0:
            raise ArmnnError(f"there is no subgraph {subgraph}; CreateNetworkFromBinaryFile reads subgraph 0")
        return self._network

    @as_runtime_error()
    def _binding(self, ends: list[Layer], name: str) -> Binding:
        names = [layer.name for layer in ends]
        aliases = self._parsed().aliases
        candidates = name, aliases.get(name, name), aliases.get(f"output:{name}", name)
        name = next((candidate for candidate in candidates if candidate in names), name)
        if name not in names:
            raise ArmnnError(f"no binding is named {name!r}; there are {names}")
        end = ends[names.index(name)]
        info = (end.outputs or end.inputs)[0].info
        if not info.is_static:
            raise ArmnnError(f"the shape of {name!r} depends on the data; use armjit.compile")
        return names.index(name), foreign(info)


class ITfLiteParser(_Parser):
    def __init__(self, options: TfLiteParserOptions | None = None) -> None:
        pass

    def GetSubgraphCount(self) -> int:
        """Further subgraphs are nested in the first one's layers."""
        return int(self._network is not None)

    def GetSubgraphInputTensorNames(self, subgraphId: int) -> tuple[str, ...]:
        return tuple(layer.name for layer in self._parsed(subgraphId).input_layers)

    def GetSubgraphOutputTensorNames(self, subgraphId: int) -> tuple[str, ...]:
        return tuple(layer.name for layer in self._parsed(subgraphId).output_layers)

    def GetNetworkInputBindingInfo(self, subgraphId: int, name: str) -> Binding:
        return self._binding(self._parsed(subgraphId).input_layers, name)

    def GetNetworkOutputBindingInfo(self, subgraphId: int, name: str) -> Binding:
        return self._binding(self._parsed(subgraphId).output_layers, name)


class IOnnxParser(_Parser):
    def GetNetworkInputBindingInfo(self, name: str) -> Binding:
        return self._binding(self._parsed().input_layers, name)

    def GetNetworkOutputBindingInfo(self, name: str) -> Binding:
        return self._binding(self._parsed().output_layers, name)


class IDeserializer(_Parser):
    """It reads armjit's saved networks in the place of Arm NN's."""

    def CreateNetworkFromBinary(self, graphFile: str | os.PathLike[str]) -> INetwork:
        return self.CreateNetworkFromBinaryFile(graphFile)

    def GetNetworkInputBindingInfo(self, layerId: int, name: str) -> Binding:
        return self._binding(self._parsed().input_layers, name)

    def GetNetworkOutputBindingInfo(self, layerId: int, name: str) -> Binding:
        return self._binding(self._parsed().output_layers, name)
