"""What a backend provides."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol

from armjit.backends.handles import HostMemory, TensorHandleFactory
from armjit.tensors import Array, Dims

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
    own: Mapping[str, Any] = field(default_factory=dict, hash=False)
    """The backend's `option_defaults`, with what the user gave for it in `backend_options`."""
    bfloat16: bool = False
    """Whether float32 convolutions and matrix products may round their operands to bfloat16."""


class FusionRole(Enum):
    """How a layer can share a kernel with others."""

    Anchor = auto()
    """Its kernel can go on to compute elementwise layers on each result."""
    Elementwise = auto()


class KernelInfo(Protocol):
    """What a profile says of one piece of a workload, beside its time. A named tuple will do."""

    @property
    def name(self) -> str: ...

    @property
    def layers(self) -> Sequence[str]: ...

    @property
    def macs(self) -> int:
        """Its multiply-adds, by the direct method."""

    @property
    def bytes(self) -> int:
        """What it reads and writes, each byte counted once."""

    @property
    def integer(self) -> bool:
        """Whether it multiplies on the integer units."""


class Peak(NamedTuple):
    """What one thread can do at best, each per second. `bytes` counts what a large copy reads and writes."""

    float32_macs: float
    int8_macs: float
    bytes: float


class Block(NamedTuple):
    """A part of a workload's working memory, in use from kernel `first` to kernel `last`."""

    name: str
    offset: int
    size: int
    first: int
    last: int


class Placement(NamedTuple):
    """Where a layer runs. `reason` says why not on an earlier backend; it is empty on the first."""

    name: str
    type: str
    backend: str
    reason: str


class PlanMissed(Exception):
    """A guard of a workload does not hold. That is no error: another plan takes the call."""


class Workload:
    """A subgraph, ready to run. Several threads may run it at once. Only `run` is required."""

    kernels: Sequence[KernelInfo] = ()
    """Its pieces, in their order, for profiles and views."""
    arena_bytes: int = 0
    """Its working memory, for each caller."""
    blocks: Sequence[Block] = ()
    """How that is divided."""
    checks_shapes = False
    """Whether `run` takes inputs of any shape, and raises PlanMissed for those that its plan does not serve.
    """
    placement: Sequence[Placement] = ()
    """That of any layers which it hands on to the model's backends, as a loop does with its body."""

    def run(self, inputs: Sequence[Array], outputs: Sequence[Array] | None = None) -> list[Array]:
        """The results, in `outputs` if given, else in fresh arrays.

        All arrays are C-contiguous and aligned, with exactly the subgraph's shapes and types. A backend
        with memory of its own gets handles in place of arrays, and is always given `outputs`.
        """
        raise NotImplementedError

    def run_into(self, inputs: Sequence[Array], offers: Sequence[Array | None]) -> list[Array]:
        """`run`, where the outputs' shapes are not known beforehand.

        A result may use the array offered for it.
        """
        return self.run(inputs)

    def latest_shapes(self) -> Sequence[Dims] | None:
        """Those of the last run's inputs, if it checks them itself."""
        return None

    def save(self) -> tuple[Any, list[Array]] | None:
        """JSON values and arrays from which `Backend.restore` remakes this workload, if it can."""
        return None

    def time_kernels(self, inputs: Sequence[Array], runs: int) -> list[float] | None:
        """The median seconds of each of `kernels`. With None, a profile times the workload as a whole."""
        return None

    def peak(self) -> Peak | None:
        """What a profile measures the kernels against."""
        return None

    @property
    def has_code(self) -> bool:
        return type(self).code is not Workload.code

    def code(self, kernel: int) -> Mapping[str, str]:
        """The text of the kernel of this number in each form that it has, such as "Assembly"."""
        return {}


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
    symbolic_shapes = False
    """Whether one workload serves all shapes. Its subgraph then has None for the extents that vary."""
    takes_extents = False
    """Whether it compiles those extents as expressions. Only armjit's own backends can."""
    option_defaults: ClassVar[Mapping[str, Any]] = {}
    """The options of its own that `backend_options` may set. It finds them in `self.options.own`."""

    def __init__(self, options: BackendOptions | None = None) -> None:
        options = options or BackendOptions()
        self.options = replace(options, own={**self.option_defaults, **options.own})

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

    def fusion_role(self, layer: "Layer") -> FusionRole | None:
        """Whether it runs such a layer in one kernel with the others of the same `layer.kernel_group`."""
        return None

    def runs_in_place(self, layer: "Layer") -> bool:
        """Whether such a layer's output may take over the memory of an input."""
        return False

    def runs_method(self, layer: "Layer") -> bool:
        """Whether it can run this convolution by the `method` that it asks for."""
        return False

    def choose_method(self, layer: "Layer") -> str:
        """The best method for a convolution whose own is "Default"."""
        return "Default"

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
