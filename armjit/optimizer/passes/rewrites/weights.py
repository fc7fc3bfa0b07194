"""Scales and shifts of each channel, folded into the weights and the bias before them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from armjit.graph import Layer, Tensor
from armjit.layers.arithmetic import ElementwiseBinary
from armjit.layers.contraction import BatchMatMul, Contraction, FullyConnected
from armjit.layers.convolution import Convolution, DepthwiseConvolution2d
from armjit.layers.normalization import BatchNormalization
from armjit.layers.operation import to_real
from armjit.layers.reshaping import Squeeze
from armjit.optimizer.passes.driver import Replacement, Rewrite, rewrite
from armjit.optimizer.passes.edit import Declined, Edit, insist
from armjit.optimizer.passes.matching import both_ways, is_float, made_by, per_axis
from armjit.tensors import Array, DataType


class _Weighted(NamedTuple):
    """A float convolution or fully connected layer, as seen from the tensor that is scaled."""

    layer: Layer
    operation: Contraction
    squeeze: Layer | None
    """What follows the layer if it is a 1-D convolution."""
    channel_axis: int
    """Counted from the back."""
    rank: int
    """The least that the tensor can have."""


def _weighted(x: Tensor) -> _Weighted | None:
    squeeze = made_by(x, Squeeze)
    sums = x.producer.inputs[0] if squeeze else x
    operation = made_by(sums, Contraction)
    if not operation or isinstance(operation, BatchMatMul) or not is_float(sums.producer.inputs[0]):
        return None
    axis, rank = operation.channel_axes()[1], sums.info.rank or 1
    if not squeeze:
        return _Weighted(sums.producer, operation, None, axis, rank)
    if not isinstance(operation, Convolution) or squeeze.axes is None:
        return None
    dropped = {each % rank - rank for each in squeeze.axes}
    if axis in dropped:
        return None
    after = sum(each > axis for each in dropped)
    return _Weighted(sums.producer, operation, x.producer, axis + after, rank - len(dropped))


def _values(tensor: Tensor) -> Array:
    if tensor.value is None:
        raise Declined(f"the output of {tensor.producer} is no constant")
    return to_real(tensor.value, tensor.info)


def _fold(edit: Edit, source: _Weighted, scale: Array | None, shift: Array, name: str) -> Tensor:
    """The layer, with its results times `scale`, plus `shift`. Both are float64, by channel or single."""
    layer, squeeze = source.layer, source.squeeze
    edit.absorb(*([layer, squeeze] if squeeze else [layer]))
    (x, weights, *bias), like = layer.inputs, layer.outputs[0].info
    insist(weights.value is not None, "the weights are no constant")
    axis = source.operation.channel_axes()[0]
    channels = weights.info.dims[axis]
    insist(shift.size in (1, channels), "the constant has more channels than the layer")
    old_bias = _values(bias[0]) if bias else np.zeros(channels)
    with np.errstate(all="ignore"):
        new_bias = ((old_bias if scale is None else old_bias * scale) + shift).astype(like.dtype)
        insist(np.isfinite(new_bias).all(), "the bias would not be finite")
        if scale is not None:
            insist(not weights.info.quantization, "the weights are quantized")
            values = _values(weights)
            scales = scale.astype(values.dtype).reshape(-1, *[1] * (values.ndim - 1 - axis))
            values = (values * scales).astype(like.dtype, copy=False)
            insist(np.isfinite(values).all(), "the weights would not be finite")
            weights = edit.constant(values, weights.info, weights.producer.name)
    biases = [edit.constant(new_bias, like)] if bias or new_bias.any() else []
    y = edit.add(source.operation, x, weights, *biases, like=like, name=name)
    return edit.add(squeeze.operation, y, name=squeeze.name) if squeeze else y


def _batch_norm_rewrite(target: str, data_types: Sequence[DataType]) -> Rewrite:
    def fold(edit: Edit, layer: Layer, norm: BatchNormalization) -> Replacement:
        """A batch normalization folds into the weights and the bias of the layer before it."""
        x = layer.inputs[0]
        source = _weighted(x)
        if not source or x.info.data_type not in data_types or _family(source.operation) != target:
            return None
        by_channel = source.channel_axis == (-1 if norm.channel_axis < 0 else 1 - (x.info.rank or 0))
        insist(by_channel, "it normalizes another axis than the channels")
        insist(layer.outputs[0].info.data_type is x.info.data_type, "it changes the data type")
        mean, variance, beta, gamma = (_values(tensor).astype(np.float64) for tensor in layer.inputs[1:])
        with np.errstate(all="ignore"):
            scale = gamma / np.sqrt(variance + norm.epsilon)
            return _fold(edit, source, scale, beta - mean * scale, f"{source.layer.name}+{layer.name}")

    suffix = data_types[0].name if len(data_types) == 1 else ""
    return Rewrite(f"FuseBatchNormInto{target}{suffix}", (BatchNormalization,), fold)


def _family(operation: Contraction) -> str:
    if isinstance(operation, DepthwiseConvolution2d):
        return "DepthwiseConvolution2D"
    return "Convolution2D" if isinstance(operation, Convolution) else "FullyConnected"


BATCH_NORMS = [
    *(
        _batch_norm_rewrite(target, [data_type])
        for target in ("Convolution2D", "DepthwiseConvolution2D")
        for data_type in (DataType.Float32, DataType.Float16)
    ),
    _batch_norm_rewrite("FullyConnected", [DataType.Float32, DataType.Float16]),
]


@rewrite("FoldArithmeticIntoWeights", ElementwiseBinary)
def fold_arithmetic(edit: Edit, layer: Layer, operation: ElementwiseBinary) -> Replacement:
    """Add, Sub, Mul or Div by a constant for each channel folds into the weights and the bias before it."""
    function = operation.function
    if function not in ("Add", "Sub", "Mul", "Div"):
        return None
    for x, constant in both_ways(layer.inputs):
        if (value := constant.value) is None or not (source := _weighted(x)):
            continue
        along = value.shape[source.channel_axis] if value.ndim >= -source.channel_axis else 1
        insist(value.size == along and value.ndim <= source.rank, "the constant is not one for each channel")
        value, first = value.astype(np.float64).ravel(), x is layer.inputs[0]
        if function == "Add" or (function == "Sub" and first):
            return _fold(edit, source, None, value if function == "Add" else -value, source.layer.name)
        if function == "Sub":
            return _fold(edit, source, np.full(1, -1.0), value, source.layer.name)
        insist(x.info.dtype.itemsize > 2, "16-bit weights would lose precision")
        if function == "Div":
            insist(first and value.all(), "it divides by the layer's result, or by zero")
            value = 1 / value
        return _fold(edit, source, value, np.zeros_like(value), source.layer.name)
    return None


@rewrite("BatchMatMulAsFullyConnected", BatchMatMul)
def as_fully_connected(edit: Edit, layer: Layer, product: BatchMatMul) -> Replacement:
    """A product with a constant matrix becomes a fully connected layer, which can take a bias."""
    x, matrix = layer.inputs
    if (value := matrix.value) is None or value.ndim < 2:
        return None
    insist(not product.transpose_x, "the data is transposed")
    if value.ndim > 2:
        single = set(value.shape[:-2]) == {1} and value.ndim <= (x.info.rank or 0)
        insist(single and not per_axis(matrix), "the constant is a batch of matrices")
        matrix = edit.constant(value.reshape(value.shape[-2:]), matrix.info, matrix.producer.name)
    return edit.instead(FullyConnected(product.transpose_y, keep_dims=True), x, matrix)
