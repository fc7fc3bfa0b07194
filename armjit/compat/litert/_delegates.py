"""Delegates. armjit takes the place of those for the CPU, and loads no library."""

import os
import re
from collections.abc import Mapping
from typing import Any

from armjit.compat._errors import also
from armjit.errors import UnsupportedError
from armjit.optimizer.options import DEFAULT_BACKENDS

_FOR_THE_CPU = re.compile("armnn|xnnpack", re.IGNORECASE)


class Delegate:
    """Of Arm NN's options, `backends`, `number-of-threads` and `reduce-fp32-to-fp16` take effect."""

    def __init__(self, library: str | os.PathLike[str], options: Mapping[str, Any] | None = None) -> None:
        """Any other delegate fails as in LiteRT without its device, so that a script takes its CPU path."""
        if not _FOR_THE_CPU.search(os.path.basename(library)):
            problem = (
                f"armjit cannot load {library}: of delegates, it stands in for Arm NN's and XNNPACK alone"
            )
            raise also(UnsupportedError(problem), ValueError, OSError)
        given = {key: str(value) for key, value in (options or {}).items()}
        # Where a script asks for the GPU, TFLite itself would run what the delegate cannot.
        named = [name for name in re.findall(r"\w+", given.get("backends", "")) if name in DEFAULT_BACKENDS]
        self.backends = ["CpuRef"] if named[:1] == ["CpuRef"] else list(DEFAULT_BACKENDS)
        self.threads = int(given.get("number-of-threads", 0))
        self.float16 = given.get("reduce-fp32-to-fp16", "").lower() in ("1", "true")


def load_delegate(library: str | os.PathLike[str], options: Mapping[str, Any] | None = None) -> Delegate:
    return Delegate(library, options)
