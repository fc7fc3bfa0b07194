"""Random nests of loops and branches, whose tensors grow, shrink, swap and come from outside."""

import numpy as np
import pytest

import armjit
from properties.native import IS_LONG, check_calls
from tests.onnx.models import floats

ROWS = armjit.TensorInfo((None, 3))


def nested(*infos):
    network = armjit.Network()
    return network, [network.input(f"x{i}", info) for i, info in enumerate(infos)]


def finish(network, results):
    for i, y in enumerate(results):
        network.output(y, f"y{i}")
    return network


def grow(rng, n, tensors, depth):
    """`tensors`, and some more that are computed from them. All have rows of three."""
    tensors = list(tensors)

    def some(count, among=tensors):
        return [among[i] for i in rng.integers(len(among), size=count)]

    def total(x):
        return n.reduce(x, (0,), keep_dims=True)

    def branch(*given):
        sides = [nested(ROWS, ROWS) for _ in range(2)]
        blocks = [finish(side, some(2, grow(rng, side, ends, depth - 1))) for side, ends in sides]
        return n.if_([n.comparison(n.reduce(given[0]), 0.123, "Greater"), *given], *blocks)

    def loop(*given):
        infos = armjit.TensorInfo((), np.int32), ROWS, ROWS, ROWS
        (test, (left, *_)), (body, (turn, *ends)) = nested(*infos), nested(*infos)
        finish(test, [test.comparison(left, 0, "Greater")])
        finish(body, [body.subtraction(turn, 1), *some(3, grow(rng, body, ends, depth - 1))])
        return n.while_([np.int32(rng.integers(1, 4)), *given, *some(1)], test, body, 3, joined=1)[1:]

    steps = [
        lambda a, b: [n.activation(a, "TanH")],
        lambda a, b: [n.subtraction(a, n.activation(total(b), "TanH"))],
        lambda a, b: [n.fully_connected(a, floats(3, 3) / 2)],
        lambda a, b: [n.concat([a, n.strided_slice(b, (0,), (2,))], 0)],
        lambda a, b: [n.strided_slice(a, (1,), (99,))],
        lambda a, b: [n.reverse_v2(a, (int(rng.integers(2)),))],
        *[branch, loop, loop] * bool(depth),
    ]
    for step in some(rng.integers(2, 5), steps):
        tensors += step(*some(2))
    return tensors


@pytest.mark.parametrize("seed", range(300 if IS_LONG else 3))
def test_random_nests(seed):
    network, inputs = nested(ROWS, ROWS)
    finish(network, grow(np.random.default_rng(seed), network, inputs, 2)[2:])
    calls = [[floats(a, 3), floats(b, 3, seed=1)] for a, b in [(3, 2), (1, 5), (17, 17), (0, 2), (2, 0)]]
    check_calls(network, calls, 1e-3)
