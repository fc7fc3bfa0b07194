"""The general discrete Fourier transform, on tensors of real numbers."""

import numpy as np
import numpy.fft  # NumPy would import it on first use, which Ctrl-C or a fork could cut short

from armjit.layers.operation import Infos, Operation, axis_of, require, require_real
from armjit.tensors import Array, Dims, Shape, TensorInfo


class Dft(Operation):
    """The transform along `axis`, cut or zero-padded to `length`. The last axis holds [real(, imaginary)].

    With `onesided`, the spectrum is only the first `length` // 2 + 1 terms, and the signal is real.
    """

    length: int | None = None
    axis: int = -2
    inverse: bool = False
    onesided: bool = False

    def check(self, inputs: Infos, outputs: Infos) -> None:
        require_real(*inputs, *outputs)

    def _length(self, extent: int) -> int:
        natural = 2 * (extent - 1) if self.inverse and self.onesided else extent
        return natural if self.length is None else self.length

    def shape(self, *inputs: Dims) -> Shape:
        x = inputs[0]
        axis, forward_half = axis_of(self.axis, len(x)), self.onesided and not self.inverse
        fits = axis < len(x) - 1 and x[-1] in ((1,) if forward_half else (1, 2))
        require(fits, f"shape {x} is no signal along axis {self.axis}, with its parts last")
        length = self._length(x[axis])
        require(length >= 0, f"it cannot transform {x[axis]} values at a length of {length}")
        parts = 1 if self.inverse and self.onesided else 2
        return (*x[:axis], length // 2 + 1 if forward_half else length, *x[axis + 1 : -1], parts)

    def outline(self, *inputs: Shape) -> Shape:
        return None if inputs[0] is None else (None,) * len(inputs[0])

    def evaluate(self, *inputs: Array) -> Array:
        x, axis = inputs[0].astype(np.float64), self.axis % inputs[0].ndim
        if not (x.size and self._length(x.shape[axis])):
            return np.zeros(TensorInfo(self.shape(x.shape)).dims)
        signal = x[..., 0] + 1j * x[..., 1] if x.shape[-1] == 2 else x[..., 0]
        length = self._length(x.shape[axis])
        if self.inverse and self.onesided:
            return np.fft.irfft(signal, length, axis)[..., None]
        transform = np.fft.ifft if self.inverse else np.fft.rfft if self.onesided else np.fft.fft
        spectrum = transform(signal, length, axis)
        return np.stack([spectrum.real, spectrum.imag], -1)
