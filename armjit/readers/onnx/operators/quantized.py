"""Quantization: the pairs around float operators, and the operators on integers.

In ONNX a quantized tensor is plain integers, and its scale is another input. Constant scales become part
of the tensor's type here. Others, and those that no Quantization can hold, lower to plain arithmetic.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from armjit.errors import InvalidArgumentError, ModelFormatError
from armjit.graph import Tensor
from armjit.layers.contraction import MatMulInteger
from armjit.layers.conversion import Dequantize, DynamicQuantize, Quantize
from armjit.layers.gathering import Gather
from armjit.layers.operation import per_tensor
from armjit.layers.reshaping import ExpandDims, Squeeze, Transpose
from armjit.layers.slicing import Concat, Pad
from armjit.readers.onnx.blocked import Blocked, are_constant
from armjit.readers.onnx.builder import END
from armjit.readers.onnx.constants import data_type_of
from armjit.readers.onnx.lowering import MICROSOFT, Flag, lowers
from armjit.readers.onnx.operators.products import multiply
from armjit.readers.onnx.operators.windows import AutoPad, Window, convolve
from armjit.readers.onnx.scope import Node
from armjit.tensors import Dims, Quantization, TensorInfo, inverse


@dataclass(frozen=True)
class Scaling:
    """A scale and a zero point: one of each, one along `axis`, or one for each `block` along it."""

    scale: Tensor
    zero: Tensor | None = None
    axis: int = 1
    block: int = 0

    def quantization(self, x: Tensor | None = None) -> Quantization | None:
        """What a type can say of it, for a tensor like `x`."""
        scales, zeros = self.scale.value, np.zeros((), np.int64) if self.zero is None else self.zero.value
        if scales is None or zeros is None or self.block:
            return None
        per_axis = max(scales.size, zeros.size) > 1
        if per_axis and (x is None or x.shape is None or max(scales.ndim, zeros.ndim) > 1):
            return None
        try:
            axis = self.axis + len(x.shape) * (self.axis < 0) if per_axis and x and x.shape else None
            return Quantization(scales, zeros, axis)
        except InvalidArgumentError:
            return None  # a scale of 0, as for a channel that is never used, or a negative one

    def spread(self, node: Node, values: Tensor, x: Tensor) -> Tensor:
        """The scales or the zero points, shaped to broadcast against `x`."""
        if self.block:
            blocks = node.div(node.range(node.extent(x, self.axis)), self.block)
            return node.layer(Gather(self.axis), values, blocks)
        if values.shape in ((), (1,)):
            return node.scalar(values)
        if (values.info.rank or 0) > 1:
            return values
        if values.info.is_static:
            return node.per_channel(values, x, self.axis)
        # There may turn out to be one value, and then `x` need not have the axis.
        axes = node.range(node.rank(x))
        axes = axes if self.axis >= 0 else node.sub(axes, node.rank(x))
        return node.reshape(values, node.select(node.compare("Equal", axes, self.axis), -1, 1))

    def typed(self, node: Node, x: Tensor) -> Tensor | None:
        """The integers `x` with this quantization in their type, if that can be."""
        if x.info.dtype.kind not in "iu" or (self.zero and self.zero.info.dtype != x.info.dtype):
            raise ModelFormatError(f"it takes integers, and a zero point of their type, not {x.info}")
        quantization = self.quantization(x)
        return node.reinterpret(x, quantization) if quantization else None

    def dequantize(self, node: Node, x: Tensor, dtype: Any = np.float32) -> Tensor:
        if (typed := self.typed(node, x)) is not None:
            return node.layer(Dequantize(), typed, like=dtype)
        steps = node.cast(node.reinterpret(x, None), np.float32)
        if self.zero is not None:
            steps = node.sub(steps, self.spread(node, node.cast(self.zero, np.float32), x))
        return node.cast(node.mul(steps, self.spread(node, node.cast(self.scale, np.float32), x)), dtype)

    def quantize(self, node: Node, x: Tensor, dtype: Any = np.uint8, precision: Any = np.float32) -> Tensor:
        """The zero point's type overrides `dtype`. The division is made in `precision`."""
        dtype = dtype if self.zero is None else self.zero.info.dtype
        bounds, quantization = np.iinfo(dtype), self.quantization(x)
        if quantization is not None and precision == np.float32:
            like, source = TensorInfo(None, dtype, quantization), x.producer
            if isinstance(source.operation, Squeeze) and not quantization.per_axis:
                # A 1-D convolution ends in a Squeeze, which must not part it from its Quantize.
                return node.layer(source.operation, node.layer(Quantize(), source.inputs[0], like=like))
            return node.layer(
                Quantize(), x if x.info.data_type.is_float else node.cast(x, precision), like=like
            )
        steps = node.div(node.cast(x, precision), self.spread(node, node.cast(self.scale, precision), x))
        steps = node.unary("Round", node.cast(steps, np.float32))
        if self.zero is not None:
            steps = node.add(steps, self.spread(node, node.cast(self.zero, np.float32), x))
        return node.cast(node.activation("BoundedReLu", steps, bounds.max, bounds.min), dtype)

    def result(self, dtype: Any) -> TensorInfo | None:
        """The type of a quantized layer's output. The zero point's type overrides `dtype`."""
        dtype, quantization = self.zero.info.dtype if self.zero else dtype, self.quantization()
        return TensorInfo(None, dtype, quantization) if quantization else None


def on_integers(
    node: Node, build: Callable[..., Tensor], result: Scaling, *operands: tuple[Tensor, Scaling]
) -> Tensor:
    """`build(*inputs, like=)` as a quantized layer if types can hold the scales, else on real values."""
    dtype = operands[0][0].info.dtype
    typed, like = [scaling.typed(node, x) for x, scaling in operands], result.result(dtype)
    if like and all(typed):
        return build(*typed, like=like)
    return result.quantize(
        node, build(*(scaling.dequantize(node, x) for x, scaling in operands), like=None), dtype
    )


@lowers("QuantizeLinear", domains=("", MICROSOFT))
def quantize_linear(
    node: Node,
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: Flag = 1,
) -> Tensor:
    """`saturate` concerns only the 8-bit floats, which are refused."""
    dtype = data_type_of(output_dtype).dtype if output_dtype else np.uint8
    division = data_type_of(precision).dtype if precision else np.float32
    return Scaling(scale, zero, axis, block_size).quantize(node, x, dtype, division)


@lowers("DequantizeLinear", domains=("", MICROSOFT), quantized=True)
def dequantize_linear(
    node: Node,
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    dtype = data_type_of(output_dtype) if output_dtype else scale.info.data_type
    y, reading = Scaling(scale, zero, axis, block_size).dequantize(node, x, dtype), node.scope.reading
    if block_size > 0 and x.info.dtype.itemsize == 1 and are_constant(x, scale, zero):
        reading.blocked[y] = Blocked.of(node, x, scale, zero, axis, block_size, reading.narrow.get(x, 8))
    return y


@lowers("DynamicQuantizeLinear")
def dynamic_quantize_linear(node: Node, x: Tensor) -> list[Tensor]:
    y, scale, zero = node.layers(DynamicQuantize(), x)
    return [y, node.expect(scale, ()), node.expect(zero, ())]


@lowers("QLinearConv", quantized=True)
def q_linear_conv(
    node: Node,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
    bias: Tensor | None = None,
    *,
    group: int = 1,
    kernel_shape: Dims = (),
    strides: Dims = (),
    dilations: Dims = (),
    pads: Dims = (),
    auto_pad: AutoPad = "NOTSET",
) -> Tensor:
    window = Window(kernel_shape, strides, dilations, pads, auto_pad)
    data, weights, result = Scaling(x_scale, x_zero), Scaling(w_scale, w_zero, 0), Scaling(y_scale, y_zero)
    typed_x, typed_w, like = data.typed(node, x), weights.typed(node, w), result.result(x.info.dtype)
    # Scales can follow their axis through a reshape only if the extents are known.
    if typed_x and typed_w and like and (w.info.is_static or per_tensor(typed_w.info)):
        return convolve(node, window, group, typed_x, typed_w, bias, like)
    if bias is not None:
        bias = Scaling(node.mul(x_scale, w_scale), axis=0).dequantize(node, bias)
    real = convolve(node, window, group, data.dequantize(node, x), weights.dequantize(node, w), bias)
    return result.quantize(node, real)


@lowers("QLinearMatMul", quantized=True)
def q_linear_mat_mul(
    node: Node,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
) -> Tensor:
    operands = (a, Scaling(a_scale, a_zero, -2)), (b, Scaling(b_scale, b_zero, -1))
    return on_integers(node, partial(multiply, node), Scaling(y_scale, y_zero, -2), *operands)


@lowers("MatMulInteger")
def mat_mul_integer(
    node: Node, a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    a_zero, b_zero = a_zero or node.constant(0, a.info.dtype), b_zero or node.constant(0, b.info.dtype)
    if a_zero.info.rank == 1:
        a_zero = (
            node.scalar(a_zero)
            if a_zero.shape == (1,) or a.info.rank == 1
            else node.layer(ExpandDims((1,)), a_zero)
        )
    return node.layer(MatMulInteger(), a, b, a_zero, b_zero)


@lowers("ConvInteger")
def conv_integer(
    node: Node,
    x: Tensor,
    w: Tensor,
    x_zero: Tensor | None = None,
    w_zero: Tensor | None = None,
    *,
    group: int = 1,
    kernel_shape: Dims = (),
    strides: Dims = (),
    dilations: Dims = (),
    pads: Dims = (),
    auto_pad: AutoPad = "NOTSET",
) -> Tensor:
    """The zero point of `x` changes from run to run, so no quantized type can hold it."""
    window = Window(kernel_shape, strides, dilations, pads, auto_pad).fitted(w)
    x_zero = node.scalar(x_zero or node.constant(0, x.info.dtype))
    w_zero = w_zero or node.constant(0, w.info.dtype)
    if group == 1 and w.value is not None and all(window.kernel) and not auto_pad.startswith("SAME"):
        last = (0, *range(2, len(window.kernel) + 2), 1)
        patches = _patches(node, window, node.expect_rank(node.layer(Transpose(last), x), len(last)), x_zero)
        matrix = node.layer(Transpose(), node.reshape(node.layer(Transpose(last), w), len(w.value), -1))
        return node.layer(
            Transpose(inverse(last)), node.layer(MatMulInteger(), patches, matrix, x_zero, w_zero)
        )
    # Floats hold the sums exactly while they are small enough, as a depthwise convolution's are.
    small = w.info.is_static and math.prod(w.info.dims[1:]) * 255 * 255 < 2**24
    dtype = np.float32 if small else np.float64
    x = node.sub(node.cast(x, dtype), node.cast(x_zero, dtype))
    w = node.sub(node.cast(w, dtype), node.per_channel(node.cast(w_zero, dtype), w, 0))
    return node.cast(convolve(node, window, group, x, w, method="Direct"), np.int32)


def _patches(node: Node, window: Window, x: Tensor, zero: Tensor) -> Tensor:
    """All that each window sees, along the last axis. `x` has its channels last."""
    count, padding = len(window.kernel), window.padding()
    strides, dilations = window.steps(window.strides)[-count:], window.steps(window.dilations)[-count:]
    if not isinstance(padding, str) and any(window.pads):
        # Integers wrap, so this leaves the image as it is, with the zero point around it.
        x = node.add(node.layer(Pad(((0, 0), *padding[-count:], (0, 0))), node.sub(x, zero)), zero)
    taps = []
    for tap in itertools.product(*map(range, window.kernel)):
        seen = x
        for axis, (i, size, stride, step) in enumerate(
            zip(tap, window.kernel, strides, dilations, strict=True)
        ):
            if (size, stride) != (1, 1):
                seen = node.slice(seen, axis + 1, i * step, (i + 1 - size) * step or END, stride)
        taps.append(seen)
    return node.layer(Concat(-1), *taps) if len(taps) > 1 else taps[0]
