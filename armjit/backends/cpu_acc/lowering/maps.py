"""How an elementwise kernel sees its tensors, and how it is cut into tiles."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from armjit.backends.cpu_acc.kernels.expression import Access, Expression
from armjit.backends.cpu_acc.kernels.mapping import Map, Transposition
from armjit.backends.cpu_acc.lowering.tiles import OUTER_AXES, share_out
from armjit.backends.cpu_acc.lowering.views import Space, View, at_least, mergeable_groups
from armjit.backends.cpu_acc.rounding import ceil_div, round_up
from armjit.tensors import Dims

_MOST_INTERLEAVED = 4
_FEW_ELEMENTS = 256
"""Up to here, interleaving is not worth compiling another kernel."""
_MANY_ELEMENTS = 1 << 14
"""Beyond this, short rows are worth a kernel for their one length."""
_SQUARE_SIDE = 8
_TRANSPOSED_COLUMNS = 64
_STRIDED_COLUMNS = 128
"""So few that the cache lines of one row are still there for the next."""


class MapAxes(NamedTuple):
    space: Space
    outer: Dims
    rows: int
    interleave: int
    transposes: bool

    @staticmethod
    def of(views: Sequence[View], lanes: int) -> "MapAxes":
        """The fewest axes that express all the views, in the order of the first, which is the target."""
        target = views[0]
        groups = mergeable_groups(views, target.order)
        interleave = _interleave(target, groups, lanes)
        short_axis = [groups.pop()] if interleave else []
        turned = None if interleave else _contiguous_in_operands(views, groups)
        if turned:
            groups = [*(group for group in groups if group is not turned), turned]
        *outer, rows, columns = at_least(groups, OUTER_AXES + 2)
        outer[0] = [axis for axis, extent in enumerate(target.shape) if extent == 1] + outer[0]
        space = Space.grouped(target.shape, [*outer, rows, *short_axis, columns])
        return MapAxes(
            space, space.dims[: len(outer)], space.dims[len(outer)], interleave, turned is not None
        )


def _contiguous_in_operands(views: Sequence[View], groups: Sequence[list[int]]) -> list[int] | None:
    """The outer axes to read vectors along, if the operands would otherwise be read lane by lane."""
    target, *operands = views

    def is_strided(view: View, group: Sequence[int]) -> bool:
        return view.strides[group[-1]] not in (0, view.itemsize)

    if (
        not groups
        or not target.is_contiguous_along(groups[-1][-1])
        or not any(is_strided(v, groups[-1]) for v in operands)
    ):
        return None
    long = [group for group in groups if math.prod([target.shape[axis] for axis in group]) >= _SQUARE_SIDE]
    if groups[-1] not in long:
        return None
    return next((group for group in long if not any(is_strided(view, group) for view in operands)), None)


def _interleave(target: View, groups: Sequence[Sequence[int]], lanes: int) -> int:
    """The innermost extent if it is too short for a vector and the next one can take its place, else 0."""
    if len(groups) < 2 or target.size <= _FEW_ELEMENTS:
        return 0
    long, short = (math.prod([target.shape[axis] for axis in group]) for group in groups[-2:])
    strides = [target.strides[group[-1]] for group in groups[-2:]]
    dense = strides == [target.itemsize * short, target.itemsize]
    return short if dense and short <= _MOST_INTERLEAVED and long >= lanes else 0


class MapTiling(NamedTuple):
    rows: int
    block_rows: int
    row_blocks: int
    columns: int
    block_columns: int
    column_blocks: int


def _strided_accesses(tail: Expression) -> int:
    return sum(isinstance(node.detail, Access) and node.detail.pattern == "strided" for node in tail.nodes)


def cycles_per_element(tail: Expression, lanes: int) -> float:
    return tail.cycles / lanes + _strided_accesses(tail)


def tile_map(
    tail: Expression, axes: MapAxes, lanes: int, tiles: int
) -> tuple[Map | Transposition, MapTiling]:
    """The kernel, and its blocks for about so many tiles."""
    rows, columns, strided = axes.rows, axes.space.dims[-1], _strided_accesses(tail)
    row_parts, column_parts = share_out(tiles, math.prod(axes.outer), rows)
    width = lanes if strided else (4 if tail.is_long else 2) * lanes
    short = not axes.transposes and columns < 4 * lanes and math.prod(axes.space.dims) > _MANY_ELEMENTS
    block_rows = ceil_div(rows, row_parts)
    block_columns = columns if short else round_up(ceil_div(columns, column_parts), width)
    if strided and rows > 1:
        block_columns = min(block_columns, _STRIDED_COLUMNS)
    kernel: Map | Transposition = Map(
        tail, len(axes.outer), width, columns if short else None, axes.interleave
    )
    if axes.transposes:
        kernel = Transposition(tail, len(axes.outer), min(lanes, _SQUARE_SIDE))
        block_rows, block_columns = (
            round_up(block_rows, 2 * _SQUARE_SIDE),
            min(block_columns, _TRANSPOSED_COLUMNS),
        )
    row_blocks, column_blocks = ceil_div(rows, block_rows), ceil_div(columns, block_columns)
    return kernel, MapTiling(rows, block_rows, row_blocks, columns, block_columns, column_blocks)
