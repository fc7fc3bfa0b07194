import os
import shutil

import huggingface_hub
import numpy as np
import pytest
from huggingface_hub.errors import EntryNotFoundError

import armjit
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
