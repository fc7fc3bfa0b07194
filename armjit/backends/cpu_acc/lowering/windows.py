"""Depthwise convolution and pooling, with the contraction before them where that pays."""

import itertools
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from armjit.backends.cpu_acc.kernels.expression import Expression
from armjit.backends.cpu_acc.kernels.product import Product
from armjit.backends.cpu_acc.kernels.window import Window
from armjit.backends.cpu_acc.lowering import convolutions, operands, packing, terms, winograd
from armjit.backends.cpu_acc.lowering.context import Context
from armjit.backends.cpu_acc.lowering.contractions import offsets_of
from armjit.backends.cpu_acc.lowering.convolutions import Geometry, image_order
from armjit.backends.cpu_acc.lowering.fusion import Group
from armjit.backends.cpu_acc.lowering.plan import Bound, Plan, traffic_of
from armjit.backends.cpu_acc.lowering.reductions import lower_as_reduce
from armjit.backends.cpu_acc.lowering.terms import Term
from armjit.backends.cpu_acc.lowering.tiles import cycles_for, prefetch_step, share_out
from armjit.backends.cpu_acc.lowering.views import Space
from armjit.backends.cpu_acc.rounding import ceil_div, round_up
from armjit.backends.cpu_acc.staging.values import F32, F64, I32, I64, Kind
from armjit.graph import Layer, Tensor
from armjit.layers.convolution import Convolution2d, DepthwiseConvolution2d
from armjit.layers.pooling import Pooling2d
from armjit.layers.window import Slide
from armjit.tensors import Array, Dims, inverse

_BAND_BYTES = 192 << 10
"""Scratch memory for the input rows of one chunk of channels. It should stay in the second-level cache."""
_EXACT_IN_FLOAT32 = 2**24
_FEW_TAPS = 4
"""Up to here, a maximum is quicker straight from the input."""
_LONG_STRIDE = 64
_MOST_OVERLAP = 0.2
"""The share of a fused contraction that may be computed twice, for the sake of dividing it by rows."""


class _Reducer(NamedTuple):
    """What is made of each window."""

    function: str
    kind: Kind
    result: Term
    """The layer's, from the kernel's."""
    weights: Array | None = None
    repeats: int = 1
    """A depth multiplier."""


class _Tiling(NamedTuple):
    bands: int
    band_rows: int
    parts: int
    part_channels: int


class _Source(NamedTuple):
    """How a chunk of channels gets into scratch memory."""

    expression: Expression
    product: Product | None
    vectors: int
    depth: int
    """The multiply-adds that each element costs."""
    traffic: int


def lower_depthwise(context: Context, group: Group, shape: Geometry) -> None:
    layer, lanes = group.first, context.plan.isa.lanes
    x, weights = layer.inputs[0], convolutions.weights_of(layer, 1)
    largest = max(map(abs, terms.step_range(x.info))) if weights.integers else 0

    def make() -> Array:
        taps, bias = weights.values().reshape(-1, shape.taps), weights.biases()
        table = np.column_stack([np.zeros(len(taps)) if bias is None else bias, taps])
        exact = not largest or (np.abs(table) @ [1, *[largest] * shape.taps]).max() < _EXACT_IN_FLOAT32
        by_vector = packing.padded(table, 0, lanes).reshape(-1, lanes, 1 + shape.taps).transpose(0, 2, 1)
        return packing.kept(by_vector, np.float32 if exact else np.float64)

    table = weights.derive(context, ("depthwise", lanes, largest), make)
    kind = terms.storage_kind(table.dtype)
    sums = terms.head(kind)
    if kind is F64 and x.info.dtype.itemsize == weights.tensor.info.dtype.itemsize == 1:
        sums = sums.to(I64).to(I32)  # as the reference's sums wrap
    reducer = _Reducer("weighted", kind, operands.rescaled(context, layer, sums), table, shape.channels)
    _slide(context, group, reducer, shape.order, shape.slides)


def lower_pooling(context: Context, group: Group) -> None:
    layer = group.first
    operation, x = layer.operation, layer.inputs[0]
    assert isinstance(operation, Pooling2d)
    order, largest = image_order(operation.layout), operation.function == "Max"
    slides = operation.slides((x.info.dims[order[1]], x.info.dims[order[2]]))
    small = slides[0].kernel * slides[1].kernel <= _FEW_TAPS
    unpadded = all(s.reach <= s.size and not s.before for s in slides)
    if all(s.kernel == s.size and s.count == s.dilation == 1 and not s.before for s in slides):
        lower_as_reduce(context, group, "Max" if largest else "Mean", order[1:3])
    elif largest and small and unpadded and x.info.data_type.is_float and x not in context.waiting:
        _take_largest(context, group, order, slides)
    else:
        reducer = _maximum(layer) if largest else _mean(context.plan, layer, operation, slides)
        _slide(context, group, reducer, order, slides)


def _maximum(layer: Layer) -> _Reducer:
    x, y = layer.inputs[0].info, layer.outputs[0].info
    if x.dtype.kind == "f":
        return _Reducer("max", F32, terms.head(F32))
    # A window may see nothing but padding.
    result = terms.requantize(terms.head(F32).clipped(terms.step_range(x)[0], np.inf), x, y)
    return _Reducer("max_of_numbers", F32, result if x.quantization else terms.whole(result))


def _mean(plan: Plan, layer: Layer, operation: Pooling2d, slides: Sequence[Slide]) -> _Reducer:
    x, y, (down, across) = layer.inputs[0].info, layer.outputs[0].info, slides
    largest = max(map(abs, terms.step_range(x))) if x.quantization else 0
    kind = F32 if largest * down.kernel * across.kernel < _EXACT_IN_FLOAT32 else F64
    ratio = terms.scale_of(x) / terms.scale_of(y) if x.quantization else np.float32(1)
    factors = ratio / operation.divisors((down.size, across.size))
    factors = factors[None, ..., None].transpose(inverse(image_order(operation.layout)))
    factor = factors.flat[0] if factors.min() == factors.max() else terms.stored(plan.constant_view(factors))
    mean = terms.head(kind).to(F32) * factor
    result = terms.round_steps(mean, *terms.step_range(y)) if y.quantization else terms.from_real(mean, y)
    return _Reducer("sum", kind, result)


def _take_largest(context: Context, group: Group, order: Dims, slides: Sequence[Slide]) -> None:
    """Small windows without padding need no scratch memory: each tap is a view of the input."""
    image = context.view(group.first.inputs[0]).transposed(order)
    taps = itertools.product(*([seen for _, _, seen in slide.taps()] for slide in slides))
    loads = [terms.load(image.indexed((slice(None), *tap)).transposed(inverse(order)), F32) for tap in taps]
    term = context.tail(group, reduce(lambda a, b: a.apply("maximum", b), loads))
    target = context.place(group.result, order)
    context.plan.assign(terms.encode(term, target.encoding), target)


def _read(context: Context, arguments: Bound, x: Tensor, kind: Kind, order: Dims, repeats: int) -> _Source:
    plan, view = context.plan, context.view(x)
    if repeats > 1:
        batch, height, width, channels = (image := view.transposed(order)).shape
        view = plan.copied(image.regrouped((*image.shape, 1)).broadcast((*image.shape, repeats)))
        view, order = view.regrouped((batch, height, width, channels * repeats)), (0, 1, 2, 3)
    space = Space.ordered(view.shape, order)
    expression = plan.bind(arguments, "source", terms.load(view, kind), space)
    vectors = ceil_div(space.dims[3], plan.isa.lanes)
    return _Source(expression, None, 2 if vectors > 4 else vectors, 0, traffic_of([view]))


def _computed(context: Context, arguments: Bound, x: Tensor, kind: Kind, order: Dims) -> _Source | None:
    """The contraction that makes `x`, if it can write its results straight into scratch memory."""
    plan, group = context.plan, context.waiting.get(x)
    if group is None or group.head is None or kind is not F32:
        return None
    layer = group.head
    if not isinstance(layer.operation, Convolution2d | DepthwiseConvolution2d):
        return None
    shape = Geometry.of(layer)
    if shape.groups > 1 or shape.order != order or shape.pixels < 4:
        return None
    if isinstance(layer.operation, Convolution2d) and winograd.choose_size(context, layer, shape):
        return None
    context.absorb(x)
    weights, steps = convolutions.ordinary(context, layer, shape, shape.pixels)
    work = weights.over(plan, offsets_of(tuple(s.count for s in shape.slides), steps[1:3]))
    product = work.product
    step = prefetch_step(plan.isa, product, shape.pixels)
    bound: Bound = {**work.arguments, "data": work.data, "data_stride": steps[0], "prefetch_step": step}
    arguments |= {f"product.{name}": value for name, value in bound.items()}
    term = context.tail(group, operands.rescaled(context, layer, terms.head(product.multiplier.sums))).to(F32)
    space = Space.grouped(x.info.dims, [order[:1], order[1:3], order[3:]])
    expression = plan.bind(arguments, "source", term, space)
    traffic = layer.inputs[0].info.nbytes + weights.group_bytes
    return _Source(expression, product, product.vectors, work.depth, traffic)


def _pixels_at_once(columns: int, kind: Kind) -> int:
    """Eight registers of independent sums keep the multipliers busy; fewer may fit the row better."""
    return min(range(8 * 4 // kind.size, 0, -1), key=lambda n: ceil_div(columns, n) * (max(n, 6) + 1))


def _tiling(
    plan: Plan, slides: Sequence[Slide], source: _Source, shape: Dims, pitch: int, tiles: int
) -> _Tiling:
    (down, across), (batch, _, _, channels) = slides, shape
    taps, chunk = down.kernel * across.kernel, source.vectors * plan.isa.lanes
    cached_rows = (_BAND_BYTES * max(plan.isa.lanes // 8, 1) // pitch - down.span) // down.stride + 1
    bands = ceil_div(down.count, max(cached_rows, ceil_div(4 * down.span, down.stride)))
    # Bands overlap, but threads that divide the rows keep their data from layer to layer.
    repeated_rows = (down.span - down.stride) * (plan.threads - 1)
    overlap = repeated_rows / down.size * source.depth / (source.depth + taps)
    if tiles > 1 and batch < plan.threads and overlap < _MOST_OVERLAP:
        bands = round_up(bands, plan.threads)
    chunks = ceil_div(channels, chunk)
    parts, more_bands = share_out(tiles, batch * bands, chunks)
    if batch * bands * parts >= 2 * plan.threads:  # enough to balance the threads, without more overlap
        more_bands = 1
    band_rows = max(ceil_div(down.count, bands * more_bands), min(down.span, down.count))
    part_channels = ceil_div(chunks, parts) * chunk
    return _Tiling(
        ceil_div(down.count, band_rows), band_rows, ceil_div(channels, part_channels), part_channels
    )


def _bind_geometry(slides: Sequence[Slide], pitch: int) -> Bound:
    down, across = slides
    arguments: Bound = {"pitch": pitch, "tap_pitch": pitch * down.dilation}
    arguments.update(height=down.size, pad_top=down.before, rows=down.count)
    arguments.update(width=across.size, pad_left=across.before, columns=across.count)
    return arguments | {"row_stride": down.stride, "row_span": down.span}


def _slide(context: Context, group: Group, reducer: _Reducer, order: Dims, slides: Sequence[Slide]) -> None:
    plan, x, kind, (down, across) = context.plan, group.first.inputs[0], reducer.kind, slides
    term = context.tail(group, reducer.result)
    arguments: Bound = {} if reducer.weights is None else {"weights": plan.constant(reducer.weights)}
    source = _computed(context, arguments, x, kind, order) if reducer.repeats == 1 else None
    source = source or _read(context, arguments, x, kind, order, reducer.repeats)
    target = context.place(group.result, order, lambda view: view.is_contiguous_along(order[3]))
    space = Space.ordered(target.shape, order)
    batch, channels, chunk = space.dims[0], space.dims[3], source.vectors * plan.isa.lanes
    pixels = _pixels_at_once(across.count, kind)
    kernel = Window(
        function=reducer.function,
        kind=kind,
        size=(down.kernel, across.kernel),
        # Scratch memory has room for all `pixels` windows, so a stride that is never taken must not count.
        stride=across.stride if across.count > 1 else min(across.stride, _LONG_STRIDE),
        dilation=across.dilation,
        pixels=pixels,
        ragged=across.count % pixels > 0,
        vectors=source.vectors,
        remainder=channels % chunk,
        source=source.expression,
        product=source.product,
        tail=plan.bind_tail(arguments, term, space, target),
    )
    pixel, reach = chunk * kind.size, (round_up(across.count, pixels) - 1) * kernel.stride + across.span
    pitch = max(reach, across.before + across.size) * pixel

    taps, inputs = down.kernel * across.kernel, batch * down.size * across.size * channels
    cycles = (
        inputs * source.expression.cycles + target.size * (taps / 2 + kernel.tail.cycles)
    ) / plan.isa.lanes
    if source.product:
        cycles += cycles_for(plan.isa, source.product.multiplier, inputs * source.depth)
        places = offsets_of((down.size, across.size), (pitch, pixel)) + across.before * pixel
        arguments["places"] = plan.constant(places)
    tiling = _tiling(plan, slides, source, space.dims, pitch, plan.tiles_for(cycles))
    arguments.update(_bind_geometry(slides, pitch), channels=channels, **tiling._asdict())

    traffic = source.traffic + traffic_of([target, *term.views()])
    macs = inputs * source.depth + (0 if reducer.weights is None else target.size * taps)
    scratch = ((tiling.band_rows - 1) * down.stride + down.span) * pitch
    plan.add(kernel, arguments, batch * tiling.bands * tiling.parts, cycles, traffic, macs, scratch)
