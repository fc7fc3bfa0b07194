"""How much work a layer is. Tensors of unknown size count as nothing, and symbolic ones as typical."""

from armjit.extents import typical
from armjit.graph import Layer
from armjit.layers.contraction import BatchMatMul, Contraction, MatMulInteger
from armjit.layers.convolution import TransposeConvolution2d


def multiply_adds(layer: Layer) -> int:
    return typical(_multiply_adds(layer))


def _multiply_adds(layer: Layer) -> int:
    operation = layer.operation
    if not isinstance(operation, Contraction | MatMulInteger):
        return 0
    x, weights, y = layer.inputs[0].info, layer.inputs[1].info, layer.outputs[0].info
    if not all(info.is_static and info.size for info in (x, weights, y)):
        return 0
    if isinstance(operation, BatchMatMul | MatMulInteger):
        return y.size * x.dims[-2 if isinstance(operation, BatchMatMul) and operation.transpose_x else -1]
    weight_axis, channel_axis = operation.channel_axes()
    if isinstance(operation, TransposeConvolution2d):
        return x.size // x.dims[channel_axis] * weights.size
    return y.size * weights.size // weights.dims[weight_axis]


def bytes_touched(layer: Layer) -> int:
    return sum(typical(x.info.nbytes) for x in (*layer.inputs, *layer.outputs) if x.info.is_static)
