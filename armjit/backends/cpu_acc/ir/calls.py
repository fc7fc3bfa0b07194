"""What the configure stage gives: each dispatch as one call of a kernel."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, NamedTuple

from armjit.backends.cpu_acc.ir.buffers import Buffer
from armjit.backends.cpu_acc.ir.control import Control, Interface
from armjit.backends.cpu_acc.kernels.arguments import A, Word, flatten
from armjit.backends.cpu_acc.kernels.kernel import Kernel


@dataclass(eq=False)
class Call(Generic[A]):
    kernel: Kernel[A]
    arguments: A
    tiles: int
    """The pieces into which threads can divide it."""
    cycles: int
    """A rough estimate of its time on one core."""
    traffic: int
    """The bytes that it reads and writes, each counted once."""
    macs: int = 0
    integer: bool = False
    """Whether those multiply-adds run on the integer units."""
    scratch: int = 0
    """The bytes that each thread needs for itself."""

    # The stage fills in the rest.
    shared: int = 0
    """1 if it is worth the help of other threads."""
    culprit: str = ""
    """The layer to blame for a bad index."""
    layers: Sequence[str] = ()
    overwrites: tuple[Buffer, Buffer] | None = None
    """An input and the output that could be one buffer."""

    def __str__(self) -> str:
        tiles = f"{self.tiles} {'shared ' * bool(self.shared)}tile(s)"
        return f"{self.kernel.name} in {tiles}, with {self.scratch} bytes of scratch\n  {self.arguments}"

    @cached_property
    def flattened(self) -> tuple[list[Word], Hashable]:
        """The arguments' words, and their structure."""
        words: list[Word] = []
        return words, flatten(self.arguments, words)


class Configuration(NamedTuple):
    steps: list[Call[Any] | Control]
    interface: Interface

    def __str__(self) -> str:
        return "\n".join(map(str, self.steps))

    @property
    def calls(self) -> list[Call[Any]]:
        return [step for step in self.steps if isinstance(step, Call)]
