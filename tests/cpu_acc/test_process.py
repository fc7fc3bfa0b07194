"""How generated code behaves inside a process: its threads, signals, floating-point modes and symbols."""

import subprocess
import sys

import numpy as np
import pytest

import armjit
from armjit.backends.cpu_acc import host
from tests.conftest import posix_only

PREAMBLE = """
import os, signal, threading, time
import numpy as np, armjit

def chain(rows, layers):
    network = armjit.Network()
    x = network.input("x", (rows, 512))
    identity = network.constant(np.eye(512, dtype=np.float32))
    for _ in range(layers):
        x = network.activation(network.fully_connected(x, identity), "ReLu")
    network.output(x)
    return armjit.compile(network, threads=2), np.random.default_rng(0).random((rows, 512), np.float32)
"""


def output_of(script):
    done = subprocess.run(
        [sys.executable, "-c", PREAMBLE + script], capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


@pytest.mark.skipif(sys.platform == "win32", reason="its CPU clock moves in steps as long as the limit")
def test_idle_workers_sleep():
    (seconds,) = output_of("""
model, x = chain(64, 2)
time.sleep(0.5)  # BLAS's threads spin after their start, too
model(x)
before = time.process_time()
time.sleep(1)
print(time.process_time() - before)
""")
    assert float(seconds) < 0.02


@posix_only
def test_a_child_of_fork_has_workers_of_its_own():
    assert output_of("""
model, x = chain(64, 2)
model(x)
def fork():
    if os.fork() == 0:
        print((model(x) == x).all(), len(os.listdir("/proc/self/task")), flush=True)
        os._exit(0)
    os.wait()
thread = threading.Thread(target=fork)
thread.start()
thread.join()
print((model(x) == x).all())
""") == ["True", "2", "True"]


def test_ctrl_c_stops_a_long_run_early_and_the_next_run_is_right():
    calls, in_a_whole_run, right = output_of("""
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it
model, x = chain(2048, 60)
workload, calls = model.workloads[0], []
walk = workload._walk
def counted(*arguments):
    calls.append(walk(*arguments))
def interrupted(*arguments):
    counted(*arguments)
    signal.raise_signal(signal.SIGINT)
workload._walk = interrupted
try:
    model(x)
except KeyboardInterrupt:
    print(len(calls))
    calls.clear()
    workload._walk = counted
    right = (model(x) == x).all()
    print(len(calls), right)
""")
    assert int(calls) == 1 < int(in_a_whole_run)
    assert right == "True"


def test_denormals_are_flushed_in_a_run_and_nowhere_else():
    network = armjit.Network()
    network.output(network.fully_connected(network.input("x", (4, 8)), np.full((8, 8), 1e-40, np.float32)))
    assert not armjit.compile(network)(np.ones((4, 8), np.float32)).any()
    assert np.float32(1e-40) * np.float32(2) > 0


def test_an_instruction_set_that_the_cpu_lacks_is_refused():
    network = armjit.Network()
    network.output(network.activation(network.input("x", (4,))))
    foreign = "avx2" if host.platform().is_arm else "neon"
    with pytest.raises(armjit.ArmjitError, match=r"cannot run.*choose from.*portable"):
        armjit.compile(network, instruction_set=foreign)


def test_a_bad_index_is_an_error_and_the_next_run_is_right():
    network, table = armjit.Network(), np.arange(40, dtype=np.float32).reshape(10, 4)
    network.output(
        network.gather(network.constant(table), network.input("ids", (2,), np.int64), name="embed")
    )
    model = armjit.compile(network, ["CpuAcc"])
    for index in (10, -11, 2**62):
        with pytest.raises(IndexError, match=f"'embed'.*index {index} .* 10"):
            model(np.array([0, index]))
    np.testing.assert_array_equal(model(np.array([-1, 3])), table[[-1, 3]])


def test_kernels_compile_after_the_main_thread_has_ended(tmp_path, monkeypatch):
    monkeypatch.setenv("ARMJIT_CACHE_DIR", str(tmp_path))
    assert output_of("""
def late():
    threading.main_thread().join()
    model, x = chain(1, 1)
    print(np.array_equal(model(x), x))

threading.Thread(target=late).start()
""") == ["True"]
