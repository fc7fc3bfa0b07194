"""Exported models, built into C programs and run."""

import ctypes
import json
import shutil
import subprocess

import numpy as np
import pytest

import armjit
from armjit.backends.cpu_acc.export.entry_points import Status
from armjit.backends.cpu_acc.native.objects import read_object
from armjit.cli import main
from armjit.errors import DataTypeError, FileAccessError, InvalidArgumentError, UnsupportedError
from tests.exporting import programs
from tests.exporting.programs import ARM, HOST

RANDOM = np.random.default_rng(0)


def doubling(shape=(4,), name="x"):
    network = armjit.Network()
    network.output(network.elementwise_binary(network.input(name, shape), 2.0, "Mul"), "y")
    return network


def running_total():
    """It adds up the entries of a table that its inputs pick."""
    network = armjit.Network()
    total = network.variable("total", np.float32([10]))
    picked = network.gather(np.float32([1, 2, 3]), network.input("index", (1,), np.int32))
    network.assign(total, following := network.elementwise_binary(total, picked, "Add"))
    network.output(total, "before")
    network.output(following, "after")
    return network


@pytest.mark.parametrize("machine", [HOST, ARM], ids=["host", "arm"])
def test_state_lives_in_the_arena_and_outlasts_a_bad_index(machine, tmp_path):
    armjit.export(running_total(), tmp_path, target=programs.require(machine))
    calls = [[np.int32([i])] for i in (0, 7, 2)]
    first, bad, last = programs.run(programs.build(tmp_path, machine), calls, [np.float32([0])] * 2)
    assert (first, bad[0], last) == ((0, [10, 11]), Status.ERROR_INDEX, (0, [11, 14]))


def test_a_recurrent_loop_with_state_given_as_an_option(tmp_path):
    programs.require(HOST)
    network, state = armjit.Network(), {"h": "last"}
    weights = RANDOM.normal(size=(2, 1, 5, 5)).astype(np.float32)
    x, h = network.input("x", (None, 1, 5)), network.input("h", (1, 1, 5))
    steps, last = network.rnn_sequence(x, *weights, h, given=("initial_h",))
    network.output(steps, "steps")
    network.output(last, "last")
    with pytest.raises(InvalidArgumentError, match=r"'x'.*unknown extents.*--shape"):
        armjit.export(network, tmp_path)
    armjit.export(network, tmp_path, shapes={"x": (9, 1, 5)}, state=state)
    model, calls = (
        armjit.compile(network, ["CpuRef"], state=state),
        RANDOM.normal(size=(2, 1, 9, 1, 5)).astype(np.float32),
    )
    wanted = [model(*inputs) for inputs in calls]
    for (status, (got,)), want in zip(
        programs.run(programs.build(tmp_path), calls, wanted[:1]), wanted, strict=True
    ):
        assert status == 0
        np.testing.assert_allclose(got, want, atol=1e-5)


def test_an_extent_from_the_data_may_lie_inside_but_not_in_an_output(tmp_path):
    programs.require(HOST)
    network = armjit.Network()
    places = network.non_zero(network.input("x", (50,)))
    network.output(network.reduce(places), "sum")
    armjit.export(network, tmp_path)
    calls = [[np.float32(np.arange(50) % n == 0)] for n in (7, 1, 60)]
    found = programs.run(programs.build(tmp_path), calls, [np.zeros((), places.info.dtype)])
    assert found == [(0, [np.flatnonzero(x).sum()]) for (x,) in calls]
    network.output(places, "places")
    with pytest.raises(UnsupportedError, match="'places' depends on the data"):
        armjit.export(network, tmp_path)


def test_a_layer_that_is_not_on_cpu_acc_is_refused_by_name(tmp_path):
    network = armjit.Network()
    network.output(network.softmax(network.input("x", (4,), np.float64), name="wide"), "y")
    with pytest.raises(UnsupportedError, match=r"CpuAcc.*\n.*wide"):
        armjit.export(network, tmp_path)
    assert not list(tmp_path.iterdir())


def test_operators_may_raise_but_not_allocate(tmp_path):
    programs.require(HOST)

    def checked(x, out):
        if x[0] < 0:
            raise ValueError("negative")
        for i in range(len(x)):
            out[i] = x[0]

    def sorting(x, out):
        out[:] = np.sort(x)

    def calling(function):
        network = armjit.Network()
        network.output(
            network.call(armjit.operator(outputs=lambda x: x)(function), network.input("x", (2,))), "y"
        )
        return network

    armjit.export(calling(checked), tmp_path)
    bad, good = programs.run(
        programs.build(tmp_path), np.float32([[[-1, 0]], [[3, 0]]]), [np.zeros(2, np.float32)]
    )
    assert (bad[0], good[0], good[1][0].tolist()) == (Status.ERROR_OPERATOR, 0, [3, 3])
    with pytest.raises(UnsupportedError, match="'sorting' allocates"):
        armjit.export(calling(sorting), tmp_path)


def test_two_models_link_into_one_program_and_names_stay_text(tmp_path):
    programs.require(HOST)
    name = 'a "b" */ ??/ \\ é1\n#error'
    armjit.export(doubling(name=name), tmp_path, "first")
    armjit.export(running_total(), tmp_path, "second")
    text = """
        #include <stdio.h>
        #include "first.h"
        #include "second.h"
        static double arenas[2][(FIRST_ARENA_BYTES + SECOND_ARENA_BYTES) / 8];
        int main(void) {
            fputs(first_inputs[0].name, stdout);
            if (second_run(NULL, NULL, arenas[1]) != SECOND_ERROR_NOT_RESET) return 9;
            return first_reset(arenas[0]) + second_reset(arenas[1]) + (first_inputs[0].shape[0] != 4);
        }"""
    for machine in (HOST, (None, ["gcc", "-x", "c++"], [])):
        (tmp_path / "main.c").write_text(text)
        command = [
            *machine[1],
            "-Wall",
            "-Werror",
            "main.c",
            "-x",
            "none",
            "first.o",
            "second.o",
            "-o",
            "main",
        ]
        subprocess.run(command, cwd=tmp_path, check=True)
        assert subprocess.run([tmp_path / "main"], capture_output=True, check=True).stdout.decode() == name


@pytest.mark.parametrize(
    ("machine", "instruction_set"),
    [
        ((*ARM[:2], ["qemu-aarch64", "-cpu", "cortex-a53"]), "neon-dot"),
        (("x86_64-linux", ["gcc"], ["qemu-x86_64", "-cpu", "Nehalem"]), "avx2"),
    ],
    ids=["arm", "x86"],
)
def test_reset_tells_of_a_cpu_that_lacks_the_instructions(machine, instruction_set, tmp_path):
    armjit.export(doubling(), tmp_path, target=programs.require(machine), instruction_set=instruction_set)
    assert (
        subprocess.run(programs.build(tmp_path, machine), capture_output=True).returncode == Status.ERROR_CPU
    )


@pytest.mark.parametrize("target", ["x86_64-macos", "aarch64-macos", "x86_64-windows"])
def test_objects_for_other_systems(target, tmp_path):
    data = armjit.export(running_total(), tmp_path, target=target)[0].read_bytes()
    if target.endswith("windows"):
        assert data[:2] == b"\x64\x86" and b"net_reset" in data  # COFF for x86-64
    else:
        code = read_object(data)
        assert {"net_run", "net_reset"} <= code.symbols.keys()
        assert code.undefined_symbols <= {
            "clock_gettime",
            "memcpy",
            "memset",
            "bzero",
            "__bzero",
            "sysctlbyname",
        }


def test_the_command_links_a_library_and_compile_points_to_it(tmp_path, capsys):
    programs.require(HOST)
    doubling((None,)).save(path := tmp_path / "model.armjit")
    assert main(["export", str(path), "-o", str(tmp_path / "new"), "--shape", "3", "--shared"]) == 0
    library, arena = ctypes.CDLL(tmp_path / "new" / "libnet.so"), ctypes.create_string_buffer(1 << 16)
    x, y = np.float32([1, 2, 3]), np.zeros(3, np.float32)
    assert library.net_reset(arena) == 0
    assert library.net_run(*(ctypes.byref(ctypes.c_void_p(a.ctypes.data)) for a in (x, y)), arena) == 0
    assert y.tolist() == [2, 4, 6]
    assert main(["compile", str(path), "-o", str(tmp_path / "net.so")]) == 2
    assert "armjit export" in capsys.readouterr().err


@pytest.mark.parametrize(
    "mistake",
    [
        {"name": "../net"},
        {"name": "1st"},
        {"target": "riscv-linux"},
        {"target": "aarch64-linux", "instruction_set": "avx2"},
        {"target": "x86_64-windows", "instruction_set": "avx512-amx"},
        {"shapes": {"x": (5,)}},
    ],
)
def test_mistakes_are_refused(mistake, tmp_path):
    with pytest.raises(InvalidArgumentError):
        armjit.export(doubling(), tmp_path, **mistake)


@pytest.mark.parametrize(
    "mistake", [{"shapes": (4,)}, {"shapes": {"x": 4}}, {"shapes": {0: (4,)}}, {"shared": "no"}]
)
def test_arguments_of_a_wrong_type_are_refused(mistake, tmp_path):
    with pytest.raises(DataTypeError, match=next(iter(mistake))):
        armjit.export(doubling(), tmp_path, **mistake)


def test_a_folder_that_cannot_be_made_is_named(tmp_path):
    with pytest.raises(FileAccessError, match="cannot make the folder"):
        armjit.export(doubling(), tmp_path / "a\0b")


def test_the_options_for_python_s_arrays_change_nothing(tmp_path):
    plain = armjit.export(doubling(), tmp_path)[0].read_bytes()
    assert (
        armjit.export(doubling(), tmp_path, import_memory=False, export_memory=False)[0].read_bytes() == plain
    )


def test_an_arena_goes_on_where_the_code_lies_elsewhere(tmp_path):
    """Two copies of a library stand for two processes, which have the arena at one address."""
    programs.require(HOST)
    path = armjit.export(running_total(), tmp_path, shared=True)[2]
    first, second = ctypes.CDLL(path), ctypes.CDLL(shutil.copy(path, tmp_path / "other.so"))
    arena, index, totals = ctypes.create_string_buffer(1 << 16), np.int32([1]), np.zeros((2, 1), np.float32)
    arrays = [(ctypes.c_void_p * 2)(*(x.ctypes.data for x in each)) for each in ([index], totals)]
    assert first.net_reset(arena) == first.net_run(*arrays, arena) == 0
    unload = ctypes.CDLL(None).dlclose
    assert unload(ctypes.c_void_p(first._handle)) == 0
    assert second.net_run(*arrays, arena) == 0
    assert totals.tolist() == [[12], [14]]


def quantized_product():
    network = armjit.Network()
    weights = RANDOM.normal(size=(128, 64)).astype(np.float32)
    network.output(network.fully_connected(network.input("x", (32, 128)), weights), "y")
    x = RANDOM.normal(size=(32, 128)).astype(np.float32)
    small = armjit.quantize(network, [{"x": x}], int8_io=True)
    return small, small.input_layers[0].outputs[0].info.quantization.quantize(x, np.int8)


@pytest.mark.parametrize("machine", [HOST, ARM], ids=["host", "arm"])
def test_a_freshly_quantized_network_gives_the_reference_s_bits(machine, tmp_path):
    small, x = quantized_product()
    armjit.export(small, tmp_path, target=programs.require(machine))
    want = armjit.compile(small, ["CpuRef"])(x)
    ((status, (got,)),) = programs.run(programs.build(tmp_path, machine), [[x]], [want])
    assert status == 0
    np.testing.assert_array_equal(got, want)


def test_only_a_model_that_uses_the_matrix_unit_asks_for_it(tmp_path):
    def asks(network):
        path = armjit.export(network, tmp_path, target="x86_64-linux", instruction_set="avx512-amx")[0]
        return "syscall" in read_object(path.read_bytes()).undefined_symbols

    assert asks(quantized_product()[0])
    assert not asks(doubling())


def test_the_command_takes_state_and_fits_a_shape_to_the_inputs_that_admit_it(tmp_path, capsys):
    programs.require(HOST)
    network = armjit.Network()
    total = network.addition(network.input("x", (None,)), network.input("sum", (1, None)))
    network.output(total, "y")
    network.output(total, "next")
    network.save(path := tmp_path / "model.armjit")
    options = ["--shape", "2", "--shape", "1,2", "--state", "sum=next", "--instruction-set", "portable"]
    assert main(["export", str(path), "-o", str(tmp_path), "--json", *options]) == 0
    assert json.loads(capsys.readouterr().out)["instruction_set"] == "portable"
    x = np.float32([1, 2])
    found = programs.run(programs.build(tmp_path), [[x], [x]], [x])
    assert [(status, y.tolist()) for status, (y,) in found] == [(0, [1, 2]), (0, [2, 4])]


def test_a_loop_that_does_not_end_is_an_error_code(tmp_path, monkeypatch):
    programs.require(HOST)
    monkeypatch.setattr(armjit.limits, "loop_turns", 20)
    condition, body, network = armjit.Network(), armjit.Network(), armjit.Network()
    condition.output(condition.comparison(condition.input("x", ()), 100.0, "Less"), "more")
    body.output(body.multiplication(body.input("x", ()), 2), "next")
    network.output(network.while_([network.input("x", ())], condition, body, 1), "y")
    armjit.export(network, tmp_path)
    endless, ending = programs.run(programs.build(tmp_path), np.float32([[0], [3]]), [np.float32(0)])
    assert (endless[0], ending) == (Status.ERROR_TURNS, (0, [192]))
