"""Which instruction sets this CPU runs."""

import ctypes
from functools import cache

from armjit.backends.cpu_acc.instruction_sets import FEATURES, NAMES, InstructionSet
from armjit.backends.cpu_acc.native import loader
from armjit.errors import InvalidArgumentError
from armjit.system import platform as system
from armjit.system.locks import uninterrupted

_EMULATED = "emulated-"


def platform() -> system.Platform:
    found = system.host_platform()
    assert found, "CpuAcc is not available here"
    return found


@cache
def features() -> frozenset[str]:
    """LLVM could tell too, but a warm start would then have to load it.

    It also errs on a Mac and under qemu.
    """
    isa = InstructionSet.named("portable", platform())
    symbol = loader.symbol_of("features", isa)
    if (function := loader.find(symbol)) is None:
        with uninterrupted():
            from armjit.backends.cpu_acc.native.features import feature_test

        function = loader.build_module(symbol, loader.Lowered(feature_test(symbol, isa)), isa)
    found = ctypes.CFUNCTYPE(ctypes.c_uint32)(function.address)()
    return frozenset(name for i, name in enumerate(FEATURES) if found >> i & 1)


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
