"""What the configure stage gives: each dispatch as one call of a kernel."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, NamedTuple

from armjit.backends.cpu_acc.ir.buffers import Buffer
from armjit.backends.cpu_acc.kernels.arguments import A, Word, flatten
from armjit.backends.cpu_acc.kernels.kernel import Kernel
from armjit.tensors import TensorInfo


@dataclass(eq=False)
class Call(Generic[A]):
    kernel: Kernel[A]
    arguments: A
    tiles: int
    """The pieces into which threads can divide it."""
    cycles: float
    """A rough estimate of its time on one core."""
    traffic: int
    """The bytes that it reads and writes, each counted once."""
    macs: int = 0
    integer: bool = False
    """Whether those multiply-adds run on the integer units."""
    scratch: int = 0
    """The bytes that each thread needs for itself."""

    # The stage fills in the rest.
    shared: bool = False
    """Whether it is worth the help of other threads."""
    layers: Sequence[str] = ()
    overwrites: tuple[Buffer, Buffer] | None = None
    """An input and the output that could be one buffer."""

    def __str__(self) -> str:
        tiles = f"{self.tiles} {'shared ' * self.shared}tile(s)"
        return f"{self.kernel.name} in {tiles}, with {self.scratch} bytes of scratch\n  {self.arguments}"

    @cached_property
    def flattened(self) -> tuple[list[Word], Hashable]:
        """The arguments' words, and their structure."""
        words: list[Word] = []
        return words, flatten(self.arguments, words)


class Configuration(NamedTuple):
    calls: list[Call[Any]]
    outputs: list[TensorInfo]

    def __str__(self) -> str:
        return "\n".join(map(str, self.calls))
