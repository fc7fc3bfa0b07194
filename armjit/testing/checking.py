"""Holds a backend against the reference."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from armjit.backends.cpu_acc.native.memory import guarded_copy
from armjit.backends.handles import HostMemory
from armjit.backends.interface import Backend, Workload
from armjit.errors import ArmjitError, FallbackWarning, InvalidArgumentError
from armjit.graph import Network
from armjit.runtime.model import Model, compile
from armjit.tensors import Array
from armjit.testing.case import Case
from armjit.testing.comparison import compare_network
from armjit.testing.generation import DataTypes, Menu, Names
from armjit.testing.situations import SITUATIONS

_PROBES = 30
"""A backend that refuses this many random layers of a type is taken not to support the type."""

Check = Callable[[Backend, Case], object]


class BackendError(ArmjitError, AssertionError):
    """A backend is wrong on `case`. `script` is Python source that shows it again."""

    def __init__(self, problem: str, case: Case, script: str) -> None:
        super().__init__(f"{problem}\n{case}\nThe script that shows it is this error's .script.")
        self.problem, self.case, self.script = problem, case, script

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.problem, self.case, self.script)


def check_case(backend: Backend, case: Case, guard_pages: bool = False) -> list[Array]:
    """Run the whole case as one workload and return the results. It raises BackendError if they are wrong.

    With `guard_pages`, an access beyond either end of an input or output ends the process.
    """
    try:
        with _workload(backend, case.network.copy()) as workload:
            problem, results = _run(workload, case, backend, guard_pages)
    except Exception as error:
        raise _failure(backend, case, f"it raised {type(error).__name__}: {error}") from error
    if problem:
        raise _failure(backend, case, problem)
    return results


def check_in_models(backend: Backend, case: Case) -> None:
    """Run the case with state, in a loop, in a branch, and at other values and extents, as far as it can."""

    # Only a list with CpuAcc in it makes one plan for all shapes.
    fallbacks = ["CpuAcc", "CpuRef"] if backend.symbolic_shapes else ["CpuRef"]

    def compiled(network: Network) -> Model:
        # Folding into float16 weights rounds them again, which is no fault of the backend's.
        return compile(network, [backend, *fallbacks], cache=False, disabled_passes=["weights"])

    for name, situation in SITUATIONS.items():
        try:
            with warnings.catch_warnings(action="ignore", category=FallbackWarning):
                differences = [
                    compare_network(seen.network, seen.inputs, results, backend.options.winograd)
                    for seen, results in situation(case, compiled)
                ]
        except Exception as error:
            problem = f"{name}, it raised {type(error).__name__}: {error}"
            raise _failure(backend, case, problem, check_in_models) from error
        for number, difference in enumerate(differences, 1):
            if difference:
                raise _failure(backend, case, f"{name}, in run {number}, {difference}", check_in_models)


class _Compiled(Workload):
    def __init__(self, model: Model) -> None:
        self.model = model

    def run(self, inputs: Sequence[Array], outputs: Sequence[Array] | None = None) -> list[Array]:
        names = [end.name for end in self.model.inputs]
        results = list(self.model.run(dict(zip(names, inputs, strict=True))).values())
        for output, result in zip(outputs or (), results, strict=False):
            output[...] = result
        return results


@contextmanager
def _workload(backend: Backend, network: Network) -> Iterator[Workload]:
    """A backend that reworks subgraphs, or has memory of its own, needs the optimizer and the runtime."""
    reworks = type(backend).optimize_subgraph is not Backend.optimize_subgraph
    if reworks or not isinstance(backend.handle_factories()[0], HostMemory):
        with compile(network, [backend], cache=False) as model:
            yield _Compiled(model)
        return
    backend.acquire()
    try:
        yield backend.create_workload(network)
    finally:
        backend.release()


def _run(
    workload: Workload, case: Case, backend: Backend, guard_pages: bool
) -> tuple[str | None, list[Array]]:
    """Once into fresh arrays, then into the caller's, which are full of other values."""
    place = guarded_copy if guard_pages else lambda array, at_end: array.copy()
    results: list[Array] = []
    for at_end in (True, True, False)[: 2 + guard_pages]:
        inputs = [place(x, at_end) for x in case.inputs]
        outputs = [place(_unlike(y), at_end) for y in results]
        returned = workload.run(inputs, outputs or None)
        if not all(map(same_bits, inputs, case.inputs)):
            return "it wrote to an input", results
        if not all(map(same_bits, outputs, results)):
            return "a second run, into the caller's arrays, gave other results than the first", results
        if not results:
            results = returned
            if difference := compare_network(case.network, case.inputs, results, backend.options.winograd):
                return str(difference), results
            if any(np.may_share_memory(x, y) for x in inputs for y in results):
                return "a result shares memory with an input", results
    return None, results


def same_bits(a: Array, b: Array) -> bool:
    return (a.shape, a.dtype, a.tobytes()) == (b.shape, b.dtype, b.tobytes())


def _unlike(array: Array) -> Array:
    """Another value in each element, so that one that a workload leaves out shows."""
    flipped = np.frombuffer(array.tobytes(), np.uint8) ^ np.uint8(1 if array.dtype.kind == "b" else 0x55)
    return flipped.view(array.dtype).reshape(array.shape)


def _failure(backend: Backend, case: Case, problem: str, check: Check = check_case) -> BackendError:
    kind = type(backend)
    ending = [
        "\nfrom armjit.backends.interface import BackendOptions",
        f"from armjit.testing.checking import {check.__name__}",
        f"from {kind.__module__} import {kind.__name__}",
        f"{check.__name__}({kind.__name__}({backend.options}), case)\n",
    ]
    return BackendError(f"{backend.id}: {problem}", case, case.script("\n".join(ending)))


def check_backend(
    backend: Backend | type[Backend],
    examples: int = 25,
    layer_types: Names = None,
    data_types: DataTypes = None,
    seed: int = 0,
) -> dict[str, int]:
    """Property-test a backend on what it claims to support, and return the count of layers tried, by type.

    It draws `examples` single layers of each type, then as many graphs of them, and then as many graphs,
    and an eighth as many layers of each type, for models with state, control flow and unknown extents. If one
    fails, it raises BackendError for the smallest failing network that it can find.
    """
    from armjit.testing import strategies  # first, as it says how to get Hypothesis

    import hypothesis  # isort: skip

    instance = backend() if isinstance(backend, type) else backend
    counts: dict[str, int] = {}

    def check(case: Case) -> None:
        check_case(instance, case)
        for layer in case.layers:
            counts[layer.type] = counts.get(layer.type, 0) + 1

    starts = Menu(layer_types, data_types, instance).starts
    supported = [name for name in starts if Menu(name, data_types, instance).first_case(seed, 1, _PROBES)]
    if not supported:
        raise InvalidArgumentError(
            f"{instance.id} refuses every layer that was drawn, so nothing was checked"
        )
    settings = hypothesis.settings(
        max_examples=examples,
        deadline=None,
        database=None,
        report_multiple_bugs=False,
        suppress_health_check=list(hypothesis.HealthCheck),
        phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
        verbosity=hypothesis.Verbosity.quiet,
    )
    singles = [strategies.layer_cases(name, data_types, instance) for name in supported]
    for cases in [*singles, strategies.graph_cases(supported, data_types, instance)]:
        try:
            hypothesis.seed(seed)(settings(hypothesis.given(cases)(check)))()
        except BackendError as failure:
            raise smallest_failure(instance, failure) from failure.__cause__
    # Plain seeds, since Hypothesis would spend these few examples on scalars, which have no extent to vary.
    menu = Menu(supported, data_types, instance)
    draws = [(menu, 1 + number % 3) for number in range(examples)]
    # Graphs seldom hold the rarer types, and never a recurrent one.
    draws += [(Menu(name, data_types, instance), 1) for name in supported for _ in range(examples // 8)]
    for number, (source, most_layers) in enumerate(draws):
        if case := source.first_case(seed * len(draws) + number, most_layers, _PROBES):
            try:
                check_in_models(instance, case)
            except BackendError as failure:
                raise smallest_failure(instance, failure, check_in_models) from failure.__cause__
    return counts


def smallest_failure(backend: Backend, failure: BackendError, check: Check = check_case) -> BackendError:
    """The failure on as few of the case's layers as still show one."""
    attempt = partial(_failure_of, check, backend)
    return attempt(failure.case.reduced(attempt)) or failure


def _failure_of(check: Check, backend: Backend, case: Case) -> BackendError | None:
    try:
        check(backend, case)
    except BackendError as failure:
        return failure
    return None
