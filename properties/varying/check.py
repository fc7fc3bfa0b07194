"""Holds one compiled graph with unknown extents against CpuRef, on a sequence of shapes."""

import random
import warnings
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import armjit
from armjit.backends.cpu_acc.configure import threads as sharing
from armjit.backends.cpu_acc.host import available
from armjit.backends.cpu_acc.native.memory import guarded_copy
from armjit.errors import ArmjitError, FallbackWarning, IndexOutOfRangeError
from armjit.graph.evaluate import evaluate_all
from armjit.testing import compare_network
from armjit.testing.checking import same_bits
from properties.agreement import FOLDS_INTO_WEIGHTS
from properties.varying.drawing import varying_case
from tests.isolation import campaign_parser, run_campaign

CALLS, CALLERS = 12, 3


def case_for(seed):
    return varying_case(seed, from_data=seed % 3 == 0)


def _answer(model, inputs):
    """The results, or the error."""
    try:
        return list(model.run({port.name: x for port, x in zip(model.inputs, inputs, strict=True)}).values())
    except ArmjitError as error:
        return error


def _problem(static, inputs, answer):
    refused = isinstance(answer, ArmjitError)
    if static is None:
        return None if refused else "it took shapes that the network cannot take"
    try:
        evaluate_all(static, inputs)
    except IndexOutOfRangeError:
        return None  # it may go unnoticed, where nothing reads what the index picks
    except ArmjitError as error:
        return None if refused else f"it took data for which the reference raises {error!r}"
    return f"it raised {answer!r}" if refused else compare_network(static, inputs, answer)


def _same(a, b):
    return all(map(same_bits, a, b)) if type(a) is type(b) is list else type(a) is type(b)


# Few random layers are large enough to be worth sharing between threads.
@mock.patch.multiple(sharing, _SHARED_CYCLES=0, _TILE_CYCLES=10)
def check(seed, instruction_set):
    """It returns how many calls had answers, and how many plans they took."""
    case = case_for(seed)
    calls, network = case.calls(seed, CALLS), case.network
    halves = any(t.info.dtype == "float16" for layer in network.layers for t in layer.outputs)
    options = {"instruction_set": instruction_set, "disabled_passes": FOLDS_INTO_WEIGHTS if halves else []}

    checked, answers = armjit.compile(network, threads=1, checking=True, **options), []
    for number, (inputs, static) in enumerate(calls):
        answers.append(_answer(checked, [guarded_copy(x, at_end=number % 2 == 0) for x in inputs]))
        problem = _problem(static, inputs, answers[-1])
        assert problem is None, (
            f"{problem}\nshapes {[x.shape for x in inputs]}, open {case.groups}\n{case.example}"
        )

    # Here arenas and tables live on from call to call, and the plans are made in another order.
    shared = armjit.compile(network, threads=2, **options)

    def call_all(caller):
        for number in random.Random(caller).sample(range(len(calls)), len(calls)):
            inputs = calls[number][0]
            assert _same(_answer(shared, inputs), answers[number]), (
                f"the results depend on earlier calls or on threads\n"
                f"shapes {[x.shape for x in inputs]}, open {case.groups}\n{case.example}"
            )

    with ThreadPoolExecutor(CALLERS) as pool:
        list(pool.map(call_all, range(CALLERS)))
    return sum(type(answer) is list for answer in answers), len(checked._selector._last_uses)


def attempt(seed, instruction_sets):
    instruction_set = instruction_sets[seed % len(instruction_sets)]
    try:
        with warnings.catch_warnings(action="ignore", category=FallbackWarning):
            _, plans = check(seed, instruction_set)
    except Exception as error:
        return f"{instruction_set}: {type(error).__name__}: {error}"
    return f"agreed, with {plans} plan(s)"


if __name__ == "__main__":
    parser = campaign_parser(__doc__, cases=1_000)
    parser.add_argument("--instruction-sets", nargs="+", default=available())
    good = [f"agreed, with {plans} plan(s)" for plans in range(2 * CALLS + 1)]  # a miss adds a cautious one
    options = vars(parser.parse_args())
    run_campaign(
        __spec__.name, good, lambda seed: ("py", case_for(seed).example.script().encode()), **options
    )
