"""Data that is rounded to bytes meets quantized weights on integers, as in the formats' own runtimes."""

import numpy as np
import pytest

import armjit
from armjit import Quantization
from armjit.layers.dynamic_range import SCHEMES
from armjit.layers.low_bit import pack_codes
from properties import native
from properties.test_kernels import EMULATED, NATIVE
from tests.onnx.models import Case, floats, integers, run_peer
from tests.tflite.oracle import assert_like_litert
from tests.tflite.recipes.weighted import blockwise
from tests.tflite.writer import new_graph, options, packed


def weights(network, shape, axis=0, dtype=np.int8):
    """Unsigned ones do not fit a signed byte once their zero point is taken off."""
    scales = np.linspace(0.002, 0.01, shape[axis]) / np.sqrt(np.prod(shape) / shape[axis])
    return network.constant(integers(dtype, *shape), Quantization(scales, 90 * (dtype == np.uint8), axis))


def dense(network, x):
    x = network.round_to_bytes(x)
    return [
        network.fully_connected(x, weights(network, (21, 37), 0, dtype), floats(21), True, True)
        for dtype in (np.int8, np.uint8)
    ]


def stacked(network, x):
    matrices = network.constant(integers(np.int8, 2, 37, 5), Quantization(0.001))
    return network.batch_mat_mul(network.round_to_bytes(x, scheme="Symmetric"), matrices)


def in_blocks(network, x):
    codes = pack_codes(integers(np.uint8, 19, 2, 32, high=15), 4)
    constants = codes, floats(19, 2) / 50, np.float32(8), floats(19)
    return network.block_fully_connected(network.round_to_bytes(x), *constants)


def convolution(network, x):
    filters = weights(network, (10, 3, 3, 8))
    return network.convolution2d(network.round_to_bytes(x, 1), filters, floats(10), stride=2, padding="Same")


def pointwise(network, x):
    return network.convolution2d(network.round_to_bytes(x), weights(network, (10, 1, 1, 8)), floats(10))


def channels_first(network, x):
    x = network.round_to_bytes(network.transpose(x, (0, 3, 1, 2)), 0, "Unsigned")
    return network.convolution2d(x, weights(network, (6, 4, 2, 3)), groups=2, padding="Same", layout="NCHW")


def transposed(network, x):
    x = network.round_to_bytes(x, 1)
    return [
        network.transpose_convolution2d(x, weights(network, (3, size, size, 8)), floats(3), stride=2)
        for size in (3, 2)
    ]


ROWS = [[floats(2, rows, 37) + 0.5] for rows in (7, 1, 13)]
IMAGES = [[floats(*size, 8) - 0.5] for size in ((2, 6, 5), (1, 9, 8), (3, 4, 7))]
PRODUCTS = dict.fromkeys((dense, stacked, in_blocks), ROWS)
PRODUCTS |= dict.fromkeys((convolution, pointwise, channels_first, transposed), IMAGES)


def check_product(build, calls, isa):
    model = native.check_calls(native.network_for(build, calls), calls, 1e-5, instruction_set=isa)
    return [kernel for kernel in model.workloads[0].kernels if kernel.macs]


@pytest.mark.parametrize("isa", native.variants(NATIVE[:1], *NATIVE[1:], *EMULATED))
@pytest.mark.parametrize("build", PRODUCTS)
def test_products_of_any_shape_run_on_integers(build, isa):
    assert any(kernel.integer for kernel in check_product(build, PRODUCTS[build], isa))


@pytest.mark.parametrize("isa", NATIVE + EMULATED)
@pytest.mark.parametrize(
    "build", native.variants([convolution], *(x for x in PRODUCTS if x is not convolution))
)
def test_products_on_every_instruction_set(build, isa):
    kernels = check_product(build, PRODUCTS[build][:1], isa)
    assert build in (in_blocks, transposed) or all(kernel.integer for kernel in kernels)


@pytest.mark.parametrize("isa", native.variants(NATIVE[:1], *NATIVE[1:]))
@pytest.mark.parametrize("scheme", SCHEMES)
def test_rounding_gives_the_reference_s_bits(scheme, isa):
    x = floats(12, 83)
    x[0], x[1], x[2], x[3], x[4] = 0, np.abs(x[1]), -np.abs(x[2]), np.clip(x[3], -1, 1), x[4] * 1e-33
    x[5, 70], x[6, 82], x[7, 0], x[8], x[9] = np.nan, np.inf, -np.inf, x[8] * 1e30, np.arange(83) / 2

    def build(network, x):
        return [network.round_to_bytes(rows, -1, scheme) for rows in (x, network.transpose(x, (1, 0)))]

    model = native.check_calls(native.network_for(build, [[x]]), [[x]], instruction_set=isa)
    y = model(x)[0]
    assert np.isnan(y[5:8]).all() and not y[0].any()
    assert (np.abs(y - x)[8:].max(1) <= np.abs(x[8:]).max(1) / 250).all()


def test_quantized_weights_alone_do_not_round_the_data():
    x, network = floats(3, 37), armjit.Network()
    matrix = weights(network, (21, 37))
    network.output(network.fully_connected(network.input("x", x.shape), matrix, transpose_weights=True))
    expected = x @ matrix.info.quantization.dequantize(matrix.value).T
    np.testing.assert_allclose(native.checked(network)(x), expected, atol=1e-5)


@pytest.mark.parametrize(("dtype", "zero", "scales"), [(np.int8, 0, (2, 48)), (np.uint8, 60, (2,))])
def test_a_dynamically_quantized_lstm_is_onnx_runtime_s(dtype, zero, scales):
    """Seven bits, since ONNX Runtime's own products saturate on some processors."""
    constants = {
        "w": integers(dtype, 2, 9, 48) // 2,
        "r": integers(dtype, 2, 12, 48) // 2,
        "b": floats(2, 96),
        "s": (np.abs(floats(*scales)) + 1) / 300,
        "z": np.full(scales, zero, dtype),
    }
    operator = 'com.microsoft.DynamicQuantizeLSTM<hidden_size=12, direction="bidirectional">'
    nodes = f'y, h, c = {operator}(x, w, r, b, n, "", "", "", s, z, s, z)'
    calls = [
        [floats(steps, batch, 9), np.full(batch, used, np.int32)]
        for steps, batch, used in ((5, 3, 5), (7, 2, 3))
    ]
    data = Case(nodes, dict(zip("xn", calls[0], strict=True)), constants, outputs="y h c").data("symbolic")
    model = native.check_calls(
        data, calls, 1e-5, peer=lambda arrays: run_peer(data, dict(zip("xn", arrays, strict=True)))
    )
    assert all(kernel.integer for kernel in model.workloads[0].kernels if kernel.macs)


@pytest.mark.parametrize(("size", "stride"), [(1, 1), (1, 2), (3, 1)])
def test_a_convolution_has_xnnpack_s_grids(size, stride):
    """Only in the first case does each pixel have its own."""
    g = new_graph()
    filters = g.constant(integers(np.int8, 10, size, size, 8, low=-127), (0.01, 0))
    table = options("Conv2D", strideH=stride, strideW=stride)
    inputs = [g.fed(floats(2, 6, 5, 8)), filters, floats(10)]
    model = g.output(g.operator("CONV_2D", inputs, g.tensor([2, 6 // stride, -(-5 // stride), 10]), table))
    model.kernels = "AUTO"
    assert_like_litert(model)


@pytest.mark.parametrize("kind", ["INT4", "INT2", "blocks"])
def test_packed_weights_stay_packed(kind):
    g, stored = new_graph(), integers(np.int8, 40, 64, low=-2, high=1)
    if kind == "blocks":
        table = blockwise(g, stored, (1 + np.abs(floats(40, 2))).astype(np.float16), 32)
    else:
        scales = 1 + np.abs(floats(40)), 0
        table = g.constant(packed(stored, int(kind[3])), scales, shape=stored.shape, dtype=kind)
    rows = g.operator("EMBEDDING_LOOKUP", [g.fed(np.array([39, 0, 7], np.int32)), table], g.tensor([3, 64]))
    product = options("FullyConnected", asymmetricQuantizeInputs=True, keepNumDims=True)
    y = g.operator("FULLY_CONNECTED", [g.fed(floats(3, 64)), table, floats(40)], g.tensor([3, 40]), product)
    model = g.output(rows, y)
    model.kernels = "AUTO" if kind == "INT4" else model.kernels
    network = assert_like_litert(model, backends=["CpuAcc"]).network
    constants = [x.value for layer in network.layers for x in layer.inputs if x.value is not None]
    assert max(x.size for x in constants) <= stored.size // 2
