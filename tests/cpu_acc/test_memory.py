"""What is a view, what is overwritten in place, and what a new shape costs."""

import numpy as np

import armjit
from armjit.backends.cpu_acc.native import loader

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def kernels(model):
    return [kernel.name.split("_")[0] for workload in model.workloads for kernel in workload.kernels]


def test_a_split_convolutions_and_a_concat_need_no_copy():
    network = armjit.Network()
    x = network.convolution2d(network.input("x", (1, 20, 20, 8)), normal(32, 1, 1, 8))
    halves = [network.convolution2d(half, normal(24, 1, 1, 16)) for half in network.splitter(x, 2, axis=3)]
    network.output(network.convolution2d(network.concat(halves, axis=3), normal(4, 1, 1, 48)))
    shared = armjit.compile(network)
    copied = armjit.compile(network, disabled_passes=["DepthConcatSubTensor", "SplitLayerSubTensor"])
    assert kernels(shared) == ["gemm"] * 4
    assert kernels(copied).count("map") == 4
    assert shared.arena_bytes < copied.arena_bytes
    image = normal(1, 20, 20, 8)
    np.testing.assert_array_equal(shared(image), copied(image))


def test_a_residual_sum_takes_over_the_memory_of_its_operand():
    network = armjit.Network()
    x = network.input("x", (1, 20, 20, 8))
    wide, other = (network.convolution2d(x, normal(64, 1, 1, 8)) for _ in range(2))
    network.output(network.convolution2d(network.addition(wide, other), normal(4, 1, 1, 64)))
    in_place, apart = armjit.compile(network), armjit.compile(network, disabled_passes=["InPlaceOperation"])
    assert 2 * in_place.arena_bytes == apart.arena_bytes
    image = normal(1, 20, 20, 8)
    np.testing.assert_array_equal(in_place(image), apart(image))


def test_an_nchw_model_is_transposed_only_at_its_edges():
    network = armjit.Network()
    x = network.input("x", (1, 8, 12, 12))
    for _ in range(3):
        x = network.activation(network.convolution2d(x, normal(8, 8, 1, 1), layout="NCHW"), "TanH")
    network.output(x)
    assert kernels(armjit.compile(network)) == ["transpose", *["gemm"] * 3, "transpose"]


def test_a_new_number_of_rows_compiles_nothing_and_shares_the_weights():
    network = armjit.Network()
    x = network.fully_connected(network.input("x", (None, None, 64)), normal(64, 96), keep_dims=True)
    scores = network.softmax(network.batch_mat_mul(x, x, transpose_y=True))
    network.output(network.layer_normalization(network.batch_mat_mul(scores, x)))
    model = armjit.compile(network, threads=1)

    def largest_constant(batch, length):
        model(normal(batch, length, 64))
        return max(model.workloads[0].save()[1][2:], key=lambda array: array.nbytes)

    weights, compiled = largest_constant(1, 32), len(loader._functions)
    for shape in ((1, 33), (3, 17), (2, 100)):
        assert largest_constant(*shape) is weights
    assert len(loader._functions) == compiled
