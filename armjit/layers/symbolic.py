"""Layers that only a traced network has. They connect tensors with symbolic extents, in both directions.

No file holds them, and only a backend that takes extents runs them.
"""

from collections.abc import Sequence

from armjit.extents import Extent
from armjit.layers.attention import UpdateCache
from armjit.layers.operation import Element, Infos, Operation
from armjit.layers.searching import NonMaxSuppression, NonZero
from armjit.tensors import DataType, Dims, Shape


class Traced(Operation, abstract=True):
    has_reference = False


class ExtentValues(Traced, abstract=True):
    """A small tensor of `values`, such as a shape. Those of a float32 tensor are the floats' bits."""

    arity = (0, 0)
    values: tuple[int, ...]
    dims: tuple[int, ...]

    def elements(self, inputs: Infos) -> list[Element]:
        return [(DataType.Signed64, None)]

    def shape(self, *inputs: Dims) -> Shape:
        return self.dims


class Defining(Traced, abstract=True, eq=False):
    """Such layers run by their `order`, each as early as it can. Guards on its symbols are checked there."""

    defines_extents = True
    order: int


class ReadExtents(Defining, abstract=True, eq=False):
    """Gives each of `symbols` the value of one element of its input."""

    symbols: tuple[Extent, ...]

    def elements(self, inputs: Infos) -> list[Element]:
        return []

    def shapes(self, *inputs: Dims) -> Sequence[Shape]:
        return []


class CountedNonZero(NonZero, Traced, abstract=True, type_name="NonZero"):
    """NonZero of a Boolean tensor in which `count` elements are known to be true."""

    count: int

    def shape(self, *inputs: Dims) -> Shape:
        return self.count, len(inputs[0])


class PaddedSuppression(NonMaxSuppression, Traced, abstract=True, type_name="NonMaxSuppression"):
    """NonMaxSuppression into a result with room for `most_rows`.

    A second output tells how many it has filled.
    """

    most_rows: int = 0

    def elements(self, inputs: Infos) -> list[Element]:
        return super().elements(inputs) * 2

    def shapes(self, *inputs: Dims) -> Sequence[Shape]:
        return [(self.most_rows, 3), ()]


class GrowCache(UpdateCache, Traced, abstract=True, type_name="UpdateCache"):
    """UpdateCache on a model's own state, which has spare rows beyond those that are `filled`.

    The result has `capacity` rows. While that stays the same, a backend may write it over the cache.
    """

    filled: int = 0
    capacity: int = 0

    def shape(self, *inputs: Dims) -> Shape:
        axis, cache = self.axis % len(inputs[0]), inputs[0]
        super().shape(*inputs)
        return (*cache[:axis], self.capacity, *cache[axis + 1 :])
