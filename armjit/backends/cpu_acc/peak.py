"""What one core of this machine can do at best, measured with the kernels' own instructions."""

import ctypes
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from armjit.backends.cpu_acc.host import select
from armjit.backends.cpu_acc.instruction_sets import InstructionSet
from armjit.backends.cpu_acc.kernels.kernel import Kernel
from armjit.backends.cpu_acc.native import loader
from armjit.backends.cpu_acc.native.memory import address_of, aligned
from armjit.backends.cpu_acc.staging import Arguments, Code, Value, multipliers
from armjit.backends.cpu_acc.staging.multipliers import Multiplier

_ROWS, _VECTORS = 6, 2
_STEPS_PER_TURN = 4
_TURNS = 100_000
_COPY_BYTES = 4 << 20
_REPEATS = 7


class Peak(NamedTuple):
    """Each per second. `bytes` counts what a copy of a few megabytes reads and writes."""

    float32_macs: float
    int8_macs: float
    bytes: float


@dataclass(frozen=True)
class _Multiplying:
    """A tile is a few steps of a product whose operands never leave the first-level cache."""

    multiplier: Multiplier

    name = "peak"

    def emit(self, code: Code, arguments: Arguments, first: Value, last: Value, scratch: Value) -> None:
        tile = self.multiplier.start(
            _ROWS, [code.constant(0, self.multiplier.sums, code.isa.lanes)] * _VECTORS
        )
        with code.loop(first, last) as turn:
            start = scratch + (turn & 7) * 64
            for step in range(_STEPS_PER_TURN):
                rows = [start + (8 * step + 1024 * row) for row in range(_ROWS)]
                self.multiplier.step(tile, rows, start + (8192 + 256 * step))
        for row, sums in enumerate(self.multiplier.finish(tile)):
            (scratch + (12288 + 64 * row)).store(sums[0] + sums[1])


def _macs_per_second(multiplier: Multiplier, isa: InstructionSet) -> float:
    kernel: Kernel = _Multiplying(multiplier)
    symbol = loader.symbol_of(kernel, isa)
    address = (loader.find(symbol) or loader.build(symbol, kernel, (), isa)).address
    function, memory = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4)(address), aligned(16384)
    memory[:] = 0
    seconds = _quickest(lambda: function(0, 0, _TURNS, address_of(memory)))
    return _TURNS * _STEPS_PER_TURN * _ROWS * _VECTORS * isa.lanes * multiplier.group / seconds


def _quickest(work: Callable[[], object]) -> float:
    times = []
    for _ in range(_REPEATS):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


@cache
def measure_peak(instruction_set: str | None = None) -> Peak:
    isa = select(instruction_set)
    source, target = np.ones(_COPY_BYTES, np.uint8), np.ones(_COPY_BYTES, np.uint8)
    return Peak(
        _macs_per_second(multipliers.FLOATS, isa),
        _macs_per_second(multipliers.for_bytes(isa) or multipliers.for_words(isa), isa),
        2 * _COPY_BYTES / _quickest(lambda: np.copyto(target, source)),
    )
