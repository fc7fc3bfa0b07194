"""Recipes for convolutions, matrix products, pooling and resizing."""

import dataclasses
import math
from typing import Any

import numpy as np

from armjit.graph import Layer, Tensor
from armjit.layers import contraction, convolution, pooling, resize
from armjit.layers.window import Padding, split_layout
from armjit.tensors import DataType, Dims, Quantization, TensorInfo, inverse
from armjit.testing.recipes.table import recipe
from armjit.testing.sketch import LARGEST_TENSOR, Sketch, UnfitError, kind_of, require_small


def _window(s: Sketch, sizes: Dims) -> tuple[Dims, dict[str, Any]]:
    """A window that fits, with its stride, dilation and padding. Half are square, as in real networks."""
    axes = len(sizes)
    if s.one_in(2):
        kernel = tuple(s.pick(1, 2, 3, 3, 4, 5, 7) if axes == 2 else s.between(1, 3) for _ in sizes)
        stride = tuple(s.pick(1, 1, 2, 3) for _ in sizes)
        dilation = tuple(s.pick(1, 1, 1, 2, 3) for _ in sizes)
    else:
        kernel, stride, dilation = (s.pick(1, 3, 3, 3, 2, 5),) * axes, (s.pick(1, 1, 2),) * axes, (1,) * axes
    spans = [(k - 1) * d + 1 for k, d in zip(kernel, dilation, strict=True)]
    padding: Padding = s.pick("Valid", "Same", "Same", "Same", "SameLower", "Pairs", "Pairs")
    if padding == "Pairs":
        # As wide as the window, at most: some windows then see nothing but padding.
        padding = tuple((s.between(0, min(span, 3)), s.between(0, min(span, 3))) for span in spans)
    added = [sum(pair) for pair in padding] if isinstance(padding, tuple) else [0] * axes
    if any(size + more < span for size, more, span in zip(sizes, added, spans, strict=True)):
        padding = "SameLower" if padding == "SameLower" else "Same"
    return kernel, {"stride": stride, "dilation": dilation, "padding": padding}


def _weights(s: Sketch, x: Tensor, shape: Dims, axis: int) -> Tensor:
    """Mostly constant. Float data meets quantized weights now and then."""
    require_small(shape)
    data_type, spread = x.info.data_type, math.sqrt(max(shape[axis], 1) / max(math.prod(shape), 1))
    source = s.input if s.one_in(16) else s.constant
    if not x.info.quantization and not (data_type.is_float and s.one_in(10)):
        info = TensorInfo(shape, data_type)
        return source(info, s.array(info, spread))
    unsigned = s.one_in(8) != (data_type is DataType.QAsymmU8)
    zero = 128 * unsigned + (s.between(-30, 30) if unsigned or s.one_in(6) else 0)
    stored = DataType.QAsymmU8 if unsigned else DataType.QAsymmS8 if zero else DataType.QSymmS8
    info = TensorInfo(shape, stored, Quantization(2.0 ** round(math.log2(spread / 64)), zero))
    return source(s.per_axis(info, axis) if s.one_in(2) else info)


def _contract(s: Sketch, operation: contraction.Contraction, x: Tensor, shape: Dims) -> Layer:
    """Add `operation` with weights of this shape, and mostly with a bias."""
    axis = operation.channel_axes()[0]
    weights = _weights(s, x, shape, axis)
    operands, channels = [x, weights], shape[axis]
    data, scaled = x.info.quantization, weights.info.quantization
    if operation.arity[1] > 2 and not s.one_in(4):
        if data and scaled:
            wide = x.info.dtype.itemsize > 1
            reach = 8 if s.coarse else 1 << (21 if wide else 13)
            quantization = Quantization(data.scales[0] * np.array(scaled.scales), 0, 0)
            info = TensorInfo((channels,), DataType.Signed64 if wide else DataType.Signed32, quantization)
            operands.append(s.constant(info, s.random.integers(-reach, reach, channels)))
        else:
            operands.append(s.constant(TensorInfo((channels,), x.info.data_type)))
    return s.add(operation, *operands, element=(DataType.Float32, None) if data and s.one_in(12) else None)


def _convolve(s: Sketch, operation: convolution.Convolution, x: Tensor) -> Layer:
    layout = s.layout(len(x.info.dims))
    _, sizes, channels = split_layout(x.info.dims, layout)
    kernel, steps = _window(s, sizes)
    if isinstance(operation, convolution.DepthwiseConvolution2d):
        groups, filters, depth = 1, channels * s.pick(1, 1, 1, 1, 2, 3, 8), 1
    else:
        groups = s.divisor(channels) if s.one_in(4) else 1
        filters = channels if s.one_in(4) else groups * s.channels(130 // groups)
        depth = channels // groups
    operation = dataclasses.replace(operation, layout=layout, groups=groups, **steps)
    shape = (filters, *kernel, depth)
    return _contract(s, operation, x, tuple(shape[axis] for axis in inverse(operation.weight_axes())))


@recipe("Convolution2d", "fq", [4], weight=16)
def _convolution2d(s: Sketch, x: Tensor) -> Layer:
    return _convolve(s, convolution.Convolution2d(method=s.pick("Default", *convolution.METHODS)), x)


@recipe("DepthwiseConvolution2d", "fq", [4], weight=10)
def _depthwise(s: Sketch, x: Tensor) -> Layer:
    return _convolve(s, convolution.DepthwiseConvolution2d(), x)


@recipe("Convolution3d", "fq", [5], weight=2)
def _convolution3d(s: Sketch, x: Tensor) -> Layer:
    return _convolve(s, convolution.Convolution3d(), x)


@recipe("TransposeConvolution2d", "fq", [4], weight=2)
def _transposed(s: Sketch, x: Tensor) -> Layer:
    extra = (s.pick(0, 0, 0, 1), s.pick(0, 0, 0, 1))
    size = (s.between(1, 20), s.between(1, 20)) if s.one_in(8) else None
    return _convolve(s, convolution.TransposeConvolution2d(output_padding=extra, output_size=size), x)


@recipe("FullyConnected", "fq", range(1, 5), weight=5)
def _fully_connected(s: Sketch, x: Tensor) -> Layer:
    operation, dims = contraction.FullyConnected(s.one_in(2), s.one_in(2)), x.info.dims
    depth = dims[-1] if operation.keep_dims else math.prod(dims[-s.between(1, len(dims)) :])
    shape = (depth, s.channels(LARGEST_TENSOR // max(depth, 1)))
    return _contract(s, operation, x, shape[::-1] if operation.transpose_weights else shape)


@recipe("BatchMatMul", "fqi", range(1, 5), weight=4)
def _batch_matmul(s: Sketch, x: Tensor) -> Layer:
    dims = x.info.dims
    operation = contraction.BatchMatMul(len(dims) > 1 and s.one_in(3), s.one_in(2))
    matrix = (dims[-2 if operation.transpose_x else -1], s.channels())
    shape = (*s.broadcastable(dims[:-2]), *(matrix[::-1] if operation.transpose_y else matrix))
    if s.one_in(2):
        return _contract(s, operation, x, shape)
    if not operation.transpose_y and s.one_in(8):
        shape = matrix[:1]
    return s.add(operation, x, s.operand(shape, x.info.data_type))


@recipe("MatMulInteger", "i", range(2, 5), weight=4)
def _matmul_integer(s: Sketch, x: Tensor) -> Layer:
    if x.info.dtype.itemsize > 1:
        raise UnfitError
    data_type, columns = s.pick(DataType.Signed8, DataType.Unsigned8), s.channels()
    weights = s.pick(s.constant, s.constant, s.input)(TensorInfo((x.info.dims[-1], columns), data_type))
    zero = s.operand(s.pick((), (), (x.info.dims[-2], 1)), x.info.data_type)
    weights_zero = s.constant(TensorInfo(s.pick((), (columns,)), data_type))
    return s.add(contraction.MatMulInteger(), x, weights, zero, weights_zero)


def _pool(kind: type[pooling.Pooling2d], s: Sketch, x: Tensor) -> Layer:
    layout = s.layout(len(x.info.dims))
    sizes = split_layout(x.info.dims, layout)[1]
    size, steps = _window(s, sizes)
    if all(sizes) and s.one_in(8):
        size, steps = sizes, {}
    function = (
        s.pick("Max", "Average", "Max", "Average", "L2") if kind_of(x.info.data_type) in "fq" else "Max"
    )
    steps |= {"ceiling": s.one_in(4), "count_padding": s.one_in(3), "count_overhang": s.one_in(6)}
    return s.add(kind(function, size, layout=layout, **steps), x)


@recipe("Pooling2d", "fqi", [4], weight=6)
def _pooling2d(s: Sketch, x: Tensor) -> Layer:
    return _pool(pooling.Pooling2d, s, x)


@recipe("Pooling3d", "fq", [5], weight=2)
def _pooling3d(s: Sketch, x: Tensor) -> Layer:
    return _pool(pooling.Pooling3d, s, x)


@recipe("Resize", "fq", [4], weight=3)
def _resize(s: Sketch, x: Tensor) -> Layer:
    target: dict[str, Any] = {"size": (s.between(1, 20), s.between(1, 20))}
    if s.one_in(2):
        target = {"scales": s.pick((2.0, 2.0), (2.0, 2.0), (0.5, 3.0), (1.5, 0.75), (1.0, 4.0))}
    operation = resize.Resize(
        method=s.pick("NearestNeighbor", "Bilinear"),
        coordinates=s.pick(*resize.COORDINATES),
        rounding=s.pick(*resize.ROUNDINGS),
        layout=s.layout(4),
        arithmetic=s.pick(*resize.ARITHMETICS),
        **target,
    )
    return s.add(operation, x)
