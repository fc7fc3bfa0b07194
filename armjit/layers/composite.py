"""Layers that are defined as a wiring of simpler ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from armjit.layers.operation import Infos, Operation
from armjit.tensors import Array, TensorInfo


class Wire(Protocol):
    """A tensor with a static shape: one of a network, or one whose values are at hand."""

    @property
    def info(self) -> TensorInfo: ...


class Apply(Protocol):
    """Gives a layer's one output, with the type and quantization of `like`. Arrays count as constants."""

    def __call__(self, operation: Operation, *inputs: Any, like: TensorInfo | None = None) -> Wire: ...


class Composite(Operation, abstract=True):
    """Its reference runs the simpler layers one by one. A backend may put them in its place."""

    def wire(self, apply: Apply, inputs: Sequence[Wire]) -> list[Wire]:
        raise NotImplementedError

    def compute(self, arrays: Sequence[Array], inputs: Infos, outputs: Infos) -> list[Array]:
        results: list[Any] = self.wire(_apply_now, list(map(_Known, arrays, inputs)))
        return [result.value for result in results]


@dataclass(frozen=True, slots=True)
class _Known:
    value: Array
    info: TensorInfo


def _apply_now(operation: Operation, *inputs: Any, like: TensorInfo | None = None) -> _Known:
    """The `Apply` that computes at once."""
    known = [x if hasattr(x, "info") else _Known(x, TensorInfo(x.shape, x.dtype)) for x in inputs]
    infos = [x.info for x in known]
    element = (like.data_type, like.quantization) if like else operation.elements(infos)[0]
    result = TensorInfo(operation.shapes(*[info.dims for info in infos])[0], *element)
    return _Known(operation.compute([x.value for x in known], infos, [result])[0], result)
