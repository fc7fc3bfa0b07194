"""Which layers share a kernel."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from armjit.backends.cpu_acc.lowering.elementwise import ELEMENTWISE
from armjit.graph import Layer, Tensor

_MOST_LAYERS = 16
"""A longer tail would outgrow the registers, and take long to compile."""


@dataclass(eq=False)
class Group:
    """Elementwise layers, in order, of which only the last has a result that others read.

    They run as the tail of `head`'s kernel, if there is one.
    """

    layers: list[Layer]
    head: Layer | None = None

    @property
    def members(self) -> list[Layer]:
        return [self.head, *self.layers] if self.head else self.layers

    @property
    def first(self) -> Layer:
        return self.members[0]

    @property
    def result(self) -> Tensor:
        return self.members[-1].outputs[0]


def is_elementwise(layer: Layer) -> bool:
    return isinstance(layer.operation, ELEMENTWISE) and layer.inputs[0].info.dtype.kind != "c"


def fuse(layers: Sequence[Layer], has_tail: Callable[[Layer], bool]) -> dict[Layer, Group]:
    """The group of each layer that is elementwise or has a kernel with a tail.

    From the outputs back, a layer joins the group that holds all of its consumers, unless that would
    broadcast its result and so compute it many times.
    """
    groups: dict[Layer, Group] = {}
    for layer in reversed(layers):
        elementwise = is_elementwise(layer)
        if not elementwise and not has_tail(layer):
            continue
        result = layer.outputs[0]
        readers = {
            groups.get(consumer) if is_elementwise(consumer) else None for consumer in result.consumers
        }
        group = readers.pop() if len(readers) == 1 else None
        if (
            group is None
            or len(group.layers) >= _MOST_LAYERS
            or group.result.shape != result.shape
            or (group.head and not elementwise)
        ):
            group = Group([])
        if elementwise:
            group.layers.insert(0, layer)
        else:
            group.head = layer
        groups[layer] = group
    return groups
