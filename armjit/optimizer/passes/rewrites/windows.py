"""Padding and dilation that a sliding window can do by itself."""

from dataclasses import replace

import numpy as np

from armjit.extents import is_symbolic
from armjit.graph import Layer, Tensor
from armjit.layers.activation import Activation
from armjit.layers.blocks import BatchToSpaceNd, SpaceToBatchNd
from armjit.layers.convolution import Convolution, Convolution2d, Convolution3d, DepthwiseConvolution2d
from armjit.layers.operation import from_real
from armjit.layers.pooling import Pooling2d
from armjit.layers.slicing import Pad
from armjit.layers.window import split_layout
from armjit.optimizer.passes.driver import Replacement, rewrite
from armjit.optimizer.passes.edit import Edit, insist
from armjit.optimizer.passes.matching import always_sees_image, keeps_elements, made_by

Pairs = tuple[tuple[int, int], ...]


def _spatial_padding(edit: Edit, padded: Tensor, pad: Pad, layout: str) -> Pairs:
    """What `pad` adds around the image, if that is all it does."""
    batch, spatial, channels = split_layout(pad.pairs(len(layout)), layout)
    insist(pad.mode == "Constant", f"the padding's mode is {pad.mode}")
    insist(not any((*batch, *channels)), "the batch or the channels are padded")
    insist(min(map(min, spatial)) >= 0, "the padding crops")
    insist(keeps_elements(padded.producer), "the padding changes the quantization")
    edit.absorb(padded.producer)
    return spatial


def _pads_with(pad: Pad, padded: Tensor, value: float) -> bool:
    if padded.info.quantization is None:
        return pad.value == value
    return bool(from_real(pad.value, padded.info) == from_real(value, padded.info))


def _own_padding(layer: Layer, window: Convolution | Pooling2d) -> Pairs:
    if not isinstance(window.padding, str):
        return window.padding
    if window.padding == "Valid":
        return ((0, 0),) * window.spatial_axes
    sizes = _known(split_layout(layer.inputs[0].shape or (None,) * len(window.layout), window.layout)[1])
    if isinstance(window, Pooling2d):
        slides = window.slides(sizes)
    else:
        weights = _known(layer.inputs[1].shape or (None,))
        slides = window.slides(sizes, tuple(weights[axis] for axis in window.weight_axes()[1:-1]))
    pairs = tuple((slide.before, slide.after) for slide in slides)
    insist(not is_symbolic(pairs), "its own padding depends on an unknown extent")
    return pairs


def _known(extents: tuple[int | None, ...]) -> tuple[int, ...]:
    known = tuple(n for n in extents if n is not None)
    insist(known == extents, "its own padding depends on an unknown extent")
    return known


def _sum(first: Pairs, second: Pairs, sign: int = 1) -> Pairs:
    return tuple((a + sign * c, b + sign * d) for (a, b), (c, d) in zip(first, second, strict=True))


def _fold_pad(edit: Edit, layer: Layer, convolution: Convolution) -> Replacement:
    padded, *weights = layer.inputs
    if not (pad := made_by(padded, Pad)):
        return None
    extra = _spatial_padding(edit, padded, pad, convolution.layout)
    insist(_pads_with(pad, padded, 0), f"it pads with {pad.value}, not 0")
    padding = _sum(extra, _own_padding(layer, convolution))
    return edit.instead(replace(convolution, padding=padding), padded.producer.inputs[0], *weights)


@rewrite("FoldPadIntoConvolution2d", Convolution2d, Convolution3d)
def fold_pad_into_convolution(edit: Edit, layer: Layer, convolution: Convolution) -> Replacement:
    """Zeros around the image become the convolution's own padding."""
    return _fold_pad(edit, layer, convolution)


@rewrite("FoldPadIntoDepthwiseConvolution2d", DepthwiseConvolution2d)
def fold_pad_into_depthwise(edit: Edit, layer: Layer, convolution: Convolution) -> Replacement:
    """Zeros around the image become the depthwise convolution's own padding."""
    return _fold_pad(edit, layer, convolution)


@rewrite("FoldPadIntoPooling2d", Pooling2d)
def fold_pad_into_pooling(edit: Edit, layer: Layer, pool: Pooling2d) -> Replacement:
    """Zeros around a mean's image, or values that cannot win a maximum, become the pool's own padding."""
    padded = layer.inputs[0]
    if not (pad := made_by(padded, Pad)):
        return None
    x, own = padded.producer.inputs[0], _own_padding(layer, pool)
    folded = replace(pool, padding=_sum(_spatial_padding(edit, padded, pad, pool.layout), own))
    insist(not pool.ceiling, "the padding decides whether the last window counts")
    insist(always_sees_image(folded, x), "a window might see nothing but padding")
    if pool.function == "Max":
        insist(_never_wins(pad, padded), f"the padding's {pad.value} could be the maximum")
        return edit.instead(folded, x)
    insist(_pads_with(pad, padded, 0), f"it pads with {pad.value}, not 0")
    insist(pool.count_padding or not any(map(any, own)), "its own padding does not count in the mean")
    return edit.instead(replace(folded, count_padding=True), x)


def _never_wins(pad: Pad, padded: Tensor) -> bool:
    info, clamp = padded.info, made_by(padded.producer.inputs[0], Activation)
    if clamp and clamp.function == "ReLu" and pad.value == 0:
        return True
    if info.quantization or info.data_type.is_float:
        return _pads_with(pad, padded, -np.inf)
    return pad.value == np.iinfo(info.dtype).min


@rewrite("SpaceToBatchAsDilation", BatchToSpaceNd)
def dilate(edit: Edit, layer: Layer, spread: BatchToSpaceNd) -> Replacement:
    """A convolution between SpaceToBatchNd and BatchToSpaceNd becomes a dilated convolution."""
    result = layer.inputs[0]
    activation = made_by(result, Activation)
    sums = result.producer.inputs[0] if activation else result
    convolution = made_by(sums, Convolution2d) or made_by(sums, DepthwiseConvolution2d)
    if not convolution or not (gather := made_by(batched := sums.producer.inputs[0], SpaceToBatchNd)):
        return None
    insist(gather.block == spread.block and len(gather.block) == 2, "the blocks differ, or are not 2-D")
    insist(gather.layout == spread.layout == convolution.layout, "the layouts differ")
    unpadded = not any(map(any, _own_padding(sums.producer, convolution)))
    insist(unpadded and convolution.stride == (1, 1), "the convolution pads or strides")
    insist(keeps_elements(batched.producer) and keeps_elements(layer), "the quantization changes")
    none = ((0, 0), (0, 0))
    padding = _sum(gather.padding or none, spread.crops or none, -1)
    insist(min(map(min, padding)) >= 0, "it crops more than it pads")
    edit.absorb(batched.producer, sums.producer, result.producer)
    dilation = tuple(d * b for d, b in zip(convolution.dilation, gather.block, strict=True))
    inputs = [batched.producer.inputs[0], *sums.producer.inputs[1:]]
    dilated = replace(convolution, dilation=dilation, padding=padding)
    y = edit.add(dilated, *inputs, like=sums.info, name=sums.producer.name)
    return edit.instead(activation, y, name=result.producer.name) if activation else y
