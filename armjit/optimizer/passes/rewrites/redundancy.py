"""Layers that are unread, repeated, or change nothing."""

from armjit.graph import Layer, Network
from armjit.layers.activation import Activation
from armjit.layers.arithmetic import ElementwiseBinary
from armjit.layers.boundary import Input, Variable
from armjit.layers.conversion import Cast, Dequantize, Quantize, Reinterpret
from armjit.layers.operation import Operation
from armjit.layers.repeating import Tile
from armjit.layers.reshaping import BroadcastTo, Permute, Reordering, Reshaping, Transpose
from armjit.layers.resize import Resize
from armjit.layers.slicing import Concat, Pad, Slice, Splitter, StridedSlice
from armjit.layers.special import Debug
from armjit.optimizer.passes.driver import Context, Replacement, graph_pass, rewrite
from armjit.optimizer.passes.edit import Edit
from armjit.optimizer.passes.matching import both_ways, is_float, is_pure, made_by, same_elements, scalar

_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1}


@graph_pass("RemoveDeadLayers")
def remove_dead_layers(network: Network, context: Context) -> None:
    """Layers that no output or variable depends on go. Inputs stay."""
    for layer in reversed(network.layers):
        unread = layer.outputs and not any(tensor.consumers for tensor in layer.outputs)
        if unread and not (isinstance(layer.operation, Input | Variable) or layer.operation.defines_extents):
            network.remove(layer)
            context.trace.fire("RemoveDeadLayers", layer, network)


def _merged(edit: Edit) -> Replacement:
    twin = edit.twin()
    return None if twin is None else twin.outputs


@rewrite("SquashEqualPermuteSiblings", Permute)
def squash_permutes(edit: Edit, layer: Layer, operation: Operation) -> Replacement:
    """Equal permutes of one tensor become one."""
    return _merged(edit)


@rewrite("SquashEqualTransposeSiblings", Transpose)
def squash_transposes(edit: Edit, layer: Layer, operation: Operation) -> Replacement:
    """Equal transposes of one tensor become one."""
    return _merged(edit)


@rewrite("SquashEqualReshapeSiblings", Reshaping)
def squash_reshapes(edit: Edit, layer: Layer, operation: Operation) -> Replacement:
    """Equal reshapes of one tensor become one."""
    return _merged(edit)


_LEFT_APART = (Input, Variable, Debug, Reordering, Reshaping)


@rewrite("RemoveCommonSubexpressions", Operation)
def merge_equal_layers(edit: Edit, layer: Layer, operation: Operation) -> Replacement:
    """Other equal layers with the same inputs become one, as do small equal constants."""
    return None if isinstance(operation, _LEFT_APART) or not is_pure(layer) else _merged(edit)


@rewrite("RemoveIdentityConversions", Cast, Reinterpret, Quantize, Dequantize)
def remove_identity_conversions(edit: Edit, layer: Layer, operation: Operation) -> Replacement:
    """A conversion into the type and quantization that a tensor has goes."""
    x = layer.inputs[0]
    return x if same_elements(x.info, layer.outputs[0].info) else None


@rewrite("MergeReinterprets", Reinterpret)
def merge_reinterprets(edit: Edit, layer: Layer, operation: Reinterpret) -> Replacement:
    """Two readings of the same bits become one."""
    x = layer.inputs[0]
    return edit.instead(operation, x.producer.inputs[0]) if made_by(x, Reinterpret) else None


@rewrite(
    "RemoveIdentityMovement", Reshaping, BroadcastTo, Tile, Pad, Slice, StridedSlice, Splitter, Concat, Resize
)
def remove_identity_movement(edit: Edit, layer: Layer, operation: Operation) -> Replacement:
    """A reshape, broadcast, pad, slice, join or resize that leaves each element in its place goes."""
    x, info = layer.inputs[0], layer.outputs[0].info
    if len(layer.inputs) > 1 or len(layer.outputs) > 1 or x.info != info:
        return None
    if isinstance(operation, Pad):
        return None if any(map(any, operation.padding)) else x
    if not info.is_static:
        return None
    if isinstance(operation, StridedSlice):
        return x if min(operation.stride or (1,)) > 0 else None
    return None if isinstance(operation, Resize) and operation.targets(info.dims) else x


@rewrite("RemoveIdentityArithmetic", ElementwiseBinary, Activation)
def remove_identity_arithmetic(
    edit: Edit, layer: Layer, operation: ElementwiseBinary | Activation
) -> Replacement:
    """Adding 0 to floats, or multiplying them by 1, goes."""
    if not is_float(layer.outputs[0]):
        return None
    if isinstance(operation, Activation):
        return (
            layer.inputs[0] if operation.function == "Linear" and operation.coefficients == (1, 0) else None
        )
    if (neutral := _NEUTRAL.get(operation.function)) is not None:
        for x, other in both_ways(layer.inputs):
            if scalar(other, x) == neutral and (
                other is layer.inputs[1] or operation.function in ("Add", "Mul")
            ):
                return x
    return None
