"""Which layers CpuAcc takes, and why not the others."""

import math

import numpy as np

from armjit.backends.cpu_acc.expansions import expansion
from armjit.backends.cpu_acc.instruction_sets import InstructionSet
from armjit.backends.cpu_acc.lowering import elementwise
from armjit.backends.cpu_acc.lowering.fusion import is_elementwise
from armjit.backends.cpu_acc.lowering.subgraph import WITH_TAIL, WITHOUT_TAIL, entry_for
from armjit.backends.cpu_acc.staging.vectors import converts_halves
from armjit.graph import Layer
from armjit.layers.activation import ElementwiseUnary
from armjit.layers.boundary import Sink, Source
from armjit.layers.contraction import Contraction
from armjit.layers.convolution import Convolution, TransposeConvolution2d
from armjit.layers.gathering import Gathering
from armjit.layers.late import Late
from armjit.layers.normalization import LayerNormalization, Normalization
from armjit.layers.operation import Movement, Operation
from armjit.layers.pooling import Pooling2d
from armjit.layers.reduction import ArgMinMax, Reduce, Softmax
from armjit.layers.reshaping import Shape
from armjit.layers.resize import Resize
from armjit.layers.slicing import Concat
from armjit.layers.spectral import Rfft
from armjit.layers.window import pad_pair, split_layout
from armjit.tensors import DataType

_MOVED_ONLY = (DataType.Float64, DataType.Unsigned64, DataType.BFloat16, DataType.Complex64)
_MOST_PHASES = 1024
"""A transposed convolution is one step for each."""
_FREE_PADDING = 1 << 18
_MOST_PADDING_PER_PIXEL = 16
"""Kernels lay their padding out in memory, which the reference does not. In pixels, beyond the free ones."""
_MOST_POSITIONS = 2**31 - 1
"""ArgMinMax counts in int32."""


def refusal(layer: Layer, isa: InstructionSet) -> str | None:
    operation, inputs = layer.operation, layer.inputs
    if isinstance(operation, Source | Sink):
        return None
    if isinstance(operation, Late):  # asked before specialization, which will bind it
        inputs, operation = inputs[: -len(operation.fields)], operation.operation
        layer = Layer(operation, layer.name, layer.guid, inputs, layer.outputs)
    if isinstance(operation, Normalization) and operation.size % 2 == 0:
        return f"the normalization size must be odd, not {operation.size}"
    if isinstance(operation, Shape):
        return None if not layer.outputs[0].info.quantization else "its result is quantized"
    expands = expansion(layer) is not None
    if not (expands or isinstance(operation, elementwise.ELEMENTWISE) or _has_kernel(layer)):
        if not inputs:
            return "it has no kernel"
        return f"there is no kernel for {layer.type} of {inputs[0].info.data_type}"
    sizes = [tensor.info.size for tensor in inputs if tensor.info.is_static]
    filled = any(tensor.info.is_static and tensor.info.size for tensor in layer.outputs)
    if 0 in sizes and (filled or expands) and not isinstance(operation, Concat):
        return "it makes something of an empty tensor"
    if isinstance(operation, Convolution) and any(tensor.value is None for tensor in inputs[1:]):
        return "its weights and bias must be constants"
    if isinstance(operation, Convolution | Pooling2d) and _is_mostly_padding(layer, operation):
        return "its padding or dilation is far larger than its image"
    return _type_refusal(layer, operation, isa) or (None if expands else _parameter_refusal(layer, operation))


def _has_kernel(layer: Layer) -> bool:
    if not (entry_for(layer, WITH_TAIL) or entry_for(layer, WITHOUT_TAIL)):
        return False
    operation = layer.operation
    if isinstance(operation, Pooling2d):
        return operation.spatial_axes == 2 and operation.function != "L2"
    return getattr(operation, "mode", "Constant") == "Constant"


def _is_mostly_padding(layer: Layer, operation: Convolution | Pooling2d) -> bool:
    """An extent that is not known yet counts as 1."""
    axes, shape = operation.spatial_axes, layer.inputs[0].shape
    sizes = [n or 1 for n in split_layout(shape, operation.layout)[1]] if shape else [1] * axes
    if isinstance(operation, Pooling2d):
        kernel, overhangs = operation.size, operation.ceiling or operation.overhang
    else:
        kernel = tuple(layer.inputs[1].info.dims[axis] for axis in operation.weight_axes()[1:-1])
        overhangs = isinstance(operation, TransposeConvolution2d)
    padded = 1
    for axis, (size, taps, dilation) in enumerate(zip(sizes, kernel, operation.dilation, strict=True)):
        reach = (taps - 1) * dilation
        padded *= size + sum(pad_pair(operation.padding, axis, reach)) + (reach if overhangs else 0)
    return padded > _FREE_PADDING + _MOST_PADDING_PER_PIXEL * math.prod(sizes)


def _type_refusal(layer: Layer, operation: Operation, isa: InstructionSet) -> str | None:
    only_moves = isinstance(operation, Movement) and not isinstance(operation, Gathering)
    spectral = isinstance(operation, Rfft | ElementwiseUnary)
    for slot, tensor in enumerate([*layer.inputs, *layer.outputs]):
        info, quantization = tensor.info, tensor.info.quantization
        if tensor.value is not None and 0 < slot < len(layer.inputs) and _packs_constants(layer, operation):
            continue
        if quantization and (quantization.per_axis or info.dtype.itemsize > 2):
            bias = (
                isinstance(operation, Contraction)
                and slot == 2 < len(layer.inputs)
                and layer.inputs[0].info.quantization
            )
            if not bias:
                return "only constant weights may be quantized per axis, or to more than 16 bits"
        if info.data_type in _MOVED_ONLY and not only_moves and not (spectral and info.dtype.kind == "c"):
            return f"it does not compute in {info.data_type}"
        if info.data_type is DataType.Float16 and not converts_halves(isa):
            return f"the {isa.name} instruction set cannot convert Float16"
    return None


def _packs_constants(layer: Layer, operation: Operation) -> bool:
    if not isinstance(operation, Contraction):
        return layer.type in ("Lstm", "UnidirectionalSequenceLstm", "QLstm", "QuantizedLstm")
    weights = layer.inputs[1].value
    return weights is not None and (isinstance(operation, Convolution) or weights.ndim == 2)


def _parameter_refusal(layer: Layer, operation: Operation) -> str | None:
    infos, y = [tensor.info for tensor in layer.inputs], layer.outputs[0].info
    x = infos[0]
    if isinstance(operation, elementwise.ELEMENTWISE):
        return None if x.dtype.kind == "c" else elementwise.refusal(operation, infos, y)
    if isinstance(operation, Contraction):
        return _contraction_refusal(layer, operation)
    if isinstance(operation, Pooling2d) and x.dtype.kind != "f" and x.dtype.itemsize > 2:
        return f"it does not pool {x.data_type}"
    if isinstance(operation, Reduce):
        exact = operation.function not in (("Prod",) if x.quantization else ("Mean",))
        if not exact and not x.data_type.is_float:
            return f"there is no kernel for {operation.function} of {x.data_type}"
    if isinstance(operation, ArgMinMax) and x.shape and (x.shape[operation.axis] or 0) > _MOST_POSITIONS:
        return f"its axis has more than {_MOST_POSITIONS:,} elements"
    if isinstance(operation, Softmax) and x.quantization and operation.beta < 0:
        return "beta is negative"
    if isinstance(operation, LayerNormalization) and any(info.quantization for info in (*infos, y)):
        return "quantized results could differ from the reference's"
    if isinstance(operation, Resize) and x.is_static and y.is_static and len(operation.targets(x.dims)) > 2:
        return "it resizes more than two axes"
    if isinstance(operation, Rfft) and (len(operation.lengths) > 1 or operation.length.bit_count() > 1):
        return "only one axis whose length is a power of two has a kernel"
    return None


def _contraction_refusal(layer: Layer, operation: Contraction) -> str | None:
    x, weights, *bias = layer.inputs
    if x.info.quantization and not operation.sums_exactly([tensor.info for tensor in layer.inputs]):
        return "its weights are not quantized along the output channels"
    if not x.info.quantization and not x.info.data_type.is_float:
        return f"it does not multiply plain {x.info.data_type}"
    if weights.info.dtype.kind != "f" and weights.info.dtype.itemsize > 2:
        return "its weights have more than 16 bits"
    if not x.info.quantization and any(
        b.info.quantization and (b.value is None or weights.value is None) for b in bias
    ):
        return "a quantized bias of float data must be a constant"
    if isinstance(operation, TransposeConvolution2d) and np.prod(operation.stride) > _MOST_PHASES:
        return f"its strides multiply to more than {_MOST_PHASES}"
    return None


def takes_activation(layer: Layer) -> bool:
    """Whether the layer's kernel has a tail, and the activation in `layer.activation` can join it."""
    info = layer.outputs[0].info
    has_tail = is_elementwise(layer) or (entry_for(layer, WITH_TAIL) is not None and expansion(layer) is None)
    return has_tail and (layer.activation is None or not elementwise.refusal(layer.activation, [info], info))
