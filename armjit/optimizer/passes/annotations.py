"""The backend passes. They leave annotations on layers, which tell a backend what to save and how."""

from armjit.backends.annotations import ANNOTATORS, Annotator
from armjit.graph import Layer, Network
from armjit.layers.activation import Activation
from armjit.layers.arithmetic import ElementwiseBinary
from armjit.layers.contraction import Contraction
from armjit.layers.normalization import BatchNormalization
from armjit.optimizer.passes.driver import Context, GraphPass, Replacement, Rewrite, apply
from armjit.optimizer.passes.edit import Edit, insist
from armjit.optimizer.passes.matching import same_elements


def _fuse_activation(edit: Edit, layer: Layer, activation: Activation) -> Replacement:
    """An activation fuses into the contraction, batch norm or binary layer that feeds it."""
    x, y = layer.inputs[0], layer.outputs[0]
    base = x.producer
    backend = next((each for each in edit.backends if each.id == layer.backend), None)
    if not backend or not isinstance(base.operation, Contraction | BatchNormalization | ElementwiseBinary):
        return None
    insist(base.activation is None, f"{base} has an activation already")
    insist(same_elements(x.info, y.info), "it changes the quantization")
    edit.absorb(base)
    fused = edit.instead(base.operation, *base.inputs, name=base.name)
    fused.producer.activation = activation
    insist(backend.fuses(fused.producer), f"{backend.id} does not fuse it into {base}")
    return fused


_BEFORE = {"NodeFusion": Rewrite("NodeFusion", (Activation,), _fuse_activation, "backend")}


def _as_pass(name: str, annotator: Annotator) -> GraphPass:
    def run(network: Network, context: Context) -> None:
        if name in _BEFORE:
            apply([_BEFORE[name]], network, context)
        layers = network.layers
        for backend in context.backends:
            for layer, reason in annotator([each for each in layers if each.backend == backend.id], backend):
                if reason is None:
                    context.trace.fire(name, layer, network)
                else:
                    context.trace.decline(name, layer, reason)

    run.__doc__ = annotator.__doc__
    return GraphPass(name, run, "backend")


ANNOTATING = [_as_pass(name, annotator) for name, annotator in ANNOTATORS.items()]
