"""The walk over a subgraph, and which function lowers which layer."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import TypeVar

import numpy as np

from armjit.backends.cpu_acc.expansions import expansion
from armjit.backends.cpu_acc.lowering import (
    convolutions,
    movement,
    products,
    reductions,
    spectra,
    terms,
    windows,
    winograd,
)
from armjit.backends.cpu_acc.lowering.context import Context
from armjit.backends.cpu_acc.lowering.convolutions import Geometry
from armjit.backends.cpu_acc.lowering.fusion import Group, fuse
from armjit.backends.cpu_acc.lowering.packing import PackedWeights
from armjit.backends.cpu_acc.lowering.plan import Plan
from armjit.backends.cpu_acc.lowering.views import Buffer, View
from armjit.backends.cpu_acc.lowering.weights import fit_bytes
from armjit.backends.cpu_acc.staging.multipliers import for_bytes
from armjit.graph import Layer, Network
from armjit.layers.activation import ElementwiseUnary
from armjit.layers.boundary import MemCopy, MemImport, Output
from armjit.layers.contraction import BatchMatMul, Contraction, FullyConnected, MatMulInteger
from armjit.layers.conversion import DynamicQuantize
from armjit.layers.convolution import (
    Convolution,
    Convolution2d,
    DepthwiseConvolution2d,
    TransposeConvolution2d,
)
from armjit.layers.gathering import Gather, GatherNd
from armjit.layers.normalization import LayerNormalization
from armjit.layers.pooling import Pooling2d
from armjit.layers.reduction import ArgMinMax, Reduce, Softmax
from armjit.layers.reshaping import BroadcastTo, Reordering, Reshaping, Shape
from armjit.layers.resize import Resize
from armjit.layers.slicing import Concat, Pad, Slicing
from armjit.layers.spectral import Rfft

T = TypeVar("T")


def _lower_convolution(context: Context, group: Group) -> None:
    layer = group.first
    shape = Geometry.of(layer)
    if isinstance(layer.operation, TransposeConvolution2d):
        convolutions.lower_transposed(context, group, shape)
    elif shape.is_depthwise:
        windows.lower_depthwise(context, group, shape)
    elif isinstance(layer.operation, Convolution2d) and (size := winograd.choose_size(context, layer, shape)):
        winograd.lower_winograd(context, group, shape, size)
    else:
        convolutions.lower_direct(context, group, shape)


def _lower_shape(context: Context, layer: Layer) -> None:
    assert isinstance(layer.operation, Shape)
    value = layer.operation.describe(layer.inputs[0].info.dims).astype(layer.outputs[0].info.dtype)
    context.views[layer.outputs[0]] = context.plan.constant_view(value)


WITH_TAIL: Mapping[type, Callable[[Context, Group], None]] = {
    **dict.fromkeys((Convolution2d, DepthwiseConvolution2d, TransposeConvolution2d), _lower_convolution),
    **dict.fromkeys((FullyConnected, BatchMatMul, MatMulInteger), products.lower_product),
    **dict.fromkeys((Gather, GatherNd), movement.lower_gather),
    Pooling2d: windows.lower_pooling,
    Reduce: reductions.lower_reduce,
    ArgMinMax: reductions.lower_arg_min_max,
    Softmax: reductions.lower_softmax,
    LayerNormalization: reductions.lower_layer_normalization,
    Resize: movement.lower_resize,
}
WITHOUT_TAIL: Mapping[type, Callable[[Context, Layer], None]] = {
    **dict.fromkeys((Reshaping, Reordering, Slicing, BroadcastTo, MemCopy, MemImport), movement.lower_view),
    Concat: movement.lower_concat,
    Pad: movement.lower_pad,
    Shape: _lower_shape,
    DynamicQuantize: reductions.lower_dynamic_quantize,
    Rfft: spectra.lower_rfft,
    ElementwiseUnary: spectra.lower_complex_part,
}


def entry_for(layer: Layer, table: Mapping[type, T]) -> T | None:
    return next((table[kind] for kind in type(layer.operation).__mro__ if kind in table), None)


def lower(subgraph: Network, plan: Plan, packed: PackedWeights, use_winograd: bool) -> None:
    """Fill `plan`. The caller's arrays are numbered: the inputs, then the outputs."""
    network = _expanded(subgraph)
    layers = network.layers
    context = Context(
        plan, packed, use_winograd, _byte_type(layers, plan, packed), lambda group: _run(context, group)
    )
    _place_ends(context, network)
    groups = fuse(layers, lambda layer: entry_for(layer, WITH_TAIL) is not None)
    for layer in layers:
        plan.layers = [layer.name]
        _lower_layer(context, layer, groups.get(layer))


def _place_ends(context: Context, network: Network) -> None:
    for position, end in enumerate([*network.input_layers, *network.output_layers]):
        (tensor,) = end.outputs or end.inputs
        buffer = Buffer(end.name, tensor.info.nbytes, position=position)
        view = View.dense(buffer, terms.natural_encoding(tensor.info), tensor.info.dims)
        if end.outputs:
            context.views[tensor] = view
        else:
            context.outputs[end] = view


def _lower_layer(context: Context, layer: Layer, group: Group | None) -> None:
    if isinstance(layer.operation, Output):
        (tensor,) = layer.inputs
        if tensor.info.size:
            context.copy(context.view(tensor), context.outputs[layer], tensor.info, tensor.info)
    elif layer.inputs and not any(tensor.info.size for tensor in layer.outputs):
        for empty in layer.outputs:
            context.views[empty] = context.allocate(empty)
    elif group:
        if layer is group.members[-1]:
            context.waiting[group.result] = group
            if not _may_wait(group):
                context.view(group.result)
    elif lower_alone := entry_for(layer, WITHOUT_TAIL):
        lower_alone(context, layer)


def _may_wait(group: Group) -> bool:
    """Whether the one consumer could do this group's work while it lays out its input."""
    consumers = group.result.consumers
    if len(consumers) != 1 or consumers[0].inputs[0] is not group.result:
        return False
    reader = consumers[0].operation
    depthwise = isinstance(reader, Convolution) and Geometry.of(consumers[0]).is_depthwise
    slides = depthwise or isinstance(reader, Pooling2d)
    if group.head is None:
        return isinstance(reader, Convolution) and not slides
    return slides and isinstance(group.head.operation, Convolution) and Geometry.of(group.head).groups == 1


def _run(context: Context, group: Group) -> None:
    plan, outer_layers = context.plan, context.plan.layers
    plan.layers, first_step = [layer.name for layer in group.members], len(plan.steps)
    if group.head and (lower_head := entry_for(group.head, WITH_TAIL)):
        lower_head(context, group)
    else:
        term, shape = context.tail(group), group.result.info.dims
        whole = [view for view in term.views() if view.shape == shape and view.address.buffer.array is None]
        target = context.place(group.result, whole[0].order if whole else range(len(shape)))
        plan.assign(terms.encode(term, target.encoding), target)
    if len(plan.steps) == first_step + 1:
        _offer_overwriting(context, group)
    plan.layers = outer_layers


def _offer_overwriting(context: Context, group: Group) -> None:
    """The result may replace an operand of the tail that lies just like it, and is read no other way."""
    target = context.views[group.result]
    for layer in group.layers:
        source = None if layer.in_place is None else context.views.get(layer.inputs[layer.in_place])
        if source and _lies_like(source, target) and _is_only_reading(context, group, source):
            context.plan.steps[-1].may_overwrite = source.address.buffer, target.address.buffer


def _lies_like(a: View, b: View) -> bool:
    """Whether each element is at the same offset in its buffer."""
    alike = a.itemsize == b.itemsize and a.address.offset == b.address.offset
    return alike and a._replace(address=b.address, encoding=b.encoding).coincides(b)


def _is_only_reading(context: Context, group: Group, source: View) -> bool:
    """Whether the group's kernel reads `source`'s buffer only in its tail, and only through that view."""
    buffer, members = source.address.buffer, group.members
    for layer in members:
        for tensor in layer.inputs:
            if tensor.value is not None or tensor.producer in members:
                continue
            view = context.views.get(tensor)
            if view is None:  # the kernel computes it on the way, from tensors unknown here
                return False
            if view.address.buffer is buffer and (layer is group.head or view is not source):
                return False
    return True


def _byte_type(layers: list[Layer], plan: Plan, packed: PackedWeights) -> np.dtype[np.integer]:
    """Bytes where the CPU multiplies them and most weights are signed bytes, else 16 bits."""
    multiplier, votes = for_bytes(plan.isa), 0
    for layer in layers if multiplier else ():
        multiplies = isinstance(layer.operation, Contraction | MatMulInteger)
        if multiplies and layer.inputs[0].info.dtype.itemsize == 1:
            weights = layer.inputs[1]
            check = partial(fit_bytes, weights)
            fit = weights.value is not None and packed.get(weights, "fit bytes", check)
            votes += 1 if fit else -1
    if multiplier is None or votes < 0:
        return np.dtype(np.int16)
    return np.dtype(np.int8 if multiplier.signed_data else np.uint8)


def _expanded(subgraph: Network) -> Network:
    """With the layers that have no kernel rebuilt from those that have."""
    if not any(map(expansion, subgraph.layers)):
        return subgraph
    network = subgraph.copy()
    for layer in network.layers:
        if expand := expansion(layer):
            for old, new in zip(layer.outputs, expand(network, layer.inputs), strict=True):
                network.replace(old, new)
    network.prune()
    return network
