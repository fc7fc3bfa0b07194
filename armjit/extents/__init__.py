"""Extents that differ from call to call, as expressions over symbols. docs/shapes.md explains them.

Every function here takes plain integers too, so one shape rule serves both.
"""

from armjit.extents.extent import (
    Extent,
    UnknownExtentError,
    differs,
    equal,
    exact_quotient,
    is_symbolic,
    maximum,
    minimum,
    ordered,
    same_dims,
    typical,
)

__all__ = [
    "Extent",
    "UnknownExtentError",
    "differs",
    "equal",
    "exact_quotient",
    "is_symbolic",
    "maximum",
    "minimum",
    "ordered",
    "same_dims",
    "typical",
]
