"""Operators that resample images."""

from dataclasses import replace
from typing import Literal

import numpy as np

from armjit.errors import ModelFormatError
from armjit.graph import Tensor
from armjit.layers.contraction import BatchMatMul
from armjit.layers.counting import CumProd
from armjit.layers.resampling import Resample
from armjit.layers.reshaping import ExpandDims
from armjit.layers.resize import Resize
from armjit.layers.sampling import GridSample, RoiAlign
from armjit.layers.slicing import Pad, ReverseV2
from armjit.readers.onnx.lowering import MICROSOFT, Flag, lowers
from armjit.readers.onnx.scope import Node
from armjit.tensors import Dims

_METHODS = {
    "nearest": "NearestNeighbor",
    "linear": "Bilinear",
    "bilinear": "Bilinear",
    "cubic": "Bicubic",
    "bicubic": "Bicubic",
}
_ROUNDINGS = {
    "round_prefer_floor": "HalfDown",
    "round_prefer_ceil": "HalfUp",
    "floor": "Floor",
    "ceil": "Ceil",
}
_TENSORFLOW = {"tf_half_pixel_for_nn": "TfHalfPixel", "tf_crop_and_resize": "Crop"}
Coordinates = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
]


def _camel_case(name: str) -> str:
    return name.title().replace("_", "")


def _resize(node: Node, operation: Resize | Resample, x: Tensor, **late: Tensor | None) -> Tensor:
    operation = replace(operation, arithmetic="OnnxRuntime")
    if isinstance(operation, Resize) and operation.method == "NearestNeighbor":
        y = node.layer(operation, x, **late)
    else:
        # Linear blends of integers are cut towards zero. Others are rounded: with `antialias`, by the layer.
        x, filtered = node.reinterpret(x, None), isinstance(operation, Resample) and operation.antialias
        as_it_is = x.info.data_type.is_float or filtered
        y = node.layer(operation, x if as_it_is else node.cast(x, np.float32), **late)
        y = node.unary("Round", y) if operation.method == "Bicubic" and not as_it_is else y
        y = node.cast(y, x.info.dtype)
    return node.expect_rank(y, x.info.rank)


@lowers("Upsample", moves=True)
def upsample(
    node: Node, x: Tensor, scales: Tensor, *, mode: Literal["nearest", "linear", "bilinear"] = "nearest"
) -> Tensor:
    operation = Resize(method=_METHODS[mode], rounding="CeilIfShrinking", layout="NCHW")
    return _resize(node, operation, x, scales=scales)


@lowers("Resize", moves=True)
def resize(
    node: Node,
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    mode: Literal["nearest", "linear", "cubic"] = "nearest",
    coordinate_transformation_mode: Coordinates = "half_pixel",
    nearest_mode: Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"] = "round_prefer_floor",
    axes: Dims | None = None,
    antialias: Flag = 0,
    cubic_coeff_a: float = -0.75,
    exclude_outside: Flag = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
) -> Tensor:
    if node.opset < 11:
        if roi is None or scales or sizes or mode == "cubic":
            raise ModelFormatError("before opset 11 it takes data and scales, and is nearest or linear")
        return upsample(node, x, roi, mode=mode)
    # Opset 11 cannot leave an input out, and has empty tensors instead.
    scales, sizes = (None if given is None or given.shape == (0,) else given for given in (scales, sizes))
    late = {"scales": scales, "size": sizes and node.integers(sizes)}
    transformation = coordinate_transformation_mode
    coordinates = _TENSORFLOW.get(transformation, _camel_case(transformation))
    method, rounding = _METHODS[mode], _ROUNDINGS[nearest_mode]
    fit = _camel_case(keep_aspect_ratio_policy) if sizes else "Stretch"
    if mode != "cubic" and coordinates != "Crop" and fit == "Stretch" and not antialias:
        return _resize(node, Resize(None, method, coordinates, rounding, "NCHW", axes=axes), x, **late)
    operation = Resample(
        axes=axes,
        method=method,
        coordinates=coordinates,
        rounding=rounding,
        coefficient=cubic_coeff_a,
        antialias=bool(antialias),
        exclude_outside=bool(exclude_outside),
        fit=fit,
        outside=extrapolation_value,
    )
    return _resize(node, operation, x, region=roi if coordinates == "Crop" else None, **late)


@lowers("GridSample", domains=("", MICROSOFT))
def grid_sample(
    node: Node,
    x: Tensor,
    grid: Tensor,
    *,
    mode: Literal["nearest", "linear", "bilinear", "cubic", "bicubic"] = "linear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
    align_corners: Flag = 0,
) -> Tensor:
    return node.layer(GridSample(_METHODS[mode], padding_mode.title(), bool(align_corners)), x, grid)


@lowers("AffineGrid")
def affine_grid(node: Node, theta: Tensor, size: Tensor, *, align_corners: Flag = 0) -> Tensor:
    """ONNX's own function counts the pixels in floats, and so may be off by one."""
    sizes = node.slice(size, 0, 2)
    extents = node.layer(ReverseV2(), sizes)  # a grid has x before y
    pixels = node.layer(ExpandDims((1,)), node.range(node.product(sizes)))
    indices = node.binary("FloorMod", node.div(pixels, node.layer(CumProd(exclusive=True), extents)), extents)
    real = node.widened(theta)
    indices, extents = (node.cast(n, real.info.dtype) for n in (indices, extents))
    if align_corners:
        # A single pixel lies at the far corner, in ONNX Runtime.
        shares = node.select(node.compare("Equal", extents, 1), 1, node.div(indices, node.sub(extents, 1)))
    else:
        shares = node.div(node.add(indices, 0.5), extents)
    places = node.layer(Pad(((0, 0), (0, 1)), 1), node.activation("Linear", shares, 2, -1))
    grid = node.cast(node.layer(BatchMatMul(transpose_y=True), places, real), theta.info.dtype)
    return node.reshape(grid, node.extent(theta, 0), sizes, node.extent(theta, 1))


@lowers("RoiAlign")
def roi_align(
    node: Node,
    x: Tensor,
    rois: Tensor,
    batch_indices: Tensor,
    *,
    mode: Literal["avg", "max"] = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    coordinate_transformation_mode: Literal["half_pixel", "output_half_pixel"] = "half_pixel",
) -> Tensor:
    half_pixel = node.opset >= 16 and coordinate_transformation_mode == "half_pixel"
    function = "Max" if mode == "max" else "Average"
    operation = RoiAlign((output_height, output_width), function, sampling_ratio, spatial_scale, half_pixel)
    return node.layer(operation, x, rois, batch_indices)
