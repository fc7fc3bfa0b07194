"""Operators that several tests share, so that Numba compiles each once. The command imports this too."""

import math

import numpy as np
import pytest

import armjit
from properties.native import IS_LONG

long_only = pytest.mark.skipif(not IS_LONG, reason="Numba takes seconds for it")


@armjit.elementwise
def mish(x):
    return x * math.tanh(math.log1p(math.exp(x)))


@armjit.operator(outputs=lambda x, shift: x, split=0)
def roll(x, out, start, stop, shift):
    for row in range(start, stop):
        for i in range(x.shape[1]):
            out[row, (i + shift) % x.shape[1]] = x[row, i]


operators = {"com.example.Roll": roll, "com.example.Mish": mish, "Roll": roll}


def noise(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def calling(operator, *infos, **keywords):
    """A network of one call. An input is a shape or a TensorInfo."""
    network = armjit.Network()
    infos = [x if isinstance(x, armjit.TensorInfo) else armjit.TensorInfo(x) for x in infos]
    inputs = [network.input(f"x{i}", x.shape, x.data_type, x.quantization) for i, x in enumerate(infos)]
    results = network.call(operator, *inputs, **keywords)
    for i, y in enumerate(results if isinstance(results, list) else [results]):
        network.output(y, f"y{i}")
    return network


def on_both(network, *arrays):
    """The results, which must have the same bits on CpuAcc alone and on CpuRef."""
    jitted, interpreted = (armjit.compile(network, [backend])(*arrays) for backend in ("CpuAcc", "CpuRef"))
    np.testing.assert_equal(jitted, interpreted)
    return jitted
