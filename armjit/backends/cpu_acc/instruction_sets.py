"""The instruction sets that CpuAcc generates code for, and which of them this CPU runs."""

import os
import sys
from functools import cache
from typing import NamedTuple

from armjit.errors import InvalidArgumentError


class InstructionSet(NamedTuple):
    """All that code generation knows of a CPU. Only `staging` chooses instructions by the features."""

    name: str
    lanes: int
    """float32 values in a vector register."""
    registers: int
    features: tuple[str, ...]
    """As LLVM names them."""
    emulated: bool = False
    """For tests: the same tiles, layouts and arithmetic, from instructions that this CPU has."""

    def has(self, feature: str) -> bool:
        return feature in self.features


_AVX2 = ("avx2", "fma", "f16c", "bmi2")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512dq", "avx512vl")

# The best comes first.
ALL = {
    isa.name: isa
    for isa in (
        InstructionSet("avx512-vnni", 16, 32, (*_AVX512, "avx512vnni")),
        InstructionSet("avx512", 16, 32, _AVX512),
        InstructionSet("avx2-vnni", 8, 16, (*_AVX2, "avxvnni")),
        InstructionSet("avx2", 8, 16, _AVX2),
        InstructionSet("neon-i8mm", 4, 32, ("neon", "dotprod", "i8mm")),
        InstructionSet("neon-dot", 4, 32, ("neon", "dotprod")),
        InstructionSet("neon", 4, 32, ("neon",)),
        InstructionSet("portable", 4, 16, ()),
    )
}
_EMULATED = "emulated-"


def on_arm() -> bool:
    return os.uname().machine in ("aarch64", "arm64")


def _arm_features() -> set[str]:
    """From the system, since LLVM reports none on Apple's machines and the host's under qemu."""
    import ctypes

    libc = ctypes.CDLL(None)
    if sys.platform == "darwin":

        def flag(name: str) -> bool:
            value, size = ctypes.c_int(0), ctypes.c_size_t(4)
            key = f"hw.optional.arm.FEAT_{name}".encode()
            libc.sysctlbyname(key, ctypes.byref(value), ctypes.byref(size), None, ctypes.c_size_t(0))
            return bool(value.value)

        found = {"dotprod": flag("DotProd"), "i8mm": flag("I8MM")}
    else:
        at_hwcap, at_hwcap2 = 16, 26
        found = {"dotprod": libc.getauxval(at_hwcap) >> 20 & 1, "i8mm": libc.getauxval(at_hwcap2) >> 13 & 1}
    return {"neon", *(name for name, present in found.items() if present)}


@cache
def host_features() -> frozenset[str]:
    if on_arm():
        return frozenset(_arm_features())
    import llvmlite.binding as llvm

    return frozenset(name for name, present in llvm.get_host_cpu_features().items() if present)


def available() -> list[str]:
    """The names of the instruction sets that this CPU runs, the best first."""
    return [name for name, isa in ALL.items() if host_features().issuperset(isa.features)]


def select(name: str | None) -> InstructionSet:
    """The instruction set of this name, or the best for None. "emulated-NAME" runs anywhere, slowly."""
    if name is None:
        return ALL[available()[0]]
    if name.startswith(_EMULATED) and (isa := ALL.get(name.removeprefix(_EMULATED))):
        return isa._replace(name=name, emulated=True)
    if name not in available():
        raise InvalidArgumentError(f"this CPU cannot run {name!r}; choose from {', '.join(available())}")
    return ALL[name]
