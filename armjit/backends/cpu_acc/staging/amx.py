"""Intel's matrix unit. It has eight registers, each of 16 rows of 64 bytes.

One instruction multiplies 16 rows of data by 16 steps of a dot instruction's weights, for 16 channels. That
takes 16 cycles, in which vpdpbusd does an eighth as much.
"""

from armjit.backends.cpu_acc.staging.code import Code
from armjit.backends.cpu_acc.staging.dot import DotInstruction
from armjit.backends.cpu_acc.staging.values import I8, I32, Int, Value
from armjit.backends.cpu_acc.staging.vectors import really_has

ROWS, ROW_BYTES = 16, 64
_REGISTERS = 8
_SHAPES = (
    b"\1".ljust(16, b"\0")  # the first palette
    + (ROW_BYTES.to_bytes(2, "little") * _REGISTERS).ljust(32, b"\0")
    + bytes([ROWS] * _REGISTERS).ljust(16, b"\0")
)


class MatrixRegisters:
    """They belong to this thread from here until `release`. In emulation they lie on the stack."""

    def __init__(self, code: Code, dot: DotInstruction) -> None:
        self._code, self._dot = code, dot
        self._memory = None if really_has(code.isa, "amx-tile") else code.stack(_REGISTERS * ROWS * ROW_BYTES)
        if self._memory is None:
            code.call_for_effect("llvm.x86.ldtilecfg", code.data("amx_shapes", _SHAPES))

    def release(self) -> None:
        """Otherwise the system would save all of them whenever it switches threads."""
        if self._memory is None:
            self._code.call_for_effect("llvm.x86.tilerelease")

    def load(self, register: int, address: Value, stride: Int) -> None:
        if self._memory is None:
            self._move("tileloadd64", register, address, stride)
            return
        with self._code.loop(0, ROWS) as row:
            self._row(register, row).store((address + row * stride).load(I32, ROWS))

    def store(self, register: int, address: Value, stride: Int) -> None:
        if self._memory is None:
            self._move("tilestored64", register, address, stride)
            return
        with self._code.loop(0, ROWS) as row:
            (address + row * stride).store(self._row(register, row).load(I32, ROWS))

    def multiply(self, sums: int, data: int, weights: int) -> None:
        code, dot = self._code, self._dot
        if self._memory is None:
            name = "llvm.x86.tdpbusd" if dot.data is I8 else "llvm.x86.tdpbf16ps"
            code.call_for_effect(name, *(code.constant(number, I8) for number in (sums, data, weights)))
            return
        with code.loop(0, ROWS) as row:
            place = self._row(sums, row)
            tile = dot.start(1, [place.load(dot.sums, ROWS)])
            with code.loop(0, ROWS) as step:
                dot.step(tile, [self._row(data, row) + step * 4], self._row(weights, step))
            place.store(tile[0][0].value)

    def _move(self, name: str, register: int, address: Value, stride: Int) -> None:
        code = self._code
        code.call_for_effect(f"llvm.x86.{name}", code.constant(register, I8), address, code.integer(stride))

    def _row(self, register: int, row: Value) -> Value:
        assert self._memory is not None
        return self._memory + (row + register * ROWS) * ROW_BYTES
