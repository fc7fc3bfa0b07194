"""What the lay-out stage gives: each piece of work for a kernel, with the strides of all that it touches.

A dispatch says what is computed from which memory. It knows nothing of tiles, threads or packed weights.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from typing import NamedTuple, TypeAlias

from armjit.backends.cpu_acc.ir.buffers import Address, Buffer
from armjit.backends.cpu_acc.ir.control import Control, Interface
from armjit.backends.cpu_acc.ir.terms import Term
from armjit.backends.cpu_acc.ir.views import View
from armjit.backends.cpu_acc.ir.weights import BlockWeights, Weights
from armjit.backends.cpu_acc.kernels.arguments import Scalar
from armjit.backends.cpu_acc.kernels.transforms import Transform
from armjit.backends.cpu_acc.staging import ElementType
from armjit.backends.cpu_acc.staging.dot import DotInstruction
from armjit.backends.cpu_acc.users.function import UserFunction
from armjit.graph import Layer
from armjit.layers.window import Slide
from armjit.tensors import Array, Dims


@dataclass(kw_only=True, eq=False)
class Dispatch:
    epilogue: Term
    """It ends in the store of the result. Its views have the kernel's axes, with the vector axis last."""
    layers: Sequence[Layer] = ()
    overwrites: Buffer | None = None
    """An operand of the epilogue whose memory the result may take, if no later dispatch reads it."""

    def __str__(self) -> str:
        own = [each.name for each in fields(self)[len(fields(Dispatch)) :] if each.repr]
        values = {name: getattr(self, name) for name in (*own, "epilogue")}
        details = "".join(f"\n  {name}: {value}" for name, value in values.items() if value is not None)
        return f"{type(self).__name__} for {_names(self.layers)}{details}"

    @property
    def target(self) -> View:
        view: View = self.epilogue.payload
        return view

    def sources(self) -> list[Address]:
        """What the kernel reads before its epilogue. The result never takes the memory of these."""
        raise NotImplementedError


@dataclass(kw_only=True, eq=False)
class MapDispatch(Dispatch):
    """The epilogue alone, for each element.

    Its views have the target's shape; any axis may be the vector's.
    """

    def sources(self) -> list[Address]:
        return []


class Rows(NamedTuple):
    """The left matrix of a product, as it lies. A row is one contiguous run of elements at each tap."""

    start: View
    """Where each row starts. It has three batch axes, and then those along which the rows lie."""
    taps: Dims
    """The offsets from there."""
    run: int
    slack: int = 0
    """So many elements after a run may be read, if they are multiplied by zero."""

    def __str__(self) -> str:
        return f"rows at {self.start}, each of {len(self.taps)} x {self.run}"


class GemmOperands(NamedTuple):
    dot: DotInstruction
    data: Rows
    weights: Weights | BlockWeights | View
    """Constants to pack, or a result as [batch, batch, batch, step, channel, element of the step]."""
    channels: int
    tile_rows: int | None
    """The number of rows to choose the microkernel's tile for. None if that should suit any number."""
    counts_items: bool = False
    """Whether the rows are a batch's items or tokens, of which there is often just one, and not pixels."""

    def __str__(self) -> str:
        return f"{self.data}, times {self.weights}, in {self.dot.data}"

    def sources(self) -> list[Address]:
        return [self.data.start.address, *([self.weights.address] if isinstance(self.weights, View) else [])]


@dataclass(kw_only=True, eq=False)
class GemmDispatch(Dispatch):
    """The epilogue's axes are three batch axes, one or two for the rows, and the channels."""

    operands: GemmOperands
    stays_cached: bool = field(default=False, repr=False)
    """Whether its weights are still near when it runs again, so that prefetching them would only cost."""

    def sources(self) -> list[Address]:
        return self.operands.sources()


@dataclass(kw_only=True, eq=False)
class WinogradDispatch(Dispatch):
    """The axes of the data and the epilogue are batch, row, column and channel."""

    data: View
    weights: Weights
    dot: DotInstruction
    slides: Sequence[Slide]
    transforms: tuple[Transform, Transform]

    def sources(self) -> list[Address]:
        return [self.data.address]


@dataclass(kw_only=True, eq=False)
class WindowDispatch(Dispatch):
    """A depthwise convolution or a pool. The epilogue's axes are batch, row, column and channel."""

    function: str
    element: ElementType
    """In which the windows are summed."""
    dot: DotInstruction | None = None
    """What multiplies integers, whose `source` then gives them as that takes them."""
    padding: float = field(default=0, repr=False)
    slides: Sequence[Slide]
    weights: Weights | None
    source: Term
    """The input, on the same axes. With a producer it is that one's epilogue, on batch, pixel and channel."""
    producer: GemmOperands | None

    def sources(self) -> list[Address]:
        return _loaded(self.source) + (self.producer.sources() if self.producer else [])


@dataclass(kw_only=True, eq=False)
class SeparableDispatch(Dispatch):
    """A window, and the pointwise convolution of its result. That only ever has a strip of rows in memory.

    The epilogue's axes are batch, row, 1, column and channel.
    """

    window: WindowDispatch
    operands: GemmOperands

    def sources(self) -> list[Address]:
        return self.window.sources() + _loaded(self.window.epilogue)


@dataclass(kw_only=True, eq=False)
class ReductionDispatch(Dispatch):
    """The axes are some outer ones, the lines and their elements.

    With `across`, the last two change places.
    """

    function: str
    source: Term
    across: int
    """With 0, one line is reduced at a time, by vectors along it. Otherwise so many lines are reduced side
    by side, one in each lane, which suits lines whose elements lie far apart.
    """
    exponentials: Array | None = None
    scale: float | None = None
    epsilon: float | None = None

    def sources(self) -> list[Address]:
        return _loaded(self.source)


@dataclass(kw_only=True, eq=False)
class GatherDispatch(Dispatch):
    """The epilogue's axes are batch, outer, position and column."""

    indices: Term
    """On batch, position and the indexed axes."""
    source: Term
    """On batch, outer, each of the indexed axes and column."""
    packed_rows: int = 0
    """If the source is a product's packed weights: its rows, which lie along two axes there."""

    def sources(self) -> list[Address]:
        return _loaded(self.indices) + _loaded(self.source)


@dataclass(kw_only=True, eq=False)
class ResizeDispatch(Dispatch):
    """The axes are batch, row, column and channel."""

    source: Term
    tables: Sequence[Address]
    """For each output row, and column: its two neighbours and the bits of the second one's share."""
    blends: tuple[bool, bool]

    def sources(self) -> list[Address]:
        return _loaded(self.source)


@dataclass(kw_only=True, eq=False)
class FourierDispatch(Dispatch):
    """The axes are the position in a row, and the rows. The epilogue stores the real parts."""

    source: Term
    imaginary: Term
    length: int

    def sources(self) -> list[Address]:
        return _loaded(self.source)


@dataclass(kw_only=True, eq=False)
class QuantizeDispatch(Dispatch):
    """The data of a product with low-bit weights. It only stores, as `kernels.low_bit` describes."""

    source: Term
    """On rows and columns."""
    block: int
    piece: int
    rescales: bool

    def sources(self) -> list[Address]:
        return _loaded(self.source)


class Scoring(NamedTuple):
    """Queries are [batch, head, group, query, feature]. Keys and values lack the group."""

    queries: View
    keys: View
    values: View
    score: Term
    """From a scaled product to its score."""
    position: Term
    length: Term
    """Those two are on the batch."""
    scale: float
    causal: bool
    window: int

    def __str__(self) -> str:
        return f"{self.queries} on {self.keys} for {self.values}\n    {self.score}"

    def sources(self) -> list[Address]:
        loaded = [address for term in (self.score, self.position, self.length) for address in _loaded(term)]
        return [self.queries.address, self.keys.address, self.values.address, *loaded]


@dataclass(kw_only=True, eq=False)
class AttentionDispatch(Dispatch):
    """The epilogue has the queries' axes. The score's are batch, head, group, key and query."""

    scoring: Scoring
    sink: Term
    """On head and group."""
    nan_as_zero: bool

    def sources(self) -> list[Address]:
        return self.scoring.sources() + _loaded(self.sink)


@dataclass(kw_only=True, eq=False)
class ChunksDispatch(Dispatch):
    """Attention to each chunk of keys by itself. It only stores, on batch, head, group, query, chunk and sum.

    The score's axes are batch, head, group, query and key.
    """

    scoring: Scoring

    def sources(self) -> list[Address]:
        return self.scoring.sources()


@dataclass(kw_only=True, eq=False)
class MergeDispatch(Dispatch):
    """From the results of a `ChunksDispatch` to those of an `AttentionDispatch`."""

    partials: View
    sink: Term
    nan_as_zero: bool

    def sources(self) -> list[Address]:
        return [self.partials.address, *_loaded(self.sink)]


def _loaded(term: Term) -> list[Address]:
    return [view.address for view in term.views()]


@dataclass(eq=False)
class PlainDispatch:
    """A call of a plain Numba function. Dense views become its arrays, and integers stay as they are."""

    function: Callable[..., None] | UserFunction
    operands: Sequence[View | Scalar | int]
    cycles: int
    divided: int = 0
    """Threads may each take a part of the first axis of so many leading operands."""
    traffic: int | None = None
    """The bytes that it reads and writes, if not all of its arrays."""
    layers: Sequence[Layer] = ()
    span: int | None = None
    """An extent that threads may divide instead. The function gets its part's ends, after the arrays."""

    def __str__(self) -> str:
        operands = ", ".join(str(x.value if isinstance(x, Scalar) else x) for x in self.operands)
        return f"PlainDispatch for {_names(self.layers)}\n  {self.function.__name__}({operands})"


def _names(layers: Sequence[Layer]) -> str:
    return ", ".join(dict.fromkeys(layer.name for layer in layers))


Step: TypeAlias = Dispatch | PlainDispatch | Control


class Layout(NamedTuple):
    steps: list[Step]
    interface: Interface

    def __str__(self) -> str:
        return "\n".join(map(str, self.steps))
