"""Layers that are defined by a wiring of others. The recurrent ones are unrolled over time."""

from typing import cast

from armjit.backends.cpu_acc.decompose.parts import Parts
from armjit.graph import Layer, Tensor
from armjit.layers.composite import Composite
from armjit.layers.recurrent import Recurrent

# A step is some twenty layers, so a longer sequence would take too long to plan.
_MOST_STEPS = 2048


def unrolls(layer: Layer) -> bool:
    operation, x = cast("Recurrent", layer.operation), layer.inputs[0].info
    if x.is_static and operation.steps(x.dims) > _MOST_STEPS:
        return False
    # An integer cell normalizes in floats, whose last bits may differ between backends.
    return not (x.quantization and "norm_weights" in operation.given)


def wire(parts: Parts, operation: Composite, *inputs: Tensor) -> list[Tensor]:
    return cast("list[Tensor]", operation.wire(parts.add, inputs))
