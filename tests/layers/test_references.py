"""Known answers, and ONNX Runtime's."""

import tracemalloc

import numpy as np
import pytest
from onnx import helper, numpy_helper

from armjit.errors import IndexOutOfRangeError, UnsupportedError
from armjit.graph import Network
from armjit.graph.evaluate import evaluate
from armjit.graph.specialize import specialize
from armjit.layers.activation import UNARY
from armjit.tensors import Quantization

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(2, 8, 4, 6)).astype("f")
A, B, C, D = RANDOM.uniform(0.5, 2, (4, 8)).astype("f")
W = RANDOM.normal(size=(6, 4, 3, 2)).astype("f")
PLACES, UPDATES = np.array([[0, 1], [1, -1], [0, 1]]), RANDOM.normal(size=(3, 4, 6)).astype("f")
PADS = np.array([0, 0, 3, 1, 0, 0, 2, 4])
NCHW = {"layout": "NCHW"}


def result(build, x, quantization=None):
    network = Network()
    network.output(build(network, network.input("x", x.shape, x.dtype, quantization)), "y")
    return evaluate(network, [x])[0]


def onnx(operator, *constants, **attributes):
    """A function that runs one operator in ONNX Runtime."""

    def run(x):
        names = ["" if value is None else f"c{i}" for i, value in enumerate(constants)]
        graph = helper.make_graph(
            [helper.make_node(operator, ["x", *names], ["y"], **attributes)],
            "one",
            [helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)],
            [helper.make_empty_tensor_value_info("y")],
            [
                numpy_helper.from_array(np.asarray(v), name)
                for name, v in zip(names, constants, strict=True)
                if name
            ],
        )
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)
        runtime = pytest.importorskip("onnxruntime")
        options = runtime.SessionOptions()
        options.intra_op_num_threads = 1
        return runtime.InferenceSession(model.SerializeToString(), options).run(None, {"x": x})[0]

    return run


def _resizes():
    names = {"Asymmetric": "asymmetric", "AlignCorners": "align_corners", "HalfPixel": "half_pixel"}
    for ours, theirs in (names | {"HalfPixelSymmetric": "half_pixel_symmetric"}).items():
        yield (
            lambda n, x, ours=ours: n.resize(x, None, "Bilinear", ours, scales=(1.7, 0.6), **NCHW),
            onnx(
                "Resize",
                None,
                np.float32([1, 1, 1.7, 0.6]),
                mode="linear",
                coordinate_transformation_mode=theirs,
            ),
        )


PAIRS = [
    (lambda n, x: n.normalization(x, 5, 0.1, 0.75, 2, **NCHW), onnx("LRN", size=5, alpha=0.5, bias=2.0)),
    (lambda n, x: n.l2_normalization(x, **NCHW), onnx("LpNormalization", axis=1)),
    (
        lambda n, x: n.instance_normalization(x, 2, 3, 1e-5, **NCHW),
        onnx("InstanceNormalization", np.full(8, 2, "f"), np.full(8, 3, "f")),
    ),
    (lambda n, x: n.batch_normalization(x, A, B, C, D, 1e-5, **NCHW), onnx("BatchNormalization", D, C, A, B)),
    (lambda n, x: n.layer_normalization(x, A[:6], B[:6]), onnx("LayerNormalization", A[:6], B[:6])),
    (lambda n, x: n.space_to_depth(x, 2, **NCHW), onnx("SpaceToDepth", blocksize=2)),
    (lambda n, x: n.depth_to_space(x, 2, **NCHW), onnx("DepthToSpace", blocksize=2)),
    (lambda n, x: n.depth_to_space(x, 2, "CRD", **NCHW), onnx("DepthToSpace", blocksize=2, mode="CRD")),
    (lambda n, x: n.tile(x, (2, 1, 3, 1)), onnx("Tile", [2, 1, 3, 1])),
    (lambda n, x: n.scatter_nd(x, PLACES[:2], UPDATES[:2]), onnx("ScatterND", PLACES[:2], UPDATES[:2])),
    *(
        (
            lambda n, x, f=f: n.scatter_nd(x, PLACES, UPDATES, f),
            onnx("ScatterND", PLACES, UPDATES, reduction=f.lower()),
        )
        for f in ("Add", "Mul", "Max", "Min")
    ),
    (lambda n, x: n.gather(x, PLACES, axis=2), onnx("Gather", PLACES, axis=2)),
    (lambda n, x: n.gather_nd(x, PLACES[:2], 1), onnx("GatherND", PLACES[:2], batch_dims=1)),
    *(
        (
            lambda n, x, m=m: n.pad(x, PADS.reshape(2, 4).T, 1.5, m),
            onnx("Pad", PADS, np.float32(1.5), mode=m.lower()),
        )
        for m in ("Constant", "Reflect", "Edge", "Wrap")
    ),
    (
        lambda n, x: n.strided_slice(x, (-1, 1), (0, 99), (-2, 3), (3, 1)),
        onnx("Slice", [-1, 1], [0, 99], [3, 1], [-2, 3]),
    ),
    (
        lambda n, x: n.convolution2d(x, W, A[:6], 2, "SameLower", groups=2, **NCHW),
        onnx("Conv", W, A[:6], strides=[2, 2], auto_pad="SAME_LOWER", group=2),
    ),
    (
        lambda n, x: n.pooling2d(x, "Average", 3, 2, 1, ceiling=True, **NCHW),
        onnx("AveragePool", kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4, ceil_mode=1),
    ),
    (lambda n, x: n.batch_mat_mul(x, W[..., 0, 0]), onnx("MatMul", W[..., 0, 0])),
    (lambda n, x: n.softmax(x, 1), onnx("Softmax", axis=1)),
    (lambda n, x: n.log_softmax(x, 2), onnx("LogSoftmax", axis=2)),
    (lambda n, x: n.prelu(x, A[:6]), onnx("PRelu", A[:6])),
    (lambda n, x: n.arg_min_max(x, "Max", 1), onnx("ArgMax", axis=1, keepdims=0)),
    *(
        (lambda n, x, f=f: n.reduce(x, (1, 3), True, f), onnx(f"Reduce{f}", [1, 3]))
        for f in ("Sum", "Max", "Mean", "Min", "Prod")
    ),
    *(
        (
            lambda n, x, f=f: n.activation(x, f),
            onnx({"TanH": "Tanh", "SoftReLu": "Softplus"}.get(f, f.replace("Lu", "lu"))),
        )
        for f in (
            "Sigmoid",
            "TanH",
            "ReLu",
            "SoftReLu",
            "LeakyReLu",
            "Elu",
            "HardSwish",
            "HardSigmoid",
            "Gelu",
        )
    ),
    (lambda n, x: n.activation(x, "GeluTanh"), onnx("Gelu", approximate="tanh")),
    *(
        (lambda n, x, f=f: n.elementwise_unary(x, f), onnx(f))
        for f in UNARY
        if f not in ("Rsqrt", "LogicalNot", "IsNan", "BitwiseNot", "Real", "Imag")
    ),
    *(
        (lambda n, x, f=f: n.elementwise_binary(x, A[:6], f), onnx(f, A[:6]))
        for f in ("Add", "Sub", "Mul", "Div")
    ),
    (lambda n, x: n.elementwise_binary(x, A[:6], "TruncMod"), onnx("Mod", A[:6], fmod=1)),
    *_resizes(),
]


@pytest.mark.parametrize(("ours", "theirs"), PAIRS)
def test_against_onnx_runtime(ours, theirs):
    found, expected = result(ours, X), theirs(X)
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    ("build", "x", "expected"),
    [
        (lambda n, x: n.channel_shuffle(x, 2), [0, 1, 2, 3, 4, 5], [0, 3, 1, 4, 2, 5]),
        (lambda n, x: n.stack([x, n.fill((2,), 7)], -1), [1, 2], [[1, 7], [2, 7]]),
        (lambda n, x: n.normalization(x), [[1, -2], [0, 4]], [[1, -2], [0, 4]]),
        (lambda n, x: n.fake_quantization(x, -10, 10), [-11, -5, 0, 5, 11], [0, 63, 127, 191, 255]),
        (lambda n, x: n.unmap(n.debug(n.map(x))), [1, 2], [1, 2]),
        (lambda n, x: n.fused(x, 1, 3, 5)[1], [1, 2], [11, 14]),
        (lambda n, x: n.scatter_nd(x, [[0], [0]], [5.0, 6.0]), [1, 2], [6, 2]),
        (lambda n, x: n.scatter_nd(x, [[0], [0]], [5.0, 6.0], "Sub"), [1, 2], [-10, 2]),
        (lambda n, x: n.pad(x, [(2, 1)], mode="Symmetric"), [1, 2, 3], [2, 1, 1, 2, 3, 3]),
        (lambda n, x: n.cast(x, data_type=np.int8), [-1.9, 300, np.nan], [-1, 127, 0]),
        (lambda n, x: n.rank(x), [[1]], 2),
        (lambda n, x: n.tile(n.stack([x]), 2), 5, [5, 5]),
        (lambda n, x: n.reduce(x), [], 0),
    ],
)
def test_known_answers(build, x, expected):
    assert result(build, np.float32(x)).tolist() == expected


def test_integers_stay_exact():
    big = np.int64([2**62 + 1, -7])
    assert result(lambda n, x: n.activation(x, "BoundedReLu", np.inf, 0), big).tolist() == [2**62 + 1, 0]
    assert result(lambda n, x: n.division(x, 2), big).tolist() == [2**61, -3]
    assert result(lambda n, x: n.pad(x, [(1, 0)], 2**62 + 3), big)[0] == 2**62 + 3


def test_8_bit_sums_do_not_saturate():
    def build(n, x):
        return n.fully_connected(x, n.constant(np.full((64, 1), 127, "i1"), Quantization(1)), data_type="f")

    assert result(build, np.full((1, 64), 255, np.uint8), Quantization(1)).item() == 2_072_640


def test_quantized_padding_is_the_zero_point():
    y = result(lambda n, x: n.space_to_batch_nd(x, (2,), [(0, 1)]), np.uint8([[[3]]]), Quantization(1, 9))
    assert y.ravel().tolist() == [3, 9]


def test_crop_order():
    y = result(lambda n, x: n.batch_to_space_nd(x, 2, [(0, 1), (0, 1)]), np.ones((4, 33, 33, 8), "f"))
    assert y.shape == (1, 65, 65, 8)


@pytest.mark.parametrize(
    ("coordinates", "start"),
    [("Asymmetric", [5, 4.2]), ("AlignCorners", [5, 4.56]), ("HalfPixel", [5, 5, 5, 4.2])],
)
def test_resize_conventions(coordinates, start):
    y = result(lambda n, x: n.resize(x, 10, "Bilinear", coordinates), np.float32([[5, 1], [1, 5]]))
    np.testing.assert_allclose(y[0, : len(start)], start, atol=0.005)


@pytest.mark.parametrize(("condition", "expected"), [(False, [[11, 12]]), (True, [[-1, -2]])])
def test_merge_takes_the_path_that_switch_chose(condition, expected):
    def build(n, x):
        false, true = n.switch(x, condition)
        return n.merge(n.addition(false, 10), n.elementwise_unary(true, "Neg"))

    assert result(build, np.float32([[1, 2]])).tolist() == expected


def test_a_stand_in_has_shapes_but_does_not_run():
    network = Network()
    network.output(network.stand_in([1.0], [(2, 3)], name="custom"))
    assert specialize(network, {}).output_layers[0].inputs[0].shape == (2, 3)
    with pytest.raises(UnsupportedError, match="'custom'"):
        evaluate(network, [])


@pytest.mark.parametrize("index", [np.int8(2), np.int8(-3), np.uint64(2**64 - 1)])
@pytest.mark.parametrize("method", ["gather", "gather_nd", "scatter_nd"])
def test_an_index_outside(method, index):
    updates = [1.0] if method == "scatter_nd" else []
    with pytest.raises(IndexOutOfRangeError, match="'it'"):
        result(lambda n, x: getattr(n, method)(x, np.array([index]), *updates, name="it"), np.ones(2, "f"))


FAR, ONES = 20_000, np.ones((1, 2, 2, 1), "f")


@pytest.mark.parametrize(
    ("build", "total"),
    [
        (lambda n, x: n.convolution2d(x, ONES, stride=FAR, padding=FAR), 4),
        (lambda n, x: n.convolution2d(x, ONES, dilation=FAR, padding=((FAR, 0), (FAR, 0))), 4),
        (lambda n, x: n.transpose_convolution2d(x, ONES, stride=FAR, padding=((FAR, 0), (FAR, 0))), 4),
        (lambda n, x: n.pooling2d(x, "Average", 2, FAR, FAR), 1),
        (lambda n, x: n.normalization(x, 2**31 - 1, 1, 1, 0, "Within"), 1),
    ],
)
def test_far_reaching_windows_allocate_little(build, total):
    tracemalloc.start()
    try:
        assert result(build, ONES).sum() == total
        assert tracemalloc.get_traced_memory()[1] < 1 << 22
    finally:
        tracemalloc.stop()
