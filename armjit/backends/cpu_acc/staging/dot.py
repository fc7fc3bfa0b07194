"""The multiply-accumulate step of a matrix product, for each type of number and instruction set."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import zip_longest

from armjit.backends.cpu_acc.instruction_sets import InstructionSet
from armjit.backends.cpu_acc.staging.code import Code, Variable
from armjit.backends.cpu_acc.staging.values import BF16, F32, F64, I8, I16, I32, I64, ElementType, Value
from armjit.backends.cpu_acc.staging.vectors import pinned, really_has

Accumulators = list[list[Variable]]

_LLVM_BFLOAT = ElementType("bfloat", 2, True)
"""Only for the operands of intrinsics."""


@dataclass(frozen=True)
class DotInstruction:
    """Adds products of data and weights to a tile of sums: rows by vectors of channels.

    One step takes `group` consecutive elements of each row, as a dot instruction does: 4 bytes for vpdpbusd
    and sdot, 2 words for vpmaddwd, 1 float for a fused multiply-add. A step's weights lie as
    [channel][group].
    """

    data: ElementType
    weights: ElementType
    sums: ElementType
    group: int = 1
    signed_data: bool = True
    spare_registers: int = 1
    """Needed beside the sums and one step's weights."""
    row_multiple: int = 1
    ways: int = 1
    """Where channels are too few for a vector, so many neighbouring lanes share one. See `split`."""

    @property
    def terms(self) -> int:
        """The products that one step adds to a lane."""
        return self.group // self.ways

    def channels(self, isa: InstructionSet) -> int:
        """In a vector."""
        return isa.lanes // self.ways

    def split(self, ways: int) -> "DotInstruction":
        """With a step that is `ways` times as deep, for as many times fewer channels.

        Each of a channel's lanes sums its own part of the terms, and `finish` adds them up.
        """
        return replace(self, group=self.group * ways, ways=ways)

    def start(self, rows: int, biases: Sequence[Value]) -> Accumulators:
        if self.ways > 1:
            lanes, count = range(biases[0].code.isa.lanes), biases[0].lanes
            biases = [x.shuffle([count if i % self.ways else i // self.ways for i in lanes]) for x in biases]
        return [[Variable(bias) for bias in biases] for _ in range(rows)]

    def load_weights(self, address: Value, vectors: int) -> list[Value]:
        isa = address.code.isa
        count = isa.lanes * self.terms
        if isa.has("neon") and self.weights is I16 and vectors % 2 == 0:  # smlal2 takes the upper half
            pairs = [(address + 8 * i).load(I16, 2 * count) for i in range(0, vectors, 2)]
            return [pair.shuffle(range(i, i + count)) for pair in pairs for i in (0, count)]
        places = [address + i * count * self.weights.size for i in range(vectors)]
        return [place.load(self.weights, count).to(self.data) for place in places]

    def steps_per_load(self, isa: InstructionSet) -> int:
        """Arm multiplies by any lane of a register, so there one load of a row serves several steps."""
        return 4 if isa.has("neon") and self.ways == 1 and self.group * self.data.size <= 4 else 1

    def steps(self, tile: Accumulators, rows: Sequence[Value], weights: Sequence[Value]) -> None:
        """One for each address of weights, of which there are at most `steps_per_load`."""
        if len(weights) == 1:
            self.step(tile, rows, weights[0])
        else:
            self._steps_of_one_load(tile, rows, weights)

    def step(self, tile: Accumulators, rows: Sequence[Value], weights: Value) -> None:
        self._multiply(tile, map(self._broadcast, rows), weights)

    def _steps_of_one_load(self, tile: Accumulators, rows: Sequence[Value], weights: Sequence[Value]) -> None:
        loaded = [row.load(self.data if self.group == 1 else I32, len(weights)) for row in rows]
        for lane, address in enumerate(weights):
            self._multiply(
                tile, [x.shuffle([lane] * x.code.isa.lanes).bits_as(self.data) for x in loaded], address
            )

    def _multiply(self, tile: Accumulators, rows: Iterable[Value], weights: Value) -> None:
        loaded = self.load_weights(weights, len(tile[0]))
        for sums, data in zip(tile, rows, strict=True):
            for start in range(0, len(sums), 2):
                self._accumulate_pair(sums[start : start + 2], data, loaded[start : start + 2])

    def _broadcast(self, row: Value) -> Value:
        """One step's data, over and over.

        A load can do that without a shuffle, in pieces of 32 bits or more.
        """
        lanes = row.code.isa.lanes
        if self.group == 1:
            return row.load(self.data).splat(lanes)
        if self.ways == 2:
            return row.load(F64).splat(lanes // 2).bits_as(self.data)
        words = row.load(I32, self.ways) if self.ways > 1 else row.load(I32).splat(1)
        return words.shuffle([i % self.ways for i in range(lanes)]).bits_as(self.data)

    def _accumulate_pair(self, totals: Sequence[Variable], data: Value, weights: Sequence[Value]) -> None:
        isa = data.code.isa
        if self.terms == 2 and really_has(isa, "avx2") and not for_bytes(isa):
            # Two multiplies and then two additions share the ports better than taking turns does.
            products = [pinned(_pairwise_products(data, w)) for w in weights]
            for total, product in zip(totals, products, strict=True):
                total.value = pinned(total.value + product)
            return
        for total, vector in zip(totals, weights, strict=True):
            total.value = self.accumulate(total.value, data, vector)

    def finish(self, tile: Accumulators) -> list[list[Value]]:
        """For each row, vectors that hold its channels in order."""
        rows = [[total.value for total in sums] for sums in tile]
        if self.ways == 1:
            return rows
        if len(rows[0]) > 1:
            return [_neighbours_added(row, self.ways) for row in rows]
        count, vectors = rows[0][0].lanes // self.ways, _neighbours_added([x for (x,) in rows], self.ways)
        starts = (divmod(i, self.ways) for i in range(len(rows)))
        return [[vectors[i].shuffle(range(j * count, (j + 1) * count))] for i, j in starts]

    def accumulate(self, total: Value, data: Value, weights: Value) -> Value:
        code, isa, lanes = total.code, total.code.isa, total.lanes
        if self.terms == 1:
            result = total.fma(data.to(self.sums), weights.to(self.sums))
            return pinned(result) if isa.has("neon") and self.sums is F32 else result
        if self.data is BF16:
            if really_has(isa, "avx512bf16"):
                pairs = data.bits_as(_LLVM_BFLOAT), weights.bits_as(_LLVM_BFLOAT)
                return code.call("llvm.x86.avx512bf16.dpbf16ps.512", F32, lanes, total, *pairs)
            return _add_bfloat16_pairs(total, data.bits_as(I32), weights.bits_as(I32))
        if really_has(isa, "avx512vnni") or really_has(isa, "avxvnni"):
            name = "vpdpbusd" if self.data is I8 else "vpdpwssd"
            # LLVM upgrades this older signature, on 32-bit lanes, to whichever it uses now.
            operands = total, data.bits_as(I32), weights.bits_as(I32)
            return code.call(f"llvm.x86.avx512.{name}.{32 * lanes}", I32, lanes, *operands)
        if really_has(isa, "dotprod"):
            # Only the last operand can be one lane of a register.
            return code.call("llvm.aarch64.neon.sdot.v4i32.v16i8", I32, lanes, total, weights, data)
        return total + _group_sums(data.to(I32, self.signed_data) * weights.to(I32), self.terms)


class MatrixInstruction(DotInstruction):
    """Arm's smmla and bfmmla: two rows of eight bytes times two channels, into a 2x2 block of sums."""

    def start(self, rows: int, biases: Sequence[Value]) -> Accumulators:
        blocks = [bias.shuffle([i, i + 1] * 2) for bias in biases for i in (0, 2)]
        return super().start(rows // 2, blocks)

    def steps_per_load(self, isa: InstructionSet) -> int:
        return 2

    def step(self, tile: Accumulators, rows: Sequence[Value], weights: Value) -> None:
        pairs = zip(rows[::2], rows[1::2], strict=True)
        self._multiply(tile, [a.load(I64).splat(2).with_lane(1, b.load(I64)) for a, b in pairs], weights)

    def _steps_of_one_load(self, tile: Accumulators, rows: Sequence[Value], weights: Sequence[Value]) -> None:
        loaded = [row.load(I64, 2) for row in rows]
        for half, address in enumerate(weights):
            pairs = zip(loaded[::2], loaded[1::2], strict=True)
            self._multiply(tile, [a.shuffle([half, half + 2], b) for a, b in pairs], address)

    def _multiply(self, tile: Accumulators, rows: Iterable[Value], weights: Value) -> None:
        pairs = [pair.bits_as(self.data) for pair in rows]
        for i, column in enumerate(zip(*tile, strict=True)):
            vector = (weights + 16 * i).load(self.weights, 2 * self.group)
            for total, data in zip(column, pairs, strict=True):
                total.value = self.accumulate(total.value, data, vector)

    def finish(self, tile: Accumulators) -> list[list[Value]]:
        return [
            [
                left.shuffle([i, i + 1, i + 4, i + 5], right)
                for left, right in zip(s[::2], s[1::2], strict=True)
            ]
            for s in super().finish(tile)
            for i in (0, 2)
        ]

    def accumulate(self, total: Value, data: Value, weights: Value) -> Value:
        code = total.code
        if self.data is BF16:
            if really_has(code.isa, "bf16"):
                matrices = data.bits_as(_LLVM_BFLOAT), weights.bits_as(_LLVM_BFLOAT)
                return code.call("llvm.aarch64.neon.bfmmla", F32, 4, total, *matrices)
            for i in (0, 1):
                pairs = data.bits_as(I32).shuffle([i, i, i + 2, i + 2])
                total = _add_bfloat16_pairs(total, pairs, weights.bits_as(I32).shuffle([i, i + 2] * 2))
            return total
        if really_has(code.isa, "i8mm"):
            return code.call("llvm.aarch64.neon.smmla.v4i32.v16i8", I32, 4, total, data, weights)
        rows = data.shuffle([*range(8)] * 2 + [*range(8, 16)] * 2)
        return total + _group_sums(rows.to(I32) * weights.shuffle([*range(16)] * 2).to(I32), 8)


@dataclass(frozen=True)
class CodeInstruction(DotInstruction):
    """Signed bytes of data times the unsigned codes of low-bit weights, over one block of at most 32.

    Its tile is one of floats, since each block's sum is scaled before it is added.
    """

    def zeros(self, code: Code) -> Value:
        lanes = code.isa.lanes
        return (
            code.constant(0, I16, 2 * lanes) if self._adds_words(code.isa) else code.constant(0, I32, lanes)
        )

    def _adds_words(self, isa: InstructionSet) -> bool:
        """Products with codes of at most 4 bits cannot saturate vpmaddubsw, nor can a block's overflow."""
        return really_has(isa, "avx2") and not for_bytes(isa)

    def accumulate(self, total: Value, data: Value, weights: Value) -> Value:
        code, isa = total.code, total.code.isa
        if self._adds_words(isa):
            name = "avx512.pmaddubs.w.512" if isa.has("avx512f") else "avx2.pmadd.ub.sw"
            return pinned(total + code.call(f"llvm.x86.{name}", I16, total.lanes, weights, data))
        unsigned_first = DotInstruction(I8, I8, I32, 4, signed_data=has_signed_codes(isa))
        return pinned(unsigned_first.accumulate(total, weights, data))

    def block_sum(self, total: Value) -> Value:
        """As int32."""
        return _pairwise_products(total, total.like(1)) if total.element is I16 else total


def _neighbours_added(vectors: list[Value], ways: int) -> list[Value]:
    """The sums of each `ways` lanes, in as few vectors as hold them."""
    even = range(0, 2 * vectors[0].lanes, 2)
    for _ in range(ways.bit_length() - 1):
        pairs = zip_longest(vectors[::2], vectors[1::2])
        vectors = [a.shuffle(even, b) + a.shuffle([i + 1 for i in even], b) for a, b in pairs]
    return vectors


def _pairwise_products(a: Value, b: Value) -> Value:
    name = "avx512.pmaddw.d.512" if a.code.isa.has("avx512f") else "avx2.pmadd.wd"
    return a.code.call(f"llvm.x86.{name}", I32, a.code.isa.lanes, a, b)


def _add_bfloat16_pairs(total: Value, a: Value, b: Value) -> Value:
    """In emulation. Each lane of 32 bits holds a pair."""
    total = total.fma((a << 16).bits_as(F32), (b << 16).bits_as(F32))
    return total.fma((a & -65536).bits_as(F32), (b & -65536).bits_as(F32))


def _group_sums(products: Value, group: int) -> Value:
    return reduce(Value.__add__, (products.shuffle(range(i, products.lanes, group)) for i in range(group)))


FLOATS = DotInstruction(F32, F32, F32)
DOUBLES = DotInstruction(F64, F64, F64)
"""Exact for the sums of 16-bit data, where they could outgrow int32."""


def for_words(isa: InstructionSet, byte_weights: bool = False) -> DotInstruction:
    """Exact for any 8-bit values less their zero points. Weights kept as bytes are widened at each use."""
    weights = I8 if byte_weights else I16
    if not isa.has("avx2"):
        return DotInstruction(I16, weights, I32, spare_registers=2)
    return DotInstruction(I16, weights, I32, 2, spare_registers=1 if for_bytes(isa) else 2)


def for_bytes(isa: InstructionSet, matrices: bool = True) -> DotInstruction | None:
    """The dot product of bytes with signed bytes, if there is one that cannot saturate."""
    if matrices and isa.has("i8mm"):
        return MatrixInstruction(I8, I8, I32, 8, spare_registers=5, row_multiple=2)
    if isa.has("dotprod"):
        return DotInstruction(I8, I8, I32, 4)
    if isa.has("avx512vnni") or isa.has("avxvnni"):
        return DotInstruction(I8, I8, I32, 4, signed_data=False)
    return None


def for_bfloat16(isa: InstructionSet) -> DotInstruction | None:
    """The product of bfloat16 values with float32 sums, if there is one."""
    if isa.has("bf16"):
        return MatrixInstruction(BF16, BF16, F32, 4, spare_registers=5, row_multiple=2)
    return DotInstruction(BF16, BF16, F32, 2) if isa.has("avx512bf16") else None


def has_signed_codes(isa: InstructionSet) -> bool:
    """Arm's dot product takes signed bytes on both sides, so there codes of 8 bits are stored less 128."""
    return isa.has("dotprod")


def for_codes(isa: InstructionSet, bits: int) -> CodeInstruction | None:
    """The integer instruction for low-bit weights, if there is an exact one that is quicker than floats."""
    if for_bytes(isa) or (isa.has("avx2") and bits <= 4):
        return CodeInstruction(I8, I8, F32, 4, spare_registers=1 if for_bytes(isa) else 2)
    return None
