"""A table of 64-bit words, and the ways in which each word gets its value.

- A number is there from the start.
- An address that is the same in every call is relocated once, when a caller gets a copy of the table.
- An address in one of the caller's arrays is a patch, which the executor fills in at each run.
- An extent, or an address that depends on one, is written by the binder.
"""

from collections.abc import Sequence

from armjit.backends.cpu_acc.ir.buffers import HEADER, Address, Buffer
from armjit.backends.cpu_acc.kernels.arguments import Word
from armjit.backends.cpu_acc.native import abi
from armjit.backends.cpu_acc.native.binder import COPY
from armjit.extents import Extent
from armjit.extents.assembler import Assembler
from armjit.extents.operations import ADD
from armjit.tensors import Array

WITH_SHAPES, WITH_ARRAYS = 0, 1
"""The binder's first two segments: one for new shapes, and one for each call once its outputs are there."""

TABLE = 0
"""What relocations count from is numbered: the table, each call's function, the regions, the constants."""


class Table(Assembler):
    def __init__(self, calls: int, regions: int) -> None:
        super().__init__([0] * abi.HEADER_WORDS)
        self.first_region, self._first_constant = 1 + calls, 1 + calls + regions
        self.relocations: list[tuple[int, int]] = []
        self.constants: dict[int, tuple[int, Array]] = {}
        """Each array by its identity, with its number."""
        self.fixed_places: dict[Buffer, tuple[int, int]] = {HEADER: (TABLE, 0)}
        """For a buffer that is relocated: what it counts from, and its offset."""
        self.bases: dict[Buffer, int] = {}
        """The register with a buffer's address."""
        self._patches: list[tuple[int, int, int]] = []

    def room(self, count: int) -> int:
        """Where so many new words start."""
        self.words += [0] * count
        return len(self.words) - count

    def add(self, values: Sequence[Word]) -> int:
        start = self.room(len(values))
        for index, value in enumerate(values, start):
            self.set(index, value)
        return start

    def relocate(self, index: int, origin: int, offset: int = 0) -> None:
        self.words[index] = offset
        self.relocations.append((index, origin))

    def copy(self, index: int, register: int) -> None:
        self.emit(self.level_of(register), COPY, index, register)

    def set(self, index: int, value: Word) -> None:
        if isinstance(value, Extent):
            self.copy(index, self.register(value))
        elif not isinstance(value, Address):
            self.words[index] = value
        elif isinstance(value.offset, Extent) or not self._point(index, *value):
            self.copy(index, self.address_register(value))

    def _point(self, index: int, buffer: Buffer, offset: int) -> bool:
        """By a relocation or a patch, if one of those will do."""
        if buffer not in self.fixed_places and buffer.words is not None:
            self.fixed_places[buffer] = TABLE, 8 * self.add(buffer.words)
        elif buffer not in self.fixed_places and buffer.array is not None:
            number, _ = self.constants.setdefault(id(buffer.array), (len(self.constants), buffer.array))
            self.fixed_places[buffer] = self._first_constant + number, 0
        if place := self.fixed_places.get(buffer):
            self.relocate(index, place[0], place[1] + offset)
        elif buffer.position is not None:
            self._patches.append((index, buffer.position, offset))
            self.levels[index] = WITH_ARRAYS
        return place is not None or buffer.position is not None

    def address_register(self, address: Address) -> int:
        buffer, offset = address
        if buffer not in self.bases and buffer.base is not None:
            self.bases[buffer] = self.register(buffer.base)
        elif buffer not in self.bases:
            self.bases[buffer] = self.new_register()
            self._point(self.bases[buffer], buffer, 0)
        return self.result(ADD, self.bases[buffer], self.register(offset)) if offset else self.bases[buffer]

    def add_patches(self) -> None:
        """Last, when all are known."""
        self.relocate(abi.PATCHES, TABLE, 8 * len(self.words))
        self.words[abi.PATCH_COUNT] = len(self._patches)
        for index, position, offset in self._patches:
            self.relocate(self.add([0, position, offset]), TABLE, 8 * index)
