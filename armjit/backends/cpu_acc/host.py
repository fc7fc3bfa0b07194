"""Which instruction sets this CPU runs."""

import ctypes
from functools import cache

from armjit.backends.cpu_acc.instruction_sets import NAMES, InstructionSet
from armjit.backends.cpu_acc.native import loader
from armjit.errors import InvalidArgumentError
from armjit.system import platform as system

_EMULATED = "emulated-"

_EAX, _EBX, _ECX, _XCR0 = range(4)
# Where cpuid reports each feature: the leaf, the subleaf, the register and the bit.
_CPUID_BITS = {
    "fma": (1, 0, _ECX, 12),
    "f16c": (1, 0, _ECX, 29),
    "avx2": (7, 0, _EBX, 5),
    "bmi2": (7, 0, _EBX, 8),
    "avx512f": (7, 0, _EBX, 16),
    "avx512dq": (7, 0, _EBX, 17),
    "avx512bw": (7, 0, _EBX, 30),
    "avx512vl": (7, 0, _EBX, 31),
    "avx512vnni": (7, 0, _ECX, 11),
    "avxvnni": (7, 1, _EAX, 4),
}
_OSXSAVE_BIT = 27
_AVX_STATE, _AVX512_STATE = 0x06, 0xE6
"""The bits of XCR0 that say that the system saves these registers when it switches threads."""
_CPUID = """
define i32 @SYMBOL(i32 %leaf, i32 %subleaf, i32 %register) nounwind {
    %wants_xcr0 = icmp eq i32 %register, 3
    br i1 %wants_xcr0, label %xgetbv, label %cpuid
xgetbv:
    %xcr0 = call i32 asm sideeffect "xgetbv", "={ax},{cx},~{dx}"(i32 0)
    ret i32 %xcr0
cpuid:
    %results = call {i32, i32, i32} asm "cpuid", "={ax},={bx},={cx},0,2,~{dx}"(i32 %leaf, i32 %subleaf)
    %memory = alloca {i32, i32, i32}
    store {i32, i32, i32} %results, ptr %memory
    %place = getelementptr i32, ptr %memory, i32 %register
    %result = load i32, ptr %place
    ret i32 %result
}"""


def platform() -> system.Platform:
    found = system.host_platform()
    assert found, "CpuAcc is not available here"
    return found


def _x86_features() -> set[str]:
    """LLVM could tell too, but a warm start would then have to load it for this alone."""
    isa = InstructionSet.named("portable", platform())
    symbol = loader.symbol_of("cpuid", isa)
    function = loader.find(symbol) or loader.build_module(
        symbol, lambda: loader.Lowered(_CPUID.replace("SYMBOL", symbol)), isa
    )
    read = ctypes.CFUNCTYPE(*[ctypes.c_uint32] * 4)(function.address)
    if read(0, 0, _EAX) < 7 or not read(1, 0, _ECX) >> _OSXSAVE_BIT & 1:
        return set()
    found, saved = set(), read(0, 0, _XCR0)
    for name, (leaf, subleaf, register, bit) in _CPUID_BITS.items():
        needed = _AVX512_STATE if name.startswith("avx512") else _AVX_STATE
        if saved & needed == needed and read(leaf, subleaf, register) >> bit & 1:
            found.add(name)
    return found


@cache
def features() -> frozenset[str]:
    return frozenset(system.arm_features() if platform().is_arm else _x86_features())


def available() -> list[str]:
    """The names of the instruction sets that this CPU runs, the best first."""
    return [name for name in NAMES if features().issuperset(InstructionSet.named(name, platform()).features)]


def select(name: str | None) -> InstructionSet:
    """The instruction set of this name, or the best for None. "emulated-NAME" runs anywhere, slowly."""
    if name and name.startswith(_EMULATED) and name.removeprefix(_EMULATED) in NAMES:
        isa = InstructionSet.named(name.removeprefix(_EMULATED), platform())
        return isa._replace(name=name, emulator=select(None))
    if name is not None and name not in available():
        raise InvalidArgumentError(f"this CPU cannot run {name!r}; choose from {', '.join(available())}")
    return InstructionSet.named(name or available()[0], platform())
