"""The operators on integers that ONNX Runtime's quantizer writes, in the domain com.microsoft."""

from functools import partial

import numpy as np

from armjit.errors import ModelFormatError
from armjit.graph import Tensor
from armjit.layers.activation import Activation
from armjit.layers.arithmetic import ElementwiseBinary, Select
from armjit.layers.contraction import FullyConnected
from armjit.layers.conversion import DynamicQuantize
from armjit.layers.reduction import Mean
from armjit.layers.reshaping import Squeeze, Transpose
from armjit.layers.slicing import Concat
from armjit.readers.onnx.lowering import MICROSOFT, Flag, lowers
from armjit.readers.onnx.operators.pooling import average
from armjit.readers.onnx.operators.products import is_bias
from armjit.readers.onnx.operators.quantized import Scaling, mat_mul_integer, on_integers
from armjit.readers.onnx.operators.reduction import along_rows
from armjit.readers.onnx.operators.windows import AutoPad, Window
from armjit.readers.onnx.scope import Node
from armjit.tensors import Dims, TensorInfo, inverse

q_linear = partial(lowers, domains=[MICROSOFT], quantized=True)


@q_linear("QLinearAdd", "QLinearMul")
def arithmetic(
    node: Node,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor | None,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor | None,
    y_scale: Tensor,
    y_zero: Tensor | None = None,
) -> Tensor:
    build = partial(node.layer, ElementwiseBinary(node.operator.removeprefix("QLinear")))
    operands = (a, Scaling(a_scale, a_zero)), (b, Scaling(b_scale, b_zero))
    return on_integers(node, build, Scaling(y_scale, y_zero), *operands)


@q_linear("QLinearSigmoid", "QLinearLeakyRelu")
def activation(
    node: Node,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor | None,
    y_scale: Tensor,
    y_zero: Tensor | None = None,
    *,
    alpha: float = 0.01,
) -> Tensor:
    operation = Activation("Sigmoid") if node.operator == "QLinearSigmoid" else Activation("LeakyReLu", alpha)
    build = partial(node.layer, operation)
    return on_integers(node, build, Scaling(y_scale, y_zero), (x, Scaling(x_scale, x_zero)))


@q_linear("QLinearSoftmax")
def softmax(
    node: Node,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor | None,
    y_scale: Tensor,
    y_zero: Tensor,
    *,
    opset: int,
    axis: int = -1,
) -> Tensor:
    build = partial(along_rows, node, "Softmax", axis=axis, opset=opset)
    return on_integers(node, build, Scaling(y_scale, y_zero), (x, Scaling(x_scale, x_zero)))


@q_linear("QLinearConcat")
def concat(node: Node, y_scale: Tensor, y_zero: Tensor, *triples: Tensor, axis: int) -> Tensor:
    if not triples or len(triples) % 3:
        raise ModelFormatError("each of its parts is a tensor, a scale and a zero point")
    operands = [(triples[i], Scaling(triples[i + 1], triples[i + 2])) for i in range(0, len(triples), 3)]
    return on_integers(node, partial(node.layer, Concat(axis)), Scaling(y_scale, y_zero), *operands)


@q_linear("QLinearWhere")
def where(
    node: Node,
    condition: Tensor,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
) -> Tensor:
    operands = (a, Scaling(a_scale, a_zero)), (b, Scaling(b_scale, b_zero))
    return on_integers(node, partial(node.layer, Select(), condition), Scaling(y_scale, y_zero), *operands)


@q_linear("QLinearGlobalAveragePool")
def global_average_pool(
    node: Node,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
    *,
    channels_last: Flag = 0,
) -> Tensor:
    axes = node.range(node.sub(node.rank(x), channels_last), 2 - channels_last)
    build = partial(node.layer, Mean(keep_dims=True), axes=axes)
    return on_integers(node, build, Scaling(y_scale, y_zero), (x, Scaling(x_scale, x_zero)))


@q_linear("QLinearAveragePool")
def average_pool(
    node: Node,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor | None,
    y_scale: Tensor,
    y_zero: Tensor | None = None,
    *,
    kernel_shape: Dims,
    strides: Dims = (),
    pads: Dims = (),
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: Flag = 0,
    count_include_pad: Flag = 0,
    channels_last: Flag = 0,
) -> Tensor:
    window = Window(kernel_shape, strides, (), pads, auto_pad)
    last = (0, *range(2, len(kernel_shape) + 2), 1)

    def build(x: Tensor, like: TensorInfo | None) -> Tensor:
        x = node.layer(Transpose(inverse(last)), x) if channels_last else x
        y = average(node, window, x, ceil_mode, count_include_pad, count_include_pad, like)
        return node.layer(Transpose(last), y) if channels_last else y

    return on_integers(node, build, Scaling(y_scale, y_zero), (x, Scaling(x_scale, x_zero)))


@q_linear("QGemm")
def gemm(
    node: Node,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    c: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero: Tensor | None = None,
    *,
    alpha: float = 1.0,
    transA: Flag = 0,
    transB: Flag = 0,
) -> Tensor:
    """`c` is on the scale of the sums. Without `y_scale`, the result is float."""
    a = node.layer(Transpose((1, 0)), a) if transA else a
    data, weights = Scaling(a_scale, a_zero), Scaling(node.mul(b_scale, alpha), b_zero, 1 - transB)
    result = y_scale and Scaling(y_scale, y_zero)
    like = result.result(a.info.dtype) if result else TensorInfo(None, np.float32)
    typed_a, typed_b = data.typed(node, a), weights.typed(node, b)
    product = FullyConnected(transpose_weights=bool(transB), keep_dims=True)
    if typed_a and typed_b and like and (c is None or is_bias(c, b, transB)):
        return node.layer(product, typed_a, typed_b, *filter(None, [c]), like=like)
    y = node.layer(product, data.dequantize(node, a), weights.dequantize(node, b))
    if c is not None:
        y = node.add(y, node.mul(node.cast(c, np.float32), node.mul(a_scale, weights.scale)))
    return result.quantize(node, y, a.info.dtype) if result else y


@lowers("MatMulIntegerToFloat", domains=[MICROSOFT])
def mat_mul_integer_to_float(
    node: Node,
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Tensor | None = None,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    sums = node.cast(mat_mul_integer(node, a, b, a_zero, b_zero), np.float32)
    if a.info.rank == 1 and (b_scale.info.rank or 0) > 1:  # the product of a vector has no axis for rows
        b_scale = node.layer(Squeeze((-2,)), b_scale)
    y = node.mul(sums, node.mul(node.cast(a_scale, np.float32), node.cast(b_scale, np.float32)))
    y = node.cast(y, a_scale.info.dtype)
    y = y if bias is None else node.add(y, bias)
    return node.scalar(y) if sums.shape == () else y


@lowers("DynamicQuantizeMatMul", domains=[MICROSOFT])
def dynamic_quantize_mat_mul(
    node: Node,
    a: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    a, a_scale, a_zero = node.layers(DynamicQuantize(), a)
    return mat_mul_integer_to_float(
        node, a, b, node.expect(a_scale, ()), b_scale, node.expect(a_zero, ()), b_zero, bias
    )
