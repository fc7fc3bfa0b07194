"""A model's inputs and outputs as ONNX Runtime has them, where a sequence is one of them and not two."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from armjit.compat.onnxruntime._values import OrtValue, type_name
from armjit.errors import DataTypeError, InvalidArgumentError, UnknownNameError
from armjit.runtime.model import Model
from armjit.runtime.signature import Port
from armjit.system.locks import uninterrupted
from armjit.tensors import Array, Shape

_LISTING = re.compile(r" \(listing \d+\)\Z")
"""How the reader marks an output that is listed again."""


@dataclass(init=False, repr=False, unsafe_hash=True)
class NodeArg:
    """An input or an output. An extent is a number, a symbol's name or None."""

    name: str
    type: str
    _shape: tuple[int | str | None, ...]

    def __init__(self, name: str, type: str, shape: Iterable[int | str | None]) -> None:
        self.name, self.type, self._shape = name, type, tuple(shape)

    def __repr__(self) -> str:
        return f"NodeArg(name={self.name!r}, type={self.type!r}, shape={self.shape})"

    @property
    def shape(self) -> list[int | str | None]:
        """A new list each time, since scripts write their own sizes into it."""
        return list(self._shape)


class Ports:
    def __init__(self, model: Model, pinned: Mapping[tuple[str, int], int]) -> None:
        """`pinned` has the extents that the session's options override, by input and axis."""
        self._model, self._pinned = model, pinned
        self.inputs, outputs = dict(_by_name(model.inputs)), _by_name(model.outputs)
        self._outputs, self.output_names = dict(outputs), [name for name, _ in outputs]

    def feed(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """What `Model.run` takes for the caller's inputs."""
        if type(given) is not dict and not isinstance(given, Mapping):
            raise DataTypeError(f"input_feed is a dict with the keys {list(self.inputs)}")
        feed = dict(given)
        for name, value in given.items():
            if (port := self.inputs.get(name)) is None:
                continue
            if isinstance(value, OrtValue):
                value = value._content
            if port.name == name:
                feed[name] = _array(port, value)
            else:
                del feed[name]
                feed[port.name], feed[f"{name} (shapes)"] = _packed(port, value)
        for (name, axis), extent in self._pinned.items():
            if (shape := np.shape(feed.get(name, 0)))[axis : axis + 1] not in ((), (extent,)):
                raise InvalidArgumentError(
                    f"the input {name!r} has shape {shape}, but the options fix axis {axis} at {extent}"
                )
        return feed

    def check_outputs(self, names: Sequence[str]) -> None:
        for name in names:
            if name not in self._outputs:
                raise UnknownNameError(f"the model has no output {name!r}; it has {list(self._outputs)}")

    @cached_property
    def described_inputs(self) -> list[NodeArg]:
        return [self._described(name, port, self._input_shape(port)) for name, port in self.inputs.items()]

    @cached_property
    def described_outputs(self) -> list[NodeArg]:
        shapes = {port.name: port.info.shape for port in self._model.outputs}
        if self._pinned:
            with uninterrupted():
                from armjit.graph.specialize import specialize

            inputs = {port.name: self._input_shape(port) for port in self._model.inputs}
            shapes = {
                x.name: x.inputs[0].shape for x in specialize(self._model.network, inputs).output_layers
            }
        ports = [(name, self._outputs[name]) for name in self.output_names]
        return [self._described(name, port, shapes[port.name]) for name, port in ports]

    def _input_shape(self, port: Port) -> Shape:
        shape = port.info.shape
        return shape and tuple(self._pinned.get((port.name, axis), n) for axis, n in enumerate(shape))

    @staticmethod
    def _described(name: str, port: Port, inferred: Shape) -> NodeArg:
        """An extent is a number if it follows from the inputs' declared ones, and else what the file says."""
        if port.name != name and port.name.endswith(" (values)"):
            return NodeArg(name, f"seq({type_name(port.dtype)})", [])
        names = port.extent_names or [None] * len(port.shape or ())
        declared = [
            n if symbol is None else symbol for n, symbol in zip(port.shape or (), names, strict=True)
        ]
        if inferred is None or len(inferred) != len(declared):
            return NodeArg(name, type_name(port.dtype), declared or inferred or ())
        shape = [m if n is None else n for m, n in zip(declared, inferred, strict=True)]
        return NodeArg(name, type_name(port.dtype), shape)


def _by_name(ports: Sequence[Port]) -> list[tuple[str, Port]]:
    """Each input or output of the file with its port, which for a sequence is that of its values."""
    # A file's own names may end like the reader's, so an ending counts only beside its counterpart.
    by_name = {port.name: port for port in ports}
    for port in ports:
        name = port.name.removesuffix(" (values)")
        if name != port.name and f"{name} (shapes)" in by_name:
            del by_name[f"{name} (shapes)"]
            by_name = {name if key == port.name else key: each for key, each in by_name.items()}
    first_names = [_LISTING.sub("", name) for name in by_name]
    return [
        (first if first in by_name else name, port)
        for first, (name, port) in zip(first_names, by_name.items(), strict=True)
    ]


def _array(port: Port, value: Any) -> Any:
    """As in ONNX Runtime, nested lists take the input's type, and a scalar may come with any rank."""
    if isinstance(value, list):
        try:
            value = np.array(value, port.dtype)
        except (TypeError, ValueError, OverflowError) as error:
            raise InvalidArgumentError(f"the list for input {port.name!r} is no tensor: {error}") from None
    single = isinstance(value, np.ndarray) and value.size == 1
    return value.reshape(()) if single and port.info.shape == () else value


def _packed(port: Port, value: Any) -> tuple[Array, Array]:
    with uninterrupted():
        from armjit.layers.packed import pack

    if not isinstance(value, list) or not all(
        isinstance(x, np.ndarray) and x.dtype == port.dtype for x in value
    ):
        raise DataTypeError(f"input {port.name.removesuffix(' (values)')!r} is a list of {port.dtype} arrays")
    return pack(value, port.dtype)


def unpacked(name: str, results: Mapping[str, Array]) -> list[Array]:
    with uninterrupted():
        from armjit.layers.packed import unpack

    return unpack(results[f"{name} (values)"], results[f"{name} (shapes)"])
