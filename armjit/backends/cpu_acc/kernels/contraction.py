"""Convolutions, fully connected layers and matrix products."""

from dataclasses import dataclass

from armjit.backends.cpu_acc.kernels.expression import Cursor, Expression, evaluate, lanes_for
from armjit.backends.cpu_acc.kernels.kernel import block, sweep, unravel
from armjit.backends.cpu_acc.kernels.product import Product
from armjit.backends.cpu_acc.staging import Arguments, Code, Value, Variable

BATCH_AXES = 3


@dataclass(frozen=True)
class Contraction:
    """Rows times weights, for each index of the batch axes. A tile is a chunk of channels by a block of rows.

    A chunk's weights stay in the second-level cache while all rows pass, and the next chunk's are prefetched.
    """

    product: Product
    tail: Expression

    @property
    def name(self) -> str:
        return f"contraction_{self.product.name}"

    def emit(self, code: Code, arguments: Arguments, first: Value, last: Value, scratch: Value) -> None:
        product = self.product
        extents = [arguments.read(f"extent{axis}") for axis in range(1, BATCH_AXES)]
        with code.loop(first, last) as tile:
            *batch, chunk, row_block = unravel(tile, [*extents, arguments.chunks, arguments.blocks])
            data, weights = arguments.address("data"), arguments.address("weights")
            for axis, index in enumerate(batch):
                data += index * arguments.read(f"data{axis}")
                weights += index * arguments.read(f"weights{axis}")
            first_bias = batch[-1] * arguments.group_channels
            plane = self.tail.cursor(code, arguments.within("tail"), batch)
            channels = block(chunk, arguments.chunk_channels, arguments.channels)
            rows = block(row_block, arguments.block_rows, arguments.rows)
            ahead = Variable(
                weights + channels[1] * arguments.channel_bytes + row_block * arguments.block_prefetch
            )
            with code.loop(*rows, product.rows, never_empty=True) as row:
                addresses, lines = product.rows_from(arguments, data, row), plane.moved(BATCH_AXES, row)
                with code.loop(*channels, product.width(code), never_empty=True) as channel:
                    panel, left = weights + channel * arguments.channel_bytes, channels[1] - channel

                    def multiply(count: int) -> None:
                        sums = product.sums(arguments, addresses, panel, first_bias + channel, count, ahead)
                        self._finish(lines.reloaded(), sums, rows[1] - row, channel, left, count)

                    product.for_panel(left, multiply)

    def _finish(
        self, lines: Cursor, sums: list[Value], rows_left: Value, channel: Value, left: Value, count: int
    ) -> None:
        code, product, kind = channel.code, self.product, sums[0].kind

        def finish(rows: list[Value], addresses: list[Value]) -> None:
            cursors = [lines.moved(BATCH_AXES, row) for row in rows]

            def write(start: Value, n: int) -> None:
                heads = [
                    (address + start * kind.size).load(kind, lanes_for(code, n)) for address in addresses
                ]
                for cursor, value in zip(cursors, evaluate(cursors, channel + start, n, heads), strict=True):
                    cursor.store(channel + start, n, value)

            if product.remainder is None:
                code.either(
                    left >= count,
                    lambda: write(code.constant(0), count),
                    lambda: sweep(code, 0, left, (1,), write),
                )
            else:
                sweep(code, 0, count, (4 * code.isa.lanes,), write)

        product.drain(sums, rows_left, self.tail.places_at_once(code, count, product.rows), finish)
