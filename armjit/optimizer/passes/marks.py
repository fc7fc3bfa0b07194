"""The backend passes. They leave marks on layers, which tell a backend what it may save."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from armjit.backends.interface import Backend
from armjit.graph import Layer, Network, Tensor
from armjit.layers.activation import Activation, ElementwiseUnary
from armjit.layers.arithmetic import ElementwiseBinary
from armjit.layers.boundary import Source
from armjit.layers.contraction import Contraction
from armjit.layers.conversion import Reinterpret
from armjit.layers.convolution import Convolution, DepthwiseConvolution2d
from armjit.layers.normalization import BatchNormalization
from armjit.layers.operation import Movement, Operation
from armjit.layers.slicing import Concat, Splitter
from armjit.layers.special import Debug
from armjit.optimizer.passes.driver import Context, GraphPass, Replacement, rewrite
from armjit.optimizer.passes.edit import Declined, Edit, insist
from armjit.optimizer.passes.matching import per_axis, same_elements

Marker = Callable[[Layer, Backend], bool]
"""It changes a layer's own fields, says whether it did, and may decline."""


@rewrite("NodeFusion", Activation, stage="backend")
def fuse_activation(edit: Edit, layer: Layer, activation: Activation) -> Replacement:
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


def _marking(name: str, *kinds: type[Operation]) -> Callable[[Marker], GraphPass]:
    """Makes a backend pass of a marker for layers of these kinds."""

    def make(mark: Marker) -> GraphPass:
        def run(network: Network, context: Context) -> None:
            for layer in network.layers:
                if isinstance(layer.operation, kinds) and (backend := context.backend_of(layer)):
                    try:
                        if mark(layer, backend):
                            context.trace.fire(name, layer, network)
                    except Declined as reason:
                        context.trace.decline(name, layer, str(reason))

        run.__doc__ = mark.__doc__
        return GraphPass(name, run, "backend")

    return make


def _is_pointwise(layer: Layer, depthwise: DepthwiseConvolution2d) -> bool:
    weights, padding = layer.inputs[1].shape, depthwise.padding
    unpadded = isinstance(padding, str) or not any(map(any, padding))
    return weights is not None and weights[1:3] == depthwise.stride == (1, 1) and unpadded


def _why_kept(tensor: Tensor, layer: Layer) -> str | None:
    """Why the output of `layer` cannot take the memory of its input `tensor`."""
    source = tensor.producer
    if tensor.info != layer.outputs[0].info or not tensor.info.is_static:
        return "its input and its output differ in shape, type or quantization"
    if isinstance(source.operation, Source) or source.backend != layer.backend:
        return f"the memory of {source} is not this backend's to reuse"
    if isinstance(source.operation, Movement | Reinterpret):
        return f"the output of {source} may be a view of another tensor"
    return next((f"{each} also reads {source}" for each in tensor.consumers if each is not layer), None)


@_marking(
    "InPlaceOperation",
    *(Activation, ElementwiseUnary, ElementwiseBinary, BatchNormalization, Debug, DepthwiseConvolution2d),
)
def run_in_place(layer: Layer, backend: Backend) -> bool:
    """An elementwise layer writes over an input that nothing else reads."""
    operation = layer.operation
    if isinstance(operation, DepthwiseConvolution2d) and not _is_pointwise(layer, operation):
        return False
    if layer.in_place is not None or not backend.runs_in_place(layer):
        return False
    reasons = [
        _why_kept(x, layer) for x in layer.inputs[: 2 if isinstance(operation, ElementwiseBinary) else 1]
    ]
    insist(None in reasons, "; ".join(dict.fromkeys(filter(None, reasons))))
    layer.in_place = reasons.index(None)
    return True


def _share(layer: Layer, whole: Tensor, parts: Iterable[Tensor], neighbours: Iterable[Layer]) -> bool:
    alike = all(same_elements(part.info, whole.info) for part in parts)
    insist(alike and not per_axis(whole), "the parts and the whole differ in quantization")
    for neighbour in neighbours:
        insist(neighbour.backend == layer.backend, f"{neighbour} is on another backend")
    layer.sub_tensors = True
    return True


@_marking("DepthConcatSubTensor", Concat)
def concatenate_in_place(layer: Layer, backend: Backend) -> bool:
    """The inputs of a Concat are written straight into its output, along any axis."""
    if layer.sub_tensors or not backend.supports_sub_tensors:
        return False
    writers = [x.producer for x in layer.inputs if not isinstance(x.producer.operation, Source)]
    insist(writers, "no layer writes any of its inputs")
    return _share(layer, layer.outputs[0], layer.inputs, writers)


@_marking("SplitLayerSubTensor", Splitter)
def split_in_place(layer: Layer, backend: Backend) -> bool:
    """The outputs of a Splitter are read straight from its input, along any axis."""
    if layer.sub_tensors or not backend.supports_sub_tensors:
        return False
    readers = [reader for part in layer.outputs for reader in part.consumers if reader.outputs]
    return _share(layer, layer.inputs[0], layer.outputs, readers)


@_marking("NodeExecutionMethod", Convolution)
def reset_method(layer: Layer, backend: Backend) -> bool:
    """A convolution that asks for a method which its backend cannot use for it gets the default one."""
    operation = layer.operation
    if not isinstance(operation, Convolution) or operation.method == "Default" or backend.runs_method(layer):
        return False
    layer.operation = replace(operation, method="Default")
    return True
