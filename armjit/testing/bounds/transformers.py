"""Rules, like those of `sums`, for attention, rotary embedding and products with low-bit weights."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from armjit.layers.attention import Attention, RotaryEmbedding
from armjit.layers.low_bit import BlockFullyConnected
from armjit.layers.operation import Operation
from armjit.tensors import Array
from armjit.testing.bounds.estimate import Estimate
from armjit.testing.bounds.sums import SLACK, Inputs

_SWALLOWING = -1e30
"""A bias this low leaves no trace of the score that it is added to."""
_VANISHING = 1e-36
"""A smaller weight may be flushed to zero."""


def _product_error(
    a: Estimate, b: Estimate, roundoff: float, times: Callable[[Array, Array], Array]
) -> Array:
    """It is unknown where an infinity meets an inexact factor, such as a denormal that may be flushed."""
    error = roundoff * times(a.size, b.size)
    if not a.is_exact:
        error = error + times(a.error, np.abs(b.real) + b.error)
    return error if b.is_exact else error + times(np.abs(a.real), b.error)


def _score_error(operation: Attention, inputs: Inputs, scores: Array, unit: float) -> Array:
    (queries, keys, *_), named = inputs, operation.named(inputs)
    features, group = queries.value.shape[3], queries.value.shape[1] // keys.value.shape[1]
    error = _product_error(queries, keys, (features + SLACK) * unit, lambda q, k: q @ k.repeat(group, 1).mT)
    error = error * abs(operation.factor(features)) + 2 * SLACK * unit * operation.soft_cap
    error = np.where(scores > _SWALLOWING, error + 2 * unit * np.abs(scores), 0)
    return error + named["bias"].error if "bias" in named else error


def attention(operation: Attention, inputs: Inputs, unit: float) -> Array:
    """Each weight lies between those that it has when its score errs one way and the others the other."""
    named, arrays = operation.named(inputs), [x.value for x in inputs]
    if not all(x.is_exact for name, x in named.items() if name not in ("bias", "sinks")):
        return np.array(np.inf)
    values, scores, weights = inputs[2], operation.scores(arrays), operation.weights(arrays)
    group, roundoff = scores.shape[1] // values.value.shape[1], (scores.shape[3] + 2 * SLACK) * unit

    def mixed(weights: Array, values: Array) -> Array:
        return np.asarray(weights @ values.repeat(group, 1))

    top = scores.max(-1, keepdims=True, initial=-np.inf)
    shift = _score_error(operation, inputs, scores, unit)
    # The exponential's argument is rounded too. Beyond this distance its result is zero.
    shift = np.where(scores == -np.inf, 0, shift + 4 * unit * np.fmin(top - scores, 100))
    others = np.where(scores + shift > top - 200, shift, 0).max(-1, keepdims=True, initial=0)
    if "sinks" in named:
        others = others + np.reshape(named["sinks"].error + 400 * unit, (-1, 1, 1))
    drift = np.nan_to_num(weights) * np.expm1(shift + others + roundoff) + _VANISHING
    error = mixed(drift, values.size + values.error) + mixed(np.nan_to_num(weights), values.error)

    # What gets no weight need not be read, so a NaN or an infinity in it may or may not show.
    neutral = operation.scores([np.zeros_like(x) for x in arrays[:2]] + arrays[2:])
    skipped = (neutral <= _SWALLOWING) | (weights < _VANISHING)
    queries, keys = (~np.isfinite(x.real).all(-1, keepdims=True) for x in inputs[:2])
    unknown = mixed(skipped, ~np.isfinite(values.real) | keys) | (queries & skipped.all(-1, keepdims=True))
    return np.where(unknown | np.isinf(shift).any(-1, keepdims=True), np.inf, error)


def rotary_embedding(operation: RotaryEmbedding, inputs: Inputs, unit: float) -> Array:
    """Its two products are stored in the data's type."""
    x, cosines, sines = inputs
    width = operation.width or x.value.shape[-1]
    features = np.arange(width)
    partners = features ^ 1 if operation.interleaved else (features + width // 2) % width
    pairs = features // 2 if operation.interleaved else features % (width // 2)
    roundoff = max(SLACK * unit, {"float16": 2.0**-10, "bfloat16": 2.0**-7}.get(x.value.dtype.name, 0))

    def term(table: Estimate, taken: Array) -> Array:
        angles = features if table.value.shape[-1] == width else pairs
        return _product_error(x, table, roundoff, lambda x, table: x[..., taken] * table[..., angles])

    turned = term(cosines, features) + term(sines, partners) + (2.0**-24 if x.value.itemsize == 2 else 0)
    return np.concatenate([turned, x.error[..., width:]], -1)


def _quantized_error(size: Array, error: Array) -> Array:
    """Of blocks along the last axis. An error moves the scale, and may tip a value that lies near a tie."""
    largest, worst = size.max(-1, keepdims=True), error.max(-1, keepdims=True)
    reach = 127 * (error + worst) / np.maximum(largest - worst, 0) + 1e-4
    stays = (np.abs(size * 127 / largest % 1 - 0.5) > reach) & (largest - worst > 1e-35)
    return np.where(worst > 0, np.where(stays, worst, error + (largest + worst) / 126 + 1e-35), 0)


def block_product(operation: BlockFullyConnected, inputs: Inputs, unit: float) -> Array:
    x, codes, scales, zeros, *bias = inputs
    if not all(each.is_exact for each in inputs[1:]):
        return np.array(np.inf)
    shape, weights = codes.value.shape, np.abs(operation.weights(codes.value, scales.value, zeros.value))
    size = np.abs(operation.data(x.finite.astype(np.float32), shape))
    padded = replace(operation, quantize_data=False).data
    error = padded(x.error, shape)
    if operation.quantize_data:
        blocks = (*size.shape[:-1], shape[1], operation.block(shape))
        error = _quantized_error(padded(x.size, shape).reshape(blocks), error.reshape(blocks)).reshape(
            size.shape
        )
    roundoff = (size.shape[-1] + SLACK) * unit
    return np.asarray((error + roundoff * size) @ weights.T + sum(roundoff * each.size for each in bias))


RULES: dict[type[Operation], Callable[[Any, Inputs, float], Array]] = {
    Attention: attention,
    RotaryEmbedding: rotary_embedding,
    BlockFullyConnected: block_product,
}
