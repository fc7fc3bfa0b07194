"""MediaPipe's custom operators for pooling and for its attention mesh. Of the latter it ships version 2."""

import struct
from typing import Any

from armjit.errors import UnsupportedError
from armjit.graph import Tensor
from armjit.layers.calls import Call
from armjit.operators import Operator, mediapipe
from armjit.readers.tflite.custom_options import custom_options, integers_option
from armjit.readers.tflite.node import ACTIVATIONS, Node, converts, require

_POOL_OPTIONS = struct.Struct("<6i")
"""TfLitePoolParams begins with the padding, the strides and the window (widths first), and the activation."""
_SAME, _VALID = 1, 2
_CLAMPS = {1: ACTIVATIONS["RELU"], 2: ACTIVATIONS["RELU_N1_TO_1"], 3: ACTIVATIONS["RELU6"]}


def _call(node: Node, operator: Operator, inputs: int, **attributes: Any) -> list[Tensor]:
    return node.add_layer(Call.of(operator, attributes), [node[i] for i in range(inputs)])


def _pool_options(node: Node) -> tuple[int, dict[str, tuple[int, int]], int]:
    encoded = node.record.custom_options
    require(len(encoded) >= _POOL_OPTIONS.size, f"its options take 24 bytes, not {len(encoded)}")
    padding, stride_w, stride_h, width, height, activation = _POOL_OPTIONS.unpack_from(encoded)
    window = {"size": (height, width), "strides": (stride_h, stride_w)}
    require(min(stride_w, stride_h, width, height) > 0, f"its window must be positive, not {window}")
    return padding, window, activation


@converts("custom operator 'MaxPoolingWithArgmax2D'")
def max_pool_with_argmax(node: Node) -> list[Tensor]:
    padding, window, activation = _pool_options(node)
    if padding not in (_SAME, _VALID):
        raise UnsupportedError(f"padding = {padding}")
    values, indices = _call(node, mediapipe.max_pool_with_argmax, 1, same=padding == _SAME, **window)
    clamp = _CLAMPS.get(activation)
    return [node.add(clamp, values) if clamp else values, indices]


@converts("custom operator 'MaxUnpooling2D'")
def max_unpool(node: Node) -> list[Tensor]:
    _, window, _ = _pool_options(node)  # MediaPipe heeds neither the padding nor the activation here
    return _call(node, mediapipe.max_unpool, 2, **window)


def _require_version_2(node: Node) -> None:
    if node.rank(0) == 4:
        raise UnsupportedError("version 1, whose landmarks have 4 axes")


def _output_size(node: Node) -> tuple[int, int]:
    height, width = custom_options(node.record.custom_options, output_height=int, output_width=int).values()
    require(min(height, width) > 0, f"its output size must be positive, not {height}x{width}")
    return height, width


@converts("custom operator 'Landmarks2TransformMatrix'")
def landmarks_to_matrix(node: Node) -> list[Tensor]:
    _require_version_2(node)
    encoded = node.record.custom_options
    scales = custom_options(encoded, scale_y=float, scale_x=float)
    require(all(scale > 0 for scale in scales.values()), f"its scales must be positive, not {scales}")
    return _call(
        node,
        mediapipe.landmarks_to_matrix,
        1,
        subset=integers_option(encoded, "subset_idxs"),
        ends=tuple(custom_options(encoded, left_rotation_idx=0, right_rotation_idx=0).values()),
        angle=custom_options(encoded, target_rotation_radians=0.0)["target_rotation_radians"],
        size=_output_size(node),
        scales=tuple(scales.values()),
    )


@converts("custom operator 'TransformLandmarks'")
def transform_landmarks(node: Node) -> list[Tensor]:
    _require_version_2(node)
    return _call(node, mediapipe.transform_landmarks, 2)


@converts("custom operator 'TransformTensorBilinear'")
def transform_bilinear(node: Node) -> list[Tensor]:
    return _call(node, mediapipe.transform_bilinear, 2, size=_output_size(node))
