"""An image file as a model's input."""

import io
from argparse import Namespace
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from armjit.errors import InvalidArgumentError, MissingDependencyError
from armjit.runtime.signature import Port
from armjit.tensors import Array, Shape

if TYPE_CHECKING:
    from PIL.Image import Image

    from armjit.readers.tflite.metadata import InputMetadata

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


class Picture(NamedTuple):
    array: Array
    steps: list[str]
    """What was done to the image on the way."""
    image: "Image"
    """Upright, at its own size, and in 8 bits."""
    size: tuple[int, int]
    """The width and the height that the model sees."""


def image_input(
    data: bytes, path: str, port: Port, shape: Shape, arguments: Namespace, metadata: "InputMetadata | None"
) -> Picture:
    image, steps = _open(data, path)
    stored_mode, image = image.mode, _in_eight_bits(image, path)
    original = image
    layout = _layout(port, shape)
    extents = dict(zip(layout, shape or (), strict=True))
    mode, size = _MODES[extents.get("C") or 1], (extents["W"] or image.width, extents["H"] or image.height)
    image = image.convert(mode)
    if stored_mode != mode:
        steps.append(f"converted from {stored_mode} to {mode}")
    if image.size != size:
        from PIL.Image import Resampling

        steps.append(f"resized from {image.width}x{image.height} to {size[0]}x{size[1]}")
        image = image.resize(size, Resampling.BILINEAR)
    pixels = np.asarray(image).reshape(image.height, image.width, -1)
    if arguments.bgr and mode != "L":
        pixels = pixels[..., [2, 1, 0, 3][: len(mode)]]
        steps.append("BGR")
    values, scaling = _scaled(pixels, port, arguments, metadata)
    if layout.endswith("CHW"):
        values = values.transpose(2, 0, 1)
    values = values if "C" in layout else values[..., 0]
    if "N" in layout:
        values = np.broadcast_to(values, (extents["N"] or 1, *values.shape))
    return Picture(values, [*steps, f"{layout} of {scaling}"], original, size)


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
        raise InvalidArgumentError(
            f"{path} is neither an .npy or .npz file nor an image or a sound"
        ) from None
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


def _scaled(
    pixels: Array, port: Port, arguments: Namespace, metadata: "InputMetadata | None"
) -> tuple[Array, str]:
    """The stored values, or real ones if the input is quantized and the user has said how to scale."""
    # By the metadata's schema, an 8-bit input's own quantization undoes the normalization.
    takes_pixels = port.dtype.kind in "iu" and port.dtype.itemsize == 1 and not arguments.quantize
    if arguments.mean or arguments.std:
        mean, std = arguments.mean or [0.0], arguments.std or [1.0]
        real, scaling = _normalized(pixels, mean, std, _is_for_fractions(mean, std), "--mean and --std")
    elif metadata and metadata.mean and metadata.std and not takes_pixels:
        real, scaling = _normalized(pixels, metadata.mean, metadata.std, False, "the metadata's mean and std")
        scaling += ", from the model's metadata"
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


def _is_for_fractions(mean: Sequence[float], std: Sequence[float]) -> bool:
    """Whether these are for pixels from 0 to 1, as PyTorch's are, and not from 0 to 255."""
    small = any(0 < abs(number) < 1 for number in (*mean, *std))
    large = any(abs(number) > 1 for number in (*mean, *std))
    if small and large:
        raise InvalidArgumentError(
            f"--mean {_listed(mean)} and --std {_listed(std)} mix units: give both for pixels from 0 to 1, "
            "as in --mean 0.5 --std 0.5, or both for 0 to 255, as in --mean 127.5 --std 127.5"
        )
    return small


def _normalized(
    pixels: Array, mean: Sequence[float], std: Sequence[float], as_fractions: bool, origin: str
) -> tuple[Array, str]:
    if {len(mean), len(std)} - {1, pixels.shape[-1]} or 0 in std:
        raise InvalidArgumentError(
            f"{origin} take one number, or one for each of {pixels.shape[-1]} channel(s), and std cannot be 0"
        )
    values, name = (pixels / 255, "pixel / 255") if as_fractions else (pixels, "pixel")
    return (values - np.array(mean)) / std, f"({name} - {_listed(mean)}) / {_listed(std)}"


def _listed(numbers: Sequence[float]) -> str:
    return ",".join(f"{number:g}" for number in numbers)
