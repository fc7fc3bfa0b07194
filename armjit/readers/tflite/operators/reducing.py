"""Operators that combine neighbours or whole axes: pooling, resizing, reductions and normalizations."""

import numpy as np

from armjit.errors import UnsupportedError
from armjit.graph import Tensor
from armjit.layers.arithmetic import Comparison, Select
from armjit.layers.normalization import L2Normalization, Normalization
from armjit.layers.pooling import Pooling2d
from armjit.layers.reduction import ArgMinMax, LogSoftmax, Mean, Reduce, Softmax
from armjit.layers.resize import Resize
from armjit.readers.tflite.node import Node, converts
from armjit.readers.tflite.operators.weighted import padding, strides
from armjit.tensors import DataType, Quantization, TensorInfo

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
    operation = Pooling2d(_POOLS[node.record.name], size, strides(node), padding(node), allow_empty=True)
    return node.finish(operation, node[0] if operation.function == "L2" else node.unscaled(0))


@converts("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
def resize(node: Node) -> Tensor:
    corners, centres = node.option("AlignCorners"), node.option("HalfPixelCenters")
    if corners and centres:
        raise UnsupportedError("both AlignCorners and HalfPixelCenters")
    bilinear = node.record.name == "RESIZE_BILINEAR"
    half_pixel = "HalfPixel" if bilinear else "TfHalfPixel"
    in_fixed_point = node[0].info.dtype.itemsize == 1 and not (bilinear or corners or centres)
    operation = Resize(
        method="Bilinear" if bilinear else "NearestNeighbor",
        coordinates="AlignCorners" if corners else half_pixel if centres else "Asymmetric",
        rounding="HalfUp" if corners else "Floor",
        arithmetic="LiteRTFixedPoint" if in_fixed_point else "LiteRT",
    )
    return node.finish(operation, node.unscaled(0), size=node.integers(1, (2,)))


@converts(*_REDUCTIONS)
def reduce(node: Node) -> Tensor:
    x, axes = node[0], node.integers(1)
    if x.shape == ():
        axes = node.network.constant(np.empty(0, np.int32))  # a scalar ignores them all
    function = _REDUCTIONS[node.record.name]
    if x.info.data_type is DataType.Boolean:
        function = {"Sum": "Max", "Prod": "Min"}.get(function, function)
    kind = Mean if function == "Mean" else Reduce
    y = node.finish(kind(None, bool(node.option("KeepDims")), function), x, axes=axes)
    of_nothing = _result_of_nothing(function, y.info)
    if of_nothing is None or not _may_reduce_nothing(x, axes):
        return y
    is_empty = node.add(Comparison("Equal"), node.add(Reduce(function="Min"), node.shape_of(x)), 0)
    return node.add(Select(), is_empty, of_nothing, node.plain(y))


def _may_reduce_nothing(x: Tensor, axes: Tensor) -> bool:
    if x.shape is None:
        return True
    return not all(x.shape if axes.value is None else [x.shape[axis] for axis in axes.value])


def _result_of_nothing(function: str, info: TensorInfo) -> float | None:
    """What LiteRT stores for no elements, where that is not what the layer gives."""
    if info.dtype.kind == "f" and function in ("Max", "Min"):
        return float(np.finfo(info.dtype).min if function == "Max" else np.finfo(info.dtype).max)
    return 0 if function == "Mean" and info.dtype.kind in "iu" else None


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
    result = node.result()
    if result.quantization and result.dtype == np.uint8:  # LiteRT adds no zero point to these
        result = TensorInfo(None, result.data_type, Quantization(result.quantization.scale))
    return node.add(Softmax(beta=float(node.option("Beta"))), node[0], like=result)


@converts("LOG_SOFTMAX")
def log_softmax(node: Node) -> Tensor:
    return node.finish(LogSoftmax(), node[0])
