"""Makes a kernel of a plain Numba function, for work that is too irregular to gain from staging.

The function takes C-contiguous arrays and numbers, and writes its results into some of the arrays. It may
call other plain functions. It allocates nothing and raises nothing: working arrays are parameters too, and a
bad index goes to `report_bad_index`. The functions themselves are in the package `loops`.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from armjit.backends.cpu_acc.kernels.arguments import (
    UNUSED,
    Arguments,
    Field,
    Integer,
    Integers,
    Number,
    Pointer,
)
from armjit.backends.cpu_acc.staging import Code, ElementType, Value
from armjit.backends.cpu_acc.staging.code import ArrayValue


class Parameter(Arguments):
    """An array's address and shape, or a number."""

    address: Pointer = UNUSED
    shape: Integers = UNUSED
    number: Number = UNUSED


class PlainArguments(Arguments):
    parameters: Field[Sequence[Parameter], Sequence[Parameter]]
    block_rows: Integer


@dataclass(frozen=True, repr=False)
class Plain:
    """A tile is a block along the first axis of the first `divided` arrays. With none, there is one tile."""

    function: Callable[..., None]
    types: tuple[str | ElementType, ...]
    """For each parameter: an array's dtype, or the type of a number."""
    divided: int

    def __repr__(self) -> str:
        return f"Plain({self.function.__module__}.{self.name}, {self.types}, {self.divided})"

    @property
    def name(self) -> str:
        return self.function.__name__

    def emit(self, code: Code, arguments: PlainArguments, first: Value, last: Value, scratch: Value) -> None:
        operands: list[ArrayValue | Value] = []
        for i, (kind, given) in enumerate(zip(self.types, arguments.parameters, strict=True)):
            if isinstance(kind, ElementType):
                operands.append(given.number.load(kind))
                continue
            address, shape, dtype = given.address, list(given.shape), np.dtype(kind)
            if i < self.divided:
                start, stop = first * arguments.block_rows, (last * arguments.block_rows).min(shape[0])
                address, shape[0] = address + math.prod(shape[1:], start=start * dtype.itemsize), stop - start
            operands.append(ArrayValue(address, dtype, shape))
        code.call_plain(self.function, operands)
