"""The option `state`, with a toy decoder and a streaming model."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import onnx
import pytest

import armjit
from armjit.errors import DataTypeError, IndexOutOfRangeError, InvalidArgumentError, UnknownNameError
from armjit.graph.evaluate import evaluate
from armjit.runtime.compiler import Compiler
from tests.backends.toys import sample

STATE = {"past": "present"}
TOKENS = np.random.default_rng(0).integers(10, size=(2, 200))
NO_PAST = np.zeros((2, 2, 0, 4), np.float32)


def decoder(appends="Concat", shows_past=False):
    """A token outside the table fails before the cache is written, and 10 fails after it."""
    n = armjit.Network()
    tokens, past = n.input("tokens", (None, None), np.int64), n.input("past", (None, 2, None, 4))
    new = n.transpose(n.gather(n.constant(sample((11, 2, 4))), tokens), (0, 2, 1, 3))
    filled, count = (n.gather(n.shape(x, data_type=np.int64), 2) for x in (past, new))
    if appends == "Concat":
        present = n.concat(past, new, axis=2)
    else:
        present = n.update_cache(past, new, filled, length=n.addition(filled, count))
    y = n.attention(new, present, present, filled, given=("positions",), causal=True)
    y.name = "attended"
    n.output(y, "y")
    n.output(present, "present")
    n.output(n.gather(n.constant(sample((10,))), tokens), "checked")
    if shows_past:
        n.output(present, "shown")
    n.aliases.update({"input:cache": "past", "output:cache": "present", "ids": "tokens"})
    return n


WHOLE, CACHE, _ = evaluate(decoder(), [TOKENS, NO_PAST])


def assert_continues(model, *edges):
    """Each piece of the tokens gives what it gives as a part of the whole."""
    for start, stop in pairwise(edges):
        y = model.run({"tokens": TOKENS[:, start:stop]})["y"]
        np.testing.assert_allclose(y, WHOLE[:, :, start:stop], atol=1e-5)


@pytest.fixture(scope="module", params=["Concat", "UpdateCache"])
def compiled(request):
    return armjit.compile(decoder(request.param), threads=2, state=STATE)


@pytest.fixture
def model(compiled):
    compiled.reset()
    return compiled


def test_the_state_is_an_input_that_may_be_left_out_and_no_output(model):
    assert [port.name for port in model.inputs] == ["tokens", "past"]
    assert [port.name for port in model.outputs] == list(model.run({"ids": TOKENS})) == ["y", "checked"]
    assert len(model(TOKENS)) == len(model(TOKENS, CACHE)) == 2
    with pytest.raises(UnknownNameError, match=r"also needs.*tokens"):
        model.run({"past": CACHE})
    with pytest.raises(UnknownNameError, match="no input"):
        model.run({"tokens": TOKENS, "past (filled)": CACHE})
    with pytest.raises(DataTypeError, match="tokens"):
        model()


def test_the_cache_grows_in_place_on_cpu_acc(model):
    buffers = []
    for start in range(200):
        assert_continues(model, start, start + 1)
        buffers.append(model._feedback.kept["past"])
    assert len(set(map(id, buffers))) <= 3
    assert {entry.backend for entry in model.placement} == {"CpuAcc"}


@pytest.mark.parametrize("appends", ["Concat", "UpdateCache"])
@pytest.mark.parametrize(
    "options", [{"backends": ["CpuRef"]}, {"checking": True}], ids=["CpuRef", "checking"]
)
def test_other_ways_to_run(appends, options):
    assert_continues(armjit.compile(decoder(appends), state=STATE, **options), 0, 5, 6, 7, 7, 90, 91, 200)


def test_a_given_state_is_copied_and_reset_forgets_it(model):
    assert_continues(model, 0, 50)
    for key in ("past", "cache"):
        past = CACHE[:, :, :20].copy()
        model.run({"tokens": TOKENS[:, 20:23], key: past})
        assert np.array_equal(past, CACHE[:, :, :20])
        past[...] = np.nan
        assert_continues(model, 23, 24, 30)
    model.reset()
    assert_continues(model, 0, 3, 4)


def test_another_batch_needs_a_reset(model):
    assert_continues(model, 0, 5)
    with pytest.raises(armjit.ArmjitError, match=r"'past'.*reset\(\)"):
        model(TOKENS[:1, 5:6])
    assert_continues(model, 5, 6)
    model.reset()
    np.testing.assert_allclose(model(TOKENS[:1, :4])[0], WHOLE[:1, :, :4], atol=1e-5)


def test_a_failed_call_leaves_the_state(model):
    assert_continues(model, 0, 5)
    for token in (10, 11):
        with pytest.raises(IndexOutOfRangeError):
            model(np.full((2, 3), token))
        with pytest.raises(IndexOutOfRangeError):
            model(np.full((2, 3), token), CACHE)
    with pytest.raises(InvalidArgumentError, match="shape"):
        model.run({"tokens": TOKENS[:, :2]}, {"y": np.empty((2, 2, 3, 4), np.float32)})
    assert_continues(model, 5, 6, 9)


def test_results_go_into_the_caller_s_arrays(model):
    y = np.empty((2, 2, 3, 4), np.float32)
    assert model.run({"tokens": TOKENS[:, :3]}, {"y": y})["y"] is y
    np.testing.assert_allclose(y, WHOLE[:, :, :3], atol=1e-5)
    assert_continues(model, 3, 4)
    with pytest.raises(UnknownNameError, match="no output 'present'"):
        model.run({"tokens": TOKENS}, {"present": CACHE.copy()})


def test_looking_inside_leaves_the_state(model):
    assert_continues(model, 0, 5)
    feeds = {"tokens": TOKENS[:, 5:8]}
    model.profile(feeds, runs=2)
    seen = model.intermediates(feeds, ["attended", "past", "present"])
    for name, wanted in (
        ("attended", WHOLE[:, :, 5:8]),
        ("past", CACHE[:, :, :5]),
        ("present", CACHE[:, :, :8]),
    ):
        np.testing.assert_allclose(seen[name], wanted, atol=1e-5, strict=True)
    shapes = {}
    model.set_debug_callback(lambda layer, index, array: shapes.update({layer.name: array.shape}))
    assert_continues(model, 5, 6)
    model.set_debug_callback(None)
    assert shapes["past"] == (2, 2, 5, 4)
    assert_continues(model, 6, 7)


def test_threads_take_turns(model):
    """The first token is another one, so each call's result tells how many came before."""
    first, rest = np.zeros((2, 1), np.int64), np.ones((2, 40), np.int64)
    serial = model(np.concatenate([first, rest], 1))[0][0, 0, 1:, 0]
    model(first, NO_PAST)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: model(rest[:, :1])[0][0, 0, 0, 0], range(40)))
    np.testing.assert_allclose(sorted(results), sorted(serial), atol=1e-5)


@pytest.mark.parametrize("backend", ["CpuAcc", "CpuRef"])
def test_a_result_shares_no_memory_with_the_state(backend):
    model = armjit.compile(decoder(shows_past=True), [backend], state=STATE)
    for stop in (1, 2, 3):
        *_, shown = model(TOKENS[:, stop - 1 : stop])
        np.testing.assert_array_equal(shown, CACHE[:, :, :stop])
        shown[...] = np.nan
    assert_continues(model, 3, 4)


def test_a_pickled_model_starts_afresh(model):
    assert_continues(model, 0, 5)
    assert_continues(pickle.loads(pickle.dumps(model)), 0, 2, 3)


def test_a_warm_start_does_not_read_the_file(tmp_path, monkeypatch):
    decoder().save(path := tmp_path / "decoder.armjit")
    assert len(armjit.compile(path)(TOKENS, NO_PAST)) == 3
    assert_continues(armjit.compile(path, state=STATE), 0, 5, 6)
    monkeypatch.setattr(Compiler, "_read", None)
    warm = armjit.compile(path, state=STATE)
    assert_continues(warm, 0, 9, 10, 150, 151)
    assert len(armjit.compile(path)(TOKENS, NO_PAST)) == 3


def test_state_takes_aliases():
    assert_continues(armjit.compile(decoder(), state={"cache": "cache"}), 0, 2, 3)


@pytest.mark.parametrize(
    ("state", "error", "message"),
    [
        ({"pats": "present"}, UnknownNameError, "input 'pats'.*'past'"),
        ({"past": "past"}, UnknownNameError, "output 'past'.*'present'"),
        ({"past": "present", "cache": "y"}, InvalidArgumentError, "twice"),
        ({"tokens": "checked"}, DataTypeError, "cannot feed the input 'tokens'"),
        ({"past": "checked"}, DataTypeError, "cannot feed the input 'past'"),
        (["past"], DataTypeError, "state is like"),
    ],
)
def test_a_wrong_state_is_refused(state, error, message):
    with pytest.raises(error, match=message):
        armjit.compile(decoder(), state=state)


@pytest.mark.parametrize("backend", ["CpuAcc", "CpuRef"])
@pytest.mark.parametrize("batch", [2, None])
def test_a_state_of_one_size_starts_as_zeros(backend, batch):
    """The total is also a result, and the delay is the caller's own array: neither may be shared."""
    n = armjit.Network()
    x, total, last = (n.input(name, (batch, 3)) for name in ("x", "total", "last"))
    for name, y in {
        "sum": (both := n.addition(x, total)),
        "next total": both,
        "next": x,
        "before": last,
    }.items():
        n.output(y, name)
    model = armjit.compile(n, [backend], state={"total": "next total", "last": "next"})
    for step in range(1, 5):
        x = np.full((2, 3), step, np.float32)
        results = model(x)
        assert [y.tolist() for y in results] == [[[n] * 3] * 2 for n in (step * (step + 1) / 2, step - 1)]
        for array in (x, *results):
            array[...] = np.nan


def test_a_quantized_state_starts_at_its_zero_point_and_is_rescaled():
    n = armjit.Network()
    x, total = (n.input(name, (1,), np.int8, armjit.Quantization(1.0, 5)) for name in ("x", "total"))
    y = n.addition(x, total, quantization=armjit.Quantization(0.5, -3))
    n.output(y, "next")
    n.output(n.dequantize(y), "y")
    model = armjit.compile(n, state={"total": "next"})
    assert [model(np.int8([7])).item() for _ in range(3)] == [2, 4, 6]


def appending(kind, body, features="4"):
    """An ONNX model whose `y` is the mean of the rows of `present`."""
    return onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 21]>
        g ({kind}[b, s, 4] x, {kind}[b, p, {features}] past) => ({kind}[b, 1, 4] y, {kind}[b, t, 4] present)
        {{ {body}
            axes = Constant<value_ints = [1]>()
            y = ReduceMean(present, axes)
        }}""").SerializeToString()


APPEND = "new = Add(x, x) present = Concat<axis = 1>(past, new)"
APPEND_IN_FLOAT16 = """new = Add(x, x) a = Cast<to = 10>(past) b = Cast<to = 10>(new)
    joined = Concat<axis = 1>(a, b) present = Cast<to = 1>(joined)"""


@pytest.mark.parametrize(
    ("source", "dtype", "in_place"),
    [
        (appending("float16", APPEND), np.float16, True),
        (appending("float", APPEND_IN_FLOAT16), np.float32, False),
        (appending("float", APPEND, features="features"), np.float32, True),
    ],
    ids=["float16", "float16 inside", "open features"],
)
def test_an_exported_cache_starts_empty(source, dtype, in_place):
    model, rows = armjit.compile(source, state=STATE), np.arange(72, dtype=dtype).reshape(2, 9, 4)
    assert model.inputs[1].dtype == dtype
    buffers = []
    for start, stop in pairwise((0, 3, 4, 5, 9)):
        assert np.allclose(model(rows[:, start:stop]), 2 * rows[:, :stop].mean(1, keepdims=True))
        buffers.append(model._feedback.kept["past"])
    assert (buffers[0] is buffers[-1]) == in_place
    assert np.allclose(model(rows[:, 2:3], 2 * rows[:, :2]), 2 * rows[:, 1:2])


def test_an_error_shows_the_state_as_the_caller_knows_it():
    model = armjit.compile(appending("float", APPEND), ["CpuAcc", "CpuRef"], state=STATE)
    model(sample((2, 3, 4)))
    with pytest.raises(armjit.ArmjitError) as failure:
        model(sample((1, 1, 4)))
    assert "{'x': (1, 1, 4), 'past': (2, 3, 4)} (b=1, s=1, b=2, p=3):" in str(failure.value)


def test_a_state_that_the_model_empties_is_named():
    """As a merged decoder does with the keys of its encoder, once it has them."""
    n, state = armjit.Network(), {f"past{i}": f"present{i}" for i in range(9)}
    x = y = n.input("x", (None, 4))
    for source, sink in state.items():
        y = n.addition(y, n.input(source, (None, 4)))
        n.output(n.slice(x, (0, 0), (0, 4)), sink)
    n.output(y, "y")
    model, ones = armjit.compile(n, ["CpuRef"], state=state), np.ones((2, 4), np.float32)
    model(ones)
    with pytest.raises(armjit.ArmjitError, match=r"and 8 more like these.*emptied 'past0'.*'present0'"):
        model(ones)


def test_group_query_attention_gives_its_cache_the_features_that_the_file_leaves_open():
    cache = "float[b, 1, p, features]"
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>
        g (float[b, s, 64] x, int32[b] last, int32 total, {cache} keys, {cache} values)
        => (float[b, s, 32] y, float[b, 1, t, features] all_keys, float[b, 1, t, features] all_values) {{
            y, all_keys, all_values = com.microsoft.GroupQueryAttention
                <num_heads = 2, kv_num_heads = 1, do_rotary = 1> (x, "", "", keys, values, last, total, t, t)
        }}""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(sample((9, 8)), "t"))
    state = {"keys": "all_keys", "values": "all_values"}
    model, x = armjit.compile(model.SerializeToString(), ["CpuRef"], state=state), sample((1, 5, 64))
    whole = model(x, [4], 5)
    model.reset()
    model(x[:, :4], [3], 4)
    np.testing.assert_allclose(model(x[:, 4:], [4], 5), whole[:, 4:], atol=1e-5)
