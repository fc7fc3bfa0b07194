"""The kernel of convolutions, fully connected layers and matrix products: loops around the microkernel.

It takes rows of data, weights that are packed in panels, and an epilogue, and stores the epilogue of each
sum. A tile is a chunk of channels by a block of rows. Within it, a few rows at a time meet each panel, so
those rows stay in the first-level cache and the chunk's weights in the second:

              chunk 0           chunk 1
            | panel | panel | | panel | panel |
    block 0 |    tile 0     | |    tile 2     |
    block 1 |    tile 1     | |    tile 3     |

Where the number of rows varies, a last one or two are taken singly. So one kernel and one copy of the weights
serve both a decoder's prompt and its single tokens.

Weights of 16 bits or fewer stay small in memory. A single row widens them in registers. For more rows, a tile
widens its chunk into scratch memory first, so that the inner loop has only the multiplies.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

from armjit.backends.cpu_acc.kernels.arguments import UNUSED, Arguments, Field, Integer, Integers, Pointer
from armjit.backends.cpu_acc.kernels.expression import (
    Cursor,
    Expression,
    Operands,
    evaluate,
    store_each,
)
from armjit.backends.cpu_acc.kernels.kernel import block, sweep, unravel
from armjit.backends.cpu_acc.kernels.microkernel import Microkernel, MicrokernelArguments, Panel
from armjit.backends.cpu_acc.kernels.rows import RowAxes, RowWalker
from armjit.backends.cpu_acc.staging import Code, Value, Variable
from armjit.backends.cpu_acc.staging.values import Int

BATCH_AXES = 3
_MOST_SINGLE_ROWS = 3


class AmxArguments(Arguments):
    pitch: Integer
    """Between the rows of the data, if the matrix unit can read them where they lie, and otherwise 0."""
    gathered_pitch: Integer
    rows_per_step: Integer
    """So many get their epilogue after each step."""


class GemmArguments(Arguments):
    data: Pointer
    row_axes: RowAxes
    weights: Pointer
    channel_bytes: Integer
    """How far the weights move on for each channel."""
    wide_channel_bytes: Integer
    """The same for their widened copy."""
    microkernel: MicrokernelArguments
    epilogue: Operands
    outer_extents: Integers
    """Those of the batch axes, along which the data and the weights move by these strides."""
    data_strides: Integers
    weight_strides: Integers
    group_channels: Integer
    """How far the bias moves along the last batch axis."""
    rows: Integer
    line_rows: Integer = UNUSED
    """The rows in a line of pixels, where the epilogue has an axis for the lines."""
    block_rows: Integer
    blocks: Integer
    channels: Integer
    chunk_channels: Integer
    chunks: Integer
    block_prefetch: Integer
    """Each block of rows prefetches so many bytes of the next chunk's weights."""
    next_weights: Pointer
    """What the last chunk prefetches."""
    amx: Field[AmxArguments | None, AmxArguments] = UNUSED


class Tile(NamedTuple):
    """What is the same for all rows of a tile."""

    walker: RowWalker
    weights: Value
    channel_bytes: Value
    first_bias: Value
    channels: tuple[Value, Value]
    plane: Cursor
    ahead: Variable
    line: tuple[Value, Value] | None = None
    """The rows in a line of pixels, and 2**63 over that, rounded up: multiplying is quicker than dividing."""

    def at_row(self, row: Value) -> Cursor:
        if self.line is None:
            return self.plane.moved(BATCH_AXES, row)
        length, reciprocal = self.line
        number = (row * 2).high_product(reciprocal)
        return self.plane.moved(BATCH_AXES, number).moved(BATCH_AXES + 1, row - number * length)

    def reloaded(self) -> "Tile":
        return self._replace(plane=self.plane.reloaded())


@dataclass(frozen=True)
class Gemm:
    """Rows times weights, for each index of the batch axes. It prefetches the next chunk's weights."""

    microkernel: Microkernel
    epilogue: Expression
    row_panels: int = 0
    """How many panels a single row takes at once. With 0, no row is taken singly."""
    only_single_rows: bool = False
    has_lines: bool = False
    """Whether a tensor of the epilogue has gaps between its lines of pixels, as a padded one does."""

    @property
    def name(self) -> str:
        return f"gemm_{self.microkernel.name}"

    @property
    def widens(self) -> bool:
        return (
            self.microkernel.rows > 1 and not self.only_single_rows and self.microkernel.widened is not None
        )

    def emit(self, code: Code, arguments: GemmArguments, first: Value, last: Value, scratch: Value) -> None:
        height, extents = self.microkernel.rows, arguments.outer_extents[1:]
        line = None
        if self.has_lines:
            line = arguments.line_rows, code.constant(2**63 - 1) // arguments.line_rows + 1
        with code.loop(first, last) as number:
            *batch, chunk, row_block = unravel(number, [*extents, arguments.chunks, arguments.blocks])
            data, weights = arguments.data, arguments.weights
            for axis, index in enumerate(batch):
                data += index * arguments.data_strides[axis]
                weights += index * arguments.weight_strides[axis]
            channels = block(chunk, arguments.chunk_channels, arguments.channels)
            start, stop = block(row_block, arguments.block_rows, arguments.rows)
            is_last = (channels[1] >= arguments.channels) & (batch[-1] + 1 >= extents[-1])
            ahead = is_last.where(arguments.next_weights, weights + channels[1] * arguments.channel_bytes)
            ahead += row_block * arguments.block_prefetch
            tile = Tile(
                RowWalker(arguments.row_axes, data, start),
                weights,
                arguments.channel_bytes,
                batch[-1] * arguments.group_channels,
                channels,
                self.epilogue.cursor(code, arguments.epilogue, batch),
                Variable(ahead),
                line,
            )
            first_single = start if self.only_single_rows else stop
            if not self.only_single_rows:
                if self.row_panels:
                    rest = (stop - start) % height
                    first_single = (rest <= min(max(height // 3, 1), _MOST_SINGLE_ROWS)).where(
                        stop - rest, stop
                    )
                with code.when(start < first_single if self.row_panels else True):
                    self.multiply_tile(arguments, tile, start, first_single, scratch)
            if self.row_panels:
                with code.loop(first_single, stop) as row:
                    self._multiply_row(arguments, tile, row, stop - row)

    def multiply_tile(
        self, arguments: GemmArguments, tile: Tile, start: Value, stop: Value, scratch: Value
    ) -> None:
        """The rows from `start` to `stop`, which are not taken singly."""
        wide = self._widen(arguments, tile, scratch) if self.widens else tile
        with start.code.loop(start, stop, self.microkernel.rows, never_empty=True) as row:
            self._multiply_rows(arguments, wide, row, arguments.rows - row)

    def multiply_block(self, arguments: GemmArguments, data: Value, plane: Cursor, rows: Value) -> None:
        """For another kernel: some rows that it has made, by all channels."""
        code, zero = data.code, data.code.constant(0)
        walker, channels = RowWalker(arguments.row_axes, data, zero), (zero, arguments.channels)
        tile = Tile(walker, arguments.weights, arguments.channel_bytes, zero, channels, plane, Variable(data))
        with code.loop(0, rows, self.microkernel.rows, never_empty=True) as row:
            self._multiply_rows(arguments, tile, row, rows - row)

    def _widen(self, arguments: GemmArguments, tile: Tile, scratch: Value) -> Tile:
        (start, stop), width = tile.channels, self.microkernel.width(scratch.code.isa)
        size = (stop - start + (width - 1)) // width * width * tile.channel_bytes
        self.microkernel.widen(
            arguments.microkernel, tile.weights + start * tile.channel_bytes, size, scratch
        )
        wide_bytes = arguments.wide_channel_bytes
        return tile._replace(weights=scratch + (0 - start) * wide_bytes, channel_bytes=wide_bytes)

    def _multiply_rows(self, arguments: GemmArguments, tile: Tile, row: Value, rows_left: Value) -> None:
        code, microkernel = row.code, (self.widens and self.microkernel.widened) or self.microkernel
        addresses = tile.walker.addresses(microkernel.rows, rows_left)
        with code.loop(*tile.channels, microkernel.width(code.isa), never_empty=True) as channel:
            panel = Panel(tile.weights + channel * tile.channel_bytes, tile.first_bias + channel)
            left = tile.channels[1] - channel

            def multiply(count: int) -> None:
                sums = microkernel.sums(arguments.microkernel, addresses, [panel], count, tile.ahead)
                fresh = tile.reloaded()

                def finish(rows: list[Value], values: list[Value]) -> None:
                    cursors = [fresh.at_row(row + each) for each in rows]
                    self.finish(cursors, values, channel, left, count)

                microkernel.drain(sums, rows_left, self.epilogue, count, finish)

            microkernel.for_panel(left, multiply)

    def _multiply_row(self, arguments: GemmArguments, tile: Tile, row: Value, rows_left: Value) -> None:
        """Where a chunk has too few panels, the last one is multiplied again, and that result dropped."""
        code, dot, width = row.code, self.microkernel.dot, self.microkernel.width(row.code.isa)
        microkernel, stop = replace(self.microkernel, rows=dot.row_multiple), tile.channels[1]
        addresses, line = tile.walker.addresses(1, rows_left) * dot.row_multiple, tile.at_row(row)
        stack, last_panel = code.stack(self.row_panels * width * dot.sums.size), (stop - 1) // width * width
        with code.loop(*tile.channels, self.row_panels * width, never_empty=True) as first:
            channels = [(first + i * width).min(last_panel) for i in range(self.row_panels)]
            panels = [
                Panel(tile.weights + c * arguments.channel_bytes, tile.first_bias + c) for c in channels
            ]
            lanes = width if microkernel.has_whole_panels else microkernel.remainder or width
            sums = microkernel.sums(arguments.microkernel, addresses, panels, lanes, tile.ahead)
            for i, value in enumerate(sums[:: dot.row_multiple]):
                (stack + i * width * dot.sums.size).store(value.resized(width))
            cursor = line.reloaded()
            with code.loop(first, channels[-1] + 1, width, never_empty=True) as channel:
                value, left = (
                    (stack + (channel - first) * dot.sums.size).load(dot.sums, width),
                    stop - channel,
                )
                microkernel.for_panel(
                    left, lambda count: self.finish([cursor], [value], channel, left, count)
                )

    def finish(self, lines: list[Cursor], sums: list[Value], channel: Value, left: Value, count: int) -> None:
        """The epilogue of some rows, with their sums for one panel."""
        code, element = channel.code, self.microkernel.dot.sums

        def write(start: Int, n: int, anchors: list[Value]) -> None:
            store_each(lines, channel + start, n, evaluate(lines, channel + start, n, anchors))

        def write_all() -> None:
            for start in range(0, count, 4 * code.isa.lanes):
                n = min(4 * code.isa.lanes, count - start)
                write(
                    start, n, [value.shuffle(range(start, start + n)) if start else value for value in sums]
                )

        def write_rest() -> None:
            places = [code.stack(value.lanes * element.size) for value in sums]
            for place, value in zip(places, sums, strict=True):
                place.store(value)

            def piece(start: Value, n: int) -> None:
                write(start, n, [(place + start * element.size).load(element, n) for place in places])

            sweep(code, 0, left, (code.isa.lanes, 1), piece)

        if self.microkernel.remainder is None:
            code.either(left >= count, write_all, write_rest)
        else:
            write_all()
