"""Memory for generated code."""

import ctypes
import mmap

import numpy as np

from armjit.backends.cpu_acc.rounding import round_up
from armjit.system import platform as system
from armjit.tensors import Array

_HUGE_PAGE = 2 << 20


def address_of(array: Array) -> int:
    return int(array.__array_interface__["data"][0])


def aligned(size: int) -> Array:
    """Bytes that start on a cache line; many start on a huge page, which NumPy then asks the system for."""
    alignment = _HUGE_PAGE if size >= _HUGE_PAGE else 64
    room = np.empty(size + alignment, np.uint8)
    start = -address_of(room) % alignment
    return room[start : start + size]


def returnable(size: int) -> Array:
    """Like `aligned`, but many bytes go back to the system once dropped, where malloc might keep them."""
    if size < _HUGE_PAGE // 2:
        return aligned(size)
    pages = system.new_pages(size + _HUGE_PAGE)
    system.prefer_huge_pages(pages)
    room = np.frombuffer(pages, np.uint8)
    return room[-address_of(room) % _HUGE_PAGE :][:size]


def immortal_zeros(size: int) -> Array:
    """Whole pages that are never freed, since workers may still be using them while Python exits."""
    pages = np.frombuffer(system.new_pages(size), np.uint8)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(pages))
    return pages


def guarded(size: int, at_end: bool) -> Array:
    """Bytes whose start, or end, touches a page that faults on any access."""
    page = mmap.PAGESIZE
    inner = round_up(size, page)
    room = np.frombuffer(system.new_pages(inner + 2 * page), np.uint8)
    for offset in (0, page + inner):
        system.make_inaccessible(address_of(room) + offset, page)
    start = page + inner - size if at_end else page
    return room[start : start + size]


def guarded_copy(array: Array, at_end: bool = True) -> Array:
    """A copy that ends (or starts) right at such a page, so that a stray access ends the process."""
    copy = guarded(array.nbytes, at_end).view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy
