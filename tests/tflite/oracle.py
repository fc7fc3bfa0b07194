"""Holds armjit's results for a written model against LiteRT's."""

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import armjit


def litert_runs(data, feeds, kernels):
    """The outputs by name for each feed in turn, so that state carries over."""
    engine = Interpreter(model_content=data, experimental_op_resolver_type=OpResolverType[kernels])
    inputs = {detail["name"]: detail for detail in engine.get_input_details()}
    for name, array in feeds[0].items():
        if array.shape != tuple(inputs[name]["shape"]):
            engine.resize_tensor_input(inputs[name]["index"], array.shape, strict=True)
    engine.allocate_tensors()
    runs = []
    for feed in feeds:
        for name, array in feed.items():
            engine.set_tensor(inputs[name]["index"], array)
        engine.invoke()
        runs.append({d["name"]: engine.get_tensor(d["index"]) for d in engine.get_output_details()})
    return runs


def assert_like_litert(model, feed=None, backends=("CpuRef",)):
    """Over three runs, within the model's `steps` and `error`. Plain integers must be equal."""
    data, feeds = model.bytes(), [feed or model.feed] * 3
    ours = armjit.compile(data, backends=list(backends), threads=1)
    quantized = {end.name for end in ours.outputs if end.quantization}
    for feed, wanted in zip(feeds, litert_runs(data, feeds, model.kernels), strict=True):
        found = ours.run(feed)
        assert list(found) == list(wanted)
        for name, want in wanted.items():
            got = found[name]
            assert (got.shape, got.dtype) == (want.shape, want.dtype)
            if name in quantized:
                np.testing.assert_allclose(got.astype(int), want, rtol=0, atol=model.steps)
            elif want.dtype.kind in "fc":
                size = np.abs(want[np.isfinite(want)]).max(initial=1)
                np.testing.assert_allclose(got, want, rtol=0, atol=model.error * size)
            else:
                np.testing.assert_array_equal(got, want)
    return ours
