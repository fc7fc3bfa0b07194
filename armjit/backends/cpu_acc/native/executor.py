"""The native side of a run: the executor, which walks a table of kernels, and the workers that help with it.

Each thread has a share of a kernel's tiles, so that it meets the same data from layer to layer. It claims
them one by one from an atomic counter, then takes what is left of the others' shares. So the caller can
finish alone, and waits only for tiles that a worker has begun.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from armjit.backends.cpu_acc.instruction_sets import InstructionSet
from armjit.backends.cpu_acc.ir.buffers import FAULT
from armjit.backends.cpu_acc.kernels.arguments import Arguments, Integer, Number, Pointer, Scalar
from armjit.backends.cpu_acc.kernels.kernel import Kernel
from armjit.backends.cpu_acc.native import abi
from armjit.backends.cpu_acc.native.binder import interpret
from armjit.backends.cpu_acc.staging import F64, I32, I64, POINTER, Code, Value, Variable
from armjit.backends.cpu_acc.staging.code import ArrayValue
from armjit.backends.cpu_acc.staging.values import BOOL
from armjit.backends.cpu_acc.staging.vectors import flush_denormals, pause

_SPIN_NANOSECONDS = 500_000
"""How long an idle worker stays awake: longer than the gap between two runs in a loop."""
_YIELD_NANOSECONDS = 10_000
"""How long a thread spins before it offers its CPU to another."""
_SPINS_PER_CLOCK_READING = 32
_CPU_SET_BYTES = 128
_EARLY_RUNS, _TRIAL_RUNS, _TRIAL_PERIOD = 3, 8, 128
_CYCLES_PER_PAUSE = 300_000_000
"""A longer run returns to Python in between, so that Ctrl-C is heard."""
_CYCLES_PER_ENTRY = 100


def _read(address: Value) -> Value:
    return address.code.emit(f"load atomic i64, {address} acquire, align 8", I64)


def _publish(address: Value, value: Value) -> None:
    address.code.do(f"store atomic {value}, {address} release, align 8")


def _update(address: Value, operation: str, value: Value | int) -> Value:
    """Change a word atomically, and give what it held."""
    return address.code.emit(f"atomicrmw {operation} {address}, {address.code.integer(value)} acq_rel", I64)


def _invoke(function: Value, *operands: Value) -> None:
    function.code.do(f"call void {function.name}({', '.join(map(str, operands))})")


def _now(code: Code) -> Value:
    """The monotonic clock, in nanoseconds."""
    first = code.stack(16)
    second, clock = first + 8, code.isa.platform.system.clock_id
    if clock is None:
        code.call("QueryPerformanceCounter", I32, 0, first)
        code.call("QueryPerformanceFrequency", I32, 0, second)
        return (first.load(I64).to(F64) * 1e9 / second.load(I64).to(F64)).to(I64)
    code.call("clock_gettime", I32, 0, code.constant(clock, I32), first)
    return first.load(I64) * 1_000_000_000 + second.load(I64)


class _Waiting:
    """A thread's busy wait. It goes by the clock, as a pause takes 50 ns on one core and none on another."""

    def __init__(self, code: Code) -> None:
        self._code = code
        self._spins, self._since, self._yielded = (code.variable(0) for _ in range(3))

    def restart(self) -> None:
        self._spins.value = self._code.constant(0)

    def spin(self, after_yield: Callable[[Value], None] = lambda waited: None) -> None:
        """One turn. Now and then it offers the CPU to others, and tells `after_yield` the time so far."""
        code = self._code
        pause(code)
        self._spins.value += 1
        with code.when((self._spins.value % _SPINS_PER_CLOCK_READING).equals(0)):
            now = _now(code)
            with code.when(self._spins.value.equals(_SPINS_PER_CLOCK_READING)):
                self._since.value = self._yielded.value = now
            with code.when(now - self._yielded.value > _YIELD_NANOSECONDS):
                code.call(code.isa.platform.system.yield_function, I32, 0)
                self._yielded.value = now
                after_yield(now - self._since.value)


def _share(pool: Value, thread: Value) -> Value:
    return pool + abi.SHARES + thread * abi.LINE


def _step_aside(code: Code, pool: Value) -> None:
    """Move a worker off the caller's CPU. In a virtual machine, Linux may leave the two there for seconds."""
    if not code.isa.platform.system.has_affinity:
        return
    cpu = code.call("sched_getcpu", I32, 0).to(I64)
    with code.when(cpu.equals(_read(pool + abi.CALLERS_CPU)) & cpu.within(8 * _CPU_SET_BYTES)):
        mask = code.stack(_CPU_SET_BYTES)
        this_thread = code.constant(0, I32), code.constant(_CPU_SET_BYTES), mask
        with code.when(code.call("sched_getaffinity", I32, 0, *this_thread).equals(0)):
            word = mask + (cpu >> 6) * 8
            allowed = word.load(I64)
            for bits in (allowed & ~(code.constant(1) << (cpu & 63)), allowed):
                word.store(bits)
                code.call("sched_setaffinity", I32, 0, *this_thread)


def _work(code: Code, pool: Value, thread: Value) -> None:
    """Run tiles until no share has any left."""
    threads, done = (pool + abi.THREADS).load(I64), code.variable(0)
    with code.loop(0, threads, never_empty=True) as turn:
        other = thread + turn
        share = _share(pool, (other < threads).where(other, other - threads))
        with code.repeat() as leave_if:
            leave_if(_read(share + abi.LEFT) <= 0)
            left = _update(share + abi.LEFT, "sub", 1)
            leave_if(left <= 0)
            # Only a claimed tile keeps the caller from moving on, so the job is read after the claim.
            tile = (share + abi.END).load(I64) - left
            scratch = (pool + abi.SCRATCH).load(POINTER) + thread * (pool + abi.SCRATCH_BYTES).load(I64)
            function, arguments = ((pool + field).load(POINTER) for field in (abi.FUNCTION, abi.ARGUMENTS))
            _invoke(function, arguments, tile, tile + 1, scratch)
            done.value += 1
    with code.when(done.value > 0):
        _update(pool + abi.DONE, "add", done.value)


def _share_out(code: Code, pool: Value, entry: "_Entry", first: Value, last: Value) -> None:
    threads, tiles = (pool + abi.THREADS).load(I64), last - first
    (pool + abi.FUNCTION).store(entry.function)
    (pool + abi.ARGUMENTS).store(entry.arguments)
    (pool + abi.SCRATCH).store(entry.scratch)
    (pool + abi.SCRATCH_BYTES).store(entry.scratch_bytes)
    goal = _read(pool + abi.DONE) + tiles
    with code.loop(0, threads, never_empty=True) as thread:
        start, end = ((tiles * i + threads - 1) // threads for i in (thread, thread + 1))
        (_share(pool, thread) + abi.END).store(first + end)
        _publish(_share(pool, thread) + abi.LEFT, end - start)
    with code.when(_read(pool + abi.SLEEPERS) > 0), code.loop(1, threads) as thread:
        # A worker that is just falling asleep is missed. Only this one kernel then lacks its help.
        share = _share(pool, thread)
        with code.when(_update(share + abi.ASLEEP, "xchg", 0).differs(0)):
            code.call_for_effect("PyThread_release_lock", (share + abi.LOCK).load(POINTER))
    _work(code, pool, code.constant(0))
    waiting = _Waiting(code)
    with code.repeat() as leave_if:
        leave_if(_read(pool + abi.DONE) >= goal)
        waiting.spin()


class ExecutorArguments(Arguments):
    """The first words of a table. `abi` has them in the same order, for the code that a warm start needs."""

    entries: Pointer
    patches: Pointer
    patch_count: Integer
    pool: Pointer
    stamps: Pointer
    """For a profile: each entry's nanoseconds, and how often it has run."""
    trials: Pointer
    binder: Pointer
    status: Number
    """Only its address is used: the words that change during a run start there."""

    def word(self, index: int) -> Value:
        """The address of one of the table's words."""
        return self.status + 8 * (index - abi.STATUS)


class _Entry(NamedTuple):
    function: Value
    arguments: Value
    tiles: Value
    shared: Value
    cycles: Value
    scratch: Value
    scratch_bytes: Value

    @staticmethod
    def at(entries: Value, number: Value) -> "_Entry":
        start, pointers = entries + number * (8 * len(abi.ENTRY_FIELDS)), ("function", "arguments", "scratch")
        fields = enumerate(abi.ENTRY_FIELDS)
        return _Entry(
            **{name: (start + 8 * i).load(POINTER if name in pointers else I64) for i, name in fields}
        )


class WorkerArguments(Arguments):
    pool: Pointer
    number: Integer


class _Trials:
    """Now and then a short program runs a few times the other way, alone or with help, and keeps the quicker.

    The results are the same either way.
    """

    def __init__(self, arguments: ExecutorArguments) -> None:
        code, memory = arguments.trials.code, arguments.trials
        self._wanted = arguments.trials.is_set()
        self._runs, self._alone, self._usual, self._other = (memory + 8 * i for i in range(4))
        self._start, self.alone = code.variable(0), code.variable(0)
        with code.when(self._wanted):
            trying = (self._phase() - _TRIAL_RUNS).within(_TRIAL_RUNS)
            self.alone.value = self._alone.load(I64) ^ trying.to(I64)
            with code.when(self._phase() < 2 * _TRIAL_RUNS):
                self._start.value = _now(code)

    def _phase(self) -> Value:
        return self._runs.load(I64) % _TRIAL_PERIOD

    def finish(self) -> None:
        code = self._wanted.code
        with code.when(self._wanted):
            phase = self._phase()
            with code.when(phase < 2 * _TRIAL_RUNS):
                record = (phase < _TRIAL_RUNS).where(self._usual, self._other)
                elapsed, is_first = _now(code) - self._start.value, (phase % _TRIAL_RUNS).equals(0)
                record.store(is_first.where(elapsed, elapsed.min(record.load(I64))))
            # Where help clearly pays, a whole trial without it would cost too much.
            is_far_slower = self._other.load(I64) * 4 > self._usual.load(I64) * 5
            with code.when(
                phase.equals(_TRIAL_RUNS + _EARLY_RUNS - 1) & self.alone.value.differs(0) & is_far_slower
            ):
                self._runs.store(self._runs.load(I64) + (_TRIAL_RUNS - _EARLY_RUNS))
            with code.when(phase.equals(2 * _TRIAL_RUNS) & (self._other.load(I64) < self._usual.load(I64))):
                self._alone.store(self._alone.load(I64) ^ 1)
            self._runs.store(self._runs.load(I64) + 1)


@dataclass(frozen=True)
class Executor:
    """Runs a table's entries until the status is set or the last is done.

    It has no tiles. For scratch memory it gets the tuple of the caller's arrays.
    """

    threaded: bool

    name = "executor"

    def emit(
        self, code: Code, arguments: ExecutorArguments, first: Value, last: Value, scratch: Value
    ) -> None:
        def data_of(number: Value) -> Value:
            return ((scratch + abi.TUPLE_ITEMS + number * 8).load(POINTER) + abi.ARRAY_DATA).load(POINTER)

        apply_patches(code, arguments, data_of)
        restore_denormals = flush_denormals(code)
        if self.threaded:
            trials, pool = _Trials(arguments), arguments.pool
            # While another caller has the pool, this one works alone.
            helped = code.variable(0)
            with (
                code.when(trials.alone.value.equals(0)),
                code.when(_update(pool + abi.OWNED, "xchg", 1).equals(0)),
            ):
                helped.value = code.constant(1)
                if code.isa.platform.system.has_affinity:
                    _publish(pool + abi.CALLERS_CPU, code.call("sched_getcpu", I32, 0).to(I64))
            walk(code, arguments, helped.value)
            with code.when(helped.value.differs(0)):
                _publish(pool + abi.OWNED, code.constant(0))
            trials.finish()
        else:
            walk(code, arguments, None)
        restore_denormals()


def apply_patches(code: Code, arguments: ExecutorArguments, data_of: Callable[[Value], Value]) -> None:
    """`data_of` gives the address of the caller's array of some number."""
    with code.loop(0, arguments.patch_count) as i:
        patch = arguments.patches + i * (8 * abi.PATCH_WORDS)
        patch.load(POINTER).store(data_of((patch + 8).load(I64)) + (patch + 16).load(I64))


def walk(code: Code, arguments: ExecutorArguments, helped: Value | None) -> None:
    """Whenever the entries up to STOP are done, the binder, if there is one, says which come next."""
    status, following, stop = map(arguments.word, (abi.STATUS, abi.NEXT, abi.STOP))
    status.store(code.constant(abi.DONE_RUNNING))
    spent = code.variable(0)
    with code.repeat() as leave_if:
        with code.when(following.load(I64).equals(stop.load(I64))):
            following.store(arguments.binder.is_set().where(stop.load(I64), 0))
            leave_if(~arguments.binder.is_set())
            _invoke(arguments.binder, arguments.word(0), *[code.constant(0)] * 3)
            leave_if(following.load(I64).equals(stop.load(I64)))
        with code.when(spent.value > _CYCLES_PER_PAUSE):
            status.store(code.constant(abi.PAUSED))
            leave_if(code.constant(1, BOOL))
        spent.value += _run_next_entry(code, arguments, helped) + _CYCLES_PER_ENTRY
        leave_if(status.load(I64).differs(abi.DONE_RUNNING))


def _run_next_entry(code: Code, arguments: ExecutorArguments, helped: Value | None) -> Value:
    """Or the next part of it, if it is too long to run without a pause. It gives the entry's cycles."""
    number, first = (arguments.word(index).load(I64) for index in (abi.NEXT, abi.TILE))
    entry = _Entry.at(arguments.entries, number)
    last, started = Variable(entry.tiles), code.variable(0)
    with code.when(entry.cycles > _CYCLES_PER_PAUSE):
        last.value = (first + entry.tiles // (entry.cycles // _CYCLES_PER_PAUSE + 1) + 1).min(entry.tiles)
    with code.when(arguments.stamps.is_set()):
        started.value = _now(code)
    with code.when(first < last.value):
        alone = partial(_invoke, entry.function, entry.arguments, first, last.value, entry.scratch)
        if helped is None:
            alone()
        else:
            together = partial(_share_out, code, arguments.pool, entry, first, last.value)
            code.either((helped & entry.shared).differs(0), together, alone)
    # After a fault, NEXT still names the entry that has it.
    is_done = (last.value >= entry.tiles) & arguments.word(abi.STATUS).load(I64).equals(abi.DONE_RUNNING)
    arguments.word(abi.TILE).store(is_done.where(0, last.value))
    arguments.word(abi.NEXT).store(number + is_done.to(I64))
    with code.when(arguments.stamps.is_set()):
        for i, amount in enumerate((_now(code) - started.value, is_done.to(I64))):
            total = arguments.stamps + number * 16 + 8 * i
            total.store(total.load(I64) + amount)
    return entry.cycles


@dataclass(frozen=True)
class Binder:
    """Given the tuple of the inputs as scratch memory, it starts a run. Otherwise it goes on."""

    name = "binder"

    def emit(
        self, code: Code, arguments: ExecutorArguments, first: Value, last: Value, scratch: Value
    ) -> None:
        any_length, start = code.constant(2**32), arguments.word(abi.INSTRUCTIONS).load(POINTER)
        words = ArrayValue(arguments.word(0), np.dtype(np.int64), [any_length])
        instructions = ArrayValue(start, np.dtype(np.uint32), [any_length, code.constant(4)])
        code.call_plain(interpret, [words, instructions, code.emit(f"ptrtoint {scratch} to i64", I64)])


@dataclass(frozen=True)
class Worker:
    """A thread's start routine: its one argument points into its own line of the pool. It never returns."""

    name = "worker"

    def emit(self, code: Code, arguments: WorkerArguments, first: Value, last: Value, scratch: Value) -> None:
        pool, thread = arguments.pool, arguments.number
        share = _share(pool, thread)
        flush_denormals(code)
        with code.repeat():
            _step_aside(code, pool)
            waiting = _Waiting(code)
            with code.repeat() as fall_asleep_if:

                def after_yield(waited: Value) -> None:
                    fall_asleep_if(waited > _SPIN_NANOSECONDS)
                    _step_aside(code, pool)

                with code.when(_read(share + abi.LEFT) > 0):
                    _work(code, pool, thread)
                    waiting.restart()
                waiting.spin(after_yield)
            # Python's locks are the same on every system and need no GIL. This one is held, so it waits.
            _update(pool + abi.SLEEPERS, "add", 1)
            _publish(share + abi.ASLEEP, code.constant(1))
            code.call(
                "PyThread_acquire_lock", I32, 0, (share + abi.LOCK).load(POINTER), code.constant(1, I32)
            )
            _update(pool + abi.SLEEPERS, "sub", 1)


def service(name: str) -> tuple[Kernel[Any], Arguments]:
    """The executor, the binder or the worker, with arguments that show only which words are pointers."""
    some = FAULT
    if name == "worker":
        return Worker(), WorkerArguments(pool=some, number=0)
    arguments = ExecutorArguments(
        entries=some,
        patches=some,
        patch_count=0,
        pool=some,
        stamps=some,
        trials=some,
        binder=some,
        status=Scalar(0, I64),
    )
    return Binder() if name == "binder" else Executor(name == "threaded executor"), arguments


def builtin_function(symbol: str, isa: InstructionSet) -> str:
    """A module with what Python calls as `service(table, arrays)`, in its convention METH_FASTCALL.

    Its `self` is an array with the service's address, and whether to release the GIL. It returns that too.
    """
    code = Code(isa)
    itself, arguments = (Value(code, name, POINTER) for name in ("%self", "%arguments"))
    words, table = ((x + abi.ARRAY_DATA).load(POINTER) for x in (itself, arguments.load(POINTER)))
    unused = code.constant(0)
    call = partial(_invoke, words.load(POINTER), table, unused, unused, (arguments + 8).load(POINTER))

    def call_without_gil() -> None:
        thread = code.call("PyEval_SaveThread", POINTER, 0)
        call()
        code.call_for_effect("PyEval_RestoreThread", thread)

    code.either((words + 8).load(I64).differs(0), call_without_gil, call)
    code.call_for_effect("Py_IncRef", itself)
    code.do(f"ret {itself}")
    return code.as_function(f"ptr @{symbol}(ptr %self, ptr %arguments, i64 %count)")
