"""The small language that kernels are written in.

A kernel is ordinary Python that runs once, at compile time. Arithmetic on a `Value` emits an instruction;
Python's own loops and conditions unroll, while `code.loop` and `code.when` stay in the generated code.
"""

from armjit.backends.cpu_acc.staging.code import Code, Variable
from armjit.backends.cpu_acc.staging.values import (
    BF16,
    F16,
    F32,
    F64,
    I8,
    I16,
    I32,
    I64,
    POINTER,
    ElementType,
    Int,
    Value,
)

__all__ = [
    "BF16",
    "F16",
    "F32",
    "F64",
    "I8",
    "I16",
    "I32",
    "I64",
    "POINTER",
    "Code",
    "ElementType",
    "Int",
    "Value",
    "Variable",
]
