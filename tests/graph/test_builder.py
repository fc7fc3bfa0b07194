import numpy as np
import pytest

from armjit.errors import ArmjitError, LayerValidationError, LimitError
from armjit.graph import Network
from armjit.graph.evaluate import evaluate
from armjit.system.limits import limits
from armjit.tensors import Quantization, TensorInfo

WEIGHTS = np.ones((2, 3, 3, 3), np.float32)


@pytest.fixture
def network():
    return Network()


@pytest.fixture
def x(network):
    return network.input("x", (1, 8, 8, 3))


@pytest.mark.parametrize("stride", [2, (2, 2), [2, 2], np.array([2, 2]), np.int8(2), (np.int64(2), 2)])
@pytest.mark.parametrize("padding", [1, (1, 1), ((1, 1), (1, 1)), np.ones((2, 2), int)])
def test_one_number_stands_for_a_pair(network, x, stride, padding):
    y = network.convolution2d(x, WEIGHTS, stride=stride, padding=padding)
    assert y.shape == (1, 4, 4, 2)
    assert repr((y.producer.operation.stride, y.producer.operation.padding)) == "((2, 2), ((1, 1), (1, 1)))"


def test_one_number_stands_for_one_axis_or_for_all_spatial_ones(network, x):
    assert network.mean(x, 1).shape == (1, 8, 3)
    assert network.resize(x, 5).shape == (1, 5, 5, 3)
    assert network.pooling3d(network.input("v", (1, 4, 4, 4, 1)), size=4).shape == (1, 1, 1, 1, 1)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (
            lambda n, x: n.convolution2d(x, WEIGHTS, stride=2.0, name="it"),
            r"stride is 2.0; expected \(integer",
        ),
        (lambda n, x: n.convolution2d(x, WEIGHTS, stride=(1, 1, 1), name="it"), "2 positive integers"),
        (lambda n, x: n.convolution2d(x, WEIGHTS, stride=0, name="it"), "2 positive integers"),
        (lambda n, x: n.convolution2d(x, WEIGHTS, strides=2, name="it"), "takes its inputs, then: stride"),
        (lambda n, x: n.convolution2d(x, WEIGHTS, padding="same", name="it"), "choose from Valid, Same"),
        (lambda n, x: n.convolution2d(x, WEIGHTS[..., :2], name="it"), "do not fit 3 input channels"),
        (lambda n, x: n.convolution2d(x, WEIGHTS.astype(float), name="it"), "mixes the types"),
        (lambda n, x: n.convolution2d(x, name="it"), "takes 2 to 3 input"),
        (lambda n, x: n.convolution2d(x, WEIGHTS, padding=2**30, stride=2**30, name="it"), "padded image"),
        (lambda n, x: n.pooling2d(x, size=10**4, padding="Same", name="it"), "far wider"),
        (lambda n, x: n.layer_normalization(x, None, 1.0, name="it"), "unconnected"),
        (lambda n, x: n.addition(x, np.ones(2, "f"), name="it"), "do not broadcast"),
        (lambda n, x: n.permute(x, (0, 1, 1, 2), name="it"), "no permutation"),
        (lambda n, x: n.transpose(x, (1, 0), name="it"), "no permutation"),
        (lambda n, x: n.reshape(x, (5, -1), name="it"), "cannot take the shape"),
        (lambda n, x: n.reshape(x, n.constant([1.0, 192.0]), name="it"), "target is"),
        (lambda n, x: n.softmax(x, axis=4, name="it"), "axis 4 does not exist"),
        (lambda n, x: n.softmax(x, beta="1", name="it"), "expected number"),
        (lambda n, x: n.mean(x, keep_dims="yes", name="it"), "expected bool"),
        (lambda n, x: n.tile(x, (10**4,) * 4, name="it"), "limits.tensor_bytes"),
        (lambda n, x: n.multiplication(n.input("i", (1,), np.int32), 0.5, name="it"), "cannot hold"),
        (lambda n, x: n.pad(n.input("i", (1,), np.uint8), ((1, 1),), 300, name="it"), "cannot hold"),
        (lambda n, x: n.activation("ReLu", name="it"), "cannot hold"),
        (lambda n, x: n.if_(x, name="it"), "then_branch"),
    ],
)
def test_an_error_names_the_layer(network, x, build, message):
    with pytest.raises(ArmjitError, match=f"layer 'it'.*{message}"):
        build(network, x)


def test_a_cycle(network, x):
    first = network.floor(x, name="first")
    network.connect(first.producer, [network.floor(first, name="second")])
    with pytest.raises(LayerValidationError, match=r"'second' is part of a cycle, through .* 'first'"):
        network.validate()


def test_an_unconnected_slot(network, x):
    network.connect(network.addition(x, x, name="sum").producer, [x])
    with pytest.raises(LayerValidationError, match=r"'sum' takes 2 input\(s\), but 1 are connected"):
        network.validate()


@pytest.mark.parametrize("shape", [(1, 8, 8, 4), (None, 8, 8), (None, 8, 9, 3)])
def test_a_declared_shape_that_does_not_follow(network, x, shape):
    network.floor(x, name="it").info = TensorInfo(shape)
    with pytest.raises(LayerValidationError, match="'it' gives shape"):
        network.validate()


def test_a_declared_shape_that_the_data_contradicts(network, x):
    y, _ = network.switch(x, network.input("condition", (), bool), name="it")
    y.info = x.info
    with pytest.raises(LayerValidationError, match=r"'it' gives shape \(0, 8, 8, 3\)"):
        evaluate(network, [np.ones(x.shape, "f"), np.True_])


def test_tensors_and_names_of_other_networks(network, x):
    with pytest.raises(ArmjitError, match="another network"):
        Network().floor(x)
    with pytest.raises(ArmjitError, match="already"):
        network.input("x", (1,))
    with pytest.raises(AttributeError, match="conv2d"):
        network.conv2d(x)


def test_numbers_take_the_type_that_is_meant(network, x):
    assert network.gather(x, 2, axis=3).shape == (1, 8, 8)
    assert network.select(network.comparison(x, 0, "Less"), 1.0, 0.0).info == x.info
    assert network.addition(network.cast(x, data_type=np.float16), 1).info.dtype == np.float16


def test_a_constant_is_a_copy(network):
    array = np.arange(3, dtype=">i4")
    constant = network.constant(array)
    array[0] = 9
    assert constant.value.tolist() == [0, 1, 2]
    assert constant.value.dtype.isnative and not constant.value.flags.writeable


@pytest.mark.parametrize(
    ("build", "axis"),
    [
        (lambda n, q: n.reshape(q, (1, 1, 3, 3, 3)), 3),
        (lambda n, q: n.reshape(q, (9, 3)), None),
        (lambda n, q: n.mean(q, 0), 0),
        (lambda n, q: n.mean(q, 1), None),
        (lambda n, q: n.gather(q, np.zeros((3, 3), int)), 2),
        (lambda n, q: n.gather(q, [2, 1, 0], axis=1), None),
        (lambda n, q: n.strided_slice(q, 1, 2, shrink_axis_mask=1), 0),
        (lambda n, q: n.reverse_v2(q, 1), None),
        (lambda n, q: n.stack([q, q]), 2),
        (lambda n, q: n.concat([q, q], 2), 1),
        (lambda n, q: n.concat([q, q], 1), None),
        (lambda n, q: n.addition(q, n.input("r", (2, 1, 1, 1), "QAsymmS8")), 2),
    ],
)
def test_scales_follow_their_axis_or_are_refused(network, build, axis):
    q = network.input("q", (3, 3, 3), np.int8, Quantization((1, 2, 3), 0, 1))
    if axis is None:
        with pytest.raises(LayerValidationError, match="declare the output's quantization"):
            build(network, q)
    else:
        assert build(network, q).info.quantization == Quantization((1, 2, 3), 0, axis)


def test_a_long_chain_sorts_copies_and_runs_without_recursion(network):
    y = start = network.input("x", ())
    for _ in range(3000):
        y = network.elementwise_unary(y, "Neg")
    network.output(y)
    floor = network.floor(start)
    network.replace(start, floor, keep=[floor.producer])
    assert evaluate(network.copy(), [np.float32(2.5)]) == [2]


def test_the_limit_on_layers(network, x, monkeypatch):
    monkeypatch.setattr(limits, "layers", 1)
    with pytest.raises(LimitError, match=r"limits\.layers"):
        network.floor(x)


def test_a_copy_is_independent(network, x):
    network.aliases["other"] = "x"
    network.output(network.floor(x))
    clone = network.copy()
    clone.remove(clone.output_layers[0])
    assert (len(network), len(clone), clone.aliases) == (3, 2, {"other": "x"})


def test_replacing_follows_every_earlier_edit():
    network = Network()
    a, b, c = (network.input(name, (1,)) for name in "abc")
    joined = network.concat([a, b, a], 0).producer
    network.replace(a, b)
    network.replace(b, c)
    assert joined.inputs == [c, c, c]
    network.connect(joined, [b, c, a])
    network.replace(c, a)
    assert (joined.inputs, a.consumers, c.consumers) == ([b, a, a], [joined, joined], [])
