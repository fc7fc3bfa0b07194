"""Operators that select, place and count by index."""

import numpy as np

from armjit.errors import UnsupportedError
from armjit.graph import Tensor
from armjit.layers.arithmetic import Comparison, LogicalBinary, Select
from armjit.layers.counting import CumSum, OneHot, Range
from armjit.layers.gathering import Gather, GatherNd, ScatterNd
from armjit.layers.operation import axes_of
from armjit.layers.reduction import Reduce
from armjit.layers.reshaping import BroadcastTo, ExpandDims, Reshape, Transpose
from armjit.layers.searching import NonMaxSuppression, NonZero, TopK, Unique
from armjit.layers.slicing import Concat, Pad, Slice, StridedSlice
from armjit.readers.tflite.node import Node, converts, require
from armjit.readers.tflite.operators.dynamic_range import look_up_packed
from armjit.readers.tflite.operators.weighted import weights_for_floats
from armjit.readers.tflite.tensors import packed_rows
from armjit.tensors import DataType, TensorInfo, inverse

_INT32 = TensorInfo(None, DataType.Signed32)
_SEGMENT_FUNCTIONS = {"SUM": "Add", "PROD": "Mul", "MAX": "Max", "MIN": "Min"}


def _scalar(node: Node, position: int) -> Tensor:
    return node.add(Reshape(()), node[position])


def _positions(node: Node, x: Tensor, axis: int) -> Tensor:
    """0, 1, 2... for each index along one of x's axes."""
    return node.add(Range(), limit=node.extent_of(x, axis))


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
    result = node.result()
    if result.data_type.is_float and node.rank(0) == 1 and (rows := packed_rows(node.declared(1))):
        return node.cast(look_up_packed(node, node[0], rows), result)
    if result.dtype == node[1].info.dtype or not result.data_type.is_float:
        return node.add(Gather(), node[1], node[0])
    return node.cast(_real_rows(node, weights_for_floats(node, node.weights(1))), result)


def _real_rows(node: Node, table: Tensor) -> Tensor:
    """A quantized table stays small: only the rows that are picked become floats."""
    quantization = table.info.quantization
    if not quantization:
        require(table.info.data_type.is_float, f"its table {table.info} has no scale")
        return node.add(Gather(), table, node[0])
    if not quantization.per_axis:
        return node.dequantized(node.add(Gather(), table, node[0]))
    if quantization.axis or any(quantization.zero_points) or table.value is None:
        raise UnsupportedError("a table that is not constant, with symmetric scales for its rows")
    rows = node.cast(node.add(Gather(), table.value, node[0]), TensorInfo(None))
    return node.binary("Mul", rows, node.add(Gather(), quantization.broadcast(node.rank(1))[0], node[0]))


@converts("RANGE")
def range_(node: Node) -> Tensor:
    start, limit, delta = (_scalar(node, position) for position in range(3))
    if start.info.quantization:
        raise UnsupportedError("quantized values")
    kind = start.info.data_type
    operation = Range(running_sum=True, count_type=kind.name) if kind.is_float else Range()
    return node.add(operation, like=start.info, start=start, limit=limit, delta=delta)


@converts("CUMSUM")
def cumsum(node: Node) -> Tensor:
    operation = CumSum(exclusive=bool(node.option("Exclusive")), reverse=bool(node.option("Reverse")))
    return node.finish(operation, node[0], axis=node.integers(1, ()))


@converts("ONE_HOT")
def one_hot(node: Node) -> Tensor:
    operation = OneHot(axis=node.option("Axis"))
    on, off = (node.add(Reshape(()), node.unscaled(position)) for position in (2, 3))
    return node.add(operation, node[0], on, off, depth=node.integers(1, ()))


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
    # Here an overlap that equals the threshold suppresses too, so the layer gets the float just below it.
    # Even boxes without area reach a threshold of 0.
    overlap, positive = node.binary("Mul", node[3], 1 - 2**-24), node.add(Comparison("Greater"), node[3], 0)
    limit = node.add(Select(), positive, most, node.binary("Minimum", most, 1))
    boxes, scores = node.add(ExpandDims(), node[0]), node.add(ExpandDims((0, 1)), node[1])
    rows = node.add(NonMaxSuppression(), boxes, scores, limit, overlap, node[4])
    kept = node.cast(node.add(Gather(1), rows, np.array(2)), _INT32)

    def padded(x: Tensor) -> Tensor:
        zeros = node.add(BroadcastTo(), np.zeros((), x.info.dtype), target=most)
        return node.add(Slice((0,)), node.add(Concat(), x, zeros), size=most)

    lists = [kept, node.add(Gather(), node[1], kept)] if with_scores else [kept]
    return [*map(padded, lists), node.extent_of(kept, 0)]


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
    rows = node.binary("Maximum", node.binary("Add", ids, 1), 0)
    if node.record.name == "SEGMENT_SUM":
        count = node.binary("Maximum", node.add(Reduce(function="Max"), rows), 0)  # there may be no rows
    else:
        count = node[2]
    count = node.binary("Add", node.add(Reshape((1,)), node.cast(count, _INT32)), 1)
    row_shape = node.add(Slice((node.rank(1),), (-1,)), node.shape_of(data))
    bounds = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    neutral = np.array({"Add": 0, "Mul": 1, "Max": bounds.min, "Min": bounds.max}[function], dtype)
    start = node.add(BroadcastTo(), neutral, target=node.add(Concat(), count, row_shape))
    combined = node.add(ScatterNd(function), start, node.add(ExpandDims((-1,)), rows), data)
    return node.add(StridedSlice((1,), (0,), end_mask=1), combined)


@converts("DYNAMIC_UPDATE_SLICE")
def dynamic_update_slice(node: Node) -> Tensor:
    """Gathers and a Select, so that no shape depends on where the update goes."""
    x, update, rank = node[0], node[1], node.rank(0)
    starts = node.integers(2)
    if starts.info.dtype.itemsize > 4:
        starts = node.clamped(starts, 0, np.iinfo(np.int32).max)
    starts, spread, inside = node.cast(starts, _INT32), node.plain(update), node.network.constant(True)
    for axis, (outer, inner) in enumerate(zip(node.dims(0), node.dims(1, rank), strict=True)):
        if x.info.is_static and update.info.is_static:
            require(inner <= outer, f"an update of {update.info} does not fit into {x.info}")
            if inner == outer:
                continue
        size = node.extent_of(update, axis)
        room = node.binary("Sub", node.extent_of(x, axis), size)
        start = node.clamped(node.add(Gather(), starts, np.array(axis, np.int32)), 0, room)
        wanted = node.binary("Sub", _positions(node, x, axis), start)
        # Places outside the update get -1, which reads its last element.
        within = node.add(Select(), node.add(Comparison("Less"), wanted, size), wanted, -1)
        spread = node.add(Gather(axis), _never_empty(node, spread, axis), node.binary("Maximum", within, -1))
        hit = node.add(Comparison("GreaterOrEqual"), within, 0)
        inside = node.add(LogicalBinary(), inside, node.add(Reshape((-1, *[1] * (rank - 1 - axis))), hit))
    return node.add(Select(), inside, spread, node.plain(x))


def _never_empty(node: Node, x: Tensor, axis: int) -> Tensor:
    """With a spare element on an axis that might have none, for a Gather whose result is not used."""
    return x if x.shape and x.shape[axis] else node.add(Pad(((0, 1),), axes=(axis,)), x)


@converts("REVERSE_SEQUENCE")
def reverse_sequence(node: Node) -> Tensor:
    front = axes_of((node.option("BatchDim"), node.option("SeqDim")), node.rank(0))
    order = (*front, *(axis for axis in range(node.rank(0)) if axis not in front))
    x = node.add(Transpose(order), node[0])
    steps, lengths = _positions(node, x, 1), node.add(Reshape((-1, 1)), node.cast(node[1], _INT32))
    mirrored = node.binary("Sub", node.binary("Sub", lengths, 1), steps)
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
    last = node.binary("Sub", node.extent_of(values, -1), 1)
    by_row = node.add(Gather(-1), _never_empty(node, values, -1), node.binary("Minimum", rows, last))
    return node.add(Select(), node.add(Comparison(), rows, _positions(node, x, -1)), by_row, x)
