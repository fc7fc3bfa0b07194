"""A program as plain data, which can be cached and needs none of the code that made it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from armjit._locks import uninterrupted
from armjit.backends.cpu_acc.host import select
from armjit.backends.cpu_acc.native import loader
from armjit.tensors import Array, Dims


class Block(NamedTuple):
    """A part of the arena, in use from step `first` to step `last`."""

    name: str
    offset: int
    size: int
    first: int
    last: int


class KernelRecord(NamedTuple):
    """One step of a program."""

    name: str
    layers: list[str]
    macs: int
    """The multiply-adds of the direct method."""
    bytes: int
    """What it reads and writes, each byte counted once."""
    symbol: str
    instruction_set: str
    entries: int

    @property
    def integer(self) -> bool:
        """Whether it multiplies on the integer units."""
        return "_i8_" in self.name or "_i16_" in self.name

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


class Image(NamedTuple):
    words: Array
    """The walker's arguments, each step's, the patches and the entries."""
    relocations: Array
    """Pairs of a word and the region whose address it lacks."""
    constants: Sequence[Array]
    kernels: Sequence[KernelRecord]
    blocks: Sequence[Block]
    calls: Sequence[int]
    """The entries at which native calls begin, and the end."""
    outputs: Sequence[tuple[Dims, str]]
    threads: int

    def save(self) -> tuple[Any, list[Array]]:
        return list(self[3:]), [self.words, self.relocations, *self.constants]

    @staticmethod
    def restore(record: Any, arrays: Sequence[Array]) -> "Image":
        kernels, blocks, calls, outputs, threads = record
        rest = [KernelRecord(*k) for k in kernels], [Block(*b) for b in blocks], calls
        return Image(arrays[0], arrays[1], arrays[2:], *rest, [(tuple(s), t) for s, t in outputs], threads)
