"""Operators that select, place and count by index."""

import numpy as np

from armjit.errors import UnsupportedError
from armjit.graph import Tensor
from armjit.layers.arithmetic import Comparison, ElementwiseBinary, LogicalBinary, Select
from armjit.layers.counting import CumSum, OneHot, Range
from armjit.layers.gathering import Gather, GatherNd, ScatterNd
from armjit.layers.operation import axes_of
from armjit.layers.reduction import Reduce
from armjit.layers.reshaping import BroadcastTo, ExpandDims, Reshape, Transpose
from armjit.layers.searching import NonMaxSuppression, NonZero, TopK, Unique
from armjit.layers.slicing import Concat, Slice, StridedSlice
from armjit.readers.tflite.node import Node, Operand, converts, require
from armjit.readers.tflite.operators.weighted import weights_for_floats
from armjit.tensors import DataType, TensorInfo, inverse

_INT32 = TensorInfo(None, DataType.Signed32)
_SEGMENT_FUNCTIONS = {"SUM": "Add", "PROD": "Mul", "MAX": "Max", "MIN": "Min"}


def _scalar(node: Node, position: int) -> Tensor:
    return node.add(Reshape(()), node[position])


def _binary(node: Node, function: str, a: Operand, b: Operand) -> Tensor:
    return node.add(ElementwiseBinary(function), a, b)


def _extent(node: Node, x: Tensor, axis: int) -> Tensor:
    return node.add(Gather(), node.shape_of(x), np.array(axis, np.int32))


def _positions(node: Node, x: Tensor, axis: int) -> Tensor:
    """0, 1, 2... for each index along one of x's axes."""
    return node.add(Range(), limit=_extent(node, x, axis))


@converts("GATHER")
def gather(node: Node) -> Tensor:
    shared = node.option("BatchDims")
    operation = Gather(node.option("Axis"), shared + node.rank(1) if shared < 0 else shared)
    return node.add(operation, node[0], node.plain(node[1]))


@converts("GATHER_ND")
def gather_nd(node: Node) -> Tensor:
    return node.add(GatherNd(), node[0], node.plain(node[1]))


@converts("EMBEDDING_LOOKUP")
def embedding_lookup(node: Node) -> Tensor:
    """A quantized table stays small: only the rows that are picked become floats."""
    floats = node.result().data_type is DataType.Float32
    table = weights_for_floats(node, node[1]) if floats else node[1]
    quantization = table.info.quantization
    if not (floats and quantization):
        return node.add(Gather(), table, node[0])
    if not quantization.per_axis:
        return node.dequantized(node.add(Gather(), table, node[0]))
    if quantization.axis or any(quantization.zero_points) or table.value is None:
        raise UnsupportedError("a table that is not constant, with symmetric scales for its rows")
    rows = node.cast(node.add(Gather(), table.value, node[0]), node.result())
    return _binary(node, "Mul", rows, node.add(Gather(), quantization.broadcast(node.rank(1))[0], node[0]))


@converts("RANGE")
def range_(node: Node) -> Tensor:
    return node.finish(Range(), start=_scalar(node, 0), limit=_scalar(node, 1), delta=_scalar(node, 2))


@converts("CUMSUM")
def cumsum(node: Node) -> Tensor:
    operation = CumSum(exclusive=bool(node.option("Exclusive")), reverse=bool(node.option("Reverse")))
    return node.finish(operation, node[0], axis=node.integers(1, ()))


@converts("ONE_HOT")
def one_hot(node: Node) -> Tensor:
    operation = OneHot(axis=node.option("Axis"))
    return node.add(operation, node[0], _scalar(node, 2), _scalar(node, 3), depth=node.integers(1, ()))


@converts("TOPK_V2")
def top_k(node: Node) -> list[Tensor]:
    values, indices = node.add_layer(TopK(), [node[0]], late={"k": node.integers(1, ())})
    return [values, node.cast(indices, node.result(1))]


@converts("WHERE")
def where(node: Node) -> Tensor:
    return node.finish(NonZero(), node.plain(node[0]))


@converts("UNIQUE")
def unique(node: Node) -> list[Tensor]:
    values, _, places, _ = node.add_layer(Unique(sort=False), [node[0]])
    return [values, node.cast(places, node.result(1))]


@converts("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
def non_max_suppression(node: Node) -> list[Tensor]:
    """The indices that stay (and in V5 their scores), padded with zeros, then their number."""
    with_scores, most = node.record.name.endswith("V5"), node.integers(2, (1,))
    if with_scores and node.value(5).any():
        raise UnsupportedError("soft suppression (a sigma above 0)")
    # Here an overlap that equals the threshold suppresses too.
    overlap = np.nextafter(node.value(3).astype(np.float32), np.float32(-1))
    boxes, scores = node.add(ExpandDims(), node[0]), node.add(ExpandDims((0, 1)), node[1])
    rows = node.add(NonMaxSuppression(), boxes, scores, most, np.asarray(overlap), node[4])
    kept = node.cast(node.add(Gather(1), rows, np.array(2)), _INT32)

    def padded(x: Tensor) -> Tensor:
        zeros = node.add(BroadcastTo(), np.zeros((), x.info.dtype), target=most)
        return node.add(Slice((0,)), node.add(Concat(), x, zeros), size=most)

    lists = [kept, node.add(Gather(), node[1], kept)] if with_scores else [kept]
    return [*map(padded, lists), _extent(node, kept, 0)]


@converts("SCATTER_ND")
def scatter_nd(node: Node) -> Tensor:
    updates = node.plain(node[1])
    zeros = node.add(BroadcastTo(), np.zeros((), updates.info.dtype), target=node.integers(2))
    return node.add(ScatterNd("Add"), zeros, node[0], updates)


@converts("SPARSE_TO_DENSE")
def sparse_to_dense(node: Node) -> Tensor:
    node.option("ValidateIndices")  # it asks for a check of their order, which changes no result
    indices = node[0] if node.rank(0) == 2 else node.add(Reshape((-1, 1)), node[0])
    count = node.add(Slice((0,), (1,)), node.shape_of(indices))
    values = node.add(BroadcastTo(), node.plain(node[2]), target=count)
    background = node.add(BroadcastTo(), node.plain(_scalar(node, 3)), target=node.integers(1))
    return node.add(ScatterNd(), background, indices, values)


@converts("SEGMENT_SUM", *(f"UNSORTED_SEGMENT_{name}" for name in _SEGMENT_FUNCTIONS))
def segments(node: Node) -> Tensor:
    """Negative ids are dropped: they go to a spare first row."""
    function, data = _SEGMENT_FUNCTIONS[node.record.name.rpartition("_")[2]], node[0]
    dtype, ids = data.info.dtype, node.cast(node[1], _INT32)
    require(dtype.kind in "fi" and not data.info.quantization, f"it cannot take {data.info}")
    rows = _binary(node, "Maximum", _binary(node, "Add", ids, 1), 0)
    count = node.add(Reduce(function="Max"), rows) if node.record.name == "SEGMENT_SUM" else node[2]
    count = _binary(node, "Add", node.add(Reshape((1,)), node.cast(count, _INT32)), 1)
    row_shape = node.add(Slice((node.rank(1),), (-1,)), node.shape_of(data))
    bounds = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    neutral = np.array({"Add": 0, "Mul": 1, "Max": bounds.min, "Min": bounds.max}[function], dtype)
    start = node.add(BroadcastTo(), neutral, target=node.add(Concat(), count, row_shape))
    combined = node.add(ScatterNd(function), start, node.add(ExpandDims((-1,)), rows), data)
    return node.add(StridedSlice((1,), (0,), end_mask=1), combined)


@converts("DYNAMIC_UPDATE_SLICE")
def dynamic_update_slice(node: Node) -> Tensor:
    """Gathers and a Select, so that no shape depends on where the update goes."""
    x, update, starts, rank = node[0], node[1], node.cast(node.integers(2), _INT32), node.rank(0)
    spread, inside = node.plain(update), node.network.constant(True)
    for axis, (outer, inner) in enumerate(zip(node.dims(0), node.dims(1, rank), strict=True)):
        if x.info.is_static and update.info.is_static:
            require(inner <= outer, f"an update of {update.info} does not fit into {x.info}")
            if inner == outer:
                continue
            if not inner:
                return x
        size = _extent(node, update, axis)
        room = _binary(node, "Sub", _extent(node, x, axis), size)
        start = _clamped(node, node.add(Gather(), starts, np.array(axis, np.int32)), room)
        wanted = _binary(node, "Sub", _positions(node, x, axis), start)
        nearest = _clamped(node, wanted, _binary(node, "Sub", size, 1))
        spread = node.add(Gather(axis), spread, nearest)
        hit = node.add(Reshape((-1, *[1] * (rank - 1 - axis))), node.add(Comparison(), wanted, nearest))
        inside = node.add(LogicalBinary(), inside, hit)
    return node.add(Select(), inside, spread, node.plain(x))


def _clamped(node: Node, x: Tensor, highest: Tensor) -> Tensor:
    return _binary(node, "Maximum", _binary(node, "Minimum", x, highest), 0)


@converts("REVERSE_SEQUENCE")
def reverse_sequence(node: Node) -> Tensor:
    front = axes_of((node.option("BatchDim"), node.option("SeqDim")), node.rank(0))
    order = (*front, *(axis for axis in range(node.rank(0)) if axis not in front))
    x = node.add(Transpose(order), node[0])
    steps, lengths = _positions(node, x, 1), node.add(Reshape((-1, 1)), node.cast(node[1], _INT32))
    mirrored = _binary(node, "Sub", _binary(node, "Sub", lengths, 1), steps)
    sources = node.add(Select(), node.add(Comparison("Less"), steps, lengths), mirrored, steps)
    return node.add(Transpose(inverse(order)), node.add(Gather(1, batch_dims=1), x, sources))


@converts("MATRIX_DIAG")
def matrix_diag(node: Node) -> Tensor:
    x, places = node.plain(node[0]), _positions(node, node[0], -1)
    diagonal = node.add(Comparison(), node.add(ExpandDims((1,)), places), places)
    return node.add(Select(), diagonal, node.add(ExpandDims((-1,)), x), np.zeros((), x.info.dtype))


@converts("MATRIX_SET_DIAG")
def matrix_set_diag(node: Node) -> Tensor:
    x, values = node.plain(node[0]), node.plain(node[1])
    rows = node.add(ExpandDims((1,)), _positions(node, x, -2))
    last = _binary(node, "Sub", _extent(node, values, -1), 1)
    by_row = node.add(Gather(-1), values, _binary(node, "Minimum", rows, last))
    return node.add(Select(), node.add(Comparison(), rows, _positions(node, x, -1)), by_row, x)
