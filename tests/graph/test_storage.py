import json
import os
import pickle
import random
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest

from armjit.errors import ArmjitError, FileAccessError, ModelFormatError
from armjit.graph import Network, storage
from armjit.graph.evaluate import evaluate
from armjit.readers import read
from tests.graph.saved_example import INPUTS, example

FIXTURE = Path(__file__).with_name("version1.armjit")
SAVED = FIXTURE.read_bytes()


def rewritten(edit):
    """The fixture with an edited description, written as docs/file-format.md says."""
    end = 32 + struct.unpack_from("<Q", SAVED, 16)[0]
    description = json.loads(SAVED[32:end])
    edit(description)
    text = json.dumps(description).encode()
    body = text + bytes(-(32 + len(text)) % 64) + SAVED[end + -end % 64 :]
    body = struct.pack("<QQ", len(text), 32 + len(body)) + body
    return SAVED[:12] + struct.pack("<I", zlib.crc32(body)) + body


def record(description, layer_type):
    return next(layer for layer in description["networks"][-1]["layers"] if layer["type"] == layer_type)


def test_version_1_still_opens():
    network = read(FIXTURE)
    result, before = evaluate(network, INPUTS)
    np.testing.assert_array_equal(result, evaluate(example(), INPUTS)[0], strict=True)
    assert len(np.unique(result)) > 10 and before.tolist() == [0.5, 7]
    assert network.aliases == {"image": "bild é"}
    assert network.declared_shapes == {"bild é": ("batch", 4, 4, None)}
    assert [layer.name for layer in network.assignments] == ["total"]
    (convolution,) = (layer for layer in network.layers if layer.name == "conv")
    assert (convolution.hint, convolution.activation.a) == ("CpuRef", np.inf)
    assert storage.dumps(network) == storage.dumps(example())


def test_constants_are_read_only_views():
    values = [t.value for layer in storage.loads(SAVED).layers for t in layer.outputs if t.value is not None]
    whole = np.frombuffer(SAVED, np.uint8)
    assert values
    for value in values:
        assert np.shares_memory(value, whole) and not value.flags.writeable
        assert (value.ctypes.data - whole.ctypes.data) % 64 == 0


def test_buffers_that_may_change_or_are_unaligned():
    changing = bytearray(SAVED)
    networks = storage.loads(changing), storage.loads(memoryview(b"x" + SAVED)[1:])
    changing[:] = bytes(len(SAVED))
    for network in networks:
        assert storage.dumps(network) == storage.dumps(example())
        assert all(t.value.flags.aligned for x in network.layers for t in x.outputs if t.value is not None)


def test_a_long_network_pickles():
    network = Network()
    y = network.input("x", ())
    for _ in range(2000):
        y = network.floor(y)
    network.output(y)
    assert evaluate(pickle.loads(pickle.dumps(network)), [np.float32(1.5)]) == [1]


def test_a_network_that_is_nested_twice_is_saved_once():
    inner = Network()
    inner.output(inner.input("x", ()), "y")
    for _ in range(30):
        outer = Network()
        x = outer.input("x", ())
        outer.output(outer.if_([x, x], inner, inner), "y")
        inner = outer
    assert len(storage.dumps(pickle.loads(pickle.dumps(inner)))) < 30_000


def test_every_truncation_and_changed_byte_is_refused():
    for place in range(len(SAVED)):
        for data in (SAVED[:place], SAVED[:place] + bytes([SAVED[place] ^ 4]) + SAVED[place + 1 :]):
            with pytest.raises(ModelFormatError, match=r"^net\.armjit "):
                storage.loads(data, "net.armjit")


def test_a_newer_version():
    with pytest.raises(ModelFormatError, match=r"version 2.*upgrade armjit"):
        storage.loads(SAVED[:8] + struct.pack("<I", 2) + SAVED[12:])


@pytest.mark.parametrize(
    ("layer_type", "change", "message"),
    [
        ("Convolution2d", {"type": "Convolution9d"}, "'conv'.*unknown; upgrade"),
        ("Convolution2d", {"parameters": {"colour": 1}}, "'conv'.*no parameter 'colour'"),
        ("Convolution2d", {"parameters": {"stride": [1.5, 1]}}, "'conv'.*stride is"),
        ("Convolution2d", {"parameters": {}}, "'conv' gives shape"),
        ("Convolution2d", {"inputs": [0, 99]}, "tensor 99"),
        ("Convolution2d", {"inputs": [0, -1]}, "tensor -1"),
        ("Convolution2d", {"activation": {"type": "Softmax", "parameters": {}}}, "expected Activation"),
        ("Convolution2d", {"guid": 0}, "same GUID"),
        ("Constant", {"offset": 1 << 20}, "at offset"),
        ("Constant", {"offset": -64}, "at offset"),
        ("Constant", {"outputs": []}, "1 output, not 0"),
        ("Assign", {"parameters": {"variable": "other"}}, "no variable"),
        ("If", {"parameters": {"then_branch": {"network": 2}, "else_branch": {"network": 0}}}, "network 2"),
    ],
)
def test_a_description_that_lies(layer_type, change, message):
    data = rewritten(lambda description: record(description, layer_type).update(change))
    with pytest.raises(ModelFormatError, match=message):
        storage.loads(data)


def _places(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from _places(value[key])


def test_any_changed_value_runs_or_is_refused():
    choices, outcomes = random.Random(0), set()
    odd = (None, -1, 0, 1, 3, 64, 2**70, 1.5, True, "", "Output", "Input", "Boolean", [], [0], [[]], {})

    def spoil(description):
        holder, key = choices.choice(list(_places(description)))
        holder[key] = choices.choice(odd)

    for _ in range(800):
        try:
            evaluate(storage.loads(rewritten(spoil)), INPUTS)
            outcomes.add("ran")
        except ArmjitError:
            outcomes.add("refused")
    assert outcomes == {"ran", "refused"}


def test_a_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    path = tmp_path / "net.armjit"
    path.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(FileAccessError, match=r"net\.armjit: No space"):
        example().save(path)
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == b"old"


def test_saving_keeps_a_link_and_the_permissions(tmp_path):
    path, link = tmp_path / "net.armjit", tmp_path / "link"
    path.touch(0o600)
    link.symlink_to(path)
    example().save(link)
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o600
    assert path.read_bytes() == storage.dumps(example())


@pytest.mark.parametrize("name", ["", "missing/net.armjit"])
def test_nowhere_to_save(tmp_path, name):
    with pytest.raises(FileAccessError, match="cannot write"):
        example().save(tmp_path / name)


@pytest.mark.parametrize("name", ["kws_int8", "dtln_lstm_int8", "wakeword_stream_int8", "silero_vad_f32"])
def test_real_models_reopen(shared_model, name):
    network = read(shared_model(name))
    loaded = read(storage.dumps(network))
    assert storage.dumps(loaded) == storage.dumps(network)
    assert [t.info for x in loaded.layers for t in x.outputs] == [
        t.info for x in network.layers for t in x.outputs
    ]
