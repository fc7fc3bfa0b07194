"""Let each backend rework its subgraphs, and find other backends for those that it gives up."""

from collections import Counter
from collections.abc import Sequence

from armjit.backends.interface import Backend, SubgraphViews
from armjit.backends.subgraph import extract
from armjit.errors import OptimizationError
from armjit.graph import Layer, Network, Tensor
from armjit.layers.boundary import Input, Output
from armjit.optimizer.assignment import Assignment
from armjit.optimizer.partition import partition


def optimize_subgraphs(assignment: Assignment) -> None:
    graph, backends = assignment.graph, assignment.backends
    settled: set[Layer] = set()
    reassigned = True
    while reassigned:  # it ends, because a layer never returns to a backend that failed with it
        reassigned = False
        for group in partition(graph, [backend.id for backend in backends.in_use()]):
            if not (layers := [layer for layer in group if layer not in settled and layer in graph]):
                continue
            backend = backends[layers[0].backend]
            views = backend.optimize_subgraph(layers)
            try:
                _check_views(views, layers)
                if not views.failed:
                    settled.update(views.untouched, _apply(graph, views, layers, backend))
            except _InconsistentError as error:
                problem = f"{backend.id} gave an inconsistent subgraph: {error}"
                raise OptimizationError(problem, [*assignment.messages, f"ERROR: {problem}"]) from None
            if views.failed:
                assignment.reassign(layers, backend)
                reassigned = True


class _InconsistentError(Exception):
    pass


def _check_views(views: SubgraphViews, layers: Sequence[Layer]) -> None:
    replaced = [layer for old, _ in views.substituted for layer in old]
    counts = Counter([*replaced, *views.deleted, *views.failed, *views.untouched])
    for layer in layers:
        if (count := counts.pop(layer, 0)) != 1:
            raise _InconsistentError(f"it lists the {layer} {count} times, not once")
    if counts:
        raise _InconsistentError(f"the {next(iter(counts))} is no part of it")


def _apply(graph: Network, views: SubgraphViews, layers: Sequence[Layer], backend: Backend) -> list[Layer]:
    """Returns the new layers."""
    position = {layer: i for i, layer in enumerate(layers)}
    added = []
    for old, replacement in views.substituted:
        added += _substitute(graph, sorted(old, key=position.__getitem__), replacement)
    for layer in added:
        layer.backend = backend.id
    for layer in views.deleted:
        _require_match(f"the deleted {layer} gives", layer.outputs, layer.inputs[:1])
        graph.replace(layer.outputs[0], layer.inputs[0])
        graph.prune([layer])
    return added


def _substitute(graph: Network, old: Sequence[Layer], replacement: Network) -> list[Layer]:
    if not old:
        raise _InconsistentError("a substitution replaces no layer")
    _, inputs, outputs = extract(old)
    ends = [layer.outputs[0] for layer in replacement.input_layers]
    results = [layer.inputs[0] for layer in replacement.output_layers]
    _require_match(f"the replacement of the {old[-1]} takes", ends, inputs)
    _require_match(f"the replacement of the {old[-1]} gives", results, outputs)
    twins, added = dict(zip(ends, inputs, strict=True)), []
    for layer in replacement.layers:
        if not isinstance(layer.operation, Input | Output):
            added.append(graph.adopt(layer, [twins[tensor] for tensor in layer.inputs], keep_guid=False))
            twins.update(zip(layer.outputs, added[-1].outputs, strict=True))
    for output, result in zip(outputs, results, strict=True):
        graph.replace(output, twins[result])
    graph.prune([*old, *added])
    return added


def _require_match(subject: str, found: Sequence[Tensor], expected: Sequence[Tensor]) -> None:
    if [tensor.info for tensor in found] != [tensor.info for tensor in expected]:
        texts = [", ".join(str(tensor.info) for tensor in tensors) for tensors in (found, expected)]
        raise _InconsistentError(f"{subject} ({texts[0]}), not ({texts[1]}) with their quantizations")
