"""Depthwise convolution and pooling, with the convolution before them where that pays."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from armjit.backends.cpu_acc.ir import terms
from armjit.backends.cpu_acc.ir.dispatches import PlainDispatch, WindowDispatch
from armjit.backends.cpu_acc.ir.geometry import Geometry
from armjit.backends.cpu_acc.ir.groups import Group
from armjit.backends.cpu_acc.ir.terms import Term
from armjit.backends.cpu_acc.ir.views import Encoding, Space, View, image_order
from armjit.backends.cpu_acc.ir.weights import Weights
from armjit.backends.cpu_acc.kernels.arguments import Scalar
from armjit.backends.cpu_acc.lay_out import convolutions, operands
from armjit.backends.cpu_acc.lay_out.builder import Builder
from armjit.backends.cpu_acc.lay_out.reductions import lay_out_as_reduce
from armjit.backends.cpu_acc.loops import tables
from armjit.backends.cpu_acc.methods import winograd_size
from armjit.backends.cpu_acc.settings import Settings
from armjit.backends.cpu_acc.staging.values import F32, F64, I32, I64, ElementType
from armjit.extents import is_never_negative, is_symbolic, typical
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


def _can_fill_scratch(settings: Settings, producer: Group, order: Dims) -> bool:
    """Whether `producer` is a direct convolution, whose sums a window's kernel can compute by itself."""
    layer = producer.anchor
    if layer is None or type(layer.operation) not in (Convolution2d, DepthwiseConvolution2d):
        return False
    shape = Geometry.of(layer)
    suits = shape.groups == 1 and shape.order == order and typical(shape.pixels) >= 4
    return suits and not winograd_size(settings, layer)


def convolution_takes(settings: Settings, layer: Layer, producer: Group) -> bool:
    """A depthwise one takes the convolution before it.

    Others let elementwise layers fill their padded input.
    """
    shape = Geometry.of(layer)
    if not shape.is_depthwise:
        return producer.anchor is None
    reducer = _depthwise(settings, layer)
    return (
        reducer.element is F32 and reducer.repeats == 1 and _can_fill_scratch(settings, producer, shape.order)
    )


def pooling_takes(settings: Settings, layer: Layer, producer: Group) -> bool:
    operation, order, slides = _pool_slides(layer)
    in_float32 = operation.function == "Max" or _type_of_sums(layer, slides) is F32
    return in_float32 and not _covers_the_image(slides) and _can_fill_scratch(settings, producer, order)


def lay_out_convolution(builder: Builder, group: Group) -> None:
    """Whatever its class, a convolution is depthwise if each group has one input channel."""
    if (shape := Geometry.of(group.first)).is_depthwise:
        _slide(builder, group, _depthwise(builder.settings, group.first), shape.order, shape.slides)
    else:
        convolutions.lay_out_convolution(builder, group)


def lay_out_pooling(builder: Builder, group: Group) -> None:
    layer, (operation, order, slides) = group.first, _pool_slides(group.first)
    largest, small = operation.function == "Max", slides[0].kernel * slides[1].kernel <= _FEW_TAPS
    unpadded = all(_stays_within(operation, s, 0, s.size) for s in slides)
    if _covers_the_image(slides):
        lay_out_as_reduce(builder, group, "Max" if largest else "Mean", order[1:3])
    elif largest and small and unpadded and layer.inputs[0].info.data_type.is_float and not group.producer:
        _take_largest(builder, group, order, slides)
    else:
        _slide(
            builder,
            group,
            _maximum(layer) if largest else _mean(builder, layer, operation, slides),
            order,
            slides,
        )


def _maximum(layer: Layer) -> _Reducer:
    x, y = layer.inputs[0].info, layer.outputs[0].info
    if x.data_type.is_float:
        return _Reducer("max", F32, terms.anchor(F32))
    # A window may see nothing but padding.
    result = terms.requantize(terms.anchor(F32).clipped(terms.step_range(x)[0], np.inf), x, y)
    return _Reducer("max_of_numbers", F32, result if x.quantization else terms.whole(result))


def _stays_within(operation: Pooling2d, slide: Slide, low: int, high: int) -> bool:
    """Whether it is certain that no window reaches beyond these indices."""
    end = slide.size + slide.after
    ends_inside = not (operation.ceiling or operation.overhang) and is_never_negative(high - end)
    ends_inside = ends_inside or is_never_negative(high + slide.before - slide.reach)
    return ends_inside and is_never_negative(-slide.before - low)


def _type_of_sums(layer: Layer, slides: Sequence[Slide]) -> ElementType:
    x, (down, across) = layer.inputs[0].info, slides
    largest = max(map(abs, terms.step_range(x))) if x.quantization else 0
    return F32 if largest * down.kernel * across.kernel < _EXACT_IN_FLOAT32 else F64


def _mean_factor(
    builder: Builder, operation: Pooling2d, slides: Sequence[Slide], ratio: np.float32
) -> terms.Operand:
    """`ratio` over the number of elements in each window, which differs where the windows overhang."""
    down, across = slides
    if all(_stays_within(operation, s, *operation.counted(s)) for s in slides):
        return ratio / np.float32(down.kernel * across.kernel)
    if is_symbolic((down.size, across.size)):
        table = View.allocate("factors", Encoding(np.dtype(np.float32)), (down.count, across.count))
        axes = [n for s in slides for n in (s.kernel, s.stride, s.dilation, s.before, *operation.counted(s))]
        builder.add(
            PlainDispatch(
                tables.mean_factors, [table, View.of_words(axes, (2, 6)), Scalar(ratio, F32)], 10 * table.size
            )
        )
    else:
        table = View.of_constant(ratio / operation.divisors((down.size, across.size)))
    image = table.indexed((None, slice(None), slice(None), None))
    return terms.stored(image.transposed(inverse(image_order(operation.layout))))


def _mean(builder: Builder, layer: Layer, operation: Pooling2d, slides: Sequence[Slide]) -> _Reducer:
    x, y, element = layer.inputs[0].info, layer.outputs[0].info, _type_of_sums(layer, slides)
    ratio = terms.scale_of(x) / terms.scale_of(y) if x.quantization else np.float32(1)
    factor = _mean_factor(builder, operation, slides, ratio)
    mean = terms.anchor(element).to(F32) * factor
    result = terms.round_steps(mean, *terms.step_range(y)) if y.quantization else terms.from_real(mean, y)
    return _Reducer("sum", element, result)


def _take_largest(builder: Builder, group: Group, order: Dims, slides: Sequence[Slide]) -> None:
    """Small windows without padding need no scratch memory: each tap is a view of the input."""
    image = builder.view(group.first.inputs[0]).transposed(order)
    taps = [image]
    for axis, s in enumerate(slides, 1):
        taps = [view.taken(axis, i * s.dilation, s.count, s.stride) for view in taps for i in range(s.kernel)]
    loads = [terms.load(tap.transposed(inverse(order)), F32) for tap in taps]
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
    if not int(group.first.outputs[0].info.dims[order[3]]):  # the kernel is made for its number of channels
        builder.place(group.result, order)
        return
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
