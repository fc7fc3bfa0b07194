"""Dynamic range: float data is rounded to 8 bits in each run, so that it meets 8-bit weights as integers."""

from collections.abc import Sequence

import numpy as np

from armjit.layers.arithmetic import Select
from armjit.layers.composite import Apply, Wire
from armjit.layers.lstm import UnidirectionalSequenceLstm
from armjit.layers.operation import Infos, SameShape, axis_of, require, require_choice
from armjit.layers.recurrent import DENSE, LstmSequence, Recurrent, RnnSequence
from armjit.layers.reduction import Reduce
from armjit.tensors import Array, DataType, Dims, Shape, TensorInfo

SCHEMES = ("Asymmetric", "Symmetric", "Unsigned")
SMALLEST_RANGE = 1e-30
"""Values that span no more count as zeros, since their steps would soon be denormal."""


class RoundToBytes(SameShape):
    """Float32 values, rounded to a grid of at most 256 steps that holds 0 and spans their range.

    The elements from `axis` on share a grid: -1 gives each row its own, 1 each image and 0 the whole tensor.
    If their range is not finite, all of them become NaN. A backend may run a convolution or a matrix product
    of the result and 8-bit weights on integers.

    "Asymmetric" has 255 steps from the least value to the greatest, as in XNNPACK. "Unsigned" is the same
    grid in the arithmetic of DynamicQuantize, which decides ties differently. "Symmetric" has 127 steps up
    to the largest magnitude.
    """

    axis: int = -1
    scheme: str = "Asymmetric"

    def check(self, inputs: Infos, outputs: Infos) -> None:
        require_choice("scheme", self.scheme, SCHEMES)
        for info in (*inputs, *outputs):
            require(info.data_type is DataType.Float32, f"it rounds Float32, not {info.data_type}")

    def shape(self, *inputs: Dims) -> Shape:
        axis_of(self.axis, len(inputs[0]))
        return inputs[0]

    def evaluate(self, *inputs: Array) -> Array:
        x = inputs[0]
        axes = tuple(range(self.axis % x.ndim, x.ndim))
        low, high = x.min(axes, keepdims=True, initial=0), x.max(axes, keepdims=True, initial=0)
        span, count = (np.maximum(high, -low), 127) if self.scheme == "Symmetric" else (high - low, 255)
        divisor = np.where(span > SMALLEST_RANGE, span, np.inf)
        if self.scheme == "Unsigned":
            steps, zero = x / (divisor / count), np.rint(-low / (divisor / count)) - 128
        else:
            factor = count / divisor
            steps, below, above = x * factor, low * factor, high * factor
            zero = np.rint(np.where((below - 128) + (above + 127) > 0, -128 - below, 127 - above))
        zero = 0 if self.scheme == "Symmetric" else zero
        scale = np.where(np.isfinite(span), span / count, np.nan)
        return np.asarray((np.clip(np.rint(steps) + zero, -128, 127) - zero) * scale)


class Hybrid(Recurrent, abstract=True):
    """A recurrent layer on Float32 that rounds the data of each product. Its weights may be quantized."""

    def rounding(self) -> RoundToBytes:
        raise NotImplementedError

    def dense(self, apply: Apply, x: Wire, *weights: Wire, like: TensorInfo | None = None) -> Wire:
        return apply(DENSE, apply(self.rounding(), x), *weights, like=like)

    def check(self, inputs: Infos, outputs: Infos) -> None:
        self.rounding().check(inputs[:1], ())
        super().check(inputs, outputs)


class HybridLstm(Hybrid, UnidirectionalSequenceLstm):
    """TFLite's LSTM with float data and quantized weights: each row that meets them is rounded to bytes."""

    scheme: str = "Symmetric"

    def rounding(self) -> RoundToBytes:
        return RoundToBytes(-1, self.scheme)


class _HybridSequence(Hybrid, RnnSequence, abstract=True):
    def check(self, inputs: Infos, outputs: Infos) -> None:
        plain = list(inputs)
        for slot in (1, 2):
            if quantization := inputs[slot].quantization:
                by_row = not quantization.per_axis or quantization.axis == 1
                require(by_row, "its weights must be quantized per tensor or per row")
                plain[slot] = TensorInfo(inputs[slot].shape)
        super().check(plain, outputs)


class HybridRnnSequence(_HybridSequence):
    """An RnnSequence whose weights may be quantized: each row that meets them is rounded to bytes."""

    scheme: str = "Symmetric"

    def rounding(self) -> RoundToBytes:
        return RoundToBytes(-1, self.scheme)


class DynamicQuantizeLstm(_HybridSequence, LstmSequence):
    """ONNX Runtime's LstmSequence on quantized weights. The data has one grid, and so has each state."""

    def rounding(self) -> RoundToBytes:
        return RoundToBytes(0, "Unsigned")

    def project(self, apply: Apply, x: Wire, weights: Sequence[Wire], running: Wire | None) -> Wire:
        if running is not None:  # the steps after the longest sequence have no part in the range
            is_used = apply(Reduce((1,), keep_dims=True, function="Max"), running)
            x = apply(Select(), is_used, x, np.zeros((), np.float32))
        return super().project(apply, x, weights, running)
