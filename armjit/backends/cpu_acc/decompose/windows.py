"""L2 pooling, windows with a depth and narrow transposed convolutions, as 2-D convolution and pooling."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from armjit.backends.cpu_acc.decompose.parts import Parts, floats, movable, single_scales
from armjit.graph import Layer, Tensor
from armjit.layers.convolution import Convolution2d, Convolution3d, TransposeConvolution2d
from armjit.layers.pooling import Pooling2d, Pooling3d
from armjit.layers.reshaping import Transpose
from armjit.layers.slicing import Concat, Pad
from armjit.layers.window import Slide
from armjit.tensors import Quantization


def _channels_last(parts: Parts, x: Tensor, layout: str) -> Tensor:
    return parts.add(Transpose((0, 2, 3, 4, 1)), x) if layout == "NCDHW" else x


def _in_layout(parts: Parts, x: Tensor, layout: str) -> Tensor:
    return parts.add(Transpose((0, 4, 1, 2, 3)), x) if layout == "NCDHW" else x


def _pairs(slides: Sequence[Slide]) -> tuple[tuple[int, int], ...]:
    return tuple((s.before, s.after) for s in slides)


def convolution3d(
    parts: Parts, operation: Convolution3d, x: Tensor, weights: Tensor, *bias: Tensor
) -> Tensor:
    """What a window sees along the depth becomes channels. One 2-D convolution then has the same sums."""
    x, groups = _channels_last(parts, x, operation.layout), operation.groups
    batch, depth, height, width, channels = x.info.dims
    *kernel, group_channels, filters = weights.info.dims
    deep, *flat = operation.slides((depth, height, width), tuple(kernel))
    x = parts.reshape(x, (batch, depth, height * width * groups, group_channels))
    if deep.before or deep.after:
        x = parts.add(Pad(_pairs([deep]), axes=(1,)), x)
    seen = [parts.take(x, 1, tap * deep.dilation, deep.count, deep.stride) for tap in range(deep.kernel)]
    x = parts.reshape(
        parts.add(Concat(-1), *seen), (batch * deep.count, height, width, channels * deep.kernel)
    )
    weights = parts.add(Transpose((4, 1, 2, 0, 3)), weights)
    weights = parts.reshape(weights, (filters, *kernel[1:], deep.kernel * group_channels))
    plain = Convolution2d(
        operation.stride[1:],
        _pairs(flat),
        operation.dilation[1:],
        groups,
        method=operation.method,
        allow_empty=True,
    )
    y = parts.add(plain, x, weights, *bias, like=parts.result)
    return _in_layout(parts, parts.reshape(y, (batch, deep.count, *y.info.dims[1:])), operation.layout)


def packable(layer: Layer, channel_axis: int = 4) -> bool:
    """Whether the 2-D kernel will take the result."""
    x, weights = (tensor.info for tensor in layer.inputs[:2])
    if any(tensor.value is None for tensor in layer.inputs[1:]) or not (
        x.quantization or x.data_type.is_float
    ):
        return False
    if (scales := weights.quantization) and (
        weights.dtype.itemsize > 2 or (scales.per_axis and scales.axis != channel_axis)
    ):
        return False
    return single_scales(layer.inputs[0], *layer.outputs)


def transpose_convolution2d(
    parts: Parts, operation: TransposeConvolution2d, x: Tensor, weights: Tensor, *bias: Tensor
) -> Tensor:
    """The outputs between one input pixel and the next become channels, so that they fill a vector."""
    assert weights.value is not None
    x = parts.add(Transpose((0, 2, 3, 1)), x) if operation.layout == "NCHW" else x
    values, (down, across) = weights.value.transpose(operation.weight_axes()), operation.stride
    filters, height, width, depth = values.shape
    slides, phases = operation.slides(x.info.dims[1:3], (height, width)), down * across
    values = values.reshape(filters, height // down, down, width // across, across, depth)[:, ::-1, :, ::-1]
    values = values.transpose(2, 4, 0, 1, 3, 5).reshape(-1, height // down, width // across, depth)
    scales = weights.info.quantization
    if scales and scales.per_axis:
        scales = Quantization(scales.scales * phases, scales.zero_points * phases, axis=0)
    constants = [parts.network.constant(values, scales, data_type=weights.info.data_type)]
    constants += [parts.network.constant(np.tile(b.value, phases)) for b in bias if b.value is not None]
    padding = tuple(
        (s.kernel // s.stride - 1, max(-(-(s.before + s.size) // s.stride) - s.count, 0)) for s in slides
    )
    y = parts.add(Convolution2d(padding=padding, method="Direct"), x, *constants, like=parts.result)
    batch, rows, columns, _ = y.info.dims
    y = parts.add(
        Transpose((0, 1, 3, 2, 4, 5)), parts.reshape(y, (batch, rows, columns, down, across, filters))
    )
    y = parts.reshape(y, (batch, rows * down, columns * across, filters))
    for axis, slide in enumerate(slides, 1):
        y = parts.take(y, axis, slide.before, slide.size)
    return parts.add(Transpose((0, 3, 1, 2)), y) if operation.layout == "NCHW" else y


def is_narrow(layer: Layer) -> bool:
    """Few output channels, and the same number of taps for every output."""
    operation, (x, weights, *bias) = layer.operation, layer.inputs
    assert isinstance(operation, TransposeConvolution2d)
    if weights.value is None or weights.value.ndim != 4 or not packable(layer, channel_axis=0):
        return False
    filters, *kernel, _ = weights.value.transpose(operation.weight_axes()).shape
    even = all(size % stride == 0 for size, stride in zip(kernel, operation.stride, strict=True))
    plain = (
        operation.groups == 1
        and operation.dilation == (1, 1)
        and (x.info.quantization or not any(b.info.quantization for b in bias))
    )
    return bool(plain and even and filters < 8 and operation.stride != (1, 1))


def pooling2d(parts: Parts, operation: Pooling2d, x: Tensor) -> Tensor:
    x = parts.widen(x)
    return parts.unary("Sqrt", parts.add(replace(operation, function="Average"), parts.binary("Mul", x, x)))


def float_l2(layer: Layer) -> bool:
    return isinstance(layer.operation, Pooling2d) and layer.operation.function == "L2" and floats(layer)


def pooling3d(parts: Parts, operation: Pooling3d, x: Tensor) -> Tensor:
    """Each slice is pooled, then the depth: a box's maximum and its mean both separate by axis."""

    def pool(x: Tensor, slides: Sequence[Slide]) -> Tensor:
        size, stride, dilation = zip(*((s.kernel, s.stride, s.dilation) for s in slides), strict=True)
        function = "Max" if operation.function == "Max" else "Average"
        flags = {
            name: getattr(operation, name)
            for name in ("ceiling", "count_padding", "overhang", "count_overhang")
        }
        return parts.add(Pooling2d(function, size, stride, _pairs(slides), dilation, **flags), x)

    x = _channels_last(parts, parts.widen(x), operation.layout)
    x = parts.binary("Mul", x, x) if operation.function == "L2" else x
    batch, depth, height, width, channels = x.info.dims
    deep, rows, columns = operation.slides((depth, height, width))
    x = pool(parts.reshape(x, (batch * depth, height, width, channels)), (rows, columns))
    x = parts.reshape(x, (batch, depth, 1, rows.count * columns.count * channels))
    x = pool(x, (deep, Slide(size=1, kernel=1, stride=1, dilation=1, before=0, after=0, count=1)))
    x = parts.reshape(x, (batch, deep.count, rows.count, columns.count, channels))
    return _in_layout(parts, parts.unary("Sqrt", x) if operation.function == "L2" else x, operation.layout)


def separable(layer: Layer) -> bool:
    """A quantized mean would be rounded twice, and the 2-D kernel takes no wide integers."""
    narrow = layer.inputs[0].info.dtype.itemsize <= 2 and movable(layer)
    return floats(layer) or (narrow and getattr(layer.operation, "function", None) == "Max")
