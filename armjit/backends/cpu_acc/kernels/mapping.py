"""Kernels that make each element from a few others: elementwise chains and copies, gathers, resizing.

Each takes an expression that ends in a store, and the extents to run it over. Memory bounds their speed, so
they differ in how they keep loads and stores contiguous. A tile is a block of rows and columns at one index
of the outer axes.
"""

from dataclasses import dataclass

from armjit.backends.cpu_acc.kernels.arguments import Arguments, Integer, Integers, Pointer, Pointers
from armjit.backends.cpu_acc.kernels.expression import Cursor, Expression, Operands
from armjit.backends.cpu_acc.kernels.kernel import block, sweep, unravel
from armjit.backends.cpu_acc.native import abi
from armjit.backends.cpu_acc.staging import F32, I64, Code, Value
from armjit.backends.cpu_acc.staging.values import BOOL, joined, transposed
from armjit.backends.cpu_acc.staging.vectors import store_first


class MapArguments(Arguments):
    epilogue: Operands
    outer_extents: Integers
    rows: Integer
    block_rows: Integer
    row_blocks: Integer
    columns: Integer
    block_columns: Integer
    column_blocks: Integer


@dataclass(frozen=True)
class Map:
    """The epilogue alone, over `outer_axes`, rows and columns. A tile is a block of rows and of columns."""

    epilogue: Expression
    outer_axes: int
    widths: tuple[int, ...]
    """The falling numbers of columns that it takes at once. The epilogue is compiled for each."""
    columns: int | None = None
    """Baked in when rows are so short that a loop would cost more than their work."""
    interleave: int = 0
    """The extent of one more axis, innermost in the result but too short for a vector."""

    @property
    def name(self) -> str:
        return "interleave" if self.interleave else "map"

    def emit(self, code: Code, arguments: MapArguments, first: Value, last: Value, scratch: Value) -> None:
        extents = arguments.outer_extents[1:]
        with code.loop(first, last) as tile:
            *outer, row_block, column_block = unravel(
                tile, [*extents, arguments.row_blocks, arguments.column_blocks]
            )
            plane = self.epilogue.cursor(code, arguments.epilogue, outer)
            start, stop = block(column_block, arguments.block_columns, arguments.columns)
            with code.loop(*block(row_block, arguments.block_rows, arguments.rows), never_empty=True) as row:
                line = plane.moved(self.outer_axes, row)
                sweep(
                    code,
                    0 if self.columns else start,
                    self.columns or stop,
                    self.widths,
                    lambda index, count: self._write(line, index, count),
                )

    def _write(self, line: Cursor, index: Value, count: int) -> None:
        ways = self.interleave
        if not ways:
            line.write(index, count)
            return
        parts = [line.moved(self.outer_axes + 1, way).read(index, count) for way in range(ways)]
        lanes = parts[0].lanes
        mixed = joined(parts).shuffle([way * lanes + lane for lane in range(lanes) for way in range(ways)])
        store_first(line.target + index * (ways * mixed.element.size), mixed, count * ways)


@dataclass(frozen=True)
class Transposition:
    """A Map whose operands are contiguous along its columns, while its result is along its rows.

    Squares of `side` rows and columns are turned in registers. What they leave is stored lane by lane.
    """

    epilogue: Expression
    outer_axes: int
    side: int

    name = "transpose"

    def emit(self, code: Code, arguments: MapArguments, first: Value, last: Value, scratch: Value) -> None:
        extents, side = arguments.outer_extents[1:], self.side
        with code.loop(first, last) as tile:
            *outer, row_block, column_block = unravel(
                tile, [*extents, arguments.row_blocks, arguments.column_blocks]
            )
            plane = self.epilogue.cursor(code, arguments.epilogue, outer)
            columns = block(column_block, arguments.block_columns, arguments.columns)

            def rows(row: Value, height: int) -> None:
                lines = [plane.moved(self.outer_axes, row + i) for i in range(height)]
                sweep(code, *columns, (side, 1), lambda column, width: self._write(lines, column, width))

            sweep(code, *block(row_block, arguments.block_rows, arguments.rows), (side, 1), rows)

    def _write(self, lines: list[Cursor], column: Value, width: int) -> None:
        if len(lines) == 1 or width == 1:
            for line in lines:
                line.write(column, width)
            return
        for i, vector in enumerate(transposed([line.read(column, width) for line in lines])):
            lines[0].address_of(column + i).store(vector)


class GatherArguments(Arguments):
    indices: Operands
    source: Operands
    epilogue: Operands
    indexed_extents: Integers
    outer: Integer
    columns: Integer
    positions: Integer
    block_positions: Integer
    blocks: Integer
    fault: Pointer


@dataclass(frozen=True)
class Gather:
    """Copies rows that `depth` indices select. A bad index is reported, and ends the run.

    The epilogue's outer axes are batch, outer and position; the source's are batch, outer and the `depth`
    indexed ones; the indices' are batch and position.
    """

    indices: Expression
    source: Expression
    epilogue: Expression
    depth: int
    width: int
    panel: int = 0
    """For a matrix that is packed in panels of so many rows. The source has an axis for each of the two."""

    name = "gather"

    def emit(self, code: Code, arguments: GatherArguments, first: Value, last: Value, scratch: Value) -> None:
        with code.loop(first, last) as tile:
            batch, outer, part = unravel(tile, [arguments.outer, arguments.blocks])
            with code.loop(*block(part, arguments.block_positions, arguments.positions)) as position:
                indices = self.indices.cursor(code, arguments.indices, [batch, position])
                source = self.source.cursor(code, arguments.source, [batch, outer])
                all_inside = code.constant(1, BOOL)
                for axis in range(self.depth):
                    given = indices.read(code.constant(axis), 1).lane(0)
                    extent = arguments.indexed_extents[axis]
                    index = (given < 0).where(given + extent, given)
                    with code.when(~(inside := index.within(extent))):
                        for i, word in enumerate((code.constant(abi.BAD_INDEX), given, extent)):
                            (arguments.fault + 8 * i).store(word)
                    if self.panel:
                        source, index = source.moved(3, index % self.panel), index // self.panel
                    source, all_inside = source.moved(2 + axis, index), all_inside & inside
                epilogue = self.epilogue.cursor(code, arguments.epilogue, [batch, outer, position])
                sweep(
                    code,
                    0,
                    all_inside.where(arguments.columns, 0),
                    (self.width, 1),
                    lambda column, count: epilogue.write(column, count, source.read(column, count)),
                )


class ResizeArguments(Arguments):
    source: Operands
    epilogue: Operands
    tables: Pointers
    rows: Integer
    columns: Integer
    channels: Integer


@dataclass(frozen=True)
class Resize:
    """Nearest or bilinear resizing over batch, row and column. A tile is an output row.

    The tables hold, for each output row or column, its two neighbours and the second one's share.
    """

    source: Expression
    epilogue: Expression
    blends: tuple[bool, bool]
    """Whether rows, and columns, are interpolated."""
    width: int
    channels: int | None

    name = "resize"

    def emit(self, code: Code, arguments: ResizeArguments, first: Value, last: Value, scratch: Value) -> None:
        def neighbours(cursor: Cursor, axis: int, index: Value) -> tuple[list[Cursor], Value]:
            entry = arguments.tables[axis] + index * 24
            sides = range(2 if self.blends[axis] else 1)
            return [cursor.moved(1 + axis, (entry + 8 * i).load(I64)) for i in sides], (entry + 16).load(F32)

        def blend(values: list[Value], share: Value) -> Value:
            return values[0] if len(values) == 1 else values[0] + (values[1] - values[0]) * share

        with code.loop(first, last) as tile:
            batch, y = unravel(tile, [arguments.rows])
            rows, down = neighbours(self.source.cursor(code, arguments.source, [batch]), 0, y)
            line = self.epilogue.cursor(code, arguments.epilogue, [batch, y])
            with code.loop(0, arguments.columns, never_empty=True) as x:
                corners, pixel = [neighbours(row, 1, x) for row in rows], line.moved(2, x)

                def write(channel: Value, count: int) -> None:
                    mixed = [
                        blend([c.read(channel, count) for c in pair], across) for pair, across in corners
                    ]
                    pixel.write(channel, count, blend(mixed, down))

                sweep(
                    code, 0, self.channels or arguments.channels, (self.width, min(self.width, 4), 1), write
                )
