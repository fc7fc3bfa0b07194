"""A decomposition gives what the layer's reference gives."""

import itertools
import os

import numpy as np
import pytest

import armjit
from armjit.backends.cpu_acc import CpuAcc
from armjit.backends.cpu_acc.decompose.stage import decompose
from armjit.backends.cpu_acc.registry import ENTRIES, decomposition_of
from armjit.graph import Network
from armjit.graph.evaluate import evaluate
from armjit.testing import LAYER_TYPES, compare_network, random_case

CASES = 300 if os.environ.get("ARMJIT_TEST_PROFILE") == "long" else 50
DECOMPOSED = sorted(kind.__name__ for kind, entry in ENTRIES.items() if entry.decomposition)
SELDOM_DRAWN = {"TransposeConvolution2d", "Reduce", "Mean"}
"""Only the narrow ones decompose, and only the reductions of empty tensors."""
NEVER_DRAWN = {
    "Resize",
    "Floor",
    "Addition",
    "Subtraction",
    "Multiplication",
    "Division",
    "Maximum",
    "Minimum",
}
"""Only volumes decompose, and only functions that these older names do not stand for."""
ON_BYTES = {"BatchMatMul", "BlockFullyConnected", "Convolution2d", "DepthwiseConvolution2d", "FullyConnected"}
"""These decompose only after a RoundToBytes layer, which test_dynamic_range.py puts before them."""
INTO_LOOPS = {"RnnSequence", "GruSequence", "LstmSequence", "UnidirectionalSequenceLstm"}
"""Only CpuAcc runs the loops that these become. test_recurrent.py holds those against the reference."""


def decomposed(original):
    network = decompose(original, CpuAcc())
    network.validate()
    assert [y.inputs[0].info for y in network.output_layers] == [
        y.inputs[0].info for y in original.output_layers
    ]
    assert not any(map(decomposition_of, network.layers))
    return network


@pytest.mark.parametrize(
    "layer_type",
    [name for name in DECOMPOSED if name in LAYER_TYPES and name not in NEVER_DRAWN | ON_BYTES | INTO_LOOPS],
)
def test_decompositions_agree_with_the_reference(layer_type):
    count = 12 * CASES if layer_type in SELDOM_DRAWN else CASES
    cases = (random_case(seed, layer_type, most_layers=1) for seed in range(count))
    taken = [case for case in cases if decomposition_of(case.layers[0])]
    assert len(taken) >= 2
    for case in taken:
        rebuilt = decomposed(case.network)
        assert compare_network(case.network, case.inputs, evaluate(rebuilt, case.inputs)) is None, case
        # CpuAcc answers for the layer, and then relies on having a kernel for each step.
        if CpuAcc().refusal(case.layers[0]) is None:
            assert not [reason for step in rebuilt.layers if (reason := CpuAcc().refusal(step))], case


@pytest.mark.parametrize("mode", ["Reflect", "Symmetric", "Edge", "Wrap"])
def test_padding_of_any_width(mode):
    for extent, before, after in itertools.product((1, 2, 4), (0, 1, 3, 4, 9), (0, 2, 7)):
        network, x = Network(), np.arange(extent)
        network.output(network.pad(network.input("x", x.shape, x.dtype), [(before, after)], mode=mode), "y")
        assert evaluate(decomposed(network), [x])[0].tolist() == evaluate(network, [x])[0].tolist()


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_fill_and_fused(dtype):
    network = Network()
    x = network.input("x", (2, 3), dtype)
    for y in network.fused(x, network.fill((2, 1), 0.3, data_type=dtype), np.arange(3, dtype=dtype), 1.5):
        network.output(y, f"y{len(network.output_layers)}")
    rebuilt, inputs = decomposed(network), [np.linspace(-3, 3, 6, dtype=dtype).reshape(2, 3)]
    assert not {"Fill", "Fused"} & {layer.type for layer in rebuilt.layers}
    for found, expected in zip(evaluate(rebuilt, inputs), evaluate(network, inputs), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


def test_the_weights_of_a_3d_convolution_stay_constant():
    network = Network()
    network.output(network.convolution3d(network.input("x", (1, 3, 3, 3, 2)), np.ones((2, 2, 2, 2, 4), "f")))
    (flat,) = (layer for layer in decomposed(network).layers if layer.type == "Convolution2d")
    assert flat.inputs[1].value.shape == (4, 2, 2, 4)


def assert_runs_like_the_reference(add_layer, *inputs):
    network = Network()
    tensors = [network.input(f"x{i}", x.shape, x.dtype) for i, x in enumerate(inputs)]
    network.output(add_layer(network, *tensors), "y")
    rebuilt = decomposed(network)
    assert len(rebuilt) > len(network)
    assert not [reason for step in rebuilt.layers if (reason := CpuAcc().refusal(step))]
    (expected,) = evaluate(network, inputs)
    for found in (evaluate(rebuilt, inputs)[0], armjit.compile(network, ["CpuAcc"])(*inputs)):
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5, strict=True)


def noise(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


@pytest.mark.parametrize("extents", [(5, 7), (1, 4), (3, 2, 4)])
@pytest.mark.parametrize("padding", ["Zeros", "Border"])
@pytest.mark.parametrize("align_corners", [False, True])
def test_grid_sample(extents, padding, align_corners):
    grid = noise(2, *[3] * len(extents), len(extents))
    grid.flat[:20:3] = np.nan, np.inf, -np.inf, 1e30, -1, 1, 0
    assert_runs_like_the_reference(
        lambda network, *inputs: network.grid_sample(*inputs, "Bilinear", padding, align_corners),
        noise(2, 3, *extents),
        grid,
    )


@pytest.mark.parametrize("target", [{"size": (2, 7, 3, 9)}, {"scales": (1, 1.7, 0.5, 2)}])
@pytest.mark.parametrize("coordinates", ["HalfPixel", "AlignCorners"])
@pytest.mark.parametrize(
    ("kind", "method"), [("resize", "Bilinear"), ("resize", "NearestNeighbor"), ("resample", "Bicubic")]
)
def test_resizing_three_axes(kind, method, coordinates, target):
    assert_runs_like_the_reference(
        lambda network, x: getattr(network, kind)(x, method=method, coordinates=coordinates, **target),
        noise(2, 3, 5, 4),
    )
