"""Operators on the patches of an image that no layer has, made of sampling, scattering and products."""

import math

import numpy as np

from armjit.errors import ModelFormatError, UnsupportedError
from armjit.graph import Tensor
from armjit.layers.convolution import Convolution2d
from armjit.layers.elements import ScatterElements
from armjit.layers.reshaping import ExpandDims
from armjit.layers.sampling import GridSample
from armjit.layers.slicing import Concat, StridedSlice
from armjit.readers.onnx.lowering import lowers
from armjit.readers.onnx.operators.windows import Window
from armjit.readers.onnx.scope import Node
from armjit.tensors import Dims


def _along(node: Node, vector: Tensor, axis: int, rank: int) -> Tensor:
    return node.layer(ExpandDims(tuple(i for i in range(rank) if i != axis)), vector)


@lowers("DeformConv")
def deform_conv(
    node: Node,
    x: Tensor,
    weights: Tensor,
    offsets: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    group: int = 1,
    offset_group: int = 1,
    kernel_shape: Dims = (),
    strides: Dims = (),
    dilations: Dims = (),
    pads: Dims = (),
) -> Tensor:
    """What each tap samples becomes a channel, and a 1 by 1 convolution mixes those."""
    window = Window(kernel_shape, strides, dilations, pads).fitted(weights)
    if len(window.kernel) != 2 or not all(window.kernel):
        raise UnsupportedError("other than two spatial axes of a fixed kernel_shape")
    dtype, taps, size = x.info.dtype, math.prod(window.kernel), node.shape(offsets, 2)
    if len({offsets.shape and offsets.shape[1], 2 * taps * offset_group} - {None}) > 1:
        raise ModelFormatError(f"offsets {offsets.info} do not fit {offset_group} group(s) of {taps} taps")
    moves = node.reshape(
        node.widened(offsets), node.mul(node.extent(x, 0), offset_group), *window.kernel, 2, size
    )
    shares, pixels = [], node.product(size)
    for axis in (1, 0):  # a grid has x before y
        within = _along(node, node.range(window.kernel[axis]), axis, 4)
        starts = _along(node, node.range(node.extent(offsets, 2 + axis)), 2 + axis, 4)
        steps = node.mul(within, window.steps(dilations)[axis]), node.mul(starts, window.steps(strides)[axis])
        regular = node.sub(node.add(*steps), pads[axis] if pads else 0)
        places = node.add(node.pick(moves, axis, 3), node.cast(regular, moves.info.dtype))
        half = node.div(node.cast(node.extent(x, 2 + axis), moves.info.dtype), 2)
        share = node.sub(node.div(node.add(places, 0.5), half), 1)
        shares.append(node.reshape(share, node.extent(moves, 0), taps, pixels, 1))
    channels = node.extent(x, 1)
    images = node.reshape(x, node.extent(moves, 0), node.div(channels, offset_group), node.shape(x, 2))
    samples = node.layer(GridSample(), images, node.layer(Concat(3), *shares))
    if mask is not None:
        samples = node.mul(
            samples, node.reshape(node.cast(mask, dtype), node.extent(moves, 0), 1, taps, pixels)
        )
    columns = node.reshape(samples, node.extent(x, 0), node.mul(channels, taps), size)
    filters = node.reshape(weights, 0, -1, 1, 1, zero_keeps=True)
    return node.layer(Convolution2d(groups=group, layout="NCHW"), columns, filters, *filter(None, [bias]))


@lowers("Col2Im")
def col2im(
    node: Node,
    columns: Tensor,
    image_shape: Tensor,
    block_shape: Tensor,
    *,
    strides: Dims = (),
    dilations: Dims = (),
    pads: Dims = (),
) -> Tensor:
    """Each element is added at its place in the padded image, and the padding is then cut off."""
    lengths = [x.shape[0] for x in (image_shape, block_shape) if x.shape]
    count = next(filter(None, [*lengths, len(strides), len(dilations), len(pads) // 2]), None)
    if not count or count > 4:
        raise UnsupportedError("more than 4 spatial axes, or an unknown number of them")
    window, pads = Window((0,) * count), pads or (0,) * 2 * count
    strides, dilations = window.steps(strides)[-count:], window.steps(dilations)[-count:]
    padded = node.add(image_shape, node.integers(*map(sum, zip(pads[:count], pads[count:], strict=True))))
    places = node.constant(0, np.int64)
    for axis, (stride, dilation) in enumerate(zip(strides, dilations, strict=True)):
        extent, block = node.pick(padded, axis), node.pick(block_shape, axis)
        within = node.mul(node.range(block), dilation)
        room = node.sub(node.sub(extent, 1), node.mul(node.sub(block, 1), dilation))
        starts = node.mul(node.range(node.add(node.binary("FloorDiv", room, stride), 1)), stride)
        place = node.add(_along(node, within, axis, 2 * count), _along(node, starts, count + axis, 2 * count))
        places = node.add(node.mul(places, extent), place)
    batch, places = node.extent(columns, 0), node.reshape(places, -1)
    rows = node.reshape(
        columns, batch, node.div(node.extent(columns, 1), node.product(block_shape)), node.shape(places)
    )
    planes = node.shape(rows, 0, 2)
    zeros = node.broadcast(node.constant(0, columns.info.dtype), node.integers(planes, node.product(padded)))
    sums = node.layer(ScatterElements(2, "Add"), zeros, node.broadcast(places, node.shape(rows)), rows)
    crop = StridedSlice(pads[:count], axes=tuple(range(2, 2 + count)))
    end = node.add(image_shape, node.integers(*pads[:count]))
    return node.layer(crop, node.reshape(sums, planes, padded), end=end)
