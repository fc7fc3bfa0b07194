"""The commands other than `run`."""

import json
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest

import armjit
from armjit.backends.cpu_acc.native.workload import NativeWorkload
from armjit.cli.measuring import relative_error, time_in_turns
from armjit.cli.peers import PEERS

QUICKLY = "--rounds 2 --seconds 0"


def test_the_first_commands_need_no_extras(command):
    script = """
import sys
sys.modules |= dict.fromkeys(["PIL", "matplotlib", "hypothesis", "huggingface_hub", "onnxruntime"])
from armjit.cli import main
for line in ("demo --save d --json", "run d", "bench d --seconds 0 --against onnxruntime", "inspect d"):
    assert main(line.split()) == 0
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    demo = json.loads(done.stdout.splitlines()[0])
    assert demo["agrees"]
    assert [p["type"] for p in demo["placement"] if p["backend"] == "CpuRef" and p["reason"]] == [
        "Normalization"
    ]


def test_bench_compares_with_the_engines_that_read_each_model(command, small):
    text = '<ir_version: 8, opset_import: ["" : 17]> g (float[N, 4] x) => (float[N, 4] y) { y = Softmax(x) }'
    onnx.save(onnx.parser.parse_model(text), "m.onnx")
    report = command(f"bench m.onnx s.armjit --against litert,onnxruntime,cpuref {QUICKLY} --json")
    engines = [{engine["name"]: engine.get("agrees") for engine in m["engines"]} for m in report["models"]]
    assert engines == [
        {"armjit": None, "onnxruntime": True, "cpuref": True},
        {"armjit": None, "cpuref": True},
    ]
    assert "reads no ONNX" in report["models"][0]["skipped"]["litert"]


def test_bench_hands_other_engines_a_model_from_a_bundle(command):
    text = '<ir_version: 8, opset_import: ["" : 17]> g (float[N, 4] x) => (float[N, 4] y) { y = Softmax(x) }'
    with zipfile.ZipFile("b.task", "w") as bundle:
        bundle.writestr("m.onnx", onnx.parser.parse_model(text).SerializeToString())
    assert "agree (error" in command(f"bench b.task/m.onnx --against onnxruntime {QUICKLY}")


def test_bench_agrees_with_litert(command, shared_model):
    Path("m").symlink_to(shared_model("ad_f32"))
    assert "agree (error" in command(f"bench m --against litert --shape 3,640 {QUICKLY}")


def test_bench_notices_wrong_answers_and_absent_engines(command, small, monkeypatch):
    monkeypatch.setitem(PEERS, "cpuref", PEERS["cpuref"]._replace(load=lambda *_: lambda: [np.ones((1, 3))]))
    monkeypatch.setitem(PEERS, "litert", PEERS["cpuref"]._replace(module="not_installed"))
    text = command(f"bench s.armjit --against cpuref,litert {QUICKLY}", 1)
    assert "DIFFER" in text
    assert "litert is not installed" in text


def test_engines_take_turns():
    calls = []
    time_in_turns({name: lambda name=name: calls.append(name) for name in "ab"}, 2, 0, 1)
    assert "".join(calls) == "aabbaabb"


def test_nan_and_shapes_count_in_the_error():
    x = np.float32([3, np.nan])
    assert relative_error([x * 2], [x]) == 1
    assert relative_error([np.float32([3, 1])], [x]) == relative_error([x[None]], [x]) == np.inf


def test_profile_lists_kernels_and_saves_a_trace(command, small):
    kernels = command("profile s.armjit --trace t.json --json")["kernels"]
    assert sum(kernel["macs"] for kernel in kernels if 'a"|{<b>}' in kernel["layers"]) == 12
    assert [e["name"] for e in json.loads(Path("t.json").read_text())["traceEvents"]] == [
        k["name"] for k in kernels
    ]
    assert "of peak" in command("profile s.armjit --top 1")


def test_inspect_shows_placement_and_code(command, small):
    report = command("inspect s.armjit --dot g.dot --json")
    assert [p["name"] for p in report["placement"]] == ['a"|{<b>}', "last"]
    assert report["constant_bytes"] == 48
    assert Path("g.dot").read_text().startswith("digraph Optimized")
    assert 'a"|{<b>}' in command("inspect s.armjit --rewrites")
    assert "define " in command("inspect s.armjit --llvm-ir 0")
    assert "kernels 0 to" in command("inspect s.armjit --assembly 99", 2)


@pytest.mark.parametrize(
    ("broken", "blamed"),
    [
        (lambda p: p.kernels[-1].layers == ["last"], ["last"]),
        (lambda p: len({n for k in p.kernels for n in k.layers}) > 1, []),
    ],
)
def test_verify_names_a_wrong_layer_or_a_wrong_whole(command, small, monkeypatch, broken, blamed):
    assert "2 of 2" in command("verify s.armjit")
    right = NativeWorkload.run
    monkeypatch.setattr(
        NativeWorkload, "run", lambda p, *a: [y + np.float32(0.01) * broken(p) for y in right(p, *a)]
    )
    report = command("verify s.armjit --json", 1)
    assert [difference["name"] for difference in report["differences"]] == blamed
    assert report["output_problem"]


def test_a_dash_does_not_become_a_file(command, small):
    assert "standard output" in command("inspect s.armjit --dot -", 2)
    assert not Path("-").exists()


def test_compile_saves_and_fills_the_cache_which_clear_empties(command, small, monkeypatch):
    monkeypatch.setenv("ARMJIT_CACHE_DIR", "cache")
    command("compile s.armjit -o t.armjit")
    assert command("cache --json")["bytes"] > 0
    assert command("run t.armjit --json")["outputs"] == command("run s.armjit --json")["outputs"]
    assert "would overwrite" in command("compile s.armjit -o s.armjit", 2)
    Path("cache/mine.txt").write_text("kept")
    assert command("cache clear --json")["bytes"] == 0
    assert Path("cache/mine.txt").exists()


@pytest.mark.parametrize("name", ["run", "inspect", "bench", "profile", "verify", "compile"])
def test_a_missing_or_foreign_model_gets_a_message(command, name):
    Path("text").write_text("no model")
    assert "does not exist" in command(f"{name} none.tflite", 2)
    assert command(f"{name} text", 2).startswith("armjit: error: text")


def test_a_decoder_s_generated_past_is_empty(command):
    network = armjit.Network()
    x, past = network.input("x", (None, None, 4)), network.input("past", (None, None, None))
    mask = network.input("mask", (None, None, 1))
    network.output(network.multiplication(network.concat([past, x], axis=1), mask), "y")
    network.save("decoder.armjit")
    command("run decoder.armjit --backends CpuRef -o y.npy")
    assert np.load("y.npy").shape == (1, 64, 4)


@pytest.mark.parametrize("backends", ["CpuAc,CpuRef", "CpuAcc,CpuRf"])
def test_verify_does_not_pass_with_a_misspelled_backend(command, small, backends):
    assert "there is no backend" in command(f"verify s.armjit --backends {backends}", 2)


def test_a_joined_name_is_shortened_to_the_layer_s_own(command):
    network = armjit.Network()
    name = "model/own/Relu6;" + "model/shared/BiasAdd;" * 5 + "model/another/Conv2D"
    network.output(network.softmax(network.input("x", (1, 4)), name=name), "y")
    network.save("m.armjit")
    for text in (command("inspect m.armjit"), command("profile m.armjit --runs 1")):
        assert "model/own/Relu6" in text and "another" not in text
