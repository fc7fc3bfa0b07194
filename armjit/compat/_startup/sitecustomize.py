"""Python imports this as it starts, in the children of a process that has called `armjit.compat.install`.

A child may be any Python at all, so this file uses no recent syntax.
"""

import os
import sys

_FOLDER = os.path.dirname(os.path.abspath(__file__))


def _install():  # type: () -> None
    from importlib.util import find_spec

    if find_spec("armjit") is None:  # the parent found it in its current folder
        sys.path.append(os.path.normpath(os.path.join(_FOLDER, "..", "..", "..")))
    from armjit.compat import install

    install()


def _run_hidden_sitecustomize():  # type: () -> None
    """Debian, pip's build environments and tracing tools have a module of this name too."""
    this = sys.modules.pop("sitecustomize")
    sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != _FOLDER]
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if getattr(error, "name", "sitecustomize") != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", this)


if __name__ == "sitecustomize":
    # Another environment has its own packages, and perhaps not those that armjit needs.
    if os.environ.get("ARMJIT_COMPAT_PREFIX") == sys.prefix:
        _install()
    _run_hidden_sitecustomize()
