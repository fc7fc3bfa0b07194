"""Operators that move, select and place elements."""

import numpy as np
from flatbuffers import flexbuffers

from tests.tflite.recipes.drawing import between, data, flip, movable, pick, recipe, shape, twin, values
from tests.tflite.writer import options


@recipe("option", "constant", "computed")
def reshape(g, rng, form):
    dims = shape(rng, 2)
    x, target = movable(g, rng, dims), [-1, dims[0]]
    if form == "option":
        return g.output(g.operator("RESHAPE", [x], table=options("Reshape", newShape=target)))
    if form == "computed":
        extents = g.operator("SHAPE", [x], g.tensor([len(dims)], np.int32), options("Shape", outType=2))
        table = options("StridedSlice", shrinkAxisMask=1)
        first = g.operator("STRIDED_SLICE", [extents, [0], [1], [1]], g.tensor((), np.int32), table)
        table = options("Pack", valuesCount=2)
        target = g.operator("PACK", [np.int32(-1), first], g.tensor([2], np.int32), table)
    return g.output(g.operator("RESHAPE", [x, target]))


@recipe()
def axes(g, rng):
    dims = shape(rng)
    x, axis = movable(g, rng, dims), between(rng, -len(dims), len(dims))
    raised = g.operator("EXPAND_DIMS", [x, np.int32(axis)])
    squeezed = g.operator("SQUEEZE", [raised], table=options("Squeeze", squeezeDims=pick(rng, [], [axis])))
    order = rng.permutation(len(dims)).astype(np.int32)
    rank = g.operator("RANK", [x], g.tensor((), np.int32))
    return g.output(squeezed, g.operator("TRANSPOSE", [x, order]), g.operator("REVERSE_V2", [x, [-1]]), rank)


@recipe()
def repeats(g, rng):
    dims = shape(rng, 1, 3)
    x = data(g, rng, dims)
    target = g.operator("BROADCAST_ARGS", [dims, [2, *[1] * len(dims)]], g.tensor([len(dims) + 1], np.int32))
    tiled = g.operator("TILE", [x, between(rng, 1, 3, len(dims))])
    filled = g.operator("FILL", [dims, data(g, rng, [])], g.tensor())
    return g.output(g.operator("BROADCAST_TO", [x, target]), tiled, filled)


@recipe()
def joins_and_splits(g, rng):
    dims = shape(rng)
    x, axis = movable(g, rng, dims), between(rng, -len(dims), len(dims) - 1)
    pair = [x, twin(g, rng, x)]
    joined = g.operator("CONCATENATION", pair, table=options("Concatenation", axis=axis))
    packed = g.operator("PACK", pair, table=options("Pack", valuesCount=2, axis=axis))
    halves, parts, unpacked = ([g.like(x), g.like(x)] for _ in range(3))
    g.operator("SPLIT", [np.int32(axis), joined], halves, options("Split", numSplits=2))
    g.operator("SPLIT_V", [joined, [-1, 1], np.int32(axis)], parts, options("SplitV", numSplits=2))
    g.operator("UNPACK", [packed], unpacked, options("Unpack", num=2, axis=axis))
    return g.output(packed, *halves, *parts, *unpacked)


@recipe("constant", "fed")
def slice_(g, rng, form):
    dims = shape(rng)
    begin = np.array([between(rng, 0, n - 1) for n in dims], np.int32)
    size = [pick(rng, -1, between(rng, 1, n - first)) for n, first in zip(dims, begin, strict=True)]
    x = movable(g, rng, dims)
    y = g.like(
        x, [n - first if count < 0 else count for n, first, count in zip(dims, begin, size, strict=True)]
    )
    return g.output(g.operator("SLICE", [x, g.fed(begin) if form == "fed" else begin, size], y))


@recipe()
def strided_slice(g, rng):
    dims = between(rng, 3, 5, 3)
    special = pick(rng, {}, {"shrinkAxisMask": 1}, {"ellipsisMask": 1}, {"newAxisMask": 1})
    table = options("StridedSlice", beginMask=pick(rng, 0, 2), endMask=pick(rng, 0, 2), **special)
    second = pick(rng, (0, 9, 2), (-1, 0, -1), (1, -1, 1), (7, -9, -2))
    begin, end, stride = ([first, other] for first, other in zip((1, 3, 1), second, strict=True))
    return g.output(g.operator("STRIDED_SLICE", [movable(g, rng, dims), begin, end, stride], table=table))


@recipe("PAD", "PADV2", "MIRROR_PAD")
def pad(g, rng, name):
    dims = between(rng, 3, 5, between(rng, 1, 4))
    x = movable(g, rng, dims)
    inputs = [x, between(rng, 0, 2, (len(dims), 2))]
    if name == "PADV2":
        inputs.append(twin(g, rng, x, [1]))
        if flip(rng):
            inputs[2] = g.constant(g.model.feed[g[inputs[2]].name])
            g[inputs[2]].quantization = g[x].quantization
    table = options("MirrorPad", mode=pick(rng, 0, 1)) if name == "MIRROR_PAD" else None
    return g.output(g.operator(name, inputs, table=table))


@recipe()
def blocks(g, rng):
    x = movable(g, rng, [2, 4, 6, 4])
    deeper = g.operator("SPACE_TO_DEPTH", [x], table=options("SpaceToDepth", blockSize=2))
    wider = g.operator("DEPTH_TO_SPACE", [x], table=options("DepthToSpace", blockSize=2))
    batched = g.operator("SPACE_TO_BATCH_ND", [x, [3, 2], [pick(rng, [0, 2], [1, 1]), [2, 0]]])
    back = g.operator("BATCH_TO_SPACE_ND", [batched, [3, 2], between(rng, 0, 2, (2, 2))])
    line = g.operator("SPACE_TO_BATCH_ND", [movable(g, rng, [1, 5, 3]), [2], [[0, 1]]])
    return g.output(deeper, wider, batched, back, line)


def indices(rng, extent, dims):
    return np.asarray(rng.integers(0, extent, dims), np.int32)


@recipe()
def gathers(g, rng):
    dims = shape(rng, 3)
    x, shared, axis = movable(g, rng, dims), between(rng, 0, 1), between(rng, 1, 2)
    picks = g.fed(indices(rng, dims[axis], dims[:shared] + shape(rng, shared, 2)))
    taken = g.operator("GATHER", [x, picks], table=options("Gather", axis=axis, batchDims=shared))
    return g.output(taken, g.operator("GATHER_ND", [x, g.fed(indices(rng, dims[:2], (3, 2)))]))


@recipe("float", "int8", "rows")
def embedding(g, rng, kind):
    scales = {"float": None, "int8": (0.1, 0), "rows": (rng.uniform(0.1, 1, 6), 0)}[kind]
    table = g.constant(values(rng, (6, 4), np.int8 if scales else np.float32), scales)
    return g.output(g.operator("EMBEDDING_LOOKUP", [g.fed(indices(rng, 6, 5)), table], g.tensor()))


@recipe()
def counting(g, rng):
    x, limit = data(g, rng, shape(rng, 2)), g.fed(np.int32(between(rng, 2, 9)))
    sums = g.operator(
        "CUMSUM", [x, np.int32(1)], table=options("Cumsum", exclusive=flip(rng), reverse=flip(rng))
    )
    steps = g.operator("RANGE", [np.int32(1), limit, np.int32(2)])
    inputs = [data(g, rng, [2, 3], np.int32), np.int32(5), np.float32(2), np.float32(-1)]
    hot = g.operator("ONE_HOT", inputs, g.tensor(), options("OneHot", axis=pick(rng, -1, 0, 1)))
    return g.output(sums, steps, hot)


@recipe()
def searching(g, rng):
    x = movable(g, rng, [2, 6])
    best = g.operator("TOPK_V2", [x, np.int32(between(rng, 1, 6))], [g.like(x), g.tensor((), np.int32)])
    found = g.operator("WHERE", [data(g, rng, shape(rng), bool)], g.tensor((), np.int64))
    outputs = [g.tensor((), np.int32), g.tensor((), np.int32)]
    return g.output(
        *best, found, *g.operator("UNIQUE", [data(g, rng, [12], np.int32)], outputs, options("Unique"))
    )


@recipe()
def scatters(g, rng):
    places = g.fed(indices(rng, 4, (5, 1)))
    added = g.operator("SCATTER_ND", [places, data(g, rng, [5, 3]), [4, 3]], g.tensor())
    inputs = [g.fed(indices(rng, 4, (3, 2))), [4, 4], data(g, rng, pick(rng, [], [3])), np.float32(7)]
    return g.output(added, g.operator("SPARSE_TO_DENSE", inputs, g.tensor(), options("SparseToDense")))


@recipe("SEGMENT_SUM", *(f"UNSORTED_SEGMENT_{name}" for name in ("SUM", "PROD", "MAX", "MIN")))
def segments(g, rng, name):
    x = data(g, rng, [5, *shape(rng, 0, 2)], pick(rng, np.float32, np.int32))
    if name == "SEGMENT_SUM":
        return g.output(g.operator(name, [x, g.fed(np.cumsum([0, *between(rng, 0, 1, 4)], dtype=np.int32))]))
    return g.output(g.operator(name, [x, g.fed(indices(rng, 4, 5) - 1), np.int32(4)]))


@recipe()
def update_slice(g, rng):
    dims = shape(rng)
    x, starts = data(g, rng, dims), g.fed(indices(rng, 7, len(dims)) - 1)
    update = twin(g, rng, x, [between(rng, 1, n) for n in dims])
    return g.output(g.operator("DYNAMIC_UPDATE_SLICE", [x, update, starts]))


@recipe()
def sequences_and_diagonals(g, rng):
    dims = shape(rng, 3, 3)
    x, (batch, time) = data(g, rng, dims), rng.permutation(3)[:2].tolist()
    table = options("ReverseSequence", seqDim=time, batchDim=batch)
    turned = g.operator(
        "REVERSE_SEQUENCE", [x, g.fed(indices(rng, dims[time] + 1, dims[batch]))], table=table
    )
    replaced = g.operator("MATRIX_SET_DIAG", [x, data(g, rng, [dims[0], min(dims[1:])])])
    return g.output(turned, g.operator("MATRIX_DIAG", [x]), replaced)


@recipe("V4", "V5")
def suppression(g, rng, version):
    corners = rng.uniform(0, 1, (12, 2))
    boxes = g.fed(np.hstack([corners, corners + 0.8]).astype(np.float32))
    inputs = [boxes, data(g, rng, [12]), np.int32(6), np.float32(0.3), np.float32(-0.5)]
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
    outputs, packed = [g.tensor() for _ in range(4)], list(flexbuffers.Dumps(settings))
    return g.output(*g.operator("TFLite_Detection_PostProcess", inputs, outputs, customOptions=packed))


@recipe()
def detection_of_two_classes(g, rng):
    return detector(g, rng, False, max_classes_per_detection=2, nms_iou_threshold=0.6)


@recipe("fast", "regular")
def detection(g, rng, kind):
    # LiteRT's fast form leaves unused places unset, so there must be enough boxes that stay.
    few = {"nms_iou_threshold": 0.6} if kind == "fast" else {}
    return detector(g, rng, kind == "fast" and flip(rng), use_regular_nms=kind == "regular", **few)
