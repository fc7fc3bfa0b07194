import io
import os
import pickle
import shutil
import zipfile
from contextlib import nullcontext
from unittest.mock import Mock

import huggingface_hub
import numpy as np
import pytest
from huggingface_hub.errors import EntryNotFoundError

import armjit
from armjit.compat.litert import Interpreter
from tests.runtime.test_cache import write_model


def test_a_model_comes_from_the_hub_with_its_external_data(tmp_path, monkeypatch):
    def download(repository, name, repo_type, revision):
        assert (repository, revision) == ("owner/repository", "v1")
        if not (tmp_path / "remote" / name).exists():
            raise EntryNotFoundError(name)
        return shutil.copy(tmp_path / "remote" / name, tmp_path / "local")

    (tmp_path / "remote" / "onnx").mkdir(parents=True)
    (tmp_path / "local").mkdir()
    is_right = write_model(tmp_path / "remote/onnx/m.onnx", save_as_external_data=True, location="w" * 200)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    assert is_right(armjit.compile("hf://owner/repository@v1/onnx/m.onnx", ["CpuRef"]))
    with pytest.raises(FileNotFoundError, match=r"absent\.onnx is not on the hub"):
        armjit.compile("hf://owner/repository@v1/absent.onnx")


@pytest.mark.skipif(not os.path.isdir("/dev/fd"), reason="it names a pipe by a path")
def test_a_model_comes_from_memory_or_a_pipe(tmp_path):
    is_right = write_model(path := tmp_path / "m.onnx", size=8)
    reader, writer = os.pipe()
    os.write(writer, data := path.read_bytes())
    os.close(writer)
    for source in (bytearray(data), memoryview(data), f"/dev/fd/{reader}"):
        assert is_right(armjit.compile(source, ["CpuRef"]))
    os.close(reader)


@pytest.mark.parametrize(
    ("source", "advice"), [("", "path is empty"), (np.zeros(3, np.uint8), r"its tobytes\(\) gives")]
)
def test_a_near_miss_gets_advice(source, advice):
    with pytest.raises(armjit.ArmjitError, match=advice):
        armjit.compile(source)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.tflite does not exist"):
        armjit.compile(tmp_path / "absent.tflite")


@pytest.mark.parametrize(
    ("address", "asked"),
    [
        ("hf://o/r@refs/pr/1/m.onnx", ("o/r", "m.onnx", "model", "refs/pr/1")),
        ("hf://models/o/r@a%2Fb/x/m.onnx", ("o/r", "x/m.onnx", "model", "a/b")),
        ("hf://datasets/o/r/m.onnx", ("o/r", "m.onnx", "dataset", None)),
    ],
)
def test_an_address_means_what_it_means_to_the_hub(tmp_path, monkeypatch, address, asked):
    write_model(path := tmp_path / "m.onnx")
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download := Mock(return_value=str(path)))
    armjit.read(address)
    assert (*download.call_args.args, *download.call_args.kwargs.values()) == asked


def snapshot_in(cache):
    repository = cache / "models--o--r"
    (repository / "refs").mkdir(parents=True)
    (repository / "refs" / "main").write_text("0" * 40)
    (snapshot := repository / "snapshots" / ("0" * 40)).mkdir(parents=True)
    return snapshot


def test_without_a_network_the_hub_s_cache_is_used(tmp_path, monkeypatch):
    is_right = write_model(snapshot_in(tmp_path) / "m.onnx")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", Mock(side_effect=Exception("the proxy refuses")))
    assert is_right(armjit.compile("hf://o/r/m.onnx", ["CpuRef"]))
    with pytest.raises(OSError, match=r"other\.onnx cannot be downloaded: the proxy refuses"):
        armjit.read("hf://o/r/other.onnx")


@pytest.mark.parametrize(
    ("store", "allowed"), [("models--o--r/blobs", True), ("blobs/ab", True), ("x", False)]
)
def test_external_data_may_be_a_blob_of_the_hub_s_cache(tmp_path, store, allowed):
    snapshot = snapshot_in(tmp_path)
    is_right = write_model(snapshot / "m.onnx", save_as_external_data=True, location="w")
    (tmp_path / store).mkdir(parents=True)
    (snapshot / "w").symlink_to((snapshot / "w").rename(tmp_path / store / "abcd"))
    with nullcontext() if allowed else pytest.raises(ValueError, match="outside the model's folder"):
        assert is_right(armjit.compile(snapshot / "m.onnx", ["CpuRef"]))


def zipped(method=zipfile.ZIP_DEFLATED, **members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", method) as archive:
        for name, data in members.items():
            archive.writestr(name.replace("_", "."), data)
    return b"\0\0" + buffer.getvalue()  # as MediaPipe pads them


def test_a_bundle_names_its_models_and_gives_each(tmp_path):
    is_right = write_model(path := tmp_path / "m.onnx")
    inner = zipped(b_onnx=path.read_bytes())
    (bundle := tmp_path / "all.task").write_bytes(zipped(a_onnx=path.read_bytes(), in_task=inner, n_txt=b""))
    for member in ("a.onnx", "in.task/b.onnx"):
        assert is_right(armjit.compile(bundle / member, ["CpuRef"]))
    with pytest.raises(
        ValueError, match=r"bundle of models: a\.onnx, in\.task/b\.onnx\. Give .*task/a\.onnx"
    ):
        armjit.compile(bundle)
    with pytest.raises(FileNotFoundError, match=r"holds no c\.onnx; its models are: a\.onnx"):
        armjit.compile(bundle / "c.onnx")
    with pytest.raises(ValueError, match=r"m\.onnx cannot be read as a zip archive"):
        armjit.compile(path / "a.onnx")


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_a_damaged_member_is_an_error_that_names_the_bundle(tmp_path, method):
    data = zipped(method, a_onnx=bytes(range(256)))
    (bundle := tmp_path / "all.task").write_bytes(data[:50] + bytes(20) + data[70:])
    with pytest.raises(armjit.ArmjitError, match=r"all\.task cannot be read as a zip archive"):
        armjit.read(bundle / "a.onnx")


@pytest.mark.parametrize("load", [armjit.read, Interpreter])
def test_a_damaged_inner_bundle_hides_no_other_model(tmp_path, load):
    (bundle := tmp_path / "all.task").write_bytes(zipped(in_task=b"damaged", a_tflite=b""))
    with pytest.raises(ValueError, match=r"bundle of models: a\.tflite\. Give .*all\.task/a\.tflite"):
        load(bundle)


def test_a_bundle_in_memory_is_asked_for_by_its_path():
    with pytest.raises(ValueError, match=r"as in the/path/of/bundle\.task/a\.tflite"):
        armjit.read(zipped(a_tflite=b""))


def test_an_ort_file_is_named():
    with pytest.raises(ValueError, match=r"\.ort format; give the \.onnx file"):
        armjit.read(b"\x28\0\0\0ORTM" + bytes(64))


def test_a_warm_model_outlives_its_files(tmp_path):
    saving = {"save_as_external_data": True, "location": "w"}
    is_right = write_model(path := tmp_path / "m.onnx", rows="batch", size=600, **saving)
    for _ in ("cold", "warm"):
        assert is_right(model := armjit.compile(path))
    path.unlink()
    (tmp_path / "w").unlink()
    assert is_right(model, 3) and is_right(pickle.loads(pickle.dumps(model)))


@pytest.mark.skipif(not os.path.isdir("/dev/fd"), reason="it lists descriptors")
def test_live_models_hold_no_descriptors_and_survive_a_file_that_shrinks(tmp_path):
    write_model(path := tmp_path / "m.onnx", size=600)
    armjit.compile(path)
    before, models = len(os.listdir("/dev/fd")), [armjit.compile(path) for _ in range(5)]
    assert len(os.listdir("/dev/fd")) <= before
    os.truncate(path.rename(tmp_path / "moved"), 10)
    with pytest.raises(OSError, match="has changed"):
        models[0].network  # noqa: B018
