"""Quantize and Dequantize pairs around the layers that multiply. The optimizer folds them in.

Only what such a layer reads is rounded. A residual sum or a hard swish between two of them stays float:
CpuAcc computes it in the epilogue of the first, where rounding once more would save nothing. But if a sum
joins two convolutions, one's result has to wait in memory, so that one is rounded too.
"""

import warnings
from collections.abc import Iterable

import numpy as np

from armjit.graph import Layer, Network, Tensor
from armjit.layers.activation import Activation, ElementwiseUnary
from armjit.layers.arithmetic import ElementwiseBinary, Prelu
from armjit.layers.contraction import Contraction
from armjit.layers.conversion import Dequantize, Quantize
from armjit.layers.convolution import Convolution
from armjit.layers.operation import Movement
from armjit.layers.pooling import Pooling2d
from armjit.layers.resize import Resize
from armjit.optimizer.passes.matching import moved_inputs, unbound
from armjit.quantizing.calibration import Histogram, MeanInput, calibrate
from armjit.quantizing.samples import Sample
from armjit.quantizing.weights import channel_scales, finite_values, int8_constant
from armjit.tensors import DataType, Quantization, TensorInfo

_LARGEST_BIAS = 1 << 29
"""In steps of the sums. It leaves room in their 32 bits for the products."""
_LIGHT_LAYERS = (Activation, ElementwiseUnary, ElementwiseBinary, Prelu, Movement, Pooling2d, Resize)


def quantize_activations(
    network: Network,
    layers: list[Layer],
    kept: set[Layer],
    samples: Iterable[tuple[int, Sample]],
    ranges: str,
    bias_correction: bool,
    int8_io: bool,
) -> None:
    """Make `layers` multiply in int8. Those in `kept` go on reading floats that are not rounded."""
    inputs = [x.outputs[0] for x in network.input_layers if int8_io and _is_float32(x.outputs[0])]
    outputs = [x for x in network.output_layers if int8_io and _is_float32(x.inputs[0])]
    ends = {*inputs, *(layer.inputs[0] for layer in outputs)}
    wanted = ends | {layer.inputs[0] for layer in layers} | _shortcuts(layers, kept)
    tensors = [x for layer in network.layers for x in layer.outputs if x in wanted]
    histograms, means = calibrate(network, tensors, layers if bias_correction else [], samples)
    if idle := [x for x, seen in histograms.items() if seen.low == seen.high]:
        message = f"the {idle[0].producer} gives only zeros on these samples, so its range is a guess"
        warnings.warn(message, stacklevel=3)

    chosen: dict[Tensor, Quantization] = {}
    for x in tensors:
        source = _picked_from(x, histograms)
        # The largest values of an output are its answer, so they are never clipped.
        chosen[x] = (
            chosen[source] if source else histograms[x].quantization("min-max" if x in ends else ranges)
        )
    for layer in layers:
        _quantize_constants(network, layer, chosen[layer.inputs[0]].scale, means.get(layer))
    between, multiplying = _between_products(network, layers, kept), set(layers)
    for x, quantization in chosen.items():
        like = TensorInfo(x.shape, DataType.QAsymmS8, quantization)
        readers = set(x.consumers)
        if x in inputs:
            x.info, stored, unrounded = like, x, set[Layer]()
        else:
            stored = network.add(Quantize(), x, like=like, name=f"{x.producer.name}/quantize")
            unrounded = readers & kept if x in between else readers - multiplying
            # The tensor that is left after folding has the name.
            stored.name, x.name = ("", x.name) if unrounded or not x.producer.inputs else (x.name, "")
        for layer in readers.intersection(outputs):
            network.connect(layer, [stored])
        rounded = network.add(Dequantize(), stored, name=f"{x.producer.name}/dequantize")
        rounded.name = ""
        network.replace(x, rounded, keep={stored.producer, rounded.producer, *unrounded, *outputs})


def _is_float32(x: Tensor) -> bool:
    return x.info.data_type is DataType.Float32


def _shortcuts(layers: list[Layer], kept: set[Layer]) -> set[Tensor]:
    """Of two convolutions' results that are only added to each other, the earlier one."""
    waiting: dict[Layer, Tensor] = {}
    found = set()
    for x in (layer.outputs[0] for layer in layers if isinstance(layer.operation, Convolution)):
        if len(readers := list(x.consumers)) == 1 and (reader := readers[0]) not in kept:
            if reader in waiting:
                found.add(waiting[reader])
            elif isinstance(operation := unbound(reader), ElementwiseBinary) and operation.function == "Add":
                waiting[reader] = x
    return found


def _picked_from(x: Tensor, histograms: dict[Tensor, Histogram]) -> Tensor | None:
    """An earlier quantized tensor of whose elements `x` consists. With its range, none is rounded twice."""
    source = x
    while True:
        layer, operation = source.producer, unbound(source.producer)
        picks = isinstance(operation, Pooling2d) and operation.function == "Max"
        picks |= isinstance(operation, Resize) and operation.method == "NearestNeighbor"
        if not picks and len(moved_inputs(layer)) != 1:
            return None
        if (source := layer.inputs[0]) in histograms:
            return source if histograms[source].covers(histograms[x]) else None


def _between_products(network: Network, layers: list[Layer], kept: set[Layer]) -> set[Tensor]:
    """The tensors that follow from `layers` by little work. Once quantized, they need no float copy.

    Others, such as a layer normalization's result on its way into a residual sum, are floats in memory
    anyway.
    """
    found = {layer.outputs[0] for layer in layers}
    for layer in network.layers:
        if (
            isinstance(unbound(layer), _LIGHT_LAYERS)
            and layer not in kept
            and not found.isdisjoint(layer.inputs)
        ):
            found.update(layer.outputs)
    return found


def _quantize_constants(network: Network, layer: Layer, data_scale: float, mean: MeanInput | None) -> None:
    """With `mean`, the bias makes up for what rounding the weights adds to each channel on average."""
    assert isinstance(layer.operation, Contraction)
    weights, axis = finite_values(layer, 1), layer.operation.channel_axes()[0]
    bias = finite_values(layer, 2).astype(float) if layer.inputs[2:] else np.zeros(weights.shape[axis])
    # A channel whose weights are nearly zero needs coarser steps, or its bias would not fit.
    scales = np.maximum(channel_scales(weights, axis), np.abs(bias) / data_scale / _LARGEST_BIAS).astype("f4")
    stored = [int8_constant(network, layer.inputs[1], scales, axis)]
    if mean:
        quantization = Quantization(scales, 0, axis)
        bias += mean.response(weights - quantization.dequantize(quantization.quantize(weights, np.int8)))
    steps = np.float32(data_scale) * scales
    if (whole := np.rint(bias / steps).astype(np.int32)).any():
        stored.append(network.constant(whole, Quantization(steps, 0, 0)))
    network.connect(layer, [layer.inputs[0], *(network.add(Dequantize(), x) for x in stored)])
