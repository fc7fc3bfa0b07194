"""How an elementwise kernel sees its tensors, and how it is cut into tiles."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from armjit.backends.cpu_acc.configure.expressions import express, traffic_of
from armjit.backends.cpu_acc.configure.threads import share_out, tiles_for
from armjit.backends.cpu_acc.ir.calls import Call
from armjit.backends.cpu_acc.ir.dispatches import MapDispatch
from armjit.backends.cpu_acc.ir.views import OUTER_AXES, Space, View, mergeable_groups, padded_groups
from armjit.backends.cpu_acc.kernels.expression import Access, Expression
from armjit.backends.cpu_acc.kernels.mapping import Map, MapArguments, Transposition
from armjit.backends.cpu_acc.rounding import ceil_div, round_up, scaled
from armjit.backends.cpu_acc.settings import Settings
from armjit.extents import is_symbolic, minimum, typical
from armjit.tensors import Dims

_MOST_INTERLEAVED = 4
_FEW_ELEMENTS = 256
"""Up to here, interleaving is not worth compiling another kernel."""
_MANY_ELEMENTS = 1 << 14
"""Beyond this, short rows are worth a kernel for their one length."""
_QUICKLY_DONE = 1 << 11
"""For fewer elements, a long epilogue is compiled in its shortest form."""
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
        *outer, rows, columns = padded_groups(groups, OUTER_AXES + 2)
        outer[0] = [axis for axis, extent in enumerate(target.shape) if extent == 1] + outer[0]
        space = Space.grouped(target.shape, [*outer, rows, *short_axis, columns])
        return MapAxes(
            space, space.dims[: len(outer)], space.dims[len(outer)], interleave, turned is not None
        )


def _extent(view: View, group: Sequence[int]) -> int:
    return math.prod([view.shape[axis] for axis in group])


def _is_below(extent: int, bound: int) -> bool:
    """For an extent that would be baked into the code, and so must be a number."""
    return not is_symbolic(extent) and extent < bound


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
    long = [group for group in groups if typical(_extent(target, group)) >= _SQUARE_SIDE]
    if groups[-1] not in long:
        return None
    return next((group for group in long if not any(is_strided(view, group) for view in operands)), None)


def _interleave(target: View, groups: Sequence[Sequence[int]], lanes: int) -> int:
    """The innermost extent if it is too short for a vector and the next one can take its place, else 0."""
    if len(groups) < 2 or typical(target.size) <= _FEW_ELEMENTS:
        return 0
    long, short = (_extent(target, group) for group in groups[-2:])
    strides = [target.strides[group[-1]] for group in groups[-2:]]
    dense = strides == [target.itemsize * short, target.itemsize]
    return short if dense and _is_below(short, _MOST_INTERLEAVED + 1) and typical(long) >= lanes else 0


def _strided_accesses(epilogue: Expression) -> int:
    return sum(
        isinstance(node.detail, Access) and node.detail.pattern == "strided" for node in epilogue.nodes
    )


def configure_map(settings: Settings, dispatch: MapDispatch) -> Call[MapArguments]:
    lanes, term = settings.isa.lanes, dispatch.epilogue
    axes = MapAxes.of([dispatch.target, *term.views()], lanes)
    space, planes, rows, columns = axes.space, math.prod(axes.outer), axes.rows, axes.space.dims[-1]
    epilogue, operands = express(
        term.with_views(lambda view: view.transposed(space.order).regrouped(space.dims))
    )
    strided = _strided_accesses(epilogue)
    cycles = scaled(dispatch.target.size, epilogue.cycles + strided * lanes) // lanes

    row_parts, column_parts = share_out(tiles_for(settings.threads, cycles), planes, rows)
    width = lanes if strided else (4 if epilogue.is_long else 2) * lanes
    widths: Dims = width, lanes, 4, 1
    if epilogue.is_long and _is_below(dispatch.target.size, _QUICKLY_DONE):
        width, widths = lanes, (lanes, 1) if columns % lanes else (lanes,)
    short = (
        not axes.transposes
        and _is_below(columns, 4 * lanes)
        and typical(dispatch.target.size) > _MANY_ELEMENTS
    )
    block_rows = ceil_div(rows, row_parts)
    block_columns = columns if short else round_up(ceil_div(columns, column_parts), width)
    if strided and rows != 1:
        block_columns = minimum(block_columns, _STRIDED_COLUMNS)
    kernel: Map | Transposition
    if axes.transposes:
        kernel = Transposition(epilogue, len(axes.outer), min(lanes, _SQUARE_SIDE))
        block_rows = round_up(block_rows, 2 * _SQUARE_SIDE)
        block_columns = minimum(block_columns, _TRANSPOSED_COLUMNS)
    else:
        kernel = Map(epilogue, len(axes.outer), widths, columns if short else None, axes.interleave)
    row_blocks, column_blocks = ceil_div(rows, block_rows), ceil_div(columns, block_columns)
    arguments = MapArguments(
        epilogue=operands,
        outer_extents=axes.outer,
        rows=rows,
        block_rows=block_rows,
        row_blocks=row_blocks,
        columns=columns,
        block_columns=block_columns,
        column_blocks=column_blocks,
    )
    return Call(kernel, arguments, planes * row_blocks * column_blocks, cycles, traffic_of([term]))
