"""What a rewrite may do to a network, and the guards on it.

A rewrite never changes a layer. It adds new ones beside the old and names the tensors that stand for its
root's outputs. Whatever else reads the old layers keeps them alive, so no wanted tensor can vanish.
"""

from collections.abc import Hashable, Sequence
from typing import NoReturn

import numpy as np
from numpy.typing import ArrayLike

from armjit.backends.interface import Backend
from armjit.graph import Layer, Network, Tensor
from armjit.layers.activation import Activation
from armjit.layers.boundary import Constant, Output
from armjit.layers.calls import Call
from armjit.layers.operation import Movement, Operation
from armjit.layers.reshaping import Shape
from armjit.operators import Operator
from armjit.tensors import TensorInfo

_COMPARED_ELEMENTS = 16
"""Constants up to this size are compared by value, and larger ones by identity."""
_WATCHING_LAYERS = 8


class Declined(Exception):
    """A pass found its pattern, but must leave it. The message says why."""


def insist(condition: object, reason: str) -> None:
    """Decline unless `condition` holds."""
    if not condition:
        raise Declined(reason)


class Edit:
    """One attempt to replace the layer `root`."""

    __slots__ = ("_absorbed", "_created", "_hint", "_network", "_seen", "backends", "root", "stale")

    def __init__(
        self, network: Network, root: Layer, backends: Sequence[Backend], seen: dict[Hashable, Layer]
    ) -> None:
        self._network, self.root, self.backends, self._seen = network, root, backends, seen
        self._created: list[Layer] = []
        self._absorbed: list[Layer] = []
        self._hint = root.hint
        self.stale: list[Layer] = []
        """The layers of whose inputs' shapes more is known after the commit."""

    def absorb(self, *layers: Layer, despite_watchers: bool = False) -> None:
        """Declare layers whose work the replacement takes over. It declines if that would be done twice.

        With `despite_watchers` it goes on when the other readers only watch. A rewrite that changes the
        rounding needs that, or fetching an intermediate would change the other results.
        """
        self._absorbed += layers
        inside = {self.root, *self._absorbed}
        for layer in layers:
            insist(layer.backend == self.root.backend, f"{layer} is on another backend")
            if layer.hint is not None:
                insist(self._hint in (None, layer.hint), f"{layer} asks for another backend")
                self._hint = layer.hint
            for tensor in layer.outputs:
                for reader in tensor.consumers:
                    if reader not in inside and not (despite_watchers and only_watches(reader)):
                        raise Declined(f"{reader} also reads {layer}")

    def is_disabled(self, name: str) -> bool:
        return name in (self._network.disabled_passes or ())

    def decline(self, reason: str) -> NoReturn:
        """Leave the layer as it is, and give the trace this reason."""
        raise Declined(reason)

    def can_stand_in(self, tensors: Sequence[Tensor]) -> bool:
        """Whether the root's readers could read these instead: none of them is computed from the root."""
        following, ahead = {self.root}, [self.root]
        while ahead:
            readers = {reader for tensor in ahead.pop().outputs for reader in tensor.consumers} - following
            following |= readers
            ahead += readers
        return all(x.producer in self._network and x.producer not in following for x in tensors)

    def twin(self) -> Layer | None:
        """Another layer that is equal to the root and has the same inputs."""
        root = self.root
        value, content = root.outputs[0].value, None
        if value is not None:
            content = value.tobytes() if value.size <= _COMPARED_ELEMENTS else id(value)
        key = (root.operation, root.hint, content, *root.inputs, *[tensor.info for tensor in root.outputs])
        other = self._seen.setdefault(key, root)
        if other is not root and other in self._network and other.inputs == root.inputs:
            return other
        self._seen[key] = root
        return None

    def add_layer(
        self, operation: Operation, inputs: Sequence[Tensor], like: Sequence[TensorInfo], name: str
    ) -> Layer:
        """A checked layer whose outputs have the types and quantizations of `like`."""
        elements = [(info.data_type, info.quantization) for info in like]
        return self._own(self._network.add_layer(operation, inputs, elements, name))

    def add(
        self, operation: Operation | Operator, *inputs: Tensor, like: TensorInfo | None = None, name: str = ""
    ) -> Tensor:
        """`add_layer` for one output. Without `like`, the operation chooses the type."""
        if isinstance(operation, Operator):
            operation = Call.of(operation, {})
        return self.add_layer(operation, inputs, [like] if like else [], name).outputs[0]

    def instead(self, operation: Operation | Operator, *inputs: Tensor, name: str | None = None) -> Tensor:
        """A layer with the root's output type and, unless another is given, its name."""
        root = self.root
        return self.add(
            operation, *inputs, like=root.outputs[0].info, name=root.name if name is None else name
        )

    def constant(self, value: ArrayLike, like: TensorInfo, name: str = "") -> Tensor:
        """`value` in the type and quantization of `like`. The caller must not write to it afterwards."""
        array = np.require(value, like.dtype, ["C", "A"]).view()
        array.flags.writeable = False
        layer = self._own(self._network.attach(Constant(), (), [like.with_shape(array.shape)], name))
        layer.outputs[0].value = array
        return layer.outputs[0]

    def _own(self, layer: Layer) -> Layer:
        layer.hint, layer.backend = self._hint, self.root.backend
        for tensor in layer.outputs:
            tensor.name = ""  # a name promises the values that it has in the file
        self._created.append(layer)
        return layer

    def undo(self) -> None:
        """Take back what was added, ready for another attempt."""
        while self._created:
            self._network.remove(self._created.pop())
        self._absorbed.clear()
        self._hint = self.root.hint

    def commit(self, results: Sequence[Tensor]) -> list[Layer]:
        """Put `results` in the place of the root's outputs. It returns the layers worth another look."""
        network, pairs = self._network, list(zip(self.root.outputs, results, strict=True))
        infos = [_agreed(old.info, new.info) for old, new in pairs]
        readers: list[Layer] = []
        for (old, new), info in zip(pairs, infos, strict=True):
            moved, new.name = list(old.consumers), new.name or old.name
            if new.producer in self._created and new.value is None:
                new.info = info
            network.replace(old, new)
            readers += moved
            if new.info.shape != old.info.shape:
                self.stale += moved
        network.prune([self.root, *self._created])
        # A tensor that has lost a reader may now be absorbed by one that is left.
        for layer in (self.root, *self._absorbed):
            readers += [r for tensor in layer.inputs if len(tensor.consumers) < 4 for r in tensor.consumers]
        return [*self._created, *readers]


def only_watches(reader: Layer) -> bool:
    """Whether `reader` asks for a shape, or leads to outputs through a few cheap layers and nowhere else."""
    ahead = [reader]
    for _ in range(_WATCHING_LAYERS):
        layer = ahead.pop()
        if isinstance(layer.operation, Movement | Activation):
            ahead += [following for tensor in layer.outputs for following in tensor.consumers]
        elif not isinstance(layer.operation, Output | Shape):
            return False
        if not ahead:
            return True
    return False


def _agreed(old: TensorInfo, new: TensorInfo) -> TensorInfo:
    """All that two descriptions of one tensor know. It declines if they contradict each other."""
    if old == new:
        return new
    fits = (old.data_type, old.quantization) == (new.data_type, new.quantization)
    shape = old.shape if new.shape is None else new.shape
    if old.shape is not None and new.shape is not None:
        extents = list(zip(old.shape, new.shape, strict=False))
        fits = fits and old.rank == new.rank and all(a == b or None in (a, b) for a, b in extents)
        shape = tuple(a if b is None else b for a, b in extents)
    insist(fits, f"its replacement is invalid: {new} cannot stand for {old}")
    return new.with_shape(shape)
