"""The same scripts give the same results on LiteRT's Interpreter and on armjit's."""

import os
import subprocess
import sys

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter as RealInterpreter
from ai_edge_litert.interpreter import OpResolverType

from armjit import ArmjitError
from armjit.compat.litert import Interpreter, load_delegate
from armjit.errors import MissingFileError
from tests.tflite.recipes.stateful import handle, initialize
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


def without_delegates(make, content, **keywords):
    """XNNPACK would hide the operators and the inner tensors."""
    kernels = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    engine = make(model_content=content, experimental_op_resolver_type=kernels, **keywords)
    engine.allocate_tensors()
    return engine


def description(make):
    engine = without_delegates(make, two_signatures(), experimental_disable_delegate_clustering=True)
    engine.resize_tensor_input(0, [5, 3])
    engine.allocate_tensors()
    tensors = engine.get_tensor_details()[:5], engine.get_tensor_details(subgraph_index=1)
    return engine.num_subgraphs(), tensors, engine._get_ops_details(), engine._get_full_signature_list()


def twins(make):
    g = new_graph()
    first = g.operator("NEG", [g.input([2], name="twin")], g.tensor([2], name="twin"))
    second = g.operator("ABS", [first], g.tensor([2], name="twin"))
    g.output(g.operator("ADD", [second, second], g.tensor([2], name="twin")))
    engine = without_delegates(make, g.model.bytes(), experimental_preserve_all_tensors=True)
    engine.set_tensor(0, -ramp(2))
    engine.invoke()
    return [engine.get_tensor(index) for index in range(4)]


def variable_tensor(make):
    """Tensor 1 holds the running sum of the input's steps."""
    g, unit = new_graph(), np.eye(2, dtype=np.float32)
    x, total = g.input([1, 1, 2]), g.tensor([1, 2], isVariable=True)
    inputs = [x, unit, unit, np.zeros(2, np.float32), total]
    g.output(g.operator("UNIDIRECTIONAL_SEQUENCE_RNN", inputs, table=options("SequenceRNN")))
    engine, seen = without_delegates(make, g.model.bytes()), []

    def resize(batch, steps):
        engine.resize_tensor_input(x, [batch, steps, 2])
        engine.resize_tensor_input(total, [batch, 2])
        engine.allocate_tensors()

    for change in (
        lambda: engine.set_tensor(total, ramp(1, 2)),
        engine.allocate_tensors,
        lambda: resize(1, 1),
        engine.reset_all_variables,
        lambda: resize(1, 3),
        lambda: resize(2, 3),
    ):
        change()
        engine.tensor(x)()[...] = 1
        engine.invoke()
        seen.append(engine.get_tensor(total))
    return seen


def ledger():
    """One resource variable, with signatures that add an input's sum to it, replace it and show it."""
    add = new_graph()
    restore, show = Graph(add.model), Graph(add.model)
    initialize(add, np.full(1, 100, np.float32))
    x, total = add.input([1, 2]), handle(add)
    old = add.operator("READ_VARIABLE", [total], add.tensor([1]))
    gain = add.operator("SUM", [x, [0, 1]], add.tensor(), options("Reducer"))
    new = add.operator("ADD", [old, gain], add.tensor([1]), options("Add"))
    add.operator("ASSIGN_VARIABLE", [total, new], [])
    add.output(new)
    add.signature("add", {"x": x}, {"total": new})
    restore.operator("ASSIGN_VARIABLE", [handle(restore), saved := restore.input([1])], [])
    restore.signature("restore", {"saved": saved}, {})
    show.output(shown := show.operator("READ_VARIABLE", [handle(show)], show.tensor()))
    show.signature("show", {}, {"total": shown})
    return add.model.bytes()


def resource_variable(make):
    engine = without_delegates(make, ledger())
    add, restore, show = map(engine.get_signature_runner, ("add", "restore", "show"))
    seen = [add(x=np.ones((1, n), np.float32)) for n in (2, 2, 3)]
    seen += [show(), restore(saved=ramp(1)), add(x=ramp(2, 3)), restore(saved=ramp(4)), show()]
    return seen


@pytest.mark.filterwarnings("ignore:Warning. Enabling")
@pytest.mark.parametrize(
    "script",
    [classify, resize, signatures, intermediate, description, twins, variable_tensor, resource_variable],
)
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
        (lambda engine: engine.get_tensor_details(2), ValueError),
        (lambda engine: (engine.resize_tensor_input(0, [1, 4]), engine.allocate_tensors()), RuntimeError),
        (lambda engine: type(engine)(), ValueError),
        (lambda engine: type(engine)(model_path="absent.tflite"), ValueError),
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


def test_a_missing_file_is_also_armjit_s_own_error():
    with pytest.raises(MissingFileError, match="absent"):
        Interpreter(model_path="absent.tflite")


@pytest.mark.parametrize("kind", [ValueError, OSError, ArmjitError])
def test_loading_a_delegate_fails_as_scripts_expect_it_to(kind):
    with pytest.raises(kind, match="libedgetpu"):
        load_delegate("libedgetpu.so.1", {"device": "usb"})


def test_resetting_starts_resource_variables_again():
    engine = Interpreter(model_content=ledger())
    add = engine.get_signature_runner("add")
    add(x=np.ones((1, 2), np.float32))
    engine.reset_all_variables()
    assert add(x=np.ones((1, 2), np.float32))["total"].tolist() == [102]


def test_a_subgraph_that_cannot_run_by_itself_can_be_looked_at():
    g = new_graph()
    body = Graph(g.model)
    body.input((), "RESOURCE")
    body.constant(ramp(2))
    engine = Interpreter(model_content=g.output(g.input([1])).bytes())
    assert len(engine.get_tensor_details(1)) == 2
    assert engine.get_tensor(1, 1).tolist() == [-2, -1]


def test_an_interpreter_outlives_its_file(tmp_path):
    (path := tmp_path / "net.tflite").write_bytes(two_signatures())
    engine = Interpreter(model_path=path)
    path.write_bytes(fixed_shape())
    assert repr(signatures(lambda model_content: engine)) == repr(signatures(RealInterpreter))


def test_a_real_model_has_the_same_details(shared_model):
    engines = [make(model_path=shared_model("kws_int8")) for make in (Interpreter, RealInterpreter)]
    ours, theirs = (repr([e.get_input_details(), e.get_output_details()]) for e in engines)
    assert ours == theirs


WARM_START = """
import sys
from armjit.compat.litert import Interpreter
engine = Interpreter(sys.argv[1], num_threads=1)
engine.resize_tensor_input(0, [int(sys.argv[2]), 3])
engine.allocate_tensors()
print(engine.get_output_details()[0]["shape"], end=" ")
engine.tensor(0)()[...] = 1
engine.invoke()
print(engine.get_tensor(engine.get_output_details()[0]["index"])[-1], "armjit.graph" in sys.modules)
"""


def test_a_warm_start_tells_new_shapes_without_the_network(tmp_path):
    (path := tmp_path / "m.tflite").write_bytes(two_signatures())
    environment = os.environ | {"ARMJIT_CACHE_DIR": str(tmp_path / "cache")}
    cold, warm = (
        subprocess.check_output([sys.executable, "-c", WARM_START, path, rows], env=environment, text=True)
        for rows in "57"
    )
    assert (cold, warm) == ("[5 2] [-13   7] True\n", "[7 2] [-13   7] False\n")
