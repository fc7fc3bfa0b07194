"""A product of data that is rounded to bytes and constant 8-bit or smaller weights, as one of integers.

    y = (bytes @ weights - zero * the sums of the weights) * the data's scale * the weights' scales + bias

All after the product joins its epilogue.
"""

from dataclasses import replace

import numpy as np

from armjit.backends.cpu_acc.decompose.parts import Decomposition, Parts
from armjit.backends.cpu_acc.decompose.windows import is_narrow, transpose_convolution2d
from armjit.backends.cpu_acc.ir.geometry import Geometry
from armjit.backends.cpu_acc.ir.operations import QuantizeRows
from armjit.graph import Layer, Tensor
from armjit.layers.contraction import BatchMatMul, Contraction, FullyConnected
from armjit.layers.convolution import Convolution, TransposeConvolution2d
from armjit.layers.dynamic_range import RoundToBytes
from armjit.layers.low_bit import BlockFullyConnected, unpack_codes
from armjit.layers.reshaping import BroadcastTo
from armjit.tensors import Array, DataType, Quantization, TensorInfo

_STEPS = TensorInfo(None, DataType.QAsymmS8, Quantization(1.0))
_BYTES, _SUMS, _FLOATS = (TensorInfo(None, DataType[name]) for name in ("Signed8", "Signed32", "Float32"))


def _rounding_of(layer: Layer) -> RoundToBytes | None:
    """That of the data, if the weights are constant and there is something to multiply."""
    x, weights = layer.inputs[:2]
    if type(rounding := x.producer.operation) is not RoundToBytes or weights.value is None:
        return None
    filled = all(t.info.is_static and t.info.size for t in (x, weights, *layer.outputs))
    return rounding if filled else None


def _has_integer_sums(layer: Layer) -> bool:
    """Whether each sum has one scale, and fits int32."""
    if not (rounding := _rounding_of(layer)):
        return False
    operation, (x, weights) = layer.operation, (tensor.info for tensor in layer.inputs[:2])
    assert isinstance(operation, Contraction)
    if (
        weights.dtype.itemsize > 1
        or not weights.quantization
        or not operation.sums_exactly([_STEPS, weights])
    ):
        return False
    if isinstance(operation, Convolution):
        shape, axis = Geometry.of(layer), rounding.axis % len(x.dims)
        is_pointwise = all(
            s.kernel == s.stride == 1 and s.count == s.size and not s.before for s in shape.slides
        )
        # A depthwise kernel sums in floats either way.
        fits = (axis <= 1 or (is_pointwise and operation.layout == "NHWC")) and not shape.is_depthwise
    elif isinstance(operation, FullyConnected):
        depth = weights.dims[operation.transpose_weights]
        fits = operation.keep_dims or (len(x.dims) == 2 and x.dims[1] == depth)
    else:
        assert isinstance(operation, BatchMatMul)
        fits = not operation.transpose_x and min(len(x.dims), len(weights.dims)) > 1
    bounds, zeros = np.iinfo(weights.dtype), weights.quantization.zero_points
    largest = max(bounds.max - min(zeros), max(zeros) - bounds.min)
    return fits and weights.size // weights.dims[operation.channel_axes()[0]] * largest * 255 < 2**31


def _quantized(
    parts: Parts, rounded: Tensor, like: TensorInfo, padding: tuple[tuple[int, int], ...] = ()
) -> list[Tensor]:
    """The bytes, the scale and the zero point. Products of the same data share them."""
    rounding, (x,) = rounded.producer.operation, rounded.producer.inputs
    assert isinstance(rounding, RoundToBytes)
    operation = QuantizeRows(rounding, padding or ((0, 0),) * len(x.info.dims))
    for other in x.consumers:
        if other.operation == operation and other.outputs[0].info.data_type is like.data_type:
            return other.outputs
    shapes = operation.shapes(x.info.dims)
    outputs = [info.with_shape(shape) for info, shape in zip((like, _FLOATS, _SUMS), shapes, strict=True)]
    return parts.add_all(operation, [x], outputs)


def _has_zero_point(rounded: Tensor) -> bool:
    rounding = rounded.producer.operation
    return isinstance(rounding, RoundToBytes) and rounding.scheme != "Symmetric"


def _totals(parts: Parts, operation: Contraction, x: Tensor, weights: Tensor) -> Tensor:
    """What the sums would be if all the data were 1."""
    assert weights.value is not None and weights.info.quantization
    zeros = weights.info.quantization.broadcast(weights.value.ndim)[1]

    def summed(*axes: int) -> Array:
        assert weights.value is not None
        count = np.prod([weights.value.shape[axis] for axis in axes])
        return np.asarray(weights.value.sum(axes, np.int32, keepdims=True) - count * zeros, np.int32)

    channel, place = operation.channel_axes()
    if isinstance(operation, TransposeConvolution2d):
        # Each pixel meets other taps, so an image of ones with one channel for each group is convolved.
        shape = list(x.info.dims)
        shape[0], shape[place] = 1, operation.groups
        ones = parts.add(BroadcastTo(tuple(shape)), parts.scalar(1.0))
        filters = parts.network.constant(summed(operation.weight_axes()[3]).astype(np.float32))
        return parts.convert(parts.add(operation, ones, filters), _SUMS)
    if isinstance(operation, BatchMatMul):
        return parts.network.constant(summed(-1).mT if operation.transpose_y else summed(-2))
    totals = summed(*(axis for axis in range(weights.value.ndim) if axis != channel))
    return parts.network.constant(totals.reshape(-1, *[1] * (-1 - place)))


def _on_integers(parts: Parts, operation: Contraction, x: Tensor, weights: Tensor, *bias: Tensor) -> Tensor:
    padding = [(0, 0)] * len(x.info.dims)
    if isinstance(operation, Convolution):
        operation = replace(operation, method="Default")  # it was chosen for floats
        if not isinstance(operation, TransposeConvolution2d):
            # The padding must hold the zero point, which only the run tells.
            shape = Geometry.of(parts.layer)
            padding[shape.order[1]], padding[shape.order[2]] = ((s.before, s.after) for s in shape.slides)
            operation = replace(operation, padding="Valid")
    steps, scale, zero = _quantized(parts, x, _STEPS, tuple(padding))
    dims = operation.shape(steps.info.dims, weights.info.dims)
    (sums,) = parts.add_all(operation, [steps, weights], [_SUMS.with_shape(dims)])
    if _has_zero_point(x):
        sums = parts.binary("Sub", sums, parts.binary("Mul", zero, _totals(parts, operation, x, weights)))

    assert weights.info.quantization
    by_channel = (-1, *[1] * (-1 - operation.channel_axes()[1]))
    scales = parts.network.constant(
        np.array(weights.info.quantization.scales, np.float32).reshape(by_channel)
    )
    y = parts.binary("Mul", parts.binary("Mul", parts.convert(sums, _FLOATS), scale), scales)
    for each in bias:
        y = parts.binary("Add", y, parts.reshape(parts.real(each), by_channel))
    return parts.reshape(y, parts.result.dims)


def _takes_bytes(layer: Layer) -> bool:
    operation = layer.operation
    assert isinstance(operation, BlockFullyConnected)
    constant = all(tensor.value is not None for tensor in layer.inputs[1:])
    return constant and not operation.quantize_data and _rounding_of(layer) is not None


def _block_totals(
    operation: BlockFullyConnected, depth: int, codes: Array, scales: Array, zeros: Array
) -> Array:
    """The sum of each channel's weights. Only the last block, which may reach beyond the row, is unpacked."""
    block, mask = operation.block(codes.shape), 2**operation.bits - 1
    sums = np.sum([(codes >> shift & mask).sum(-1, np.int32) for shift in range(0, 8, operation.bits)], 0)
    counts = np.minimum(depth - block * np.arange(codes.shape[1]), block)
    sums[:, -1] = unpack_codes(codes[:, -1], operation.bits)[:, : counts[-1]].sum(-1)
    return np.asarray(((sums - counts * zeros) * scales).sum(-1), np.float32)


def _blocks_on_integers(parts: Parts, operation: BlockFullyConnected, x: Tensor, *others: Tensor) -> Tensor:
    weights, bias = others[:3], others[3:]
    steps, scale, zero = _quantized(parts, x, _BYTES)
    y = parts.add(operation, steps, *weights)
    if _has_zero_point(x):
        totals = _block_totals(operation, int(x.info.dims[-1]), *(np.asarray(t.value) for t in weights))
        offsets = parts.binary("Mul", parts.convert(zero, _FLOATS), parts.network.constant(totals))
        y = parts.binary("Sub", y, offsets)
    y = parts.binary("Mul", y, scale)
    return parts.binary("Add", y, *bias) if bias else y


def _transposed(parts: Parts, operation: TransposeConvolution2d, *inputs: Tensor) -> Tensor:
    """A narrow one first becomes a plain convolution of the same data."""
    build = transpose_convolution2d if is_narrow(parts.layer) else _on_integers
    return build(parts, operation, *inputs)


CONTRACTION = Decomposition(_has_integer_sums, _on_integers)
BLOCKS = Decomposition(_takes_bytes, _blocks_on_integers)
TRANSPOSED = Decomposition(lambda layer: _has_integer_sums(layer) or is_narrow(layer), _transposed)
