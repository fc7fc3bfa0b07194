"""What a backend provides."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from armjit.tensors import Array

if TYPE_CHECKING:
    from armjit.graph import Layer, Network


@dataclass(frozen=True)
class BackendOptions:
    """What the user chose for one model."""

    threads: int = 1
    instruction_set: str | None = None
    """None is the best that this CPU has."""
    winograd: bool = True


class Workload:
    """A subgraph, ready to run. Several threads may run it at once."""

    def run(self, inputs: Sequence[Array], outputs: Sequence[Array] | None = None) -> list[Array]:
        """The results, in `outputs` if given, else in fresh arrays.

        All arrays are C-contiguous and aligned, with exactly the subgraph's shapes and types.
        """
        raise NotImplementedError

    def save(self) -> tuple[Any, list[Array]] | None:
        """JSON values and arrays from which `Backend.restore` remakes this workload, if it can."""
        return None


class Backend:
    """One instance serves one model, with all of its shapes."""

    id: str

    def __init__(self, options: BackendOptions | None = None) -> None:
        self.options = options or BackendOptions()

    def refusal(self, layer: "Layer") -> str | None:
        """Why this backend cannot run `layer`, or None if it can.

        While shapes are unknown, the answer goes by types and parameters alone.
        """
        raise NotImplementedError

    def fuses(self, layer: "Layer") -> bool:
        """Whether it applies `layer.activation` to such a layer."""
        return False

    def create_workload(self, subgraph: "Network") -> Workload:
        """Prepare a network of accepted layers. It has its own Input, Output and Constant layers."""
        raise NotImplementedError

    def restore(self, record: Any, arrays: Sequence[Array]) -> Workload:
        """The workload whose `save` gave these. The arrays are read-only and aligned to 64 bytes."""
        raise NotImplementedError
