"""Arrays next to memory that may not be touched."""

import ctypes
import mmap
import os

import numpy as np

from armjit.tensors import Array

_PROT_NONE = 0


def guarded(array: Array, at_end: bool = True) -> Array:
    """A copy that ends (or starts) right at a protected page, so that a stray access ends the process."""
    page = mmap.PAGESIZE
    room = -(-array.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    mprotect = ctypes.CDLL(None, use_errno=True).mprotect
    for offset in (0, page + room):
        if mprotect(ctypes.c_void_p(memory.ctypes.data + offset), ctypes.c_size_t(page), _PROT_NONE):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    start = page + (room - array.nbytes if at_end else 0)
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy
