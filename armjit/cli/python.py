"""Run Python with armjit in the place of onnxruntime, tflite_runtime, ai_edge_litert and pyarmnn.

All arguments go to Python. The processes that it starts use armjit too.

examples:
  armjit python app.py --its --own --options
  armjit python -m piper -m voice.onnx -f hello.wav "Hello."
"""

import os
import re
import subprocess
import sys

from armjit.compat._installing import variables_for_children
from armjit.errors import InvalidArgumentError


def run_python(arguments: list[str]) -> int:
    if arguments[:1] in (["-h"], ["--help"]):
        print("usage: armjit python [PYTHON'S OPTIONS] [SCRIPT | -m MODULE | -c CODE] [ARGUMENTS]\n")
        print(__doc__)
        return 0
    if flag := _isolating_flag(arguments):
        raise InvalidArgumentError(f"with -{flag}, Python would run the real engines; leave that option out")
    command, environment = [sys.executable, *arguments], os.environ | variables_for_children(os.environ)
    if sys.platform == "win32":  # its exec ends this process at once, and the exit status would be lost
        return subprocess.call(command, env=environment)
    os.execve(sys.executable, command, environment)


def _isolating_flag(arguments: list[str]) -> str | None:
    """One of Python's own options that keeps it from importing `sitecustomize` from PYTHONPATH."""
    remaining = iter(arguments)
    for argument in remaining:
        # Several flags may share a dash. After c, m, W or X comes a value, in this argument or the next.
        if not (match := re.fullmatch("-(?=[^-])([^cmWX]*)([cmWX]?)(.*)", argument, re.DOTALL)):
            return None
        flags, valued, value = match.groups()
        if found := re.search("[EIS]", flags):
            return found[0]
        if valued in ("c", "m"):
            return None
        if valued and not value:
            next(remaining, None)
    return None
