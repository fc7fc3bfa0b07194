"""The GEMM on Intel's matrix unit, for bytes and for bfloat16.

Four of the unit's registers hold the sums of 32 rows by 32 channels, two the data and two the weights. The
panels are those of the dot instruction, padded to whole steps of 64 bytes, so single rows use them too.

The unit reads rows that are evenly spaced. Others, such as a window's, are first gathered in scratch memory.
It is so quick that an epilogue takes as long as the multiplies. So the two overlap: after each step, the
vector unit finishes a few rows of the panel before, whose sums wait on the stack.
"""

from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

from armjit.backends.cpu_acc.kernels.gemm import Gemm, GemmArguments, Tile
from armjit.backends.cpu_acc.staging import I32, I64, POINTER, Value, Variable
from armjit.backends.cpu_acc.staging.amx import ROW_BYTES, ROWS, MatrixRegisters
from armjit.backends.cpu_acc.staging.vectors import load_some, prefetch

SIDE = 2 * ROWS
"""The rows, and the channels, that are multiplied at once."""
_PANEL_PITCH = 2 * ROW_BYTES
"""The bytes of a dot instruction's step in a panel, and of a row's sums."""
_DATA, _WEIGHTS = 4, 6
"""The first of the two registers of each. Those of the sums come before."""
_QUARTERS = tuple(product(range(2), range(2)))


class _Waiting(NamedTuple):
    """The sums on the stack, and which of their rows still need the epilogue."""

    sums: Value
    row: Variable
    channel: Variable
    done: Variable
    rows: Variable


@dataclass(frozen=True)
class AmxGemm(Gemm):
    """Its microkernel describes the panels, and multiplies single rows."""

    @property
    def name(self) -> str:
        return f"gemm_{self.microkernel.dot.data}_amx"

    def multiply_tile(
        self, arguments: GemmArguments, tile: Tile, start: Value, stop: Value, scratch: Value
    ) -> None:
        code, (first, last) = start.code, tile.channels
        registers = MatrixRegisters(code, self.microkernel.dot)
        waiting = _Waiting(code.stack(SIDE * _PANEL_PITCH), *(code.variable(0) for _ in range(4)))
        with code.loop(start, stop, SIDE, never_empty=True) as row:
            count = (stop - row).min(SIDE)
            data, pitch = self._evenly_spaced(
                arguments, tile.walker.table(SIDE, arguments.rows - row), count, scratch
            )
            with code.loop(first, last, SIDE, never_empty=True) as channel:
                bias = arguments.microkernel.bias + (tile.first_bias + channel) * 4
                weights = tile.weights + channel * tile.channel_bytes
                for i, j in _QUARTERS:
                    registers.load(2 * i + j, bias + j * ROW_BYTES, 0)
                with code.loop(0, tile.channel_bytes, ROW_BYTES, never_empty=True) as offset:
                    _step(registers, data + offset, pitch, weights + offset * SIDE)
                    with code.loop(0, arguments.microkernel.prefetches):
                        prefetch(tile.ahead.value)
                        tile.ahead.value += ROW_BYTES
                    self._finish_waiting(tile, waiting, waiting.done.value + arguments.amx.rows_per_step)
                for i, j in _QUARTERS:
                    place = waiting.sums + (i * ROWS * _PANEL_PITCH + j * ROW_BYTES)
                    registers.store(2 * i + j, place, _PANEL_PITCH)
                waiting.row.value, waiting.channel.value = row, channel
                waiting.done.value, waiting.rows.value = code.constant(0), count
        registers.release()
        self._finish_waiting(tile, waiting, waiting.rows.value)

    def _evenly_spaced(
        self, arguments: GemmArguments, table: Value, count: Value, scratch: Value
    ) -> tuple[Value, Value]:
        """The address and the pitch of the rows in `table`. Beyond `count`, they hold anything."""
        code, given, pitch = table.code, arguments.microkernel, arguments.amx.gathered_pitch
        is_in_place = arguments.amx.pitch.differs(0) & count.equals(SIDE)
        run = (given.run + 3) & -4
        taps, target = given.tap_count if self.microkernel.windowed else 1, Variable(scratch)
        with code.when(~is_in_place):
            with code.loop(0, taps, never_empty=True) as tap:
                start = (given.taps + tap * 8).load(I64) if self.microkernel.windowed else code.constant(0)
                with code.loop(0, run, ROW_BYTES, never_empty=True) as offset:
                    words, place = ((run - offset) >> 2).min(ROWS), target.value + offset
                    with code.loop(0, count, never_empty=True) as i:
                        source = (table + i * 8).load(POINTER) + (start + offset)
                        (place + i * pitch).store(load_some(source, I32, words, ROWS))
                target.value += run
            if self.microkernel.dot.sums.is_float:  # a stray NaN would survive its weight of 0
                with code.loop(0, count, never_empty=True) as i:
                    (target.value + i * pitch).store(code.constant(0, I32, ROWS))
        return is_in_place.where(table.load(POINTER), scratch), is_in_place.where(arguments.amx.pitch, pitch)

    def _finish_waiting(self, tile: Tile, waiting: _Waiting, stop: Value) -> None:
        code, channel, stop = stop.code, waiting.channel.value, stop.min(waiting.rows.value)
        row, left = waiting.row.value, tile.channels[1] - channel

        def finish(count: int) -> None:
            with code.loop(waiting.done.value, stop) as i:
                sums = (waiting.sums + i * _PANEL_PITCH).load(self.microkernel.dot.sums, SIDE)
                self.finish([tile.at_row(row + i)], [sums], channel, left, count)

        self.microkernel.for_panel(left, finish)
        waiting.done.value = stop


def _step(registers: MatrixRegisters, data: Value, pitch: Value, weights: Value) -> None:
    """Each load comes just before its first use, since the unit does not rename its registers."""
    for i, j in _QUARTERS:
        if not j:
            registers.load(_DATA + i, data + pitch * (i * ROWS), pitch)
        if not i:
            registers.load(_WEIGHTS + j, weights + j * ROW_BYTES, _PANEL_PITCH)
        registers.multiply(2 * i + j, _DATA + i, _WEIGHTS + j)
