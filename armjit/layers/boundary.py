"""Layers that compute nothing: a network's ends, its constants and state, and edges between backends."""

from collections.abc import Sequence

from armjit.layers.operation import Element, Infos, Movement, Operation, SameShape
from armjit.tensors import Array, Dims, Shape


class Source(Operation, abstract=True):
    """A layer without inputs. Its tensor says what it holds."""

    arity = (0, 0)


class Input(Source):
    """A tensor that the caller supplies. The layer's name is the input's."""


class Constant(Source):
    """Its tensor's `value`."""


class Variable(Source):
    """State that lasts between runs. It starts as the layer's `initial` array."""


class Sink(Operation, abstract=True):
    """A layer without outputs."""

    def elements(self, inputs: Infos) -> list[Element]:
        return []

    def shapes(self, *inputs: Dims) -> Sequence[Shape]:
        return []


class Output(Sink):
    """A tensor that the caller gets. The layer's name is the output's."""


class Assign(Sink):
    """What the Variable layer of this name holds in the next run."""

    variable: str


class MemCopy(Movement, SameShape):
    """A copy from one backend's memory into another's."""

    def evaluate(self, *inputs: Array) -> Array:
        return inputs[0].copy()


class MemImport(Movement, SameShape):
    """One backend's memory, shared with another."""

    def evaluate(self, *inputs: Array) -> Array:
        return inputs[0]
