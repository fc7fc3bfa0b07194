"""Holds armjit's results for a written model against LiteRT's."""

import numpy as np

import armjit
from tests.tflite.litert_process import litert_runs

TURNS = 3
"""How often a model runs, so that its state shows."""


def assert_like_litert(model, feed=None, backends=("CpuRef",)):
    data, feeds = model.bytes(), [feed or model.feed] * TURNS
    wanted = litert_runs(data, feeds, model.kernels)
    ours = armjit.compile(data, backends=list(backends), threads=1)
    assert_same_runs(model, [ours.run(feed) for feed in feeds], wanted)
    return ours


def assert_same_runs(model, found_runs, wanted_runs):
    """Within the model's `steps` and `error`. Plain integers must be equal."""
    graph = model.record.subgraphs[0]
    quantized = {graph.tensors[i].name for i in graph.outputs if graph.tensors[i].quantization}
    for found, wanted in zip(found_runs, wanted_runs, strict=True):
        assert list(found) == list(wanted)
        for name, want in wanted.items():
            got = found[name]
            assert got.dtype == want.dtype, f"the type is {got.dtype}, not {want.dtype}"
            assert got.shape == want.shape, f"the shape is {got.shape}, not {want.shape}"
            if name in quantized:
                np.testing.assert_allclose(got.astype(int), want, rtol=0, atol=model.steps)
            elif want.dtype.kind in "fc":
                size = float(np.abs(want[np.isfinite(want)]).max(initial=1))
                # LiteRT rounds to float16 after each step of an operator, and armjit once.
                error = model.error and max(model.error, 4 * float(np.finfo(want.dtype).eps))
                np.testing.assert_allclose(got, want, rtol=0, atol=error * size)
            else:
                np.testing.assert_array_equal(got, want)
