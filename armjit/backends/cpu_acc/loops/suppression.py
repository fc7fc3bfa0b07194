"""Greedy non-maximum suppression: from the best box down, keep each that overlaps no kept one too much.

The candidates wait in a heap, since the first few usually settle the result. A box is a tuple of its lower
and its upper corner.
"""

import math
from typing import Any, TypeAlias

import numpy as np

from armjit.backends.cpu_acc.loops.ranking import heapify, is_better, pop
from armjit.tensors import Array

Box: TypeAlias = tuple[Any, Any, Any, Any]


def _overlap(a: Box, b: Box) -> Any:
    """Intersection over union."""
    height = np.maximum(np.minimum(a[2], b[2]) - np.maximum(a[0], b[0]), np.float32(0))
    width = np.maximum(np.minimum(a[3], b[3]) - np.maximum(a[1], b[1]), np.float32(0))
    shared = height * width
    return shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared)


def _corners(box: Array, centred: int) -> Box:
    if centred:
        down, across = box[2] / np.float32(2), box[3] / np.float32(2)
        return box[0] - down, box[1] - across, box[0] + down, box[1] + across
    top, left = np.minimum(box[0], box[2]), np.minimum(box[1], box[3])
    return top, left, np.maximum(box[0], box[2]), np.maximum(box[1], box[3])


def non_max_suppression(
    rows: Array,
    filled: Array,
    heap: Array,
    boxes: Array,
    scores: Array,
    most: Array,
    overlap: Array,
    least: Array,
    centred: int,
) -> None:
    """`filled` and the three limits have one element each."""
    count = 0
    for image in range(scores.shape[0]):
        for kind in range(scores.shape[1]):
            keys, first, size = scores[image, kind], count, 0
            for i in range(len(keys)):
                if keys[i] > least[0]:
                    heap[size], size = i, size + 1
            heapify(heap, size, keys, 1, 1)
            while size and count - first < most[0]:
                pop(heap, size, keys, 1, 1)
                size -= 1
                box, kept = _corners(boxes[image, heap[size]], centred), first
                while (
                    kept < count
                    and not _overlap(_corners(boxes[image, rows[kept, 2]], centred), box) > overlap[0]
                ):
                    kept += 1
                if kept == count:
                    rows[count, 0], rows[count, 1], rows[count, 2] = image, kind, heap[size]
                    count += 1
    filled[0] = count


def _real(stored: Any, steps: Array) -> Any:
    """`steps` has a scale and a zero point."""
    return (np.float32(stored) - steps[1]) * steps[0]


def _decoded(encoding: Array, steps: Array, anchor: Array, scales: Array) -> Box:
    y = _real(encoding[0], steps) / scales[0] * anchor[2] + anchor[0]
    x = _real(encoding[1], steps) / scales[1] * anchor[3] + anchor[1]
    down = math.exp(_real(encoding[2], steps) / scales[2]) / np.float32(2) * anchor[2]
    across = math.exp(_real(encoding[3], steps) / scales[3]) / np.float32(2) * anchor[3]
    return y - down, x - across, y + down, x + across


def score_candidates(keys: Array, scores: Array, steps: Array, classes: int) -> None:
    """A row of `keys` for each class, or one with each box's best score. The classes are the last columns."""
    first = scores.shape[1] - classes
    for box in range(scores.shape[0]):
        row = scores[box, first:]
        best = row[0]
        for kind in range(classes):
            best = np.maximum(best, row[kind])
        for kind in range(keys.shape[0]):
            keys[kind, box] = _real(best if keys.shape[0] == 1 else row[kind], steps)


def select_detections(
    boxes: Array,
    winners: Array,
    found: Array,
    heap: Array,
    keys: Array,
    encodings: Array,
    steps: Array,
    anchors: Array,
    scales: Array,
    least: float,
    overlap: float,
    quota: int,
) -> None:
    """Candidate i is box i % count in group i // count. At most `quota` stay in each group."""
    count, size, kept = len(anchors), 0, 0
    for i in range(len(keys)):
        if keys[i] >= least:
            heap[size], size = i, size + 1
    heapify(heap, size, keys, 1, 1)
    while size and kept < len(winners):
        pop(heap, size, keys, 1, 1)
        size -= 1
        group, row, rivals, clashes = heap[size] // count, heap[size] % count, 0, False
        box = _decoded(encodings[row], steps, anchors[row], scales)
        for i in range(kept):
            if winners[i] // count == group:
                rivals += 1
                clashes |= _overlap(box, (boxes[i, 0], boxes[i, 1], boxes[i, 2], boxes[i, 3])) > overlap
        if rivals < quota and not clashes:
            boxes[kept, 0], boxes[kept, 1], boxes[kept, 2], boxes[kept, 3] = box
            winners[kept], kept = heap[size], kept + 1
    found[0] = kept


def report_detections(
    all_boxes: Array,
    all_classes: Array,
    all_scores: Array,
    boxes: Array,
    winners: Array,
    found: Array,
    scores: Array,
    steps: Array,
    classes: int,
    slots: int,
    by_class: int,
) -> None:
    """The results hold zeros. Each winner has `slots` in them: for its own class, or for its best ones."""
    count, first = scores.shape[0], scores.shape[1] - classes
    for i in range(int(found[0])):
        row, previous = scores[winners[i] % count, first:], -1
        for slot in range(i * slots, i * slots + min(slots, classes)):
            kind = winners[i] // count if by_class else -1
            for other in range(0 if by_class else classes):
                is_left = previous < 0 or is_better(row, previous, other, 1)
                if is_left and (kind < 0 or is_better(row, other, kind, 1)):
                    kind = other
            all_classes[slot], all_scores[slot], previous = kind, _real(row[kind], steps), kind
            for side in range(4):
                all_boxes[slot, side] = boxes[i, side]
