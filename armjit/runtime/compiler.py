"""Gives a model its signature and its plans: from the cache folder if they are there, else afresh.

The readers and the optimizer are imported only for the latter.
"""

import gc
from typing import TYPE_CHECKING

from armjit.backends.interface import Workload
from armjit.cache.twins import twin_of
from armjit.optimizer.options import Options
from armjit.runtime.conditions import Request
from armjit.runtime.plan import Plan
from armjit.runtime.plan_store import PlanStore
from armjit.runtime.signature import Port, Signature
from armjit.sources import Source
from armjit.system.locks import uninterrupted
from armjit.system.platform import return_free_memory
from armjit.tensors import Array, TensorInfo

if TYPE_CHECKING:
    from armjit.graph import Network
    from armjit.optimizer.optimize import OptimizedNetwork
    from armjit.runtime.planner import Planner


_SMALL_BYTES, _SMALL_VARYING_BYTES = 1 << 20, 8 << 20
"""A smaller model keeps its network. One whose shapes vary is likelier to need it again."""
_LARGE_BYTES = 32 << 20
_MANY_PLANS = 4
"""A model that needs so many will need more, so it keeps its network too."""


class Compiler:
    def __init__(self, origin: "Source | Network", options: Options) -> None:
        self.options, self.backends = options, options.start_backends()
        self.source = origin if isinstance(origin, Source) else None
        self._network = None if isinstance(origin, Source) else origin
        self._planner: Planner | None = None
        self._store: PlanStore | None = None
        self._is_described, self._plans_made = False, 0
        self.keeps_network = False
        """Whether more plans are known to come."""
        # Nothing tells when a user's rewrite has changed.
        may_cache = options.cache and not options.passes
        if self.source and may_cache and all(backend.fingerprint() for backend in self.backends.preferred):
            self._store = PlanStore(self.source, options, self.backends)
        self.signature = (self._store and self._store.load_signature()) or self._describe()
        self._is_described = True

    @property
    def network(self) -> "Network":
        with self.backends.lock:
            if self._network is None:
                self._network = self._read()
            return self._network

    @property
    def planner(self) -> "Planner":
        with uninterrupted():
            from armjit.runtime.planner import Planner

        with self.backends.lock:
            if self._planner is None:
                self._planner = Planner(self.network, self.options, self.backends, self._store)
            return self._planner

    def first_request(self) -> Request | None:
        """What to plan for before any call: the static shapes, or a TFLite file's own with its batch."""
        inputs = self.signature.inputs
        declared = [port.info.with_shape(port.shape) for port in inputs]
        # A file fills unknown image sizes with ones, for which a plan would be of no use.
        plausible = all(port.info.shape is not None and None not in port.info.shape[1:] for port in inputs)
        if self.signature.shape_inputs or not plausible or not all(info.is_static for info in declared):
            return None
        return Request(tuple([info.dims for info in declared]))

    def plan(self, request: Request) -> Plan:
        if not (plan := self._store and self._store.load_plan(request, self._restore_control)):
            plan, self._plans_made = self.planner.plan(request), self._plans_made + 1
            if self._store:
                self._store.save_plan(plan)
            self._let_go()
        return plan

    def _let_go(self) -> None:
        """The plan has the weights, packed. The file is read again if it comes to another plan."""
        if not self.source or self.keeps_network or self._plans_made >= _MANY_PLANS:
            return
        size = sum(file.size for file in (self.source.file, *self.source.external_files.values()))
        if size >= (_SMALL_BYTES if self.signature.is_static else _SMALL_VARYING_BYTES):
            self._network = self._planner = None
        if size >= _LARGE_BYTES:
            gc.collect()  # layers and tensors refer to each other
            return_free_memory()

    def _restore_control(self, data: Array) -> Workload:
        with uninterrupted():
            from armjit.runtime.planner import ControlLoader

        return ControlLoader(self.options, self.backends, self._store, depth=1).restore(data)

    def optimized(self, request: Request | None) -> "OptimizedNetwork":
        with self.backends.lock:
            return self.planner.optimize(request) if request else self.planner.optimizer.outline()

    def _read(self) -> "Network":
        with uninterrupted():
            from armjit.readers import read

        assert self.source
        try:
            network = read(self.source, operators=self.options.operators)
        finally:
            if self._is_described:  # a change explains whatever the reader may complain of
                self.source.require_unchanged()
        for tensor in (tensor for layer in network.layers for tensor in layer.outputs):
            if tensor.value is not None:
                tensor.value = twin_of(tensor.value)
        return network

    def _describe(self) -> Signature:
        network, planner = self.network, self.planner
        graph = planner.optimizer.prepared
        signature = Signature(
            [_port(graph, layer.name, layer.outputs[0].info) for layer in graph.input_layers],
            [_port(graph, layer.name, layer.inputs[0].info) for layer in graph.output_layers],
            dict(network.aliases),
            {layer.name: layer.initial.copy() for layer in graph.variables if layer.initial is not None},
            planner.optimizer.shape_inputs,
            placement=[],
        )
        if not signature.is_static:
            signature = signature._replace(placement=planner.expected_placement())
        if self._store:
            self._store.save_signature(signature)
        return signature


def _port(network: "Network", name: str, info: TensorInfo) -> Port:
    declared = network.declared_shapes.get(name)
    if declared is None or info.is_static:
        return Port(name, info.shape, info)
    shape = tuple([n if isinstance(n, int) and n >= 0 else None for n in declared])
    return Port(name, shape, info).named([n if isinstance(n, str) else None for n in declared])
