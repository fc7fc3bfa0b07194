"""Depthwise convolution and pooling, with the convolutions around them.

A tile is a band of output rows by some chunks of channels. It goes down the band in strips of a few rows. For
each chunk, the input rows that a strip adds are put into a ring in scratch memory, and the windows slide over
that. So data is used while it is in the cache, and the tensors between these steps never exist as a whole:

    a producer, or a copy ─▶ ring ─ windows ─▶ the result, or a strip ─ a pointwise consumer ─▶ the result
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from armjit.backends.cpu_acc.kernels.arguments import UNUSED, Arguments, Field, Integer, Pointer
from armjit.backends.cpu_acc.kernels.expression import Cursor, Expression, Operands, evaluate
from armjit.backends.cpu_acc.kernels.gemm import Gemm, GemmArguments
from armjit.backends.cpu_acc.kernels.kernel import block, unravel, whole_or_rest
from armjit.backends.cpu_acc.kernels.microkernel import Microkernel, MicrokernelArguments, Panel
from armjit.backends.cpu_acc.kernels.rows import RowAxes, RowWalker
from armjit.backends.cpu_acc.kernels.sliding import Sliding, SlidingArguments
from armjit.backends.cpu_acc.staging import POINTER, Code, Value, Variable
from armjit.backends.cpu_acc.staging.vectors import prefetch


class ProducerArguments(Arguments):
    """Of the convolution whose results go straight into the ring."""

    data: Pointer
    data_stride: Integer
    """Between images."""
    row_axes: RowAxes
    place_axes: RowAxes
    """Along which its pixels lie in the ring."""
    weights: Pointer
    channel_bytes: Integer
    microkernel: MicrokernelArguments
    data_pitch: Integer
    """How far the data moves on for each row of its result."""
    data_lines: Integer
    result_lines: Integer
    """So many cache lines of each are prefetched for each microkernel's tile."""


class ConsumerArguments(Arguments):
    """Of the pointwise convolution that takes each strip from scratch memory."""

    gemm: Field[GemmArguments, GemmArguments]
    strip_offset: Integer
    row_bytes: Integer
    rows_at_once: Integer
    """All of a strip's, if its epilogue can take them as one line of pixels, and otherwise 1."""


class WindowArguments(Arguments):
    source: Operands
    sliding: Field[SlidingArguments, SlidingArguments]
    producer: Field[ProducerArguments | None, ProducerArguments]
    consumer: Field[ConsumerArguments | None, ConsumerArguments] = UNUSED
    height: Integer
    width: Integer
    channels: Integer
    pad_top: Integer
    pad_left: Integer
    rows: Integer
    """Of the output."""
    row_stride: Integer
    row_span: Integer
    """The input rows between two windows, and under one."""
    ring_rows: Integer
    ring_stride: Integer
    """Between the rings of a tile's chunks. If a band is one strip, they all use the same one."""
    all_rings: Integer
    """Their bytes."""
    strip_rows: Integer
    bands: Integer
    band_rows: Integer
    parts: Integer
    part_channels: Integer


class _Rows(NamedTuple):
    """Some rows of the input, and the number in the ring of the first."""

    start: Value
    stop: Value
    place: Value


class _Ahead(NamedTuple):
    """What is prefetched: the next strip's data, and this one's results, which are stored in a burst."""

    data: Variable
    results: Variable


class _Chunk(NamedTuple):
    batch: Value
    channel: Value
    ring: Value


@dataclass(frozen=True)
class Window:
    """The source's outer axes are batch, row and column. With a producer, they are batch and pixel."""

    source: Expression
    producer: Microkernel | None
    sliding: Sliding
    consumer: Gemm | None = None

    @property
    def name(self) -> str:
        before = f"gemm_{self.producer.name}+" if self.producer else ""
        return before + self.sliding.name + (f"+{self.consumer.name}" if self.consumer else "")

    def emit(self, code: Code, arguments: WindowArguments, first: Value, last: Value, scratch: Value) -> None:
        self._pad_sides(arguments, scratch)
        with code.loop(first, last) as tile:
            batch, band, part = unravel(tile, [arguments.bands, arguments.parts])
            rows, channels = (
                block(band, arguments.band_rows, arguments.rows),
                block(part, arguments.part_channels, arguments.channels),
            )
            with code.loop(*rows, arguments.strip_rows, never_empty=True) as row:
                count = arguments.strip_rows.min(rows[1] - row)
                results = self.sliding.epilogue.cursor(code, arguments.sliding.epilogue, [batch, row])
                if self.consumer:
                    results = results.storing_at(scratch + arguments.consumer.strip_offset)
                self._strip(
                    arguments, _Chunk(batch, channels[0], scratch), channels[1], rows[0], row, count, results
                )
                if self.consumer:
                    self._consume(self.consumer, arguments.consumer, results.target, batch, row, count)

    def _strip(
        self,
        arguments: WindowArguments,
        first: _Chunk,
        end: Value,
        band: Value,
        row: Value,
        count: Value,
        results: Cursor,
    ) -> None:
        """`count` output rows from `row` on, for channels up to `end`. `band` is the band's first row."""
        code, sliding, (stride, span) = row.code, self.sliding, (arguments.row_stride, arguments.row_span)
        top, place = row * stride - arguments.pad_top, (row - band) * stride % arguments.ring_rows
        new, bottom = (row > band).where(top + (span - stride).max(0), top), top + (count - 1) * stride + span

        def some(start: Value, stop: Value) -> _Rows:
            number = place + start - top
            return _Rows(
                start, stop, (number < arguments.ring_rows).where(number, number - arguments.ring_rows)
            )

        inside = some(new.max(0), bottom.min(arguments.height))
        above, below = some(new, bottom.min(0)), some(new.max(arguments.height), bottom)
        stage: Callable[..., None] = self._convert
        if self.producer:
            given, target = arguments.producer, results.target
            if self.consumer:
                target = self.consumer.epilogue.cursor(
                    code, arguments.consumer.gemm.epilogue, [first.batch, row]
                ).target
            data = given.data + first.batch * given.data_stride + inside.stop * given.data_pitch
            stage = partial(self._multiply, self.producer, _Ahead(Variable(data), Variable(target)))
        ring = Variable(first.ring)
        with code.loop(first.channel, end, sliding.chunk, never_empty=True) as channel:
            chunk, left = _Chunk(first.batch, channel, ring.value), end - channel
            self._pad_rows(arguments, chunk.ring, above)
            with code.when(inside.start < inside.stop):
                if sliding.has_whole_chunks:
                    whole_or_rest(
                        code, left, sliding.chunk, sliding.remainder, partial(stage, arguments, chunk, inside)
                    )
                else:
                    stage(arguments, chunk, inside, sliding.remainder)
            self._pad_rows(arguments, chunk.ring, below)
            channels = channel, left.min(sliding.chunk)
            sliding.slide(
                arguments.sliding,
                chunk.ring,
                place * arguments.sliding.pitch,
                results.reloaded(),
                count,
                channels,
            )
            ring.value += arguments.ring_stride

    def _padding(self, arguments: WindowArguments) -> Value:
        return arguments.sliding.padding.load(self.sliding.element).splat(self.sliding.chunk)

    def _pad_sides(self, arguments: WindowArguments, scratch: Value) -> None:
        code, pixel, pitch = scratch.code, self.sliding.pixel_bytes, arguments.sliding.pitch
        padding, before = self._padding(arguments), arguments.pad_left * pixel
        with code.loop(0, arguments.all_rings, pitch) as row:
            for start, stop in ((0, before), (before + arguments.width * pixel, pitch)):
                with code.loop(start, stop, pixel) as offset:
                    (scratch + row + offset).store(padding)

    def _pad_rows(self, arguments: WindowArguments, ring: Value, rows: _Rows) -> None:
        code, pixel, pitch = ring.code, self.sliding.pixel_bytes, arguments.sliding.pitch
        with code.loop(0, rows.stop - rows.start) as y:
            row, padding = (
                ring + arguments.sliding.wrapped((rows.place + y) * pitch),
                self._padding(arguments),
            )
            if dot := self.sliding.dot:
                padding &= (1 << 8 * dot.data.size) - 1
            with code.loop(0, pitch, pixel, never_empty=True) as offset:
                self._put(arguments, ring, row + offset, padding)

    def _put(self, arguments: WindowArguments, ring: Value, place: Value, value: Value) -> None:
        """One pixel into the ring. For a dot instruction, the pixel above it moves up in each lane."""
        dot, given = self.sliding.dot, arguments.sliding
        if dot:
            bits, above = 8 * dot.data.size, place + (0 - given.tap_pitch)
            above += (above < ring).where(given.ring_bytes, 0)
            value |= above.load(value.element, value.lanes) << bits
        place.store(value)

    def _convert(self, arguments: WindowArguments, chunk: _Chunk, rows: _Rows, count: int) -> None:
        code, pixel, given = chunk.ring.code, self.sliding.pixel_bytes, arguments.sliding
        image = self.source.cursor(code, arguments.source, [chunk.batch, rows.start])
        with code.loop(0, rows.stop - rows.start, never_empty=True) as y:
            line = image.moved(1, y)
            row = chunk.ring + given.wrapped((rows.place + y) * given.pitch) + arguments.pad_left * pixel
            with code.loop(0, arguments.width) as x:
                self._put(arguments, chunk.ring, row + x * pixel, line.moved(2, x).read(chunk.channel, count))

    def _multiply(
        self,
        microkernel: Microkernel,
        far: _Ahead,
        arguments: WindowArguments,
        chunk: _Chunk,
        rows: _Rows,
        count: int,
    ) -> None:
        (batch, channel, ring), code, given = chunk, chunk.ring.code, arguments.producer
        panel = Panel(given.weights + channel * given.channel_bytes, channel)
        image = self.source.cursor(code, arguments.source, [batch])
        ahead = Variable(panel.weights + given.channel_bytes * microkernel.width(code.isa))
        start, stop = rows.start * arguments.width, rows.stop * arguments.width
        walker = RowWalker(given.row_axes, given.data + batch * given.data_stride, start)
        places = RowWalker(
            given.place_axes,
            ring + arguments.pad_left * self.sliding.pixel_bytes,
            rows.place * arguments.width,
        )
        with code.loop(start, stop, microkernel.rows, never_empty=True) as pixel:
            targets = places.table(microkernel.rows, stop - pixel)
            addresses = walker.addresses(microkernel.rows, stop - pixel)
            for address, lines in zip(far, (given.data_lines, given.result_lines), strict=True):
                with code.loop(0, lines):
                    prefetch(address.value)
                    address.value += 64
            sums = microkernel.sums(given.microkernel, addresses, [panel], count, ahead)
            epilogue = image.reloaded()

            def finish(indices: list[Value], anchors: list[Value]) -> None:
                values = evaluate(
                    [epilogue.moved(1, pixel + index) for index in indices], channel, count, anchors
                )
                for i, (index, value) in enumerate(zip(indices, values, strict=True)):
                    with code.when(i == 0 or index > indices[i - 1]):
                        self._put(arguments, ring, (targets + index * 8).load(POINTER), value)

            microkernel.drain(sums, stop - pixel, self.source, count, finish)

    def _consume(
        self, gemm: Gemm, given: ConsumerArguments, strip: Value, batch: Value, row: Value, count: Value
    ) -> None:
        code = strip.code
        with code.loop(0, count, given.rows_at_once, never_empty=True) as y:
            plane = gemm.epilogue.cursor(code, given.gemm.epilogue, [batch, row + y])
            pixels = given.rows_at_once.min(count - y) * given.gemm.rows
            gemm.multiply_block(given.gemm, strip + y * given.row_bytes, plane, pixels)
