"""Scalars, vectors and addresses in generated code, with Python's operators."""

import struct
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

if TYPE_CHECKING:
    from armjit.backends.cpu_acc.staging.code import Code


class Kind(NamedTuple):
    """An element type of LLVM's. Integers have no sign: the operators here treat them as signed."""

    name: str
    size: int
    is_float: bool = False

    def __repr__(self) -> str:
        return self.name

    def of(self, lanes: int) -> str:
        """The type of a vector of so many lanes; 0 lanes make a scalar."""
        return f"<{lanes} x {self.name}>" if lanes else self.name

    def suffix(self, lanes: int) -> str:
        """That type, as the name of an intrinsic spells it."""
        element = f"f{8 * self.size}" if self.is_float else self.name
        return f"v{lanes}{element}" if lanes else element


F16, F32, F64 = Kind("half", 2, True), Kind("float", 4, True), Kind("double", 8, True)
BOOL, I8, I16, I32, I64 = Kind("i1", 0), Kind("i8", 1), Kind("i16", 2), Kind("i32", 4), Kind("i64", 8)
POINTER = Kind("ptr", 8)

Operand: TypeAlias = "Value | float"
Int: TypeAlias = "Value | int"


def literal(number: float, kind: Kind, lanes: int) -> str:
    if kind.is_float:
        exact = struct.unpack("f", struct.pack("f", number))[0] if kind is F32 else number
        text = "0x" + struct.pack(">d", exact).hex()
    else:
        text = str(int(number))
    return f"splat ({kind.name} {text})" if lanes else text


def _operator(
    on_integers: str, on_floats: str = "", reflected: bool = False
) -> Callable[["Value", Operand], "Value"]:
    def apply(self: "Value", other: Operand) -> "Value":
        a, b = self.paired(other)
        a, b = (b, a) if reflected else (a, b)
        name = on_floats if a.kind.is_float else on_integers
        return a.code.emit(f"{name} {a}, {b.name}", BOOL if "cmp" in name else a.kind, a.lanes)

    return apply


class Value:
    """The result of an instruction. A Python number or a scalar beside a vector is spread over its lanes.

    No operation is ever contracted or reordered: `plus_product` is the only way to a fused multiply-add.
    """

    __slots__ = ("code", "kind", "lanes", "name")

    def __init__(self, code: "Code", name: str, kind: Kind, lanes: int = 0) -> None:
        self.code, self.name, self.kind, self.lanes = code, name, kind, lanes

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __bool__(self) -> bool:
        raise TypeError("a staged value is not known at compile time; use code.when or where")

    @property
    def type(self) -> str:
        return self.kind.of(self.lanes)

    def like(self, other: Operand) -> "Value":
        """`other` with this value's lanes and, if it is a number, its kind."""
        if isinstance(other, Value):
            return other.splat(self.lanes)
        return self.code.constant(other, self.kind, self.lanes)

    def paired(self, other: Operand) -> tuple["Value", "Value"]:
        if isinstance(other, Value) and other.lanes:
            return self.splat(other.lanes), other
        return self, self.like(other)

    _add = _operator("add", "fadd")
    _multiply = _operator("mul", "fmul")

    def __add__(self, other: Operand) -> "Value":
        if isinstance(other, int) and other == 0 and not self.kind.is_float:
            return self
        if self.kind is POINTER:  # addresses move by bytes
            offset = other if isinstance(other, Value) else self.code.constant(other)
            return self.code.emit(f"getelementptr i8, {self}, {offset}", POINTER, offset.lanes)
        return self._add(other)

    def __mul__(self, other: Operand) -> "Value":
        return self if isinstance(other, int) and other == 1 else self._multiply(other)

    def __neg__(self) -> "Value":
        return self.code.emit(f"fneg {self}", self.kind, self.lanes) if self.kind.is_float else 0 - self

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
        return self.code.emit(f"select {self}, {a}, {b}", a.kind, a.lanes)

    def at_least(self, bound: Operand) -> "Value":
        """One instruction on any CPU. NaN in this value passes through; NaN in `bound` is ignored."""
        return (self < bound).where(bound, self)

    def at_most(self, bound: Operand) -> "Value":
        return (self > bound).where(bound, self)

    def intrinsic(self, name: str, *others: Operand) -> "Value":
        """One of LLVM's functions whose operands and result all have one type."""
        full_name = f"llvm.{name}.{self.kind.suffix(self.lanes)}"
        return self.code.call(full_name, self.kind, self.lanes, self, *map(self.like, others))

    def plus_product(self, a: "Value", b: Operand) -> "Value":
        """self + a * b, fused where the CPU can."""
        return self.like(a).intrinsic("fmuladd", b, self) if self.kind.is_float else self + a * b

    def to(self, kind: Kind, signed: bool = True) -> "Value":
        """The same number in another kind. Floats are cut towards zero, and must fit."""
        if kind is self.kind:
            return self
        wider, signed = kind.size > self.kind.size, signed and self.kind is not BOOL
        if self.kind.is_float:
            name = ("fpext" if wider else "fptrunc") if kind.is_float else "fptosi"
        elif kind.is_float:
            name = "sitofp" if signed else "uitofp"
        else:
            name = ("sext" if signed else "zext") if wider else "trunc"
        return self.code.emit(f"{name} {self} to {kind.of(self.lanes)}", kind, self.lanes)

    def bits_as(self, kind: Kind) -> "Value":
        lanes = self.lanes * self.kind.size // kind.size
        return self.code.emit(f"bitcast {self} to {kind.of(lanes)}", kind, lanes)

    def splat(self, lanes: int) -> "Value":
        """A scalar in every lane. A vector stays as it is."""
        if self.lanes or not lanes:
            return self
        single = self.code.emit(f"insertelement {self.kind.of(1)} poison, {self}, i32 0", self.kind, 1)
        return single.shuffle([0] * lanes)

    def shuffle(self, picks: Sequence[int], second: "Value | None" = None) -> "Value":
        """The picked lanes of this vector followed by `second`, which defaults to zeros."""
        mask = ", ".join(f"i32 {pick}" for pick in picks)
        other = f"{self.type} zeroinitializer" if second is None else second
        return self.code.emit(
            f"shufflevector {self}, {other}, {I32.of(len(picks))} <{mask}>", self.kind, len(picks)
        )

    def resized(self, lanes: int) -> "Value":
        """The first lanes, or all of them and then zeros."""
        return self if lanes == self.lanes else self.shuffle([min(i, self.lanes) for i in range(lanes)])

    def lane(self, index: int) -> "Value":
        return self.code.emit(f"extractelement {self}, i32 {index}", self.kind)

    def with_lane(self, index: int, scalar: "Value") -> "Value":
        return self.code.emit(f"insertelement {self}, {scalar}, i32 {index}", self.kind, self.lanes)

    def load(self, kind: Kind, lanes: int = 0) -> "Value":
        """What lies at this address, however it is aligned."""
        return self.code.emit(f"load {kind.of(lanes)}, {self}, align 1", kind, lanes)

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
