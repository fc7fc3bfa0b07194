"""The kernel of convolutions, fully connected layers and matrix products: loops around the microkernel.

It takes rows of data, weights that are packed in panels, and an epilogue, and stores the epilogue of each
sum. A tile is a chunk of channels by a block of rows. Within it, a few rows at a time meet each panel, so
those rows stay in the first-level cache and the chunk's weights in the second:

              chunk 0           chunk 1
            | panel | panel | | panel | panel |
    block 0 |    tile 0     | |    tile 2     |
    block 1 |    tile 1     | |    tile 3     |
"""

from dataclasses import dataclass

from armjit.backends.cpu_acc.kernels.arguments import Arguments, Integer, Integers, Pointer
from armjit.backends.cpu_acc.kernels.expression import Cursor, Expression, Operands, evaluate, lanes_for
from armjit.backends.cpu_acc.kernels.kernel import block, sweep, unravel
from armjit.backends.cpu_acc.kernels.microkernel import Microkernel, MicrokernelArguments
from armjit.backends.cpu_acc.staging import Code, Value, Variable

BATCH_AXES = 3


class GemmArguments(Arguments):
    data: Pointer
    weights: Pointer
    channel_bytes: Integer
    """How far the weights move on for each channel."""
    microkernel: MicrokernelArguments
    epilogue: Operands
    outer_extents: Integers
    """Those of the batch axes, along which the data and the weights move by these strides."""
    data_strides: Integers
    weight_strides: Integers
    group_channels: Integer
    """How far the bias moves along the last batch axis."""
    rows: Integer
    block_rows: Integer
    blocks: Integer
    channels: Integer
    chunk_channels: Integer
    chunks: Integer
    block_prefetch: Integer
    """Each block of rows prefetches so many bytes of the next chunk's weights."""


@dataclass(frozen=True)
class Gemm:
    """Rows times weights, for each index of the batch axes. It prefetches the next chunk's weights."""

    microkernel: Microkernel
    epilogue: Expression

    @property
    def name(self) -> str:
        return f"gemm_{self.microkernel.name}"

    def emit(self, code: Code, arguments: GemmArguments, first: Value, last: Value, scratch: Value) -> None:
        microkernel = self.microkernel
        extents = arguments.outer_extents[1:]
        with code.loop(first, last) as tile:
            *batch, chunk, row_block = unravel(tile, [*extents, arguments.chunks, arguments.blocks])
            data, weights = arguments.data, arguments.weights
            for axis, index in enumerate(batch):
                data += index * arguments.data_strides[axis]
                weights += index * arguments.weight_strides[axis]
            first_bias = batch[-1] * arguments.group_channels
            plane = self.epilogue.cursor(code, arguments.epilogue, batch)
            channels = block(chunk, arguments.chunk_channels, arguments.channels)
            rows = block(row_block, arguments.block_rows, arguments.rows)
            ahead = Variable(
                weights + channels[1] * arguments.channel_bytes + row_block * arguments.block_prefetch
            )
            with code.loop(*rows, microkernel.rows, never_empty=True) as row:
                addresses, lines = (
                    microkernel.rows_from(arguments.microkernel, data, row),
                    plane.moved(BATCH_AXES, row),
                )
                with code.loop(*channels, microkernel.width(code), never_empty=True) as channel:
                    panel, left = weights + channel * arguments.channel_bytes, channels[1] - channel

                    def multiply(count: int) -> None:
                        sums = microkernel.sums(
                            arguments.microkernel, addresses, panel, first_bias + channel, count, ahead
                        )
                        self._finish(lines.reloaded(), sums, rows[1] - row, channel, left, count)

                    microkernel.for_panel(left, multiply)

    def _finish(
        self, lines: Cursor, sums: list[Value], rows_left: Value, channel: Value, left: Value, count: int
    ) -> None:
        code, microkernel, element = channel.code, self.microkernel, sums[0].element

        def finish(rows: list[Value], addresses: list[Value]) -> None:
            cursors = [lines.moved(BATCH_AXES, row) for row in rows]

            def write(start: Value, n: int) -> None:
                anchors = [
                    (address + start * element.size).load(element, lanes_for(code, n))
                    for address in addresses
                ]
                for cursor, value in zip(
                    cursors, evaluate(cursors, channel + start, n, anchors), strict=True
                ):
                    cursor.store(channel + start, n, value)

            if microkernel.remainder is None:
                code.either(
                    left >= count,
                    lambda: write(code.constant(0), count),
                    lambda: sweep(code, 0, left, (1,), write),
                )
            else:
                sweep(code, 0, count, (4 * code.isa.lanes,), write)

        microkernel.drain(
            sums, rows_left, self.epilogue.places_at_once(code, count, microkernel.rows), finish
        )
