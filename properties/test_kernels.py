"""CpuAcc's methods at sizes that random graphs rarely reach, on instruction sets that this CPU lacks too."""

import math
import re
from unittest import mock

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import armjit
from armjit import Network, Quantization
from armjit.backends.cpu_acc import CpuAcc, host, methods
from armjit.backends.cpu_acc.compiler import configured, decompose, lay_out, schedule
from armjit.backends.cpu_acc.configure import windows as configure_windows
from armjit.backends.cpu_acc.ir.dispatches import MapDispatch
from armjit.backends.cpu_acc.kernels.transforms import transforms_for
from armjit.backends.cpu_acc.lay_out import windows as lay_out_windows
from armjit.backends.interface import BackendOptions
from armjit.testing import Case, strategies
from properties import native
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
        self.array = self.values(shape)
        self.x = self.network.input("x", shape, kind, self.quantization(0.05))

    def values(self, shape, spread=None, kind=None):
        if (kind := kind or self.kind) == "float32":
            return self.random.normal(size=shape).astype(np.float32)
        middle, spread = 128 if kind == "uint8" else 0, spread or (32767 if kind == "int16" else 127)
        return self.random.integers(middle - spread, middle + spread + 1, shape).astype(kind)

    def quantization(self, scale):
        return None if self.kind == "float32" else Quantization(scale, int(self.values((), 40)))

    def convolve(self, x, channels, size, depthwise=False, **parameters):
        window = size if isinstance(size, tuple) else (size, size)
        shape = (1, *window, channels) if depthwise else (channels, *window, x.shape[3])
        bias, quantization = self.random.normal(size=channels).astype(np.float32), None
        if self.kind != "float32":
            bias, scale = (bias * 1000).astype(np.int32), 0.01 * math.sqrt(channels / math.prod(shape))
            quantization = Quantization(scale, 110 if self.kind == "uint8" else 0)
        weights = self.network.constant(self.values(shape, kind=self.kind.replace("16", "8")), quantization)
        add = self.network.depthwise_convolution2d if depthwise else self.network.convolution2d
        return add(x, weights, bias, padding="Same", quantization=self.quantization(0.05), **parameters)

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


@pytest.mark.parametrize("isa", NATIVE[:1] + EMULATED[-1:])
@pytest.mark.parametrize("window", [(3, 3), (5, 5), (1, 3), (1, 5), (1, 7), (4, 1), (1, 11), (9, 1)])
@few
@given(seeds, st.sampled_from(KINDS), st.integers(1, 40), st.integers(1, 40), st.sampled_from([1, 1, 2, 5]))
def test_winograd_with_other_windows(isa, window, seed, kind, depth, channels, dilation):
    """Whatever its cost, one of the transforms for the window is drawn. Integers fit only some."""
    image = Image(
        seed, kind if seed % 2 else "float32", (1 + seed % 3 // 2, seed % 17 + 1, seed % 23 + 1, depth + 15)
    )
    y = image.convolve(image.x, channels, window, method="Winograd", dilation=dilation)
    drawn = {n: [each[seed % len(each)]] for n in window for each in [transforms_for(n)]}
    with mock.patch.object(methods, "transforms_for", drawn.get):
        names = image.check(image.network.activation(y, "ReLu"), isa)
    assert names[-1].startswith("winograd") or image.kind != "float32"


@pytest.mark.parametrize("isa", ["emulated-avx512-amx", *(name for name in NATIVE if "amx" in name)])
@pytest.mark.parametrize("kind", KINDS[1:])
@few
@given(
    seeds,
    st.tuples(st.integers(1, 2), st.integers(7, 14), st.integers(7, 14), st.sampled_from([96, 99, 128, 150])),
    st.integers(17, 100),
    st.sampled_from([(1, 1, 1), (1, 1, 1), (1, 2, 1), (3, 1, 1), (3, 2, 1), (2, 1, 2)]),
)
def test_the_matrix_unit(isa, kind, seed, shape, channels, window):
    image, (size, stride, dilation) = Image(seed, kind, shape), window
    y = image.convolve(image.x, channels, size, stride=stride, dilation=dilation)
    assert image.check(image.network.activation(y, "Sigmoid") if seed % 2 else y, isa)[-1] == "gemm_i8_amx"


@pytest.mark.parametrize("isa", NATIVE[:1] + EMULATED[-1:])
@pytest.mark.parametrize("kind", KINDS)
@few
@given(
    seeds, st.tuples(st.integers(1, 2), st.integers(3, 20), st.integers(3, 20)), st.sampled_from([6, 16, 35])
)
def test_a_result_is_computed_into_its_padding(isa, kind, seed, shape, channels):
    """The residual is read from the padded image too."""
    image = Image(seed, kind, (*shape, 8))
    x = y = image.convolve(image.x, channels, 1)
    for size in (3, 2 + seed % 4):
        y = image.convolve(y, channels, size, method="Direct")
    image.check(image.network.addition(y, x), isa)
    backend = cpu_acc(isa)
    steps = lay_out(schedule(decompose(image.network, backend), backend.settings), backend.settings).steps
    copies = [step for step in steps if isinstance(step, MapDispatch) and step.epilogue.views()]
    assert all(view.address.buffer.name == "x" for step in copies for view in step.epilogue.views())


@pytest.mark.parametrize("function", ["Max", "Average"])
def test_one_huge_window_pools_the_whole_image(function):
    image = Image(0, "float32", (1, 7, 5, 20))
    y = image.network.pooling2d(image.x, function, size=(1280, 1280), ceiling=True, overhang=True)
    assert y.shape == (1, 1, 1, 20)
    image.check(y, NATIVE[0])
    expected = (np.max if function == "Max" else np.mean)(image.array, (1, 2), keepdims=True)
    np.testing.assert_allclose(armjit.compile(image.network, ["CpuAcc"])(image.array), expected, atol=1e-6)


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


@pytest.mark.parametrize("isa", NATIVE + EMULATED)
@pytest.mark.parametrize("kind", KINDS)
@few
@given(
    seeds,
    st.tuples(st.integers(1, 2), st.integers(1, 30), st.integers(1, 60), st.integers(2, 40)),
    st.sampled_from([None, 3, 8, 24, 70]),
    st.sampled_from([(1, 1), (1, 1), (2, 1), (1, 3), (4, 1)]),
    st.sampled_from([2, 3, 5]),
)
@example(seed=96, shape=(2, 1, 58, 26), expanded=24, steps=(1, 1), size=5)
def test_a_block_in_strips(isa, kind, seed, shape, expanded, steps, size):
    """The limits are lowered, so that small images go round the ring too."""
    image = Image(seed, kind, shape)
    y = image.convolve(image.x, expanded, 1) if expanded else image.x
    y = image.convolve(y, y.shape[3], size, depthwise=True, stride=steps[0], dilation=steps[1])
    y = image.convolve(image.network.activation(y, "ReLu"), shape[3], 1)
    y = image.network.addition(y, image.x) if steps[0] == 1 else y
    with (
        mock.patch.multiple(lay_out_windows, _UNCACHED_BYTES=0, _ROWS_PER_THREAD=0),
        mock.patch.multiple(configure_windows, _STRIP_PIXELS=seed % 64 + 1),
    ):
        names = image.check(y, isa)
    assert any(re.search(r"depthwise\w+\+gemm", name) for name in names)


@pytest.mark.parametrize("isa", NATIVE + EMULATED)
@pytest.mark.parametrize("kind", [*KINDS, "int16"])
@few
@given(
    seeds,
    st.tuples(st.integers(1, 9), st.integers(1, 14), st.integers(1, 40)),
    st.integers(1, 40),
    st.sampled_from([1, 3]),
)
def test_few_channels(isa, kind, seed, shape, channels, size):
    """They share lanes in a product, and vectors in a window."""
    image = Image(seed, kind, (1, *shape[:2], shape[2] * (1 + 7 * (seed % 2))))
    y = image.convolve(image.x, channels, size, method="Direct")
    image.check(image.convolve(y, channels, 3, depthwise=True) if seed % 3 else y, isa)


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


@pytest.mark.parametrize("isa", NATIVE + EMULATED[:1])
@pytest.mark.parametrize("kind", ["int8", "uint8"])
@few
@given(seeds, st.integers(1, 70), st.sampled_from(["Sigmoid", "TanH", "Elu"]))
def test_a_chain_on_bytes_is_one_table(isa, kind, seed, channels, function):
    image = Image(seed, kind, (1, 5, 7, 4))
    network, x = image.network, image.convolve(image.x, channels, 1)
    gate = network.activation(x, function, quantization=image.quantization(0.01))
    y = network.multiplication(x, gate, quantization=image.quantization(0.02))
    image.check(network.activation(y, "TanH", quantization=image.quantization(0.01)), isa)
    (call,) = configured(network, cpu_acc(isa), cpu_acc(isa).settings).calls[-1:]
    assert [node.operation for node in call.kernel.epilogue.nodes].count("table") == 1


@pytest.mark.parametrize("kind", KINDS)
@few
@given(
    seeds,
    st.integers(2, 40),
    st.tuples(st.integers(1, 3), st.integers(1, 3)),
    st.integers(0, 2),
    st.integers(0, 1),
)
def test_a_transposed_depthwise_convolution(kind, seed, channels, stride, more_taps, crop):
    image = Image(seed, kind, (2, 3 + seed % 5, 3 + seed % 11, channels))
    values = image.values((channels, *(n + more_taps for n in stride), 1))
    weights, padding = image.network.constant(values, image.quantization(0.005)), ((crop, 0), (crop, crop))
    y = image.network.transpose_convolution2d(
        image.x,
        weights,
        stride=stride,
        padding=padding,
        groups=channels,
        quantization=image.quantization(0.05),
    )
    names = image.check(image.network.addition(y, image.network.activation(y, "ReLu")), NATIVE[0])
    assert sum(name.startswith("depthwise") for name in names) == math.prod(stride)


@few
@given(seeds, st.tuples(st.integers(1, 2), st.integers(1, 70), st.integers(30, 70), st.integers(1, 70)))
def test_instance_normalization_of_large_images(seed, shape):
    image = Image(seed, "float32", shape)
    names = image.check(image.network.instance_normalization(image.x, 1.5, 0.5), NATIVE[0])
    assert names.count("map") <= 1


@pytest.mark.parametrize("kind", KINDS)
@few
@given(seeds, st.integers(2, 20), st.integers(2, 40), st.sampled_from([(), (1,), (-1,), (1, -1, 1)]))
def test_layers_after_a_1d_convolution_join_its_kernel(kind, seed, channels, length, form):
    image = Image(seed, kind, (1, 1, length, channels))
    network, shape = (
        image.network,
        [(1, length, channels)[i - len(form)] if n < 0 else n for i, n in enumerate(form)],
    )
    y, skipped = network.squeeze(image.convolve(image.x, channels, 1), (1,)), network.squeeze(image.x, (1,))
    y = network.multiplication(y, network.constant(image.values(shape), image.quantization(0.01)))
    y = network.expand_dims(network.activation(network.addition(skipped, y), "LeakyReLu", a=0.1), (1,))
    assert image.check(y, NATIVE[0])[-1].startswith("gemm")


def test_a_transposed_convolution_may_pin_the_only_unknown_extent():
    """A result that is shorter than the stride has as many phases as rows."""
    image = Image(0, "float32", (1, 1, 1, 1))
    weights = image.values((5, 3, 1, 4))

    def build(network, x):
        return network.transpose_convolution2d(x, weights, stride=2, padding=((4, 0), (0, 0)))

    native.check(build, [[image.values((1, height, 3, 4))] for height in (5, 2)], tolerance=1e-5)
