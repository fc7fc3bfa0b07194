"""Where a result had best be put: where the layers after it will need it, so that they have nothing to do.

A tensor that goes through reshapes and transposes into a Concat, a Pad or one of the caller's arrays is
computed straight into its part of that. One that a convolution pads is computed into the middle of a padded
image.
"""

from collections.abc import Callable, Iterable
from itertools import accumulate, chain
from typing import NamedTuple

from armjit.backends.cpu_acc.ir.views import Encoding, View
from armjit.extents import Extent, data_symbols, is_never_negative
from armjit.graph import Layer, Tensor
from armjit.layers.reshaping import Reordering, Reshaping
from armjit.layers.slicing import Concat, Pad
from armjit.tensors import Dims, TensorInfo, inverse

_LOOK_AHEAD = 6
"""Through how many views and concatenations a tensor is traced to its final place."""


class Padding(NamedTuple):
    """How a kernel wants its input to lie."""

    encoding: Encoding
    order: Dims
    pairs: tuple[tuple[int, int], ...]
    slack: int
    """The bytes after it that may be read."""

    def allocate(self, tensor: Tensor) -> View:
        shape = tuple(n + sum(pair) for n, pair in zip(tensor.info.dims, self.pairs, strict=True))
        return View.allocate(tensor.name, self.encoding, shape, self.order, self.slack)

    @property
    def adds_anything(self) -> bool:
        return bool(self.slack) or any(map(any, self.pairs))


class Destinations:
    def __init__(
        self,
        allocate: Callable[[Tensor, Dims | None], View],
        wanted_padding: Callable[[Layer], Padding | None],
    ) -> None:
        self.outputs: dict[Layer, View] = {}
        """For an Output layer: the caller's array, or the place that a loop or a branch has for it."""
        self.known_symbols: set[Extent] = set()
        """Those that the steps so far define. A place cannot depend on others."""
        self.padded: dict[tuple[Tensor, Padding], View] = {}
        """The images whose middle has been offered to a tensor."""
        self._allocate, self._wanted_padding = allocate, wanted_padding
        self._wholes: dict[Tensor, View] = {}
        self._parts: dict[Layer, list[View]] = {}

    def whole(self, tensor: Tensor, order: Dims, depth: int = _LOOK_AHEAD) -> View:
        """The place of a Concat's or a Pad's result, which the first of its parts decides."""
        if tensor not in self._wholes:
            self._wholes[tensor] = self.final_place(tensor, order, depth) or self._allocate(tensor, order)
        return self._wholes[tensor]

    def parts(self, concat: Layer, whole: View) -> list[View]:
        """Where each of a Concat's inputs goes. Each of them asks, and there may be thousands."""
        if concat not in self._parts:
            self._parts[concat] = _concat_parts(concat, whole)
        return self._parts[concat]

    def final_place(self, tensor: Tensor, order: Dims, depth: int = _LOOK_AHEAD) -> View | None:
        """For a tensor whose axes would lie in this order. None if it needs a place of its own."""
        for consumer in tensor.consumers:
            if consumer in self.outputs:
                return self.outputs[consumer]
        for consumer in tensor.consumers if depth else ():
            if not (consumer.outputs and same_elements(tensor.info, consumer.outputs[0].info)):
                continue
            if not data_symbols(*_extents_around(consumer)) <= self.known_symbols:
                continue
            if view := self._place_for(consumer, tensor, order, depth - 1):
                return view
        return self._middle_of_padding(tensor, order)

    def _middle_of_padding(self, tensor: Tensor, order: Dims) -> View | None:
        for consumer in tensor.consumers:
            padding = self._wanted_padding(consumer) if consumer.inputs[0] is tensor else None
            if not (padding and padding.adds_anything and padding.order == order):
                continue
            # Other readers, and views that share this place, count on the usual encoding.
            if padding.encoding == self._allocate(tensor, order).encoding:
                image = self.padded.setdefault((tensor, padding), padding.allocate(tensor))
                return image.interior(padding.pairs)
        return None

    def _place_for(self, consumer: Layer, tensor: Tensor, order: Dims, depth: int) -> View | None:
        """The place that would leave `consumer` nothing to do."""
        operation, result, shape = consumer.operation, consumer.outputs[0], tensor.info.dims
        if isinstance(operation, Concat) and consumer.sub_tensors:
            return self.parts(consumer, self.whole(result, order, depth))[consumer.inputs.index(tensor)]
        if isinstance(operation, Pad) and all(map(is_never_negative, chain(*operation.padding))):
            return self.whole(result, order, depth).interior(operation.pairs(len(shape)))
        if isinstance(operation, Reordering):
            axes = operation.order(len(shape))
            view = self.final_place(result, tuple(axes.index(axis) for axis in order), depth)
            reshaped_next = [isinstance(c.operation, Reshaping) for c in result.consumers] == [True]
            if view is None and reshaped_next and axes[-1:] == order[-1:]:
                view = self._allocate(result, None)
            return view and view.transposed(inverse(axes))
        if isinstance(operation, Reshaping):
            moving = [axis for axis in order if shape[axis] != 1]
            if moving == sorted(moving):
                view = self.final_place(result, tuple(range(len(result.info.dims))), depth)
                return view and view.reshaped(shape)
        return None


def _extents_around(layer: Layer) -> Iterable[int]:
    """Those that say where the layer's inputs lie in its result."""
    padding = layer.operation.padding if isinstance(layer.operation, Pad) else ()
    return chain(layer.outputs[0].info.dims, *padding)


def same_elements(a: TensorInfo, b: TensorInfo) -> bool:
    return a.dtype == b.dtype and a.quantization == b.quantization


def _concat_parts(layer: Layer, whole: View) -> list[View]:
    assert isinstance(layer.operation, Concat)
    axis = layer.operation.axis % len(whole.shape)
    ends = list(accumulate(tensor.info.dims[axis] for tensor in layer.inputs))
    return [whole.sliced(axis, start, end) for start, end in zip([0, *ends], ends, strict=False)]
