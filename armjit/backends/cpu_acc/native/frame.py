"""One caller's copy of an executable's table, whose addresses point into that caller's arena."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from armjit.backends.cpu_acc.native import abi
from armjit.backends.cpu_acc.native.arena import Arena, check_arena
from armjit.backends.cpu_acc.native.executable import Executable
from armjit.backends.cpu_acc.native.memory import address_of
from armjit.tensors import Array, DataType, Dims


class Frame:
    __slots__ = ("arena", "executable", "outputs", "table", "version", "words")

    def __init__(self, executable: Executable, arena: Arena, functions: Sequence[int]) -> None:
        self.executable, self.arena, self.table = executable, arena, executable.words.copy()
        self.words: Any = self.table.data
        """The table again. A memoryview gives single words far sooner than NumPy does."""
        regions = [self.reserve(number) for number in range(len(executable.regions))]
        origins = np.array(
            [address_of(self.table), *functions, *regions, *map(address_of, executable.constants)]
        )
        places, numbers = executable.relocations.T
        self.table[places] += origins[numbers]
        self.version = arena.version
        self.outputs: list[tuple[Dims, np.dtype[Any]]] = []
        """Of the arrays that a run writes into, for the shapes that are bound."""
        if not executable.has_program:
            self.describe_outputs()

    @property
    def need(self) -> int:
        """The bytes of the arena that the last run used."""
        return sum([self.words[region.words + abi.REGION_NEED] for region in self.executable.regions])

    def reserve(self, number: int) -> int:
        """Give a region what it needs, and return its address."""
        start, keeps_contents, *_ = self.executable.regions[number]
        memory = self.arena.reserve(number, self.words[start + abi.REGION_NEED], keeps_contents)
        address = self.words[start + abi.REGION_ADDRESS] = address_of(memory)
        self.words[start + abi.REGION_CAPACITY], self.version = len(memory), self.arena.version
        return address

    def grow(self) -> None:
        """As the binder has asked."""
        check_arena(self.need)
        self.reserve(self.words[abi.STATUS + 1])

    def shape(self, registers: Sequence[int]) -> Dims:
        words = self.words
        return tuple([words[register] for register in registers])

    def describe_outputs(self) -> None:
        self.outputs = [
            (self.shape(extents), DataType[name].dtype)
            for extents, name, address, _ in self.executable.outputs
            if address is None
        ]

    def with_late_outputs(self, written: Sequence[Array]) -> list[Array]:
        """All results: those in the caller's arrays, and copies of those in the arena."""
        results, early = [], iter(written)
        for extents, name, address, _ in self.executable.outputs:
            results.append(
                next(early) if address is None else np.empty(self.shape(extents), DataType[name].dtype)
            )
            if address is not None and math.prod(results[-1].shape):
                ctypes.memmove(address_of(results[-1]), self.words[address], results[-1].nbytes)
        return results
