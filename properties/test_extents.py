"""Symbolic extents say what plain integers would, in Python and in the binder."""

import operator
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from armjit.backends.cpu_acc import gaps
from armjit.backends.cpu_acc.native import abi, binder, services
from armjit.errors import ArmjitError
from armjit.extents import (
    Extent,
    equal,
    exact_quotient,
    is_never_negative,
    less,
    maximum,
    minimum,
    operations,
)
from armjit.extents.assembler import evaluate
from armjit.extents.operations import LARGEST
from armjit.extents.scope import Origin, Scope
from armjit.graph.tracing.inputs import trace_network
from armjit.runtime.conditions import Conditions, Request
from properties.varying.drawing import varying_case

EXAMPLES = settings().max_examples
SYMBOLS = 3


def divide(a, b):
    return a // b if b else 0


def remainder(a, b):
    return a % b if b else a


FUNCTIONS = (
    *(operator.add, operator.add, operator.sub, operator.mul, divide, divide, remainder),
    *(minimum, maximum, less, lambda a, b: abs(a - b)),
)


def formula(generator, depth):
    """A function of the symbols, which takes extents and numbers alike."""
    if not depth or generator.random() < 0.15:
        index, number = generator.randrange(SYMBOLS), generator.choice([0, 1, 2, 2, 3, 4, 6, 8, -1, -2, -3])
        return operator.itemgetter(index) if generator.random() < 0.6 else lambda _: number
    function, a, b = generator.choice(FUNCTIONS), formula(generator, depth - 1), formula(generator, depth - 1)
    return lambda symbols: function(a(symbols), b(symbols))


def point(generator):
    return tuple(generator.choice([0, 0, 1, 1, 2, 3, 4, 5, 8, 17]) for _ in range(SYMBOLS))


def symbols_at(values):
    scope = Scope()
    return scope, tuple(scope.symbol(i, "abc"[i], 8, n, Origin(0, i)) for i, n in enumerate(values))


def test_an_expression_has_its_formulas_value_and_keeps_to_its_bounds():
    for seed in range(12 * EXAMPLES):
        generator = random.Random(seed)
        function, example = formula(generator, 3), point(generator)
        scope, symbols = symbols_at(example)
        extent = function(symbols)
        assert not scope.guards and getattr(extent, "example", extent) == function(example), seed
        conditions = Conditions.of_scope(scope, [symbols], False, [(extent,)])
        for values in (point(generator) for _ in range(8)):
            expected = function(values)
            assert conditions.result_shapes(Request((values,))) == [(expected,)], (seed, extent, values)
            assert expected >= 0 or not is_never_negative(extent), (seed, extent, values)
            assert not isinstance(extent, Extent) or extent.low <= expected <= extent.high, (seed, extent)


def test_an_exact_quotient_undoes_a_product():
    for seed in range(10 * EXAMPLES):
        generator = random.Random(seed)
        _, symbols = symbols_at(point(generator))
        a, b = (formula(generator, 2)(symbols) for _ in "ab")
        assert not b or exact_quotient(a * b, b) == a, (seed, a, b)
        quotient = exact_quotient(a, b)
        assert quotient is None or quotient * b == a, (seed, a, b)


def test_decisions_hold_wherever_their_guards_do():
    questions, served = (operator.lt, operator.ge, equal, equal, lambda a, b: int(a)), 0
    for seed in range(12 * EXAMPLES):
        generator = random.Random(seed)
        asked = [
            (generator.choice(questions), formula(generator, 2), formula(generator, 1)) for _ in range(3)
        ]
        last, example = formula(generator, 2), point(generator)

        def answers(values, asked=asked):
            return [question(a(values), b(values)) for question, a, b in asked]

        scope, symbols = symbols_at(example)
        assert answers(symbols) == answers(example), seed
        conditions = Conditions.of_scope(scope, [symbols], False, [(scope.resolved(last(symbols)),)])
        assert conditions.objection(Request((example,))) is None, seed
        for values in (point(generator) for _ in range(10)):
            if conditions.objection(request := Request((values,))) is None:
                assert answers(values) == answers(example), (seed, values)
                assert conditions.result_shapes(request) == [(last(values),)], (seed, values)
                served += values != example
    assert served > 12 * EXAMPLES


def traced_shapes(network, names, inputs):
    scope = Scope()
    traced = trace_network(
        network, scope, {n: x.shape for n, x in zip(names, inputs, strict=True)}, {}, False
    )
    given = [layer.outputs[0].info.dims for layer in traced.input_layers]
    return Conditions.of_scope(scope, given, False, [x.inputs[0].info.dims for x in traced.output_layers])


def test_symbolic_shape_rules_give_the_static_ones_shapes():
    reused = 0
    for seed in range(10_000, 10_000 + EXAMPLES):
        case, traces = varying_case(seed), []
        network = case.network
        for inputs, static in case.calls(seed, 12):
            request = Request(tuple(x.shape for x in inputs))
            fitting = [trace for trace in traces if trace.objection(request) is None]
            assert len(fitting) <= (static is not None), (seed, request)
            reused += len(fitting)
            if static is None:
                with pytest.raises(ArmjitError):
                    traced_shapes(network, case.example.feeds, inputs)
                continue
            if not fitting:
                traces += (fitting := [traced_shapes(network, case.example.feeds, inputs)])
            expected = [layer.inputs[0].shape for layer in static.output_layers]
            assert fitting[0].objection(request) is None, (seed, request)
            assert fitting[0].result_shapes(request) == expected, (seed, request)
    assert reused > 6 * EXAMPLES


FIRST = abi.HEADER_WORDS
"""The first word that a program may use."""


def bind(instructions, words):
    """The words after the native binder has run these instructions."""
    program = np.array([*instructions, (binder.BOUND, 0, 0, 0)], np.uint32)
    table = np.array(words, np.int64)
    table[abi.INSTRUCTIONS] = program.ctypes.data
    services.binder()[0](table, ())
    assert table[abi.STATUS] == abi.REBOUND
    return table.tolist()


def on_all_pairs(operation, values):
    """What Python and the binder give."""
    places = range(FIRST, FIRST + len(values))
    pairs = [(a, b) for a in places for b in places]
    instructions = [(operation, target, *pair) for target, pair in enumerate(pairs, places.stop)]
    words = [0] * FIRST + values + [0] * len(pairs)
    native = bind(instructions, words)
    evaluate(instructions, words)
    return words[places.stop :], native[places.stop :]


EDGES = [0, 1, 2, 7, 2**24 + 1, 2**31, 3037000499, 3037000500, 2**62, LARGEST - 1, LARGEST]
EXACT = {
    operations.ADD: operator.add,
    operations.MULTIPLY: operator.mul,
    operations.FLOOR_DIVIDE: divide,
    operations.MINIMUM: min,
    operations.MAXIMUM: max,
}


@pytest.mark.parametrize("operation", EXACT, ids=operations.NAMES.__getitem__)
@given(st.lists(st.integers(-LARGEST, LARGEST), max_size=4))
def test_the_binders_integers_are_exact_or_saturate(operation, others):
    values = [*EDGES, *(-n for n in EDGES), -LARGEST - 1, *others]
    python, native = on_all_pairs(operation, values)
    assert python == native
    for found, exact in zip(native, (EXACT[operation](a, b) for a in values for b in values), strict=True):
        assert found == exact or (
            abs(exact) > 0.99 * LARGEST and found == (LARGEST if exact > 0 else -LARGEST)
        )


@pytest.mark.parametrize("operation", range(operations.TO_REAL, len(operations.NAMES)))
@given(st.lists(st.floats(width=32, allow_subnormal=False), max_size=4))
def test_the_binders_floats_are_pythons(operation, others):
    reals = [0.0, -0.0, 0.7, -2.5, 10.0, 1e19, -1e19, 3e38, np.inf, -np.inf, np.nan, *others]
    values = EDGES if operation == operations.TO_REAL else list(map(operations.bits_of, reals))
    python, native = on_all_pairs(operation, values)
    if operation == operations.TO_INTEGER:
        assert python == native
    else:
        np.testing.assert_array_equal(
            *(np.array(x).astype(np.int32).view(np.float32) for x in (python, native))
        )


@given(st.lists(st.sampled_from([0, 1, 63, 64, 65, 200, 1000, LARGEST]), max_size=30), st.randoms())
def test_blocks_go_into_the_lowest_gap_and_never_overlap(sizes, generator):
    offsets, at = FIRST + len(sizes), FIRST + 2 * len(sizes)
    words = [0] * FIRST + sizes + [0] * (len(sizes) + gaps.words_needed(len(sizes)))
    before, instructions = list(words), [(binder.START_REGION, 0, 0, at)]
    gaps.start_empty(words, at)
    live, top = {}, 0
    for i, size in enumerate(sizes):
        room = -(-min(max(size, 1), 1 << 44) // gaps.ALIGNMENT) * gaps.ALIGNMENT
        starts = sorted([0, *(end for _, end in live.values())])
        lowest = next(x for x in starts if all(x + room <= a or b <= x for a, b in live.values()))
        words[offsets + i] = gaps.take(words, at, size)
        assert words[offsets + i] == lowest
        live[i], top = (lowest, lowest + room), max(top, lowest + room)
        instructions.append((binder.ALLOCATE, offsets + i, FIRST + i, at))
        for j in [j for j in live if generator.random() < 0.25 or i == len(sizes) - 1]:
            gaps.give_back(words, at, live.pop(j)[0], sizes[j])
            instructions.append((binder.RELEASE, offsets + j, FIRST + j, at))
    assert words[at : at + 4] == [1, top, 0, LARGEST]
    assert bind(instructions, before)[FIRST:] == words[FIRST:]
