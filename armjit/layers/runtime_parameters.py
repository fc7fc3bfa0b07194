"""Layers whose parameters are computed by the network, such as the target shape of a Reshape."""

from collections.abc import Sequence

from armjit.layers.boundary import Sink, Source
from armjit.layers.operation import MANY, Element, Infos, Operation, SameShape, require
from armjit.layers.parameters import conformed, field_types
from armjit.tensors import Array, Dims, Shape


class RuntimeParameters(Operation, type_name="Late"):
    """`operation`, with the parameters named in `fields` taken from the last inputs.

    It becomes the plain operation as soon as those values are known, which is usually when the
    network is specialized. If they depend on the data, so do its shapes.
    """

    arity = (1, MANY)
    operation: Operation
    fields: tuple[str, ...]

    def bound(self, values: Sequence[Array]) -> Operation:
        return conformed(self.operation, **dict(zip(self.fields, values, strict=True)))

    def elements(self, inputs: Infos) -> list[Element]:
        return self.operation.elements(inputs[: -len(self.fields)])

    def check(self, inputs: Infos, outputs: Infos) -> None:
        least, most = self.operation.arity
        require(self.fields and least <= len(inputs) - len(self.fields) <= most, "it lacks inputs")
        require(
            not isinstance(self.operation, RuntimeParameters | Source | Sink),
            "it cannot have run-time parameters",
        )
        known = field_types(type(self.operation)).keys() & self.fields
        require(len(known) == len(self.fields), f"{self.fields} are not all parameters of it, once each")

    def shapes(self, *inputs: Dims) -> Sequence[Shape]:
        return []

    def outline(self, *inputs: Shape) -> Shape:
        return inputs[0] if isinstance(self.operation, SameShape) else None
