"""Users' own functions as operators. docs/operators.md is their manual.

Nothing here imports Numba, so that a model with operators still starts quickly from the cache.
"""

from armjit.operators.definitions import (
    ArrayOperator,
    Operator,
    Operators,
    ScalarOperator,
    elementwise,
    operator,
)

__all__ = ["ArrayOperator", "Operator", "Operators", "ScalarOperator", "elementwise", "operator"]
