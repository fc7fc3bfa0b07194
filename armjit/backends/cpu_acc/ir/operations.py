"""Layers that only decompositions add."""

from collections.abc import Sequence

from armjit.layers.arithmetic import ElementwiseBinary
from armjit.layers.dynamic_range import RoundToBytes
from armjit.layers.normalization import LayerNormalization
from armjit.layers.operation import Element, Infos
from armjit.layers.resampling import Resample
from armjit.layers.symbolic import Traced
from armjit.tensors import DataType, Dims, Shape


class ExactLayerNormalization(LayerNormalization, abstract=True, type_name="LayerNormalization"):
    """Of floats that are quantized afterwards, and so need the reference's last bits."""


class ScalarBinary(ElementwiseBinary, abstract=True, type_name="ElementwiseBinary"):
    """Of operands that have the result's shape and type, for a plain kernel."""


class ResampleTaps(Traced, abstract=True, type_name="Resample"):
    """`Resample.taps` for one axis with symbolic extents: indices and weights, with a row for each tap."""

    arity = (0, 0)
    resample: Resample
    old: int
    new: int
    scale: float

    def elements(self, inputs: Infos) -> list[Element]:
        return [(DataType.Signed32, None), (DataType.Float32, None)]

    def shapes(self, *inputs: Dims) -> Sequence[Shape]:
        return [({"NearestNeighbor": 1, "Bilinear": 2, "Bicubic": 4}[self.resample.method], self.new)] * 2


class QuantizeRows(Traced, abstract=True, type_name="RoundToBytes"):
    """What `rounding` gives, as signed bytes, scales and zero points. The padding holds the zero point."""

    rounding: RoundToBytes
    padding: tuple[tuple[int, int], ...]

    def shapes(self, *inputs: Dims) -> Sequence[Shape]:
        (x,) = inputs
        axis = self.rounding.axis % len(x)
        grids = (*x[:axis], *[1] * (len(x) - axis))
        return [tuple(n + sum(pair) for n, pair in zip(x, self.padding, strict=True)), grids, grids]
