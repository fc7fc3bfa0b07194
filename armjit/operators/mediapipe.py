"""MediaPipe's custom TFLite operators, written as a user would write them. Images are NHWC, in float32."""

import math
from typing import Any

from armjit.errors import LayerValidationError
from armjit.operators.definitions import operator
from armjit.tensors import Array, DataType, TensorInfo

Pair = tuple[int, int]

_LOWEST = -3.4028234663852886e38
_INDEX_MARGIN = 0.1
"""MediaPipe holds the position in a window as a float, with this added so that it truncates safely."""


def _require(condition: object, problem: str) -> None:
    if not condition:
        raise LayerValidationError(problem)


def _extents(x: TensorInfo, rank: int, role: str) -> Any:
    fits = x.data_type is DataType.Float32 and x.shape is not None and len(x.shape) == rank
    _require(fits, f"the {role} must be Float32 with {rank} axes, not {x}")
    return x.shape


def _check_matrix(matrix: TensorInfo) -> None:
    shape = tuple(n for n in matrix.shape or () if n != 1)
    _require(
        matrix.data_type is DataType.Float32 and shape == (4, 4), f"{matrix} is no 4x4 matrix in Float32"
    )


def _pooled(x: TensorInfo, size: Pair, strides: Pair, same: bool) -> list[TensorInfo]:
    batch, *image, channels = _extents(x, 4, "input")
    _require(same or all(n >= k for n, k in zip(image, size, strict=True)), f"a window of {size} exceeds {x}")
    steps = [(n - (1 if same else k)) // s + 1 for n, k, s in zip(image, size, strides, strict=True)]
    return [x.with_shape((batch, *steps, channels))] * 2


@operator(_pooled, split=1, name="mediapipe.MaxPoolingWithArgmax2D")
def max_pool_with_argmax(
    x: Array, values: Array, indices: Array, start: int, stop: int, size: Pair, strides: Pair, same: bool
) -> None:
    """The largest value of each window, and the first position in the window that has it."""
    batch, height, width, channels = x.shape
    top = max((values.shape[1] - 1) * strides[0] + size[0] - height, 0) // 2
    left = max((values.shape[2] - 1) * strides[1] + size[1] - width, 0) // 2
    for n in range(batch):
        for row in range(start, stop):
            for column in range(values.shape[2]):
                best, index = values[n, row, column], indices[n, row, column]
                best[:], index[:] = _LOWEST, _INDEX_MARGIN
                y0, x0 = row * strides[0] - top, column * strides[1] - left
                for i in range(max(-y0, 0), min(size[0], height - y0)):
                    for j in range(max(-x0, 0), min(size[1], width - x0)):
                        pixel, position = x[n, y0 + i, x0 + j], i * size[1] + j + _INDEX_MARGIN
                        for c in range(channels):
                            if pixel[c] > best[c]:
                                best[c], index[c] = pixel[c], position


def _unpooled(x: TensorInfo, indices: TensorInfo, size: Pair, strides: Pair) -> TensorInfo:
    batch, height, width, channels = shape = _extents(x, 4, "input")
    _require(_extents(indices, 4, "indices") == shape, f"the indices are {indices}, for values of {x}")
    return x.with_shape((batch, height * size[0], width * size[1], channels))


@operator(_unpooled, split=1, name="mediapipe.MaxUnpooling2D")
def max_unpool(x: Array, indices: Array, y: Array, start: int, stop: int, size: Pair, strides: Pair) -> None:
    """Each value goes back to its position in its window. Where windows overlap, the last one wins."""
    batch, height, width, channels = x.shape
    top = max((height - 1) * strides[0] + size[0] - y.shape[1], 0) // 2
    left = max((width - 1) * strides[1] + size[1] - y.shape[2], 0) // 2
    for n in range(batch):
        for row in range(height):
            for column in range(width):
                pixel, index = x[n, row, column], indices[n, row, column]
                y0, x0 = row * strides[0] - top, column * strides[1] - left
                for i in range(max(start - y0, 0), min(size[0], stop - y0)):
                    for j in range(max(-x0, 0), min(size[1], y.shape[2] - x0)):
                        target, position = y[n, y0 + i, x0 + j], i * size[1] + j
                        for c in range(channels):
                            if (index[c] >= position) & (index[c] < position + 1):
                                target[c] = pixel[c]


def _crop_matrix(landmarks: TensorInfo, subset: tuple[int, ...], ends: Pair, **_: Any) -> TensorInfo:
    batch, count, coordinates = _extents(landmarks, 3, "landmarks")
    _require(batch == 1 and coordinates == 3, f"the landmarks must have the shape (1, n, 3), not {landmarks}")
    named = (*subset, *ends)
    _require(
        subset and min(named) >= 0 and max(named) < count, f"{named} are not all among {count} landmarks"
    )
    return landmarks.with_shape((1, 4, 4))


@operator(_crop_matrix, name="mediapipe.Landmarks2TransformMatrix")
def landmarks_to_matrix(
    landmarks: Array,
    matrix: Array,
    subset: tuple[int, ...],
    ends: Pair,
    angle: float,
    size: Pair,
    scales: tuple[float, float],
) -> None:
    """The map from a crop of `size` to the image. The crop is the box around `subset`, enlarged by `scales`.

    It is turned so that the line between the landmarks `ends` has the given angle in it.
    """
    points = landmarks[0]
    left, right = points[ends[0]], points[ends[1]]
    turn = angle - math.atan2(right[1] - left[1], right[0] - left[0])
    cos, sin = math.cos(turn), math.sin(turn)
    low_x, low_y, high_x, high_y = math.inf, math.inf, -math.inf, -math.inf
    for k in subset:
        x, y = cos * points[k, 0] - sin * points[k, 1], sin * points[k, 0] + cos * points[k, 1]
        low_x, low_y, high_x, high_y = min(low_x, x), min(low_y, y), max(high_x, x), max(high_y, y)
    height, width = scales[0] * (high_y - low_y), scales[1] * (high_x - low_x)
    corner_x, corner_y = (low_x + high_x - width) / 2, (low_y + high_y - height) / 2
    step_x, step_y = width / size[1], height / size[0]
    m = matrix[0]
    m[0, 0], m[0, 1], m[0, 3] = cos * step_x, sin * step_y, cos * corner_x + sin * corner_y
    m[1, 0], m[1, 1], m[1, 3] = -sin * step_x, cos * step_y, cos * corner_y - sin * corner_x
    m[2, 2] = m[3, 3] = 1


def _moved(landmarks: TensorInfo, matrix: TensorInfo) -> TensorInfo:
    _check_matrix(matrix)
    batch, _, coordinates = _extents(landmarks, 3, "landmarks")
    _require(
        batch == 1 and coordinates in (2, 3), f"landmarks have the shape (1, n, 2 or 3), not {landmarks}"
    )
    return landmarks


@operator(_moved, name="mediapipe.TransformLandmarks")
def transform_landmarks(landmarks: Array, matrix: Array, moved: Array) -> None:
    """The matrix moves x and y. A depth stays as it is."""
    m = matrix.flat
    for k in range(landmarks.shape[1]):
        x, y = landmarks[0, k, 0], landmarks[0, k, 1]
        moved[0, k, 0], moved[0, k, 1] = m[0] * x + m[1] * y + m[3], m[4] * x + m[5] * y + m[7]
        if landmarks.shape[2] == 3:
            moved[0, k, 2] = landmarks[0, k, 2]


def _cropped(image: TensorInfo, matrix: TensorInfo, size: Pair) -> TensorInfo:
    _check_matrix(matrix)
    batch, _, _, channels = _extents(image, 4, "image")
    _require(batch == 1, f"it takes one image, not {image}")
    return image.with_shape((1, *size, channels))


@operator(_cropped, split=1, name="mediapipe.TransformTensorBilinear")
def transform_bilinear(image: Array, matrix: Array, crop: Array, start: int, stop: int, size: Pair) -> None:
    """Samples the image where the matrix takes the centre of each pixel. Outside the image it gives zeros."""
    m, (_, height, width, channels) = matrix.flat, image.shape
    for row in range(start, stop):
        for column in range(size[1]):
            x = float(m[0]) * (column + 0.5) + float(m[1]) * (row + 0.5) + float(m[3]) - 0.5
            y = float(m[4]) * (column + 0.5) + float(m[5]) * (row + 0.5) + float(m[7]) - 0.5
            if not (0 <= x <= width - 1 and 0 <= y <= height - 1):
                continue
            left, top = int(x), int(y)
            right, bottom = min(left + 1, width - 1), min(top + 1, height - 1)
            across, down = x - left, y - top
            for c in range(channels):
                upper = (1 - across) * image[0, top, left, c] + across * image[0, top, right, c]
                lower = (1 - across) * image[0, bottom, left, c] + across * image[0, bottom, right, c]
                crop[0, row, column, c] = (1 - down) * upper + down * lower


BUILT_IN = (max_pool_with_argmax, max_unpool, landmarks_to_matrix, transform_landmarks, transform_bilinear)
"""A saved network finds these by name, with no `operators` given."""
