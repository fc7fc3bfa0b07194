import errno
import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import armjit
from armjit.backends.cpu_ref import CpuRef
from armjit.cache import entries, twins
from armjit.runtime.planner import Planner
from tests.backends.toys import sample
from tests.conftest import posix_only


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("ARMJIT_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def planned(monkeypatch):
    """The requests that were planned afresh."""
    requests, plan = [], Planner.plan
    monkeypatch.setattr(
        Planner, "plan", lambda self, request: requests.append(request) or plan(self, request)
    )
    return requests


def files_in(folder, kind="*"):
    return sorted(folder.glob(f"{kind}/*"))


def write_model(path, seed=0, rows=2, size=64, **saving):
    """x @ weights. Returns a check of a model's answer."""
    weights = sample((size, size), seed)
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [rows, size]) for name in "xy")
    node = helper.make_node("MatMul", ["x", "w"], ["y"])
    graph = helper.make_graph([node], "g", [x], [y], [numpy_helper.from_array(weights, "w")])
    onnx.save(helper.make_model(graph), path, **saving)

    def is_right(model, rows=2):
        return np.allclose(model(sample((rows, size))), sample((rows, size)) @ weights, atol=1e-3)

    return is_right


@posix_only
@pytest.mark.parametrize("size", [0, 5, 2 << 20])
def test_an_entry_comes_back_aligned_and_private(folder, size):
    entries.store("kind", "../key", [b"head", np.arange(size, dtype=np.uint8)])
    data = entries.load("kind", "../key")
    assert data.readonly and bytes(data) == b"head" + np.arange(size, dtype=np.uint8).tobytes()
    assert np.frombuffer(data, np.uint8).ctypes.data % 64 == 0
    (entry,) = files_in(folder)
    assert [path.stat().st_mode & 0o777 for path in (folder, entry.parent, entry)] == [0o700, 0o700, 0o600]
    entry.chmod(0o666)
    assert entries.load("kind", "../key") is None


def test_an_entry_that_is_in_use_may_be_stored_again_and_evicted():
    """Windows refuses both while it is mapped."""
    entries.store("kind", "key", [payload := bytes(range(256)) * 8192])
    in_use = entries.load("kind", "key")
    entries.store("kind", "key", [payload])
    assert entries.load("kind", "key") == payload and entries.usage()["kind"][0] == 1
    entries.evict()
    assert in_use == payload


def test_a_model_may_be_saved_over_its_own_file(tmp_path):
    is_right = write_model(tmp_path / "m.onnx", rows="batch", size=600)
    armjit.read(tmp_path / "m.onnx").save(path := tmp_path / "m.armjit")
    (model := armjit.compile(path)).save(path)
    assert is_right(model, 3) and is_right(armjit.compile(path))


def test_any_damage_is_a_miss(folder):
    entries.store("kind", "other", [b"payloaf"])
    (other,) = files_in(folder)
    entries.store("kind", "key", [b"payload"])
    (entry,) = set(files_in(folder)) - {other}
    good = entry.read_bytes()
    flipped = [good[:i] + bytes([good[i] ^ 1]) + good[i + 1 :] for i in range(len(good))]
    for bad in [*flipped, *(good[:n] for n in range(len(good))), good + b"\0", other.read_bytes()]:
        entry.write_bytes(bad)
        assert entries.load("kind", "key") is None


def test_the_entries_used_longest_ago_are_evicted(folder, monkeypatch):
    monkeypatch.setattr(armjit.limits, "cache_bytes", 3500)
    for key in "abc":
        entries.store("kind", key, [bytes(1000)])
        os.utime(entries._path("kind", key), (0, ord(key)))
    (foreign := folder / "kind" / "notes.txt").write_bytes(bytes(5000))
    entries.load("kind", "a")
    entries.store("kind", "d", [bytes(1000)])
    assert [key for key in "abcd" if entries.load("kind", key)] == ["a", "c", "d"]
    entries.evict()
    assert files_in(folder) == [foreign] and entries.usage() == {}


@pytest.mark.parametrize("fault", ["no folder", pytest.param("no home", marks=posix_only), "full disk"])
def test_a_model_runs_with_nowhere_to_write(tmp_path, folder, monkeypatch, fault):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    is_right = write_model(tmp_path / "m.onnx")
    if fault == "no folder":
        folder.write_text("a file is in the way")
    elif fault == "no home":
        for name in ("ARMJIT_CACHE_DIR", "XDG_CACHE_HOME", "HOME"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setattr("pwd.getpwuid", lambda uid: {}[uid])
        monkeypatch.chdir(tmp_path)
    else:
        monkeypatch.setattr(os, "replace", full)
    assert is_right(armjit.compile(tmp_path / "m.onnx"))
    assert not list(tmp_path.rglob("*.armjit-*"))


def test_each_damaged_entry_is_made_again(tmp_path, folder, planned):
    is_right = write_model(path := tmp_path / "m.onnx")
    cold, warm = armjit.compile(path), armjit.compile(path.read_bytes())
    assert len(planned) == 1 and is_right(warm)
    assert (warm.inputs, warm.outputs, warm.placement) == (cold.inputs, cold.outputs, cold.placement)
    for entry in [entry for kind in ("models", "plans", "weights") for entry in files_in(folder, kind)]:
        good = entry.read_bytes()
        entry.write_bytes(good[:-9] + b"\xff" + good[-8:])
        assert is_right(armjit.compile(path))
        assert entry.read_bytes()[-9] != 0xFF


def test_whatever_a_plan_depends_on_is_in_its_key(tmp_path, monkeypatch, planned):
    path = tmp_path / "m.onnx"
    changes = [
        lambda: None,
        lambda: write_model(path, seed=1),
        lambda: monkeypatch.setattr(entries, "source_digest", lambda: "edited"),
        lambda: monkeypatch.setattr(CpuRef, "fingerprint", lambda self: "another CPU"),
        lambda: monkeypatch.setattr(armjit.limits, "layers", 1000),
        lambda: options.update(winograd=False),
        lambda: options.update(threads=3),
    ]
    options = {"backends": ["CpuRef"], "threads": 1}
    write_model(path)
    for count, change in enumerate(changes, 1):
        change()
        armjit.compile(path, **options), armjit.compile(path, **options)
        assert len(planned) == count


def test_a_plan_whose_code_is_gone_is_made_again(tmp_path, monkeypatch, planned):
    is_right = write_model(path := tmp_path / "m.onnx")
    armjit.compile(path, ["CpuRef"])
    monkeypatch.setattr(CpuRef, "restore", lambda *arguments: {}["code"])
    assert is_right(armjit.compile(path, ["CpuRef"])) and len(planned) == 2


def test_external_data_is_checked_by_content(tmp_path, planned):
    path, files = tmp_path / "m.onnx", set()
    for seed in (0, 0, 1):
        (tmp_path / "weights.bin").unlink(missing_ok=True)
        is_right = write_model(path, seed, save_as_external_data=True, location="weights.bin")
        files.add(path.read_bytes())
        assert is_right(armjit.compile(path))
    assert len(files) == 1 and len(planned) == 2


def test_shapes_share_their_weights_on_disk(tmp_path, folder, planned):
    is_right = write_model(path := tmp_path / "m.onnx", rows="batch", size=640)
    for model in (armjit.compile(path) for _ in range(2)):
        assert model.inputs[0].shape == (None, 640) and model.placement[0].backend == "CpuAcc"
        assert all(is_right(model, rows) for rows in (20, 1, 30, 400))
    assert len(planned) == len(files_in(folder, "plans")) == 2  # for one row, and for all other numbers
    assert entries.usage()["weights"][1] < 1.5 * 640 * 640 * 4


@pytest.mark.parametrize("method", ["addition", "batch_mat_mul"])
def test_a_new_shape_after_a_warm_start_uses_the_mapped_weights(tmp_path, method):
    def run(model, rows):
        """The result, and the largest array that the plan holds."""
        y = model(sample((rows, 1, 64)))
        return y, max(model.workloads[0].save()[1], key=lambda array: array.nbytes)

    network = armjit.Network()
    network.output(getattr(network, method)(network.input("x", (None, 1, 64)), sample((64, 64))), "y")
    network.save(path := tmp_path / "m.armjit")
    run(armjit.compile(path), 20)
    model = armjit.compile(path)
    (_, mapped), (y, weights) = run(model, 20), run(model, 30)
    assert np.shares_memory(weights, mapped)
    assert np.array_equal(y, run(armjit.compile(network), 30)[0])


def test_an_array_that_differs_anywhere_has_no_twin():
    twins.remember(mapped := np.zeros(5000, np.float32))
    other = mapped.copy()
    assert twins.twin_of(other) is mapped
    other[1] = -0.0
    assert twins.twin_of(other) is other


@posix_only
def test_a_large_file_may_go_but_not_change(tmp_path):
    is_right = write_model(path := tmp_path / "m.onnx", rows="batch", size=600)
    first, second, third = (armjit.compile(path, ["CpuRef"]) for _ in range(3))
    path.rename(moved := tmp_path / "moved.onnx")
    assert is_right(second, 3)
    write_model(moved, seed=1, rows="batch", size=600)
    assert is_right(first, 4)
    with pytest.raises(armjit.ArmjitError, match="has changed"):
        is_right(third, 5)


START = """
import sys, numpy, armjit
print(armjit.compile(sys.argv[1], sys.argv[2:])(numpy.ones((2, 64), "f")).tobytes().hex())
heavy = "numba onnx tflite armjit.layers armjit.graph armjit.readers armjit.optimizer.optimize"
print(*[name for name in heavy.split() if name in sys.modules])
"""


def start(path, *backends, script=START):
    return subprocess.Popen(
        [sys.executable, "-c", script, path, *backends], stdout=subprocess.PIPE, text=True
    )


def test_a_warm_start_imports_nothing_heavy(tmp_path):
    write_model(path := tmp_path / "m.onnx")
    cold, warm = (start(path, "CpuAcc", "CpuRef").communicate()[0].split() for _ in range(2))
    assert "onnx" in cold and warm == cold[:1]


def test_eight_cold_starts_share_a_folder(tmp_path, folder):
    network = armjit.Network()
    network.output(network.fully_connected(network.input("x", (2, 64)), sample((64, 64))), "y")
    network.save(path := tmp_path / "m.armjit")
    children = [start(path, "CpuRef") for _ in range(8)]
    answers = {child.communicate()[0].split()[0] for child in children}
    assert answers == {armjit.compile(path, ["CpuRef"])(np.ones((2, 64), "f")).tobytes().hex()}
    assert [entry.suffix for entry in files_in(folder)] == [".armjit-entry"] * 3
