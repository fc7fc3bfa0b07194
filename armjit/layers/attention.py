"""Attention, and the two layers that transformers put before it."""

import math
from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from armjit.errors import IndexOutOfRangeError
from armjit.extents import equal, ordered, same_dims
from armjit.layers.arithmetic import ElementwiseBinary
from armjit.layers.composite import Apply, Composite, Wire
from armjit.layers.operation import (
    Infos,
    Operation,
    SameShape,
    axis_of,
    require,
    require_choice,
    require_same_kind,
    require_within_limit,
)
from armjit.layers.recurrent import part
from armjit.layers.reshaping import Reshape
from armjit.layers.slicing import Concat, ReverseV2
from armjit.tensors import Array, DataType, Dims, Shape, TensorInfo

T = TypeVar("T")


def _require_floats(*infos: TensorInfo) -> None:
    require(infos[0].data_type.is_float, f"it takes floats, not {infos[0].data_type}")
    require_same_kind(*infos)


def _require_integers(name: str, info: TensorInfo) -> None:
    plain = info.dtype.kind == "i" and not info.quantization
    require(plain, f"its input {name} takes signed integers, not {info.data_type}")


def _require_broadcast(name: str, shape: Dims, whole: Dims) -> None:
    fits = len(shape) <= len(whole) and all(
        n == 1 or equal(n, m) or equal(n, 1) for n, m in zip(shape[::-1], whole[::-1], strict=False)
    )
    require(fits, f"its input {name} has shape {shape}, which does not broadcast to {whole}")


class Attention(Operation):
    """softmax(scale * queries @ keys.T + bias) @ values, on tensors [batch, heads, tokens, features].

    Keys and values may have fewer heads, each of which then serves a group of neighbouring ones. `scale` is
    by default one over the root of the features. A `soft_cap` c turns a scaled score s into c * tanh(s / c).

    `given` names the further inputs, in their order:

    - `bias` is added to the scores [batch, heads, queries, keys].
    - Where the Boolean `mask` is false, `fill` then replaces the score: by default, minus infinity.
    - `positions` [batch] says which key stands for the first query: the length of the past, or else 0.
    - `lengths` [batch] says how many of the keys count.
    - `sinks` [heads] is one more score in each row, which has no value.

    With `causal`, a query sees no key after its own. With a `window`, it sees only so many up to its own. A
    query that sees nothing gives NaN, as a softmax does; `nan_as_zero` makes such weights zeros.
    """

    arity = (3, 8)
    input_names = "queries keys values"
    optional = ("bias", "mask", "positions", "lengths", "sinks")
    given: tuple[str, ...] = ()
    scale: float | None = None
    causal: bool = False
    window: int = 0
    soft_cap: float = 0.0
    fill: float | None = None
    nan_as_zero: bool = False

    def named(self, inputs: Sequence[T]) -> dict[str, T]:
        """The inputs after the first three."""
        return dict(zip(self.given, inputs[3:], strict=True))

    def factor(self, features: int) -> float:
        return 1 / math.sqrt(features) if self.scale is None else self.scale

    @property
    def masked_score(self) -> float:
        return -math.inf if self.fill is None else self.fill

    def check(self, inputs: Infos, outputs: Infos) -> None:
        for name in self.given:
            require_choice("given", name, self.optional)
        fits = len(set(self.given)) == len(self.given) == len(inputs) - 3
        require(fits, f"its inputs should be: {', '.join(('queries', 'keys', 'values', *self.given))}")
        require(self.window >= 0 and self.soft_cap >= 0, "a window or a soft cap is 0 (for none) or more")
        named = self.named(inputs)
        _require_floats(*inputs[:3], *outputs, *(named[name] for name in ("bias", "sinks") if name in named))
        require("mask" not in named or named["mask"].data_type is DataType.Boolean, "its mask is Boolean")
        for name in named.keys() & {"positions", "lengths"}:
            _require_integers(name, named[name])

    def outline(self, *inputs: Shape) -> Shape:
        queries, _, values = (shape if shape and len(shape) == 4 else (None,) * 4 for shape in inputs[:3])
        return (*queries[:3], values[3])

    def shape(self, *inputs: Dims) -> Shape:
        queries, keys, values = inputs[:3]
        problem = f"queries {queries}, keys {keys} and values {values} do not fit"
        require(len(queries) == len(keys) == len(values) == 4, f"{problem}: each has four axes")
        (batch, heads, count, features), shared = queries, keys[1]
        require(
            equal(batch, keys[0]) and equal(features, keys[3]) and same_dims(keys[:3], values[:3]), problem
        )
        require(ordered(1, shared) and equal(heads % shared, 0) and ordered(1, features), problem)
        scores = (batch, heads, count, keys[2])
        wholes = {
            "bias": scores,
            "mask": scores,
            "positions": (batch,),
            "lengths": (batch,),
            "sinks": (heads,),
        }
        for name, shape in self.named(inputs).items():
            _require_broadcast(name, shape, wholes[name])
        return (*queries[:3], values[3])

    def seen(self, named: dict[str, Array], queries: int, keys: int) -> Array:
        """Which keys each query sees by its position. It broadcasts to the scores."""
        first, length = (
            np.reshape(named.get(name, default), (-1, 1, 1, 1)).astype(np.float64)
            for name, default in (("positions", 0), ("lengths", keys))
        )
        key, own = np.arange(keys), first + np.arange(queries)[:, None]
        before = key <= own if self.causal else True
        return np.asarray((key < length) & before & (key > own - self.window if self.window else True))

    def scores(self, inputs: Sequence[Array]) -> Array:
        queries, keys = (x.astype(np.float64) for x in inputs[:2])
        named, keys = self.named(inputs), keys.repeat(queries.shape[1] // keys.shape[1], 1)
        require_within_limit("its matrix of scores", (*queries.shape[:3], keys.shape[2], 8))
        scores = queries @ keys.mT * self.factor(queries.shape[3])
        if self.soft_cap:
            scores = np.tanh(scores / self.soft_cap) * self.soft_cap
        # In the type that kernels compute in, where a mask of the lowest number swallows the score.
        scores = scores.astype(np.promote_types(inputs[0].dtype, np.float32)) + named.get("bias", 0)
        scores = np.where(named.get("mask", True), scores, scores.dtype.type(self.masked_score))
        return np.where(self.seen(named, *scores.shape[2:]), scores, -np.inf).astype(np.float64)

    def weights(self, inputs: Sequence[Array]) -> Array:
        scores, sinks = self.scores(inputs), np.reshape(self.named(inputs).get("sinks", -np.inf), (-1, 1, 1))
        top = np.maximum(scores.max(-1, keepdims=True, initial=-np.inf), sinks)
        powers = np.exp(scores - top)
        weights = powers / (powers.sum(-1, keepdims=True) + np.exp(sinks - top))
        return np.where(np.isnan(weights), 0, weights) if self.nan_as_zero else weights

    def evaluate(self, *inputs: Array) -> Array:
        values, weights = inputs[2].astype(np.float64), self.weights(inputs)
        if (
            lengths := self.named(inputs).get("lengths")
        ) is not None:  # the rest of a cache may hold anything
            values = np.where(np.arange(values.shape[2])[:, None] < lengths.reshape(-1, 1, 1, 1), values, 0)
        return np.asarray(weights @ values.repeat(weights.shape[1] // values.shape[1], 1))


class RotaryEmbedding(Composite, SameShape):
    """Turns pairs of features, on the last axis, by angles whose cosines and sines broadcast to x.

    The first `width` features turn, or with 0 all. A pair is feature i and feature i + width / 2 or, if
    `interleaved`, two neighbours. The tables have an entry for each pair, or one for each feature.
    """

    arity = (3, 3)
    input_names = "x cosines sines"
    interleaved: bool = False
    width: int = 0

    def check(self, inputs: Infos, outputs: Infos) -> None:
        _require_floats(*inputs, *outputs)
        require(self.width >= 0, f"its width is {self.width}, not 0 (for all) or more")

    def shape(self, *inputs: Dims) -> Shape:
        x, *tables = inputs
        require(0 < len(x) < 8 and all(tables), "it takes tensors of one to seven axes")
        width = int(self.width or x[-1])
        require(
            0 < width <= int(x[-1]) and width % 2 == 0, f"it cannot turn {width} of {x[-1]} features in pairs"
        )
        for name, table in zip(("cosines", "sines"), tables, strict=True):
            require(int(table[-1]) in (width, width // 2), f"{table[-1]} {name} do not fit {width} features")
            _require_broadcast(name, table[:-1], x[:-1])
        return x

    def wire(self, apply: Apply, inputs: Sequence[Wire]) -> list[Wire]:
        """With the two members of a pair along an axis of their own, all of it is elementwise."""
        x, dims = inputs[0], inputs[0].info.dims
        width, axis = self.width or dims[-1], -1 if self.interleaved else -2

        def in_pairs(whole: Wire) -> Wire:
            *outer, features = whole.info.dims
            sides = (width // 2, features // (width // 2))
            return apply(Reshape((*outer, *(sides if self.interleaved else sides[::-1]))), whole)

        pairs, cosines, sines = map(in_pairs, (part(apply, x, -1, 0, width), *inputs[1:]))
        signs, multiply = (
            np.array([-1, 1], x.info.dtype).reshape(2, *[1] * (-1 - axis)),
            ElementwiseBinary("Mul"),
        )
        others = apply(multiply, apply(ReverseV2((axis,)), pairs), signs)
        turned = apply(
            ElementwiseBinary("Add"), apply(multiply, pairs, cosines), apply(multiply, others, sines)
        )
        turned = apply(Reshape((*dims[:-1], width)), turned)
        if width == dims[-1]:
            return [turned]
        return [apply(Concat(-1), turned, part(apply, x, -1, width, dims[-1] - width))]


class UpdateCache(Operation):
    """A cache with `rows` written along `axis`, from an index that `starts` gives for each batch entry.

    The cache is first cut, or filled up with zeros, to `length`. With `clears`, all that lies after the new
    rows becomes zeros.
    """

    arity = (3, 3)
    input_names = "cache rows starts"
    symbolic_parameters = ("length",)
    axis: int = -2
    length: int | None = None
    clears: bool = False

    def check(self, inputs: Infos, outputs: Infos) -> None:
        require(not any(info.quantization for info in (*inputs, *outputs)), "it takes no quantized tensors")
        require_same_kind(*inputs[:2], *outputs)
        _require_integers("starts", inputs[2])

    def shape(self, *inputs: Dims) -> Shape:
        (cache, rows, starts), axis = inputs, axis_of(self.axis, len(inputs[0]))
        require(axis > 0, "its first axis is the batch, so the rows lie along another")
        others = [(*shape[:axis], *shape[axis + 1 :]) for shape in (cache, rows)]
        require(len(cache) == len(rows) and same_dims(*others), f"rows {rows} do not fit a cache {cache}")
        _require_broadcast("starts", starts, cache[:1])
        length = cache[axis] if self.length is None else self.length
        require(ordered(rows[axis], length), f"{rows[axis]} rows do not fit into {length}")
        return (*cache[:axis], length, *cache[axis + 1 :])

    def evaluate(self, *inputs: Array) -> Array:
        cache, rows = (np.moveaxis(x, self.axis, 1) for x in inputs[:2])
        length, count = cache.shape[1] if self.length is None else self.length, rows.shape[1]
        result = np.zeros((len(cache), length, *cache.shape[2:]), cache.dtype)
        for entry, start in enumerate(np.broadcast_to(inputs[2], len(cache)).tolist()):
            if not 0 <= start <= length - count:
                raise IndexOutOfRangeError(f"index {start} lies outside an extent of {length - count + 1}")
            kept = min(cache.shape[1], start if self.clears else length)
            result[entry, :kept] = cache[entry, :kept]
            result[entry, start : start + count] = rows[entry]
        return np.moveaxis(result, 1, self.axis)
