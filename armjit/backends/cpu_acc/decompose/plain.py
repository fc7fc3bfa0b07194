"""Brings layers to the types that their plain kernels take."""

from armjit.backends.cpu_acc.decompose.parts import NARROW_FLOATS, Parts
from armjit.backends.cpu_acc.ir.operations import ScalarBinary
from armjit.backends.cpu_acc.loops.arithmetic import OF_INTEGERS, OF_REALS
from armjit.graph import Layer, Tensor
from armjit.layers.activation import ElementwiseUnary
from armjit.layers.arithmetic import Comparison, ElementwiseBinary, Select
from armjit.layers.counting import OneHot, Range
from armjit.layers.elements import GatherElements
from armjit.layers.operation import Operation
from armjit.layers.reshaping import BroadcastTo
from armjit.tensors import DataType, TensorInfo

_WIDE_INDICES = TensorInfo(None, DataType.Signed64)


def _is_narrow(tensor: Tensor) -> bool:
    return tensor.info.quantization is not None or tensor.info.data_type in NARROW_FLOATS


def has_narrow_values(layer: Layer) -> bool:
    return any(map(_is_narrow, (*layer.inputs, *layer.outputs)))


def on_real_values(parts: Parts, operation: Operation, *inputs: Tensor) -> list[Tensor]:
    """In float32, as the reference does it."""
    outputs = [TensorInfo(y.shape) if _is_narrow(y) else y.info for y in parts.layer.outputs]
    return parts.add_all(operation, list(map(parts.real, inputs)), outputs)


def is_scalar_arithmetic(layer: Layer) -> bool:
    """Libraries differ in an angle's last bit, which could decide a quantized result."""
    operation, x = layer.operation, layer.inputs[0].info
    assert isinstance(operation, ElementwiseBinary)
    if x.quantization:
        return operation.function in OF_REALS and operation.function != "Atan2"
    return operation.function in (OF_REALS if x.data_type.is_float else OF_INTEGERS)


def scalar_arithmetic(parts: Parts, operation: ElementwiseBinary, *inputs: Tensor) -> Tensor:
    operands = [parts.add(BroadcastTo(parts.result.dims), parts.real(x)) for x in inputs]
    return parts.add(ScalarBinary(operation.function), *operands)


def is_arctangent(layer: Layer) -> bool:
    """A quantized one is a table."""
    operation = layer.operation
    is_real = not layer.inputs[0].info.quantization
    return is_real and isinstance(operation, ElementwiseUnary) and operation.function == "Atan"


def arctangent(parts: Parts, operation: ElementwiseUnary, x: Tensor) -> Tensor:
    """ONNX has no Atan2, so exporters spell a spectrum's phase with this."""
    return parts.binary("Atan2", parts.real(x), 1.0)


def requantizes(layer: Layer) -> bool:
    x, y = layer.inputs[0].info, layer.outputs[0].info
    return (x.data_type, x.quantization) != (y.data_type, y.quantization)


def gather_elements(parts: Parts, operation: GatherElements, x: Tensor, indices: Tensor) -> Tensor:
    """In the data's own quantization."""
    return parts.add(operation, x, indices, like=x.info)


def one_hot(parts: Parts, operation: OneHot, indices: Tensor, on: Tensor, off: Tensor) -> Tensor:
    shape = indices.info.dims
    axis = operation.axis % (len(shape) + 1)
    classes = parts.reshape(
        parts.add(Range(0, operation.depth), like=_WIDE_INDICES),
        (operation.depth, *[1] * (len(shape) - axis)),
    )
    indices = parts.reshape(parts.convert(indices, _WIDE_INDICES), (*shape[:axis], 1, *shape[axis:]))
    return parts.add(
        Select(), parts.add(Comparison("Equal"), indices, classes), parts.real(on), parts.real(off)
    )
