"""Elementwise expressions while they are being put together: trees whose leaves are views and numbers.

A float tensor's term is float32, and so is a quantized one's, which counts steps from the zero point.
Plain integers are int32, or int64 if they need it.
"""

from collections.abc import Callable, Hashable
from typing import Any, TypeAlias

import numpy as np

from armjit.backends.cpu_acc.ir.buffers import aligned_copy, constant
from armjit.backends.cpu_acc.ir.views import Encoding, View
from armjit.backends.cpu_acc.staging.values import (
    BF16,
    BOOL,
    F16,
    F32,
    F64,
    I8,
    I16,
    I32,
    I64,
    POINTER,
    ElementType,
)
from armjit.extents.real import Real
from armjit.tensors import Array, DataType, TensorInfo

Operand: TypeAlias = "Term | float | np.floating[Any] | Real"

_INTEGERS = {1: I8, 2: I16, 4: I32, 8: I64}
_FLOATS = {2: F16, 4: F32, 8: F64}
_TESTS = ("less", "less_equal", "equal", "not_equal")


class Term:
    """`operation` is a key of `kernels.expression.OPERATIONS`, or a leaf: the view or number `payload`."""

    __slots__ = ("detail", "element", "operands", "operation", "payload")

    def __init__(
        self,
        operation: str,
        element: ElementType,
        operands: tuple["Term", ...] = (),
        detail: Hashable = None,
        payload: Any = None,
    ) -> None:
        self.operation, self.element, self.operands = operation, element, operands
        self.detail, self.payload = detail, payload

    def __str__(self) -> str:
        """As assignments, since one term may be the operand of several."""
        names, lines = dict[Term, str](), list[str]()
        for term in self.walk():
            operands = ", ".join(names[operand] for operand in term.operands)
            if term.operation == "store":
                lines.append(f"{term.payload} = {operands}")
            elif operands:
                names[term] = f"t{len(lines)}"
                lines.append(f"{names[term]} = {term.operation}({operands})")
            else:
                names[term] = str(term.operation if term.payload is None else term.payload)
        return "\n    ".join(lines) or names[self]

    def like(self, other: Operand) -> "Term":
        return other if isinstance(other, Term) else number(other, self.element)

    def apply(self, operation: str, *others: Operand) -> "Term":
        return Term(operation, BOOL if operation in _TESTS else self.element, (self, *map(self.like, others)))

    def __add__(self, other: Operand) -> "Term":
        return self if not isinstance(other, Term) and other == 0 else self.apply("add", other)

    def __sub__(self, other: Operand) -> "Term":
        return self if not isinstance(other, Term) and other == 0 else self.apply("subtract", other)

    def __mul__(self, other: Operand) -> "Term":
        return self if not isinstance(other, Term) and other == 1 else self.apply("multiply", other)

    def __truediv__(self, other: Operand) -> "Term":
        return self.apply("divide", other)

    def __lt__(self, other: Operand) -> "Term":
        return self.apply("less", other)

    def where(self, yes: "Term", no: Operand) -> "Term":
        return Term("where", yes.element, (self, yes, yes.like(no)))

    def to(self, element: ElementType, signed: bool = True) -> "Term":
        return self if element is self.element else Term("convert", element, (self,), (element, signed))

    def clipped(self, low: float, high: float) -> "Term":
        """NaN passes through."""
        bounded = self.apply("max", low) if low > -np.inf else self
        return bounded.apply("min", high) if high < np.inf else bounded

    def walk(self) -> list["Term"]:
        """Every term in this one, once, each after its operands."""
        found: dict[Term, None] = {}
        stack = [self]
        while stack:
            waiting = [operand for operand in stack[-1].operands if operand not in found]
            if waiting:
                stack += reversed(waiting)
            else:
                found[stack.pop()] = None
        return list(found)

    def views(self) -> list[View]:
        """What it loads."""
        return [term.payload for term in self.walk() if term.operation == "load"]

    def with_views(self, change: Callable[[View], View]) -> "Term":
        """The same computation, with each view that it loads or stores changed."""
        twins: dict[Term, Term] = {}
        for term in self.walk():
            payload = change(term.payload) if term.operation in ("load", "store") else term.payload
            operands = tuple([twins[operand] for operand in term.operands])
            twins[term] = Term(term.operation, term.element, operands, term.detail, payload)
        return twins[self]


def number(value: Any, element: ElementType) -> Term:
    return Term("number", element, detail=element, payload=value)


def anchor(element: ElementType) -> Term:
    """What a kernel computes before its epilogue, such as a convolution's sums."""
    return Term("anchor", element)


def _holds_bytes(table: Array, least: int) -> bool:
    """Whether each entry is `least` and an unsigned byte, to the bit."""
    return (
        table.tobytes()
        == ((table - least).clip(0, 255).astype(np.int32) + least).astype(np.float32).tobytes()
    )


def look_up(table: Array, steps: Term, first: int) -> Term:
    """`table` has the float32 result for each of the whole `steps`, from `first` on."""
    if table.size == 256 and abs(least := float(table.min())) < 256 and _holds_bytes(table, int(least)):
        address = constant(aligned_copy(np.pad(table - least, (0, 3)), np.uint8))
        found = Term("look_up_byte", I32, (Term("table", POINTER, payload=address), whole(steps) - first))
        return (found + int(least)).to(F32)
    return Term(
        "look_up", F32, (Term("table", POINTER, payload=constant(table).plus(-4 * first)), whole(steps))
    )


def dtype_of(element: ElementType) -> np.dtype[Any]:
    if element is BF16:
        return DataType.BFloat16.dtype
    return np.dtype(f"{'f' if element.is_float else 'i'}{element.size}")


def storage_type(dtype: np.dtype[Any]) -> ElementType:
    if dtype.type.__name__ == "bfloat16":  # NumPy does not count it among its floats
        return BF16
    return (_FLOATS if dtype.kind == "f" else _INTEGERS)[dtype.itemsize]


def working_type(info: TensorInfo) -> ElementType:
    if info.quantization or info.data_type.is_float:
        return F32
    if info.dtype.kind == "b":
        return BOOL
    return I64 if info.dtype.itemsize == 8 or info.dtype == np.uint32 else I32


def natural_encoding(info: TensorInfo) -> Encoding:
    """As in the caller's arrays."""
    return Encoding(info.dtype, info.quantization.zero_points[0] if info.quantization else 0)


def stored(view: View) -> Term:
    """The bits as they lie in memory."""
    return Term("load", storage_type(view.encoding.dtype), payload=view)


def store(bits: Term, target: View) -> Term:
    """The root of an epilogue. It writes values that have the target's encoding already."""
    return Term("store", storage_type(target.encoding.dtype), (bits,), payload=target)


def load(view: View, element: ElementType) -> Term:
    """The values that a view holds, less its encoding's zero."""
    dtype, zero = view.encoding
    if storage_type(dtype).is_float:
        return stored(view).to(element)
    if dtype.kind == "b":
        return stored(view).apply("not_equal", 0)
    return (stored(view).to(I64 if element is I64 else I32, dtype.kind == "i") - zero).to(element)


def encode(term: Term, encoding: Encoding) -> Term:
    """The inverse of `load`."""
    dtype, zero = encoding
    element = storage_type(dtype)
    if term.operation == "convert" and term.operands[0].element is element and element.is_float:
        return term.operands[0]
    if element.is_float or dtype.kind == "b":
        return term.to(element)
    value = whole(term) + zero
    return (
        Term("narrow", element, (value,), (element, dtype.kind == "i"))
        if element.size < 4
        else value.to(element)
    )


def whole(term: Term) -> Term:
    """A term with whole values, as an integer."""
    if not term.element.is_float:
        return term
    if term.operation == "convert" and term.operands[0].element is I32:
        return term.operands[0]
    return Term("round_to_integer", I32, term.operands if term.operation == "round" else (term.to(F32),))


def step_range(info: TensorInfo) -> tuple[int, int]:
    """The least and the greatest value of a quantized or integer tensor's term."""
    bounds, zero = np.iinfo(info.dtype), natural_encoding(info).zero
    return bounds.min - zero, bounds.max - zero


def round_steps(steps: Term, low: float, high: float) -> Term:
    """Round half to even and saturate. A clamp that follows a rounding merges with it."""
    if steps.operation == "round":
        steps, *bounds = steps.operands[0].operands
        low, high = (min(max(bound.payload, low), high) for bound in bounds)
    return steps.apply("saturate", low, high).apply("round")


def scale_of(info: TensorInfo) -> np.float32:
    assert info.quantization is not None
    return np.float32(info.quantization.scale)


def to_real(term: Term, info: TensorInfo) -> Term:
    if not info.quantization:
        return term
    # Rounding can leave -0.0, which no stored value stands for, and a division would tell the difference.
    return (term.apply("add", 0) if term.operation == "round" else term) * scale_of(info)


def from_real(term: Term, info: TensorInfo) -> Term:
    """A result, rounded or wrapped to what a tensor of this type can hold."""
    if info.quantization:
        return round_steps(term.to(F32) / scale_of(info), *step_range(info))
    element = working_type(info)
    return (
        term.to(element)
        if element is BOOL
        else term.to(storage_type(info.dtype)).to(element, info.dtype.kind != "u")
    )


def requantize(term: Term, source: TensorInfo, target: TensorInfo) -> Term:
    if not source.quantization or not target.quantization:
        return term
    ratio = scale_of(source) / scale_of(target)
    (low, high), (least, most) = step_range(target), step_range(source)
    return term if ratio == 1 and low <= least and most <= high else round_steps(term * ratio, low, high)
