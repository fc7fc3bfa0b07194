"""Pooling over windows, and over whole images."""

import math

import numpy as np

from armjit.errors import UnsupportedError
from armjit.graph import Tensor
from armjit.layers.elements import ScatterElements
from armjit.layers.pooling import Pooling2d, Pooling3d
from armjit.layers.pooling_indices import PoolingIndices
from armjit.readers.onnx.lowering import Flag, lowers
from armjit.readers.onnx.operators.reduction import reduce
from armjit.readers.onnx.operators.windows import AutoPad, Window
from armjit.readers.onnx.scope import Node
from armjit.tensors import Dims, TensorInfo


def _pooling(window: Window, function: str, ceil_mode: int, **flags: bool) -> Pooling2d:
    kind = Pooling3d if len(window.kernel) == 3 else Pooling2d
    parameters = window.parameters(ceiling=bool(ceil_mode), overhang=True, **flags)
    return kind(function, window.steps(window.kernel), **parameters)


def average(
    node: Node,
    window: Window,
    x: Tensor,
    ceil_mode: int,
    count_padding: int,
    count_overhang: int,
    like: TensorInfo | None = None,
) -> Tensor:
    flags = {"count_padding": bool(count_padding), "count_overhang": bool(count_overhang)}
    x = window.cropped(node, window.lift(node, x))
    return window.drop(node, node.layer(_pooling(window, "Average", ceil_mode, **flags), x, like=like))


@lowers("AveragePool")
def average_pool(
    node: Node,
    x: Tensor,
    *,
    kernel_shape: Dims,
    strides: Dims = (),
    dilations: Dims = (),
    pads: Dims = (),
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: Flag = 0,
    count_include_pad: Flag = 0,
) -> Tensor:
    window = Window(kernel_shape, strides, dilations, pads, auto_pad)
    if ceil_mode and count_include_pad and max(dilations, default=1) > 1:
        # ONNX's reference counts what overhangs the padding, and ONNX Runtime does not. Without dilations
        # PyTorch, whose exports rely on it, settles the matter for ONNX Runtime. With them nothing does.
        raise UnsupportedError("dilations, ceil_mode and count_include_pad together")
    # Before opset 19, ONNX Runtime divides by the whole window unless it rounds up.
    whole = count_include_pad and not ceil_mode and node.opset < 19
    return average(node, window, x, ceil_mode, count_include_pad, whole)


@lowers("MaxPool", moves=True)
def max_pool(
    node: Node,
    x: Tensor,
    *,
    kernel_shape: Dims,
    strides: Dims = (),
    dilations: Dims = (),
    pads: Dims = (),
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: Flag = 0,
    storage_order: Flag = 0,
) -> list[Tensor]:
    window = Window(kernel_shape, strides, dilations, pads, auto_pad)
    pooling, x = _pooling(window, "Max", ceil_mode), window.lift(node, x)
    results = [node.layer(pooling, x)]
    if node.wants(1):
        geometry = pooling.size, window.steps(strides), pooling.padding, pooling.dilation, pooling.ceiling
        results.append(node.layer(PoolingIndices(*geometry, bool(storage_order), overhang=True), x))
    return [window.drop(node, y) for y in results]


@lowers("MaxUnpool")
def max_unpool(
    node: Node,
    x: Tensor,
    indices: Tensor,
    output_shape: Tensor | None = None,
    *,
    kernel_shape: Dims,
    strides: Dims = (),
    pads: Dims = (),
) -> Tensor:
    if output_shape is None:
        count = len(kernel_shape)
        steps = node.constant((1, 1, *(strides or (1,) * count)), np.int64)
        spans = np.subtract(kernel_shape, np.reshape(pads or (0,) * 2 * count, (2, count)).sum(0))
        output_shape = node.add(node.mul(node.sub(node.shape(x), 1), steps), node.integers(1, 1, *spans))
    zeros = node.broadcast(node.constant(0, x.info.dtype), node.product(output_shape))
    filled = node.layer(ScatterElements(), zeros, node.reshape(indices, -1), node.reshape(x, -1))
    return node.reshape(filled, output_shape)


def _powers(node: Node, x: Tensor, p: int) -> Tensor:
    return node.binary("Power", node.unary("Abs", node.widened(x)), p)


@lowers("LpPool")
def lp_pool(
    node: Node,
    x: Tensor,
    *,
    kernel_shape: Dims,
    strides: Dims = (),
    dilations: Dims = (),
    pads: Dims = (),
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: Flag = 0,
    p: int = 2,
) -> Tensor:
    window = Window(kernel_shape, strides, dilations, pads, auto_pad)
    sums = node.mul(average(node, window, _powers(node, x, p), ceil_mode, 1, 1), math.prod(kernel_shape))
    return node.cast(node.binary("Power", sums, 1 / p), x.info.dtype)


def spatial_axes(node: Node, x: Tensor) -> Tensor:
    return node.range(node.rank(x), 2)


@lowers("GlobalAveragePool", "GlobalMaxPool")
def global_pool(node: Node, x: Tensor) -> Tensor:
    return reduce(node, "Max" if "Max" in node.operator else "Mean", x, spatial_axes(node, x), 1)


@lowers("GlobalLpPool")
def global_lp_pool(node: Node, x: Tensor, *, p: int = 2) -> Tensor:
    sums = reduce(node, "Sum", _powers(node, x, p), spatial_axes(node, x), 1)
    return node.cast(node.binary("Power", sums, 1 / p), x.info.dtype)
