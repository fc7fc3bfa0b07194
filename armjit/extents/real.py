"""Float32 numbers that are computed from extents, such as the divisor of a mean or the scale of a resize."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from armjit.extents import operations
from armjit.extents.extent import Extent, Symbolic
from armjit.extents.scope import applied


@dataclass(frozen=True)
class Real(Symbolic):
    """It rounds as NumPy's float32 does, which stands in its place wherever the value is known."""

    bits: Extent

    def __add__(self, other: Any) -> Any:
        return real_result(operations.REAL_ADD, self, other)

    def __mul__(self, other: Any) -> Any:
        return real_result(operations.REAL_MULTIPLY, self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: Any) -> Any:
        return real_result(operations.REAL_SUBTRACT, self, other)

    def __rsub__(self, other: Any) -> Any:
        return real_result(operations.REAL_SUBTRACT, other, self)

    def __truediv__(self, other: Any) -> Any:
        return real_result(operations.REAL_DIVIDE, self, other)

    def __rtruediv__(self, other: Any) -> Any:
        return real_result(operations.REAL_DIVIDE, other, self)


def as_real(value: Any) -> Any:
    """An extent or a number, as a `Real` or a float32."""
    if isinstance(value, Extent):
        return from_bits(applied(operations.TO_REAL, value))
    return value if isinstance(value, Real) else np.float32(value)


def to_bits(value: Any) -> int:
    value = as_real(value)
    return value.bits if isinstance(value, Real) else operations.bits_of(value)


def from_bits(bits: int) -> Any:
    return Real(bits) if isinstance(bits, Extent) else operations.real_of(bits)


def real_result(operation: int, a: Any, b: Any = 0) -> Any:
    return from_bits(applied(operation, to_bits(a), to_bits(b)))


def truncated(value: Any) -> int:
    return applied(operations.TO_INTEGER, to_bits(value))


def pinned(value: Any) -> Any:
    """A symbolic number, or a tuple with some, as this call has it. The plan then serves only that value."""
    if isinstance(value, tuple):
        return tuple(map(pinned, value))
    if isinstance(value, Real):
        return float(operations.real_of(int(value.bits)))
    return int(value) if isinstance(value, Extent) else value
