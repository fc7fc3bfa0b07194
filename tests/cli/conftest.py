"""A way to call the command, and small models to call it on."""

import json

import numpy as np
import pytest

import armjit
from armjit.cli import main


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs a command line in a fresh folder, checks its status, and gives its JSON or its text."""
    monkeypatch.chdir(tmp_path)

    def call(line, status=0):
        try:
            found = main(line.split())
        except SystemExit as stop:
            found = stop.code
        printed = capsys.readouterr()
        assert found == status, printed.err
        return json.loads(printed.out) if "--json" in line else printed.out + printed.err

    return call


@pytest.fixture
def echo(command):
    """Saves m.armjit, a model whose outputs are its inputs."""

    def save(*shapes, data_type=np.float32, quantization=None):
        network = armjit.Network()
        for name, shape in zip("xz", shapes, strict=False):
            network.output(network.input(name, shape, data_type, quantization), f"out/{name}")
        network.save("m.armjit")

    return save


@pytest.fixture
def small(command):
    """Saves s.armjit, a model of two kernels."""
    network = armjit.Network()
    weights = np.arange(12, dtype=np.float32).reshape(4, 3) / 10
    x = network.fully_connected(network.input("x", (1, 4)), weights, name='a"|{<b>}')
    network.output(network.softmax(x, name="last"), "y")
    network.save("s.armjit")
