"""A segmenter's mask, at the size of the image."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from armjit.tensors import Array

_LEAST_SIDE = 8


class Mask(NamedTuple):
    classes: Array
    """Each pixel's."""
    class_count: int | None
    """If the model tells it."""
    coverage: Array | None = None
    """From 0 to 1, if the model gives one number for each pixel. Class 1 is where that is over a half."""


def find_planes(results: Mapping[str, Array], input_size: tuple[int, int]) -> Array | None:
    """[channels, height, width] of the largest output that is shaped like the model's input image."""
    width, height = input_size
    found = []
    for y in results.values():
        y = y[0] if y.ndim > 2 and len(y) == 1 else y
        if y.dtype.kind not in "biuf" or y.ndim not in (2, 3) or not y.size:
            continue
        for planes in [y[None]] if y.ndim == 2 else [y, y.transpose(2, 0, 1)]:
            distortion = abs(np.log(planes.shape[1] * width / (planes.shape[2] * height)))
            if min(planes.shape[1:]) >= min(_LEAST_SIDE, *input_size) and distortion < 0.15:
                found.append(planes)
    return max(found, key=lambda planes: planes[0].size, default=None)


def mask_of(planes: Array, image_size: tuple[int, int]) -> Mask:
    if len(planes) == 1 and (
        planes.dtype.kind != "f" or (planes.max() > 1 and (planes == np.rint(planes)).all())
    ):
        return Mask(_resized(planes[0], image_size, smoothly=False).astype(np.int32), None)
    if len(planes) == 1:
        plane = _resized(planes[0], image_size)
        is_logits = planes.min() < -0.01 or planes.max() > 1.01
        coverage = np.exp(-np.logaddexp(0, -plane)) if is_logits else plane.clip(0, 1)
        return Mask((coverage > 0.5).astype(np.int32), 2, coverage)
    # Scores are resized, not classes, so that edges are smooth. One plane at a time bounds the memory.
    classes, best = np.zeros(image_size[::-1], np.int32), np.full(image_size[::-1], -np.inf, np.float32)
    for index in np.unique(planes.argmax(0)):
        scores = _resized(planes[index], image_size)
        classes[scores > best] = index
        np.fmax(best, scores, out=best)
    return Mask(classes, len(planes))


def _resized(plane: Array, size: tuple[int, int], smoothly: bool = True) -> Array:
    from PIL import Image

    method = Image.Resampling.BILINEAR if smoothly else Image.Resampling.NEAREST
    return np.asarray(Image.fromarray(plane.astype(np.float32)).resize(size, method))
