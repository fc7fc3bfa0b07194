"""Operations whose best form depends on the instruction set. With `dot`, all that knows one."""

from collections.abc import Callable

from armjit.backends.cpu_acc.instruction_sets import InstructionSet
from armjit.backends.cpu_acc.rounding import ceil_div, round_up
from armjit.backends.cpu_acc.staging.code import Code
from armjit.backends.cpu_acc.staging.values import BOOL, I8, I32, I64, ElementType, Value, joined

_ROUNDER = 1.5 * 2**23
"""Adding this to a float32 below 2**22 pushes its fraction out, with ties to even."""


def really_has(isa: InstructionSet, feature: str) -> bool:
    return isa.has(feature) and not isa.emulator


def converts_halves(isa: InstructionSet) -> bool:
    """Without an instruction, LLVM would call a compiler library that may not be loaded."""
    return isa.has("f16c") or isa.has("neon") or isa.platform.is_arm


def by_register(value: Value, apply: Callable[[Value], Value]) -> Value:
    """`apply` to each register's worth of 32-bit lanes."""
    lanes = value.code.isa.lanes
    if value.lanes <= lanes:
        return apply(value.resized(lanes)).resized(value.lanes)
    whole = value.resized(ceil_div(value.lanes, lanes) * lanes)
    parts = [apply(whole.shuffle(range(i, i + lanes))) for i in range(0, whole.lanes, lanes)]
    return joined(parts).resized(value.lanes)


def rounded(value: Value) -> Value:
    """The nearest whole float32, with ties to even, for magnitudes below 2**22."""
    isa = value.code.isa
    if really_has(isa, "avx2") or really_has(isa, "neon"):
        return value.intrinsic("roundeven")
    return value + _ROUNDER - _ROUNDER


def nearest_integer(value: Value) -> Value:
    """`rounded`, as int32."""
    code, isa = value.code, value.code.isa
    if really_has(isa, "avx512f"):
        every_lane, current_mode = code.constant(-1, ElementType("i16", 2)), code.constant(4, I32)
        rest = code.constant(0, I32, 16), every_lane, current_mode
        return by_register(value, lambda x: code.call("llvm.x86.avx512.mask.cvtps2dq.512", I32, 16, x, *rest))
    if really_has(isa, "avx2"):
        return by_register(value, lambda x: code.call("llvm.x86.avx.cvt.ps2dq.256", I32, 8, x))
    if really_has(isa, "neon"):
        return by_register(value, lambda x: code.call("llvm.aarch64.neon.fcvtns.v4i32.v4f32", I32, 4, x))
    return (value + _ROUNDER).bits_as(I32) - 0x4B400000


def saturated(value: Value, low: Value, high: Value) -> Value:
    """NaN becomes `low`, as in the reference."""
    if really_has(value.code.isa, "neon") and value.element.is_float:
        return value.intrinsic("maxnum", low).intrinsic("minnum", high)
    value = (value > low).where(value, low)
    return (value < high).where(value, high)


def extreme(name: str, a: Value, b: Value, may_be_nan: bool = True) -> Value:
    """NumPy's maximum or minimum: NaN on either side wins. It is quicker if `b` may not be one."""
    if really_has(a.code.isa, "neon") and a.element.is_float:
        a, b = a.paired(b)
        return a.intrinsic(name, b)
    chosen = a.max(b) if name == "maximum" else a.min(b)
    return b.differs(b).where(b, chosen) if may_be_nan and a.element.is_float else chosen


def narrowed(value: Value, element: ElementType, signed: bool) -> Value:
    """int32 values that fit `element`, in it."""
    isa, bits = value.code.isa, 8 * element.size
    if really_has(isa, "avx2") and not isa.has("avx512f") and element.size < 4:
        # AVX2 can only narrow with saturation, so saying that it may saturate makes the code shorter.
        low, high = (-(1 << bits - 1), (1 << bits - 1) - 1) if signed else (0, (1 << bits) - 1)
        value = value.intrinsic("smax", low).intrinsic("smin", high)
    return value.to(element)


def pinned(value: Value) -> Value:
    """`value`, in a register here and now. LLVM would otherwise reorder a tile's sums, and spill."""
    isa = value.code.isa
    if not (really_has(isa, "avx2") or really_has(isa, "neon")):
        return value
    register = "w" if isa.has("neon") else "v" if isa.has("avx512f") else "x"
    return value.code.emit(
        f'call {value.type} asm sideeffect "", "={register},0"({value})', value.element, value.lanes
    )


def lane_numbers(code: Code, lanes: int, step: int = 1) -> Value:
    return Value(code, f"<{', '.join(f'i32 {i * step}' for i in range(lanes))}>", I32, lanes)


def any_lane(flags: Value) -> Value:
    return flags.code.call(f"llvm.vector.reduce.or.{BOOL.suffix(flags.lanes)}", BOOL, 0, flags)


def _mask(code: Code, count: int, lanes: int) -> Value:
    flags = ", ".join("i1 true" if i < count else "i1 false" for i in range(lanes))
    return Value(code, f"<{flags}>", BOOL, lanes)


def _masks(code: Code, count: int) -> bool:
    """Whether an access of `count` lanes is better masked than pieced together."""
    return really_has(code.isa, "avx512f") and count.bit_count() > 1 and count % code.isa.lanes > 0


def load_first(address: Value, element: ElementType, count: int, lanes: int) -> Value:
    """A vector of `lanes` whose first `count` come from memory. Nothing beyond those is read."""
    code = address.code
    if count == lanes or not _masks(code, count):
        return address.load(element, count).resized(lanes)
    zeros = Value(code, "zeroinitializer", element, lanes)
    name = f"llvm.masked.load.{element.suffix(lanes)}.p0"
    return code.call(name, element, lanes, address, code.constant(1, I32), _mask(code, count, lanes), zeros)


def load_some(address: Value, element: ElementType, count: Value, lanes: int) -> Value:
    """`load_first`, for a count that only the arguments tell. The other lanes are zeros."""
    code = address.code
    mask, zeros = lane_numbers(code, lanes) < count.to(I32), Value(code, "zeroinitializer", element, lanes)
    name = f"llvm.masked.load.{element.suffix(lanes)}.p0"
    return code.call(name, element, lanes, address, code.constant(1, I32), mask, zeros)


def store_first(address: Value, value: Value, count: int) -> None:
    code = address.code
    if count == value.lanes or not _masks(code, count):
        address.store(value.resized(count))
        return
    name = f"llvm.masked.store.{value.element.suffix(value.lanes)}.p0"
    code.call_for_effect(name, value, address, code.constant(1, I32), _mask(code, count, value.lanes))


def load_strided(address: Value, element: ElementType, stride: Value, count: int, lanes: int) -> Value:
    value = Value(address.code, "zeroinitializer", element, lanes)
    for lane in range(count):
        value = value.with_lane(lane, (address + stride * lane).load(element))
    return value


def store_strided(address: Value, value: Value, stride: Value, count: int) -> None:
    for lane in range(count):
        (address + stride * lane).store(value.lane(lane))


def look_up(table: Value, element: ElementType, indices: Value) -> Value:
    """table[index] for each lane."""
    return _gather(table, element, element, indices)


def _gather(table: Value, unit: ElementType, element: ElementType, indices: Value) -> Value:
    code, lanes = table.code, indices.lanes
    places = code.emit(f"getelementptr {unit.name}, {table}, {indices}", table.element, lanes)
    rest = code.constant(unit.size, I32), _mask(code, lanes, lanes), Value(code, "poison", element, lanes)
    return code.call(f"llvm.masked.gather.{element.suffix(lanes)}.v{lanes}p0", element, lanes, places, *rest)


def look_up_byte(table: Value, indices: Value) -> Value:
    """The unsigned byte table[index] for each lane of int32, out of 256. The table has three more bytes.

    Where the whole table fits four registers, or sixteen on Arm, shuffles are quicker than loads.
    """
    code, isa = table.code, table.code.isa
    if really_has(isa, "avx512f"):
        parts = [(table + 64 * i).load(I32, 16) for i in range(4)]

        def pick(index: Value) -> Value:
            name, word = "llvm.x86.avx512.vpermi2var.d.512", index >> 2
            low, high = (code.call(name, I32, 16, a, word, b) for a, b in (parts[:2], parts[2:]))
            words = (index > 127).where(high, low)
            return words.intrinsic("fshr", words, index << 3) & 255

        return by_register(indices, pick)
    if really_has(isa, "neon"):
        narrow, results = indices.to(I8).resized(round_up(indices.lanes, 16)), []
        for start in range(0, narrow.lanes, 16):
            index, found = narrow.shuffle(range(start, start + 16)), code.constant(0, I8, 16)
            for quarter in range(0, 256, 64):  # an index beyond a quarter leaves its lane as it is
                parts = [(table + quarter + 16 * i).load(I8, 16) for i in range(4)]
                found = code.call(
                    "llvm.aarch64.neon.tbx4.v16i8",
                    I8,
                    16,
                    found,
                    *parts,
                    index - (quarter - 256 * (quarter > 127)),
                )
            results.append(found)
        return joined(results).resized(indices.lanes).to(I32, signed=False)
    return _gather(table, I8, I32, indices) & 255


def prefetch(address: Value, nearest: bool = False) -> None:
    """Into the second-level cache, or the `nearest`. Any address will do: a prefetch never faults."""
    code = address.code
    read, level, data = (code.constant(n, I32) for n in (0, 3 if nearest else 2, 1))
    code.call_for_effect("llvm.prefetch.p0", address, read, level, data)


def pause(code: Code) -> None:
    """Tell the core that this loop only waits."""
    if code.isa.platform.is_arm:
        code.call_for_effect("llvm.aarch64.hint", code.constant(1, I32))
    else:
        code.call_for_effect("llvm.x86.sse2.pause")


def flush_denormals(code: Code) -> Callable[[], None]:
    """Treat denormals as zero in this thread: they can be a hundred times slower. Returns the undoing."""
    if code.isa.platform.is_arm:
        before = code.call("llvm.aarch64.get.fpcr", I64, 0)
        code.call_for_effect("llvm.aarch64.set.fpcr", before | 1 << 24)
        return lambda: code.call_for_effect("llvm.aarch64.set.fpcr", before)
    saved, changed = code.stack(4), code.stack(4)
    code.call_for_effect("llvm.x86.sse.stmxcsr", saved)
    changed.store(saved.load(I32) | 0x8040)
    code.call_for_effect("llvm.x86.sse.ldmxcsr", changed)
    return lambda: code.call_for_effect("llvm.x86.sse.ldmxcsr", saved)
