"""Scalars, vectors and addresses in generated code, with Python's operators."""

import struct
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

if TYPE_CHECKING:
    from armjit.backends.cpu_acc.staging.code import Code


class ElementType(NamedTuple):
    """An element type of LLVM's. Integers have no sign: the operators here treat them as signed."""

    name: str
    size: int
    is_float: bool = False

    def __repr__(self) -> str:
        return "bfloat" if self is BF16 else self.name

    def of(self, lanes: int) -> str:
        """The type of a vector of so many lanes; 0 lanes make a scalar."""
        return f"<{lanes} x {self.name}>" if lanes else self.name

    def suffix(self, lanes: int) -> str:
        """That type, as the name of an intrinsic spells it."""
        element = f"f{8 * self.size}" if self.is_float and self is not BF16 else self.name
        return f"v{lanes}{element}" if lanes else element


F16, F32, F64 = ElementType("half", 2, True), ElementType("float", 4, True), ElementType("double", 8, True)
BOOL, I8, I16, I32, I64 = (
    ElementType("i1", 0),
    ElementType("i8", 1),
    ElementType("i16", 2),
    ElementType("i32", 4),
    ElementType("i64", 8),
)
POINTER = ElementType("ptr", 8)
BF16 = ElementType("i16", 2, True)
"""Only stored and converted. LLVM's own type for it would need a compiler library."""

Operand: TypeAlias = "Value | float"
Int: TypeAlias = "Value | int"


def literal(number: float, element: ElementType, lanes: int) -> str:
    if element.is_float:
        exact = struct.unpack("f", struct.pack("f", number))[0] if element is F32 else number
        text = "0x" + struct.pack(">d", exact).hex()
    else:
        text = str(int(number))
    return f"splat ({element.name} {text})" if lanes else text


def _operator(
    on_integers: str, on_floats: str = "", reflected: bool = False
) -> Callable[["Value", Operand], "Value"]:
    def apply(self: "Value", other: Operand) -> "Value":
        a, b = self.paired(other)
        a, b = (b, a) if reflected else (a, b)
        name = on_floats if a.element.is_float else on_integers
        return a.code.emit(f"{name} {a}, {b.name}", BOOL if "cmp" in name else a.element, a.lanes)

    return apply


class Value:
    """The result of an instruction. A Python number or a scalar beside a vector is spread over its lanes.

    No operation is ever contracted or reordered: `fma` is the only way to a fused multiply-add.
    """

    __slots__ = ("code", "element", "lanes", "name")

    def __init__(self, code: "Code", name: str, element: ElementType, lanes: int = 0) -> None:
        self.code, self.name, self.element, self.lanes = code, name, element, lanes

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __bool__(self) -> bool:
        raise TypeError("a staged value is not known at compile time; use code.when or where")

    @property
    def type(self) -> str:
        return self.element.of(self.lanes)

    def like(self, other: Operand) -> "Value":
        """`other` with this value's lanes and, if it is a number, its type."""
        if isinstance(other, Value):
            return other.splat(self.lanes)
        return self.code.constant(other, self.element, self.lanes)

    def paired(self, other: Operand) -> tuple["Value", "Value"]:
        if isinstance(other, Value) and other.lanes:
            return self.splat(other.lanes), other
        return self, self.like(other)

    _add = _operator("add", "fadd")
    _multiply = _operator("mul", "fmul")

    def __add__(self, other: Operand) -> "Value":
        if isinstance(other, int) and other == 0 and not self.element.is_float:
            return self
        if self.element is POINTER:  # addresses move by bytes
            offset = other if isinstance(other, Value) else self.code.constant(other)
            return self.code.emit(f"getelementptr i8, {self}, {offset}", POINTER, offset.lanes)
        return self._add(other)

    def __mul__(self, other: Operand) -> "Value":
        return self if isinstance(other, int) and other == 1 else self._multiply(other)

    def __neg__(self) -> "Value":
        return self.code.emit(f"fneg {self}", self.element, self.lanes) if self.element.is_float else 0 - self

    def __invert__(self) -> "Value":
        return self ^ -1

    __radd__, __rmul__ = __add__, __mul__
    __sub__, __rsub__ = _operator("sub", "fsub"), _operator("sub", "fsub", reflected=True)
    __truediv__, __rtruediv__ = _operator("sdiv", "fdiv"), _operator("sdiv", "fdiv", reflected=True)
    __floordiv__, __mod__ = _operator("udiv"), _operator("urem")  # for indices, which are never negative
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lshift__, __rshift__ = _operator("shl"), _operator("ashr")
    __lt__, __le__ = _operator("icmp slt", "fcmp olt"), _operator("icmp sle", "fcmp ole")
    __gt__, __ge__ = _operator("icmp sgt", "fcmp ogt"), _operator("icmp sge", "fcmp oge")
    equals, differs = _operator("icmp eq", "fcmp oeq"), _operator("icmp ne", "fcmp une")
    within = _operator("icmp ult")  # 0 <= self < other

    def where(self, yes: Operand, no: Operand) -> "Value":
        """`yes` where this condition holds, else `no`. Two numbers are taken as int64."""
        if isinstance(yes, Value):
            a, b = yes.paired(no)
        else:
            b, a = (no if isinstance(no, Value) else self.code.constant(no)).paired(yes)
        a, b = a.splat(self.lanes), b.splat(self.lanes)
        return self.code.emit(f"select {self}, {a}, {b}", a.element, a.lanes)

    def max(self, bound: Operand) -> "Value":
        """One instruction on x86. NaN in this value passes through; NaN in `bound` is ignored."""
        return (self < bound).where(bound, self)

    def min(self, bound: Operand) -> "Value":
        return (self > bound).where(bound, self)

    def intrinsic(self, name: str, *others: Operand) -> "Value":
        """One of LLVM's functions whose operands and result all have one type."""
        full_name = f"llvm.{name}.{self.element.suffix(self.lanes)}"
        return self.code.call(full_name, self.element, self.lanes, self, *map(self.like, others))

    def fma(self, a: "Value", b: Operand) -> "Value":
        """self + a * b, with this value as the accumulator, fused where the CPU can."""
        return self.like(a).intrinsic("fmuladd", b, self) if self.element.is_float else self + a * b

    def high_product(self, other: "Value") -> "Value":
        """The upper half of the product of two unsigned int64."""
        wide = ElementType("i128", 16)
        return (self.to(wide, signed=False) * other.to(wide, signed=False) >> 64).to(I64)

    def to(self, element: ElementType, signed: bool = True) -> "Value":
        """The same number in another type. Floats are cut towards zero, and must fit."""
        if element is self.element:
            return self
        if self.element is BF16:
            return (self.bits_as(I16).to(I32, signed=False) << 16).bits_as(F32).to(element)
        if element is BF16:
            bits = self.to(F32).bits_as(I32)
            nearest = self.differs(self).where(bits | 1 << 22, bits + 0x7FFF + (bits >> 16 & 1))
            return (nearest >> 16).to(I16).bits_as(BF16)
        wider, signed = element.size > self.element.size, signed and self.element is not BOOL
        if self.element.is_float:
            name = ("fpext" if wider else "fptrunc") if element.is_float else "fptosi"
        elif element.is_float:
            name = "sitofp" if signed else "uitofp"
        else:
            name = ("sext" if signed else "zext") if wider else "trunc"
        return self.code.emit(f"{name} {self} to {element.of(self.lanes)}", element, self.lanes)

    def bits_as(self, element: ElementType) -> "Value":
        lanes = self.lanes * self.element.size // element.size
        return self.code.emit(f"bitcast {self} to {element.of(lanes)}", element, lanes)

    def splat(self, lanes: int) -> "Value":
        """A scalar in every lane. A vector stays as it is."""
        if self.lanes or not lanes:
            return self
        single = self.code.emit(f"insertelement {self.element.of(1)} poison, {self}, i32 0", self.element, 1)
        return single.shuffle([0] * lanes)

    def shuffle(self, picks: Sequence[int], second: "Value | None" = None) -> "Value":
        """The picked lanes of this vector followed by `second`, which defaults to zeros."""
        mask = ", ".join(f"i32 {pick}" for pick in picks)
        other = f"{self.type} zeroinitializer" if second is None else second
        return self.code.emit(
            f"shufflevector {self}, {other}, {I32.of(len(picks))} <{mask}>", self.element, len(picks)
        )

    def resized(self, lanes: int) -> "Value":
        """The first lanes, or all of them and then zeros."""
        return self if lanes == self.lanes else self.shuffle([min(i, self.lanes) for i in range(lanes)])

    def lane(self, index: int) -> "Value":
        return self.code.emit(f"extractelement {self}, i32 {index}", self.element)

    def with_lane(self, index: int, scalar: "Value") -> "Value":
        return self.code.emit(f"insertelement {self}, {scalar}, i32 {index}", self.element, self.lanes)

    def is_set(self) -> "Value":
        """Whether this address is not null."""
        return self.code.emit(f"icmp ne {self}, null", BOOL)

    def load(self, element: ElementType, lanes: int = 0) -> "Value":
        """What lies at this address, however it is aligned."""
        return self.code.emit(f"load {element.of(lanes)}, {self}, align 1", element, lanes)

    def store(self, value: "Value") -> None:
        self.code.do(f"store {value}, {self}, align 1")


def joined(parts: Sequence[Value]) -> Value:
    """The lanes of several vectors in one."""
    if len(parts) == 1:
        return parts[0]
    half = (len(parts) + 1) // 2
    first, second = joined(parts[:half]), joined(parts[half:])
    return first.shuffle(range(first.lanes + second.lanes), second.resized(first.lanes))


def transposed(rows: Sequence[Value]) -> list[Value]:
    """The columns of a square whose side is a power of two: ever smaller corner blocks change places."""
    vectors, side = list(rows), len(rows)
    for size in (side >> n for n in range(1, side.bit_length())):
        upper = [lane + side - size if lane & size else lane for lane in range(side)]
        for i in (i for i in range(side) if not i & size):
            a, b = vectors[i], vectors[i + size]
            vectors[i], vectors[i + size] = a.shuffle(upper, b), a.shuffle([n + size for n in upper], b)
    return vectors


def across_lanes(vector: Value, combine: Callable[[Value, Value], Value]) -> Value:
    """All lanes, a power of two, combined into a scalar."""
    while vector.lanes > 1:
        half = vector.lanes // 2
        vector = combine(vector.resized(half), vector.shuffle(range(half, vector.lanes)))
    return vector.lane(0)


def lane_sums(vectors: Sequence[Value]) -> Value:
    """A lane for each of four vectors, with the sum of its lanes. Only the last steps cross 128 bits."""
    lanes = vectors[0].lanes

    def paired(a: Value, b: Value, picks: Sequence[int], distance: int) -> Value:
        first = [start + pick for start in range(0, lanes, 4) for pick in picks]
        return a.shuffle(first, b) + a.shuffle([i + distance for i in first], b)

    low, high = (paired(a, b, (0, lanes, 1, lanes + 1), 2) for a, b in (vectors[:2], vectors[2:]))
    sums = paired(low, high, (0, 1, lanes, lanes + 1), 2)
    while sums.lanes > 4:
        sums = sums.resized(sums.lanes // 2) + sums.shuffle(range(sums.lanes // 2, sums.lanes))
    return sums
