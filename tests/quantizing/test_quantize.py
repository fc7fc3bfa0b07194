"""The choices of `armjit.quantize`, the figures of `armjit.compare`, and what both refuse."""

import numpy as np
import pytest

import armjit
from armjit import errors
from armjit.graph.evaluate import evaluate
from armjit.quantizing.calibration import Histogram

RANDOM = np.random.default_rng(0)
FIRST, SECOND = (RANDOM.normal(0, 0.3, shape).astype(np.float32) for shape in ((16, 16), (16, 6)))
X = RANDOM.uniform(1, 2, (64, 16)).astype(np.float32)
SAMPLES = [{"x": X}]


def perceptron(first=FIRST, second=SECOND):
    net = armjit.Network()
    x = net.fully_connected(net.input("x", X.shape), first, name="first")
    x = net.activation(net.addition(x, np.full(16, 0.5, np.float32), name="shift"), "ReLu", name="hidden")
    net.output(net.fully_connected(x, second, name="second"), "y")
    return net


def data_types(network):
    return [x.inputs[0].info.dtype.name for x in network.layers if x.type == "FullyConnected"]


def error_of(small, network):
    return evaluate(small, [X])[0] - evaluate(network, [X])[0]


@pytest.mark.parametrize(
    ("keep", "expected"),
    [
        ([], ["int8", "int8"]),
        (["first"], ["float32", "int8"]),
        ("second", ["int8", "float32"]),
        (["FullyConnected"], ["float32", "float32"]),
    ],
)
def test_kept_layers_stay_float(keep, expected):
    network = perceptron()
    assert data_types(armjit.quantize(network, SAMPLES, keep=keep)) == expected
    assert data_types(network) == ["float32", "float32"]


def test_bias_correction_removes_the_mean_error():
    network = perceptron()
    plain, corrected = (
        np.abs(error_of(armjit.quantize(network, SAMPLES, bias_correction=on), network).mean(0)).mean()
        for on in (False, True)
    )
    assert corrected < plain / 3


def test_least_error_clips_a_long_tail():
    values, histogram = np.random.default_rng(1).laplace(size=10**6).astype(np.float32), Histogram()
    for part in np.array_split(values[np.argsort(np.abs(values))], 5):  # each reaches further than the last
        histogram.add(part)
    clipped, whole = (
        np.abs(q.dequantize(q.quantize(values, np.int8)) - values)
        for q in map(histogram.quantization, ("least-error", "min-max"))
    )
    assert whole.max() <= np.ptp(values) / 255 < clipped.max()
    assert np.square(clipped).mean() < 0.9 * np.square(whole).mean()


def test_a_channel_without_weights_keeps_its_bias():
    net, weights = armjit.Network(), FIRST * (np.arange(16, dtype=np.float32) > 0)
    net.output(net.fully_connected(net.input("x", X.shape), weights, np.full(16, 1234.5, np.float32)))
    assert np.abs(error_of(armjit.quantize(net, SAMPLES), net)[:, 0]).max() < 1e-3


def test_tables_get_a_scale_for_each_row():
    net, table = armjit.Network(), X * np.geomspace(1e-3, 1e3, 64, dtype=np.float32)[:, None]
    net.output(net.gather(table, net.input("ids", (None,), np.int32)))
    small = armjit.quantize(net, weights=8)
    assert max(x.value.nbytes for y in small.layers for x in y.outputs if x.value is not None) == table.size
    np.testing.assert_allclose(evaluate(small, [np.int32([0, 63])])[0], table[[0, 63]], rtol=1 / 127)


def test_int8_ends_compare_with_float_ones(tmp_path):
    network = perceptron()
    small = armjit.quantize(network, SAMPLES, int8_io=True)
    assert {x.info.dtype.kind for layer in small.layers for x in layer.outputs} == {"i"}
    found = armjit.compare(network, small, SAMPLES)
    assert [row.name for row in found.tensors] == ["hidden", "y"]
    assert 30 < found.outputs["y"].snr < 60
    assert all(path.stat().st_size for path in armjit.export(small, tmp_path))


def test_compare_finds_the_layer_that_differs(tmp_path):
    network, other = perceptron(), perceptron(second=SECOND + np.eye(16, 6, dtype=np.float32))
    found = armjit.compare(network, other, SAMPLES * 2)
    want, got = (evaluate(each, [X])[0] for each in (network, other))
    snr = 20 * np.log10(np.linalg.norm(want) / np.linalg.norm(got - want))
    assert [row.snr for row in found.tensors] == [np.inf] * 3 + [pytest.approx(snr, abs=1e-3)]
    assert [row.layer for row in found.worst] == ["second"]
    assert found.agreement["y"][1:3] == (128, np.mean(want.argmax(1) == got.argmax(1)))
    assert found.agreement["y"].top1 < found.agreement["y"].top5
    found.save(tmp_path / "plot.svg")
    assert "second" in (tmp_path / "plot.svg").read_text()


@pytest.mark.parametrize(
    ("samples", "options", "message"),
    [
        ([], {}, "no samples"),
        ({"x": X}, {}, "a list of dicts"),
        ([X], {}, "sample 0 is no dict"),
        ([{"x": X}, {"z": X}], {}, "sample 1: the model has no input 'z'"),
        ([{"x": X[0]}], {}, "sample 0: the input 'x' takes shape"),
        ([{"x": X.astype(float)}], {}, "sample 0: the input 'x' takes float32"),
        ([{"x": X * np.nan}], {}, "sample 0 has NaN in 'x'"),
        ([{"x": X * np.inf}], {}, "sample 0: the Input layer 'x' gives NaN or infinity"),
        (SAMPLES, {"keep": ["frist"]}, r"nearest are \['first'"),
        (SAMPLES, {"ranges": "best"}, "ranges is one of"),
        (SAMPLES, {"weights": 8}, "either samples"),
        (None, {}, "either samples"),
        (None, {"weights": 3}, "8 or 4 bits"),
        (None, {"weights": 4.0}, "8 or 4 bits"),
        (SAMPLES, {"int8_io": "no"}, "int8_io is True or False"),
        (None, {"weights": 8, "int8_io": True}, "need samples"),
    ],
)
def test_mistakes_are_named(samples, options, message):
    with pytest.raises(errors.InvalidArgumentError, match=message):
        armjit.quantize(perceptron(), samples, **options)


def test_compare_tells_which_model_refuses_a_sample():
    other = armjit.Network()
    other.output(other.softmax(other.input("z", X.shape)), "y")
    with pytest.raises(errors.UnknownNameError, match=r"sample 0, in the second model: .*no input 'x'"):
        armjit.compare(perceptron(), other, SAMPLES)


def test_a_shortcut_s_convolution_gives_int8_unless_the_sum_is_kept():
    net = armjit.Network()
    x = net.input("x", (1, 8, 8, 16))
    both = [net.convolution2d(x, w.reshape(16, 1, 1, 16)) for w in (FIRST, FIRST.T)]
    net.output(net.addition(*both, name="sum"), "y")
    samples = [{"x": X.reshape(x.shape)}]
    for keep, expected in ([], ["float32", "int8"]), (["sum"], ["float32", "float32"]):
        small = armjit.quantize(net, samples, keep=keep)
        found = [layer.outputs[0].info.dtype.name for layer in small.layers if layer.type == "Convolution2d"]
        assert sorted(found) == expected
        assert armjit.compare(net, small, samples).outputs["y"].snr > 35


def test_samples_of_zeros_give_a_warning():
    with pytest.warns(UserWarning, match="'x' gives only zeros"):
        armjit.quantize(perceptron(), [{"x": X * 0}])


def test_models_that_do_not_suit_are_refused():
    with pytest.raises(errors.UnsupportedError, match="nothing to quantize"):
        armjit.quantize(armjit.quantize(perceptron(), SAMPLES), SAMPLES)
    other = armjit.Network()
    other.output(other.softmax(other.input("x", X.shape)), "z")
    with pytest.raises(errors.InvalidArgumentError, match="share no tensor"):
        armjit.compare(perceptron(), other, SAMPLES)
