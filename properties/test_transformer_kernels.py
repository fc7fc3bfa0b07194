"""CpuAcc's attention and small weights, at sizes that random graphs rarely reach, on every set."""

import random
import zlib

import ml_dtypes
import numpy as np
import pytest

from armjit import Network, TensorInfo
from armjit.backends.cpu_acc import CpuAcc
from armjit.backends.cpu_acc.compiler import configured
from armjit.backends.cpu_acc.staging.vectors import converts_halves
from armjit.backends.interface import BackendOptions
from armjit.layers.attention import Attention
from armjit.testing import Case
from armjit.testing.checking import same_bits
from armjit.testing.recipes import transformers
from armjit.testing.sketch import Sketch, UnfitError
from properties import native
from properties.agreement import check_workload, cpu_acc
from properties.test_kernels import EMULATED, NATIVE

CASES = 60 if native.IS_LONG else 2
LOWEST = np.finfo(np.float32).min
every_set = pytest.mark.parametrize("isa", NATIVE + EMULATED)


def drawn(recipe, info_for, *names):
    """Cases of one layer. Each instruction set gets others, and every third has NaN and infinities."""
    choose, count = random.Random(zlib.crc32(" ".join(names).encode())).randrange, 0
    while count < CASES:
        sketch = Sketch(choose)
        sketch.special = sketch.one_in(3)
        try:
            layer = recipe(sketch, sketch.input(info_for(sketch, count)))
        except UnfitError:
            continue
        sketch.network.output(layer.outputs[0], "y")
        yield Case(sketch.network, [sketch.values[x.outputs[0]] for x in sketch.network.input_layers])
        count += 1


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


@every_set
def test_attention_for_few_queries_and_many(isa):
    def queries(s, number):
        count = s.pick(5, 16, 33, 49, 100) if number % 2 else s.pick(1, 1, 1, 2)
        return TensorInfo((s.pick(1, 2), s.pick(1, 2, 3, 4, 6), count, s.channels(80)))

    for case in drawn(transformers.attention, queries, isa):
        check_workload(case, isa)


def hiding_blocks(queries, keys, hidden):
    """Biases for three entries: one padded on the left, one on the right, and one that sees nothing."""
    key, own = np.arange(keys), keys - queries + np.arange(queries)[:, None]
    seen = np.stack([key >= keys - 20, key < 10, key < 0])[:, None, None] & (key <= own)
    return np.where(seen, 0, hidden).astype(np.float32)


@pytest.mark.parametrize("hidden", [-np.inf, LOWEST])
def test_masks_that_hide_whole_blocks_and_whole_rows(instruction_set, hidden):
    """Below the lowest float every key of a row counts alike, and below minus infinity none does."""
    calls = [
        [noise(3, 2, n, 5), noise(3, 1, 300, 5), noise(3, 1, 300, 3), hiding_blocks(n, 300, hidden)]
        for n in (1, 70)
    ]
    network = native.network_for(lambda n, *inputs: n.add(Attention(("bias",)), *inputs), calls)
    native.check_calls(network, calls, 1e-5, instruction_set=instruction_set)


def test_one_plan_takes_every_option_at_any_extents_with_the_same_bits_for_any_threads():
    def call(batch, queries, keys):
        inputs = [noise(batch, 6, queries, 19), noise(batch, 2, keys, 19), noise(batch, 2, keys, 7)]
        lengths = keys - np.arange(batch)
        inputs[1][-1, :, lengths[-1] :] = inputs[2][-1, :, lengths[-1] :] = np.nan  # a cache's spare rows
        mask = noise(queries, keys) < 1
        return [*inputs, noise(batch, 1, queries, keys), mask, lengths - queries, lengths, noise(6)]

    operation = Attention(Attention.optional, causal=True, window=280, soft_cap=3.0, fill=-2.0)
    calls = [call(*extents) for extents in [(2, 9, 20), (3, 2, 600), (2, 101, 400), (2, 4, 257), (1, 1, 1)]]
    network = native.network_for(lambda n, *inputs: n.add(operation, *inputs), calls)
    one, three = (native.check_calls(network, calls, 1e-5, plans=1, threads=n) for n in (1, 3))
    assert all(same_bits(one(*arrays), three(*arrays)) for arrays in calls)


@every_set
def test_low_bit_weights_for_one_row_and_many(isa):
    def data(s, number):
        rows = s.pick(2, 7, 13, 40) if number % 2 else 1
        return TensorInfo((rows, s.pick(16, 40, 96, 250)), s.pick(*["Float32"] * 4, "Signed8"))

    for case in drawn(transformers.block_fully_connected, data, isa):
        check_workload(case, isa)


@pytest.mark.parametrize("bits", native.variants([4], 2, 8))
def test_quantized_data_at_its_extremes(instruction_set, bits):
    """The largest sums do not saturate, and a NaN or an infinity spoils its own row alone."""
    x = np.tile(np.float32([[1], [-1], [0], [1e-38], [1], [1], [1]]), 64)
    x[4:, 40] = np.nan, np.inf, -np.inf
    codes = np.tile(np.uint8([255, 0, 0x93])[:, None, None], (2, 4 * bits))
    network = Network()
    weights = codes, np.ones((3, 2), np.float32), np.float32(1)
    network.output(
        network.block_fully_connected(network.input("x", x.shape), *weights, bits=bits, quantize_data=True)
    )
    check_workload(Case(network, [x]), instruction_set)


@every_set
def test_weights_that_are_exact_in_16_bits_give_the_bits_of_float32(isa):
    """One weight that is not exact, in a column of its own, keeps the others in float32."""
    values, backend = noise(130, 270), CpuAcc(BackendOptions(1, isa))

    def product(x, weights):
        network = Network()
        network.output(network.fully_connected(network.input("x", x.shape), weights, noise(270)))
        held = configured(network, backend, backend.settings).calls[-1].kernel.microkernel.dot.weights
        return backend.create_workload(network).run([x])[0][:, :-1], held.size

    values[:4, 0], values[0, 1] = (np.inf, -0.0, 6e-8, 1), np.nan
    for dtype, rows in native.variants(
        [(ml_dtypes.bfloat16, 1), (np.float16, 9)], ("f2", 1), ("bfloat16", 9)
    ):
        exact, x = values.astype(dtype).astype(np.float32), noise(rows, 130)
        spoiled = np.concatenate([exact[:, :-1], values[:, -1:]], 1)
        (narrow, size), (wide, wide_size) = product(x, exact), product(x, spoiled)
        np.testing.assert_array_equal(narrow, wide)
        can_widen = np.dtype(dtype) != np.float16 or converts_halves(backend.settings.isa)
        assert (size, wide_size) == (2 if can_widen else 4, 4)


@every_set
@pytest.mark.parametrize("name", ["Sin", "Cos"])
def test_sines_are_good_to_a_few_units_in_the_last_place_even_beside_their_zeros(isa, name):
    zeros = np.concatenate([np.arange(3000), np.geomspace(3e3, 5e7, 20000).round()]) * np.pi / 2
    sizes = np.concatenate(
        [np.geomspace(1e-30, 3e38, 5000), np.linspace(0, 9, 5000), zeros, [np.inf, np.nan]]
    )
    x, network = np.concatenate([sizes, -sizes]).astype(np.float32), Network()
    network.output(network.elementwise_unary(network.input("x", x.shape), name))
    (y,) = cpu_acc(isa).create_workload(network).run([x])
    with np.errstate(invalid="ignore"):
        expected = getattr(np, name.lower())(x.astype(np.float64))
    np.testing.assert_allclose(y, expected, rtol=4 * 2**-23)
    assert np.array_equal(np.signbit(y[x == 0]), np.signbit(expected[x == 0]))
