"""The two functions that a C program calls, and the constants that they start from.

All that changes lies in the caller's arena:

    | addresses, runs | table | arrays' addresses | state | next state | spare results | regions |

The first run copies the table there and relocates it. That happens again if the arena or the code has moved,
so a program may copy an arena to save the state, even for a later process.
"""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from armjit.backends.cpu_acc.export.backend import Unloaded
from armjit.backends.cpu_acc.instruction_sets import InstructionSet
from armjit.backends.cpu_acc.kernels.arguments import loaded
from armjit.backends.cpu_acc.native import abi, executor
from armjit.backends.cpu_acc.native.features import feature_mask, present_features
from armjit.backends.cpu_acc.rounding import round_up
from armjit.backends.cpu_acc.staging import I8, I32, I64, POINTER, Code, Int, Value
from armjit.backends.cpu_acc.staging.values import BOOL
from armjit.backends.cpu_acc.staging.vectors import flush_denormals
from armjit.system.limits import limits
from armjit.tensors import Array

BINDER = "binder"
_LINE = 64
_MARK, _OWN_ADDRESS, _CONSTANTS_ADDRESS, _RUNS, _TABLE = 0, 8, 16, 24, _LINE
_IS_RESET = 0x74696A6D7261  # "armjit"
_IN_ARENA, _IN_CONSTANTS, _FIRST_FUNCTION = range(3)


class Status(IntEnum):
    OK = 0
    ERROR_CPU = 1
    ERROR_NOT_RESET = 2
    ERROR_INDEX = 3
    ERROR_DATA = 4
    ERROR_TURNS = 5
    ERROR_OPERATOR = 6


_STATUSES = {
    abi.DONE_RUNNING: Status.OK,
    abi.BAD_INDEX: Status.ERROR_INDEX,
    abi.TOO_MANY_TURNS: Status.ERROR_TURNS,
    abi.RAISED: Status.ERROR_OPERATOR,
}


class Place(NamedTuple):
    """One of the caller's `inputs` or `outputs` by its number, or an offset in the `arena` or the
    `constants`.
    """

    kind: str
    number: int


class Copy(NamedTuple):
    target: Place
    source: Place
    size: int


class Image:
    """Collects the constant bytes and lays out the arena."""

    def __init__(self) -> None:
        self.parts: list[Array] = []
        self._constant_bytes = self.arena_bytes = 0

    def add_constant(self, array: Array) -> Place:
        start = self._constant_bytes
        self.parts += [
            np.ascontiguousarray(array).reshape(-1).view(np.uint8),
            np.zeros(-array.nbytes % _LINE, np.uint8),
        ]
        self._constant_bytes += round_up(array.nbytes, _LINE)
        return Place("constants", start)

    def reserve(self, size: int) -> Place:
        self.arena_bytes += round_up(size, _LINE)
        return Place("arena", self.arena_bytes - round_up(size, _LINE))


class Model:
    """What the two functions do. The exporter fills in `arrays` and the copies."""

    def __init__(self, workload: Unloaded | None) -> None:
        self.workload, self.image = workload, Image()
        self.image.reserve(_TABLE + (workload.executable.words.nbytes if workload else 0))
        self.arrays: list[Place] = []
        """The workload's inputs, then its outputs."""
        self.at_reset: list[Copy] = []
        self.after_run: list[Copy] = []

    @property
    def functions(self) -> list[str]:
        if not self.workload:
            return []
        executable = self.workload.executable
        return [*{kernel.symbol: None for kernel in executable.kernels}, *[BINDER] * executable.has_program]


def _relocatable_table(model: Model) -> tuple[Array, Array]:
    """The words, and pairs of a word's offset and what it counts from."""
    assert model.workload
    executable, image, functions = model.workload.executable, model.image, model.functions
    words, numbers = executable.words.copy(), {name: i for i, name in enumerate(functions, _FIRST_FUNCTION)}
    regions = [image.reserve(capacity).number for capacity in model.workload.capacities]
    origins = [
        (_IN_ARENA, _TABLE),
        *((numbers[kernel.symbol], 0) for kernel in executable.kernels),
        *((_IN_ARENA, offset) for offset in regions),
        *((_IN_CONSTANTS, image.add_constant(array).number) for array in executable.constants),
    ]
    pairs = []
    for index, origin in executable.relocations.tolist():
        words[index] += origins[origin][1]
        pairs.append((8 * index, origins[origin][0]))
    for region, offset, capacity in zip(executable.regions, regions, model.workload.capacities, strict=True):
        words[region.words + abi.REGION_ADDRESS], words[region.words + abi.REGION_CAPACITY] = offset, capacity
        pairs.append((8 * (region.words + abi.REGION_ADDRESS), _IN_ARENA))
    if executable.has_program:
        pairs.append((8 * abi.BINDER, numbers[BINDER]))
    words[abi.LOOP_TURNS] = limits.loop_turns
    return words, np.array(pairs, np.int32)


class _Frame:
    """The addresses that one of the functions has."""

    def __init__(self, code: Code) -> None:
        self.code, self.arena = code, Value(code, "%arena", POINTER)
        self.constants = Value(code, "@constants", POINTER)

    def address(self, place: Place) -> Value:
        if place.kind in ("inputs", "outputs"):
            return (Value(self.code, f"%{place.kind}", POINTER) + 8 * place.number).load(POINTER)
        return (self.arena if place.kind == "arena" else self.constants) + place.number

    def copy(self, target: Value, source: Value, size: Int) -> None:
        operands = target, source, self.code.integer(size), self.code.constant(0, BOOL)
        self.code.call_for_effect("llvm.memcpy.p0.p0.i64", *operands)

    def make(self, copies: Sequence[Copy]) -> None:
        for target, source, size in copies:
            self.copy(self.address(target), self.address(source), size)

    def return_if(self, condition: Value, status: Value | Status) -> None:
        with self.code.when(condition):
            self.code.leave(status if isinstance(status, Value) else self.code.constant(status, I32))


def _set_up_table(frame: _Frame, model: Model) -> None:
    code, table = frame.code, frame.arena + _TABLE
    words, relocations = _relocatable_table(model)
    frame.copy(table, frame.address(model.image.add_constant(words)), words.nbytes)
    functions = [Value(code, f"@{name}", POINTER) for name in model.functions]
    origins = code.stack(8 * (_FIRST_FUNCTION + len(functions)))
    for i, origin in enumerate((frame.arena, frame.constants, *functions)):
        (origins + 8 * i).store(origin)
    pairs = frame.address(model.image.add_constant(relocations))
    with code.loop(0, relocations.nbytes, 8) as offset:
        word, origin = ((pairs + offset + i).load(I32).to(I64) for i in (0, 4))
        (table + word).store((origins + origin * 8).load(POINTER) + (table + word).load(I64))
    (frame.arena + _OWN_ADDRESS).store(frame.arena)
    (frame.arena + _CONSTANTS_ADDRESS).store(frame.constants)


def _execute(frame: _Frame, model: Model) -> None:
    code, table = frame.code, frame.arena + _TABLE
    assert model.workload
    arena, constants = ((frame.arena + x).load(POINTER) for x in (_OWN_ADDRESS, _CONSTANTS_ADDRESS))
    with code.when(arena.differs(frame.arena) | constants.differs(frame.constants)):
        _set_up_table(frame, model)
    arrays = frame.address(model.image.reserve(8 * len(model.arrays)))
    for i, place in enumerate(model.arrays):
        (arrays + 8 * i).store(frame.address(place))
    arguments = loaded(executor.service("executor")[1], table)
    assert isinstance(arguments, executor.ExecutorArguments)
    executor.apply_patches(code, arguments, lambda number: (arrays + number * 8).load(POINTER))
    (frame.arena + _RUNS).store(runs := (frame.arena + _RUNS).load(I64) + 1)
    arguments.word(abi.SEED).store(runs * -0x61C8864680B583EB)  # 2**64 over the golden ratio
    for index in (abi.NEXT, abi.TILE, abi.STATUS):
        arguments.word(index).store(code.constant(0))
    if model.workload.executable.has_program:
        code.do(
            f"call void @{BINDER}(i64 {code.emit(f'ptrtoint {table} to i64', I64).name}, i64 0, i64 0, i64 1)"
        )
        started = arguments.word(abi.STATUS).load(I64)
        frame.return_if(started.differs(abi.DONE_RUNNING) & started.differs(abi.REBOUND), Status.ERROR_DATA)
    restore_denormals = flush_denormals(code)
    with code.repeat() as leave_if:
        executor.walk(code, arguments, None)
        leave_if(arguments.word(abi.STATUS).load(I64).differs(abi.PAUSED))
    restore_denormals()
    found, status = arguments.word(abi.STATUS).load(I64), code.constant(Status.ERROR_DATA, I32)
    for own, public in _STATUSES.items():
        status = found.equals(own).where(code.constant(public, I32), status)
    frame.return_if(status.differs(Status.OK), status)


def entry_points(model: Model, name: str, isa: InstructionSet) -> str:
    """A module with both, for any CPU of the architecture. It lacks the constants and the kernels."""
    baseline = InstructionSet.named("portable", isa.platform)
    attributes = f'nounwind "target-features"="{"+neon" if isa.platform.is_arm else "+sse2"}"'
    run, reset = _Frame(Code(baseline)), _Frame(Code(baseline))
    reset.code.declarations = run.code.declarations

    run.return_if((run.arena + _MARK).load(I64).differs(_IS_RESET), Status.ERROR_NOT_RESET)
    if model.workload:
        _execute(run, model)
    run.make(model.after_run)
    run.code.do("ret i32 0")

    code, needed = reset.code, feature_mask(*isa.features)
    size = code.constant(model.image.arena_bytes)
    code.call_for_effect(
        "llvm.memset.p0.i64", reset.arena, code.constant(0, I8), size, code.constant(0, BOOL)
    )
    present = present_features(code, isa.has("amx-tile"))
    reset.return_if((present & needed).differs(needed), Status.ERROR_CPU)
    reset.make(model.at_reset)
    (reset.arena + _MARK).store(code.constant(_IS_RESET))
    code.do("ret i32 0")
    declarations = [f"declare void @{function}(i64, i64, i64, i64)" for function in model.functions]
    first = run.code.as_function(
        f"i32 @{name}_run(ptr %inputs, ptr %outputs, ptr %arena) {attributes}", declares=False
    )
    return "\n".join([first, code.as_function(f"i32 @{name}_reset(ptr %arena) {attributes}"), *declarations])
