"""Operators that select, place and count by index."""

import numpy as np
from flatbuffers import flexbuffers

from tests.tflite.recipes.drawing import (
    QUANTIZED,
    axis_in,
    between,
    data,
    data_type,
    extent,
    flip,
    movable,
    moved,
    parameter,
    pick,
    rarely,
    recipe,
    shape,
    twin,
    values,
)
from tests.tflite.writer import options, packed


def indices(rng, extents, dims, *dtypes):
    return np.asarray(rng.integers(0, np.maximum(extents, 1), dims), pick(rng, np.int32, *dtypes))


@recipe()
def gather(g, rng):
    dims = shape(rng, 1, 4)
    x, axis = movable(g, rng, dims), axis_in(rng, len(dims))
    shared = between(rng, 0, axis % len(dims))
    own = shape(rng, 0, 2)
    picks = g.fed(indices(rng, dims[axis], dims[:shared] + own, np.int64, np.int16))
    table = options("Gather", axis=axis, batchDims=-len(own) if own and flip(rng) else shared)
    return g.output(g.operator("GATHER", [x, picks], moved(g, rng, x), table))


@recipe()
def gather_nd(g, rng):
    dims = shape(rng, 1, 4)
    x, depth = movable(g, rng, dims), between(rng, 0 if rarely(rng) else 1, len(dims))
    picks = g.fed(indices(rng, dims[:depth], [*shape(rng, 0, 2), depth], np.int64, np.int16))
    return g.output(g.operator("GATHER_ND", [x, picks], moved(g, rng, x)))


@recipe("stored", "int8", "rows", "INT4", "INT2")
def embedding(g, rng, kind):
    dims = [between(rng, 2, 6), *shape(rng, 1, 2)]
    dims[-1] *= 4 if kind.startswith("INT") else 1  # LiteRT misreads a row that starts inside a byte
    picks = g.fed(indices(rng, dims[0], [extent(rng)]))
    if kind == "stored":
        table = movable(g, rng, dims)
        return g.output(g.operator("EMBEDDING_LOOKUP", [picks, table], moved(g, rng, table)))
    scales = (rng.uniform(0.1, 1, dims[0]) if kind == "rows" or (kind != "int8" and flip(rng)) else 0.1, 0)
    if kind.startswith("INT"):
        bits = int(kind[3])
        table = g.constant(packed(values(rng, dims, np.int8), bits), scales, shape=dims, dtype=kind)
    else:
        table = g.constant(values(rng, dims, np.int8), scales, dtype=pick(rng, "INT8", "UINT8"))
    return g.output(
        g.operator(
            "EMBEDDING_LOOKUP", [picks, table], g.tensor((), pick(rng, np.float32, np.float32, np.float16))
        )
    )


@recipe()
def range_(g, rng):
    """Most limits are a whole number of steps away, where the count hangs on the rounding."""
    dtype, count = np.dtype(data_type(rng, np.float32, np.float32, np.int32)), between(rng, 0, 120)
    unit = pick(rng, 0.1, 0.01, 0.3, 1.0) if dtype.kind == "f" else 1
    start, delta = unit * between(rng, -9, 9), unit * pick(rng, 1, 2, 7, -1, -3)
    limit = start + delta * (count + pick(rng, 0, 0, 0.5))
    inputs = [g.fed(np.array(x).astype(dtype)) for x in (start, limit, delta)]
    g.model.error = 0
    return g.output(g.operator("RANGE", inputs))


@recipe()
def one_hot(g, rng):
    dims = shape(rng, 0, 3)
    picks, on = data(g, rng, dims, pick(rng, np.int32, np.int64)), movable(g, rng, pick(rng, [], [1]))
    inputs = [picks, parameter(g, rng, extent(rng)), on, twin(g, rng, on)]
    table = options("OneHot", axis=between(rng, -1, len(dims)))
    return g.output(g.operator("ONE_HOT", inputs, moved(g, rng, on), table))


@recipe()
def top_k(g, rng):
    dims = shape(rng, 1, 3)
    x, k = movable(g, rng, dims), parameter(g, rng, between(rng, 0, dims[-1]), np.int16)
    outputs = [moved(g, rng, x), g.tensor((), pick(rng, np.int32, np.int16))]
    return g.output(*g.operator("TOPK_V2", [x, k], outputs))


@recipe()
def where(g, rng):
    x = data(g, rng, shape(rng), bool) if flip(rng) else movable(g, rng, shape(rng))
    return g.output(g.operator("WHERE", [x], g.tensor((), np.int64)))


@recipe()
def unique(g, rng):
    x, places = movable(g, rng, [3 * extent(rng)]), g.tensor((), pick(rng, np.int32, np.int64))
    table = options("Unique", idxOutType=g[places].type)
    return g.output(*g.operator("UNIQUE", [x], [moved(g, rng, x), places], table))


@recipe()
def scatter_nd(g, rng):
    dims, outer = shape(rng, 1, 3), shape(rng, 0, 2)
    depth = between(rng, 1, len(dims))
    places, x = g.fed(indices(rng, dims[:depth], [*outer, depth])), movable(g, rng, outer + dims[depth:])
    g.model.error = 1e-5
    return g.output(g.operator("SCATTER_ND", [places, x, parameter(g, rng, dims)], moved(g, rng, x)))


@recipe()
def sparse_to_dense(g, rng):
    dims, count = between(rng, 1, 5, between(rng, 1, 4)), extent(rng)
    form = pick(rng, [count, 1], [count], []) if len(dims) == 1 else [count, len(dims)]
    places = indices(rng, dims if form else dims[0], form, np.int64)
    x = movable(g, rng, pick(rng, [], form[:1]))
    inputs = [g.fed(places), np.array(dims, places.dtype), x, twin(g, rng, x, [])]
    table = options("SparseToDense", validateIndices=flip(rng))
    return g.output(g.operator("SPARSE_TO_DENSE", inputs, moved(g, rng, x), table))


@recipe("SEGMENT_SUM", *(f"UNSORTED_SEGMENT_{name}" for name in ("SUM", "PROD", "MAX", "MIN")))
def segments(g, rng, name):
    dims, count = shape(rng, 1, 3), extent(rng)
    x = data(g, rng, dims, pick(rng, np.float32, np.int32))
    if name == "SEGMENT_SUM":
        steps = rng.integers(0, 2, dims[0]) * (np.arange(dims[0]) > 0)
        return g.output(g.operator(name, [x, g.fed(np.cumsum(steps, dtype=np.int32))]))
    ids = indices(rng, count + 1, dims[: between(rng, 1, len(dims))]) - 1
    return g.output(g.operator(name, [x, g.fed(ids), parameter(g, rng, pick(rng, count, [count]))]))


@recipe()
def update_slice(g, rng):
    dims = shape(rng)
    x = movable(g, rng, dims)
    update = twin(g, rng, x, [between(rng, 0 if rarely(rng) else min(n, 1), n) for n in dims])
    dtype = pick(rng, np.int32, np.int64)
    far = np.iinfo(dtype).max // 2 + 1
    starts = np.array([pick(rng, far, -far) if rarely(rng) else between(rng, -2, 6) for _ in dims], dtype)
    return g.output(g.operator("DYNAMIC_UPDATE_SLICE", [x, update, g.fed(starts)], moved(g, rng, x)))


@recipe()
def reverse_sequence(g, rng):
    dims = shape(rng, 2, 4)
    x, (batch, time) = movable(g, rng, dims), rng.permutation(len(dims))[:2].tolist()
    lengths = g.fed(indices(rng, dims[time] + 1, dims[batch], np.int64))
    table = options("ReverseSequence", seqDim=time, batchDim=batch)
    return g.output(g.operator("REVERSE_SEQUENCE", [x, lengths], moved(g, rng, x), table))


@recipe("MATRIX_DIAG", "MATRIX_SET_DIAG")
def diagonal(g, rng, name):
    dims = shape(rng, 1 + ("SET" in name), 4)
    x = movable(g, rng, dims, np.float32, np.int32, np.int64, *QUANTIZED)  # it takes other types for float32
    inputs = [x, twin(g, rng, x, [*dims[:-2], min(dims[-2:])])] if "SET" in name else [x]
    return g.output(g.operator(name, inputs, moved(g, rng, x)))


@recipe("V4", "V5")
def suppression(g, rng, version):
    """Corners on a grid give overlaps that equal the threshold. LiteRT would repeat a box without area."""
    count = 3 * extent(rng)
    corners = rng.integers(0, 3, (count, 2))
    boxes = g.fed(np.hstack([corners, corners + rng.choice([-2, 1, 2], (count, 2))]).astype(np.float32))
    scores = g.fed(rng.permutation(count).astype(np.float32) / 2 - 1)
    bounds = [np.float32(pick(rng, 0.5, 0.3, 0.25, 0.0, 1.0)), np.float32(pick(rng, -0.5, -9, 1, 99))]
    inputs = [boxes, scores, parameter(g, rng, extent(rng)), *map(pick(rng, g.constant, g.fed), bounds)]
    outputs = [g.tensor((), np.int32), g.tensor((), np.int32)]
    if version == "V5":
        inputs.append(np.float32(0))
        outputs.insert(1, g.tensor())
    return g.output(*g.operator(f"NON_MAX_SUPPRESSION_{version}", inputs, outputs))


def detector(g, rng, quantized, count=90, **changes):
    settings = {
        "max_detections": 12,
        "max_classes_per_detection": 1,
        "num_classes": 3,
        "detections_per_class": 5,
    }
    settings |= {"nms_score_threshold": 0.2, "nms_iou_threshold": pick(rng, 0.2, 0.5)}
    settings |= {"y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 4.0, **changes}
    shapes = [1, count, pick(rng, 4, 6)], [1, count, pick(rng, 3, 4)]
    anchors = rng.uniform(0.3, 0.7, (count, 4)).astype(np.float32)
    if quantized:
        scores = g.fed(values(rng, shapes[1], np.uint8), (1 / 256, 0))
        inputs = [
            data(g, rng, shapes[0], np.uint8),
            scores,
            g.constant((anchors * 256).astype(np.uint8), (1 / 256, 0)),
        ]
    else:
        inputs = [data(g, rng, shapes[0]), data(g, rng, shapes[1]), anchors]
    outputs, encoded = [g.tensor() for _ in range(4)], list(flexbuffers.Dumps(settings))
    return g.output(*g.operator("TFLite_Detection_PostProcess", inputs, outputs, customOptions=encoded))


@recipe()
def fast_detection(g, rng):
    # LiteRT's fast form leaves unused places unset, so there must be enough boxes that stay.
    classes, most = between(rng, 1, 3), between(rng, 1, 12)
    quantized = classes == 1 and flip(rng)
    changes = {"max_classes_per_detection": classes, "max_detections": most}
    return detector(g, rng, quantized, nms_iou_threshold=pick(rng, 0.6, 1.0), **changes)


@recipe()
def regular_detection(g, rng):
    changes = {
        "max_detections": between(rng, 1, 12),
        "detections_per_class": pick(rng, 5, 1, 100),
        "nms_score_threshold": pick(rng, 0.2, -9.0, 2.0),
    }
    return detector(g, rng, False, pick(rng, 90, 1, 5), use_regular_nms=True, **changes)
