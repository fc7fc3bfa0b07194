"""Operators that combine neighbours or whole axes: pooling, resizing, reductions and normalizations."""

import numpy as np

from armjit.errors import UnsupportedError
from armjit.graph import Tensor
from armjit.layers.normalization import L2Normalization, Normalization
from armjit.layers.operation import axis_of
from armjit.layers.pooling import Pooling2d
from armjit.layers.reduction import ArgMinMax, LogSoftmax, Mean, Reduce, Softmax
from armjit.layers.resize import Resize
from armjit.readers.tflite.node import Node, converts
from armjit.readers.tflite.operators.weighted import padding, strides

_POOLS = {"AVERAGE_POOL_2D": "Average", "MAX_POOL_2D": "Max", "L2_POOL_2D": "L2"}
_REDUCTIONS = {
    "MEAN": "Mean",
    "SUM": "Sum",
    "REDUCE_PROD": "Prod",
    "REDUCE_MAX": "Max",
    "REDUCE_MIN": "Min",
    "REDUCE_ANY": "Max",
    "REDUCE_ALL": "Min",
}


@converts(*_POOLS)
def pool(node: Node) -> Tensor:
    size = node.option("FilterHeight"), node.option("FilterWidth")
    return node.finish(Pooling2d(_POOLS[node.record.name], size, strides(node), padding(node)), node[0])


@converts("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
def resize(node: Node) -> Tensor:
    corners, centres = node.option("AlignCorners"), node.option("HalfPixelCenters")
    if corners and centres:
        raise UnsupportedError("both AlignCorners and HalfPixelCenters")
    bilinear = node.record.name == "RESIZE_BILINEAR"
    half_pixel = "HalfPixel" if bilinear else "TfHalfPixel"
    operation = Resize(
        method="Bilinear" if bilinear else "NearestNeighbor",
        coordinates="AlignCorners" if corners else half_pixel if centres else "Asymmetric",
        rounding="HalfUp" if corners else "Floor",
    )
    return node.finish(operation, node[0], size=node.integers(1, (2,)))


@converts(*_REDUCTIONS)
def reduce(node: Node) -> Tensor:
    axes, rank = node.integers(1), node.rank(0)
    if axes.value is not None and (rank or node[0].shape == ()):
        # An axis may be named twice, and a scalar ignores them all.
        distinct = sorted({axis_of(axis, rank) for axis in axes.value.tolist()}) if rank else []
        axes = node.network.constant(np.array(distinct, np.int32))
    function = _REDUCTIONS[node.record.name]
    kind = Mean if function == "Mean" else Reduce
    return node.finish(kind(None, bool(node.option("KeepDims")), function), node[0], axes=axes)


@converts("ARG_MAX", "ARG_MIN")
def arg_min_max(node: Node) -> Tensor:
    function = "Max" if node.record.name == "ARG_MAX" else "Min"
    return node.finish(ArgMinMax(function), node[0], axis=node.integers(1, ()))


@converts("L2_NORMALIZATION")
def l2_normalization(node: Node) -> Tensor:
    return node.finish(L2Normalization(), node[0])


@converts("LOCAL_RESPONSE_NORMALIZATION")
def local_response_normalization(node: Node) -> Tensor:
    size, alpha, beta, bias = 2 * node.option("Radius") + 1, *map(node.option, ("Alpha", "Beta", "Bias"))
    return node.finish(Normalization(size=size, alpha=alpha, beta=beta, k=bias), node[0])


@converts("SOFTMAX")
def softmax(node: Node) -> Tensor:
    return node.finish(Softmax(beta=float(node.option("Beta"))), node[0])


@converts("LOG_SOFTMAX")
def log_softmax(node: Node) -> Tensor:
    return node.finish(LogSoftmax(), node[0])
