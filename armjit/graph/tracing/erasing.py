"""For backends that take any shapes, but know nothing of symbolic extents."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from armjit.extents import Extent, typical
from armjit.extents.operations import real_of
from armjit.extents.real import Real, to_bits
from armjit.graph.layer import Layer
from armjit.graph.network import Network
from armjit.layers.parameters import conformed
from armjit.layers.runtime_parameters import RuntimeParameters
from armjit.layers.symbolic import ExtentValues
from armjit.tensors import DataType, TensorInfo


def erased(info: TensorInfo) -> TensorInfo:
    """With None for each extent that differs from call to call."""
    return info.with_shape(info.shape and tuple(None if isinstance(n, Extent) else n for n in info.shape))


def erase_extents(network: Network) -> None:
    network.scope = None
    for tensor in (tensor for layer in network.layers for tensor in layer.outputs):
        tensor.info = erased(tensor.info)


def pass_parameters_as_tensors(network: Network, layers: Iterable[Layer]) -> list[Layer]:
    """Turn the layers' symbolic parameters into run-time ones.

    It returns the new layers that give their values.
    """
    added = []
    for layer in layers:
        if not (values := {name: getattr(layer.operation, name) for name in layer.symbolic_fields}):
            continue
        sources = [_source(network, np.array(value, object), layer.name) for value in values.values()]
        stand_in = conformed(layer.operation, **{name: _typical(value) for name, value in values.items()})
        layer.operation = RuntimeParameters(stand_in, tuple(values))
        network.connect(layer, [*layer.inputs, *(source.outputs[0] for source in sources)])
        added += sources
    return added


def _source(network: Network, values: Any, name: str) -> Layer:
    real = any(isinstance(x, Real) for x in values.flat)
    operation = ExtentValues(tuple(map(to_bits, values.flat) if real else values.flat), values.shape)
    info = TensorInfo(values.shape, DataType.Float32 if real else DataType.Signed64)
    return network.attach(operation, (), [info], name)


def _typical(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_typical, value))
    return float(real_of(typical(value.bits))) if isinstance(value, Real) else typical(value)
