"""Layers whose parameters are computed by the network, such as the target shape of a Reshape."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from armjit.layers.operation import MANY, Element, Infos, Operation, require
from armjit.tensors import Array, Dims, Shape


def as_parameter(value: Any) -> Any:
    """Arrays and lists as (nested) tuples of Python numbers."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    return tuple(map(as_parameter, value)) if isinstance(value, list | tuple) else value


class Late(Operation):
    """`operation`, with the parameters named in `fields` taken from the last inputs.

    It becomes the plain operation as soon as those values are known, which is usually when the
    network is specialized. If they depend on the data, so do its shapes.
    """

    arity = (1, MANY)
    operation: Operation
    fields: tuple[str, ...]

    def bound(self, values: Sequence[Array]) -> Operation:
        parameters = dict(zip(self.fields, map(as_parameter, values), strict=True))
        return dataclasses.replace(self.operation, **parameters)  # type: ignore[type-var]

    def elements(self, inputs: Infos) -> list[Element]:
        return self.operation.elements(inputs[: -len(self.fields)])

    def check(self, inputs: Infos, outputs: Infos) -> None:
        least, most = self.operation.arity
        require(self.fields and least <= len(inputs) - len(self.fields) <= most, "it lacks inputs")

    def shapes(self, *inputs: Dims) -> Sequence[Shape]:
        return []
