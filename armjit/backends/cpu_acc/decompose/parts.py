"""What decompositions are written with."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from armjit.extents import is_symbolic
from armjit.extents.real import to_bits
from armjit.graph import Layer, Network, Tensor
from armjit.layers import Operation
from armjit.layers.activation import ElementwiseUnary
from armjit.layers.arithmetic import ElementwiseBinary
from armjit.layers.conversion import Cast, Quantize
from armjit.layers.reshaping import Reshape
from armjit.layers.slicing import Slice, StridedSlice
from armjit.layers.symbolic import ExtentValues
from armjit.tensors import DataType, TensorInfo

NARROW_FLOATS = (DataType.Float16, DataType.BFloat16)
_FLOAT32 = TensorInfo(None, DataType.Float32)


class Parts:
    """Adds the layers that stand for `layer`, under its name."""

    def __init__(self, network: Network, layer: Layer) -> None:
        self.network, self.layer = network, layer

    @property
    def result(self) -> TensorInfo:
        return self.layer.outputs[0].info

    def add(self, operation: Operation, *inputs: Tensor | float, like: TensorInfo | None = None) -> Tensor:
        """A layer of constants is computed at once, so that kernels can still pack the weights."""
        y = self.network.add(operation, *inputs, like=like, name=self.layer.name)
        step = y.producer
        values = [tensor.value for tensor in step.inputs if tensor.value is not None]
        is_fixed = (
            values and len(values) == len(inputs) and not (step.symbolic_fields or is_symbolic(y.shape))
        )
        if not is_fixed or y.info.size > max(value.size for value in values):
            return y
        self.network.remove(step)
        return self.network.constant(
            step.compute(values)[0].copy(), y.info.quantization, y.name, y.info.data_type
        )

    def rebuild(self, decomposition: "Decomposition") -> list[Tensor]:
        """The tensors that stand for the layer's outputs."""
        layer = self.layer
        built = decomposition.build(self, layer.operation, *layer.inputs)
        pairs = zip([built] if isinstance(built, Tensor) else built, layer.outputs, strict=True)
        results = [self.convert(y, old.info) for y, old in pairs]
        return [self.add(layer.activation, y) for y in results] if layer.activation else results

    def add_all(
        self, operation: Operation, inputs: Sequence[Tensor], outputs: Sequence[TensorInfo]
    ) -> list[Tensor]:
        """A layer with several outputs, or with parameters that only a traced network has."""
        return self.network.attach(operation, inputs, outputs, self.layer.name).outputs

    def scalar(self, value: Any, data_type: DataType = DataType.Float32) -> Tensor:
        """A number, an extent or a `Real`."""
        if not is_symbolic(value):
            return self.network.constant(value, data_type=data_type)
        word = to_bits(value) if data_type.is_float else value
        return self.add_all(ExtentValues((word,), ()), (), [TensorInfo((), data_type)])[0]

    def unary(self, function: str, x: Tensor) -> Tensor:
        return self.add(ElementwiseUnary(function), x)

    def binary(self, function: str, a: Tensor, b: Tensor | float) -> Tensor:
        return self.add(ElementwiseBinary(function), a, b)

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        return x if x.shape == tuple(shape) else self.add(Reshape(tuple(shape)), x)

    def take(self, x: Tensor, axis: int, first: int, count: int, stride: int = 1) -> Tensor:
        if stride == 1:
            begin, size = [0] * len(x.info.dims), list(x.info.dims)
            begin[axis], size[axis] = first, count
            return self.add(Slice(tuple(begin), tuple(size)), x)
        return self.add(StridedSlice((first,), (first + count * stride,), (stride,), (axis,)), x)

    def convert(self, x: Tensor, like: TensorInfo) -> Tensor:
        if (x.info.data_type, x.info.quantization) == (like.data_type, like.quantization):
            return x
        return self.add(Quantize() if like.quantization else Cast(), x, like=like)

    def real(self, x: Tensor) -> Tensor:
        """Quantized and narrow tensors as Float32, as a reference's `evaluate` gets them."""
        return self.convert(x, _FLOAT32) if x.info.quantization else self.widen(x)

    def widen(self, x: Tensor) -> Tensor:
        """Narrow floats as Float32: a reference rounds only its result."""
        return self.convert(x, _FLOAT32) if x.info.data_type in NARROW_FLOATS else x


class Decomposition(NamedTuple):
    """How to rebuild a layer. Unless the results are floats, they must have the reference's bits.

    `applies` may change its answer once shapes are known. `build` takes the `Parts`, the operation and the
    inputs, whose shapes are numbers or extents. Its results are then converted to the types of the layer's
    outputs.
    """

    applies: Callable[[Layer], bool]
    build: Callable[..., Tensor | list[Tensor]]


def floats(layer: Layer) -> bool:
    """Layers on real values would not round as a quantized reference does."""
    tensors = (*layer.inputs, *layer.outputs)
    return all(tensor.info.data_type in (DataType.Float32, *NARROW_FLOATS) for tensor in tensors)


def single_scales(*tensors: Tensor) -> bool:
    return not any(t.info.quantization and t.info.quantization.per_axis for t in tensors)


def movable(layer: Layer) -> bool:
    return single_scales(*layer.inputs, *layer.outputs)
