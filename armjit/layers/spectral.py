"""Fourier transforms."""

import numpy as np
import numpy.fft  # NumPy would import it on first use, which Ctrl-C or a fork could cut short

from armjit.layers.operation import Element, Infos, Operation, require
from armjit.tensors import Array, DataType, Dims, Shape


class Rfft(Operation):
    """The first `length` // 2 + 1 terms of the transform of the last axis, cut or padded to `length`."""

    length: int = 1

    @property
    def lengths(self) -> Dims:
        """Of each transformed axis. They are the last ones."""
        return (self.length,)

    def elements(self, inputs: Infos) -> list[Element]:
        return [(DataType.Complex64, None)]

    def check(self, inputs: Infos, outputs: Infos) -> None:
        require(min(self.lengths) > 0, f"its lengths are {self.lengths}, not 1 or more")
        types = inputs[0].data_type, outputs[0].data_type
        require(types == (DataType.Float32, DataType.Complex64), "it takes Float32 to Complex64")

    def shape(self, *inputs: Dims) -> Shape:
        return self.outline(*inputs)

    def outline(self, *inputs: Shape) -> Shape:
        if (x := inputs[0]) is None:
            return None
        require(len(x) >= len(self.lengths), f"shape {x} has too few axes")
        return (*x[: -len(self.lengths)], *self.lengths[:-1], self.length // 2 + 1)

    def evaluate(self, *inputs: Array) -> Array:
        axes = range(-len(self.lengths), 0)
        return np.fft.rfftn(inputs[0].astype(np.float64), self.lengths, axes)


class Rfft2d(Rfft):
    """Rfft, then the whole transform of the axis before, which is cut or zero-padded to `rows`."""

    rows: int = 1

    @property
    def lengths(self) -> Dims:
        return self.rows, self.length
