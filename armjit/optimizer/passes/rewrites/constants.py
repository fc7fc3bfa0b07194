"""Work that can be done once, before the first run."""

import numpy as np

from armjit.errors import ArmjitError
from armjit.extents import is_symbolic
from armjit.graph import Layer, Tensor
from armjit.graph.control import Control
from armjit.layers.boundary import Source
from armjit.layers.contraction import Contraction
from armjit.layers.conversion import ConvertFp16ToFp32, ConvertFp32ToFp16, Dequantize
from armjit.layers.operation import Operation
from armjit.layers.reshaping import Reordering, Shape
from armjit.layers.runtime_parameters import RuntimeParameters
from armjit.layers.special import Debug
from armjit.optimizer.passes.driver import Replacement, rewrite
from armjit.optimizer.passes.edit import Declined, Edit, insist
from armjit.optimizer.passes.matching import is_pure
from armjit.tensors import Array

_FREE_ELEMENTS = 1 << 16
"""A result of up to this size is always kept."""
_GROWN_ELEMENTS = 1 << 24
"""Nothing grows beyond this size. Below it, weights may be padded or multiplied out, but not broadcast."""
_LEFT_TO_OTHERS = (
    Source,
    Control,
    Debug,
    RuntimeParameters,
    Dequantize,
    Reordering,
    ConvertFp16ToFp32,
    ConvertFp32ToFp16,
)


def _precompute(edit: Edit, layer: Layer) -> Replacement:
    values = [tensor.value for tensor in layer.inputs if tensor.value is not None]
    if len(values) < len(layer.inputs) or layer.symbolic_fields:
        return None
    given = sum(tensor.info.size for tensor in set(layer.inputs))
    grown = _GROWN_ELEMENTS if isinstance(layer.operation, Contraction) else min(2 * given, _GROWN_ELEMENTS)
    room = max(_FREE_ELEMENTS, given, grown)
    too_large = "the result would be much larger than its inputs"
    insist(sum(t.info.size for t in layer.outputs if t.info.is_static) <= room, too_large)
    try:
        results = layer.compute(values)
    except ArmjitError as error:  # it may lie in a branch that never runs
        raise Declined(f"it fails: {error}") from error
    insist(sum(map(np.size, results)) <= room, too_large)
    return [
        edit.constant(x, tensor.info, layer.name) for x, tensor in zip(results, layer.outputs, strict=True)
    ]


@rewrite("ConstantFolding", Operation)
def fold_constants(edit: Edit, layer: Layer, operation: Operation) -> Replacement:
    """A layer of constants becomes a constant, unless that would be much larger."""
    if layer.inputs and layer.inputs[0].value is None:
        return None
    if isinstance(operation, _LEFT_TO_OTHERS) or not is_pure(layer):
        return None
    return _precompute(edit, layer)


@rewrite("ConvertConstDequantisationLayersToConstLayers", Dequantize)
def fold_dequantize(edit: Edit, layer: Layer, operation: Operation) -> Replacement:
    """Quantized or float16 constants that float layers read are widened once."""
    return _precompute(edit, layer)


@rewrite("FusePermuteIntoConstLayer", Reordering)
def fold_permute(edit: Edit, layer: Layer, operation: Operation) -> Replacement:
    """A permuted or transposed constant is stored that way, its quantization axis moved."""
    return _precompute(edit, layer)


@rewrite("ConvertConstantsFloatToHalf", ConvertFp32ToFp16)
def narrow_constants(edit: Edit, layer: Layer, operation: Operation) -> Replacement:
    """A constant that is converted to float16 is stored as float16."""
    return _precompute(edit, layer)


@rewrite("ConvertConstantsHalfToFloat", ConvertFp16ToFp32)
def widen_constants(edit: Edit, layer: Layer, operation: Operation) -> Replacement:
    """A constant that is converted to float32 is stored as float32."""
    return _precompute(edit, layer)


@rewrite("ConvertConstants", ConvertFp16ToFp32, ConvertFp32ToFp16, stage="backend")
def convert_constants(edit: Edit, layer: Layer, operation: Operation) -> Replacement:
    """Constants take the float type that assignment has given to their layer."""
    return _precompute(edit, layer)


@rewrite("FoldShape", Shape)
def fold_shape(edit: Edit, layer: Layer, shape: Shape) -> Replacement:
    """A known shape or rank becomes a constant."""
    info = layer.inputs[0].info
    known = info.is_static and not is_symbolic(info.shape)
    return edit.constant(shape.describe(info.dims), layer.outputs[0].info) if known else None


def _parameter_value(tensor: Tensor) -> Array | None:
    """Quantizers round even a pad's value. Left for later, it would keep the pad and its data in floats."""
    layer = tensor.producer
    if isinstance(layer.operation, Dequantize) and (stored := layer.inputs[0].value) is not None:
        return layer.compute([stored])[0]
    return tensor.value


@rewrite("BindLateParameters", RuntimeParameters)
def bind_parameters(edit: Edit, layer: Layer, wrapper: RuntimeParameters) -> Replacement:
    """Parameters that come from constant tensors become plain parameters."""
    count = len(layer.inputs) - len(wrapper.fields)
    values = [value for value in map(_parameter_value, layer.inputs[count:]) if value is not None]
    if len(values) < len(wrapper.fields):
        return None
    infos = [tensor.info for tensor in layer.outputs]
    return edit.add_layer(wrapper.bound(values), layer.inputs[:count], infos, layer.name).outputs
