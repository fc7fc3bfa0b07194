"""Sequences. While positions are constants, a sequence is a list of tensors and costs no layer.

Otherwise it is packed into two tensors, whose shapes depend on the data.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import TensorProto

from armjit.errors import ModelFormatError
from armjit.graph import Tensor
from armjit.layers.counting import CumSum
from armjit.layers.elements import ScatterElements
from armjit.layers.gathering import Gather, ScatterNd
from armjit.layers.packed import ConcatPacked
from armjit.layers.reduction import Reduce
from armjit.layers.repeating import Stack
from armjit.layers.reshaping import ExpandDims
from armjit.layers.slicing import Concat, StridedSlice
from armjit.readers.onnx.builder import END, Builder
from armjit.readers.onnx.constants import data_type_of
from armjit.readers.onnx.lowering import Flag, lowers
from armjit.readers.onnx.scope import Node, Scope
from armjit.readers.onnx.values import Packed, Part, Pieces, TensorSequence
from armjit.tensors import MAX_RANK


def packed(scope: Scope, sequence: TensorSequence, name: str) -> Packed:
    """It is packed in the outermost graph that has all of it, so that a loop does not do it in each turn."""
    tensors = [t for part in sequence.parts for t in ((part,) if isinstance(part, Tensor) else part.tensors)]
    home = scope
    while home.outer is not None and not any(tensor.producer in home.network for tensor in tensors):
        home = home.outer
    build = home.builder(name)
    parts = [_packed_part(build, home, part) for part in sequence.parts]
    values, shapes = _joined(build, parts, sequence.dtype)
    return Packed(scope.capture(values), scope.capture(shapes), sequence.rank)


def _joined(build: Builder, parts: Sequence[Sequence[Tensor]], dtype: Any) -> Sequence[Tensor]:
    """Pairs of values and shapes, as one pair."""
    if not parts:
        return build.constant((), dtype), build.constant(np.empty((0, MAX_RANK), np.int64))
    return (
        parts[0] if len(parts) == 1 else [build.layer(Concat(), *side) for side in zip(*parts, strict=True)]
    )


def _packed_part(build: Builder, scope: Scope, part: Part) -> Sequence[Tensor]:
    if isinstance(part, Tensor):
        x = scope.capture(part)
        return build.reshape(x, -1), _row(build, build.shape(x))
    if isinstance(part, Packed):
        return list(map(scope.capture, part.tensors))
    whole, begins, ends = map(scope.capture, part.tensors)
    return _packed_pieces(build, replace(part, whole=whole, begins=begins, ends=ends))


def _row(build: Builder, *extents: Tensor) -> Tensor:
    filled = build.integers(*extents, build.constant([-1] * MAX_RANK, np.int64))
    return build.reshape(build.slice(filled, 0, 0, MAX_RANK), 1, MAX_RANK)


def _packed_pieces(build: Builder, pieces: Pieces) -> Sequence[Tensor]:
    x, axis, sizes = pieces.whole, pieces.axis, build.sub(pieces.ends, pieces.begins)
    before, after = build.shape(x, 0, axis), build.shape(x, axis + 1 or END)
    outer, extent, inner = build.product(before), build.extent(x, axis), build.product(after)
    # Count the ends up to each index of the axis, to find the piece that it is in.
    zeros, ones = (build.constant(n, np.int64) for n in (0, 1))
    zeros, ones = build.broadcast(zeros, build.add(extent, 1)), build.broadcast(ones, build.shape(sizes))
    ends = build.layer(ScatterElements(0, "Add"), zeros, pieces.ends, ones)
    owners = build.layer(CumSum(), build.slice(ends, 0, 0, -1))
    begin, size = (build.layer(Gather(), vector, owners) for vector in (pieces.begins, sizes))
    within = build.add(
        build.mul(_column(build, build.range(outer)), size), build.sub(build.range(extent), begin)
    )
    places = build.reshape(build.add(build.mul(begin, outer), within), -1, 1)
    rows = build.reshape(x, build.mul(outer, extent), inner)
    values = build.reshape(build.layer(ScatterNd(), rows, places, rows), -1)
    if pieces.drops_axis:
        return values, build.broadcast(_row(build, before, after), build.integers(build.shape(sizes), 1))
    is_cut = build.compare("Equal", build.range(MAX_RANK), build.extent(before, 0))
    return values, build.select(is_cut, _column(build, sizes), _row(build, build.shape(x)))


def _column(build: Builder, vector: Tensor) -> Tensor:
    return build.layer(ExpandDims((1,)), vector)


def _between(build: Builder, x: Tensor, begin: Tensor | int, end: Tensor | int, axis: int = 0) -> Tensor:
    return build.layer(StridedSlice(axes=(axis,)), x, begin=build.integers(begin), end=build.integers(end))


def _offsets(build: Builder, store: Packed) -> Tensor:
    """Where the values of each element begin, and where those of the last one end."""
    sizes = build.layer(Reduce((1,), function="Prod"), build.unary("Abs", store.shapes))
    return build.layer(CumSum(), build.integers(0, sizes))


def _constant_position(position: Tensor | None) -> int | None:
    return None if position is None or position.value is None else int(position.value.item())


def _index(build: Builder, store: Packed, position: Tensor) -> Tensor:
    """`position` from the front. Looking it up checks it."""
    return build.layer(Gather(), build.range(build.extent(store.shapes, 0)), build.scalar(position))


def element(scope: Scope, sequence: TensorSequence, position: Tensor, name: str) -> Tensor:
    build, parts = scope.builder(name), sequence.parts
    if (known := _constant_position(position)) is not None and -len(parts) <= known < len(parts):
        passed = parts[: known + 1] if known >= 0 else parts[known:]
        if elements := TensorSequence(sequence.dtype, passed).elements:
            return scope.capture(elements[-1 if known >= 0 else 0])
    if len(parts) == 1 and isinstance(pieces := parts[0], Pieces):
        whole, begins, ends = map(scope.capture, pieces.tensors)
        begin, end = (build.layer(Gather(), bounds, build.scalar(position)) for bounds in (begins, ends))
        if pieces.drops_axis:
            return build.layer(Gather(pieces.axis), whole, begin)
        return _between(build, whole, begin, end, pieces.axis)
    store = packed(scope, sequence, name)
    index, offsets = _index(build, store, position), _offsets(build, store)
    begin, end = (build.layer(Gather(), offsets, at) for at in (index, build.add(index, 1)))
    row = build.layer(Gather(), store.shapes, index)
    rank = build.layer(Reduce(), build.cast(build.compare("Greater", row, -1), np.int64))
    shape = _between(build, row, 0, rank if store.rank is None else store.rank)
    return build.expect_rank(build.reshape(_between(build, store.values, begin, end), shape), store.rank)


def _spliced(node: Node, store: Packed, begin: Tensor, end: Tensor, *new: Tensor) -> TensorSequence:
    """With `new` in the place of the elements from `begin` up to `end`."""
    first, last = (node.layer(Gather(), _offsets(node, store), at) for at in (begin, end))
    head = Packed(_between(node, store.values, 0, first), _between(node, store.shapes, 0, begin), store.rank)
    tail = Packed(_between(node, store.values, last, END), _between(node, store.shapes, end, END), store.rank)
    return TensorSequence(store.values.info.dtype, (head, *new, tail))


def _require_type(sequence: TensorSequence, *tensors: Tensor) -> None:
    for x in tensors:
        if x.info.dtype != sequence.dtype:
            raise ModelFormatError(f"a sequence of {sequence.dtype} cannot hold {x.info}")


@lowers("SequenceEmpty")
def sequence_empty(node: Node, *, dtype: int = TensorProto.FLOAT) -> TensorSequence:
    return TensorSequence(data_type_of(dtype).dtype)


@lowers("SequenceConstruct")
def sequence_construct(node: Node, first: Tensor, *rest: Tensor) -> TensorSequence:
    sequence = TensorSequence(first.info.dtype, (first, *rest))
    _require_type(sequence, *rest)
    return sequence


@lowers("SplitToSequence")
def split_to_sequence(
    node: Node, x: Tensor, split: Tensor | None = None, *, axis: int = 0, keepdims: Flag = 1
) -> TensorSequence:
    extent = node.extent(x, axis)
    if split is not None and node.known_rank(split) > 0:
        sizes = node.integers(split)
        # A negative size is given so much weight that the sum cannot fit.
        weights = node.select(node.compare("Less", sizes, 0), node.add(extent, 1), sizes)
        misfit = node.compare("NotEqual", node.layer(Reduce(), weights), extent)
        ends = node.unless(node.layer(CumSum(), sizes), misfit, "its sizes do not make up the axis")
        return TensorSequence(x.info.dtype, (Pieces(x, node.sub(ends, sizes), ends, axis, False),))
    size = node.constant(1, np.int64) if split is None else node.cast(split, np.int64)
    size = node.unless(size, node.compare("Less", size, 1), "its size is not positive")
    begins = node.mul(node.range(node.div(node.add(extent, node.sub(size, 1)), size)), size)
    # ONNX would ignore `keepdims` beside a size. ONNX Runtime does not, which PyTorch's unbind relies on.
    drops_axis = not keepdims and (size.value is None or size.value.item() == 1)
    if drops_axis:
        begins = node.reshape(begins, extent)  # refuses a size that turns out to be over 1
    ends = node.binary("Minimum", node.add(begins, size), extent)
    return TensorSequence(x.info.dtype, (Pieces(x, begins, ends, axis, drops_axis),))


@lowers("SequenceLength")
def sequence_length(node: Node, sequence: TensorSequence) -> Tensor:
    runs = [part for part in sequence.parts if not isinstance(part, Tensor)]
    length = node.constant(len(sequence.parts) - len(runs), np.int64)
    for part in runs:
        length = node.add(length, node.extent(node.scope.capture(part.tensors[1]), 0))
    return length


@lowers("SequenceAt")
def sequence_at(node: Node, sequence: TensorSequence, position: Tensor) -> Tensor:
    return element(node.scope, sequence, position, node.name)


@lowers("SequenceInsert")
def sequence_insert(
    node: Node, sequence: TensorSequence, x: Tensor, position: Tensor | None = None
) -> TensorSequence:
    _require_type(sequence, x)
    parts, known = sequence.parts, _constant_position(position)
    if position is None:
        return replace(sequence, parts=(*parts, x))
    if known is not None and (known == 0 or (sequence.elements and abs(known) <= len(parts))):
        return replace(sequence, parts=(*parts[:known], x, *parts[known:]))
    store, position = packed(node.scope, sequence, node.name), node.cast(node.scalar(position), np.int64)
    count = node.extent(store.shapes, 0)
    # A position before the first must not wrap a second time. The next look-up refuses count + 1.
    index = node.select(node.compare("Less", position, 0), node.add(position, count), position)
    index = node.select(node.compare("Less", index, 0), node.add(count, 1), index)
    return _spliced(node, store, index, index, x)


@lowers("SequenceErase")
def sequence_erase(node: Node, sequence: TensorSequence, position: Tensor | None = None) -> TensorSequence:
    position, parts = position or node.constant(-1, np.int64), sequence.parts
    known = _constant_position(position)
    if known is not None and sequence.elements and -len(parts) <= known < len(parts):
        return replace(sequence, parts=(*parts[:known], *parts[known:][1:]))
    store = packed(node.scope, sequence, node.name)
    index = _index(node, store, position)
    return _spliced(node, store, index, node.add(index, 1))


@lowers("ConcatFromSequence")
def concat_from_sequence(node: Node, sequence: TensorSequence, *, axis: int, new_axis: Flag = 0) -> Tensor:
    if elements := sequence.elements:
        y = node.layer(Stack(axis) if new_axis else Concat(axis), *map(node.scope.capture, elements))
    else:
        y = node.layer(ConcatPacked(axis, bool(new_axis)), *packed(node.scope, sequence, node.name).tensors)
    return node.expect_rank(y, None if sequence.rank is None else sequence.rank + new_axis)
