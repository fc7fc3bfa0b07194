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
from armjit.backends.cpu_acc.lowering.convolutions import Geometry, image_order
from armjit.backends.cpu_acc.lowering.fusion import Group
from armjit.backends.cpu_acc.lowering.plan import Bound, round_up, share_out, traffic_of
from armjit.backends.cpu_acc.lowering.products import cycles_for, offsets_of
from armjit.backends.cpu_acc.lowering.reductions import lower_reduce
from armjit.backends.cpu_acc.lowering.terms import Term
from armjit.backends.cpu_acc.lowering.views import Space
from armjit.backends.cpu_acc.staging.values import F32, F64, I32, I64, Kind
from armjit.graph import Tensor
from armjit.layers.convolution import Convolution2d, DepthwiseConvolution2d
from armjit.layers.pooling import Pooling2d
from armjit.layers.window import Slide
from armjit.tensors import Array, Dims, inverse

_BAND_BYTES = 192 << 10
"""Scratch memory for the input rows of one chunk of channels. It should stay in the second-level cache."""
_EXACT_IN_FLOAT32 = 2**24
_FEW_TAPS = 4
_MOST_OVERLAP = 0.2
"""The share of a fused contraction that may be computed twice, for the sake of dividing it by rows."""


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
    term = context.tail(group, operands.rescaled(context, layer, sums))
    _slide(
        context,
        group,
        "weighted",
        kind,
        shape.order,
        shape.slides,
        term,
        {"weights": context.plan.constant(table)},
        shape.channels,
    )


def lower_pooling(context: Context, group: Group) -> None:
    layer = group.first
    operation = layer.operation
    assert isinstance(operation, Pooling2d)
    x, y, order = layer.inputs[0].info, layer.outputs[0].info, image_order(operation.layout)
    sizes = x.dims[order[1]], x.dims[order[2]]
    slides = operation.slides(sizes)
    if all(s.kernel == s.size and s.count == s.dilation == 1 and not s.before for s in slides):
        lower_reduce(context, group, "Max" if operation.function == "Max" else "Mean", order[1:3])
        return
    taps = slides[0].kernel * slides[1].kernel
    if (
        operation.function == "Max"
        and taps <= _FEW_TAPS
        and layer.inputs[0] not in context.waiting
        and x.data_type.is_float
        and all(s.reach <= s.size and not s.before for s in slides)
    ):
        _take_largest(context, group, order, slides)
        return
    if operation.function == "Max":
        exact, kind = x.dtype.kind != "f", F32
        function, result = "max_of_numbers" if exact else "max", terms.head(F32)
        if exact:  # a window may see nothing but padding
            result = terms.requantize(result.clipped(terms.step_range(x)[0], np.inf), x, y)
            result = result if x.quantization else terms.whole(result)
    else:
        exact = not x.quantization or max(map(abs, terms.step_range(x))) * taps < _EXACT_IN_FLOAT32
        function, kind = "sum", F32 if exact else F64
        ratio = terms.scale_of(x) / terms.scale_of(y) if x.quantization else np.float32(1)
        factors = (ratio / operation.divisors(sizes))[None, ..., None].transpose(inverse(order))
        uniform = factors.min() == factors.max()
        result = terms.head(kind).to(F32) * (
            factors.flat[0] if uniform else terms.stored(context.plan.constant_view(factors))
        )
        result = (
            terms.round_steps(result, *terms.step_range(y)) if y.quantization else terms.from_real(result, y)
        )
    _slide(context, group, function, kind, order, slides, context.tail(group, result), {})


def _take_largest(context: Context, group: Group, order: Dims, slides: Sequence[Slide]) -> None:
    """Small windows without padding need no scratch memory: each tap is a view of the input."""
    image = context.view(group.first.inputs[0]).transposed(order)
    taps = [
        [
            slice(k * s.dilation, k * s.dilation + s.count * s.stride - s.stride + 1, s.stride)
            for k in range(s.kernel)
        ]
        for s in slides
    ]
    views = [
        image.indexed((slice(None), *tap)).transposed(inverse(order)) for tap in itertools.product(*taps)
    ]
    term = context.tail(
        group, reduce(lambda a, b: a.apply("maximum", b), [terms.load(view, F32) for view in views])
    )
    target = context.place(group.result, order)
    context.plan.assign(terms.encode(term, target.encoding), target)


def _read(context: Context, arguments: Bound, x: Tensor, kind: Kind, order: Dims, repeats: int) -> _Source:
    plan, view = context.plan, context.view(x)
    if repeats > 1:  # a depth multiplier
        batch, height, width, channels = (image := view.transposed(order)).shape
        view = plan.copied(image.regrouped((*image.shape, 1)).broadcast((*image.shape, repeats)))
        view, order = view.regrouped((batch, height, width, channels * repeats)), (0, 1, 2, 3)
    space = Space.grouped(view.shape, [[axis] for axis in order])
    expression = plan.bind(arguments, "source", terms.load(view, kind), space)
    vectors = -(-space.dims[3] // plan.isa.lanes)
    return _Source(
        expression,
        None,
        min(vectors, 2) if vectors > 4 else vectors,
        0,
        traffic_of([view]),
    )


def _computed(context: Context, arguments: Bound, x: Tensor, kind: Kind, order: Dims) -> _Source | None:
    """The contraction that makes `x`, if it can write its results straight into scratch memory."""
    group = context.waiting.get(x)
    layer = group.head if group else None
    if (
        group is None
        or layer is None
        or kind is not F32
        or not isinstance(layer.operation, Convolution2d | DepthwiseConvolution2d)
    ):
        return None
    shape = Geometry.of(layer)
    if shape.groups > 1 or shape.order != order or shape.pixels < 4:
        return None
    if isinstance(layer.operation, Convolution2d) and winograd.choose_size(context, layer, shape):
        return None
    context.absorb(x)
    work, steps = convolutions.ordinary(context, layer, shape, shape.pixels)
    product, offsets = work.product, offsets_of(tuple(s.count for s in shape.slides), steps[1:3])
    bound = work.arguments | operands.bind_product(context, product, offsets, work.taps, work.run)
    turn_bytes = (
        product.unroll
        * product.multiplier.group
        * product.multiplier.weights.size
        * product.vectors
        * context.plan.isa.lanes
    )
    bound |= {
        "data_stride": steps[0],
        "prefetch_step": min(-(-turn_bytes * product.rows // shape.pixels), 64),
    }
    arguments |= {f"product.{name}": value for name, value in bound.items()}
    term = context.tail(group, operands.rescaled(context, layer, terms.head(product.multiplier.sums))).to(F32)
    space = Space.grouped(x.info.dims, [order[:1], order[1:3], order[3:]])
    traffic = layer.inputs[0].info.nbytes + work.group_bytes
    return _Source(
        context.plan.bind(arguments, "source", term, space),
        product,
        product.vectors,
        len(work.taps) * work.run,
        traffic,
    )


def _slide(
    context: Context,
    group: Group,
    function: str,
    kind: Kind,
    order: Dims,
    slides: Sequence[Slide],
    term: Term,
    arguments: Bound,
    repeats: int = 1,
) -> None:
    plan, x, (down, across) = context.plan, group.first.inputs[0], slides
    source = (repeats == 1 and _computed(context, arguments, x, kind, order)) or _read(
        context, arguments, x, kind, order, repeats
    )
    target = context.place(group.result, order, lambda view: view.is_contiguous_along(order[3]))
    space = Space.grouped(target.shape, [[axis] for axis in order])
    tail = plan.bind(arguments, "tail", terms.encode(term, target.encoding), space, target)

    batch, channels, lanes = space.dims[0], space.dims[3], plan.isa.lanes
    # Eight independent sums keep the multipliers busy; fewer may fit the row better.
    pixels = min(range(8 * 4 // kind.size, 0, -1), key=lambda n: -(-across.count // n) * (max(n, 6) + 1))
    chunk = source.vectors * lanes
    pixel = chunk * kind.size
    reach = (round_up(across.count, pixels) - 1) * across.stride + across.span
    pitch = max(reach, across.before + across.size) * pixel

    taps, chunks = down.kernel * across.kernel, -(-channels // chunk)
    inputs, outputs = batch * down.size * across.size * channels, target.size
    cycles = (inputs * source.expression.cycles + outputs * (taps / 2 + tail.cycles)) / lanes
    cycles += cycles_for(plan, source.product, inputs * source.depth) if source.product else 0
    bands = -(
        -down.count
        // max((_BAND_BYTES // pitch - down.span) // down.stride + 1, -(-4 * down.span // down.stride))
    )
    # Bands overlap, but threads that divide the rows keep their data from layer to layer.
    tiles = plan.tiles_for(cycles)
    overlap = (
        (down.span - down.stride) * (plan.threads - 1) / down.size * source.depth / (source.depth + taps)
    )
    if tiles > 1 and batch < plan.threads and overlap < _MOST_OVERLAP:
        bands = round_up(bands, plan.threads)
    parts, more_bands = share_out(tiles, batch * bands, chunks)
    band_rows = max(-(-down.count // (bands * more_bands)), min(down.span, down.count))
    part_channels = -(-chunks // parts) * chunk
    bands, parts = -(-down.count // band_rows), -(-channels // part_channels)

    arguments |= {
        "height": down.size,
        "width": across.size,
        "rows": down.count,
        "columns": across.count,
        "channels": channels,
    }
    arguments |= {
        "pad_top": down.before,
        "pad_left": across.before,
        "row_stride": down.stride,
        "row_span": down.span,
    }
    arguments |= {"bands": bands, "band_rows": band_rows, "parts": parts, "part_channels": part_channels}
    arguments |= {"pitch": pitch, "tap_pitch": pitch * down.dilation}
    if source.product:
        arguments["places"] = plan.constant(
            offsets_of((down.size, across.size), (pitch, pixel)) + across.before * pixel
        )
    size = down.kernel, across.kernel
    kernel = Window(
        function,
        kind,
        size,
        across.stride,
        across.dilation,
        pixels,
        across.count % pixels > 0,
        source.vectors,
        channels % chunk,
        source.expression,
        source.product,
        tail,
    )
    macs = inputs * source.depth + (outputs * taps if function == "weighted" else 0)
    scratch = ((band_rows - 1) * down.stride + down.span) * pitch
    plan.add(
        kernel,
        arguments,
        batch * bands * parts,
        cycles,
        source.traffic + traffic_of([target, *term.views()]),
        macs,
        scratch,
    )
