"""Rotary embedding that is spelled out, and the three products before an attention."""

import numpy as np

from armjit.layers.attention import Attention
from armjit.tensors import DataType
from properties.pass_scenes.stage import FLOATS, scene


def _features(s, x, start, stop, step=1):
    outer = len(x.shape) - 1
    return s.bypass(
        s.net.strided_slice(x, (*[0] * outer, start), (*x.shape[:-1], stop), (*[1] * outer, step))
    )


@scene("RecognizeRotaryEmbedding", exact=False, ignores=None)
def rotation(s):
    data_type, (*outer, half), interleaved = s.pick(*FLOATS), s.shape(), s.flip()
    x = s.input((*outer, 2 * half), data_type)
    source = s.input_like(x) if s.misses("another tensor is turned") else x
    spans = [(0, 2 * half, 2), (1, 2 * half, 2)] if interleaved else [(0, half), (half, 2 * half)]
    spans = s.unless("the halves are others", spans, spans[::-1], spans[:1] * 2)
    if s.misses("the halves are joined in the other way"):
        interleaved = not interleaved
    first, second = (_features(s, source, *span) for span in spans)
    negated = s.bypass(s.net.elementwise_unary(second, s.unless("no half is negated", "Neg", "Abs")))
    parts = s.unless("it turns the other way", [negated, first], [first, negated])
    if not interleaved:
        turned = s.net.concat(*parts, axis=s.axis(-1, len(x.shape)))
    elif s.flip():
        turned = s.net.reshape(s.bypass(s.net.stack(*parts, axis=s.axis(-1, len(x.shape) + 1))), x.shape)
    else:
        columns = [s.bypass(s.net.expand_dims(part, (-1,))) for part in parts]
        turned = s.net.reshape(s.bypass(s.net.concat(*columns, axis=-1)), x.shape)
    table = (*[s.pick(n, 1) for n in outer[s.between(0, len(outer)) :]], 2 * half)
    table = s.unless("the tables do not fit", table, (*table[:-1], 1), (2, *x.shape))
    terms = [s.binary("Mul", y, s.pick(s.input, s.constant)(table, data_type)) for y in (x, s.bypass(turned))]
    s.needs_shapes = True
    s.leaves("RotaryEmbedding")
    return s.binary(s.unless("the terms are not added", "Add", "Sub", "Mul"), *terms)


def _projection(s, x, channels, bits, transposed):
    depth, data_type = x.shape[-1], x.info.data_type
    weights = s.unless("some weights are no constant", s.constant, s.input)
    bias = [s.constant((channels,), data_type)] * s.between(0, 1)
    if not bits:
        matrix = weights((channels, depth) if transposed else (depth, channels), data_type, size=0.3)
        return s.net.fully_connected(x, matrix, *bias, transpose_weights=transposed, keep_dims=True)
    codes = s.constant((channels, 1, 2 * bits), DataType.Unsigned8)
    zeros = s.constant((channels, 1)) if transposed else np.float32(2)
    return s.net.block_fully_connected(
        x, codes, weights((channels, 1), size=0.3 / 2**bits), zeros, *bias, bits=bits
    )


@scene("JoinProjections", exact=False, ignores=None)
def three_products(s):
    bits, transposed, (batch, tokens, depth) = s.pick(0, 0, 2, 4), s.flip(), s.shape(3)
    x = s.input((batch, tokens, depth), DataType.Float32 if bits else s.pick(*FLOATS))

    def heads(source, count, transposed):
        y = _projection(s, source, 4 * count, bits, transposed)
        return s.net.transpose(s.net.reshape(y, (batch, tokens, count, 4)), (0, 2, 1, 3))

    queries = heads(s.input_like(x) if s.misses("the queries have another source") else x, 4, transposed)
    keys = heads(x, 2, transposed != s.misses("the products differ in form"))
    values = keys if s.misses("the keys are the values") else heads(x, 2, transposed)
    if s.flip() and x.info.data_type is DataType.Float64:  # a norm would magnify a narrower type's rounding
        queries, keys = (s.net.layer_normalization(y, epsilon=0.1) for y in (queries, keys))
    if s.flip():
        keys = s.net.concat(
            s.net.slice(keys, (0,) * 4, (-1, -1, -1, 2)), s.net.slice(keys, (0, 0, 0, 2), (-1,) * 4), axis=3
        )
    if s.flip():
        tables = [s.constant((tokens, 2), x.info.data_type) for _ in range(2)]
        queries, keys = (s.net.rotary_embedding(y, *tables) for y in (queries, keys))
    if s.flip():
        keys, values = (s.net.concat(s.input_like(y), y, axis=2) for y in (keys, values))

    def has_one_product(layer):
        layers = [layer]
        for each in layers:
            layers += [tensor.producer for tensor in each.inputs]
        return len({each for each in layers if each.type.endswith("FullyConnected")}) == 1

    s.needs_shapes = True
    s.expect(has_one_product)
    return s.net.add(Attention(), queries, keys, values)
