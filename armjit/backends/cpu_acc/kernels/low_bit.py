"""The GEMM microkernel for weights of 2, 4 or 8 bits, and the kernel that quantizes its data.

A panel is a row of blocks. Each block has its codes as words of 32 bits, one for each channel, and then the
channels' scales and any zero points:

    | word 0: c0, c1, ... | word 1: c0, c1, ... | ... | scales: c0, c1, ... | zeros: c0, c1, ... | next block

Field f of a word's byte j is the code of its weight number 4 * f + j. So one shift and one mask give the four
neighbouring bytes that a dot instruction takes. Quantized data is a row of blocks too:

    | 32 signed bytes | their scale | minus their sum, as a float | next block
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from armjit.backends.cpu_acc.kernels.arguments import Arguments, Integer, Pointer
from armjit.backends.cpu_acc.kernels.expression import Expression, Operands
from armjit.backends.cpu_acc.kernels.microkernel import Microkernel, MicrokernelArguments, Panel
from armjit.backends.cpu_acc.staging import F32, I8, I32, I64, Code, ElementType, Value, Variable
from armjit.backends.cpu_acc.staging.dot import CodeInstruction
from armjit.backends.cpu_acc.staging.values import across_lanes, joined
from armjit.backends.cpu_acc.staging.vectors import narrowed, nearest_integer, pinned

DATA_TRAILER = 8
"""The bytes of a block's scale and sum."""


class BlockFormat(NamedTuple):
    bits: int
    block: int
    """16 or 32 weights. A longer block of the file's becomes several."""
    scales: ElementType
    zeros: ElementType | None
    """None if all blocks have the zero point that is an argument."""

    @property
    def words(self) -> int:
        return self.block * self.bits // 32

    @property
    def size(self) -> int:
        """The bytes of a block, for one channel."""
        return 4 * self.words + self.scales.size + (self.zeros.size if self.zeros else 0)


class _Block(NamedTuple):
    """One block of a panel that is `width` channels wide."""

    format: BlockFormat
    address: Value
    width: int

    def _vector(self, offset: int, element: ElementType, vector: int) -> Value:
        lanes = self.address.code.isa.lanes
        return (self.address + (offset * self.width + vector * lanes * element.size)).load(element, lanes)

    def steps(self, vectors: int) -> Iterator[list[Value]]:
        """For each four weights: the vectors of their codes, as bytes."""
        bits = self.format.bits
        for word in range(self.format.words):
            loaded = [self._vector(4 * word, I32, i) for i in range(vectors)]
            for shift in range(0, 8, bits):
                fields = loaded if bits == 8 else [x >> shift & 0x01010101 * (2**bits - 1) for x in loaded]
                yield [x.bits_as(I8) for x in fields]

    def weights(self, vector: int, common_zero: Value) -> Iterator[Value]:
        """Each code of one vector of channels less its zero point, as floats."""
        bits, zero = self.format.bits, self.zeros(vector, common_zero)
        for word in range(self.format.words):
            loaded = self._vector(4 * word, I32, vector)
            for shift in (field + byte for field in range(0, 8, bits) for byte in range(0, 32, 8)):
                yield (loaded >> shift & 2**bits - 1).to(F32) - zero

    def scales(self, vector: int) -> Value:
        return self._vector(4 * self.format.words, self.format.scales, vector).to(F32)

    def zeros(self, vector: int, common: Value) -> Value:
        if self.format.zeros is None:
            return common
        return self._vector(4 * self.format.words + self.format.scales.size, self.format.zeros, vector).to(
            F32
        )


@dataclass(frozen=True, kw_only=True)
class BlockMicrokernel(Microkernel):
    """With a `CodeInstruction` its data is quantized, and otherwise floats."""

    format: BlockFormat

    @property
    def name(self) -> str:
        return f"{self.dot.data}_{self.format.bits}bit_{self.rows}x{self.vectors}"

    @property
    def widened(self) -> Microkernel | None:
        if isinstance(self.dot, CodeInstruction):
            return replace(self, format=self.format._replace(bits=8)) if self.format.bits < 8 else None
        return Microkernel(
            self.dot,
            self.rows,
            self.vectors,
            4,
            self.remainder,
            self.has_whole_panels,
            biased=True,
            prefetches=self.prefetches,
            streams=self.streams,
        )

    def widen(self, arguments: MicrokernelArguments, source: Value, size: Value, target: Value) -> None:
        code, format, width = source.code, self.format, self.width(source.code.isa)
        cursor, zero = Variable(target), arguments.zero.load(F32)
        with code.loop(0, size, format.size * width, never_empty=True) as offset:
            narrow, place = _Block(format, source + offset, width), cursor.value
            if isinstance(self.dot, CodeInstruction):
                for i, codes in enumerate(narrow.steps(self.vectors)):
                    (place + 4 * i * width).store(joined(codes))
                rest = (narrow.address + 4 * format.words * width).load(
                    I8, (format.size - 4 * format.words) * width
                )
                (place + format.block * width).store(rest)
                cursor.value = place + (format.block * width + rest.lanes)
            else:
                for vector in range(self.vectors):
                    scales = narrow.scales(vector)
                    for i, weights in enumerate(narrow.weights(vector, zero)):
                        (place + (i * width + vector * code.isa.lanes) * F32.size).store(weights * scales)
                cursor.value = place + format.block * width * F32.size

    def sums(
        self,
        arguments: MicrokernelArguments,
        rows: Sequence[Value],
        panels: Sequence[Panel],
        count: int,
        ahead: Variable,
    ) -> list[Value]:
        code, width, is_quantized = (
            rows[0].code,
            self.width(rows[0].code.isa),
            isinstance(self.dot, CodeInstruction),
        )
        tiles = [self.dot.start(self.rows, self._biases(arguments, panel.channel, count)) for panel in panels]
        step = self.format.block + DATA_TRAILER if is_quantized else self.format.block * F32.size
        passed, zero = code.variable(0), arguments.zero.load(F32)
        with code.loop(0, arguments.run, step, never_empty=True) as offset:
            here = [row + offset for row in rows]
            for tile, panel in zip(tiles, panels, strict=True):
                weights = _Block(self.format, panel.weights + passed.value, width)
                (self._add_integers if is_quantized else self._add_floats)(tile, here, weights, zero)
                self._prefetch(arguments, ahead, weights.address, self.format.size * width)
            passed.value += self.format.size * width
        return [joined(row) for tile in tiles for row in self.dot.finish(tile)]

    def _add_integers(
        self, tile: list[list[Variable]], rows: Sequence[Value], weights: _Block, zero: Value
    ) -> None:
        code, dot, vectors = zero.code, self.dot, range(len(tile[0]))
        assert isinstance(dot, CodeInstruction)
        sums = [[dot.zeros(code) for _ in vectors] for _ in rows]
        for step, codes in enumerate(weights.steps(len(vectors))):
            for own, row in zip(sums, rows, strict=True):
                data = (row + 4 * step).load(I32).splat(code.isa.lanes).bits_as(I8)
                own[:] = [dot.accumulate(total, data, x) for total, x in zip(own, codes, strict=True)]
        scales, zeros = [weights.scales(i) for i in vectors], [weights.zeros(i, zero) for i in vectors]
        for totals, own, row in zip(tile, sums, rows, strict=True):
            scale, negative_sum = ((row + (self.format.block + 4 * i)).load(F32) for i in range(2))
            for i in vectors:  # whole numbers of this size are exact in floats
                centred = dot.block_sum(own[i]).to(F32).fma(zeros[i], negative_sum)
                totals[i].value = totals[i].value.fma(centred, scales[i] * scale)

    def _add_floats(
        self, tile: list[list[Variable]], rows: Sequence[Value], weights: _Block, zero: Value
    ) -> None:
        """Only single rows come here, so each weight is converted where it is used."""
        ((totals,), (row,)) = tile, rows
        sums = [total.value.like(0.0) for total in totals]
        for i, step in enumerate(zip(*(weights.weights(v, zero) for v in range(len(totals))), strict=True)):
            data = (row + i * F32.size).load(F32)
            sums = [pinned(total.fma(x, data)) for total, x in zip(sums, step, strict=True)]
        for i, total in enumerate(totals):
            total.value = total.value.fma(sums[i], weights.scales(i))


class QuantizeArguments(Arguments):
    source: Operands
    target: Pointer
    blocks: Integer
    tile_blocks: Integer
    row_blocks: Integer


@dataclass(frozen=True)
class QuantizeBlocks:
    """Rounds each `block` of a row to bytes. A tile is some blocks. The source has one outer axis."""

    source: Expression
    block: int
    piece: int
    """The length of the microkernel's blocks. With 0, the rounded values are stored as floats."""
    rescales: bool
    """Otherwise the values are bytes already."""
    name = "quantize_blocks"

    def emit(
        self, code: Code, arguments: QuantizeArguments, first: Value, last: Value, scratch: Value
    ) -> None:
        width = self.piece or 16
        size = self.piece + DATA_TRAILER if self.piece else width * F32.size
        start, stop = first * arguments.tile_blocks, (last * arguments.tile_blocks).min(arguments.blocks)
        row, column = Variable(start // arguments.row_blocks), Variable(start % arguments.row_blocks)
        with code.loop(start, stop, never_empty=True) as number:
            line, offset = self.source.cursor(code, arguments.source, [row.value]), column.value * self.block
            factor = scale = code.constant(1, F32)
            if self.rescales:  # as integers, a NaN is the largest magnitude
                magnitudes = Variable(code.constant(0, I32, width))
                with code.loop(0, self.block, width) as i:
                    magnitudes.value = magnitudes.value.max(
                        line.read(offset + i, width).bits_as(I32) & 2**31 - 1
                    )
                largest = across_lanes(magnitudes.value, Value.max).bits_as(F32)
                factor = (largest > 1e-36).where(127.0 / largest, 0.0)
                scale = (largest < math.inf).where(largest / 127.0, math.nan)  # an infinity has no steps
            with code.loop(0, self.block // width) as i:
                target = arguments.target + (number * (self.block // width) + i) * size
                steps = nearest_integer(line.read(offset + i * width, width) * factor)
                if self.piece:
                    target.store(narrowed(steps, I8, signed=True))
                    (target + width).store(scale)
                    (target + (width + 4)).store((0 - across_lanes(steps, Value.__add__)).to(F32))
                else:
                    target.store(steps.to(F32) * scale)
            ends = (column.value + 1).equals(arguments.row_blocks)
            row.value, column.value = row.value + ends.to(I64), ends.where(0, column.value + 1)
