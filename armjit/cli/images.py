"""An image file as a model's input."""

import io
from argparse import Namespace
from typing import TYPE_CHECKING

import numpy as np

from armjit.errors import InvalidArgumentError, MissingDependencyError
from armjit.runtime.signature import Port
from armjit.tensors import Array, Shape

if TYPE_CHECKING:
    from PIL.Image import Image

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


def image_input(
    data: bytes, path: str, port: Port, shape: Shape, arguments: Namespace
) -> tuple[Array, list[str]]:
    """The array, and what was done to the image on the way."""
    image, steps = _open(data, path)
    layout = _layout(port, shape)
    extents = dict(zip(layout, shape or (), strict=True))
    mode, size = _MODES[extents.get("C") or 1], (extents["W"] or image.width, extents["H"] or image.height)
    if image.mode != mode:
        steps.append(f"converted from {image.mode} to {mode}")
        image = _in_eight_bits(image, path).convert(mode)
    if image.size != size:
        from PIL.Image import Resampling

        steps.append(f"resized from {image.width}x{image.height} to {size[0]}x{size[1]}")
        image = image.resize(size, Resampling.BILINEAR)
    pixels = np.asarray(image).reshape(image.height, image.width, -1)
    if arguments.bgr and mode != "L":
        pixels = pixels[..., [2, 1, 0, 3][: len(mode)]]
        steps.append("BGR")
    values, scaling = _scaled(pixels, port, arguments)
    if layout.endswith("CHW"):
        values = values.transpose(2, 0, 1)
    values = values if "C" in layout else values[..., 0]
    if "N" in layout:
        values = np.broadcast_to(values, (extents["N"] or 1, *values.shape))
    return values, [*steps, f"{layout} of {scaling}"]


def _open(data: bytes, path: str) -> tuple["Image", list[str]]:
    try:
        from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError
    except ImportError:
        raise MissingDependencyError.for_extra(
            f"{path} is no .npy or .npz file, and images need Pillow", "images"
        ) from None
    try:
        image = Image.open(io.BytesIO(data))
        image.load()
        turned = image.getexif().get(ExifTags.Base.Orientation, 1) != 1
        return ImageOps.exif_transpose(image), ["turned upright"] if turned else []
    except UnidentifiedImageError:
        raise InvalidArgumentError(f"{path} is neither an .npy or .npz file nor an image") from None
    except Exception as error:  # each of Pillow's decoders has errors of its own
        raise InvalidArgumentError(f"{path} cannot be read as an image: {error}") from None


def _in_eight_bits(image: "Image", path: str) -> "Image":
    """Pillow would clip wider pixels at 255."""
    from PIL import Image

    if image.mode in ("I", "F", "LAB"):
        raise InvalidArgumentError(f"{path} has mode {image.mode}, of no fixed range; give an .npy file")
    if image.mode.startswith("I;16"):
        return Image.fromarray(np.rint(np.asarray(image) / 257).astype(np.uint8))
    return image.convert("RGBA") if image.has_transparency_data else image


def _layout(port: Port, shape: Shape) -> str:
    if shape is not None and len(shape) in (3, 4):
        batch = "N" * (len(shape) - 3)
        if len(shape) == 3 and shape[0] in (1, None) and shape[-1] not in _MODES:
            return "NHW"
        if shape[-1] in _MODES or shape[-3] in _MODES:
            return batch + ("HWC" if shape[-1] in _MODES else "CHW")
    raise InvalidArgumentError(
        f"the input {port.name!r} of shape {shape} takes no image, which needs a height, a width and "
        "1, 3 or 4 channels; give an .npy file, or settle unknown extents with --shape"
    )


def _scaled(pixels: Array, port: Port, arguments: Namespace) -> tuple[Array, str]:
    """The stored values, or real ones if the input is quantized and the user has said how to scale."""
    if arguments.mean or arguments.std:
        mean, std = arguments.mean or [0.0], arguments.std or [1.0]
        if {len(mean), len(std)} - {1, pixels.shape[-1]} or 0 in std:
            raise InvalidArgumentError(
                f"--mean and --std take one number, or one for each of {pixels.shape[-1]} channel(s), "
                "and --std cannot be 0"
            )
        mean_text, std_text = (",".join(f"{number:g}" for number in row) for row in (mean, std))
        real, scaling = (pixels - np.array(mean)) / std, f"(pixel - {mean_text}) / {std_text}"
    elif port.dtype == np.int8 and not arguments.quantize:
        return (pixels.astype(np.int16) - 128).astype(np.int8), "pixel - 128"
    elif port.dtype == np.uint8 and not arguments.quantize:
        return pixels, "pixels"
    elif port.quantization or port.info.data_type.is_float:
        real, scaling = pixels / 255, "pixel / 255"
    else:
        return pixels, "pixels"
    if port.quantization:
        return port.quantization.quantize(real, port.dtype), f"{scaling}, quantized"
    return real.astype(port.dtype) if port.info.data_type.is_float else real, scaling
