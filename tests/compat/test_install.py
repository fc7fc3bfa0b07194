"""`armjit.compat.install` and `armjit python`. Each case has a process of its own."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import onnx.parser
import pytest

import armjit

WITHOUT_REAL_PACKAGES = """
from importlib.machinery import PathFinder
find = PathFinder.find_spec
hidden = ("onnxruntime", "ai_edge_litert")
PathFinder.find_spec = lambda name, *rest: None if name in hidden else find(name, *rest)
"""
INSTALL = "import armjit.compat; armjit.compat.install()\n"
WHOSE = "import onnxruntime; print(onnxruntime.InferenceSession.__module__.partition('.')[0])"


@pytest.fixture
def python(tmp_path):
    text = '<ir_version: 9, opset_import: ["" : 18]> g (float[1,4] x) => (float[1,2] y)'
    weights = "<float[4,2] w = {1, 2, 3, 4, 5, 6, 7, 8}> {y = MatMul(x, w)}"
    onnx.save(onnx.parser.parse_model(f"{text} {weights}"), tmp_path / "m.onnx")

    def run(script, *before, status=0, path=()):
        (tmp_path / "script.py").write_text(script)
        folders = [*map(str, path), str(Path(armjit.__file__).parents[1])]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(folders)}
        command = [sys.executable, *before, "script.py", "--json", "-I"]
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return done.stdout + done.stderr * bool(status)

    return run


@pytest.mark.parametrize("setting", ["", WITHOUT_REAL_PACKAGES])
def test_the_packages_are_armjits_with_their_submodules(python, setting):
    script = """
        import importlib.metadata, importlib.util, pickle, sys
        import numpy as np
        import onnxruntime, pyarmnn, tflite_runtime.interpreter
        from ai_edge_litert import interpreter
        from ai_edge_litert.compiled_model import CompiledModel
        from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
        from onnxruntime.quantization import QuantType

        armjit.compat.install()
        assert interpreter.Interpreter is tflite_runtime.interpreter.Interpreter
        assert interpreter.Interpreter is armjit.compat.litert.Interpreter
        assert pyarmnn.IRuntime is armjit.compat.pyarmnn.IRuntime and pyarmnn.__version__
        assert onnxruntime.capi._pybind_state.InvalidArgument is InvalidArgument
        for name in ("onnxruntime", "tflite_runtime", "ai_edge_litert"):
            assert importlib.util.find_spec(name)
            assert importlib.metadata.version(name) == sys.modules[name].__version__
        assert not importlib.util.find_spec("onnxruntime.training") and not hasattr(onnxruntime, "nothing")
        assert not [name for name, module in sys.modules.items() if "_pywrap" in name]
        print(onnxruntime.InferenceSession("m.onnx").run(None, {"x": np.ones((1, 4), "f")})[0].tolist())
    """
    assert python(setting + INSTALL + textwrap.dedent(script)) == "[[16.0, 20.0]]\n"


def test_the_real_packages_tools_work_on_armjit_or_say_what_to_install(python):
    script = """
        import numpy as np, onnxruntime
        from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static

        class Samples(CalibrationDataReader):
            rows = iter([{"x": np.float32([[0, 1, 1, 1]])}, {"x": np.ones((1, 4), "f")}])
            def get_next(self, weights=QuantType.QInt8):
                return next(self.rows, None)

        print("imported")
        quantize_static("m.onnx", "q.onnx", Samples())
        (y,) = onnxruntime.InferenceSession("q.onnx").run(None, {"x": np.ones((1, 4), "f")})
        print(y.round().tolist())
    """
    assert python(INSTALL + textwrap.dedent(script)).endswith("[[16.0, 20.0]]\n")
    said = python(WITHOUT_REAL_PACKAGES + INSTALL + textwrap.dedent(script), status=1)
    assert said.startswith("imported") and "pip install onnxruntime" in said


def test_optimums_helper_is_there_without_the_real_package(python):
    script = """
        from onnxruntime.transformers.io_binding_helper import TypeHelper
        print(TypeHelper.ort_type_to_numpy_type("tensor(float)").__name__)
    """
    assert python(WITHOUT_REAL_PACKAGES + INSTALL + textwrap.dedent(script)) == "float32\n"


def test_it_says_so_if_a_real_one_is_imported(python):
    assert "the real onnxruntime is already imported" in python(f"import onnxruntime\n{INSTALL}", status=1)


def test_what_the_real_package_lacks_stays_missing(python):
    script = "import onnxruntime.quantization.of_another_release"
    assert "ModuleNotFoundError" in python(INSTALL + script, status=1)


def test_a_script_may_have_put_armjits_module_in_place_itself(python):
    script = """
        import sys, armjit.compat.onnxruntime
        sys.modules["onnxruntime"] = armjit.compat.onnxruntime
        armjit.compat.install()
        from onnxruntime.capi.onnxruntime_pybind11_state import Fail
    """
    assert python(textwrap.dedent(script) + WHOSE) == "armjit\n"


def test_children_use_armjit_too(python):
    script = f"""
        import multiprocessing, subprocess, sys

        if __name__ == "__main__":
            {INSTALL}
            subprocess.run([sys.executable, "-c", {WHOSE!r}])
            child = multiprocessing.get_context("spawn").Process(target=exec, args=[{WHOSE!r}])
            child.start()
            child.join()
    """
    assert python(textwrap.dedent(script)).split() == ["armjit", "armjit"]


def test_the_command_passes_on_arguments_and_the_status_and_keeps_sitecustomize(python, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text("MARK = 'kept'")
    script = (
        f"{WHOSE}\nimport sitecustomize, sys; print(sitecustomize.MARK, __name__, *sys.argv); sys.exit(7)"
    )
    said = python(script, "-m", "armjit", "python", "-X", "utf8", status=7, path=[tmp_path / "site"])
    assert said.split() == ["armjit", "kept", "__main__", "script.py", "--json", "-I"]
    assert "with -I" in python(script, "-m", "armjit", "python", "-W", "ignore", "-uI", status=2)


def test_bench_does_not_take_armjit_for_another_engine(python):
    script = "from armjit.cli import main; main('bench m.onnx --against onnxruntime --seconds 0.01'.split())"
    assert "onnxruntime is not installed" in python(INSTALL + script)
