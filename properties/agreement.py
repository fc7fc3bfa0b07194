"""Holds CpuAcc against CpuRef on random graphs, in its checking mode and between guard pages."""

import itertools
import random
import warnings
from unittest import mock

import armjit
from armjit.backends.cpu_acc import CpuAcc
from armjit.backends.cpu_acc.configure import threads as sharing
from armjit.backends.cpu_acc.host import available
from armjit.backends.cpu_acc.native.memory import guarded_copy
from armjit.backends.interface import BackendOptions
from armjit.errors import FallbackWarning
from armjit.testing import BackendError, Case, check_case, compare_network, random_case
from armjit.testing.checking import check_in_models, same_bits, smallest_failure
from tests.isolation import campaign_parser, run_campaign

FOLDS_INTO_WEIGHTS = [
    "FoldArithmeticIntoWeights",
    "FuseBatchNormIntoConvolution2DFloat16",
    "FuseBatchNormIntoDepthwiseConvolution2DFloat16",
    "FuseBatchNormIntoFullyConnected",
]
"""These round float16 constants once more, which the bound for float32 sums does not cover."""


def cpu_acc(instruction_set, threads=1):
    return CpuAcc(BackendOptions(threads, instruction_set, checking=True))


# Few random layers are large enough to be worth sharing between threads.
@mock.patch.multiple(sharing, _SHARED_CYCLES=0, _TILE_CYCLES=10)
def check_workload(case, instruction_set):
    """As one workload, with no optimizer in between."""
    results = []
    for threads in (1, 2):
        backend = cpu_acc(instruction_set, threads)
        try:
            results.append(check_case(backend, case, guard_pages=True))
        except BackendError as failure:
            raise smallest_failure(backend, failure) from failure.__cause__
    assert all(map(same_bits, *results)), f"the results depend on the thread count\n{case}"


def check_model(case, instruction_set):
    """Through the optimizer and the runtime, with CpuRef for what CpuAcc refuses or a hint takes from it."""
    halves = any(
        t.info.dtype == "float16" for layer in case.layers for t in layer.inputs if t.value is not None
    )
    options = {"instruction_set": instruction_set, "disabled_passes": FOLDS_INTO_WEIGHTS if halves else []}
    results = []
    for threads in (1, 2):
        with warnings.catch_warnings(action="ignore", category=FallbackWarning):
            model = armjit.compile(case.network, threads=threads, checking=True, **options)
        feeds = {name: guarded_copy(x, at_end=threads == 1) for name, x in case.feeds.items()}
        results.append(list(model.run(feeds).values()))
    difference = compare_network(case.network, case.inputs, results[0])
    assert difference is None, f"{difference}\n{case}"
    assert all(map(same_bits, *results)), f"the results depend on the thread count\n{case}"


def check_nested(case, instruction_set):
    """With state, as the body of a loop, in a branch, and with unknown extents."""
    check_in_models(cpu_acc(instruction_set), case)


def split(case, generator):
    """The case with about a third of its layers sent to CpuRef."""
    case = Case(case.network.copy(), case.inputs)
    for layer in case.layers:
        layer.hint = generator.choice([None, None, "CpuRef"])
    return case


def overlapping(blocks):
    """The pairs of an arena's blocks that share bytes while both are in use."""
    return [
        (a, b)
        for a, b in itertools.combinations(blocks, 2)
        if max(a.first, b.first) <= min(a.last, b.last)
        and max(a.offset, b.offset) < min(a.offset + a.size, b.offset + b.size)
    ]


def trial(seed, instruction_sets):
    """The check, the case and the instruction set for a seed."""
    generator = random.Random(seed)
    instruction_set = instruction_sets[seed % len(instruction_sets)]
    if (draw := generator.random()) < 0.6:
        check = check_nested if draw < 0.2 else check_workload
        return check, random_case(seed, backend=cpu_acc(instruction_set)), instruction_set
    case = random_case(seed)
    return check_model, split(case, generator) if generator.random() < 0.5 else case, instruction_set


def attempt(seed, instruction_sets):
    check, case, instruction_set = trial(seed, instruction_sets)
    try:
        check(case, instruction_set)
    except Exception as error:
        return f"{instruction_set}: {type(error).__name__}: {error}"
    return "agreed"


if __name__ == "__main__":
    parser = campaign_parser(__doc__, cases=5_000)
    parser.add_argument("--instruction-sets", nargs="+", default=available())
    options = parser.parse_args()

    def script(seed):
        check, case, instruction_set = trial(seed, options.instruction_sets)
        ending = (
            f"from {__spec__.name} import {check.__name__}\n{check.__name__}(case, {instruction_set!r})\n"
        )
        return "py", case.script(ending).encode()

    run_campaign(__spec__.name, ["agreed"], script, **vars(options))
