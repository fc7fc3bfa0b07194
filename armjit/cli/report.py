"""What a command has to say, for people and for programs."""

import json
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from armjit.display.text import Table


class Report(NamedTuple):
    data: dict[str, Any]
    paragraphs: Sequence[str | Table]
    """Empty ones are left out."""
    failed: bool = False

    def as_text(self) -> str:
        return "\n\n".join(str(paragraph) for paragraph in self.paragraphs if paragraph)

    def as_json(self) -> str:
        return json.dumps(_plain(self.data), allow_nan=False)


def _plain(value: Any) -> Any:
    """JSON has no arrays of NumPy's, no complex numbers, and no NaN or infinity."""
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist())
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, complex):
        return _plain([value.real, value.imag])
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value
