"""Random networks, and the comparison of any backend's results with the reference's.

Only `armjit.testing.strategies` and `check_backend` need Hypothesis.
"""

from armjit.testing.case import Case
from armjit.testing.checking import BackendError, check_backend, check_case
from armjit.testing.comparison import Difference, compare_layer, compare_network
from armjit.testing.generation import LAYER_TYPES, random_case
from armjit.testing.operators import OperatorError, check_operator

__all__ = [
    "LAYER_TYPES",
    "BackendError",
    "Case",
    "Difference",
    "OperatorError",
    "check_backend",
    "check_case",
    "check_operator",
    "compare_layer",
    "compare_network",
    "random_case",
]
