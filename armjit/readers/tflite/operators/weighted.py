"""Convolutions and matrix products."""

import struct

import numpy as np

from armjit.errors import UnsupportedError
from armjit.graph import Tensor
from armjit.layers.boundary import Input
from armjit.layers.contraction import BatchMatMul, Contraction, FullyConnected, MatMulInteger
from armjit.layers.convolution import (
    Convolution,
    Convolution2d,
    Convolution3d,
    DepthwiseConvolution2d,
    TransposeConvolution2d,
)
from armjit.layers.low_bit import BLOCK_MULTIPLE
from armjit.layers.reshaping import Reshape, Transpose
from armjit.layers.slicing import Concat, Slice, StridedSlice
from armjit.readers.tflite.node import Node, Operand, converts, require
from armjit.readers.tflite.operators.dynamic_range import (
    is_hybrid,
    multiply_packed,
    rounded_images,
    rounded_rows,
)
from armjit.readers.tflite.tensors import packed_rows
from armjit.tensors import DataType, Dims, Quantization


def padding(node: Node) -> str:
    return node.choice("Padding", "Padding", {"SAME": "Same", "VALID": "Valid"})


def strides(node: Node, axes: str = "HW") -> Dims:
    return tuple(node.option(f"Stride{axis}") for axis in axes)


def _dilations(node: Node, axes: str = "HW") -> Dims:
    return tuple(node.option(f"Dilation{axis}Factor") for axis in axes)


def weights_for_floats(node: Node, weights: Tensor) -> Tensor:
    """The weights of an operator on float data. Early converters labelled their int8 weights as uint8."""
    quantization = weights.info.quantization
    if quantization and weights.info.dtype == np.uint8 and weights.value is not None:
        signed = Quantization(quantization.scales, 0, quantization.axis)
        return node.network.constant(weights.value.view(np.int8), signed, weights.name)
    narrow = weights.info.data_type.is_float and weights.info.dtype.itemsize == 2
    return node.dequantized(weights) if narrow else weights


def _contract(node: Node, operation: Contraction, data: int = 0, bias: int = 2, **late: Tensor) -> Tensor:
    """`data` and `bias` are positions among the inputs. The weights always come second."""
    inputs = [node[data], node.weights(1)]
    if node[data].info.dtype == np.float32:
        inputs[1] = weights_for_floats(node, inputs[1])
        if isinstance(operation, FullyConnected) and (is_hybrid(*inputs) or node.declared(1).blocks):
            depth = node.add(Slice((1,), (1,)), node.shape_of(inputs[1]))
            inputs[0] = rounded_rows(node, inputs[0] if operation.keep_dims else _flattened(node, depth))
        elif is_hybrid(*inputs) and node.record.name in ("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV"):
            assert isinstance(operation, Convolution)
            inputs[0] = rounded_images(node, inputs[0], operation)
    elif all(tensor.info.quantization for tensor in inputs):
        exact = operation.sums_exactly([tensor.info for tensor in inputs])
        if not exact:
            raise UnsupportedError("scales along another axis than the weights' output channels")
    return node.finish(operation, *inputs, *_bias(node, bias), **late)


def _bias(node: Node, position: int) -> list[Tensor]:
    if not node.has(position):
        return []
    return [node[position] if node.rank(position) == 1 else node.add(Reshape((-1,)), node[position])]


def _flattened(node: Node, depth: Operand) -> Tensor:
    """The data as a matrix. `depth` has one element."""
    return node.add(Reshape(), node[0], target=node.add(Concat(), np.array([-1], np.int32), depth))


@converts("CONV_2D")
def conv_2d(node: Node) -> Tensor:
    groups = max(node.dims(0, rank=4)[3] // max(node.dims(1, rank=4)[3], 1), 1)
    operation = Convolution2d(strides(node), padding(node), _dilations(node), groups, allow_empty=True)
    if not (_has_open_depth(node, 0) or _has_open_depth(node, 1)):
        return _contract(node, operation)
    quotient = node.binary("Div", node.extent_of(node[0], 3), node.extent_of(node[1], 3))
    return _contract(node, operation, groups=node.binary("Maximum", quotient, 1))


def _has_open_depth(node: Node, position: int) -> bool:
    """Whether the last extent may differ from the stored one, beyond just not having been inferred yet."""
    tensor = node[position]
    if tensor.shape is not None and tensor.shape[-1] is not None:
        return False
    is_open_input = tensor.shape is not None and isinstance(tensor.producer.operation, Input)
    return is_open_input or node.declared(position).signature[-1:] == (-1,)


@converts("DEPTHWISE_CONV_2D")
def depthwise_conv_2d(node: Node) -> Tensor:
    operation = DepthwiseConvolution2d(strides(node), padding(node), _dilations(node), allow_empty=True)
    return _contract(node, operation)


@converts("CONV_3D")
def conv_3d(node: Node) -> Tensor:
    operation = Convolution3d(strides(node, "DHW"), padding(node), _dilations(node, "DHW"), allow_empty=True)
    return _contract(node, operation)


@converts("TRANSPOSE_CONV")
def transpose_conv(node: Node) -> Tensor:
    size = node.add(Slice((1,), (2,)), node.integers(0, (4,)))
    operation = TransposeConvolution2d(strides(node), padding(node))
    return _contract(node, operation, data=2, bias=3, output_size=size)


@converts("custom operator 'Convolution2DTransposeBias'")
def transpose_conv_with_bias(node: Node) -> Tensor:
    """MediaPipe's. Its options are a C struct: the padding (1 is same, 2 valid) and two strides."""
    options = node.record.custom_options
    require(len(options) >= 12, f"its options take 12 bytes, not {len(options)}")
    mode, stride_w, stride_h = struct.unpack_from("<3i", options)
    if mode not in (1, 2):
        raise UnsupportedError(f"padding = {mode}")
    shape = node[0].shape
    size = node.result().dims[1:3] if shape and None not in shape[1:3] else ()
    operation = TransposeConvolution2d(
        (stride_h, stride_w), "Same" if mode == 1 else "Valid", output_size=size or None
    )
    return _contract(node, operation)


@converts("FULLY_CONNECTED")
def fully_connected(node: Node) -> Tensor:
    operation, weights = FullyConnected(True, bool(node.option("KeepNumDims"))), node.declared(1)
    bias = _bias(node, 2)
    floats = all(x.info.data_type is DataType.Float32 for x in (node[0], *bias))
    rows = packed_rows(weights) if floats and all(x.value is not None for x in bias) else None
    if rows is None or (rows.scales.shape[1] > 1 and rows.block % BLOCK_MULTIPLE):
        return _contract(node, operation)
    x, depth = node[0], np.array(weights.shape[1:], np.int32)
    # The layer would take any rows that end in its last block, so a Reshape checks their length.
    if not operation.keep_dims:
        x = _flattened(node, depth)
    elif not x.shape or x.shape[-1] != weights.shape[1]:
        outer = node.add(StridedSlice((0,), (-1,), (1,)), node.shape_of(x))
        x = node.add(Reshape(), x, target=node.add(Concat(), outer, depth))
    return node.activated(multiply_packed(node, rounded_rows(node, x), rows, *bias))


def _swapped(node: Node, x: Tensor, position: int) -> Tensor:
    """The transposed matrices of `x`, which stands for this input."""
    rank = node.rank(position)
    return node.add(Transpose((*range(rank - 2), rank - 1, rank - 2)), x)


@converts("BATCH_MATMUL")
def batch_matmul(node: Node) -> Tensor:
    swaps = bool(node.option("AdjX")), bool(node.option("AdjY"))
    if is_hybrid(node[0], node.weights(1)):
        x = _swapped(node, node[0], 0) if swaps[0] else node[0]
        return node.finish(BatchMatMul(False, swaps[1]), rounded_rows(node, x), node.weights(1))
    if node[0].info.dtype != np.int8 or node.result().dtype != np.int32:
        return node.finish(BatchMatMul(*swaps), node[0], node.weights(1))
    # The result is the sums of the stored values, whatever their zero points.
    matrices = []
    for position, swap in enumerate(swaps):
        x = node.plain(node[position])
        matrices.append(_swapped(node, x, position) if swap else x)
    return node.add(MatMulInteger(), *matrices, 0, 0)
