"""The one use of sequences that ordinary exports have: PyTorch's split, chunk and unbind."""

import numpy as np

from armjit.errors import UnsupportedError
from armjit.graph import Tensor
from armjit.layers.counting import CumSum
from armjit.layers.gathering import Gather
from armjit.layers.reshaping import Squeeze
from armjit.layers.slicing import StridedSlice
from armjit.readers.onnx.lowering import Flag, lowers
from armjit.readers.onnx.scope import Node


@lowers("SplitToSequence", moves=True)
def split_to_sequence(
    node: Node, x: Tensor, split: Tensor | None = None, *, axis: int = 0, keepdims: Flag = 1
) -> Tensor:
    """No tensor holds a sequence. A placeholder stands for it, and each part is cut when asked for."""
    if split is None or node.known_rank(split) == 0:
        size = node.constant(1, np.int64) if split is None else node.cast(split, np.int64)
        begins = node.mul(node.range(node.div(node.add(node.extent(x, axis), node.sub(size, 1)), size)), size)
        ends = node.add(begins, size)
    else:
        ends = node.layer(CumSum(), node.integers(split))
        begins = node.sub(ends, node.integers(split))

    def cut(reader: Node, position: Tensor) -> Tensor:
        begin, end = (reader.layer(Gather(), bounds, reader.integers(position)) for bounds in (begins, ends))
        part = reader.layer(StridedSlice(axes=(axis,)), x, begin=begin, end=end)
        return part if keepdims or split else reader.layer(Squeeze((axis,)), part)

    placeholder = node.constant((), x.info.dtype)
    node.scope.reading.sequences[placeholder] = cut
    return placeholder


@lowers("SequenceAt")
def sequence_at(node: Node, sequence: Tensor, position: Tensor) -> Tensor:
    if sequence not in node.scope.reading.sequences:
        raise UnsupportedError("a sequence that is not from SplitToSequence")
    return node.scope.reading.sequences[sequence](node, position)
