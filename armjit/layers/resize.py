"""Resampling."""

from collections.abc import Callable, Sequence
from typing import ClassVar

import numpy as np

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
ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "Floor": np.floor,
    "Ceil": np.ceil,
    "HalfUp": lambda place: np.floor(place + 0.5),
    "HalfDown": lambda place: np.ceil(place - 0.5),
}


class Resize(Operation):
    """NearestNeighbor or Bilinear resampling of `axes` to `size`, or by `scales`.

    Without `axes`, two values are for the height and width in `layout`, and more are for every axis.
    `coordinates` says where an output element lies in the input, and `rounding` picks its neighbour.
    """

    spatial_axes: ClassVar[int] = 2
    size: tuple[int, ...] | None = None
    method: str = "NearestNeighbor"
    coordinates: str = "Asymmetric"
    rounding: str = "Floor"
    layout: str = "NHWC"
    scales: tuple[float, ...] | None = None
    axes: tuple[int, ...] | None = None

    def check(self, inputs: Infos, outputs: Infos) -> None:
        require_choice("method", self.method, ("NearestNeighbor", "Bilinear"))
        require_choice("coordinates", self.coordinates, COORDINATES)
        require_choice("rounding", self.rounding, ROUNDINGS)
        require_choice("layout", self.layout, ("NHWC", "NCHW"))
        require(bool(self.size) != bool(self.scales), "it takes either size or scales")
        require(all(0 < n < 2**31 for n in self.size or self.scales or ()), "its target must be positive")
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
        found = {}
        for axis, n in sorted(zip(axes_of(axes, len(shape)), given, strict=True)):
            old = shape[axis]
            require(old or not self.size, f"axis {axis} is empty")
            # In float32, as ONNX Runtime multiplies: 10 * 0.7 is then 7.
            found[axis] = (int(n), n / old) if self.size else (int(np.float32(old) * np.float32(n)), n)
        return {axis: target for axis, target in found.items() if target[1] != 1}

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
        # Whole numbers stay whole this way round, so that rounding down is exact.
        top, bottom = (old, new) if self.size else (1, scale)
        index = np.arange(new, dtype=np.float64)
        if self.coordinates == "AlignCorners":
            return index * (old - 1) / max(new - 1, 1)
        if self.coordinates == "Asymmetric" or (self.coordinates == "PytorchHalfPixel" and new == 1):
            return index * top / bottom
        centres = (index + 0.5) * top / bottom
        if self.coordinates == "HalfPixelSymmetric" and old:
            centres += old / 2 * (1 - new / (old * scale))
        return centres if self.coordinates == "TfHalfPixel" else centres - 0.5

    def neighbours(self, old: int, new: int, scale: float) -> tuple[Array, Array, Array]:
        """For each output index: the two input indices around it, and the float32 share of the second."""
        places = np.clip(self.places(old, new, scale), 0, old - 1)
        if self.method == "NearestNeighbor":
            places = ROUNDINGS[self.rounding](places)
        low = np.floor(places).astype(np.int64)
        return low, np.minimum(low + 1, old - 1), (places - low).astype(np.float32)

    def evaluate(self, *inputs: Array) -> Array:
        x = inputs[0]
        for axis, target in reversed(self.targets(x.shape).items()):
            low, high, share = self.neighbours(x.shape[axis], *target)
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
