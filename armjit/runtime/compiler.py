"""Gives a model its signature and its plans: from the cache folder if they are there, else afresh.

The readers and the optimizer are imported only for the latter.
"""

import os
import sys
import warnings
from typing import TYPE_CHECKING

from armjit._source import Source, external_names
from armjit.errors import FallbackWarning, FileAccessError
from armjit.optimizer.options import Options
from armjit.runtime.plan import Plan
from armjit.runtime.plan_store import PlanStore
from armjit.runtime.selection import Request
from armjit.runtime.signature import Port, Signature
from armjit.tensors import TensorInfo

if TYPE_CHECKING:
    from armjit.graph import Network
    from armjit.optimizer.optimize import OptimizedNetwork
    from armjit.runtime.planner import Planner


class Compiler:
    def __init__(self, origin: "Source | Network", options: Options) -> None:
        self.options, self.backends = options, options.start_backends()
        self._source, self._network = (origin, None) if isinstance(origin, Source) else (None, origin)
        self._planner: Planner | None = None
        self._store: PlanStore | None = None
        self._digest = ""
        self._warned = False
        if self._source and options.cache and all(b.fingerprint() for b in self.backends.preferred):
            self._digest = self._source.digest()
            self._store = PlanStore(self._source, self._digest, options, self.backends)
        self.signature = (self._store and self._store.load_signature()) or self._describe()

    @property
    def network(self) -> "Network":
        with self.backends.lock:
            if self._network is None:
                self._network = self._read()
            return self._network

    @property
    def planner(self) -> "Planner":
        from armjit.runtime.planner import Planner

        with self.backends.lock:
            if self._planner is None:
                self._planner = Planner(self.network, self.options, self.backends)
            return self._planner

    def only_request(self) -> Request | None:
        """What every call will ask for, if that is certain."""
        return _only_request(self.signature)

    def plan(self, request: Request) -> Plan:
        if not (plan := self._store and self._store.load_plan(request)):
            plan = self.planner.plan(request)
            if self._store:
                self._store.save_plan(request, plan)
                if self._source and not self._source.in_memory and self.only_request():
                    self._network = self._planner = None  # the plan has the weights, and no other is needed
        if plan.warning and not self._warned:
            self._warned = True
            warnings.warn(plan.warning, FallbackWarning, stacklevel=_caller_level())
        return plan

    def optimized(self, request: Request | None) -> "OptimizedNetwork":
        with self.backends.lock:
            return self.planner.optimize(request) if request else self.planner.optimizer.outline()

    def _read(self) -> "Network":
        from armjit.readers import read

        assert self._source
        network = read(self._source)
        if self._store and (self._source.digest() != self._digest or self._store.external_data_changed()):
            raise FileAccessError(f"{self._source.name} has changed since it was compiled; compile it again")
        return network

    def _describe(self) -> Signature:
        network, planner = self.network, self.planner
        graph = planner.optimizer.prepared
        signature = Signature(
            [_port(network, layer.name, layer.outputs[0].info) for layer in graph.input_layers],
            [_port(network, layer.name, layer.inputs[0].info) for layer in graph.output_layers],
            dict(network.aliases),
            {layer.name: layer.initial.copy() for layer in graph.variables if layer.initial is not None},
            planner.dependence.deciders,
            placement=[],
        )
        if _only_request(signature) is None:
            signature = signature._replace(placement=planner.expected_placement())
        if self._store and self._source:
            names = external_names(self._source.read()) if network.source_files else []
            if network.source_files and not names:
                self._store = None  # there is no telling when its weights change
            else:
                self._store.save_signature(signature, names)
        return signature


def _only_request(signature: Signature) -> Request | None:
    if signature.deciders or not all(port.info.is_static for port in signature.inputs):
        return None
    return Request(tuple([port.info.dims for port in signature.inputs]))


def _port(network: "Network", name: str, info: TensorInfo) -> Port:
    declared = network.declared_shapes.get(name)
    if declared is None or info.is_static:
        return Port(name, info.shape, info)
    return Port(name, tuple([n if isinstance(n, int) and n >= 0 else None for n in declared]), info)


def _caller_level() -> int:
    """The `stacklevel` of the first frame outside this folder."""
    frame, level = sys._getframe(1), 1
    while frame.f_back and os.path.dirname(frame.f_code.co_filename) == os.path.dirname(__file__):
        frame, level = frame.f_back, level + 1
    return level
