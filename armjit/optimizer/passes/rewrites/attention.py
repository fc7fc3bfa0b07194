"""Attention, as exporters spell it out: two matrix products with a softmax between them.

Exporters differ in what else lies between, in its order and in the ranks. So the rewrite follows the scores
from one product to the other, and notes what each layer does to them. It needs the shapes, as numbers or as
expressions.
"""

import math
import operator
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise

import numpy as np

from armjit.extents import exact_quotient, is_symbolic
from armjit.graph import Layer, Tensor
from armjit.layers.activation import Activation, ElementwiseUnary
from armjit.layers.arithmetic import ElementwiseBinary, Select
from armjit.layers.attention import Attention
from armjit.layers.contraction import BatchMatMul
from armjit.layers.conversion import Cast, ConvertFp16ToFp32, ConvertFp32ToFp16
from armjit.layers.gathering import Gather
from armjit.layers.reduction import Softmax
from armjit.layers.repeating import Tile
from armjit.layers.reshaping import BroadcastTo, Reordering, Reshape, Reshaping, Transpose
from armjit.optimizer.passes.driver import Replacement, rewrite
from armjit.optimizer.passes.edit import Declined, Edit, insist
from armjit.optimizer.passes.matching import both_ways, is_empty, is_float, made_by, operands, scalar
from armjit.tensors import Dims

_LONGEST_PATH = 12
"""Of the layers between the first product and the softmax."""
_SWALLOWING = -1e30
"""Adding this or less to a score is the same as putting it in the score's place."""


def _only_converts(tensor: Tensor) -> bool:
    """Whether the same matrices come out of its layer as went in, in another float type or another stack."""
    if made_by(tensor, Reshaping):
        return tensor.producer.inputs[0].info.dims[-2:] == tensor.info.dims[-2:]
    casts = any(made_by(tensor, kind) for kind in (Cast, ConvertFp16ToFp32, ConvertFp32ToFp16))
    return casts and is_float(tensor.producer.inputs[0])


def _has_shapes(tensor: Tensor) -> bool:
    return all(x.info.is_static for x in (tensor, *tensor.producer.inputs))


def _scaled(tensor: Tensor) -> tuple[Tensor, float] | None:
    """What `tensor` is a multiple of, and the factor."""
    for x, other in both_ways(operands(tensor, "Mul")):
        if (factor := scalar(other, x)) is not None:
            return x, factor
    pair = operands(tensor, "Div")
    return (pair[0], 1 / divisor) if pair and (divisor := scalar(pair[1], pair[0])) else None


def _path_to_product(scores: Tensor, room: int = _LONGEST_PATH) -> list[Tensor] | None:
    """The scores at each step, from a matrix product's result on."""
    if not (room and is_float(scores) and _has_shapes(scores)):
        return None
    if made_by(scores, BatchMatMul):
        return [scores]
    elementwise = any(made_by(scores, kind) for kind in (ElementwiseBinary, Select, Activation))
    sources = [
        x
        for x in scores.producer.inputs
        if _only_converts(scores) or (elementwise and x.shape == scores.shape)
    ]
    paths = (_path_to_product(x, room - 1) for x in dict.fromkeys(sources))
    return next(([*path, scores] for path in paths if path), None)


def _softmax_before(weights: Tensor) -> tuple[Tensor, list[Layer], bool] | None:
    """The softmax's result, the layers from there to `weights`, and whether those turn NaN into zero."""
    layers, nan_as_zero = list[Layer](), False
    while _has_shapes(weights) and not made_by(weights, Softmax):
        layers.append(layer := weights.producer)
        if _only_converts(weights):
            weights = layer.inputs[0]
        elif made_by(weights, Select) and operands(layer.inputs[0], "IsNan") == layer.inputs[2:]:
            if scalar(layer.inputs[1], layer.inputs[2]) != 0:
                return None
            weights, nan_as_zero = layer.inputs[2], True
            layers.append(layer.inputs[0].producer)
        else:
            return None
    return (weights, layers, nan_as_zero) if _has_shapes(weights) else None


def _batch_and_heads(stacks: list[Dims]) -> tuple[int, int]:
    """From the leading axes of some tensors on the way. The number of heads must not vary."""
    stack = next((each for each in stacks if len(each) == 2), stacks[0])
    first = max([1, *(axis + 1 for axis, n in enumerate(stack) if is_symbolic(n))])
    return math.prod(stack[:first]), math.prod(stack[first:])


@dataclass
class _Scores:
    """What has been done to the product so far, as the parameters and inputs of an Attention."""

    edit: Edit
    stack: tuple[int, int]
    """Batch and heads."""
    like: Tensor
    operation: Attention
    named: dict[str, Tensor] = field(default_factory=dict)

    def stacked(self, x: Tensor, stack: Dims, repeats: bool = False) -> Tensor:
        """Matrices that broadcast to `stack`, with batch and heads as their leading axes.

        Unless it `repeats` them, those axes may still have to be broadcast.
        """
        dims = (1, 1, *x.info.dims)
        sides, own = dims[-2:], x.info.dims[:-2]
        if not repeats and (stack == self.stack or math.prod(own) == 1):
            return x if len(own) <= 2 else self.edit.add(Reshape(sides), x)
        if own != stack:
            x = self.edit.add(BroadcastTo((*stack, *sides)), x)
        return x if stack == self.stack else self.edit.add(Reshape((*self.stack, *sides)), x)

    def floats(self, x: Tensor) -> Tensor:
        return x if x.info.dtype == self.like.info.dtype else self.edit.add(Cast(), x, like=self.like.info)

    def _number(self, value: float) -> Tensor:
        with np.errstate(over="ignore"):
            return self.edit.constant(value, self.like.info)

    def _swallows(self, number: float) -> bool:
        """The lowest float16 counts too: it differs only in a row that is masked throughout."""
        return number <= (
            float(np.finfo(np.float16).min) if self.like.info.dtype == np.float16 else _SWALLOWING
        )

    def _change_bias(self, function: str, operand: Tensor) -> None:
        self.named["bias"] = self.edit.add(ElementwiseBinary(function), self.named["bias"], operand)

    def _mask_as_bias(self) -> None:
        """The layer masks last, so a mask that something follows has to join the bias."""
        if mask := self.named.pop("mask", None):
            fill = self.operation.masked_score
            insist(self._swallows(fill), f"the scores are changed after a mask has set some to {fill:g}")
            self.operation = replace(self.operation, fill=None)
            bias = self.named.get("bias") or self._number(0)
            self.named["bias"] = self.edit.add(Select(), mask, bias, self._number(fill), like=self.like.info)

    def add(self, bias: Tensor) -> None:
        self._mask_as_bias()
        if "bias" in self.named:
            self._change_bias("Add", bias)
        else:
            self.named["bias"] = bias

    def multiply(self, factor: float) -> None:
        if factor == 1:
            return
        insist(0 < factor < math.inf, f"the scores are multiplied by {factor:g}")
        insist("mask" not in self.named, "the scores are scaled after their mask")
        scale, cap = self.operation.factor(1), self.operation.soft_cap
        self.operation = replace(self.operation, scale=scale * factor, soft_cap=cap * factor)
        if "bias" in self.named:
            self._change_bias("Mul", self._number(factor))

    def follow(self, old: Tensor, new: Tensor) -> None:
        layer, stack = new.producer, new.info.dims[:-2]
        others = [x for x in layer.inputs if x is not old]
        insist(len(others) == len(layer.inputs) - 1, f"the {layer} takes the scores twice")
        number = scalar(others[-1], old) if others else None
        if _only_converts(new):
            pass
        elif scaled := _scaled(new):
            self.multiply(scaled[1])
        elif operands(new, "Add"):
            self.add(self.stacked(self.floats(others[0]), stack))
        elif operands(new, "Sub")[:1] == [old]:
            self.add(self.stacked(self.edit.add(ElementwiseUnary("Neg"), self.floats(others[0])), stack))
        elif (tanh := made_by(new, Activation)) and (tanh.function, *tanh.coefficients) == ("TanH", 1, 1):
            insist(
                not (self.named or self.operation.soft_cap),
                "the scores are capped after a bias, a mask or a cap",
            )
            self.operation = replace(self.operation, soft_cap=1.0)
        elif made_by(new, Select) and number is not None:
            self._mask_as_bias()
            seen = (
                others[0]
                if layer.inputs[1] is old
                else self.edit.add(ElementwiseUnary("LogicalNot"), others[0])
            )
            self.named["mask"], self.operation = (
                self.stacked(seen, stack),
                replace(self.operation, fill=number),
            )
        elif operands(new, "Maximum") and number is not None and self._swallows(number):
            self._mask_as_bias()
            if "bias" in self.named:
                self._change_bias("Maximum", self._number(number))
        else:
            raise Declined(f"the {layer} does more to the scores than scale, cap, shift or mask them")


def _unscaled(edit: Edit, x: Tensor, room: int = 4) -> tuple[Tensor, float]:
    """Queries or keys without a constant factor that they alone get, and that factor."""
    if not room or len(x.consumers) > 1 or not _has_shapes(x):
        return x, 1.0
    if (scaled := _scaled(x)) and 0 < scaled[1] < math.inf:
        return scaled
    if made_by(x, Reordering) or made_by(x, Reshaping):
        inner, factor = _unscaled(edit, x.producer.inputs[0], room - 1)
        if inner is not x.producer.inputs[0]:
            return edit.add(x.producer.operation, inner), factor
    return x, 1.0


def _swapped(edit: Edit, x: Tensor) -> Tensor:
    """With its last two axes exchanged, next to any transpose that this undoes."""
    *stack, rows, columns = x.info.dims
    if made_by(x, Reshaping) and _has_shapes(x) and _only_converts(x):
        return edit.add(Reshape((*stack, columns, rows)), _swapped(edit, x.producer.inputs[0]))
    return edit.add(Transpose((*range(len(stack)), len(stack) + 1, len(stack))), x)


@rewrite("RecognizeAttention", BatchMatMul)
def recognize_attention(edit: Edit, layer: Layer, second: BatchMatMul) -> Replacement:
    """Two products with a softmax between them, and any scale, cap, bias and mask, become an Attention."""
    result, (weights, values) = layer.outputs[0], layer.inputs
    if not (_has_shapes(result) and (found := _softmax_before(weights))):
        return None
    normalized, after, nan_as_zero = found
    softmax, rank = normalized.producer.operation, len(normalized.info.dims)
    assert isinstance(softmax, Softmax)
    insist(all(map(is_float, (result, weights, values, normalized))), "it is not computed in floats")
    insist(softmax.axis % rank == rank - 1 and not second.transpose_x, "the softmax is not over the keys")
    if not (path := _path_to_product(normalized.producer.inputs[0])):
        raise Declined("the scores do not come from a matrix product through elementwise layers")
    first, (queries, keys) = path[0].producer.operation, path[0].producer.inputs
    assert isinstance(first, BatchMatMul)
    tensors = (queries, keys, values)
    insist(
        all(is_float(x) and len(x.info.dims) > 1 for x in tensors), "an operand is no stack of float matrices"
    )
    insist(not any(map(is_empty, tensors)), "an operand is empty")
    insist(result.info.dims[:-2] == weights.info.dims[:-2], "several stacks of values share the weights")
    edit.absorb(*after, normalized.producer, *(x.producer for x in path))

    (queries, query_factor), (keys, key_factor) = _unscaled(edit, queries), _unscaled(edit, keys)
    queries = _swapped(edit, queries) if first.transpose_x else queries
    keys = keys if first.transpose_y else _swapped(edit, keys)
    values = _swapped(edit, values) if second.transpose_y else values
    insist(not is_symbolic((keys.info.dims[-1], values.info.dims[-1])), "the number of features varies")
    sources = [x.producer.inputs[0] for x in (queries, values) if _has_shapes(x) and _only_converts(x)]
    stacks = [
        x.info.dims[:-2]
        for x in (*path, *sources)
        if math.prod(x.info.dims[:-2]) == math.prod(result.info.dims[:-2])
    ]
    operation = Attention(scale=query_factor * key_factor, nan_as_zero=nan_as_zero)
    scores = _Scores(edit, _batch_and_heads(stacks or [result.info.dims[:-2]]), result, operation)
    for old, new in pairwise(path):
        scores.follow(old, new)
    scores.multiply(softmax.beta)
    inputs = [
        scores.stacked(scores.floats(x), product.info.dims[:-2], repeats=True)
        for x, product in ((queries, path[0]), (keys, path[0]), (values, result))
    ]
    y = edit.instead(replace(scores.operation, given=tuple(scores.named)), *inputs, *scores.named.values())
    return y if y.shape == result.shape else edit.instead(Reshape(result.info.dims), y)


def _unrepeated(x: Tensor) -> Tensor | None:
    """The tensor, in some shape, whose heads `x` has several times each, side by side."""
    (batch, heads, *sides), layer = x.info.dims, x.producer
    if (gather := made_by(x, Gather)) and (indices := layer.inputs[1].value) is not None and _has_shapes(x):
        own = layer.inputs[0].info.dims
        repeats = (
            gather.axis % len(own) == 1
            and not gather.batch_dims
            and len(own) == 4
            and own[1]
            and heads % own[1] == 0
        )
        return (
            layer.inputs[0]
            if repeats and np.array_equal(indices, np.arange(heads) // (heads // own[1]))
            else None
        )
    wide = layer.inputs[0] if made_by(x, Reshaping) else x
    if not (made_by(wide, BroadcastTo) or made_by(wide, Tile)) or not _has_shapes(wide):
        return None
    source, (*outer, _, rows, columns) = wide.producer.inputs[0], (1, 1, 1, *wide.info.dims)
    own = (1,) * (len(outer) + 3 - len(source.info.dims)) + source.info.dims
    fits = own == (*outer, 1, rows, columns) and [rows, columns] == sides
    return source if fits and batch in accumulate(outer, operator.mul) else None


@rewrite("ShareRepeatedHeads", Attention)
def share_heads(edit: Edit, layer: Layer, attention: Attention) -> Replacement:
    """Keys and values that are repeated for a group of heads are read once instead."""
    queries, keys, values, *others = layer.inputs
    if not _has_shapes(layer.outputs[0]) or is_symbolic(heads := keys.info.dims[1]) or is_empty(keys):
        return None
    shared = []
    for x in (keys, values):
        if (source := _unrepeated(x)) is None:
            return None
        repeats = exact_quotient(x.info.size, source.info.size)
        if repeats is None or is_symbolic(repeats) or repeats == 1:
            return None
        shared.append(edit.add(Reshape((x.info.dims[0], heads // repeats, *x.info.dims[2:])), source))
    insist(shared[0].info.dims[1] == shared[1].info.dims[1], "keys and values are not repeated as often")
    return edit.instead(attention, queries, *shared, *others)
