"""Where max pooling found its values."""

import math

import numpy as np

from armjit.layers.operation import Element, Infos, Operation, require
from armjit.layers.pooling import Pooling2d, Pooling3d
from armjit.layers.window import Padding, channels_last, in_layout, taps
from armjit.tensors import Array, DataType, Dims, Shape


class PoolingIndices(Operation):
    """For each window over an NCHW or NCDHW tensor, the flat index of its first largest element.

    The parameters are those of Pooling2d. With `column_major`, the spatial axes count in reverse order.
    """

    size: tuple[int, ...] = (2, 2)
    stride: tuple[int, ...] | None = None
    padding: Padding = "Valid"
    dilation: tuple[int, ...] = (1, 1)
    ceiling: bool = False
    column_major: bool = False
    overhang: bool = False

    @property
    def pooling(self) -> Pooling2d:
        kind, layout = (Pooling3d, "NCDHW") if len(self.size) == 3 else (Pooling2d, "NCHW")
        window = self.size, self.stride, self.padding, self.dilation, self.ceiling
        return kind("Max", *window, layout=layout, overhang=self.overhang)

    def elements(self, inputs: Infos) -> list[Element]:
        return [(DataType.Signed64, None)]

    def check(self, inputs: Infos, outputs: Infos) -> None:
        self.pooling.check(inputs, inputs)
        require(outputs[0].data_type is DataType.Signed64, "its output must be Signed64")

    def shape(self, *inputs: Dims) -> Shape:
        return self.pooling.shape(*inputs)

    def outline(self, *inputs: Shape) -> Shape:
        return self.pooling.outline(*inputs)

    def evaluate(self, *inputs: Array) -> Array:
        x, layout = inputs[0], self.pooling.layout
        sizes = x.shape[2:]
        places = np.arange(math.prod(sizes)).reshape(sizes, order="F" if self.column_major else "C")
        planes = np.arange(math.prod(x.shape[:2])).reshape(*x.shape[:2], *[1] * len(sizes))
        places, slides = channels_last(planes * places.size + places, layout), self.pooling.slides(sizes)
        largest = channels_last(self.pooling.evaluate(x), layout)
        found = np.full(largest.shape, -1)
        for _, outputs, seen in taps(slides):
            values, so_far = channels_last(x, layout)[:, *seen], found[:, *outputs]
            wins = (so_far < 0) & ((values == largest[:, *outputs]) | (values != values))
            found[:, *outputs] = np.where(wins, places[:, *seen], so_far)
        return in_layout(found, layout)
