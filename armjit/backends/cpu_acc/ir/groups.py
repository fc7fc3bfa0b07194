"""What the schedule stage gives: the layers in groups, each of which is laid out as a whole."""

from dataclasses import dataclass, field
from textwrap import indent
from typing import NamedTuple

from armjit.graph import Layer, Network, Tensor


@dataclass(eq=False)
class Group:
    """Layers that share a kernel. Only the last one's result is stored.

        producer ─▶ anchor ─▶ epilogue ─▶ result

    The anchor decides which kernel that is. Without one, the elementwise layers get a plain loop.
    """

    anchor: Layer | None = None
    epilogue: list[Layer] = field(default_factory=list)
    """Elementwise layers, in order."""
    producer: "Group | None" = None
    """What makes the anchor's first input, if that is computed straight into the form that the anchor reads.
    """

    blocks: "list[Schedule]" = field(default_factory=list)
    """Those of a loop or a branch."""

    def __str__(self) -> str:
        parts = [f"({self.producer})"] if self.producer else []
        for layer in self.members:
            fused = f"+{layer.activation.function}" if layer.activation else ""
            parts.append(f"{layer.type}{fused} {layer.name!r}")
        return "\n".join([" > ".join(parts), *(indent(str(block), "    ") for block in self.blocks)])

    @property
    def members(self) -> list[Layer]:
        return [self.anchor, *self.epilogue] if self.anchor else self.epilogue

    @property
    def layers(self) -> list[Layer]:
        """The producer's, and its own."""
        return [*(self.producer.layers if self.producer else ()), *self.members]

    @property
    def first(self) -> Layer:
        return self.members[0]

    @property
    def result(self) -> Tensor:
        return self.members[-1].outputs[0]


class Schedule(NamedTuple):
    network: Network
    groups: list[Group]
    """In the order in which they run."""

    def __str__(self) -> str:
        return "\n".join(map(str, self.groups))
