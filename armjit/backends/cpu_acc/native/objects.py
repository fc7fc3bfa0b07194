"""Reads the object files that LLVM writes, ELF and Mach-O, into the one form that the linker takes."""

import struct
from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple

from armjit.backends.cpu_acc.rounding import round_up


class Field(Enum):
    """How an instruction or a word of data holds an address."""

    ABSOLUTE_64 = auto()
    RELATIVE_32 = auto()
    """The distance from the field itself."""
    ARM_BRANCH = auto()
    ARM_PAGE = auto()
    """adrp's distance in pages of 4 KiB."""
    ARM_PAGE_OFFSET = auto()
    """The address's low 12 bits, in the add, load or store that follows an adrp."""


class Relocation(NamedTuple):
    """A field that lacks the address `target + addend`."""

    place: int
    field: Field
    target: int | str
    """An offset in the image, or the name of a symbol that the object does not define."""
    addend: int
    indirect: bool
    """Whether it wants a word that holds the target's address, as in a global offset table."""


class ObjectCode(NamedTuple):
    image: bytearray
    """The sections of code and constants, one after the other."""
    symbols: dict[str, int]
    relocations: list[Relocation]

    @property
    def undefined_symbols(self) -> set[str]:
        return {each.target for each in self.relocations if isinstance(each.target, str)}


def read_object(data: bytes) -> ObjectCode:
    return _read_elf(data) if data.startswith(b"\x7fELF") else _read_mach_o(data)


def _name_at(strings: bytes, offset: int) -> str:
    return strings[offset : strings.index(0, offset)].decode()


def _field(table: dict[int, tuple[Field, bool]], number: int) -> tuple[Field, bool]:
    if number not in table:
        raise RuntimeError(f"generated code has a relocation of type {number}, which the linker lacks")
    return table[number]


# ELF. The tables give each type of relocation its field, and say whether it is indirect.

_ELF_X86_64, _ELF_AARCH64 = 62, 183
_ELF_RELOCATIONS = {
    _ELF_X86_64: {
        1: (Field.ABSOLUTE_64, False),
        **dict.fromkeys((2, 4), (Field.RELATIVE_32, False)),  # PC32, PLT32
        **dict.fromkeys((9, 41, 42), (Field.RELATIVE_32, True)),  # the forms of GOTPCREL
    },
    _ELF_AARCH64: {
        257: (Field.ABSOLUTE_64, False),
        261: (Field.RELATIVE_32, False),
        275: (Field.ARM_PAGE, False),
        **dict.fromkeys((277, 278, 284, 285, 286, 299), (Field.ARM_PAGE_OFFSET, False)),  # one for each width
        **dict.fromkeys((282, 283), (Field.ARM_BRANCH, False)),
        311: (Field.ARM_PAGE, True),
        312: (Field.ARM_PAGE_OFFSET, True),
    },
}
_SHT_SYMTAB, _SHT_RELA, _SHT_NOBITS, _SHF_ALLOC = 2, 4, 8, 2


class _ElfSection(NamedTuple):
    name: int
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int

    def content(self, data: bytes) -> bytes:
        return bytes(self.size) if self.type == _SHT_NOBITS else data[self.offset : self.offset + self.size]


def _read_elf(data: bytes) -> ObjectCode:
    machine, table, count = struct.unpack_from("<18xH20xQ12xH", data)
    sections = [_ElfSection(*row) for row in struct.iter_unpack("<IIQQQQIIQQ", data[table:][: 64 * count])]
    image, starts = bytearray(), {}
    for number, section in enumerate(sections):
        if section.flags & _SHF_ALLOC:
            starts[number] = round_up(len(image), section.alignment or 1)
            image += bytes(starts[number] - len(image)) + section.content(data)

    symbol_table = next(section for section in sections if section.type == _SHT_SYMTAB)
    strings = sections[symbol_table.link].content(data)
    symbols: list[tuple[str, int | None]] = [
        (_name_at(strings, name), starts[section] + value if section in starts else None)
        for name, section, value in struct.iter_unpack("<I2xHQ8x", symbol_table.content(data))
    ]
    relocations = []
    for section in sections:
        if section.type == _SHT_RELA and section.info in starts:
            for offset, number, symbol, addend in struct.iter_unpack("<QIIq", section.content(data)):
                (field, indirect), (name, place) = _field(_ELF_RELOCATIONS[machine], number), symbols[symbol]
                target = name if place is None else place
                relocations.append(Relocation(starts[section.info] + offset, field, target, addend, indirect))
    return ObjectCode(image, {name: place for name, place in symbols if place is not None}, relocations)


# Mach-O. Its sections have their places already, and most addends lie in the fields themselves.

_MACH_O_X86_64, _MACH_O_ARM64 = 0x01000007, 0x0100000C
_MACH_O_RELOCATIONS = {
    _MACH_O_X86_64: {
        0: (Field.ABSOLUTE_64, False),
        **dict.fromkeys((1, 2, 6, 7, 8), (Field.RELATIVE_32, False)),  # BRANCH, and the forms of SIGNED
        **dict.fromkeys((3, 4), (Field.RELATIVE_32, True)),
    },
    _MACH_O_ARM64: {
        0: (Field.ABSOLUTE_64, False),
        2: (Field.ARM_BRANCH, False),
        3: (Field.ARM_PAGE, False),
        4: (Field.ARM_PAGE_OFFSET, False),
        5: (Field.ARM_PAGE, True),
        6: (Field.ARM_PAGE_OFFSET, True),
    },
}
_ARM64_RELOC_ADDEND = 10
_LC_SYMTAB, _LC_SEGMENT_64, _S_ZEROFILL = 0x2, 0x19, 0x1
_UNWIND_SECTIONS = (b"__compact_unwind", b"__eh_frame")


def _load_commands(data: bytes) -> Iterator[tuple[int, bytes]]:
    offset = 32
    for _ in range(struct.unpack_from("<16xI", data)[0]):
        command, size = struct.unpack_from("<II", data, offset)
        yield command, data[offset : offset + size]
        offset += size


def _read_mach_o(data: bytes) -> ObjectCode:
    (machine,), commands = struct.unpack_from("<4xI", data), dict(_load_commands(data))
    table, count, strings = struct.unpack_from("<8xIII", commands[_LC_SYMTAB])
    symbols: list[tuple[str, int | None]] = [
        (_name_at(data, strings + name).removeprefix("_"), value if section else None)
        for name, section, value in struct.iter_unpack("<IxB2xQ", data[table:][: 16 * count])
    ]
    image, relocations = bytearray(), list[Relocation]()
    for row in struct.iter_unpack("<16s16xQQI4xIIB15x", commands[_LC_SEGMENT_64][72:]):
        name, address, size, offset, first_entry, entries, section_type = row
        if name.rstrip(b"\0") not in _UNWIND_SECTIONS:
            image += bytes(max(address + size - len(image), 0))
            if section_type != _S_ZEROFILL:
                image[address : address + size] = data[offset : offset + size]
            rows = data[first_entry:][: 8 * entries]
            relocations += _mach_o_relocations(machine, rows, address, image, symbols)
    return ObjectCode(image, {name: place for name, place in symbols if place is not None}, relocations)


def _mach_o_relocations(
    machine: int, rows: bytes, start: int, image: bytearray, symbols: list[tuple[str, int | None]]
) -> Iterator[Relocation]:
    announced_addend = 0
    for offset, bits in struct.iter_unpack("<iI", rows):
        symbol, names_a_symbol, number, place = bits & 0xFFFFFF, bits >> 27 & 1, bits >> 28, start + offset
        if machine == _MACH_O_ARM64 and number == _ARM64_RELOC_ADDEND:
            announced_addend = symbol - (symbol >> 23 << 24)
            continue
        field, indirect = _field(_MACH_O_RELOCATIONS[machine], number)
        addend, announced_addend = announced_addend, 0
        if field is Field.ABSOLUTE_64:
            addend = struct.unpack_from("<q", image, place)[0]
        elif field is Field.RELATIVE_32:  # x86 counts from the end of the field
            addend = struct.unpack_from("<i", image, place)[0] - 4
        if names_a_symbol:
            name, address = symbols[symbol]
            yield Relocation(place, field, name if address is None else address, addend, indirect)
        elif (
            field is Field.ABSOLUTE_64
        ):  # the field has the offset in the image; a distance is right as it is
            yield Relocation(place, field, 0, addend, indirect)
