"""Depthwise convolution and pooling, with the convolution before them where that pays."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from armjit.backends.cpu_acc.ir import terms
from armjit.backends.cpu_acc.ir.dispatches import (
    GemmOperands,
    PlainDispatch,
    SeparableDispatch,
    WindowDispatch,
)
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
from armjit.backends.cpu_acc.methods import depthwise_dot, runs_on_amx, winograd_transforms
from armjit.backends.cpu_acc.settings import Settings
from armjit.backends.cpu_acc.staging.dot import DotInstruction
from armjit.backends.cpu_acc.staging.values import F32, F64, I32, I64, ElementType
from armjit.extents import is_never_negative, is_symbolic, typical
from armjit.graph import Layer, Tensor
from armjit.layers.convolution import Convolution2d, DepthwiseConvolution2d, ForwardConvolution
from armjit.layers.pooling import Pooling2d
from armjit.layers.window import Slide
from armjit.tensors import Dims, inverse

_EXACT_IN_FLOAT32 = 2**24
_UNCACHED_BYTES = 384 << 10
"""A tensor of more would push other data out of the second-level cache, so it is better made in strips."""
_STRIP_BYTES = 384 << 10
"""The most for the rows and weights that such strips need at once."""
_ROWS_PER_THREAD = 8
"""Threads divide the strips by rows alone, and each repeats a few."""
_DEEP_FOR_AMX = 128
"""From here on, a convolution gains more by the matrix unit than by filling a window's ring."""
_FEW_TAPS = 4
"""Up to here, a maximum is quicker straight from the input."""


class Reducer(NamedTuple):
    """What is made of each window."""

    function: str
    element: ElementType
    result: Term
    """Turns the window's sum or maximum into the layer's result: it divides, rescales and rounds."""
    weights: Weights | None = None
    repeats: int = 1
    """A depth multiplier."""
    dot: DotInstruction | None = None


def depthwise(settings: Settings, layer: Layer, taps: tuple[Dims, Dims] | None = None) -> Reducer:
    x, weights = layer.inputs[0].info, Weights.of_convolution(settings.weights, layer, 1, taps)
    dot, element = None if taps else depthwise_dot(settings, layer, weights), F32
    if dot:
        element = I32
    elif weights.integers and weights.largest_sum(max(map(abs, terms.step_range(x)))) >= _EXACT_IN_FLOAT32:
        element = F64
    sums = terms.anchor(element)
    if element is F64 and x.dtype.itemsize == weights.tensor.info.dtype.itemsize == 1:
        sums = sums.to(I64).to(I32)  # as the reference's sums wrap
    return Reducer(
        "weighted", element, operands.rescaled(layer, sums), weights, Geometry.of(layer).channels, dot
    )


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

    if suits and shape.taps * shape.depth >= _DEEP_FOR_AMX and runs_on_amx(settings, layer):
        return False
    return suits and not winograd_transforms(settings, layer)


def is_window(layer: Layer | None) -> bool:
    """Whatever its class, a convolution is depthwise if each group has one input channel."""
    return (
        layer is not None
        and isinstance(layer.operation, ForwardConvolution)
        and Geometry.of(layer).is_depthwise
    )


def _gains_by_strips(settings: Settings, layer: Layer, window: Layer) -> bool:
    """Whether `layer` is a pointwise convolution of a large image, which the depthwise `window` makes."""
    shape, (down, across) = Geometry.of(layer), Geometry.of(window).slides
    is_pointwise = all(s.kernel == s.stride == 1 and s.count == s.size and not s.before for s in shape.slides)
    if not is_pointwise or shape.groups > 1 or shape.order != Geometry.of(window).order:
        return False
    itemsize = layer.inputs[0].info.dtype.itemsize
    rings = (down.span + 1) * typical(across.size) * shape.depth * F32.size
    return (
        typical(shape.batch * shape.pixels) * shape.depth * itemsize > _UNCACHED_BYTES
        and rings + shape.depth * shape.channels * itemsize <= _STRIP_BYTES
        and typical(shape.batch * down.count) >= _ROWS_PER_THREAD * settings.threads
        and not runs_on_amx(settings, layer)
    )


def convolution_takes(settings: Settings, layer: Layer, producer: Group) -> bool:
    """A depthwise one takes the convolution before it, and a pointwise one may take a depthwise one.

    Others let elementwise layers fill their padded input.
    """
    if not is_window(layer):
        return producer.anchor is None or (
            is_window(producer.anchor) and _gains_by_strips(settings, layer, producer.anchor)
        )
    reducer, order = depthwise(settings, layer), Geometry.of(layer).order
    return (
        reducer.element is not F64 and reducer.repeats == 1 and _can_fill_scratch(settings, producer, order)
    )


def pooling_takes(settings: Settings, layer: Layer, producer: Group) -> bool:
    operation, order, slides = _pool_slides(layer)
    in_float32 = operation.function == "Max" or _type_of_sums(layer, slides) is F32
    return in_float32 and not _covers_the_image(slides) and _can_fill_scratch(settings, producer, order)


def lay_out_convolution(builder: Builder, group: Group) -> None:
    if is_window(group.first):
        shape = Geometry.of(group.first)
        _slide(builder, group, depthwise(builder.settings, group.first), shape.order, shape.slides)
    elif group.producer and group.producer.anchor:
        _lay_out_separable(builder, group, group.producer)
    else:
        convolutions.lay_out_convolution(builder, group)


def _lay_out_separable(builder: Builder, group: Group, producer: Group) -> None:
    shape, reducer = Geometry.of(producer.first), depthwise(builder.settings, producer.first)
    strip, work, epilogue = convolutions.by_strip(builder, group)
    window = _window(
        builder, producer, reducer, shape.order, shape.slides, strip.transposed(inverse(shape.order))
    )
    builder.add(SeparableDispatch(window=window, operands=work, epilogue=epilogue))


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


def _maximum(layer: Layer) -> Reducer:
    x, y = layer.inputs[0].info, layer.outputs[0].info
    if x.data_type.is_float:
        return Reducer("max", F32, terms.anchor(F32))
    # A window may see nothing but padding.
    result = terms.requantize(terms.anchor(F32).clipped(terms.step_range(x)[0], np.inf), x, y)
    return Reducer("max_of_numbers", F32, result if x.quantization else terms.whole(result))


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


def _mean(builder: Builder, layer: Layer, operation: Pooling2d, slides: Sequence[Slide]) -> Reducer:
    x, y, element = layer.inputs[0].info, layer.outputs[0].info, _type_of_sums(layer, slides)
    ratio = terms.scale_of(x) / terms.scale_of(y) if x.quantization else np.float32(1)
    factor = _mean_factor(builder, operation, slides, ratio)
    mean = terms.anchor(element).to(F32) * factor
    result = terms.round_steps(mean, *terms.step_range(y)) if y.quantization else terms.from_real(mean, y)
    return Reducer("sum", element, result)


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


def _read(builder: Builder, x: Tensor, reducer: Reducer, order: Dims) -> Term:
    """The input as batch, row, column and channel. A depth multiplier repeats each channel, by a copy."""
    image = builder.view(x).transposed(order)
    if reducer.repeats > 1:
        batch, height, width, channels = image.shape
        image = builder.copied(image.regrouped((*image.shape, 1)).broadcast((*image.shape, reducer.repeats)))
        image = image.regrouped((batch, height, width, channels * reducer.repeats))
    return builder.arranged(terms.load(image, reducer.element), Space.ordered(image.shape, (0, 1, 2, 3)))


def _slide(builder: Builder, group: Group, reducer: Reducer, order: Dims, slides: Sequence[Slide]) -> None:
    if int(group.first.outputs[0].info.dims[order[3]]):  # the kernel is made for its number of channels
        target = builder.place(group.result, order, lambda view: view.is_contiguous_along(order[3]))
        builder.add(_window(builder, group, reducer, order, slides, target))
    else:
        builder.place(group.result, order)


def _window(
    builder: Builder, group: Group, reducer: Reducer, order: Dims, slides: Sequence[Slide], target: View
) -> WindowDispatch:
    x, term, work = group.first.inputs[0], builder.epilogue(group, reducer.result), None
    if group.producer:
        work, source = convolutions.by_image(builder, group.producer)
        source = builder.arranged(source, Space.grouped(x.info.dims, [order[:1], order[1:3], order[3:]]))
    else:
        source = _read(builder, x, reducer, order)
    epilogue = builder.storing(term, Space.ordered(target.shape, order), target)
    return dispatch_of(reducer, x, slides, source, epilogue, work)


def dispatch_of(
    reducer: Reducer,
    x: Tensor,
    slides: Sequence[Slide],
    source: Term,
    epilogue: Term,
    producer: GemmOperands | None = None,
) -> WindowDispatch:
    padding = -np.inf if "max" in reducer.function else 0
    if dot := reducer.dot:  # the bits of the stored value, and no others
        padding = operands.data_encoding(x.info, dot).zero
        source = terms.whole(source) + padding
        source = source.apply("and", 2 ** (8 * dot.data.size) - 1) if dot.signed_data else source
    return WindowDispatch(
        function=reducer.function,
        element=reducer.element,
        dot=dot,
        padding=padding,
        slides=slides,
        weights=reducer.weights,
        source=source.to(reducer.element),
        producer=producer,
        epilogue=epilogue,
    )
