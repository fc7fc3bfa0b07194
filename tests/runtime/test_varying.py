"""One plan serves many shapes: its errors, its memory, its names and its cache."""

import gc
import json
import logging
import subprocess
import sys
import threading

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import armjit
from armjit.backends.cpu_acc.native import services
from armjit.cache import entries
from armjit.cli import main
from armjit.compat.litert import Interpreter
from armjit.compat.litert._outline import Outline
from armjit.errors import LayerValidationError, LimitError
from armjit.runtime.planner import Planner
from armjit.views.tables import ports_table
from tests.onnx.models import floats, tensor
from tests.tflite.writer import new_graph, options

SIZE = 256
WEIGHTS = floats(SIZE, SIZE) / 16


def onnx_model(text, **constants):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> g {text}')
    model.graph.initializer.extend(numpy_helper.from_array(tensor(x), name) for name, x in constants.items())
    return model.SerializeToString()


def two_products():
    ends = f"(float[batch, length, {SIZE}] x) => (float[batch, length, {SIZE}] y)"
    return onnx_model(f"{ends} {{ t = MatMul(x, w)\n y = MatMul(t, w) }}", w=WEIGHTS)


def is_right(model, batch, length):
    x = floats(batch, length, SIZE)
    return np.allclose(model(x), x @ WEIGHTS @ WEIGHTS, atol=1e-3)


@pytest.fixture
def planned(monkeypatch):
    """The requests that were planned afresh."""
    requests, plan = [], Planner.plan
    monkeypatch.setattr(
        Planner, "plan", lambda self, request: requests.append(request) or plan(self, request)
    )
    return requests


@pytest.fixture
def walks(monkeypatch):
    """An entry for each time that kernels are run."""
    found, executor = [], services.executor
    monkeypatch.setattr(
        services, "executor", lambda threaded: lambda *x: found.append(1) or executor(threaded)(*x)
    )
    return found


@pytest.fixture
def path(tmp_path, monkeypatch):
    """A model's file, which the cache has not seen."""
    model = onnx.load_from_string(two_products())
    model.doc_string = str(tmp_path)
    onnx.save(model, tmp_path / "m.onnx")
    return tmp_path / "m.onnx"


@pytest.mark.parametrize("is_first", [True, False])
def test_a_shape_that_does_not_fit_is_explained_before_any_kernel_runs(walks, is_first):
    text = (
        "(float[rows, 4] a, float[others, 4] b) => (float[rows, 4] y) { t = Relu(a)\n [join] y = Add(t, b) }"
    )
    model = armjit.compile(onnx_model(text), cache=False)
    if not is_first:
        model(floats(3, 4), floats(3, 4))
        assert walks.pop() and not walks
    with pytest.raises(LayerValidationError, match=r"rows=3, others=5.*'join'"):
        model(floats(3, 4), floats(5, 4))
    assert not walks
    assert np.array_equal(model(a := floats(5, 4), b := floats(1, 4)), np.maximum(a, 0) + b)


@pytest.mark.parametrize("is_first", [True, False])
@pytest.mark.parametrize(
    "extents", [(1 << 20, 1 << 20), (1 << 32, 1 << 32), (1 << 62, 4), (2**63 - 1, 2**63 - 1)]
)
def test_a_size_beyond_the_limit_or_the_integers_is_refused_before_any_kernel_runs(walks, extents, is_first):
    nodes = "t = Relu(x)\n [grow] e = Expand(t, extents)\n y = Softmax(e)"
    model = armjit.compile(
        onnx_model(f"(float[1] x, int64[2] extents) => (float[a, b] y) {{ {nodes} }}"), cache=False
    )
    if not is_first:
        model(floats(1), np.array([2, 3]))
        walks.clear()
    with pytest.raises(armjit.ArmjitError, match=r"'grow'.*limits\.tensor_bytes"):
        model(floats(1), np.array(extents))
    assert not walks
    assert np.array_equal(model(floats(1), np.array([3, 4])), np.full((3, 4), 0.25))


def test_an_arena_beyond_the_limit_is_refused_before_any_kernel_runs(walks, monkeypatch):
    monkeypatch.setattr(armjit.limits, "arena_bytes", 1 << 20)
    model = armjit.compile(two_products(), threads=1, cache=False)
    assert is_right(model, 2, 5) and walks.pop()
    for _ in range(2):
        with pytest.raises(LimitError, match=r"limits\.arena_bytes"):
            model(floats(2, 1000, SIZE))
    assert not walks and is_right(model, 2, 7)


def longs(*values):
    return np.array(values, np.int64)


MOST = 2**63 - 1
EDGES = {
    "int32 wraps": (
        "(float[a] x) => (int32[1] y) { s = Shape(x)\n n = Cast<to=6>(s)\n m = Mul(n, k)\n y = Div(m, k) }",
        {"k": np.array([1_000_003], np.int32)},
        [[floats(2)], [floats(5000)], [floats(3)]],
    ),
    "int64 wraps": (
        "(float[a] x) => (int64[1] y) { s = Shape(x)\n y = Mul(s, k) }",
        {"k": longs(2**60 + 7)},
        [[floats(2)], [floats(50)]],
    ),
    "NaN becomes an integer": (
        "(float[a] x) => (int64[1] y) { s = Shape(x)\n f = Cast<to=1>(s)\n g = Div(f, f)\n"
        "y = Cast<to=7>(g) }",
        {},
        [[floats(2)], [floats(0)]],
    ),
    "huge paddings cancel": (
        "(float[a] x, int64[2] pads) => (float[b] y) { y = Pad(x, pads) }",
        {},
        [[floats(9), longs(*pads)] for pads in [(1, 2), (5, -12), (MOST, -MOST)]],
    ),
    "slices end at the integers' ends": (
        "(float[a] x, int64[1] first, int64[1] end) => (float[b] y) { y = Slice(x, first, end) }",
        {},
        [[floats(9), longs(first), longs(end)] for first in (2, -MOST - 1) for end in (4, MOST)],
    ),
    "an extent of 1 meets one from the data": (
        "(bool[a] mask, int64[b] x) => (int64[1, c] y) { n = NonZero(mask)\n t = Add(n, x)\n s = Shape(t)\n"
        "y = Expand(k, s) }",
        {"k": longs(7)},
        [[floats(20) > 0, longs(1)], [np.arange(9) < 2, longs(1, 2)], [np.arange(9) < 1, longs(1, 2, 3)]],
    ),
    "a divisor can only be 0": (
        "(int8[a, b, c] x) => (int8[a, d, c] y) { y = Compress<axis=1>(x, mask) }",
        {"mask": np.zeros(0, bool)},
        [[np.zeros((2, 0, 1), np.int8)], [np.zeros((2, 3, 4), np.int8)]],
    ),
    "a pool has no channels": (
        "(float[1, c, h, w] x) => (float[1, c, i, j] y) { y = MaxPool<kernel_shape=[3, 3]>(x) }",
        {},
        [[floats(1, 0, 5, 5)], [floats(1, 2, 5, 4)]],
    ),
}


@pytest.mark.parametrize("name", EDGES)
def test_extents_at_their_edges_give_the_references_results(name):
    text, constants, calls = EDGES[name]
    data = onnx_model(text, **constants)
    model, reference = (armjit.compile(data, backends) for backends in (["CpuAcc", "CpuRef"], ["CpuRef"]))
    for inputs in calls:
        np.testing.assert_array_equal(model(*inputs), reference(*inputs), strict=True)


def test_an_empty_part_of_a_concat_needs_no_plan_for_each_shape(planned):
    text = "(float[a, b] past, float[c, d] x) => (float[e, d] y) { y = Concat<axis=0>(past, x) }"
    model = armjit.compile(onnx_model(text), cache=False)
    for shape in [(2, 3), (5, 4), (9, 17)]:
        assert np.array_equal(model(floats(0, 1), floats(*shape)), floats(*shape))
    assert len(planned) == 1


def arena_sizes(model):
    return [sum(map(len, arena.regions.values())) for arena in model._compiler.backends["CpuAcc"]._arenas]


def test_all_plans_share_one_arena_which_is_given_back(planned):
    text = f"(float[rows, {SIZE}] x) => (float[rows, {SIZE}] y) {{ t = MatMul(x, w)\n y = MatMul(t, w) }}"
    model = armjit.compile(onnx_model(text, w=WEIGHTS), threads=1, cache=False)
    for rows in (1, 3, 20_000, 1, 3):
        model(np.ones((rows, SIZE), np.float32))
    (size,) = arena_sizes(model)
    assert len(planned) == 2 and 1 <= size / (20_000 * SIZE * 4) < 1.6
    for rows in (1, 3) * 10:
        assert np.allclose(model(x := floats(rows, SIZE)), x @ WEIGHTS @ WEIGHTS, atol=1e-3)
    assert sum(arena_sizes(model)) < 1 << 20


def test_each_concurrent_caller_has_an_arena(monkeypatch):
    model, together = armjit.compile(two_products(), threads=1, cache=False), threading.Barrier(3)
    assert is_right(model, 2, 2)
    (workload,), right = model.workloads, []
    walk = workload._walk
    monkeypatch.setattr(workload, "_walk", lambda *x: (together.wait(10), walk(*x)))
    for lengths in [(3, 40, 7), (50, 2, 9)]:
        callers = [threading.Thread(target=lambda n=n: right.append(is_right(model, 2, n))) for n in lengths]
        for step in (threading.Thread.start, threading.Thread.join):
            list(map(step, callers))
    assert right == [True] * 6 and len(arena_sizes(model)) == 3


def test_extents_are_shown_by_name(path):
    for model in (armjit.compile(path) for _ in range(2)):  # cold, then from the cache
        described = f"Float32[batch,length,{SIZE}]"
        assert model.inputs[0].shape == (None, None, SIZE)
        assert described in repr(model.inputs) and described in repr(model.outputs)
        assert str(ports_table(model)).count(described) == 2 and described in model._repr_html_()
        with pytest.raises(armjit.ArmjitError, match=r"takes Float32\[batch,length,256\], not \(2, 3\)"):
            model(floats(2, 3))


def test_the_log_says_when_and_why_a_plan_is_made(caplog):
    text = "(float[rows, n] a, float[others, n] b) => (float[rows, n] y) { y = Add(a, b) }"
    model = armjit.compile(onnx_model(text), cache=False)
    caplog.set_level(logging.DEBUG, "armjit")
    model(floats(3, 4), floats(3, 4))
    assert "planning for shapes ((3, 4), (3, 4))" in caplog.text
    caplog.clear()
    model(floats(9, 2), floats(9, 2))
    assert not caplog.text
    model(floats(9, 2), floats(1, 2))
    assert "does not serve" in caplog.text and "others" in caplog.text and "planning for" in caplog.text


@pytest.mark.parametrize(("width", "guard"), [("n", "b.shape[0] >= rows"), (4, "rows != 1")])
def test_the_log_states_a_failed_guard_as_a_comparison(caplog, width, guard):
    kind = f"float[rows, {width}]"
    model = armjit.compile(onnx_model(f"({kind} a, {kind} b) => ({kind} y) {{ y = Add(a, b) }}"), cache=False)
    model(floats(3, 4), floats(3, 4))
    caplog.set_level(logging.DEBUG, "armjit")
    model(floats(3 if width == "n" else 1, 4), floats(1, 4))
    assert f"it needs {guard}\n" in caplog.text


WARM_START = """
import logging, sys, numpy, armjit
logging.basicConfig(stream=sys.stdout, level=logging.DEBUG)
model = armjit.compile(sys.argv[1])
for shape in [(1, 1), (1, 77), (5, 1), (3, 300), (0, 4)]:
    assert model(numpy.ones((*shape, 256), "f")).shape[:2] == shape
print(*[name for name in ("numba", "onnx", "armjit.graph", "armjit.layers") if name in sys.modules])
"""


def test_after_the_compile_command_a_new_process_compiles_nothing_for_new_shapes(path):
    # This process may hold kernels from another test's cache folder, and would not write those again.
    report = subprocess.check_output([sys.executable, "-m", "armjit", "compile", path, "--json"])
    assert json.loads(report)["plans"] >= 1
    done = subprocess.run(
        [sys.executable, "-c", WARM_START, path], capture_output=True, text=True, timeout=60
    )
    assert (done.returncode, done.stdout.split(), done.stderr) == (0, [], "")


def test_the_compile_command_makes_the_code_of_the_worker_threads(path, monkeypatch):
    made, service = [], services._service
    monkeypatch.setattr(services, "_service", lambda name: made.append(name) or service(name))
    services.worker.cache_clear()
    assert not main(["compile", str(path), "--threads", "2"])
    assert "worker" in made


def test_the_compile_command_fills_every_size_class(tmp_path, capsys, planned):
    nodes = "t = MatMul(x, w)\n y = Add(t, bias)"
    text = f"(float[batch, {SIZE}] x, float[1] bias) => (float[batch, {SIZE}] y) {{ {nodes} }}"
    (path := tmp_path / "m.onnx").write_bytes(onnx_model(text, w=WEIGHTS))
    assert not main(["compile", str(path), "--json"])
    assert json.loads(capsys.readouterr().out)["plans"] == len(planned) == 2
    model = armjit.compile(path)
    for rows in (1, 2, 0, 100):
        assert np.allclose(model(x := floats(rows, SIZE), floats(1)), x @ WEIGHTS + floats(1), atol=1e-3)
    assert len(planned) == 2


def test_plans_share_one_packed_copy_of_the_weights_and_the_files_is_let_go(tmp_path, planned):
    weights = floats(1024, 2304)
    text = "(float[batch, 1024] x) => (float[batch, 2304] y) { y = MatMul(x, w) }"
    (path := tmp_path / "m.onnx").write_bytes(onnx_model(text, w=weights))
    before = entries.usage().get("weights", (0, 0))[1]
    for model in (armjit.compile(path) for _ in range(2)):  # cold, then from the cache
        packed = []
        for rows in (1, 7, 300):
            assert np.allclose(model(x := floats(rows, 1024)), x @ weights, atol=1e-2)
            packed.append(max(model.workloads[0].save()[1], key=lambda array: array.nbytes))
            gc.collect()
        assert packed[0].nbytes >= weights.nbytes and all(np.shares_memory(packed[0], x) for x in packed)
        assert model._compiler._network is None
    assert len(planned) == 2 and entries.usage()["weights"][1] - before < 1.1 * weights.nbytes


def test_resizing_an_interpreters_input_needs_no_new_plan(planned, monkeypatch):
    g, weights = new_graph(), floats(2, 3)
    x = g.input([1, 4, 3], shapeSignature=[1, -1, 3])
    y = g.tensor([1, 4, 2], shapeSignature=[1, -1, 2])
    g.output(g.operator("FULLY_CONNECTED", [x, weights], y, options("FullyConnected", keepNumDims=True)))
    interpreter, traces, trace = Interpreter(model_content=g.model.bytes()), [], Outline._trace
    monkeypatch.setattr(Outline, "_trace", lambda *arguments: traces.append(1) or trace(*arguments))
    given, result = interpreter.get_input_details()[0]["index"], interpreter.get_output_details()[0]["index"]
    for length in (4, 50, 1, 17):
        interpreter.resize_tensor_input(given, [1, length, 3])
        interpreter.allocate_tensors()
        assert interpreter.get_output_details()[0]["shape"].tolist() == [1, length, 2]
        interpreter.set_tensor(given, floats(1, length, 3))
        interpreter.invoke()
        assert np.allclose(interpreter.get_tensor(result), floats(1, length, 3) @ weights.T, atol=1e-5)
    assert len(planned) == len(traces) == 1
