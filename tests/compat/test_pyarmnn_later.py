"""What PyArmNN gained after 20.08. Debian has no such release, so the layers are held to NumPy."""

import itertools

import numpy as np
import pytest

import armjit
import armjit.compat.pyarmnn as ann
from tests.compat import pyarmnn_script as script
from tests.compat.test_pyarmnn import doubling, enqueue, reference_backend  # noqa: F401 - a fixture

TYPES = {"float32": "Float32", "int32": "Signed32", "bool": "Boolean"}
X = np.random.default_rng(0).uniform(-3, 3, (2, 6, 3)).astype(np.float32)


def check(kind, arguments, arrays, expected):
    infos = [script.info(ann, x.shape, TYPES[x.dtype.name]) for x in (*arrays, expected)]
    network, inputs, outputs = script.single_layer(ann, kind, arguments, infos[:-1], infos[-1:])
    (found,) = script.run(ann, network, inputs, arrays, outputs)
    np.testing.assert_allclose(found, expected.astype(float), rtol=1e-5, atol=1e-4, strict=True)


def test_cast():
    check("Cast", [], [X], X.astype(np.int32))
    check("Cast", [], [X.astype(np.int32)], np.trunc(X))


def test_channel_shuffle():
    check("ChannelShuffle", [ann.ChannelShuffleDescriptor(2, 1)], [X], X[:, [0, 3, 1, 4, 2, 5]])


@pytest.mark.parametrize("layout", ["NDHWC", "NCDHW"])
def test_convolution_3d(layout):
    """No two axes have the same settings, so a mix-up shows."""
    random = np.random.default_rng(1)
    x, weights, bias = (random.random(shape, np.float32) for shape in [(1, 7, 6, 8, 2), (2, 3, 2, 2, 3), 3])
    d = ann.Convolution3dDescriptor()
    d.m_DataLayout, d.m_BiasEnabled = getattr(ann, f"DataLayout_{layout}"), True
    d.m_StrideZ, d.m_StrideY, d.m_StrideX = 2, 1, 3
    d.m_DilationZ, d.m_DilationY, d.m_DilationX = 3, 2, 1
    d.m_PadFront, d.m_PadBack, d.m_PadTop, d.m_PadBottom, d.m_PadLeft, d.m_PadRight = 1, 0, 2, 1, 0, 1
    padded = np.pad(x, [(0, 0), (1, 0), (2, 1), (0, 1), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (4, 5, 2), (1, 2, 3))
    y = np.einsum("ndhwiabc,abcio->ndhwo", windows[:, ::2, :, ::3, :, ::3, ::2], weights) + bias
    if layout == "NCDHW":
        x, y = np.moveaxis(x, -1, 1), np.moveaxis(y, -1, 1)
    check("Convolution3d", [d], [x, weights, bias], y)


@pytest.mark.parametrize(("name", "function"), [("LogicalAnd", np.logical_and), ("LogicalOr", np.logical_or)])
def test_logical_binary(name, function):
    a, b = X > 0, X[:1, :1] > -1
    d = ann.LogicalBinaryDescriptor(getattr(ann, f"LogicalBinaryOperation_{name}"))
    check("LogicalBinary", [d], [a, b], function(a, b))


@pytest.mark.parametrize("name", ["Sum", "Max", "Mean", "Min", "Prod"])
def test_reduce(name):
    for axes, keep in itertools.product([(1,), (0, 2), ()], [False, True]):
        d = ann.ReduceDescriptor()
        d.m_ReduceOperation, d.m_vAxis, d.m_KeepDims = getattr(ann, f"ReduceOperation_{name}"), axes, keep
        y = getattr(np, name.lower())(X, axes or None, keepdims=keep)
        check("Reduce", [d], [X], np.atleast_1d(y))


def test_shape():
    check("Shape", [], [X], np.int32(X.shape))


def test_transpose():
    check("Transpose", [ann.TransposeDescriptor(ann.PermutationVector((1, 2, 0)))], [X], X.transpose(1, 2, 0))


@pytest.mark.parametrize("mode", ["Constant", "Reflect", "Symmetric"])
def test_pad(mode):
    d = ann.PadDescriptor([(0, 0), (2, 1), (1, 2)])
    d.m_PaddingMode = getattr(ann, f"PaddingMode_{mode}")
    check("Pad", [d], [X], np.pad(X, d.m_PadList, mode.lower()))


def test_the_deserializer_reads_a_saved_network_and_explains_arm_nns_own(tmp_path):
    saved = armjit.Network()
    x = saved.input("x", armjit.TensorInfo((2,)))
    saved.output(saved.concat(x, x, axis=0), "y")
    saved.save(tmp_path / "net.armjit")
    parser = ann.IDeserializer()
    network = parser.CreateNetworkFromBinary(str(tmp_path / "net.armjit"))
    inputs, outputs = (
        [parser.GetNetworkInputBindingInfo(0, "x")],
        [parser.GetNetworkOutputBindingInfo(0, "y")],
    )
    assert script.run(ann, network, inputs, [np.float32([1, 2])], outputs) == [[1, 2, 1, 2]]
    (tmp_path / "net.armnn").write_bytes(b"\x10\0\0\0ARMN" + bytes(32))
    with pytest.raises(RuntimeError, match="Arm NN's own format"):
        parser.CreateNetworkFromBinary(str(tmp_path / "net.armnn"))


@pytest.mark.parametrize(
    ("rest", "expected"),
    [
        ((), (False, ann.ShapeInferenceMethod_ValidateOnly)),
        ((True,), (True, ann.ShapeInferenceMethod_ValidateOnly)),
        ((ann.ShapeInferenceMethod_InferAndValidate,), (False, ann.ShapeInferenceMethod_InferAndValidate)),
        ((ann.ShapeInferenceMethod_ValidateOnly, True), (True, ann.ShapeInferenceMethod_ValidateOnly)),
    ],
)
def test_optimizer_options_come_in_either_order(rest, expected):
    options = ann.OptimizerOptions(True, False, False, *rest)
    assert (
        options.m_ReduceFp32ToFp16 and (options.m_ImportEnabled, options.m_shapeInferenceMethod) == expected
    )


def test_backend_options_set_the_threads():
    cpu, gpu = ann.BackendOptions(ann.BackendId("CpuAcc")), ann.BackendOptions(ann.BackendId("GpuAcc"))
    cpu.AddOption(ann.BackendOption("FastMathEnabled", True))
    cpu.AddOption(ann.BackendOption("NumberOfThreads", 3))
    gpu.AddOption(ann.BackendOption("NumberOfThreads", 5))
    copy = ann.BackendOptions(cpu)
    copy.AddOption(ann.BackendOption("Another", "text"))
    assert (cpu.GetOptionCount(), len(copy), copy.GetBackendId().Get()) == (2, 3, "CpuAcc")
    assert [option.GetName() for option in cpu] == [cpu[0].GetName(), "NumberOfThreads"]

    runtime = ann.IRuntime()
    options = ann.OptimizerOptions(
        False, False, False, ann.ShapeInferenceMethod_ValidateOnly, True, [cpu, gpu]
    )
    optimized, _ = ann.Optimize(doubling()[0], [ann.BackendId("CpuRef")], runtime.GetDeviceSpec(), options)
    id, _ = runtime.LoadNetwork(optimized)
    assert enqueue(runtime, id, np.ones(4, np.float32)) == [2] * 4
    assert runtime._loaded(id).model.threads == 3
