"""Convolution, and the window that pooling shares. One spatial axis becomes two, with a height of 1."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from armjit.errors import ModelFormatError, UnsupportedError
from armjit.graph import Tensor
from armjit.graph.layer import compatible
from armjit.layers.convolution import (
    Convolution,
    Convolution2d,
    Convolution3d,
    DepthwiseConvolution2d,
    TransposeConvolution2d,
)
from armjit.layers.repeating import Stack
from armjit.layers.reshaping import ExpandDims, Squeeze, Transpose
from armjit.layers.slicing import Pad, ReverseV2
from armjit.layers.window import Padding
from armjit.readers.onnx.lowering import lowers
from armjit.readers.onnx.scope import Node
from armjit.tensors import Dims, TensorInfo

AutoPad = Literal["NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER"]
_PADDINGS = {"VALID": "Valid", "SAME_UPPER": "Same", "SAME_LOWER": "SameLower"}


@dataclass(frozen=True)
class Window:
    """The attributes that all of these operators share. An empty tuple stands for the default."""

    kernel: Dims = ()
    strides: Dims = ()
    dilations: Dims = ()
    pads: Dims = ()
    auto_pad: str = "NOTSET"

    def fitted(self, weights: Tensor) -> "Window":
        """With the kernel's shape, which the weights tell too. An extent that they do not know is 0."""
        if weights.shape is None:
            count = len(self.strides or self.dilations) or len(self.pads) // 2
            if not (self.kernel or count):
                raise UnsupportedError("no kernel_shape, and weights of unknown rank")
            return replace(self, kernel=self.kernel or (0,) * count)
        found = tuple(n or 0 for n in weights.shape[2:])
        if self.kernel and not compatible(self.kernel, weights.shape[2:]):
            raise ModelFormatError(f"kernel_shape {self.kernel} does not fit weights {weights.info}")
        return replace(self, kernel=self.kernel or found)

    @property
    def is_flat(self) -> bool:
        return len(self.kernel) == 1

    def steps(self, values: Dims, default: int = 1) -> Dims:
        """One value for each spatial axis of the layer."""
        if values and len(values) != len(self.kernel):
            raise ModelFormatError(f"{values} does not fit {len(self.kernel)} spatial axes")
        return (default,) * self.is_flat + (values or (default,) * len(self.kernel))

    def padding(self) -> Padding:
        if self.auto_pad in _PADDINGS:
            return _PADDINGS[self.auto_pad]
        count = len(self.kernel)
        pads = self.pads or (0,) * 2 * count
        if len(pads) != 2 * count:
            raise ModelFormatError(f"pads {pads} do not fit {count} spatial axes")
        return ((0, 0),) * self.is_flat + tuple(zip(pads[:count], pads[count:], strict=True))

    def parameters(self, **others: Any) -> dict[str, Any]:
        """For the layer."""
        if not 1 <= len(self.kernel) <= 3:
            raise UnsupportedError(f"{len(self.kernel)} spatial axes")
        return {
            "stride": self.steps(self.strides),
            "dilation": self.steps(self.dilations),
            "padding": self.padding(),
            "layout": "NCDHW" if len(self.kernel) == 3 else "NCHW",
            **others,
        }

    def vector(self, node: Node, values: Dims, default: int = 1) -> Tensor:
        return node.constant(self.steps(values, default), np.int64)

    def spans(self, node: Node, weights: Tensor | None) -> Tensor:
        """How far the window of lifted `weights` reaches along each axis."""
        kernel = (
            node.shape(weights, 2) if weights and not all(self.kernel) else self.vector(node, self.kernel)
        )
        return node.add(node.mul(node.sub(kernel, 1), self.vector(node, self.dilations)), 1)

    def halves(self, node: Node, total: Tensor) -> Tensor:
        """Pairs (before, after) that share `total`. The odd one goes after for SAME_UPPER, else before."""
        before = node.div(node.add(total, int(self.auto_pad != "SAME_UPPER")), 2)
        return node.layer(Stack(1), before, node.sub(total, before))

    def cropped(self, node: Node, x: Tensor, weights: Tensor | None = None) -> Tensor:
        """Where SAME needs less than no padding, ONNX Runtime crops `x`. It and `weights` are lifted."""
        steps = zip(self.steps(self.kernel), self.steps(self.strides), strict=True)
        # It takes a surplus of 2 to move the first window.
        if not self.auto_pad.startswith("SAME") or all(stride < max(size, 1) + 2 for size, stride in steps):
            return x
        last = node.binary("FloorMod", node.sub(node.shape(x, 2), 1), self.vector(node, self.strides))
        # Its convolutions crop one element less than its means.
        needed = node.sub(node.sub(self.spans(node, weights), int(weights is None)), last)
        crop = Pad(axes=tuple(range(2, 2 + len(self.steps(())))))
        return node.layer(crop, x, padding=self.halves(node, node.binary("Minimum", needed, 0)))

    def lift(self, node: Node, x: Tensor) -> Tensor:
        return node.rearrange(ExpandDims((2,)), node.expect_rank(x, 3)) if self.is_flat else x

    def drop(self, node: Node, y: Tensor) -> Tensor:
        return node.layer(Squeeze((2,)), y) if self.is_flat else y


def convolve(
    node: Node,
    window: Window,
    group: int,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    like: TensorInfo | None = None,
    method: str = "Default",
) -> Tensor:
    window = window.fitted(weights)
    parameters = window.parameters(method=method)
    x, weights = window.lift(node, x), window.lift(node, weights)
    operation: Convolution = Convolution2d(groups=group, **parameters)
    channels = x.shape[1] if x.shape and len(x.shape) > 1 else None
    x = window.cropped(node, x, weights)
    if len(window.kernel) == 3:
        operation = Convolution3d(groups=group, **parameters)
        weights = node.rearrange(Transpose((2, 3, 4, 1, 0)), weights)
    elif group > 1 and weights.shape and weights.shape[1] == 1 and channels in (group, None):
        operation = DepthwiseConvolution2d(**parameters)
        weights = node.rearrange(Transpose((1, 2, 3, 0)), weights)
    return window.drop(node, node.layer(operation, x, weights, *filter(None, [bias]), like=like))


@lowers("Conv")
def conv(
    node: Node,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    group: int = 1,
    kernel_shape: Dims = (),
    strides: Dims = (),
    dilations: Dims = (),
    pads: Dims = (),
    auto_pad: AutoPad = "NOTSET",
) -> Tensor:
    return convolve(node, Window(kernel_shape, strides, dilations, pads, auto_pad), group, x, weights, bias)


@lowers("ConvTranspose")
def conv_transpose(
    node: Node,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    group: int = 1,
    kernel_shape: Dims = (),
    strides: Dims = (),
    dilations: Dims = (),
    pads: Dims = (),
    auto_pad: AutoPad = "NOTSET",
    output_padding: Dims = (),
    output_shape: Dims = (),
) -> Tensor:
    window = Window(kernel_shape, strides, dilations, pads, auto_pad).fitted(weights)
    parameters = window.parameters(groups=group, output_padding=window.steps(output_padding, 0))
    x, weights = window.lift(node, x), window.lift(node, weights)
    steps, extra = window.vector(node, strides), window.vector(node, output_padding, 0)
    spans, padding = window.spans(node, weights), None
    if output_shape:
        # Some files give the batch and the channels too.
        parameters["output_size"] = window.steps(output_shape[-len(window.kernel) :])
        parameters["padding"] = "Same" if auto_pad == "SAME_UPPER" else "SameLower"
    elif auto_pad.startswith("SAME"):
        # ONNX Runtime only crops: a window that is shorter than its stride leaves the result short.
        padding = window.halves(node, node.binary("Maximum", node.sub(node.add(spans, extra), steps), 0))
    # The file has [in, out / groups, ...], and the layers take [out, in / groups, ...].
    spatial = range(2, 2 + len(parameters["stride"]))
    if group == 1:
        weights = node.rearrange(Transpose((1, 0, *spatial)), weights)
    else:
        split = node.reshape(weights, group, -1, node.shape(weights, 1))
        swapped = node.layer(Transpose((0, 2, 1, *(axis + 1 for axis in spatial))), split)
        weights = node.reshape(swapped, -1, node.shape(swapped, 2))
    if len(spatial) < 3:
        operation = TransposeConvolution2d(**parameters)
        return window.drop(node, node.layer(operation, x, weights, *filter(None, [bias]), padding=padding))
    # No layer has three axes: spread the input out with zeros, and convolve with the mirrored kernel.
    if output_shape:
        full = node.add(node.mul(node.sub(node.shape(x, 2), 1), steps), node.add(spans, extra))
        surplus = node.sub(full, node.integers(*parameters["output_size"]))
        before = node.pick(window.halves(node, node.binary("Maximum", surplus, 0)), 0, axis=1)
        padding = node.layer(Stack(1), before, node.sub(surplus, before))
    elif padding is None:
        padding = node.constant(((0, 0),) * 3 if auto_pad == "VALID" else parameters["padding"], np.int64)
    for axis, stride in zip(spatial, parameters["stride"], strict=True):
        spread = node.layer(Pad(((0, stride - 1),), axes=(axis + 1,)), node.layer(ExpandDims((axis + 1,)), x))
        x = node.reshape(
            spread, node.shape(x, 0, axis), node.mul(node.extent(x, axis), stride), node.shape(x, axis + 1)
        )
    reaches = node.layer(Stack(1), node.sub(spans, 1), node.sub(node.add(spans, extra), steps))
    x = node.layer(Pad(axes=tuple(spatial)), x, padding=node.sub(reaches, padding))
    mirrored = node.layer(ReverseV2(tuple(spatial)), weights)
    return convolve(node, Window(window.kernel, dilations=dilations), group, x, mirrored, bias)
