"""Permutations of axes."""

import operator
from collections.abc import Sequence

from armjit.errors import InvalidArgumentError


def check_permutation(axes: Sequence[int], rank: int) -> tuple[int, ...]:
    """`axes` as a tuple, if it names each of `rank` axes once."""
    try:
        checked = tuple(map(operator.index, axes))
    except TypeError:
        checked = None
    if checked is None or sorted(checked) != list(range(rank)):
        raise InvalidArgumentError(
            f"{axes!r} is no permutation of {rank} axes: name each of {list(range(rank))} once"
        )
    return checked


def inverse(axes: Sequence[int]) -> tuple[int, ...]:
    """The permutation that undoes `axes`. It also turns Arm NN's convention into NumPy's, and back."""
    return tuple(sorted(range(len(axes)), key=axes.__getitem__))
