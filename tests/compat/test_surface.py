"""Each public name of the real modules is in armjit's too, where it works or tells why it does not."""

import importlib
import inspect
import json
import subprocess
import sys
from types import ModuleType

import pytest

from armjit.compat._errors import RefusedClass
from armjit.compat._importing import PACKAGES
from armjit.errors import UnsupportedError
from tests.compat.test_pyarmnn import SYSTEM_PYTHON

LISTING = """
import importlib, inspect, json, sys

def public(thing):
    return [name for name in dir(thing) if name[0] != "_" and name != "thisown"]

def is_borrowed(value):
    home = getattr(value, "__module__", None) or ""
    return home.partition(".")[0] in sys.stdlib_module_names

# PyArmNN's start leaves these variables behind.
LEFT_OVER = ("logger", "message", "name", "obj")
module = importlib.import_module(sys.argv[1])
values = {name: getattr(module, name) for name in public(module)}
print(json.dumps({
    name: [x for x in public(value) if not hasattr(Exception, x)] if inspect.isclass(value) else []
    for name, value in values.items()
    if not inspect.ismodule(value) and not is_borrowed(value) and name not in LEFT_OVER
}))
"""
MODULES = [
    "onnxruntime",
    "onnxruntime.capi._pybind_state",
    "onnxruntime.capi.onnxruntime_pybind11_state",
    "onnxruntime.capi.onnxruntime_inference_collection",
    "ai_edge_litert.interpreter",
    "ai_edge_litert.compiled_model",
    "ai_edge_litert.environment",
    "ai_edge_litert.options",
    "pyarmnn",
]


def stand_in_for(name):
    root, _, inner = name.partition(".")
    return importlib.import_module(f"armjit.compat.{PACKAGES[root].modules[inner]}")


def members_of(kind):
    """With the attributes that its instances get."""
    sources = [inspect.getsource(base) for base in kind.__mro__ if base.__module__.startswith("armjit")]
    return lambda name: (
        any(name in vars(base) or "__getattr__" in vars(base) for base in kind.__mro__)
        or hasattr(kind, name)
        or name in getattr(kind, "__dataclass_fields__", ())
        or any(f"self.{name}" in source for source in sources)
    )


@pytest.mark.parametrize("name", MODULES)
def test_no_name_is_missing(name):
    python = SYSTEM_PYTHON if name == "pyarmnn" else sys.executable
    if name == "pyarmnn" and subprocess.run(f"{python} -I -c 'import pyarmnn'", shell=True).returncode:
        pytest.skip("python3-pyarmnn is not installed")
    real = json.loads(
        subprocess.run([python, "-I", "-c", LISTING, name], capture_output=True, check=True).stdout
    )
    ours, missing = stand_in_for(name), []
    assert len(real) > 1
    for key, members in real.items():
        if not hasattr(ours, key):
            missing.append(key)
        # Under `capi`, some classes are the native insides of those at the top, which scripts never meet.
        elif inspect.isclass(kind := getattr(ours, key)) and ".capi" not in name:
            has = members_of(kind) if not isinstance(kind, RefusedClass) else bool
            missing += [f"{key}.{member}" for member in members if not has(member)]
    assert not missing


@pytest.mark.parametrize("name", MODULES)
def test_what_does_not_work_tells_why(name):
    values = [value for value in vars(stand_in_for(name)).values() if not isinstance(value, ModuleType)]
    members = [getattr(kind, key) for kind in values if inspect.isclass(kind) for key in vars(kind)]
    for each in (*values, *members):
        if callable(each) and (each.__doc__ or "").startswith("Not in armjit"):
            with pytest.raises(UnsupportedError, match=r"armjit has no \S+: \w+ \w+"):
                each()
