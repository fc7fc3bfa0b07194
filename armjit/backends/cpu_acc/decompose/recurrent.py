"""Layers that are defined by a wiring of others. A recurrent one's steps become the body of a loop."""

import sys
from collections.abc import Sequence
from typing import Any, cast

from armjit.backends.cpu_acc.decompose.parts import Parts
from armjit.backends.cpu_acc.ir.operations import ExactLayerNormalization
from armjit.extents import is_never_negative, is_symbolic
from armjit.extents.scope import Scope
from armjit.graph import Network, Tensor
from armjit.graph.flow import Block, Loop
from armjit.layers.arithmetic import Comparison, Select
from armjit.layers.boundary import Input, Output
from armjit.layers.composite import Apply, Composite, Step, Wire
from armjit.layers.normalization import LayerNormalization
from armjit.layers.operation import Operation
from armjit.layers.parameters import parameters
from armjit.layers.recurrent import RnnSequence
from armjit.layers.reshaping import ExpandDims
from armjit.tensors import DataType, TensorInfo


def wire(parts: Parts, operation: Composite, *inputs: Tensor) -> list[Tensor]:
    return cast("list[Tensor]", operation.wire(_Wiring(parts), inputs))


def sequence(parts: Parts, operation: RnnSequence, *inputs: Tensor) -> list[Tensor]:
    """Without a step its last states are zeros, where the loop would leave the initial ones."""
    (outputs, *states), steps = wire(parts, operation, *inputs), inputs[0].info.dims[0]
    if (
        is_symbolic(steps)
        and not is_never_negative(steps - 1)
        and set(operation.states) & set(operation.given)
    ):
        has_run = parts.add(Comparison("Greater"), parts.scalar(steps, DataType.Signed64), 0)
        states = [parts.add(Select(), has_run, x, 0) for x in states]
    return [outputs, *states]


class _Wiring(Apply):
    """Adds layers to the network or, during a scan, to the loop's body."""

    def __init__(self, parts: Parts) -> None:
        self._outer = self._parts = parts
        self._captured: dict[Tensor, Tensor] = {}
        """The body's stand-ins for the outer tensors that it reads."""

    def __call__(self, operation: Operation, *inputs: Any, like: TensorInfo | None = None) -> Tensor:
        if type(operation) is LayerNormalization and self._outer.layer.inputs[0].info.quantization:
            operation = ExactLayerNormalization(**parameters(operation))
        return self._parts.add(operation, *map(self._inside, inputs), like=like)

    def _inside(self, x: Any) -> Any:
        body = self._parts.network
        if not isinstance(x, Tensor) or x.producer in body:
            return x
        if x.value is not None:
            return body.adopt(x.producer, (), keep_guid=False).outputs[0]
        if x not in self._captured:
            self._captured[x] = _input(body, x)
        return self._captured[x]

    def scan(self, steps: int, step: Step, state: Sequence[Wire], reverse: bool = False) -> list[Wire]:
        if steps == 1:
            return super().scan(steps, step, state, reverse)
        outer, carried, test, body = self._outer, cast("Sequence[Tensor]", state), Network(), Network()
        scope = body.scope = outer.network.scope = outer.network.scope or Scope()
        # The turn is the newest symbol, so that what the body finds out about it counts as known.
        test_start, body_start, turns, turn = (
            scope.fresh_symbol(name) for name in ("test", "body", "turns", "turn")
        )
        index, self._parts, self._captured = (
            steps - 1 - turn if reverse else turn,
            Parts(body, outer.layer),
            {},
        )
        with scope.inside(body_start):
            output, *following = cast("list[Tensor]", step(index, *[_input(body, x) for x in carried]))
            for result in (*following, self(ExpandDims((0,)), output)):
                body.attach(Output(), [result], ())
        self._parts, inputs = outer, [*carried, *self._captured]
        for x in inputs:
            _input(test, x)

        results = *(x.info for x in following), output.info.with_shape((steps, *output.info.dims))
        blocks = Block(test, test_start), Block(body, body_start, (turn + 1,))
        # No other layer's shapes depend on its symbols, so it comes after all that define any.
        loop = Loop(
            sys.maxsize,
            results,
            blocks,
            steps - turn,
            (turn,),
            (0,),
            (turns,),
            len(carried),
            (index,),
            may_not_end=False,
        )
        *last, outputs = outer.add_all(loop, inputs, results)
        return [outputs, *last]


def _input(network: Network, like: Tensor) -> Tensor:
    return network.attach(Input(), (), [like.info], like.name).outputs[0]
