"""What the float network's tensors hold on the samples, and the ranges that follow from it."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from armjit.errors import InvalidArgumentError
from armjit.graph import Layer, Network, Tensor
from armjit.layers.boundary import Output
from armjit.layers.contraction import Contraction
from armjit.layers.convolution import Convolution, TransposeConvolution2d
from armjit.layers.window import channels_last, taps
from armjit.quantizing.samples import Sample, blaming
from armjit.runtime.model import compile
from armjit.tensors import Array, Quantization

RANGES = ("least-error", "min-max")
LEAST_SCALE = 1e-15
"""The product of two scales must not vanish in float32."""
_STEPS = 255
_BINS = 8192
_SHARES = np.linspace(1, 0.05, 96)
"""The parts of each extreme that are tried as the end of a range."""


class Histogram:
    """A tensor's extremes, and counts of its values from -`reach` to `reach`, which doubles as needed."""

    def __init__(self) -> None:
        self.low = self.high = 0.0
        self._reach, self._counts = 2.0**-40, np.zeros(_BINS)

    def add(self, values: Array) -> None:
        self.low = min(self.low, float(values.min(initial=0)))
        self.high = max(self.high, float(values.max(initial=0)))
        while self._reach <= max(-self.low, self.high):
            self._reach *= 2
            self._counts = np.pad(self._counts.reshape(-1, 2).sum(1), _BINS // 4)
        bins = (values.ravel() * np.float32(_BINS / 2 / self._reach) + _BINS // 2).astype(np.intp)
        self._counts += np.bincount(np.minimum(bins, _BINS - 1), minlength=_BINS)
        self._counts[_BINS // 2] -= values.size - np.count_nonzero(values)  # zero is exact in every range

    def covers(self, other: "Histogram") -> bool:
        return self.low <= other.low and other.high <= self.high

    def quantization(self, ranges: str) -> Quantization:
        low, high = (self.low, self.high) if ranges == "min-max" else self._least_error()
        scale = max(((high - low) or 1) / _STEPS, LEAST_SCALE)
        return Quantization(scale, round(-low / scale) - 128)

    def _least_error(self) -> tuple[float, float]:
        """The range with the least sum of squared errors: those of clipping, and those of rounding."""
        filled = np.flatnonzero(self._counts)
        counts, centres = self._counts[filled], ((filled + 0.5) * 2 / _BINS - 1) * self._reach
        lows, highs = self.low * _SHARES[:, None], self.high * _SHARES[:, None]
        below, above = (np.maximum(excess, 0) ** 2 @ counts for excess in (lows - centres, centres - highs))
        errors = below[:, None] + above + counts.sum() * ((highs.T - lows) / _STEPS) ** 2 / 12
        i, j = np.unravel_index(errors.argmin(), errors.shape)
        return lows[i].item(), highs[j].item()


class MeanInput:
    """The mean of what each of a layer's weights multiplies, the zeros of its padding included."""

    def __init__(self, layer: Layer) -> None:
        assert isinstance(layer.operation, Contraction)
        self._operation, self._shape = layer.operation, layer.inputs[1].info.dims
        self._sums: dict[tuple[int, ...], Array] = {}
        """For each position in the window, by input channel."""
        self._count = 0

    def add(self, x: Array) -> None:
        operation = self._operation
        if not x.size:
            return
        if not isinstance(operation, Convolution):
            rows = x.reshape(-1, self._shape[1 - operation.channel_axes()[0]])
            self._add((), rows)
            self._count += len(rows)
            return
        x = channels_last(x, operation.layout)
        sizes, window = x.shape[1:-1], tuple(self._shape[axis] for axis in operation.weight_axes()[1:-1])
        for tap, dense, strided in taps(operation.slides(sizes, window)):
            self._add(
                tuple(tap), x[:, *(dense if isinstance(operation, TransposeConvolution2d) else strided)]
            )
        self._count += len(x) * math.prod(operation.output_sizes(sizes, window))

    def _add(self, tap: tuple[int, ...], seen: Array) -> None:
        self._sums[tap] = self._sums.get(tap, 0) + seen.sum(tuple(range(seen.ndim - 1)), np.float64)

    def response(self, weights: Array) -> Array:
        """The mean of each output channel, if the layer had these weights and no bias."""
        operation = self._operation
        total = np.zeros(weights.shape[operation.channel_axes()[0]])
        for tap, sums in self._sums.items():
            if isinstance(operation, Convolution):
                total += operation.mix(
                    sums, np.moveaxis(weights.transpose(operation.weight_axes()), 0, -2)[tap]
                )
            else:
                total += operation.contract(sums, weights).ravel()
        return total / max(self._count, 1)


def calibrate(
    network: Network,
    tensors: Sequence[Tensor],
    layers: Sequence[Layer],
    samples: Iterable[tuple[int, Sample]],
) -> tuple[dict[Tensor, Histogram], dict[Layer, MeanInput]]:
    """Run a copy that also gives `tensors`, among which are the data of `layers`. State carries on."""
    watched, names = network.copy(), {x: f"(watched {i})" for i, x in enumerate(tensors)}
    for layer, twin in zip(network.layers, watched.layers, strict=True):
        for tensor, copied in zip(layer.outputs, twin.outputs, strict=True):
            if tensor in names:
                watched.attach(Output(), [copied], (), names[tensor])
    histograms, means = {x: Histogram() for x in tensors}, {layer: MeanInput(layer) for layer in layers}
    with compile(watched) as model:
        for number, sample in samples:
            with blaming(f"sample {number}"):
                results = model.run(sample)
                for tensor, histogram in histograms.items():
                    if not np.isfinite(values := results[names[tensor]]).all():
                        raise InvalidArgumentError(
                            f"the {tensor.producer} gives NaN or infinity, which int8 cannot hold; "
                            "leave the sample out, or keep the layers that read it in float"
                        )
                    histogram.add(values)
            for layer, mean in means.items():
                mean.add(results[names[layer.inputs[0]]])
    return histograms, means
