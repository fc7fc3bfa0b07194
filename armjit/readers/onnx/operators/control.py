"""If, Loop and Scan. A nested network sees only its inputs, so what a graph captures is passed on."""

from collections.abc import Callable, Sequence

import numpy as np
from onnx import GraphProto

from armjit.errors import ModelFormatError, UnsupportedError
from armjit.graph import Network, Tensor
from armjit.graph.control import If, While
from armjit.layers.arithmetic import LogicalBinary
from armjit.layers.gathering import Gather
from armjit.layers.operation import axis_of
from armjit.layers.reshaping import Transpose
from armjit.layers.slicing import ReverseV2
from armjit.layers.special import truth
from armjit.readers.onnx.builder import END, Builder
from armjit.readers.onnx.lowering import lowers
from armjit.readers.onnx.scope import Node, Scope, without_extents
from armjit.tensors import Dims


def _read(scope: Scope, graph: GraphProto, arguments: Sequence[Tensor]) -> list[Tensor]:
    weights = {proto.name for proto in graph.initializer}
    names = [value.name for value in graph.input if value.name not in weights]
    if len(names) != len(arguments):
        raise ModelFormatError(f"its graph has {len(names)} inputs, but gets {len(arguments)}")
    scope.tensors.update(zip(names, arguments, strict=True))
    return scope.read(graph)


def _finish(network: Network, results: Sequence[Tensor]) -> Network:
    for i, tensor in enumerate(results):
        network.output(tensor, f"result{i}")
    network.prune()
    return network


def _inputs_like(network: Network, tensors: Sequence[Tensor]) -> list[Tensor]:
    return [network.input(f"argument{i}", without_extents(t.info)) for i, t in enumerate(tensors)]


@lowers("If")
def if_else(
    node: Node, condition: Tensor, *, then_branch: GraphProto, else_branch: GraphProto
) -> list[Tensor]:
    if not len(then_branch.output) == len(else_branch.output) == len(node.outputs):
        raise ModelFormatError("it and its branches differ in their number of outputs")
    if condition.value is not None:
        return _read(
            node.scope.nested(node.network), then_branch if truth(condition.value) else else_branch, ()
        )
    scopes = [node.scope.nested(Network()) for _ in range(2)]
    results = [
        _read(scope, graph, ()) for scope, graph in zip(scopes, (then_branch, else_branch), strict=True)
    ]
    captured = list(scopes[0].captured | scopes[1].captured)
    for scope, tensors in zip(scopes, results, strict=True):
        _finish(scope.network, tensors).input_layers = [scope.input_for(outer).producer for outer in captured]
    outputs = node.layers(If(scopes[0].network, scopes[1].network), condition, *captured)
    for y, a, b in zip(outputs, *results, strict=True):
        node.expect_rank(y, a.info.rank if a.info.rank == b.info.rank else None)
    return outputs


Turn = Callable[[Scope, Builder, list[Tensor]], list[Tensor]]
"""From (turn, condition, *carried) to (condition, *carried, *stacked)."""


def _repeat(
    node: Node,
    turns: Tensor,
    going: Tensor,
    carried: Sequence[Tensor],
    ranks: Sequence[int | None],
    turn: Turn,
) -> list[Tensor]:
    """The last carried values, then the stacks. `ranks` are those that the carried values keep."""
    state = [node.constant(0, np.int64), going, *carried]
    scope = node.scope.nested(Network())
    body = Builder(scope.network, node.extents, node.name)
    count, going, *values, _ = _inputs_like(scope.network, [*state, turns])
    for value, rank in zip(values, ranks, strict=True):
        value.info = value.info.with_shape(None if rank is None else value.shape)
    going, *results = turn(scope, body, [count, going, *values])
    for value, result in zip(values, results[: len(values)], strict=True):
        if len({value.info.rank, result.info.rank} - {None}) > 1:
            raise ModelFormatError(f"its graph takes {value.info}, but gives {result.info} for the next turn")
    _finish(scope.network, [body.add(count, 1), body.scalar(going), *results])

    inputs = [*state, turns, *scope.captured]
    test = Builder(Network(), node.extents, node.name)
    seen = [test.network.input(end.name, end.outputs[0].info) for end in scope.network.input_layers]
    goes_on = test.layer(
        LogicalBinary("LogicalAnd"), seen[1], test.compare("Less", seen[0], seen[len(state)])
    )
    outputs = node.layers(While(_finish(test.network, [goes_on]), scope.network, len(state)), *inputs)[2:]
    stacked = [None if y.shape is None else len(y.shape) + 1 for y in results[len(carried) :]]
    return list(map(node.expect_rank, outputs, [*ranks, *stacked]))


@lowers("Loop")
def loop(
    node: Node, turns: Tensor | None = None, going: Tensor | None = None, *carried: Tensor, body: GraphProto
) -> list[Tensor]:
    turns = node.constant(END, np.int64) if turns is None else node.scalar(turns)
    going = node.constant(True) if going is None else node.scalar(going)
    types = [value.type.tensor_type for value in body.input[: 2 + len(carried)]]
    declared = [len(kind.shape.dim) if kind.HasField("shape") else None for kind in types]
    ranks = [rank if rank == x.info.rank else None for x, rank in zip(carried, declared[2:], strict=True)]

    def turn(scope: Scope, builder: Builder, state: list[Tensor]) -> list[Tensor]:
        # Some exporters declare the turn and the condition as vectors of one element.
        counters = [
            builder.reshape(x, 1) if rank == 1 else x for x, rank in zip(state[:2], declared, strict=False)
        ]
        return _read(scope, body, [*counters, *state[2:]])

    return _repeat(node, turns, going, carried, ranks, turn)


@lowers("Scan")
def scan(
    node: Node,
    *inputs: Tensor | None,
    body: GraphProto,
    num_scan_inputs: int,
    scan_input_axes: Dims = (),
    scan_input_directions: Dims = (),
    scan_output_axes: Dims = (),
    scan_output_directions: Dims = (),
) -> list[Tensor]:
    if node.opset < 9:
        raise UnsupportedError("opset 8's batch axis")
    given = [x for x in inputs if x is not None]
    if len(given) < len(inputs) or not 0 < num_scan_inputs <= len(given):
        raise ModelFormatError(f"it cannot scan {num_scan_inputs} of its {len(given)} inputs")
    carried, sequences = given[:-num_scan_inputs], given[-num_scan_inputs:]
    axes = scan_input_axes or (0,) * num_scan_inputs
    for i, backwards in enumerate(scan_input_directions):
        sequences[i] = node.layer(ReverseV2((axes[i],)), sequences[i]) if backwards else sequences[i]

    def turn(scope: Scope, builder: Builder, state: list[Tensor]) -> list[Tensor]:
        count, going, *values = state
        for x, axis in zip(sequences, axes, strict=True):
            values.append(builder.layer(Gather(axis), scope.capture(x), count))
        return [going, *_read(scope, body, values)]

    outputs = _repeat(
        node,
        node.extent(sequences[0], axes[0]),
        node.constant(True),
        carried,
        [x.info.rank for x in carried],
        turn,
    )
    for i, backwards in enumerate(scan_output_directions, len(carried)):
        outputs[i] = node.layer(ReverseV2((0,)), outputs[i]) if backwards else outputs[i]
    for i, axis in enumerate(scan_output_axes, len(carried)):
        if axis:
            order = list(range(1, node.known_rank(outputs[i])))
            order.insert(axis_of(axis, len(order) + 1), 0)
            outputs[i] = node.layer(Transpose(tuple(order)), outputs[i])
    return outputs
