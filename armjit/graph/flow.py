"""If and While as a traced network has them: each shape inside and each condition is an expression."""

from collections.abc import Sequence
from typing import NamedTuple

from armjit.extents import Extent
from armjit.graph.network import Network
from armjit.layers.operation import MANY, Element, Infos
from armjit.layers.symbolic import Defining
from armjit.tensors import Dims, Shape, TensorInfo


class Block(NamedTuple):
    """A nested network. It takes all inputs of its layer."""

    network: Network
    start: Extent
    """A symbol that is defined where the block starts. Guards that only hold inside it wait for that."""
    passed_on: tuple[int, ...] = ()
    """The values that its layer's `symbols` have after it."""


class Flow(Defining, abstract=True, eq=False):
    arity = (0, MANY)
    results: tuple[TensorInfo, ...]
    blocks: tuple[Block, Block]
    condition: int
    """It holds unless it is 0."""
    symbols: tuple[Extent, ...]

    def elements(self, inputs: Infos) -> list[Element]:
        return [(info.data_type, info.quantization) for info in self.results]

    def shapes(self, *inputs: Dims) -> Sequence[Shape]:
        return [info.shape for info in self.results]


class Branch(Flow, abstract=True, eq=False, type_name="If"):
    """Runs the first block if the condition holds, else the second. `symbols` are the extents that differ."""


class Loop(Flow, abstract=True, eq=False, type_name="While"):
    """Runs the first block, which reads what the condition needs.

    While that holds, it runs the body and repeats.

    `symbols` change from turn to turn: first the turn's number, then extents of the tensors that grow. They
    start as `initial`, and their last values are known after the loop as `final`. The body's first `carried`
    outputs replace the first inputs. Each further one is a part of a result, which begins at its row in
    `starts`.
    """

    initial: tuple[int, ...]
    final: tuple[Extent, ...]
    carried: int
    starts: tuple[int, ...]
    may_not_end: bool = True
    """Whether `limits.loop_turns` holds for it."""


def nested_networks(network: Network) -> list[Network]:
    """`network`, and those of all its branches and loops at any depth."""
    found = [network]
    for each in found:
        flows = [layer.operation for layer in each.layers if isinstance(layer.operation, Flow)]
        found += [block.network for flow in flows for block in flow.blocks]
    return found
