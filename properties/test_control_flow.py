"""Branches and loops run in native code, and give the results of CpuRef and of ONNX Runtime or LiteRT."""

import re

import numpy as np
import pytest

import armjit
from armjit import Quantization
from armjit.errors import ArmjitError, IndexOutOfRangeError, LimitError
from properties.native import check, check_calls, checked, network_for, run_natively, variants
from tests.onnx.models import Case, floats, run_peer
from tests.tflite.litert_process import litert_runs
from tests.tflite.writer import Graph, new_graph, options

CONSTANTS = {
    "zero": np.int64(0),
    "one": np.int64(1),
    "first": [0],
    "last": [-1],
    "nought": 0.0,
    "half": 0.5,
    "yes": True,
    "w": floats(3, 3) / 2,
}


def loop(inputs, outputs, nodes, going="e = Identity(c)", tag=""):
    """The attribute of a Loop. Its turn is `i`, which `tag` tells from those of the loops around it."""
    going = going.replace("e =", f"e{tag} =").replace("(c)", f"(c{tag})")
    return (
        f"<body = b (int64 i{tag}, bool c{tag}, {inputs}) => (bool e{tag}, {outputs}) {{ {nodes} {going} }}>"
    )


def branch(then, otherwise):
    """The attributes of an If, each of whose branches gives the last tensor that it computes."""
    graphs = []
    for nodes in (then, otherwise):
        result = re.findall(r"(\w+) = ", re.split("<then_branch|<body", nodes)[0])[-1]
        graphs.append(f"g () => (float[] {result}) {{ {nodes} }}")
    return f"<then_branch = {graphs[0]}, else_branch = {graphs[1]}>"


POSITIVE = "s = ReduceSum<keepdims=0>(x) p = Greater(s, nought)"
ODD = "two = Add(one, one) m = Mod(i, two) odd = Equal(m, one)"
# Each has the inputs x, of shape [rows, 3], and n, a count. Its outputs are y and perhaps z.
MODELS = {
    "branches": f"{POSITIVE} y = If(p){branch('a = MatMul(x, w)', 'b = Neg(x)')}",
    "branches of two shapes": f"""{POSITIVE}
        t = If(p){branch("a = Concat<axis=0>(x, w)", "b = Identity(x)")} y = MatMul(t, w)""",
    "a branch that gives a constant": f"{POSITIVE} y = If(p){branch('a = Identity(w)', 'b = Transpose(x)')}",
    "branches in a branch": f"""{POSITIVE} many = Greater(n, one) y = If(p){
        branch(f"a = If(many){branch('c = Concat<axis=1>(x, x)', 'd = Abs(x)')}", "b = Tanh(x)")
    }""",
    "a mask in a branch": f"""{POSITIVE} y = If(p){
        branch("q = Greater(x, half) r = NonZero(q) a = Cast<to=1>(r)", "b = Identity(x)")
    }""",
    "a product in each turn": f"""y, z = Loop(n, yes, x){
        loop("float[r, 3] v", "float[r, 3] u, float[r, 3] o", "t = MatMul(v, w) u = Tanh(t) o = Neg(v)")
    }""",
    "tensors that swap": f"""t = Abs(x) y, z = Loop(n, yes, x, t){
        loop("float[] a, float[] b", "float[] u, float[] v", "u = Identity(b) v = Identity(a)")
    }""",
    "one result twice": f"""y, z = Loop(n, yes, x, x){
        loop("float[] a, float[] b", "float[] u, float[] v", "t = Sub(a, b) u = Cos(t) v = Identity(u)")
    }""",
    "a tensor that turns over": f"y = Loop(n, yes, x){loop('float[] v', 'float[] u', 'u = Transpose(v)')}",
    # The next value may be written over the last one only where nothing still needs that.
    "a tensor that meets its own transpose": f"""t = Mul(w, half) y = Loop(n, yes, t){
        loop("float[3, 3] v", "float[3, 3] u", "k = Transpose(v) u = Sub(v, k)")
    } z = Loop(n, yes, t){loop("float[3, 3] v", "float[3, 3] u", "k = Neg(v) u = Transpose(k)")}""",
    "a last value that is read after the next": f"""y, z = Loop(n, yes, x, x){
        loop("float[r, 3] a, float[r, 3] b", "float[r, 3] u, float[r, 3] v", "u = Add(a, b) v = Sub(u, a)")
    }""",
    "a view of the last value that is read after the next": f"""y, z = Loop(n, yes, x){
        loop("float[r, 3] v", "float[r, 3] u, float[r, r] o", "k = Transpose(v) u = Cos(v) o = MatMul(u, k)")
    }""",
    "a branch that hands the last value on": f"""y, z = Loop(n, yes, x){
        loop(
            "float[r, 3] v",
            "float[r, 3] u, float[r, 3] o",
            f"{ODD} k = If(odd){branch('a = Identity(v)', 'd = Neg(v)')} u = Cos(v) o = Mul(u, k)",
        )
    }""",
    "a tensor that grows": f"""y = Loop(n, yes, x){
        loop("float[] v", "float[] u", "t = Mul(v, half) u = Concat<axis=0>(t, x)")
    }""",
    "rows that grow": f"""y = Loop(n, yes, x){loop("float[] v", "float[] u", "u = Concat<axis=1>(v, x)")}""",
    "a tensor that shrinks": f"""y = Loop(n, yes, x){
        loop("float[] v", "float[] u", "u = Slice(v, first, last, first)")
    }""",
    "a mask in each turn": f"""t = Reshape(x, last) y = Loop(n, yes, t){
        loop("float[] v", "float[] u", "q = Greater(v, nought) k = Compress(v, q) u = Sub(k, half)")
    }""",
    "an end from the data": f"""y, z = Loop(n, yes, x){
        loop(
            "float[r, 3] v",
            "float[r, 3] u, float s",
            "u = Mul(v, half) a = Abs(u) s = ReduceSum<keepdims=0>(a)",
            "e = Greater(s, half)",
        )
    }""",
    "a window that follows the turn": f"""y, z = Loop(n, yes, nought){
        loop(
            "float v",
            "float u, int64 k",
            '''j = Unsqueeze(i, first) back = Sub(last, j) t = Slice(x, back, j, first) k = Size(t)
            s = ReduceSum<keepdims=0>(t) u = Add(v, s)''',
        )
    }""",
    "a branch in a loop": f"""y = Loop(n, yes, x){
        loop("float[] v", "float[] u", f"{ODD} u = If(odd){branch('a = Concat<axis=0>(v, w)', 'd = Neg(v)')}")
    }""",
    "a loop in a branch": f"""{POSITIVE} y = If(p){
        branch(
            f"a = Loop(n, yes, x){loop('float[] v', 'float[] u', 'u = Concat<axis=0>(w, v)')}", "d = Abs(x)"
        )
    }""",
    "a loop in a loop": f"""y = Loop(n, yes, x){
        loop(
            "float[] v",
            "float[] u",
            f"u = Loop(i, yes, v){loop('float[] a', 'float[] d', 'd = Concat<axis=0>(a, w)', tag='2')}",
        )
    }""",
    "a loop after a loop": f"""t = Loop(n, yes, x){loop("float[] v", "float[] u", "u = Concat<axis=0>(v, w)")}
        y, z = Loop(n, yes, t){
        loop("float[] a", "float[] d, float s", "d = Sin(a) s = ReduceSum<keepdims=0>(d)")
    }""",
    "a scan": """start = ReduceSum<keepdims=0>(w, first) t = Concat<axis=0>(x, w)
        y, z = Scan(start, t, t)<num_scan_inputs=2, scan_input_directions=[0, 1], scan_output_axes=[1],
            scan_output_directions=[1],
            body = b (float[3] s, float[3] a, float[3] d) => (float[3] u, float[3] o)
            { m = MatMul(s, w) u = Add(m, a) o = Mul(u, d) }>""",
    "an LSTM in a loop": f"""t = Concat<axis=0>(x, w) h = Unsqueeze(t, first) k = Concat<axis=0>(w, w, w, w)
        weights = Unsqueeze(k, first) steps = Transpose<perm=[1, 0, 2]>(h) y = Loop(n, yes, steps){
        loop(
            "float[] v",
            "float[] u",
            "o = LSTM<hidden_size=3>(v, weights, weights) z = Shape(v) u = Reshape(o, z)",
        )
    }""",
}


def onnx_model(nodes, rows=None):
    outputs = "y z" if "y, z =" in nodes else "y"
    nodes = nodes.replace("[r, 3]", f"[{rows or 'rows'}, 3]")
    proto = Case(nodes, {"x": floats(rows or 1, 3), "n": np.array(1)}, CONSTANTS, outputs=outputs).proto()
    if not rows:
        proto.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "rows"
    return proto.SerializeToString()


@pytest.mark.parametrize("name", MODELS)
def test_onnx_models(name):
    data, sizes = onnx_model(MODELS[name]), [(4, 3), (1, 1), (40, 17), (5, 2), (0, 2), (2, 0), (4, 3)]
    calls = [[sign * floats(rows, 3), np.array(turns)] for rows, turns in sizes for sign in (1, -1)]
    # Without a turn, ONNX Runtime's further outputs have the shapes that it has inferred beforehand.
    turning = [call for call in calls if call[1] or "y, z =" not in MODELS[name]]
    check_calls(
        data, turning, 1e-4, plans=3, peer=lambda call: run_peer(data, dict(zip("xn", call, strict=True)))
    )
    if len(turning) < len(calls):
        check_calls(onnx_model(MODELS[name], rows=2), calls[-4:-2], 1e-4)


def test_without_a_turn_an_unknown_extent_of_a_further_output_is_zero():
    model = checked(onnx_model(MODELS["a product in each turn"]))
    assert [model(floats(2, 3), np.array(turns))[1].shape for turns in (1, 0, 2)] == [
        (1, 2, 3),
        (0, 0, 3),
        (2, 2, 3),
    ]


def counted(n, x, end, step, carried=2, **more):
    """A While over the turn and `x`. From a network and those two, `step` gives the other outputs."""
    test, body = armjit.Network(), armjit.Network()
    for part in (test, body):
        part.input("turn", (), np.int32), part.input("x", x.info), part.input("end", (), np.int32)
    turn, _, last = (layer.outputs[0] for layer in test.input_layers)
    test.output(test.comparison(turn, last, "Less"), "goes on")
    turn, inner, _ = (layer.outputs[0] for layer in body.input_layers)
    for i, y in enumerate([body.addition(turn, 1), *step(body, turn, inner)]):
        body.output(y, f"y{i}")
    return n.while_([np.int32(0), x, end], test, body, carried, name="it", **more)


def test_quantized_tensors_are_carried_and_joined():
    rng, steps = np.random.default_rng(0), Quantization(0.05, 3)
    weights = rng.integers(-127, 128, (5, 5), np.int8)

    def step(n, turn, x):
        y = n.fully_connected(x, n.constant(weights, Quantization(0.004)))
        return n.concat([y, n.slice(x, (0, 0), (1, 5))], 0), y

    calls = [
        [rng.integers(-128, 128, (rows, 5), np.int8), np.int32(turns)]
        for rows, turns in [(2, 3), (9, 40), (1, 1)]
    ]
    check(lambda *given: counted(*given, step, joined=1), calls, quantizations=[steps])


def test_a_loop_that_does_not_end_meets_the_limit(monkeypatch):
    calls = [[floats(2), np.array(turns, np.int32)] for turns in (100, 101)]
    model = checked(network_for(lambda *given: counted(*given, lambda n, turn, x: [x, x]), calls))
    monkeypatch.setattr(armjit.limits, "loop_turns", 100)
    for _ in range(2):
        assert run_natively(model, calls[0])[2].shape == (100, 2)
        with pytest.raises(LimitError, match=r"'it'.* 100 turns"):
            model(*calls[1])


def test_a_tensor_that_doubles_meets_the_limit(monkeypatch):
    calls = [[floats(size), np.array(turns, np.int32)] for size, turns in [(2, 3), (3, 70)]]
    monkeypatch.setattr(armjit.limits, "tensor_bytes", 1 << 20)
    model = checked(network_for(lambda *given: counted(*given, lambda n, turn, x: [n.concat([x, x])]), calls))
    with pytest.raises(LimitError, match="tensor_bytes"):
        model(*calls[1])
    assert run_natively(model, calls[0])[1].shape == (16,)


@pytest.mark.parametrize(
    ("pick", "error"),
    [
        (lambda n, turn, x: n.gather(x, turn), IndexOutOfRangeError),
        (lambda n, turn, x: n.slice(x, n.reshape(turn, [1]), [1]), ArmjitError),
    ],
)
def test_a_turn_that_reads_past_the_end_is_an_error(pick, error):
    calls = [[floats(size), np.array(size, np.int32)] for size in (3, 9)]
    network = network_for(lambda *given: counted(*given, lambda n, turn, x: [x, pick(n, turn, x)]), calls)
    model = check_calls(network, calls)
    with pytest.raises(error):
        model(floats(3), np.int32(4))
    np.testing.assert_array_equal(run_natively(model, calls[0])[2].ravel(), calls[0][0])


def keras_lstm(steps, batch=2, depth=5, cells=8):
    """As TensorFlow's converter writes it: each turn cuts the list of outputs in two, and joins it again."""
    g, vector = new_graph(), lambda *items: np.array(items, np.int32)
    test, body = Graph(g.model), Graph(g.model)
    shapes = [(steps, batch, cells), (batch, cells), (batch, cells), (steps, batch, depth)]
    ends = [[part.input((), np.int32), *map(part.input, shapes)] for part in (test, body)]
    test.output(test.operator("LESS", [ends[0][0], np.int32(steps)], test.tensor((), bool)))

    def apply(name, *inputs, kind=None, dtype=np.float32, **fields):
        return body.operator(name, inputs, body.tensor((), dtype), options(kind, **fields) if kind else None)

    def dense(x, *constants):
        return apply("FULLY_CONNECTED", x, *constants, kind="FullyConnected")

    def times(a, b):
        return apply("MUL", a, b, kind="Mul")

    def position(index, rest):
        first = apply("RESHAPE", index, vector(1), dtype=np.int32)
        return apply("CONCATENATION", first, vector(rest, rest), kind="Concatenation", dtype=np.int32)

    turn, outputs, h, c, x = ends[1]
    following = apply("ADD", turn, np.int32(1), kind="Add", dtype=np.int32)
    row = dense(apply("GATHER", x, turn, kind="Gather"), floats(4 * cells, depth) / 2, floats(4 * cells))
    sums = apply("ADD", row, dense(h, floats(4 * cells, cells) / 3, -1), kind="Add")
    gates = [body.tensor() for _ in range(4)]
    body.operator("SPLIT", [np.int32(1), sums], gates, options("Split", numSplits=4))
    admit, keep, _, show = (apply("LOGISTIC", gate) for gate in gates)
    c = apply("ADD", times(keep, c), times(admit, apply("TANH", gates[2])), kind="Add")
    h = times(show, apply("TANH", c))
    before = apply("SLICE", outputs, vector(0, 0, 0), position(turn, -1))
    after = apply("SLICE", outputs, position(following, 0), vector(-1, -1, -1))
    outputs = apply(
        "CONCATENATION", before, apply("EXPAND_DIMS", h, np.int32(0)), after, kind="Concatenation"
    )
    body.output(following, outputs, h, c, x)

    start = [np.int32(0), *(np.zeros(shape, "f") for shape in shapes[:3]), g.fed(floats(*shapes[3]))]
    table = options("While", condSubgraphIndex=test.index, bodySubgraphIndex=body.index)
    return g.output(*g.operator("WHILE", start, [g.tensor((), np.int32), *map(g.tensor, shapes)], table)[1:4])


@pytest.mark.parametrize("steps", variants([7], 1, 300))
def test_a_keras_lstm(steps):
    written = keras_lstm(steps)
    (wanted,) = litert_runs(written.bytes(), [written.feed], written.kernels)
    model = check_calls(written.bytes(), [list(written.feed.values())], 1e-4, peer=lambda _: wanted.values())
    assert len(model.workloads[0].kernels) < 30
