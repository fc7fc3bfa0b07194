"""An array for each of a model's inputs, from the command line or generated."""

import os
import re
from argparse import Namespace
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from armjit.cli.files import holds_arrays, parse_arrays, read_bytes
from armjit.cli.images import Picture, image_input
from armjit.cli.metadata import input_metadata
from armjit.cli.sounds import USUAL_RATE, Sound, holds_sound, sound_input
from armjit.display.text import Table
from armjit.errors import ArmjitError, DataTypeError, InvalidArgumentError, LimitError, UnknownNameError
from armjit.runtime.model import Model, source_of
from armjit.runtime.signature import Port
from armjit.sources import Source
from armjit.system.limits import limits
from armjit.tensors import Array, Dims, Shape, TensorInfo

_GUESSED_EXTENT = 64
"""For an unknown extent other than the batch. Image models divide it by their strides, up to 32 or 64."""
_SHORT_WINDOW_SECONDS = 0.25
"""An input that holds less of a sound may well be a flattened spectrogram."""
_NUMBER = re.compile(r"[-+]?([0-9]{1,18}|([0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=e))(e[-+]?[0-9]+)?)")
_RATE_INPUTS = ("sr", "sample_rate", "sampling_rate")
"""What a model that takes a sound's rate calls that input."""


class Loaded(NamedTuple):
    origin: str
    arrays: dict[str | None, Array]


class Feed:
    def __init__(
        self, model: Model, arguments: Namespace, sample: Loaded | None = None, source: Source | None = None
    ) -> None:
        """`sample` has arrays that are read already, for the inputs that the arguments leave.

        `source` is the file with the metadata, if the model was not compiled from it.
        """
        self._model, self._arguments, self._source = model, arguments, source or source_of(model)
        self._ports = {port.name: port for port in model.inputs}
        self._shapes = self._chosen_shapes()
        self.generated: list[str] = []
        self._origins: dict[str, str] = {}
        self.files: list[str] = []
        self.arrays: dict[str, Array] = {}
        self.picture: Picture | None = None
        """The first among the inputs."""
        self._sounds: dict[str, Sound] = {}
        self._given = given = [split_input(text, model) for text in input_texts(arguments)]
        for name, value in sorted(given, key=lambda pair: pair[0] is None):  # the others fill what is left
            self._take(name, value)
        if sample:
            self._take_arrays(None, *sample)
        random = np.random.default_rng(arguments.seed)
        for port in model.inputs:
            if port.name in self.arrays or port.name in dict(getattr(arguments, "state", ())):
                continue
            if self._sounds and port.name in _RATE_INPUTS:
                self._take(port.name, str(self._sample_rate(self._ports[next(iter(self._sounds))])[0]))
            else:
                self._generate(port, random)
        self.arrays = {name: self.arrays[name] for name in self._ports if name in self.arrays}

    @property
    def window_starts(self) -> list[float]:
        """In seconds. A sound that is longer than its input is cut into windows."""
        shortest = min(self._sounds.values(), key=lambda sound: len(sound.windows), default=None)
        return [i * shortest.seconds for i in range(len(shortest.windows))] if shortest else [0.0]

    def windows(self) -> Iterator["Feed"]:
        """This feed, with each window in its arrays in turn. Without this call they have the first."""
        for number in range(len(self.window_starts)):
            self.arrays = self.arrays | {name: sound.windows[number] for name, sound in self._sounds.items()}
            yield self

    def run(self) -> dict[str, Array]:
        """The model's outputs. This also gives it a plan for these shapes."""
        try:
            return self._model.run(self.arrays)
        except ArmjitError as error:
            if not self.generated and self.picture and not self._shapes and self._has_open_sizes():
                advice = "Many models need sides that are multiples of 32. --shape resizes the image."
                raise InvalidArgumentError(f"{error}\n{advice}") from error
            if not self.generated:
                raise
            advice = f"The input(s) {self.generated} were generated: choose their --shape, or give them"
            raise InvalidArgumentError(f"{error}\n{advice} as NAME=FILE or NAME=NUMBER.") from error

    def _has_open_sizes(self) -> bool:
        return any(port.info.shape is None or None in port.info.shape[1:] for port in self._model.inputs)

    def cautions(self) -> str:
        """Why the results for an image or a sound may mean nothing."""
        lines = []
        if self.generated and (self.picture or self._sounds):
            lines.append(
                f"Caution: the results depend on the generated input(s) {self.generated}. "
                "Give them as NAME=FILE or NAME=NUMBER, or carry a state with --state INPUT=OUTPUT."
            )
        if not self._arguments.sample_rate and not self._arguments.state:
            lines += [
                f"Caution: {name!r} holds only {sound.seconds:.3g} s of a waveform. "
                "If the model takes a spectrogram, compute that and give it as an .npy file."
                for name, sound in self._sounds.items()
                if sound.seconds < _SHORT_WINDOW_SECONDS and len(sound.windows) > 1
            ]
        return "\n".join(lines)

    def records(self) -> list[dict[str, Any]]:
        return [
            {"name": name, "shape": array.shape, "dtype": array.dtype.name, "from": self._origins[name]}
            for name, array in self.arrays.items()
        ]

    def table(self) -> Table:
        rows = [(r["name"], f"{r['dtype']}{list(r['shape'])}", r["from"]) for r in self.records()]
        return Table(["input", "type", "from"], rows)

    def _port(self, name: str | None, origin: str) -> Port:
        """The input of this name or alias, or without one the first that has no array yet."""
        if name is None:
            if waiting := [port for port in self._model.inputs if port.name not in self.arrays]:
                return waiting[0]
            raise InvalidArgumentError(f"{origin} is one too many: the inputs are {list(self._ports)}")
        if port := self._ports.get(name) or self._ports.get(self._model.network.aliases.get(name, "")):
            return port
        raise UnknownNameError(f"{origin}: the model has no input {name!r}; it has {list(self._ports)}")

    def _chosen_shapes(self) -> dict[str, Dims]:
        shapes: dict[str, Dims] = {}
        free = [port for port in self._model.inputs if not port.info.is_static] or self._model.inputs[:1]
        for name, shape in sorted(self._arguments.shape, key=lambda pair: pair[0] is not None):
            ports = free if name is None else [self._port(name, "--shape")]
            if not (fitting := [port for port in ports if port.info.admits(shape)]):
                admitted = ", ".join(
                    f"{port.name!r} takes {port.describe(port.info.shape)}" for port in ports
                )
                raise InvalidArgumentError(f"--shape {list(shape)} does not fit: {admitted}")
            shapes |= {port.name: shape for port in fitting}
        return shapes

    def _take(self, name: str | None, value: str) -> None:
        if _NUMBER.fullmatch(value) and not os.path.exists(value):
            port, number = (
                self._port(name, value),
                int(value) if value.lstrip("+-").isdigit() else float(value),
            )
            self._add(port, np.broadcast_to(number, self._full_shape(port)), [f"all {value}"], quietly=True)
            return
        self.files.append(value)
        data = read_bytes(value, limits.tensor_bytes)
        if holds_arrays(data):
            self._take_arrays(name, value, parse_arrays(data, value))
            return
        port = self._port(name, value)
        shape = self._open_shape(port)
        if holds_sound(data):
            sound = self._sounds[port.name] = sound_input(data, value, port, shape, *self._sample_rate(port))
            windows = [f"{len(sound.windows)} windows of {sound.seconds:.3g} s"] * (len(sound.windows) > 1)
            self._add(port, sound.windows[0], [value, *sound.steps, *windows])
        else:
            metadata = input_metadata(self._source, self._model, port.name)
            picture = image_input(data, value, port, shape, self._arguments, metadata)
            self._add(port, picture.array, [value, *picture.steps], may_quantize=False)
            self.picture = self.picture or picture

    def _sample_rate(self, port: Port) -> tuple[int, str]:
        """The rate at which the model takes a sound, and how that is known."""
        if self._arguments.sample_rate:
            return self._arguments.sample_rate, "as --sample-rate says"
        for name, value in self._given:
            if name in _RATE_INPUTS and re.fullmatch("[1-9][0-9]{0,6}", value):
                return int(value), f"as {name} says"
        if (metadata := input_metadata(self._source, self._model, port.name)) and metadata.sample_rate:
            return metadata.sample_rate, "from the model's metadata"
        return USUAL_RATE, "assumed; see --sample-rate"

    def _take_arrays(self, name: str | None, value: str, arrays: dict[str | None, Array]) -> None:
        if name is not None and len(arrays) > 1:
            if name not in arrays:
                raise UnknownNameError(f"{value} has no array {name!r}; it has {list(arrays)}")
            arrays = {name: arrays[name]}
        for key, array in arrays.items():
            unnamed = key not in self._ports and (
                re.fullmatch("arr_[0-9]+", key or "") or len(arrays) == len(self._ports) == 1
            )
            self._add(self._port(name or (None if unnamed else key), value), array, [value])

    def _add(
        self, port: Port, array: Array, steps: list[str], may_quantize: bool = True, quietly: bool = False
    ) -> None:
        if port.name in self.arrays:
            raise InvalidArgumentError(f"the input {port.name!r} is given twice")
        info = port.info.with_shape(self._shapes.get(port.name, port.info.shape))
        if not info.admits(array.shape):
            if not info.admits((1, *array.shape)):
                raise InvalidArgumentError(
                    f"{steps[0]} has shape {list(array.shape)}, but the input {port.name!r} takes {info}"
                )
            array = array[None]
            steps.append("batch axis added")
        is_stored = array.dtype.newbyteorder("=") == port.dtype
        if port.quantization and self._arguments.quantize and may_quantize and not is_stored:
            array = port.quantization.quantize(array, port.dtype)
            steps.append("quantized")
        elif not is_stored:
            steps += [] if quietly else [f"converted from {array.dtype.name}"]
            array = _converted(array, port, steps[0])
        self.arrays[port.name] = np.require(array, port.dtype, ["C", "A", "W"])
        self._origins[port.name] = ", ".join(steps)

    def _open_shape(self, port: Port) -> Shape:
        """A TFLite file declares ones for its free extents, and those are left to the image or the sound."""
        if port.name in self._shapes or port.info.shape is None or port.shape is None:
            return self._shapes.get(port.name, port.shape)
        pairs = zip(port.info.shape, port.shape, strict=True)
        return tuple(admitted if declared == 1 else declared for admitted, declared in pairs)

    @cached_property
    def _empty_pasts(self) -> dict[str, Shape]:
        """A decoder's mask and tokens, guessed alike, only fit a past without rows."""
        from armjit.optimizer.feedback import growth_of

        growths = {x.name: growth_of(x.outputs[0]) for x in self._model.network.input_layers}
        return {
            name: tuple(0 if axis == growth.axis else n for axis, n in enumerate(growth.shape))
            for name, growth in growths.items()
            if growth
        }

    def _full_shape(self, port: Port) -> Dims:
        if (shape := self._shapes.get(port.name, port.shape)) is None:
            raise InvalidArgumentError(f"the rank of the input {port.name!r} is unknown; give its --shape")
        if None in shape[1:] and len(self._ports) > 2:
            shape = self._empty_pasts.get(port.name) or shape
        # The batch is the first unknown extent: a recurrent state has its layers before it.
        batch = next((axis for axis, extent in enumerate(shape[:2]) if extent is None), None)
        batch = batch if batch == 0 or shape[:1] != (1,) else None
        dims = tuple(
            (1 if axis == batch else _GUESSED_EXTENT) if n is None else n for axis, n in enumerate(shape)
        )
        if (size := TensorInfo(dims, port.info.data_type).nbytes) > limits.tensor_bytes:
            raise LimitError(f"the input {port.name!r} would take {size:,} bytes; choose a smaller --shape")
        return dims

    def _generate(self, port: Port, random: np.random.Generator) -> None:
        shape, dtype = self._full_shape(port), port.dtype
        if port.info.data_type.is_float or dtype.kind == "c":
            array, origin = np.asarray(random.random(shape, np.float32) * 2 - 1), "random in -1..1"
        elif port.quantization or (dtype.kind in "iu" and dtype.itemsize == 1):
            bounds = np.iinfo(dtype)
            array, origin = random.integers(bounds.min, bounds.max, shape, dtype, endpoint=True), "random"
        else:  # a token, a mask, an index or a count: one suits them all
            array, origin = np.ones(shape, dtype), "ones"
        guessed = port.name not in self._shapes and None in (port.shape or ())
        self._add(
            port, array.astype(dtype), [f"generated: {origin}", *["shape guessed (see --shape)"] * guessed]
        )
        self.generated.append(port.name)


def input_texts(arguments: Namespace) -> list[str]:
    return [*getattr(arguments, "inputs", ()), *arguments.input]


def split_input(text: str, model: Model) -> tuple[str | None, str]:
    """NAME=VALUE, or a value alone. Both a name and a path may contain the sign that stands between them."""
    for name in sorted((port.name for port in model.inputs), key=len, reverse=True):
        if text.startswith(f"{name}="):
            return name, text[len(name) + 1 :]
    name, equals, value = text.partition("=")
    return (name, value) if equals and not os.path.exists(text) else (None, text)


def _converted(array: Array, port: Port, origin: str) -> Array:
    """In the input's type, if that loses no more than a float's precision."""
    takes = f"the input {port.name!r} takes {port.dtype}"
    if port.quantization and array.dtype.kind == "f":
        raise DataTypeError(f"{origin} holds real numbers, but {takes}; pass --quantize")
    if array.dtype.kind != "c" or port.dtype.kind == "c":
        with np.errstate(all="ignore"):
            result = array.astype(port.dtype)
        rounds = port.info.data_type.is_float or port.dtype.kind == "c"
        if np.array_equal(*((np.isfinite(result), np.isfinite(array)) if rounds else (result, array))):
            return result
    raise DataTypeError(f"{origin} holds {array.dtype.name} values that do not fit: {takes}")
