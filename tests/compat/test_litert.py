"""CompiledModel and delegates. What LiteRT can do here runs on it too, to show that the test is right."""

import pickle

import ai_edge_litert.compiled_model
import ai_edge_litert.interpreter
import numpy as np
import pytest

import armjit
import armjit.compat.litert.compiled_model
from armjit.compat import litert
from tests.tflite.test_interpreter import fixed_shape, ramp, two_signatures

REAL, OURS = ai_edge_litert.compiled_model, armjit.compat.litert.compiled_model
on_both = pytest.mark.parametrize("api", [REAL, OURS], ids=["real", "armjit"])


def description(api, content):
    model = api.CompiledModel.from_buffer(content)
    facts = [model.get_num_signatures(), model.get_signature_list(), model.get_signature_index("none")]
    for key in sorted(model.get_signature_list()):
        index = model.get_signature_index(key)
        facts += [
            model.get_signature_by_index(index),
            model.get_input_tensor_details(key),
            model.get_output_tensor_details(key),
            model.get_input_buffer_requirements(0, index)["buffer_size"],
            model.get_output_buffer_requirements(0, index)["buffer_size"],
            [buffer.get_tensor_details() for buffer in model.create_output_buffers(index)],
        ]
    return facts


@pytest.mark.parametrize("content", [two_signatures, fixed_shape])
def test_a_model_is_described_as_in_litert(content):
    assert description(OURS, content()) == description(REAL, content())


@on_both
def test_a_run_by_index_follows_a_resize(api, tmp_path):
    (tmp_path / "m.tflite").write_bytes(two_signatures())
    environment = api.Environment.create(api.EnvironmentOptions())
    options = api.Options(cpu_options=api.CpuOptions(num_threads=1))
    with api.CompiledModel.from_file(str(tmp_path / "m.tflite"), None, environment, options) as model:
        index = model.get_signature_index("project")
        for rows in (1, 2):
            model.resize_input_tensor_by_name("project", "x", [rows, 3])
            inputs, outputs = model.create_input_buffers(index), model.create_output_buffers(index)
            inputs[0].write(ramp(rows, 3))
            model.run_by_index(index, inputs, outputs)
            expected = (ramp(rows, 3) @ ramp(2, 3).T + ramp(2)) / 0.5 - 3
            assert outputs[0].read(2 * rows, np.int8).tolist() == expected.ravel().tolist()


@on_both
def test_a_run_by_name_takes_the_callers_arrays(api):
    model = api.CompiledModel.from_buffer(two_signatures(), api.HardwareAccelerator.CPU)
    inputs = {
        "a": api.TensorBuffer.create_from_host_memory(np.float32([5, 7])),
        "b": model.create_input_buffer_by_name("subtract", "b"),
    }
    inputs["b"].write(np.float32([1, 2]))
    output = model.create_output_buffer_by_name("subtract", "difference")
    model.run_by_name("subtract", inputs, {"difference": output})
    assert output.read(2, np.float32).tolist() == [4, 5]


@on_both
@pytest.mark.parametrize(
    ("kind", "mistake"),
    [
        (RuntimeError, lambda api, model, x: api.CompiledModel.from_file("none.tflite")),
        (RuntimeError, lambda api, model, x: api.CompiledModel.from_buffer(b"junk junk junk")),
        (ValueError, lambda api, model, x: model.from_buffer(fixed_shape(), 1, options=api.Options())),
        (RuntimeError, lambda api, model, x: model.run_by_index(0, [x], [])),
        (RuntimeError, lambda api, model, x: model.resize_input_tensor(0, [2, 3])),
        (RuntimeError, lambda api, model, x: x.write(ramp(4))),
        (RuntimeError, lambda api, model, x: x.read(4, np.float32)),
        (ValueError, lambda api, model, x: x.write(np.ones(1))),
        (ValueError, lambda api, model, x: x.write([1.0])),
    ],
)
def test_a_mistake_raises_the_originals_class(api, kind, mistake):
    model = api.CompiledModel.from_buffer(fixed_shape())
    with pytest.raises(kind) as caught:
        mistake(api, model, model.create_input_buffers(0)[0])
    assert isinstance(pickle.loads(pickle.dumps(caught.value)), kind)


def test_the_options_choose_the_backend():
    def compiled(**options):
        return OURS.CompiledModel.from_buffer(fixed_shape(), options=OURS.Options(**options))

    either = OURS.HardwareAccelerator.GPU | OURS.HardwareAccelerator.CPU
    assert compiled(hardware_accelerators=either).is_fully_accelerated()
    reference = OURS.CpuOptions(kernel_mode=OURS.CpuKernelMode.REFERENCE)
    assert not compiled(cpu_options=reference).is_fully_accelerated()
    with pytest.raises(RuntimeError, match="CPU alone"):
        compiled(hardware_accelerators=OURS.HardwareAccelerator.GPU)


# LiteRT's own Delegate fails again as it is collected.
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("api", [ai_edge_litert.interpreter, litert], ids=["real", "armjit"])
def test_a_delegate_for_another_device_does_not_load(api):
    with pytest.raises(OSError, match="libaccelerator"):
        api.load_delegate("libaccelerator.so.1")


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (None, (["CpuAcc", "CpuRef"], 1, False)),
        ({"backends": "GpuAcc,CpuAcc", "number-of-threads": 2}, (["CpuAcc", "CpuRef"], 2, False)),
        ({"backends": "CpuRef", "reduce-fp32-to-fp16": True}, (["CpuRef"], 1, True)),
    ],
)
def test_the_options_of_arm_nns_delegate_take_effect(options, expected, monkeypatch):
    calls, compile = [], armjit.compile

    def record(source, backends, threads, **keywords):
        calls.append((backends, threads, keywords["float16"]))
        return compile(source, backends, threads, **keywords)

    monkeypatch.setattr(armjit, "compile", record)
    delegate = litert.load_delegate("/usr/lib/libarmnnDelegate.so", options)
    engine = litert.Interpreter(model_content=fixed_shape(), experimental_delegates=[delegate], num_threads=1)
    engine.set_tensor(0, ramp(1, 3) + 1)
    engine.invoke()
    assert engine.get_tensor(engine.get_output_details()[0]["index"]).tolist() == [[0, 0, 1]]
    assert calls == [expected]
