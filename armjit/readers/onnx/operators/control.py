"""If, and what loops share with it. A nested network sees only its inputs, so captures are passed on."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from onnx import GraphProto

from armjit.errors import ModelFormatError
from armjit.graph import Network, Tensor
from armjit.graph.control import If
from armjit.layers.special import truth
from armjit.readers.onnx.float16 import compute_in_float32
from armjit.readers.onnx.lowering import lowers
from armjit.readers.onnx.operators.sequences import packed
from armjit.readers.onnx.scope import Node, Scope
from armjit.readers.onnx.values import Packed, TensorSequence, Value
from armjit.tensors import MAX_RANK


def read_graph(scope: Scope, graph: GraphProto, arguments: Sequence[Value]) -> list[Value]:
    weights = {proto.name for proto in graph.initializer}
    names = [value.name for value in graph.input if value.name not in weights]
    if len(names) != len(arguments):
        raise ModelFormatError(f"its graph has {len(names)} inputs, but gets {len(arguments)}")
    scope.tensors.update(zip(names, arguments, strict=True))
    return scope.read(graph)


def finish_network(network: Network, results: Sequence[Tensor]) -> Network:
    for i, tensor in enumerate(results):
        network.output(tensor, f"result{i}")
    compute_in_float32(network)
    return network


def as_tensor(value: Value) -> Tensor:
    if not isinstance(value, Tensor):
        raise ModelFormatError("its graph gives a sequence where a tensor belongs")
    return value


def as_sequence(value: Value) -> TensorSequence:
    if isinstance(value, Tensor):
        raise ModelFormatError("its graph gives a tensor where a sequence belongs")
    return value


def taken(node: Node, outputs: Iterator[Tensor], *sources: TensorSequence) -> Packed:
    """The next two of a layer's outputs, whose elements come from `sources`."""
    rank = TensorSequence(sources[0].dtype, sum((source.parts for source in sources), ())).rank
    return Packed(node.expect_rank(next(outputs), 1), node.expect(next(outputs), (None, MAX_RANK)), rank)


@lowers("If")
def if_else(
    node: Node, condition: Tensor, *, then_branch: GraphProto, else_branch: GraphProto
) -> list[Value]:
    if not len(then_branch.output) == len(else_branch.output) == len(node.outputs):
        raise ModelFormatError("it and its branches differ in their number of outputs")
    if condition.value is not None:
        return read_graph(
            node.scope.nested(node.network), then_branch if truth(condition.value) else else_branch, ()
        )
    scopes = [node.scope.nested(Network()) for _ in range(2)]
    pairs = list(
        zip(read_graph(scopes[0], then_branch, ()), read_graph(scopes[1], else_branch, ()), strict=True)
    )
    for side, scope in enumerate(scopes):
        results: list[Tensor] = []
        for a, b in pairs:
            if isinstance(a, Tensor):
                results.append(as_tensor((a, b)[side]))
            else:
                results += packed(scope, parted(a, as_sequence(b))[1 + side], node.name).tensors
        finish_network(scope.network, results)
    captured = list(scopes[0].captured | scopes[1].captured)
    for scope in scopes:
        scope.network.input_layers = [scope.input_for(outer).producer for outer in captured]
    outputs = iter(node.layers(If(scopes[0].network, scopes[1].network), condition, *captured))
    values: list[Value] = []
    for a, b in pairs:
        if isinstance(a, Tensor):
            rank = a.info.rank if a.info.rank == as_tensor(b).info.rank else None
            values.append(node.expect_rank(next(outputs), rank))
        else:
            shared, *rests = parted(a, as_sequence(b))
            values.append(replace(shared, parts=(*shared.parts, taken(node, outputs, *rests))))
    return values


def parted(a: TensorSequence, b: TensorSequence) -> list[TensorSequence]:
    """What both begin with, which need not pass through the branches, and then the rest of each."""
    count = 0
    while count < min(len(a.parts), len(b.parts)) and a.parts[count] is b.parts[count]:
        count += 1
    return [replace(a, parts=a.parts[:count]), *(replace(x, parts=x.parts[count:]) for x in (a, b))]
