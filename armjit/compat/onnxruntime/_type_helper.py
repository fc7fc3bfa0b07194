"""The part of `onnxruntime.transformers.io_binding_helper` that optimum calls for each run."""

import importlib
from typing import Any

import numpy as np

from armjit.errors import DataTypeError

_NUMPY_NAMES = {"float": "float32", "double": "float64"}


def _element_name(ort_type: str) -> str:
    if not ort_type.startswith("tensor("):
        raise DataTypeError(f"{ort_type!r} is no tensor's type")
    name = ort_type.removeprefix("tensor(").removesuffix(")")
    return _NUMPY_NAMES.get(name, name)


class TypeHelper:
    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> type:
        return np.dtype(_element_name(ort_type)).type

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        return getattr(importlib.import_module("torch"), _element_name(ort_type))
