"""LiteRT's (TensorFlow Lite's) Python interpreter, over armjit. Change one line of a script:

from armjit.compat.litert import Interpreter
"""

from armjit.compat.litert._delegates import Delegate, load_delegate
from armjit.compat.litert._interpreter import (
    Interpreter,
    InterpreterWithCustomOps,
    OpResolverType,
    SignatureRunner,
)

__all__ = [
    "Delegate",
    "Interpreter",
    "InterpreterWithCustomOps",
    "OpResolverType",
    "SignatureRunner",
    "load_delegate",
]
