"""The same scripts give the same results on LiteRT's Interpreter and on armjit's."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter as RealInterpreter

from armjit import ArmjitError
from armjit.compat.litert import Interpreter
from tests.tflite.recipes import RECIPES
from tests.tflite.writer import Graph, new_graph, options


def ramp(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape) - 2


def two_signatures():
    """Whole numbers throughout, so that both engines are exact."""
    g = new_graph()
    x = g.input([1, 3], name="serving_x:0", shapeSignature=[-1, 3])
    sums = g.tensor([1, 2], name="sums", shapeSignature=[-1, 2])
    g.operator("FULLY_CONNECTED", [x, ramp(2, 3), ramp(2)], sums, options("FullyConnected"))
    y = g.tensor([1, 2], np.int8, (0.5, -3), name="Call:0", shapeSignature=[-1, 2])
    g.output(g.operator("QUANTIZE", [sums], y))
    g.signature("project", {"x": x}, {"y": y})
    other = Graph(g.model)
    b, a = other.input([2]), other.input([2])
    other.output(difference := other.operator("SUB", [a, b], table=options("Sub")))
    other.signature("subtract", {"b": b, "a": a}, {"difference": difference})
    return g.model.bytes()


def fixed_shape():
    g = new_graph()
    return g.output(g.operator("RELU", [g.input([1, 3])])).bytes()


def classify(make):
    engine = make(model_content=two_signatures(), num_threads=1)
    engine.allocate_tensors()
    (x,), (y,) = engine.get_input_details(), engine.get_output_details()
    engine.set_tensor(x["index"], ramp(1, 3))
    engine.invoke()
    first = engine.get_tensor(y["index"])
    engine.tensor(x["index"])()[0] = 1
    engine.invoke()
    tensors = engine.get_tensor_details()[:5]
    return x, y, first, engine.tensor(y["index"])().copy(), tensors, engine.get_tensor(2)


def resize(make):
    seen = []
    for content, shapes in ((two_signatures(), [(4, 3), (2, 3)]), (fixed_shape(), [(2, 5), (4,), (1, 3)])):
        engine = make(model_content=content)
        for shape in shapes:
            engine.resize_tensor_input(0, shape)
            engine.allocate_tensors()
            (y,) = engine.get_output_details()
            engine.set_tensor(0, ramp(*shape))
            engine.invoke()
            seen += [engine.get_input_details()[0]["shape"], y["shape"], engine.get_tensor(y["index"])]
    return seen


def signatures(make):
    engine = make(model_content=two_signatures())
    project, subtract = map(engine.get_signature_runner, ("project", "subtract"))
    results = project(x=ramp(3, 3)), subtract(a=ramp(2), b=3 * ramp(2)), subtract(a=ramp(4), b=ramp(1))
    return engine.get_signature_list(), results, project.get_input_details(), project.get_output_details()


def intermediate(make):
    engine = make(model_content=two_signatures(), experimental_preserve_all_tensors=True)
    engine.allocate_tensors()
    engine.set_tensor(0, ramp(1, 3))
    engine.invoke()
    return engine.get_tensor(1)


def streaming(make):
    model = RECIPES["rnn-RNN"](new_graph(), np.random.default_rng(0))
    engine, seen = make(model_content=model.bytes()), []
    engine.allocate_tensors()
    for turn in range(4):
        if turn == 2:
            engine.reset_all_variables()
        engine.set_tensor(0, *model.feed.values())
        engine.invoke()
        seen.append(engine.get_tensor(engine.get_output_details()[0]["index"]))
    return [np.array_equal(seen[0], later) for later in seen]


@pytest.mark.filterwarnings("ignore:Warning. Enabling")
@pytest.mark.parametrize("script", [classify, resize, signatures, intermediate, streaming])
def test_a_script_sees_no_difference(script):
    with np.printoptions(threshold=1000):
        assert repr(script(Interpreter)) == repr(script(RealInterpreter))


@pytest.mark.parametrize(
    ("mistake", "kind"),
    [
        (lambda engine: engine.set_tensor(0, np.zeros((1, 3))), ValueError),
        (lambda engine: engine.set_tensor(0, ramp(3)), ValueError),
        (lambda engine: engine.get_tensor(99), ValueError),
        (lambda engine: engine.resize_tensor_input(0, [1, 4], strict=True), RuntimeError),
        (lambda engine: engine.get_signature_runner(), ValueError),
        (lambda engine: engine.get_signature_runner("other"), ValueError),
        (lambda engine: engine.get_signature_runner("project")(z=ramp(1, 3)), ValueError),
        (lambda engine: type(engine)(), ValueError),
        (lambda engine: type(engine)(model_content=b"not a model"), ValueError),
    ],
)
def test_a_mistake_raises_the_same_built_in(mistake, kind):
    for make in (RealInterpreter, Interpreter):
        engine = make(model_content=two_signatures())
        engine.allocate_tensors()
        with pytest.raises(kind) as caught:
            mistake(engine)
    assert isinstance(caught.value, ArmjitError)


def test_a_real_model_has_the_same_details(shared_model):
    engines = [make(model_path=shared_model("kws_int8")) for make in (Interpreter, RealInterpreter)]
    ours, theirs = (repr([e.get_input_details(), e.get_output_details()]) for e in engines)
    assert ours == theirs
