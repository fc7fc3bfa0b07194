"""Operators that scale values by statistics."""

from typing import Literal

import numpy as np
from onnx import TensorProto

from armjit.errors import UnsupportedError
from armjit.graph import Tensor
from armjit.layers.normalization import (
    BatchNormalization,
    InstanceNormalization,
    LayerNormalization,
    Normalization,
)
from armjit.readers.onnx.constants import data_type_of
from armjit.readers.onnx.lowering import Flag, lowers
from armjit.readers.onnx.operators.reduction import reduce
from armjit.readers.onnx.scope import Node
from armjit.tensors import Dims


@lowers("BatchNormalization")
def batch_normalization(
    node: Node,
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: Flag = 1,
    training_mode: Literal[0] = 0,
) -> Tensor:
    if any(node.outputs[1:]):
        raise UnsupportedError("the outputs for training")
    if not spatial or x.info.rank == 1:
        # The statistics have the shape of one sample.
        scale, bias, mean, variance = (node.cast(t, x.info.dtype) for t in (scale, bias, mean, variance))
        factor = node.div(scale, node.unary("Sqrt", node.add(variance, epsilon)))
        return node.add(node.mul(node.sub(x, mean), factor), bias)
    return node.layer(BatchNormalization(epsilon, "NCHW"), x, mean, variance, bias, scale)


def _scale_channels(node: Node, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    return node.add(node.mul(x, node.per_channel(scale, x)), node.per_channel(bias, x))


@lowers("InstanceNormalization")
def instance_normalization(
    node: Node, x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5
) -> Tensor:
    return _scale_channels(
        node, node.layer(InstanceNormalization(epsilon=epsilon, layout="NCHW"), x), scale, bias
    )


@lowers("GroupNormalization")
def group_normalization(
    node: Node,
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = TensorProto.FLOAT,
) -> Tensor:
    """The scale and the bias are for each group in opset 18, and for each channel from 21 on."""
    groups = node.layer(LayerNormalization(-1, epsilon), node.reshape(x, 0, num_groups, -1, zero_keeps=True))
    if node.opset < 21:
        return node.reshape(_scale_channels(node, groups, scale, bias), node.shape(x))
    return _scale_channels(node, node.reshape(groups, node.shape(x)), scale, bias)


def normalize_rows(
    node: Node,
    operation: LayerNormalization,
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None,
    stash_type: int = TensorProto.FLOAT,
) -> list[Tensor]:
    """The result, then the mean (if it is `centred`) and the reciprocal of the deviation."""
    x = node.cast(x, scale.info.dtype)
    results = [node.layer(operation, x, scale, *filter(None, [bias]))]
    if any(node.outputs[1:3]):
        axes = node.range(0 if operation.axis < 0 else node.rank(x), operation.axis)
        x = node.cast(x, data_type_of(stash_type))
        if operation.centred:
            results.append(reduce(node, "Mean", x, axes, 1))
            x = node.sub(x, results[-1])
        variance = reduce(node, "Mean", node.mul(x, x), axes, 1)
        results.append(node.unary("Rsqrt", node.add(variance, operation.epsilon)))
    return results


@lowers("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization")
def layer_normalization(
    node: Node,
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = TensorProto.FLOAT,
) -> list[Tensor]:
    """ONNX Runtime's optimizer writes RMSNormalization as SimplifiedLayerNormalization, in any opset."""
    operation = LayerNormalization(axis, epsilon, centred=node.operator == "LayerNormalization")
    return normalize_rows(node, operation, x, scale, bias, stash_type)


@lowers("LpNormalization")
def lp_normalization(node: Node, x: Tensor, *, axis: int = -1, p: Literal[1, 2] = 2) -> Tensor:
    real = node.widened(x)
    terms = node.unary("Abs", real) if p == 1 else node.mul(real, real)
    total = reduce(node, "Sum", terms, node.constant([axis], np.int64), 1)
    norm = node.select(node.compare("Equal", total, 0), 1, total if p == 1 else node.unary("Sqrt", total))
    return node.cast(node.div(real, norm), x.info.dtype)


@lowers("MeanVarianceNormalization")
def mean_variance(node: Node, x: Tensor, *, axes: Dims = (0, 2, 3), epsilon: float = 1e-9) -> Tensor:
    """ONNX's own function takes the variance as a difference of squares, which loses a small one."""
    chosen = node.constant(axes, np.int64) if axes else None
    centred = node.sub(x, reduce(node, "Mean", x, chosen, 1))
    deviation = node.unary("Sqrt", reduce(node, "Mean", node.mul(centred, centred), chosen, 1))
    return node.div(centred, node.add(deviation, epsilon))


@lowers("LRN")
def local_response(
    node: Node, x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    return node.layer(Normalization(size, alpha / size, beta, bias, layout="NCHW", exact_size=True), x)
