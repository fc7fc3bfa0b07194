"""Recipes for attention, its neighbours, and products with low-bit weights."""

import numpy as np

from armjit.graph import Layer, Tensor
from armjit.layers.attention import Attention, RotaryEmbedding, UpdateCache
from armjit.layers.low_bit import BlockFullyConnected
from armjit.tensors import Array, DataType, Dims, TensorInfo
from armjit.testing.recipes.movement import indices
from armjit.testing.recipes.table import WITH_AXES, recipe
from armjit.testing.sketch import Sketch, UnfitError, require_small

_KEY_COUNTS = (1, 2, 5, 17, 63, 64, 65, 130, 257, 300)
"""On both sides of the blocks that a tiled softmax takes."""


def _visible(s: Sketch, scores: Dims) -> Array:
    """A mask: at random, or one that hides runs of keys as padding and causality do."""
    require_small(scores)
    shape = (1, 1, *s.broadcastable(scores))
    if s.one_in(3):
        return np.asarray(s.random.random(shape[2:]) < 0.7)
    edges = s.random.integers(shape[-1] + 1, size=(*shape[:-2], 1, 1))
    before = np.arange(shape[-1]) <= edges + s.choose(2) * np.arange(shape[-2])[:, None]
    return np.asarray(~before if s.one_in(3) else before).reshape(shape[2:])


def _bias(s: Sketch, x: Tensor, scores: Dims) -> Tensor:
    import ml_dtypes

    visible, lowest = _visible(s, scores), ml_dtypes.finfo(x.info.dtype).min  # type: ignore[no-untyped-call]
    info = x.info.with_shape(visible.shape)
    values = np.where(visible, s.array(info, s.pick(0, 1)), s.pick(0.0, -np.inf, float(lowest)))
    return s.pick(s.input, s.constant)(info, values.astype(info.dtype))


def _mask(s: Sketch, scores: Dims) -> Tensor:
    visible = _visible(s, scores)
    return s.pick(s.input, s.constant)(TensorInfo(visible.shape, DataType.Boolean), visible)


@recipe("Attention", "f", [4], weight=2)
def attention(s: Sketch, x: Tensor) -> Layer:
    (batch, heads, queries, features), data_type = x.info.dims, x.info.data_type
    shared, count = heads // s.divisor(heads), queries if s.one_in(4) else s.pick(*_KEY_COUNTS)
    keys, values = (
        s.operand((batch, shared, count, n), data_type, besides=x)
        for n in (features, s.pick(features, s.channels()))
    )
    scores, entries = (batch, heads, queries, count), s.pick((batch,), (batch,), ())
    makers = {
        "bias": lambda: _bias(s, x, scores),
        "mask": lambda: _mask(s, scores),
        "positions": lambda: indices(s, count - queries - s.random.integers(s.pick(1, 9), size=entries)),
        "lengths": lambda: indices(s, s.random.integers(count + 2, size=entries)),
        "sinks": lambda: s.operand(s.pick((heads,), (heads,), ()), data_type),
    }
    given = tuple(Attention.optional[i] for i in s.shuffled(len(makers)) if s.one_in(3))
    operation = Attention(
        given,
        scale=s.pick(None, None, 0.05, -0.1),
        causal=s.one_in(2),
        window=s.pick(0, 0, 0, 1, 7, 70),
        soft_cap=s.pick(0.0, 0.0, 0.0, 2.5),
        fill=s.pick(None, -3.0, float(np.finfo(np.float32).min)),
        nan_as_zero=s.one_in(2),
    )
    return s.add(operation, x, keys, values, *(makers[name]() for name in given))


@recipe("RotaryEmbedding", "f", WITH_AXES)
def _rotary_embedding(s: Sketch, x: Tensor) -> Layer:
    *outer, features = x.info.dims
    if features < 2:
        raise UnfitError
    width = 2 * s.between(1, features // 2) if features % 2 or s.one_in(3) else 0
    shape = (*s.broadcastable(outer), (width or features) // s.pick(1, 2))
    tables = [s.operand(shape, x.info.data_type, besides=x) for _ in range(2)]
    return s.add(RotaryEmbedding(s.one_in(2), width), x, *tables)


@recipe("UpdateCache", "fib", range(2, 6))
def _update_cache(s: Sketch, x: Tensor) -> Layer:
    dims = x.info.dims
    axis = s.between(1, len(dims) - 1)
    length = s.pick(dims[axis], dims[axis] + 3, dims[axis] // 2)
    count = min(s.pick(1, 1, 3, 0), length)
    rows = s.operand((*dims[:axis], count, *dims[axis + 1 :]), x.info.data_type, besides=x)
    starts = indices(s, s.random.integers(length - count + 1, size=s.pick(dims[:1], ())))
    operation = UpdateCache(
        axis - s.pick(0, len(dims)), None if length == dims[axis] else length, s.one_in(2)
    )
    return s.add(operation, x, rows, starts)


@recipe("BlockFullyConnected", "fi", range(1, 5), weight=2)
def block_fully_connected(s: Sketch, x: Tensor) -> Layer:
    bits, block, channels = s.pick(4, 8, 2), s.pick(32, 16, 48, 64, 128), s.channels()
    blocks = (channels, -(-x.info.dims[-1] // block))
    codes = s.random.integers(256, size=(*blocks, block * bits // 8))
    scales = s.random.standard_normal(blocks).astype(np.float32) / 2**bits
    # Files hold scales in 16 bits too, and a backend may keep them so.
    scales = s.pick(scales, scales.astype(np.float16), (scales.view(np.int32) & -(2**16)).view(np.float32))
    whole, fractional = s.random.integers(2**bits, size=blocks), s.random.uniform(0, 2**bits, blocks)
    zeros = s.pick(np.array(2 ** (bits - 1)), np.array(s.pick(0, 2**bits, 1.5)), whole, fractional)
    floats = [scales, zeros, s.random.standard_normal(channels)][: s.between(2, 3)]
    return s.add(
        BlockFullyConnected(bits, x.info.data_type.is_float and s.one_in(2)),
        x,
        s.constant(TensorInfo(codes.shape, DataType.Unsigned8), codes),
        *(s.constant_near(values, DataType.Float32) for values in floats),
    )
