"""The seeds for layers that draw random numbers."""

import os
from typing import TYPE_CHECKING

from armjit.system.locks import uninterrupted

if TYPE_CHECKING:
    from random import Random

_seeded: "Random | None" = None


def set_seed(seed: int) -> None:
    """From now on, the seeds of this process follow from `seed`."""
    global _seeded
    with uninterrupted():
        from random import Random

    _seeded = Random(int(seed))


def new_seed() -> int:
    """A signed 64-bit number."""
    return int.from_bytes(_seeded.randbytes(8) if _seeded else os.urandom(8), "little", signed=True)
