"""The native side of a run: the executor, which walks a table of kernels, and the workers that help with it.

Each thread has a share of a kernel's tiles, so that it meets the same data from layer to layer. It claims
them one by one from an atomic counter, then takes what is left of the others' shares. So the caller can
finish alone, and waits only for tiles that a worker has begun.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from armjit.backends.cpu_acc.ir.buffers import FAULT
from armjit.backends.cpu_acc.kernels.arguments import Arguments, Integer, Pointer
from armjit.backends.cpu_acc.kernels.kernel import Kernel
from armjit.backends.cpu_acc.native import abi
from armjit.backends.cpu_acc.staging import F64, I32, I64, POINTER, Code, Value
from armjit.backends.cpu_acc.staging.vectors import flush_denormals, pause

_SPIN_NANOSECONDS = 500_000
"""How long an idle worker stays awake: longer than the gap between two runs in a loop."""
_YIELD_NANOSECONDS = 10_000
"""How long a thread spins before it offers its CPU to another."""
_SPINS_PER_CLOCK_READING = 32
_CPU_SET_BYTES = 128
_TRIAL_RUNS, _TRIAL_PERIOD = 8, 128
# CPython's and NumPy's ABI: a tuple's items follow its header, and an array starts with its data pointer.
_TUPLE_ITEMS, _ARRAY_DATA = tuple.__basicsize__, object.__basicsize__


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


def _share_out(code: Code, pool: Value, function: Value, arguments: Value, first: Value, last: Value) -> None:
    threads, tiles = (pool + abi.THREADS).load(I64), last - first
    (pool + abi.FUNCTION).store(function)
    (pool + abi.ARGUMENTS).store(arguments)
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
    scratch: Pointer
    scratch_bytes: Integer
    pool: Pointer
    stamps: Pointer
    trials: Pointer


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
            with code.when(phase.equals(2 * _TRIAL_RUNS) & (self._other.load(I64) < self._usual.load(I64))):
                self._alone.store(self._alone.load(I64) ^ 1)
            self._runs.store(self._runs.load(I64) + 1)


@dataclass(frozen=True)
class Executor:
    """Its tiles are the table's entries. For scratch memory it gets the tuple of the caller's arrays."""

    threaded: bool

    name = "executor"

    def emit(
        self, code: Code, arguments: ExecutorArguments, first: Value, last: Value, scratch: Value
    ) -> None:
        with code.loop(0, arguments.patch_count) as i:
            patch = arguments.patches + i * (8 * abi.PATCH_WORDS)
            array = (scratch + _TUPLE_ITEMS + (patch + 8).load(I64) * 8).load(POINTER)
            patch.load(POINTER).store((array + _ARRAY_DATA).load(POINTER) + (patch + 16).load(I64))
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
                (pool + abi.SCRATCH).store(arguments.scratch)
                (pool + abi.SCRATCH_BYTES).store(arguments.scratch_bytes)
                if code.isa.platform.system.has_affinity:
                    _publish(pool + abi.CALLERS_CPU, code.call("sched_getcpu", I32, 0).to(I64))
            _walk(code, arguments, first, last, helped.value)
            with code.when(helped.value.differs(0)):
                _publish(pool + abi.OWNED, code.constant(0))
            trials.finish()
        else:
            _walk(code, arguments, first, last, None)
        restore_denormals()


def _walk(code: Code, arguments: ExecutorArguments, first: Value, last: Value, helped: Value | None) -> None:
    def stamp(index: Value) -> None:
        with code.when(arguments.stamps.is_set()):
            (arguments.stamps + index * 8).store(_now(code))

    with code.loop(first, last) as i:
        stamp(i)
        entry = arguments.entries + i * (8 * abi.ENTRY_WORDS)
        call = entry.load(POINTER), (entry + 8).load(POINTER), (entry + 16).load(I64), (entry + 24).load(I64)
        alone = partial(_invoke, *call, arguments.scratch)
        if helped is None:
            alone()
        else:
            shared = (helped & (entry + 32).load(I64)).differs(0)
            code.either(shared, partial(_share_out, code, arguments.pool, *call), alone)
    stamp(last)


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
    """The executor or the worker, with arguments that show only which words are pointers."""
    some = FAULT
    if name == "worker":
        return Worker(), WorkerArguments(pool=some, number=0)
    return Executor(name == "threaded executor"), ExecutorArguments(
        entries=some,
        patches=some,
        patch_count=0,
        scratch=some,
        scratch_bytes=0,
        pool=some,
        stamps=some,
        trials=some,
    )
