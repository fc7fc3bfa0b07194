"""Why CpuAcc cannot take a layer of a class that it knows. The registry says which check is for which class.

Each check gives the reason, or None. While shapes are unknown, it goes by types and parameters alone.
"""

import math
from typing import cast

import numpy as np

from armjit.backends.cpu_acc.decompose.parts import NARROW_FLOATS
from armjit.backends.cpu_acc.lay_out.elementwise import BINARY, UNARY
from armjit.extents import Extent, is_symbolic, ordered
from armjit.graph import Layer
from armjit.layers.activation import Activation, ElementwiseUnary
from armjit.layers.arithmetic import ElementwiseBinary
from armjit.layers.contraction import Contraction
from armjit.layers.convolution import Convolution, TransposeConvolution2d
from armjit.layers.counting import Range
from armjit.layers.normalization import Normalization
from armjit.layers.operation import Operation
from armjit.layers.pooling import Pooling2d
from armjit.layers.recurrent import Recurrent
from armjit.layers.reduction import ArgMinMax, Reduce, Softmax
from armjit.layers.resize import Resize
from armjit.layers.slicing import Pad
from armjit.layers.spectral import Rfft
from armjit.layers.window import pad_pair, split_layout
from armjit.tensors import Dims, TensorInfo

FROM_NOTHING = "it makes something of an empty tensor"
_MOST_PHASES = 1024
"""A transposed convolution is one step for each."""
_FREE_PADDING = 1 << 18
_MOST_PADDING_PER_PIXEL = 16
"""Kernels lay their padding out in memory, which the reference does not. In pixels, beyond the free ones."""
_MOST_POSITIONS = 2**31 - 1
"""ArgMinMax counts in int32."""


def no_kernel(layer: Layer, operation: Operation) -> str:
    if not layer.inputs:
        return "it has no kernel"
    return f"there is no kernel for {layer.type} of {layer.inputs[0].info.data_type}"


def of_empty(layer: Layer) -> str | None:
    """A guard sends the calls in which an input is empty, and a result may not be, to another plan."""
    given = (n for tensor in layer.inputs for n in tensor.shape or () if isinstance(n, Extent))
    lost = [n for n in given if any(n not in (y.shape or ()) for y in layer.outputs)]
    return None if all(ordered(1, n) for n in lost) else FROM_NOTHING


def activation_of(operation: Activation, x: TensorInfo) -> str | None:
    if operation.function != "BoundedReLu" or x.quantization or x.dtype.kind not in "iu":
        return None
    exact = all(bound.is_integer() and abs(bound) < 2**31 for bound in operation.coefficients)
    return None if exact and x.dtype != np.int64 else "the bounds of an integer must be integers of 32 bits"


def activation(layer: Layer, operation: Activation) -> str | None:
    return activation_of(operation, layer.inputs[0].info)


def unary(layer: Layer, operation: ElementwiseUnary) -> str | None:
    x, y = layer.inputs[0].info, layer.outputs[0].info
    tabulated = x.quantization and y.quantization
    known = tabulated or x.dtype.kind == "c" or operation.function in UNARY
    return None if known else f"there is no kernel for {operation.function}"


def binary(layer: Layer, operation: ElementwiseBinary) -> str | None:
    x, function = layer.inputs[0].info, operation.function
    if function not in BINARY:
        return f"there is no kernel for {function}"
    return "there is no kernel for quantized Power" if function == "Power" and x.quantization else None


def reinterpret(layer: Layer, operation: Operation) -> str | None:
    integers = all(tensor.info.dtype.kind in "iu" for tensor in (*layer.inputs, *layer.outputs))
    return None if integers else "only integers can be reinterpreted"


def pad(layer: Layer, operation: Pad) -> str | None:
    return None if operation.mode == "Constant" else no_kernel(layer, operation)


def constant_weights(layer: Layer, operation: Operation) -> str | None:
    varies = any(tensor.value is None for tensor in layer.inputs[1:])
    return "its weights and bias must be constants" if varies else None


def window(layer: Layer, operation: Convolution | Pooling2d) -> str | None:
    """It holds for the decompositions of these layers too."""
    if reason := constant_weights(layer, operation):
        return reason
    if _is_mostly_padding(layer, operation):
        return "its padding or dilation is far larger than its image"
    return None


def _is_mostly_padding(layer: Layer, operation: Convolution | Pooling2d) -> bool:
    """An extent that is not known yet counts as 1, and so does a symbolic one."""
    axes, shape = operation.spatial_axes, layer.inputs[0].shape
    extents = split_layout(shape, operation.layout)[1] if shape else (1,) * axes
    sizes = [1 if is_symbolic(n) else n or 1 for n in extents]
    if isinstance(operation, Pooling2d):
        is_known = shape is not None and all(type(n) is int for n in shape)
        kernel = (
            tuple(s.kernel for s in operation.slides(cast("Dims", extents))) if is_known else operation.size
        )
        overhangs = operation.ceiling or operation.overhang
    else:
        kernel = tuple(layer.inputs[1].info.dims[axis] for axis in operation.weight_axes()[1:-1])
        overhangs = isinstance(operation, TransposeConvolution2d)
    padded = 1
    for axis, (size, taps, dilation) in enumerate(zip(sizes, kernel, operation.dilation, strict=True)):
        reach = (taps - 1) * dilation
        padded *= size + sum(pad_pair(operation.padding, axis, reach)) + (reach if overhangs else 0)
    return padded > _FREE_PADDING + _MOST_PADDING_PER_PIXEL * math.prod(sizes)


def contraction(layer: Layer, operation: Contraction) -> str | None:
    x, weights, *bias = layer.inputs
    if x.info.quantization and not operation.sums_exactly([tensor.info for tensor in layer.inputs]):
        return "its weights are not quantized along the output channels"
    if not x.info.quantization and not x.info.data_type.is_float:
        return f"it does not multiply plain {x.info.data_type}"
    if not weights.info.data_type.is_float and weights.info.dtype.itemsize > 2:
        return "its weights have more than 16 bits"
    if not x.info.quantization and any(
        b.info.quantization and (b.value is None or weights.value is None) for b in bias
    ):
        return "a quantized bias of float data must be a constant"
    if isinstance(operation, TransposeConvolution2d) and np.prod(operation.stride) > _MOST_PHASES:
        return f"its strides multiply to more than {_MOST_PHASES}"
    return None


def pooling(layer: Layer, operation: Pooling2d) -> str | None:
    x = layer.inputs[0].info
    if operation.function == "L2":
        return no_kernel(layer, operation)
    return f"it does not pool {x.data_type}" if not x.data_type.is_float and x.dtype.itemsize > 2 else None


def reduce(layer: Layer, operation: Reduce) -> str | None:
    x = layer.inputs[0].info
    exact = x.data_type.is_float or operation.function != ("Prod" if x.quantization else "Mean")
    if not exact:
        return f"there is no kernel for {operation.function} of {x.data_type}"
    # An extreme starts at a limit of int32 or int64, whose low bits are no limit of a narrower signed type.
    is_narrow = x.dtype.kind == "i" and x.dtype.itemsize < 4 and operation.function in ("Max", "Min")
    starts_right = not (x.quantization or is_narrow)
    return None if starts_right else of_empty(layer)


def arg_min_max(layer: Layer, operation: ArgMinMax) -> str | None:
    shape = layer.inputs[0].shape
    too_long = shape and not ordered(shape[operation.axis] or 0, _MOST_POSITIONS)
    return f"its axis has more than {_MOST_POSITIONS:,} elements" if too_long else None


def softmax(layer: Layer, operation: Softmax) -> str | None:
    return "beta is negative" if layer.inputs[0].info.quantization and operation.beta < 0 else None


def progression(layer: Layer, operation: Range) -> str | None:
    data_type = layer.outputs[0].info.data_type
    is_narrow = operation.running_sum and data_type in NARROW_FLOATS
    return f"it does not round each sum to {data_type}" if is_narrow else None


def recurrent(layer: Layer, operation: Recurrent) -> str | None:
    """It may have no steps, or an empty batch. Its products need something to sum."""
    matrices = [x for name, x in operation.named(layer.inputs).items() if name.endswith("weights")]
    return (
        None if all(ordered(1, n) for x in matrices for n in x.shape or () if n is not None) else FROM_NOTHING
    )


def suppression(layer: Layer, operation: Operation) -> str | None:
    integers = any(not (x.info.data_type.is_float or x.info.quantization) for x in layer.inputs[:2])
    return "its boxes and scores must be real values" if integers else None


def normalization(layer: Layer, operation: Normalization) -> str | None:
    if operation.method != "LocalBrightness":
        return no_kernel(layer, operation)
    return None if operation.size % 2 else f"the normalization size must be odd, not {operation.size}"


def resize(layer: Layer, operation: Resize) -> str | None:
    x, y = layer.inputs[0].info, layer.outputs[0].info
    volume = x.is_static and y.is_static and len(operation.targets(x.dims)) > 2
    return "it resizes more than two axes" if volume else None


def rfft(layer: Layer, operation: Rfft) -> str | None:
    has_kernel = len(operation.lengths) == 1 and operation.length.bit_count() == 1
    return None if has_kernel else "only one axis whose length is a power of two has a kernel"
