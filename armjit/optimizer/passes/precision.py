"""Passes that trade a network's float32 for a narrower type."""

import numpy as np

from armjit.errors import ArmjitError
from armjit.graph import Layer, Network, Tensor
from armjit.graph.control import Control
from armjit.layers.activation import Activation
from armjit.layers.boundary import Constant, Source
from armjit.layers.contraction import Contraction
from armjit.layers.conversion import Cast, ConvertFp16ToFp32, ConvertFp32ToFp16, Reinterpret
from armjit.layers.normalization import BatchNormalization
from armjit.layers.operation import Operation, from_real
from armjit.layers.reduction import Softmax
from armjit.layers.reshaping import Shape
from armjit.layers.symbolic import ReadExtents
from armjit.optimizer.passes.driver import Context, Replacement, Rewrite, apply, graph_pass, rewrite
from armjit.optimizer.passes.edit import Declined, Edit, insist
from armjit.optimizer.passes.matching import data_inputs, made_by
from armjit.tensors import DataType, Quantization, TensorInfo

_TO_HALF, _SYNTHETIC = "Fp32NetworkToFp16Converter", "SyntheticDataType"
_LARGEST_HALF = float(np.finfo(np.float16).max)
_KEEP_THEIR_TYPES = (Source, Control, Shape, Reinterpret, ConvertFp16ToFp32, ConvertFp32ToFp16)


def _is_single(tensor: Tensor) -> bool:
    return tensor.info.data_type is DataType.Float32


def _parameter_layers(network: Network) -> set[Layer]:
    """The layers that run-time parameters come from. Rounding them would change shapes."""
    found: set[Layer] = set()
    for layer in reversed(network.layers):
        exact = layer in found and not isinstance(layer.operation, Shape)
        exact |= isinstance(layer.operation, ReadExtents) and _is_single(layer.inputs[0])
        found.update(tensor.producer for tensor in layer.inputs[0 if exact else len(data_inputs(layer)) :])
    return found


@graph_pass(_TO_HALF)
def reduce_to_float16(network: Network, context: Context) -> None:
    """On request, float32 layers become float16 ones. Inputs, outputs and state keep their types."""
    exact = _parameter_layers(network)

    def narrow(edit: Edit, layer: Layer, operation: Operation) -> Replacement:
        data = data_inputs(layer)
        if isinstance(operation, _KEEP_THEIR_TYPES) or not any(map(_is_single, (*data, *layer.outputs))):
            return None
        insist(layer not in exact, "a shape depends on it")
        insist(operation.has_reference, "only its backend knows which types it takes")
        for value in (tensor.value for tensor in data if _is_single(tensor) and tensor.value is not None):
            fits = np.abs(value[np.isfinite(value)]).max(initial=0) <= _LARGEST_HALF
            insist(fits, "a constant is too large for float16")
        half = TensorInfo(None, DataType.Float16)
        inputs = [edit.add(ConvertFp32ToFp16(), x) if _is_single(x) else x for x in data]
        like = [half if _is_single(y) else y.info for y in layer.outputs]
        try:
            narrowed = edit.add_layer(operation, [*inputs, *layer.inputs[len(data) :]], like, layer.name)
        except ArmjitError as error:
            raise Declined(f"it has no float16 form ({error})") from error
        pairs = zip(layer.outputs, narrowed.outputs, strict=True)
        return [edit.add(ConvertFp16ToFp32(), new) if _is_single(old) else new for old, new in pairs]

    apply([Rewrite(_TO_HALF, (Operation,), narrow)], network, context)


def _bypass(layer: Layer, opposite: type[Cast]) -> Replacement:
    x, result = layer.inputs[0], layer.outputs[0].info
    if made_by(x, opposite) and x.producer.inputs[0].info.data_type is result.data_type:
        return x.producer.inputs[0]
    return None


@rewrite("OptimizeInverseConversionsFp16", ConvertFp32ToFp16)
def cancel_widening(edit: Edit, layer: Layer, operation: Operation) -> Replacement:
    """A conversion to float32 and back is bypassed."""
    return _bypass(layer, ConvertFp16ToFp32)


@rewrite("OptimizeInverseConversionsFp32", ConvertFp16ToFp32, stage="backend")
def cancel_narrowing(edit: Edit, layer: Layer, operation: Operation) -> Replacement:
    """A conversion to float16 and back is bypassed, with its rounding. A Cast is left alone."""
    return _bypass(layer, ConvertFp32ToFp16)


def _synthetic_info(tensor: Tensor) -> TensorInfo:
    activation = made_by(tensor, Activation)
    function = activation.function if activation else None
    if made_by(tensor, Softmax) or function == "Sigmoid":
        quantization = Quantization(1 / 256, 0)
    else:
        quantization = Quantization(1 / 128, 128) if function == "TanH" else Quantization(0.125, 10)
    return TensorInfo(tensor.shape, DataType.QAsymmU8, quantization)


def _synthetic_obstacle(layer: Layer, infos: dict[Tensor, TensorInfo]) -> str | None:
    if layer.type in ("Normalization", "DetectionPostProcess") or layer.initial is not None:
        return "it has no synthetic form"
    if isinstance(layer.operation, Source | BatchNormalization):
        return None
    inputs, outputs = ([infos.get(t, t.info) for t in tensors] for tensors in (layer.inputs, layer.outputs))
    try:
        layer.infer(inputs[:2] if isinstance(layer.operation, Contraction) else inputs, outputs)
    except ArmjitError as error:
        return f"it has no uint8 form ({error})"
    return None


def _give_integer_bias(network: Network, layer: Layer, contraction: Contraction) -> None:
    x, weights, *bias = layer.inputs
    channels = weights.shape[contraction.channel_axes()[0]] if weights.shape else None
    integers = [] if channels is None else [network.constant(np.zeros(channels, np.int32))]
    network.connect(layer, [x, weights, *integers])
    network.prune(tensor.producer for tensor in bias)


@graph_pass(_SYNTHETIC)
def synthesize_uint8(network: Network, context: Context) -> None:
    """On request, a float32 network becomes a uint8 one, for timing: its results mean nothing."""
    layers, exact = network.layers, _parameter_layers(network)
    floats = [t for layer in layers if layer not in exact for t in layer.outputs if _is_single(t)]
    if not floats:
        return
    infos = {tensor: _synthetic_info(tensor) for tensor in floats}
    for layer in layers:
        if reason := _synthetic_obstacle(layer, infos):
            context.trace.decline(_SYNTHETIC, layer, reason)
            return
    converted = [layer for layer in layers if layer.inputs and layer.inputs[0] in infos]
    for tensor, info in infos.items():
        tensor.info = info
        if isinstance(tensor.producer.operation, Constant):
            tensor.value = from_real(tensor.value, info)
            tensor.value.flags.writeable = False
    for layer in converted:
        if isinstance(operation := layer.operation, Contraction) and operation.arity[1] == 3:
            _give_integer_bias(network, layer, operation)
    for layer in layers:
        if isinstance(layer.operation, BatchNormalization):
            network.replace(layer.outputs[0], layer.inputs[0])
            network.prune([layer])
    context.trace.fire(_SYNTHETIC, floats[0].producer, network)
