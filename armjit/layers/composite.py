"""Layers that are defined as a wiring of simpler ones."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

from armjit.layers.operation import Infos, Operation
from armjit.layers.reshaping import ExpandDims
from armjit.layers.slicing import Concat
from armjit.tensors import Array, TensorInfo


class Wire(Protocol):
    """A tensor with a static shape: one of a network, or one whose values are at hand."""

    @property
    def info(self) -> TensorInfo: ...


Step: TypeAlias = Callable[..., list[Wire]]
"""From a step's index and the state, to the step's output and then the next state."""


class Apply:
    """What a wiring is written with."""

    def __call__(self, operation: Operation, *inputs: Any, like: TensorInfo | None = None) -> Wire:
        """A layer's one output, with the type and quantization of `like`. Arrays count as constants."""
        raise NotImplementedError

    def scan(self, steps: int, step: Step, state: Sequence[Wire], reverse: bool = False) -> list[Wire]:
        """The outputs of one or more steps along a new first axis, and then the last state."""
        outputs = {}
        for index in reversed(range(steps)) if reverse else range(steps):
            outputs[index], *state = step(index, *state)
        return [self.stack([outputs[index] for index in range(steps)], 0), *state]

    def stack(self, items: Sequence[Wire], axis: int) -> Wire:
        raised = [self(ExpandDims((axis,)), item) for item in items]
        return self(Concat(axis), *raised) if len(raised) > 1 else raised[0]


class Composite(Operation, abstract=True):
    """Its reference runs the simpler layers one by one. A backend may put them in its place."""

    def wire(self, apply: Apply, inputs: Sequence[Wire]) -> list[Wire]:
        raise NotImplementedError

    def compute(self, arrays: Sequence[Array], inputs: Infos, outputs: Infos) -> list[Array]:
        results: list[Any] = self.wire(_ApplyNow(), list(map(_Known, arrays, inputs)))
        return [result.value for result in results]


@dataclass(frozen=True, slots=True)
class _Known:
    value: Array
    info: TensorInfo


class _ApplyNow(Apply):
    def __call__(self, operation: Operation, *inputs: Any, like: TensorInfo | None = None) -> _Known:
        known = [x if hasattr(x, "info") else _Known(x, TensorInfo(x.shape, x.dtype)) for x in inputs]
        infos = [x.info for x in known]
        element = (like.data_type, like.quantization) if like else operation.elements(infos)[0]
        result = TensorInfo(operation.shapes(*[info.dims for info in infos])[0], *element)
        return _Known(operation.compute([x.value for x in known], infos, [result])[0], result)
