"""armjit imports much of itself late. Neither Ctrl-C nor a fork may land inside such an import."""

import os
import subprocess
import sys

import pytest

from tests.runtime.test_cache import write_model

PREAMBLE = """
import os, signal, sys, threading, time
import numpy as np, armjit

class OnImport:
    def __init__(self, action):
        self.action = action
        sys.meta_path.insert(0, self)

    def find_spec(self, name, path=None, target=None):
        self.action(name)

def run():
    return armjit.compile(sys.argv[1], threads=2)(np.ones((2, 64), np.float32)).shape
"""


@pytest.fixture
def output_of(tmp_path):
    def run(script):
        write_model(path := tmp_path / "m.onnx")
        cold = os.environ | {"ARMJIT_CACHE_DIR": str(tmp_path / "cache")}
        command = [sys.executable, "-c", PREAMBLE + script, path]
        done = subprocess.run(command, env=cold, capture_output=True, text=True, timeout=100)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    return run


def test_a_compile_goes_on_after_ctrl_c_in_each_of_its_imports(output_of):
    assert (
        output_of("""
signal.signal(signal.SIGINT, signal.default_int_handler)
seen, interrupts = set(), 0
def interrupt(name):
    if name not in seen:
        seen.add(name)
        signal.raise_signal(signal.SIGINT)
OnImport(interrupt)
while True:
    try:
        print(run(), interrupts > 3, "numba" in seen)
        break
    except KeyboardInterrupt:
        interrupts += 1
""")
        == "(2, 64) True True"
    )


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_a_child_forked_during_another_thread_s_imports_compiles(output_of):
    assert (
        output_of("""
moments, reached = ["armjit.readers.onnx.operators.control", "numba.core.types"], threading.Semaphore(0)
def pause(name):
    if name in moments and threading.current_thread() is thread:
        reached.release()
        time.sleep(0.2)
OnImport(pause)
(thread := threading.Thread(target=run)).start()
children = []
for _ in moments:
    reached.acquire()
    if (child := os.fork()) == 0:
        signal.alarm(60)
        os._exit(run() != (2, 64))
    children.append(child)
print([os.waitpid(child, 0)[1] for child in children])
""")
        == "[0, 0]"
    )


def test_bundles_and_the_hub_import_nothing_that_a_fork_could_split(output_of):
    pytest.importorskip("huggingface_hub")
    assert (
        output_of("""
import contextlib, zipfile
from armjit.system import locks

os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_CACHE=sys.argv[1] + ".hub")
with zipfile.ZipFile(bundle := sys.argv[1] + ".task", "w") as archive:
    archive.write(sys.argv[1], "m.onnx")
exposed = []
OnImport(lambda name: locks._uninterrupted_threads or exposed.append(name))
armjit.read(bundle + "/m.onnx")
with contextlib.suppress(armjit.errors.FileAccessError):
    armjit.read("hf://o/r/m.onnx")
print(exposed)
""")
        == "[]"
    )
