"""The optimizer's steps, in their order."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import zip_longest
from typing import Any, Unpack

from armjit.backends.registry import BackendChoice, BackendSet
from armjit.display import Displayed
from armjit.errors import DataTypeError, InvalidArgumentError
from armjit.extents import UnknownExtentError
from armjit.extents.scope import Scope
from armjit.graph import Layer, Network
from armjit.graph.control import If, While
from armjit.graph.dot import to_dot
from armjit.graph.flow import nested_networks
from armjit.graph.specialize import specialize
from armjit.graph.tracing.erasing import pass_parameters_as_tensors
from armjit.graph.tracing.inputs import trace_network
from armjit.layers.boundary import Sink, Source
from armjit.optimizer.assignment import Assignment
from armjit.optimizer.deferral import defer_unknown_shapes
from armjit.optimizer.dependence import Dependence
from armjit.optimizer.edges import Edges
from armjit.optimizer.feedback import add_feedback, grow_in_place
from armjit.optimizer.options import DEFAULT_BACKENDS, Keywords, Options, check_options
from armjit.optimizer.partition import partition
from armjit.optimizer.passes import Trace, default_passes
from armjit.optimizer.substitution import optimize_subgraphs
from armjit.optimizer.widening import Widener
from armjit.tensors import Array, Dims

_DEEPEST_DEFERRAL = 8  # each level plans all that follows it once more


@dataclass(frozen=True, eq=False, repr=False)
class OptimizedNetwork(Displayed):
    """A network that is rewritten and placed on backends. `armjit.compile` takes it."""

    graph: Network
    subgraphs: list[list[Layer]]
    """The computing layers in groups, in the order in which those run."""
    edges: Edges
    messages: list[str]
    reasons: Mapping[int, list[str]]
    """By GUID: why a layer is not on a backend that comes earlier."""
    trace: Trace
    original: Network
    options: Options
    _as_made: list[tuple[object, ...]] = field(default_factory=list, init=False)

    def __post_init__(self) -> None:
        self._as_made.extend(map(_contents, self.layers))

    def __repr__(self) -> str:
        return f"<OptimizedNetwork of {len(self.graph)} layers in {len(self.subgraphs)} subgraph(s)>"

    def __reduce__(self) -> tuple[Any, ...]:
        """It travels as its network and options, and is optimized for the CPU where it lands."""
        require_unedited(self)
        return _optimize, (self.original, self.options)

    @property
    def layers(self) -> list[Layer]:
        """Every layer, each with its `backend`, and the MemCopy and MemImport layers between them."""
        return self.graph.layers

    def to_dot(self) -> str:
        """The graph in Graphviz's language, as Arm NN writes it."""
        return to_dot(self.graph)


def require_unedited(optimized: OptimizedNetwork) -> None:
    """A model is compiled from `original`, anew for its shapes, so it would not have the edits."""
    for layer, contents in zip_longest(optimized.layers, optimized._as_made):
        if layer is None or _contents(layer) != contents:
            raise InvalidArgumentError(
                f"the optimized network was edited, first at the {layer or contents[0]}; "
                "edit the Network before it is optimized, or give a rewrite in passes=[...]"
            )


def _keep_extents_from_other_backends(assignment: Assignment) -> None:
    graph, backends = assignment.graph, assignment.backends
    computing = [layer for layer in graph.layers if not isinstance(layer.operation, Source | Sink)]
    others = [layer for layer in computing if not backends[layer.backend].takes_extents]
    if others and any(layer.operation.defines_extents for layer in computing):
        raise UnknownExtentError(
            f"the {others[0]} runs on {others[0].backend}, and some extents come from the data"
        )
    assignment.assign(pass_parameters_as_tensors(graph, others))


def _contents(layer: Layer) -> tuple[object, ...]:
    tensors = [(tensor, tensor.info, id(tensor.value)) for tensor in (*layer.inputs, *layer.outputs)]
    annotations = layer.activation, layer.kernel_group, layer.in_place, layer.sub_tensors
    return layer, layer.name, layer.operation, layer.backend, layer.hint, annotations, tensors


class Optimizer:
    """Optimizes one network for any number of shapes. What needs no shapes is done once."""

    def __init__(self, network: Network, options: Options, backends: BackendSet, depth: int = 0) -> None:
        self.original, self._options, self._backends, self._depth = network, options, backends, depth
        float16 = options.float16 and backends.preferred[0].has_float16
        self._passes = default_passes(
            options.disabled_passes, float16, options.synthetic_uint8, options.passes
        )
        self._trace, self._widener = Trace(options.snapshots), Widener()
        self.prepared, self._state = network.copy(), {} if depth else options.state
        add_feedback(self.prepared, self._state)
        self._rewrite(self.prepared, self._trace)
        if not all(tensor.info.is_static for layer in self.prepared.layers for tensor in layer.outputs):
            self.prepared = self._rewrite(specialize(self.prepared, {}), self._trace)
        self.shape_inputs = Dependence(self.prepared).shape_inputs

    def outline(self) -> OptimizedNetwork:
        """The result as far as it can be told before a call."""
        if self.shape_inputs or not all(
            layer.outputs[0].info.is_static for layer in self.prepared.input_layers
        ):
            return self._place(self.prepared.copy(), self._branch_trace(), provisional=True)
        return self.specialized({}, {})

    def specialized(self, shapes: Mapping[str, Dims], values: Mapping[str, Array]) -> OptimizedNetwork:
        """The result for inputs of these shapes, some of which have these values."""
        trace = self._branch_trace()
        declared = {layer.name: layer.outputs[0].info for layer in self.prepared.input_layers}
        if not values and all(declared[name].shape == shape for name, shape in shapes.items()):
            graph = self.prepared.copy()
        else:
            # A loop may hand its body other shapes than it declares, which rewrites have relied on.
            trusted = all(declared[name].admits(shape) for name, shape in shapes.items())
            graph = self._rewrite(
                specialize(self.prepared if trusted else self.original, shapes, values), trace
            )
        return self._finish(graph, trace)

    @cached_property
    def can_trace(self) -> bool:
        """Whether anything varies, and the backends can serve all of its values with one plan."""
        layers, preferred = self.prepared.layers, self._backends.preferred
        is_static = all(tensor.info.is_static for layer in layers for tensor in layer.outputs)
        if is_static and not self._depth and not any(isinstance(x.operation, If | While) for x in layers):
            return False
        hinted = [backend for layer in layers if layer.hint and (backend := self._backends.find(layer.hint))]
        willing = all(backend.symbolic_shapes for backend in (*preferred, *hinted))
        return willing and preferred[0].id != "CpuRef" and any(backend.takes_extents for backend in preferred)

    def traced(
        self, scope: Scope, shapes: Mapping[str, Dims], values: Mapping[str, Array], optimistic: bool
    ) -> OptimizedNetwork:
        """The result for these shapes, and for all others that pass the guards which it leaves in `scope`.

        `Tracer` explains `optimistic`. With it, one backend must take the whole network.
        """
        declared = {layer.name: layer.outputs[0].info for layer in self.prepared.input_layers}
        trusted = all(declared[name].admits(shape) for name, shape in shapes.items())
        graph = trace_network(self.prepared if trusted else self.original, scope, shapes, values, optimistic)
        trace = self._branch_trace()
        for network in nested_networks(graph):
            self._rewrite(network, trace)
        grow_in_place(graph, self._state)
        return self._finish(graph, trace)

    def _finish(self, graph: Network, trace: Trace) -> OptimizedNetwork:
        preferred = [backend.id for backend in self._backends.preferred]
        if self._depth < _DEEPEST_DEFERRAL and preferred != ["CpuRef"] and "CpuRef" in preferred:
            defer_unknown_shapes(graph)
        return self._place(graph, trace, provisional=False)

    def _rewrite(self, graph: Network, trace: Trace) -> Network:
        self._passes.run("ir", graph, self._backends.preferred, trace)
        return graph

    def _branch_trace(self) -> Trace:
        trace = Trace(self._options.snapshots)
        trace.start, trace.steps = self._trace.start, list(self._trace.steps)
        return trace

    def _place(self, graph: Network, trace: Trace, provisional: bool) -> OptimizedNetwork:
        backends, options = self._backends, self._options
        graph.prune()
        assignment = Assignment(graph, backends, self._widener, provisional)
        assignment.assign(graph.layers)
        if graph.scope:
            _keep_extents_from_other_backends(assignment)
        if not provisional:
            optimize_subgraphs(assignment)
        assignment.place_constants()
        self._passes.run("backend", graph, backends.in_use(), trace)
        assignment.place_constants()
        subgraphs = partition(graph, [backend.id for backend in backends.in_use()])
        edges = Edges(backends, options.import_memory, options.export_memory)
        edges.bridge(graph, assignment.messages)
        reasons = dict(assignment.reasons)
        return OptimizedNetwork(
            graph, subgraphs, edges, assignment.messages, reasons, trace, self.original, options
        )


def optimize(
    network: Network, backends: Sequence[BackendChoice] = DEFAULT_BACKENDS, **options: Unpack[Keywords]
) -> OptimizedNetwork:
    """Rewrite a copy of `network`, and place each layer on the first of `backends` that accepts it.

    The options are those of `armjit.compile`. A failure raises an error that has `.messages`.
    """
    if not isinstance(network, Network):
        raise DataTypeError(f"expected a Network, not {type(network).__name__}; armjit.read gives one")
    return _optimize(network, check_options(backends, None, options))


def _optimize(network: Network, options: Options) -> OptimizedNetwork:
    started = options.start_backends()
    try:
        return Optimizer(checked_copy(network), options, started).outline()
    finally:
        started.release()


def checked_copy(network: Network) -> Network:
    """A caller's network as it is now, whatever they do to it later."""
    network.validate()
    if not network.output_layers:
        raise InvalidArgumentError("the network has no output; add one with network.output(tensor)")
    return network.copy()
