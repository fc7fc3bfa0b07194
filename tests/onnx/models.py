"""Small ONNX models written as text, and their comparison with ONNX Runtime."""

from dataclasses import dataclass, field

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import armjit


@dataclass
class Case:
    """Nodes in ONNX's text syntax. `outputs` are separated by spaces."""

    nodes: str
    feeds: dict
    constants: dict = field(default_factory=dict)
    opset: int = 21
    outputs: str = "y"
    steps: int = 0
    """By how many steps quantized results may differ: engines round sums and products differently."""
    float_outputs: tuple = ()
    """Those that are declared as float32, since ONNX Runtime cannot infer their type."""

    def proto(self, shapes="static"):
        """The inputs' `shapes` are static, symbolic, or missing altogether."""
        graph = onnx.parser.parse_graph(f"g () => () {{ {self.nodes} }}")
        for name, array in self.feeds.items():
            symbols = [f"{name}{axis}" for axis in range(array.ndim)]
            shape = {"static": array.shape, "symbolic": symbols, "missing": None}[shapes]
            code = helper.np_dtype_to_tensor_dtype(array.dtype)
            graph.input.append(helper.make_tensor_value_info(name, code, shape))
        graph.output.extend(map(helper.make_empty_tensor_value_info, self.outputs.split()))
        for output in graph.output:
            if output.name in self.float_outputs:
                output.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
        graph.initializer.extend(
            numpy_helper.from_array(tensor(x), name) for name, x in self.constants.items()
        )
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def data(self, shapes="static"):
        return self.proto(shapes).SerializeToString()


def tensor(value):
    """Python floats are float32, as in most models."""
    array = np.asarray(value)
    plain = not isinstance(value, np.ndarray | np.generic)
    return array.astype(np.float32) if plain and array.dtype == np.float64 else array


def floats(*shape, seed=0):
    return np.asarray(np.random.default_rng([seed, *shape]).standard_normal(shape), np.float32)


def integers(dtype, *shape, low=None, high=None, seed=0):
    bounds = np.iinfo(dtype)
    low, high = bounds.min if low is None else low, bounds.max if high is None else high
    return np.asarray(np.random.default_rng([seed, *shape]).integers(low, high, shape, dtype, endpoint=True))


def run(source, feeds, backends=("CpuRef",)):
    return list(armjit.compile(source, backends=backends, threads=1, cache=False).run(feeds).values())


def run_peer(data, feeds):
    """On ONNX Runtime's plain kernels."""
    onnxruntime = pytest.importorskip("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(data, options).run(None, feeds)


def assert_agree(results, expected, steps=0):
    for result, wanted in zip(results, expected, strict=True):
        assert (result.shape, result.dtype) == (wanted.shape, wanted.dtype)
        if wanted.dtype.kind == "f":
            share = 2e-3 if wanted.dtype == np.float16 else 2e-5
            largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
            np.testing.assert_allclose(result, wanted, rtol=0, atol=share * largest)
        else:
            assert np.abs(result.astype(np.int64) - wanted.astype(np.int64)).max(initial=0) <= steps


def check(case, shapes="static", backends=("CpuRef",)):
    expected = run_peer(case.data(), case.feeds)
    assert_agree(run(case.data(shapes), case.feeds, backends), expected, case.steps)
