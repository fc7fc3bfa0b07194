"""Loop, Scan and SequenceMap, each as a While layer."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import GraphProto, ValueInfoProto

from armjit.errors import ArmjitError, ModelFormatError, UnsupportedError
from armjit.graph import Network, Tensor
from armjit.graph.control import While
from armjit.graph.specialize import specialize
from armjit.layers.arithmetic import LogicalBinary
from armjit.layers.gathering import Gather
from armjit.layers.operation import axis_of
from armjit.layers.reshaping import Transpose
from armjit.layers.slicing import ReverseV2
from armjit.readers.onnx.builder import END, Builder
from armjit.readers.onnx.constants import known_extents
from armjit.readers.onnx.lowering import lowers
from armjit.readers.onnx.operators.control import (
    as_sequence,
    as_tensor,
    finish_network,
    parted,
    read_graph,
    taken,
)
from armjit.readers.onnx.operators.sequences import element, packed, sequence_length
from armjit.readers.onnx.scope import Node, Scope, without_extents
from armjit.readers.onnx.values import Packed, Part, TensorSequence, Value
from armjit.tensors import MAX_RANK, Dims, Shape


class _Loop:
    """Builds a While layer. A carried sequence is two of its tensors.

    If the body only appends to a sequence, those two stay empty and the While joins what each turn adds.
    The body's shapes then do not grow, and one plan serves all turns.
    """

    def __init__(self, node: Node, turns: Tensor, going: Tensor) -> None:
        self.node, self.scope, self.turns = node, node.scope.nested(Network()), turns
        self.body = self.scope.builder(node.name)
        self.initial = [node.constant(0, np.int64), going]
        self.count, self.going = self._input((), np.int64), self._input((), np.bool_)

    def _input(self, shape: Shape, dtype: Any) -> Tensor:
        return self.scope.network.input(f"argument{len(self.scope.network.input_layers)}", shape, dtype)

    def carry(self, value: Value, keeps_rank: bool = True) -> Value:
        """What stands for a carried value in the body."""
        if isinstance(value, Tensor):
            return self._input(without_extents(value.info).shape if keeps_rank else None, value.info.dtype)
        store = Packed(self._input((None,), value.dtype), self._input((None, MAX_RANK), np.int64))
        return TensorSequence(value.dtype, (store,))

    def finish(
        self,
        carried: Sequence[Value],
        arguments: Sequence[Value],
        results: Sequence[Value],
        graph: GraphProto,
    ) -> list[Value]:
        """The last carried values, then the stacks. `results` are the condition and the values for those."""
        node, going, stacked = (
            self.node,
            as_tensor(results[0]),
            list(map(as_tensor, results[1 + len(carried) :])),
        )
        triples = list(zip(carried, arguments, results[1 : 1 + len(carried)], strict=True))
        appended = self._appended(triples)
        following = [self.body.add(self.count, 1), self.body.scalar(going)]
        for i, (first, argument, result) in enumerate(triples):
            if isinstance(argument, Tensor):
                if len({argument.info.rank, as_tensor(result).info.rank} - {None}) > 1:
                    found = as_tensor(result).info
                    raise ModelFormatError(f"its graph takes {argument.info}, but gives {found} to carry on")
                self.initial.append(as_tensor(first))
                following.append(as_tensor(result))
            else:
                first, result = (
                    (TensorSequence(argument.dtype), argument) if i in appended else (first, result)
                )
                self.initial += packed(node.scope, as_sequence(first), node.name).tensors
                following += packed(self.scope, as_sequence(result), node.name).tensors
        joined = [tensor for store in appended.values() for tensor in store.tensors]
        turns = self.scope.input_for(self.turns)
        # The carried inputs go first, though some may have been made after a captured one.
        captured = [tensor.producer for tensor in self.scope.captured.values()]
        self.scope.network.input_layers.sort(key=set(captured).__contains__)
        body = finish_network(self.scope.network, [*following, *stacked, *joined])
        empty = [
            *self._empty_stacks(graph, len(stacked), len(joined)),
            *[(0,), (0, MAX_RANK)] * len(appended),
        ]
        operation = While(self._condition(turns), body, len(following), len(joined), tuple(empty))
        outputs = node.layers(operation, *self.initial, *self.scope.captured)
        last, collected = iter(outputs[2:]), iter(outputs[len(outputs) - len(joined) :])
        values: list[Value] = []
        for i, (first, argument, result) in enumerate(triples):
            if isinstance(argument, Tensor):
                values.append(node.expect_rank(next(last), argument.info.rank))
                continue
            first, result = as_sequence(first), as_sequence(result)
            parts: tuple[Part, ...] = (taken(node, last, first, result),)
            if i in appended:
                parts = (*first.parts, taken(node, collected, replace(result, parts=result.parts[1:])))
            values.append(replace(first, parts=parts))
        return values + [
            node.expect_rank(next(last), None if y.shape is None else len(y.shape) + 1) for y in stacked
        ]

    def _appended(self, triples: Sequence[tuple[Value, Value, Value]]) -> dict[int, Packed]:
        """For each sequence that the body only appends to, what a turn adds."""
        given: dict[int, Packed] = {}
        own: dict[int, Packed] = {}
        for i, (_, argument, result) in enumerate(triples):
            if isinstance(argument, TensorSequence):
                shared, _, rest = parted(argument, as_sequence(result))
                given[i] = packed(self.scope, rest, self.node.name)
                if shared.parts:
                    own[i] = packed(self.scope, argument, self.node.name)
        read = {tensor for store in given.values() for tensor in store.tensors}
        return {
            i: given[i]
            for i, store in own.items()
            if not any(t.consumers or t in read for t in store.tensors)
        }

    def _condition(self, turns: Tensor) -> Network:
        test = Builder(Network(), self.node.extents, self.node.name)
        ends = self.scope.network.input_layers
        seen = {end.outputs[0]: test.network.input(end.name, end.outputs[0].info) for end in ends}
        has_turns = test.compare("Less", seen[self.count], seen[turns])
        return finish_network(
            test.network, [test.layer(LogicalBinary("LogicalAnd"), seen[self.going], has_turns)]
        )

    def _empty_stacks(self, graph: GraphProto, count: int, joined: int) -> list[Dims]:
        """The stacks' shapes after no turn. ONNX Runtime takes the extents that the file implies."""
        if not count:
            return []
        body = self.scope.network
        shapes = {inner.producer.name: outer.shape for outer, inner in self.scope.captured.items()}
        for value in graph.input:
            if (
                isinstance(x := self.scope.tensors.get(value.name), Tensor)
                and x.producer in body.input_layers
            ):
                shapes[x.producer.name] = _merged(known_extents(value), x.shape)
        with suppress(ArmjitError):  # a body that never runs need not fit the extents
            body = specialize(body, shapes)
        ends = body.output_layers[-count - joined :][:count]
        pairs = zip(graph.output[-count:], ends, strict=True)
        known = [_merged(known_extents(value), end.inputs[0].shape) for value, end in pairs]
        return [(0, *(n or 0 for n in shape or ())) for shape in known]


def _merged(declared: Shape, inferred: Shape) -> Shape:
    if declared is None or inferred is None or len(declared) != len(inferred):
        return declared if inferred is None else inferred
    return tuple(m if n is None else n for m, n in zip(declared, inferred, strict=True))


def _declared_rank(value: ValueInfoProto) -> int | None:
    return None if (shape := known_extents(value)) is None else len(shape)


@lowers("Loop")
def loop(
    node: Node, turns: Tensor | None = None, going: Tensor | None = None, *carried: Value, body: GraphProto
) -> list[Value]:
    turns = node.constant(END, np.int64) if turns is None else node.scalar(turns)
    built = _Loop(node, turns, node.constant(True) if going is None else node.scalar(going))
    ranks = list(map(_declared_rank, body.input[: 2 + len(carried)]))
    # Some exporters declare the turn and the condition as vectors of one element.
    pairs = zip((built.count, built.going), ranks, strict=False)
    counters = [built.body.reshape(x, 1) if rank == 1 else x for x, rank in pairs]
    arguments = [
        built.carry(x, isinstance(x, Tensor) and rank == x.info.rank)
        for x, rank in zip(carried, ranks[2:], strict=True)
    ]
    return built.finish(carried, arguments, read_graph(built.scope, body, [*counters, *arguments]), body)


@lowers("SequenceMap")
def sequence_map(node: Node, first: TensorSequence, *others: Value, body: GraphProto) -> list[Value]:
    def mapped(scope: Scope, position: Tensor) -> list[Tensor]:
        arguments = [
            scope.capture(x) if isinstance(x, Tensor) else element(scope, x, position, node.name)
            for x in (first, *others)
        ]
        return list(map(as_tensor, read_graph(scope, body, arguments)))

    if elements := first.elements:
        rows = [
            mapped(node.scope.nested(node.network), node.constant(i, np.int64)) for i in range(len(elements))
        ]
        return [TensorSequence(column[0].info.dtype, column) for column in zip(*rows, strict=True)]
    built = _Loop(node, sequence_length(node, first), node.constant(True))
    results = mapped(built.scope, built.count)
    empty = [TensorSequence(y.info.dtype) for y in results]
    arguments = [as_sequence(built.carry(sequence)) for sequence in empty]
    longer = [replace(old, parts=(*old.parts, y)) for old, y in zip(arguments, results, strict=True)]
    return built.finish(empty, arguments, [built.going, *longer], body)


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

    turns, *lengths = (node.extent(x, axis) for x, axis in zip(sequences, axes, strict=True))
    for length in lengths:
        turns = node.unless(turns, node.compare("NotEqual", length, turns), "its inputs differ in length")
    built = _Loop(node, turns, node.constant(True))
    arguments = [built.carry(x) for x in carried]
    slices = [
        built.body.layer(Gather(axis), built.scope.capture(x), built.count)
        for x, axis in zip(sequences, axes, strict=True)
    ]
    results = [built.going, *read_graph(built.scope, body, [*arguments, *slices])]
    outputs = list(map(as_tensor, built.finish(carried, arguments, results, body)))
    for i, backwards in enumerate(scan_output_directions, len(carried)):
        outputs[i] = node.layer(ReverseV2((0,)), outputs[i]) if backwards else outputs[i]
    for i, axis in enumerate(scan_output_axes, len(carried)):
        if axis:
            order = list(range(1, node.known_rank(outputs[i])))
            order.insert(axis_of(axis, len(order) + 1), 0)
            outputs[i] = node.layer(Transpose(tuple(order)), outputs[i])
    return outputs
