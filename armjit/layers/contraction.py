"""Sums of products: what convolutions and matrix products share, and the matrix products."""

import math
from collections.abc import Sequence

import numpy as np

from armjit.extents import equal, same_dims
from armjit.layers.operation import (
    Element,
    Infos,
    Operation,
    broadcast,
    from_real,
    per_tensor,
    require,
    require_same_kind,
)
from armjit.tensors import Array, DataType, Dims, Shape


class Contraction(Operation, abstract=True):
    """Inputs: data, weights and an optional bias.

    Quantized data and weights give exact sums. The bias is then an integer on the scale of those sums,
    whatever its own quantization says, and the output is quantized or float. Float data may meet
    quantized weights, which are dequantized.
    """

    arity = (2, 3)
    input_names = "x weights bias"

    def contract(self, x: Array, weights: Array) -> Array:
        """The sums, without the bias."""
        raise NotImplementedError

    def channel_axes(self) -> tuple[int, int]:
        """Where the output channels lie in the weights, and (from the back) in the output."""
        raise NotImplementedError

    def sums_exactly(self, inputs: Infos) -> bool:
        """Whether one scale for each output channel turns the integer sums into real values."""
        weights, rank = inputs[1].quantization, inputs[1].rank
        if not per_tensor(inputs[0]) or weights is None:
            return False
        axis = self.channel_axes()[0]
        return not weights.per_axis or weights.axis == (axis % rank if rank else axis)

    def check(self, inputs: Infos, outputs: Infos) -> None:
        x, weights, *bias = inputs
        y = outputs[0]
        require(x.dtype.kind not in "bc", f"it cannot take {x.data_type}")
        if x.quantization:
            require(weights.quantization, f"quantized data needs quantized weights, not {weights.data_type}")
            require(y.quantization or y.data_type.is_float, f"it cannot give {y.data_type}")
            require(all(b.dtype.kind == "i" for b in bias), "quantized data needs an integer bias")
            scaled = self.sums_exactly(inputs) or weights.shape is None or all(b.quantization for b in bias)
            require(scaled, "its sums have no one scale for each channel, so the bias needs a quantization")
        else:
            plain = [info for info in inputs if not (info.quantization and x.data_type.is_float)]
            require_same_kind(*plain, y)

    def check_bias(self, inputs: Sequence[Dims], channels: int) -> None:
        for bias in inputs[2:]:
            require(same_dims(bias, (channels,)), f"the bias has shape {bias}; expected ({channels},)")

    def _by_channel(self, values: Array) -> Array:
        return (
            values.reshape(-1, *[1] * (-1 - self.channel_axes()[1]))
            if values.size != 1
            else values.ravel()[0]
        )

    def evaluate(self, *inputs: Array) -> Array:
        x, weights, *bias = (a.astype(np.float64) if a.dtype.kind == "f" else a for a in inputs)
        sums = self.contract(x, weights)
        return np.asarray(sums + self._by_channel(bias[0]) if bias else sums)

    def compute(self, arrays: Sequence[Array], inputs: Infos, outputs: Infos) -> list[Array]:
        data, weights, result = inputs[0].quantization, inputs[1].quantization, outputs[0].quantization
        if data is None or weights is None or not self.sums_exactly(inputs):
            return super().compute(arrays, inputs, outputs)
        # float64 holds these sums exactly, and multiplies matrices far faster than int64.
        operands = data.centred(arrays[0]).astype(np.float64), weights.centred(arrays[1]).astype(np.float64)
        sums = np.asarray(self.contract(*operands)).astype(np.int64)
        if len(arrays) == 3:
            sums = np.asarray(sums + self._by_channel(arrays[2]))
        if arrays[0].itemsize == arrays[1].itemsize == 1:
            sums = sums.astype(np.int32)
        scales = np.float32(data.scale) * self._by_channel(np.array(weights.scales, np.float32))
        if result is None:
            return [from_real(sums.astype(np.float32) * scales, outputs[0])]
        factors = scales / result.broadcast(sums.ndim)[0]
        return [result.store(sums.astype(np.float32) * factors, outputs[0].dtype)]


class FullyConnected(Contraction):
    """Rows times weights of shape [in, out], or [out, in] with `transpose_weights`.

    The data is read as a matrix with `in` columns; with `keep_dims`, its leading axes stay.
    """

    transpose_weights: bool = False
    keep_dims: bool = False

    def channel_axes(self) -> tuple[int, int]:
        return (0 if self.transpose_weights else 1), -1

    def shape(self, *inputs: Dims) -> Shape:
        x, weights = inputs[:2]
        require(len(weights) == 2, f"the weights must be a matrix, not of shape {weights}")
        depth, channels = weights[::-1] if self.transpose_weights else weights
        self.check_bias(inputs, channels)
        fits = same_dims(x[-1:], (depth,)) if self.keep_dims else depth and equal(math.prod(x) % depth, 0)
        require(fits, f"data of shape {x} does not form rows of {depth}, as the weights expect")
        return (*x[:-1], channels) if self.keep_dims else (math.prod(x) // depth, channels)

    def outline(self, *inputs: Shape) -> Shape:
        x, weights = inputs[:2]
        channels = weights[self.channel_axes()[0]] if weights and len(weights) == 2 else None
        return (None if x is None else (*x[:-1], channels)) if self.keep_dims else (None, channels)

    def contract(self, x: Array, weights: Array) -> Array:
        weights = weights.T if self.transpose_weights else weights
        return np.asarray((x if self.keep_dims else x.reshape(-1, len(weights))) @ weights)


def _product_shape(a: Shape, b: Shape) -> Shape:
    """numpy.matmul's rule."""
    if a is None or b is None:
        return None
    require(a and b, "a matrix product takes no scalars")
    columns, rows = a[-1], b[-2 if len(b) > 1 else 0]
    require(columns is None or rows is None or equal(columns, rows), f"shapes {a} and {b} do not multiply")
    return (*(broadcast(a[:-2], b[:-2]) or ()), *a[-2:-1], *(b[-1:] if len(b) > 1 else ()))


class BatchMatMul(Contraction):
    """numpy.matmul, after swapping the last two axes of the operands that are marked."""

    arity = (2, 2)
    input_names = "x y"
    transpose_x: bool = False
    transpose_y: bool = False

    def channel_axes(self) -> tuple[int, int]:
        return (-2 if self.transpose_y else -1), -1

    def sums_exactly(self, inputs: Infos) -> bool:
        return super().sums_exactly(inputs) and (inputs[1].rank != 1 or bool(per_tensor(inputs[1])))

    def outline(self, *inputs: Shape) -> Shape:
        operands = list(inputs)
        for i, swap in enumerate((self.transpose_x, self.transpose_y)):
            if swap and (shape := inputs[i]) is not None:
                require(len(shape) >= 2, f"an operand of shape {shape} cannot be transposed")
                operands[i] = (*shape[:-2], shape[-1], shape[-2])
        return _product_shape(*operands)

    def shape(self, *inputs: Dims) -> Shape:
        return self.outline(*inputs)

    def contract(self, x: Array, weights: Array) -> Array:
        return np.asarray((x.mT if self.transpose_x else x) @ (weights.mT if self.transpose_y else weights))


class MatMulInteger(Operation):
    """(a - a_zero) @ (b - b_zero) in int32, for plain 8-bit inputs a, b, a_zero and b_zero.

    Each zero point broadcasts to its matrix.
    """

    arity = (4, 4)
    input_names = "a b a_zero b_zero"

    def elements(self, inputs: Infos) -> list[Element]:
        return [(DataType.Signed32, None)]

    def check(self, inputs: Infos, outputs: Infos) -> None:
        plain = all(info.data_type in (DataType.Signed8, DataType.Unsigned8) for info in inputs)
        plain = plain and not any(info.quantization for info in (*inputs, *outputs))
        require(plain and outputs[0].data_type is DataType.Signed32, "it takes plain 8-bit integers to int32")

    def outline(self, *inputs: Shape) -> Shape:
        return _product_shape(*inputs[:2])

    def shape(self, *inputs: Dims) -> Shape:
        for matrix, zero in zip(inputs[:2], inputs[2:], strict=True):
            require(broadcast(matrix, zero) == matrix, f"zero points {zero} do not fit a matrix {matrix}")
        return self.outline(*inputs)

    def evaluate(self, *inputs: Array) -> Array:
        a, b, a_zero, b_zero = (x.astype(np.float64) for x in inputs)
        return np.asarray((a - a_zero) @ (b - b_zero)).astype(np.int64)
