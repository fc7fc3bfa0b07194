"""Run a drawn model on ONNX Runtime and on armjit, and compare."""

import multiprocessing
import warnings
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

import numpy as np

from armjit.layers.packed import pack
from tests.onnx.models import run, run_peer

BACKENDS = {"CpuRef": ["CpuRef"], "CpuAcc": ["CpuAcc", "CpuRef"]}


def _answer(data, feeds):
    try:
        return run_peer(data, feeds)
    except Exception:  # ONNX Runtime's errors share no other base
        return None


class Peer:
    """ONNX Runtime in a process of its own, since some of these models crash it."""

    def __init__(self):
        # A server that has done the imports makes a new process quick to get.
        self._context = multiprocessing.get_context("forkserver")
        self._context.set_forkserver_preload([__name__, "onnxruntime"])
        self._start()

    def _start(self):
        self._pool = ProcessPoolExecutor(1, self._context)

    def close(self):
        self._pool.shutdown()

    def answer(self, draft):
        """The outputs, or None if it does not accept the model."""
        try:
            return self._pool.submit(_answer, draft.case.data(draft.shapes), draft.case.feeds).result()
        except BrokenProcessPool:
            self._start()
            return None


def fault(draft, expected, backend):
    """What is wrong with a backend's answer, or None."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            results = run(draft.case.data(draft.shapes), draft.case.feeds, BACKENDS[backend])
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return difference(draft, results, expected)


def difference(draft, results, expected):
    # A sequence comes out as its values and their shapes.
    expected = [y for x in expected for y in (pack(x, np.float32) if isinstance(x, list) else [x])]
    for i, (result, wanted) in enumerate(zip(results, expected, strict=True)):
        if (result.dtype, result.shape) != (wanted.dtype, wanted.shape):
            return f"shape: output {i} is {result.dtype}{result.shape}, not {wanted.dtype}{wanted.shape}"
        if (wrong := ~_close(result, wanted, draft.case.steps, draft.share)).any():
            place = tuple(np.argwhere(wrong)[0].tolist())
            return f"values: output {i} has {result[place]} at {place}, not {wanted[place]}"
    return None


def _close(result, wanted, steps, share):
    if wanted.dtype.kind != "f":
        return np.abs(result.astype(np.int64) - wanted) <= steps if steps else result == wanted
    # Terms may cancel, so the tensor's other values set a floor. An extreme one must not hide the rest.
    share = 2e-3 if wanted.dtype == np.float16 else share
    size = min(float(np.abs(wanted[np.isfinite(wanted)]).max(initial=1)), 100)
    return np.isclose(
        result.astype(np.float64), wanted.astype(np.float64), share, share * size, equal_nan=True
    )
