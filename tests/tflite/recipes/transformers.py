"""The `odml` operators of language models."""

import numpy as np
from flatbuffers import flexbuffers

from tests.tflite.recipes.drawing import between, pick, recipe, values
from tests.tflite.writer import Graph, options

ATTENTION = "odml.scaled_dot_product_attention"


def _composite(g, name, inputs, inner, **attributes):
    table = options("StableHLOComposite", name=name, decompositionSubgraphIndex=inner.index, version=1)
    table.compositeAttributes = list(flexbuffers.Dumps(attributes))
    return g.output(g.operator("STABLEHLO_COMPOSITE", inputs, table=table))


def _custom(g, name, inputs, outputs, **attributes):
    g.model.kernels = "AUTO" if name == ATTENTION else "GENAI"  # only XNNPACK attends rightly
    return g.output(*g.operator(name, inputs, outputs, customOptions=list(flexbuffers.Dumps(attributes))))


def _attention_inputs(rng, batch):
    shared, count, keys, depth = between(rng, 1, 2), pick(rng, 1, 3, 9), pick(rng, 5, 2, 20), pick(rng, 4, 16)
    heads = shared * between(rng, 1, 3)
    shapes = [(batch, count, heads, depth), *[(batch, keys, shared, depth)] * 2, (1, 1, count, keys)]
    arrays = [rng.standard_normal(shape).astype(np.float32) for shape in shapes]
    arrays[3][..., 1:][arrays[3][..., 1:] < 0] = -np.inf
    return arrays


@recipe()
def attention_composite(g, rng):
    arrays, inner = _attention_inputs(rng, between(rng, 1, 2)), Graph(g.model)
    (batch, count, heads, depth), (_, keys, shared, _) = arrays[0].shape, arrays[1].shape
    scale, cap = pick(rng, None, 0.25), pick(rng, None, 2.0)
    *operands, mask = (inner.input(x.shape) for x in arrays)

    def step(name, inputs, shape, kind=None, **fields):
        return inner.operator(name, inputs, inner.tensor(shape), kind and options(kind, **fields))

    swap, long, scores = [0, 2, 1, 3], (batch, heads, keys, depth), (batch, heads, count, keys)
    q = step("TRANSPOSE", [operands[0], swap], (batch, heads, count, depth))
    k, v = (step("TRANSPOSE", [x, swap], (batch, shared, keys, depth)) for x in operands[1:])
    groups = np.arange(heads, dtype=np.int32) // (heads // shared)
    k, v = (step("GATHER", [x, groups], long, "Gather", axis=1) for x in (k, v))
    y = step("BATCH_MATMUL", [q, k], scores, "BatchMatMul", adjY=True)
    y = step("MUL", [y, (scale or depth**-0.5) / (cap or 1)], scores)
    if cap:
        y = step("MUL", [step("TANH", [y], scores), cap], scores)
    y = step("SOFTMAX", [step("ADD", [y, mask], scores)], scores, "Softmax", beta=1.0)
    y = step("BATCH_MATMUL", [y, v], (batch, heads, count, depth), "BatchMatMul")
    inner.output(step("TRANSPOSE", [y, swap], arrays[0].shape))
    attributes = {name: n for name, n in (("scale", scale), ("logit_cap", cap)) if n}
    return _composite(g, ATTENTION, [g.fed(x) for x in arrays], inner, **attributes)


@recipe()
def rms_norm_composite(g, rng):
    shape, epsilon, inner = [2, between(rng, 1, 3), pick(rng, 5, 32)], pick(rng, 1e-6, 0.5), Graph(g.model)
    x, gamma = inner.input(shape), inner.input(shape[-1:])
    squares, table = inner.operator("MUL", [x, x]), options("Reducer", keepDims=True)
    mean = inner.operator("MEAN", [squares, [2]], inner.tensor([*shape[:2], 1]), table)
    factor = inner.operator("RSQRT", [inner.operator("ADD", [mean, epsilon])])
    inner.output(inner.operator("MUL", [inner.operator("MUL", [x, factor]), gamma]))
    return _composite(
        g, "odml.rms_norm", [g.fed(values(rng, shape)), values(rng, shape[-1:])], inner, epsilon=epsilon
    )


@recipe()
def custom_attention(g, rng):
    inputs = [g.fed(x) for x in _attention_inputs(rng, 1)]
    return _custom(g, ATTENTION, inputs, [g.like(inputs[0])], **pick(rng, {}, {"scale": 0.25}))


def _new_rows(g, rng):
    """The shape of a cache, keys and values for it, and their positions."""
    count, shape = between(rng, 1, 4), [1, 9, between(rng, 1, 3), 4]
    rows = [g.fed(values(rng, [1, count, *shape[2:]])) for _ in range(2)]
    return shape, rows, between(rng, 1, 5) + np.arange(count)


@recipe()
def cache_update(g, rng):
    shape, rows, positions = _new_rows(g, rng)
    outputs = [g.tensor(shape), g.tensor(shape)]
    settings = {"kv_cache_max": 9, "num_layers": 2, "layer_index": between(rng, 0, 1)}
    return _custom(g, "odml.update_kv_cache", [g.fed(positions), *rows], outputs, **settings)


@recipe()
def external_cache_update(g, rng):
    shape, rows, positions = _new_rows(g, rng)
    positions[between(rng, 1, len(positions)) :] = 0
    inputs = [*(g.fed(values(rng, shape)) for _ in range(2)), g.fed(positions.astype(np.int32)), *rows]
    return _custom(g, "odml.update_external_kv_cache", inputs, [g.tensor(shape), g.tensor(shape)])
