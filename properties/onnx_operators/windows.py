"""Recipes for convolutions, pooling and the resampling of images."""

import math

import numpy as np

from properties.onnx_operators.drawing import MICROSOFT, recipe

_COORDINATES = (
    "asymmetric half_pixel pytorch_half_pixel align_corners half_pixel_symmetric tf_half_pixel_for_nn"
)


def window(d, pooling=False, dilated=True, rank=None):
    """The attributes, and the spatial extents. A window may be wider than the image, or than its stride."""
    rank = rank or d.pick(2, 1, 2, 3)
    kernel = d.several(rank, 1, 4 if rank < 3 else 3)
    attributes = {
        "kernel_shape": kernel,
        "strides": d.pick(d.several(rank, 1, 4), d.several(rank, 1, 2), None),
    }
    if dilated and d.one_in(3):
        attributes["dilations"] = d.several(rank, 1, 3)
    if d.one_in(3):
        attributes["auto_pad"] = d.pick("SAME_UPPER", "SAME_LOWER", "VALID")
    elif not d.one_in(3):
        attributes["pads"] = [d.between(0, k - 1 if pooling else k + 1) for k in kernel * 2]
    return attributes, [d.pick(5, 4, 6, 7, 3, 2, 1, 8, 9, 11 if rank < 3 else 5) for _ in kernel]


def batch(d):
    return d.pick(1, 2, 1, 1, 3, 1, 2, 0)


def convolution(d):
    """The attributes, and the shapes of the data and the weights."""
    attributes, sizes = window(d)
    groups, depth, filters = d.pick(1, 1, 2, 3), d.pick(1, 2, 3, 9), d.pick(1, 2, 3, 17)
    weights = [groups * filters, depth, *attributes["kernel_shape"]]
    if d.one_in(2):
        del attributes["kernel_shape"]
    return attributes | {"group": groups}, [batch(d), groups * depth, *sizes], weights


@recipe("Conv")
@recipe("FusedConv", MICROSOFT)
def conv(d):
    (attributes, x, weights), dtype = convolution(d), d.dtype()
    if d.operator == "FusedConv":
        parameters = {"LeakyRelu": [0.3], "Clip": [-1.0, 2.0], "HardSigmoid": [0.3, 0.4]}
        activation = d.pick("Relu", "Tanh", "Sigmoid", "HardSwish", None, *parameters)
        attributes |= {"activation": activation, "activation_params": parameters.get(activation)}
    d.node(d.values(x, dtype), d.values(weights, dtype), d.maybe(d.values(weights[:1], dtype)), **attributes)


@recipe("ConvTranspose")
def conv_transpose(d):
    (attributes, x, (filters, _, *kernel)), dtype = convolution(d), d.dtype()
    x[2:] = [min(n, 5) for n in x[2:]]
    strides, dilations = (attributes.get(name) or [1] * len(kernel) for name in ("strides", "dilations"))
    attributes["output_padding"] = d.maybe(
        [d.between(0, max(pair) - 1) for pair in zip(strides, dilations, strict=True)]
    )
    if d.one_in(4):
        axes = zip(x[2:], kernel, strides, dilations, strict=True)
        sizes = [(n - 1) * s + (k - 1) * step + 1 + d.between(-3, 2) for n, k, s, step in axes]
        attributes["output_shape"] = d.pick(sizes, sizes, [x[0], filters, *sizes])
    weights = d.values([x[1], filters // attributes["group"], *kernel], dtype)
    d.node(d.values(x, dtype), weights, d.maybe(d.values([filters], dtype)), **attributes)


@recipe("MaxPool AveragePool LpPool")
def pool(d):
    attributes, sizes = window(d, pooling=True)
    x = d.values([batch(d), d.pick(1, 2, 17), *sizes], d.dtype())
    flags = {name: d.flag() for name in ("ceil_mode", "count_include_pad", "storage_order")}
    d.node(x, **attributes, **flags, p=d.maybe(1, 2, 3), outputs=d.between(1, len(d.schema.outputs)))


@recipe("GlobalAveragePool GlobalMaxPool GlobalLpPool")
def global_pool(d):
    d.node(d.data(3, 5), p=d.maybe(1, 2, 3))


@recipe("MaxUnpool")
def max_unpool(d):
    attributes, sizes = window(d, pooling=True, dilated=False)
    rank, x = len(sizes), d.values([batch(d), 2, *sizes], d.dtype())
    pads, strides = attributes.get("pads") or [0] * 2 * rank, attributes["strides"] or [1] * rank
    axes = zip(sizes, attributes["kernel_shape"], strides, pads, pads[rank:], strict=False)
    shape = [*x.shape[:2], *((n - 1) * s + k - before - after for n, k, s, before, after in axes)]
    larger = d.maybe([*shape[:2], *(n + d.between(0, 2) for n in shape[2:])])
    d.node(x, d.integers(x.shape, 0, math.prod(shape) - 1), larger, **attributes)


def _counts(attributes, sizes):
    """How many windows fit along each axis."""
    rank = len(sizes)
    strides, dilations = (attributes.get(name) or [1] * rank for name in ("strides", "dilations"))
    pads = attributes.get("pads") or [0] * 2 * rank
    axes = zip(sizes, attributes["kernel_shape"], strides, dilations, pads, pads[rank:], strict=False)
    return [
        max((n + before + after - (k - 1) * step - 1) // s + 1, 0) for n, k, s, step, before, after in axes
    ]


@recipe("Col2Im")
def col2im(d):
    attributes, sizes = window(d)
    kernel = attributes["kernel_shape"]
    shape = [batch(d), d.between(1, 2) * math.prod(kernel), math.prod(_counts(attributes, sizes))]
    d.node(d.values(shape), sizes, kernel, **attributes)


@recipe("DeformConv")
def deform_conv(d):
    (attributes, sizes), count, dtype = window(d, rank=2), batch(d), d.dtype()
    groups, offset_groups, kernel = d.between(1, 2), d.between(1, 2), attributes["kernel_shape"]
    taps, counts = offset_groups * math.prod(kernel), _counts(attributes, sizes)
    x, weights = d.values([count, 4, *sizes], dtype), d.values([2, 4 // groups, *kernel], dtype)
    offsets, mask = d.values([count, 2 * taps, *counts], dtype), d.values([count, taps, *counts], dtype)
    optional = d.maybe(d.values([2], dtype)), d.maybe(mask)
    d.node(x, weights, offsets, *optional, group=groups, offset_group=offset_groups, **attributes)


@recipe("Resize Upsample")
def resize(d):
    # ONNX Runtime interpolates only these axes of tensors of these ranks.
    rank, axes = d.pick(
        (4, [2, 3]), (4, [2, 3]), (4, [1, 2]), (2, [0, 1]), (3, [2]), (3, [1, 2]), (5, [2, 3, 4])
    )
    shape, scales = [d.pick(1, 2, 3) for _ in range(rank)], [1.0] * rank
    shape[0], most = batch(d), 7 if rank == 5 else d.pick(7, 40)
    for axis in axes:
        shape[axis] = d.between(1, most)
    sizes = list(shape)
    for axis in axes:
        sizes[axis] = d.pick(d.between(1, most), d.between(1, most), shape[axis], 1)
        scales[axis] = d.pick(
            2.0, 1.5, 3.0, 1.0, 1.1, 7 / 3, 2.6, *[0.5, 1 / 3, 0.7, 0.6, 0.1] * (d.opset > 9)
        )
    mode = d.pick("nearest", "linear", None, "linear", *["cubic"] * (d.opset > 10))
    dtype = d.pick(np.float32, np.float32, np.float32, np.uint8, np.int8, np.int32, np.float16)
    x = d.values(shape, dtype) if np.dtype(dtype).kind == "f" else d.integers(shape, -128, 127).astype(dtype)
    coordinates = d.pick(*_COORDINATES.split(), None, "tf_crop_and_resize")
    named = d.shuffled(axes) if d.opset >= 18 and d.one_in(3) else None
    chosen = named or range(rank)
    region = [d.pick(0.0, 0.25, 0.4, -0.2) if axis in axes else 0.0 for axis in chosen]
    region += [d.pick(1.0, 0.75, 0.6, 1.3, 0.1) if axis in axes else 1.0 for axis in chosen]
    by_size, blends = d.opset > 10 and d.one_in(2), mode in ("linear", "cubic")
    antialias, nothing = (
        d.maybe(1) if blends and d.opset >= 18 else None,
        np.float32([]) if d.opset < 13 else None,
    )
    d.case.steps = int(blends)  # a blend that lies next to a step may fall to either side
    d.node(
        x,
        roi=region if coordinates == "tf_crop_and_resize" else nothing,
        scales=nothing if by_size else [scales[axis] for axis in chosen],
        sizes=[sizes[axis] for axis in chosen] if by_size else None,
        axes=named and [d.pick(axis, axis - rank) for axis in named],
        mode=mode,
        coordinate_transformation_mode=coordinates,
        nearest_mode=d.pick("floor", "ceil", "round_prefer_ceil", None),
        antialias=antialias,
        exclude_outside=d.flag() if antialias or mode == "cubic" else None,
        cubic_coeff_a=d.maybe(-0.5),
        extrapolation_value=d.maybe(10.0),
        keep_aspect_ratio_policy=d.maybe("not_larger", "not_smaller") if by_size and named else None,
    )


@recipe("GridSample")
@recipe("GridSample", MICROSOFT)
def grid_sample(d):
    renamed = d.schema is not None and d.opset >= 20
    rank, count, dtype = d.pick(2, 2, 3) if renamed else 2, batch(d), d.dtype()
    x = d.values([count, d.extent(), *d.several(rank, 1, 6)], dtype)
    grid = d.values([count, *d.shape(rank, rank), rank], dtype) / dtype(d.pick(2, 1, 4))
    mode = d.maybe("nearest", *(("linear", "cubic") if renamed else ("bilinear", "bicubic")))
    d.node(x, grid, mode=mode, padding_mode=d.pick(None, "border", "reflection"), align_corners=d.flag())


@recipe("AffineGrid")
def affine_grid(d):
    rank, count = d.between(2, 3), batch(d)
    d.node(
        d.values([count, rank, rank + 1], d.dtype()),
        [count, 2, *d.several(rank, 1, 7)],
        align_corners=d.flag(),
    )


@recipe("RoiAlign")
def roi_align(d):
    x, count = d.values([2, d.extent(), *d.several(2, 1, 7)], d.dtype()), d.extent()
    boxes = d.values([count, 2, 2], x.dtype) * 2 + 3
    d.node(
        x,
        (boxes if d.one_in(4) else np.sort(boxes, 1)).reshape(count, 4),
        d.integers([count], 0, 1),
        mode=d.maybe("max", "avg"),
        output_height=d.maybe(2, 3),
        output_width=d.maybe(2, 5),
        sampling_ratio=d.maybe(0, 1, 2),
        spatial_scale=d.maybe(0.5, 2.0, 0.1),
        coordinate_transformation_mode=d.maybe("output_half_pixel", "half_pixel"),
    )
