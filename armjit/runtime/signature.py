"""A model's inputs and outputs, and the checks that a caller's arrays pass."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from armjit.backends.interface import Placement
from armjit.errors import DataTypeError, InvalidArgumentError, LimitError, UnknownNameError
from armjit.runtime.plan import is_plain
from armjit.system.limits import limits
from armjit.tensors import Array, Quantization, Shape, TensorInfo


class _PortFields(NamedTuple):
    name: str
    shape: Shape
    info: TensorInfo


class Port(_PortFields):
    """An input or an output. `shape` is what the file declares, and `info` what the model admits."""

    extent_names: tuple[str | None, ...] = ()
    """What the file calls each extent, if it names any."""

    def named(self, extent_names: Sequence[str | None]) -> Self:
        self.extent_names = tuple(extent_names) if any(extent_names) else ()
        return self

    def __repr__(self) -> str:
        return f"<{self.name!r} {self.describe(self.shape)}>"

    def describe(self, shape: Shape) -> str:
        """Its type and this shape, with the file's names for the extents that are open."""
        if shape is None or len(shape) != len(self.extent_names):
            return str(TensorInfo(shape, self.info.data_type))
        extents = (
            name or "?" if n is None else str(n) for n, name in zip(shape, self.extent_names, strict=True)
        )
        return f"{self.info.data_type}[{','.join(extents)}]"

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.info.dtype

    @property
    def quantization(self) -> Quantization | None:
        return self.info.quantization


class Signature(NamedTuple):
    """All that a model has to know without its network."""

    inputs: Sequence[Port]
    outputs: Sequence[Port]
    aliases: dict[str, str]
    variables: dict[str, Array]
    """The state at its start."""
    shape_inputs: Sequence[Sequence[int]]
    """As `PlanSelector` takes them."""
    placement: Sequence[Placement]
    """What is expected while there is no plan."""

    @property
    def is_static(self) -> bool:
        """Whether one plan serves every call."""
        return not self.shape_inputs and all(port.info.is_static for port in self.inputs)

    def aliases_of(self, ports: Sequence[Port], role: str) -> dict[str, str]:
        """The other names of the inputs or outputs. One that both use is listed as "output:name" too."""
        names, prefix = {port.name for port in ports}, f"{role}:"
        own = {alias: name for alias, name in self.aliases.items() if name in names}
        return own | {
            alias.removeprefix(prefix): name for alias, name in own.items() if alias.startswith(prefix)
        }

    def keys_for(self, ports: Sequence[Port], given: Mapping[str, Any], role: str) -> dict[str, str]:
        """The key that the caller has used for each port, be it the name or an alias."""
        names = [port.name for port in ports]
        if not isinstance(given, Mapping):
            raise DataTypeError(f"the {role}s are a dict with the keys {names}, not {type(given).__name__}")
        keys: dict[str, str] = {}
        aliases = self.aliases_of(ports, role)
        for key in given:
            if (name := key if key in names else aliases.get(key)) is None:
                also = f", also known as {list(aliases)}" if aliases else ""
                raise UnknownNameError(f"the model has no {role} {key!r}; it has {names}{also}")
            if keys.setdefault(name, key) != key:
                raise InvalidArgumentError(f"{key!r} and {keys[name]!r} are the same {role}; give it once")
        return keys

    def input_keys(self, given: Mapping[str, Any]) -> list[str]:
        keys = self.keys_for(self.inputs, given, "input")
        if missing := [port for port in self.inputs if port.name not in keys]:
            raise UnknownNameError(f"the model also needs the input(s) {missing}")
        return [keys[port.name] for port in self.inputs]


def as_input(value: Any, port: Port) -> Array:
    """`value` as workloads take it: C-contiguous, aligned and in the machine's byte order."""
    array = _as_array(value, port)
    if array.dtype.newbyteorder("=") != port.dtype and array.dtype != port.dtype:
        module = "ml_dtypes" if port.dtype.name == "bfloat16" else "np"
        advice = f"convert it with .astype({module}.{port.dtype})"
        if port.quantization and array.dtype.kind == "f":
            advice = "quantize it with the input's .quantization.quantize(x, dtype)"
        raise DataTypeError(f"the input {port.name!r} takes {port.dtype}, not {array.dtype}; {advice}")
    if not port.info.admits(array.shape):
        advice = "; add a batch axis with x[None]" if port.info.admits((1, *array.shape)) else ""
        wanted = port.describe(port.info.shape) if port.extent_names else f"shape {port.info.shape}"
        raise InvalidArgumentError(f"the input {port.name!r} takes {wanted}, not {array.shape}{advice}")
    if array.dtype == port.dtype and is_plain(array):
        return array
    if array.nbytes > limits.tensor_bytes:  # a broadcast array can be huge at no cost
        raise LimitError(
            f"the input {port.name!r} takes {array.nbytes:,} bytes; raise armjit.limits.tensor_bytes"
        )
    return np.array(array, port.dtype, order="C")


def _as_array(value: Any, port: Port) -> Array:
    try:
        array = np.asarray(value)
        # Python's numbers have no width, so they take the input's if that loses no more than precision.
        if type(value) in (list, tuple, int, float) and array.dtype.kind in "biuf":
            if port.info.data_type.is_float or not array.size:
                return array.astype(port.dtype)
            if array.dtype.kind in "iu" and port.dtype.kind in "iu":
                return np.array(array.tolist(), port.dtype)
    except (ValueError, TypeError, OverflowError) as error:
        raise DataTypeError(f"the input {port.name!r} takes an array of {port.dtype}: {error}") from None
    return array


def check_output(buffer: Any, port: Port) -> Array:
    if not isinstance(buffer, np.ndarray) or buffer.dtype.newbyteorder("=") != port.dtype:
        found = buffer.dtype if isinstance(buffer, np.ndarray) else type(buffer).__name__
        raise DataTypeError(f"the output {port.name!r} needs an array of {port.dtype}, not {found}")
    if not buffer.flags.writeable:
        raise InvalidArgumentError(f"the array for the output {port.name!r} is read-only")
    check_output_shape(buffer, port.info, port.name)
    return buffer


def check_output_shape(buffer: Array, info: TensorInfo, name: str) -> None:
    if not info.admits(buffer.shape):
        raise InvalidArgumentError(
            f"the output {name!r} has shape {info.shape}, but its array {buffer.shape}"
        )
