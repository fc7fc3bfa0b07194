"""The contract of all native code, and the loops that kernels share."""

from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

from armjit.backends.cpu_acc.kernels.arguments import Arguments
from armjit.backends.cpu_acc.staging import Code, Int, Value

A_contra = TypeVar("A_contra", bound=Arguments, contravariant=True)


class Kernel(Protocol[A_contra]):
    """A frozen dataclass that holds all that is baked into the code. Its repr is part of the cache key.

    The native function is `(arguments, first_tile, last_tile, scratch)`. Tiles write disjoint memory, so any
    thread may take any range of them. Addresses, strides (in bytes) and extents are arguments, so that layers
    of different sizes share code. `scratch` is memory that the thread has to itself.
    """

    @property
    def name(self) -> str:
        """For people, in profiles, which group kernels by its first word. No stage depends on it."""

    def emit(self, code: Code, arguments: A_contra, first: Value, last: Value, scratch: Value) -> None: ...


def unravel(index: Value, extents: Sequence[Value]) -> list[Value]:
    """A flat index as one index for a leading axis of any extent, and one for each of `extents`."""
    indices = []
    for extent in reversed(extents):
        indices.append(index % extent)
        index = index // extent
    return [index, *reversed(indices)]


def block(index: Value, size: Value, extent: Value) -> tuple[Value, Value]:
    """Where the block of this index starts and stops."""
    start = index * size
    return start, (start + size).min(extent)


def sweep(
    code: Code, start: Int, stop: Int, widths: Sequence[int], body: Callable[[Value, int], None]
) -> None:
    """Cover a range with `body(index, count)`, using each of the falling widths as often as it fits.

    If the range is known now, it ends with one piece of just the right count.
    """
    if isinstance(start, int) and isinstance(stop, int):
        for index in range(start, stop, widths[0]):
            body(code.constant(index), min(widths[0], stop - index))
        return
    position, end = code.integer(start), code.integer(stop)
    for width in dict.fromkeys(widths):
        limit = end - (end - position) % width
        with code.loop(position, limit, width) as index_value:
            body(index_value, width)
        position = limit


def whole_or_rest(code: Code, left: Value, whole: int, rest: int | None, body: Callable[[int], None]) -> None:
    """`body(count)` for the next piece of a range with `left` elements to go, whose last piece has `rest`."""
    if rest:
        code.either(left >= whole, lambda: body(whole), lambda: body(rest))
    else:
        body(whole)


def pieces(code: Code, count: int, width: int, body: Callable[[Value, int], None]) -> None:
    """Cover a known range with `body(index, count)`: a loop over whole widths, and then the rest."""
    whole = count - count % width
    if whole:
        with code.loop(0, whole, width) as index:
            body(index, width)
    if count > whole:
        body(code.constant(whole), count - whole)
