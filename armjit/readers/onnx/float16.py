"""ONNX Runtime computes float16 operators in float32, and does not round what passes between them."""

from armjit.graph import Layer, Network, Tensor
from armjit.graph.control import Control
from armjit.layers.boundary import Sink
from armjit.layers.conversion import Cast, ConvertFp16ToFp32, ConvertFp32ToFp16, Reinterpret
from armjit.layers.operation import Movement
from armjit.layers.runtime_parameters import RuntimeParameters
from armjit.tensors import DataType, TensorInfo


def compute_in_float32(network: Network) -> None:
    """Leave float16 to the network's ends, its constants, its Casts and the layers that only move those."""
    wide: dict[Tensor, Tensor] = {}
    computed: set[Tensor] = set()

    def widened(x: Tensor) -> Tensor:
        if x not in wide:
            # What a Cast has just narrowed is taken from before that Cast.
            undone = isinstance(x.producer.operation, Cast)
            source = x.producer.inputs[0] if undone else x
            cast = Cast() if undone else ConvertFp16ToFp32()
            if source.info.data_type is not DataType.Float32:
                source = network.attach(cast, [source], [TensorInfo(x.shape)], f"{x.name}/float32").outputs[0]
            wide[x] = source
        return wide[x]

    for layer in network.layers:
        operation = (
            layer.operation.operation if isinstance(layer.operation, RuntimeParameters) else layer.operation
        )
        if not any(map(_is_half, (*layer.inputs, *layer.outputs))):
            continue
        if isinstance(operation, ConvertFp32ToFp16):
            computed.add(layer.outputs[0])
        elif isinstance(operation, Sink | Control | Reinterpret) or not layer.inputs:
            continue
        elif not isinstance(operation, Movement | Cast) or not computed.isdisjoint(layer.inputs):
            network.connect(layer, [widened(x) if _is_half(x) else x for x in layer.inputs])
            if not isinstance(operation, Cast):
                computed.update(_narrowed_afterwards(network, layer, y) for y in layer.outputs if _is_half(y))
    network.prune()


def _narrowed_afterwards(network: Network, layer: Layer, y: Tensor) -> Tensor:
    """Make the layer's output `y` float32. Its consumers get a float16 twin, until they are widened too."""
    half, y.info = y.info, TensorInfo(y.shape)
    conversion = network.attach(ConvertFp32ToFp16(), [y], [half], f"{layer.name}/float16")
    network.replace(y, conversion.outputs[0], keep=[conversion])
    return conversion.outputs[0]


def _is_half(tensor: Tensor) -> bool:
    return tensor.info.data_type is DataType.Float16
