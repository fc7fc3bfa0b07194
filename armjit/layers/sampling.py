"""Layers that read an image, channels first, at places that another tensor gives."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from armjit.errors import IndexOutOfRangeError, InvalidArgumentError
from armjit.layers.gathering import require_indices
from armjit.layers.operation import Infos, Operation, require, require_choice, require_real
from armjit.layers.resampling import cubic
from armjit.system.limits import limits
from armjit.tensors import Array, Dims, Shape


class GridSample(Operation):
    """Inputs: images [N, C, *spatial] and a grid [N, *size, axes] of places, the last axis's first.

    -1 and 1 are the outer edges of an image, or with `align_corners` the centres of its corner pixels.
    `method` is NearestNeighbor, Bilinear or Bicubic. `padding` is Zeros, Border or Reflection.
    """

    arity = (2, 2)
    input_names = "x grid"
    method: str = "Bilinear"
    padding: str = "Zeros"
    align_corners: bool = False

    def check(self, inputs: Infos, outputs: Infos) -> None:
        require_choice("method", self.method, ("NearestNeighbor", "Bilinear", "Bicubic"))
        require_choice("padding", self.padding, ("Zeros", "Border", "Reflection"))
        require_real(*inputs, *outputs)

    def shape(self, *inputs: Dims) -> Shape:
        x, grid = inputs
        fits = len(x) == len(grid) > 2 and (grid[0], grid[-1]) == (x[0], len(x) - 2) and all(x[2:])
        require(fits, f"a grid of shape {grid} does not fit images of shape {x}")
        return self.outline(*inputs)

    def outline(self, *inputs: Shape) -> Shape:
        x, grid = inputs
        return (*x[:2], *grid[1:-1]) if x and grid else None

    def _inside(self, places: Array, extent: int) -> Array:
        if self.padding == "Reflection":
            low, span = (0, max(extent - 1, 1)) if self.align_corners else (-0.5, extent)
            places = low + span - np.abs((places - low) % (2 * span) - span)
        return np.asarray(np.clip(np.nan_to_num(places), 0, extent - 1))

    def _taps(self, shares: Array, extent: int) -> Iterator[tuple[Array, Array]]:
        """The indices and the weights of each neighbour along one axis."""
        places = (shares + 1) / 2 * (extent - 1) if self.align_corners else ((shares + 1) * extent - 1) / 2
        if self.padding != "Zeros" and self.method == "Bilinear":
            places = self._inside(places, extent)
        first = np.rint(places) if self.method == "NearestNeighbor" else np.floor(places)
        for step in {"NearestNeighbor": [0], "Bilinear": [0, 1], "Bicubic": [-1, 0, 1, 2]}[self.method]:
            indices, weights = first + step, np.ones_like(places)
            if self.method != "NearestNeighbor":
                distance = np.abs(places - indices)
                weights = cubic(distance, -0.75) if self.method == "Bicubic" else 1 - distance
            if self.padding == "Zeros":
                weights = np.where((indices >= 0) & (indices < extent), weights, 0)
            yield self._inside(indices, extent).astype(np.int64), weights

    def evaluate(self, *inputs: Array) -> Array:
        x, grid = np.moveaxis(inputs[0], 1, -1), inputs[1]
        images = np.indices(grid.shape[:-1], sparse=True)[0]
        axes = [self._taps(grid[..., -1 - i], extent) for i, extent in enumerate(x.shape[1:-1])]
        total = np.zeros((*grid.shape[:-1], x.shape[-1]))
        for corner in itertools.product(*axes):
            indices, weights = zip(*corner, strict=True)
            total += x[images, *indices] * np.prod(weights, 0)[..., None]
        return np.moveaxis(total, -1, 1)


class RoiAlign(Operation):
    """Inputs: NCHW images, boxes [n, 4] as (x1, y1, x2, y2), and each box's image.

    A box, times `scale`, is cut into `size` bins. Each is the Average of `samples` by `samples` bilinear
    samples (with 0, about one a pixel), or the Max of their weighted neighbours.
    """

    arity = (3, 3)
    input_names = "x boxes images"
    size: tuple[int, ...] = (1, 1)
    function: str = "Average"
    samples: int = 0
    scale: float = 1.0
    half_pixel: bool = True

    def check(self, inputs: Infos, outputs: Infos) -> None:
        require_choice("function", self.function, ("Average", "Max"))
        require(len(self.size) == 2 and min(self.size) > 0, f"size is a height and a width, not {self.size}")
        require(self.samples >= 0, f"samples is {self.samples}, not 0 or more")
        require_real(*inputs[:2], *outputs)
        require_indices(inputs[2])

    def shape(self, *inputs: Dims) -> Shape:
        x, boxes, images = inputs
        fits = len(x) == 4 and all(x[2:]) and len(images) == 1 and boxes == (*images, 4)
        require(fits, f"shapes {inputs} are not those of images, boxes and their indices")
        return self.outline(*inputs)

    def outline(self, *inputs: Shape) -> Shape:
        x, boxes = inputs[0] or (None, None), inputs[1] or (None,)
        return boxes[0], x[1], *self.size

    def _taps(self, start: float, end: float, bins: int, extent: int) -> tuple[Array, Array]:
        """Indices and weights of shape [bins, samples, 2] along one axis."""
        length = end - start if self.half_pixel else max(end - start, 1)
        samples = self.samples or length / bins
        if not math.isfinite(length) or 8 * (bins * samples) ** 2 > limits.tensor_bytes:
            raise InvalidArgumentError(f"a box from {start} to {end} needs too many samples")
        samples = max(math.ceil(samples), 0)
        # In ONNX Runtime's order and the boxes' own type, which decide whether a sample on the border counts.
        real = np.result_type(start)
        width, firsts = real.type(length) / bins, np.arange(bins, dtype=real)[:, None]
        places = start + firsts * width + (np.arange(samples, dtype=real) + 0.5) * width / samples
        inside, places = (places >= -1) & (places <= extent), np.clip(places, 0, extent - 1)
        low = places.astype(np.int64)
        weights = np.stack([1 - (places - low), places - low], -1) * inside[..., None]
        return np.stack([low, np.minimum(low + 1, extent - 1)], -1), weights

    def evaluate(self, *inputs: Array) -> Array:
        x, boxes, images = inputs
        if ((images < 0) | (images >= len(x))).any():
            raise IndexOutOfRangeError(f"a box refers to an image outside a batch of {len(x)}")
        result = np.zeros((len(boxes), x.shape[1], *self.size))
        for i, (left, top, right, bottom) in enumerate(boxes * self.scale - 0.5 * self.half_pixel):
            rows, row_weights = self._taps(top, bottom, self.size[0], x.shape[2])
            columns, column_weights = self._taps(left, right, self.size[1], x.shape[3])
            if rows.size and columns.size:
                terms = x[images[i]][:, rows][..., columns] * np.multiply.outer(row_weights, column_weights)
                mean = self.function == "Average"
                result[i] = terms.sum((3, 6)).mean((2, 4)) if mean else terms.max((2, 3, 5, 6))
        return result
