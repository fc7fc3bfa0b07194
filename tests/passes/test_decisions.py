"""CpuAcc follows Compute Library's passes: without any one of them, a model's executable is another."""

import numpy as np
import pytest

import armjit
from tests.passes.helpers import floats


def pointwise(network, x, channels):
    return network.convolution2d(x, floats(channels, 1, 1, x.shape[-1]) / 8)


def chain(network, x):
    return network.activation(network.multiplication(network.activation(pointwise(network, x, 32)), x), "Abs")


def residual(network, x):
    x = pointwise(network, x, 32)
    return pointwise(network, network.addition(pointwise(network, pointwise(network, x, 4), 32), x), 4)


def joined(network, x):
    return pointwise(network, network.concat([pointwise(network, x, 16), pointwise(network, x, 8)], 3), 4)


def split(network, x):
    return network.multiplication(*network.splitter(pointwise(network, x, 32), 2, 3))


def window(network, x, groups=1):
    return network.convolution2d(x, floats(64, 3, 3, 64 // groups) / 24, padding="Same", groups=groups)


def with_and_without(name, build, channels=32):
    """The two workloads, whose results must agree."""
    network = armjit.Network()
    network.output(build(network, network.input("x", (1, 24, 24, channels))), "y")
    models = [armjit.compile(network, ["CpuAcc"], threads=1, disabled_passes=off) for off in ([], [name])]
    x = floats(1, 24, 24, channels)
    np.testing.assert_allclose(models[0](x), models[1](x), atol=1e-4)
    return [model.workloads[0] for model in models]


def count(workload, word=""):
    return sum(word in kernel.name for kernel in workload.kernels)


def test_node_fusion_makes_one_kernel_of_four_layers():
    assert list(map(count, with_and_without("NodeFusion", chain))) == [1, 4]


def test_in_place_operation_saves_a_tensor_of_a_residual_block():
    on, off = with_and_without("InPlaceOperation", residual)
    assert off.arena_bytes - on.arena_bytes == 24 * 24 * 32 * 4


@pytest.mark.parametrize(
    ("name", "build"), [("DepthConcatSubTensor", joined), ("SplitLayerSubTensor", split)]
)
def test_sub_tensors_save_the_copy_of_each_part(name, build):
    on, off = with_and_without(name, build)
    assert count(off) - count(on) == 2


def test_execution_method_chooses_winograd():
    on, off = with_and_without("NodeExecutionMethod", window, channels=64)
    assert (count(on, "winograd"), count(off, "winograd")) == (1, 0)


def test_grouped_convolution_lets_each_group_have_winograd():
    on, off = with_and_without("GroupedConvolution", lambda network, x: window(network, x, 2), channels=64)
    assert (count(on, "winograd"), count(off, "winograd")) == (2, 0)


def test_synthetic_data_type_multiplies_integers():
    network = armjit.Network()
    network.output(pointwise(network, network.input("x", (1, 4, 4, 8)), 8), "y")
    for off in ([], ["SyntheticDataType"]):
        model = armjit.compile(network, ["CpuAcc"], synthetic_uint8=True, disabled_passes=off)
        assert any(kernel.integer for kernel in model.workloads[0].kernels) == (not off)
