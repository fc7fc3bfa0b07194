"""Layers that give the same elements another shape or order."""

import math
from collections.abc import Sequence

import numpy as np

from armjit.extents import Extent, differs, equal, exact_quotient, maximum, ordered
from armjit.layers.operation import (
    Element,
    Infos,
    Movement,
    Operation,
    axes_of,
    broadcast,
    distinct_axes,
    require,
)
from armjit.tensors import MAX_RANK, Array, DataType, Dims, TensorInfo, check_permutation, inverse
from armjit.tensors import Shape as PartialShape


class Reshaping(Movement, abstract=True):
    """The elements keep their order."""

    def follow(self, axis: int, *inputs: Dims) -> int | None:
        old, new = inputs[0], TensorInfo(self.shape(*inputs)).dims
        place = old[axis], math.prod(old[axis + 1 :])
        return next((i for i, n in enumerate(new) if (n, math.prod(new[i + 1 :])) == place), None)

    def evaluate(self, *inputs: Array) -> Array:
        shape = self.shape(inputs[0].shape)
        return inputs[0].reshape(TensorInfo(shape).dims)


def _missing_extent(x: Dims, target: Sequence[int], kept: set[int]) -> int:
    """What the -1 in `target` stands for.

    The axes that are kept cancel, so it has a value even if they are empty.
    """
    old = math.prod(n for i, n in enumerate(x) if i not in kept)
    new = math.prod(n for i, n in enumerate(target) if i not in kept and n != -1)
    exact = exact_quotient(old, new)
    if (
        exact is not None
        and isinstance(new, Extent)
        and (new.data or (not isinstance(exact, Extent) and exact))
    ):
        return exact
    if ordered(1, new):
        return old // new if exact is None else exact
    if old == new == 0:  # any extent would fit; as in LiteRT, the empty axes cancel
        return math.prod(maximum(n, 1) for n in x) // math.prod(maximum(n, 1) for n in target)
    return -1


class Reshape(Reshaping):
    """One extent of `target` may be -1. With `zero_keeps`, a 0 stands for the input's extent there."""

    symbolic_parameters = ("target",)
    target: tuple[int, ...] = ()
    zero_keeps: bool = False

    def check(self, inputs: Infos, outputs: Infos) -> None:
        require(len(self.target) <= MAX_RANK, f"a tensor has at most {MAX_RANK} axes, not {len(self.target)}")
        super().check(inputs, outputs)

    def shape(self, *inputs: Dims) -> PartialShape:
        x, target = inputs[0], list(self.target)
        pairs = enumerate(zip(x, target, strict=False) if self.zero_keeps else ())
        kept = {i for i, (old, new) in pairs if new == 0 or (new != old and not ordered(1, abs(new)))}
        if target.count(-1) == 1:
            target[target.index(-1)] = _missing_extent(x, target, kept)
        target = [x[i] if i in kept else n for i, n in enumerate(target)]
        fits = all(ordered(0, n) for n in target) and equal(math.prod(target), math.prod(x))
        require(fits, f"a tensor of shape {x} cannot take the shape {self.target}")
        return tuple(target)

    def outline(self, *inputs: PartialShape) -> PartialShape:
        return tuple(None if n < 0 or (n == 0 and self.zero_keeps) else n for n in self.target)


class ExpandDims(Reshaping):
    """New axes of extent 1, at these places of the output."""

    axes: tuple[int, ...] = (0,)

    def shape(self, *inputs: Dims) -> PartialShape:
        return self.outline(*inputs)

    def outline(self, *inputs: PartialShape) -> PartialShape:
        if inputs[0] is None:
            return None
        rank, old = len(inputs[0]) + len(self.axes), iter(inputs[0])
        new = axes_of(self.axes, rank)
        return tuple(1 if axis in new else next(old) for axis in range(rank))


class Squeeze(Reshaping):
    """Drops these axes of extent 1; with None, all of them."""

    axes: tuple[int, ...] | None = None

    def shape(self, *inputs: Dims) -> PartialShape:
        return tuple(n for n in inputs[0] if differs(n, 1)) if self.axes is None else self.outline(*inputs)

    def outline(self, *inputs: PartialShape) -> PartialShape:
        x = inputs[0]
        if x is None or self.axes is None:
            return None
        dropped = distinct_axes(self.axes, len(x))
        require(
            all((n := x[axis]) is None or equal(n, 1) for axis in dropped),
            f"axes {self.axes} of {x} are not all 1",
        )
        return tuple(n for axis, n in enumerate(x) if axis not in dropped)


class Reordering(Movement, abstract=True):
    """The axes change places, and the quantization axis with them."""

    def order(self, rank: int) -> tuple[int, ...]:
        """The axes as numpy.transpose takes them."""
        raise NotImplementedError

    def elements(self, inputs: Infos) -> list[Element]:
        x = inputs[0]
        moved = x if x.shape is None else x.transposed(self.order(len(x.shape)))
        return [(x.data_type, moved.quantization)]

    def shape(self, *inputs: Dims) -> PartialShape:
        return self.outline(*inputs)

    def outline(self, *inputs: PartialShape) -> PartialShape:
        x = inputs[0]
        return None if x is None else tuple(x[axis] for axis in self.order(len(x)))

    def evaluate(self, *inputs: Array) -> Array:
        return inputs[0].transpose(self.order(inputs[0].ndim))


class Transpose(Reordering):
    """Axis i of the output is axis `axes[i]` of the input. None reverses them."""

    axes: tuple[int, ...] | None = None

    def order(self, rank: int) -> tuple[int, ...]:
        return tuple(reversed(range(rank))) if self.axes is None else check_permutation(self.axes, rank)


class Permute(Reordering):
    """Axis i of the input becomes axis `mappings[i]` of the output."""

    mappings: tuple[int, ...] = ()

    def order(self, rank: int) -> tuple[int, ...]:
        return inverse(check_permutation(self.mappings, rank))


class BroadcastTo(Movement):
    """The input, broadcast against a tensor of shape `target`."""

    symbolic_parameters = ("target",)
    target: tuple[int, ...] = ()

    def shape(self, *inputs: Dims) -> PartialShape:
        return self.outline(*inputs)

    def outline(self, *inputs: PartialShape) -> PartialShape:
        return broadcast(inputs[0], self.target)

    def follow(self, axis: int, *inputs: Dims) -> int | None:
        return axis + max(len(self.target) - len(inputs[0]), 0)

    def evaluate(self, *inputs: Array) -> Array:
        return np.broadcast_to(inputs[0], np.broadcast_shapes(inputs[0].shape, self.target))


class Shape(Operation):
    """The input's shape, as Signed32 unless the output is declared otherwise."""

    def elements(self, inputs: Infos) -> list[Element]:
        return [(DataType.Signed32, None)]

    def check(self, inputs: Infos, outputs: Infos) -> None:
        wide = outputs[0].dtype.kind in "iu" and outputs[0].dtype.itemsize >= 4
        require(wide and not outputs[0].quantization, "its output must be plain integers of 32 or 64 bits")

    def shape(self, *inputs: Dims) -> PartialShape:
        return self.outline(*inputs)

    def outline(self, *inputs: PartialShape) -> PartialShape:
        return (None if inputs[0] is None else len(inputs[0]),)

    def describe(self, dims: Dims) -> Array:
        """The result, for which no value is needed."""
        return np.array(dims, np.int64)

    def compute(self, arrays: Sequence[Array], inputs: Infos, outputs: Infos) -> list[Array]:
        return [self.describe(arrays[0].shape).astype(outputs[0].dtype)]


class Rank(Shape):
    """The number of the input's axes."""

    def outline(self, *inputs: PartialShape) -> PartialShape:
        return ()

    def describe(self, dims: Dims) -> Array:
        return np.array(len(dims))
