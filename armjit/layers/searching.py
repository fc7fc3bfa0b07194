"""Layers that find elements by their values, and say where they are."""

from collections.abc import Sequence

import numpy as np

from armjit.extents import ordered, same_dims
from armjit.layers.operation import Element, Infos, Operation, axis_of, require, require_same_kind
from armjit.tensors import Array, DataType, Dims, Shape

_INDEX: Element = (DataType.Signed64, None)


def _require_indices(outputs: Infos) -> None:
    for info in outputs:
        fits = info.data_type in (DataType.Signed32, DataType.Signed64) and not info.quantization
        require(fits, f"indices are Signed32 or Signed64, not {info.data_type}")


class TopK(Operation):
    """The `k` largest (or smallest) values along `axis` in order, and their indices.

    Of equal values the first wins. The indices are Signed32 unless declared Signed64.
    """

    symbolic_parameters = ("k",)
    k: int = 1
    axis: int = -1
    largest: bool = True

    def elements(self, inputs: Infos) -> list[Element]:
        return [*super().elements(inputs), (DataType.Signed32, None)]

    def check(self, inputs: Infos, outputs: Infos) -> None:
        require(inputs[0].dtype.kind not in "bc", f"it cannot take {inputs[0].data_type}")
        require_same_kind(inputs[0], outputs[0])
        _require_indices(outputs[1:])

    def shapes(self, *inputs: Dims) -> Sequence[Shape]:
        x = inputs[0]
        axis = axis_of(self.axis, len(x))
        require(ordered(0, self.k, x[axis]), f"it cannot take {self.k} of {x[axis]} elements")
        return [(*x[:axis], self.k, *x[axis + 1 :])] * 2

    def evaluate(self, *inputs: Array) -> tuple[Array, Array]:
        x = keys = inputs[0]
        if self.largest:
            # Unlike negation, the complement reverses the order of all integers.
            keys = -x if x.dtype.kind == "f" else ~x
        indices = np.argsort(keys, self.axis, kind="stable").take(np.arange(self.k), self.axis)
        return np.take_along_axis(x, indices, self.axis), indices


class NonZero(Operation):
    """The positions of the elements that are not zero, as Signed64 of shape [count, rank]."""

    def elements(self, inputs: Infos) -> list[Element]:
        return [_INDEX]

    def check(self, inputs: Infos, outputs: Infos) -> None:
        _require_indices(outputs)

    def shape(self, *inputs: Dims) -> Shape:
        return self.outline(*inputs)

    def outline(self, *inputs: Shape) -> Shape:
        return None, None if inputs[0] is None else len(inputs[0])

    def evaluate(self, *inputs: Array) -> Array:
        return np.argwhere(inputs[0])


class Unique(Operation):
    """The distinct slices along `axis` (elements, by default): sorted, or in the order that they appear.

    Three more outputs give where each first is, which one each slice of the input is, and their counts.
    """

    axis: int | None = None
    sort: bool = True

    def elements(self, inputs: Infos) -> list[Element]:
        return [*super().elements(inputs), _INDEX, _INDEX, _INDEX]

    def check(self, inputs: Infos, outputs: Infos) -> None:
        require_same_kind(inputs[0], outputs[0])
        _require_indices(outputs[1:])

    def shapes(self, *inputs: Dims) -> Sequence[Shape]:
        shape: list[int | None] = [None]
        if self.axis is not None:
            shape = list(inputs[0])
            shape[axis_of(self.axis, len(shape))] = None
        return [tuple(shape), (None,), (None,), (None,)]

    def evaluate(self, *inputs: Array) -> tuple[Array, ...]:
        values, first, inverse, counts = np.unique(inputs[0], True, True, True, self.axis)
        order = np.arange(len(first)) if self.sort else np.argsort(first)
        inverse = np.argsort(order)[inverse.ravel()]
        return values.take(order, self.axis or 0), first[order], inverse, counts[order]


class NonMaxSuppression(Operation):
    """For each image and class, the best boxes that do not overlap a better one too much.

    Inputs: boxes [images, n, 4], scores [images, classes, n], then three single values: the most boxes
    for a class, the intersection over union to stay within, and the score to exceed. A box is two
    opposite corners, or a centre and a size if `centred`. The result has rows (image, class, box).
    """

    arity = (5, 5)
    input_names = "boxes scores most iou_threshold score_threshold"
    centred: bool = False

    def elements(self, inputs: Infos) -> list[Element]:
        return [_INDEX]

    def check(self, inputs: Infos, outputs: Infos) -> None:
        require(inputs[2].dtype.kind in "iu", f"the most boxes must be an integer, not {inputs[2].data_type}")
        require(all(info.dtype.kind not in "bc" for info in inputs), "it takes real numbers")
        _require_indices(outputs)

    def shape(self, *inputs: Dims) -> Shape:
        boxes, scores, *bounds = inputs
        fits = len(scores) == 3 and same_dims(boxes, (scores[0], scores[2], 4))
        require(fits, f"boxes of shape {boxes} do not go with scores of shape {scores}")
        require(all(set(shape) <= {1} for shape in bounds), f"its limits are single values, not {bounds}")
        return self.outline(*inputs)

    def outline(self, *inputs: Shape) -> Shape:
        return None, 3

    def evaluate(self, *inputs: Array) -> Array:
        boxes, scores = inputs[:2]
        most, overlap, least = (bound.item() for bound in inputs[2:])
        a, b = boxes[..., :2], boxes[..., 2:]
        low, high = (a - b / 2, a + b / 2) if self.centred else (np.minimum(a, b), np.maximum(a, b))
        areas = (high - low).prod(-1)
        rows = []
        for image, kind in np.argwhere((scores > least).any(-1)):
            left = np.flatnonzero(scores[image, kind] > least)
            left = left[np.argsort(-scores[image, kind, left], kind="stable")]
            for _ in range(min(most, len(left))):
                best, left = left[0], left[1:]
                rows.append((image, kind, best))
                ends = np.minimum(high[image, best], high[image, left])
                shared = np.maximum(ends - np.maximum(low[image, best], low[image, left]), 0).prod(-1)
                left = left[~(shared / (areas[image, best] + areas[image, left] - shared) > overlap)]
                if not left.size:
                    break
        return np.array(rows, np.int64).reshape(-1, 3)
