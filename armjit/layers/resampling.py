"""The rarer kinds of resizing, which Resize leaves out."""

import math

import numpy as np

from armjit.layers.operation import Infos, Operation, axes_of, require, require_choice, require_real
from armjit.layers.resize import COORDINATES, ROUNDINGS, Resize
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
    and give `outside` beyond the input.
    """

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

    def check(self, inputs: Infos, outputs: Infos) -> None:
        require_choice("method", self.method, ("NearestNeighbor", "Bilinear", "Bicubic"))
        require_choice("coordinates", self.coordinates, (*COORDINATES, "Crop"))
        require_choice("rounding", self.rounding, ROUNDINGS)
        require_choice("fit", self.fit, ("Stretch", "NotLarger", "NotSmaller"))
        require(bool(self.size) != bool(self.scales), "it takes either size or scales")
        require(all(0 < n < 2**31 for n in self.size or self.scales or ()), "its target must be positive")
        require(all(map(math.isfinite, self.region)), f"the region {self.region} must be finite")
        require_real(*inputs, *outputs)

    def targets(self, shape: Dims) -> dict[int, tuple[int, float]]:
        """The new extent and the scale of each of `axes`."""
        axes, given = axes_of(self.axes or range(len(shape)), len(shape)), self.size or self.scales or ()
        old = [shape[axis] for axis in axes]
        require(len(given) == len(axes) and all(old), f"{given} does not fit a tensor of shape {shape}")
        if self.coordinates == "Crop":
            require(len(self.region) == 2 * len(axes), f"the region {self.region} does not fit shape {shape}")
        pairs = list(zip(old, given, strict=True))
        if self.scales:
            found = [(math.floor(np.float32(n) * np.float32(scale)), scale) for n, scale in pairs]
        elif self.fit == "Stretch":
            found = [(int(new), new / n) for n, new in pairs]
        else:
            scale = (min if self.fit == "NotLarger" else max)(new / n for n, new in pairs)
            found = [(int(n * scale + 0.5), scale) for n in old]
        return dict(zip(axes, found, strict=True))

    def shape(self, *inputs: Dims) -> Shape:
        targets = self.targets(inputs[0])
        return tuple(targets[axis][0] if axis in targets else n for axis, n in enumerate(inputs[0]))

    def outline(self, *inputs: Shape) -> Shape:
        return None if inputs[0] is None else (None,) * len(inputs[0])

    def places(self, old: int, new: int, scale: float) -> Array:
        """Where each output index lies in the input, unless it is cropped."""
        return Resize(scales=(scale,), coordinates=self.coordinates).places(old, new, scale)

    def taps(self, places: Array, old: int, scale: float) -> tuple[Array, Array]:
        """For each place, a row of input indices and a row of their weights."""
        if self.method == "NearestNeighbor":
            nearest = ROUNDINGS[self.rounding](places)[:, None]
            return np.clip(nearest, 0, old - 1).astype(np.int64), np.ones_like(nearest)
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
        x, targets = inputs[0].astype(np.float64), self.targets(inputs[0].shape)
        if not all(new for new, _ in targets.values()):
            return np.empty(self.shape(x.shape))
        for i, (axis, (new, scale)) in enumerate(targets.items()):
            old, beyond = x.shape[axis], np.zeros(new, bool)
            if self.coordinates == "Crop":
                start, end = self.region[i], self.region[i + len(targets)]
                places = (np.linspace(start, end, new) if new > 1 else np.array([(start + end) / 2])) * (
                    old - 1
                )
                beyond = (places < 0) | (places > old - 1)
            elif scale == 1:
                continue
            else:
                places = self.places(old, new, scale)
            x, (indices, weights) = np.moveaxis(x, axis, -1), self.taps(places, old, scale)
            mixed = sum(x[..., tap] * weight for tap, weight in zip(indices.T, weights.T, strict=True))
            x = np.moveaxis(np.where(beyond, self.outside, mixed), -1, axis)
        return x
