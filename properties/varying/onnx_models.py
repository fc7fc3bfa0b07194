"""Holds one compiled ONNX model with named extents against ONNX Runtime, on a sequence of shapes."""

import argparse
import random
import sys
import warnings
from collections import Counter

import numpy as np
from hypothesis import HealthCheck, Phase, given, seed, settings

import armjit
from properties.onnx_operators.drawing import RECIPES, models
from properties.onnx_operators.verdict import Peer, difference, fault

_EXTENTS = (0, 1, 2, 3, 4, 7, 8, 9, 16, 17, 33)
_CALLS, _MOST_ELEMENTS = 7, 50_000


def _varied(feeds, generator):
    """Axes of one length get another. A short list of integers is likely a parameter, so not that."""
    data = [name for name, x in feeds.items() if x.ndim > 1 or x.dtype != np.int64]
    lengths = sorted({n for name in data for n in feeds[name].shape})
    new = {n: generator.choice(_EXTENTS) for n in lengths if generator.random() < 0.5}
    values, varied = np.random.default_rng(generator.getrandbits(32)), dict(feeds)
    for name, x in feeds.items():
        shape = tuple(new.get(n, n) for n in x.shape)
        if name not in data and generator.random() < 0.3:
            varied[name] = np.asarray(x + values.integers(-1, 2, x.shape) * (abs(x) < 100))
        elif name in data and shape != x.shape and np.prod(shape) < _MOST_ELEMENTS:
            varied[name] = values.choice(x.ravel(), shape) if x.size else np.ones(shape, x.dtype)
    return varied


def check(draft, peer):
    """It returns how many calls were compared: those on which ONNX Runtime and CpuRef agree."""
    draft.shapes, example = "symbolic", draft.case.feeds
    generator, model, compared = random.Random(draft.case.nodes), None, 0
    for number in range(_CALLS):
        draft.case.feeds = _varied(example, generator) if number else example
        if (expected := peer.answer(draft)) is None or fault(draft, expected, "CpuRef"):
            if not number:
                break
            continue
        with warnings.catch_warnings(action="ignore"):
            model = model or armjit.compile(draft.case.data("symbolic"), cache=False, checking=True)
            problem = difference(draft, list(model.run(draft.case.feeds).values()), expected)
        assert problem is None, f"{problem}\n{draft}"
        compared += 1
    draft.case.feeds = example
    return compared


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("operators", nargs="*", default=sorted(RECIPES), help="all, by default")
    parser.add_argument("--examples", type=int, default=10, help="for each operator")
    parser.add_argument("--seed", type=int, default=0)
    options, counts, peer = parser.parse_args(), Counter(), Peer()
    for operator in options.operators:

        @seed(f"{operator} {options.seed}")
        @settings(
            max_examples=options.examples,
            phases=[Phase.generate],
            deadline=None,
            database=None,
            suppress_health_check=list(HealthCheck),
        )
        @given(models([operator]))
        def one(draft):
            try:
                counts["calls agreed"] += check(draft, peer)
            except Exception as error:
                counts["faults"] += 1
                print(
                    f"{type(error).__name__}: {error}\n{draft}"
                    if type(error) is not AssertionError
                    else error
                )

        one()
        print(f"after {operator}: {dict(counts)}", flush=True)
    peer.close()
    return bool(counts["faults"])


if __name__ == "__main__":
    sys.exit(main())
