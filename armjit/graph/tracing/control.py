"""Traces If and While."""

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

from armjit.extents import Extent, UnknownExtentError, ordered
from armjit.extents.real import Real
from armjit.graph.control import If, While
from armjit.graph.flow import Block, Branch, Loop
from armjit.graph.layer import Layer, Tensor
from armjit.graph.network import Network
from armjit.graph.specialize import Path
from armjit.graph.tracing import arithmetic
from armjit.layers.boundary import Input, Output
from armjit.layers.reshaping import ExpandDims
from armjit.layers.symbolic import ExtentValues
from armjit.tensors import Dims, TensorInfo, check_size

if TYPE_CHECKING:
    from armjit.graph.tracing.tracer import Tracer

_TYPICAL_EXTENT = 256
_MOST_TRIALS = 16


def _truth(tracer: "Tracer", tensor: Tensor, path: Path) -> int:
    values = tracer.values_of(tensor, path) if tensor.value is None else tensor.value
    if values.size != 1 or isinstance(value := values.item(), Real):
        raise UnknownExtentError(f"the output of {tensor.producer} is no single integer or Boolean")
    return arithmetic.is_true(value) if isinstance(value, Extent) else int(bool(value))


def _enter(
    outer: "Tracer", inputs: Sequence[Tensor], changing: Sequence[Dims] = ()
) -> tuple["Tracer", list[Tensor]]:
    """A tracer for a nested network, and its inputs. The first ones have the shapes `changing`.

    Of the others, constants and extents are repeated inside, so that weights can be packed and shapes
    followed.
    """
    tracer, tensors = outer.nested(), []
    for i, tensor in enumerate(inputs):
        info = tensor.info.with_shape(changing[i]) if i < len(changing) else tensor.info
        inner = tracer.network.attach(Input(), (), [info], tensor.name).outputs[0]
        if i >= len(changing) and tensor.value is not None:
            inner = tracer.network.adopt(tensor.producer, (), keep_guid=False).outputs[0]
        elif i >= len(changing) and isinstance(tensor.producer.operation, ExtentValues):
            inner = tracer.tensor_of(outer.values_of(tensor, ()), tensor)
        tensors.append(inner)
    return tracer, tensors


def _finish(tracer: "Tracer", results: Sequence[Tensor]) -> Network:
    for i, tensor in enumerate(results):
        tensor.info = tensor.info.with_shape(tracer.scope.resolved(tensor.shape))
        tracer.network.attach(Output(), [tensor], (), f"result{i}")
    tracer.network.prune()
    return tracer.network


def _results(network: Network) -> list[TensorInfo]:
    return [layer.inputs[0].info for layer in network.output_layers]


def _attach(
    tracer: "Tracer", layer: Layer, flow: Branch | Loop, inputs: Sequence[Tensor], path: Path
) -> list[Tensor]:
    twin = tracer.network.adopt(layer, inputs, keep_guid=len(path) == 1)
    twin.operation = flow
    tracer.infer(twin)
    return twin.outputs


def trace_branch(
    tracer: "Tracer", layer: Layer, operation: If, inputs: list[Tensor], path: Path
) -> list[Tensor]:
    """A condition that is known before the run selects the plan, which then has only one branch."""
    scope, condition = tracer.scope, _truth(tracer, inputs[0], path)
    branches = operation.then_branch, operation.else_branch
    if not (isinstance(condition, Extent) and condition.data):
        taken = 0 if condition > 0 else 1
        return tracer.inline(branches[taken], inputs[1:], (*path, taken))
    order, blocks = next(tracer.orders), []
    for number, branch in enumerate(branches):
        start = scope.symbol((path, number), "branch", 0)
        with scope.inside(start):
            inner, tensors = _enter(tracer, inputs[1:])
            blocks.append(Block(_finish(inner, inner.inline(branch, tensors, (*path, number))), start))
    merged: dict[tuple[int, int], Extent] = {}
    results = []
    for a, b in zip(*(_results(block.network) for block in blocks), strict=True):
        if a.rank != b.rank:
            raise UnknownExtentError(f"the branches of the {layer} give different ranks")
        dims = []
        for pair in zip(a.dims, b.dims, strict=True):
            if pair[0] != pair[1] and pair not in merged:
                merged[pair] = scope.symbol((path, "merged", pair), f"{layer.name} extent", _TYPICAL_EXTENT)
            dims.append(scope.resolved(merged.get(pair, pair[0])))
        results.append(a.with_shape(tuple(dims)))
    first, second = (
        block._replace(passed_on=tuple(pair[i] for pair in merged)) for i, block in enumerate(blocks)
    )
    flow = Branch(order, tuple(results), (first, second), condition, tuple(merged.values()))
    return _attach(tracer, layer, flow, inputs[1:], path)


def trace_loop(
    tracer: "Tracer", layer: Layer, operation: While, inputs: list[Tensor], path: Path
) -> list[Tensor]:
    """First the carried tensors are taken to keep their shapes.

    Where one does not, it tries again with a symbol.

    Extents that start alike and change alike share a symbol, so that the body knows them to be equal.
    """
    order = next(tracer.orders)
    starts = {
        (i, axis): n for i, x in enumerate(inputs[: operation.carried]) for axis, n in enumerate(x.info.dims)
    }
    classes: dict[tuple[int, int], Hashable] = {}
    for trial in range(_MOST_TRIALS):
        attempt = _LoopTrial(tracer, layer, operation, inputs, (*path, trial), classes)
        before, after = attempt.extents, attempt.following()
        refined = {
            place: (classes.get(place, starts[place]), after[place])
            for place in starts
            if place in classes or after[place] != before[place]
        }
        if len(refined) == len(classes) and len(set(refined.values())) == len(set(classes.values())):
            return _attach(tracer, layer, attempt.loop(order, starts), inputs, path)
        classes = dict(refined)
    raise UnknownExtentError(f"the shapes in the {layer} do not settle")


class _LoopTrial:
    """A While, traced with one symbol for each class of the carried tensors' extents.

    A place is (input, axis).
    """

    def __init__(
        self,
        tracer: "Tracer",
        layer: Layer,
        operation: While,
        inputs: list[Tensor],
        path: Path,
        classes: dict[tuple[int, int], Hashable],
    ) -> None:
        self._scope, self._layer, self._operation, self._path = tracer.scope, layer, operation, path
        self._turn = self._symbol("turn")
        self._carried = [x.info for x in inputs[: operation.carried]]
        first_places = {kind: place for place, kind in reversed(classes.items())}
        self._changing = {
            place: self._symbol("extent", first_places[kind]) for place, kind in classes.items()
        }
        self.extents = {
            (i, axis): self._changing.get((i, axis), n)
            for i, info in enumerate(self._carried)
            for axis, n in enumerate(info.dims)
        }
        self._rows = [self._symbol("rows", i) for i in range(operation.joined)]
        shapes = [
            tuple(self.extents[i, axis] for axis in range(len(x.dims))) for i, x in enumerate(self._carried)
        ]
        self._test_start = self._symbol("test")
        with self._scope.inside(self._test_start):
            inner, tensors = _enter(tracer, inputs, shapes)
            (result,) = inner.inline(operation.condition, tensors, (*path, "test"))
            self._condition, self._test = _truth(inner, result, path), _finish(inner, [])
        self._body_start = self._symbol("body")
        with self._scope.inside(self._body_start):
            inner, tensors = _enter(tracer, inputs, shapes)
            results = inner.inline(operation.body, tensors, (*path, "body"))
            stacked = slice(operation.carried, len(results) - operation.joined)
            results[stacked] = [inner.network.add(ExpandDims(), x, name=layer.name) for x in results[stacked]]
            self._body = _finish(inner, results)

    def _symbol(self, name: str, which: Any = None) -> Extent:
        return self._scope.symbol((self._path, name, which), f"{self._layer.name} {name}", _TYPICAL_EXTENT)

    def following(self) -> dict[tuple[int, int], int]:
        """The carried tensors' extents after a turn."""
        results = _results(self._body)
        if any(old.rank != new.rank for old, new in zip(self._carried, results, strict=False)):
            raise UnknownExtentError(f"a tensor that the {self._layer} carries changes its rank")
        return {(i, axis): results[i].dims[axis] for i, axis in self.extents}

    def loop(self, order: int, starts: dict[tuple[int, int], int]) -> Loop:
        operation, after, parts = (
            self._operation,
            self.following(),
            _results(self._body)[len(self._carried) :],
        )
        rows = [self._turn] * (len(parts) - operation.joined) + self._rows
        # Each symbol's first value, and its next.
        steps: dict[Extent, tuple[int, int]] = {self._turn: (0, self._turn + 1)}
        steps |= {symbol: (starts[place], after[place]) for place, symbol in self._changing.items()}
        with self._scope.inside(self._body_start):
            for row, part in zip(rows, parts, strict=True):
                steps[row] = 0, row + self._joinable(part).dims[0]
                check_size(part.with_shape((steps[row][1], *part.dims[1:])))
        final = {symbol: self._symbol("final", i) for i, symbol in enumerate(steps)}
        last: dict[int, int] = {symbol: self._scope.resolved(x) for symbol, x in final.items()}
        results = [
            info.with_shape(
                tuple(
                    last[self._changing[i, axis]] if (i, axis) in self._changing else n
                    for axis, n in enumerate(info.dims)
                )
            )
            for i, info in enumerate(self._carried)
        ]
        for row, part, empty in zip(rows, parts, operation.shapes_without_turns(), strict=True):
            results.append(part.with_shape((last[row], *part.dims[1:])))
            if empty != (0, *part.dims[1:]):
                ordered(
                    1, final[self._turn]
                )  # without a turn it has another shape, and so needs another plan
        initial, following = zip(*steps.values(), strict=True)
        blocks = Block(self._test, self._test_start), Block(self._body, self._body_start, following)
        ends = initial, tuple(final.values())
        return Loop(
            order,
            tuple(results),
            blocks,
            self._condition,
            tuple(steps),
            *ends,
            operation.carried,
            tuple(rows),
        )

    def _joinable(self, part: TensorInfo) -> TensorInfo:
        inner = (symbol for n in part.dims[1:] if isinstance(n, Extent) for symbol in n.data)
        if not part.dims or any(symbol.number >= self._turn.number for symbol in inner):
            raise UnknownExtentError(f"an output of the {self._layer} may change its shape between turns")
        return part
