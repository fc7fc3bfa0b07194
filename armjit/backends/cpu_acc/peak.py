"""What one core of this machine can do at best, measured with the kernels' own instructions."""

import ctypes
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from armjit.backends.cpu_acc.host import select
from armjit.backends.cpu_acc.instruction_sets import InstructionSet
from armjit.backends.cpu_acc.kernels.arguments import Arguments
from armjit.backends.cpu_acc.native import loader
from armjit.backends.cpu_acc.native.memory import address_of, aligned
from armjit.backends.cpu_acc.staging import Code, Value
from armjit.backends.cpu_acc.staging.dot import FLOATS, DotInstruction, for_bytes, for_words
from armjit.backends.interface import Peak

_ROWS, _VECTORS = 6, 2
_STEPS_PER_TURN = 4
_TURNS = 100_000
_COPY_BYTES = 4 << 20
_REPEATS = 7


@dataclass(frozen=True)
class _Multiplying:
    """A tile is a few steps of the microkernel whose operands never leave the first-level cache."""

    dot: DotInstruction

    name = "peak"

    def emit(self, code: Code, arguments: Arguments, first: Value, last: Value, scratch: Value) -> None:
        tile = self.dot.start(_ROWS, [code.constant(0, self.dot.sums, code.isa.lanes)] * _VECTORS)
        with code.loop(first, last) as turn:
            start = scratch + (turn & 7) * 64
            for step in range(_STEPS_PER_TURN):
                rows = [start + (8 * step + 1024 * row) for row in range(_ROWS)]
                self.dot.step(tile, rows, start + (8192 + 256 * step))
        for row, sums in enumerate(self.dot.finish(tile)):
            (scratch + (12288 + 64 * row)).store(sums[0] + sums[1])


def _macs_per_second(dot: DotInstruction, isa: InstructionSet) -> float:
    kernel = _Multiplying(dot)
    symbol = loader.symbol_of(kernel, isa)
    address = (loader.find(symbol) or loader.build(symbol, kernel, Arguments(), isa)).address
    function, memory = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4)(address), aligned(16384)
    memory[:] = 0
    seconds = _quickest(lambda: function(0, 0, _TURNS, address_of(memory)))
    return _TURNS * _STEPS_PER_TURN * _ROWS * _VECTORS * isa.lanes * dot.group / seconds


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
        _macs_per_second(FLOATS, isa),
        _macs_per_second(for_bytes(isa) or for_words(isa), isa),
        2 * _COPY_BYTES / _quickest(lambda: np.copyto(target, source)),
    )
