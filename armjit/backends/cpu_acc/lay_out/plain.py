"""The layers that plain Numba kernels run. Those take dense arrays, so other views are copied first."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from armjit.backends.cpu_acc.ir import terms
from armjit.backends.cpu_acc.ir.buffers import FAULT, SEED, Address
from armjit.backends.cpu_acc.ir.dispatches import PlainDispatch
from armjit.backends.cpu_acc.ir.groups import Group
from armjit.backends.cpu_acc.ir.operations import ScalarBinary
from armjit.backends.cpu_acc.ir.views import Encoding, View
from armjit.backends.cpu_acc.kernels.arguments import Scalar
from armjit.backends.cpu_acc.lay_out.builder import Builder
from armjit.backends.cpu_acc.loops import arithmetic, counting, indexing, ranking, suppression
from armjit.backends.cpu_acc.staging import F32, F64, I64
from armjit.extents import Extent
from armjit.extents.real import Real, as_real
from armjit.graph import Layer, Tensor
from armjit.layers.counting import CumProd, Cumulative, Range
from armjit.layers.detection import DetectionPostProcess
from armjit.layers.elements import GatherElements, ScatterElements
from armjit.layers.gathering import SCATTERS, ScatterNd
from armjit.layers.noise import Noise
from armjit.layers.searching import TopK
from armjit.layers.symbolic import PaddedSuppression
from armjit.tensors import Dims, inverse


def _in_header(address: Address, dtype: type, count: int) -> View:
    return View(address, Encoding(np.dtype(dtype)), (count,), (8,))


FAULT_WORDS = _in_header(FAULT, np.int64, 3)


def working_array(dtype: type, *shape: int) -> View:
    return View.allocate("working array", Encoding(np.dtype(dtype)), shape)


def around(view: View, first: int, stop: int) -> View:
    """A dense view with three axes: those before `first`, those up to `stop`, and the rest."""
    parts = view.shape[:first], view.shape[first:stop], view.shape[stop:]
    return view.regrouped(tuple(map(math.prod, parts)))


def _flat(view: View) -> View:
    return view.regrouped((view.size,))


def _rows(view: View) -> View:
    return view.regrouped((math.prod(view.shape[:-1]), view.shape[-1]))


def as_bits(view: View) -> View:
    """For elements that are only moved, so that one kernel serves all types of a width."""
    return view._replace(encoding=Encoding(np.dtype(f"u{view.itemsize}")))


def _converted(builder: Builder, tensor: Tensor, dtype: type) -> View:
    """Plain numbers as int64, or real values as float32."""
    if tensor.info.dtype == dtype and not tensor.info.quantization:
        return builder.dense(tensor)
    view, term = working_array(dtype, *tensor.info.dims), terms.to_real(builder.term(tensor), tensor.info)
    builder.assign(term.to(terms.storage_type(view.encoding.dtype)), view)
    return view


def real_values(builder: Builder, tensor: Tensor) -> View:
    return _converted(builder, tensor, np.float32)


def _number(value: Any) -> Scalar:
    if isinstance(value, Real):
        return Scalar(value, F32)
    return Scalar(
        value, I64 if isinstance(value, Extent) or (isinstance(value, int) and abs(value) < 2**63) else F64
    )


def lay_out_scalar_binary(builder: Builder, group: Group) -> None:
    operation, operands = group.first.operation, list(map(builder.dense, group.first.inputs))
    assert isinstance(operation, ScalarBinary)
    function = (arithmetic.OF_INTEGERS | arithmetic.OF_REALS)[operation.function]
    arrays = [_flat(view) for view in (builder.place_dense(group.result), *operands)]
    builder.add(PlainDispatch(function, arrays, 20 * arrays[0].size, divided=3))


def lay_out_range(builder: Builder, group: Group) -> None:
    operation, y = group.first.operation, builder.place_dense(group.result)
    assert isinstance(operation, Range)
    if operation.running_sum and group.result.info.data_type.is_float:
        steps = [Scalar(as_real(n), F32) for n in (operation.start, operation.delta)]
        builder.add(PlainDispatch(counting.add_up, [y, *steps], 4 * y.size))
    else:
        builder.add(
            PlainDispatch(counting.count_up, [y, _number(operation.start), _number(operation.delta)], y.size)
        )


def lay_out_cumulative(builder: Builder, group: Group) -> None:
    operation, x = group.first.operation, builder.dense(group.first.inputs[0])
    assert isinstance(operation, Cumulative)
    axis, flags = (
        operation.axis % len(x.shape),
        (isinstance(operation, CumProd), operation.exclusive, operation.reverse),
    )
    arrays = [around(view, axis, axis + 1) for view in (builder.place_dense(group.result), x)]
    builder.add(PlainDispatch(counting.cumulate, [*arrays, *map(int, flags)], 4 * x.size, divided=2))


def lay_out_noise(builder: Builder, group: Group) -> None:
    operation, y = group.first.operation, _flat(builder.place_dense(group.result))
    assert isinstance(operation, Noise)
    function = counting.normal_noise if operation.distribution == "Normal" else counting.uniform_noise
    builder.add(PlainDispatch(function, [y, _in_header(SEED, np.uint64, 1)], 30 * y.size))


def lay_out_non_zero(builder: Builder, group: Group) -> None:
    mask, positions = builder.dense(group.first.inputs[0]), builder.place_dense(group.result)
    operands = positions, as_bits(_flat(mask)), View.of_words(mask.shape)
    builder.add(PlainDispatch(indexing.non_zero, operands, mask.size + 30 * positions.size))


def _start_scatter(builder: Builder, layer: Layer) -> tuple[View, View, int]:
    """The result as a copy of the data, the updates, and how to combine them. Both views are flat."""
    (x, _, updates), operation = layer.inputs, layer.operation
    assert isinstance(operation, ScatterNd | ScatterElements)
    function, y = operation.function, builder.place_dense(layer.outputs[0])
    builder.copy(builder.view(x), y, x.info, x.info)
    views = [_flat(y), _flat(builder.dense(updates))]
    if x.info.dtype.kind == "b":
        function = {"Add": "Max", "Mul": "Min"}.get(function, function)
    if x.info.dtype.kind == "b" or function == "Update":
        views = list(map(as_bits, views))
    return views[0], views[1], list(SCATTERS).index(function)


def lay_out_scatter_nd(builder: Builder, group: Group) -> None:
    shape, indices = group.result.info.dims, _rows(_converted(builder, group.first.inputs[1], np.int64))
    (y, updates, function), depth = _start_scatter(builder, group.first), int(indices.shape[1])
    operands = (
        y,
        indices,
        updates,
        View.of_words(shape[:depth]),
        FAULT_WORDS,
        math.prod(shape[depth:]),
        function,
    )
    builder.add(PlainDispatch(indexing.scatter_rows, operands, 2 * updates.size + 5 * indices.size))


def _places(builder: Builder, selector: Tensor, shape: Dims, axis: int) -> View:
    indices, axis = _converted(builder, selector, np.int64), axis % len(shape)
    places, strides = (
        working_array(np.int64, *indices.shape),
        [math.prod(shape[i + 1 :]) for i in range(len(shape))],
    )
    layout = View.of_words(indices.shape), View.of_words(strides)
    operands = _rows(places), _rows(indices), *layout, FAULT_WORDS, axis, shape[axis]
    builder.add(PlainDispatch(indexing.locate_elements, operands, 3 * places.size))
    return _flat(places)


def lay_out_gather_elements(builder: Builder, group: Group) -> None:
    operation, (x, selector) = group.first.operation, group.first.inputs
    assert isinstance(operation, GatherElements)
    places = _places(builder, selector, x.info.dims, operation.axis)
    y, data = (as_bits(_flat(view)) for view in (builder.place_dense(group.result), builder.dense(x)))
    builder.add(PlainDispatch(indexing.gather_elements, [y, places, data], 3 * y.size, divided=2))


def lay_out_scatter_elements(builder: Builder, group: Group) -> None:
    operation, (x, selector, _) = group.first.operation, group.first.inputs
    assert isinstance(operation, ScatterElements)
    places = _places(builder, selector, x.info.dims, operation.axis)
    y, updates, function = _start_scatter(builder, group.first)
    builder.add(PlainDispatch(indexing.scatter_elements, [y, places, updates, function], 4 * places.size))


def lay_out_top_k(builder: Builder, group: Group) -> None:
    """The kernel has the axis innermost, and the results are views that turn it back."""
    layer, operation = group.first, group.first.operation
    assert isinstance(operation, TopK)
    x, rank = builder.dense(layer.inputs[0]), len(layer.inputs[0].info.dims)
    order = sorted(range(rank), key=lambda axis: axis == operation.axis % rank)
    lines, results = x.transposed(order), []
    for y in layer.outputs:
        results.append(View.allocate(y.name, terms.natural_encoding(y.info), y.info.transposed(order).dims))
        builder.views[y] = results[-1].transposed(inverse(order))
    arrays = map(_rows, (*results, lines if lines.is_dense else builder.copied(lines)))
    builder.add(
        PlainDispatch(
            ranking.top_k, [*arrays, int(operation.largest)], 3 * x.size + 100 * results[0].size, divided=3
        )
    )


def lay_out_suppression(builder: Builder, group: Group) -> None:
    layer, operation = group.first, group.first.operation
    assert isinstance(operation, PaddedSuppression)
    (boxes, scores, most, *limits), (rows, filled) = layer.inputs, map(builder.place_dense, layer.outputs)
    operands: Sequence[View | int] = (
        *(rows, _flat(filled), working_array(np.int64, scores.info.dims[-1])),
        *(
            real_values(builder, boxes),
            real_values(builder, scores),
            _flat(_converted(builder, most, np.int64)),
        ),
        *(_flat(real_values(builder, limit)) for limit in limits),
        int(operation.centred),
    )
    builder.add(PlainDispatch(suppression.non_max_suppression, operands, 5 * scores.info.size))


def _with_steps(builder: Builder, tensor: Tensor) -> tuple[View, View]:
    """One image's rows, and their scale and zero point. Only the few that matter are ever dequantized."""
    if not tensor.info.quantization:
        return _rows(real_values(builder, tensor)), View.of_constant(np.array([1, 0], np.float32))
    view = builder.view(tensor)
    view = view if view.is_dense else builder.copied(view)
    return _rows(view), View.of_constant(
        np.array([terms.scale_of(tensor.info), view.encoding.zero], np.float32)
    )


def lay_out_detection(builder: Builder, group: Group) -> None:
    layer, operation = group.first, group.first.operation
    assert isinstance(operation, DetectionPostProcess)
    encodings, scores = (_with_steps(builder, tensor) for tensor in layer.inputs[:2])
    anchors, (*results, found) = (
        real_values(builder, layer.inputs[2]),
        map(builder.place_dense, layer.outputs),
    )
    by_class, classes, most = operation.use_regular_nms, operation.num_classes, operation.max_detections

    keys = working_array(np.float32, classes if by_class else 1, anchors.shape[0])
    builder.add(PlainDispatch(suppression.score_candidates, [keys, *scores, classes], scores[0].size))

    winners = working_array(np.float32, most, 4), working_array(np.int64, most), found
    candidates = working_array(np.int64, keys.size), _flat(keys), *encodings, anchors
    limits = Scalar(operation.nms_score_threshold, F32), Scalar(operation.nms_iou_threshold, F32)
    scales, quota = (
        View.of_constant(np.array(operation.scales, np.float32)),
        operation.detections_per_class if by_class else most,
    )
    builder.add(
        PlainDispatch(
            suppression.select_detections, [*winners, *candidates, scales, *limits, quota], 10 * keys.size
        )
    )

    for result in results:
        builder.fill(result, np.zeros(()))
    slots = 1 if by_class else operation.max_classes_per_detection
    operands: Sequence[View | int] = (
        _rows(results[0]),
        *map(_flat, results[1:]),
        *winners,
        *scores,
        classes,
        slots,
        int(by_class),
    )
    builder.add(PlainDispatch(suppression.report_detections, operands, 5 * most * slots * classes))
