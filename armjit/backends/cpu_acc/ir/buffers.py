"""Memory, before anybody knows where it will lie."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from armjit.tensors import Array


@dataclass(eq=False, slots=True)
class Buffer:
    """A constant if it has an array, an array of the caller's if it has a position, else in the arena."""

    name: str
    size: int
    array: Array | None = None
    position: int | None = None

    @property
    def in_arena(self) -> bool:
        return self.array is None and self.position is None


class Address(NamedTuple):
    buffer: Buffer
    offset: int = 0

    def __str__(self) -> str:
        return (self.buffer.name or "_") + (f"{self.offset:+}" if self.offset else "")

    def plus(self, offset: int) -> "Address":
        return Address(self.buffer, self.offset + offset)


FAULT = Address(Buffer("fault", 24, position=-1))
"""The three words in which a kernel reports a bad index: its call's number, the index and the extent."""


def constant(array: Array) -> Address:
    return Address(Buffer("constant", array.nbytes, np.require(array, requirements=["C", "A"])))
