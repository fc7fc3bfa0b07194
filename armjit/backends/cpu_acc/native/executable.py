"""What the last stage gives: plain data, which can be cached and needs none of the code that made it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from armjit.backends.cpu_acc.host import select
from armjit.backends.cpu_acc.native import loader
from armjit.backends.interface import Block
from armjit.system.locks import uninterrupted
from armjit.tensors import Array, Dims


class KernelRecord(NamedTuple):
    """One call of a kernel. Its first five fields are those of the backend interface's `KernelInfo`."""

    name: str
    layers: Sequence[str]
    macs: int
    bytes: int
    integer: bool
    symbol: str
    instruction_set: str
    entries: int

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


class Executable(NamedTuple):
    words: Array
    """The executor's arguments, each call's, the patches and the entries."""
    relocations: Array
    """Pairs of a word and the region whose address it lacks."""
    constants: Sequence[Array]
    kernels: Sequence[KernelRecord]
    blocks: Sequence[Block]
    pauses: Sequence[int]
    """The entries at which the executor starts or goes on after a return to Python, and the end."""
    outputs: Sequence[tuple[Dims, str]]
    threads: int
    may_fault: bool
    """Whether a kernel can meet a bad index."""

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
        kernels, blocks, pauses, outputs, *flags = record
        rest = [KernelRecord(*k) for k in kernels], [Block(*b) for b in blocks], pauses
        return Executable(
            arrays[0], arrays[1], arrays[2:], *rest, [(tuple(s), t) for s, t in outputs], *flags
        )
