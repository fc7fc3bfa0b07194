"""Assignments to a slice."""

import numpy as np

from armjit.layers.gathering import SCATTERS
from properties.pass_scenes.stage import NUMBERS, scene


def _spoiled(s, rows, shape):
    """Near misses of the rows of indices that list a box in order."""
    if len(rows) > 3:
        swapped, repeated = rows.copy(), rows.copy()
        swapped[[1, 2]], repeated[1] = rows[[2, 1]], rows[0]
        ahead, doubled = rows[[0, 2, *range(2, len(rows))]], np.concatenate([rows, rows])
        spoiled = rows[::-1], swapped, repeated, ahead, doubled, rows[[0, -1]]
        rows = s.unless("the indices list no box in order", rows, *spoiled)
    from_the_end = rows.copy()
    from_the_end[:, -1] -= shape[rows.shape[1] - 1]
    return s.unless("there are no indices, or negative ones", rows, rows[:0], from_the_end)


@scene("ScatterAsConcat")
def assigned_slice(s):
    shape, data_type = s.shape(), s.pick(*NUMBERS)
    x = s.input(shape, data_type, s.unless_per_axis("the data has several scales", data_type))
    depth = s.between(1, len(shape))
    box = [s.pick(range(n), *[range(*sorted(s.dice.sample(range(n + 1), 2)))] * 3) for n in shape[:depth]]
    grid = np.stack(np.meshgrid(*box, indexing="ij"), -1)
    rows = _spoiled(s, grid.reshape(-1, depth), shape)
    if rows.size == grid.size:
        rows = s.pick(rows, rows.reshape(grid.shape))
    indices = s.unless("the indices are no constant", s.net.constant, s.given)(
        rows.astype(s.pick("i4", "i8"))
    )
    updates_shape = (*rows.shape[:-1], *shape[depth:])
    if data_type.is_quantized and (x.info.quantization.per_axis or s.misses("the updates have other scales")):
        updates = s.input(updates_shape, data_type)
    else:
        updates = s.input_like(x, updates_shape)
    function = s.only("it combines", "Update", SCATTERS)
    margins = [(span.start > 0) + (span.stop < n) for span, n in zip(box, shape, strict=False)]
    s.needs_shapes = True
    s.leaves("Reshape", *["StridedSlice"] * sum(margins), *["Concat"] * np.count_nonzero(margins))
    return s.net.scatter_nd(x, indices, updates, function, **s.unless_rescaled("it rescales", x))
