"""The steps between the kernels, which define symbols and choose what runs next. The binder carries them out.

Loops and branches are jumps, which hand values to their label as in a compiler's SSA form:

        jump top(0)
    top(turn):
        jump end(turn) unless turn < steps
        ...kernels...
        jump top(turn + 1)
    end(turns):
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from armjit.backends.cpu_acc.ir.buffers import Address
from armjit.backends.cpu_acc.ir.views import View
from armjit.extents import Extent
from armjit.extents.scope import Scope
from armjit.tensors import TensorInfo


@dataclass(eq=False)
class Label:
    """Where a jump lands. The first of `symbols` get the jump's values; the others only mark the place."""

    name: str
    symbols: tuple[Extent, ...]

    def __str__(self) -> str:
        return f"{self.name}{list(self.symbols)}:"


@dataclass(eq=False)
class Jump:
    label: Label
    values: tuple[int, ...] = ()
    unless: int = 0
    """A condition. It is taken if this is 0."""
    counted: str = ""
    """For the end of a loop that may never end: its layer. The first value is then the turns so far."""

    symbols = ()

    def __str__(self) -> str:
        return f"jump {self.label.name}{list(self.values)}" + f" unless {self.unless}" * bool(self.unless)


@dataclass(eq=False)
class Read:
    """Gives each of `symbols` one element of a dense view."""

    symbols: tuple[Extent, ...]
    source: View

    def __str__(self) -> str:
        return f"{list(self.symbols)} = {self.source}"


@dataclass(eq=False)
class Reserve:
    """Makes the memory of a tensor that grows in a loop, or differs between branches, at least so large.

    The memory may move then, with its contents, so its address is a new symbol.
    """

    name: str
    tensor: object
    """What tells that tensor from others."""
    size: int
    base: Extent

    @property
    def symbols(self) -> tuple[Extent, ...]:
        return (self.base,)

    def __str__(self) -> str:
        return f"reserve {self.size} bytes for {self.name}"


Control: TypeAlias = Label | Jump | Read | Reserve


def loops_of(steps: Sequence[object]) -> Iterator[tuple[int, int]]:
    """Where each loop starts and ends, inner ones first."""
    starts: dict[Label, int] = {}
    for number, step in enumerate(steps):
        if isinstance(step, Label):
            starts[step] = number
        elif isinstance(step, Jump) and step.label in starts:
            yield starts[step.label], number


class Result(NamedTuple):
    info: TensorInfo
    address: Address | None
    """Where it lies if its shape comes from the data, so that the caller could not give an array for it."""
    replaces: int | None = None
    """The number of the input whose array it takes, if that has its shape: a cache that grows in place."""


class Interface(NamedTuple):
    """What a subgraph takes and gives, and the scope of the symbols in that."""

    inputs: list[TensorInfo]
    outputs: list[Result]
    scope: Scope
