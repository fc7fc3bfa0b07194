"""Each layer type once: its parameters, checks, shape rule and NumPy reference."""

import importlib
import pkgutil
from functools import cache

from armjit.layers.operation import REGISTRY, Operation
from armjit.system.locks import uninterrupted

__all__ = ["Operation", "layer_types"]


@cache
def layer_types() -> dict[str, type[Operation]]:
    """Every layer type by its name. A class in any module of this folder is found."""
    with uninterrupted():
        for module in pkgutil.iter_modules(__path__):
            importlib.import_module(f"{__name__}.{module.name}")
    return REGISTRY
