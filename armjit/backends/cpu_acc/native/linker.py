"""Links an object file into one block of code that runs at any address.

Within the block, code reaches its constants by short relative addresses. Whatever lies outside it, such as a
function of libm, is reached through a 64-bit word at the block's end, which the loader fills in. So nothing
depends on how far apart the system puts things in memory, and loading needs no LLVM.

    | code | constants | word: &powf | stub: jump to *word | ...
"""

import struct

from armjit.backends.cpu_acc.native.loader import LinkedCode
from armjit.backends.cpu_acc.native.objects import Field, Relocation, read_object
from armjit.system.platform import Platform

IMPORTS = frozenset(
    {"memcpy", "memmove", "memset", "bzero", "__bzero", "__chkstk"}
    | {"floorf", "ceilf", "rintf", "powf", "sinf", "cosf", "sincosf", "__sincosf_stret"}
    | {"expf", "logf", "fmodf", "atan2f", "sqrtf", "sqrt", "floor", "ceil", "trunc", "exp", "log", "pow"}
    | {
        "tanf",
        "asinf",
        "acosf",
        "atanf",
        "asinhf",
        "acoshf",
        "atanhf",
        "erfcf",
        "lgammaf",
        "tgammaf",
        "cbrtf",
        "exp2f",
    }
    | {"clock_gettime", "QueryPerformanceCounter", "QueryPerformanceFrequency"}
    | {"sched_yield", "SwitchToThread", "sched_getcpu", "sched_getaffinity", "sched_setaffinity"}
    | {"getauxval", "sysctlbyname", "syscall"}
    | {
        "PyThread_acquire_lock",
        "PyThread_release_lock",
        "PyEval_SaveThread",
        "PyEval_RestoreThread",
        "Py_IncRef",
    }
)
"""All that generated code may call, on one system or another. Any other name is a mistake in a kernel."""

# Each jumps to the address in the word just before it.
_X86_STUB = b"\xff\x25" + struct.pack("<i", -14)  # jmp *-14(%rip)
_ARM_STUB = struct.pack("<II", 0x58FFFFD0, 0xD61F0200)  # ldr x16, .-8; br x16


def link(data: bytes, symbol: str, platform: Platform, imports_anything: bool = False) -> LinkedCode:
    """The object file `data`, to be entered at `symbol`."""
    code = read_object(data)
    if (foreign := code.undefined_symbols - IMPORTS) and not imports_anything:
        raise RuntimeError(f"generated code calls {', '.join(sorted(foreign))}, outside libc and libm")
    image, words = code.image, dict[int | str, int]()
    addresses: list[tuple[int, str, int]] = []

    def add_address(place: int, target: int | str, addend: int) -> None:
        addresses.append((place, target, addend) if isinstance(target, str) else (place, "", target + addend))

    def word_for(target: int | str) -> int:
        if target not in words:
            words[target] = len(image) + -len(image) % 16
            image.extend(
                bytes(words[target] + 8 - len(image)) + (_ARM_STUB if platform.is_arm else _X86_STUB)
            )
            add_address(words[target], target, 0)
        return words[target]

    for relocation in code.relocations:
        target = relocation.target
        if relocation.field is Field.ABSOLUTE_64:
            add_address(relocation.place, target, relocation.addend)
        elif relocation.indirect:
            _fill(image, relocation, word_for(target))
        else:
            _fill(image, relocation, word_for(target) + 8 if isinstance(target, str) else target)
    return LinkedCode(bytes(image), code.symbols[symbol], addresses)


def _fill(image: bytearray, relocation: Relocation, target: int) -> None:
    """Write a relative field. The loader starts the image on a page, so offsets stand for addresses."""
    place, address = relocation.place, target + relocation.addend
    (bits,) = struct.unpack_from("<I", image, place)
    if relocation.field is Field.RELATIVE_32:
        bits = (address - place) & 0xFFFFFFFF
    elif relocation.field is Field.ARM_BRANCH:
        bits |= (address - place) >> 2 & 0x3FFFFFF
    elif relocation.field is Field.ARM_PAGE:
        pages = (address >> 12) - (place >> 12)
        bits |= (pages & 3) << 29 | (pages >> 2 & 0x7FFFF) << 5
    else:
        bits |= (address & 0xFFF) >> _access_width(bits) << 10
    struct.pack_into("<I", image, place, bits)


def _access_width(instruction: int) -> int:
    """An Arm load or store counts its offset in units of its own width. This is the width's logarithm."""
    if instruction & 0x3B000000 != 0x39000000:  # an add
        return 0
    is_whole_vector = instruction & 0x04800000 == 0x04800000
    return 4 if is_whole_vector else instruction >> 30
