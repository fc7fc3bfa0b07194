"""Makes a kernel of a plain Numba function, for work that is too irregular to gain from staging.

The function takes C-contiguous arrays and numbers, and writes its results into some of the arrays. It may
call other plain functions. It allocates nothing and raises nothing: working arrays are parameters too, and a
bad index goes to `report_bad_index`. The functions themselves are in the package `loops`.

A user's function is called in the same way, but may do all of that.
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
from armjit.backends.cpu_acc.native import abi
from armjit.backends.cpu_acc.staging import Code, ElementType, Value
from armjit.backends.cpu_acc.staging.code import ArrayValue
from armjit.backends.cpu_acc.users.function import UserFunction


class Parameter(Arguments):
    """An array's address and shape, or a number."""

    address: Pointer = UNUSED
    shape: Integers = UNUSED
    number: Number = UNUSED


class PlainArguments(Arguments):
    parameters: Field[Sequence[Parameter], Sequence[Parameter]]
    block_rows: Integer
    span: Field[int | None, Value]
    fault: Pointer


@dataclass(frozen=True, repr=False)
class Plain:
    """A tile is a block along the first axis of the first `divided` arrays. With none, there is one tile."""

    function: Callable[..., None] | UserFunction
    types: tuple[str | ElementType, ...]
    """For each parameter: an array's dtype, or the type of a number."""
    divided: int
    takes_span: bool = False
    """Whether a tile is a range instead, whose ends the function gets after its arrays."""

    def __repr__(self) -> str:
        own = self.function if isinstance(self.function, UserFunction) else self.function.__module__
        return f"Plain({own}.{self.name}, {self.types}, {self.divided}, {self.takes_span})"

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
        if self.takes_span:
            arrays = sum(isinstance(operand, ArrayValue) for operand in operands)
            operands[arrays:arrays] = (
                first * arguments.block_rows,
                (last * arguments.block_rows).min(arguments.span),
            )
        has_raised, exception = code.call_plain(self.function, operands)
        if isinstance(self.function, UserFunction):
            with code.when(has_raised):
                (arguments.fault + 8).store(exception)
                arguments.fault.store(code.constant(abi.RAISED))
