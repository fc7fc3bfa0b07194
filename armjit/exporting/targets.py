"""The machines that a model can be exported for."""

from armjit.backends.cpu_acc import host
from armjit.backends.cpu_acc.instruction_sets import NAMES, InstructionSet
from armjit.errors import InvalidArgumentError
from armjit.system.platform import LINUX, MACOS, WINDOWS, Platform

_PLATFORMS = [
    *(Platform(cpu, system) for system in (LINUX, MACOS) for cpu in ("x86_64", "aarch64")),
    Platform("x86_64", WINDOWS),
]


def target_name(platform: Platform) -> str:
    return f"{platform.architecture}-{platform.system.name}"


TARGETS = {target_name(platform): platform for platform in _PLATFORMS}


def choose_instruction_set(target: str | None, name: str | None) -> InstructionSet:
    """Without a name: this CPU's best or, for a target, what nearly all of its CPUs have."""
    key = str(target).lower().replace("x86-64", "x86_64").replace("arm64", "aarch64")
    if target is not None and key not in TARGETS:
        raise InvalidArgumentError(f"there is no target {target!r}; choose from {', '.join(TARGETS)}")
    platform = host.platform() if target is None else TARGETS[key]
    usual = host.available()[0] if target is None else "neon" if platform.is_arm else "avx2"
    names = [each for each in NAMES if each == "portable" or each.startswith("neon") == platform.is_arm]
    if platform.system != LINUX:  # the only system that an object can ask for the matrix unit
        names = [each for each in names if not InstructionSet.named(each, platform).has("amx-tile")]
    if name is not None and name not in names:
        raise InvalidArgumentError(
            f"{target_name(platform)} has no instruction set {name!r}; choose from "
            f"{', '.join(names)}, or another target"
        )
    return InstructionSet.named(name or usual, platform)
