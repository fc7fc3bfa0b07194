"""The calls beyond `run`. Each test runs on ONNX Runtime too, to show that it asks for the right thing."""

import json
import pickle
import queue
from pathlib import Path

import numpy as np
import onnx.parser
import onnxruntime
import pytest

import armjit
import armjit.compat.onnxruntime


def model(graph):
    return onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["" : 18, "a.b" : 1]> g {graph}'
    ).SerializeToString()


MODEL = model(
    "(float[n,3] x, int64[k] i) => (float[m,3] y, float[6] z) <int64[1] s = {6}>"
    "{y = Gather(x, i) z = Reshape(x, s)}"
)
X = np.arange(6, dtype=np.float32).reshape(2, 3)
FEED = {"x": X, "i": np.array([1])}


@pytest.fixture(params=[onnxruntime, armjit.compat.onnxruntime], ids=["real", "armjit"])
def ort(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return request.param


@pytest.mark.parametrize(
    ("kind", "mistake"),
    [
        ("NoSuchFile", lambda ort: ort.InferenceSession("none.onnx")),
        ("InvalidProtobuf", lambda ort: ort.InferenceSession(b"junk junk")),
        ("InvalidGraph", lambda ort: ort.InferenceSession(model("(float x) => (float y) {y = Foo(x)}"))),
        ("Fail", lambda ort: ort.InferenceSession(model("(float x) => (float y) {y = a.b.Foo(x)}"))),
        (
            "Fail",
            lambda ort: ort.InferenceSession(
                model("(float[3] x, float[4] a) => (float[3] y) {y = Add(x, a)}")
            ),
        ),
        ("InvalidArgument", lambda ort: ort.InferenceSession(MODEL).run(["q"], FEED)),
        ("InvalidArgument", lambda ort: ort.InferenceSession(MODEL).run(None, FEED | {"q": X})),
        ("InvalidArgument", lambda ort: ort.InferenceSession(MODEL).run(None, FEED | {"x": X.astype("f8")})),
        ("InvalidArgument", lambda ort: ort.InferenceSession(MODEL).run(None, FEED | {"x": X.T})),
        ("InvalidArgument", lambda ort: ort.InferenceSession(MODEL).run(None, FEED | {"i": np.array([5])})),
        ("Fail", lambda ort: ort.InferenceSession(MODEL).run(None, FEED | {"x": np.ones((3, 3), "f")})),
    ],
)
def test_a_mistake_raises_the_originals_class(ort, kind, mistake):
    expected = getattr(ort.capi.onnxruntime_pybind11_state, kind)
    with pytest.raises(expected) as caught:
        mistake(ort)
    if ort is not onnxruntime:
        travelled = pickle.loads(pickle.dumps(caught.value))
        assert isinstance(travelled, expected) and isinstance(travelled, armjit.ArmjitError)
        assert str(travelled) == str(caught.value)


def test_terminate_stops_a_run(ort):
    options = ort.RunOptions()
    options.terminate = True
    with pytest.raises(ort.capi.onnxruntime_pybind11_state.Fail, match="terminate"):
        ort.InferenceSession(MODEL).run(None, FEED, options)


def test_free_dimensions_are_overridden(ort):
    proto, options = onnx.load_from_string(MODEL), ort.SessionOptions()
    proto.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    options.add_free_dimension_override_by_denotation("DATA_BATCH", 2)
    options.add_free_dimension_override_by_name("k", 1)
    session = ort.InferenceSession(
        proto.SerializeToString(), options, disabled_optimizers=["ConstantFolding"]
    )
    assert [x.shape for x in (*session.get_inputs(), *session.get_outputs())] == [[2, 3], [1], [1, 3], [6]]
    assert session.run(["y"], FEED)[0].tolist() == [[3, 4, 5]]
    with pytest.raises(ort.capi.onnxruntime_pybind11_state.InvalidArgument):
        session.run(None, FEED | {"i": np.array([0, 1])})


def test_a_binding_reads_and_writes_the_callers_memory(ort):
    session, x, y = ort.InferenceSession(MODEL), X.copy(), np.zeros((1, 3), np.float32)
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_ortvalue_input("i", index := ort.OrtValue.ortvalue_from_numpy(np.array([0])))
    binding.bind_output("z")
    binding.bind_output("y", "cpu", 0, onnx.TensorProto.FLOAT, y.shape, y.ctypes.data)
    x += 10
    index.update_inplace(np.array([1]))
    session.run_with_iobinding(binding)
    assert y.tolist() == [[13, 14, 15]]
    assert [each.tolist() for each in binding.copy_outputs_to_cpu()] == [
        [10, 11, 12, 13, 14, 15],
        [[13, 14, 15]],
    ]
    assert binding.get_outputs()[1].data_ptr() == y.ctypes.data
    binding.bind_cpu_input("i", np.array([0, 1]))
    with pytest.raises(RuntimeError):
        session.run_with_iobinding(binding)


def test_values_go_in_and_come_out(ort):
    values = {
        "x": ort.OrtValue.from_dlpack(X.copy()),
        "i": ort.OrtValue.ortvalue_from_shape_and_type([2], np.int64),
    }
    values["i"].update_inplace(np.array([1, 1]))
    (y,) = ort.InferenceSession(MODEL).run_with_ort_values(["y"], values)
    facts = (
        y.shape(),
        y.data_type(),
        y.element_type(),
        y.device_name(),
        y.tensor_size_in_bytes(),
        y.is_tensor(),
    )
    assert facts == ([2, 3], "tensor(float)", 1, "cpu", 24, True)
    assert np.asarray(y).tolist() == [[3, 4, 5]] * 2
    with pytest.raises(RuntimeError):
        ort.OrtValue.ortvalue_from_numpy(X, "cuda")


def test_an_asynchronous_run_calls_back_with_outputs_or_an_error(ort):
    options, calls = ort.SessionOptions(), queue.Queue()
    options.intra_op_num_threads = 2
    session, wrong = ort.InferenceSession(MODEL, options), FEED | {"i": np.array([5])}
    session.run_async(["y"], FEED, lambda *call: calls.put(call), "mine")
    outputs, *rest = calls.get(timeout=60)
    assert (outputs[0].tolist(), rest) == ([[3, 4, 5]], ["mine", ""])
    session.run_async(["y"], wrong, lambda *call: calls.put(call), "mine")
    outputs, _, error = calls.get(timeout=60)
    assert not outputs and "5" in error


def test_a_profile_has_each_run_and_its_nodes(ort):
    options = ort.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, "mine"
    session = ort.InferenceSession(MODEL, options)
    for _ in range(2):
        session.run(None, FEED)
    path = session.end_profiling()
    events = json.loads(Path(path).read_text())
    assert path.startswith("mine_") and session.end_profiling() == ""
    assert [event["name"] for event in events].count("model_run") == 2
    nodes = [event for event in events if event["cat"] == "Node"]
    assert nodes and all(x["name"].endswith("_kernel_time") and x["args"]["op_name"] for x in nodes)


def test_the_optimized_model_can_be_loaded(ort):
    options = ort.SessionOptions()
    options.optimized_model_filepath = "optimized.onnx"
    ort.InferenceSession(MODEL, options)
    session = ort.InferenceSession("optimized.onnx")
    assert session._model_path == "optimized.onnx"
    assert session.run(["y"], FEED)[0].tolist() == [[3, 4, 5]]


def test_a_seed_repeats_random_numbers(ort, monkeypatch):
    monkeypatch.setattr("armjit.system.randomness._seeded", None)
    noise = model("(float[3] x) => (float[3] y) {y = RandomNormalLike(x)}")

    def draws(seed):
        ort.set_seed(seed)
        session = ort.InferenceSession(noise)
        return [session.run(None, {"x": X[0]})[0].tolist() for _ in range(2)]

    first, second = draws(1)
    assert [first, second] == draws(1) != draws(2) and first != second


def test_a_bound_output_is_the_same_memory_until_it_is_bound_again(ort):
    session = ort.InferenceSession(MODEL)
    binding = session.io_binding()
    binding.bind_cpu_input("x", X)

    def run(row):
        binding.bind_cpu_input("i", np.array([row]))
        session.run_with_iobinding(binding)
        return binding.get_outputs()[0]

    binding.bind_output("y")
    first = run(0)
    run(1)
    binding.bind_output("y")
    assert (run(0).numpy().tolist(), first.numpy().tolist()) == ([[0, 1, 2]], [[3, 4, 5]])


def test_a_script_may_edit_a_shape_and_use_descriptions_as_keys(ort):
    options = ort.SessionOptions()
    session = ort.InferenceSession(MODEL, options)
    x = session.get_inputs()[0]
    x.shape[0] = 1
    assert x.shape == ["n", 3]
    assert len({x, options, ort.SessionOptions(), ort.RunOptions(), session.get_modelmeta()}) == 5


def test_the_names_of_outputs_may_come_from_a_generator(ort):
    session = ort.InferenceSession(MODEL)
    assert len(session.run((y.name for y in session.get_outputs()), FEED)) == 2


def test_scripts_may_go_around_the_wrappers(ort):
    session, native = ort.InferenceSession(MODEL), ort.capi._pybind_state
    assert session._sess.run(["y"], FEED, None)[0].tolist() == [[3, 4, 5]]
    assert ort.OrtValue.ortvalue_from_numpy(X)._ortvalue.shape() == [2, 3]
    assert native.OrtDevice(native.OrtDevice.cpu(), native.OrtDevice.default_memory(), 0).device_id() == 0
