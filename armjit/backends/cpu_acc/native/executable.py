"""What the last stage gives: plain data, which can be cached and needs none of the code that made it.

Whatever may depend on the shapes is given as a register: a place in the table, whose word has the value.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from armjit.backends.cpu_acc.host import select
from armjit.backends.cpu_acc.native import loader
from armjit.backends.interface import Block
from armjit.system.locks import uninterrupted
from armjit.tensors import Array


class KernelRecord(NamedTuple):
    """One call of a kernel. Its first five fields are those of the backend interface's `KernelInfo`.

    In an executable, `macs` and `bytes` are registers. A workload gives them as numbers.
    """

    name: str
    layers: Sequence[str]
    macs: int
    bytes: int
    integer: bool
    symbol: str
    instruction_set: str
    culprit: str
    """The layer to blame for a bad index."""

    def function(self) -> loader.Function:
        function = loader.find(self.symbol)
        if function is None:
            raise LookupError(f"the code of {self.name} is no longer in the cache")
        return function

    def llvm_ir(self) -> str:
        return self.function().llvm_ir()

    def assembly(self) -> str:
        with uninterrupted():
            from armjit.backends.cpu_acc.native import target

            return target.assembly(self.llvm_ir(), select(self.instruction_set))


class RegionRecord(NamedTuple):
    words: int
    """Where the table has its address, capacity and need."""
    keeps_contents: bool
    """When it grows."""
    top: int
    """The register for the end of its blocks."""
    blocks: Sequence[Block]
    """With registers for the offsets and sizes."""


class OutputRecord(NamedTuple):
    extents: Sequence[int]
    data_type: str
    address: int | None
    """Of a result that lies in the arena, since its shape comes from the data. Others go into new arrays."""
    replaces: int | None
    """The number of an input that takes the result instead, if it has that shape."""


class Executable(NamedTuple):
    words: Array
    relocations: Array
    """Pairs of a word and what it counts from: the table, a call's function, a region or a constant."""
    constants: Sequence[Array]
    kernels: Sequence[KernelRecord]
    regions: Sequence[RegionRecord]
    outputs: Sequence[OutputRecord]
    inputs: Sequence[Sequence[int]]
    """The registers of their extents."""
    figures: Sequence[Sequence[int]]
    """The instructions for the registers that only profiles read."""
    loops: Sequence[str]
    """The layer to blame for each loop that may never end."""
    threads: int
    has_program: bool
    """Whether it needs the binder. Its instructions are one of the constants."""
    is_random: bool

    def __str__(self) -> str:
        counts = len(self.kernels), len({kernel.symbol for kernel in self.kernels}), len(self.words)
        constants = sum(constant.nbytes for constant in self.constants)
        return "{} call(s) of {} function(s), a table of {} words, {:,} bytes of constants".format(
            *counts, constants
        )

    def save(self) -> tuple[Any, list[Array]]:
        return list(self[3:]), [self.words, self.relocations, *self.constants]

    @staticmethod
    def restore(record: Any, arrays: Sequence[Array]) -> "Executable":
        kernels, regions, outputs, *rest = record
        return Executable(
            arrays[0],
            arrays[1],
            arrays[2:],
            [KernelRecord(*fields) for fields in kernels],
            [
                RegionRecord(words, keeps, top, [Block(*b) for b in blocks])
                for words, keeps, top, blocks in regions
            ],
            [OutputRecord(*fields) for fields in outputs],
            *rest,
        )
