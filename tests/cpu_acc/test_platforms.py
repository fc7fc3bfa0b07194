"""The executor and each kind of kernel, compiled and linked for every system and architecture.

Code for this machine's architecture runs here even in Mach-O, since macOS has the same calling convention.
"""

import ctypes
import sys
from functools import cache
from importlib import import_module
from inspect import getmembers, isfunction
from pkgutil import iter_modules

import numpy as np
import pytest

import armjit
from armjit.backends.cpu_acc import CpuAcc, host, loops
from armjit.backends.cpu_acc.compiler import Settings, configured
from armjit.backends.cpu_acc.instruction_sets import InstructionSet
from armjit.backends.cpu_acc.kernels.arguments import Arguments
from armjit.backends.cpu_acc.kernels.plain import Plain
from armjit.backends.cpu_acc.native import compiler, linker, loader, objects, target
from armjit.backends.cpu_acc.native.executor import service
from armjit.backends.cpu_acc.native.memory import address_of
from armjit.backends.cpu_acc.staging import I32
from armjit.extents.scope import Scope
from armjit.graph.evaluate import evaluate
from armjit.graph.tracing.inputs import trace_network
from armjit.system import platform as system
from armjit.system.platform import LINUX, MACOS, WINDOWS, Platform
from properties.native import IS_LONG
from tests.backends.toys import sample

PLATFORMS = [
    Platform("aarch64", MACOS),
    Platform("x86_64", MACOS),
    Platform("aarch64", LINUX),
    Platform("x86_64", WINDOWS),
]
MEMORY = {"memcpy", "memmove", "memset"}
LOCKS = {"PyThread_acquire_lock", "PyThread_release_lock"}
LIBM = {"sqrt", "sqrtf", "powf", "sinf", "cosf", "expf", "logf", "fmodf", "atan2f", "exp", "log"}
CALLERS_OF_LIBM = {"normal_noise", "log_softmax", "truncated_remainder", "angle"}
# What each system's own libraries export.
EXPORTED = {
    LINUX: {
        "sincosf",
        "clock_gettime",
        "sched_yield",
        "sched_getcpu",
        "sched_getaffinity",
        "sched_setaffinity",
    },
    MACOS: {"clock_gettime", "sched_yield", "bzero", "__bzero", "__sincosf_stret"},
    WINDOWS: {"QueryPerformanceCounter", "QueryPerformanceFrequency", "SwitchToThread", "__chkstk"},
}


def isa_for(platform):
    return InstructionSet.named("neon-dot" if platform.is_arm else "avx2", platform)


@cache
def every_kind_of_kernel():
    network = armjit.Network()
    x = network.input("x", (1, 16, 16, 8))
    y = network.convolution2d(x, sample((8, 3, 3, 8)), method="Winograd")
    y = network.depthwise_convolution2d(network.activation(y, "TanH"), sample((1, 3, 3, 8)))
    y = network.softmax(network.resize(network.convolution2d(y, sample((8, 1, 1, 8))), 16, "Bilinear"))
    y = network.gather(network.elementwise_binary(y, 1.5, "Power"), np.arange(8)[::-1].copy(), axis=3)
    network.output(network.elementwise_unary(network.rfft(y, 8), "Abs"))
    network.output(network.elementwise_unary(network.transpose(x, (0, 1, 3, 2)), "Sin"))
    for queries in (x, network.slice(x, (0, 0, 0, 0), (1, 16, 1, 8))):
        network.output(network.attention(queries, x, x, causal=True, soft_cap=2.0))
    weights = np.full((5, 1, 8), 0x9C, np.uint8), sample((5, 1)), np.float32(8)
    network.output(network.block_fully_connected(x, *weights, quantize_data=True))
    return network


@cache
def every_plain_kernel():
    """With an unknown extent, so that tables are computed in kernels too."""
    n = armjit.Network()
    x, places = n.input("x", (1, None, 4)), n.input("places", (1, 2, 4), np.int64)
    steps = n.quantize(x, data_type="QAsymmS8", quantization=armjit.Quantization(0.05))
    count, anchors = n.gather(n.shape(x), 1), n.reshape(x, (-1, 4))
    results = [
        *(n.range(0, count, 1, running_sum, data_type=np.float32) for running_sum in (False, True)),
        *(n.noise((3,), distribution) for distribution in ("Normal", "Uniform")),
        *(n.cum_sum(x), n.non_zero(x), *n.top_k(x), n.gather_elements(x, places, 1)),
        n.scatter_elements(x, places, sample((1, 2, 4)), 1),
        n.update_cache(x, sample((1, 1, 4)), np.int64(0)),
        n.scatter_nd(x, n.reshape(places, (4, 2)), sample((4, 4))),
        n.non_max_suppression(x, n.transpose(x, (0, 2, 1)), np.int64(2), np.float32(0.5), np.float32(0)),
        *n.detection_post_process(x, x, anchors, 2, 4),
        *(n.layer_normalization(steps), n.l2_normalization(steps), n.log_softmax(steps)),
        n.normalization(n.expand_dims(steps, (0,)), 3, 1.0, 0.75, 1.0),
        n.pooling2d(n.expand_dims(steps, (0,)), "Average", 3, padding="Same"),
        n.resize(x, scales=(1, 1.5, 1)),
        n.resample(x, scales=(1, 1.5, 1), method="Bicubic"),
        *(n.elementwise_binary(places, places, function) for function in loops.arithmetic.OF_INTEGERS),
        *(n.elementwise_binary(x, 0.7, function) for function in loops.arithmetic.OF_REALS),
    ]
    for i, y in enumerate(results):
        n.output(y, f"y{i}")
    return n


@cache
def plain_calls():
    """A plain kernel is the same for every instruction set."""
    backend, shapes = CpuAcc(), {"x": (1, 5, 4), "places": (1, 2, 4)}
    traced = trace_network(every_plain_kernel(), Scope(), shapes, {}, optimistic=True)
    calls = configured(traced, backend, backend.settings).calls
    return {call.kernel.function: call for call in calls if isinstance(call.kernel, Plain)}


def test_the_sample_has_every_plain_kernel():
    """A kernel is a public function that no other one calls."""
    modules = [import_module(f"{loops.__name__}.{each.name}") for each in iter_modules(loops.__path__)]
    functions = [f for m in modules for _, f in getmembers(m, isfunction) if f.__module__ == m.__name__]
    called = {name for f in functions for name in f.__code__.co_names}
    assert set(plain_calls()) == {f for f in functions if f.__name__ not in called}


def functions_for(isa):
    calls = configured(every_kind_of_kernel(), CpuAcc(), Settings(isa)).calls
    return [
        *((call.kernel, call.arguments) for call in calls),
        service("threaded executor"),
        service("worker"),
        service("binder"),
    ]


@pytest.mark.parametrize("platform", PLATFORMS, ids=lambda p: f"{p.architecture}-{p.system.name}")
def test_all_code_links_and_calls_only_what_its_system_has(platform):
    isa, called, kinds = isa_for(platform), set(), set()
    for kernel, arguments in functions_for(isa):
        data = target.object_code(compiler.lower(kernel, arguments, isa, "entry").text, isa)
        assert data[:4] == (b"\xcf\xfa\xed\xfe" if platform.system is MACOS else b"\x7fELF")
        code, linked = objects.read_object(data), linker.link(data, "entry", platform)
        # Each function outside has one word for its address, so no instruction holds a far distance.
        assert sorted(name for _, name, _ in linked.addresses) == sorted(code.undefined_symbols)
        assert all(place >= len(code.image) for place, _, _ in linked.addresses)
        called |= code.undefined_symbols
        kinds.add(type(kernel).__name__)
    assert LOCKS | {"powf", "sinf", platform.system.yield_function} <= called
    assert called <= EXPORTED[platform.system] | MEMORY | LOCKS | LIBM
    assert len(kinds) == 16


@pytest.mark.parametrize("platform", PLATFORMS, ids=lambda p: f"{p.architecture}-{p.system.name}")
def test_plain_kernels_link_and_call_only_what_their_system_has(platform):
    """Most take Numba half a second, so the quick profile has only those that call libm."""
    isa, called = isa_for(platform), set()
    for function, call in plain_calls().items():
        if IS_LONG or function.__name__ in CALLERS_OF_LIBM:
            data = target.object_code(compiler.lower(call.kernel, call.arguments, isa, "entry").text, isa)
            called |= {name for _, name, _ in linker.link(data, "entry", platform).addresses if name}
    assert {"logf", "exp", "fmodf", "atan2f"} <= called <= EXPORTED[platform.system] | MEMORY | LIBM


@pytest.mark.parametrize("platform", PLATFORMS, ids=lambda p: f"{p.architecture}-{p.system.name}")
def test_the_linker_refuses_a_function_that_calls_outside_libc(platform):
    class Stray:
        def emit(self, code, arguments, first, last, scratch):
            code.call("NRT_incref", I32, 0, first)

    with pytest.raises(RuntimeError, match="calls NRT_incref"):
        loader.build("armjit_stray", Stray(), Arguments(), isa_for(platform))


@pytest.mark.skipif(sys.platform == "win32", reason="its calling convention differs")
def test_kernels_in_mach_o_give_the_right_results(monkeypatch):
    select, on_a_mac = host.select, host.platform()._replace(system=MACOS)
    armjit.compile(every_kind_of_kernel(), threads=1)  # the executor calls the system, so it stays ours
    monkeypatch.setattr(host, "select", lambda name: select(name)._replace(platform=on_a_mac))
    monkeypatch.setattr(
        system, "function_address", lambda name, find=system.function_address: find(name.lstrip("_"))
    )
    model, x = armjit.compile(every_kind_of_kernel(), ["CpuAcc"], threads=1), sample((1, 16, 16, 8))
    assert all("apple" in kernel.llvm_ir() for kernel in model.workloads[0].kernels)
    for got, wanted in zip(model(x), evaluate(every_kind_of_kernel(), [x]), strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-4)


def test_a_function_of_libm_is_reached_from_any_distance():
    isa = host.select("portable")
    module = f"""
        target triple = "{target.target_machine(isa).triple}"
        declare float @powf(float, float)
        define float @entry(float %x) nounwind {{
            %y = call float @powf(float %x, float 2.5)
            %z = fadd float %y, 0x3FF3333340000000
            ret float %z
        }}"""
    code = linker.link(target.object_code(module, isa), "entry", isa.platform)
    near, powf, ballast = loader.load(code).address, system.function_address("powf"), []
    # Untouched pages fill the address space near libm, and a copy of their size then lands beyond them.
    while not ballast or abs(address_of(ballast[-1]) - powf) < 2**32 + 2**27:
        ballast.append(np.frombuffer(system.new_pages(2**25), np.uint8))
    far = loader.load(code._replace(image=code.image.ljust(2**25, b"\0"))).address
    assert abs(far - powf) > 2**32
    for address in (near, far):
        assert ctypes.CFUNCTYPE(ctypes.c_float, ctypes.c_float)(address)(4) == np.float32(33.2)


def test_the_cpu_s_features_are_those_that_llvm_finds():
    if host.platform().is_arm:
        pytest.skip("LLVM does not know them on every Arm machine")
    import llvmlite.binding as llvm

    known = {f for name in ("avx512-amx", "avx2-vnni") for f in InstructionSet.named(name, None).features}
    assert host.features() == {name for name in known if llvm.get_host_cpu_features()[name]}


def test_another_python_has_other_code(monkeypatch):
    ours = loader.fingerprint(isa := host.select(None))
    monkeypatch.setattr(sys.implementation, "cache_tag", "cpython-399")
    assert loader.fingerprint.__wrapped__(isa) != ours
