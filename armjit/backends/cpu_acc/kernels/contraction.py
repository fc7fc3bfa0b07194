"""Convolutions, fully connected layers and matrix products."""

from dataclasses import dataclass

from armjit.backends.cpu_acc.kernels.expression import Expression
from armjit.backends.cpu_acc.kernels.kernel import block, sweep, unravel, whole_or_rest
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
        product, kind = self.product, self.product.multiplier.sums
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
                        def finish(index: Value, sums: Value) -> None:
                            line = tail.moved(BATCH_AXES, index)

                            def write(start: Value, n: int) -> None:
                                lanes = -(-n // code.isa.lanes) * code.isa.lanes if n > 1 else 1
                                line.write(channel + start, n, (sums + start * kind.size).load(kind, lanes))

                            known = product.remainder is not None
                            widths = (min(count, 4 * code.isa.lanes),) if known else (count, 1)
                            sweep(code, 0, count if known else left.at_most(count), widths, write)

                        sums = product.sums(arguments, addresses, panel, first_bias + channel, count, ahead)
                        tail = lines.reloaded()
                        product.drain(sums, rows[1] - row, finish)

                    whole_or_rest(code, left, product.width(code), product.remainder, multiply)
