"""A random network under construction, with the value of each of its tensors."""

import math
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from armjit.graph import Layer, Network, Tensor
from armjit.layers.operation import Element, Movement, Operation, to_real
from armjit.layers.reshaping import Reordering
from armjit.tensors import Array, DataType, Dims, Quantization, Shape, TensorInfo

T = TypeVar("T")
Chooser = Callable[[int], int]
"""Gives a number below its argument. Hypothesis shrinks towards 0, so the simplest option comes first."""

CHANNELS = (1, 2, 3, 4, 5, 7, 8, 9, 12, 15, 16, 17, 24, 31, 32, 33, 48, 63, 64, 65, 80, 100, 129)
"""Below, at and above each vector width and tile."""
EXTENTS = (1, 2, 3, 4, 5, 6, 7, 8, 9, 11, 14, 17, 29)
LARGEST_INPUT = 60_000
LARGEST_TENSOR = 150_000
QUANTIZED = (DataType.QAsymmS8, DataType.QAsymmU8, DataType.QSymmS16)


class UnfitError(Exception):
    """The choices so far give no useful layer."""


def require_small(shape: Shape) -> None:
    if shape is None or None in shape or math.prod(n or 1 for n in shape) > LARGEST_TENSOR:
        raise UnfitError


def kind_of(data_type: DataType) -> str:
    """One of f (float), q (quantized), i (plain integer), b (Boolean) and c (complex)."""
    if data_type.is_float or data_type.is_quantized:
        return "f" if data_type.is_float else "q"
    return data_type.dtype.kind.replace("u", "i")


class Sketch:
    """Structure comes from `choose`, one decision at a time. The arrays come from one seed."""

    def __init__(self, choose: Chooser) -> None:
        self.choose = choose
        self.network = Network()
        self.values: dict[Tensor, Array] = {}
        self.random = np.random.default_rng(choose(1 << 16))
        self.channels_first = self.one_in(3)
        self.coarse = self.one_in(5)
        """Few distinct values. They give ties, and sums so small that rescale factors exceed 1."""
        self.special = self.one_in(10)
        """Float inputs hold a NaN, infinities, zeros and a denormal."""

    def pick(self, *options: T) -> T:
        return options[self.choose(len(options))]

    def between(self, low: int, high: int) -> int:
        return low + self.choose(high - low + 1)

    def one_in(self, count: int) -> bool:
        return self.choose(count) == count - 1

    def shuffled(self, count: int) -> tuple[int, ...]:
        left = list(range(count))
        return tuple(left.pop(self.choose(len(left))) for _ in range(count))

    def axis(self, rank: int) -> int:
        """An axis, counted from either end."""
        return rank - 1 - self.choose(rank) - rank * self.choose(2)

    def axes(self, rank: int) -> tuple[int, ...]:
        return self.shuffled(rank)[: self.between(min(rank, 1), rank)]

    def divisor(self, number: int) -> int:
        """One above 1, mostly, if there is any."""
        divisors = [n for n in range(2, min(number, 256) + 1) if number % n == 0]
        return self.pick(*divisors, *divisors, 1)

    def channels(self, most: int = LARGEST_INPUT) -> int:
        return self.pick(*(n for n in CHANNELS if n <= max(most, 1)))

    def shape(self, rank: int) -> Dims:
        """A batch, some extents and one wide axis of channels."""
        if not rank:
            return ()
        shape = [self.pick(1, 1, 1, 2, 3)] if rank > 3 else []
        channels = self.channels()
        while len(shape) < rank - 1:
            room = LARGEST_INPUT // (channels * math.prod(shape))
            shape.append(self.pick(*(n for n in EXTENTS[: 13 if rank < 5 else 6] if n <= room)))
        shape.insert(1 if self.channels_first and rank > 2 else rank, channels)
        if self.one_in(30):
            shape[self.choose(rank)] = 0
        return tuple(shape)

    def layout(self, rank: int) -> str:
        spatial = "DHW"[5 - rank :]
        return f"NC{spatial}" if self.channels_first else f"N{spatial}C"

    def quantization(self, data_type: DataType, real: Array) -> Quantization:
        """One under which few of these values saturate."""
        finite = real[np.isfinite(real)].astype(np.float64)
        low, high = finite.min(initial=0), finite.max(initial=0)
        bounds = np.iinfo(data_type.dtype)
        if symmetric := data_type.name.startswith("QSymm"):
            low, high = min(low, -high), max(high, -low)
        span = float(np.clip(high - low, 1e-6, 1e9))
        scale = span / (bounds.max - bounds.min) * self.pick(1, 1, 0.7, 1.9)
        if self.one_in(4):
            scale = 2.0 ** round(math.log2(scale))  # exact products fall on ties
        elif finite.size and (value := abs(self.random.choice(finite))) > 8 * scale:
            scale = value / (math.floor(value / scale) + 0.5)  # next to a tie, each rounding on the way shows
        zero = np.clip(round(bounds.min - low / span * (bounds.max - bounds.min)), bounds.min, bounds.max)
        return Quantization(scale, 0 if symmetric else int(zero))

    def info(self, shape: Dims, data_type: DataType) -> TensorInfo:
        if not data_type.is_quantized:
            return TensorInfo(shape, data_type)
        ends = self.pick((-1, 1), (0, 6), (-8, 8), (-3, 5), (-0.7, 0.2), (-4, 0)) * self.random.uniform(
            1, 2, 2
        )
        return TensorInfo(shape, data_type, self.quantization(data_type, ends))

    def per_axis(self, info: TensorInfo, axis: int) -> TensorInfo:
        """`info` with its scale varied along `axis`, and at times its zero point too."""
        count, bounds = info.dims[axis], np.iinfo(info.dtype)
        if info.quantization is None or not count:
            return info
        scales = info.quantization.scale * self.random.uniform(0.5, 1.5, count)
        zeros = np.full(count, info.quantization.zero_point)
        if self.one_in(3):
            zeros = np.clip(zeros + self.random.integers(-20, 21, count), bounds.min, bounds.max)
        return TensorInfo(info.shape, info.data_type, Quantization(scales, zeros, axis))

    def array(self, info: TensorInfo, spread: float = 1.0) -> Array:
        """Floats are about as large as `spread`. Integers cover their type."""
        shape, kind = info.dims, kind_of(info.data_type)
        if kind == "b":
            return np.asarray(self.random.random(shape) < 0.5)
        if kind in "fc":
            real = self.random.standard_normal(shape)
            values = (np.rint(real * 2) / 2 if self.coarse else real) * spread
            return np.asarray(
                values + 1j * self.random.standard_normal(shape) if kind == "c" else values, info.dtype
            )
        bounds = np.iinfo(info.dtype)
        if self.coarse or (kind == "i" and self.one_in(2)):
            centre = info.quantization.broadcast(len(shape))[1] if info.quantization else 0
            reach = 2 if self.coarse else 40
            near = centre + self.random.integers(-reach, reach + 1, shape)
            return np.asarray(np.clip(near, bounds.min, min(bounds.max, 1 << 62))).astype(info.dtype)
        return np.asarray(self.random.integers(bounds.min, bounds.max, shape, info.dtype.type, endpoint=True))

    def input(self, info: TensorInfo, array: Array | None = None) -> Tensor:
        require_small(info.shape)
        if array is None:
            array = self.array(info, self.pick(1, 1, 4, 16))
            if self.special and info.data_type.is_float and array.size:
                oddities = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-40]).astype(info.dtype)
                array.flat[self.random.integers(array.size, size=len(oddities))] = oddities
        tensor = self.network.input(f"x{len(self.network.input_layers)}", info)
        self.values[tensor] = array
        return tensor

    def constant(self, info: TensorInfo, array: Array | None = None) -> Tensor:
        require_small(info.shape)
        array = self.array(info) if array is None else np.asarray(array).astype(info.dtype)
        tensor = self.network.constant(array, info.quantization, data_type=info.data_type)
        self.values[tensor] = array
        return tensor

    def constant_near(self, real: Array, data_type: DataType) -> Tensor:
        """A constant that stands for these real values."""
        if not data_type.is_quantized:
            return self.constant(TensorInfo(real.shape, data_type), real)
        quantization = self.quantization(data_type, real)
        info = TensorInfo(real.shape, data_type, quantization)
        return self.constant(info, quantization.quantize(real, info.dtype))

    def operand(self, shape: Dims, data_type: DataType, besides: Tensor | None = None) -> Tensor:
        """An earlier tensor of this shape and type if there is one, as in a residual, or else a new one."""
        earlier = [t for t in self.flowing() if (t.shape, t.info.data_type) == (shape, data_type)]
        if besides in earlier and not self.one_in(8):
            earlier.remove(besides)
        if earlier and not self.one_in(5):
            return self.pick(*earlier)
        return self.pick(self.input, self.constant)(self.info(shape, data_type))

    def flowing(self) -> list[Tensor]:
        """The tensors that depend on an input, the newest first."""
        return [t for t in reversed(self.values) if t.value is None and t.producer in self.network]

    def real(self, tensor: Tensor) -> Array:
        return to_real(self.values[tensor], tensor.info)

    def add(self, operation: Operation, *inputs: Tensor, element: Element | None = None) -> Layer:
        """Add a layer. Unless `element` says otherwise, a quantized output is fitted to its values."""
        for shape in operation.shapes(*(tensor.info.dims for tensor in inputs)):
            require_small(shape)
        elements = [element]
        per_axis = any(
            t.info.quantization and t.info.quantization.per_axis for t in inputs if t.value is None
        )
        if per_axis and not element and not isinstance(operation, Reordering):
            # The scales would not fit another shape.
            defaults = operation.elements([tensor.info for tensor in inputs])
            elements = [
                (kind, scales and self.quantization(kind, self.real(inputs[0]))) for kind, scales in defaults
            ]
        layer = self.network.add_layer(operation, inputs, elements, f"{operation.type}_{len(self.values)}")
        first = layer.outputs[0]
        if element is None and first.info.quantization and not self._keeps_quantization(layer):
            with np.errstate(all="ignore"):
                real = operation.evaluate(*map(self.real, inputs))
            data_type = first.info.data_type
            fitted = self.quantization(data_type, np.asarray(real[0] if isinstance(real, tuple) else real))
            first.info = TensorInfo(first.shape, data_type, fitted)
        self.compute(layer)
        return layer

    def compute(self, layer: Layer) -> None:
        results = layer.compute([self.values[tensor] for tensor in layer.inputs])
        self.values.update(zip(layer.outputs, results, strict=True))

    def _keeps_quantization(self, layer: Layer) -> bool:
        """Converters leave the quantization alone where a layer leaves the range of values alone."""
        if isinstance(layer.operation, Movement):
            return not self.one_in(4)
        return layer.type.startswith(("Activation", "Pooling", "Resize")) and not self.one_in(2)

    def broadcastable(self, shape: Sequence[int]) -> Dims:
        """The same shape, one for each channel, a scalar's, or any other that broadcasts to `shape`."""
        form = self.pick("same", "same", "same", "channels", "scalar", "any")
        if form == "channels":
            return (shape[1], 1, 1) if self.channels_first and len(shape) == 4 else tuple(shape[-1:])
        if form == "any":
            return tuple(self.pick(n, 1) for n in shape[self.choose(len(shape) + 1) :])
        return tuple(shape) if form == "same" else ()
