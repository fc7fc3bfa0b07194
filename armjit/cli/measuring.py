"""How long engines take, and how far their answers are apart."""

import math
import statistics
import time
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from armjit.tensors import Array

_SETTLING_SECONDS = 0.05
"""The engine before has workers that spin for a while after its last run."""


def time_in_turns(
    runs: Mapping[str, Callable[[], object]], rounds: int, seconds: float, threads: int
) -> dict[str, list[float]]:
    """Each engine's median time in each round. Taking turns spreads a busy spell over all of them."""
    medians: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(rounds):
        for name, run in runs.items():
            if threads > 1 and len(runs) > 1:
                time.sleep(_SETTLING_SECONDS)
            run()  # brings its weights back into the caches
            times: list[float] = []
            end = time.perf_counter() + seconds / rounds
            while not times or time.perf_counter() < end:
                start = time.perf_counter()
                run()
                times.append(time.perf_counter() - start)
            medians[name].append(statistics.median(times))
    return medians


def rms_error(result: Array, expected: Array) -> float:
    """Infinite if the shapes differ, or if NaN or infinity stands in only one of them."""
    if result.shape != expected.shape:
        return math.inf
    ours, theirs = _widened(result), _widened(expected)
    finite = np.isfinite(ours) & np.isfinite(theirs)
    if not np.array_equal(ours[~finite], theirs[~finite], equal_nan=True):
        return math.inf
    return _rms(ours[finite] - theirs[finite])


def relative_error(results: Sequence[Array], expected: Sequence[Array]) -> float:
    """The largest of the outputs' RMS errors, each as a share of the RMS of the expected values."""
    if len(results) != len(expected):
        return math.inf
    sizes = [_rms(values[np.isfinite(values)]) or 1.0 for values in map(_widened, expected)]
    return max(
        (rms_error(*pair) / size for *pair, size in zip(results, expected, sizes, strict=True)), default=0
    )


def _widened(array: Array) -> Array:
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64).ravel()


def _rms(values: Array) -> float:
    return float(np.sqrt(np.mean(np.abs(values) ** 2))) if values.size else 0.0
