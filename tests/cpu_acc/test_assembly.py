"""The inner loops use the intended instruction and do not spill, even in code that this CPU cannot run."""

import re

import ml_dtypes
import numpy as np
import pytest

from armjit import Network, Quantization
from armjit.backends.cpu_acc import CpuAcc
from armjit.backends.cpu_acc.compiler import Settings, configured
from armjit.backends.cpu_acc.instruction_sets import InstructionSet
from armjit.backends.cpu_acc.native import compiler, objects, target
from armjit.system.platform import LINUX, Platform

# The instruction for float32, and for bytes.
EXPECTED = {
    "avx512-vnni": (r"vfmadd\w+\s.*zmm", r"vpdpbusd\s.*zmm"),
    "avx512": (r"vfmadd\w+\s.*zmm", r"vpmaddwd\s.*zmm"),
    "avx2-vnni": (r"vfmadd\w+\s.*ymm", r"vpdpbusd\s.*ymm"),
    "avx2": (r"vfmadd\w+\s.*ymm", r"vpmaddwd\s.*ymm"),
    "neon-i8mm": ("fmla", "smmla"),
    "neon-dot": ("fmla", "sdot"),
    "neon": ("fmla", "smlal"),
}
KINDS = ("float32", "int8", "uint8")
VECTOR_ON_STACK = re.compile(r"[xyz]mm.*\(%r[sb]p\)|\(%r[sb]p\).*[xyz]mm|\b[qd]\d+,.*\[(sp|x29)")


def convolution(kind, channels):
    rng, network = np.random.default_rng(0), Network()
    shape = (channels, 1, 1, 96)
    if kind == "float32":
        x = network.input("x", (1, 15, 16, 96))
        y = network.convolution2d(x, rng.normal(size=shape).astype(kind))
    else:
        x = network.input("x", (1, 15, 16, 96), kind, Quantization(0.1, 3))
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
    check_inner_loop(convolution(kind, channels), name, EXPECTED[name][kind != "float32"])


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
    assert "vpinsrd" not in assembly, "a wide vector is taken apart lane by lane"
    assert not objects.read_object(target.object_code(module, isa)).undefined_symbols


def loops_with(instruction, least, network, name):
    """The innermost loops, in all of the network's kernels, that have so many of an instruction."""
    isa, loops = InstructionSet.named(name, Platform("aarch64" if "neon" in name else "x86_64", LINUX)), []
    for module in modules(network, isa):
        loops += innermost_loops(target.assembly(module, isa))
    return [loop for loop in loops if len(re.findall(instruction, loop)) >= least]


def spills(loops):
    return [line for loop in loops for line in loop.splitlines() if VECTOR_ON_STACK.search(line)]


@pytest.mark.parametrize(("kind", "instruction"), [("int8", "tdpbusd"), ("float32", "tdpbf16ps")])
def test_the_matrix_unit_is_used_and_released(kind, instruction):
    isa = InstructionSet.named("avx512-amx", Platform("x86_64", LINUX))
    assembly = target.assembly(modules(convolution(kind, 48), isa, bfloat16=True)[-1], isa)
    assert [assembly.count(name) for name in ("ldtilecfg", instruction, "tilerelease")] == [1, 4, 1]


# XNNPACK's tiles are 6x8, 4x16, 4x16c4 and 4x16c8. These are their multiplies for each load of 16 bytes.
@pytest.mark.parametrize(
    ("name", "kind", "theirs"),
    [
        ("neon", "float32", 48 / 14),
        ("neon", "int8", 128 / 28),
        ("neon-dot", "int8", 3.2),
        ("neon-i8mm", "int8", 1.6),
    ],
)
def test_on_arm_a_load_serves_as_many_multiplies_as_in_xnnpack(name, kind, theirs):
    instruction = EXPECTED[name][kind != "float32"]
    (loop,) = loops_with(instruction, 8, convolution(kind, 64), name)
    loads = len(re.findall(r"\sld", loop)) + len(re.findall(r"\sldp", loop))
    assert len(re.findall(instruction, loop)) / loads >= theirs
    assert "dup" not in loop


@pytest.mark.parametrize("name", ["avx512-vnni", "avx2-vnni", "neon-dot"])
def test_depthwise_bytes_use_the_dot_instruction(name):
    network = Network()
    x = network.input("x", (1, 16, 16, 32), "int8", Quantization(0.1, 3))
    weights = network.constant(np.ones((1, 5, 5, 32), np.int8), Quantization(0.01, 0))
    network.output(
        network.depthwise_convolution2d(x, weights, padding="Same", quantization=Quantization(1, 0))
    )
    loops = loops_with(EXPECTED[name][1], 8, network, name)
    assert loops and not spills(loops)


# The other sets have the same instructions for floats.
@pytest.mark.parametrize("name", ["avx512", "avx2", "neon"])
@pytest.mark.parametrize("queries", [1, 100])
def test_attention_multiplies_keys_and_values_in_registers(name, queries):
    network = Network()
    x, past = network.input("x", (1, 12, queries, 128)), network.input("past", (1, 1, 300, 128))
    network.output(network.attention(x, past, past, causal=True))
    loops = loops_with(EXPECTED[name][0], 6, network, name)
    products = [
        loop for loop in loops if not re.search("max|cmp.*mm|fcm", loop)
    ]  # the others are the softmax
    assert len(products) >= 2
    assert not spills(products)


@pytest.mark.parametrize("name", ["avx512", "avx2", "neon"])
@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float16])
def test_weights_of_16_bits_are_widened_in_registers(name, dtype):
    network, weights = Network(), np.random.default_rng(0).normal(size=(96, 256)).astype(dtype)
    network.output(network.fully_connected(network.input("x", (1, 96)), weights.astype(np.float32)))
    loops = loops_with(EXPECTED[name][0], 4, network, name)
    widens = "cvtph2ps|fcvtl" if dtype is np.float16 else "pmovzxwd|shll"
    assert [loop for loop in loops if re.search(widens, loop)]
    assert not spills(loops)


CODE_PRODUCTS = {
    "avx512-vnni": r"vpdpbusd\s.*zmm",
    "avx512": r"vpmaddubsw\s.*zmm",
    "avx2-vnni": r"vpdpbusd\s.*ymm",
    "avx2": r"vpmaddubsw\s.*ymm",
    "neon-i8mm": "sdot",
    "neon-dot": "sdot",
    "neon": "fmla",
}


@pytest.mark.parametrize("name", CODE_PRODUCTS)
def test_low_bit_weights_use_the_instruction_for_bytes(name):
    """Codes of 4 bits cannot saturate `pmaddubsw`. The tile's float totals stay on the stack on purpose."""
    network = Network()
    weights = np.ones((64, 4, 16), np.uint8), np.full((64, 4), 0.1, np.float32), np.float32(8)
    network.output(network.block_fully_connected(network.input("x", (20, 128)), *weights, quantize_data=True))
    assert loops_with(CODE_PRODUCTS[name], 8, network, name)
