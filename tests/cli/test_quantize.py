"""`armjit quantize` and `armjit compare`, and the files that they take samples from."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import armjit


def test_a_stack_of_arrays(command, small):
    np.save("x.npy", np.random.default_rng(0).random((5, 4)))
    assert command("quantize s.armjit x.npy -o q.armjit --json")["samples"] == 5
    found = command("compare s.armjit q.armjit x.npy -o page.txt --json")
    assert 30 < found["tensors"][-1]["snr"] < 90
    assert found["agreement"] == [{"name": "y", "rows": 5, "top1": 1, "top5": 1}]
    assert "5 sample(s)" in Path("page.txt").read_text()
    sizes = command("quantize s.armjit --weights 8 -o w.armjit --json")
    assert (sizes["bytes_before"], sizes["bytes_after"]) == (48, 12)


def test_a_folder_of_pictures(command):
    net = armjit.Network()
    x = net.convolution2d(net.input("x", (1, 4, 4, 3)), np.ones((2, 1, 1, 3), np.float32))
    net.output(net.multiplication(x, net.input("gain", ())), "y")
    net.save("m.armjit")
    Path("photos").mkdir()
    Path("photos/notes.txt").write_text("no picture")
    for shade in (0, 255):
        Image.new("RGB", (9, 7), (shade,) * 3).save(f"photos/{shade}.png")
    line = "quantize m.armjit photos --mean 51 --std 2 --ranges min-max --int8-io -o q.armjit"
    assert "has nothing for the input(s) ['gain']" in command(line, 2)
    assert "2 sample(s)" in command(f"{line} -i gain=3")
    assert armjit.read("q.armjit").input_layers[0].outputs[0].info.quantization == armjit.Quantization(
        0.5, -77
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("quantize s.armjit -o q.armjit", "either samples"),
        ("quantize s.armjit empty -o q.armjit", "has no images"),
        ("quantize s.armjit wide.npy -o q.armjit", "wide.npy has shape [2, 5]"),
        ("quantize s.armjit --weights 8 -o q.onnx", "should end in .armjit"),
        ("quantize s.armjit --weights 8 -o s.armjit", "would overwrite"),
        ("compare s.armjit s.armjit", "no samples"),
    ],
)
def test_mistakes(command, small, line, message):
    Path("empty").mkdir()
    np.save("wide.npy", np.ones((2, 5)))
    assert message in command(line, 2)
    assert not Path("q.armjit").exists()
