"""Writes the builder methods' signatures for editors: `python -m tests.layers.builder_types`."""

import inspect
import textwrap
from inspect import Parameter
from pathlib import Path

from armjit import Network
from armjit.graph.builders import builder_methods
from armjit.layers import Operation
from armjit.layers.parameters import field_types

STUB = Path(__file__).resolve().parents[2] / "armjit" / "graph" / "builder_types.pyi"
START = """\
# Written by `python -m tests.layers.builder_types`. Most parameters take a tensor too, and so have no type.
# mypy: allow-untyped-defs, allow-incomplete-defs
from typing import Any, TypedDict, Unpack

from armjit.graph.layer import Tensor
from armjit.tensors import Quantization

class Common(TypedDict, total=False):
    name: str
    backend: str | None
    data_type: Any
    quantization: Quantization | None

# fmt: off
class TypedMethods:
"""
WIDTH = 110


def _declaration(method, kind):
    signature = inspect.signature(getattr(Network, method))
    own = [
        each
        for each in signature.parameters.values()
        if each.kind is not each.KEYWORD_ONLY or each.name in field_types(kind)
    ]
    text = str(signature.replace(parameters=[*own, Parameter("common", Parameter.VAR_KEYWORD)]))[:-1]
    result = "Tensor" if kind.shapes is Operation.shapes else "Any"
    # A line breaks only after a comma.
    words = f"def {method}{text}: Unpack[Common]) -> {result}: ...".replace(" ", "~").replace(",~", ", ")
    lines = textwrap.wrap(words, WIDTH, initial_indent=" " * 4, subsequent_indent=" " * 8)
    return "".join(f"{line}\n" for line in lines).replace("~", " ")


def stub():
    own = {method: kind for method, kind in sorted(builder_methods().items()) if kind.built_in}
    made = {
        method: kind for method, kind in own.items() if hasattr(getattr(Network, method), "__signature__")
    }
    return START + "".join(_declaration(method, kind) for method, kind in made.items())


if __name__ == "__main__":
    STUB.write_text(stub())
