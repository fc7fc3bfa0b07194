"""The steps of a program, and the memory that they work on."""

import math
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from armjit.backends.cpu_acc.instruction_sets import InstructionSet
from armjit.backends.cpu_acc.kernels.expression import Access, Expression, Node
from armjit.backends.cpu_acc.kernels.kernel import Kernel
from armjit.backends.cpu_acc.lowering import terms
from armjit.backends.cpu_acc.lowering.maps import MapAxes, cycles_per_element, tile_map
from armjit.backends.cpu_acc.lowering.terms import Term
from armjit.backends.cpu_acc.lowering.views import (
    Address,
    Buffer,
    Encoding,
    Space,
    View,
)
from armjit.backends.cpu_acc.staging.values import F32, F64, Kind
from armjit.tensors import Array, Dims

Bound: TypeAlias = dict[str, int | Address]

_SHARED_CYCLES = 2_000
"""Below this, handing a kernel to other threads costs more than it saves."""
_TILE_CYCLES = 4_000
"""Enough work to hide the cost of claiming a tile."""
_LONG_TILE_CYCLES = 30_000
_TILES_PER_THREAD, _MOST_TILES_PER_THREAD = 4, 32
"""So that a thread that is late leaves something for the others to take."""
_UNINTERRUPTED_CYCLES = 100_000_000
"""The most work in one tile, which Ctrl-C cannot interrupt."""


@dataclass(slots=True)
class Step:
    kernel: Kernel
    arguments: Bound
    tiles: int
    cycles: float
    """A rough estimate."""
    shared: bool
    scratch: int
    macs: int
    layers: Sequence[str]
    traffic: int
    may_overwrite: tuple[Buffer, Buffer] | None = None
    """An input and an output that could be one buffer, if this is the last step to use the input."""


@dataclass
class Plan:
    isa: InstructionSet
    threads: int
    steps: list[Step] = field(default_factory=list)
    layers: Sequence[str] = ()
    """The layers that the next steps belong to."""
    fault: Buffer = field(default_factory=lambda: Buffer("fault", 24, position=-1))
    """Where a kernel reports its step, a bad index and the extent."""
    _constants: dict[int, tuple[Array, Buffer]] = field(default_factory=dict)

    def constant(self, array: Array) -> Address:
        if id(array) not in self._constants:
            buffer = Buffer("constant", array.nbytes, np.require(array, requirements=["C", "A"]))
            self._constants[id(array)] = array, buffer
        return Address(self._constants[id(array)][1])

    def constant_view(self, array: Array, zero: int = 0) -> View:
        return View.dense(self.constant(array).buffer, Encoding(array.dtype, zero), array.shape)

    def allocate(
        self, name: str, encoding: Encoding, shape: Dims, order: Sequence[int] | None = None, slack: int = 0
    ) -> View:
        size = math.prod(shape) * encoding.dtype.itemsize + slack
        return View.dense(Buffer(name, size), encoding, shape, order)

    def tiles_for(self, cycles: float) -> int:
        """Into how many tiles so much work should be cut: for the threads, and for Ctrl-C to be heard."""
        threads = min(self.threads, int(2 * cycles / (_SHARED_CYCLES or 1))) if self._shares(cycles) else 1
        for_threads = 1
        if threads > 1:
            # A long kernel gets more tiles still, so that no thread waits long for another's last one.
            most = min(
                max(int(cycles / threads / _LONG_TILE_CYCLES), _TILES_PER_THREAD), _MOST_TILES_PER_THREAD
            )
            for_threads = threads * min(int(cycles / _TILE_CYCLES / threads) or 1, most)
        return max(for_threads, math.ceil(cycles / _UNINTERRUPTED_CYCLES), 1)

    def _shares(self, cycles: float) -> bool:
        return self.threads > 1 and cycles >= _SHARED_CYCLES

    def add(
        self,
        kernel: Kernel,
        arguments: Bound,
        tiles: int,
        cycles: float,
        traffic: int,
        macs: int = 0,
        scratch: int = 0,
    ) -> None:
        shared = tiles > 1 and self._shares(cycles)
        self.steps.append(Step(kernel, arguments, tiles, cycles, shared, scratch, macs, self.layers, traffic))

    def bind(
        self,
        arguments: Bound,
        part: str,
        term: Term,
        space: Space,
        target: View | None = None,
        select: Callable[[View], View] | None = None,
    ) -> Expression:
        """`term` as an expression over `space`, stored in `target` if given. Its arguments go under `part`.

        A tensor that the space cannot express is copied first. `select` then picks a part of each view.
        """
        if target is not None:
            term = Term("store", terms.storage_kind(target.encoding.dtype), (term,), payload=target)
        numbers: dict[Term, int] = {}
        nodes = []
        for i, item in enumerate(term.walk()):
            numbers[item], detail, name = i, item.detail, f"{part}.{i}"
            if item.operation == "number":
                arguments[name] = as_word(item.payload, item.kind)
            elif item.operation == "table":
                arguments[name] = item.payload
            elif item.payload is not None:
                view = space.arrange(item.payload) or self._rearranged(item.payload, space)
                detail = _bind_view(arguments, name, select(view) if select else view, item.kind)
            nodes.append(Node(item.operation, tuple([numbers[operand] for operand in item.operands]), detail))
        return Expression(tuple(nodes))

    def bind_tail(
        self,
        arguments: Bound,
        term: Term,
        space: Space,
        target: View,
        select: Callable[[View], View] | None = None,
    ) -> Expression:
        """A kernel's tail, which stores `term` in `target`'s encoding."""
        return self.bind(arguments, "tail", terms.encode(term, target.encoding), space, target, select)

    def _rearranged(self, view: View, space: Space) -> View:
        copy = self.copied(view.broadcast(space.shape), space.order)
        return copy.transposed(space.order).regrouped(space.dims)

    def copied(self, view: View, order: Sequence[int] | None = None) -> View:
        copy = self.allocate(view.address.buffer.name, view.encoding, view.shape, order)
        self.assign(terms.stored(view), copy)
        return copy

    def fill(self, target: View, value: Array) -> None:
        """Set every element to the stored `value`."""
        bits = np.dtype(f"i{target.itemsize}")
        word = value.astype(target.encoding.dtype).view(bits).item()
        self.assign(terms.number(word, terms.storage_kind(bits)), target._replace(encoding=Encoding(bits)))

    def assign(self, term: Term, target: View) -> None:
        """Evaluate `term`, which gives stored values, for each element of `target`."""
        if not target.size:
            return
        views = [target, *(view.broadcast(target.shape) for view in term.views())]
        axes = MapAxes.of(views, self.isa.lanes)
        arguments: Bound = {}
        tail = self.bind(arguments, "tail", term, axes.space, target)
        cycles = target.size * cycles_per_element(tail, self.isa.lanes)
        kernel, tiling = tile_map(tail, axes, self.isa.lanes, self.tiles_for(cycles))
        arguments.update(numbered("extent", axes.outer), **tiling._asdict())
        tiles = math.prod(axes.outer) * tiling.row_blocks * tiling.column_blocks
        self.add(kernel, arguments, tiles, cycles, traffic_of(views))


def _bind_view(arguments: Bound, name: str, view: View, kind: Kind) -> Access:
    *outer, lane = view.strides
    arguments[name] = view.address
    varies = any(stride and extent > 1 for stride, extent in zip(outer, view.shape, strict=False))
    moves = varies or view.address.buffer.array is None
    if moves:
        for axis, stride in enumerate(outer):
            arguments[f"{name}.{axis}"] = stride
    if view.is_contiguous_along(-1):
        return Access(kind, "contiguous", moves)
    if lane:
        arguments[f"{name}.lane"] = lane
    return Access(kind, "strided" if lane else "broadcast", moves)


def as_word(value: float, kind: Kind = F32) -> int:
    """An argument whose first bytes are `value`."""
    if kind is F32:
        with np.errstate(over="ignore"):
            return int(np.float32(value).view(np.uint32))
    return int(struct.unpack("q", struct.pack("d", value))[0] if kind is F64 else value)


def traffic_of(views: Sequence[View]) -> int:
    """The bytes of these views' distinct elements."""
    return sum(
        v.itemsize * math.prod([n for n, stride in zip(v.shape, v.strides, strict=True) if stride])
        for v in views
    )


def numbered(stem: str, values: Sequence[int]) -> Bound:
    """One argument for each axis."""
    return {f"{stem}{axis}": value for axis, value in enumerate(values)}
