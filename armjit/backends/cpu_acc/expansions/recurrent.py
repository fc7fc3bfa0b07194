"""Recurrent layers, unrolled over time. Each projects its input once, for all steps."""

from typing import cast

from armjit.backends.cpu_acc.expansions.steps import Rule, Steps
from armjit.graph import Layer, Tensor
from armjit.layers.lstm import Lstm, QLstm, QuantizedLstm, UnidirectionalSequenceLstm
from armjit.layers.recurrent import GruSequence, LstmSequence, Recurrent, RnnSequence

# A step is some twenty layers, so a longer sequence would take too long to plan.
_MOST_STEPS = 2048


def _unrolls(layer: Layer) -> bool:
    operation, x = cast("Recurrent", layer.operation), layer.inputs[0].info
    if x.is_static and operation.steps(x.dims) > _MOST_STEPS:
        return False
    # An integer cell normalizes in floats, whose last bits may differ between backends.
    return not (x.quantization and "norm_weights" in operation.given)


def _unroll(steps: Steps, operation: Recurrent, *inputs: Tensor) -> list[Tensor]:
    return cast("list[Tensor]", operation.wire(steps.add, inputs))


RULES = {
    kind.type: Rule(_unrolls, _unroll)
    for kind in (
        Lstm,
        QLstm,
        QuantizedLstm,
        UnidirectionalSequenceLstm,
        RnnSequence,
        GruSequence,
        LstmSequence,
    )
}
