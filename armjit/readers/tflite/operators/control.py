"""Operators that call other subgraphs, and resource variables."""

from collections.abc import Sequence

from armjit.errors import ModelFormatError, UnsupportedError
from armjit.graph import Network, Tensor
from armjit.graph.control import If, While
from armjit.graph.evaluate import evaluate
from armjit.graph.specialize import specialize
from armjit.readers.tflite.node import Node, converts, require
from armjit.readers.tflite.operators.transformers import known_composite
from armjit.readers.tflite.scope import Value
from armjit.readers.tflite.state import Handle, State


@converts("VAR_HANDLE")
def var_handle(node: Node) -> Handle:
    return Handle(node.option("SharedName") or "", node.option("Container") or "")


def _resource(node: Node) -> Handle:
    handle = node.scope.value(node.index(0))
    if not isinstance(handle, Handle):
        raise ModelFormatError("its first input must come from VAR_HANDLE")
    return handle


@converts("READ_VARIABLE")
def read_variable(node: Node) -> Tensor:
    return node.scope.state.read(_resource(node), node.result())


@converts("ASSIGN_VARIABLE")
def assign_variable(node: Node) -> list[Tensor]:
    node.scope.state.current[_resource(node)] = node[1]
    return []


@converts("CALL_ONCE")
def call_once(node: Node) -> list[Tensor]:
    """The subgraph runs now, and what it assigns becomes the variables' initial values."""
    network = Network()
    state = State(network)
    node.scope.callee(node.option("InitSubgraphIndex"), network, state).run([])
    if node.scope.reading.unsupported:
        return []
    for tensor in state.current.values():
        network.output(tensor, "")
    values = evaluate(specialize(network, {}), [])
    for (handle, tensor), value in zip(state.current.items(), values, strict=True):
        if handle in node.scope.state.current and not node.scope.state.nested:
            raise UnsupportedError("a variable that is used before it is initialized")
        node.scope.state.initial[handle] = value, tensor.info.quantization
    return []


def _arguments(node: Node, first: int = 0) -> list[Value]:
    return [node.scope.value(node.index(position)) for position in range(first, len(node.record.inputs))]


@converts("STABLEHLO_COMPOSITE")
def composite(node: Node) -> list[Value]:
    """A named operator that brings its own definition along, in which its attributes are settled."""
    for key in ("Version", "CompositeAttributesFormat"):
        node.option(key)
    callee = node.scope.callee(node.option("DecompositionSubgraphIndex"), node.network, node.scope.state)
    attributes = bytes(node.option("CompositeAttributes") or b"")
    known = known_composite(node, node.option("Name") or "", attributes)
    return [known] if known else callee.run(_arguments(node))


def _nested(
    node: Node, index: int, arguments: Sequence[Value], passed: Sequence[int], variables: dict[Handle, Tensor]
) -> tuple[Network, list[Value], list[Tensor]]:
    """A network for a subgraph, with the subgraph's results and the variables' values after it.

    Its inputs are the arguments at the positions `passed`, then the variables. The other arguments are
    handles and constants, which it gets a copy of.
    """
    node.scope.reading.step(len(variables))
    network = Network()

    def enter(value: Value, as_input: bool) -> Value:
        if isinstance(value, Handle):
            return value
        if as_input:
            # Each call's shapes decide, since a loop's values may grow from turn to turn.
            return network.input(f"input{len(network.input_layers)}", value.info.with_shape(None))
        return network.constant(value.value, value.info.quantization, value.name, value.info.data_type)

    state, inputs = State(network, nested=True), set(passed)
    inner = [enter(value, position in inputs) for position, value in enumerate(arguments)]
    state.current = dict(zip(variables, _tensors([enter(x, True) for x in variables.values()]), strict=True))
    results = node.scope.callee(index, network, state).run(inner)
    if len(state.current) > len(variables):
        raise UnsupportedError("a variable that is first used inside IF or WHILE")
    return network, results, list(state.current.values())


def _tensors(values: Sequence[Value]) -> list[Tensor]:
    tensors = [value for value in values if isinstance(value, Tensor)]
    if len(tensors) < len(values):
        raise UnsupportedError("a resource as its result")
    return tensors


def _closed(network: Network, outputs: Sequence[Value]) -> Network:
    for position, tensor in enumerate(_tensors(outputs)):
        network.output(tensor, f"output{position}")
    network.prune()
    return network


def _store_variables(node: Node, variables: dict[Handle, Tensor], outputs: list[Tensor]) -> list[Tensor]:
    """The last outputs are the variables' new values. It returns the others."""
    count = len(outputs) - len(variables)
    node.scope.state.current.update(zip(variables, outputs[count:], strict=True))
    return outputs[:count]


@converts("IF")
def if_(node: Node) -> list[Tensor]:
    arguments, variables = _arguments(node, first=1), node.scope.state.everything()
    passed = [i for i, value in enumerate(arguments) if isinstance(value, Tensor) and value.value is None]
    branches = []
    for key in ("ThenSubgraphIndex", "ElseSubgraphIndex"):
        network, results, after = _nested(node, node.option(key), arguments, passed, variables)
        branches.append(_closed(network, [*results, *after]))
    inputs = _tensors([node[0], *[arguments[i] for i in passed], *variables.values()])
    return _store_variables(node, variables, node.add_layer(If(*branches), inputs))


@converts("WHILE")
def while_(node: Node) -> list[Value]:
    arguments, variables = _arguments(node), node.scope.state.everything()
    body_index = node.option("BodySubgraphIndex")
    subgraph = node.scope.callee(body_index, node.network, node.scope.state).subgraph
    counts = {len(arguments), len(subgraph.inputs), len(subgraph.outputs)}
    require(len(counts) == 1, f"its body must take and give {len(arguments)} value(s)")
    # Weights that the body hands on untouched stay constants, so that they can be packed.
    carried = [
        i
        for i, value in enumerate(arguments)
        if isinstance(value, Tensor) and (value.value is None or subgraph.inputs[i] != subgraph.outputs[i])
    ]

    condition, verdict, after = _nested(node, node.option("CondSubgraphIndex"), arguments, carried, variables)
    if after != [layer.outputs[0] for layer in condition.input_layers[len(carried) :]]:
        raise UnsupportedError("a condition that assigns to variables")
    body, results, after = _nested(node, body_index, arguments, carried, variables)
    if any(isinstance(old, Handle) and old != new for old, new in zip(arguments, results, strict=True)):
        raise UnsupportedError("a resource that changes between turns")

    inputs = _tensors([*[arguments[i] for i in carried], *variables.values()])
    loop = While(
        _closed(condition, verdict), _closed(body, [*[results[i] for i in carried], *after]), len(inputs)
    )
    final = dict(zip(carried, _store_variables(node, variables, node.add_layer(loop, inputs)), strict=True))
    return [final.get(i, value) for i, value in enumerate(arguments)]
