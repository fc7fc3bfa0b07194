"""Permutes, transposes, reshapes and broadcasts. Arm NN names each rewrite for both ways to reorder axes."""

from collections import Counter
from functools import partial

from armjit.graph import Layer, Tensor
from armjit.layers.activation import Activation, ElementwiseUnary
from armjit.layers.arithmetic import ElementwiseBinary, Prelu
from armjit.layers.blocks import BatchToSpaceNd, DepthToSpace
from armjit.layers.boundary import Input, MemCopy
from armjit.layers.contraction import Contraction
from armjit.layers.operation import Operation, broadcast
from armjit.layers.reshaping import BroadcastTo, Permute, Reordering, Reshape, Reshaping, Transpose
from armjit.layers.special import FakeQuantization
from armjit.optimizer.passes.driver import Replacement, Rewrite, rewrite
from armjit.optimizer.passes.edit import Edit, insist
from armjit.optimizer.passes.matching import is_standard, keeps_elements, made_by, per_axis, same_elements
from armjit.tensors import Dims

_ELEMENTWISE = (Activation, ElementwiseUnary, ElementwiseBinary, Prelu, FakeQuantization, MemCopy)
_LOOKAHEAD = 24
"""How many layers above a transpose are searched for a reason to hoist it."""
_RESCALES = "it also changes the quantization"


def _order(layer: Layer) -> Dims | None:
    """The axes as NumPy takes them, for a layer that reorders a tensor of known rank."""
    operation, rank = made_by(layer.outputs[0], Reordering), layer.inputs[0].info.rank
    return None if operation is None or rank is None else operation.order(rank)


def _only_reorders(layer: Layer, order: Dims) -> bool:
    return same_elements(layer.inputs[0].info.transposed(order), layer.outputs[0].info)


def _cancel(edit: Edit, layer: Layer, operation: Reordering) -> Replacement:
    """An inverse pair is bypassed, and any other pair becomes one transpose."""
    x, order = layer.inputs[0], _order(layer)
    if order is None:
        return None
    first = _order(x.producer) if made_by(x, Reordering) else None
    identity = tuple(range(len(order)))
    if first is None and order != identity:
        return None
    insist(_only_reorders(layer, order), _RESCALES)
    if first is not None:
        insist(_only_reorders(x.producer, first), f"{x.producer} changes the quantization")
        x, order = x.producer.inputs[0], tuple(first[axis] for axis in order)
    return x if order == identity else edit.instead(Transpose(order), x)


def _as_reshape(edit: Edit, layer: Layer, operation: Reordering) -> Replacement:
    """It becomes a reshape if the axes longer than 1 keep their order."""
    x, y = layer.inputs[0], layer.outputs[0]
    if not (x.info.is_static and y.info.is_static) or x.value is not None:
        return None
    long = [axis for axis in operation.order(len(x.info.dims)) if x.info.dims[axis] != 1]
    if long != sorted(long):
        return None
    insist(not per_axis(x, y), "a reshape would lose the quantization axis")
    return edit.instead(Reshape(y.info.dims), x)


def _is_hoistable(tensor: Tensor) -> bool:
    """Whether the elementwise layer that gives `tensor` could run on reordered inputs."""
    layer = tensor.producer
    if (
        not isinstance(layer.operation, _ELEMENTWISE)
        or not is_standard(layer)
        or per_axis(tensor, *layer.inputs)
    ):
        return False
    return all(x.value is not None or x.info.rank == tensor.info.rank for x in layer.inputs)


def _landings(top: Layer) -> Counter[str]:
    """Where transposes would come to rest if they were hoisted from below `top` as far as they go."""
    found: Counter[str] = Counter()
    ahead = list(dict.fromkeys(top.inputs))
    while ahead:
        tensor = ahead.pop()
        sole = len(set(tensor.consumers[:3])) == 1 and len(tensor.consumers) < 3
        if tensor.value is not None:
            continue
        if made_by(tensor, Reordering) and sole:
            found["merging"] += 1
        elif sole and _is_hoistable(tensor) and found["passed"] < _LOOKAHEAD:
            found["passed"] += 1
            ahead += dict.fromkeys(tensor.producer.inputs)
        else:
            found["input" if made_by(tensor, Input) else "inner"] += 1
    return found


def _hoist(edit: Edit, layer: Layer, operation: Reordering) -> Replacement:
    """It moves onto the inputs of an elementwise layer, on its way to another transpose or to an input."""
    x, order = layer.inputs[0], _order(layer)
    if order is None or not _is_hoistable(x):
        return None
    above = x.producer
    insist(keeps_elements(layer), _RESCALES)
    edit.absorb(above)
    # Left halfway, it would come between a convolution and the layers that fuse into it.
    landings = _landings(above)
    if landings["merging"]:
        insist(landings["inner"] + landings["input"] <= landings["merging"], "it would add transposes")
    else:
        insist(landings["input"] == 1 and not landings["inner"], "it would meet no other transpose")
    moved = {}
    for tensor in dict.fromkeys(above.inputs):
        if (value := tensor.value) is None:
            moved[tensor] = edit.add(operation, tensor, name=layer.name)
        else:
            value = value.reshape((1,) * (len(order) - value.ndim) + value.shape)
            moved[tensor] = edit.constant(value.transpose(order), tensor.info)
    return edit.instead(above.operation, *[moved[tensor] for tensor in above.inputs], name=above.name)


def _as_depth_to_space(
    kind: type[Reordering], edit: Edit, layer: Layer, spread: BatchToSpaceNd
) -> Replacement:
    middle, y = layer.inputs[0], layer.outputs[0]
    if not made_by(middle, kind) or _order(middle.producer) != (3, 1, 2, 0):
        return None
    x, block = middle.producer.inputs[0], spread.block[0]
    insist(spread.layout == "NHWC" and spread.block == (block, block), "the blocks are not square, in NHWC")
    insist(not any(map(any, spread.crops or ())), "it crops")
    insist(x.shape and (x.shape[0], x.shape[3]) == (1, block * block), "the result is not one plane")
    rescales_once = same_elements(middle.info, x.info) or same_elements(middle.info, y.info)
    insist(rescales_once and not per_axis(x, middle, y), "the quantization changes twice")
    edit.absorb(middle.producer)
    return edit.instead(DepthToSpace(block), x)


def _reordering_rewrites(kind: type[Reordering]) -> list[Rewrite]:
    as_depth_to_space = partial(_as_depth_to_space, kind)
    as_depth_to_space.__doc__ = "Channels that become the batch, then blocks of pixels, are a DepthToSpace."
    return [
        Rewrite(f"OptimizeInverse{kind.type}s", (kind,), _cancel),
        Rewrite(f"Move{kind.type}Up", (kind,), _hoist),
        Rewrite(f"{kind.type}AsReshape", (kind,), _as_reshape),
        Rewrite(f"{kind.type}AndBatchToSpaceAsDepthToSpace", (BatchToSpaceNd,), as_depth_to_space),
    ]


REORDERINGS = [*_reordering_rewrites(Permute), *_reordering_rewrites(Transpose)]


@rewrite("OptimizeConsecutiveReshapes", Reshaping)
def merge_reshapes(edit: Edit, layer: Layer, operation: Reshaping) -> Replacement:
    """Two reshapes become one."""
    middle, y = layer.inputs[0], layer.outputs[0]
    if not made_by(middle, Reshaping):
        return None
    if y.info.is_static:
        operation = Reshape(y.info.dims)
    elif not isinstance(operation, Reshape) or operation.zero_keeps:
        return None
    x = middle.producer.inputs[0]
    insist(not per_axis(x, middle, y), "the quantization is per axis")
    insist(keeps_elements(middle.producer) or keeps_elements(layer), "the quantization changes twice")
    return edit.instead(operation, x)


@rewrite("MoveActivationBeforeReshape", Activation)
def activate_before_reshape(edit: Edit, layer: Layer, activation: Activation) -> Replacement:
    """An activation moves next to the contraction that can fuse it, as after a 1-D convolution."""
    reshape = layer.inputs[0].producer
    if not made_by(layer.inputs[0], Reshaping) or not made_by(x := reshape.inputs[0], Contraction):
        return None
    if len(x.consumers) > 1:
        return None
    insist(keeps_elements(reshape) and keeps_elements(layer), _RESCALES)
    edit.absorb(reshape)
    return edit.instead(reshape.operation, edit.add(activation, x, name=layer.name), name=reshape.name)


@rewrite("BroadcastToOptimizationLayer", ElementwiseBinary)
def broadcast_implicitly(edit: Edit, layer: Layer, operation: Operation) -> Replacement:
    """A BroadcastTo goes where the binary layer that reads it broadcasts as much by itself."""
    for i, tensor in enumerate(layer.inputs):
        if made_by(tensor, BroadcastTo) and keeps_elements(tensor.producer):
            inputs = list(layer.inputs)
            inputs[i] = tensor.producer.inputs[0]
            info = layer.outputs[0].info
            if info.is_static and all(x.info.is_static for x in inputs):
                insist(broadcast(*[x.shape for x in inputs]) == info.shape, "the result would be smaller")
                return edit.instead(operation, *inputs)
    return None
