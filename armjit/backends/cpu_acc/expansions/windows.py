"""L2 pooling and windows with a depth, as 2-D convolution and pooling."""

from collections.abc import Sequence
from dataclasses import replace

from armjit.backends.cpu_acc.expansions.steps import Rule, Steps, floats, movable, single_scales
from armjit.graph import Layer, Tensor
from armjit.layers.convolution import Convolution2d, Convolution3d
from armjit.layers.pooling import Pooling2d, Pooling3d
from armjit.layers.reshaping import Transpose
from armjit.layers.slicing import Concat, Pad
from armjit.layers.window import Slide


def _channels_last(steps: Steps, x: Tensor, layout: str) -> Tensor:
    return steps.add(Transpose((0, 2, 3, 4, 1)), x) if layout == "NCDHW" else x


def _in_layout(steps: Steps, x: Tensor, layout: str) -> Tensor:
    return steps.add(Transpose((0, 4, 1, 2, 3)), x) if layout == "NCDHW" else x


def _pairs(slides: Sequence[Slide]) -> tuple[tuple[int, int], ...]:
    return tuple((s.before, s.after) for s in slides)


def convolution3d(
    steps: Steps, operation: Convolution3d, x: Tensor, weights: Tensor, *bias: Tensor
) -> Tensor:
    """What a window sees along the depth becomes channels. One 2-D convolution then has the same sums."""
    x, groups = _channels_last(steps, x, operation.layout), operation.groups
    batch, depth, height, width, channels = x.info.dims
    *kernel, group_channels, filters = weights.info.dims
    deep, *flat = operation.slides((depth, height, width), tuple(kernel))
    x = steps.reshape(x, (batch, depth, height * width * groups, group_channels))
    if deep.before or deep.after:
        x = steps.add(Pad(_pairs([deep]), axes=(1,)), x)
    seen = [steps.take(x, 1, tap * deep.dilation, deep.count, deep.stride) for tap in range(deep.kernel)]
    x = steps.reshape(
        steps.add(Concat(-1), *seen), (batch * deep.count, height, width, channels * deep.kernel)
    )
    weights = steps.add(Transpose((4, 1, 2, 0, 3)), weights)
    weights = steps.reshape(weights, (filters, *kernel[1:], deep.kernel * group_channels))
    plain = Convolution2d(operation.stride[1:], _pairs(flat), operation.dilation[1:], groups)
    y = steps.add(plain, x, weights, *bias, like=steps.result)
    return _in_layout(steps, steps.reshape(y, (batch, deep.count, *y.info.dims[1:])), operation.layout)


def _packable(layer: Layer) -> bool:
    """Whether the 2-D kernel will take the result."""
    x, weights = (tensor.info for tensor in layer.inputs[:2])
    if any(tensor.value is None for tensor in layer.inputs[1:]) or not (
        x.quantization or x.data_type.is_float
    ):
        return False
    if (scales := weights.quantization) and (
        weights.dtype.itemsize > 2 or (scales.per_axis and scales.axis != 4)
    ):
        return False
    return single_scales(layer.inputs[0], *layer.outputs)


def pooling2d(steps: Steps, operation: Pooling2d, x: Tensor) -> Tensor:
    x = steps.widen(x)
    return steps.unary("Sqrt", steps.add(replace(operation, function="Average"), steps.binary("Mul", x, x)))


def _float_l2(layer: Layer) -> bool:
    return isinstance(layer.operation, Pooling2d) and layer.operation.function == "L2" and floats(layer)


def pooling3d(steps: Steps, operation: Pooling3d, x: Tensor) -> Tensor:
    """Each slice is pooled, then the depth: a box's maximum and its mean both separate by axis."""

    def pool(x: Tensor, slides: Sequence[Slide]) -> Tensor:
        size, stride, dilation = zip(*((s.kernel, s.stride, s.dilation) for s in slides), strict=True)
        function = "Max" if operation.function == "Max" else "Average"
        ceiling, count_padding = operation.ceiling, operation.count_padding
        return steps.add(
            Pooling2d(function, size, stride, _pairs(slides), dilation, ceiling, count_padding), x
        )

    x = _channels_last(steps, steps.widen(x), operation.layout)
    x = steps.binary("Mul", x, x) if operation.function == "L2" else x
    batch, depth, height, width, channels = x.info.dims
    deep, rows, columns = operation.slides((depth, height, width))
    x = pool(steps.reshape(x, (batch * depth, height, width, channels)), (rows, columns))
    x = steps.reshape(x, (batch, depth, 1, rows.count * columns.count * channels))
    x = pool(x, (deep, Slide(size=1, kernel=1, stride=1, dilation=1, before=0, after=0, count=1)))
    x = steps.reshape(x, (batch, deep.count, rows.count, columns.count, channels))
    return _in_layout(steps, steps.unary("Sqrt", x) if operation.function == "L2" else x, operation.layout)


def _separable(layer: Layer) -> bool:
    """A quantized mean would be rounded twice, and the 2-D kernel takes no wide integers."""
    narrow = layer.inputs[0].info.dtype.itemsize <= 2 and movable(layer)
    return floats(layer) or (narrow and getattr(layer.operation, "function", None) == "Max")


RULES = {
    "Convolution3d": Rule(_packable, convolution3d),
    "Pooling2d": Rule(_float_l2, pooling2d),
    "Pooling3d": Rule(_separable, pooling3d),
}
