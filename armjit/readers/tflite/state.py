"""Variables. The file changes them in place; a Network reads each once and assigns to it once."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from armjit.errors import UnsupportedError
from armjit.tensors import Array, Quantization, TensorInfo, check_size

if TYPE_CHECKING:
    from armjit.graph import Network, Tensor


@dataclass(frozen=True)
class Handle:
    """Which variable is meant: a resource by its container, or a variable tensor by its place."""

    name: str
    owner: str | tuple[int, int]
    """A container's name, or the indices of a subgraph and of its tensor."""


Slot: TypeAlias = int | Handle
"""Where a value is kept: in a tensor of the subgraph, by its index, or else in a variable of the model."""


class State:
    """The tensor that holds each variable's value at this point of the walk."""

    def __init__(self, network: Network, nested: bool = False) -> None:
        self.network = network
        self.nested = nested
        """A nested network has no variables of its own: its caller passes their values in and out."""
        self.current: dict[Handle, Tensor] = {}
        self.initial: dict[Handle, tuple[Array, Quantization | None]] = {}
        self._variables: dict[Handle, Tensor] = {}
        self._names: set[str] = set()

    def read(self, handle: Handle, info: TensorInfo, initial: Array | None = None) -> Tensor:
        """A variable that nothing has set starts as `initial`, or else as zero."""
        if handle not in self.current and handle not in self.initial:
            self.initial[handle] = zero_of(info) if initial is None else initial, info.quantization
        return self._latest(handle)

    def everything(self) -> dict[Handle, Tensor]:
        """The values of all variables that are known so far."""
        return {handle: self._latest(handle) for handle in [*self.initial, *self.current]}

    def _latest(self, handle: Handle) -> Tensor:
        if handle not in self.current:
            if self.nested:
                raise UnsupportedError("a variable that is first used inside IF or WHILE")
            self.current[handle] = self._variables[handle] = self._before_the_run(handle)
        return self.current[handle]

    def _before_the_run(self, handle: Handle) -> Tensor:
        return self.network.variable(
            unique_name(handle.name or "variable", self._names), *self.initial[handle]
        )

    def changes(self) -> dict[Handle, Tensor]:
        """The last value of each variable that has been assigned to."""
        return {h: value for h, value in self.current.items() if value is not self._variables.get(h)}

    def keep(self) -> None:
        """Carry the last value of each variable over to the next run."""
        for handle, value in self.changes().items():
            if handle in self._variables:
                self.network.assign(self._variables[handle], value)


def zero_of(info: TensorInfo) -> Array:
    """As in LiteRT, that is the zero point for int8, and a stored 0 for any other type."""
    zero = np.zeros((), info.dtype)
    if info.dtype == np.int8 and info.quantization and not info.quantization.per_axis:
        zero = info.quantization.quantize(zero, info.dtype)
    return np.broadcast_to(zero, check_size(info).dims)


def unique_name(name: str, taken: set[str]) -> str:
    """`name`, numbered if it is taken already, since a file's names need not differ. It joins `taken`."""
    while name in taken:
        name = f"{name}_{len(taken)}"
    taken.add(name)
    return name
