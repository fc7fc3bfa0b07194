"""From a single-shot detector's raw outputs to its best boxes."""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from armjit.extents import same_dims
from armjit.layers.operation import Element, Infos, Operation, per_tensor, require, to_real
from armjit.tensors import Array, DataType, Dims, Shape

_BATCH = 32
"""How many candidates are decoded and compared at a time. The first few usually settle the result."""


def _best_first(scores: Array) -> Array:
    """Indices by falling score. Equal scores keep their order, and NaN comes last."""
    return np.argsort(-scores if scores.dtype.kind == "f" else ~scores, kind="stable")


def _overlaps(a: Array, b: Array) -> Array:
    """Intersection over union of each pair of boxes, which are columns of ymin, xmin, ymax, xmax."""
    sides = np.maximum(np.minimum(a[2:, :, None], b[2:, None]) - np.maximum(a[:2, :, None], b[:2, None]), 0)
    shared = sides[0] * sides[1]
    sides_a, sides_b = a[2:] - a[:2], b[2:] - b[:2]
    return np.asarray(shared / ((sides_a[0] * sides_a[1])[:, None] + sides_b[0] * sides_b[1] - shared))


class DetectionPostProcess(Operation):
    """Decodes boxes against their anchors, and keeps the best ones that overlap no better one.

    Inputs: encodings [1, boxes, 4 or more], scores [1, boxes, num_classes] (after a first column for the
    background, if there is one) and anchors [boxes, 4], both as centre y, x, height, width. Outputs: boxes
    as ymin, xmin, ymax, xmax, classes and scores, all padded with zeros, and the number of detections.

    A box competes with its best score, and reports `max_classes_per_detection` classes. With
    `use_regular_nms` it competes once in each class, of which at most `detections_per_class` stay.
    """

    arity = (3, 3)
    input_names = "boxes scores anchors"
    max_detections: int = 0
    num_classes: int = 0
    max_classes_per_detection: int = 1
    detections_per_class: int = 1
    nms_score_threshold: float = 0.0
    nms_iou_threshold: float = 0.5
    use_regular_nms: bool = False
    scales: tuple[float, ...] = (1.0, 1.0, 1.0, 1.0)
    """What the encodings' y, x, height and width are divided by."""

    def elements(self, inputs: Infos) -> list[Element]:
        return [(DataType.Float32, None)] * 4

    def check(self, inputs: Infos, outputs: Infos) -> None:
        for name in ("max_detections", "num_classes", "max_classes_per_detection", "detections_per_class"):
            require(getattr(self, name) > 0, f"{name} is {getattr(self, name)}, not 1 or more")
        require(
            0 < self.nms_iou_threshold <= 1, f"nms_iou_threshold is {self.nms_iou_threshold}, not in 0..1"
        )
        require(len(self.scales) == 4 and all(self.scales), f"scales are four nonzero numbers: {self.scales}")
        for info in inputs:
            require(info.data_type.is_float or per_tensor(info), f"it cannot take {info} or scales per axis")
        require(all(info.data_type is DataType.Float32 for info in outputs), "its outputs are Float32")

    def outline(self, *inputs: Shape) -> Shape:
        return 1, self.max_detections * self.max_classes_per_detection, 4

    def shapes(self, *inputs: Dims) -> Sequence[Shape]:
        encodings, scores, anchors = inputs
        fits = len(encodings) == len(scores) == 3 and anchors[1:] == (4,) and encodings[2] >= 4
        fits = fits and all(same_dims(x[:2], (1, anchors[0])) for x in (encodings, scores))
        fits = fits and scores[2] - self.num_classes in (0, 1)
        require(fits, f"shapes {inputs} are not one image's encodings, scores and anchors")
        slots = self.max_detections * self.max_classes_per_detection
        return [(1, slots, 4), (1, slots), (1, slots), (1,)]

    def compute(self, arrays: Sequence[Array], inputs: Infos, outputs: Infos) -> list[Array]:
        # Stored scores sort as real ones do, so only the few candidates are ever dequantized or decoded.
        encodings, anchors = arrays[0][0], arrays[2]
        scores = arrays[1][0, :, -self.num_classes :]
        scores = scores if inputs[1].quantization else to_real(scores, inputs[1])

        def decode(rows: Array) -> Array:
            steps = to_real(encodings[rows, :4], inputs[0]).T / np.array(self.scales, np.float32)[:, None]
            anchor = to_real(anchors[rows], inputs[2]).T
            centre, half = steps[:2] * anchor[2:] + anchor[:2], np.exp(steps[2:]) / 2 * anchor[2:]
            return np.concatenate([centre - half, centre + half])

        def passes(stored: Array) -> Array:
            return np.asarray(to_real(stored, inputs[1]) >= np.float32(self.nms_score_threshold))

        results = [np.zeros(info.dims, np.float32) for info in outputs]
        if self.use_regular_nms:
            kept, boxes = self._suppress(scores.T.ravel(), len(scores), passes, decode)
            classes, rows = np.divmod(kept, max(len(scores), 1))
            classes, slots = classes[:, None], 1
        else:
            rows, boxes = self._suppress(scores.max(1), len(scores), passes, decode)
            slots = self.max_classes_per_detection
            classes = _best_first(scores[rows])[:, :slots]
        places = np.arange(len(rows))[:, None] * slots + np.arange(classes.shape[1])
        results[0][0, places] = boxes.T[:, None]
        results[1][0, places] = classes
        results[2][0, places] = to_real(scores[rows[:, None], classes], inputs[1])
        results[3][0] = len(rows)
        return results

    def _suppress(
        self, scores: Array, count: int, passes: Callable[[Array], Array], decode: Callable[[Array], Array]
    ) -> tuple[Array, Array]:
        """The candidates that stay, and their boxes. Candidate i is box i % count in class i // count."""
        order = _best_first(scores)
        kept, boxes = order[:0], np.empty((4, 0), np.float32)
        per_class: Counter[int] = Counter()
        quota = self.detections_per_class if self.use_regular_nms else self.max_detections
        for start in range(0, len(order), _BATCH):
            batch = order[start : start + _BATCH]
            batch = batch[passes(scores[batch])]
            if not len(batch):
                break
            rivals, decoded = np.concatenate([kept, batch]), decode(batch % count)
            boxes, classes = np.concatenate([boxes, decoded], 1), batch // count
            clashes = _overlaps(decoded, boxes) > np.float32(self.nms_iou_threshold)
            clashes &= classes[:, None] == rivals // count
            winners = list(range(len(kept)))
            for i, (row, group) in enumerate(zip(clashes.tolist(), classes.tolist(), strict=True)):
                if per_class[group] < quota and not any(map(row.__getitem__, winners)):
                    winners.append(len(kept) + i)
                    per_class[group] += 1
                    if len(winners) == self.max_detections:
                        return rivals[winners], boxes[:, winners]
            kept, boxes = rivals[winners], boxes[:, winners]
        return kept, boxes
