"""Holds a model that must run wholly in native code against CpuRef, over a series of calls."""

import os

import numpy as np

import armjit
from armjit.graph.evaluate import evaluate

IS_LONG = os.environ.get("ARMJIT_TEST_PROFILE") == "long"


def variants(quick, *others):
    """Each type compiles kernels of its own, so only the long profile has the others."""
    return [*quick, *others] if IS_LONG else quick


def network_for(build, calls, quantizations=()):
    """`build` takes the network and its inputs. An extent that differs between the calls is unknown."""
    network, inputs = armjit.Network(), []
    for i, arrays in enumerate(zip(*calls, strict=True)):
        extents = zip(*(x.shape for x in arrays), strict=True)
        shape = [each[0] if len(set(each)) == 1 else None for each in extents]
        inputs.append(network.input(f"x{i}", shape, arrays[0].dtype, dict(enumerate(quantizations)).get(i)))
    results = build(network, *inputs)
    for i, y in enumerate(results if isinstance(results, list | tuple) else [results]):
        network.output(y, f"y{i}")
    return network


def checked(source, **options):
    return armjit.compile(source, checking=True, cache=False, **{"threads": 1} | options)


def run_natively(model, arrays):
    results = model(*arrays)
    elsewhere = [entry for entry in model.placement if entry.backend != "CpuAcc"]
    kinds = [type(workload).__name__ for workload in model.workloads]
    assert not elsewhere and kinds == ["CheckedWorkload"], ([x.shape for x in arrays], elsewhere, kinds)
    return results if isinstance(results, tuple) else (results,)


def assert_same(results, expected, tolerance=0):
    """Only floats get the tolerance."""
    for found, wanted in zip(results, expected, strict=True):
        if tolerance and wanted.dtype.kind == "f":
            np.testing.assert_allclose(found, wanted, rtol=tolerance, atol=tolerance, strict=True)
        else:
            np.testing.assert_array_equal(found, wanted, strict=True)


def check_calls(source, calls, tolerance=0, plans=None, peer=None, **options):
    """One model takes all the calls, with at most so many `plans`. `peer` gives a second opinion on each."""
    network = source if isinstance(source, armjit.Network) else armjit.read(source)
    model, workloads = checked(source, **options), set()
    for arrays in calls:
        results = run_natively(model, arrays)
        workloads.update(model.workloads)
        assert_same(results, evaluate(network, arrays), tolerance)
        if peer:
            assert_same(results, peer(arrays), tolerance)
    assert plans is None or len(workloads) <= plans, f"it took {len(workloads)} plans"
    return model


def check(build, calls, tolerance=0, quantizations=(), plans=None, **options):
    """With unknown extents for all the calls, and with static ones for the first and the last."""
    calls = [[np.asarray(x) for x in arrays] for arrays in calls]
    for some in (calls, calls[:1], calls[-1:]):
        check_calls(network_for(build, some, quantizations), some, tolerance, plans, **options)
