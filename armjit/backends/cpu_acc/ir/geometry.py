"""A convolution's sizes, whatever its layout and the order of its weights."""

from collections.abc import Sequence
from typing import NamedTuple

from armjit.backends.cpu_acc.ir.views import image_order
from armjit.graph import Layer
from armjit.layers.convolution import Convolution
from armjit.layers.window import Slide
from armjit.tensors import Dims


class Geometry(NamedTuple):
    order: Dims
    batch: int
    slides: Sequence[Slide]
    groups: int
    depth: int
    """Input channels in a group."""
    channels: int
    """Output channels in a group."""

    @staticmethod
    def of(layer: Layer) -> "Geometry":
        operation = layer.operation
        assert isinstance(operation, Convolution)
        order, (x, weights, *_) = image_order(operation.layout), layer.inputs
        batch, height, width, inputs = (x.info.dims[axis] for axis in order)
        filters, *kernel, depth = (weights.info.dims[axis] for axis in operation.weight_axes())
        groups = operation.group_count(inputs)
        slides = operation.slides((height, width), tuple(kernel))
        return Geometry(order, batch, slides, groups, depth, filters // groups)

    @property
    def is_depthwise(self) -> bool:
        return self.depth == 1 and self.groups > 1

    @property
    def pixels(self) -> int:
        return self.slides[0].count * self.slides[1].count

    @property
    def taps(self) -> int:
        return self.slides[0].kernel * self.slides[1].kernel
