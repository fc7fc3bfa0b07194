"""What a model takes, gives and refuses."""

import json
import warnings

import numpy as np
import pytest

import armjit
from armjit.errors import FallbackWarning
from tests.backends.toys import Toy, chain, sample


@pytest.fixture(scope="module")
def model():
    network = armjit.Network()
    a, b = network.input("a", (3, 3)), network.input("b", (3, 3))
    network.output(network.subtraction(a, b), "difference")
    network.aliases = {"left": "a", "result": "difference"}
    return armjit.compile(network)


def unaligned(x):
    moved = np.frombuffer(bytearray(x.nbytes + 1), x.dtype, offset=1).reshape(x.shape)
    moved[...] = x
    return moved


FORMS = {
    "transposed": lambda x: x.T,
    "reversed": lambda x: x[::-1, ::-1],
    "broadcast": lambda x: np.broadcast_to(x[0], x.shape),
    "unaligned": unaligned,
    "big-endian": lambda x: x.astype(">f4"),
    "read-only": lambda x: np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape),
    "list": lambda x: x.tolist(),
}


@pytest.mark.parametrize("form", FORMS)
def test_any_form_of_array_is_read_by_its_values(model, form):
    a, b = FORMS[form](sample((3, 3))), sample((3, 3), 1)
    expected = np.array(a, np.float32) - b
    for call in (lambda a: model(a, b), lambda a: model.run({"b": b, "a": a})["difference"]):
        call(b)  # the next call meets the shortcut
        assert np.array_equal(call(a), expected)


@pytest.mark.parametrize("form", ["plain", "transposed", "reversed", "unaligned", "big-endian", "the input"])
def test_any_form_of_array_takes_an_output(model, form):
    a, b = sample((3, 3)), sample((3, 3), 1)
    expected, out = a - b, a if form == "the input" else FORMS.get(form, np.copy)(np.empty_like(a))
    assert model.run({"a": a, "b": b}, {"result": out})["difference"] is out
    assert np.array_equal(out, expected)


X = sample((3, 3))


@pytest.mark.parametrize(
    ("call", "kind", "text"),
    [
        (lambda m: m(X), TypeError, "'a'.*'b'.*got 1"),
        (lambda m: m({"a": X, "b": X}), TypeError, "model.run"),
        (lambda m: m(a=X, b=X), TypeError, "model.run"),
        (lambda m: m(X, X[:2]), ValueError, r"'b' takes shape \(3, 3\), not \(2, 3\)"),
        (lambda m: m(X, X.astype(float)), TypeError, "takes float32, not float64"),
        (lambda m: m(X, None), TypeError, "takes float32"),
        (lambda m: m(X, [[1], [1, 2]]), TypeError, "array of float32"),
        (lambda m: m.run([X, X]), TypeError, "dict"),
        (lambda m: m.run({"a": X}), KeyError, "needs.*'b'"),
        (lambda m: m.run({"a": X, "c": X}), KeyError, r"no input 'c'; it has \['a', 'b'\]"),
        (lambda m: m.run({"a": X, "b": X, "c": X}), KeyError, "no input 'c'"),
        (lambda m: m.run({"a": X, "b": X, "left": X}), ValueError, "same input"),
        (lambda m: m.run({"a": X, "b": X}, {"z": X}), KeyError, "no output 'z'"),
        (lambda m: m.run({"a": X, "b": X}, {"result": X[0]}), ValueError, "has shape"),
        (lambda m: m.run({"a": X, "b": X}, {"result": FORMS["read-only"](X)}), ValueError, "read-only"),
        (lambda m: m.intermediates({"a": X, "b": X}, ["diference"]), KeyError, "nearest.*'difference'"),
        (lambda m: m.profile({"a": X, "b": X}, runs=0), ValueError, "runs"),
    ],
)
def test_a_bad_call_says_what_was_expected(model, call, kind, text):
    model.run({"a": X, "b": X})
    with pytest.raises(kind, match=text) as failure:
        call(model)
    assert isinstance(failure.value, armjit.ArmjitError)


def test_the_advice_for_bfloat16_names_a_module_that_has_it():
    network = armjit.Network()
    network.output(network.softmax(network.input("x", X.shape, armjit.DataType.BFloat16.dtype)))
    with pytest.raises(TypeError, match=r"astype\(ml_dtypes\.bfloat16\)"):
        armjit.compile(network, ["CpuRef"])(X)


@pytest.mark.parametrize(
    "arguments",
    [
        {"source": 3},
        {"source": None},
        {"source": ""},
        {"source": "a\0b"},
        {"source": "."},
        {"source": b""},
        {"source": "hf://owner"},
        {"source": armjit.Network()},
        {"backends": []},
        {"backends": None},
        {"backends": [3]},
        {"backends": ["cpuacc"]},
        {"threads": 0},
        {"threads": 1.5},
        {"threads": True},
        {"threads": 10**9},
        {"threads": np.ones(2, int)},
        {"winograd": "no"},
        {"instruction_set": 2},
        {"instruction_set": "z80"},
        {"disabled_passes": ["Unheard"]},
        {"disabled_passes": 1},
        {"thread": 1},
    ],
    ids=repr,
)
def test_a_bad_argument_of_compile_is_refused(arguments):
    with pytest.raises(armjit.ArmjitError):
        armjit.compile(**{"source": chain("softmax")} | arguments)


@pytest.mark.parametrize("value", [None, "4 GiB", -1, float("nan"), float("inf")])
def test_a_limit_is_checked_when_it_is_set(value):
    with pytest.raises(armjit.ArmjitError, match=r"limits\.layers"):
        armjit.limits.layers = value


def test_a_misspelt_backend_does_not_fall_back_in_silence():
    with pytest.warns(UserWarning, match="did you mean 'CpuAcc'"):
        armjit.compile(chain("softmax"), ["CPUAcc", "CpuRef"])


def test_aliases_name_inputs_and_results(model):
    for _ in range(2):
        results = model.run({"left": 2 * X, "b": X})
        assert list(results) == ["difference"]
        assert np.array_equal(results["result"], X)


@pytest.mark.parametrize("backends", [["CpuAcc", "CpuRef"], ["CpuRef"]])
def test_results_are_fresh_arrays(backends):
    network = armjit.Network()
    x = network.input("x", (2, 3))
    flat, constant = network.reshape(x, (6,)), network.constant(np.float32(7))
    for i, tensor in enumerate([x, flat, flat, constant]):
        network.output(tensor, f"y{i}")
    model, x = armjit.compile(network, backends), sample()
    arrays = [x, *model(x), *model(x)]
    assert all(type(y) is np.ndarray and y.flags.writeable for y in arrays)
    assert not any(np.shares_memory(a, b) for i, a in enumerate(arrays) for b in arrays[:i])
    assert [y.tolist() for y in arrays[5:]] == [x.tolist(), x.ravel().tolist(), x.ravel().tolist(), 7]


def test_later_edits_of_the_network_do_not_reach_the_model():
    network = chain("softmax", shape=(None, 3))
    model = armjit.compile(network, ["CpuRef"])
    network.output(network.input("late", (1,)))
    model.network.input("later", (1,))
    assert model(sample()).shape == (2, 3)
    assert len(model.network) == 3


def counter():
    network = armjit.Network()
    total = network.variable("total", np.zeros(2, np.float32))
    network.variable("unused", np.ones(1, np.int32))
    step = network.gather(np.eye(2, dtype=np.float32), network.input("i", (), np.int32))
    network.assign(total, after := network.addition(total, step, name="after"))
    network.output(after, "y")
    return network


def test_state_lasts_until_a_reset():
    model = armjit.compile(counter())
    model(0)[:] = 99
    with pytest.raises(IndexError):
        model(5)
    model.profile({"i": 1}, runs=2)
    assert model.intermediates({"i": 1})["after"].tolist() == [1, 1]
    assert model(np.array(0, np.int32)).tolist() == [2, 0]
    model.reset()
    assert model(1).tolist() == [0, 1]


def test_a_variable_cannot_change_its_shape():
    network = armjit.Network()
    last = network.variable("last", np.zeros(2, np.float32))
    x = network.input("x", (3,))
    network.assign(last, network.gather_nd(x, network.non_zero(x)))
    network.output(last, "y")
    model = armjit.compile(network)
    model([1, 0, 2])
    with pytest.raises(armjit.ArmjitError, match=r"'last' holds shape \(2,\), not \(3,\)"):
        model([1, 2, 3])
    assert model([0, 4, 5]).tolist() == [1, 2]


def test_a_large_fallback_warns_once_with_its_reason():
    backends = [Toy("A", ["Softmax"]), "CpuRef"]
    model = armjit.compile(chain("activation", "softmax", shape=(None, 100)), backends)
    with warnings.catch_warnings(record=True, action="always") as caught:
        for rows in (1, 1000, 2000):
            model(sample((rows, 100)))
            assert len(caught) == (rows > 1)
    assert (caught[0].category, caught[0].filename) == (FallbackWarning, __file__)
    assert "'activation0' (A: not in its list)" in str(caught[0].message)


def test_the_debug_callback_sees_each_layer():
    model, seen = armjit.compile(chain("activation", "softmax")), {}
    expected = model(sample())
    model.set_debug_callback(lambda layer, index, array: seen.update({layer.name: array}))
    for _ in range(2):
        seen.clear()
        assert np.array_equal(model(sample()), expected)
        assert list(seen) == ["x", "activation0", "softmax1"]
    assert np.allclose(seen["activation0"], 1 / (1 + np.exp(-sample())))


def test_looking_does_not_change_a_quantized_model(shared_model):
    model = armjit.compile(shared_model("micro_speech_int8"))
    (port,), (result,) = model.inputs, model.outputs
    feed = {port.name: np.random.default_rng(0).integers(-128, 128, port.shape, np.int8)}
    before, tensors = model.run(feed)[result.name], model.intermediates(feed)
    assert len(tensors) > 3
    assert tensors[result.name].tobytes() == before.tobytes() == model.run(feed)[result.name].tobytes()


def test_a_profile_names_layers_and_counts_their_work(tmp_path):
    network = armjit.Network()
    x = network.fully_connected(network.input("x", (2, 3)), sample((3, 5)), name="dense")
    network.output(network.softmax(x, name="soft", backend="CpuRef"), "y")
    profile = armjit.compile(network).profile({"x": sample()}, runs=3)
    dense, soft = (next(row for row in profile.rows if name in row.layers) for name in ("dense", "soft"))
    assert (dense.backend, dense.macs, soft.backend, soft.bytes) == ("CpuAcc", 30, "CpuRef", 80)
    assert dense.share_of_peak > 0 and soft.seconds > 0
    assert "dense" in repr(profile)
    profile.save_chrome_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert events[-1]["ts"] + events[-1]["dur"] == pytest.approx(profile.seconds * 1e6)


def test_the_first_call_with_one_float64_array_runs_the_model():
    network = armjit.Network()
    network.output(network.addition(network.input("x", (2,), np.float64), 1))
    assert armjit.compile(network, ["CpuRef"])(np.float64([1, 0])).tolist() == [2, 1]
