"""Arm NN's own six scenarios for its optimizer."""

import numpy as np
import pytest

import armjit
from tests.backends.toys import reference, sample


def normalization():
    network = armjit.Network()
    network.output(network.normalization(network.input("in", (1, 1, 4, 4))), "out")
    return network


def diamond():
    network = armjit.Network()
    nm = network.normalization(network.input("in", (3, 5)), name="nm")
    ml = network.multiplication(network.activation(nm, name="ac"), nm, name="ml")
    network.output(network.softmax(ml, name="sm"), "ot")
    return network


def backends_by_type(optimized):
    return {layer.type: layer.backend for layer in optimized.layers if layer.type != "MemImport"}


def test_1_the_dot_of_an_addition():
    network = armjit.Network()
    x = network.input("", (4,))
    network.output(network.addition(x, x), "")
    assert armjit.optimize(network, ["CpuRef"]).to_dot() == (
        "digraph Optimized {\n"
        '    node [shape="record"];\n'
        '    edge [fontsize=8 fontcolor="blue" fontname="arial-bold"];\n'
        '    0 [label="{Input|Guid : 0\\lLayerType : Input\\lBackendID : CpuRef\\l}"];\n'
        '    1 [label="{Addition|Guid : 1\\lLayerType : Addition\\lBackendID : CpuRef\\l}"];\n'
        '    2 [label="{Output|Guid : 2\\lLayerType : Output\\lBackendID : CpuRef\\l}"];\n'
        "    0 -> 1 [label=< [4] >];\n"
        "    0 -> 1 [label=< [4] >];\n"
        "    1 -> 2 [label=< [4] >];\n"
        "}\n"
    )


def test_2_a_refused_layer_without_fallback_fails():
    with pytest.raises(ValueError, match="Failed to assign a backend to each layer") as failure:
        armjit.optimize(normalization(), ["CpuAcc"])
    warning, error = failure.value.messages
    assert warning.startswith(
        "WARNING: Layer of type Normalization is not supported on requested backend CpuAcc "
        "for input data type Float32 and output data type Float32 (reason: "
    )
    assert error == "ERROR: Layer of type Normalization is not supported on any preferred backend [CpuAcc ]"


@pytest.mark.parametrize("backends", [["CpuAcc", "CpuRef"], ["CpuAcc", "GpuAcc", "CpuRef"]], ids=["3", "6"])
def test_3_and_6_a_refused_layer_falls_back(backends):
    optimized = armjit.optimize(normalization(), backends)
    assert backends_by_type(optimized) == {"Input": "CpuAcc", "Normalization": "CpuRef", "Output": "CpuAcc"}
    x = sample((1, 1, 4, 4))
    assert np.array_equal(armjit.compile(optimized)(x), x)
    without = armjit.optimize(normalization(), backends, device=["CpuRef"])
    assert set(backends_by_type(without).values()) == {"CpuRef"}


def test_4_undefined_alone_fails():
    with pytest.raises(armjit.ArmjitError) as failure:
        armjit.optimize(diamond(), ["Undefined"], device=["CpuRef"])
    assert failure.value.messages == [
        "ERROR: None of the preferred backends [Undefined ] are supported. "
        "Current platform provides [CpuRef ]"
    ]


def test_5_undefined_is_skipped():
    optimized = armjit.optimize(diamond(), ["Undefined", "CpuRef"])
    assert [layer.backend for layer in optimized.layers] == ["CpuRef"] * 6
    assert np.array_equal(armjit.compile(optimized)(sample((3, 5))), reference(diamond(), sample((3, 5))))
