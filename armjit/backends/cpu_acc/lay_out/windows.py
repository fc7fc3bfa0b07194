"""Depthwise convolution and pooling, with the convolution before them where that pays."""

import itertools
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from armjit.backends.cpu_acc.ir import terms
from armjit.backends.cpu_acc.ir.dispatches import WindowDispatch
from armjit.backends.cpu_acc.ir.geometry import Geometry
from armjit.backends.cpu_acc.ir.groups import Group
from armjit.backends.cpu_acc.ir.terms import Term
from armjit.backends.cpu_acc.ir.views import Space, View, image_order
from armjit.backends.cpu_acc.ir.weights import Weights
from armjit.backends.cpu_acc.lay_out import convolutions, operands
from armjit.backends.cpu_acc.lay_out.builder import Builder
from armjit.backends.cpu_acc.lay_out.reductions import lay_out_as_reduce
from armjit.backends.cpu_acc.methods import winograd_size
from armjit.backends.cpu_acc.settings import Settings
from armjit.backends.cpu_acc.staging.values import F32, F64, I32, I64, ElementType
from armjit.graph import Layer, Tensor
from armjit.layers.convolution import Convolution2d, DepthwiseConvolution2d
from armjit.layers.pooling import Pooling2d
from armjit.layers.window import Slide
from armjit.tensors import Dims, inverse

_EXACT_IN_FLOAT32 = 2**24
_FEW_TAPS = 4
"""Up to here, a maximum is quicker straight from the input."""


class _Reducer(NamedTuple):
    """What is made of each window."""

    function: str
    element: ElementType
    result: Term
    """Turns the window's sum or maximum into the layer's result: it divides, rescales and rounds."""
    weights: Weights | None = None
    repeats: int = 1
    """A depth multiplier."""


def _depthwise(settings: Settings, layer: Layer) -> _Reducer:
    x, weights = layer.inputs[0].info, Weights.of_convolution(settings.weights, layer, 1)
    largest = max(map(abs, terms.step_range(x))) if weights.integers else 0

    def fits_float32() -> bool:
        table = np.abs(weights.with_bias_first())
        return bool((table[:, 0] + table[:, 1:].sum(1) * largest).max() < _EXACT_IN_FLOAT32)

    element = F32 if not largest or weights.derive(("fits float32", largest), fits_float32) else F64
    sums = terms.anchor(element)
    if element is F64 and x.dtype.itemsize == weights.tensor.info.dtype.itemsize == 1:
        sums = sums.to(I64).to(I32)  # as the reference's sums wrap
    return _Reducer("weighted", element, operands.rescaled(layer, sums), weights, Geometry.of(layer).channels)


def _pool_slides(layer: Layer) -> tuple[Pooling2d, Dims, list[Slide]]:
    operation, shape = layer.operation, layer.inputs[0].info.dims
    assert isinstance(operation, Pooling2d)
    order = image_order(operation.layout)
    return operation, order, operation.slides((shape[order[1]], shape[order[2]]))


def _covers_the_image(slides: Sequence[Slide]) -> bool:
    return all(s.kernel == s.size and s.count == s.dilation == 1 and not s.before for s in slides)


def _can_fill_scratch(settings: Settings, producer: Group, reducer: _Reducer, order: Dims) -> bool:
    """Whether `producer` is a direct convolution, whose sums a window's kernel can compute by itself."""
    layer = producer.anchor
    if layer is None or type(layer.operation) not in (Convolution2d, DepthwiseConvolution2d):
        return False
    shape, plain = Geometry.of(layer), reducer.element is F32 and reducer.repeats == 1
    suits = shape.groups == 1 and shape.order == order and shape.pixels >= 4
    return plain and suits and not winograd_size(settings, layer)


def convolution_takes(settings: Settings, layer: Layer, producer: Group) -> bool:
    """A depthwise one takes the convolution before it.

    Others let elementwise layers fill their padded input.
    """
    shape = Geometry.of(layer)
    if not shape.is_depthwise:
        return producer.anchor is None
    return _can_fill_scratch(settings, producer, _depthwise(settings, layer), shape.order)


def pooling_takes(settings: Settings, layer: Layer, producer: Group) -> bool:
    operation, order, slides = _pool_slides(layer)
    reducer = _maximum(layer) if operation.function == "Max" else _mean(layer, operation, slides)
    return not _covers_the_image(slides) and _can_fill_scratch(settings, producer, reducer, order)


def lay_out_convolution(builder: Builder, group: Group) -> None:
    """Whatever its class, a convolution is depthwise if each group has one input channel."""
    if (shape := Geometry.of(group.first)).is_depthwise:
        _slide(builder, group, _depthwise(builder.settings, group.first), shape.order, shape.slides)
    else:
        convolutions.lay_out_convolution(builder, group)


def lay_out_pooling(builder: Builder, group: Group) -> None:
    layer, (operation, order, slides) = group.first, _pool_slides(group.first)
    largest, small = operation.function == "Max", slides[0].kernel * slides[1].kernel <= _FEW_TAPS
    unpadded = all(s.reach <= s.size and not s.before for s in slides)
    if _covers_the_image(slides):
        lay_out_as_reduce(builder, group, "Max" if largest else "Mean", order[1:3])
    elif largest and small and unpadded and layer.inputs[0].info.data_type.is_float and not group.producer:
        _take_largest(builder, group, order, slides)
    else:
        _slide(builder, group, _maximum(layer) if largest else _mean(layer, operation, slides), order, slides)


def _maximum(layer: Layer) -> _Reducer:
    x, y = layer.inputs[0].info, layer.outputs[0].info
    if x.dtype.kind == "f":
        return _Reducer("max", F32, terms.anchor(F32))
    # A window may see nothing but padding.
    result = terms.requantize(terms.anchor(F32).clipped(terms.step_range(x)[0], np.inf), x, y)
    return _Reducer("max_of_numbers", F32, result if x.quantization else terms.whole(result))


def _mean(layer: Layer, operation: Pooling2d, slides: Sequence[Slide]) -> _Reducer:
    x, y, (down, across) = layer.inputs[0].info, layer.outputs[0].info, slides
    largest = max(map(abs, terms.step_range(x))) if x.quantization else 0
    element = F32 if largest * down.kernel * across.kernel < _EXACT_IN_FLOAT32 else F64
    ratio = terms.scale_of(x) / terms.scale_of(y) if x.quantization else np.float32(1)
    factors = ratio / operation.divisors((down.size, across.size))
    factors = factors[None, ..., None].transpose(inverse(image_order(operation.layout)))
    factor = factors.flat[0] if factors.min() == factors.max() else terms.stored(View.of_constant(factors))
    mean = terms.anchor(element).to(F32) * factor
    result = terms.round_steps(mean, *terms.step_range(y)) if y.quantization else terms.from_real(mean, y)
    return _Reducer("sum", element, result)


def _take_largest(builder: Builder, group: Group, order: Dims, slides: Sequence[Slide]) -> None:
    """Small windows without padding need no scratch memory: each tap is a view of the input."""
    image = builder.view(group.first.inputs[0]).transposed(order)
    taps = itertools.product(*([seen for _, _, seen in slide.taps()] for slide in slides))
    loads = [terms.load(image.indexed((slice(None), *tap)).transposed(inverse(order)), F32) for tap in taps]
    term = builder.epilogue(group, reduce(lambda a, b: a.apply("maximum", b), loads))
    target = builder.place(group.result, order)
    builder.assign(terms.encode(term, target.encoding), target)


def _read(builder: Builder, x: Tensor, reducer: _Reducer, order: Dims) -> Term:
    """The input as batch, row, column and channel. A depth multiplier repeats each channel, by a copy."""
    image = builder.view(x).transposed(order)
    if reducer.repeats > 1:
        batch, height, width, channels = image.shape
        image = builder.copied(image.regrouped((*image.shape, 1)).broadcast((*image.shape, reducer.repeats)))
        image = image.regrouped((batch, height, width, channels * reducer.repeats))
    return builder.arranged(terms.load(image, reducer.element), Space.ordered(image.shape, (0, 1, 2, 3)))


def _slide(builder: Builder, group: Group, reducer: _Reducer, order: Dims, slides: Sequence[Slide]) -> None:
    x, term, work = group.first.inputs[0], builder.epilogue(group, reducer.result), None
    if producer := group.producer:
        work = convolutions.by_image(builder, producer)
        source = builder.epilogue(producer, operands.rescaled(producer.first, terms.anchor(work.dot.sums)))
        source = builder.arranged(
            source.to(F32), Space.grouped(x.info.dims, [order[:1], order[1:3], order[3:]])
        )
    else:
        source = _read(builder, x, reducer, order)
    target = builder.place(group.result, order, lambda view: view.is_contiguous_along(order[3]))
    builder.add(
        WindowDispatch(
            function=reducer.function,
            element=reducer.element,
            slides=slides,
            weights=reducer.weights,
            source=source,
            producer=work,
            epilogue=builder.storing(term, Space.ordered(target.shape, order), target),
        )
    )
