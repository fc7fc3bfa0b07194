"""The other engines that `bench` can run. A run includes handing the inputs over and getting arrays back."""

import importlib.metadata
import importlib.util
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, cast

import armjit
from armjit.compat._importing import PACKAGES
from armjit.compat._installing import is_installed
from armjit.operators import Operators
from armjit.tensors import Array

Run: TypeAlias = Callable[[], Sequence[Array]]
Inputs: TypeAlias = Mapping[str, Array]


class Peer(NamedTuple):
    module: str
    package: str
    formats: tuple[str, ...]
    load: Callable[[str, Inputs, int, Operators], Run]
    """Only armjit's own reference has a use for the operators."""

    @property
    def is_installed(self) -> bool:
        """After `armjit.compat.install`, the engine of that name would be armjit itself."""
        is_replaced = self.module in PACKAGES and is_installed()
        return not is_replaced and importlib.util.find_spec(self.module) is not None

    @property
    def version(self) -> str:
        try:
            return importlib.metadata.version(self.package)
        except importlib.metadata.PackageNotFoundError:  # a variant, such as onnxruntime-gpu
            return ""


def _litert(path: str, inputs: Inputs, threads: int, operators: Operators) -> Run:
    from ai_edge_litert.interpreter import Interpreter

    engine = Interpreter(path, num_threads=threads)
    given = [(details, inputs[details["name"]]) for details in engine.get_input_details()]
    for details, array in given:
        if tuple(details["shape"]) != array.shape:
            engine.resize_tensor_input(details["index"], array.shape)
    engine.allocate_tensors()
    feeds = [(details["index"], array) for details, array in given]
    outputs = [details["index"] for details in engine.get_output_details()]

    def run() -> list[Array]:
        for index, array in feeds:
            engine.set_tensor(index, array)
        engine.invoke()
        return [engine.get_tensor(index) for index in outputs]

    return run


def _onnxruntime(path: str, inputs: Inputs, threads: int, operators: Operators) -> Run:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(path, settings, ["CPUExecutionProvider"])
    return lambda: session.run(None, inputs)


def _openvino(path: str, inputs: Inputs, threads: int, operators: Operators) -> Run:
    # Importing OpenVINO sends an event, unless importing its telemetry fails, which this makes it do.
    sys.modules.setdefault("openvino_telemetry", cast(Any, None))
    import openvino

    core = openvino.Core()
    model = core.read_model(path)
    model.reshape({name: list(array.shape) for name, array in inputs.items()})
    # By default it computes in bfloat16 where the CPU can, and pins the calling thread.
    settings = {
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",
        "ENABLE_CPU_PINNING": False,
    }
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda: list(request.infer(inputs, share_inputs=True).values())


def _cpu_ref(path: str, inputs: Inputs, threads: int, operators: Operators) -> Run:
    model = armjit.compile(path, ["CpuRef"], threads, operators=operators)
    return lambda: list(model.run(inputs).values())


PEERS = {
    "litert": Peer("ai_edge_litert", "ai-edge-litert", ("TFLite",), _litert),
    "onnxruntime": Peer("onnxruntime", "onnxruntime", ("ONNX",), _onnxruntime),
    "openvino": Peer("openvino", "openvino", ("TFLite", "ONNX"), _openvino),
    "cpuref": Peer("armjit", "armjit", ("TFLite", "ONNX", "armjit"), _cpu_ref),
}
