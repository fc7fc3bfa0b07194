"""Arrays next to memory that may not be touched."""

from armjit.backends.cpu_acc.native import memory
from armjit.tensors import Array


def guarded(array: Array, at_end: bool = True) -> Array:
    """A copy that ends (or starts) right at a protected page, so that a stray access ends the process."""
    copy = memory.guarded(array.nbytes, at_end).view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy
