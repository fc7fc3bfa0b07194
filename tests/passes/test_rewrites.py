"""What the graphs look like afterwards. properties/test_passes.py checks their results."""

from collections import Counter

import numpy as np
import pytest

from armjit.graph import Network
from armjit.graph.evaluate import evaluate
from armjit.layers.runtime_parameters import RuntimeParameters
from armjit.layers.slicing import Pad
from armjit.readers import read
from armjit.tensors import Quantization
from tests.passes.helpers import floats, kinds, reasons, rewritten


def test_quantized_bounds_count_as_real_values():
    network, halves = Network(), Quantization(0.5, 10)
    x = network.input("x", (4,), np.uint8, Quantization(0.1))
    low, high = (network.constant(np.uint8([stored]), halves) for stored in (12, 22))
    network.output(network.minimum(network.maximum(x, low), high))
    clamp = rewritten(network)[0].output_layers[0].inputs[0].producer.operation
    assert (clamp.function, clamp.coefficients) == ("BoundedReLu", (6, 1))


def test_a_large_broadcast_is_not_stored():
    network = Network()
    network.output(network.addition(network.constant(floats(1000, 1)), floats(1000)))
    network, trace = rewritten(network)
    assert kinds(network) == ["Addition"]
    assert "much larger" in reasons(trace, "ConstantFolding")[0]


@pytest.mark.parametrize(
    ("given", "times", "folds"),
    [(1, 2**16, True), (1, 2**16 + 1, False), (2**16, 2, True), (2**16, 3, False)],
)
def test_a_constant_may_grow_to_a_free_size_or_to_twice_its_own(given, times, folds):
    network = Network()
    network.output(network.tile(network.constant(np.zeros(given, np.int8)), (times,)))
    assert kinds(rewritten(network)[0]) == ([] if folds else ["Tile"])


@pytest.mark.parametrize(("rows", "folds"), [(300, True), (2**12 + 1, False)])
def test_a_product_of_constants_may_grow_further(rows, folds):
    network = Network()
    network.output(network.fully_connected(network.constant(floats(rows, 1)), floats(1, rows)))
    assert kinds(rewritten(network)[0]) == ([] if folds else ["FullyConnected"])


def test_the_largest_constants_are_folded_only_if_they_do_not_grow():
    network = Network()
    table = network.constant(np.zeros(2**24 + 1, np.int8))
    network.output(network.reshape(table, (1, -1)), "same")
    network.output(network.pad(table, ((0, 1),)), "larger")
    assert kinds(rewritten(network)[0]) == ["Pad"]


def test_a_result_whose_size_depends_on_the_values_is_weighed_too():
    network = Network()
    network.output(network.non_zero(network.constant(np.ones((16,) * 4, bool))))
    assert "much larger" in reasons(rewritten(network)[1], "ConstantFolding")[0]


def test_a_scatter_beyond_the_data_is_left_to_fail():
    network = Network()
    network.output(network.scatter_nd(network.input("x", (3,)), np.int32([[2], [3]]), floats(2)))
    network, trace = rewritten(network)
    assert (kinds(network), trace.steps) == (["ScatterNd"], [])


def test_a_layer_that_only_a_backend_knows_is_neither_folded_nor_merged_nor_narrowed():
    network = Network()
    table = network.constant(floats(3))
    network.output(network.subtraction(*(network.stand_in([table], ((3,),)) for _ in range(2))))
    network, trace = rewritten(network, float16=True)
    assert [layer.outputs[0].info.dtype for layer in network.layers if layer.type == "StandIn"] == [
        np.float32
    ] * 2
    assert reasons(trace, "ConstantFolding") == []


def test_a_constant_layer_that_fails_is_left_for_the_run():
    network = Network()
    network.output(network.gather(network.constant(floats(3)), np.int32([5])))
    assert "index 5" in reasons(rewritten(network)[1], "ConstantFolding")[0]


def test_shapes_spread_from_a_parameter_that_becomes_known():
    network = Network()
    target = network.addition(network.constant(np.int32([1, 1])), np.int32([2, 1]))
    network.output(network.activation(network.reshape(network.input("x", (6,)), target=target)))
    assert rewritten(network)[0].output_layers[0].inputs[0].shape == (3, 2)


def test_a_last_transpose_stays_behind_what_a_convolution_fuses():
    network = Network()
    y = network.convolution2d(network.input("x", (1, 2, 4, 4)), floats(2, 2, 1, 1), layout="NCHW")
    network.output(network.transpose(network.activation(y, "ReLu"), (0, 2, 3, 1)))
    assert kinds(rewritten(network)[0]) == ["Convolution2d", "Activation", "Transpose"]


def test_transposes_cancel_across_elementwise_layers():
    network = Network()
    a, b = (network.transpose(network.input(name, (None, 3, 4)), (2, 0, 1)) for name in "ab")
    y = network.multiplication(network.activation(network.addition(a, b)), floats(3))
    network.output(network.permute(y, (2, 0, 1)))
    assert kinds(rewritten(network)[0]) == ["Addition", "Activation", "Multiplication"]


@pytest.mark.parametrize(
    "quantization", [Quantization(0.1, 128), Quantization(np.arange(1, 1001), 0, axis=0)]
)
def test_a_table_is_never_expanded(quantization):
    network = Network()
    table = network.dequantize(network.constant(np.ones((1000, 8), np.uint8), quantization))
    network.output(network.gather(table, network.input("ids", (None,), np.int64)))
    tensors = [tensor for layer in rewritten(network)[0].layers for tensor in layer.outputs]
    assert [tensor.info.dtype for tensor in tensors if tensor.shape == (1000, 8)] == [np.uint8]


def test_a_channel_shuffle_between_quantized_layers_moves_bytes():
    network, common = Network(), Quantization(0.1)
    inputs = [
        network.input(f"x{i}", (None, 4, 2), np.int8, q) for i, q in enumerate((common, Quantization(0.2)))
    ]
    y = network.concat([network.dequantize(x) for x in inputs], 1)
    y = network.reshape(network.transpose(network.reshape(y, (-1, 2, 4, 2)), (0, 2, 1, 3)), (-1, 8, 2))
    for part in network.splitter(y, 2, 1):
        network.output(network.quantize(part, quantization=common))
    network, _ = rewritten(network)
    assert kinds(network) == ["Quantize", "Concat", "Reshape", "Transpose", "Reshape", "Splitter"]
    assert all(tensor.info.quantization for layer in network.layers for tensor in layer.outputs)


def test_looking_at_the_floats_does_not_stop_a_quantized_fold():
    network, tenths = Network(), Quantization(0.1)
    x = network.dequantize(network.input("x", (2, 4), np.int8, tenths))
    y = network.fully_connected(x, network.dequantize(network.constant(np.ones((4, 3), np.int8), tenths)))
    y = network.activation(y, "ReLu")
    network.output(network.quantize(y, quantization=tenths), "stored")
    network.output(y, "real")
    network, _ = rewritten(network)
    assert sorted(kinds(network)) == ["Activation", "Activation", "FullyConnected", "FullyConnected"]


def test_a_bias_near_the_limit_is_cut_to_what_cannot_overflow_the_sums():
    network, step = Network(), 2.0**-30
    x = network.dequantize(network.input("x", (2, 2), np.int8, Quantization(1.0, 10)))
    weights = network.constant(np.int8([[101, -49, 1], [3, 6, 1]]), Quantization(step, 1))
    y = network.fully_connected(x, network.dequantize(weights), np.float32([2, -2, 1.5]))
    network.output(network.quantize(y, quantization=Quantization(0.1)))
    folded, data = rewritten(network)[0], [np.int8([[127, 127], [127, -128]])]
    # The data lies from -138 to 117 steps, and the channels' weights are (100, 2), (-50, 5) and (0, 0).
    limits = [2**31 - 1 - 102 * 117, -(2**31) + 50 * 117 + 5 * 138, 3 * 2**29]
    assert folded.output_layers[0].inputs[0].producer.inputs[2].value.tolist() == limits
    np.testing.assert_array_equal(evaluate(folded, data)[0], evaluate(network, data)[0])


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(("steps", "folds"), [(2**30, True), (2**30 + 2**26, False)])
@pytest.mark.parametrize("unbounded", ["data", "weights"])
def test_a_bias_keeps_half_of_the_range_free_for_sums_that_have_no_bound(unbounded, steps, folds, sign):
    network, fine = Network(), Quantization(2.0**-30)
    data_type = np.int16 if unbounded == "data" else np.int8
    x = network.dequantize(network.input("x", (2, 4), data_type, Quantization(1.0)))
    weights = network.constant(np.ones((4, 1), np.int8), fine)
    weights = network.input("weights", weights.info) if unbounded == "weights" else weights
    network.output(
        network.fully_connected(x, network.dequantize(weights), np.float32([sign * steps / 2**30]))
    )
    assert (kinds(rewritten(network)[0]) == ["FullyConnected"]) == folds


def test_the_sums_are_bounded_for_each_channel_of_a_depthwise_convolution():
    network, fine = Network(), Quantization(2.0**-30)
    x = network.dequantize(network.input("x", (1, 1, 2, 3), np.int8, Quantization(1.0)))
    weights = network.dequantize(network.constant(np.int8([[[[1, 2, 3], [10, 20, 30]]]]), fine))
    y = network.depthwise_convolution2d(x, weights, np.float32([2, 2, 2]))
    network.output(network.quantize(y, quantization=Quantization(0.1)))
    bias = rewritten(network)[0].output_layers[0].inputs[0].producer.inputs[2]
    assert bias.value.tolist() == [2**31 - 1 - 127 * total for total in (11, 22, 33)]


def test_a_factor_that_would_make_a_weight_infinite_stays_outside():
    network = Network()
    y = network.fully_connected(network.input("x", (2, 1)), np.float32([[1, 1e30]]))
    network.output(network.multiplication(y, 1e30))
    assert reasons(rewritten(network)[1], "FoldArithmeticIntoWeights") == ["the weights would not be finite"]


def test_a_constant_that_may_add_an_axis_stays_outside():
    network = Network()
    x = network.input("x", None)
    network.output(
        network.addition(network.fully_connected(x, floats(4, 3), keep_dims=True), floats(1, 3)), "sum"
    )
    network.output(network.batch_mat_mul(x, floats(1, 4, 3)), "product")
    results = evaluate(rewritten(network)[0], [floats(4)])
    assert [y.shape for y in results] == [(1, 3), (1, 3)]


def test_weights_are_folded_before_shapes_are_known():
    network = Network()
    y = network.batch_mat_mul(network.input("x", None), matrix := network.constant(floats(4, 3)))
    network.output(network.addition(y, floats(3)))
    layer = rewritten(network)[0].output_layers[0].inputs[0].producer
    assert (layer.type, len(layer.inputs)) == ("FullyConnected", 3)
    assert layer.inputs[1].value is matrix.value


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("ppocr_cls_f32", {"BatchNormalization": 0, "HardSwish": 18, "Div": 0, "FullyConnected": 1}),
        ("ultraface_f32", {"BatchNormalization": 0, "Shape": 0, "Transpose": 8}),
        ("retinaface_qdq", {"Dequantize": 3, "Quantize": 26, "Shape": 0}),
        ("shufflenet_v2_qlinear", {"Dequantize": 1, "Reinterpret": 0}),
    ],
)
def test_real_models_come_out_clean_and_stay_so(shared_model, name, expected):
    network, _ = rewritten(read(shared_model(name)))
    counts = Counter(getattr(layer.operation, "function", layer.type) for layer in network.layers)
    assert {kind: counts[kind] for kind in expected} == expected
    assert rewritten(network)[1].fired == []


def test_noise_is_neither_folded_nor_merged():
    network = Network()
    network.output(network.subtraction(network.noise((3,)), network.noise((3,))))
    assert kinds(rewritten(network)[0]) == ["Noise", "Noise", "Subtraction"]


def test_a_pad_whose_value_is_quantized_too_stays_in_integers():
    network, scale = Network(), Quantization(0.5, 10)
    x = network.dequantize(network.input("x", (2, 3), np.uint8, scale))
    value = network.dequantize(network.constant(np.uint8(10), scale))
    padded = network.add(RuntimeParameters(Pad(((0, 1), (1, 0))), ("value",)), x, value)
    network.output(network.quantize(padded, data_type=np.uint8, quantization=scale))
    assert kinds(rewritten(network)[0]) == ["Pad"]
