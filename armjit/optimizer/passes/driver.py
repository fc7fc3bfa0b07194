"""The two kinds of pass, and the worklist that applies rewrites."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from armjit.backends.interface import Backend
from armjit.errors import LayerValidationError, OptimizationError
from armjit.graph import Layer, Network, Tensor
from armjit.layers.operation import Operation
from armjit.optimizer.passes.edit import Declined, Edit
from armjit.optimizer.passes.trace import Trace
from armjit.tensors import TensorInfo

Replacement: TypeAlias = Tensor | Sequence[Tensor] | None
"""What stands for a layer's outputs, or None if the pattern is not there."""
RewriteFunction: TypeAlias = Callable[[Edit, Layer, Any], Replacement]

_REWRITES_A_LAYER = 200
"""Rewrites that have not settled after this many are undoing each other."""


@dataclass(frozen=True)
class Context:
    """What a pass may ask and tell."""

    backends: Sequence[Backend]
    """In order of preference."""
    trace: Trace


@dataclass(frozen=True)
class Rewrite:
    """`function(edit, layer, layer.operation)` is tried on each layer whose type is among `roots`."""

    name: str
    roots: tuple[type[Operation], ...]
    function: RewriteFunction
    stage: str = "ir"

    def __call__(self, edit: Edit, layer: Layer, operation: Operation) -> Replacement:
        return self.function(edit, layer, operation)

    @property
    def summary(self) -> str:
        return _first_line(self.function)

    def is_for(self, kind: type[Operation]) -> bool:
        """A user's subclass is another layer, which only rewrites for all layers or for itself may see."""
        return issubclass(kind, self.roots) if kind.built_in else not {kind, Operation}.isdisjoint(self.roots)


@dataclass(frozen=True)
class GraphPass:
    """`function(network, context)` sees the whole network, edits it in place and tells the trace."""

    name: str
    function: Callable[[Network, Context], None]
    stage: str = "ir"

    @property
    def summary(self) -> str:
        return _first_line(self.function)


def rewrite(name: str, *roots: type[Operation], stage: str = "ir") -> Callable[[RewriteFunction], Rewrite]:
    return lambda function: Rewrite(name, roots, function, stage)


def graph_pass(name: str, stage: str = "ir") -> Callable[[Callable[[Network, Context], None]], GraphPass]:
    return lambda function: GraphPass(name, function, stage)


def _first_line(function: object) -> str:
    return (function.__doc__ or "").partition("\n")[0]


def apply(rewrites: Sequence[Rewrite], network: Network, context: Context) -> None:
    """Visit the layers from the inputs on, and again where a neighbour changes. The first match wins."""
    by_type: dict[type[Operation], list[Rewrite]] = {}
    seen: dict[Hashable, Layer] = {}
    stack = network.layers[::-1]
    waiting, budget = set(stack), _REWRITES_A_LAYER * len(stack)
    # A layer's shapes are inferred again on its next visit, so once for all inputs of a wide Concat.
    stale: set[Layer] = set()

    def visit_again(layers: Sequence[Layer]) -> None:
        again = [each for each in dict.fromkeys(layers) if each not in waiting]
        waiting.update(again)
        stack.extend(reversed(again))

    while stack:
        layer = stack.pop()
        waiting.remove(layer)
        if layer in stale and layer in network:
            stale.remove(layer)
            stale.update(readers := _refine_shapes(layer))
            visit_again(readers)
        if (candidates := by_type.get(kind := type(layer.operation))) is None:
            candidates = by_type[kind] = [each for each in rewrites if each.is_for(kind)]
        if not candidates or not layer.outputs or layer.activation or layer not in network:
            continue
        edit = Edit(network, layer, context.backends, seen)
        for candidate in candidates:
            if (touched := _attempt(candidate, edit, context.trace)) is None:
                continue
            context.trace.fire(candidate.name, layer, network)
            if (budget := budget - 1) < 0:
                raise OptimizationError(f"the rewrites do not settle at {layer}; disable {candidate.name}")
            stale.update(edit.stale)
            visit_again(touched)
            break


def _refine_shapes(layer: Layer) -> list[Layer]:
    """Infer the layer's shapes again. It returns the readers of those outputs of which more is known now."""

    def unknowns(info: TensorInfo) -> float:
        return math.inf if info.shape is None else info.shape.count(None)

    readers = []
    inputs, outputs = [t.info for t in layer.inputs], [t.info for t in layer.outputs]
    for tensor, info in zip(layer.outputs, layer.infer(inputs, outputs), strict=True):
        if unknowns(info) < unknowns(tensor.info):
            tensor.info = info
            readers += tensor.consumers
    return readers


def _attempt(candidate: Rewrite, edit: Edit, trace: Trace) -> list[Layer] | None:
    """The layers to look at again, or None if the network is as it was."""
    layer = edit.root
    try:
        try:
            results = candidate.function(edit, layer, layer.operation)
        except LayerValidationError as error:
            raise Declined(f"its replacement is invalid: {error}") from error
        if results is not None:
            return edit.commit([results] if isinstance(results, Tensor) else results)
    except Declined as reason:
        trace.decline(candidate.name, layer, str(reason))
    edit.undo()
    return None
