"""Slices, and the ways in which LiteRT wraps and clamps their bounds."""

from dataclasses import replace

import numpy as np

from armjit.graph import Tensor
from armjit.layers.arithmetic import Comparison, Select
from armjit.layers.gathering import Gather
from armjit.layers.reduction import Reduce
from armjit.layers.slicing import Pad, Slice, StridedSlice
from armjit.readers.tflite.node import Node, converts
from armjit.tensors import MAX_RANK, Array, DataType, TensorInfo

_INT64 = TensorInfo(None, DataType.Signed64)
_MOST_ENTRIES = 2 * MAX_RANK + 1
"""One for each axis of the input and of the output, and an ellipsis."""
_BEFORE_THE_START = np.iinfo(np.int64).min
"""As a bound, -1 would mean the last element."""


@converts("SLICE")
def slice_(node: Node) -> Tensor:
    return node.add(Slice(), node[0], begin=node.integers(1), size=node.integers(2))


@converts("STRIDED_SLICE")
def strided_slice(node: Node) -> Tensor:
    operation = StridedSlice(
        begin_mask=node.option("BeginMask"),
        end_mask=node.option("EndMask"),
        shrink_axis_mask=node.option("ShrinkAxisMask"),
        ellipsis_mask=node.option("EllipsisMask"),
        new_axis_mask=node.option("NewAxisMask"),
    )
    begin, end, stride = (node.cast(node.integers(position), _INT64) for position in (1, 2, 3))
    if node.option("Offset"):
        # The end is a length, from where the slice really starts. No mask overrides it.
        start = _start(node, operation, begin, stride)
        bounds = start, node.binary("Add", start, end)
        begin, end = (node.where_negative(bound, _BEFORE_THE_START) for bound in bounds)
        operation = replace(operation, begin_mask=0, end_mask=0)
    elif operation.shrink_axis_mask and (begin.value is None or (begin.value < -1).any()):
        # A single index before the start means the first element.
        first = node.binary("Sub", 0, _extents(node, operation))
        single = _by_entry(node, _bits(operation.shrink_axis_mask))
        begin = node.add(Select(), single, node.binary("Maximum", begin, first), begin)
    return node.add(operation, node[0], begin=begin, end=end, stride=stride)


def _start(node: Node, operation: StridedSlice, begin: Tensor, stride: Tensor) -> Tensor:
    """The first index of each entry: 0 to the extent going forwards, and one less going backwards."""
    extents, backwards = _extents(node, operation), node.add(Comparison("Less"), stride, 0)
    lowest = node.binary("Sub", 0, node.cast(backwards, _INT64))
    highest = node.binary("Add", extents, lowest)
    start = node.clamped(node.where_negative(begin, node.binary("Add", begin, extents)), lowest, highest)
    edge = node.add(Select(), backwards, highest, lowest)
    return node.add(Select(), _by_entry(node, _bits(operation.begin_mask)), edge, start)


def _bits(mask: int) -> Array:
    return np.array([mask >> entry & 1 for entry in range(_MOST_ENTRIES)], bool)


def _by_entry(node: Node, values: Array) -> Tensor:
    """As many of the values as the slice has entries."""
    return node.add(Slice((0,)), values, size=node.shape_of(node.integers(1)))


def _extents(node: Node, operation: StridedSlice) -> Tensor:
    """The extent of the axis that each entry cuts. An ellipsis or a new axis cuts none, and gets 0."""
    cuts = ~_bits(operation.ellipsis_mask | operation.new_axis_mask)
    places = _by_entry(node, np.cumsum(cuts, dtype=np.int64))  # from 1, since the 0 goes in front
    from_the_back = node.binary(
        "Sub", node.binary("Sub", places, 1), node.add(Reduce(function="Max"), places)
    )
    after_ellipsis = _by_entry(node, np.logical_or.accumulate(_bits(operation.ellipsis_mask)))
    places = node.add(Select(), after_ellipsis, from_the_back, places)
    extents = node.add(Pad(((1, 0),)), node.shape_of(node[0], np.int64))
    return node.add(Gather(), extents, node.add(Select(), _by_entry(node, cuts), places, 0))
