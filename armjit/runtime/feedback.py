"""The arrays that the option `state` carries from call to call. `optimizer.feedback` explains measures."""

from collections.abc import Mapping

import numpy as np

from armjit.errors import LayerValidationError, UnknownNameError
from armjit.optimizer.options import measure_of
from armjit.runtime.signature import Port, Signature
from armjit.system.locks import ForkSafeLock
from armjit.tensors import Array, Dims, TensorInfo


class Feedback:
    def __init__(self, signature: Signature, state: Mapping[str, str]) -> None:
        sources, sinks = (
            [*signature.keys_for(ports, dict.fromkeys(names), role)]
            for ports, names, role in (
                (signature.inputs, state, "input"),
                (signature.outputs, state.values(), "output"),
            )
        )
        self._ports = {port.name: port for port in signature.inputs}
        self._sinks = dict(zip(sources, sinks, strict=True))
        self._measures = {x: self._ports[measure_of(x)] for x in sources if measure_of(x) in self._ports}
        self._sinks |= {measure_of(x): measure_of(self._sinks[x]) for x in self._measures}
        hidden = {port.name for port in self._measures.values()}
        self.inputs = tuple(self._as_declared(x) for x in signature.inputs if x.name not in hidden)
        self.outputs = tuple(x for x in signature.outputs if x.name not in self._sinks.values())
        self.others = [x for x in self.inputs if x.name not in self._sinks]
        self.kept: dict[str, Array] = {}
        self.lock = ForkSafeLock()

    def _as_declared(self, port: Port) -> Port:
        if not (measure := self._measures.get(port.name)):
            return port
        names = zip(port.extent_names, measure.extent_names, strict=False)
        info = TensorInfo(port.info.shape, np.float16) if measure.dtype == np.float16 else port.info
        return Port(port.name, port.shape, info).named([filled or room for room, filled in names])

    def complete(self, given: dict[str, Array]) -> dict[str, Array]:
        """All inputs: those that the caller has given, and the state."""
        if missing := [port for port in self.others if port.name not in given]:
            raise UnknownNameError(f"the model also needs the input(s) {missing}")
        arrays = self.kept | given
        if len(given) > len(self.others) or not self.kept:
            for name in self._sinks.keys() - arrays.keys() - {port.name for port in self._measures.values()}:
                port = self._ports[name]
                zero = port.quantization.zero_points[0] if port.quantization else 0
                arrays[name] = np.full(self._first_shape(port, given), zero, port.dtype)
            for name, measure in self._measures.items():
                if name in given or not self.kept:
                    arrays[name] = arrays[name].astype(self._ports[name].dtype)  # a copy, to write into
                    extents = zip(measure.info.shape or (), (*arrays[name].shape, 0), strict=True)
                    arrays[measure.name] = np.empty(
                        [n if own is None else own for own, n in extents], measure.dtype
                    )
        return arrays

    def _first_shape(self, port: Port, given: Mapping[str, Array]) -> Dims:
        """Open extents go by their names in this call. Else the first is the batch, and others are empty."""
        if port.info.shape is None:
            raise UnknownNameError(f"the first call needs the input {port.name!r}, since its rank is unknown")
        pairs = [(self._ports[name], array.shape) for name, array in given.items()]
        named = {
            name: n for x, shape in pairs for name, n in zip(x.extent_names, shape, strict=False) if name
        }
        batch = next((shape[0] for x, shape in pairs if x.info.shape and x.info.shape[0] is None), 1)
        measure, names = self._measures.get(port.name), port.extent_names or [None] * len(port.info.shape)
        growing = measure and (measure.info.shape or ()).index(None)
        dims = list[int]()
        for axis, (n, name) in enumerate(zip(port.info.shape, names, strict=True)):
            if n is None and axis != growing:
                n, batch = named.get(name or "", batch), 0
            dims.append(n or 0)
        return tuple(dims)

    def with_advice(self, error: LayerValidationError, arrays: Mapping[str, Array]) -> LayerValidationError:
        """For shapes that do not fit, some of which the caller has not given."""
        kept = [x.name for x in self.inputs if arrays[x.name] is self.kept.get(x.name)]
        if emptied := [name for name in kept if arrays[name].shape[:1] == (0,)]:
            return LayerValidationError(
                f"{error}; the last call emptied {emptied[0]!r}, since its output "
                f"{self._sinks[emptied[0]]!r} "
                "had no rows. If only the first call computes that, leave it out of state and pass "
                "it yourself"
            )
        advice = (
            f"; the state, such as {kept[0]!r}, is from the last call, and reset() forgets it" if kept else ""
        )
        return LayerValidationError(f"{error}{advice}")

    def keep(self, results: dict[str, Array]) -> None:
        """Take the next state out of a run's results."""
        self.kept = {source: results.pop(sink) for source, sink in self._sinks.items()}
