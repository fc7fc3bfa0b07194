"""The Fourier transform of real rows whose length is a power of two.

It takes rows of floats, and stores the first half of each row's spectrum. Rows are short and many, as in a
spectrogram, so each lane of a vector has a row of its own and the butterflies need no shuffles.
"""

from dataclasses import dataclass

from armjit.backends.cpu_acc.kernels.arguments import Arguments, Integer, Pointer
from armjit.backends.cpu_acc.kernels.expression import Expression, Operands
from armjit.backends.cpu_acc.kernels.kernel import block, sweep
from armjit.backends.cpu_acc.staging import F32, I64, Code, Value


class FourierArguments(Arguments):
    source: Operands
    real: Operands
    imaginary: Operands
    order: Pointer
    turns: Pointer
    length: Integer
    given: Integer
    """How many elements a row has. The rest of `length` are zeros."""
    stages: Integer
    rows: Integer


@dataclass(frozen=True)
class Fourier:
    """Radix 2, in scratch memory, with one row in each lane. A tile is a vector of rows.

    The expressions' one outer axis runs along a row. `order` is the bit reversal, and `turns` holds the
    cosine and sine of each root of unity.
    """

    source: Expression
    real: Expression
    imaginary: Expression

    name = "fourier"

    def emit(
        self, code: Code, arguments: FourierArguments, first: Value, last: Value, scratch: Value
    ) -> None:
        lanes, length = code.isa.lanes, arguments.length

        def transform(row: Value, count: int) -> None:
            def parts(index: Value) -> tuple[Value, Value]:
                place = scratch + index * (8 * count)
                return place, place + 4 * count

            zeros = code.constant(0, F32, count)
            with code.loop(0, length) as i:
                real, imaginary = parts((arguments.order + i * 8).load(I64))
                source = self.source.cursor(code, arguments.source, [i])
                code.either(
                    i < arguments.given,
                    lambda: real.store(source.read(row, count)),
                    lambda: real.store(zeros),
                )
                imaginary.store(zeros)
            with code.loop(0, arguments.stages) as stage:
                half = code.constant(1) << stage
                with code.loop(0, length, half * 2) as start, code.loop(0, half) as k:
                    turn = arguments.turns + (k << (arguments.stages - 1 - stage)) * 8
                    cosine, sine = turn.load(F32), (turn + 4).load(F32)
                    low, high = parts(start + k), parts(start + k + half)
                    x, y = (place.load(F32, count) for place in high)
                    for a, b, turned in zip(
                        low, high, (x * cosine - y * sine, x * sine + y * cosine), strict=True
                    ):
                        kept = a.load(F32, count)
                        a.store(kept + turned)
                        b.store(kept - turned)
            with code.loop(0, length // 2 + 1) as i:
                for epilogue, operands, place in zip(
                    (self.real, self.imaginary), (arguments.real, arguments.imaginary), parts(i), strict=True
                ):
                    epilogue.cursor(code, operands, [i]).write(row, count, place.load(F32, count))

        with code.loop(first, last) as tile:
            sweep(code, *block(tile, code.constant(lanes), arguments.rows), (lanes, 1), transform)
