"""Work on float images, rearranged so that fewer pixels are computed or copied."""

from dataclasses import replace
from functools import partial

import numpy as np

from armjit.extents import typical
from armjit.graph import Layer, Tensor
from armjit.layers.activation import ElementwiseUnary
from armjit.layers.arithmetic import ElementwiseBinary
from armjit.layers.convolution import Convolution2d
from armjit.layers.normalization import InstanceNormalization, LayerNormalization
from armjit.layers.reduction import Reduce
from armjit.layers.reshaping import BroadcastTo, Reshape
from armjit.layers.resize import Resize
from armjit.layers.slicing import Concat
from armjit.optimizer.passes.driver import Replacement, rewrite
from armjit.optimizer.passes.edit import Edit, insist
from armjit.optimizer.passes.matching import made_by, operands
from armjit.tensors import Array, DataType


def _mixes_channels(layer: Layer, convolution: Convolution2d) -> bool:
    """Whether each float32 pixel of the result depends on the same pixel of the image alone."""
    x, weights = layer.inputs[:2]
    tensors = (*layer.inputs, *layer.outputs)
    if not all(t.info.is_static and t.info.size and t.info.data_type is DataType.Float32 for t in tensors):
        return False
    axes = [convolution.layout.index(letter) for letter in "HW"]
    same_size = all(weights.info.dims[i] == 1 and x.info.dims[i] == tensors[-1].info.dims[i] for i in axes)
    return same_size and convolution.stride == (1, 1)


def _single_pixel(image: Tensor, layout: str) -> Tensor | None:
    """The image of one pixel that `image` repeats."""
    if not (made_by(image, Resize) or made_by(image, BroadcastTo)):
        return None
    source = image.producer.inputs[0]
    pixel = tuple(1 if letter in "HW" else n for letter, n in zip(layout, image.info.dims, strict=True))
    return source if source.info == image.info.with_shape(pixel) and source.shape != image.shape else None


@rewrite("SplitOffUniformChannels", Convolution2d)
def split_off_uniform(edit: Edit, layer: Layer, convolution: Convolution2d) -> Replacement:
    """A part of a Concat that repeats one pixel goes through a 1x1 convolution once, and is added."""
    (x, weights, *bias), axis = layer.inputs, convolution.layout.index("C")
    concat = made_by(x, Concat)
    if not concat or not _mixes_channels(layer, convolution) or concat.axis % 4 != axis:
        return None
    if len(x.consumers) > 1:  # before each of many readers goes through all of many parts
        return None
    parts = x.producer.inputs
    # The Concat's shape says nothing of a part that is empty, or that leaves an extent to the others.
    if not all(part.info.is_static and part.info.size for part in parts):
        return None
    pixels = [_single_pixel(part, convolution.layout) for part in parts]
    if not any(pixels) or all(pixels) or weights.value is None:
        return None
    insist(convolution.groups == 1, "it has groups")
    edit.absorb(x.producer)
    uniform = np.repeat([pixel is not None for pixel in pixels], [part.info.dims[axis] for part in parts])
    values = weights.value

    def convolve(images: list[Tensor], channels: Array, *bias: Tensor) -> Tensor:
        joined = edit.add(concat, *images, name=x.producer.name) if len(images) > 1 else images[0]
        share = edit.constant(values.compress(channels, axis), weights.info, weights.producer.name)
        return edit.instead(convolution, joined, share, *bias)

    once = convolve([pixel for pixel in pixels if pixel], uniform, *bias)
    rest = convolve([part for part, pixel in zip(parts, pixels, strict=True) if not pixel], ~uniform)
    return edit.instead(ElementwiseBinary("Add"), rest, once, name=f"{layer.name}+uniform")


@rewrite("ConvolveBeforeResize", Convolution2d)
def convolve_before_resize(edit: Edit, layer: Layer, convolution: Convolution2d) -> Replacement:
    """A 1x1 convolution runs before the Resize that enlarges its image."""
    x, *constants = layer.inputs
    resize = made_by(x, Resize)
    if not resize or not _mixes_channels(layer, convolution):
        return None
    above, small = x.producer, x.producer.inputs[0].info
    if (
        not small.is_static
        or small.data_type is not DataType.Float32
        or typical(small.size) >= typical(x.info.size)
    ):
        return None
    targets = resize.targets(small.dims)
    insist(all(convolution.layout[axis] in "HW" for axis in targets), "more than the image is resized")
    edit.absorb(above)
    if resize.size:  # it may also name the number of channels, which is about to change
        resize = replace(resize, size=tuple(extent for extent, _ in targets.values()), axes=tuple(targets))
    # A resized pixel's shares add up to one, so the bias can go first too.
    return edit.instead(resize, edit.instead(convolution, above.inputs[0], *constants), name=above.name)


def _row_epsilon(rows: Tensor) -> float | None:
    """The epsilon of the layer that gives `rows`, if it only normalizes the last of their three axes."""
    if (norm := made_by(rows, InstanceNormalization)) and (norm.gamma, norm.beta) == (1, 0):
        return norm.epsilon if norm.channel_axis == 1 else None
    if (last := made_by(rows, LayerNormalization)) and last.centred and len(rows.producer.inputs) == 1:
        return last.epsilon if last.axis in (-1, 2) else None
    return None


@rewrite("NormalizeGroupsByChannel", Reshape)
def normalize_groups(edit: Edit, layer: Layer, operation: Reshape) -> Replacement:
    """A group normalization takes its statistics from each channel's, and so needs no reshaped image."""
    rows, image, between = layer.inputs[0], layer.outputs[0].info, []
    if not (image.is_static and image.size) or len(image.dims) < 3 or image.data_type is not DataType.Float32:
        return None
    for function, neutral in (("Add", 0), ("Mul", 1)):  # PyTorch writes both, with a value for each group
        pair = operands(rows, function)
        if pair and pair[1].value is not None and (pair[1].value == neutral).all():
            between.append(rows.producer)
            rows = pair[0]
    if (epsilon := _row_epsilon(rows)) is None or not made_by(grouped := rows.producer.inputs[0], Reshape):
        return None
    x, (batch, channels, *extents) = grouped.producer.inputs[0], image.dims
    if x.info != image or rows.info != grouped.info or not rows.info.is_static or rows.info.rank != 3:
        return None
    groups = rows.info.dims[1]
    insist(rows.info.dims[0] == batch and channels % groups == 0, "its rows are no groups of channels")
    edit.absorb(*between, rows.producer, grouped.producer)
    add, by_group = partial(edit.add, name=rows.producer.name), (batch, groups, channels // groups)

    def group_mean(values: Tensor) -> Tensor:
        by_channel = add(Reduce(tuple(range(2, 2 + len(extents))), True, "Mean"), values)
        means = add(Reduce((2,), True, "Mean"), add(Reshape(by_group), by_channel))
        return add(Reshape(by_channel.info.dims), add(BroadcastTo(by_group), means))

    # Each difference has one reader, so that a backend need store neither.
    centred = add(ElementwiseBinary("Sub"), x, mean := group_mean(x))
    variance = group_mean(add(ElementwiseBinary("SqDiff"), x, mean))
    variance = add(ElementwiseBinary("Add"), variance, edit.constant(np.array(epsilon), image))
    return add(ElementwiseBinary("Mul"), centred, add(ElementwiseUnary("Rsqrt"), variance))
