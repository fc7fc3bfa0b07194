"""Memory, before anybody knows where it will lie."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from armjit.backends.cpu_acc.native import abi
from armjit.backends.cpu_acc.native.memory import aligned
from armjit.extents import Extent, is_symbolic
from armjit.tensors import Array


@dataclass(eq=False, slots=True)
class Buffer:
    """It lies in the arena, unless one of the optional fields says where else."""

    name: str
    size: int
    array: Array | None = None
    """A constant's values."""
    position: int | None = None
    """The number of one of the caller's arrays."""
    words: Sequence[int] | None = None
    """64-bit numbers, of which some are extents. Binding writes them into the caller's table."""
    base: Extent | None = None
    """The symbol for its address, which a `Reserve` step defines."""

    @property
    def in_arena(self) -> bool:
        return self.array is None and self.position is None and self.words is None and self.base is None


class Address(NamedTuple):
    buffer: Buffer
    offset: int = 0

    def __str__(self) -> str:
        sign = "" if str(self.offset).startswith("-") else "+"
        return (self.buffer.name or "_") + (f"{sign}{self.offset}" if self.offset else "")

    def plus(self, offset: int) -> "Address":
        return Address(self.buffer, self.offset + offset)


HEADER = Buffer("header", 8 * abi.HEADER_WORDS, position=-1)
"""The start of the caller's table."""
SEED = Address(HEADER, 8 * abi.SEED)
FAULT = Address(HEADER, 8 * abi.STATUS)
"""The three words in which a kernel reports a bad index: the run's status, the index and the extent."""


def aligned_copy(array: Array, dtype: Any) -> Array:
    """A copy that starts on a cache line."""
    copy: Array = aligned(array.size * np.dtype(dtype).itemsize).view(dtype).reshape(array.shape)
    np.copyto(copy, array, casting="unsafe")
    return copy


def constant(array: Array) -> Address:
    return Address(Buffer("constant", array.nbytes, np.require(array, requirements=["C", "A"])))


def words_of(values: Sequence[int]) -> Address:
    """The address of these numbers or extents, as int64."""
    if not is_symbolic(tuple(values)):
        return constant(np.array(values, np.int64))
    return Address(Buffer("extents", 8 * len(values), words=values))
