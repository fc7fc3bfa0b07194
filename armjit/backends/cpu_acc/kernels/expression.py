"""Elementwise expressions over strided tensors: the epilogue that every kernel ends in, and what some read.

An expression is a term without its addresses, strides and numbers. Those are arguments, so that the same code
serves every layer that computes the same way.

A kernel sees each tensor as some outer axes and one vector axis. It moves a `Cursor` along the outer axes,
then evaluates the expression for a run of lanes on the vector axis.
"""

import operator
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeAlias

from armjit.backends.cpu_acc.kernels.arguments import (
    UNUSED,
    Arguments,
    Field,
    Integer,
    Integers,
    Number,
    Pointer,
)
from armjit.backends.cpu_acc.rounding import ceil_div, round_up
from armjit.backends.cpu_acc.staging import F32, I32, Code, ElementType, Int, Value, functions, vectors
from armjit.backends.cpu_acc.staging.values import joined


class Access(NamedTuple):
    """How a tensor lies along the vector axis, and whether the outer axes move it at all."""

    element: ElementType
    pattern: str
    """contiguous, broadcast or strided."""
    moves: bool = True


class Node(NamedTuple):
    """`anchor`, `load`, `number`, `table`, `store` or one of `OPERATIONS`, on the nodes at these indices."""

    operation: str
    operands: tuple[int, ...]
    detail: Hashable


class Operand(Arguments):
    """The arguments of one node: a tensor's address and strides, a table's address, or a number."""

    address: Pointer = UNUSED
    strides: Integers = UNUSED
    """Of the outer axes, if they move it."""
    lane_stride: Integer = UNUSED
    number: Number = UNUSED


Operands: TypeAlias = Field[Sequence[Operand | None], Sequence[Operand]]
"""One for each node of an expression. Nodes that only compute have none."""


maximum, minimum = partial(vectors.extreme, "maximum"), partial(vectors.extreme, "minimum")


def _divide(a: Value, b: Value) -> Value:
    if a.element.is_float:
        return a / b
    traps = b.equals(0) | b.equals(-1)
    return traps.where(a * b, a / traps.where(1, b))


def _remainder(a: Value, b: Value) -> Value:
    return b.equals(0).where(0, a - _divide(a, b) * b)


def _overshoots(a: Value, b: Value) -> Value:
    """Whether dividing towards zero ends above the floor."""
    return _remainder(a, b).differs(0) & ((a ^ b) < 0)


def _truncate(x: Value, element: ElementType) -> Value:
    name = f"llvm.fptosi.sat.{element.suffix(x.lanes)}.{x.element.suffix(x.lanes)}"
    return x.code.call(name, element, x.lanes, x)


def _libm(*operands: Any) -> Value:
    """A function of the C library, whose name comes last, on one lane at a time."""
    *vectors, name = operands
    result: Value = vectors[0]
    for lane in range(result.lanes):
        result = result.with_lane(lane, result.code.call(name, F32, 0, *(x.lane(lane) for x in vectors)))
    return result


def _llvm(name: str) -> Callable[..., Value]:
    return lambda x, *others: x.intrinsic(name, *others)


OPERATIONS: dict[str, Callable[..., Value]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": _divide,
    "remainder": _remainder,
    "floor_divide": lambda a, b: _divide(a, b) - _overshoots(a, b).to(a.element),
    "floor_remainder": lambda a, b: _remainder(a, b) + _overshoots(a, b).where(b, 0),
    "negate": operator.neg,
    "maximum": maximum,
    "minimum": minimum,
    "max": partial(maximum, may_be_nan=False),
    "min": partial(minimum, may_be_nan=False),
    "saturate": vectors.saturated,
    "less": operator.lt,
    "less_equal": operator.le,
    "equal": Value.equals,
    "not_equal": Value.differs,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "not": operator.invert,
    "where": Value.where,
    "convert": Value.to,
    "truncate": _truncate,
    "narrow": vectors.narrowed,
    "round": vectors.rounded,
    "round_to_integer": vectors.nearest_integer,
    "look_up": lambda table, index: vectors.look_up(table, F32, index.to(I32)),
    "look_up_byte": vectors.look_up_byte,
    "exp": functions.exp,
    "expm1_of_negative": functions.expm1_of_negative,
    "log": functions.log,
    "sigmoid": functions.sigmoid,
    "tanh": functions.tanh,
    "erf": functions.erf,
    "gelu": functions.gelu,
    "gelu_tanh": functions.gelu_tanh,
    "softplus": functions.softplus,
    "sin": functions.sin,
    "cos": functions.cos,
    "libm": _libm,
    # The last is a call into libm, one lane at a time.
    **{name: _llvm(name) for name in ("fabs", "sqrt", "floor", "ceil", "rint", "copysign", "pow")},
}

_CYCLES: dict[str, float] = {
    "divide": 4,
    "sqrt": 5,
    **dict.fromkeys(("look_up", "look_up_byte"), 10),
    **dict.fromkeys(("exp", "log", "sigmoid", "tanh", "expm1_of_negative"), 10),
    **dict.fromkeys(("erf", "gelu", "gelu_tanh", "softplus", "sin", "cos"), 16),
    **dict.fromkeys(("pow", "libm", "floor_divide", "floor_remainder", "remainder"), 100),
}


@dataclass(frozen=True)
class Expression:
    """Nodes in order. The last is the result, or stores it."""

    nodes: tuple[Node, ...]

    @cached_property
    def cycles(self) -> float:
        """Roughly, for one vector."""
        return 1 + sum(_CYCLES.get(node.operation, 0.4) for node in self.nodes if node.operands)

    @property
    def is_long(self) -> bool:
        """Whether its chain of instructions needs several vectors in flight to keep the core busy."""
        return self.cycles > 8

    def places_at_once(self, code: Code, count: int, available: int) -> int:
        """At how many of the available places to `evaluate` together, in equal rounds."""
        registers = 4 if self.is_long else 1
        most = max(registers * code.isa.lanes // lanes_for(code, count), 1)
        return ceil_div(available, ceil_div(available, most))

    def cursor(self, code: Code, operands: Sequence[Operand], indices: Sequence[Int] = ()) -> "Cursor":
        """A cursor at these indices of the first outer axes."""
        tensors = (i for i, node in enumerate(self.nodes) if isinstance(node.detail, Access))
        cursor = Cursor(self, code, operands, {i: operands[i].address for i in tensors}, {})
        for axis, index in enumerate(indices):
            cursor = cursor.moved(axis, index)
        return cursor.reloaded()


@dataclass(frozen=True)
class Cursor:
    """An expression at one index of its outer axes: each tensor's address there."""

    expression: Expression
    code: Code
    operands: Sequence[Operand]
    addresses: dict[int, Value]
    numbers: dict[int, Value]

    def reloaded(self) -> "Cursor":
        """With its numbers read here, so that they hold no registers during the code before."""
        nodes, lanes = enumerate(self.expression.nodes), self.code.isa.lanes
        elements = {i: node.detail for i, node in nodes if isinstance(node.detail, ElementType)}
        numbers = {i: self.operands[i].number.load(element).splat(lanes) for i, element in elements.items()}
        return replace(self, numbers=numbers)

    def _access(self, node: int) -> Access:
        access = self.expression.nodes[node].detail
        assert isinstance(access, Access)
        return access

    def moved(self, axis: int, steps: Int) -> "Cursor":
        if isinstance(steps, int) and steps == 0:
            return self
        addresses = {
            i: address + self.operands[i].strides[axis] * steps if self._access(i).moves else address
            for i, address in self.addresses.items()
        }
        return replace(self, addresses=addresses)

    def shifted(self, offset: int) -> "Cursor":
        """With the result so many bytes further on."""
        return self.storing_at(self.target + offset)

    def storing_at(self, target: Value) -> "Cursor":
        return replace(self, addresses=self.addresses | {len(self.expression.nodes) - 1: target})

    def read(self, index: Value, count: int, anchor: Value | None = None) -> Value:
        """The result for `count` elements from `index` on, in a vector of at least that many lanes."""
        return evaluate([self], index, count, [] if anchor is None else [anchor])[0]

    def load(self, node: int, index: Value, count: int, lanes: int) -> Value:
        (element, pattern, _), address = self._access(node), self.addresses[node]
        if pattern == "broadcast":
            return address.load(element).splat(lanes)
        if pattern == "contiguous":
            return vectors.load_first(address + index * element.size, element, count, lanes)
        stride = self.operands[node].lane_stride
        return vectors.load_strided(address + index * stride, element, stride, count, lanes)

    @property
    def target(self) -> Value:
        """Where element 0 of the result goes."""
        return self.addresses[len(self.expression.nodes) - 1]

    def address_of(self, index: Value) -> Value:
        """Where this element of a strided result goes."""
        return self.target + index * self.operands[-1].lane_stride

    def write(self, index: Value, count: int, anchor: Value | None = None) -> None:
        self.store(index, count, self.read(index, count, anchor))

    def store(self, index: Value, count: int, value: Value) -> None:
        node = len(self.expression.nodes) - 1
        if self._access(node).pattern == "contiguous":
            vectors.store_first(self.target + index * value.element.size, value, count)
        else:
            stride = self.operands[node].lane_stride
            vectors.store_strided(self.target + index * stride, value, stride, count)


def lanes_for(code: Code, count: int) -> int:
    """Whole registers, or a power of two within one."""
    register = code.isa.lanes
    return round_up(count, register) if count > register else 1 << (count - 1).bit_length()


def evaluate(cursors: Sequence[Cursor], index: Value, count: int, anchors: Sequence[Value]) -> list[Value]:
    """`read` at several places of one expression, as one wide vector.

    That fills the lanes where `count` is small, and overlaps the long chains of a function such as exp.
    """
    first, values = cursors[0], list[Value]()
    lanes = lanes_for(first.code, count)
    total = lanes * len(cursors)
    for i, (operation, operands, detail) in enumerate(first.expression.nodes):
        if operation == "anchor":
            values.append(joined([anchor.splat(lanes).resized(lanes) for anchor in anchors]))
        elif operation == "load":
            values.append(joined([cursor.load(i, index, count, lanes) for cursor in cursors]))
        elif operation == "number":
            number = first.numbers[i]  # one register serves every part of a wide vector
            values.append(
                number
                if total == number.lanes
                else number.shuffle([lane % number.lanes for lane in range(total)])
            )
        elif operation == "table":
            values.append(first.operands[i].address)
        elif operation != "store":
            settings: Any = detail or ()
            values.append(OPERATIONS[operation](*[values[k] for k in operands], *settings))
    if len(cursors) == 1:
        return values[-1:]
    return [values[-1].shuffle(range(start, start + lanes)) for start in range(0, total, lanes)]


def store_each(cursors: Sequence[Cursor], index: Value, count: int, values: Sequence[Value]) -> None:
    """From the last to the first.

    So where a ragged end repeats a place, the value that is meant for it stays.
    """
    for cursor, value in reversed(list(zip(cursors, values, strict=True))):
        cursor.store(index, count, value)
