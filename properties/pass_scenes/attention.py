"""Attention that is spelled out, and heads that are repeated for it."""

import numpy as np

from armjit.layers.attention import Attention
from armjit.tensors import DataType
from properties.pass_scenes.stage import scene

WIDE_FLOATS = (DataType.Float32, DataType.Float32, DataType.Float64)


def _operand(s, stack, rows, columns, data_type, transposed, scaled=False):
    shape = (*stack, *((columns, rows) if transposed else (rows, columns)))
    x = s.input(shape, data_type)
    return s.bypass(s.binary("Mul", x, s.number(0.7, x))) if scaled else x


def _beside(s, scores):
    """A shape that broadcasts to the scores, and has all the keys."""
    outer = [s.pick(n, 1) for n in scores.shape[:-1]]
    return (*outer[s.between(0, len(outer)) :], scores.shape[-1])


def _scale(s, x):
    return s.binary(s.pick("Mul", "Div"), x, s.number(s.pick(0.6, 1.7), x))


def _shift(s, x):
    return s.binary(s.pick("Add", "Sub"), x, s.pick(s.input, s.constant)(_beside(s, x), x.info.data_type))


def _mask(s, x, fill):
    """It may hide all keys from a query."""
    seen, fill = s.given(s.numbers.random(_beside(s, x)) < 0.6), s.number(fill, x)
    return s.net.select(seen, *s.shuffled([x, fill]))


def _changed_scores(s, x):
    lowest = float(np.finfo(x.info.dtype).min)
    x = _scale(s, x) if s.flip() else x
    if s.misses("the scores are capped after a bias"):
        return s.net.activation(_shift(s, x), "TanH"), False
    if s.flip():
        x = _scale(s, s.net.activation(x, "TanH", *s.unless("the cap is no plain tanh", (), (2, 0.5))))
    for _ in range(s.between(0, 2)):
        x = s.pick(_shift(s, x), _scale(s, _shift(s, x)))
    spoilers = {
        "the scores are negated": lambda: s.binary("Mul", x, s.number(-2, x)),
        "each score has a factor": lambda: s.binary("Mul", x, s.input(_beside(s, x), x.info.data_type)),
        "the scores are subtracted": lambda: s.binary("Sub", s.number(1, x), x),
        "the scores divide": lambda: s.binary("Div", s.number(1, x), x),
        "the scores are added twice": lambda: s.binary("Add", x, x),
        "the scores are clipped": lambda: s.binary("Maximum", x, s.number(-0.5, x)),
        "the scores are rectified": lambda: s.net.activation(x, "ReLu"),
        "a mild mask is shifted": lambda: _shift(s, _mask(s, x, -3)),
        "a mask is scaled": lambda: _scale(s, _mask(s, x, -3)),
    }
    for what, spoiled in spoilers.items():
        if s.misses(what):
            return spoiled(), True
    endings = s.pick(
        [],
        [],
        [lambda x: _mask(s, x, s.pick(-3, -np.inf, lowest))],
        [lambda x: _mask(s, x, lowest), lambda x: _shift(s, x)],
        [lambda x: _mask(s, x, s.pick(-np.inf, lowest)), lambda x: _mask(s, x, lowest)],
        [lambda x: _mask(s, x, -np.inf), lambda x: s.binary("Maximum", x, s.number(lowest, x))],
    )
    for ending in endings:
        x = ending(x)
    return x, bool(endings)


@scene("RecognizeAttention", exact=False, ignores="Reshape.zero_keeps ElementwiseUnary.function")
def spelled_out(s):
    data_type, stack = s.pick(*WIDE_FLOATS), s.shape(s.pick(0, 1, 2, 2, 2, 3))
    queries, keys, features, width = s.shape(4)
    shared = s.pick(stack, stack, (*stack[:-1], 1)[: len(stack)], stack[1:])
    transposes = s.flip(), s.flip()
    x = s.net.batch_mat_mul(
        _operand(s, stack, queries, features, data_type, transposes[0], s.flip()),
        _operand(s, shared, features, keys, data_type, transposes[1], s.flip()),
        *transposes,
    )
    if s.misses("the scores come from no product"):
        x = s.input(x.shape, data_type)
    if regrouped := len(stack) > 1 and s.flip():
        x = s.net.reshape(x, (*s.pick((-1,), stack[::-1]), queries, keys))
    x, is_masked = _changed_scores(s, x)
    axis = s.axis(s.unless("the softmax is over the queries", -1, -2), len(x.shape))
    weights = s.net.softmax(x, axis, 1 if is_masked else s.pick(1, 0.5))
    if s.flip():
        zero = s.number(s.unless("NaN becomes another number", 0, 1), weights)
        weights = s.net.select(s.net.elementwise_unary(weights, "IsNan"), zero, weights)
    if regrouped:
        weights = s.net.reshape(weights, (*stack, queries, keys))
    if s.misses("the weights are scaled"):
        weights = _scale(s, weights)
    turned, transposed = s.misses("the weights are transposed"), s.flip()
    shared = s.unless("the values have more stacks", shared, (2, *stack))
    values = _operand(s, shared, queries if turned else keys, width, data_type, transposed)
    s.needs_shapes, s.single_error = True, 4e-6
    s.expect(lambda layer: "Attention" in (layer.type, layer.inputs[0].producer.type))
    return s.net.batch_mat_mul(weights, values, turned, transposed)


def _repeated(s, shape, times, data_type, interleaves):
    batch, heads, *sides = shape
    x, whole = s.input(shape, data_type), (batch, heads * times, *sides)
    if s.flip():
        order = np.arange(heads * times) // times if interleaves else np.arange(heads * times) % heads
        return s.bypass(s.net.gather(x, order, s.axis(1, 4)))
    place = 2 if interleaves else 1
    x = s.net.expand_dims(x, (place,))
    repeats = tuple(times if axis == place else 1 for axis in range(5))
    wide = (
        s.net.tile(x, repeats) if s.flip() else s.net.broadcast_to(x, np.multiply(x.shape, repeats).tolist())
    )
    return s.bypass(s.net.reshape(s.bypass(wide), whole))


@scene("ShareRepeatedHeads", ignores=None)
def repeated_heads(s):
    data_type, (batch, queries, count, features), heads = s.pick(*WIDE_FLOATS), s.shape(4), s.between(2, 3)
    keys = _repeated(s, (batch, heads, count, features), 4, data_type, not s.misses("the keys take turns"))
    times = s.unless("the values are repeated less often", 4, 2)
    shape = (batch, heads * 4 // times, count, s.between(1, 3))
    values = _repeated(s, shape, times, data_type, not s.misses("the values take turns"))
    if s.misses("the values are not repeated"):
        values = s.input(values.shape, data_type)
    x = s.input((batch, heads * s.pick(4, 8), queries, features), data_type)
    s.needs_shapes = True
    s.expect(lambda layer: layer.inputs[1].shape[1] == layer.inputs[2].shape[1] == heads)
    return s.net.add(
        Attention(("bias",), causal=s.flip()), x, keys, values, s.input((x.shape[1], 1, count), data_type)
    )
