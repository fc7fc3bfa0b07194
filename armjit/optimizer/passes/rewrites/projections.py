"""What comes before attention: the products that give queries, keys and values, and their rotation."""

from collections.abc import Hashable
from itertools import product
from typing import Any

import numpy as np

from armjit.extents import is_symbolic
from armjit.graph import Layer, Network, Tensor
from armjit.layers.arithmetic import ElementwiseBinary
from armjit.layers.attention import Attention, RotaryEmbedding, UpdateCache
from armjit.layers.contraction import FullyConnected
from armjit.layers.low_bit import BlockFullyConnected
from armjit.layers.normalization import LayerNormalization
from armjit.layers.repeating import Stack
from armjit.layers.reshaping import Reordering, Reshaping
from armjit.layers.slicing import Concat, Slicing, Splitter
from armjit.optimizer.passes.driver import Context, Replacement, graph_pass, rewrite
from armjit.optimizer.passes.edit import Edit, insist
from armjit.optimizer.passes.matching import both_ways, is_float, is_standard, made_by, operands
from armjit.tensors import Array

_BEFORE_ATTENTION = (Reshaping, Reordering, Slicing, LayerNormalization, RotaryEmbedding, Concat, UpdateCache)


def _features(part: Tensor, x: Tensor) -> range | None:
    """The indices on the last axis of `x` that `part` has, if it has all of the other axes."""
    slicing, dims = made_by(part, Slicing), x.info.dims
    if (
        not slicing
        or part.producer.inputs != [x]
        or not part.info.is_static
        or part.info.dims[:-1] != dims[:-1]
    ):
        return None
    *outer, last = slicing.indices(dims)[part.producer.outputs.index(part)]
    plain = len(outer) == len(dims) - 1 and all(isinstance(i, slice) and (i.step or 1) == 1 for i in outer)
    return range(dims[-1])[last] if plain and isinstance(last, slice) else None


def _joined_pair(turned: Tensor) -> tuple[list[Tensor], bool]:
    """The tensors that `turned` has along its last axis, and whether their elements alternate."""
    joined = turned.producer.inputs[0] if made_by(turned, Reshaping) else turned
    join, parts = made_by(joined, Concat) or made_by(joined, Stack), joined.producer.inputs
    if not join or not joined.info.is_static or join.axis not in (-1, len(joined.info.dims) - 1):
        return [], False
    if joined is turned:
        return (parts if isinstance(join, Concat) else []), False
    if joined.info.dims != (*turned.info.dims[:-1], turned.info.dims[-1] // 2, 2):
        return [], False
    if isinstance(join, Concat):
        parts = [part.producer.inputs[0] for part in parts if made_by(part, Reshaping)]
    return parts, True


@rewrite("RecognizeRotaryEmbedding", ElementwiseBinary)
def recognize_rotation(edit: Edit, layer: Layer, operation: ElementwiseBinary) -> Replacement:
    """x * cos + (x with each pair turned by a right angle) * sin becomes a RotaryEmbedding."""
    y = layer.outputs[0]
    if (
        operation.function != "Add"
        or not (is_float(y) and y.info.is_static and y.shape)
        or is_symbolic(y.shape[-1])
    ):
        return None
    every = range(y.info.dims[-1])
    for first, second in both_ways(layer.inputs):
        for (x, cosines), (turned, sines) in product(
            both_ways(operands(first, "Mul")), both_ways(operands(second, "Mul"))
        ):
            if not x.shape == turned.shape == y.shape:
                continue
            parts, interleaved = _joined_pair(turned)
            if len(parts) != 2 or not (negated := operands(parts[0], "Neg")):
                continue
            halves = (
                (every[1::2], every[::2])
                if interleaved
                else (every[len(every) // 2 :], every[: len(every) // 2])
            )
            if (_features(negated[0], x), _features(parts[1], x)) == halves:
                insist(
                    all(t.shape and t.shape[-1] == len(every) for t in (cosines, sines)),
                    "all pairs share an angle",
                )
                edit.absorb(first.producer, second.producer)
                return edit.instead(RotaryEmbedding(interleaved), x, cosines, sines)
    return None


def _projection_of(x: Tensor) -> Layer | None:
    """The product with constant weights whose result is only moved, normalized or turned to give `x`."""
    while is_standard(layer := x.producer):
        if isinstance(layer.operation, FullyConnected | BlockFullyConnected):
            plain = all(w.value is not None and not w.info.quantization for w in layer.inputs[1:])
            return layer if plain and is_float(x) and x.info.rank and layer.hint is None else None
        if not isinstance(layer.operation, _BEFORE_ATTENTION):
            break
        joins = isinstance(layer.operation, Concat | UpdateCache) and len(layer.inputs) > 1
        x = layer.inputs[joins]
    return None


def _joined_constants(layers: list[Layer]) -> list[Array] | None:
    """The inputs after the first, for one product that gives all their results side by side."""
    operation, widths = layers[0].operation, [layer.outputs[0].info.dims[-1] for layer in layers]
    bias_slot, joined = operation.arity[1] - 1, []
    for slot in range(1, bias_slot):
        values: list[Any] = [layer.inputs[slot].value for layer in layers]
        axis = operation.channel_axes()[0] if isinstance(operation, FullyConnected) else 0
        if (
            len({(x.dtype, x.ndim and tuple(np.delete(x.shape, axis)), x.ndim or x.item()) for x in values})
            > 1
        ):
            return None
        joined.append(np.concatenate(values, axis) if values[0].ndim else values[0])
    if any(len(layer.inputs) > bias_slot for layer in layers):
        dtype = layers[0].outputs[0].info.dtype
        biases = (
            x.inputs[-1].value if len(x.inputs) > bias_slot else np.zeros(n, dtype)
            for x, n in zip(layers, widths, strict=True)
        )
        joined.append(np.concatenate([np.asarray(bias) for bias in biases]))
    return joined


@graph_pass("JoinProjections")
def join_projections(network: Network, context: Context) -> None:
    """The products that give an Attention its queries, keys and values from one tensor become one."""
    made: dict[Hashable, list[Tensor]] = {}  # layers that share their weights go on sharing them
    for attention in [layer for layer in network.layers if type(layer.operation) is Attention]:
        layers = list(dict.fromkeys(filter(None, map(_projection_of, attention.inputs[:3]))))
        if len(layers) < 3 or len({(layer.operation, layer.inputs[0]) for layer in layers}) > 1:
            continue
        first, results = layers[0], [layer.outputs[0] for layer in layers]
        if not all(y.info.is_static and y.info.dtype == results[0].info.dtype for y in results):
            continue
        if (key := (first.operation, *(tuple(layer.inputs[1:]) for layer in layers))) not in made:
            if (constants := _joined_constants(layers)) is None:
                continue
            made[key] = list(map(network.constant, constants))
        inputs = first.inputs[0], *made[key]
        whole = network.add(
            first.operation, *inputs, like=results[0].info, name="+".join(layer.name for layer in layers)
        )
        split = Splitter(3, -1, tuple(y.info.dims[-1] for y in results))
        for old, new in zip(results, network.add_layer(split, [whole], name=first.name).outputs, strict=True):
            new.name, whole.name = old.name, ""
            network.replace(old, new)
        network.prune(layers)
        context.trace.fire("JoinProjections", attention, network)
