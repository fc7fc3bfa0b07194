"""Assignments to a slice, which exporters write as a scatter with an index for every element."""

import math

import numpy as np

from armjit.extents import is_symbolic
from armjit.graph import Layer, Tensor
from armjit.layers.gathering import ScatterNd
from armjit.layers.reshaping import Reshape
from armjit.layers.slicing import Concat, StridedSlice
from armjit.optimizer.passes.driver import Replacement, rewrite
from armjit.optimizer.passes.edit import Edit, insist
from armjit.optimizer.passes.matching import keeps_elements, same_elements
from armjit.tensors import Array, Dims


def _box(indices: Array, shape: Dims) -> list[range] | None:
    """The ranges of the first axes, if the indices list each of their combinations in order."""
    rows = indices.reshape(-1, indices.shape[-1])
    box = [range(first, last + 1) for first, last in zip(rows[0].tolist(), rows[-1].tolist(), strict=True)]
    if not all(0 <= span.start < span.stop <= extent for span, extent in zip(box, shape, strict=False)):
        return None
    extents = [len(span) for span in box]
    if math.prod(extents) != len(rows):
        return None
    columns = zip(rows.T, np.ix_(*box), strict=True)
    return box if all((column.reshape(extents) == span).all() for column, span in columns) else None


@rewrite("ScatterAsConcat", ScatterNd)
def scatter_as_concat(edit: Edit, layer: Layer, scatter: ScatterNd) -> Replacement:
    """Updates that replace one box of the data are joined with the slices around it."""
    x, indices, updates = layer.inputs
    if scatter.function != "Update" or indices.value is None or not indices.value.size:
        return None
    if not (x.info.is_static and x.info.size and updates.info.is_static):
        return None
    shape = x.info.dims
    if is_symbolic(shape[: indices.value.shape[-1]]) or (box := _box(indices.value, shape)) is None:
        return None
    insist(keeps_elements(layer) and same_elements(updates.info, x.info), "it changes the quantization")

    def cut(spans: list[range]) -> Tensor:
        begin, end = zip(*((span.start, span.stop) for span in spans), strict=True)
        return edit.instead(StridedSlice(begin, end, (1,) * len(spans), tuple(range(len(spans)))), x)

    y = edit.instead(Reshape((*map(len, box), *shape[len(box) :])), updates)
    for axis, span in reversed(list(enumerate(box))):
        margins = range(span.start), range(span.stop, shape[axis])
        before, after = ([cut([*box[:axis], margin])] if margin else [] for margin in margins)
        y = edit.instead(Concat(axis), *before, y, *after) if before or after else y
    return y
