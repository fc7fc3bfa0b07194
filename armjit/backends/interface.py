"""What a backend provides."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from armjit.backends.handles import HostMemory, TensorHandleFactory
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
    checking: bool = False
    """Guard every buffer and poison working memory, at some cost in speed."""


class Workload:
    """A subgraph, ready to run. Several threads may run it at once."""

    def run(self, inputs: Sequence[Array], outputs: Sequence[Array] | None = None) -> list[Array]:
        """The results, in `outputs` if given, else in fresh arrays.

        All arrays are C-contiguous and aligned, with exactly the subgraph's shapes and types. A backend
        with memory of its own gets handles in place of arrays, and is always given `outputs`.
        """
        raise NotImplementedError

    def save(self) -> tuple[Any, list[Array]] | None:
        """JSON values and arrays from which `Backend.restore` remakes this workload, if it can."""
        return None


class SubgraphViews(NamedTuple):
    """A backend's verdict on a subgraph. It lists each layer exactly once."""

    substituted: Sequence[tuple[Sequence["Layer"], "Network"]] = ()
    """Layers, and their replacement. Its inputs and outputs match those of `subgraph.extract(layers)`."""
    deleted: Sequence["Layer"] = ()
    """Layers that change nothing, to be bypassed."""
    failed: Sequence["Layer"] = ()
    """If there are any, the whole subgraph goes to other backends."""
    untouched: Sequence["Layer"] = ()


class Backend:
    """One instance serves one model, with all of its shapes."""

    id: str
    all_or_nothing = False
    """Whether it drops out as soon as it refuses one layer."""
    has_float16 = False
    """Whether it computes in float16, so that the option `float16` is of use."""
    supports_sub_tensors = False
    """Whether the parts of a Concat or a Splitter can be views of the whole."""

    def __init__(self, options: BackendOptions | None = None) -> None:
        self.options = options or BackendOptions()

    @classmethod
    def is_available(cls) -> bool:
        """Whether it can run on this machine."""
        return True

    def acquire(self) -> None:
        """Set up what its workloads share, such as a device's context."""

    def release(self) -> None:
        """Undo `acquire`. The model is closed or gone."""

    def handle_factories(self) -> Sequence[TensorHandleFactory]:
        """The kinds of memory that its workloads take and give, best first."""
        return [HostMemory(f"{self.id}/Host")]

    def refusal(self, layer: "Layer") -> str | None:
        """Why this backend cannot run `layer`, or None if it can.

        While shapes are unknown, the answer goes by types and parameters alone.
        """
        raise NotImplementedError

    def fuses(self, layer: "Layer") -> bool:
        """Whether it applies `layer.activation` to such a layer."""
        return False

    def runs_in_place(self, layer: "Layer") -> bool:
        """Whether such a layer's output may take over the memory of an input."""
        return False

    def runs_method(self, layer: "Layer") -> bool:
        """Whether it can run this convolution by the `method` that it asks for."""
        return False

    def optimize_subgraph(self, layers: Sequence["Layer"]) -> SubgraphViews:
        """What becomes of the layers of one subgraph, which are in order and not to be edited."""
        return SubgraphViews(untouched=layers)

    def create_workload(self, subgraph: "Network") -> Workload:
        """Prepare a network of accepted layers. It has its own Input, Output and Constant layers."""
        raise NotImplementedError

    def fingerprint(self) -> str:
        """All that its answers and saved workloads depend on, such as its version and the CPU.

        Plans are cached on disk only if each of a model's backends gives one.
        """
        return ""

    def restore(self, record: Any, arrays: Sequence[Array]) -> Workload:
        """The workload whose `save` gave these, or a LookupError if it has to be made afresh.

        The arrays are read-only and aligned to 64 bytes.
        """
        raise NotImplementedError
