"""A kernel's arguments: one typed record, which the configure stage fills and the kernel reads.

    class CopyArguments(Arguments):
        source: Pointer
        length: Integer

The configure stage writes `CopyArguments(source=address, length=12)`. At run time the fields lie in a table
of 64-bit words. While a kernel is staged, `arguments.length` is the `Value` that loads its word. The type
checker knows both sides, so a misspelled or missing field is an error on either.
"""

import dataclasses
import itertools
import struct
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeAlias, TypeVar, cast, dataclass_transform

import numpy as np

from armjit.backends.cpu_acc.ir.buffers import Address
from armjit.backends.cpu_acc.staging import F32, F64, I64, POINTER, ElementType, Value
from armjit.extents import Extent
from armjit.extents.real import to_bits

Given = TypeVar("Given")
Staged = TypeVar("Staged")
Word: TypeAlias = int | Address

UNUSED: Any = None
"""The default of a field that only some forms of a kernel read."""


class Field(Generic[Given, Staged]):
    """Only an annotation: the field is given as one type, and read in the kernel as another."""

    if TYPE_CHECKING:

        def __get__(self, record: object, owner: object) -> Staged: ...

        def __set__(self, record: object, value: Given) -> None: ...


class Scalar(NamedTuple):
    """A number of any element type. The kernel gets its address, to load it where it is needed."""

    value: Any
    """A Python or NumPy number, an extent or a `Real`."""
    element: ElementType

    @property
    def word(self) -> int:
        if self.element is F64:
            return int(struct.unpack("<q", struct.pack("<d", self.value))[0])
        if self.element is F32:
            with np.errstate(over="ignore"):
                return to_bits(self.value)
        return self.value if isinstance(self.value, Extent) else int(self.value)


Integer: TypeAlias = Field[int, Value]
Integers: TypeAlias = Field[Sequence[int], Sequence[Value]]
Pointer: TypeAlias = Field[Address | None, Value]
Pointers: TypeAlias = Field[Sequence[Address], Sequence[Value]]
Number: TypeAlias = Field[Scalar | None, Value]


@dataclass_transform(kw_only_default=True)
class Arguments:
    """The base of the records. A field may also hold another record, or a sequence of them."""

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(kw_only=True, eq=False, repr=False)(cls)

    def __repr__(self) -> str:
        return f"({', '.join(f'{name}={_text(x)}' for name, x in vars(self).items() if x is not None)})"


def _text(value: object) -> str:
    if type(value) in (list, tuple):
        return f"[{', '.join(map(_text, cast('Sequence[object]', value)))}]"
    return str(value.value if isinstance(value, Scalar) else value)


def flatten(value: object, words: list[Word]) -> Hashable:
    """Append a record's words to `words`. It returns the record's structure, on which the code depends."""
    if isinstance(value, Arguments):
        return tuple([flatten(field, words) for field in vars(value).values()])
    if isinstance(value, Address | Scalar):
        words.append(value if isinstance(value, Address) else value.word)
        return type(value).__name__
    if isinstance(value, tuple | list):
        return tuple([flatten(item, words) for item in value])
    if value is None:
        return None
    words.append(cast("int", value))
    return "integer"


A = TypeVar("A", bound=Arguments)


def staged(arguments: A, table: Value) -> A:
    """A record like `arguments`, whose fields are loaded from `table` when the kernel starts.

    LLVM drops the loads that the kernel does not use.
    """
    with table.code.at_entry():
        return loaded(arguments, table)


def loaded(arguments: A, table: Value) -> A:
    """The same, loaded at this point of the code."""
    offsets = itertools.count(0, 8)

    def read(value: Any) -> Any:
        if isinstance(value, Arguments):
            return type(value)(**{name: read(field) for name, field in vars(value).items()})
        if value is None or type(value) in (list, tuple):
            return value and [read(item) for item in value]
        place = table + next(offsets)
        return (
            place if isinstance(value, Scalar) else place.load(POINTER if isinstance(value, Address) else I64)
        )

    return cast("A", read(arguments))
