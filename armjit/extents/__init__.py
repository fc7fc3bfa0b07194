"""Extents that differ from call to call, as expressions over symbols. docs/shapes.md explains them.

Every function here takes plain integers too, so one shape rule serves both.
"""

from armjit.extents.extent import (
    Extent,
    UnknownExtentError,
    data_symbols,
    differs,
    equal,
    exact_quotient,
    is_never_negative,
    is_symbolic,
    known_equal,
    less,
    maximum,
    minimum,
    ordered,
    same_dims,
    typical,
    where,
)

__all__ = [
    "Extent",
    "UnknownExtentError",
    "data_symbols",
    "differs",
    "equal",
    "exact_quotient",
    "is_never_negative",
    "is_symbolic",
    "known_equal",
    "less",
    "maximum",
    "minimum",
    "ordered",
    "same_dims",
    "typical",
    "where",
]
