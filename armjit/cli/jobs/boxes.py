"""A detector's boxes. No file format says how they are written, so their form and values must tell.

Outputs that are offsets from anchors, as raw SSD heads give them, fit none of the forms and are left alone.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from armjit.cli.labels import Labels, is_background
from armjit.tensors import Array

BOX_FORMATS = ("xyxy", "yxyx", "cxcywh", "xywh")
_OVERLAP = 0.45
"""The intersection over union above which the lesser of two boxes of one class is dropped."""
_MOST_BOXES = 1000


class Candidates(NamedTuple):
    boxes: Array
    """[count, 4], as the model gives them."""
    scores: Array
    classes: Array
    class_count: int | None
    """If the model tells it."""
    needs_suppression: bool = False
    box_format: str | None = None
    """If it is certain."""


class Detection(NamedTuple):
    class_index: int
    label: str | None
    score: float
    box: list[float]
    """Left, top, right and bottom, in the image's pixels."""


def from_post_processing(outputs: Sequence[Array], class_count: int) -> Candidates:
    """The four outputs of a DetectionPostProcess layer, in its order."""
    boxes, classes, scores, count = outputs
    found = slice(int(count.item()))
    return Candidates(boxes[0, found], scores[0, found], classes[0, found], class_count, box_format="yxyx")


def find_candidates(results: Mapping[str, Array], labels: Labels | None) -> Candidates | None:
    """From real numbers, for one image."""
    arrays = {
        name: y[0] if y.ndim > 1 and len(y) == 1 and y.shape != (1, 4) else y for name, y in results.items()
    }
    arrays = {name: y.astype(np.float64) for name, y in arrays.items() if y.dtype.kind in "iuf"}
    if len(results) == 1:
        (table,) = results.values()
        table = table[0] if table.ndim == 3 and len(table) == 1 else table
        return _from_one_table(table.astype(np.float64), labels) if table.ndim == 2 and arrays else None
    named = sorted(arrays, key=lambda name: "box" not in name.lower())
    if (name := next((x for x in named if arrays[x].ndim == 2 and arrays[x].shape[1] == 4), None)) is None:
        return None
    boxes = arrays.pop(name)
    # TensorFlow's Object Detection API gives y before x, and its exports keep this name.
    box_format = "yxyx" if name.startswith("detection_boxes") else None
    columns = {key: y.ravel() for key, y in arrays.items() if y.shape in ((len(boxes),), (len(boxes), 1))}
    columns = {
        key: y for key, y in columns.items() if "num" not in key.lower() and "anchor" not in key.lower()
    }
    by_name = sorted(
        columns, key=lambda key: not any(word in key.lower() for word in ("score", "conf", "prob"))
    )
    scores = next((key for key in by_name if _are_fractions(columns[key])), None)
    if scores is not None:
        classes = next((y for key, y in columns.items() if key != scores and _are_whole(y)), None)
        if classes is not None:
            return Candidates(boxes, columns[scores], classes, None, box_format=box_format)
    tables = [y for y in arrays.values() if y.ndim == 2 and len(y) == len(boxes) and y.size]
    return _from_class_scores(boxes, tables[0], labels)._replace(box_format=box_format) if tables else None


def _from_class_scores(boxes: Array, table: Array, labels: Labels | None) -> Candidates:
    """A score for each box and class."""
    if not _are_fractions(table):  # logits, of a softmax if one column wins most rows by being the background
        has_background = (
            table.shape[1] > 1 and _background_column(table) is not None and table.max(1).min() > 0
        )
        table = np.exp(
            table - np.logaddexp.reduce(table, 1, keepdims=True)
            if has_background
            else -np.logaddexp(0, -table)
        )
    classes = np.arange(table.shape[1])
    if table.shape[1] > 1 and np.allclose(table.sum(1), 1, atol=0.02):
        classes = classes[classes != _background_column(table)]
    elif labels and is_background((labels.fitted(len(classes)) or {}).get(0, "")):
        classes = classes[1:] if len(classes) > 1 else classes
    best = classes[table[:, classes].argmax(1)]
    # A background that comes last has no name in a label file.
    count = int(classes[-1]) + 1
    return Candidates(boxes, table[np.arange(len(table)), best], best, count, needs_suppression=True)


def _background_column(table: Array) -> int | None:
    """The first or the last, if most boxes have their best score there."""
    winners = table.argmax(1)
    return next((i for i in (0, table.shape[1] - 1) if np.mean(winners == i) > 0.5), None)


def _from_one_table(table: Array, labels: Labels | None) -> Candidates | None:
    """The forms of the YOLO family, which has boxes and scores in one output."""
    rows, columns = table.shape
    if columns == 6 and _are_fractions(table[:, 4]) and _are_whole(table[:, 5]):
        return Candidates(table[:, :4], table[:, 4], table[:, 5], None)
    if columns == 7 and not table[:, 0].any() and _are_whole(table[:, 1]) and _are_fractions(table[:, 2]):
        return Candidates(table[:, 3:], table[:, 2], table[:, 1], None)  # the image's number comes first
    if min(rows, columns) < 5 or max(rows, columns) < 100:
        return None
    has_objectness = rows > columns
    table = table if has_objectness else table.T
    boxes, scores = table[:, :4], table[:, 4:]
    # The centres of the candidates cover the image, which the probabilities of a sequence's symbols do not.
    if not _are_fractions(scores) or not (np.median(boxes[:, :2], 0) > 0.2).all():
        return None
    # YOLOX's own export has this form too, but with offsets from its grid, of which many are negative.
    if np.mean((boxes < 0).any(1)) > 0.1:
        return None
    if (
        has_objectness
        and scores.shape[1] > 1
        and not (labels and labels.fitted(scores.shape[1]) and not labels.fitted(scores.shape[1] - 1))
    ):
        scores = scores[:, 1:] * scores[:, :1]
    return Candidates(boxes, scores.max(1), scores.argmax(1), scores.shape[1], True, "cxcywh")


def _are_fractions(values: Array) -> bool:
    return bool(((values >= 0) & (values <= 1.001)).all())


def _are_whole(values: Array) -> bool:
    return bool((values == np.rint(values)).all())


def guess_format(boxes: Array) -> str | None:
    """Corners are in order in nearly every box. Sizes are never negative, and offsets often are."""
    if not len(boxes) or np.mean((boxes[:, 2:] >= boxes[:, :2]).all(1)) > 0.98:
        return "xyxy"
    return "cxcywh" if (boxes >= 0).all() else None


def detections(
    found: Candidates,
    box_format: str,
    names: Mapping[int, str],
    threshold: float,
    input_size: tuple[int, int],
    image_size: tuple[int, int],
) -> list[Detection]:
    """The best first."""
    corners = _corners(found.boxes.astype(np.float64), box_format)
    is_in_fractions = (
        not corners.size or np.median(corners.max(1)[corners.any(1)] if corners.any() else 0) <= 2
    )
    corners *= np.tile(np.divide(image_size, 1 if is_in_fractions else input_size), 2)
    order = np.argsort(-found.scores, kind="stable")
    order = order[(found.scores[order] >= threshold) & np.isfinite(corners[order]).all(1)]
    kept = list[int]()
    while order.size and len(kept) < _MOST_BOXES:
        best, order = order[0], order[1:]
        kept.append(best)
        if found.needs_suppression:
            is_rival = found.classes[order] == found.classes[best]
            order = order[~is_rival | (_overlaps(corners[best], corners[order]) <= _OVERLAP)]
    inside = np.clip(corners, 0, np.tile(image_size, 2)).round(1)
    return [
        Detection(
            index := int(found.classes[i]), names.get(index), float(found.scores[i]), inside[i].tolist()
        )
        for i in kept
    ]


def _corners(boxes: Array, box_format: str) -> Array:
    first, second = boxes[:, :2], boxes[:, 2:]
    if box_format == "cxcywh":
        return np.hstack([first - second / 2, first + second / 2])
    if box_format == "xywh":
        return np.hstack([first, first + second])
    return boxes[:, [1, 0, 3, 2]] if box_format == "yxyx" else boxes


def _overlaps(box: Array, others: Array) -> Array:
    shared = (np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2])).clip(0).prod(1)
    areas = (box[2:] - box[:2]).prod() + (others[:, 2:] - others[:, :2]).prod(1)
    return np.asarray(shared / np.maximum(areas - shared, 1e-12))
