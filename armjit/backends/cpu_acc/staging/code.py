"""The body of one generated function, as lines of LLVM's assembly language.

Text is about ten times quicker to produce than llvmlite's objects, and a cold start consists of little else.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from armjit.backends.cpu_acc.instruction_sets import InstructionSet
from armjit.backends.cpu_acc.staging.values import I32, I64, POINTER, ElementType, Int, Value, joined, literal


class ArrayValue(NamedTuple):
    """A C-contiguous array, to be handed to a plain Numba function."""

    address: Value
    dtype: np.dtype[Any]
    shape: Sequence[Value]


class PlainCall(NamedTuple):
    symbol: str
    function: Callable[..., None]
    operands: Sequence[ArrayValue | Value]


class Code:
    """Collects instructions, and offers the control flow that stays in the generated code."""

    def __init__(self, isa: InstructionSet) -> None:
        self.isa = isa
        self.prologue: list[str] = []
        self.lines: list[str] = []
        self.declarations: dict[str, str] = {}
        self.plain_calls: list[PlainCall] = []
        """The compiler links these functions in."""
        self._count = 0

    def _fresh(self, stem: str) -> str:
        self._count += 1
        return f"{stem}{self._count}"

    def do(self, instruction: str) -> None:
        self.lines.append(instruction)

    def emit(self, instruction: str, element: ElementType, lanes: int = 0) -> Value:
        name = self._fresh("%v")
        self.lines.append(f"{name} = {instruction}")
        return Value(self, name, element, lanes)

    def constant(self, number: float, element: ElementType = I64, lanes: int = 0) -> Value:
        return Value(self, literal(number, element, lanes), element, lanes)

    def integer(self, number: Int) -> Value:
        return number if isinstance(number, Value) else self.constant(number)

    def call(self, function: str, element: ElementType, lanes: int, *operands: Value) -> Value:
        return self.emit(self._declared(function, element.of(lanes), operands), element, lanes)

    def call_for_effect(self, function: str, *operands: Value) -> None:
        self.do(self._declared(function, "void", operands))

    def call_plain(self, function: Callable[..., None], operands: Sequence[ArrayValue | Value]) -> None:
        """In Numba's convention: room for a result and an exception, then each array field by field."""
        unused, null = self.stack(8), Value(self, "null", POINTER)
        fields = [unused, unused]
        for operand in operands:
            if isinstance(operand, Value):
                fields.append(operand)
                continue
            address, dtype, shape = operand
            counts = list(accumulate(reversed(shape), Value.__mul__, initial=self.constant(1)))
            strides = [count * dtype.itemsize for count in reversed(counts[:-1])]
            fields += [null, null, counts[-1], self.constant(dtype.itemsize), address, *shape, *strides]
        self.plain_calls.append(PlainCall(self._fresh("plain"), function, operands))
        self.call(self.plain_calls[-1].symbol, I32, 0, *fields)

    def _declared(self, function: str, result: str, operands: Sequence[Value]) -> str:
        self.declarations[function] = f"declare {result} @{function}({', '.join(v.type for v in operands)})"
        return f"call {result} @{function}({', '.join(map(str, operands))})"

    @contextmanager
    def at_entry(self) -> Iterator[None]:
        """What is emitted here runs once, before everything else."""
        lines, self.lines = self.lines, self.prologue
        yield
        self.lines = lines

    def stack(self, size: int) -> Value:
        """The address of so many bytes of the function's own."""
        with self.at_entry():
            return self.emit(f"alloca [{size} x i8], align 64", POINTER)

    def variable(self, start: Int) -> "Variable":
        return Variable(self.integer(start))

    @contextmanager
    def when(self, condition: Value | bool) -> Iterator[None]:
        if condition is True:
            yield
            return
        then, after = self._fresh("then"), self._fresh("after")
        test = condition if isinstance(condition, Value) else "i1 false"
        self.do(f"br {test}, label %{then}, label %{after}\n{then}:")
        yield
        self.do(f"br label %{after}\n{after}:")

    def either(self, condition: Value, yes: Callable[[], None], no: Callable[[], None]) -> None:
        labels = self._fresh("then"), self._fresh("else")
        after = self._fresh("after")
        self.do(f"br {condition}, label %{labels[0]}, label %{labels[1]}")
        for label, branch in zip(labels, (yes, no), strict=True):
            self.do(f"{label}:")
            branch()
            self.do(f"br label %{after}")
        self.do(f"{after}:")

    @contextmanager
    def repeat(self) -> Iterator[Callable[[Value], None]]:
        """An endless loop. It gives a function that leaves the loop if its argument holds."""
        top, after = self._fresh("loop"), self._fresh("after")

        def leave_if(condition: Value) -> None:
            rest = self._fresh("rest")
            self.do(f"br {condition}, label %{after}, label %{rest}\n{rest}:")

        self.do(f"br label %{top}\n{top}:")
        yield leave_if
        self.do(f"br label %{top}\n{after}:")

    @contextmanager
    def loop(self, start: Int, stop: Int, step: Int = 1, never_empty: bool = False) -> Iterator[Value]:
        """Like Python's range, with a positive step."""
        if isinstance(start, int) and isinstance(stop, int):
            never_empty = start < stop
            if isinstance(step, int) and 0 < stop - start <= step:
                yield self.constant(start)
                return
        counter = self.variable(start)
        with self.when(never_empty or counter.value < stop), self.repeat() as leave_if:
            index = counter.value
            yield index
            counter.value = following = self.emit(f"add nsw {index}, {self.integer(step).name}", I64)
            leave_if(following >= stop)


class Variable:
    """A value that changes inside loops and branches. It ends up in registers.

    LLVM takes a vector apart lane by lane where it enters a block, unless its length is a power of two. So a
    vector of three or five registers is kept as that many.
    """

    def __init__(self, start: Value) -> None:
        code, lanes = start.code, start.code.isa.lanes
        in_parts = start.lanes.bit_count() > 1 and start.lanes % lanes == 0
        self._element, self._lanes = start.element, lanes if in_parts else start.lanes
        with code.at_entry():
            count = start.lanes // lanes if in_parts else 1
            self._places = [
                code.emit(f"alloca {start.element.of(self._lanes)}", POINTER) for _ in range(count)
            ]
        self.value = start

    @property
    def value(self) -> Value:
        element, lanes = self._element, self._lanes
        return joined([x.code.emit(f"load {element.of(lanes)}, {x}", element, lanes) for x in self._places])

    @value.setter
    def value(self, value: Value) -> None:
        for i, place in enumerate(self._places):
            lanes = range(i * self._lanes, (i + 1) * self._lanes)
            value.code.do(f"store {value.shuffle(lanes) if len(self._places) > 1 else value}, {place}")
