import json
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from onnx import TensorProto, helper

import armjit.compat.pyarmnn as ann
from armjit import ArmjitError
from armjit.system import locks
from tests.compat import pyarmnn_script as script
from tests.graph.test_dot import ARM_NN

SYSTEM_PYTHON = "/usr/bin/python3"
FOUR = script.info(ann, (4,))


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    """Runs the script on Debian's python3-pyarmnn."""
    probe = [SYSTEM_PYTHON, "-c", "import pyarmnn"]
    if not Path(SYSTEM_PYTHON).exists() or subprocess.run(probe, capture_output=True).returncode:
        pytest.skip("python3-pyarmnn is not installed")

    def run(*model):
        results = tmp_path_factory.mktemp("pyarmnn") / "results.json"
        subprocess.run([SYSTEM_PYTHON, "-I", script.__file__, "pyarmnn", results, *model], check=True)
        return json.loads(results.read_text())

    return run


@pytest.fixture(autouse=True)
def reference_backend(monkeypatch):
    """The interface is under test here, and compiling each case would take most of the time."""
    monkeypatch.setattr(script.load, "__defaults__", (("GpuAcc", "CpuRef"),))


def test_layers_and_surface_against_the_real_one(real):
    expected, ours = real(), script.surface(ann)
    for name, results in script.layer_results(ann).items():
        for found, wanted in zip(results, expected[name], strict=True):
            np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-5, err_msg=name, strict=True)
    assert (ours["quantized"], ours["dequantized"]) == (expected["quantized"], expected["dequantized"])
    assert expected["numbers"].items() <= ours["numbers"].items()
    assert set(expected["methods"]) <= set(ours["methods"])
    assert ours["bounds"] == expected["bounds"]


def test_a_model_against_the_real_one(real, shared_model, monkeypatch):
    monkeypatch.undo()
    path = str(shared_model("resnet8_f32"))
    expected, found = real(path), script.model_results(ann, path)
    assert found["texts"] == expected["texts"]
    np.testing.assert_allclose(found["outputs"], expected["outputs"], atol=1e-5)


def doubling():
    network = ann.INetwork()
    source, total, sink = network.AddInputLayer(0), network.AddAdditionLayer(), network.AddOutputLayer(0)
    for slot in (0, 1):
        source.GetOutputSlot(0).Connect(total.GetInputSlot(slot))
    total.GetOutputSlot(0).Connect(sink.GetInputSlot(0))
    for layer in (source, total):
        layer.GetOutputSlot(0).SetTensorInfo(FOUR)
    return network, source, total


def optimize(network, backends=("CpuRef",), *options):
    return ann.Optimize(network, backends, ann.IRuntime().GetDeviceSpec(), ann.OptimizerOptions(*options))[0]


def enqueue(runtime, id, x, input_id=0, output=FOUR):
    outputs = ann.make_output_tensors([(0, output)])
    runtime.EnqueueWorkload(id, ann.make_input_tensors([(input_id, FOUR)], [x]), outputs)
    return ann.workload_tensors_to_ndarray(outputs)[0].tolist()


def test_dot(tmp_path):
    optimize(doubling()[0]).SerializeToDot(tmp_path / "graph.dot")
    assert (tmp_path / "graph.dot").read_text() == ARM_NN


def test_strided_inputs_and_unloading():
    runtime, id = script.load(ann, doubling()[0])
    x = np.arange(8, dtype=np.float32)[::-2]
    assert enqueue(runtime, id, x) == [14, 10, 6, 2] and x.flags.writeable
    assert runtime.GetInputTensorInfo(id, 0) == runtime.GetOutputTensorInfo(id, 0) == FOUR
    runtime.UnloadNetwork(id)
    with pytest.raises(RuntimeError, match="no network with id 0"):
        enqueue(runtime, id, x)


def test_the_profiler(monkeypatch):
    runtime, id = script.load(ann, doubling()[0])
    profiler = runtime.GetProfiler(id)
    for enabled in (False, True, True):
        profiler.EnableProfiling(enabled)
        enqueue(runtime, id, np.ones(4, np.float32))
    execute = json.loads(profiler.as_json())["ArmNN"]["inference_measurements_#1"]["Execute_#4"]
    inference, workloads = ann.get_profiling_data(profiler)
    assert execute["Wall clock time_#4"]["raw"] == inference["execution_time"]
    assert list(workloads) == ["RefAdditionWorkload_Execute_#5"] and workloads.keys() <= execute.keys()
    assert [(len(w["execution_time"]), w["backend"]) for w in workloads.values()] == [(2, "CpuRef")]
    assert re.search(r"RefAdditionWorkload_Execute .* 2 +CpuRef", profiler.event_log())

    # The report's late import must be one that Ctrl-C and a fork wait for.
    guarded = []
    monkeypatch.delitem(sys.modules, "tabulate")
    finder = SimpleNamespace(find_spec=lambda *_: guarded.append(bool(locks._uninterrupted_threads)))
    monkeypatch.setattr(sys, "meta_path", [finder, *sys.meta_path])
    profiler.event_log()
    assert guarded and all(guarded)


def test_debug_prints_each_tensor(capsys):
    runtime = ann.IRuntime()
    id, _ = runtime.LoadNetwork(optimize(doubling()[0], ["CpuRef"], False, True))
    enqueue(runtime, id, np.ones(4, np.float32))
    assert [json.loads(line)["max"] for line in capsys.readouterr().out.splitlines()] == [1, 2]


def test_the_onnx_parser(tmp_path):
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", 2]) for name in "xy")
    model = helper.make_model(helper.make_graph([helper.make_node("Relu", ["x"], ["y"])], "g", [x], [y]))
    (tmp_path / "relu.onnx").write_bytes(model.SerializeToString())
    parser = ann.IOnnxParser()
    network = parser.CreateNetworkFromBinaryFile(str(tmp_path / "relu.onnx"))
    inputs, outputs = [parser.GetNetworkInputBindingInfo("x")], [parser.GetNetworkOutputBindingInfo("y")]
    assert script.run(ann, network, inputs, [np.float32([-1, 3])], outputs) == [[[0, 3]]]


@pytest.mark.parametrize("through_slots", [False, True])
def test_the_later_form_of_depthwise_weights(through_slots):
    weights = np.arange(8, dtype=np.float32).reshape(1, 2, 2, 2)[:, :, :1]
    tensor = ann.ConstTensor(script.info(ann, weights.shape), weights)
    descriptor = ann.DepthwiseConvolution2dDescriptor(m_DataLayout=ann.DataLayout_NHWC)
    arguments = [descriptor] if through_slots else [descriptor, tensor]
    shapes = [weights.shape] * (1 + through_slots)
    network, inputs, outputs = script.single_layer(
        ann, "DepthwiseConvolution2d", arguments, shapes, [(1, 1, 1, 2)]
    )
    arrays = [np.ones_like(weights), weights][: len(inputs)]
    assert script.run(ann, network, inputs, arrays, outputs) == [[[[[4, 6]]]]]


def test_quantized_padding_is_a_stored_value():
    x, y = (script.info(ann, shape, "QAsymmU8", 0.5, 100) for shape in [(1,), (2,)])
    network, inputs, outputs = script.single_layer(ann, "Pad", [ann.PadDescriptor([(1, 0)], 100)], [x], [y])
    assert script.run(ann, network, inputs, [np.uint8([7])], outputs) == [[100, 7]]


def test_a_quantized_lstm_keeps_its_order_of_slots():
    parameters = ann.QuantizedLstmInputParams()
    zeros = ann.ConstTensor(script.info(ann, (2, 2), "QAsymmU8", 0.01, 128), np.full(4, 128, np.uint8))
    for gate in ("Input", "Forget", "Cell", "Output"):
        for source in ("Input", "Recurrent"):
            setattr(parameters, f"m_{source}To{gate}Weights", zeros)
        bias = ann.ConstTensor(script.info(ann, (2,), "Signed32"), np.zeros(2, np.int32))
        setattr(parameters, "m_CellBias" if gate == "Cell" else f"m_{gate}GateBias", bias)
    x, cell = script.info(ann, (1, 2), "QAsymmU8", 1 / 128, 128), script.info(ann, (1, 2), "QSymmS16", 2**-11)
    network, inputs, outputs = script.single_layer(
        ann, "QuantizedLstm", [parameters], [x, cell, x], [cell, x]
    )
    arrays = [np.uint8([1, 2]), np.int16([4096, 0]), np.uint8([3, 4])]
    # Every gate is a half: the cell goes from 2 to 1, and the output is tanh(1) / 2.
    assert script.run(ann, network, inputs, arrays, outputs) == [[[2048, 0]], [[177, 128]]]


def unconnected():
    network, source, total = doubling()
    source.GetOutputSlot(0).Disconnect(total.GetInputSlot(1))
    return network, total


def cycle():
    network, total = unconnected()
    total.GetOutputSlot(0).Connect(total.GetInputSlot(1))
    optimize(network)


def wrong_shape():
    network, _, total = doubling()
    total.GetOutputSlot(0).SetTensorInfo(script.info(ann, (5,)))
    optimize(network)


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda: optimize(unconnected()[0]), "input slot 1 of layer #1 is not connected"),
        (cycle, "layer #1 is part of a cycle"),
        (wrong_shape, r"layer #1 gives shape \(4,\)"),
        (lambda: optimize(doubling()[0], ["GpuAcc"]), "None of the preferred backends"),
        (lambda: doubling()[2].GetInputSlot(2), "2 input slot"),
        (lambda: doubling()[0].AddInputLayer(0), "already"),
        (lambda: ann.ITfLiteParser().CreateNetworkFromBinaryFile("missing.tflite"), "missing.tflite"),
        (lambda: enqueue(*script.load(ann, doubling()[0]), np.ones(4, "f"), input_id=3), r"input ids \[0\]"),
        (
            lambda: enqueue(*script.load(ann, doubling()[0]), np.ones(4, "f"), 0, script.info(ann, (3,))),
            "its tensor",
        ),
    ],
)
def test_errors_are_runtime_errors(act, message):
    with pytest.raises(RuntimeError, match=message) as caught:
        act()
    assert isinstance(caught.value, ArmjitError)
