"""armjit compiles .tflite and .onnx models to native code for this CPU.

model = armjit.compile("net.tflite")
y = model(x)
"""

import importlib
from typing import TYPE_CHECKING, Any

from armjit import display
from armjit.errors import ArmjitError
from armjit.system.limits import limits
from armjit.system.locks import uninterrupted

if TYPE_CHECKING:
    from armjit import backends, compat, views
    from armjit.exporting import export
    from armjit.graph import Network
    from armjit.operators import elementwise, operator
    from armjit.optimizer.optimize import OptimizedNetwork, optimize
    from armjit.quantizing import quantize
    from armjit.readers import read
    from armjit.runtime.model import Model, compile
    from armjit.runtime.profile import Profile
    from armjit.tensors import DataType, Quantization, TensorInfo, swizzle
    from armjit.views.comparison import compare

__version__ = "0.1.0"
__all__ = [
    "ArmjitError",
    "DataType",
    "Model",
    "Network",
    "OptimizedNetwork",
    "Profile",
    "Quantization",
    "TensorInfo",
    "backends",
    "compare",
    "compat",
    "compile",
    "elementwise",
    "export",
    "limits",
    "operator",
    "optimize",
    "quantize",
    "read",
    "swizzle",
    "views",
]

# A name is imported on first use: a model that starts from the cache needs little of the package.
_HOMES = {
    "exporting": ("export",),
    "graph": ("Network",),
    "operators": ("elementwise", "operator"),
    "optimizer.optimize": ("OptimizedNetwork", "optimize"),
    "quantizing": ("quantize",),
    "readers": ("read",),
    "runtime.model": ("Model", "compile"),
    "runtime.profile": ("Profile",),
    "tensors": ("DataType", "Quantization", "TensorInfo", "swizzle"),
    "views.comparison": ("compare",),
}


def _module(name: str) -> Any:
    with uninterrupted():
        return importlib.import_module(f"armjit.{name}")


def _import_on_use(name: str) -> Any:
    if name in ("backends", "compat", "views"):
        return _module(name)
    for module, names in _HOMES.items():
        if name in names:
            globals()[name] = getattr(_module(module), name)
            return globals()[name]
    raise AttributeError(f"module 'armjit' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__


display.register(lambda subject: _module("views").show(subject))

if not TYPE_CHECKING:  # a type checker would take any name for granted
    __getattr__ = _import_on_use
