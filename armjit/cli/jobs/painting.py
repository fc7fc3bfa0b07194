"""Boxes and masks as image files."""

import colorsys
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from armjit.cli.files import DRAWING_FORMATS
from armjit.cli.jobs.boxes import Detection
from armjit.cli.jobs.masks import Mask
from armjit.display.text import printable
from armjit.system.files import replacing

_GOLDEN_RATIO = 0.618
"""As a step of hue, it keeps the colours of neighbouring classes apart."""


def _colour(index: int) -> tuple[int, int, int]:
    red, green, blue = (round(255 * x) for x in colorsys.hsv_to_rgb(index * _GOLDEN_RATIO % 1, 0.7, 1))
    return red, green, blue


def with_boxes(image: Image.Image, detections: Sequence[Detection]) -> Image.Image:
    image = image.convert("RGB")
    pen, size = ImageDraw.Draw(image), max(11, max(image.size) // 45)
    font = ImageFont.load_default(size)
    for index, label, score, (left, top, right, bottom) in reversed(detections):  # the best lies on top
        corners = min(left, right), min(top, bottom), max(left, right), max(top, bottom)
        pen.rectangle(corners, outline=_colour(index), width=max(2, size // 6))
        text = f" {printable(label or index)} {score:.2f} "
        length = pen.textlength(text, font)
        x, y = max(0, min(corners[0], image.width - length)), max(0, corners[1] - 1.3 * size)
        pen.rectangle((x, y, x + length, y + 1.3 * size), _colour(index))
        pen.text((x, y), text, "black", font)
    return image


def with_mask(image: Image.Image, mask: Mask) -> Image.Image:
    """Class 0 is the background in nearly every model, and stays as it is."""
    colours = _indexed(mask.classes % 256).convert("RGB")
    return Image.composite(
        colours, image.convert("RGB"), Image.fromarray((mask.classes != 0) * np.uint8(140))
    )


def mask_image(mask: Mask) -> Image.Image:
    """A pixel's value is its class, or its coverage in 255ths."""
    if mask.coverage is not None:
        return Image.fromarray(np.rint(np.nan_to_num(mask.coverage) * 255).astype(np.uint8))
    fits_a_palette = 0 <= mask.classes.min() <= mask.classes.max() < 256
    return _indexed(mask.classes) if fits_a_palette else Image.fromarray(mask.classes.astype(np.uint16))


def _indexed(classes: np.ndarray) -> Image.Image:
    image = Image.fromarray(classes.astype(np.uint8))
    image.putpalette([0, 0, 0, *(value for index in range(1, 256) for value in _colour(index))])
    return image


def save(image: Image.Image, path: str) -> None:
    with replacing(path) as file:
        image.save(file, DRAWING_FORMATS["." + path.rpartition(".")[2].lower()])
