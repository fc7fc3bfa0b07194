"""Layers that are valid but absurd cost no more memory or work than their tensors do."""

from unittest import mock

import numpy as np
import pytest

import armjit
from armjit.backends.cpu_acc import CpuAcc
from armjit.backends.cpu_acc.ir.views import View
from armjit.layers.convolution import (
    Convolution2d,
    Convolution3d,
    DepthwiseConvolution2d,
    TransposeConvolution2d,
)
from armjit.layers.pooling import Pooling2d
from armjit.layers.reduction import ArgMinMax
from armjit.layers.slicing import Pad

IMAGE = np.arange(256, dtype=np.float32).reshape(1, 8, 8, 4)
FAR = 10_000


def network_of(operation, weights_shape=None, shape=IMAGE.shape):
    network = armjit.Network()
    weights = [network.constant(np.ones(weights_shape, np.float32))] if weights_shape else []
    network.output(network.add(operation, network.input("x", shape), *weights))
    return network


def assert_agrees(model, network):
    np.testing.assert_allclose(model(IMAGE), armjit.compile(network, ["CpuRef"])(IMAGE), rtol=1e-6)


@pytest.mark.parametrize(
    ("operation", "weights"),
    [
        (DepthwiseConvolution2d(stride=(2**30, 2**30)), (1, 3, 3, 4)),
        (Convolution2d(stride=(2**30, 2**30)), (4, 3, 3, 4)),
        (Pooling2d(function="Average", size=(3, 3), stride=(2**30, 2**30)), None),
    ],
)
def test_a_stride_that_is_never_taken_needs_no_memory(operation, weights, monkeypatch):
    monkeypatch.setattr(armjit.limits, "arena_bytes", 1 << 20)
    network = network_of(operation, weights)
    assert_agrees(armjit.compile(network, ["CpuAcc"], threads=1), network)


@pytest.mark.parametrize("shape", [IMAGE.shape, (1, None, None, 4)])
@pytest.mark.parametrize(
    ("operation", "weights"),
    [
        (DepthwiseConvolution2d(dilation=(FAR, FAR), padding="Same"), (1, 3, 3, 4)),
        (Convolution2d(dilation=(FAR, FAR), padding="Same"), (4, 3, 3, 4)),
        (Convolution2d(stride=(FAR, FAR), padding=((FAR, FAR), (FAR, FAR))), (4, 3, 3, 4)),
        (TransposeConvolution2d(dilation=(FAR, FAR), padding="Same"), (4, 3, 3, 4)),
        (Pooling2d(size=(3, 3), stride=(1, 1), dilation=(FAR, FAR), padding="Same"), None),
    ],
)
def test_vast_padding_is_left_to_the_reference(operation, weights, shape):
    (place,) = armjit.compile(network_of(operation, weights, shape)).placement
    assert place.backend == "CpuRef"
    assert "far larger than its image" in place.reason


def test_the_long_dilations_of_audio_models_are_taken():
    network = network_of(Convolution2d(dilation=(1, 8192), padding="Same"), (4, 1, 3, 4), (1, 1, None, 4))
    assert [place.backend for place in armjit.compile(network).placement] == ["CpuAcc"]


def test_a_position_beyond_int32_is_refused():
    network = armjit.Network()
    result = network.add(ArgMinMax(axis=0), network.input("x", (2**31 + 1,), np.int8))
    assert "more than 2,147,483,647" in CpuAcc().refusal(result.producer)


def test_a_concat_is_cut_into_its_parts_once():
    network, parts = armjit.Network(), 200
    inputs = [network.activation(network.input(f"x{i}", (1, 4))) for i in range(parts)]
    network.output(network.concat(inputs, axis=0))
    with mock.patch.object(View, "sliced", autospec=True, side_effect=View.sliced) as sliced:
        armjit.compile(network, ["CpuAcc"], cache=False)
    assert sliced.call_count == parts


def test_a_table_that_turns_out_empty_is_not_read():
    network = armjit.Network()
    network.output(network.gather(network.input("table", (None, 4)), network.input("ids", (2,), np.int64)))
    with pytest.raises(armjit.ArmjitError):
        armjit.compile(network)(np.empty((0, 4), np.float32), np.array([0, 1]))


def test_a_pool_takes_an_empty_image_that_its_window_would_not_fit():
    network = armjit.Network()
    network.output(
        network.pooling2d(network.input("x", (1, 0, 12, 2)), "Max", size=(3, 3), stride=(1, 1)), "y"
    )
    assert armjit.compile(network)(np.zeros((1, 0, 12, 2), np.float32)).shape == (1, 0, 10, 2)


def test_an_open_axis_that_turns_out_empty_has_no_best_index():
    model = armjit.compile(network_of(ArgMinMax("Max"), shape=(None, None)))
    assert model(np.float32([[1, 3, 2]])).tolist() == [1]
    assert model(np.zeros((0, 0), np.float32)).shape == (0,)
    with pytest.raises(armjit.ArmjitError, match="axis -1 is empty"):
        model(np.zeros((3, 0), np.float32))


@pytest.mark.parametrize("mode", ["Symmetric", "Reflect", "Wrap", "Edge"])
def test_a_pad_may_crop_all_that_it_would_repeat_if_its_result_is_empty(mode):
    model = armjit.compile(network_of(Pad(((-1, 3), (0, -1)), mode=mode), shape=(None, None)))
    assert model(np.ones((1, 1), np.float32)).shape == (3, 0)


def test_a_product_whose_open_rows_turn_out_to_be_none():
    steps, network = armjit.Quantization(0.5, 1), armjit.Network()
    x = network.input("x", (None, 6, None, 7), np.int8, steps)
    cropped = network.batch_to_space_nd(x, block=(1, 1), crops=((1, 0), (1, 0)))
    for data, planes in ((x, 6), (cropped, 5)):
        weights = network.constant(np.ones((1, planes, 17, 7), np.int8), armjit.Quantization(0.5))
        network.output(product := network.batch_mat_mul(data, weights, transpose_y=True, quantization=steps))
    # Whether this has anything to add up is what settles the rows.
    network.output(network.reduce(product, axes=(0, 1, 2, 3), function="Sum"))
    full, empty, total = armjit.compile(network)(np.full((1, 6, 1, 7), 3, np.int8))
    assert (full == 8).all() and empty.shape == (1, 5, 0, 17) and total == 1


def test_a_concat_of_empty_parts_has_the_first_one_s_shape():
    network = armjit.Network()
    network.output(network.concat([network.input("a", (0, 3)), network.input("b", (None, None))], axis=0))
    model, nothing = armjit.compile(network), np.zeros((0, 3), np.float32)
    assert model(nothing, np.ones((2, 5), np.float32)).shape == (2, 5)
    assert model(nothing, np.ones((0, 5), np.float32)).shape == (0, 3)


def test_a_missing_extent_beside_an_empty_one_is_the_same_in_every_plan():
    network = armjit.Network()
    x, like = network.input("x", (0, None)), network.input("like", (None, None))
    target = network.concat([np.int32([-1]), network.gather(network.shape(like), np.int32([1]))])
    network.output(network.reshape(x, target))
    for backends in (["CpuAcc", "CpuRef"], ["CpuRef"]):
        model = armjit.compile(network, backends)
        assert model(np.zeros((0, 0), np.float32), np.zeros((1, 0), np.float32)).shape == (1, 0)


def test_a_3d_convolution_keeps_to_the_direct_method_if_told():
    def kernels(method):
        operation = Convolution3d(padding="Same", method=method)
        network = network_of(operation, (3, 3, 3, 32, 32), shape=(1, 2, 16, 16, 32))
        (workload,) = armjit.compile(network, instruction_set="portable").workloads
        return " ".join(kernel.name for kernel in workload.kernels)

    assert "winograd" in kernels("Default") and "winograd" not in kernels("Direct")
