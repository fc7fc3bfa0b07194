"""One script, run on ONNX Runtime and on its stand-in."""

import numpy as np
import onnx
import pytest

import armjit
from armjit.compat import onnxruntime as stand_in
from armjit.system.platform import OPEN_FILES_ARE_LOCKED
from tests.onnx.models import assert_agree

MODEL = """
<ir_version: 9, opset_import: ["": 17], producer_name: "tests", model_version: 3, doc_string: "about",
 metadata_props: ["labels": "cat,dog"]>
scorer (float[batch, 3] x, int64[2] ids) => (float[batch, 3] doubled, double[2] halves, bool[2] same) {
    doubled = Add(x, x)
    two = Constant<value = double {2}>()
    wide = Cast<to = 11>(ids)
    halves = Div(wide, two)
    same = Equal(ids, ids)
}
"""
FEED = {"x": np.float32([[1, 2, 3], [4, 5, 6]]), "ids": np.int64([3, 8])}


@pytest.fixture
def path(tmp_path):
    onnx.save(onnx.parser.parse_model(MODEL), tmp_path / "scorer.onnx")
    return tmp_path / "scorer.onnx"


def script(ort, source):
    ort.set_default_logger_severity(3)
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.execution_mode = ort.ExecutionMode.ORT_SEQUENTIAL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = ort.InferenceSession(source, sess_options=options, providers=[("CPUExecutionProvider", {})])
    meta = session.get_modelmeta()
    facts = [
        [(port.name, port.type, port.shape) for port in (*session.get_inputs(), *session.get_outputs())],
        (meta.producer_name, meta.graph_name, meta.description, meta.version, meta.custom_metadata_map),
        (session.get_providers(), session.get_provider_options(), session.get_overridable_initializers()),
        session.get_session_options().get_session_config_entry("session.intra_op.allow_spinning"),
        (ort.get_device(), "CPUExecutionProvider" in ort.get_available_providers()),
    ]
    results = [
        *session.run(None, FEED),
        *session.run(["halves", "doubled"], FEED, ort.RunOptions()),
        *session.run(output_names=[], input_feed={"x": [[1, 2, 3]], "ids": [1, 2]}),
    ]
    return facts, results


@pytest.mark.parametrize("form", [str, lambda path: path, lambda path: path.read_bytes()])
def test_a_script_sees_the_same(path, form):
    facts, results = script(stand_in, form(path))
    real_facts, real_results = script(pytest.importorskip("onnxruntime"), form(path))
    assert facts == real_facts
    assert_agree(results, real_results)


@pytest.mark.parametrize("name", ["yunet_dyn_f32", "silero_vad_f32", "superres_f32", "ppocr_cls_f32"])
def test_real_models_report_the_same_inputs(shared_model, name):
    sessions = [
        ort.InferenceSession(shared_model(name)) for ort in (stand_in, pytest.importorskip("onnxruntime"))
    ]
    ours, theirs = ([(port.name, port.type, port.shape) for port in s.get_inputs()] for s in sessions)
    assert ours == theirs


@pytest.mark.parametrize(
    ("names", "feed", "culprit"),
    [
        (["scores"], FEED, "scores"),
        (None, {"x": FEED["x"]}, "ids"),
        (None, FEED | {"extra": FEED["x"]}, "extra"),
        (None, FEED | {"x": [[1, 2, 3], [4]]}, "'x'"),
    ],
)
def test_a_wrong_call_names_the_culprit(path, names, feed, culprit):
    with pytest.raises(armjit.ArmjitError, match=culprit):
        stand_in.InferenceSession(path).run(names, feed)


@pytest.fixture(params=["real", "stand-in"])
def ort(request):
    return stand_in if request.param == "stand-in" else pytest.importorskip("onnxruntime")


def session_of(ort, graph, **keywords):
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 17]> g {graph}')
    return ort.InferenceSession(model.SerializeToString(), **keywords)


def test_metadata_is_that_of_the_loaded_file(ort, path):
    session = ort.InferenceSession(path)
    onnx.save(onnx.parser.parse_model(MODEL.replace('"tests"', '"others"')), path)
    assert session.get_modelmeta().producer_name == "tests"
    path.unlink()
    assert session.get_modelmeta().producer_name == "tests"


@pytest.mark.skipif(OPEN_FILES_ARE_LOCKED, reason="a large file is copied too")
def test_a_large_file_that_is_overwritten_never_lends_its_metadata(path):
    model = onnx.parser.parse_model(MODEL)
    model.doc_string = "." * 2**20
    onnx.save(model, path)
    asked, unasked = stand_in.InferenceSession(path), stand_in.InferenceSession(path)
    asked.get_modelmeta()
    model.producer_name = "other"
    onnx.save(model, path)
    assert asked.get_modelmeta().producer_name == "tests"
    with pytest.raises(OSError, match="has changed since it was compiled"):
        unasked.get_modelmeta()


@pytest.mark.parametrize("ending", [" (values)", " (shapes)", " (listing 2)"])
def test_a_name_may_end_as_those_that_the_reader_makes_up(ort, ending):
    model = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["": 17]> g (float[1] x) => (float[1] y) { y = Neg(x) }'
    )
    graph, x, y = model.graph, f"x{ending}", f"y{ending}"
    graph.input[0].name = graph.node[0].input[0] = x
    graph.output[0].name = graph.node[0].output[0] = y
    session = ort.InferenceSession(model.SerializeToString())
    ports = [(port.name, port.type) for port in (*session.get_inputs(), *session.get_outputs())]
    assert ports == [(x, "tensor(float)"), (y, "tensor(float)")]
    assert session.run(None, {x: np.float32([2])}) == [-2]


def test_output_shapes_have_the_extents_that_follow(ort):
    session = session_of(ort, "(float[batch, 3] x) => (float[batch, unknown] y) { y = Relu(x) }")
    assert session.get_outputs()[0].shape == ["batch", 3]


def test_an_output_may_be_listed_twice(ort):
    session = session_of(
        ort, "(float[1] x) => (float[1] y, float[1] z, float[1] y) { y = Neg(x) z = Abs(x) }"
    )
    assert [port.name for port in session.get_outputs()] == ["y", "z", "y"]
    assert np.ravel(session.run(None, {"x": np.float32([2])})).tolist() == [-2, 2, -2]


def test_a_scalar_may_come_as_a_vector_of_one(ort):
    session = session_of(ort, "(int64[2] x, int64 rate) => (int64[2] y) { y = Mul(x, rate) }")
    assert session.run(None, {"x": np.int64([1, 2]), "rate": np.int64([8])})[0].tolist() == [8, 16]


def test_a_sequence_is_a_list_of_arrays(ort):
    session = session_of(ort, "(seq(float[]) s, float[1] x) => (seq(float[]) t) { t = SequenceInsert(s, x) }")
    ports = [(port.name, port.type) for port in (*session.get_inputs(), *session.get_outputs())]
    assert ports == [("s", "seq(tensor(float))"), ("x", "tensor(float)"), ("t", "seq(tensor(float))")]
    arrays = [FEED["x"], np.float32([]), np.float32([7])]
    assert_agree(session.run(["t"], {"s": arrays[:2], "x": arrays[2]})[0], arrays)


def test_keywords_and_thread_counts_that_only_tune(ort):
    options = ort.SessionOptions()
    options.intra_op_num_threads = -1
    graph = "(float[1] x) => (float[1] y) { y = Neg(x) }"
    session = session_of(ort, graph, sess_options=options, disabled_optimizers=["ConstantFolding"])
    session.disable_fallback()
    assert session.run(None, {"x": [1]})[0].tolist() == [-1]
    assert tuple(map(int, ort.__version__.split(".")[:2])) >= (1, 20)


def test_another_provider_falls_back_with_a_warning(path):
    with pytest.warns(UserWarning, match="CUDAExecutionProvider"):
        session = stand_in.InferenceSession(path, providers=["CUDAExecutionProvider"])
    assert session.get_providers() == ["CPUExecutionProvider"]
