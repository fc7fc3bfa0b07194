"""A sound file as a model's input."""

import io
from typing import NamedTuple

import numpy as np

from armjit.errors import InvalidArgumentError, LimitError, MissingDependencyError
from armjit.runtime.signature import Port
from armjit.system.limits import limits
from armjit.tensors import Array, Shape

USUAL_RATE = 16_000
"""That of nearly all speech models."""
_MAGIC = (
    b"RIFF",
    b"RIFX",
    b"RF64",
    b"FORM",
    b"fLaC",
    b"OggS",
    b"ID3",
    b"\xff\xfb",
    b"\xff\xf3",
    b"\xff\xf2",
    b"\xff\xe3",
)


class Sound(NamedTuple):
    windows: Array
    """Each is an input for the model. There is one if the model takes any length."""
    seconds: float
    """The length of a window."""
    steps: list[str]
    """What was done to the sound on the way."""


def holds_sound(data: bytes) -> bool:
    return data.startswith(_MAGIC) and data[8:12] != b"WEBP"


def sound_input(data: bytes, path: str, port: Port, shape: Shape, rate: int, rate_origin: str) -> Sound:
    axis = _time_axis(port, shape)
    samples, steps = _mono(data, path, rate)
    steps.append(f"{rate} Hz ({rate_origin})")
    length = (shape and shape[axis]) or len(samples)
    count = -(-len(samples) // length)
    if count * length > len(samples):
        samples = np.pad(samples, (0, count * length - len(samples)))
        steps.append("padded with silence")
    if port.quantization:
        samples = port.quantization.quantize(samples, port.dtype)
        steps.append("quantized")
    elif port.dtype == np.int16:
        samples = np.clip(np.rint(samples * 32768), -32768, 32767)
    dims = [length if i == axis else 1 for i in range(len(shape or ()))]
    return Sound(samples.astype(port.dtype).reshape(count, *dims), length / rate, steps)


def _time_axis(port: Port, shape: Shape) -> int:
    """The last axis that is not 1. Those before it may be open, as a batch is."""
    axes = [axis for axis, extent in enumerate(shape or ()) if extent != 1]
    holds_samples = port.info.data_type.is_float or port.quantization or port.dtype == np.int16
    if shape and axes and holds_samples and all(shape[axis] is None for axis in axes[:-1]):
        length = shape[axes[-1]]
        # Under two open axes, a fixed one counts features. Under one it may too, if it is short.
        if length is None or len(axes) == 1 or (len(axes) == 2 and length > 128):
            return axes[-1]
    raise InvalidArgumentError(
        f"the input {port.name!r} of {port.describe(shape)} takes no waveform, which is one row of samples. "
        "If the model takes a spectrogram, compute that as in its training, and give it as an .npy file"
    )


def _mono(data: bytes, path: str, rate: int) -> tuple[Array, list[str]]:
    """From -1 to 1, at this rate."""
    try:
        import soundfile
        import soxr
    except ImportError:
        raise MissingDependencyError.for_extra(
            f"{path} is a sound, which needs soundfile and soxr", "sound"
        ) from None
    try:
        with soundfile.SoundFile(io.BytesIO(data)) as file:
            own_rate = file.samplerate
            if 4 * file.frames * max(file.channels, rate / own_rate) > limits.tensor_bytes:
                raise LimitError(f"{path} is too long: its samples would pass armjit.limits.tensor_bytes")
            channels = file.read(dtype="float32", always_2d=True)
    except soundfile.LibsndfileError as error:
        raise InvalidArgumentError(f"{path} cannot be read as a sound: {error.error_string}") from None
    samples, steps = channels.mean(1), [f"mixed from {channels.shape[1]} channels"] * (channels.shape[1] > 1)
    if own_rate != rate:
        samples = soxr.resample(samples, own_rate, rate)
        steps.append(f"resampled from {own_rate} Hz")
    if not samples.size:
        raise InvalidArgumentError(f"{path} has no samples")
    return samples, steps
