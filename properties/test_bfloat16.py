"""The option `bfloat16`, on the real instructions or in emulation, and networks of BFloat16 tensors."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import armjit
from armjit import DataType
from armjit.backends.cpu_acc import host
from armjit.testing import compare_network, strategies
from properties import native
from properties.agreement import check_workload, cpu_acc

SETS = [name if name in host.available() else f"emulated-{name}" for name in ("avx512-bf16", "neon-bf16")]
PRODUCTS = ["Convolution2d", "TransposeConvolution2d", "FullyConnected", "BatchMatMul"]
few = settings(max_examples=max(settings().max_examples // 8, 2))


def floats(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def rounded(x):
    return x.astype(DataType.BFloat16.dtype).astype(np.float32)


def products(x, operand):
    """Each kind of product, on operands that have gone through `operand`."""
    network = armjit.Network()
    image = network.input("x", (None if native.IS_LONG else len(x), *x.shape[1:]))
    rows, filters = network.reshape(image, (-1, 12)), operand(floats(21, 3, 2, 12))
    network.output(network.convolution2d(image, filters, floats(21), padding="Same"), "convolution")
    network.output(network.fully_connected(rows, operand(floats(12, 37)), floats(37)), "dense")
    network.output(network.batch_mat_mul(rows, rows, transpose_y=True), "square")
    return network


@pytest.mark.parametrize("isa", SETS)
def test_products_are_those_of_the_rounded_operands(isa):
    first = floats(2, 3, 3, 12)
    model = native.checked(products(first, np.asarray), instruction_set=isa, bfloat16=True)
    reference = armjit.compile(products(first, rounded), ["CpuRef"])
    for x in native.variants([first], floats(1, 3, 3, 12)):
        native.assert_same(native.run_natively(model, [x]), reference(rounded(x)), 2e-5)


@pytest.mark.parametrize("isa", SETS)
def test_a_result_that_only_products_read_is_stored_rounded(isa):
    x, network = floats(1, 24), armjit.Network()
    hidden = network.activation(network.fully_connected(network.input("x", x.shape), floats(24, 40)), "ReLu")
    network.output(network.fully_connected(hidden, floats(40, 9)))
    model = native.checked(network, instruction_set=isa, bfloat16=True)
    expected = rounded(np.maximum(rounded(x) @ rounded(floats(24, 40)), 0)) @ rounded(floats(40, 9))
    np.testing.assert_allclose(model(x), expected, atol=1e-4)
    assert [kernel.name.split("_")[0] for kernel in model.workloads[0].kernels] == ["map", "gemm", "gemm"]
    assert compare_network(network, [x], [model(x)], bfloat16=True) is None
    assert compare_network(network, [x], [model(x)]) is not None


def test_without_the_instruction_the_option_changes_nothing():
    x, network = floats(3, 12), armjit.Network()
    network.output(network.fully_connected(network.input("x", x.shape), floats(12, 4)))
    models = [native.checked(network, instruction_set="portable", bfloat16=on) for on in (True, False)]
    np.testing.assert_array_equal(*(model(x) for model in models))


@pytest.mark.parametrize("isa", SETS)
@few
@given(st.data())
def test_random_graphs_stay_within_the_bound(isa, data):
    types = [*PRODUCTS, "Activation", "Concat", "Pooling2d", "DepthwiseConvolution2d"]
    case = data.draw(strategies.graph_cases(types, "Float32", backend=cpu_acc(isa), most_layers=3))
    model = native.checked(case.network, instruction_set=isa, bfloat16=True)
    results = list(model.run(case.feeds).values())
    assert compare_network(case.network, case.inputs, results, bfloat16=True) is None, case


@settings(max_examples=settings().max_examples // 4)
@given(st.data())
def test_random_graphs_of_bfloat16_tensors(data):
    isa = host.available()[0]
    check_workload(
        data.draw(strategies.graph_cases(None, "BFloat16", backend=cpu_acc(isa), most_layers=4)), isa
    )


def test_a_bfloat16_model_runs_natively_and_from_the_cache(tmp_path):
    network, dtype = armjit.Network(), DataType.BFloat16.dtype
    x = network.input("x", (5, 24), dtype)
    y = network.addition(
        network.fully_connected(x, floats(24, 40).astype(dtype)), floats(5, 40).astype(dtype)
    )
    network.output(network.softmax(y))
    network.save(tmp_path / "net.armjit")
    array = floats(5, 24).astype(dtype)
    for _ in range(2):
        with armjit.compile(tmp_path / "net.armjit", ["CpuAcc"], threads=1) as model:
            assert compare_network(network, [array], [model(array)]) is None


@pytest.mark.parametrize("isa", ["emulated-avx512-amx", *(x for x in host.available() if "amx" in x)])
@pytest.mark.parametrize("depth", [48, 64, 70])
def test_the_matrix_unit_takes_any_number_of_rows(isa, depth):
    """An infinity stays in its own row, though the steps are padded."""
    network, weights = armjit.Network(), floats(depth, 37)
    network.output(network.fully_connected(network.input("x", (None, depth)), weights))
    model = native.checked(network, instruction_set=isa, bfloat16=True)
    for rows in (70, 1, 5, 32, 34):
        x = floats(rows, depth)
        x[rows // 2, 0] = np.inf
        expected = (rounded(x)[:, :, None] * rounded(weights)).sum(1)
        np.testing.assert_allclose(model(x), expected, atol=1e-4)
    assert model.workloads[0].kernels[-1].name == "gemm_bfloat_amx"


@pytest.mark.parametrize("isa", SETS)
def test_a_table_that_a_product_shares_is_looked_up_unrounded(isa):
    network, table = armjit.Network(), floats(2048, 128)
    rows = network.gather(network.constant(table), network.input("ids", (3,), np.int32))
    network.output(rows, "rows")
    network.output(network.fully_connected(rows, table, transpose_weights=True), "logits")
    ids = np.array([5, 2047, 0], np.int32)
    np.testing.assert_array_equal(
        native.checked(network, instruction_set=isa, bfloat16=True)(ids)[0], table[ids]
    )
