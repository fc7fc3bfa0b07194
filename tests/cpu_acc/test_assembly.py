"""The inner loops use the intended instruction and do not spill, even in code that this CPU cannot run."""

import re

import numpy as np
import pytest

from armjit import Network, Quantization
from armjit.backends.cpu_acc import CpuAcc
from armjit.backends.cpu_acc.compiler import Settings, configured
from armjit.backends.cpu_acc.instruction_sets import InstructionSet
from armjit.backends.cpu_acc.native import compiler, objects, target
from armjit.system.platform import LINUX, Platform

# The instruction for float32, for int8, and for uint8 weights that do not fit a signed byte.
EXPECTED = {
    "avx512-vnni": (r"vfmadd\w+\s.*zmm", r"vpdpbusd\s.*zmm", r"vpdpwssd\s.*zmm"),
    "avx512": (r"vfmadd\w+\s.*zmm", r"vpmaddwd\s.*zmm", r"vpmaddwd\s.*zmm"),
    "avx2-vnni": (r"vfmadd\w+\s.*ymm", r"vpdpbusd\s.*ymm", r"vpdpwssd\s.*ymm"),
    "avx2": (r"vfmadd\w+\s.*ymm", r"vpmaddwd\s.*ymm", r"vpmaddwd\s.*ymm"),
    "neon-i8mm": ("fmla", "smmla", "smlal"),
    "neon-dot": ("fmla", "sdot", "smlal"),
    "neon": ("fmla", "smlal", "smlal"),
}
KINDS = ("float32", "int8", "uint8")
VECTOR_ON_STACK = re.compile(r"[xyz]mm.*\(%r[sb]p\)|\(%r[sb]p\).*[xyz]mm|\b[qd]\d+,.*\[(sp|x29)")


def convolution(kind, channels):
    rng, network = np.random.default_rng(0), Network()
    shape = (channels, 1, 1, 96)
    if kind == "float32":
        x = network.input("x", (1, 14, 14, 96))
        y = network.convolution2d(x, rng.normal(size=shape).astype(kind))
    else:
        x = network.input("x", (1, 14, 14, 96), kind, Quantization(0.1, 3))
        bounds = np.iinfo(kind)
        values = rng.integers(bounds.min, bounds.max, shape).astype(kind)
        weights = network.constant(values, Quantization(0.01, 0 if kind == "int8" else 100))
        y = network.convolution2d(x, weights, quantization=Quantization(0.5, 1))
    network.output(y)
    return network


def modules(network, isa, **settings):
    calls = configured(network, CpuAcc(), Settings(isa, **settings)).calls
    return [compiler.lower(call.kernel, call.arguments, isa, "kernel").text for call in calls]


def innermost_loops(assembly):
    """The blocks that jump back to their own start."""
    blocks = re.findall(r"^(\.LBB\w+):(.*?)(?=^\.LBB)", assembly + "\n.LBB", re.S | re.M)
    return [match[0] for label, text in blocks if (match := re.match(rf".*{label}\b", text, re.S))]


@pytest.mark.parametrize("channels", [48, 64])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", EXPECTED)
def test_the_inner_loop_multiplies_in_registers(name, kind, channels):
    check_inner_loop(convolution(kind, channels), name, EXPECTED[name][KINDS.index(kind)])


@pytest.mark.parametrize("channels", [48, 64])
@pytest.mark.parametrize(
    ("name", "instruction"), [("avx512-bf16", r"vdpbf16ps\s.*zmm"), ("neon-bf16", "bfmmla")]
)
def test_so_it_does_in_bfloat16(name, instruction, channels):
    check_inner_loop(convolution("float32", channels), name, instruction, bfloat16=True)


def check_inner_loop(network, name, instruction, **settings):
    isa = InstructionSet.named(name, Platform("aarch64" if "neon" in name else "x86_64", LINUX))
    module = modules(network, isa, **settings)[-1]
    assembly = target.assembly(module, isa)
    loops = [loop for loop in innermost_loops(assembly) if len(re.findall(instruction, loop)) >= 8]
    assert loops, assembly
    assert not [line for loop in loops for line in loop.splitlines() if VECTOR_ON_STACK.search(line)]
    assert "pmaddubsw" not in assembly
    assert not objects.read_object(target.object_code(module, isa)).undefined_symbols
