"""Resampling."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar, cast

import numpy as np

from armjit.extents import Extent, differs, is_symbolic, ordered
from armjit.extents.operations import EXACT_IN_FLOAT32
from armjit.extents.real import Real, as_real, to_bits, truncated
from armjit.layers.operation import (
    Infos,
    Operation,
    axes_of,
    per_tensor,
    requantize,
    require,
    require_choice,
    require_real,
    require_same_kind,
    require_within_limit,
)
from armjit.tensors import Array, Dims, Shape

COORDINATES = (
    "Asymmetric",
    "AlignCorners",
    "HalfPixel",
    "PytorchHalfPixel",
    "HalfPixelSymmetric",
    "TfHalfPixel",
)
ROUNDINGS = ("Floor", "Ceil", "HalfUp", "HalfDown", "CeilIfShrinking")
ARITHMETICS = ("Exact", "OnnxRuntime", "LiteRT", "LiteRTFixedPoint")
NEARLY_HALF = 1e-6
"""ONNX Runtime takes a place that is this close to a half for a tie."""


def real_type(arithmetic: str) -> Any:
    return np.float32 if arithmetic in ("OnnxRuntime", "LiteRT") else np.float64


def nearest(places: Array, scale: float, rounding: str, arithmetic: str) -> Array:
    if rounding == "CeilIfShrinking":
        rounding = "Ceil" if scale < 1 else "Floor"
    if rounding in ("Floor", "Ceil"):
        return np.asarray(np.floor(places) if rounding == "Floor" else np.ceil(places))
    half = 0.5 + NEARLY_HALF * (arithmetic == "OnnxRuntime")
    return np.asarray(np.floor(places + half) if rounding == "HalfUp" else np.ceil(places - half))


def check_target(size: Dims | None, scales: tuple[float, ...] | None) -> None:
    require(bool(size) != bool(scales), "it takes either size or scales")
    fits = all(ordered(0, n, 2**31 - 1) for n in size or ())
    bits = (
        to_bits(n) for n in scales or () if isinstance(n, Real)
    )  # they are ordered as positive floats are
    fits = fits and all(ordered(1, n, to_bits(2**31) - 1) for n in bits)
    require(
        fits and all(isinstance(n, Real) or 0 < n < 2**31 for n in scales or ()),
        "its target must be positive",
    )


def target(old: int, n: Any, is_size: bool) -> tuple[int, float]:
    """The new extent and the scale of an axis, given one of them.

    The ratio of symbolic extents is given as NaN.
    """
    if is_size:
        require(ordered(1, old) == ordered(1, n), f"an extent of {old} cannot become {n}")
        if is_symbolic((old, n)):
            return n, math.nan if differs(old, n) else 1.0
        return int(n), n / old if old else 1.0
    if isinstance(n, Real):
        return truncated(as_real(old) * n), cast("float", n) if differs(n.bits, to_bits(1)) else 1.0
    if isinstance(old, Extent) and n == int(n) and ordered(old * int(n), EXACT_IN_FLOAT32):
        return old * int(n), n
    # In float32, as ONNX Runtime multiplies: 10 * 0.7 is then 7.
    return truncated(as_real(old) * np.float32(n)), n


class Resize(Operation):
    """NearestNeighbor or Bilinear resampling of `axes` to `size`, or by `scales`.

    Without `axes`, two values are for the height and width in `layout`, and more are for every axis.
    `coordinates` says where an output element lies in the input, and `rounding` picks its neighbour.
    `arithmetic` finds that place exactly, or in float32 as OnnxRuntime or LiteRT does, which often picks
    another pixel. With OnnxRuntime, a tensor whose shape does not change is left as it is. LiteRTFixedPoint
    has steps of 2 ** -16, as LiteRT's plain nearest neighbour for 8-bit tensors has.
    """

    spatial_axes: ClassVar[int] = 2
    symbolic_parameters = ("size", "scales")
    size: tuple[int, ...] | None = None
    method: str = "NearestNeighbor"
    coordinates: str = "Asymmetric"
    rounding: str = "Floor"
    layout: str = "NHWC"
    scales: tuple[float, ...] | None = None
    axes: tuple[int, ...] | None = None
    arithmetic: str = "Exact"

    def check(self, inputs: Infos, outputs: Infos) -> None:
        require_choice("method", self.method, ("NearestNeighbor", "Bilinear"))
        require_choice("coordinates", self.coordinates, COORDINATES)
        require_choice("rounding", self.rounding, ROUNDINGS)
        require_choice("layout", self.layout, ("NHWC", "NCHW"))
        require_choice("arithmetic", self.arithmetic, ARITHMETICS)
        check_target(self.size, self.scales)
        require_same_kind(*inputs, *outputs)
        if self.method == "Bilinear":
            require_real(*inputs)

    def targets(self, shape: Dims) -> dict[int, tuple[int, float]]:
        """The new extent and the scale of each axis that changes."""
        given = self.size or self.scales or ()
        axes = self.axes or range(len(shape))
        if not self.axes and (len(given), len(shape)) == (2, 4):
            axes = (self.layout.index("H"), self.layout.index("W"))
        require(len(axes) == len(given), f"{given} does not fit a tensor of shape {shape}")
        pairs = sorted(zip(axes_of(axes, len(shape)), given, strict=True))
        found = {axis: target(shape[axis], n, bool(self.size)) for axis, n in pairs}
        if self.arithmetic == "OnnxRuntime" and not any(
            differs(new, shape[axis]) for axis, (new, _) in found.items()
        ):
            return {}
        return {axis: (new, scale) for axis, (new, scale) in found.items() if scale != 1}

    def shape(self, *inputs: Dims) -> Shape:
        shape = list(inputs[0])
        for axis, (extent, _) in reversed(self.targets(inputs[0]).items()):
            shape[axis] = extent
            require_within_limit("its partly resized image", shape)
        return tuple(shape)

    def follow(self, axis: int, *inputs: Dims) -> int | None:
        return None if axis in self.targets(inputs[0]) else axis

    def outline(self, *inputs: Shape) -> Shape:
        return None if inputs[0] is None else (None,) * len(inputs[0])

    def places(self, old: int, new: int, scale: float) -> Array:
        """Where each output index lies in the input, as float64."""
        real = real_type(self.arithmetic)
        corners, index = self.coordinates == "AlignCorners", np.arange(new, dtype=real)
        # The distance between two places is top / bottom. Whole numbers stay whole if the division is last.
        if corners:
            top, bottom = real(old - 1), real(max(new - 1, 1))
        elif self.size and self.arithmetic != "OnnxRuntime":
            top, bottom = real(old), real(new)
        else:
            top, bottom = real(1), real(scale)
        if self.arithmetic == "LiteRT":
            top, bottom = top / bottom, real(1)
        elif self.arithmetic == "LiteRTFixedPoint":
            top, bottom = top * 2**16 // bottom + 1, real(2**16)
        if (
            corners
            or self.coordinates == "Asymmetric"
            or (self.coordinates == "PytorchHalfPixel" and new == 1)
        ):
            return np.asarray(index * top / bottom, np.float64)
        if self.coordinates == "HalfPixelSymmetric" and old:
            # ONNX Runtime has only the offset in float32 here.
            offset = real(old / 2) * (1 - real(new) / (real(old) * real(scale)))
            return np.asarray((offset + (np.arange(new) + 0.5) * top / bottom - 0.5).astype(real), np.float64)
        centres = (index + 0.5) * top / bottom
        return np.asarray(centres if self.coordinates == "TfHalfPixel" else centres - 0.5, np.float64)

    def neighbours(self, old: int, new: int, scale: float) -> tuple[Array, Array, Array]:
        """For each output index: the two input indices around it, and the float32 share of the second."""
        places = np.clip(self.places(old, new, scale), 0, old - 1)
        if self.method == "NearestNeighbor":
            places = nearest(places, scale, self.rounding, self.arithmetic)
        low = np.floor(places).astype(np.int64)
        return low, np.minimum(low + 1, old - 1), (places - low).astype(np.float32)

    def evaluate(self, *inputs: Array) -> Array:
        x = inputs[0]
        for axis, (new, scale) in reversed(self.targets(x.shape).items()):
            low, high, share = self.neighbours(x.shape[axis], new, scale)
            first = x.take(low, axis)
            if self.method == "Bilinear":
                first = first + (x.take(high, axis) - first) * share.reshape(-1, *[1] * (x.ndim - 1 - axis))
            x = first
        return x

    def compute(self, arrays: Sequence[Array], inputs: Infos, outputs: Infos) -> list[Array]:
        quantizations = per_tensor(*inputs, *outputs)
        if not quantizations:
            return super().compute(arrays, inputs, outputs)
        if self.method == "NearestNeighbor":
            return [requantize(self.evaluate(*arrays), inputs[0], outputs[0])]
        old, new = quantizations
        mixed = self.evaluate(old.centred(arrays[0]).astype(np.float32))
        return [new.store(mixed * (np.float32(old.scale) / np.float32(new.scale)), outputs[0].dtype)]
