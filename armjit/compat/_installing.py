"""`install`, which gives armjit's modules the other engines' names."""

import os
import sys
from collections.abc import Mapping

from armjit.compat._errors import also
from armjit.compat._importing import PACKAGES, StandInFinder
from armjit.errors import InvalidArgumentError

_STARTUP_FOLDER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "_startup")


def install() -> None:
    """From now on, `onnxruntime`, `tflite_runtime`, `ai_edge_litert` and `pyarmnn` are armjit's.

    That holds in child processes too. Call it before anything imports one of them.
    """
    if not is_installed():
        if real := [name for name in PACKAGES if _is_foreign(sys.modules.get(name))]:
            problem = (
                f"the real {' and '.join(real)} is already imported, and its users would keep it; call "
                "armjit.compat.install() before the other imports, or run `armjit python script.py`. "
                "In a notebook, restart the kernel first"
            )
            raise also(InvalidArgumentError(problem), RuntimeError)
        # A script may have put armjit's modules under these names itself. Those are no whole packages.
        for name in list(sys.modules):
            if name.partition(".")[0] in PACKAGES:
                del sys.modules[name]
        sys.meta_path.insert(0, StandInFinder())
    os.environ.update(variables_for_children(os.environ))


def _is_foreign(module: object) -> bool:
    return module is not None and not getattr(module, "__name__", "").startswith("armjit.")


def is_installed() -> bool:
    return any(isinstance(finder, StandInFinder) for finder in sys.meta_path)


def variables_for_children(environment: Mapping[str, str]) -> dict[str, str]:
    """With these, a new Python runs `_startup/sitecustomize.py` before anything else."""
    path = environment.get("PYTHONPATH")
    others = [folder for folder in (path.split(os.pathsep) if path else ()) if folder != _STARTUP_FOLDER]
    return {"PYTHONPATH": os.pathsep.join([_STARTUP_FOLDER, *others]), "ARMJIT_COMPAT_PREFIX": sys.prefix}
