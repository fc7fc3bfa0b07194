"""Operators with model files, pickles, the cache, the command and the drop-in classes."""

import ctypes.util
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from flatbuffers import flexbuffers
from onnx import helper

import armjit
from armjit import views
from armjit.compat.litert import Interpreter
from armjit.compat.onnxruntime import InferenceSession
from armjit.errors import ArmjitError, ModelFormatError, UnsupportedError
from tests.cli.conftest import command  # noqa: F401
from tests.conftest import posix_only
from tests.onnx.models import Case
from tests.operators.examples import long_only, mish, noise, operators, roll
from tests.tflite.writer import new_graph

X = noise(2, 9)
ROLLED = np.roll(X, 2, 1)
OPTION = "--operators tests.operators.examples"


def onnx_file(nodes="t = com.example.Roll<shift=2>(x) y = com.example.Mish(t)"):
    proto = Case(nodes, {"x": X}).proto()
    proto.opset_import.append(helper.make_opsetid("com.example", 1))
    return proto.SerializeToString()


def tflite_file(options=None):
    g, options = new_graph(), options or flexbuffers.Dumps({"shift": 2})
    return bytes(g.output(g.operator("Roll", [g.input(X.shape)], customOptions=list(options))).bytes())


@pytest.mark.parametrize(("file", "key"), [(onnx_file, "com.example.Roll"), (tflite_file, "Roll")])
def test_the_error_for_an_unknown_operator_shows_the_way_out(file, key):
    with pytest.raises(UnsupportedError, match=r"armjit\.operator.*operators=\{'[\w.]+': \.\.\.\}") as raised:
        armjit.compile(file(), operators={"com.example.Mish": mish})
    assert f"operators={{{key!r}" in str(raised.value)
    with pytest.raises(ArmjitError, match="decorate it with"):
        armjit.compile(file(), operators={key: roll.function})


def test_onnx_attributes_of_each_kind():
    seen = {}

    @armjit.operator(lambda x, **attributes: x)
    def probe(x, out, **attributes):
        seen.update(attributes)

    nodes = 'y = com.example.P<i=2, f=0.5, s="a", js=[1, 2], fs=[1.5], ss=["b", "c"], t=int32[2] {3, 4}>(x)'
    armjit.compile(onnx_file(nodes), ["CpuRef"], operators={"com.example.P": probe})(X)
    assert seen.pop("t").tolist() == [3, 4]
    assert seen == {"i": 2, "f": 0.5, "s": "a", "js": (1, 2), "fs": (1.5,), "ss": ("b", "c")}


def test_tflite_options_that_are_raw_bytes():
    with pytest.raises(ModelFormatError, match="a parameter custom_options"):
        armjit.compile(tflite_file(b"\7\0\0\0"), operators=operators)
    raw = {"Roll": armjit.elementwise(lambda x, custom_options: x + custom_options[0])}
    np.testing.assert_array_equal(
        armjit.compile(tflite_file(b"\7\0\0\0"), ["CpuAcc"], operators=raw)(X), X + 7
    )


def test_the_drop_in_classes():
    session = InferenceSession(onnx_file(), operators=operators)
    np.testing.assert_allclose(session.run(None, {"x": X})[0], np.vectorize(mish)(ROLLED), rtol=1e-5)
    interpreter = Interpreter(model_content=tflite_file(), operators=operators)
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], X)
    interpreter.invoke()
    np.testing.assert_array_equal(
        interpreter.get_tensor(interpreter.get_output_details()[0]["index"]), ROLLED
    )


def test_the_commands(command):  # noqa: F811
    Path("m.onnx").write_bytes(onnx_file())
    assert "operators" in command("run m.onnx", status=2)
    assert "cannot be imported" in command("run m.onnx --operators absent", status=2)
    verdict = command(f"verify m.onnx {OPTION} --json")
    assert verdict["agrees"] and verdict["checked"] == 2
    assert "CpuAcc" in command(f"inspect m.onnx {OPTION} --rewrites --dot m.dot")
    assert "roll" in Path("m.dot").read_text()
    assert "ret" in command(f"inspect m.onnx {OPTION} --assembly 0")
    assert "roll" in command(f"profile m.onnx {OPTION} --runs 1")
    timed = command(f"bench m.onnx {OPTION} --against cpuref --rounds 1 --seconds 0.01 --json")
    assert timed["models"][0]["engines"][1]["agrees"]
    command(f"compile m.onnx {OPTION} -o m.armjit")
    command(f"run m.armjit {OPTION}")


def test_verify_finds_a_function_that_is_another_when_jitted(command):  # noqa: F811
    Path("m.tflite").write_bytes(tflite_file())
    Path("two_faced.py").write_text(
        "import armjit, numba.extending\n"
        "def gain(): return 1\n"
        "numba.extending.overload(gain)(lambda: lambda: 2)\n"
        "@armjit.operator(lambda x, shift: x)\n"
        "def Roll(x, out, shift): out[0, 0] = gain()\n"
    )
    assert "DIFFERS: the ArrayCall" in command("verify m.tflite --operators two_faced.py", status=1)


@long_only
def test_the_views():
    model = armjit.compile(onnx_file(), operators=operators)
    profile = model.profile({"x": X}, runs=1)
    assert all("ArrayCall" in views.graph(each)._repr_html_() for each in (model.network, model.optimized))
    assert all("roll" in view._repr_html_() for view in (views.kernel(model, 1), views.show(profile)))
    assert all(
        view._repr_html_() for view in (views.show(model), views.arena(model), views.roofline(profile))
    )


def scaling(gain):
    return armjit.elementwise(lambda x: x * gain)


def test_two_operators_of_one_name_pickle_but_cannot_be_saved(tmp_path):
    network = armjit.Network()
    network.output(network.call(scaling(2), network.call(scaling(3), network.input("x", X.shape))))
    with pytest.raises(UnsupportedError, match="two different operators are named '<lambda>'"):
        network.save(tmp_path / "m.armjit")
    for model in (
        armjit.compile(pickle.loads(pickle.dumps(network))),
        pickle.loads(pickle.dumps(armjit.compile(network))),
    ):
        np.testing.assert_allclose(model(X), 6 * X, rtol=1e-6)


def test_a_model_from_a_file_pickles_and_saves(tmp_path):
    model = armjit.compile(tflite_file(), operators=operators)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model))(X), ROLLED)
    model.save(tmp_path / "m.armjit")
    np.testing.assert_array_equal(armjit.compile(tmp_path / "m.armjit", operators=operators)(X), ROLLED)


def test_a_captured_array_that_changes_counts_at_the_next_compile():
    table = np.float32([1, 2])
    supplied = {"Roll": armjit.elementwise(lambda x, shift: x * table[1])}
    for table[1] in (2, 4):
        np.testing.assert_array_equal(armjit.compile(tflite_file(), operators=supplied)(X), X * table[1])


SCRIPT = """
import sys, numpy as np, armjit, callee
TABLE = np.float32([0, {gain}])
class Mine(Exception): pass
@armjit.operator(lambda x, shift: x)
def own(x, out, shift):
    if x[0, 0] == 1:
        raise Mine("mine")
    out[0, 0] = callee.add(TABLE[len(x) - 1])
model = armjit.compile("m.tflite", ["CpuAcc"], operators=dict(Roll=own))
answer = model(np.zeros((2, 9), "f"))[0, 0], "numba" in sys.modules
try:
    model(np.ones((2, 9), "f"))
except Mine:
    print(*answer)
"""


def in_child(folder, callee, gain=2):
    (folder / "m.tflite").write_bytes(tflite_file())
    (folder / "callee.py").write_text(callee)
    (folder / "script.py").write_text(SCRIPT.format(gain=gain))
    environment = os.environ | {"PYTHONPATH": str(Path(armjit.__file__).parents[1])}
    done = subprocess.run(
        [sys.executable, "-B", "script.py"],
        cwd=folder,
        env=environment,
        capture_output=True,
        text=True,
        timeout=100,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_a_warm_start_needs_no_numba(tmp_path):
    assert [in_child(tmp_path, "def add(x): return x + 1") for _ in range(2)] == ["3.0 True", "3.0 False"]


@long_only
def test_the_cache_notices_a_global_array_and_a_callee_in_another_module(tmp_path):
    for gain, term in [(5, 1), (6, 1), (6, 3)]:
        assert (
            in_child(tmp_path, f"TERM = {term}\ndef add(x): return x + TERM", gain) == f"{gain + term}.0 True"
        )


@long_only
@posix_only
def test_the_address_of_a_ctypes_callee_is_never_cached(tmp_path):
    library = f"import ctypes as c\nlibrary = c.CDLL({ctypes.util.find_library('m')!r})\n"
    callee = library + "add = c.CFUNCTYPE(c.c_float, c.c_float)(('%s', library))"
    for name, wanted in [("sqrtf", 2), ("sqrtf", 2), ("exp2f", 16)]:
        assert in_child(tmp_path, callee % name, 4) == f"{wanted}.0 True"
