"""When and how a 3x3 convolution runs by Winograd's method."""

import numpy as np

from armjit.backends.cpu_acc.kernels.winograd import TRANSFORMS, Winograd
from armjit.backends.cpu_acc.lowering import operands, packing, terms
from armjit.backends.cpu_acc.lowering.context import Context
from armjit.backends.cpu_acc.lowering.convolutions import Geometry, weights_of
from armjit.backends.cpu_acc.lowering.fusion import Group
from armjit.backends.cpu_acc.lowering.plan import Bound, round_up, share_out, traffic_of
from armjit.backends.cpu_acc.lowering.products import cycles_for
from armjit.backends.cpu_acc.lowering.views import Space
from armjit.backends.cpu_acc.staging import multipliers
from armjit.backends.cpu_acc.staging.multipliers import Multiplier
from armjit.graph import Layer
from armjit.layers.convolution import Convolution2d
from armjit.tensors import Array

_BLOCK_BYTES = 256 << 10
"""Of transformed data, which each panel of weights passes over."""
_MEMORY_BYTES_PER_CYCLE = 6


def could_run(layer: Layer) -> bool:
    operation, shape = layer.operation, layer.inputs[1].shape
    if not isinstance(operation, Convolution2d) or shape is None or len(shape) != 4:
        return False
    kernel = tuple(shape[axis] for axis in operation.weight_axes()[1:3])
    return kernel == (3, 3) and operation.stride == operation.dilation == (1, 1) and operation.groups == 1


def _patches(shape: Geometry, size: int) -> tuple[int, int]:
    return -(-shape.slides[0].count // size), -(-shape.slides[1].count // size)


def _multiplier(context: Context, layer: Layer) -> Multiplier:
    return (
        multipliers.for_words(context.plan.isa) if layer.inputs[0].info.quantization else multipliers.FLOATS
    )


def choose_size(context: Context, layer: Layer, shape: Geometry) -> int | None:
    """The patch size that is quickest for one image, or None for the direct method."""
    assert isinstance(layer.operation, Convolution2d)
    method, (x, weights, *_), lanes = layer.operation.method, layer.inputs, context.plan.isa.lanes
    integers = x.info.quantization is not None
    allowed = (
        x.info.dtype.itemsize == weights.info.dtype.itemsize == 1
        if integers
        else context.winograd or method == "Winograd"
    )
    if not allowed or method == "Direct" or not could_run(layer):
        return None
    ours, theirs = (
        _multiplier(context, layer),
        operands.choose_multiplier(context, x.info, weights_of(layer, 1)),
    )
    channels = round_up(shape.channels, lanes)

    def cycles(multiplier: Multiplier, points: int, uses: int) -> float:
        count = points * shape.depth * channels
        streaming = count * multiplier.weights.size / _MEMORY_BYTES_PER_CYCLE if count > 1 << 18 else 0
        return max(count * uses / (2 * lanes * multiplier.group), streaming) + streaming / 4

    costs: dict[int | None, float] = {} if method == "Winograd" else {None: cycles(theirs, 9, shape.pixels)}
    for size in TRANSFORMS:
        patches, points = int(np.prod(_patches(shape, size))), (size + 2) ** 2
        vectors = -(-shape.depth * ours.data.size // (4 * lanes)) + channels // lanes
        costs[size] = cycles(ours, points, round_up(patches, 2)) + patches * points * (3.5 * vectors + 3)
    for size_or_none in sorted(costs, key=costs.__getitem__):
        if size_or_none is None or not integers or _is_exact(context, layer, size_or_none):
            return size_or_none
    return None


def _is_exact(context: Context, layer: Layer, size: int) -> bool:
    """Whether the transformed weights fit int16, and every sum survives its multiplication by the divisor."""
    weights, divisor = weights_of(layer, 1), TRANSFORMS[size].divisor
    gain = max(sum(map(abs, row)) for row in TRANSFORMS[size].weights) ** 2

    def measure() -> tuple[int, int, int]:
        values = weights.values()[0].reshape(-1, weights.values()[0, 0].size)
        return (
            int(np.abs(values).max()),
            int(values.clip(0).sum(1).max()),
            int(-values.clip(None, 0).sum(1).min()),
        )

    largest, positive, negative = weights.derive(context, "magnitudes", measure)
    low, high = terms.step_range(layer.inputs[0].info)
    worst = max(positive * high - negative * low, negative * high - positive * low)
    return largest * gain < 2**15 and worst * (divisor & -divisor) < 2**31


def _transformed(values: Array, size: int) -> Array:
    """From [channel, 3, 3, depth] to [channel, point, depth]."""
    transforms = TRANSFORMS[size]
    both_ways = np.kron(transforms.weights, transforms.weights) / (
        transforms.divisor if values.dtype.kind == "f" else 1
    )
    return np.asarray(both_ways.astype(np.float32) @ values.reshape(len(values), 9, -1).astype(np.float32))


def lower_winograd(context: Context, group: Group, shape: Geometry, size: int) -> None:
    layer, plan = group.first, context.plan
    x, weights, multiplier = layer.inputs[0], weights_of(layer, 1), _multiplier(context, layer)
    data = operands.prepared(context, x, operands.data_encoding(x.info, multiplier), shape.order).transposed(
        shape.order
    )
    (patch_rows, patch_columns), points = _patches(shape, size), (size + 2) ** 2
    per_image, vector = patch_rows * patch_columns, 4 * plan.isa.lanes
    product = operands.product_for(plan.isa, multiplier, max(per_image, 2), shape.channels, shape.depth)
    width, run = (
        product.vectors * plan.isa.lanes,
        round_up(shape.depth, multiplier.group) * multiplier.data.size,
    )
    panels = weights.derive(
        context,
        ("winograd", size, multiplier, width),
        lambda: packing.panels(_transformed(weights.values()[0], size)[None], multiplier, width),
    )

    sums, bias = terms.head(multiplier.sums), weights.biases()
    if bias is not None:
        assert isinstance(layer.operation, Convolution2d)
        sums += operands.by_channel(
            context, bias.astype(packing.dtype_of(multiplier.sums)), layer.operation.channel_axes()[1]
        )
    term = context.tail(group, operands.rescaled(context, layer, sums))
    target = context.place(group.result, shape.order, lambda view: view.is_contiguous_along(shape.order[3]))
    arguments: Bound = {}
    space = Space.grouped(target.shape, [[axis] for axis in shape.order])
    tail = plan.bind(arguments, "tail", terms.encode(term, target.encoding), space, target)

    patches, macs = shape.batch * per_image, shape.batch * shape.pixels * 9 * shape.depth * shape.channels
    cycles = 1.3 * cycles_for(plan, product, patches * points * shape.depth * round_up(shape.channels, width))
    # Each block passes over all the weights, so large weights call for large blocks.
    row_tiles, panel_count = -(-patches // product.rows), panels.shape[1]
    budget = max(_BLOCK_BYTES if panels.nbytes > _BLOCK_BYTES // 2 else _BLOCK_BYTES // 8, panels.nbytes // 2)
    blocks = -(-row_tiles // max(budget // (points * run * product.rows), 1))
    if panels.nbytes > patches * points * run:
        parts = share_out(plan.tiles_for(cycles), blocks, min(panel_count, plan.threads))[0]
    else:
        wanted, parts = share_out(plan.tiles_for(cycles), 1, row_tiles)
        blocks = max(blocks, wanted)
    block_patches, part_channels = -(-row_tiles // blocks) * product.rows, -(-panel_count // parts) * width
    blocks, parts = -(-patches // block_patches), -(-shape.channels // part_channels)
    point_bytes = round_up(block_patches * run + vector, 64) | 64
    point_weights = panels[0, 0, 0].nbytes
    turn_bytes = product.unroll * multiplier.group * multiplier.weights.size * width
    down, across = shape.slides
    arguments |= {
        "data": data.address,
        "image_stride": data.strides[0],
        "row_stride": data.strides[1],
        "pixel_stride": data.strides[2],
    }
    arguments |= {
        "height": down.size,
        "width": across.size,
        "pad_top": down.before,
        "pad_left": across.before,
        "depth": shape.depth,
    }
    arguments |= {
        "rows": down.count,
        "columns": across.count,
        "channels": shape.channels,
        "zeros": plan.constant(np.zeros(run, np.uint8)),
    }
    arguments |= {
        "patch_rows": patch_rows,
        "patch_columns": patch_columns,
        "patches": patches,
        "block_patches": block_patches,
    }
    arguments |= {
        "parts": parts,
        "part_channels": part_channels,
        "run": run,
        "point_bytes": point_bytes,
        "data_bytes": points * point_bytes,
    }
    arguments |= {
        "weights": plan.constant(panels),
        "channel_bytes": panels[0, 0].nbytes // width,
        "point_weights": point_weights,
    }
    arguments |= {
        "prefetch_distance": point_weights,
        "prefetch_step": min(turn_bytes * product.rows // block_patches, 64),
    }
    kernel = Winograd(size, product, shape.depth % (vector // multiplier.data.size), tail)
    scratch = points * (point_bytes + block_patches * width * 4)
    plan.add(
        kernel,
        arguments,
        blocks * parts,
        cycles,
        traffic_of([data, target, *term.views()]) + panels.nbytes,
        macs,
        scratch,
    )
