"""Stage 2, schedule: from layers to the groups that share a kernel.

It takes a network in which every layer has a kernel or is a view, and gives a `Schedule`. Fusing saves memory
traffic: a result that only the next layer reads never leaves the registers or the cache. All of it is decided
here, before anything has a place. There are two kinds:

- An epilogue: the elementwise layers that NodeFusion has put into one group with their anchor.
- A producer: a group that its one reader computes while it prepares its input. A depthwise convolution takes
  the convolution before it, and a convolution takes the elementwise layers before it. A pointwise convolution
  that is no producer itself takes a depthwise one with a large result, so a whole mobile block is one kernel.
"""

from armjit.backends.cpu_acc import registry
from armjit.backends.cpu_acc.ir.groups import Group, Schedule
from armjit.backends.cpu_acc.lay_out.windows import is_window
from armjit.backends.cpu_acc.settings import Settings
from armjit.backends.interface import FusionRole
from armjit.graph import Layer, Network
from armjit.graph.flow import Flow
from armjit.layers.boundary import Source
from armjit.layers.symbolic import Defining


def schedule(network: Network, settings: Settings) -> Schedule:
    layers = [layer for layer in network.layers if not isinstance(layer.operation, Source)]
    group_of: dict[Layer, Group] = {}
    for layer in reversed(layers):
        group = group_of[layer] = _readers_group(layer, group_of) or Group()
        if registry.fusion_role(layer) is FusionRole.Elementwise:
            group.epilogue.insert(0, layer)
        else:
            group.anchor = layer
    groups = {group: None for layer in layers if (group := group_of[layer]).members[-1] is layer}
    for group in reversed(list(groups)):
        producer = group.anchor and group.anchor.inputs and group_of.get(group.anchor.inputs[0].producer)
        is_second_window = group not in groups and producer and is_window(producer.anchor)
        if producer and not is_second_window and _takes(group, producer, settings):
            group.producer = producer
            del groups[producer]
        if isinstance(flow := group.first.operation, Flow):
            group.blocks = [schedule(block.network, settings) for block in flow.blocks]
    return Schedule(network, _in_running_order(list(groups)))


def _in_running_order(groups: list[Group]) -> list[Group]:
    """The network's order, but for the groups that define symbols: each goes as early as its inputs allow."""
    turns = {group: x.order for group in groups if isinstance(x := group.first.operation, Defining)}
    makers = {tensor: group for group in groups for tensor in group.members[-1].outputs} if turns else {}
    rounds: dict[Group, int] = {}
    for number, defining in enumerate(sorted(turns, key=turns.__getitem__)):
        stack = [defining]
        while stack:
            if (group := stack.pop()) not in rounds:
                rounds[group] = number
                stack += [makers[x] for layer in group.layers for x in layer.inputs if x in makers]
    return sorted(groups, key=lambda group: rounds.get(group, len(turns)))


def _readers_group(layer: Layer, group_of: dict[Layer, Group]) -> Group | None:
    """The group that the layer is annotated to join, unless a subgraph's edge has cut through that."""
    if layer.kernel_group is None:
        return None
    readers = layer.outputs[0].consumers
    if any(reader.kernel_group != layer.kernel_group for reader in readers):
        return None
    groups = {group_of[reader] for reader in readers}
    return groups.pop() if len(groups) == 1 else None


def _takes(group: Group, producer: Group, settings: Settings) -> bool:
    """Whether `group` computes `producer` itself.

    It must be the only reader of that result, NodeFusion must be on, and its kernel must know how.
    """
    reader, result = group.first, producer.result
    if reader.kernel_group is None or producer.first.kernel_group is None or result.consumers != [reader]:
        return False
    takes = registry.entry_of(reader).takes_producer
    return bool(takes and result.info.size and group.result.info.size and takes(settings, reader, producer))
