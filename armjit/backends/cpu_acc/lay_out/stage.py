"""Stage 3, lay out: from groups of layers to dispatches.

It takes a `Schedule` and gives a `Layout`. It goes through the groups in order, and decides the strides and
the encoding of each tensor. A layer that only rearranges elements becomes a new view of the same memory, and
costs nothing. A convolution puts its channels innermost, whatever the model's layout says. Where a kernel
cannot read a tensor as it lies, the copy that it needs becomes a dispatch of its own, so the result shows all
work.
"""

from itertools import count

import numpy as np

from armjit.backends.cpu_acc import registry
from armjit.backends.cpu_acc.ir import terms
from armjit.backends.cpu_acc.ir.buffers import Buffer
from armjit.backends.cpu_acc.ir.control import Control, Interface, Result
from armjit.backends.cpu_acc.ir.dispatches import Dispatch, Layout
from armjit.backends.cpu_acc.ir.groups import Group, Schedule
from armjit.backends.cpu_acc.ir.views import View
from armjit.backends.cpu_acc.ir.weights import byte_shift
from armjit.backends.cpu_acc.lay_out.builder import Builder, Rules
from armjit.backends.cpu_acc.lay_out.convolutions import wanted_padding
from armjit.backends.cpu_acc.settings import Settings
from armjit.backends.cpu_acc.staging.dot import for_bytes
from armjit.extents import data_symbols, known_equal
from armjit.graph import Network, Tensor
from armjit.graph.flow import nested_networks
from armjit.layers.contraction import Contraction, MatMulInteger
from armjit.layers.symbolic import GrowCache


def lay_out(schedule: Schedule, settings: Settings) -> Layout:
    network, rules = schedule.network, Rules(registry.term_of, _lay_out_group, wanted_padding)
    builder = Builder(settings, network, _byte_type(network, settings), rules)
    results = _place_ends(builder, network)
    builder.lay_out_groups(schedule.groups)
    inputs = [layer.outputs[0].info for layer in network.input_layers]
    return Layout(builder.steps, Interface(inputs, results, builder.scope))


def _lay_out_group(builder: Builder, group: Group) -> None:
    results = group.members[-1].outputs
    if results and all(map(_is_empty, results)) and not group.blocks:
        builder.views.update((empty, builder.allocate(empty)) for empty in results)
        return
    start = len(builder.steps)
    registry.lay_out_of(group)(builder, group)
    added = [step for step in builder.steps[start:] if not isinstance(step, Control)]
    for dispatch in added:
        dispatch.layers = dispatch.layers or group.layers
    _offer_overwriting(builder, group, [dispatch for dispatch in added if isinstance(dispatch, Dispatch)])


def _is_empty(tensor: Tensor) -> bool:
    """Guards may leave 0 as an extent's only value, as they do for n - 1 once n <= 1."""
    return any(known_equal(extent, 0) for extent in tensor.info.dims)


def _place_ends(builder: Builder, network: Network) -> list[Result]:
    """The caller's arrays are numbered: the inputs, then the outputs whose shapes are known at once."""
    positions, results = count(), []
    for end in [*network.input_layers, *network.output_layers]:
        (tensor,) = end.outputs or end.inputs
        is_late = bool(data_symbols(*tensor.info.dims))
        buffer = Buffer(end.name, tensor.info.nbytes, position=None if is_late else next(positions))
        view = View.dense(buffer, terms.natural_encoding(tensor.info), tensor.info.dims)
        if end.outputs:
            builder.views[tensor] = view
        else:
            builder.destinations.outputs[end] = view
            grows = isinstance(tensor.producer.operation, GrowCache) and not is_late
            replaced = network.input_layers.index(tensor.producer.inputs[0].producer) if grows else None
            results.append(Result(tensor.info, view.address if is_late else None, replaced))
    return results


def _offer_overwriting(builder: Builder, group: Group, dispatches: list[Dispatch]) -> None:
    """Follow InPlaceOperation, where one kernel writes the result and reads the operand only there."""
    offered = [layer.inputs[layer.in_place] for layer in group.epilogue if layer.in_place is not None]
    if not offered or not dispatches:
        return
    *earlier, last = dispatches
    target = last.target
    if any(dispatch.target.address.buffer is target.address.buffer for dispatch in earlier):
        return
    for buffer in (builder.views[tensor].address.buffer for tensor in offered if tensor in builder.views):
        reads = [view for view in last.epilogue.views() if view.address.buffer is buffer]
        read_before = any(address.buffer is buffer for address in last.sources())
        if reads and not read_before and all(_lies_like(view, target) for view in reads):
            last.overwrites = buffer


def _lies_like(a: View, b: View) -> bool:
    """Whether each element is at the same offset in its buffer."""
    alike = a.itemsize == b.itemsize and a.address.offset == b.address.offset
    return alike and a._replace(address=b.address, encoding=b.encoding).coincides(b)


def _byte_type(network: Network, settings: Settings) -> np.dtype[np.integer]:
    """Bytes where the CPU multiplies them and most weights are constant bytes, else 16 bits."""
    dot, votes = for_bytes(settings.isa), 0
    for layer in [x for each in nested_networks(network) for x in each.layers] if dot else ():
        multiplies = isinstance(layer.operation, Contraction | MatMulInteger)
        if multiplies and layer.inputs[0].info.dtype.itemsize == 1:
            weights = layer.inputs[1]
            votes += -1 if weights.value is None or byte_shift(settings.weights, weights) is None else 1
    if dot is None or votes < 0:
        return np.dtype(np.int16)
    return np.dtype(np.int8 if dot.signed_data else np.uint8)
