"""CpuAcc's methods at sizes that random graphs rarely reach, on instruction sets that this CPU lacks too."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from armjit import Network, Quantization
from armjit.backends.cpu_acc import CpuAcc, host
from armjit.backends.interface import BackendOptions
from armjit.testing import Case, strategies
from properties.agreement import check_workload, cpu_acc

KINDS = ["float32", "int8", "uint8"]
NATIVE = host.available()
# Where the instructions are missing, the same tiles, layouts and encodings run on others.
EMULATED = [
    f"emulated-{name}" for name in ("avx512-vnni", "avx512", "neon-i8mm", "neon-dot") if name not in NATIVE
]
few = settings(max_examples=max(settings().max_examples // 8, 3))
seeds = st.integers(0, 2**32 - 1)


class Image:
    """Builds a chain of layers on one random NHWC input of a kind of number."""

    def __init__(self, seed, kind, shape):
        self.random, self.kind, self.network = np.random.default_rng(seed), kind, Network()
        self.array = self._values(shape)
        self.x = self.network.input("x", shape, kind, self._quantization(0.05))

    def _values(self, shape, spread=127):
        if self.kind == "float32":
            return self.random.normal(size=shape).astype(np.float32)
        middle = 128 if self.kind == "uint8" else 0
        return self.random.integers(middle - spread, middle + spread + 1, shape).astype(self.kind)

    def _quantization(self, scale):
        return None if self.kind == "float32" else Quantization(scale, int(self._values((), 40)))

    def convolve(self, x, channels, size, depthwise=False, **parameters):
        shape = (1, size, size, channels) if depthwise else (channels, size, size, x.shape[3])
        bias, quantization = self.random.normal(size=channels).astype(np.float32), None
        if self.kind != "float32":
            bias, scale = (bias * 1000).astype(np.int32), 0.01 * math.sqrt(channels / math.prod(shape))
            quantization = Quantization(scale, 0 if self.kind == "int8" else 110)
        weights = self.network.constant(self._values(shape), quantization)
        add = self.network.depthwise_convolution2d if depthwise else self.network.convolution2d
        return add(x, weights, bias, padding="Same", quantization=self._quantization(0.05), **parameters)

    def check(self, y, instruction_set):
        """Returns the names of the kernels."""
        self.network.output(y, "y")
        check_workload(Case(self.network, [self.array]), instruction_set)
        return [kernel.name for kernel in cpu_acc(instruction_set).create_workload(self.network).kernels]


@pytest.mark.parametrize("isa", NATIVE + EMULATED[:1])
@pytest.mark.parametrize("kind", KINDS)
@few
@given(
    seeds,
    st.tuples(st.integers(1, 2), st.integers(1, 21), st.integers(1, 21), st.integers(1, 40)),
    st.integers(1, 70),
)
def test_winograd(isa, kind, seed, shape, channels):
    image = Image(seed, kind, shape)
    y = image.convolve(image.x, channels, 3, method="Winograd")
    assert image.check(image.network.activation(y, "ReLu"), isa)[-1].startswith("winograd")


@pytest.mark.parametrize("isa", NATIVE + EMULATED)
@pytest.mark.parametrize("kind", KINDS)
@few
@given(
    seeds,
    st.integers(2, 70),
    st.integers(2, 70),
    st.integers(2, 70),
    st.sampled_from([1, 2]),
    st.sampled_from([3, 5]),
)
def test_an_inverted_residual_block(isa, kind, seed, height, width, expanded, stride, size):
    image = Image(seed, kind, (1, height, width, 12))
    y = image.network.activation(image.convolve(image.x, expanded, 1), "BoundedReLu")
    y = image.convolve(image.convolve(y, expanded, size, depthwise=True, stride=stride), 12, 1)
    names = image.check(image.network.addition(y, image.x) if stride == 1 else y, isa)
    assert any("+depthwise" in name for name in names)


@pytest.mark.parametrize("isa", EMULATED)
@settings(max_examples=settings().max_examples // 2)
@given(st.data())
def test_random_graphs_on_emulated_instruction_sets(isa, data):
    check_workload(data.draw(strategies.graph_cases(backend=cpu_acc(isa), most_layers=5)), isa)


@pytest.mark.parametrize("isa", NATIVE + EMULATED)
@pytest.mark.parametrize("weight", [127, -128])
def test_products_of_bytes_never_saturate(isa, weight):
    network = Network()
    x = network.input("x", (7, 64), np.uint8, Quantization(1.0))
    weights = network.constant(np.full((64, 5), weight, np.int8), Quantization(1.0))
    network.output(network.fully_connected(x, weights, data_type=np.float32))
    (y,) = cpu_acc(isa).create_workload(network).run([np.full((7, 64), 255, np.uint8)])
    assert (y == 255 * 64 * weight).all()


def test_winograd_is_not_used_where_its_integers_could_overflow():
    network = Network()
    x = network.input("x", (1, 8, 8, 512), np.uint8, Quantization(1.0))
    weights = network.constant(np.full((16, 3, 3, 512), 127, np.int8), Quantization(1.0))
    network.output(network.convolution2d(x, weights, data_type=np.float32, method="Winograd"))
    program = CpuAcc().create_workload(network)
    assert not any(kernel.name.startswith("winograd4") for kernel in program.kernels)
    assert (program.run([np.full((1, 8, 8, 512), 255, np.uint8)])[0] == np.float32(255 * 127 * 9 * 512)).all()


FUNCTIONS = {
    "Exp": np.exp,
    "Log": np.log,
    "Erf": np.vectorize(math.erf),
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "TanH": np.tanh,
    "SoftReLu": lambda x: np.logaddexp(x, 0),
    "Elu": lambda x: np.where(x < 0, np.expm1(x), x),
}


@pytest.mark.parametrize("isa", NATIVE)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_elementary_functions_are_good_to_a_few_units_in_the_last_place(isa, name):
    sizes = np.concatenate([np.geomspace(1e-30, 1e30, 5000), np.linspace(0, 110, 5000), [np.inf, np.nan]])
    x, network = np.concatenate([sizes, -sizes]).astype(np.float32), Network()
    add = network.elementwise_unary if name in ("Exp", "Log", "Erf") else network.activation
    network.output(add(network.input("x", x.shape), name))
    (y,) = CpuAcc(BackendOptions(instruction_set=isa)).create_workload(network).run([x])
    with np.errstate(all="ignore"):
        expected = FUNCTIONS[name](x.astype(np.float64)).astype(np.float32)
    np.testing.assert_allclose(y, expected, rtol=4 * 2**-23, atol=2 * np.finfo(np.float32).tiny)


@pytest.mark.parametrize("isa", NATIVE + EMULATED[:1])
@pytest.mark.parametrize("kind", KINDS)
@few
@given(seeds, st.tuples(st.integers(1, 2), st.integers(1, 3), st.integers(8, 90), st.integers(8, 90)))
def test_transposing_in_squares(isa, kind, seed, shape):
    image = Image(seed, kind, shape)
    y = image.network.activation(image.network.transpose(image.x, (0, 1, 3, 2)), "ReLu")
    assert image.check(y, isa) == ["transpose"]
