"""What lowerings are written in: layers, arithmetic and shapes, folded wherever they are known."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from armjit.errors import ModelFormatError, UnsupportedError
from armjit.graph import Layer, Network, Tensor
from armjit.layers import reshaping
from armjit.layers.activation import Activation, ElementwiseUnary
from armjit.layers.arithmetic import Comparison, ElementwiseBinary, Select
from armjit.layers.conversion import Cast, ConvertFp32ToFp16, Dequantize, Quantize, Reinterpret
from armjit.layers.counting import Range
from armjit.layers.gathering import Gather
from armjit.layers.operation import Movement, Operation, SameShape
from armjit.layers.reduction import Reduce
from armjit.layers.reshaping import BroadcastTo, ExpandDims, Reordering, Reshape, Reshaping
from armjit.layers.resize import Resize
from armjit.layers.searching import TopK
from armjit.layers.slicing import Concat, Pad, Slicing, StridedSlice
from armjit.tensors import Array, DataType, Quantization, Shape, TensorInfo

Operand: TypeAlias = Tensor | float
"""A Python number takes the type of the tensor that it meets."""
END = 2**63 - 1
"""The end of a slice that takes the rest."""
_SMALL = 4096
"""Constant layers up to this many elements are folded at once, so that lowerings see their values."""
_KEEP_RANK = (Slicing, Pad, Resize, TopK, SameShape)


@dataclass(frozen=True)
class Extent:
    """An element of a shape that is not known yet."""

    tensor: Tensor
    axis: int


class Builder:
    """Adds layers to a network, all named after one node."""

    def __init__(self, network: Network, extents: dict[Tensor, Array], name: str) -> None:
        self.network = network
        self.name = name
        self.extents = extents
        """The tensors that are cut from shapes, as arrays of integers and Extents."""
        self.added: set[Layer] = set()

    def constant(self, value: Any, dtype: Any = None, quantization: Quantization | None = None) -> Tensor:
        with np.errstate(all="ignore"):
            tensor = self.network.constant(value, quantization, data_type=dtype)
        self.added.add(tensor.producer)
        return tensor

    def layers(
        self, operation: Operation, *inputs: Tensor, like: Sequence[Any] = (), **late: Tensor | None
    ) -> list[Tensor]:
        """The outputs of a new layer, with the types (or infos) in `like` and parameters from `late`."""
        infos = [x if x is None or isinstance(x, TensorInfo) else TensorInfo(None, x) for x in like]
        elements = [(info.data_type, info.quantization) if info else None for info in infos]
        given = {field: tensor for field, tensor in late.items() if tensor is not None}
        layer = self.network.add_layer(operation, inputs, elements, f"{self.name}/{operation.type}", given)
        self.added.add(layer)
        if (values := self._folded(layer)) is not None:
            pairs = zip(values, layer.outputs, strict=True)
            return [self.constant(value, t.info.data_type, t.info.quantization) for value, t in pairs]
        if isinstance(operation, _KEEP_RANK) and layer.outputs[0].shape is None:
            for tensor in layer.outputs:
                self.expect_rank(tensor, inputs[0].info.rank)
        return layer.outputs

    def layer(self, operation: Operation, *inputs: Tensor, like: Any = None, **late: Tensor | None) -> Tensor:
        return self.layers(operation, *inputs, like=[like], **late)[0]

    def _folded(self, layer: Layer) -> list[Array] | None:
        """The layer's results, if they are known and cheap."""
        operation, outputs = layer.operation, [tensor.info for tensor in layer.outputs]
        if not operation.repeatable:
            return None
        # A dequantized constant stays as it is, for the optimizer to make quantized layers of.
        if isinstance(operation, Dequantize) or not all(info.is_static for info in outputs):
            return None
        values = [tensor.value for tensor in layer.inputs if tensor.value is not None]
        if len(values) < len(layer.inputs):
            return self._follow_extents(layer)
        no_larger = isinstance(operation, Reshaping | Reordering | Slicing | Reinterpret | Quantize)
        if no_larger or all(tensor.info.size <= _SMALL for tensor in (*layer.inputs, *layer.outputs)):
            return [np.asarray(result) for result in layer.compute(values)]
        return None

    def _follow_extents(self, layer: Layer) -> list[Array] | None:
        """Move the elements of shapes as the layer would. What is left may be all known."""
        if not any(tensor in self.extents for tensor in layer.inputs):
            return None
        arrays = [self.extents.get(tensor, tensor.value) for tensor in layer.inputs]
        known = [array for array in arrays if array is not None]
        operation, output = layer.operation, layer.outputs[0]
        if len(known) < len(arrays) or len(layer.outputs) > 1 or output.info.size > _SMALL:
            return None
        if isinstance(operation, Movement) and not any(
            tensor in self.extents for tensor in layer.inputs[operation.data_inputs :]
        ):
            result = operation.evaluate(*known)
            moved = np.asarray(result[0] if isinstance(result, tuple) else result, object)
        elif isinstance(operation, Cast) and output.info.data_type in (DataType.Signed32, DataType.Signed64):
            moved = known[0]
        else:
            return None
        if not any(isinstance(entry, Extent) for entry in moved.flat):
            return [moved.astype(np.int64)]
        self.extents[output] = moved
        return None

    def expect(self, tensor: Tensor, shape: Shape) -> Tensor:
        """Note what a lowering knows of a shape whose rank the layers cannot tell yet."""
        if tensor.shape is None:
            tensor.info = tensor.info.with_shape(shape)
        return tensor

    def expect_rank(self, tensor: Tensor, rank: int | None) -> Tensor:
        return self.expect(tensor, None if rank is None else (None,) * rank)

    def _operands(self, *operands: Operand) -> list[Tensor]:
        dtype = next((x.info.dtype for x in operands if isinstance(x, Tensor)), np.int64)
        return [x if isinstance(x, Tensor) else self._number(x, dtype) for x in operands]

    def _number(self, value: float, dtype: Any) -> Tensor:
        if dtype != np.float16 or value in (0, 1):
            return self.constant(value, dtype)
        # It is left unfolded, so that the layer gets the number unrounded when it is made float32.
        return self.network.add(ConvertFp32ToFp16(), self.constant(value, np.float32))

    def binary(self, function: str, a: Operand, b: Operand) -> Tensor:
        return self.layer(ElementwiseBinary(function), *self._operands(a, b))

    def add(self, a: Operand, b: Operand) -> Tensor:
        return self.binary("Add", a, b)

    def sub(self, a: Operand, b: Operand) -> Tensor:
        return self.binary("Sub", a, b)

    def mul(self, a: Operand, b: Operand) -> Tensor:
        return self.binary("Mul", a, b)

    def div(self, a: Operand, b: Operand) -> Tensor:
        return self.binary("Div", a, b)

    def compare(self, function: str, a: Operand, b: Operand) -> Tensor:
        return self.layer(Comparison(function), *self._operands(a, b))

    def select(self, condition: Tensor, a: Operand, b: Operand) -> Tensor:
        return self.layer(Select(), condition, *self._operands(a, b))

    def unary(self, function: str, x: Tensor) -> Tensor:
        return self.layer(ElementwiseUnary(function), x)

    def activation(self, function: str, x: Tensor, a: float | None = None, b: float | None = None) -> Tensor:
        return self.layer(Activation(function, a, b), x)

    def cast(self, x: Tensor, dtype: Any) -> Tensor:
        """A step within an operator. It does not round to float16 if the next one can do without."""
        if x.info.dtype == DataType.of(dtype).dtype:
            return x
        narrows = x.info.data_type is DataType.Float32 and DataType.of(dtype) is DataType.Float16
        return self.layer(ConvertFp32ToFp16() if narrows else Cast(), x, like=dtype)

    def floating(self, x: Tensor) -> Tensor:
        return x if x.info.data_type.is_float else self.widened(x)

    def widened(self, x: Tensor) -> Tensor:
        """`x` in a float type that is safe for intermediate results."""
        narrow = x.info.data_type.is_float and x.info.dtype.itemsize <= 4
        return self.cast(x, np.float32 if narrow else np.float64)

    def reinterpret(self, x: Tensor, quantization: Quantization | None) -> Tensor:
        """The same integers under another quantization, or under none."""
        source = x.producer
        if isinstance(source.operation, Reinterpret) and source.inputs[0].info.dtype == x.info.dtype:
            x = x if x.info.quantization == quantization else source.inputs[0]
        if x.info.quantization == quantization:
            return x
        return self.layer(Reinterpret(), x, like=TensorInfo(None, x.info.dtype, quantization))

    def rearrange(self, operation: Operation, x: Tensor) -> Tensor:
        """Move axes ahead of a Dequantize that gives `x`, so that the next layer still follows one."""
        if isinstance(x.producer.operation, Dequantize):
            stored = x.producer.inputs[0]
            quantization = stored.info.quantization
            axis = quantization.axis if quantization and quantization.per_axis else None
            expands = isinstance(operation, ExpandDims) and 0 <= (axis or 0) < min(operation.axes)
            stays = axis is None or (expands and stored.info.is_static)
            if stays or (isinstance(operation, Reordering) and stored.shape is not None):
                return self.layer(Dequantize(), self.layer(operation, stored), like=x.info)
        return self.layer(operation, x)

    def shape(self, x: Tensor, start: int = 0, end: int = END) -> Tensor:
        """The extents from `start` to `end`, as int64."""
        if x.shape is not None and None not in x.shape[start:end]:
            return self.constant(x.shape[start:end], np.int64)
        whole = self.layer(reshaping.Shape(), x, like=np.int64)
        if x.shape is not None:
            entries = [Extent(x, axis) if n is None else n for axis, n in enumerate(x.shape)]
            self.extents[whole] = np.array(entries, object)
        return whole if (start, end) == (0, END) else self.slice(whole, 0, start, end)

    def extent(self, x: Tensor, axis: int) -> Tensor:
        return self.pick(self.shape(x), axis)

    def rank(self, x: Tensor) -> Tensor:
        if x.shape is not None:
            return self.constant(len(x.shape), np.int64)
        return self.layer(reshaping.Rank(), x, like=np.int64)

    def known_rank(self, x: Tensor) -> int:
        if x.shape is None:
            raise UnsupportedError("an input whose rank is unknown until the model runs")
        return len(x.shape)

    def known(self, x: Tensor, what: str) -> Array:
        if x.value is None:
            raise UnsupportedError(f"{what} that is no constant")
        return x.value

    def unless(self, integers: Tensor, is_wrong: Tensor, problem: str) -> Tensor:
        """`integers`, or an error if `is_wrong`. If that shows only later, a look-up that fails raises it."""
        if is_wrong.value is None:
            check = Builder(self.network, self.extents, f"{self.name} ({problem})")
            zero = check.layer(Gather(), check.integers(0), check.cast(is_wrong, np.int64))
            return self.add(integers, zero)
        if is_wrong.value:
            raise ModelFormatError(problem)
        return integers

    def product(self, vector: Tensor) -> Tensor:
        return self.layer(Reduce(function="Prod"), vector)

    def range(self, limit: Operand, start: Operand = 0) -> Tensor:
        start, limit = self._operands(start, limit)
        return self.expect_rank(self.layer(Range(), like=np.int64, start=start, limit=limit), 1)

    def scalar(self, x: Tensor) -> Tensor:
        """A single value, which files store with any rank."""
        return x if x.shape == () else self.layer(Reshape(()), x)

    def integers(self, *parts: Tensor | int) -> Tensor:
        """Numbers, scalars and vectors, joined into one vector of int64."""
        vectors = []
        for part in parts:
            x = part if isinstance(part, Tensor) else self.constant([part], np.int64)
            if x.info.dtype.kind not in "iu":
                raise ModelFormatError(f"shapes, axes and counts are integers, not {x.info.data_type}")
            vectors.append(self.cast(x if x.info.rank == 1 else self.layer(Reshape((-1,)), x), np.int64))
        return vectors[0] if len(vectors) == 1 else self.layer(Concat(), *vectors)

    def pick(self, x: Tensor, index: int, axis: int = 0) -> Tensor:
        return self.layer(Gather(axis), x, self.constant(index, np.int64))

    def slice(self, x: Tensor, axis: int, start: int, end: int = END, stride: int = 1) -> Tensor:
        return self.layer(StridedSlice((start,), (end,), (stride,), (axis,)), x)

    def reshape(self, x: Tensor, *parts: Tensor | int, zero_keeps: bool = False) -> Tensor:
        """`x` in the shape that `parts` spell. One that needs only `x`'s own extents is made constant."""
        target = self.integers(*parts)
        entries = self.extents.get(target)
        if entries is None:
            y = self.layer(Reshape(zero_keeps=zero_keeps), x, target=target)
            return self.expect_rank(y, target.shape[0] if target.shape else None)
        fixed = [0 if entry == Extent(x, axis) else entry for axis, entry in enumerate(entries)]
        if not any(isinstance(entry, Extent) for entry in fixed) and (zero_keeps or 0 not in entries):
            return self.layer(Reshape(tuple(map(int, fixed)), zero_keeps=True), x)
        outline = tuple(None if isinstance(entry, Extent) or entry <= 0 else int(entry) for entry in entries)
        return self.expect(self.layer(Reshape(zero_keeps=zero_keeps), x, target=target), outline)

    def broadcast(self, x: Tensor, target: Tensor) -> Tensor:
        target = self.integers(target)
        y, length = self.layer(BroadcastTo(), x, target=target), target.shape and target.shape[0]
        if x.shape is not None and isinstance(length, int):
            self.expect_rank(y, max(len(x.shape), length))
        return y

    def per_channel(self, values: Tensor, x: Tensor, axis: int = 1) -> Tensor:
        """A vector, shaped to broadcast along an axis of `x`."""
        after = self.sub(self.rank(x), axis + 1) if axis >= 0 else self.constant(-1 - axis, np.int64)
        return self.reshape(values, -1, self.broadcast(self.constant(1, np.int64), after))
