"""The rarer kinds of resizing, which Resize leaves out."""

import math

import numpy as np

from armjit.extents import differs
from armjit.extents.real import pinned
from armjit.layers.operation import (
    Infos,
    Operation,
    axes_of,
    require,
    require_choice,
    require_real,
    require_same_kind,
)
from armjit.layers.resize import COORDINATES, ROUNDINGS, Resize, check_target, nearest, real_type, target
from armjit.tensors import Array, Dims, Shape


def cubic(distance: Array, coefficient: float) -> Array:
    """The weights of Keys' cubic convolution."""
    d, a = np.abs(distance), coefficient
    near, far = ((a + 2) * d - (a + 3)) * d * d + 1, (((d - 5) * d + 8) * d - 4) * a
    return np.where(d <= 1, near, np.where(d < 2, far, 0))


class Resample(Operation):
    """Resize with more choices. `axes` defaults to all, and `method` may be Bicubic, with `coefficient`.

    `antialias` widens the filter where it shrinks. `exclude_outside` gives no weight to what lies outside,
    instead of repeating the edge. `fit` NotLarger or NotSmaller keeps the aspect ratio within or around
    `size`. The `coordinates` Crop spread over `region` (the starts, then the ends, as shares of each extent),
    and give `outside` beyond the input. `arithmetic` is Exact or OnnxRuntime, as for Resize. With
    `antialias`, it takes plain integers too, and rounds them after each axis.
    """

    symbolic_parameters = ("size", "scales")
    size: tuple[int, ...] | None = None
    scales: tuple[float, ...] | None = None
    axes: tuple[int, ...] | None = None
    method: str = "Bicubic"
    coordinates: str = "HalfPixel"
    rounding: str = "HalfDown"
    coefficient: float = -0.75
    antialias: bool = False
    exclude_outside: bool = False
    fit: str = "Stretch"
    region: tuple[float, ...] = ()
    outside: float = 0.0
    arithmetic: str = "Exact"

    def check(self, inputs: Infos, outputs: Infos) -> None:
        require_choice("method", self.method, ("NearestNeighbor", "Bilinear", "Bicubic"))
        require_choice("coordinates", self.coordinates, (*COORDINATES, "Crop"))
        require_choice("rounding", self.rounding, ROUNDINGS)
        require_choice("fit", self.fit, ("Stretch", "NotLarger", "NotSmaller"))
        require_choice("arithmetic", self.arithmetic, ("Exact", "OnnxRuntime"))
        check_target(self.size, self.scales)
        require(all(map(math.isfinite, self.region)), f"the region {self.region} must be finite")
        if self.antialias and inputs[0].dtype.kind in "iu" and not inputs[0].quantization:
            require_same_kind(*inputs, *outputs)
        else:
            require_real(*inputs, *outputs)

    def _axes(self, rank: int) -> Dims:
        return axes_of(self.axes or range(rank), rank)

    def targets(self, shape: Dims) -> dict[int, tuple[int, float]]:
        """The new extent and the scale of each axis that is resampled."""
        axes, given = self._axes(len(shape)), self.size or self.scales or ()
        require(len(given) == len(axes), f"{given} does not fit a tensor of shape {shape}")
        if self.coordinates == "Crop":
            require(len(self.region) == 2 * len(axes), f"the region {self.region} does not fit shape {shape}")
        if self.size and self.fit != "Stretch":
            shape, given = pinned(shape), pinned(given)
        found = {axis: target(shape[axis], n, bool(self.size)) for axis, n in zip(axes, given, strict=True)}
        if self.size and self.fit != "Stretch":
            common = real_type(self.arithmetic)(
                (min if self.fit == "NotLarger" else max)(scale for _, scale in found.values())
            )
            found = {axis: (int(float(shape[axis] * common) + 0.5), float(common)) for axis in axes}
        if self.arithmetic == "OnnxRuntime":
            changed = {
                axis: (new, scale) for axis, (new, scale) in found.items() if differs(new, shape[axis])
            }
            found = changed if self.antialias or not changed else found
        # ONNX Runtime does not crop an axis whose scale is 1.
        crops = self.coordinates == "Crop" and self.arithmetic == "Exact"
        return {axis: (new, scale) for axis, (new, scale) in found.items() if scale != 1 or crops}

    def shape(self, *inputs: Dims) -> Shape:
        targets = self.targets(inputs[0])
        return tuple(targets[axis][0] if axis in targets else n for axis, n in enumerate(inputs[0]))

    def outline(self, *inputs: Shape) -> Shape:
        return None if inputs[0] is None else (None,) * len(inputs[0])

    def places(self, old: int, new: int, scale: float) -> Array:
        """Where each output index lies in the input, unless it is cropped."""
        plain = Resize(scales=(scale,), coordinates=self.coordinates, arithmetic=self.arithmetic)
        return plain.places(old, new, scale)

    def _cropped_places(self, entry: int, old: int, new: int) -> Array:
        real = real_type(self.arithmetic)
        start, end = map(real, self.region[entry :: len(self.region) // 2])
        if new == 1:
            return np.array([(start + end) / 2 * (old - 1)], np.float64)
        index = np.arange(new, dtype=real)
        return np.asarray(start * (old - 1) + index * (end - start) * (old - 1) / (new - 1), np.float64)

    def taps(self, places: Array, old: int, scale: float) -> tuple[Array, Array]:
        """For each place, a row of input indices and a row of their weights."""
        if self.method == "NearestNeighbor":
            picked = nearest(places, scale, self.rounding, self.arithmetic)[:, None]
            return np.clip(picked, 0, old - 1).astype(np.int64), np.ones_like(picked)
        squeeze = min(scale, 1) if self.antialias else 1
        reach = math.ceil((2 if self.method == "Bicubic" else 1) / squeeze)
        indices = np.floor(places)[:, None] + np.arange(1 - reach, reach + 1)
        distances = np.abs(indices - places[:, None]) * squeeze
        weights = (
            cubic(distances, self.coefficient) if self.method == "Bicubic" else np.fmax(1 - distances, 0)
        )
        if self.exclude_outside:
            weights = weights * ((indices >= 0) & (indices < old))
        totals = weights.sum(1, keepdims=True)
        return np.clip(indices, 0, old - 1).astype(np.int64), weights / np.where(totals == 0, 1, totals)

    def evaluate(self, *inputs: Array) -> Array:
        x, shape, dtype = inputs[0].astype(np.float64), inputs[0].shape, inputs[0].dtype
        targets, outside = self.targets(shape), np.False_
        if not all(new for new, _ in targets.values()):
            return np.empty(self.shape(shape))
        for axis, (new, scale) in sorted(targets.items(), reverse=True):
            old = shape[axis]
            if self.coordinates == "Crop":
                places = self._cropped_places(self._axes(x.ndim).index(axis), old, new)
                beyond = (places < 0) | (places > old - 1)
                outside = outside | beyond.reshape(new, *[1] * (x.ndim - 1 - axis))
            else:
                places = self.places(old, new, scale)
            x, (indices, weights) = np.moveaxis(x, axis, -1), self.taps(places, old, scale)
            mixed = sum(x[..., tap] * weight for tap, weight in zip(indices.T, weights.T, strict=True))
            x = np.moveaxis(np.asarray(mixed), -1, axis)
            if dtype.kind in "iu":
                x = np.clip(np.floor(x + 0.5), np.iinfo(dtype).min, np.iinfo(dtype).max)
        return np.where(outside, self.outside, x)
