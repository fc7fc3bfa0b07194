"""The decisions of Compute Library's backend passes, which they leave on the layers as annotations.

Each annotator gets one backend's layers, in order. It yields each layer that it changed with None, and each
that it nearly changed with the reason why not. The optimizer runs them as named passes. They live here
because a backend that rebuilds layers runs them too, on what it has made.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TypeAlias

from armjit.backends.interface import Backend, FusionRole
from armjit.graph import Layer, Network, Tensor
from armjit.layers.activation import Activation, ElementwiseUnary
from armjit.layers.arithmetic import ElementwiseBinary
from armjit.layers.boundary import Source
from armjit.layers.conversion import Reinterpret
from armjit.layers.convolution import Convolution, DepthwiseConvolution2d
from armjit.layers.normalization import BatchNormalization
from armjit.layers.operation import Movement
from armjit.layers.slicing import Concat, Splitter
from armjit.layers.special import Debug

Outcomes: TypeAlias = Iterator[tuple[Layer, str | None]]
Annotator: TypeAlias = Callable[[Sequence[Layer], Backend], Outcomes]

_LONGEST_EPILOGUE = 16
"""A longer one would outgrow the registers, and take long to compile."""
_POINTWISE = (Activation, ElementwiseUnary, ElementwiseBinary, BatchNormalization, Debug)


def group_kernels(layers: Sequence[Layer], backend: Backend) -> Outcomes:
    """Elementwise layers share a kernel with each other, and with one anchor before them.

    From the outputs back, a layer joins the group that holds all of its readers, unless that would broadcast
    its result and so compute it many times.
    """
    roles = {layer: role for layer in layers if (role := backend.fusion_role(layer))}
    members: dict[Layer, list[Layer]] = {}
    """By each group's last layer."""
    last_of: dict[Layer, Layer] = {}
    for layer in reversed(roles):
        result = layer.outputs[0]
        ends = {
            last_of[each] if roles.get(each) is FusionRole.Elementwise else None for each in result.consumers
        }
        last = ends.pop() if len(ends) == 1 else None
        anchors = [each for each in members[last] if roles[each] is FusionRole.Anchor] if last else []
        if (
            last is None
            or len(members[last]) - len(anchors) >= _LONGEST_EPILOGUE
            or last.outputs[0].shape != result.shape
            or (anchors and roles[layer] is FusionRole.Anchor)
        ):
            last = layer
        members.setdefault(last, []).append(layer)
        last_of[layer], layer.kernel_group = last, last.guid
    return ((group[-1], None) for group in reversed(members.values()) if len(group) > 1)


def choose_methods(layers: Sequence[Layer], backend: Backend) -> Outcomes:
    """A convolution gets the method that its backend finds best, unless it asks for one that can run."""
    for layer in layers:
        if isinstance(asked := layer.operation, Convolution):
            if asked.method != "Default" and backend.runs_method(layer):
                continue
            layer.operation = replace(asked, method="Default")
            layer.operation = replace(asked, method=backend.choose_method(layer))
            # Every backend takes the default to be the direct method, so that choice changes nothing.
            if layer.operation.method not in (asked.method, "Direct") or asked.method != "Default":
                yield layer, None


def run_in_place(layers: Sequence[Layer], backend: Backend) -> Outcomes:
    """An elementwise layer writes over an input that is not needed afterwards."""
    positions = {layer: i for i, layer in enumerate(layers)}
    by_guid = {layer.guid: layer for layer in layers}
    for layer in layers:
        if layer.in_place is not None or not _is_pointwise(layer) or not backend.runs_in_place(layer):
            continue
        candidates = layer.inputs[: 2 if isinstance(layer.operation, ElementwiseBinary) else 1]
        if layer.kernel_group is None:
            reasons = {i: _why_kept(x, layer, positions) for i, x in enumerate(candidates)}
        else:  # what the group computes on the way never has memory
            outside = {
                i: x for i, x in enumerate(candidates) if x.producer.kernel_group != layer.kernel_group
            }
            last = by_guid[layer.kernel_group]
            reasons = {i: _why_kept_from_group(x, last, positions) for i, x in outside.items()}
        layer.in_place = next((i for i, reason in reasons.items() if reason is None), None)
        if layer.in_place is not None:
            yield layer, None
        elif reasons:
            yield layer, "; ".join(dict.fromkeys(filter(None, reasons.values())))


def _is_pointwise(layer: Layer) -> bool:
    operation = layer.operation
    if not isinstance(operation, DepthwiseConvolution2d):
        return isinstance(operation, _POINTWISE)
    weights, padding = layer.inputs[1].shape, operation.padding
    unpadded = isinstance(padding, str) or not any(map(any, padding))
    return weights is not None and weights[1:3] == operation.stride == (1, 1) and unpadded


def _why_not_ours(tensor: Tensor, positions: dict[Layer, int]) -> str | None:
    source = tensor.producer
    if isinstance(source.operation, Source) or source not in positions:
        return f"the memory of {source} is not this backend's to reuse"
    if isinstance(source.operation, Movement | Reinterpret):
        return f"the output of {source} may be a view of another tensor"
    return None


def _why_kept(tensor: Tensor, layer: Layer, positions: dict[Layer, int]) -> str | None:
    """Why the output of `layer` cannot take the memory of its input `tensor`."""
    if tensor.info != layer.outputs[0].info or not tensor.info.is_static:
        return "its input and its output differ in shape, type or quantization"
    others = (f"{each} also reads {tensor.producer}" for each in tensor.consumers if each is not layer)
    return _why_not_ours(tensor, positions) or next(others, None)


def _why_kept_from_group(tensor: Tensor, last: Layer, positions: dict[Layer, int]) -> str | None:
    """The same for a kernel that ends in `last`.

    Earlier layers may read the tensor too, as in a residual block.
    """
    result = last.outputs[0].info
    if tensor.shape != result.shape or tensor.info.dtype.itemsize != result.dtype.itemsize:
        return "its input and its kernel's result differ in shape or width"
    for reader in tensor.consumers:
        if positions.get(reader, len(positions)) > positions[last] or isinstance(reader.operation, Movement):
            return f"{reader} also reads {tensor.producer}"
    return _why_not_ours(tensor, positions)


def _share(layer: Layer, whole: Tensor, parts: Sequence[Tensor], strangers: Sequence[Layer]) -> str | None:
    data_type, quantization = whole.info.data_type, whole.info.quantization
    alike = all((part.info.data_type, part.info.quantization) == (data_type, quantization) for part in parts)
    if not alike or (quantization and quantization.per_axis):
        return "the parts and the whole differ in quantization"
    if strangers:
        return f"{strangers[0]} is on another backend"
    layer.sub_tensors = True
    return None


def _undecided(layers: Sequence[Layer], backend: Backend, kind: type) -> list[Layer]:
    found = [layer for layer in layers if isinstance(layer.operation, kind) and not layer.sub_tensors]
    return found if backend.supports_sub_tensors else []


def concatenate_in_place(layers: Sequence[Layer], backend: Backend) -> Outcomes:
    """The inputs of a Concat are written straight into its output, along any axis."""
    ours = set(layers)
    for layer in _undecided(layers, backend, Concat):
        if writers := [x.producer for x in layer.inputs if not isinstance(x.producer.operation, Source)]:
            yield layer, _share(layer, layer.outputs[0], layer.inputs, [w for w in writers if w not in ours])
        else:
            yield layer, "no layer writes any of its inputs"


def split_in_place(layers: Sequence[Layer], backend: Backend) -> Outcomes:
    """The outputs of a Splitter are read straight from its input, along any axis."""
    ours = set(layers)
    for layer in _undecided(layers, backend, Splitter):
        readers = [reader for part in layer.outputs for reader in part.consumers if reader.outputs]
        yield layer, _share(layer, layer.inputs[0], layer.outputs, [r for r in readers if r not in ours])


ANNOTATORS: dict[str, Annotator] = {
    "NodeFusion": group_kernels,
    "InPlaceOperation": run_in_place,
    "DepthConcatSubTensor": concatenate_in_place,
    "SplitLayerSubTensor": split_in_place,
    "NodeExecutionMethod": choose_methods,
}
"""By the names of their passes, in the order in which they run."""


def annotate(network: Network, backend: Backend) -> None:
    """Decide afresh, for a network that is all this backend's, with the passes that the user has left on."""
    layers = network.layers
    for layer in layers:
        layer.kernel_group = layer.in_place = None
    for name, annotator in ANNOTATORS.items():
        if name not in (network.disabled_passes or ()):
            list(annotator(layers, backend))
