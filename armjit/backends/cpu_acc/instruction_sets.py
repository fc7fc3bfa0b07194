"""The instruction sets that CpuAcc generates code for. `host` says which of them this CPU runs."""

from typing import NamedTuple

from armjit.system.platform import Platform

_AVX2 = ("avx2", "fma", "f16c", "bmi2")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512dq", "avx512vl")

# Each set's float32 lanes in a vector, its vector registers and its features. The best comes first.
_SETS: dict[str, tuple[int, int, tuple[str, ...]]] = {
    "avx512-amx": (16, 32, (*_AVX512, "avx512vnni", "avx512bf16", "amx-tile", "amx-int8", "amx-bf16")),
    "avx512-bf16": (16, 32, (*_AVX512, "avx512vnni", "avx512bf16")),
    "avx512-vnni": (16, 32, (*_AVX512, "avx512vnni")),
    "avx512": (16, 32, _AVX512),
    "avx2-vnni": (8, 16, (*_AVX2, "avxvnni")),
    "avx2": (8, 16, _AVX2),
    "neon-bf16": (4, 32, ("neon", "dotprod", "i8mm", "bf16")),
    "neon-i8mm": (4, 32, ("neon", "dotprod", "i8mm")),
    "neon-dot": (4, 32, ("neon", "dotprod")),
    "neon": (4, 32, ("neon",)),
    "portable": (4, 16, ()),
}
NAMES = tuple(_SETS)
FEATURES = tuple({feature: None for _, _, features in _SETS.values() for feature in features})


class InstructionSet(NamedTuple):
    """All that code generation knows of a machine. Only `staging` chooses instructions by the features."""

    name: str
    lanes: int
    """float32 values in a vector register."""
    registers: int
    features: tuple[str, ...]
    """As LLVM names them."""
    platform: Platform
    emulator: "InstructionSet | None" = None
    """For tests: the set whose instructions stand in for these, with the same tiles, layouts and results."""

    @staticmethod
    def named(name: str, platform: Platform) -> "InstructionSet":
        return InstructionSet(name, *_SETS[name], platform)

    def has(self, feature: str) -> bool:
        return feature in self.features
